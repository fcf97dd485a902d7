//! Decides what a job does next. Nothing here has a client or a clock.

mod admit;
mod begin;
mod budget;
mod canary;
mod digests;
mod disk;
mod late;
mod members;
mod memory;
mod observe;
mod preview;
mod report;
#[cfg(test)]
mod tests;
mod timing;
mod waves;

use std::collections::HashMap;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use nodeward_api::{Cause, Findings, Halt, Wait, Wave};
use nodeward_core::task::{IllegalTransition, JobEvent, JobState, JobStatus, NodeEvent, NodeState};
use nodeward_core::{Fence, Fleet};

use crate::capacity::{Demand, Share};
use crate::{Policy, Step, Task, TaskPod, Terms};
pub(crate) use begin::{abandon, begin};
pub use late::LateResult;
pub(crate) use memory::{Memory, StepError};
pub use preview::{Preview, preview};

/// After an outage of ours, nodes need this long to report in.
const TIME_TO_RETURN: SignedDuration = SignedDuration::from_secs(60);

/// One job's Pods.
pub(crate) type PodsByNode = HashMap<String, Vec<Arc<TaskPod>>>;

/// What is the same for every job.
#[derive(Clone, Copy)]
pub(crate) struct World<'a> {
    pub(crate) fleet: &'a Fleet,
    pub(crate) fence: &'a Fence,
    pub(crate) own_node: Option<&'a str>,
    pub(crate) freshness: Freshness,
    pub(crate) now: Timestamp,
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
    pub(crate) share: Share,
    /// What the API server has of the findings.
    pub(crate) stored_findings: &'a Findings,
}

#[derive(Debug, Default)]
pub(crate) struct Plan {
    /// By node. Each node is busy until [`Memory::steps_ended`].
    pub(crate) steps: Vec<(String, Vec<Step>)>,
    pub(crate) wake_at: Option<Timestamp>,
    pub(crate) relist: Lists,
    pub(crate) demand: Demand,
    /// The nodes that failed in this pass.
    pub(crate) failed: Vec<String>,
    /// For a job with several.
    pub(crate) wave: Option<Wave>,
    pub(crate) waits: Vec<Wait>,
    /// Whether the pass only looked at the nodes, and so knows nothing of waits. Another follows at once.
    pub(crate) is_survey: bool,
    /// Whether a node waits for its permits to be stored.
    pub(crate) awaits_permits: bool,
    /// What a faulty task reported.
    pub(crate) faults: Vec<IllegalTransition>,
}

/// Brings the status of a job that has begun up to date, and says what to do.
pub(crate) fn plan<T: Task>(
    inputs: &Inputs<T>,
    status: &mut JobStatus,
    memory: &mut Memory,
) -> Plan {
    let mut pass = Pass { inputs, status, memory, plan: Plan::default(), waits: Vec::new() };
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
}

impl<T: Task> Pass<'_, T> {
    fn run(&mut self) {
        let is_first = !self.memory.has_surveyed;
        if let Admission::Stopped(cause) = self.inputs.admission {
            self.halt(cause.clone());
        }
        if let Some(message) = self.memory.job_error.take() {
            self.halt(Halt::PodsRefused { message });
        }
        self.follow_selector();
        self.take_known_size();
        self.resume_watches();
        self.watch_changed_nodes();
        if !self.plan.failed.is_empty() {
            // Before the nodes that waited for those go on.
            self.judge();
        }
        // The stored status lags, so at first any node may turn out to be at work.
        let idle = self.look_at_started(is_first);
        self.memory.has_surveyed = true;
        self.watch_disks();
        self.judge();
        let wave = self.wave();
        if self.is_running() {
            if is_first {
                // Other jobs have yet to say which slots they hold.
                self.plan.is_survey = true;
                self.wake_at(self.now());
            } else {
                self.admit(idle, wave.room);
            }
        }
        self.judge();
        self.conclude(wave.is_soaking);
        self.plan.demand.held = self.memory.slots.len();
        if self.inputs.task.disrupts() {
            self.plan.demand.disrupted = self.memory.slots.keys().cloned().collect();
        }
        if self.is_running() {
            (self.plan.wave, self.plan.waits) = (wave.number, std::mem::take(&mut self.waits));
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

    fn judge(&mut self) {
        let (tally, tolerance) = (self.status.tally(), self.inputs.terms.tolerance);
        if tolerance.is_exceeded(tally.failures(), tally.total()) {
            let (failed, total) = (tally.failures(), tally.total());
            let cause = Halt::Tolerance { failed, total, allowed: tolerance.to_string() };
            // The figures stay current while the last nodes end.
            if let Some(known @ Halt::Tolerance { .. }) = &mut self.memory.halt {
                known.clone_from(&cause);
            }
            self.halt(cause);
        }
        self.judge_canaries();
    }

    fn halt(&mut self, cause: Halt) {
        if self.is_running() {
            self.memory.halt = Some(cause);
            self.report_job(JobEvent::Halted);
            // Nodes between stages must hear of it.
            self.wake_at(self.now());
        }
    }

    fn conclude(&mut self, is_soaking: bool) {
        let tally = self.status.tally();
        if tally.running > 0 {
            return;
        }
        if self.is_running() {
            // The last node may have ended after the soak was looked at.
            if tally.pending > 0
                || is_soaking
                || self.inputs.policy.is_none()
                || self.wave().is_soaking
                || self.memory.canaries.is_in_doubt()
                || self.awaits_disks()
            {
                return;
            }
            self.judge();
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
        let (starts, is_new_attempt) = (event == NodeEvent::Started, event == NodeEvent::Reopened);
        if matches!(event, NodeEvent::Requeued | NodeEvent::Reopened) {
            let position = self.status.position(node);
            self.memory.started.retain(|other| Some(*other) != position);
        }
        let reported = self.inputs.task.report_node(self.status, node, event, self.now());
        self.plan.faults.extend(reported.err());
        if starts {
            self.memory.started.extend(self.status.position(node));
            self.note_wave(node);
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
