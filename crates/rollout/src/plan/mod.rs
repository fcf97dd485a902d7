//! Decides what a job does next. Nothing here has a client or a clock.

mod actions;
mod admit;
mod begin;
mod budget;
mod canary;
mod coverage;
mod digests;
mod disk;
mod downloads;
mod failure;
mod forecast;
mod idle;
mod late;
mod members;
mod memory;
mod newer;
mod observe;
mod pace;
mod preview;
mod report;
mod retry;
mod seeds;
mod sites;
mod soak;
#[cfg(test)]
mod tests;
mod timing;
mod topology;
mod unproven;
mod watch;
mod waves;
mod windows;
mod withdrawal;
mod workloads;

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use jiff::{SignedDuration, Timestamp};
use nodeward_api::{Cause, Findings, Halt, Wait, Wave};
use nodeward_core::task::{IllegalTransition, JobEvent, JobState, JobStatus, NodeEvent, NodeState};
use nodeward_core::{Fence, Fleet, Node};

use crate::capacity::{Demand, Share};
use crate::policy::Openings;
use crate::{Policy, Step, Task, TaskPod, Terms};
pub(crate) use actions::actions_for;
pub use actions::{Action, pauses_of_all};
pub(crate) use begin::{abandon, begin, begin_open};
use budget::Budgets;
pub(crate) use coverage::{Census, census, has_arrived, warmth};
pub use forecast::{Bottleneck, Forecast, Situation, WaveForecast};
pub use late::LateResult;
pub(crate) use memory::{Memory, StepError};
pub(crate) use newer::Newer;
pub use preview::{Preview, preview};
use seeds::Seeds;
use sites::Darkness;
pub(crate) use workloads::Listing;

/// After an outage of ours, nodes need this long to report in.
const TIME_TO_RETURN: SignedDuration = SignedDuration::from_secs(60);

/// One job's Pods.
pub(crate) type PodsByNode = HashMap<String, Vec<Arc<TaskPod>>>;

pub(crate) static NO_PODS: LazyLock<PodsByNode> = LazyLock::new(PodsByNode::new);

/// What is the same for every job.
#[derive(Clone, Copy)]
pub(crate) struct World<'a> {
    pub(crate) fleet: &'a Fleet,
    pub(crate) fence: &'a Fence,
    pub(crate) own_node: Option<&'a str>,
    /// Whether task Pods need no network plugin.
    pub(crate) has_host_network: bool,
    pub(crate) freshness: Freshness,
    /// By [our clock](nodeward_core::clock), which times everything.
    pub(crate) now: Timestamp,
    /// By the system's clock, which only windows go by.
    pub(crate) wall_clock: Timestamp,
}

impl World<'_> {
    pub(crate) fn by_our_clock(&self, wall_clock: Timestamp) -> Timestamp {
        self.now + wall_clock.duration_since(self.wall_clock)
    }
}

/// How far the caches can be trusted. A watch can stall in silence, so a verdict that rests on
/// nothing having happened waits for a list made after its deadline.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Freshness {
    /// Since when the watches have run; `None` while one is failing.
    pub(crate) since: Option<Timestamp>,
    /// How long they have been failing, all told.
    pub(crate) lost_for: SignedDuration,
    pub(crate) pods_listed: Timestamp,
    pub(crate) nodes_listed: Timestamp,
}

impl Freshness {
    pub(crate) const PERFECT: Self = Self {
        since: Some(Timestamp::MIN),
        lost_for: SignedDuration::ZERO,
        pods_listed: Timestamp::MAX,
        nodes_listed: Timestamp::MAX,
    };
}

/// Which caches a verdict rests on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Lists {
    pub(crate) pods: bool,
    pub(crate) nodes: bool,
}

impl Lists {
    pub(crate) const NODES: Self = Self { pods: false, nodes: true };
}

/// Whether nodes may start, for reasons that the planner cannot see.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Admission {
    Open,
    /// In a moment.
    Preparing,
    /// Not until someone acts.
    Held(Wait),
    /// Never again.
    Stopped(Halt),
}

pub(crate) struct Inputs<'a, T> {
    pub(crate) world: World<'a>,
    pub(crate) task: &'a T,
    pub(crate) terms: &'a Terms,
    /// `None` while it is missing or invalid. Then the admission is not open.
    pub(crate) policy: Option<&'a Policy>,
    pub(crate) admission: &'a Admission,
    pub(crate) pods: &'a PodsByNode,
    /// Whether another job of this kind has a slot for the node.
    pub(crate) is_taken: &'a dyn Fn(&str) -> bool,
    /// Whether a job of any kind does work on the node that can take it down.
    pub(crate) is_disrupted: &'a dyn Fn(&str) -> bool,
    pub(crate) newer: &'a [Newer<'a>],
    pub(crate) share: Share,
    /// What the API server has of the findings.
    pub(crate) stored_findings: &'a Findings,
}

