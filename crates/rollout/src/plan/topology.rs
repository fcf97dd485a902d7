//! The fleet's nodes, grouped by the topology labels. The groups outlast a pass, so that a pass reads
//! the labels only of the nodes that have changed.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::{Arc, Weak};

use nodeward_core::{Fence, Fleet, Node};

use super::Pass;
use crate::Task;
use crate::policy::Budget;

/// A node is known by its position in the fleet.
#[derive(Debug, Default)]
pub(super) struct Topology {
    /// Each node as it was last seen, with a hash of its labels.
    seen: Vec<(Weak<Node>, u64)>,
    /// One for each budget.
    groupings: Vec<Grouping>,
}

#[derive(Debug, Default)]
struct Grouping {
    label: String,
    by_value: HashMap<String, Vec<usize>>,
    unlabelled: Vec<usize>,
}

fn hash_of_labels(node: &Node) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(&node.labels)
}

impl Topology {
    /// Brings the groups up to date, and gives the nodes by position.
    fn refresh<'a>(
        &mut self,
        budgets: &[Budget],
        fleet: &'a Fleet,
        fence: &Fence,
    ) -> Vec<&'a Node> {
        let nodes: Vec<_> = fleet.values().collect();
        let labels = budgets.iter().map(|budget| &budget.label);
        let is_current = self.groupings.iter().map(|it| &it.label).eq(labels.clone())
            && self.seen.len() == nodes.len()
            && self.seen.iter_mut().zip(&nodes).all(|((seen, hash), node)| {
                seen.as_ptr() == Arc::as_ptr(node) || {
                    *seen = Arc::downgrade(node);
                    *hash == hash_of_labels(node)
                }
            });
        if !is_current {
            self.seen = nodes.iter().map(|it| (Arc::downgrade(it), hash_of_labels(it))).collect();
            self.groupings = labels.map(|label| Grouping::of(label, &nodes, fence)).collect();
        }
        nodes.into_iter().map(AsRef::as_ref).collect()
    }

    /// The nodes that have the label of the budget with this index.
    pub(super) fn labelled(&self, budget: usize) -> impl Iterator<Item = usize> + Clone {
        self.groupings[budget].by_value.values().flatten().copied()
    }

    fn group(&self, budget: usize, value: Option<&str>) -> &[usize] {
        let Grouping { by_value, unlabelled, .. } = &self.groupings[budget];
        value.map_or(Some(unlabelled), |value| by_value.get(value)).map_or(&[], Vec::as_slice)
    }
}

impl<'a, T: Task> Pass<'a, T> {
    /// A group is known by the index of its budget, and the value of that budget's label.
    pub(super) fn positions_of(&mut self, (budget, value): (usize, Option<&str>)) -> &[usize] {
        if self.nodes.is_empty() {
            let (world, budgets) = (self.inputs.world, &self.policy().budgets);
            self.nodes = self.memory.topology.refresh(budgets, world.fleet, world.fence);
        }
        self.memory.topology.group(budget, value)
    }

    pub(super) fn nodes_of(&mut self, group: (usize, Option<&str>)) -> Vec<&'a Node> {
        let positions = self.positions_of(group).to_vec();
        positions.into_iter().map(|position| self.nodes[position]).collect()
    }
}

impl Grouping {
    fn of(label: &str, nodes: &[&Arc<Node>], fence: &Fence) -> Self {
        let mut grouping = Self { label: label.to_owned(), ..Self::default() };
        for (position, node) in nodes.iter().enumerate() {
            match node.labels.get(label) {
                Some(value) => {
                    grouping.by_value.entry(value.to_owned()).or_default().push(position);
                }
                // Otherwise every cloud node would share a group with the edge nodes that lack the label.
                None => grouping.unlabelled.extend(fence.admits(node).then_some(position)),
            }
        }
        grouping
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn groups_follow_nodes_that_are_relabelled_added_or_removed() {
        let budgets =
            [Budget { label: "site".into(), most: None, least: None, seeds_first: false }];
        let (mut topology, fence) = (Topology::default(), "".parse().unwrap());
        let mut in_north = |nodes: &[(&str, &str)]| {
            let node = |(name, site): &(&str, &str)| -> Node {
                let node = json!({"metadata": {"name": name, "labels": {"site": site}}});
                serde_json::from_value(node).unwrap()
            };
            let fleet: Fleet = nodes.iter().map(node).collect();
            let nodes = topology.refresh(&budgets, &fleet, &fence);
            let group = topology.group(0, Some("north")).iter();
            group.map(|position| nodes[*position].name.as_str()).collect::<String>()
        };
        assert_eq!(in_north(&[("a", "north"), ("b", "south")]), "a");
        assert_eq!(in_north(&[("a", "north"), ("b", "north")]), "ab");
        assert_eq!(in_north(&[("b", "north"), ("c", "north")]), "bc");
        assert_eq!(in_north(&[("c", "north")]), "c");
    }
}
