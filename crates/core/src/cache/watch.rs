//! The list-and-watch loop behind a cache.

use std::ops::Range;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::{FutureExt, TryStreamExt};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use tokio::time::Instant;

use super::store::{Observed, identify};
use super::{Shared, lock};
use crate::{ApiError, Backoff, clock};

/// The server ends each watch after this long, so one that outlives it has silently stalled.
const WATCH_SECONDS: u32 = 30;
const STALLED_AFTER: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 5);
/// Only a watch that has lasted its time, by a clock that may be a little off, is resumed with no list.
const FULL_WATCH: Range<Duration> = Duration::from_secs(WATCH_SECONDS as u64 - 1)..STALLED_AFTER;
/// A watch that ends sooner than this has failed, even if the server names no error.
const SHORTEST_WATCH: Duration = Duration::from_secs(1);
/// How long a watch may stay silent about what a list has shown.
const LONGEST_LAG: Duration = Duration::from_secs(3);
const LONGEST_RETRY_DELAY: Duration = Duration::from_secs(8);

#[derive(Deserialize)]
struct Event<'a> {
    r#type: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

impl<T: DeserializeOwned> Shared<T> {
    /// Replaces the store's content, and returns the version to watch from.
    pub(super) async fn list(&self) -> Result<u64, ApiError> {
        let newest = lock(&self.store).newest();
        let (mut items, mut version) = self.read_all().await?;
        if version < newest {
            tracing::warn!(
                kind = self.endpoint.kind().name,
                "the API server's revision has gone back from {newest} to {version}; listing afresh"
            );
            lock(&self.store).forget_versions();
            // It waits for a revision that is now in the future.
            self.abandon_watch();
            // The first list reused our copies, and an equal version no longer means an equal object.
            (items, version) = self.read_all().await?;
        }
        self.update(|store| {
            let changes = store.listed(items, version);
            if !changes.is_empty() {
                self.is_overtaken.send_replace(true);
            }
            changes
        });
        Ok(version)
    }

    async fn read_all(&self) -> Result<(Vec<Observed<T>>, u64), ApiError> {
        let mut items = Vec::new();
        let collect = |json: &str| {
            let held =
                identify(json).and_then(|(key, version)| lock(&self.store).held_at(&key, version));
            items.extend(held.or_else(|| self.decode(json)));
            Ok(())
        };
        let version = self.endpoint.list_raw(&self.query, collect).await?;
        let version = version.parse().map_err(|_| {
            self.endpoint.error("list", None, "the resourceVersion is not a number".to_owned())
        })?;
        Ok((items, version))
    }

    pub(super) async fn expect_watch_to_catch_up(&self) {
        let mut is_overtaken = self.is_overtaken.subscribe();
        let caught_up = is_overtaken.wait_for(|is_overtaken| !is_overtaken);
        if tokio::time::timeout(LONGEST_LAG, caught_up).await.is_err() {
            self.abandon_watch();
        }
    }

    fn abandon_watch(&self) {
        self.note_outage(&self.stall());
        self.stalled.notify_one();
    }

    fn stall(&self) -> ApiError {
        self.endpoint.error("watch", None, "the connection has stalled".to_owned())
    }

    pub(super) async fn follow(self: Arc<Self>, mut version: u64) {
        let mut backoff = Backoff::up_to(LONGEST_RETRY_DELAY);
        loop {
            let began = Instant::now();
            let ended = tokio::select! {
                ended = self.watch(&mut version) => ended,
                _ = tokio::time::timeout(STALLED_AFTER, self.stalled.notified()) => Err(self.stall()),
            };
            match ended {
                Ok(()) if FULL_WATCH.contains(&began.elapsed()) => {
                    backoff.reset();
                    continue;
                }
                // The server may have shut down for a restore. It would then accept a watch from a
                // revision that it has not reached, and stay silent.
                Ok(()) => {}
                Err(error) => self.note_outage(&error),
            }
            // Whatever ended the watch, a list says what is true now.
            version = loop {
                tokio::time::sleep(backoff.next_delay()).await;
                match self.list().await {
                    Ok(version) => break version,
                    Err(error) => self.note_outage(&error),
                }
            };
            // The list has answered any request to abandon the old watch.
            self.stalled.notified().now_or_never();
            lock(&self.watching_since).get_or_insert_with(clock::now);
        }
    }

    /// An expired version is routine, and leaves the server as reachable as it was.
    fn note_outage(&self, error: &ApiError) {
        if error.code != Some(410) && lock(&self.watching_since).take().is_some() {
            tracing::warn!("{error}; retrying");
        }
    }

    async fn watch(&self, version: &mut u64) -> Result<(), ApiError> {
        let (from, began) = (version.to_string(), Instant::now());
        self.is_overtaken.send_replace(false);
        let mut lines = pin!(self.endpoint.watch_raw(&self.query, &from, WATCH_SECONDS).await?);
        while let Some(line) = lines.try_next().await? {
            let event: Event = self.endpoint.decode("watch", &line)?;
            let json = event.object.get();
            match event.r#type {
                "ADDED" | "MODIFIED" => {
                    let Some(observed) = self.decode(json) else {
                        continue;
                    };
                    *version = observed.version;
                    self.update(|store| store.watched(observed));
                }
                "DELETED" => {
                    let Some((key, at)) = identify(json) else {
                        continue;
                    };
                    *version = at;
                    self.update(|store| store.deleted(key, at));
                }
                "BOOKMARK" => {
                    *version = identify(json).map_or(*version, |(_, at)| at);
                    lock(&self.store).bookmarked(*version);
                }
                _ => {
                    let status: kube::core::Status = self.endpoint.decode("watch", json)?;
                    return Err(self.endpoint.error("watch", Some(status.code), status.message));
                }
            }
            self.is_overtaken.send_replace(false);
        }
        if began.elapsed() < SHORTEST_WATCH {
            return Err(self.endpoint.error("watch", None, "it was closed at once".to_owned()));
        }
        Ok(())
    }
}
