//! A thin link in front of a registry: it counts bytes, limits their rate, and drops.

use std::{
    net::SocketAddr,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use anyhow::Result;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    time::{Instant, sleep, sleep_until},
};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::network::{HUB_ADDRESS, Namespace};

pub(super) const PORT: u16 = 5010;
const CHUNK: usize = 32 << 10;

/// How a [`Relay`] carries what the registry sends.
#[derive(Clone, Copy, Debug)]
pub struct Link {
    /// In bytes a second, over all connections. At 0 they stay open, and nothing arrives.
    pub rate: u32,
    /// All connections are reset each time that so many bytes have passed.
    pub drops_every: Option<u64>,
    /// Once so many bytes have passed, all connections are reset, also new ones.
    pub fails_after: Option<u64>,
}

impl Default for Link {
    fn default() -> Self {
        Self { rate: 10_000_000, drops_every: None, fails_after: None }
    }
}

/// Another address of the registry that asks for no password.
#[derive(Debug)]
pub struct Relay {
    state: Arc<Mutex<State>>,
    _stop: DropGuard,
}

#[derive(Debug, Default)]
struct State {
    link: Link,
    sent: u64,
    /// Ends the connections that are open.
    reset: CancellationToken,
    busy_until: Option<Instant>,
}

impl Relay {
    pub(super) fn open(hub: &Namespace, registry: String) -> Result<Self> {
        let state = Arc::<Mutex<State>>::default();
        let shared = state.clone();
        let stop = hub.serve(async move || {
            let listener = TcpListener::bind((HUB_ADDRESS, PORT)).await?;
            let registry: SocketAddr = registry.parse()?;
            loop {
                let (client, _) = listener.accept().await?;
                tokio::spawn(carry(client, registry, shared.clone()));
            }
        })?;
        Ok(Self { state, _stop: stop })
    }

    /// The full reference of the registry's image `name`, by way of the relay.
    pub fn reference(&self, name: &str) -> String {
        format!("{HUB_ADDRESS}:{PORT}/{name}")
    }

    /// Changes the link, also for open connections.
    pub fn set(&self, link: Link) {
        lock(&self.state).link = link;
    }

    /// How many bytes have gone towards the nodes.
    pub fn sent(&self) -> u64 {
        lock(&self.state).sent
    }

    /// Likewise, and begins to count anew.
    pub fn take_sent(&self) -> u64 {
        std::mem::take(&mut lock(&self.state).sent)
    }
}

impl State {
    fn has_failed(&self) -> bool {
        self.link.fails_after.is_some_and(|limit| self.sent >= limit)
    }

    /// When so many bytes have their turn, unless the link stands still.
    fn reserve(&mut self, length: usize) -> Option<Instant> {
        let time = Duration::from_secs(length as u64).checked_div(self.link.rate)?;
        let start = self.busy_until.into_iter().fold(Instant::now(), Instant::max);
        Some(*self.busy_until.insert(start + time))
    }

    fn count(&mut self, length: usize) {
        let before = self.sent;
        self.sent += length as u64;
        let drops = self.link.drops_every.is_some_and(|every| before / every != self.sent / every);
        if drops || self.has_failed() {
            std::mem::take(&mut self.reset).cancel();
        }
    }
}

async fn carry(
    mut client: TcpStream,
    registry: SocketAddr,
    state: Arc<Mutex<State>>,
) -> Result<()> {
    let (reset, has_failed) = {
        let state = lock(&state);
        (state.reset.clone(), state.has_failed())
    };
    let mut server = TcpStream::connect(registry).await?;
    let ((mut requests, mut to_client), (mut answers, mut to_server)) =
        (client.split(), server.split());
    let answer = async {
        let mut chunk = vec![0; CHUNK];
        while let length @ 1.. = answers.read(&mut chunk).await? {
            let turn = loop {
                let turn = lock(&state).reserve(length);
                match turn {
                    Some(turn) => break turn,
                    None => sleep(Duration::from_millis(100)).await,
                }
            };
            sleep_until(turn).await;
            to_client.write_all(&chunk[..length]).await?;
            lock(&state).count(length);
        }
        anyhow::Ok(())
    };
    tokio::select! {
        biased;
        () = reset.cancelled() => {}
        () = async {}, if has_failed => {}
        _ = tokio::io::copy(&mut requests, &mut to_server) => return Ok(()),
        ended = answer => return ended,
    }
    Ok(client.set_zero_linger()?)
}

fn lock(state: &Mutex<State>) -> MutexGuard<'_, State> {
    state.lock().expect("no holder of the lock panics")
}
