//! The canary of a job whose policy sets no pace: one node goes first, and must stay up.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use nodeward_api::{Cause, Halt, Wait};
use nodeward_core::Node;
use nodeward_core::task::Outcome;

use super::watch::WATCHED_FOR;
use super::{Lists, Pass, first_few};
use crate::{Impact, Policy, Task, Terms};

/// A dead node looks Ready for about 50 s.
pub(super) const TIME_TO_PROVE: SignedDuration = SignedDuration::from_secs(60);
const MOST_FAILED_CANARIES: usize = 3;
/// How often a canary's workloads are listed.
const LOOK_EVERY: SignedDuration = SignedDuration::from_secs(5);

/// The nodes of unproven groups that have a slot, or have yet to stay Ready.
#[derive(Debug, Default)]
pub(super) struct Canaries(BTreeMap<String, Trial>);

#[derive(Debug)]
struct Trial {
    group: String,
    has_changed_host: bool,
}

impl Canaries {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn contains(&self, node: &str) -> bool {
        self.0.contains_key(node)
    }

    pub(super) fn end_trial(&mut self, node: &str) {
        self.0.remove(node);
    }
}

/// Whether the job changes one node at a time until one has proved the change.
pub(super) fn has_canary(task: &impl Task, terms: &Terms, policy: &Policy) -> bool {
    task.disrupts() && !policy.sets_pace && !terms.tolerance.is_unlimited()
}

impl<T: Task> Pass<'_, T> {
    fn needs_canary(&self) -> bool {
        has_canary(self.inputs.task, self.inputs.terms, self.policy())
    }

    pub(super) fn unproven_group(&self, node: &Node) -> Option<String> {
        let is_on_trial = self.needs_canary() && !self.is_going_back(&node.name);
        let group = is_on_trial.then(|| self.inputs.task.canary_group(node))?;
        (!self.memory.findings.proven.contains(&group)).then_some(group)
    }

    /// Whether work that leads to a change may begin on this node. If not, says what it waits for.
    pub(super) fn may_change(&mut self, node: &Node) -> bool {
        // After a restart, later nodes must still get the bytes that this one does.
        let are_digests_stored =
            self.inputs.stored_findings.digests == self.memory.findings.digests;
        if self.memory.watch.holds_changes() || !are_digests_stored {
            return false;
        }
        let canary = self.memory.canaries.0.keys().find(|other| **other != node.name).cloned();
        let Some(canary) = canary.filter(|_| self.unproven_group(node).is_some()) else {
            return true;
        };
        self.wait_once(Wait::Canary { name: canary, until: None });
        false
    }

    /// For a node that is at work, or has just ended.
    pub(super) fn note_impact(&mut self, node: &Node, impact: Impact) {
        let group = self.unproven_group(node).filter(|_| impact != Impact::Harmless);
        let trials = &mut self.memory.canaries.0;
        match group {
            Some(group) => {
                let has_changed_host = impact == Impact::Changing;
                trials.insert(node.name.clone(), Trial { group, has_changed_host })
            }
            None => trials.remove(&node.name),
        };
    }

    /// For a node that has ended with anything but a change to keep.
    pub(super) fn end_trial_with(&mut self, name: &str, outcome: Outcome) {
        if let Some(trial) = self.memory.canaries.0.remove(name)
            && trial.has_changed_host
            && outcome.is_failure()
        {
            self.memory.findings.failed_canaries.insert(name.to_owned(), trial.group);
        }
    }

    pub(super) fn drop_needless_trials(&mut self) {
        let (needs_canary, proven) =
            (self.needs_canary() && !self.is_withdrawn(), &self.memory.findings.proven);
        self.memory.canaries.0.retain(|_, trial| needs_canary && !proven.contains(&trial.group));
    }

    /// For a changed node that is Ready. Proves its group once it has been so for a minute.
    pub(super) fn judge_trial(&mut self, node: &Node, changed: Timestamp, ready_since: Timestamp) {
        let (Some(trial), Some(watching_since)) =
            (self.memory.canaries.0.get(&node.name), self.inputs.world.freshness.since)
        else {
            return;
        };
        let (group, last_chance) = (trial.group.clone(), changed.max(watching_since) + WATCHED_FOR);
        let until = ready_since.max(watching_since) + TIME_TO_PROVE;
        let is_well = self.has_well_workloads(node, until, Some(LOOK_EVERY));
        if self.has_surely_passed(until, Lists::NODES) && is_well {
            self.memory.canaries.0.retain(|_, trial| trial.group != group);
            self.memory.findings.proven.insert(group);
            return;
        }
        if ready_since > last_chance {
            self.relapse(&node.name, Cause::Flapping.into());
        } else if self.memory.canaries.contains(&node.name) {
            self.wait_once(Wait::Canary { name: node.name.clone(), until: Some(until) });
        }
    }

    pub(super) fn judge_canaries(&mut self) {
        let findings = &self.memory.findings;
        let failed: Vec<_> = findings
            .failed_canaries
            .iter()
            .filter_map(|(node, group)| (!findings.proven.contains(group)).then_some(node))
            .collect();
        if failed.len() >= MOST_FAILED_CANARIES && self.needs_canary() {
            self.fail(Halt::Canaries { names: first_few(failed) });
        }
    }
}
