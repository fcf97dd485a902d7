//! A job's status, free of any wire format.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, LazyLock};

use jiff::Timestamp;
use nodeward_api::{Counts, Item, NodeFindings, Reason};

use super::{IllegalTransition, JobEvent};

/// A step of a node's work, by the names that KubeEdge's two status shapes give it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stage {
    /// In a v1alpha2 `actionFlow`, such as `BackUp`.
    pub action: &'static str,
    /// As a v1alpha1 `event` once it has ended, such as `Backup`.
    pub event: &'static str,
    /// As a v1alpha1 `state` while it runs, such as `BackingUp`.
    pub state: &'static str,
}

/// How a node ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Outcome {
    /// The work was done.
    Succeeded,
    /// There was nothing to do.
    Unchanged,
    /// The work was tried, and failed.
    Failed,
    /// The work must not be tried there.
    Refused,
    /// The work began, and no result came.
    TimedOut,
    /// The node was offline or gone. It counts as neither failed nor total.
    Absent,
}

impl Outcome {
    /// Whether it counts against the job's tolerance.
    pub fn is_failure(self) -> bool {
        matches!(self, Self::Failed | Self::Refused | Self::TimedOut)
    }

    /// Whether the node was put to the test, as a canary must be.
    pub fn was_worked_on(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed | Self::TimedOut)
    }
}

/// Where a node is in a job.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum NodeState {
    /// Not started.
    #[default]
    Pending,
    /// Started, and without a result.
    Running,
    /// It has its result.
    Ended(Outcome),
}

impl NodeState {
    /// KubeEdge's `phase` for it.
    pub fn phase(self) -> &'static str {
        match self {
            Self::Pending => "Pending",
            Self::Running => "InProgress",
            Self::Ended(Outcome::Succeeded | Outcome::Unchanged) => "Successful",
            Self::Ended(Outcome::Failed | Outcome::Refused) => "Failure",
            Self::Ended(Outcome::TimedOut | Outcome::Absent) => "Unknown",
        }
    }
}

/// A stage that has ended on a node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Action {
    /// Which.
    pub stage: Stage,
    /// Why it failed, if it did.
    pub failure: Option<String>,
    /// When we learnt of it.
    pub time: Option<Timestamp>,
}

/// One node's part of a job.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct NodeStatus {
    /// The node's name.
    pub name: String,
    /// Where it is.
    pub state: NodeState,
    /// Why it ended so, or what it waits for.
    pub reason: Reason,
    /// How often it has entered the job; 0 if that was before the job had a record.
    pub attempt: u32,
    /// The changes to its host that the job has allowed in this attempt.
    pub permits: Vec<String>,
    /// The wave that it started in, from 1.
    pub wave: Option<u32>,
    /// When it started.
    pub started: Option<Timestamp>,
    /// When its state last changed.
    pub time: Option<Timestamp>,
    /// Its stages so far.
    pub actions: Vec<Action>,
    /// Its results by item. Nodes with the same results share them.
    pub items: Arc<[Item]>,
    /// The version that it ran before the job.
    pub historic_version: String,
    /// The version that it runs now.
    pub current_version: String,
    /// The [installation](crate::Node::installation) that its results are of; 0 if that is not kept.
    pub installation: u32,
    /// Boxed, since most nodes have none.
    pub(super) findings: Option<Box<NodeFindings>>,
}

impl NodeStatus {
    /// A node that has not started.
    pub fn pending(name: impl Into<String>) -> Self {
        Self { name: name.into(), attempt: 1, ..Self::default() }
    }

    /// What the job has learnt of it.
    pub fn findings(&self) -> &NodeFindings {
        static NONE: LazyLock<NodeFindings> = LazyLock::new(NodeFindings::default);
        self.findings.as_deref().unwrap_or(&NONE)
    }

    /// Changes its [`findings`](Self::findings).
    pub fn update_findings(&mut self, change: impl FnOnce(&mut NodeFindings)) {
        let mut findings = self.findings.take().map(|boxed| *boxed).unwrap_or_default();
        change(&mut findings);
        self.findings = (findings != NodeFindings::default()).then(|| Box::new(findings));
    }

