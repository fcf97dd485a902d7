//! Keeps the nodes of an open rollout: they enter, leave, and enter again when they have lost its change.

use std::collections::{BTreeSet, HashSet};

use jiff::{SignedDuration, Timestamp};
use nodeward_api::{Cause, NodeFindings};
use nodeward_core::task::{JobEvent, NodeEvent, NodeState, NodeStatus, Outcome};
use nodeward_core::{Fleet, Node};

use super::Pass;
use crate::Task;
use crate::spec::MOST_NODES;

/// A node is given a change again this many times. Then something else evidently wants it undone.
const MOST_REVERTS: u8 = 3;
/// A node that has kept the change for this long begins a new count.
const REVERTS_COUNT_FOR: SignedDuration = SignedDuration::from_hours(7 * 24);

const LOOK_PUT_OFF_FOR: SignedDuration = SignedDuration::from_secs(15);

#[derive(Debug, Default)]
pub(crate) struct Members {
    has_seen_all: bool,
    /// The nodes to look at in the next pass.
    changed: BTreeSet<String>,
    /// The nodes that wait for `batchDelay`, and until when.
    batch: Option<(Timestamp, HashSet<String>)>,
}

impl Members {
    /// The Node, or its entry, has changed.
    pub(crate) fn note_change(&mut self, name: &str) {
        if self.has_seen_all && !self.changed.contains(name) {
            self.changed.insert(name.to_owned());
        }
    }

    /// Any node may have changed.
    pub(crate) fn forget(&mut self) {
        self.has_seen_all = false;
    }

    pub(super) fn awaits_batch(&self, name: &str) -> bool {
        self.batch.as_ref().is_some_and(|(_, names)| names.contains(name))
    }
}

/// Whether the entry is known to be of an earlier installation of the node.
pub(super) fn is_installed_anew(node: &Node, status: &NodeStatus) -> bool {
    status.installation != 0 && status.installation != node.installation
}

/// For a node that has lost the change before it was proved.
pub(super) fn cause_of_revert(node: &NodeStatus) -> Cause {
    match node.findings().reverts + 1 {
        times if times > MOST_REVERTS => Cause::KeepsReverting { times },
        _ => Cause::Reverted,
    }
}

impl<'a, T: Task> Pass<'a, T> {
    /// A node that has left keeps its entry, as history.
    pub(super) fn keep_members(&mut self) {
        if !self.inputs.terms.is_open || !self.is_running() {
            return self.memory.members.forget();
        }
        let (world, now) = (self.inputs.world, self.now());
        let mut names = std::mem::take(&mut self.memory.members.changed);
        names.extend(self.memory.failures.take_due(now));
        let select = |fleet: &Fleet| -> HashSet<String> {
            let selection =
                self.inputs.task.validate_nodes(&self.inputs.terms.targets, fleet, world.fence);
            selection.nodes.iter().map(|node| node.name.clone()).collect()
        };
        let selected = if !std::mem::replace(&mut self.memory.members.has_seen_all, true) {
            let selected = select(world.fleet);
            let known = self.status.nodes().iter().map(|node| &node.name);
            names.extend(known.chain(&selected).cloned());
            selected
        } else if names.is_empty() {
            HashSet::new()
        } else {
            let changed = names.iter().filter_map(|name| world.fleet.get(name));
            select(&changed.map(|node| Node::clone(node)).collect())
        };
        let mut joining = Vec::new();
        for name in names {
            let node = world.fleet.get(&name).filter(|_| selected.contains(&name));
            match (self.status.node(&name).is_some(), node) {
                (true, Some(node)) => self.review(node),
                (true, None) => self.leave(&name),
                (false, Some(_)) => joining.push(name),
                (false, None) => {}
            }
        }
        self.join(joining);
        self.memory.members.batch.take_if(|(until, _)| *until <= now);
        let batch_ends = self.memory.members.batch.as_ref().map(|(until, _)| *until);
        for time in batch_ends.into_iter().chain(self.memory.failures.next_due()) {
            self.wake_at(time);
        }
    }

    fn join(&mut self, mut names: Vec<String>) {
        names.truncate(MOST_NODES.saturating_sub(self.status.nodes().len()));
        if names.is_empty() {
            return;
        }
        for name in &names {
            self.add_to_batch(name);
        }
        let first = self.status.nodes().len();
        self.report_job(JobEvent::Joined(names));
        self.memory.attempts_at = self.status.revision();
        self.memory.canary_count = None;
        // One that has the change already should not wait for a slot to be found so.
        for position in first..self.status.nodes().len() {
            self.look_at(position);
        }
    }

    fn add_to_batch(&mut self, name: &str) {
        let standing = self.policy().standing().filter(|_| !self.inputs.task.disrupts());
        if let Some(until) = standing.map(|standing| self.now() + standing.batch_delay) {
            let (_, names) = self.memory.members.batch.get_or_insert((until, HashSet::new()));
            names.insert(name.to_owned());
        }
    }

