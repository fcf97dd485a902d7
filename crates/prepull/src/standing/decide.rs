//! Decides what a standing job needs. Nothing here has a client or a clock.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use jiff::Timestamp;
use nodeward_core::task::{JobState, Outcome};
use nodeward_core::{Fence, Fleet, Node, Targets};
use nodeward_rollout::{Job, Record, Standing, Terms};

use super::ledger::{Ledger, mark};
use crate::SHAPE;

/// So that the names fit in a follow-up's spec, however long they are.
const MOST_NODES: usize = 5000;

/// A standing job, as number 0, or one of its follow-ups.
pub(super) struct Member {
    pub(super) number: u32,
    pub(super) job: Arc<Job>,
    pub(super) record: Arc<Record>,
}

impl Member {
    /// The nodes that it lists, as far as they are still the same nodes.
    fn nodes<'a>(&self, fleet: &'a Fleet) -> Vec<(&'a Node, Option<Outcome>)> {
        let targets = || Terms::parse(&self.job.fields(&SHAPE)).ok().map(|terms| terms.targets);
        if let Some(Targets::Named(names)) =
            self.record.nodes.nodes().is_empty().then(targets).flatten()
        {
            return names.iter().filter_map(|name| Some((&**fleet.get(name)?, None))).collect();
        }
        let same = self.record.nodes.nodes().iter().filter_map(|entry| {
            let has_ended = entry.outcome().is_some() || self.record.nodes.state().is_finished();
            let ended = entry
                .time
                .or(self.record.nodes.time())
                .filter(|_| has_ended)
                .unwrap_or(Timestamp::MAX);
            Some((&**fleet.get(&entry.name).filter(|node| node.created <= ended)?, entry.outcome()))
        });
        same.collect()
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Step {
    /// Sets the warm label on these nodes, or removes it.
    Label(Vec<(String, bool)>),
    /// Stores the ledger, and then deletes the follow-ups with these numbers.
    Record(Ledger, Vec<u32>),
    FollowUp {
        number: u32,
        nodes: Vec<String>,
        is_refresh: bool,
    },
    Wait(Option<Timestamp>),
}

pub(super) struct Family<'a> {
    /// In order of number, the standing job first.
    pub(super) members: &'a [Member],
    pub(super) standing: &'a Standing,
    pub(super) is_paused: bool,
    /// The nodes on which a newer job decides the same warm label.
    pub(super) spoken_for: &'a HashSet<String>,
    pub(super) fleet: &'a Fleet,
    pub(super) fence: &'a Fence,
    pub(super) now: Timestamp,
}

