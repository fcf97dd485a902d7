//! The loop: enters changes in the ledger of labels, and asks for passes over the runtimes that
//! they concern.

use std::collections::{BTreeSet, HashSet};
use std::pin::pin;
use std::sync::Arc;

use futures::channel::mpsc::unbounded;
use futures::stream::{self, BoxStream, StreamExt};
use nodeward_core::{BoxError, Cache, Change, Context, Key, Node};
use tokio::time::Instant;

use crate::caches::Caches;
use crate::health::Monitor;
use crate::labels::{Claimant, key};
use crate::objects::{DaemonSet, Link, Runtime, RuntimeId, RuntimeKind, Volume};
use crate::schedule::Schedule;
use crate::{FuseLabel, StatusMode};

enum Input {
    Runtimes(&'static RuntimeKind, Vec<Change<Runtime>>),
    DaemonSets(Vec<Change<DaemonSet>>),
    Volumes(Vec<Change<Volume>>),
    Nodes(Vec<Change<Node>>),
    Pods(HashSet<Link>),
}

struct Reconciler {
    caches: Arc<Caches>,
    schedule: Schedule,
    mode: StatusMode,
}

pub(crate) async fn run(settings: &FuseLabel, context: Context) -> Result<(), BoxError> {
    let (pods_changed, pod_changes) = unbounded();
    let caches = Arc::new(Caches::start(settings, context, pods_changed).await?);
    let mut inputs = stream::select_all([
        changes(&caches.daemon_sets, Input::DaemonSets),
        changes(&caches.nodes, Input::Nodes),
        pod_changes.map(Input::Pods).boxed(),
    ]);
    inputs.extend(caches.volumes.iter().map(|volumes| changes(volumes, Input::Volumes)));
    for (&kind, cache) in &caches.runtimes {
        inputs.push(changes(cache, move |changes| Input::Runtimes(kind, changes)));
    }
    let (schedule, passes) = Schedule::start(caches.clone());
    let (mut passes, mut sweeps) = (pin!(passes), pin!(caches.sweeper.run()));
    let mut this = Reconciler { caches: caches.clone(), schedule, mode: settings.status };
    loop {
        tokio::select! {
            // A claim that has arrived is entered before one more label is removed.
            biased;
            Some(input) = inputs.next() => this.take_in(input),
            never = &mut sweeps => never,
            Some(()) = passes.next() => {}
        }
    }
}

impl Reconciler {
    fn take_in(&mut self, input: Input) {
        match input {
            Input::Runtimes(kind, changes) => {
                for change in changes {
                    self.runtime_changed(kind, change);
                }
            }
            Input::DaemonSets(changes) => {
                for change in changes {
                    self.daemon_set_changed(change);
                }
            }
            Input::Volumes(changes) => {
                for Change { key, old, new, .. } in changes {
                    let [before, after] = [old, new]
                        .map(|it| it.as_deref().map(Volume::claimed_keys).unwrap_or_default());
                    self.claims_changed(&Claimant::Volume(key.name), &before, &after);
                }
            }
            Input::Nodes(changes) => self.nodes_changed(&changes),
            Input::Pods(links) => return self.schedule.trigger_linked(&links),
        }
        self.caches.sweeper.wake();
    }

    fn runtime_changed(
        &mut self,
        kind: &'static RuntimeKind,
        Change { key, old, new, .. }: Change<Runtime>,
    ) {
        let (id, caches) = (RuntimeId { key, kind }, &self.caches);
        let keys = |runtime: &Option<Arc<Runtime>>| {
            runtime.as_deref().map(Runtime::claimed_keys).unwrap_or_default()
        };
        let (mut before, after) = (keys(&old), keys(&new));
        let is_same = old.as_ref().zip(new.as_ref()).is_some_and(|(old, new)| old.uid == new.uid);
        if let Some(deleted) = old.filter(|_| !is_same) {
            // A reference dataset's DaemonSet follows another runtime's key, which is not this one.
            before.push(deleted.label_key(&deleted.fuse(kind, &caches.daemon_sets.read())));
            caches.sweeper.ledger().release(&before);
            self.schedule.forget(&id);
        }
        if let Some(created) = new.filter(|_| !is_same) {
            let runtimes = &caches.runtimes[kind];
            let monitor = Monitor::new(&caches.context, runtimes, id.clone(), &created, self.mode);
            self.schedule.track(id.clone(), monitor);
        }
        if before != after {
            self.claims_changed(&Claimant::Runtime(id.clone()), &before, &after);
        }
        self.schedule.trigger(&id);
    }

    fn daemon_set_changed(&mut self, Change { key, old, new, .. }: Change<DaemonSet>) {
        for &kind in self.caches.runtimes.keys() {
            if let Some(name) = key.name.strip_suffix(kind.suffix) {
                let key = Key { namespace: key.namespace.clone(), name: name.to_owned() };
                self.schedule.trigger(&RuntimeId { key, kind });
            }
        }
        let [before, after] =
            [&old, &new].map(|set| set.as_ref().map_or(&[][..], |set| &set.label_keys));
        if before != after {
            self.claims_changed(&Claimant::DaemonSet(key), before, after);
        }
    }

    /// The runtimes that claim these keys may have gained or lost a rival, a volume or a reference.
    fn claims_changed(&self, claimant: &Claimant, before: &[String], after: &[String]) {
        let mut ledger = self.caches.sweeper.ledger();
        ledger.claims_changed(claimant, before, after, Instant::now());
        for id in before.iter().chain(after).flat_map(|key| ledger.claims().runtimes(key)) {
            self.schedule.trigger(id);
        }
    }

    fn nodes_changed(&self, changes: &[Change<Node>]) {
        let mut ledger = self.caches.sweeper.ledger();
        let (mut concerns_all, mut keys) = (false, BTreeSet::new());
        for Change { old, new, .. } in changes {
            let (old, new) = (old.as_deref(), new.as_deref());
            ledger.node_changed(old, new, Instant::now());
            concerns_all |= old.zip(new).is_none_or(|(old, new)| is_judged_differently(old, new));
            let [before, after] =
                [old, new].map(|node| node.into_iter().flat_map(key::on).collect::<BTreeSet<_>>());
            keys.extend(before.symmetric_difference(&after).copied());
        }
        if concerns_all {
            return self.schedule.trigger_all();
        }
        for id in keys.into_iter().flat_map(|key| ledger.claims().runtimes(key)) {
            self.schedule.trigger(id);
        }
    }
}

/// A heartbeat concerns no runtime, and a fuse label only its own.
fn is_judged_differently(old: &Node, new: &Node) -> bool {
    fn judged(node: &Node) -> impl PartialEq {
        let ready = node.ready.as_ref().map(|ready| (&ready.status, &ready.reason));
        let labels: Vec<_> = node.labels.iter().filter(|(key, _)| !key::is_fuse_key(key)).collect();
        (ready, node.departing, &node.pressures, &node.taints, labels)
    }
    judged(old) != judged(new)
}

fn changes<T: Send + Sync + 'static>(
    cache: &Cache<T>,
    wrap: impl FnMut(Vec<Change<T>>) -> Input + Send + 'static,
) -> BoxStream<'static, Input> {
    cache.subscribe().into_stream().map(wrap).boxed()
}