impl<'a, T> Inputs<'a, T> {
    /// For the only job, which nothing holds back and which has no Pods.
    fn alone(
        world: World<'a>,
        task: &'a T,
        terms: &'a Terms,
        policy: &'a Policy,
        stored_findings: &'a Findings,
    ) -> Self {
        Self {
            world,
            task,
            terms,
            policy: Some(policy),
            admission: &Admission::Open,
            pods: &NO_PODS,
            is_taken: &|_| false,
            is_disrupted: &|_| false,
            newer: &[],
            share: Share::alone(usize::MAX),
            stored_findings,
        }
    }
}

#[derive(Debug, Default)]
#[expect(clippy::struct_excessive_bools, reason = "each is a fact of its own")]
pub(crate) struct Plan {
    /// By node. Each node is busy until [`Memory::steps_ended`].
    pub(crate) steps: Vec<(String, Vec<Step>)>,
    pub(crate) wake_at: Option<Timestamp>,
    pub(crate) relist: Lists,
    /// The nodes whose Pods are to be listed, for `Memory::workloads`.
    pub(crate) list_workloads: Vec<String>,
    /// Whether the policy's servers are to be asked, for `Memory::gates`.
    pub(crate) asks_gates: bool,
    pub(crate) demand: Demand,
    /// The nodes that failed in this pass.
    pub(crate) failed: Vec<String>,
    /// How many more bytes its nodes have reported.
    pub(crate) downloaded: u64,
    /// For a job with several.
    pub(crate) wave: Option<Wave>,
    pub(crate) waits: Vec<Wait>,
    /// Whether the pass only looked at the nodes, and so knows nothing of waits. Another follows at once.
    pub(crate) is_survey: bool,
    /// How many nodes the pass has looked at, which is most of its cost.
    pub(crate) looks: usize,
    /// Whether a node waits for its permits to be stored.
    pub(crate) awaits_permits: bool,
    /// Whether a host was changed that has yet to pass its soak or its canary's minute.
    pub(crate) is_on_trial: bool,
    /// Whether a node that could start has yet to get its turn, and no failure keeps it from that.
    pub(crate) has_queue: bool,
    /// What a faulty task reported.
    pub(crate) faults: Vec<IllegalTransition>,
}

/// Brings the status of a job that has begun up to date, and says what to do.
pub(crate) fn plan<T: Task>(
    inputs: &Inputs<T>,
    status: &mut JobStatus,
    memory: &mut Memory,
) -> Plan {
    let windows = inputs.policy.map_or(&[][..], |policy| &policy.windows);
    let mut pass = Pass {
        inputs,
        status,
        memory,
        plan: Plan::default(),
        waits: Vec::new(),
        stop: None,
        nodes: Vec::new(),
        budgets: Budgets::default(),
        seeds: Seeds::default(),
        darkness: Darkness::default(),
        openings: RefCell::new(Openings::new(windows, inputs.world.wall_clock)),
        first_opening: None,
        awaits_return: false,
    };
    if matches!(pass.status.state(), JobState::Running | JobState::Halted) {
        pass.run();
    }
    pass.plan
}

struct Pass<'a, T> {
    inputs: &'a Inputs<'a, T>,
    status: &'a mut JobStatus,
    memory: &'a mut Memory,
    plan: Plan,
    waits: Vec<Wait>,
    /// The failure, or the dark sites, for which no node starts in this pass.
    stop: Option<Wait>,
    /// The fleet by position, once a topology group has been asked for.
    nodes: Vec<&'a Node>,
    budgets: Budgets<'a>,
    seeds: Seeds<'a>,
    darkness: Darkness<'a>,
    openings: RefCell<Openings<'a>>,
    /// When the first window opens that a node waits for, by the system's clock.
    first_opening: Option<Timestamp>,
    /// Whether a node is to go back, and its last attempt has yet to be cleared away.
    awaits_return: bool,
}

impl<'a, T: Task> Pass<'a, T> {
    fn run(&mut self) {
        let is_first = !self.memory.has_surveyed;
        if let Admission::Stopped(cause) = self.inputs.admission {
            self.halt(cause.clone());
        }
        if let Some(message) = self.memory.job_error.take() {
            self.halt(Halt::PodsRefused { message });
        }
        self.take_known_size();
        if is_first {
            self.number_adopted_nodes();
        }
        self.resume_watches();
        self.set_failures_aside();
        self.watch_changed_nodes();
        self.recover_absent_nodes();
        self.keep_members();
        self.note_superseded_nodes();
        self.send_back();
        // Before any node that has a slot goes on to its change.
        self.judge();
        self.wave();
        // The stored status lags, so at first any node may turn out to be at work.
        let idle = self.look_at_started(is_first);
        self.memory.has_surveyed = true;
        self.watch_disks();
        self.judge();
        let wave = self.wave();
        let mut is_proven = false;
        if self.is_running() && is_first {
            // Other jobs have yet to say which slots they hold.
            self.plan.is_survey = true;
            self.wake_at(self.now());
        } else if self.is_running() {
            let is_exhausted = self.admit(idle, &wave);
            self.judge();
            is_proven = !self.is_withdrawn() && self.prove_wave(&wave, is_exhausted);
            self.send_back();
            self.note_withdrawal();
        }
        if self.inputs.terms.is_open && self.is_running() {
            self.establish(&wave, is_proven);
        } else {
            self.conclude(is_proven);
        }
        self.plan.demand.held = self.memory.slots.len();
        if self.inputs.task.disrupts() {
            self.plan.demand.disrupted = self.memory.slots.keys().cloned().collect();
        }
        if self.is_running() {
            self.await_window();
            self.plan.has_queue &= self.stop.is_none();
            let held = match self.inputs.admission {
                Admission::Held(wait) => Some(wait.clone()),
                _ => None,
            };
            let waits = held.into_iter().chain(self.stop.take()).chain(self.waits.drain(..));
            (self.plan.wave, self.plan.waits) = (wave.shown(), waits.collect());
        }
    }

