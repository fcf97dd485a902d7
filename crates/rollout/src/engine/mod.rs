//! The shell around the planner: one loop for all jobs of a kind.

mod chores;
mod pods;
mod reading;
mod relist;
mod run;
mod setup;
mod steps;
mod story;
mod writer;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use nodeward_core::{
    ApiError, BoxError, Cache, Change, Context, Gauges, Kind, Node, Query, Subject,
};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use crate::plan::{Lists, Sight, World};
use crate::{Capacity, Job, JobKind, PodSettings, Policies, TASK_LABEL, TaskPod};
use pods::PodIndex;
use relist::{Outages, Relister};
use run::{News, Run, Turn};

/// Changes that arrive in this time share one pass.
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// Planning may take one part of the time in this many.
const PAUSE_PER_PASS: u32 = 10;
/// Deadlines are in wall-clock time, which can jump.
const LONGEST_SLEEP: Duration = Duration::from_secs(30);
/// A lost watch that comes back with no news wakes nobody.
const SIGHT_CHECK: Duration = Duration::from_secs(1);
/// A list of up to this many Nodes is cheap enough to make before each job.
const SMALL_FLEET: usize = 400;
/// After this long with no news, the Node watch has no backlog.
const NODES_SETTLE: Duration = Duration::from_secs(3);
const STEPS_AT_ONCE: usize = 64;
const DELETES_AT_ONCE: usize = 32;

/// What the operator sets for all jobs. Give clones of one to all engines, so that they share the capacity.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// The limit on nodes in flight.
    pub capacity: Capacity,
    /// What every task Pod gets.
    pub pods: PodSettings,
    /// Secrets in our namespace with the login for the runner's image. It serves no other image.
    pub runner_pull_secrets: Vec<String>,
}

/// What background work needs.
struct Shared<K> {
    kind: K,
    context: Context,
    options: Options,
    jobs: Cache<Job>,
    pods: Cache<TaskPod>,
    nodes: Cache<Node>,
    step_permits: Semaphore,
    delete_permits: Semaphore,
}

impl<K: JobKind> Shared<K> {
    fn subject(&self, job: &Job) -> Subject {
        Subject::new(self.jobs.endpoint(), job.meta.key(), &job.meta.uid)
    }

    fn note_failure(&self, job: &str, error: &ApiError) {
        if !error.is_conflict() && !error.is_not_found() {
            self.context.metrics().failed(K::SHAPE.name);
            tracing::warn!(controller = K::SHAPE.name, job, "{error}");
        }
    }
}

/// The end of a piece of background work.
enum Done {
    /// For the job with this UID.
    Run(String, News),
    /// For the job with this name.
    Chore(String),
    PodsListed(relist::Listed),
    NodesListed(relist::Listed),
    Reaped,
}

/// Runs every job of one kind.
pub struct Engine<K: JobKind> {
    shared: Arc<Shared<K>>,
    policies: Policies,
    /// The unfinished jobs, by UID.
    runs: BTreeMap<String, Run<K>>,
    pods: PodIndex,
    /// The names of the jobs that have a chore under way.
    chores: BTreeSet<String>,
    /// By job name.
    gauges: HashMap<String, Gauges>,
    pod_lists: Relister,
    node_lists: Relister,
    outages: Outages,
    nodes_changed_at: Option<Instant>,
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
        let shared = Shared {
            kind,
            context: context.clone(),
            options,
            nodes: context.nodes().await?,
            // Pods first: a Pod whose job is not listed counts as an orphan, and a missing Pod's result is then in its job.
            pods: Cache::start(
                own_pods,
                Query::default().labels(format!("{TASK_LABEL}={}", K::SHAPE.name)),
            )
            .await?,
            jobs: Cache::start(endpoint, Query::default()).await?,
            step_permits: Semaphore::new(STEPS_AT_ONCE),
            delete_permits: Semaphore::new(DELETES_AT_ONCE),
        };
        Ok(Self {
            shared: Arc::new(shared),
            policies: Policies::start(context).await?,
            runs: BTreeMap::new(),
            pods: PodIndex::default(),
            chores: BTreeSet::new(),
            gauges: HashMap::new(),
            pod_lists: Relister::default(),
            node_lists: Relister::default(),
            outages: Outages::default(),
            nodes_changed_at: None,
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

    /// Works until dropped.
    pub async fn run(mut self) {
        let shared = self.shared.clone();
        let (mut jobs, mut pods, mut nodes) =
            (shared.jobs.subscribe(), shared.pods.subscribe(), shared.nodes.subscribe());
        // What exists is no news.
        nodes.take();
        let mut turns = shared.options.capacity.subscribe();
        loop {
            // In this order: what finished work has recorded in a cache must show in this pass.
            while let Some(done) = self.work.try_join_next() {
                self.take_in(done);
            }
            self.jobs_changed(jobs.take());
            self.pods_changed(pods.take());
            self.nodes_changed(&nodes.take());
            let started = Instant::now();
            if self.pass() {
                shared.context.metrics().reconciled(K::SHAPE.name, started.elapsed());
            }
            tokio::time::sleep(
                (started.elapsed() * PAUSE_PER_PASS).clamp(SHORTEST_PAUSE, LONGEST_PAUSE),
            )
            .await;
            let sleep = self.time_to_wake();
            tokio::select! {
                biased;
                () = self.policies.changed() => self.runs.values_mut().for_each(Run::reread),
                () = shared.kind.changed() => self.runs.values_mut().for_each(Run::reread),
                _ = turns.changed() => self.runs.values_mut().filter(|run| run.wants_a_turn()).for_each(Run::wake),
                Some(done) = self.work.join_next() => self.take_in(done),
                changes = jobs.next() => self.jobs_changed(changes),
                changes = pods.next() => {
                    self.jobs_changed(jobs.take());
                    self.pods_changed(changes);
                }
                changes = nodes.next() => self.nodes_changed(&changes),
                () = tokio::time::sleep(sleep) => {}
            }
        }
    }

    fn time_to_wake(&self) -> Duration {
        let longest = if self.sight().since.is_some() { LONGEST_SLEEP } else { SIGHT_CHECK };
        let first = self.runs.values().filter_map(Run::wake_at).min();
        first
            .map_or(longest, |time| {
                time.duration_since(Timestamp::now()).try_into().unwrap_or(Duration::ZERO)
            })
            .min(longest)
    }

    fn sight(&self) -> Sight {
        let Shared { jobs, pods, nodes, .. } = &*self.shared;
        let all = [jobs.in_sight_since(), pods.in_sight_since(), nodes.in_sight_since()];
        Sight {
            since: all
                .into_iter()
                .try_fold(Timestamp::MIN, |latest, since| Some(latest.max(since?))),
            lost_for: self.outages.total(),
            pods_listed: self.pod_lists.listed_at(),
            nodes_listed: self.node_lists.listed_at(),
        }
    }

    fn take_in(&mut self, done: Result<Done, tokio::task::JoinError>) {
        // The registry restarts a controller that panics.
        match done.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic())) {
            Done::Run(uid, news) => {
                let is_write = matches!(news, News::Written(_));
                if let News::StepsTaken(taken) = &news {
                    for pod in &taken.deleted {
                        self.pods.doom(pod);
                    }
                }
                if let Some(run) = self.runs.get_mut(&uid) {
                    run.take_in(news);
                }
                if is_write {
                    self.reap_job(&uid);
                }
            }
            Done::Chore(name) => {
                self.chores.remove(&name);
                self.look_at_job(&name);
            }
            Done::PodsListed(listed) => {
                self.pod_lists.take_in(listed);
                self.runs.values_mut().for_each(Run::wake);
            }
            Done::NodesListed(listed) => {
                self.node_lists.take_in(listed);
                self.runs.values_mut().for_each(Run::wake);
            }
            Done::Reaped => {}
        }
    }

