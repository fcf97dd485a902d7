//! The list-and-watch loop behind a cache.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt;
use jiff::Timestamp;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use tokio::time::Instant;

use super::store::identify;
use super::{Shared, lock};
use crate::{ApiError, Backoff};

/// The server ends each watch after this long, so one that outlives it has silently stalled.
const WATCH_SECONDS: u32 = 30;
const STALLED_AFTER: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 5);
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
        let complete_to = lock(&self.store).complete_to();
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
        self.update(|store| {
            store.rewind_if_ahead_of(version, complete_to);
            let news = store.listed(items, version);
            if !news.is_empty() {
                self.is_overtaken.send_replace(true);
            }
            news
        });
        Ok(version)
    }

    pub(super) async fn expect_watch_to_catch_up(&self) {
        let mut is_overtaken = self.is_overtaken.subscribe();
        let caught_up = is_overtaken.wait_for(|is_overtaken| !is_overtaken);
        if tokio::time::timeout(LONGEST_LAG, caught_up).await.is_err() {
            self.lose_sight(&self.stall());
            self.stalled.notify_one();
        }
    }

    fn stall(&self) -> ApiError {
        self.endpoint.error("watch", None, "the connection has stalled".to_owned())
    }

    pub(super) async fn follow(self: Arc<Self>, mut version: u64) {
        let mut backoff = Backoff::up_to(LONGEST_RETRY_DELAY);
        loop {
            let ended = tokio::select! {
                ended = self.watch(&mut version) => ended,
                _ = tokio::time::timeout(STALLED_AFTER, self.stalled.notified()) => Err(self.stall()),
            };
            let Err(mut error) = ended else {
                backoff.reset();
                continue;
            };
            // Whatever broke the watch, a list says what is true now.
            version = loop {
                self.lose_sight(&error);
                tokio::time::sleep(backoff.next_delay()).await;
                match self.list().await {
                    Ok(version) => break version,
                    Err(next) => error = next,
                }
            };
            lock(&self.in_sight_since).get_or_insert_with(Timestamp::now);
        }
    }

    /// An expired version is routine, and leaves the server as reachable as it was.
    fn lose_sight(&self, error: &ApiError) {
        if error.code != Some(410) && lock(&self.in_sight_since).take().is_some() {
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
                "BOOKMARK" => *version = identify(json).map_or(*version, |(_, at)| at),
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
