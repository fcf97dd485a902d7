//! The `workloads` gate: what was Ready on a node before its change is Ready again, and stays so.
//!
//! It goes by lists of one node's Pods, which the engine makes when the planner asks.

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};
use nodeward_api::{Cause, Reason, Workload};
use nodeward_core::Node;
use nodeward_core::task::Outcome;

use super::Pass;
use super::report::clipped;
use crate::Task;
use crate::gates::WorkloadState;

/// How soon a node that is not well yet is looked at again.
const LOOK_AGAIN: SignedDuration = SignedDuration::from_secs(2);
/// A container that has just restarted is Ready for a moment even if it is about to crash again.
const TIME_TO_SETTLE: SignedDuration = SignedDuration::from_secs(15);
/// Routine looks are spaced so that all of a job's nodes together get ten a second.
const TIME_PER_NODE: SignedDuration = SignedDuration::from_millis(100);

/// A node's workloads, or why they could not be listed.
pub(crate) type Listing = Result<Vec<WorkloadState>, String>;

#[derive(Debug, Default)]
pub(crate) struct Workloads(HashMap<String, Probe>);

#[derive(Debug, Default)]
struct Probe {
    is_listing: bool,
    /// When the last list began.
    listed: Option<Timestamp>,
    unread: Option<Listing>,
    /// What was wrong in the last list.
    doubt: Option<String>,
    /// Whether the node's present baseline was taken in this turn.
    has_baseline: bool,
    unready_since: Option<Timestamp>,
    /// All restarts at the last look, and when that number last grew.
    restarts: Option<(u32, Option<Timestamp>)>,
    /// Each may have been a boot, which restarts every container.
    outages: u32,
}

pub(super) enum Verdict {
    Well,
    /// For this reason, which may be empty.
    Waiting(String),
    Failed(String),
}

impl Workloads {
    pub(crate) fn listed(&mut self, node: &str, began: Timestamp, listing: Listing) {
        if let Some(probe) = self.0.get_mut(node).filter(|it| it.listed == Some(began)) {
            (probe.is_listing, probe.unread) = (false, Some(listing));
        }
    }

    pub(super) fn forget(&mut self, node: &str) {
        self.0.remove(node);
    }

    /// The control plane marks the Pods of a silent node as not Ready, which is no fault of theirs.
    pub(super) fn note_outage(&mut self, node: &str) {
        if let Some(probe) = self.0.get_mut(node) {
            *probe = Probe { outages: probe.outages + 1, ..Probe::default() };
        }
    }
}

impl Probe {
    /// The error is the gate's failure.
    fn take_in(
        &mut self,
        before: &[Workload],
        now: &[WorkloadState],
        grace: SignedDuration,
    ) -> Result<(), String> {
        let listed = self.listed.unwrap_or_default();
        let pairs = before.iter().filter_map(|before| {
            // One that is gone was scaled down, moved or deleted.
            Some((before, now.iter().find(|now| now.counts.name == before.name)?))
        });
        let mut total = (0, 0);
        let mut unready = None;
        for (before, WorkloadState { counts, trouble, failure }) in pairs {
            // A new agent may restart a container once. One that restarted before may go on doing so.
            if counts.restarts > before.restarts.saturating_mul(2).saturating_add(1 + self.outages)
            {
                let count = counts.restarts - before.restarts;
                return Err(format!("{} has restarted {count} times", before.name));
            }
            total = (total.0 + before.restarts, total.1 + counts.restarts);
            let why =
                trouble.as_ref().or(failure.as_ref().filter(|_| counts.failed > before.failed));
            if let Some(why) = why.filter(|_| counts.ready < before.ready) {
                unready.get_or_insert_with(|| format!("{} is not Ready ({why})", before.name));
            }
        }
        let (known, grew) = self.restarts.unwrap_or((total.0, None));
        let grew = if total.1 > known { Some(listed) } else { grew };
        self.restarts = Some((total.1, grew));
        self.unready_since = unready.as_ref().map(|_| self.unready_since.unwrap_or(listed));
        let is_settling = grew.is_some_and(|time| listed < time + TIME_TO_SETTLE.min(grace));
        self.doubt =
            unready.or_else(|| is_settling.then(|| "a container has restarted".to_owned()));
        match (&self.doubt, self.unready_since) {
            (Some(doubt), Some(since)) if listed >= since + grace => Err(doubt.clone()),
            _ => Ok(()),
        }
    }
}

