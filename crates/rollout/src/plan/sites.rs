//! Tells a node that is down by itself from one whose whole site is dark.

use std::collections::{HashMap, HashSet};

use nodeward_core::{Fleet, Node};

use crate::Policy;

/// However much of the fleet is dark, no more than one node in this many passes for ordinary.
const MOST_ORDINARY: usize = 5;

/// What the fleet says about some changed nodes that are down.
#[derive(Default)]
pub(super) struct Darkness<'a> {
    /// Those of them whose neighbours are all down too.
    dark: HashSet<&'a str>,
    /// The nodes of all other sites, and how many of them are down.
    others: usize,
    others_down: usize,
}

impl<'a> Darkness<'a> {
    /// A site is the nodes that share all the topology labels.
    pub(super) fn of(down: &[&'a Node], policy: &Policy, fleet: &'a Fleet) -> Self {
        let mut darkness = Self::default();
        let Some((first, rest)) = policy.budgets.split_first().filter(|_| !down.is_empty()) else {
            return darkness;
        };
        let values = down.iter().filter_map(|node| node.labels.get(&first.label));
        let mut groups: HashMap<_, Vec<&Node>> = values.map(|value| (value, Vec::new())).collect();
        for node in fleet.values() {
            let Some(value) = node.labels.get(&first.label) else { continue };
            darkness.others += 1;
            darkness.others_down += usize::from(!node.is_ready());
            groups.get_mut(value).into_iter().for_each(|group| group.push(node));
        }
        let mut in_dark_sites = HashSet::new();
        for node in down {
            let group = node.labels.get(&first.label).and_then(|value| groups.get(value));
            let is_neighbour = |other: &&&Node| {
                rest.iter()
                    .all(|rule| other.labels.get(&rule.label) == node.labels.get(&rule.label))
                    && !was_long_dead(other, node, policy)
            };
            let site: Vec<_> = group.into_iter().flatten().filter(is_neighbour).collect();
            if site.len() > 1 && !site.iter().any(|other| other.is_ready()) {
                darkness.dark.insert(&node.name);
                in_dark_sites.extend(site.iter().map(|other| &other.name));
            }
        }
        darkness.others -= in_dark_sites.len();
        darkness.others_down -= in_dark_sites.len();
        darkness
    }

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
