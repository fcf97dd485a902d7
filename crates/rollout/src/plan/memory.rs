//! What the planner carries from pass to pass. The findings, the actions, the pace and the halt are
//! stored. Losing the rest costs time, and never a result.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use nodeward_api::{
    ActionEntry, Cause, Findings, Halt, Item, NodeRolloutStatus, Pace, Wait, Wave, WaveFindings,
};
use nodeward_core::task::{JobStatus, NodeState, NodeStatus, Outcome};
use nodeward_core::{Backoff, Selector};

use super::canary::Canaries;
use super::disk::Disks;
use super::members::Members;
use super::retry::Failures;
use super::soak::{RemoteGates, Soak};
use super::topology::Topology;
use super::watch::Watch;
use super::workloads::Workloads;
use crate::{Refusal, record};

const LONGEST_RETRY_DELAY: Duration = Duration::from_secs(8);

/// Why a step failed, by what follows from it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum StepError {
    /// No fault of the node: try again, and count no time against it unless it goes on and on.
    Passing(String),
    /// A quota is full, or a webhook is down: try again for as long as it takes, and count no time.
    Blocked(String),
    /// Try again until the node's time is up.
    Lasting(String),
    /// The node fails.
    OfNode(String),
    /// Every node would fail alike, so the job does.
    OfJob(String),
}

#[derive(Debug)]
pub(super) struct Retry {
    pub(super) error: StepError,
    pub(super) at: Timestamp,
    /// When the steps first failed.
    pub(super) since: Timestamp,
    backoff: Backoff,
}

#[derive(Debug, Default)]
pub(crate) struct Memory {
    pub(crate) findings: Findings,
    pub(crate) actions: Vec<ActionEntry>,
    pub(crate) pace: Pace,
    pub(crate) members: Members,
    pub(super) failures: Failures,
    pub(super) canaries: Canaries,
    pub(super) watch: Watch,
    pub(crate) workloads: Workloads,
    pub(super) soak: Option<Soak>,
    pub(crate) gates: RemoteGates,
    /// The nodes that failed only by being away, each with since when it is back.
    pub(super) absent: BTreeMap<String, Option<Timestamp>>,
    /// Whether a person has asked for the failures so far to be set aside.
    pub(super) is_resumed: bool,
    /// How many failed nodes, and how many dark ones, have been.
    pub(super) set_aside: (usize, usize),
    /// By node: the newer job that has taken it.
    pub(super) superseded: HashMap<String, String>,
    /// How many nodes match this selector, and have work to do.
    pub(super) canary_count: Option<(Selector, usize)>,
    /// When each node got its slot from us, and whether it was prepared then.
    pub(super) admitted: HashMap<String, (Timestamp, bool)>,
    pub(super) disks: Disks,
    pub(super) topology: Topology,
    pub(super) has_surveyed: bool,
    /// The nodes whose success another process stored, and when they ended, until a pass has seen them.
    pub(super) inherited: Vec<(String, Timestamp)>,
    /// The nodes that run by a [`Limit`](crate::Limit), each with its furthest step.
    pub(super) limit_steps: HashMap<String, u8>,
    /// The nodes with a slot, and since when their timeout has run, if it does, less [`Freshness::lost_for`](super::Freshness) then.
    pub(super) slots: HashMap<String, Option<Timestamp>>,
    /// Those of them that we found at work and never admitted. A Pod can outlast its slot, and a
    /// deposed leader's write can land late.
    pub(super) unadmitted: HashSet<String>,
    /// The nodes whose steps are under way.
    pub(super) busy: HashSet<String>,
    pub(super) retries: HashMap<String, Retry>,
    /// Each with when it came.
    refusals: HashMap<String, (Refusal, Timestamp)>,
    pub(super) job_error: Option<String>,
    pub(crate) halt: Option<Halt>,
    /// The distinct results by item. Most nodes have the same, and there can be millions.
    pub(super) item_lists: HashSet<Arc<[Item]>>,
    /// The architectures whose nodes this process has sent to fetch a newer image.
    pub(super) reopened: HashSet<String>,
    /// The revision that last gave a node a new attempt.
    pub(super) attempts_at: u64,
    /// The nodes whose permits the API server lacks, each with the revision that gave them.
    pub(super) unstored_permits: HashMap<String, u64>,
    /// The revision that the API server has.
    stored: u64,
}

/// Whether the node fills a place in a wave.
pub(super) fn has_started(node: &NodeStatus) -> bool {
    node.state == NodeState::Running || node.outcome().is_some_and(Outcome::was_worked_on)
}