    fn leave(&mut self, name: &str) {
        let node = self.inputs.world.fleet.get(name);
        let cause = if node.is_some() { Cause::Deselected } else { Cause::Deleted };
        self.memory.failures.cancel(name);
        match self.node_status(name).state {
            NodeState::Ended(Outcome::Absent) => {}
            // A change to its host is seen to its end, and a deletion may be that change's doing.
            NodeState::Running if node.is_none_or(|node| self.inputs.task.is_held(node)) => {}
            NodeState::Pending | NodeState::Running => {
                self.close(name, Outcome::Absent, cause.into());
            }
            NodeState::Ended(_) if self.speaks_against_change(name) => {}
            NodeState::Ended(_) => {
                self.note_end_of_change(name, Outcome::Absent);
                self.report(name, NodeEvent::Left(cause.into()));
                self.recount_set_aside(name);
            }
        }
    }

    /// Such a failure counts on, also if the node is taken away or installed anew.
    fn speaks_against_change(&self, name: &str) -> bool {
        let status = self.node_status(name);
        matches!(status.outcome(), Some(Outcome::Failed | Outcome::TimedOut))
            && self.inputs.task.disrupts()
            && self.memory.findings.established.is_none()
            && !status.findings().is_set_aside
    }

    fn review(&mut self, node: &'a Node) {
        let (name, status) = (node.name.as_str(), self.node_status(&node.name));
        let is_anew = is_installed_anew(node, status);
        let is_current = self.inputs.task.is_current(node);
        let was_away = matches!(status.reason.cause, Some(Cause::NotReady { .. }));
        let has_unproven_change = !status.findings().came_from.is_empty();
        match status.state {
            NodeState::Running => {}
            NodeState::Pending if is_anew => {
                self.amend(name, |status| (status.items, status.installation) = Default::default());
                self.amend_findings(name, |findings| {
                    (findings.was_current, findings.came_from) = Default::default();
                });
            }
            NodeState::Pending => {
                if was_away && node.is_ready() {
                    self.add_to_batch(name);
                }
                // It may have to go back, and then it would never get a turn.
                if has_unproven_change {
                    self.look_at_named(name);
                }
            }
            NodeState::Ended(_) if is_anew && !self.speaks_against_change(name) => {
                self.enter_again(node, NodeFindings::default());
            }
            NodeState::Ended(Outcome::Absent) => {
                let is_superseded = matches!(status.reason.cause, Some(Cause::Superseded { .. }));
                if !is_superseded || is_current == Some(true) {
                    self.enter_again(node, NodeFindings::default());
                }
            }
            NodeState::Ended(Outcome::Succeeded | Outcome::Unchanged) => {
                if is_current == Some(false) && node.is_ready() {
                    self.restore(node);
                } else if let Some(due) =
                    self.inputs.task.next_look(node, status).filter(|_| node.is_ready())
                {
                    self.look_again(node, due);
                }
            }
            NodeState::Ended(_) => self.retry_when_due(node),
        }
    }

    /// It counts as current meanwhile.
    fn look_again(&mut self, node: &'a Node, due: Timestamp) {
        // A new attempt would forget what the node goes back to, and that it is watched.
        let is_on_trial =
            self.memory.findings.established.is_none() || self.awaits_verdict(&node.name);
        if self.now() < due || is_on_trial {
            let due = due.max(self.now() + LOOK_PUT_OFF_FOR * i32::from(is_on_trial));
            return self.memory.failures.review_at(&node.name, due);
        }
        let reverts = self.node_status(&node.name).findings().reverts;
        self.enter_again(
            node,
            NodeFindings { was_current: true, reverts, ..NodeFindings::default() },
        );
    }

    /// For a node that has lost the change.
    fn restore(&mut self, node: &'a Node) {
        let status = self.node_status(&node.name);
        let is_recent = status.time.is_none_or(|time| self.now() < time + REVERTS_COUNT_FOR);
        let earlier = if is_recent { status.findings().reverts } else { 0 };
        // Our own work on the node is no stranger's.
        let is_ours = self.inputs.task.is_held(node) || self.inputs.terms.keeper_of(node).is_some();
        let reverts = earlier + u8::from(!is_ours);
        let findings = NodeFindings { reverts, ..NodeFindings::default() };
        if reverts <= MOST_REVERTS {
            self.enter_again(node, findings);
        } else if self.reopen(&node.name, findings) {
            let cause = Cause::KeepsReverting { times: reverts };
            self.close(&node.name, Outcome::Refused, cause.into());
        }
    }

    fn enter_again(&mut self, node: &Node, findings: NodeFindings) {
        if self.reopen(&node.name, findings) {
            self.add_to_batch(&node.name);
            self.look_at_named(&node.name);
        }
    }

    /// Begins a new attempt, unless a Pod of the last is left that would pass for its own.
    pub(super) fn reopen(&mut self, name: &str, findings: NodeFindings) -> bool {
        if self.inputs.pods.contains_key(name) || self.memory.busy.contains(name) {
            self.memory.members.note_change(name);
            return false;
        }
        self.memory.superseded.remove(name);
        self.memory.absent.remove(name);
        self.memory.failures.cancel(name);
        self.memory.failures.tried_again.remove(name);
        self.memory.watch.forget(name);
        self.memory.workloads.forget(name);
        self.memory.canaries.end_trial(name);
        let was_set_aside = self.node_status(name).findings().is_set_aside;
        self.report(name, NodeEvent::Reopened);
        self.amend_findings(name, |kept| *kept = findings);
        if was_set_aside {
            self.memory.count_set_aside(self.status);
        }
        self.memory.attempts_at = self.status.revision();
        true
    }
}