    /// Its result, once it has one.
    pub fn outcome(&self) -> Option<Outcome> {
        match self.state {
            NodeState::Ended(outcome) => Some(outcome),
            NodeState::Pending | NodeState::Running => None,
        }
    }

    /// Whether `stage`, or one after it in `stages`, has ended here.
    pub fn has_reached(&self, stage: Stage, stages: &[Stage]) -> bool {
        let mut from_there = stages.iter().skip_while(|earlier| **earlier != stage);
        from_there.any(|later| self.actions.iter().any(|action| action.stage == *later))
    }

    pub(super) fn add_action(&mut self, action: Action) {
        // A push alone would make room for four, and most nodes have two.
        self.actions.reserve_exact(1);
        self.actions.push(action);
    }
}

/// Where a job is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum JobState {
    /// Its nodes are not chosen yet.
    #[default]
    New,
    /// Its nodes are starting, running or waiting.
    Running,
    /// It will fail once its running nodes have ended.
    Halted,
    /// Finished, within its tolerance.
    Completed,
    /// Finished, and failed.
    Failed,
}

impl JobState {
    /// A finished job never changes state again.
    pub fn is_finished(self) -> bool {
        matches!(self, Self::Completed | Self::Failed)
    }

    /// KubeEdge's `phase` for it.
    pub fn phase(self) -> &'static str {
        match self {
            Self::New => "Init",
            Self::Running | Self::Halted => "InProgress",
            Self::Completed => "Completed",
            Self::Failed => "Failure",
        }
    }
}

/// How many nodes of a job are in each state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each field counts the NodeState or Outcome of its name")]
pub struct Tally {
    pub pending: usize,
    pub running: usize,
    pub succeeded: usize,
    pub unchanged: usize,
    pub failed: usize,
    pub refused: usize,
    pub timed_out: usize,
    pub absent: usize,
}

impl Tally {
    /// The nodes that count against the tolerance.
    pub fn failures(&self) -> usize {
        self.failed + self.refused + self.timed_out
    }

    /// The nodes that the tolerance is a share of: all but the absent.
    pub fn total(&self) -> usize {
        self.pending + self.running + self.succeeded + self.unchanged + self.failures()
    }

    /// As a record has them.
    pub fn counts(&self) -> Counts {
        Counts {
            total: self.total() + self.absent,
            succeeded: self.succeeded + self.unchanged,
            failed: self.failures(),
            running: self.running,
            pending: self.pending,
            offline: self.absent,
            unchanged: self.unchanged,
            refused: self.refused,
            timed_out: self.timed_out,
        }
    }

    fn of(&mut self, state: NodeState) -> &mut usize {
        match state {
            NodeState::Pending => &mut self.pending,
            NodeState::Running => &mut self.running,
            NodeState::Ended(Outcome::Succeeded) => &mut self.succeeded,
            NodeState::Ended(Outcome::Unchanged) => &mut self.unchanged,
            NodeState::Ended(Outcome::Failed) => &mut self.failed,
            NodeState::Ended(Outcome::Refused) => &mut self.refused,
            NodeState::Ended(Outcome::TimedOut) => &mut self.timed_out,
            NodeState::Ended(Outcome::Absent) => &mut self.absent,
        }
    }
}

impl FromIterator<NodeState> for Tally {
    fn from_iter<I: IntoIterator<Item = NodeState>>(states: I) -> Self {
        let mut tally = Self::default();
        states.into_iter().for_each(|state| *tally.of(state) += 1);
        tally
    }
}

/// A job's status. [`NodeTask`](super::NodeTask) changes its state.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct JobStatus {
    state: JobState,
    time: Option<Timestamp>,
    nodes: Vec<NodeStatus>,
    /// By position: the revision that last changed the node.
    changed: Vec<u64>,
    positions: HashMap<Box<str>, usize>,
    /// So that a pass need not walk the nodes that have ended.
    pending: BTreeSet<usize>,
    running: BTreeSet<usize>,
    tally: Tally,
    revision: u64,
}

impl JobStatus {
    /// A status as it was stored. Of nodes with one name, the first counts.
    pub fn restore(state: JobState, time: Option<Timestamp>, nodes: Vec<NodeStatus>) -> Self {
        let mut status = Self { state, time, ..Self::default() };
        status.add(nodes);
        status
    }

