//! Tries the failed nodes of an open rollout again, less and less often, and then no more.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use nodeward_api::{Cause, NodeFindings};
use nodeward_core::Node;
use nodeward_core::task::{JobStatus, NodeStatus, Outcome};

use super::Pass;
use super::unproven::handed_on;
use crate::Task;

/// The wait before each further try, in seconds.
const DELAYS: [i64; 5] = [10, 60, 600, 3600, 6 * 3600];
/// A try that stops the node's agent is repeated less often.
const MOST_SWAP_RETRIES: usize = 2;
/// A node that has rolled back may show the new version for this long.
const TIME_TO_REPORT: SignedDuration = SignedDuration::from_secs(60);

#[derive(Debug, Default)]
pub(super) struct Failures {
    /// When each node that has a try left, or a look to come, is reviewed.
    due: BTreeMap<String, Timestamp>,
    /// The nodes that are [tried again](is_tried_again).
    pub(super) tried_again: BTreeSet<String>,
}

impl Failures {
    pub(super) fn resuming(status: &JobStatus) -> Self {
        let nodes = status.nodes().iter().filter(|node| is_tried_again(node));
        Self { tried_again: nodes.map(|node| node.name.clone()).collect(), ..Self::default() }
    }

    pub(super) fn take_due(&mut self, now: Timestamp) -> Vec<String> {
        self.due.extract_if(.., |_, time| *time <= now).map(|(name, _)| name).collect()
    }

    pub(super) fn next_due(&self) -> Option<Timestamp> {
        self.due.values().min().copied()
    }

    pub(super) fn review_at(&mut self, name: &str, time: Timestamp) {
        self.due.insert(name.to_owned(), time);
    }

    pub(super) fn cancel(&mut self, name: &str) {
        self.due.remove(name);
    }
}

/// Whether the node has failed in its wave, and is now tried again or sent back. Until it has a new
/// result it keeps its place there and counts as failed, or another node would be risked meanwhile.
pub(super) fn is_tried_again(node: &NodeStatus) -> bool {
    let findings = node.findings();
    node.outcome().is_none()
        && node.wave.is_some()
        && (findings.retries > 0 || !findings.returns_to.is_empty())
}

/// Whether the node has failed, and has no better result since.
pub(super) fn counts_as_failed(node: &NodeStatus) -> bool {
    node.outcome().is_some_and(Outcome::is_failure) || is_tried_again(node)
}

/// Whether another try could mend a failed node. `is_current` is what the task says of it.
fn is_mendable(node: &Node, status: &NodeStatus, is_current: Option<bool>) -> bool {
    match status.reason.cause {
        Some(Cause::WentBack { .. } | Cause::NoWayBack) => false,
        Some(Cause::Superseded { .. } | Cause::KeepsReverting { .. }) => is_current == Some(true),
        _ if !status.findings().returns_to.is_empty() => true,
        // A rollback that has stopped halfway may leave the new version showing.
        Some(Cause::NeedsAttention) => is_current == Some(true) && node.own_conditions.is_empty(),
        Some(
            Cause::WorkloadFailed
            | Cause::GateFailed
            | Cause::Flapping
            | Cause::DownAfterChange { .. }
            | Cause::DownInSoak { .. },
        ) => is_current == Some(false),
        _ => true,
    }
}

/// When a failed node is tried again, if it ever is.
pub(super) fn next_try(task: &impl Task, node: &Node, status: &NodeStatus) -> Option<Timestamp> {
    let (is_current, failed) = (task.is_current(node), status.time.unwrap_or_default());
    if !is_mendable(node, status, is_current) {
        return None;
    }
    // It got there after all, or a person has seen to it. A look that has failed is still due.
    let is_verified = task.next_look(node, status).is_none_or(|due| due > failed);
    if is_current == Some(true) && is_verified && status.findings().returns_to.is_empty() {
        return Some(failed + TIME_TO_REPORT);
    }
    if matches!(status.reason.cause, Some(Cause::RolledBack { .. }))
        && task.boots_to_roll_back(node)
    {
        return None;
    }
    let retries = usize::from(status.findings().retries);
    let has_swapped = task.disrupts() && !status.permits.is_empty();
    let delay = DELAYS.get(retries).filter(|_| !has_swapped || retries < MOST_SWAP_RETRIES)?;
    Some(failed + SignedDuration::from_secs(*delay))
}

