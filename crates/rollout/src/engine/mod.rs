//! The shell around the planner: one loop for all rollouts of a kind.

mod actions;
mod backing;
mod batch;
mod changes;
mod entry;
mod history;
mod job_requests;
mod job_writer;
mod late;
mod load;
mod options;
mod owners;
mod pass;
mod pods;
mod reading;
mod reconciler;
mod record_writer;
mod relist;
mod repairs;
mod reporter;
mod revisions;
mod rollout;
mod run;
mod setup;
mod shared;
mod steps;
mod telemetry;
mod trust;
mod wait_metrics;
mod warm;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use nodeward_api::TASK_LABEL;
use nodeward_core::{Backoff, BoxError, Cache, Context, Gauges, Kind, Query, clock};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use crate::plan::Freshness;
use crate::record::Records;
use crate::{DesiredObject, Job, JobKind, Policies, TaskPod};
use actions::Actions;
pub use backing::{Backing, Backings};
use entry::{Entry, LoadResult};
pub use options::{History, Options};
use owners::Owners;
use pods::PodIndex;
use relist::{Listed, Outages, Relister};
use reporter::Reports;
use run::{Completion, Run};
use shared::Shared;

/// Changes that arrive in this time share one pass.
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// Planning may take one part of the time in this many.
const PAUSE_PER_PASS: u32 = 30;
/// Windows go by the system's clock, which can jump.
const LONGEST_SLEEP: Duration = Duration::from_secs(30);
/// A lost watch that comes back with no change wakes nobody.
const WATCH_CHECK: Duration = Duration::from_secs(1);
const WRITES_AT_ONCE: usize = 96;
/// A record takes twice its memory while it is read.
const LOADS_AT_ONCE: usize = 4;
const LISTS_AT_ONCE: usize = 32;

/// The end of a piece of background work.
enum Done {
    /// For the rollout of this name.
    Loaded(String, Box<LoadResult>),
    /// Likewise, with the time of its end, which the loop may notice up to [`LONGEST_PAUSE`] later.
    Request(String, Completion, Timestamp),
    /// For the job of this name.
    Repaired(String),
    PodsListed(Listed),
    NodesListed(Listed),
    PodDeleted,
}

/// Runs every job of one kind.
pub struct Engine<K: JobKind> {
    shared: Arc<Shared<K>>,
    policies: Policies,
    /// The open rollouts, by the name of their record.
    open: BTreeMap<String, Entry<K>>,
    pods: PodIndex,
    /// By job name: whether a repair is under way, and the pause after it.
    repairs: HashMap<String, (bool, Backoff)>,
    /// By job name.
    gauges: HashMap<String, Gauges>,
    pod_lists: Relister,
    node_lists: Relister,
    outages: Outages,
    nodes_changed_at: Option<Instant>,
    was_any_loading: bool,
    work: JoinSet<Done>,
}

impl<K: JobKind> Engine<K> {
    /// Lists what the engine watches. The controller must have [`Shape::apis`](crate::Shape::apis) and
    /// [`Shape::rules`](crate::Shape::rules).
    pub async fn start(context: &Context, kind: K, options: Options) -> Result<Self, BoxError> {
        if context.served(K::SHAPE.kind).is_none() && K::DESIRED.is_none() {
            return Err("the job's CRD is not among the controller's APIs".into());
        }
        let own_pods = context.endpoint(Kind::POD).within(&context.settings().namespace);
        let ours = Query::default().labels(format!("{TASK_LABEL}={}", K::SHAPE.name));
        let (nodes, records) = (context.nodes().await?, Records::new(context.client()));
        // Pods first: a Pod whose job is not listed counts as an orphan, and a missing Pod's result is then in its record.
        let pods = Cache::start(own_pods, ours).await?;
        // Of every kind, since anyone may remove a label.
        let summaries = Cache::start(records.rollouts.clone(), Query::default()).await?;
        let owners = Arc::new(Owners::start(context, K::SHAPE, K::DESIRED).await?);
        let (jobs, policies) = (owners.jobs.clone(), owners.policies.clone());
        let shared = Shared {
            backings: Backings::new(owners.clone()),
            reports: Reports::default(),
            owners,
            context: context.clone(),
            write_limit: Semaphore::new(WRITES_AT_ONCE),
            load_limit: Semaphore::new(LOADS_AT_ONCE),
            list_limit: Semaphore::new(LISTS_AT_ONCE),
            actions: Actions::start(context).await?,
            kind,
            options,
            jobs,
            pods,
            nodes,
            summaries,
            records,
        };
        Ok(Self {
            shared: Arc::new(shared),
            policies,
            open: BTreeMap::new(),
            pods: PodIndex::default(),
            repairs: HashMap::new(),
            gauges: HashMap::new(),
            pod_lists: Relister::default(),
            node_lists: Relister::default(),
            outages: Outages::default(),
            nodes_changed_at: None,
            was_any_loading: false,
            work: JoinSet::new(),
        })
    }

    /// The jobs of this kind.
    pub fn jobs(&self) -> Cache<Job> {
        self.shared.jobs.clone()
    }

    /// The objects of [`JobKind::DESIRED`].
    pub fn desired(&self) -> Cache<DesiredObject> {
        self.shared.owners.desired.clone()
    }

    /// The task Pods of this kind, whoever owns them.
    pub fn pods(&self) -> Cache<TaskPod> {
        self.shared.pods.clone()
    }