    /// Where the job is.
    pub fn state(&self) -> JobState {
        self.state
    }

    /// When the job last changed state, or a node last ended.
    pub fn time(&self) -> Option<Timestamp> {
        self.time
    }

    /// Its nodes, in the order that they start.
    pub fn nodes(&self) -> &[NodeStatus] {
        &self.nodes
    }

    /// One of its nodes.
    pub fn node(&self, name: &str) -> Option<&NodeStatus> {
        self.positions.get(name).map(|&position| &self.nodes[position])
    }

    /// Its nodes, counted by state.
    pub fn tally(&self) -> Tally {
        self.tally
    }

    /// Grows with each change, so that a writer need not compare thousands of nodes.
    pub fn revision(&self) -> u64 {
        self.revision
    }

    /// Where a node is among [`nodes`](Self::nodes).
    pub fn position(&self, name: &str) -> Option<usize> {
        self.positions.get(name).copied()
    }

    /// The revision that last changed the node at this position.
    pub fn changed_at(&self, position: usize) -> u64 {
        self.changed[position]
    }

    /// The positions of the nodes that have not started, from this one on.
    pub fn pending_from(&self, position: usize) -> impl Iterator<Item = usize> {
        self.pending.range(position..).copied()
    }

    /// The positions of the nodes that have started and have no result, in order.
    pub fn running(&self) -> impl Iterator<Item = usize> + Clone {
        self.running.iter().copied()
    }

    pub(super) fn apply(
        &mut self,
        event: JobEvent,
        now: Timestamp,
    ) -> Result<JobState, IllegalTransition> {
        let Tally { pending, running, .. } = self.tally;
        self.state = match (self.state, event) {
            (JobState::New, JobEvent::Started(names)) => {
                self.revision += 1;
                self.add(names.into_iter().map(NodeStatus::pending));
                JobState::Running
            }
            // It leaves the time alone, or each new node would lengthen a soak.
            (JobState::Running, JobEvent::Joined(names)) => {
                self.revision += 1;
                self.add(names.into_iter().map(NodeStatus::pending));
                return Ok(self.state);
            }
            (JobState::Running, JobEvent::Halted) => JobState::Halted,
            (JobState::Running, JobEvent::Completed) if pending + running == 0 => {
                JobState::Completed
            }
            (state, JobEvent::Failed) if !state.is_finished() && running == 0 => JobState::Failed,
            (state, event) => return Err(IllegalTransition::Job(state, event)),
        };
        self.time = Some(now);
        self.revision += 1;
        Ok(self.state)
    }

    pub(super) fn replace(
        &mut self,
        node: NodeStatus,
        now: Timestamp,
    ) -> Result<(), IllegalTransition> {
        if !matches!(self.state, JobState::Running | JobState::Halted) {
            return Err(IllegalTransition::NotRunning(self.state));
        }
        let Some(&position) = self.positions.get(node.name.as_str()) else {
            return Err(IllegalTransition::UnknownNode(node.name));
        };
        let current = &mut self.nodes[position];
        if *current != node {
            if current.outcome().is_none() && node.outcome().is_some_and(Outcome::was_worked_on) {
                self.time = Some(now);
            }
            *self.tally.of(current.state) -= 1;
            *current = node;
            current.actions.shrink_to_fit();
            self.revision += 1;
            self.changed[position] = self.revision;
            self.index(position);
        }
        Ok(())
    }

    fn add(&mut self, nodes: impl IntoIterator<Item = NodeStatus>) {
        let nodes = nodes.into_iter();
        self.nodes.reserve(nodes.size_hint().0);
        for node in nodes {
            if !self.positions.contains_key(node.name.as_str()) {
                self.positions.insert(node.name.as_str().into(), self.nodes.len());
                self.nodes.push(node);
                self.changed.push(self.revision);
                self.index(self.nodes.len() - 1);
            }
        }
    }

    fn index(&mut self, position: usize) {
        let state = self.nodes[position].state;
        *self.tally.of(state) += 1;
        self.pending.remove(&position);
        self.running.remove(&position);
        match state {
            NodeState::Pending => self.pending.insert(position),
            NodeState::Running => self.running.insert(position),
            NodeState::Ended(_) => false,
        };
    }
}
