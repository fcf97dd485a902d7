//! A local copy of one collection, kept by list and watch.
//!
//! kube's reflector would do but for three things: our own writes must show at once, a relist must
//! tell subscribers what vanished, and a controller must know since when it has been able to see.

mod store;
mod watch;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use futures::{Stream, stream};
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

use crate::{ApiError, Endpoint, Key, Query, clock};
pub use store::{Change, Objects};
use store::{Observed, Store};

/// The objects of one collection, each decoded into `T`. Clones share one watch, which ends with
/// the last of them.
pub struct Cache<T> {
    shared: Arc<Shared<T>>,
    watch: Option<Arc<AbortOnDropHandle<()>>>,
}

impl<T> Clone for Cache<T> {
    fn clone(&self) -> Self {
        Self { shared: self.shared.clone(), watch: self.watch.clone() }
    }
}

struct Shared<T> {
    endpoint: Endpoint,
    query: Query,
    store: Mutex<Store<T>>,
    inboxes: Mutex<Vec<Weak<Inbox<T>>>>,
    watching_since: Mutex<Option<Timestamp>>,
    /// Whether a list has brought changes, and the watch has said nothing since.
    is_overtaken: tokio::sync::watch::Sender<bool>,
    /// Makes the watch give up its connection.
    stalled: Notify,
}

struct Inbox<T> {
    changes: Mutex<BTreeMap<Key, Change<T>>>,
    filled: Notify,
}

impl<T: DeserializeOwned + Send + Sync + 'static> Cache<T> {
    /// Lists the collection, and keeps watching it. Fails only if that first list does.
    pub async fn start(endpoint: Endpoint, query: Query) -> Result<Self, ApiError> {
        Self::start_comparing(endpoint, query, |_, _| {}).await
    }

    /// As [`start`](Self::start). `compare` gets each object before it is kept, with its predecessor.
    pub(crate) async fn start_comparing(
        endpoint: Endpoint,
        query: Query,
        compare: fn(Option<&T>, &mut T),
    ) -> Result<Self, ApiError> {
        let shared = Shared::new(endpoint, query, compare);
        let version = shared.list().await?;
        let watch = tokio::spawn(shared.clone().follow(version));
        Ok(Self { shared, watch: Some(Arc::new(AbortOnDropHandle::new(watch))) })
    }

    /// For a kind whose CRD is not installed. It stays empty, and sends no request by itself.
    pub fn unserved(endpoint: Endpoint) -> Self {
        Self { shared: Shared::new(endpoint, Query::default(), |_, _| {}), watch: None }
    }

    /// Takes in the server's answer to one of our writes, unless the watch was quicker.
    pub fn record(&self, object: &RawValue) {
        if let Some(observed) = self.shared.decode(object.get()) {
            self.shared.update(|store| store.record(observed));
        }
    }

    /// Lists afresh, for a decision that must not rest on a watch that has silently stalled.
    /// If it has, [`watching_since`](Self::watching_since) starts anew.
    pub async fn refresh(&self) -> Result<(), ApiError> {
        self.shared.list().await?;
        self.shared.expect_watch_to_catch_up().await;
        Ok(())
    }
}

impl<T> Cache<T> {
    /// The collection, for writes.
    pub fn endpoint(&self) -> &Endpoint {
        &self.shared.endpoint
    }

    /// The objects as they are now. The snapshot is free to take; while it is held, the next change
    /// copies the index, so let go of it before awaiting.
    pub fn read(&self) -> Arc<Objects<T>> {
        lock(&self.shared.store).snapshot()
    }

    /// Since when the watch has run without a failure, or `None` while it is failing.
    pub fn watching_since(&self) -> Option<Timestamp> {
        *lock(&self.shared.watching_since)
    }

    /// Changes from now on. The first batch holds every object that exists, as new.
    pub fn subscribe(&self) -> Changes<T> {
        let store = lock(&self.shared.store);
        let existing = store.as_additions().map(|change| (change.key.clone(), change)).collect();
        let inbox = Arc::new(Inbox { changes: Mutex::new(existing), filled: Notify::new() });
        lock(&self.shared.inboxes).push(Arc::downgrade(&inbox));
        Changes { inbox, _cache: self.clone() }
    }
}

impl<T> Shared<T> {
    fn new(endpoint: Endpoint, query: Query, compare: fn(Option<&T>, &mut T)) -> Arc<Self> {
        Arc::new(Self {
            endpoint,
            query,
            store: Mutex::new(Store::comparing(compare)),
            inboxes: Mutex::default(),
            watching_since: Mutex::new(Some(clock::now())),
            is_overtaken: tokio::sync::watch::Sender::default(),
            stalled: Notify::new(),
        })
    }

    /// Tells subscribers under the store's lock, so that they learn of changes in order.
    fn update<I: IntoIterator<Item = Change<T>>>(&self, apply: impl FnOnce(&mut Store<T>) -> I) {
        let mut store = lock(&self.store);
        let changes = apply(&mut store);
        let mut inboxes = lock(&self.inboxes);
        inboxes.retain(|inbox| inbox.strong_count() > 0);
        for change in changes {
            for inbox in inboxes.iter().filter_map(Weak::upgrade) {
                lock(&inbox.changes)
                    .entry(change.key.clone())
                    .and_modify(|earlier| earlier.new.clone_from(&change.new))
                    .or_insert_with(|| change.clone());
                inbox.filled.notify_one();
            }
        }
    }
}

impl<T: DeserializeOwned> Shared<T> {
    fn decode(&self, json: &str) -> Option<Observed<T>> {
        let observed = Observed::decode(json)?;
        if observed.object.is_none() {
            let cause = crate::meta::explain_mismatch::<T>(json);
            tracing::warn!(kind = self.endpoint.kind().name, object = %observed.key, "cannot decode an object: {cause}");
        }
        Some(observed)
    }
}

/// One subscriber's unread changes, merged by object: a slow reader delays nobody and loses no object.
pub struct Changes<T> {
    inbox: Arc<Inbox<T>>,
    _cache: Cache<T>,
}

impl<T> Changes<T> {
    /// Waits for at least one change. Safe to cancel.
    pub async fn next(&mut self) -> Vec<Change<T>> {
        loop {
            let changes = self.take();
            if !changes.is_empty() {
                return changes;
            }
            self.inbox.filled.notified().await;
        }
    }

    /// The batches that [`next`](Self::next) would give. It never ends.
    pub fn into_stream(self) -> impl Stream<Item = Vec<Change<T>>> {
        stream::unfold(self, async |mut changes| Some((changes.next().await, changes)))
    }

    /// The unread changes, if any, without waiting.
    pub fn take(&mut self) -> Vec<Change<T>> {
        std::mem::take(&mut *lock(&self.inbox.changes)).into_values().collect()
    }
}

/// Locks plain data that is whole between statements, so that a panic elsewhere spoils nothing.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
