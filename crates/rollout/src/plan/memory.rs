//! What the planner carries from pass to pass. The findings and the halt are stored; losing the rest costs time,
//! and never a result.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use nodeward_api::{Findings, Halt, Item};
use nodeward_core::Backoff;
use nodeward_core::task::{JobStatus, NodeState, NodeStatus, Outcome};

use super::canary::Canaries;
use super::disk::Disks;

const LONGEST_RETRY_DELAY: Duration = Duration::from_secs(8);

/// Why a step failed, by what follows from it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum StepError {
    /// No fault of the node: try again, and count no time against it unless it goes on and on.
    Passing(String),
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
    pub(super) canaries: Canaries,
    pub(super) disks: Disks,
    pub(super) has_surveyed: bool,
    /// The nodes whose success another process stored, and when they ended, until a pass has seen them.
    pub(super) inherited: Vec<(String, Timestamp)>,
    /// The nodes that run by a [`Limit`](crate::Limit), each with its furthest step.
    pub(super) limit_steps: HashMap<String, u8>,
    /// The positions of the nodes in the order that they started, since some may be passed over.
    pub(super) started: Vec<usize>,
    /// The nodes with a slot, and since when their timeout has run, if it does, less [`Freshness::lost_for`](super::Freshness) then.
    pub(super) slots: HashMap<String, Option<Timestamp>>,
    /// Those of them that we found at work and never admitted. A Pod can outlast its slot, and a
    /// deposed leader's write can land late.
    pub(super) unadmitted: HashSet<String>,
    /// The nodes whose steps are under way.
    pub(super) busy: HashSet<String>,
    pub(super) retries: HashMap<String, Retry>,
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
    pub(crate) fn resuming(status: &JobStatus, findings: Findings, halt: Option<Halt>) -> Self {
        let nodes = status.nodes();
        let succeeded = nodes.iter().filter(|node| node.outcome() == Some(Outcome::Succeeded));
        // An adopted status that was cut to size has only the time of the last node to end.
        let ended = |node: &NodeStatus| {
            let own = node.time.or_else(|| node.actions.last()?.time);
            Some((node.name.clone(), own.or(status.time())?))
        };
        let mut started: Vec<_> = (0..nodes.len()).filter(|at| has_started(&nodes[*at])).collect();
        started.sort_by_key(|position| nodes[*position].wave);
        Self {
            findings,
            halt,
            inherited: succeeded.filter_map(ended).collect(),
            started,
            ..Self::default()
        }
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

    pub(super) fn forget(&mut self, node: &str) {
        self.slots.remove(node);
        self.unadmitted.remove(node);
        self.retries.remove(node);
        self.limit_steps.remove(node);
    }
}