impl<T: Task> Pass<'_, T> {
    pub(super) fn retry_when_due(&mut self, node: &Node) {
        let (name, status) = (node.name.as_str(), self.node_status(&node.name).clone());
        let is_wanted =
            self.memory.findings.withdrawn.is_none() || !status.findings().returns_to.is_empty();
        let Some(due) = next_try(self.inputs.task, node, &status).filter(|_| is_wanted) else {
            return;
        };
        if self.now() < due {
            self.memory.failures.review_at(name, due);
            return;
        }
        // It keeps its cause while it is away. Its return, or the end of its claim, is a change.
        if !self.is_online(node) || self.inputs.task.is_held(node) {
            return;
        }
        let earlier = status.findings();
        let is_same = status.installation == node.installation;
        let has_change = is_same
            && earlier.returns_to.is_empty()
            && self.inputs.task.is_current(node) == Some(true);
        let kept = NodeFindings {
            retries: earlier.retries.saturating_add(1),
            last_failure: status.reason.clone(),
            reverts: earlier.reverts + u8::from(status.reason.cause == Some(Cause::Reverted)),
            is_set_aside: earlier.is_set_aside,
            returns_to: earlier.returns_to.clone(),
            failure: earlier.failure.clone(),
            ..if has_change { handed_on(&status) } else { NodeFindings::default() }
        };
        let was_tried = status.outcome().is_some_and(Outcome::was_worked_on);
        let keeps_wave = was_tried || !kept.returns_to.is_empty();
        if self.reopen(name, kept) {
            let arrived = status.items.iter().filter(|item| is_same && item.failure.is_none());
            let items: Arc<[_]> = self.shared(arrived.cloned().collect());
            self.amend(name, |new| (new.items, new.installation) = (items, node.installation));
            if keeps_wave {
                self.keep_in_wave(name, status.wave);
            }
            self.look_at_named(name);
        }
    }

    /// For a node that has just been reopened.
    pub(super) fn keep_in_wave(&mut self, name: &str, wave: Option<u32>) {
        self.amend(name, |status| status.wave = wave.or(Some(1)));
        self.memory.failures.tried_again.insert(name.to_owned());
    }

    pub(super) fn is_tried_again(&self, name: &str) -> bool {
        self.memory.failures.tried_again.contains(name)
    }
}

#[cfg(test)]
mod tests {
    use nodeward_core::task::{NodeTask, Stage};

    use super::*;
    use crate::{AtNode, Observation, Progress, Step};

    /// Its Node shows the change, and its host has yet to.
    struct Unverified;

    impl NodeTask for Unverified {
        fn stages(&self) -> &'static [Stage] {
            &[]
        }
    }

    impl Task for Unverified {
        fn observe(&self, _: &AtNode) -> Observation {
            Progress::Ready.into()
        }

        fn start(&self, _: &AtNode) -> Vec<Step> {
            Vec::new()
        }

        fn is_current(&self, _: &Node) -> Option<bool> {
            Some(true)
        }

        fn next_look(&self, _: &Node, _: &NodeStatus) -> Option<Timestamp> {
            Some(Timestamp::MIN)
        }
    }

    #[test]
    fn a_look_that_fails_is_repeated_as_seldom_as_any_work() {
        let waits = [0, 2, 5].map(|retries| {
            let mut status = NodeStatus::pending("a");
            status.update_findings(|findings| findings.retries = retries);
            next_try(&Unverified, &Node::default(), &status).map(Timestamp::as_second)
        });
        assert_eq!(waits, [Some(10), Some(600), None]);
    }
}
