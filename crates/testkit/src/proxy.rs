//! A proxy on loopback that makes the way to the API server unreliable.

mod relay;

use std::{
    fs,
    net::Ipv4Addr,
    path::{Path, PathBuf},
    sync::{Arc, atomic::Ordering},
    time::{Duration, Instant},
};

use anyhow::Result;
use http::Method;
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use rand::{SeedableRng, rngs::StdRng};
use serde_json::json;
use tokio::{net::TcpListener, task::JoinSet};
use tokio_util::task::AbortOnDropHandle;

use self::relay::{Relay, WatchFault};
use crate::{Cluster, scratch::Scratch};

/// Stands between one program and the API server, and passes everything on until told otherwise.
///
/// It speaks plain HTTP to the program, and has the rights of the [`Cluster`] that it was given.
pub struct Proxy {
    relay: Arc<Relay>,
    kubeconfig: PathBuf,
    _server: AbortOnDropHandle<()>,
    _scratch: Scratch,
}

/// One request that has reached a [`Proxy`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Exchange {
    /// Its method.
    pub method: Method,
    /// Its path, without the query.
    pub path: String,
    /// Its query, or nothing.
    pub query: String,
    /// When it arrived.
    pub arrived: Instant,
    /// Its `Content-Type`, or nothing.
    pub content_type: String,
    /// Its body.
    pub body: Arc<[u8]>,
    /// What the proxy did to it, if anything.
    pub fault: Option<WriteFault>,
    /// The API server's status code, once there is one.
    pub answer: Option<u16>,
}

impl Exchange {
    /// Whether it opens a watch.
    pub fn is_watch(&self) -> bool {
        relay::is_watch(&self.query)
    }
}

/// Where a refusal says how many seconds to wait.
#[derive(Clone, Copy, Debug)]
pub enum RetryAfter {
    /// In the header `Retry-After`.
    Header(u32),
    /// In the body's `details.retryAfterSeconds`.
    Details(u32),
}

/// What can happen to a write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum WriteFault {
    /// It is answered with this status code, and not passed on.
    Refused(u16),
    /// It is carried out, and the connection breaks before the answer.
    ReplyLost,
}

impl WriteFault {
    /// Those that [`Proxy::fail_writes`] draws from.
    pub const ALL: &[Self] =
        &[Self::Refused(409), Self::Refused(429), Self::Refused(500), Self::ReplyLost];
}

impl Proxy {
    /// Listens on a free loopback port.
    pub async fn start(cluster: &Cluster) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let server = format!("http://{}", listener.local_addr()?);
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "proxy", "cluster": {"server": server}}],
            "contexts": [{"name": "proxy", "context": {"cluster": "proxy"}}],
            "current-context": "proxy",
        });
        let scratch = Scratch::new()?;
        let kubeconfig = scratch.path().join("kubeconfig");
        fs::write(&kubeconfig, config.to_string())?;
        let relay = Arc::new(Relay::new(cluster.client()));
        Ok(Self {
            _server: AbortOnDropHandle::new(tokio::spawn(serve(listener, relay.clone()))),
            relay,
            kubeconfig,
            _scratch: scratch,
        })
    }

    /// A kubeconfig that leads through the proxy.
    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// From now on, this share of writes meets a [`WriteFault`]. The seed decides which ones.
    pub fn fail_writes(&self, share: f64, seed: u64) {
        self.relay.load_dice(share, StdRng::seed_from_u64(seed));
    }

    /// While cut, nothing passes and no connection breaks. What was sent meanwhile arrives
    /// afterwards, even if its sender has given up.
    pub fn set_cut(&self, is_cut: bool) {
        self.relay.is_cut.send_replace(is_cut);
    }

    /// From now on, each `DELETE` takes this much longer.
    pub fn delay_deletes(&self, delay: Duration) {
        self.relay.delete_delay.send_replace(delay);
    }

    /// Ends every open watch with `410 Gone`.
    pub fn expire_watches(&self) {
        self.relay.watches.send_replace(WatchFault::Expire);
    }

    /// Every open watch stays open, and delivers nothing more. Later ones work.
    pub fn stall_watches(&self) {
        self.relay.watches.send_replace(WatchFault::Stall);
    }

    /// Ends every open watch with no error, as a server does that shuts down.
    pub fn end_watches(&self) {
        self.relay.watches.send_replace(WatchFault::End);
    }

    /// While set, each new watch is accepted and ends at once, with no event and no error.
    pub fn set_closing_watches(&self, is_closing: bool) {
        self.relay.is_closing_watches.store(is_closing, Ordering::Relaxed);
    }

    /// Answers the next request whose path ends in `path` with `429 Too Many Requests`.
    pub fn throttle_next(&self, path: &str, retry_after: RetryAfter) {
        self.relay.throttles().insert(path.to_owned(), retry_after);
    }

    /// Every request so far, in the order of arrival.
    pub fn exchanges(&self) -> Vec<Exchange> {
        self.relay.log.borrow().clone()
    }

    /// Waits for `count` more requests that are `wanted`, and returns as the last one arrives.
    pub async fn next_requests(&self, count: usize, wanted: impl Fn(&Exchange) -> bool) {
        let mut log = self.relay.log.subscribe();
        let earlier = log.borrow().len();
        let enough =
            |log: &Vec<_>| log[earlier..].iter().filter(|one| wanted(one)).count() >= count;
        // `self` holds the sender, so the channel is open.
        log.wait_for(enough).await.ok();
    }
}

async fn serve(listener: TcpListener, relay: Arc<Relay>) {
    let mut connections = JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        stream.set_nodelay(true).ok();
        let relay = relay.clone();
        let service = service_fn(move |request| relay.clone().answer(request));
        connections.spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
        while connections.try_join_next().is_some() {}
    }
}
