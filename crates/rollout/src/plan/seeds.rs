//! `seedFirst`: one node of each site and architecture downloads, and the others then find it nearby.

use std::collections::{BTreeSet, HashMap};

use nodeward_api::Wait;
use nodeward_core::Node;
use nodeward_core::task::Outcome;

use super::{Pass, first_few};
use crate::Task;

/// The index of the rule, the value of its label, and the architecture.
type Group<'a> = (usize, &'a str, &'a str);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Seed {
    Wanted,
    AtWork,
    Done,
}

/// What one pass has found. No seed is remembered, so one that goes dark or fails is replaced.
#[derive(Default)]
pub(super) struct Seeds<'a> {
    groups: HashMap<Group<'a>, Seed>,
    /// The labels and values of the groups that have kept a node waiting.
    awaited: BTreeSet<(&'a str, &'a str)>,
}

impl Seeds<'_> {
    pub(super) fn wait(&self) -> Option<Wait> {
        let names = first_few(self.awaited.iter().map(|(label, value)| format!("{label}={value}")));
        (!names.is_empty()).then_some(Wait::Seed { names, count: self.awaited.len() })
    }
}

impl<'a, T: Task> Pass<'a, T> {
    /// Whether another node is downloading for one of this node's groups.
    pub(super) fn awaits_seed(&mut self, node: &'a Node) -> bool {
        let busy = self.seeded_groups(node).find(|group| self.seed_of(*group) == Seed::AtWork);
        let label = |rule: usize| self.policy().budgets[rule].label.as_str();
        let awaited = busy.map(|(rule, value, _)| (label(rule), value));
        self.seeds.awaited.extend(awaited);
        awaited.is_some()
    }

    /// For a node that is about to get a slot.
    pub(super) fn count_as_seed(&mut self, node: &'a Node) {
        for group in self.seeded_groups(node) {
            let seed = self.seed_of(group).max(Seed::AtWork);
            self.seeds.groups.insert(group, seed);
        }
    }

    /// Nodes that lack the label share no link that we know of.
    fn seeded_groups(&self, node: &'a Node) -> impl Iterator<Item = Group<'a>> + use<'a, T> {
        let rules = self.policy().budgets.iter().enumerate().filter(|(_, rule)| rule.seeds_first);
        rules.filter_map(|(index, rule)| {
            Some((index, node.labels.get(&rule.label)?, node.architecture.as_str()))
        })
    }

    fn seed_of(&mut self, group @ (rule, value, architecture): Group<'a>) -> Seed {
        if let Some(seed) = self.seeds.groups.get(&group) {
            return *seed;
        }
        let mut members = self.nodes_of((rule, Some(value)));
        members.retain(|node| node.architecture == architecture && self.is_online(node));
        let seed = members.into_iter().map(|node| self.part_of(node)).max().unwrap_or(Seed::Wanted);
        self.seeds.groups.insert(group, seed);
        seed
    }

    fn part_of(&self, node: &Node) -> Seed {
        let task = self.inputs.task;
        let has_downloaded = self.status.node(&node.name).is_some_and(|status| {
            if task.disrupts() {
                // It has its payload once it has passed its first stage, the check.
                status.actions.first().is_some_and(|it| it.failure.is_none())
            } else {
                matches!(status.outcome(), Some(Outcome::Succeeded | Outcome::Unchanged))
            }
        });
        match () {
            () if has_downloaded => Seed::Done,
            () if self.memory.has_slot(&node.name) => Seed::AtWork,
            () => Seed::Wanted,
        }
    }
}
