//! Has all nodes of an architecture end with the same bytes, although a tag can move.

use std::collections::BTreeSet;

use nodeward_core::task::{NodeEvent, Outcome};
use nodeward_core::{Node, text};

use super::Pass;
use crate::{Observation, Progress, Task};

const MOST_NAMES: usize = 3;
const LONGEST_NAME: usize = 200;

impl<T: Task> Pass<'_, T> {
    /// A node that has an old image on its disk ends first, since it downloads nothing. So the first
    /// digest gives way, once, to one that a later node has just had from the registry.
    ///
    /// Returns whether the node's result must wait until the earlier nodes are stored as reopened.
    /// They may be in other slices, and after a restart only this node's Pod would reopen them again.
    pub(super) fn learn_digests(&mut self, node: &Node, observation: &Observation) -> bool {
        if observation.digests.is_empty() {
            return false;
        }
        let has_succeeded = matches!(observation.progress, Progress::Ended(Outcome::Succeeded, _));
        // One latecomer must not send a settled fleet back to the registry.
        let is_settled = self.is_established();
        let (may_replace, architecture) = (self.is_running() && !is_settled, &node.architecture);
        let findings = &mut self.memory.findings;
        let known = findings.digests.entry(architecture.clone()).or_default();
        for digest in &observation.digests {
            let first = known.entry(digest.key.clone()).or_insert_with(|| digest.value.clone());
            if *first == digest.value || !has_succeeded {
                continue;
            }
            let replaced_by = may_replace.then(|| {
                findings
                    .replaced_by
                    .entry(architecture.clone())
                    .or_insert_with(|| node.name.clone())
            });
            if replaced_by.is_some_and(|name| *name == node.name) {
                first.clone_from(&digest.value);
                remember(&mut findings.moved, &digest.name);
            } else {
                remember(&mut findings.mixed, &digest.name);
            }
        }
        let has_replaced = findings.replaced_by.get(architecture) == Some(&node.name);
        let replaces = has_succeeded && has_replaced && !is_settled;
        if replaces && self.memory.reopened.insert(architecture.clone()) {
            self.reopen_succeeded(architecture);
        }
        replaces && !self.memory.are_attempts_stored()
    }

    fn reopen_succeeded(&mut self, architecture: &str) {
        let fleet = self.inputs.world.fleet;
        let earlier = self.status.nodes().iter().filter(|node| {
            node.outcome() == Some(Outcome::Succeeded)
                && fleet.get(&node.name).is_some_and(|node| node.architecture == architecture)
        });
        for name in earlier.map(|node| node.name.clone()).collect::<Vec<_>>() {
            self.report(&name, NodeEvent::Reopened);
        }
    }
}

fn remember(names: &mut BTreeSet<String>, name: &str) {
    if names.len() < MOST_NAMES {
        names.insert(text::clip(name, LONGEST_NAME));
    }
}