    fn resume_watches(&mut self) {
        for (name, ended) in std::mem::take(&mut self.memory.inherited) {
            let Some(node) = self.inputs.world.fleet.get(&name) else { continue };
            // The time comes from the status, which others can write.
            let ended = ended.min(self.now());
            self.resume_watch_of_disk(node, ended);
            if self.inputs.task.disrupts() {
                self.resume_watch_of_change(node, ended);
            }
        }
    }

    fn conclude(&mut self, is_proven: bool) {
        let tally = self.status.tally();
        if tally.running > 0 {
            return;
        }
        self.halt_if_pause_is_pointless();
        if self.is_running() {
            if tally.pending > 0
                || !is_proven
                || !self.memory.canaries.is_empty()
                || self.memory.watch.is_in_doubt()
                || self.awaits_disks()
            {
                return;
            }
            if tally.total() == tally.refused {
                self.halt(Halt::NoNodeCouldRun);
            }
        }
        if self.is_running() {
            return self.report_job(JobEvent::Completed);
        }
        let unstarted = self.status.nodes().iter().filter(|node| node.state == NodeState::Pending);
        for name in unstarted.map(|node| node.name.clone()).collect::<Vec<_>>() {
            self.report(&name, NodeEvent::Waiting(Cause::NotStarted.into()));
        }
        self.report_job(JobEvent::Failed);
    }

    fn is_running(&self) -> bool {
        self.status.state() == JobState::Running
    }

    fn now(&self) -> Timestamp {
        self.inputs.world.now
    }

    /// The defaults stand in for a policy that cannot be read. No node starts by them.
    fn policy(&self) -> &'a Policy {
        self.inputs.policy.unwrap_or(Policy::none())
    }

    /// Adds a wait unless there is one of its kind.
    fn wait_once(&mut self, wait: Wait) {
        let kind = std::mem::discriminant(&wait);
        if !self.waits.iter().any(|other| std::mem::discriminant(other) == kind) {
            self.waits.push(wait);
        }
    }

    fn wake_at(&mut self, time: Timestamp) {
        self.plan.wake_at = Some(self.plan.wake_at.map_or(time, |earlier| earlier.min(time)));
    }

    /// Whether the time has come, and these caches were listed since. If not, arranges to be asked again.
    fn has_surely_passed(&mut self, deadline: Timestamp, lists: Lists) -> bool {
        if self.now() < deadline {
            self.wake_at(deadline);
            return false;
        }
        let freshness = self.inputs.world.freshness;
        let stale = Lists {
            pods: lists.pods && freshness.pods_listed < deadline,
            nodes: lists.nodes && freshness.nodes_listed < deadline,
        };
        self.plan.relist.pods |= stale.pods;
        self.plan.relist.nodes |= stale.nodes;
        stale == Lists::default()
    }

    fn report(&mut self, node: &str, event: NodeEvent) {
        let starts = event == NodeEvent::Started;
        let is_new_attempt = matches!(event, NodeEvent::Reopened | NodeEvent::Retried);
        let kept_wave = self.is_tried_again(node).then(|| self.node_status(node).wave);
        let reported = self.inputs.task.report_node(self.status, node, event, self.now());
        self.plan.faults.extend(reported.err());
        match kept_wave {
            Some(wave) if wave != self.node_status(node).wave => {
                self.amend(node, |status| status.wave = wave);
            }
            None if starts => self.note_wave(node),
            _ => {}
        }
        if is_new_attempt {
            self.memory.attempts_at = self.status.revision();
        }
    }

    /// Whether the API server has the node's present status.
    fn is_stored(&self, node: &str) -> bool {
        self.memory.is_stored(self.status, node)
    }

    fn report_job(&mut self, event: JobEvent) {
        let reported = self.inputs.task.report_job(self.status, event, self.inputs.world.now);
        self.plan.faults.extend(reported.err());
    }
}

/// The first few of these, for a [`Wait`] or a [`Halt`].
fn first_few<S: ToString>(names: impl IntoIterator<Item = S>) -> Vec<String> {
    names.into_iter().take(3).map(|name| name.to_string()).collect()
}
