//! Writes what happens to a node into the status.

use std::sync::Arc;

use nodeward_api::{Cause, Item, NodeFindings, Reason};
use nodeward_core::task::{NodeEvent, NodeState, NodeStatus, Outcome, Stage};
use nodeward_core::{Node, text};

use super::Pass;
use super::observe::short_room;
use super::pace::Work;
use crate::{Observation, Progress, Task};

/// Room for an agent's last log lines.
const LONGEST_REASON: usize = 2048;
const LONGEST_ITEM_REASON: usize = 512;

impl<'a, T: Task> Pass<'a, T> {
    /// Records that the node has started, and the stages and versions that it reports.
    pub(super) fn record(&mut self, node: &Node, observation: &Observation) {
        let name = node.name.as_str();
        if self.node_status(name).state == NodeState::Pending {
            let has_started = match &observation.progress {
                Progress::Working(_) | Progress::Untimed(_) => true,
                Progress::Ended(outcome, _) => outcome.was_worked_on(),
                Progress::Ready | Progress::Parked(_) => {
                    self.is_running()
                        && !self.node_status(name).findings().is_requeued
                        && short_room(observation.disk).is_none()
                        && (self.inputs.pods.contains_key(name) || !observation.stages.is_empty())
                }
            };
            if has_started {
                self.report(name, NodeEvent::Started);
            }
        }
        if self.node_status(name).state == NodeState::Running {
            for ended @ (stage, failure) in &observation.stages {
                let stages = self.inputs.task.stages();
                if failure.is_some() || !self.node_status(name).has_reached(*stage, stages) {
                    self.report(name, stage_event(ended));
                }
            }
        }
        let status = self.node_status(name);
        if let Some((historic, current)) = &observation.versions
            && (historic, current) != (&status.historic_version, &status.current_version)
        {
            self.amend(name, |status| {
                (status.historic_version, status.current_version) =
                    (historic.clone(), current.clone());
            });
        }
    }

    pub(super) fn lose(&mut self, name: &str) {
        // After a restart, nobody knows which of the running nodes had a slot.
        let may_have_had_slot =
            !self.memory.has_surveyed && self.node_status(name).state == NodeState::Running;
        let (outcome, cause) =
            match (self.memory.has_slot(name) || may_have_had_slot, self.inputs.task.disrupts()) {
                // The work may be why it was deleted.
                (true, true) => (Outcome::TimedOut, Cause::DeletedAtWork),
                (true, false) => (Outcome::Absent, Cause::DeletedAtWork),
                (false, _) => (Outcome::Absent, Cause::Deleted),
            };
        self.close(name, outcome, cause.into());
    }

    pub(super) fn end(&mut self, node: &'a Node, outcome: Outcome, reason: Reason) {
        if outcome.was_worked_on() {
            let mut items = self.inputs.task.items(&self.at(node));
            for failure in items.iter_mut().filter_map(|item| item.failure.as_mut()) {
                *failure = text::clip(failure, LONGEST_ITEM_REASON);
            }
            let items = self.shared(items);
            self.amend(&node.name, |status| status.items = items);
        }
        self.close(&node.name, outcome, reason);
    }

    pub(super) fn close(&mut self, name: &str, outcome: Outcome, reason: Reason) {
        self.memory.forget(name);
        self.note_end_of_slot(name, (outcome == Outcome::Succeeded).then_some(Work::Change));
        if outcome.was_worked_on() {
            self.cancel_soak();
        }
        self.note_end_of_change(name, outcome);
        self.note_end_of_writing(name, outcome);
        let has_arrived = matches!(outcome, Outcome::Succeeded | Outcome::Unchanged);
        let (outcome, reason) = if has_arrived && self.is_going_back(name) {
            self.end_of_return(name)
        } else {
            (outcome, reason)
        };
        self.memory.failures.tried_again.remove(name);
        // It may have been the last of a wave that was looked at before.
        self.wake_at(self.now());
        self.report(name, NodeEvent::Ended(outcome, clipped(reason)));
        if outcome.is_failure() {
            self.plan.failed.push(name.to_owned());
        }
        self.recount_set_aside(name);
        if self.inputs.terms.is_open {
            self.note_result(name, outcome);
        }
    }

    /// Keeps what an open rollout needs in order to tell later whether the result still holds.
    fn note_result(&mut self, name: &str, outcome: Outcome) {
        let installation = self.inputs.world.fleet.get(name).map_or(0, |node| node.installation);
        let was_set_aside = self.node_status(name).findings().is_set_aside;
        self.amend(name, |status| {
            status.installation = installation;
            status.update_findings(|findings| {
                (findings.was_current, findings.last_failure) = (false, Reason::default());
                if !outcome.is_failure() {
                    (findings.retries, findings.is_set_aside) = (0, false);
                    findings.came_from.clear();
                }
            });
        });
        if was_set_aside {
            self.memory.count_set_aside(self.status);
        }
        self.memory.members.note_change(name);
    }

    pub(super) fn recount_set_aside(&mut self, name: &str) {
        if self.node_status(name).findings().is_set_aside {
            self.memory.count_set_aside(self.status);
        }
    }

    /// Fails a node after all, if it had succeeded.
    pub(super) fn relapse(&mut self, name: &str, reason: Reason) {
        if self.node_status(name).outcome() == Some(Outcome::Succeeded) {
            self.note_end_of_change(name, Outcome::Failed);
            self.report(name, NodeEvent::Relapsed(clipped(reason)));
            self.memory.members.note_change(name);
            self.plan.failed.push(name.to_owned());
        }
    }

    pub(super) fn tell(&mut self, name: &str, reason: Reason) {
        if self.node_status(name).reason != reason {
            self.report(name, NodeEvent::Waiting(clipped(reason)));
        }
    }

    pub(super) fn amend(&mut self, name: &str, change: impl FnOnce(&mut NodeStatus)) {
        let mut status = self.node_status(name).clone();
        change(&mut status);
        let updated = self.inputs.task.update_node_status(self.status, status, self.now());
        self.plan.faults.extend(updated.err());
    }

    pub(super) fn amend_findings(&mut self, name: &str, change: impl FnOnce(&mut NodeFindings)) {
        self.amend(name, |status| status.update_findings(change));
    }

    pub(super) fn shared(&mut self, items: Vec<Item>) -> Arc<[Item]> {
        let lists = &mut self.memory.item_lists;
        lists.get(items.as_slice()).cloned().unwrap_or_else(|| {
            let items = Arc::<[Item]>::from(items);
            lists.insert(items.clone());
            items
        })
    }
}

pub(super) fn stage_event((stage, failure): &(Stage, Option<String>)) -> NodeEvent {
    match failure {
        Some(reason) => NodeEvent::Failed(*stage, text::clip(reason, LONGEST_REASON)),
        None => NodeEvent::Passed(*stage),
    }
}

pub(super) fn clipped(reason: Reason) -> Reason {
    Reason { message: text::clip(&reason.message, LONGEST_REASON), ..reason }
}
