//! Has kube-runtime's `applier` run the passes. It wants a store of one kind of resource, and the
//! runtimes are of eight, so the store holds a [`Tracked`] for each.

use std::borrow::Cow;
use std::collections::HashSet;
use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::channel::mpsc::{UnboundedSender, unbounded};
use futures::{FutureExt, Stream, StreamExt};
use kube::Resource;
use kube::core::{NamespaceResourceScope, ObjectMeta};
use kube::runtime::controller::{Action, Config, applier};
use kube::runtime::reflector::{self, ObjectRef, Store, store::Writer};
use kube::runtime::watcher::Event;
use nodeward_core::{ApiError, Backoff, lock};
use tokio::time::Instant;

use crate::NAME;
use crate::caches::Caches;
use crate::health::Monitor;
use crate::objects::{Link, RuntimeId};

const RUNTIMES_AT_ONCE: u16 = 16;
/// Between two passes over one runtime. A burst of changes to its Pods then costs one write, and
/// each write costs Fluid a sync.
const SHORTEST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_RETRY_DELAY: Duration = Duration::from_secs(30);

/// The runtimes that exist, and the way to ask for a pass over one.
pub(crate) struct Schedule {
    store: Store<Tracked>,
    writer: Writer<Tracked>,
    triggers: UnboundedSender<ObjectRef<Tracked>>,
}

/// A runtime, and what lasts from one of its passes to the next.
#[derive(Clone)]
struct Tracked {
    metadata: ObjectMeta,
    id: RuntimeId,
    monitor: Arc<tokio::sync::Mutex<Monitor>>,
    timing: Arc<Mutex<Timing>>,
    /// The links whose Pods its last pass read.
    links: Arc<Mutex<Vec<Link>>>,
}

struct Timing {
    not_before: Instant,
    retries: Backoff,
}

impl Schedule {
    /// The passes run while the stream is polled.
    pub(crate) fn start(caches: Arc<Caches>) -> (Self, impl Stream<Item = ()>) {
        let ((store, mut writer), (triggers, triggered)) = (reflector::store(), unbounded());
        writer.apply_watcher_event(&Event::InitDone);
        let passes = applier(
            |tracked, caches| reconcile(tracked, caches).boxed(),
            error_policy,
            caches,
            store.clone(),
            triggered.map(Ok::<_, Infallible>),
            Config::default().concurrency(RUNTIMES_AT_ONCE),
        );
        (Self { store, writer, triggers }, passes.map(drop))
    }

    pub(crate) fn track(&mut self, id: RuntimeId, monitor: Monitor) {
        let ObjectRef { name, namespace, .. } = reference(&id);
        let timing =
            Timing { not_before: Instant::now(), retries: Backoff::up_to(LONGEST_RETRY_DELAY) };
        self.writer.apply_watcher_event(&Event::Apply(Tracked {
            metadata: ObjectMeta { name: Some(name), namespace, ..ObjectMeta::default() },
            id,
            monitor: Arc::new(monitor.into()),
            timing: Arc::new(timing.into()),
            links: Arc::default(),
        }));
    }

    pub(crate) fn forget(&mut self, id: &RuntimeId) {
        if let Some(tracked) = self.store.get(&reference(id)) {
            self.writer.apply_watcher_event(&Event::Delete(Tracked::clone(&tracked)));
        }
    }

    pub(crate) fn trigger(&self, id: &RuntimeId) {
        self.triggers.unbounded_send(reference(id)).ok();
    }

    pub(crate) fn trigger_all(&self) {
        self.store.state().iter().for_each(|tracked| self.trigger(&tracked.id));
    }

    pub(crate) fn trigger_linked(&self, links: &HashSet<Link>) {
        for tracked in self.store.state() {
            if lock(&tracked.links).iter().any(|link| links.contains(link)) {
                self.trigger(&tracked.id);
            }
        }
    }
}

fn reference(RuntimeId { key, kind }: &RuntimeId) -> ObjectRef<Tracked> {
    ObjectRef::new(&format!("{}/{}", kind.api.name, key.name)).within(&key.namespace)
}

async fn reconcile(tracked: Arc<Tracked>, caches: Arc<Caches>) -> Result<Action, ApiError> {
    let (started, not_before) = (Instant::now(), lock(&tracked.timing).not_before);
    if started < not_before {
        return Ok(Action::requeue(not_before - started));
    }
    let Some(surroundings) = caches.surroundings(&tracked.id) else {
        return Ok(Action::await_change());
    };
    *lock(&tracked.links) = surroundings.links();
    let again =
        tracked.monitor.lock().await.pass(&surroundings, &caches.nodes, &caches.pods).await?;
    let mut timing = lock(&tracked.timing);
    timing.not_before = Instant::now() + SHORTEST_PAUSE;
    timing.retries.reset();
    caches.context.metrics().reconciled(NAME, started.elapsed());
    Ok(again.map_or(Action::await_change(), Action::requeue))
}

#[expect(clippy::needless_pass_by_value, reason = "kube-runtime sets the signature")]
fn error_policy(tracked: Arc<Tracked>, error: &ApiError, caches: Arc<Caches>) -> Action {
    caches.context.metrics().retrying(NAME, &tracked.id, error);
    Action::requeue(lock(&tracked.timing).retries.next_delay())
}

impl Resource for Tracked {
    type DynamicType = ();
    type Scope = NamespaceResourceScope;

    fn kind((): &()) -> Cow<'_, str> {
        "Runtime".into()
    }

    fn group((): &()) -> Cow<'_, str> {
        "data.fluid.io".into()
    }

    fn version((): &()) -> Cow<'_, str> {
        "v1alpha1".into()
    }

    fn plural((): &()) -> Cow<'_, str> {
        "runtimes".into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
