//! Who is at the other end of a connection. Loopback is open to every user of a machine.

use std::net::SocketAddr;

use axum::extract::connect_info::Connected;
use axum::serve::IncomingStream;
use tokio::net::TcpListener;

#[derive(Clone, Copy)]
pub(super) struct Peer {
    pub(super) is_other_user: bool,
}

impl Connected<IncomingStream<'_, TcpListener>> for Peer {
    fn connect_info(stream: IncomingStream<'_, TcpListener>) -> Self {
        let ours = stream.io().local_addr();
        Self { is_other_user: ours.is_ok_and(|ours| is_other_user(*stream.remote_addr(), ours)) }
    }
}

/// Root could read the kubeconfig anyway. A socket that is not listed belongs to the host around
/// this system, as under WSL.
#[cfg(target_os = "linux")]
fn is_other_user(theirs: SocketAddr, ours: SocketAddr) -> bool {
    let plain = |address: SocketAddr| SocketAddr::new(address.ip().to_canonical(), address.port());
    let mut sockets = [procfs::net::tcp, procfs::net::tcp6]
        .into_iter()
        .flat_map(|list| list().unwrap_or_default());
    let socket =
        sockets.find(|it| (plain(it.local_address), plain(it.remote_address)) == (theirs, ours));
    socket.is_some_and(|it| ![0, rustix::process::getuid().as_raw()].contains(&it.uid))
}

/// Other systems do not tell.
#[cfg(not(target_os = "linux"))]
fn is_other_user(_: SocketAddr, _: SocketAddr) -> bool {
    false
}
