//! The shell around the planner: one loop for all rollouts of a kind.

mod actions;
mod backing;
mod batch;
mod entry;
mod history;
mod job_requests;
mod job_writer;
mod late;
mod load;
mod options;
mod pods;
mod reading;
mod record_writer;
mod relist;
mod repairs;
mod rollout;
mod run;
mod setup;
mod shared;
mod steps;
mod telemetry;
mod trust;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use jiff::Timestamp;
use nodeward_api::{Phase, TASK_LABEL};
use nodeward_core::{Backoff, BoxError, Cache, Change, Context, Gauges, Kind, Node, Query, clock};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use crate::plan::{Freshness, World};
use crate::record::{Records, record_name};
use crate::{Job, JobKind, Policies, TaskPod};
use actions::Actions;
pub use backing::{Backing, Backings};
use entry::{Entry, LoadResult};
pub use options::{History, Options};
use pods::PodIndex;
use relist::{Listed, Outages, Relister};
use repairs::Repair;
use rollout::View;
use run::{Completion, Run};
use shared::{RecordSummary, Shared};

/// Changes that arrive in this time share one pass.
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// Planning may take one part of the time in this many.
const PAUSE_PER_PASS: u32 = 30;
/// Windows go by the system's clock, which can jump.
const LONGEST_SLEEP: Duration = Duration::from_secs(30);
/// A lost watch that comes back with no change wakes nobody.
const WATCH_CHECK: Duration = Duration::from_secs(1);
/// A list of up to this many Nodes is cheap enough to make before each job.
const SMALL_FLEET: usize = 400;
/// After this long with no change, the Node watch has no backlog.
const NODES_SETTLE: Duration = Duration::from_secs(3);
const WRITES_AT_ONCE: usize = 96;
const LOADS_AT_ONCE: usize = 8;
const LISTS_AT_ONCE: usize = 32;
const LONGEST_REPAIR_DELAY: Duration = Duration::from_secs(60);

/// The end of a piece of background work.
enum Done {
    /// For the rollout of this name.
    Loaded(String, Box<LoadResult>),
    /// Likewise.
    Request(String, Completion),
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
        let endpoint = context
            .served(K::SHAPE.kind)
            .ok_or("the job's CRD is not among the controller's APIs")?;
        let own_pods = context.endpoint(Kind::POD).within(&context.settings().namespace);
        let ours = Query::default().labels(format!("{TASK_LABEL}={}", K::SHAPE.name));
        let (nodes, records) = (context.nodes().await?, Records::new(context.client()));
        // Pods first: a Pod whose job is not listed counts as an orphan, and a missing Pod's result is then in its record.
        let pods = Cache::start(own_pods, ours).await?;
        // Of every kind, since anyone may remove a label.
        let summaries = Cache::start(records.rollouts.clone(), Query::default()).await?;
        let jobs = Cache::start(endpoint, Job::query()).await?;
        let shared = Shared {
            backings: Backings::new(jobs.clone()),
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
            policies: Policies::start(context).await?,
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
        tokio::join!(self.run_rollouts(), shared.keep_history(), late_results, actions);
    }

