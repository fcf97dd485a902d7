//! What the planner carries from pass to pass. The findings are stored; losing the rest costs time,
//! and never a result.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use super::waves::has_started;
use jiff::Timestamp;
use nodeward_core::Backoff;
use nodeward_core::task::{JobStatus, NodeStatus, Outcome};

use super::Reason;
use super::canary::Canaries;
use super::disk::Disks;
use crate::Findings;

const LONGEST_RETRY_DELAY: Duration = Duration::from_secs(8);

/// Why a step failed, by what follows from it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Setback {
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
    pub(super) setback: Setback,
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
    /// The nodes in the order that they started, which differs from the status's if some were passed over.
    pub(super) started: Vec<String>,
    /// The nodes with a slot, and since when their timeout has run, if it does, less [`Sight::lost_for`](super::Sight) then.
    pub(super) slots: HashMap<String, Option<Timestamp>>,
    /// Those of them that we found at work and never admitted. A Pod can outlast its slot, and a
    /// deposed leader's write can land late.
    pub(super) unadmitted: HashSet<String>,
    /// The nodes whose steps are under way.
    pub(super) busy: HashSet<String>,
    pub(super) retries: HashMap<String, Retry>,
    pub(super) job_setback: Option<String>,
    pub(super) reason: Reason,
    /// The nodes whose status the API server lacks, each with the revision that changed it.
    unstored: HashMap<String, u64>,
}

impl Memory {
    /// For a job with this stored status.
    pub(crate) fn resuming(status: &JobStatus, findings: Findings) -> Self {
        let succeeded =
            status.nodes().iter().filter(|node| node.outcome() == Some(Outcome::Succeeded));
        // A status that was cut to size has only the time of the last node to end.
        let ended = |node: &NodeStatus| {
            let own = node.time.or_else(|| node.actions.last()?.time);
            Some((node.name.clone(), own.or(status.time())?))
        };
        Self {
            findings,
            inherited: succeeded.filter_map(ended).collect(),
            reason: Reason::recover(status),
            started: status
                .nodes()
                .iter()
                .filter(|node| has_started(node))
                .map(|node| node.name.clone())
                .collect(),
            ..Self::default()
        }
    }

    pub(crate) fn has_slot(&self, node: &str) -> bool {
        self.slots.contains_key(node)
    }

    pub(crate) fn is_stored(&self, node: &str) -> bool {
        !self.unstored.contains_key(node)
    }

    /// The API server has acknowledged the status at this revision.
    pub(crate) fn stored(&mut self, revision: u64) {
        self.unstored.retain(|_, changed| *changed > revision);
    }

    pub(crate) fn steps_ended(&mut self, node: &str, result: Result<(), Setback>, now: Timestamp) {
        self.busy.remove(node);
        let earlier = self.retries.remove(node);
        let Err(setback) = result else { return };
        if let Setback::OfJob(cause) = &setback {
            self.job_setback = Some(cause.clone());
        }
        let (mut backoff, since) = earlier
            .map_or((Backoff::up_to(LONGEST_RETRY_DELAY), now), |retry| {
                (retry.backoff, retry.since)
            });
        let at = now + backoff.next_delay();
        self.retries.insert(node.to_owned(), Retry { setback, at, since, backoff });
    }

    pub(super) fn note_change(&mut self, node: &str, revision: u64) {
        self.unstored.insert(node.to_owned(), revision);
    }

    pub(super) fn forget(&mut self, node: &str) {
        self.slots.remove(node);
        self.unadmitted.remove(node);
        self.retries.remove(node);
        self.limit_steps.remove(node);
    }
}