    fn jobs_changed(&mut self, changes: Vec<Change<Job>>) {
        for Change { key, old, new, .. } in changes {
            match (old, new) {
                (Some(old), Some(new)) if new.meta.uid == old.meta.uid => {
                    self.notice_edit(&old, &new);
                }
                (Some(gone), _) => {
                    self.gauges.remove(&key.name);
                    self.runs.get_mut(&gone.meta.uid).into_iter().for_each(Run::stop);
                }
                (None, _) => {}
            }
            self.look_at_job(&key.name);
        }
    }

    fn nodes_changed(&mut self, changes: &[Change<Node>]) {
        let is_news = |change: &Change<Node>| match (&change.old, &change.new) {
            (Some(old), Some(new)) => !is_same_but_for_heartbeat(old, new),
            _ => true,
        };
        if changes.iter().any(is_news) {
            self.nodes_changed_at = Some(Instant::now());
            self.runs.values_mut().for_each(Run::wake);
        }
    }

    /// Gives each job that is due its turn. Returns whether any was.
    fn pass(&mut self) -> bool {
        self.outages.note(self.sight().since, Timestamp::now());
        let (shared, now, sight) = (self.shared.clone(), Timestamp::now(), self.sight());
        let due: Vec<_> = self
            .runs
            .iter()
            .filter(|(_, run)| run.is_due(now, sight.since))
            .map(|(uid, _)| uid.clone())
            .collect();
        let (fleet, settings) = (shared.nodes.read(), shared.context.settings());
        let world = World {
            fleet: &fleet,
            fence: &settings.eligible_nodes,
            own_node: settings.own_node.as_deref(),
            sight,
            now,
        };
        let mut relist = Lists::default();
        let lists_before_choosing = fleet.len() <= SMALL_FLEET
            || self.nodes_changed_at.is_some_and(|time| time.elapsed() < NODES_SETTLE);
        for uid in &due {
            let Some(mut run) = self.runs.remove(uid) else {
                continue;
            };
            let held = run.slots_that_disrupt();
            let is_taken = |node: &str| self.runs.values().any(|other| other.has_slot(node));
            run.take_turn(&mut Turn {
                shared: &shared,
                policies: &self.policies,
                world,
                pods: self.pods.of_job(uid),
                is_taken: &is_taken,
                work: &mut self.work,
                relist: &mut relist,
                lists_before_choosing,
            });
            if run.slots_that_disrupt() < held {
                self.runs.values_mut().for_each(Run::wake);
            }
            if run.is_over() {
                let name = run.name().to_owned();
                drop(run);
                self.reap_job(uid);
                self.look_at_job(&name);
            } else {
                self.runs.insert(uid.clone(), run);
            }
        }
        if relist.pods {
            self.pod_lists.request(&shared.pods, &mut self.work, Done::PodsListed);
        }
        if relist.nodes {
            self.node_lists.request(&shared.nodes, &mut self.work, Done::NodesListed);
        }
        !due.is_empty()
    }
}

fn is_same_but_for_heartbeat(old: &Node, new: &Node) -> bool {
    let switches = |node: &Node| {
        (node.down_since(), node.departing, node.unschedulable, node.has_disk_pressure())
    };
    (&old.uid, &old.kubelet_version, &old.boot_id) == (&new.uid, &new.kubelet_version, &new.boot_id)
        && switches(old) == switches(new)
        && old.labels == new.labels
        && old.annotations == new.annotations
}
