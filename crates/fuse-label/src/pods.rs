//! Watches of Pods, in only the namespaces that have a runtime or one of its volume claims.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, Weak};

use futures::channel::mpsc::UnboundedSender;
use nodeward_core::{ApiError, Cache, Change, Endpoint, lock};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use crate::objects::{Link, Pod, PodIndex};

pub(crate) struct PodWatches {
    endpoint: Endpoint,
    /// Held during each list, so that only one page of Pods is in memory at a time.
    by_namespace: tokio::sync::Mutex<HashMap<String, Weak<PodWatch>>>,
    changed: UnboundedSender<HashSet<Link>>,
}

/// The Pods of one namespace. The watch ends when no runtime holds this.
pub(crate) struct PodWatch {
    cache: Cache<Pod>,
    index: Arc<Mutex<PodIndex>>,
    listed: Mutex<Instant>,
    _indexing: AbortOnDropHandle<()>,
}

impl PodWatches {
    /// `changed` gets the links whose Pods change.
    pub(crate) fn new(endpoint: Endpoint, changed: UnboundedSender<HashSet<Link>>) -> Self {
        Self { endpoint, by_namespace: tokio::sync::Mutex::default(), changed }
    }

    /// The name comes from an object that the API server has accepted.
    pub(crate) async fn watch(&self, namespace: &str) -> Result<Arc<PodWatch>, ApiError> {
        let mut watches = self.by_namespace.lock().await;
        if let Some(watch) = watches.get(namespace).and_then(Weak::upgrade) {
            return Ok(watch);
        }
        let listed = Mutex::new(Instant::now());
        let cache = Cache::start(self.endpoint.within(namespace), Pod::query()).await?;
        let (index, mut changes) = (Arc::default(), cache.subscribe());
        enter(&index, changes.take());
        let (shared, sender) = (Arc::clone(&index), self.changed.clone());
        let indexing = AbortOnDropHandle::new(tokio::spawn(async move {
            loop {
                let links = enter(&shared, changes.next().await);
                if !links.is_empty() {
                    sender.unbounded_send(links).ok();
                }
            }
        }));
        let watch = Arc::new(PodWatch { cache, index, listed, _indexing: indexing });
        watches.retain(|_, watch| watch.strong_count() > 0);
        watches.insert(namespace.to_owned(), Arc::downgrade(&watch));
        Ok(watch)
    }

    /// Lists afresh, unless another runtime has had that done since `since`.
    pub(crate) async fn refresh(&self, watch: &PodWatch, since: Instant) -> Result<(), ApiError> {
        let _held = self.by_namespace.lock().await;
        if *lock(&watch.listed) < since {
            let started = Instant::now();
            watch.cache.refresh().await?;
            *lock(&watch.listed) = started;
        }
        Ok(())
    }
}

impl PodWatch {
    pub(crate) fn get(&self, link: &Link) -> Vec<Arc<Pod>> {
        lock(&self.index).get(link).cloned().collect()
    }
}

fn enter(index: &Mutex<PodIndex>, changes: Vec<Change<Pod>>) -> HashSet<Link> {
    let mut index = lock(index);
    let enter =
        |it: Change<Pod>| index.replace(&it.key.namespace, it.old.as_ref(), it.new.as_ref());
    changes.into_iter().flat_map(enter).collect()
}
