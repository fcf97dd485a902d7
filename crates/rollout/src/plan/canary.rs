//! Keeps a bad change from spreading. One node goes first and must stay up, and nothing is changed
//! while a node that was just changed is down.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use nodeward_api::{Cause, Halt, Wait};
use nodeward_core::Node;
use nodeward_core::task::Outcome;

use super::{Lists, Pass, first_few};
use crate::{Impact, Policy, Task, Terms};

/// A dead node looks Ready for about 50 s.
const TIME_TO_PROVE: SignedDuration = SignedDuration::from_secs(60);
/// A node that goes down within this time of its change is taken to be down because of it.
const WATCHED_FOR: SignedDuration = SignedDuration::from_mins(10);
const MOST_FAILED_CANARIES: usize = 3;

#[derive(Debug, Default)]
pub(super) struct Canaries {
    /// The nodes of unproven groups that have a slot, or have yet to stay Ready.
    trials: BTreeMap<String, Trial>,
    /// The nodes that were changed lately.
    watched: BTreeMap<String, Watched>,
    /// Those of them that are down, each with when we noticed.
    down: BTreeMap<String, Timestamp>,
}

#[derive(Debug)]
struct Trial {
    group: String,
    has_changed_host: bool,
}

#[derive(Clone, Copy, Debug)]
struct Watched {
    changed: Timestamp,
    ready_since: Timestamp,
}

impl Canaries {
    /// Whether the job must not end yet, since a result may still turn.
    pub(super) fn is_in_doubt(&self) -> bool {
        !self.trials.is_empty() || self.is_any_down()
    }

    pub(super) fn is_any_down(&self) -> bool {
        !self.down.is_empty()
    }

    pub(super) fn end_trial(&mut self, node: &str) {
        self.trials.remove(node);
    }
}

/// Whether the job changes one node at a time until one has proved the change.
pub(super) fn has_canary(task: &impl Task, terms: &Terms, policy: &Policy) -> bool {
    task.disrupts() && !policy.sets_pace && !terms.tolerance.is_unlimited()
}