    async fn run_rollouts(mut self) {
        let shared = self.shared.clone();
        let (mut jobs, mut records) = (shared.jobs.subscribe(), shared.summaries.subscribe());
        let (mut pods, mut nodes) = (shared.pods.subscribe(), shared.nodes.subscribe());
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
                () = self.policies.changed() => self.runs().for_each(Run::reread),
                _ = actions.changed() => self.runs().for_each(Run::wake),
                () = shared.kind.changed() => self.runs().for_each(Run::reread),
                _ = capacity.changed() => self.runs().filter(|run| run.waits_for_others()).for_each(Run::wake),
                Some(done) = self.work.join_next() => self.complete(done),
                changes = jobs.next() => self.jobs_changed(changes),
                changes = records.next() => self.records_changed(changes),
                changes = pods.next() => {
                    self.jobs_changed(jobs.take());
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
        let Shared { jobs, pods, nodes, actions, .. } = &*self.shared;
        let all = [
            jobs.watching_since(),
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
            Done::Request(name, completion) => {
                let has_stored = matches!(completion, Completion::Record(_));
                if let Completion::Steps(taken) = &completion {
                    taken.deleted.iter().for_each(|pod| self.pods.mark_deleted(pod));
                }
                if let Some(run) = self.open.get_mut(&name).and_then(Entry::run_mut) {
                    run.complete(completion);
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

    fn jobs_changed(&mut self, changes: Vec<Change<Job>>) {
        for Change { key, old, new, .. } in changes {
            match (old, new) {
                (Some(old), Some(new)) if new.meta.uid == old.meta.uid => {
                    if let Some(repair) = repairs::after_edit(&old, &new, &K::SHAPE) {
                        self.start_repair(new, repair);
                    }
                }
                (Some(gone), _) => {
                    self.gauges.remove(&key.name);
                    self.open.get_mut(&rollout_of::<K>(&gone)).into_iter().for_each(Entry::stop);
                }
                (None, _) => {}
            }
            self.look_at_job(&key.name);
        }
    }

    fn records_changed(&mut self, changes: Vec<Change<RecordSummary>>) {
        for Change { key, old, new, .. } in changes {
            self.wake(&key.name);
            if let Some(owner) = new.or(old).and_then(|record| record.owner.clone()) {
                self.look_at_job(&owner.name);
            }
        }
    }

    /// Opens or stops the job's rollout, counts its nodes, and starts the repair that it needs.
    fn look_at_job(&mut self, name: &str) {
        let Some(job) = self.shared.jobs.read().get(name).cloned() else {
            return self.repairs.retain(|job, (is_under_way, _)| job != name || *is_under_way);
        };
        let rollout = rollout_of::<K>(&job);
        let is_open = !job.is_finished() && job.meta.deletion_timestamp.is_none();
        if is_open && !self.open.contains_key(&rollout) {
            let entry = Entry::new(self.shared.clone(), rollout.clone(), job.clone());
            self.open.insert(rollout.clone(), entry);
        }
        let mut hold = None;
        if let Some(entry) = self.open.get_mut(&rollout) {
            entry.see(job.clone());
            if !is_open {
                entry.stop();
            }
            hold = entry.hold();
        }
        let record = self.shared.summaries.read().get(&rollout).cloned();
        let counted =
            record.as_ref().filter(|it| !matches!(it.phase, Phase::Pending | Phase::Abandoned));
        let listed = job.summary.as_ref().ok().map(|summary| summary.counts);
        if let Some(counts) = counted.map(|record| record.counts).or(listed) {
            let gauges = || telemetry::node_gauges(self.shared.context.metrics());
            let gauges = self.gauges.entry(name.to_owned()).or_insert_with(gauges);
            telemetry::count_nodes(gauges, K::SHAPE.name, name, counts);
        }
        match repairs::needed(&job, &K::SHAPE, record.as_deref(), hold) {
            Some(repair) => self.start_repair(job, repair),
            None => self.repairs.retain(|job, (is_under_way, _)| job != name || *is_under_way),
        }
    }

    /// The pause follows a success too, which admission may have undone.
    fn start_repair(&mut self, job: Arc<Job>, repair: Repair) {
        let first = (false, Backoff::up_to(LONGEST_REPAIR_DELAY));
        let (is_under_way, backoff) = self.repairs.entry(job.meta.name.clone()).or_insert(first);
        if std::mem::replace(is_under_way, true) {
            return;
        }
        let (shared, pause) = (self.shared.clone(), backoff.next_delay());
        self.work.spawn(async move {
            // A request that fails has been reported, and the next look tries again.
            shared.repair(&job, repair).await.ok();
            tokio::time::sleep(pause).await;
            Done::Repaired(job.meta.name.clone())
        });
    }

    fn pods_changed(&mut self, changes: Vec<Change<TaskPod>>) {
        for Change { old, new, .. } in changes {
            for pod in old.iter().chain(&new) {
                self.wake(&pods::rollout_of(pod));
            }
            if let Some(old) = old {
                self.pods.remove(&old, new.as_ref().is_none_or(|new| new.uid != old.uid));
            }
            if let Some(new) = new {
                let pod = self.pods.insert(new);
                self.delete_if_spent(&pods::rollout_of(&pod), pod);
            }
        }
    }

    fn delete_spent_pods(&mut self, rollout: &str) {
        for pod in self.pods.of_rollout(rollout).values().flatten().cloned().collect::<Vec<_>>() {
            self.delete_if_spent(rollout, pod);
        }
    }

    /// Every unfinished job has an entry, so a Pod with none belongs to a job that has ended or is gone.
    fn delete_if_spent(&mut self, rollout: &str, pod: Arc<TaskPod>) {
        let is_spent = self.open.get(rollout).is_none_or(|entry| {
            entry.run().is_some_and(|run| run.has_stored_result(pod.address.node()))
        });
        if is_spent && pod.is_job_owned && !pod.is_deleting {
            self.pods.mark_deleted(&pod);
            let shared = self.shared.clone();
            self.work
                .spawn(async move { shared.delete_pod(&pod).map(|()| Done::PodDeleted).await });
        }
    }

    fn nodes_changed(&mut self, changes: &[Change<Node>]) {
        let has_changed = |change: &Change<Node>| match (&change.old, &change.new) {
            (Some(old), Some(new)) => !is_same_but_for_heartbeat(old, new),
            _ => true,
        };
        if changes.iter().any(has_changed) {
            self.nodes_changed_at = Some(Instant::now());
            self.runs().for_each(Run::wake);
        }
    }

    /// Gives each rollout that is due its pass. Returns whether any was.
    fn pass(&mut self) -> bool {
        self.outages.note(self.freshness().since, clock::now());
        let (shared, now, freshness) = (self.shared.clone(), clock::now(), self.freshness());
        let is_any_loading = self.open.values().any(Entry::is_loading);
        // One that was loading until now has its first pass below, and the others theirs after it.
        let was_any_loading = std::mem::replace(&mut self.was_any_loading, is_any_loading);
        let (fleet, settings) = (shared.nodes.read(), shared.context.settings());
        let (fence, own_node) = (&settings.eligible_nodes, settings.own_node.as_deref());
        let (has_host_network, wall_clock) =
            (shared.options.pods.has_host_network(), Timestamp::now());
        let world =
            World { fleet: &fleet, fence, own_node, has_host_network, freshness, now, wall_clock };
        let lists_before_choosing = fleet.len() <= SMALL_FLEET
            || self.nodes_changed_at.is_some_and(|time| time.elapsed() < NODES_SETTLE);
        let is_due =
            |entry: &Entry<K>| entry.run().is_some_and(|run| run.is_due(now, freshness.since));
        let due = self.open.iter().filter(|(_, entry)| is_due(entry));
        let due: Vec<_> = due.map(|(name, _)| name.clone()).collect();
        for name in &due {
            let Some(mut entry) = self.open.remove(name) else { continue };
            let others = || self.open.values().filter_map(Entry::run);
            let (seniority, version) =
                entry.run().map(|run| (run.seniority(), run.version())).unzip();
            let newer =
                others().filter(|other| K::NEWEST_WINS && Some(other.seniority()) > seniority);
            let view = View {
                newer: &newer.map(Run::as_newer).collect::<Vec<_>>(),
                world,
                pods: self.pods.of_rollout(name),
                is_taken: &|node| others().any(|other| other.has_slot(node)),
                lists_before_choosing,
                is_any_loading: is_any_loading || was_any_loading,
            };
            let output = entry.run_mut().map(|run| run.pass(&view, &self.policies));
            if K::NEWEST_WINS && entry.run().map(Run::version) != version {
                let seniority = entry.run().map(Run::seniority);
                self.runs().filter(|other| Some(other.seniority()) < seniority).for_each(Run::wake);
            }
            let held = entry.hold().map(|_| entry.job.meta.name.clone());
            self.open.insert(name.clone(), entry);
            self.start_requests(name, output.unwrap_or_default());
            held.inspect(|job| self.look_at_job(job));
        }
        if was_any_loading && !is_any_loading {
            self.runs().for_each(Run::wake);
        }
        self.close_and_load(now);
        !due.is_empty()
    }

    fn start_requests(&mut self, rollout: &str, output: run::Output) {
        for request in output.requests {
            let name = rollout.to_owned();
            self.work.spawn(request.map(|completion| Done::Request(name, completion)));
        }
        if output.relist.pods
            && let Some(list) = self.pod_lists.request(&self.shared.pods)
        {
            self.work.spawn(list.map(Done::PodsListed));
        }
        if output.relist.nodes
            && let Some(list) = self.node_lists.request(&self.shared.nodes)
        {
            self.work.spawn(list.map(Done::NodesListed));
        }
    }

    fn close_and_load(&mut self, now: Timestamp) {
        let over: Vec<_> = self.open.extract_if(.., |_, entry| entry.is_over()).collect();
        for (name, entry) in over {
            let job = entry.job.meta.name.clone();
            if let Some(ended) = entry.run().filter(|_| K::NEWEST_WINS) {
                self.runs().for_each(|other| other.outlive(ended));
            }
            drop(entry);
            self.look_at_job(&job);
            self.delete_spent_pods(&name);
        }
        for (name, entry) in &mut self.open {
            if let Some(load) = entry.load(now) {
                let name = name.clone();
                self.work.spawn(load.map(|result| Done::Loaded(name, Box::new(result))));
            }
        }
    }
}

fn rollout_of<K: JobKind>(job: &Job) -> String {
    record_name(K::SHAPE.name, &job.meta.name, &job.meta.uid)
}

fn is_same_but_for_heartbeat(old: &Node, new: &Node) -> bool {
    let switches = |node: &Node| {
        let readiness = (node.is_ready(), node.readiness_since, node.lacks_only_network());
        (readiness, node.departing, node.unschedulable, node.has_disk_pressure())
    };
    (&old.uid, &old.kubelet_version, &old.boot_id) == (&new.uid, &new.kubelet_version, &new.boot_id)
        && switches(old) == switches(new)
        && old.labels == new.labels
        && old.annotations == new.annotations
}
