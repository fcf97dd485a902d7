//! Counts the nodes that a revision selects now, by how far they are from it.

use std::collections::BTreeMap;

use nodeward_api::desired::Coverage;
use nodeward_api::{Cause, Reason};
use nodeward_core::task::{JobStatus, NodeStatus, Outcome};
use nodeward_core::{Excluded, Node};

use super::members::is_installed_anew;
use super::retry::{counts_as_failed, next_try};
use super::{Memory, World};
use crate::desired::Warmth;
use crate::{Task, Terms};

/// The selected nodes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Census {
    pub(crate) counts: Coverage,
    /// How many will not become current until a person acts.
    pub(crate) stuck: usize,
    /// One of them or, with none, one that has failed, and why.
    pub(crate) example: Option<(String, Reason)>,
    /// By older release: how many nodes it keeps from this one.
    pub(crate) kept: BTreeMap<String, usize>,
    /// How many entries of the record are of nodes that have left.
    pub(crate) left: usize,
    /// How many nodes are named or matched and can have no part, with the first of them.
    pub(crate) left_out: Option<(usize, Excluded)>,
}

/// Whether the record says that the node, as it is installed now, has the revision.
pub(crate) fn has_arrived(node: &Node, status: &NodeStatus) -> bool {
    let has_it = match status.outcome() {
        Some(Outcome::Succeeded | Outcome::Unchanged) => true,
        Some(_) => false,
        None => status.findings().was_current,
    };
    has_it && !is_installed_anew(node, status)
}

/// For each node that is selected or has left: whether it has the revision.
pub(crate) fn warmth(terms: &Terms, world: &World, status: &JobStatus) -> Warmth {
    let mut warmth: Warmth = status.nodes().iter().map(|it| (it.name.clone(), false)).collect();
    for node in terms.targets.select(world.fleet, world.fence).nodes {
        let is_warm = status.node(&node.name).is_some_and(|entry| has_arrived(&node, entry));
        warmth.insert(node.name.clone(), is_warm);
    }
    warmth
}

/// `task` is `None` if the spec gives none.
pub(crate) fn census<T: Task>(
    (task, terms): (Option<&T>, &Terms),
    world: &World,
    (status, memory): (&JobStatus, &Memory),
) -> Census {
    let selection = match task {
        Some(task) => task.validate_nodes(&terms.targets, world.fleet, world.fence),
        None => terms.targets.select(world.fleet, world.fence),
    };
    let left_out = selection.refused.first().map(|first| (selection.refused.len(), first.clone()));
    let mut census = Census { left: status.nodes().len(), left_out, ..Census::default() };
    let unknown = NodeStatus::default();
    for node in &selection.nodes {
        let entry = status.node(&node.name);
        census.left -= usize::from(entry.is_some());
        let entry = entry.unwrap_or(&unknown);
        let is_lost = task.and_then(|task| task.is_current(node)) == Some(false);
        let has_failed = entry.outcome().is_some_and(Outcome::is_failure);
        let keeper = terms.keeper_of(node).filter(|_| is_lost);
        let is_stuck = keeper.is_some()
            || is_lost && matches!(entry.reason.cause, Some(Cause::Superseded { .. }))
            || has_failed && task.is_none_or(|task| next_try(task, node, entry).is_none());
        let counts = &mut census.counts;
        counts.total += 1;
        *match () {
            () if has_arrived(node, entry) && !is_lost => &mut counts.current,
            () if memory.has_slot(&node.name) => &mut counts.updating,
            () if keeper.is_none() && counts_as_failed(entry) => &mut counts.failed,
            () if node.is_ready() => &mut counts.pending,
            () => &mut counts.offline,
        } += 1;
        if let Some(release) = keeper {
            *census.kept.entry(release.to_owned()).or_default() += 1;
        }
        if is_stuck && census.stuck == 0 || has_failed && census.example.is_none() {
            let kept = keeper.map(|it| Cause::KeptByOlder { release: it.to_owned() }.into());
            let reason = kept.unwrap_or_else(|| entry.reason.clone());
            census.example = Some((node.name.clone(), reason));
        }
        census.stuck += usize::from(is_stuck);
    }
    census
}
