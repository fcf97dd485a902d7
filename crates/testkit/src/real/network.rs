//! Network namespaces, and the one way into them.

use std::{
    ffi::OsStr,
    fs::{self, File},
    net::SocketAddr,
    os::fd::AsFd,
    process::Command,
    thread,
};

use anyhow::{Result, ensure};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{Process, output};

/// The address of the `kubernetes` Service. With the API server listening on it, Pods need no
/// kube-proxy to reach it.
pub(super) const HUB_ADDRESS: &str = "10.96.0.1";

/// A network namespace, kept alive by a process that sleeps in it.
#[derive(Debug)]
pub(super) struct Namespace(Process);

impl Namespace {
    pub(super) async fn new() -> Result<Self> {
        let mut holder =
            Process::spawn(Command::new("unshare").args(["--net", "sleep", "infinity"]))?;
        let path = format!("/proc/{}/ns/net", holder.id());
        let has_moved = async || {
            ensure!(
                fs::read_link(&path)? != fs::read_link("/proc/self/ns/net")?,
                "it is in our network"
            );
            Ok(())
        };
        holder.wait_until_ready(has_moved).await?;
        let namespace = Self(holder);
        namespace.ip("link set lo up").await?;
        Ok(namespace)
    }

    pub(super) async fn hub() -> Result<Self> {
        let hub = Self::new().await?;
        hub.ip(&format!("address add {HUB_ADDRESS}/32 dev lo")).await?;
        Ok(hub)
    }

    pub(super) fn id(&self) -> u32 {
        self.0.id()
    }

    pub(super) fn path(&self) -> String {
        format!("/proc/{}/ns/net", self.id())
    }

    /// A command that runs `program` in this network, with none of our proxy settings.
    pub(super) fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("nsenter");
        command.env_clear().env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin");
        command.arg(format!("--net={}", self.path())).arg(program);
        command
    }

    /// Runs `work` in this network, until the guard is dropped.
    pub(super) fn serve(
        &self,
        work: impl AsyncFnOnce() -> Result<()> + Send + 'static,
    ) -> Result<DropGuard> {
        let (namespace, stop) = (File::open(self.path())?, CancellationToken::new());
        let guard = stop.clone().drop_guard();
        // A socket stays in the network where it was made, and each thread has a network of its own.
        thread::spawn(move || -> Result<()> {
            move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network))?;
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            runtime.block_on(stop.run_until_cancelled(work())).unwrap_or(Ok(()))
        });
        Ok(guard)
    }

    pub(super) async fn ip(&self, words: &str) -> Result<()> {
        let mut command = self.command("ip");
        command.args(words.split(' '));
        output(&mut command.into()).await.map(drop)
    }
}

/// A loopback port of ours that leads to a port of the hub, so that our network stays as it is.
#[derive(Debug)]
pub(super) struct Tunnel {
    address: SocketAddr,
    _stop: DropGuard,
}

impl Tunnel {
    pub(super) fn open(hub: &Namespace, port: u16) -> Result<Self> {
        let listener = std::net::TcpListener::bind("127.0.0.1:0")?;
        listener.set_nonblocking(true)?;
        let address = listener.local_addr()?;
        Ok(Self { address, _stop: hub.serve(async move || forward(listener, port).await)? })
    }

    pub(super) fn address(&self) -> SocketAddr {
        self.address
    }
}

async fn forward(listener: std::net::TcpListener, port: u16) -> Result<()> {
    let listener = TcpListener::from_std(listener)?;
    loop {
        let (mut outside, _) = listener.accept().await?;
        tokio::spawn(async move {
            let mut inside = TcpStream::connect((HUB_ADDRESS, port)).await?;
            outside.set_nodelay(true)?;
            inside.set_nodelay(true)?;
            tokio::io::copy_bidirectional(&mut outside, &mut inside).await
        });
    }
}
