//! Topology budgets: how many nodes of one site may be out at once, and how many must stay in.

use std::collections::{BTreeSet, HashMap, HashSet};

use jiff::Timestamp;
use nodeward_api::Wait;
use nodeward_core::Node;

use super::{Inputs, Memory, first_few};
use crate::policy::Budget;
use crate::{Policy, Task};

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

    fn least(self, rule: &Budget) -> usize {
        rule.least.map_or(0, |least| least.rounded_down(self.size))
    }
}

#[derive(Default)]
pub(super) struct Budgets<'a> {
    /// Each rule with its groups, by label value. The nodes without the label are under `None`.
    rules: Vec<(&'a Budget, HashMap<Option<&'a str>, Group>)>,
    disrupts: bool,
    /// The nodes that count as [`Service::Out`].
    out: HashSet<&'a str>,
    /// The groups that have kept a node waiting.
    full: BTreeSet<(&'a str, Option<&'a str>)>,
    /// When the next node that is down stops counting.
    relief: Option<Timestamp>,
    /// Whether any node is out for another job of this kind.
    pub(super) counts_other_jobs: bool,
}

impl<'a> Budgets<'a> {
    pub(super) fn count<T: Task>(inputs: &Inputs<'a, T>, memory: &Memory) -> Self {
        let mut budgets = Self { disrupts: inputs.task.disrupts(), ..Self::default() };
        let Some(policy) = inputs.policy.filter(|policy| !policy.budgets.is_empty()) else {
            return budgets;
        };
        budgets.rules = policy.budgets.iter().map(|rule| (rule, HashMap::new())).collect();
        for node in inputs.world.fleet.values() {
            let service = if memory.has_slot(&node.name) {
                Service::Out
            } else {
                budgets.service_of(node, inputs, policy)
            };
            if service == Service::Out {
                budgets.out.insert(&node.name);
            }
            for (rule, groups) in &mut budgets.rules {
                let value = node.labels.get(&rule.label);
                // Otherwise every cloud node would share a group with the edge nodes that lack the label.
                if value.is_some() || inputs.world.fence.admits(node) {
                    let group = groups.entry(value).or_default();
                    group.size += 1;
                    group.of(service).into_iter().for_each(|count| *count += 1);
                }
            }
        }
        budgets
    }

    /// For a node on which this job is not at work. Work that takes no node down only shares a link.
    fn service_of<T: Task>(&mut self, node: &Node, inputs: &Inputs<T>, policy: &Policy) -> Service {
        let is_taken = (inputs.is_taken)(&node.name);
        self.counts_other_jobs |= is_taken;
        let written_off = node.down_since().map(|since| since + policy.ignore_down_after);
        match written_off {
            _ if is_taken || (inputs.is_disrupted)(&node.name) => Service::Out,
            _ if !self.disrupts => Service::Serving,
            Some(time) if time > inputs.world.now => {
                self.relief = Some(self.relief.map_or(time, |earlier| earlier.min(time)));
                Service::Out
            }
            Some(_) => Service::WrittenOff,
            None if node.departing || inputs.task.is_held(node) => Service::Out,
            None => self.service_at_rest(node),
        }
    }

    fn service_at_rest(&self, node: &Node) -> Service {
        if self.disrupts && node.unschedulable { Service::Cordoned } else { Service::Serving }
    }

    /// The first group that would be beyond its limits with this node at work, as it may be already.
    fn exceeded_by(&self, node: &'a Node) -> Option<(&'a str, Option<&'a str>)> {
        let is_out = self.out.contains(node.name.as_str());
        // Work on a cordoned node takes nothing more out of service, so only other work limits it.
        let is_cordoned = self.service_at_rest(node) == Service::Cordoned;
        self.rules.iter().find_map(|(rule, groups)| {
            let value = node.labels.get(&rule.label);
            let group = groups.get(&value)?;
            let out =
                group.out + usize::from(!is_out) + if is_cordoned { 0 } else { group.cordoned };
            let serving = group.serving.saturating_sub(usize::from(!is_out));
            let is_over = rule.most.is_some_and(|most| out > most.rounded_down(group.size).max(1));
            let is_under = self.disrupts && !is_cordoned && serving < group.least(rule);
            (is_over || is_under).then_some((rule.label.as_str(), value))
        })
    }

    pub(super) fn has_room_for(&mut self, node: &'a Node) -> bool {
        let full = self.exceeded_by(node);
        self.full.extend(full);
        full.is_none()
    }

    /// The label of a group that could not spare this node even if all its others were in service.
    pub(super) fn too_small_for(&self, node: &Node) -> Option<&'a str> {
        self.rules.iter().find_map(|(rule, groups)| {
            let group = groups.get(&node.labels.get(&rule.label))?;
            (!node.unschedulable && group.size <= group.least(rule)).then_some(rule.label.as_str())
        })
    }

    pub(super) fn take(&mut self, node: &'a Node) {
        if self.out.insert(&node.name) {
            self.shift(node, self.service_at_rest(node), Service::Out);
        }
    }

    /// For a Ready node that gives up its slot.
    pub(super) fn give_back(&mut self, node: &'a Node) {
        if self.out.remove(node.name.as_str()) {
            self.shift(node, Service::Out, self.service_at_rest(node));
        }
    }

    fn shift(&mut self, node: &'a Node, from: Service, to: Service) {
        for (rule, groups) in &mut self.rules {
            let group = groups.entry(node.labels.get(&rule.label)).or_default();
            group.of(from).into_iter().for_each(|count| *count = count.saturating_sub(1));
            group.of(to).into_iter().for_each(|count| *count += 1);
        }
    }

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
