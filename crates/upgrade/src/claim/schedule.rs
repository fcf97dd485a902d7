//! Has kube-runtime's `applier` run the passes over claimed nodes. The triggers come from our caches.

use std::borrow::Cow;
use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::channel::mpsc::{UnboundedSender, unbounded};
use futures::{FutureExt, StreamExt};
use kube::Resource;
use kube::core::{ClusterResourceScope, ObjectMeta};
use kube::runtime::controller::{Action, Config, applier};
use kube::runtime::reflector::{self, ObjectRef};
use kube::runtime::watcher::Event;
use nodeward_core::{ApiError, Backoff, Change, lock};
use tokio::time::Instant;

use super::drain::Evicted;
use super::reconciler::{Reconciler, is_ours, needs_pass};
use crate::SHAPE;

const NODES_AT_ONCE: u16 = 64;
const LONGEST_RETRY_DELAY: Duration = Duration::from_secs(30);

/// A node that has a claim or one of its Pods, and what lasts from one of its passes to the next.
#[derive(Clone)]
struct Tracked {
    metadata: ObjectMeta,
    evicted: Arc<Mutex<Evicted>>,
    retries: Arc<Mutex<Backoff>>,
}

struct Passes {
    reconciler: Reconciler,
    /// Takes the names of nodes that may need no more passes.
    idle: UnboundedSender<String>,
}

/// Never returns.
pub(crate) async fn run(reconciler: Reconciler) {
    let (mut nodes, mut pods) = (reconciler.store.nodes.subscribe(), reconciler.pods.subscribe());
    let mut backings = std::pin::pin!(reconciler.backings.changes());
    let ((store, mut writer), (triggers, triggered)) = (reflector::store(), unbounded());
    let (idle, mut idle_nodes) = unbounded();
    writer.apply_watcher_event(&Event::InitDone);
    let shared = Arc::new(Passes { reconciler, idle });
    let passes = applier(
        |tracked, shared| reconcile(tracked, shared).boxed(),
        error_policy,
        shared.clone(),
        store.clone(),
        triggered.map(Ok::<_, Infallible>),
        Config::default().concurrency(NODES_AT_ONCE),
    );
    let mut passes = std::pin::pin!(passes);
    let tracked = |name: &str| store.get(&ObjectRef::new(name));
    loop {
        let due: Vec<String> = tokio::select! {
            changes = nodes.next() => {
                let is_due = |change: &Change<_>| {
                    change.new.as_deref().is_some_and(needs_pass) || tracked(&change.key.name).is_some()
                };
                changes.into_iter().filter(is_due).map(|change| change.key.name).collect()
            }
            changes = pods.next() => {
                let node_of = |Change { old, new, .. }| {
                    shared.reconciler.deletions.observe(old.as_deref(), new.as_deref());
                    Some(new.or(old).filter(|pod| is_ours(pod))?.address.node().to_owned())
                };
                changes.into_iter().filter_map(node_of).collect()
            }
            _ = backings.next() => store.state().iter().map(|node| node.name().to_owned()).collect(),
            Some(name) = idle_nodes.next() => {
                if let Some(node) = tracked(&name).filter(|_| shared.reconciler.is_idle(&name)) {
                    writer.apply_watcher_event(&Event::Delete(Tracked::clone(&node)));
                }
                continue;
            }
            _ = passes.next() => continue,
        };
        for name in due {
            if tracked(&name).is_none() {
                writer.apply_watcher_event(&Event::Apply(Tracked::new(&name)));
            }
            triggers.unbounded_send(ObjectRef::new(&name)).ok();
        }
    }
}

async fn reconcile(node: Arc<Tracked>, shared: Arc<Passes>) -> Result<Action, ApiError> {
    let started = Instant::now();
    let again = shared.reconciler.pass(node.name(), &node.evicted).await?;
    lock(&node.retries).reset();
    shared.reconciler.context.metrics().reconciled(SHAPE.name, started.elapsed());
    if again.is_none() {
        shared.idle.unbounded_send(node.name().to_owned()).ok();
    }
    Ok(again.map_or(Action::await_change(), Action::requeue))
}

#[expect(clippy::needless_pass_by_value, reason = "kube-runtime sets the signature")]
fn error_policy(node: Arc<Tracked>, error: &ApiError, shared: Arc<Passes>) -> Action {
    shared.reconciler.context.metrics().retrying(SHAPE.name, node.name(), error);
    Action::requeue(lock(&node.retries).next_delay())
}

impl Tracked {
    fn new(name: &str) -> Self {
        Self {
            metadata: ObjectMeta { name: Some(name.to_owned()), ..ObjectMeta::default() },
            evicted: Arc::default(),
            retries: Arc::new(Backoff::up_to(LONGEST_RETRY_DELAY).into()),
        }
    }

    fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }
}

impl Resource for Tracked {
    type DynamicType = ();
    type Scope = ClusterResourceScope;

    fn kind((): &()) -> Cow<'_, str> {
        "Node".into()
    }

    fn group((): &()) -> Cow<'_, str> {
        "".into()
    }

    fn version((): &()) -> Cow<'_, str> {
        "v1".into()
    }

    fn plural((): &()) -> Cow<'_, str> {
        "nodes".into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
