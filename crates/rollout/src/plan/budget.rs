//! Topology budgets: how many nodes of one site may be out at once.

use std::collections::{BTreeSet, HashMap};

use jiff::Timestamp;
use nodeward_api::Wait;
use nodeward_core::Node;

use super::{Inputs, Memory, first_few};
use crate::Task;
use crate::policy::Budget;

#[derive(Clone, Copy, Default)]
struct Group {
    size: usize,
    out: usize,
}

impl Group {
    fn most(self, rule: &Budget) -> usize {
        rule.most.rounded_down(self.size).max(1)
    }
}

pub(super) struct Budgets<'a> {
    /// Each rule with its groups, by label value. The nodes without the label are under `None`.
    rules: Vec<(&'a Budget, HashMap<Option<&'a str>, Group>)>,
    /// The groups that have kept a node waiting.
    full: BTreeSet<(&'a str, Option<&'a str>)>,
    /// When the next node that is down stops counting.
    relief: Option<Timestamp>,
}

impl<'a> Budgets<'a> {
    pub(super) fn count<T: Task>(inputs: &Inputs<'a, T>, memory: &Memory) -> Self {
        let mut budgets = Self { rules: Vec::new(), full: BTreeSet::new(), relief: None };
        let Some(policy) = inputs.policy.filter(|policy| !policy.budgets.is_empty()) else {
            return budgets;
        };
        budgets.rules = policy.budgets.iter().map(|rule| (rule, HashMap::new())).collect();
        for node in inputs.world.fleet.values() {
            let written_off = node.down_since().map(|since| since + policy.ignore_down_after);
            let is_out_anyway = inputs.task.disrupts()
                && match written_off {
                    Some(time) if time > inputs.world.now => {
                        budgets.relief =
                            Some(budgets.relief.map_or(time, |earlier| earlier.min(time)));
                        true
                    }
                    Some(_) => false,
                    None => inputs.task.is_held(node) || (inputs.is_disrupted)(&node.name),
                };
            let is_out = is_out_anyway || memory.has_slot(&node.name);
            for (rule, groups) in &mut budgets.rules {
                let value = value_of(rule, node);
                // Otherwise every cloud node would share a group with the edge nodes that lack the label.
                if value.is_some() || inputs.world.fence.admits(node) {
                    let group = groups.entry(value).or_default();
                    group.size += 1;
                    group.out += usize::from(is_out);
                }
            }
        }
        budgets
    }

    pub(super) fn has_room_for(&mut self, node: &'a Node) -> bool {
        let full = self.rules.iter().find_map(|(rule, groups)| {
            let (value, group) = groups.get_key_value(&value_of(rule, node))?;
            (group.out >= group.most(rule)).then_some((rule.label.as_str(), *value))
        });
        self.full.extend(full);
        full.is_none()
    }

    pub(super) fn is_exceeded_at(&self, node: &Node) -> bool {
        self.rules.iter().any(|(rule, groups)| {
            groups.get(&value_of(rule, node)).is_some_and(|group| group.out > group.most(rule))
        })
    }

    pub(super) fn take(&mut self, node: &'a Node) {
        for (rule, groups) in &mut self.rules {
            groups.entry(value_of(rule, node)).or_default().out += 1;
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

fn value_of<'n>(rule: &Budget, node: &'n Node) -> Option<&'n str> {
    node.labels.get(&rule.label)
}
