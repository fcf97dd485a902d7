//! Tells a node that is down by itself from one whose whole site is dark.

use std::collections::HashSet;

use nodeward_core::Node;

use super::Pass;
use crate::{Policy, Task};

/// However much of the fleet is dark, no more than one node in this many passes for ordinary.
const MOST_ORDINARY: usize = 5;

/// What the fleet says about the changed nodes that are down.
#[derive(Default)]
pub(super) struct Darkness<'a> {
    /// All nodes of their sites, where none is up.
    dark: HashSet<&'a str>,
    /// The nodes of all other sites, and how many of them are down.
    others: usize,
    others_down: usize,
}

impl<'a, T: Task> Pass<'a, T> {
    /// A site is the nodes that share all the topology labels.
    pub(super) fn find_dark_sites(&mut self, down: &[&'a Node]) {
        let policy = self.policy();
        let Some((first, rest)) = policy.budgets.split_first() else { return };
        for node in down {
            let Some(value) = node.labels.get(&first.label) else { continue };
            let mut site = self.nodes_of((0, Some(value)));
            site.retain(|other| {
                rest.iter()
                    .all(|rule| other.labels.get(&rule.label) == node.labels.get(&rule.label))
                    && !was_long_dead(other, node, policy)
            });
            if site.len() > 1 && !site.iter().any(|other| other.is_ready()) {
                self.darkness.dark.extend(site.iter().map(|other| other.name.as_str()));
            }
        }
        let Darkness { dark, others, others_down } = &mut self.darkness;
        if !dark.is_empty() {
            let in_sites = self.memory.topology.labelled(0);
            let is_down = |position: &usize| !self.nodes[*position].is_ready();
            *others = in_sites.clone().count() - dark.len();
            *others_down = in_sites.filter(is_down).count() - dark.len();
        }
    }
}

impl Darkness<'_> {
    pub(super) fn is_dark(&self, node: &str) -> bool {
        self.dark.contains(node)
    }

    /// How many of so many nodes would be dark whatever their release, going by the other sites.
    pub(super) fn ordinary_among(&self, nodes: usize) -> usize {
        let expected = (nodes * self.others_down).checked_div(self.others).unwrap_or(0);
        expected.min(nodes / MOST_ORDINARY)
    }
}

/// A neighbour that died long before says nothing about the site.
fn was_long_dead(neighbour: &Node, node: &Node, policy: &Policy) -> bool {
    let times = neighbour.down_since().zip(node.down_since());
    times.is_some_and(|(died, dropped)| died + policy.ignore_down_after < dropped)
}