impl<T: Task> Pass<'_, T> {
    fn probe(&mut self, node: &Node) -> &mut Probe {
        self.memory.workloads.0.entry(node.name.clone()).or_default()
    }

    fn list_workloads_at(&mut self, node: &Node, due: Timestamp) {
        let now = self.now();
        let probe = self.probe(node);
        if probe.is_listing {
            return;
        }
        if now < due {
            return self.wake_at(due);
        }
        (probe.is_listing, probe.listed) = (true, Some(now));
        self.plan.list_workloads.push(node.name.clone());
    }

    /// For a node that is about to be changed. The error is what it waits for, and may be empty.
    pub(super) fn take_baseline(&mut self, node: &Node) -> Result<(), String> {
        // A node that has lost its claim may be changed already.
        let may_be_changed = !self.node_status(&node.name).historic_version.is_empty();
        let is_needless = !self.policy().gates.workloads || self.is_going_back(&node.name);
        if is_needless || may_be_changed || self.probe(node).has_baseline {
            return Ok(());
        }
        let outages = self.inputs.task.boots(node).into();
        let probe = self.probe(node);
        match probe.unread.take() {
            Some(Ok(states)) => {
                *probe = Probe { has_baseline: true, outages, ..Probe::default() };
                let counts = states.into_iter().map(|state| state.counts);
                let ready: Vec<_> = counts.filter(|workload| workload.ready > 0).collect();
                if self.node_status(&node.name).findings().workloads != ready {
                    self.amend_findings(&node.name, |findings| findings.workloads = ready);
                    self.memory.unstored_permits.insert(node.name.clone(), self.status.revision());
                }
                return Ok(());
            }
            Some(Err(error)) => probe.doubt = Some(error),
            None => {}
        }
        let (doubt, listed) = (probe.doubt.clone(), probe.listed);
        self.list_workloads_at(node, listed.map_or(Timestamp::MIN, |time| time + LOOK_AGAIN));
        Err(doubt.unwrap_or_default())
    }

    /// For a changed node that is Ready. It is well only by a list that began at or after `since`.
    /// With `every`, it is listed that often in any case.
    pub(super) fn judge_workloads(
        &mut self,
        node: &Node,
        since: Timestamp,
        every: Option<SignedDuration>,
    ) -> Verdict {
        let policy = self.policy();
        let before = self.status.node(&node.name).map(|status| &status.findings().workloads);
        let Some(before) = before.filter(|before| policy.gates.workloads && !before.is_empty())
        else {
            return Verdict::Well;
        };
        let spacing = TIME_PER_NODE * self.memory.workloads.0.len().try_into().unwrap_or(i32::MAX);
        let probe = self.memory.workloads.0.entry(node.name.clone()).or_default();
        match probe.unread.take() {
            Some(Ok(now)) => {
                if let Err(failure) = probe.take_in(before, &now, policy.not_ready_grace) {
                    return Verdict::Failed(failure);
                }
            }
            Some(Err(error)) => probe.doubt = Some(error),
            None => {}
        }
        let is_recent = !probe.is_listing && probe.listed >= Some(since);
        let (verdict, due) = match (&probe.doubt, probe.listed) {
            (_, None) => (Verdict::Waiting(String::new()), Some(Timestamp::MIN)),
            (Some(doubt), Some(listed)) => {
                (Verdict::Waiting(doubt.clone()), Some(listed + LOOK_AGAIN))
            }
            (None, Some(listed)) => {
                let routine = every.map(|every| listed + every.max(spacing));
                if is_recent {
                    (Verdict::Well, routine)
                } else {
                    (Verdict::Waiting(String::new()), routine.into_iter().chain([since]).min())
                }
            }
        };
        if let Some(due) = due {
            self.list_workloads_at(node, due);
        }
        verdict
    }

    /// As [`judge_workloads`](Self::judge_workloads), for a node that has its result. A failure fails it.
    pub(super) fn has_well_workloads(
        &mut self,
        node: &Node,
        since: Timestamp,
        every: Option<SignedDuration>,
    ) -> bool {
        match self.judge_workloads(node, since, every) {
            Verdict::Well => return true,
            Verdict::Waiting(_) => {}
            Verdict::Failed(failure) => {
                let reason = self.note_failed_workload(node, failure);
                self.relapse(&node.name, reason.clone());
                // One that had failed by being away now fails for good.
                self.amend(&node.name, |status| status.reason = clipped(reason));
            }
        }
        false
    }

    /// Gives the node's reason. Before any other node has succeeded, this fails the rollout too.
    pub(super) fn note_failed_workload(&mut self, node: &Node, message: String) -> Reason {
        let has_succeeded = self.node_status(&node.name).outcome() == Some(Outcome::Succeeded);
        if self.status.tally().succeeded == usize::from(has_succeeded) && !self.is_established() {
            let failure = format!("the workloads gate failed on {}: {message}", node.name);
            self.memory.findings.failed_gate.get_or_insert(failure);
        }
        Reason { cause: Some(Cause::WorkloadFailed), message }
    }
}
