//! How a status comes to be outside a pass: at a job's start, and at a forced end.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use jiff::Timestamp;
use nodeward_api::{Cause, Halt, Item};
use nodeward_core::task::{
    IllegalTransition, JobEvent, JobStatus, NodeEvent, NodeState, NodeStatus, NodeTask, Outcome,
};
use nodeward_core::{Node, Selection};

use super::members::is_installed_anew;
use super::unproven::handed_on;
use super::{Memory, World, has_arrived};
use crate::spec::MOST_NODES;
use crate::{AtNode, Policy, Progress, Record, Task};

/// Fixes a new job's nodes and their order.
pub(crate) fn begin<T: Task>(
    (task, policy): (&T, &Policy),
    selection: &Selection,
    world: &World,
    (status, memory): (&mut JobStatus, &mut Memory),
) -> Result<(), IllegalTransition> {
    let total = selection.nodes.len() + selection.refused.len();
    if total == 0 || total > MOST_NODES {
        let too_many = Halt::TooManyNodes { total, limit: MOST_NODES };
        let cause = if total == 0 { Halt::NoNodeMatches } else { too_many };
        return abandon(task, status, memory, cause, world.now);
    }
    let ordered = order(task, policy, selection, world).into_iter().map(|node| node.name.clone());
    let names = ordered.chain(selection.refused.iter().map(|node| node.name.clone())).collect();
    task.report_job(status, JobEvent::Started(names), world.now)?;
    for node in &selection.refused {
        // A selector that also matches such a node is no mistake, and must not halt the job.
        let is_left_out = node.reason.cause == Some(Cause::Unsupported);
        let outcome = if is_left_out { Outcome::Absent } else { Outcome::Refused };
        let event = NodeEvent::Ended(outcome, node.reason.clone());
        task.report_node(status, &node.name, event, world.now)?;
    }
    Ok(())
}

/// As [`begin`], for a revision: it may have no node yet, and takes over what `previous` knows.
pub(crate) fn begin_open<T: Task>(
    (task, policy): (&T, &Policy),
    (selection, previous): (&Selection, Option<&Record>),
    world: &World,
    (status, memory): (&mut JobStatus, &mut Memory),
) -> Result<(), IllegalTransition> {
    let total = selection.nodes.len();
    if total > MOST_NODES {
        let cause = Halt::TooManyNodes { total, limit: MOST_NODES };
        return abandon(task, status, memory, cause, world.now);
    }
    let names = order(task, policy, selection, world).into_iter().map(|node| node.name.clone());
    let mut names: Vec<_> = names.collect();
    if let Some(previous) = previous.filter(|_| !task.disrupts()) {
        names.extend(still_warm(policy, selection, previous, world).take(MOST_NODES - total));
    }
    task.report_job(status, JobEvent::Started(names), world.now)?;
    let Some(previous) = previous else { return Ok(()) };
    memory.findings = task.inherit(previous);
    let repeats = task.repeats(previous);
    let is_on_trial = repeats && task.disrupts() && previous.status.findings.established.is_none();
    let mut lists = HashMap::new();
    for node in &selection.nodes {
        let earlier = previous.nodes.node(&node.name).filter(|it| !is_installed_anew(node, it));
        let earlier = earlier.filter(|it| it.outcome() != Some(Outcome::Absent));
        let Some(earlier) = earlier else { continue };
        let mut entry = NodeStatus::pending(&node.name);
        if is_on_trial {
            entry.update_findings(|findings| *findings = handed_on(earlier));
        } else if !earlier.items.is_empty() || earlier.findings().was_current {
            let inherit = || Arc::<[Item]>::from(task.inherit_items(&earlier.items));
            entry.items = lists.entry(earlier.items.as_ptr()).or_insert_with(inherit).clone();
            let was_current = repeats && has_arrived(node, earlier);
            entry.update_findings(|findings| findings.was_current = was_current);
        } else {
            continue;
        }
        entry.installation = node.installation;
        task.update_node_status(status, entry, world.now)?;
    }
    Ok(())
}

/// The nodes that an edit has left out, and that have the warm label. They enter only to leave at
/// once, since the label is taken from the nodes that a record has as left.
fn still_warm<'a>(
    policy: &'a Policy,
    selection: &'a Selection,
    previous: &'a Record,
    world: &'a World,
) -> impl Iterator<Item = String> + 'a {
    let label = policy.standing().and_then(|standing| standing.warm_label.as_ref());
    let selected: HashSet<_> = selection.nodes.iter().map(|node| &node.name).collect();
    let left = previous.nodes.nodes().iter().filter(move |it| !selected.contains(&it.name));
    left.filter_map(|it| world.fleet.get(&it.name))
        .filter(move |node| label.is_some_and(|label| node.labels.contains_key(label)))
        .map(|node| node.name.clone())
}

/// Nodes with work to do come first: the canaries, then the others, each spread over sites and led by
/// one of each architecture.
fn order<'a, T: Task>(
    task: &T,
    policy: &Policy,
    selection: &'a Selection,
    world: &World,
) -> Vec<&'a Node> {
    let is_own = |node: &Node| task.disrupts() && world.own_node == Some(&node.name);
    let can_lead = |node: &&Node| node.is_ready() && !node.departing && !is_own(node);
    let (mut first, mut last): (Vec<&Node>, Vec<&Node>) =
        selection.nodes.iter().map(|node| &**node).partition(can_lead);
    last.sort_by_key(|node| is_own(node));
    if !policy.waves.is_empty() || !policy.budgets.is_empty() || policy.canaries.is_some() {
        let has_work = |node: &&Node| {
            let status = NodeStatus::pending(&node.name);
            let at = AtNode {
                has_slot: false,
                policy: Some(policy),
                ..AtNode::new(node, &[], &status, world.now)
            };
            task.observe(&at).progress == Progress::Ready
        };
        let (mut leading, idle): (Vec<_>, Vec<_>) = first.into_iter().partition(has_work);
        for budget in policy.budgets.iter().rev() {
            let mut seen = HashMap::new();
            leading.sort_by_cached_key(|node| {
                *seen
                    .entry(node.labels.get(&budget.label))
                    .and_modify(|count| *count += 1)
                    .or_insert(0_usize)
            });
        }
        let is_canary = |node: &Node| policy.canaries.as_ref().is_some_and(|it| it.selects(node));
        leading.sort_by_key(|node| !is_canary(node));
        let mut covered = HashSet::new();
        leading.sort_by_cached_key(|node| (!is_canary(node), !covered.insert(&node.architecture)));
        first = [leading, idle].concat();
    }
    [first, last].concat()
}

/// Fails a job whose nodes cannot be asked how they are.
pub(crate) fn abandon(
    task: &impl NodeTask,
    status: &mut JobStatus,
    memory: &mut Memory,
    cause: Halt,
    now: Timestamp,
) -> Result<(), IllegalTransition> {
    for (name, state) in
        status.nodes().iter().map(|node| (node.name.clone(), node.state)).collect::<Vec<_>>()
    {
        let event = match state {
            NodeState::Pending => NodeEvent::Waiting(Cause::NotStarted.into()),
            NodeState::Running => NodeEvent::Ended(Outcome::TimedOut, Cause::Interrupted.into()),
            NodeState::Ended(_) => continue,
        };
        task.report_node(status, &name, event, now)?;
    }
    task.report_job(status, JobEvent::Failed, now)?;
    memory.halt = Some(cause);
    Ok(())
}
