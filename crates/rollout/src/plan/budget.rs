//! Topology budgets: how many nodes of one site may be out at once, and how many must stay in.

use std::collections::{BTreeSet, HashMap};

use jiff::Timestamp;
use nodeward_api::Wait;
use nodeward_core::Node;

use super::{Pass, first_few};
use crate::Task;
use crate::policy::Budget;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Service {
    Serving,
    /// Someone has cordoned it.
    Cordoned,
    /// It is worked on, is being removed, or went down lately.
    Out,
    /// It has been down for so long that it only counts as missing.
    WrittenOff,
}

#[derive(Clone, Copy, Default)]
struct Group {
    size: usize,
    serving: usize,
    cordoned: usize,
    out: usize,
}

impl Group {
    fn of(&mut self, service: Service) -> Option<&mut usize> {
        match service {
            Service::Serving => Some(&mut self.serving),
            Service::Cordoned => Some(&mut self.cordoned),
            Service::Out => Some(&mut self.out),
            Service::WrittenOff => None,
        }
    }
}

fn least(rule: &Budget, size: usize) -> usize {
    rule.least.map_or(0, |least| least.rounded_down(size))
}

/// What one pass has counted.
#[derive(Default)]
pub(super) struct Budgets<'a> {
    /// By the index of the rule and the value of its label.
    groups: HashMap<(usize, Option<&'a str>), Group>,
    /// The groups that have kept a node waiting.
    full: BTreeSet<(&'a str, Option<&'a str>)>,
    /// When the next node that is down stops counting.
    relief: Option<Timestamp>,
    /// Whether any node is out for another job of this kind.
    pub(super) counts_other_jobs: bool,
    /// Whether a full group may soon have room. One that is full of dead or cordoned nodes may never.
    pub(super) expects_room: bool,
}

impl<'a, T: Task> Pass<'a, T> {
    /// Each rule with its index, and the node's value of its label.
    fn rules_for(
        &self,
        node: &'a Node,
    ) -> impl Iterator<Item = (&'a Budget, (usize, Option<&'a str>))> + use<'a, T> {
        let rules = self.policy().budgets.iter().enumerate();
        rules.map(|(index, rule)| (rule, (index, node.labels.get(&rule.label))))
    }

    fn group(&mut self, key: (usize, Option<&'a str>)) -> Group {
        if let Some(group) = self.budgets.groups.get(&key) {
            return *group;
        }
        let members = self.nodes_of(key);
        let mut group = Group { size: members.len(), ..Group::default() };
        for node in members {
            let service = self.service_of(node);
            group.of(service).into_iter().for_each(|count| *count += 1);
        }
        self.budgets.groups.insert(key, group);
        group
    }

    /// Work that takes no node down only shares a link.
    fn service_of(&mut self, node: &Node) -> Service {
        if self.memory.has_slot(&node.name) {
            return Service::Out;
        }
        let (inputs, is_taken) = (self.inputs, (self.inputs.is_taken)(&node.name));
        self.budgets.counts_other_jobs |= is_taken;
        match node.down_since().map(|since| since + self.policy().ignore_down_after) {
            _ if is_taken || (inputs.is_disrupted)(&node.name) => Service::Out,
            _ if !inputs.task.disrupts() => Service::Serving,
            Some(written_off) if written_off > self.now() => {
                self.budgets.relief = self.budgets.relief.into_iter().chain([written_off]).min();
                Service::Out
            }
            Some(_) => Service::WrittenOff,
            None if node.departing || inputs.task.is_held(node) => Service::Out,
            None if node.unschedulable => Service::Cordoned,
            None => Service::Serving,
        }
    }

    /// Whether each of its groups stays within its limits with this node at work, as it may be already.
    pub(super) fn has_room_for(&mut self, node: &'a Node) -> bool {
        let disrupts = self.inputs.task.disrupts();
        // Work on a cordoned node takes nothing more out of service, so only other work limits it.
        let is_cordoned = disrupts && node.unschedulable;
        for (rule, key) in self.rules_for(node) {
            let (group, more) =
                (self.group(key), usize::from(self.service_of(node) != Service::Out));
            let out = group.out + more + if is_cordoned { 0 } else { group.cordoned };
            let serving = group.serving.saturating_sub(more);
            let is_over = rule.most.is_some_and(|most| out > most.rounded_down(group.size).max(1));
            if is_over || disrupts && !is_cordoned && serving < least(rule, group.size) {
                self.budgets.full.insert((&rule.label, key.1));
                self.budgets.expects_room |= group.out > 0;
                return false;
            }
        }
        true
    }

    /// The label of a group that could not spare this node even if all its others were in service.
    pub(super) fn too_small_for(&mut self, node: &'a Node) -> Option<&'a str> {
        let applies = self.inputs.task.disrupts() && !node.unschedulable;
        let mut rules = self.rules_for(node).filter(|(rule, _)| applies && rule.least.is_some());
        rules.find_map(|(rule, key)| {
            let size = self.positions_of(key).len();
            (1..=least(rule, size)).contains(&size).then_some(rule.label.as_str())
        })
    }

    /// For a node that is about to get a slot.
    pub(super) fn count_as_out(&mut self, node: &'a Node) {
        let before = self.service_of(node);
        self.shift(node, before, Service::Out);
    }

    /// For a node that has just given up its slot.
    pub(super) fn count_as_back(&mut self, node: &'a Node) {
        let after = self.service_of(node);
        self.shift(node, Service::Out, after);
    }

    fn shift(&mut self, node: &'a Node, from: Service, to: Service) {
        for (_, key) in self.rules_for(node) {
            let Some(group) = self.budgets.groups.get_mut(&key) else { continue };
            group.of(from).into_iter().for_each(|count| *count = count.saturating_sub(1));
            group.of(to).into_iter().for_each(|count| *count += 1);
        }
    }
}

impl Budgets<'_> {
    pub(super) fn wait(&self) -> Option<Wait> {
        let name = |(label, value): &(&str, Option<&str>)| {
            value.map_or_else(|| (*label).to_owned(), |value| format!("{label}={value}"))
        };
        let (names, count) = (first_few(self.full.iter().map(name)), self.full.len());
        (count > 0).then_some(Wait::Budget { names, count })
    }

    pub(super) fn next_relief(&self) -> Option<Timestamp> {
        self.relief.filter(|_| !self.full.is_empty())
    }
}