    /// The policies.
    pub fn policies(&self) -> Policies {
        self.policies.clone()
    }

    /// Which changes to hosts the records back.
    pub fn backings(&self) -> Backings {
        self.shared.backings.clone()
    }

    /// Works until dropped.
    pub async fn run(self) {
        let shared = self.shared.clone();
        let late_results = Box::pin(shared.store_late_results());
        let actions = Box::pin(shared.actions.keep_current());
        let revisions =
            Box::pin(async { tokio::join!(shared.reconcile(), shared.keep_warm_labels()) });
        tokio::join!(self.run_rollouts(), shared.keep_history(), late_results, actions, revisions);
    }

    async fn run_rollouts(mut self) {
        let shared = self.shared.clone();
        let (mut jobs, mut records) = (shared.jobs.subscribe(), shared.summaries.subscribe());
        let (mut pods, mut nodes) = (shared.pods.subscribe(), shared.nodes.subscribe());
        let mut desired = shared.owners.desired.subscribe();
        // What exists is no change.
        drop((nodes.take(), records.take()));
        let (mut capacity, mut actions) =
            (shared.options.capacity.subscribe(), shared.actions.subscribe());
        loop {
            // In this order: what finished work has recorded in a cache must show in this pass.
            while let Some(done) = self.work.try_join_next() {
                self.complete(done);
            }
            self.jobs_changed(jobs.take());
            self.desired_changed(&desired.take());
            self.records_changed(records.take());
            self.pods_changed(pods.take());
            self.nodes_changed(&nodes.take());
            let started = Instant::now();
            if self.pass() {
                shared.context.metrics().reconciled(K::SHAPE.name, started.elapsed());
            }
            let pause = (started.elapsed() * PAUSE_PER_PASS).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
            tokio::time::sleep(pause).await;
            let sleep = self.time_to_wake();
            tokio::select! {
                biased;
                () = self.policies.changed() => self.policies_changed(),
                _ = actions.changed() => self.runs().for_each(Run::wake),
                () = shared.kind.changed() => self.runs().for_each(Run::reread),
                _ = capacity.changed() => self.runs().filter(|run| run.waits_for_others()).for_each(Run::wake),
                Some(done) = self.work.join_next() => self.complete(done),
                changes = jobs.next() => self.jobs_changed(changes),
                changes = desired.next() => self.desired_changed(&changes),
                changes = records.next() => self.records_changed(changes),
                changes = pods.next() => {
                    self.jobs_changed(jobs.take());
                    self.desired_changed(&desired.take());
                    self.pods_changed(changes);
                }
                changes = nodes.next() => self.nodes_changed(&changes),
                () = tokio::time::sleep(sleep) => {}
            }
        }
    }

    fn runs(&mut self) -> impl Iterator<Item = &mut Run<K>> {
        self.open.values_mut().filter_map(Entry::run_mut)
    }

    fn wake(&mut self, rollout: &str) {
        self.open.get_mut(rollout).and_then(Entry::run_mut).into_iter().for_each(Run::wake);
    }

    fn time_to_wake(&self) -> Duration {
        let longest = if self.freshness().since.is_some() { LONGEST_SLEEP } else { WATCH_CHECK };
        let first = self.open.values().filter_map(Entry::wake_at).min();
        let left = first.map(|time| time.duration_since(clock::now()));
        left.map_or(longest, |left| left.try_into().unwrap_or(Duration::ZERO)).min(longest)
    }

    fn freshness(&self) -> Freshness {
        let Shared { jobs, pods, nodes, actions, owners, .. } = &*self.shared;
        let all = [
            jobs.watching_since(),
            owners.desired.watching_since(),
            pods.watching_since(),
            nodes.watching_since(),
            actions.watching_since(),
        ];
        Freshness {
            since: all
                .into_iter()
                .try_fold(Timestamp::MIN, |latest, since| Some(latest.max(since?))),
            lost_for: self.outages.total(),
            pods_listed: self.pod_lists.listed_at(),
            nodes_listed: self.node_lists.listed_at(),
        }
    }

    fn complete(&mut self, done: Result<Done, tokio::task::JoinError>) {
        // The registry restarts a controller that panics.
        match done.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic())) {
            Done::Loaded(name, result) => {
                if let Some(entry) = self.open.get_mut(&name) {
                    entry.loaded(*result, clock::now());
                    let job = entry.job.meta.name.clone();
                    self.look_at_job(&job);
                    self.delete_spent_pods(&name);
                }
            }
            Done::Request(name, completion, ended) => {
                let has_stored = matches!(completion, Completion::Record(_));
                if let Completion::Steps(taken) = &completion {
                    taken.deleted.iter().for_each(|pod| self.pods.mark_deleted(pod));
                }
                if let Some(run) = self.open.get_mut(&name).and_then(Entry::run_mut) {
                    run.complete(completion, ended);
                }
                if has_stored {
                    self.delete_spent_pods(&name);
                }
            }
            Done::Repaired(job) => {
                self.repairs
                    .entry(job.clone())
                    .and_modify(|(is_under_way, _)| *is_under_way = false);
                self.look_at_job(&job);
            }
            Done::PodsListed(listed) => {
                self.pod_lists.end(listed);
                self.runs().for_each(Run::wake);
            }
            Done::NodesListed(listed) => {
                self.node_lists.end(listed);
                self.runs().for_each(Run::wake);
            }
            Done::PodDeleted => {}
        }
    }
}