impl Family<'_> {
    pub(super) fn next_step(&self) -> Step {
        let labels = self.labels();
        if !labels.is_empty() {
            return Step::Label(labels);
        }
        let (job, status) = (&self.members[0].job, &self.members[0].record.nodes);
        // A job that found no node is the usual start of a pool that grows from zero.
        let has_gone_well = status.state() == JobState::Completed
            || (status.state() == JobState::Failed && status.tally().total() == 0);
        let (Some(ended), Some(targets), true) =
            (status.time(), self.targets(), has_gone_well && !self.is_paused)
        else {
            return Step::Wait(None);
        };
        let mut ledger = Ledger::of(job, ended);
        ledger.next = ledger.next.max(self.members.last().map_or(0, |last| last.number + 1));

        let refresh_at =
            self.standing.refresh_interval.map(|interval| ledger.round_began + interval);
        let tried = self.tried(&ledger);
        let finished =
            self.members[1..].iter().filter(|member| member.record.nodes.state().is_finished());
        let surplus: Vec<_> =
            finished.rev().skip(self.standing.history_limit).map(|member| member.number).collect();
        if !surplus.is_empty() {
            let mut tried: Vec<_> = tried.into_values().collect();
            tried.sort_by_key(|node| &node.name);
            return Step::Record(ledger.with_tried(tried), surplus);
        }
        // One at a time, so that the job's concurrency holds. One that only waits for offline nodes delays nobody.
        let is_busy = |member: &Member| {
            !member.record.nodes.state().is_finished()
                && member
                    .nodes(self.fleet)
                    .iter()
                    .any(|(node, outcome)| outcome.is_none() && node.is_ready())
        };
        if self.members.iter().any(is_busy) {
            return Step::Wait(None);
        }
        if refresh_at.is_some_and(|time| time <= self.now) {
            (ledger.round_began, ledger.round_from) = (self.now, ledger.next);
            return Step::Record(ledger.with_tried([]), Vec::new());
        }

        let selected = targets.select(self.fleet, self.fence).nodes;
        let due: Vec<_> = selected
            .iter()
            .filter(|node| {
                node.is_ready() && !node.departing && !tried.contains_key(node.name.as_str())
            })
            .collect();
        let arrived = |node: &&Arc<Node>| {
            node.ready
                .as_ref()
                .and_then(|ready| ready.last_transition_time)
                .unwrap_or_default()
                .max(node.created)
        };
        match due.iter().map(arrived).min().map(|first| first + self.standing.batch_delay) {
            Some(time) if time <= self.now => {
                let nodes = due.iter().take(MOST_NODES).map(|node| node.name.clone()).collect();
                Step::FollowUp { number: ledger.next, nodes, is_refresh: ledger.round_from > 0 }
            }
            batch_at => Step::Wait([batch_at, refresh_at].into_iter().flatten().min()),
        }
    }

    fn targets(&self) -> Option<Targets> {
        let record = &self.members[0].record;
        let mut fields = record.fields()?;
        if !fields.contains_key("labelSelector") {
            fields.insert(
                "nodeNames".to_owned(),
                record.nodes.nodes().iter().map(|node| node.name.as_str()).collect(),
            );
        }
        Some(Terms::parse(&fields).ok()?.targets)
    }

    /// The nodes that have had their turn in this round. A failure waits for the next, so that nothing loops.
    fn tried(&self, ledger: &Ledger) -> HashMap<&str, &Node> {
        let marks = ledger.tried();
        let remembered = self
            .fleet
            .values()
            .map(|node| &**node)
            .filter(|node| !marks.is_empty() && marks.contains(mark(node).as_bytes()));
        let listed = self
            .members
            .iter()
            .filter(|member| member.number >= ledger.round_from)
            .flat_map(|member| member.nodes(self.fleet));
        let listed = listed
            .filter(|(_, outcome)| !matches!(outcome, Some(Outcome::Absent | Outcome::Refused)))
            .map(|(node, _)| node);
        remembered.chain(listed).map(|node| (node.name.as_str(), node)).collect()
    }

    /// Whether each node's latest pull succeeded.
    pub(super) fn results(&self) -> HashMap<String, bool> {
        // Where a later follow-up has been deleted, an earlier round's result may be out of date.
        let ledger = Ledger::of(&self.members[0].job, self.now);
        let current = self.members.iter().filter(|member| member.number >= ledger.round_from);
        let results =
            current.flat_map(|member| member.nodes(self.fleet)).filter_map(|(node, outcome)| {
                let is_warm = matches!(outcome?, Outcome::Succeeded | Outcome::Unchanged);
                (is_warm || outcome?.was_worked_on()).then(|| (node.name.clone(), is_warm))
            });
        results.collect()
    }

    fn labels(&self) -> Vec<(String, bool)> {
        let Some(label) = &self.standing.warm_label else {
            return Vec::new();
        };
        let is_wrong = |(name, is_warm): &(String, bool)| {
            !self.spoken_for.contains(name)
                && self
                    .fleet
                    .get(name)
                    .is_some_and(|node| node.labels.contains_key(label) != *is_warm)
        };
        let mut labels: Vec<_> = self.results().into_iter().filter(is_wrong).collect();
        labels.sort();
        labels
    }
}
