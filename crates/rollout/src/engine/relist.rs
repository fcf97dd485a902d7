//! How fresh the engine's caches are: its outages, and fresh lists that all jobs share.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use nodeward_core::{Cache, clock};
use serde::de::DeserializeOwned;
use tokio::time::Instant;

const SHORTEST_GAP: Duration = Duration::from_millis(250);
const LONGEST_GAP: Duration = Duration::from_secs(15);
const GAP_PER_LIST: u32 = 5;

#[derive(Default)]
pub(super) struct Outages {
    total: SignedDuration,
    /// When all watches were last seen running.
    last_well: Option<Timestamp>,
}

impl Outages {
    pub(super) fn note(&mut self, watching_since: Option<Timestamp>, now: Timestamp) {
        if let Some(since) = watching_since
            && let Some(last_well) = self.last_well.replace(now)
        {
            self.total += since.duration_since(last_well).max(SignedDuration::ZERO);
        }
    }

    pub(super) fn total(&self) -> SignedDuration {
        self.total
    }
}

/// Lists on demand, paced by what a list costs.
#[derive(Default)]
pub(super) struct Relister {
    listed_at: Option<Timestamp>,
    not_before: Option<Instant>,
    is_listing: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Listed {
    /// When the list began, if it succeeded.
    at: Option<Timestamp>,
    took: Duration,
}

impl Relister {
    pub(super) fn listed_at(&self) -> Timestamp {
        self.listed_at.unwrap_or(Timestamp::MIN)
    }

    /// The list to make, unless one is under way.
    pub(super) fn request<T: DeserializeOwned + Send + Sync + 'static>(
        &mut self,
        cache: &Cache<T>,
    ) -> Option<impl Future<Output = Listed> + use<T>> {
        let (cache, not_before) = (cache.clone(), self.not_before.unwrap_or_else(Instant::now));
        (!std::mem::replace(&mut self.is_listing, true)).then_some(async move {
            tokio::time::sleep_until(not_before).await;
            let (at, started) = (clock::now(), Instant::now());
            let listed = cache.refresh().await.inspect_err(|error| tracing::debug!("{error}"));
            Listed { at: listed.ok().map(|()| at), took: started.elapsed() }
        })
    }

    pub(super) fn end(&mut self, Listed { at, took }: Listed) {
        self.is_listing = false;
        self.listed_at = at.or(self.listed_at);
        self.not_before =
            Some(Instant::now() + (took * GAP_PER_LIST).clamp(SHORTEST_GAP, LONGEST_GAP));
    }
}