impl<T: Task> Pass<'_, T> {
    fn needs_canary(&self) -> bool {
        has_canary(
            self.inputs.task,
            self.inputs.terms,
            self.inputs.policy.unwrap_or(Policy::none()),
        )
    }

    fn unproven_group(&self, node: &Node) -> Option<String> {
        let group = self.needs_canary().then(|| self.inputs.task.canary_group(node))?;
        (!self.memory.findings.proven.contains(&group)).then_some(group)
    }

    /// Whether work that leads to a change may begin on this node. If not, says what it waits for.
    pub(super) fn may_change(&mut self, node: &Node) -> bool {
        let Canaries { trials, down, .. } = &self.memory.canaries;
        // After a restart, later nodes must still get the bytes that this one does.
        let are_digests_stored =
            self.inputs.stored_findings.digests == self.memory.findings.digests;
        if !down.is_empty() || !are_digests_stored {
            return false;
        }
        let canary = trials.keys().find(|other| **other != node.name).cloned();
        let Some(canary) = canary.filter(|_| self.unproven_group(node).is_some()) else {
            return true;
        };
        if !self.waits.iter().any(|wait| matches!(wait, Wait::Canary { .. })) {
            self.waits.push(Wait::Canary { name: canary, until: None });
        }
        false
    }

    /// For a node that is at work, or has just ended.
    pub(super) fn note_impact(&mut self, node: &Node, impact: Impact) {
        let group = self.unproven_group(node).filter(|_| impact != Impact::Harmless);
        let trials = &mut self.memory.canaries.trials;
        match group {
            Some(group) => {
                let has_changed_host = impact == Impact::Changing;
                trials.insert(node.name.clone(), Trial { group, has_changed_host })
            }
            None => trials.remove(&node.name),
        };
    }

    pub(super) fn note_end_of_change(&mut self, name: &str, outcome: Outcome) {
        let now = self.now();
        let canaries = &mut self.memory.canaries;
        if outcome == Outcome::Succeeded && self.inputs.task.disrupts() {
            canaries.watched.insert(name.to_owned(), Watched { changed: now, ready_since: now });
            if self.inputs.world.fleet.get(name).is_some_and(|node| !node.is_ready()) {
                canaries.down.insert(name.to_owned(), now);
            }
            return;
        }
        canaries.watched.remove(name);
        canaries.down.remove(name);
        if let Some(trial) = canaries.trials.remove(name)
            && trial.has_changed_host
            && outcome.is_failure()
        {
            self.memory.findings.failed_canaries.insert(name.to_owned(), trial.group);
        }
    }

    /// Takes up the watch of a node whose success another process has stored.
    pub(super) fn resume_watch_of_change(&mut self, node: &Node, changed: Timestamp) {
        let is_near = |time: Timestamp| time.duration_since(changed).abs() <= WATCHED_FOR;
        if is_near(node.down_since().unwrap_or(self.now())) {
            let (now, canaries) = (self.now(), &mut self.memory.canaries);
            canaries.watched.insert(node.name.clone(), Watched { changed, ready_since: changed });
            canaries.down.extend((!node.is_ready()).then(|| (node.name.clone(), now)));
            self.note_impact(node, Impact::Changing);
        } else if let Some(group) = self.unproven_group(node).filter(|_| node.is_ready()) {
            self.memory.findings.proven.insert(group);
        }
    }

    /// Proves the canary's group, and fails the changed nodes that stay down.
    pub(super) fn watch_changed_nodes(&mut self) {
        let (fleet, now) = (self.inputs.world.fleet, self.now());
        let needs_canary = self.needs_canary();
        let (Canaries { trials, watched, down }, proven) =
            (&mut self.memory.canaries, &self.memory.findings.proven);
        trials.retain(|_, trial| needs_canary && !proven.contains(&trial.group));
        let mut doubtful = Vec::new();
        watched.retain(|name, times| {
            let is_recent = now < times.changed + WATCHED_FOR;
            let is_known = down.contains_key(name) || trials.contains_key(name);
            if is_known || (is_recent && fleet.get(name).is_some_and(|node| !node.is_ready())) {
                doubtful.push(name.clone());
            }
            is_recent || is_known
        });
        for name in doubtful {
            match fleet.get(&name) {
                None => self.relapse(&name, Cause::DeletedAfterChange),
                Some(node) if node.is_ready() => self.watch_ready(node),
                Some(_) => self.watch_down(&name),
            }
        }
        let down = &self.memory.canaries.down;
        if !down.is_empty() {
            self.waits.push(Wait::Recovery { names: first_few(down.keys()), count: down.len() });
        }
    }

    fn watch_down(&mut self, name: &str) {
        let now = self.now();
        let since = *self.memory.canaries.down.entry(name.to_owned()).or_insert(now);
        let (Some(policy), Some(watching_since)) =
            (self.inputs.policy, self.inputs.world.freshness.since)
        else {
            return;
        };
        let grace = policy.not_ready_grace;
        if self.has_surely_passed(since.max(watching_since) + grace, Lists::NODES) {
            self.relapse(name, Cause::DownAfterChange { grace });
        }
    }

    fn watch_ready(&mut self, node: &Node) {
        let (name, now) = (node.name.as_str(), self.now());
        let Canaries { trials, watched, down } = &mut self.memory.canaries;
        let Some(times) = watched.get_mut(name) else { return };
        if down.remove(name).is_some() {
            times.ready_since = now;
        }
        let (Some(trial), Some(watching_since)) =
            (trials.get(name), self.inputs.world.freshness.since)
        else {
            return;
        };
        // The node's own stamp shows a short drop that we missed, unless its clock is ahead.
        let stamp = node.ready.as_ref().and_then(|ready| ready.last_transition_time);
        let ready_since =
            times.ready_since.max(stamp.filter(|time| *time <= now).unwrap_or_default());
        let (group, last_chance) =
            (trial.group.clone(), times.changed.max(watching_since) + WATCHED_FOR);
        let until = ready_since.max(watching_since) + TIME_TO_PROVE;
        if self.has_surely_passed(until, Lists::NODES) {
            self.memory.canaries.trials.retain(|_, trial| trial.group != group);
            self.memory.findings.proven.insert(group);
        } else if ready_since > last_chance {
            self.relapse(name, Cause::Flapping);
        } else if !self.waits.iter().any(|wait| matches!(wait, Wait::Canary { .. })) {
            self.waits.push(Wait::Canary { name: name.to_owned(), until: Some(until) });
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
            self.halt(Halt::Canaries { names: first_few(failed) });
        }
    }
}