impl Memory {
    /// For a job with this stored status.
    pub(crate) fn resuming(status: &JobStatus, stored: &NodeRolloutStatus) -> Self {
        let nodes = status.nodes();
        let succeeded = nodes.iter().filter(|node| node.outcome() == Some(Outcome::Succeeded));
        // An adopted status that was cut to size has only the time of the last node to end.
        let ended = |node: &NodeStatus| {
            let own = node.time.or_else(|| node.actions.last()?.time);
            Some((node.name.clone(), own.or(status.time())?))
        };
        let was_away = |node: &&NodeStatus| {
            let cause = &node.reason.cause;
            matches!(cause, Some(Cause::DownAfterChange { .. } | Cause::DownInSoak { .. }))
        };
        let counted = nodes.iter().filter(|node| !node.findings().is_set_aside);
        let mut memory = Self {
            findings: stored.findings.clone(),
            actions: stored.actions.clone(),
            pace: stored.pace,
            halt: stored.halt.clone(),
            failures: Failures::resuming(status),
            inherited: succeeded.filter_map(ended).collect(),
            absent: counted.filter(was_away).map(|node| (node.name.clone(), None)).collect(),
            ..Self::default()
        };
        memory.count_set_aside(status);
        memory
    }

    /// The planner's part of a record's status, which [`resuming`](Self::resuming) reads back.
    pub(crate) fn to_store(
        &self,
        status: &JobStatus,
        wave: Option<Wave>,
        waits: &[Wait],
    ) -> NodeRolloutStatus {
        NodeRolloutStatus {
            phase: record::phase(status.state()),
            counts: status.tally().counts(),
            time: status.time(),
            wave,
            waits: waits.to_vec(),
            findings: self.findings.clone(),
            actions: self.actions.clone(),
            pace: self.pace,
            halt: self.halt.clone(),
            ..NodeRolloutStatus::default()
        }
    }

    pub(super) fn count_set_aside(&mut self, status: &JobStatus) {
        let nodes = status.nodes().iter().filter(|node| node.findings().is_set_aside);
        let failed = nodes.clone().filter(|node| node.outcome().is_some_and(Outcome::is_failure));
        let failed = failed.count();
        self.set_aside = (failed, nodes.count() - failed);
    }

    pub(super) fn begin_wave(&mut self, number: usize) {
        self.findings.wave = WaveFindings { passed: number - 1, ..WaveFindings::default() };
    }

    pub(crate) fn has_slot(&self, node: &str) -> bool {
        self.slots.contains_key(node)
    }

    /// Whether any node's steps are under way.
    pub(crate) fn is_busy(&self) -> bool {
        !self.busy.is_empty()
    }

    pub(crate) fn is_stored(&self, status: &JobStatus, node: &str) -> bool {
        status.position(node).is_some_and(|position| status.changed_at(position) <= self.stored)
    }

    /// Whether the API server has every node's transaction id.
    pub(super) fn are_attempts_stored(&self) -> bool {
        self.attempts_at <= self.stored
    }

    /// The API server has acknowledged the status at this revision.
    pub(crate) fn stored(&mut self, revision: u64) {
        self.stored = revision;
        self.unstored_permits.retain(|_, given| *given > revision);
    }

    pub(crate) fn steps_ended(
        &mut self,
        node: &str,
        result: Result<(), StepError>,
        now: Timestamp,
    ) {
        self.busy.remove(node);
        let earlier = self.retries.remove(node);
        let Err(error) = result else { return };
        if let StepError::OfJob(cause) = &error {
            self.job_error = Some(cause.clone());
        }
        let (mut backoff, since) = earlier
            .map_or((Backoff::up_to(LONGEST_RETRY_DELAY), now), |retry| {
                (retry.backoff, retry.since)
            });
        let at = now + backoff.next_delay();
        self.retries.insert(node.to_owned(), Retry { error, at, since, backoff });
    }

    pub(crate) fn refused(&mut self, node: &str, refusal: Refusal, now: Timestamp) {
        self.refusals.insert(node.to_owned(), (refusal, now));
    }

    /// Admission's word stands for the node's attempt. A quota may soon have room again.
    pub(super) fn refusal(&self, node: &str, now: Timestamp) -> Option<&Refusal> {
        let (refusal, time) = self.refusals.get(node)?;
        (matches!(refusal, Refusal::Admission(_)) || now < *time + Refusal::QUOTA_LASTS)
            .then_some(refusal)
    }

    pub(super) fn forget(&mut self, node: &str) {
        self.slots.remove(node);
        self.unadmitted.remove(node);
        self.retries.remove(node);
        self.refusals.remove(node);
        self.limit_steps.remove(node);
    }
}
