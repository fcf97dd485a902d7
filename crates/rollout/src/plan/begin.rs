//! How a status comes to be outside a pass: at a job's start, from another writer, and at a forced end.

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;
use nodeward_core::task::{
    IllegalTransition, JobEvent, JobState, JobStatus, NodeEvent, NodeState, NodeStatus, NodeTask,
    Outcome,
};
use nodeward_core::{Node, Selection};

use super::reason::NOT_STARTED;
use super::{Memory, Reason, World};
use crate::{AtNode, MOST_NODES, Policy, Progress, Task};

/// Fixes a new job's nodes and their order. `fits` says whether the status has room for these names.
pub(crate) fn begin<T: Task>(
    (task, policy): (&T, &Policy),
    selection: &Selection,
    world: &World,
    fits: impl FnOnce(&[String]) -> bool,
    (status, memory): (&mut JobStatus, &mut Memory),
) -> Result<(), IllegalTransition> {
    memory.reason.set_fenced_out(selection.fenced_out.len(), world.fence);
    let count = selection.nodes.len() + selection.refused.len();
    if count == 0 || count > MOST_NODES {
        let too_many =
            format!("the job has {count} nodes, and the limit is {MOST_NODES}: split it");
        let cause = if count == 0 { "no node matches labelSelector" } else { &too_many };
        return abandon(task, status, memory, cause, world.now);
    }
    let ordered = order(task, policy, selection, world).into_iter().map(|node| node.name.clone());
    let names: Vec<_> =
        ordered.chain(selection.refused.iter().map(|node| node.name.clone())).collect();
    if !fits(&names) {
        let cause = format!(
            "the status of {count} nodes with names this long would not fit in one object: split the job"
        );
        return abandon(task, status, memory, &cause, world.now);
    }
    task.report_job(status, JobEvent::Started(names), world.now)?;
    for node in &selection.refused {
        task.report_node(
            status,
            &node.name,
            NodeEvent::Ended(Outcome::Refused, node.reason.clone()),
            world.now,
        )?;
    }
    Ok(())
}

/// Nodes with work to do come first, spread over sites and led by one of each architecture.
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
    if !policy.waves.is_empty() || !policy.budgets.is_empty() {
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
        let mut covered = HashSet::new();
        let (canaries, rest): (Vec<&Node>, Vec<_>) =
            leading.into_iter().partition(|node| covered.insert(node.architecture.clone()));
        first = [canaries, rest, idle].concat();
    }
    [first, last].concat()
}

/// Fails a job whose nodes cannot be asked how they are.
pub(crate) fn abandon(
    task: &impl NodeTask,
    status: &mut JobStatus,
    memory: &mut Memory,
    cause: &str,
    now: Timestamp,
) -> Result<(), IllegalTransition> {
    for (name, state) in
        status.nodes().iter().map(|node| (node.name.clone(), node.state)).collect::<Vec<_>>()
    {
        let event = match state {
            NodeState::Pending => NodeEvent::Waiting(NOT_STARTED.to_owned()),
            NodeState::Running => NodeEvent::Ended(
                Outcome::TimedOut,
                "the job failed before the node had a result".to_owned(),
            ),
            NodeState::Ended(_) => continue,
        };
        task.report_node(status, &name, event, now)?;
        memory.note_change(&name, status.revision());
    }
    task.report_job(status, JobEvent::Failed, now)?;
    memory.reason.set_cause(cause);
    status.set_reason(memory.reason.compose(status.tally(), None, &[], &memory.findings, &[]));
    Ok(())
}

/// Takes over results and a halt that a former leader stored late: it may have deleted their Pods.
pub(crate) fn adopt(
    task: &impl NodeTask,
    stored: &JobStatus,
    status: &mut JobStatus,
    memory: &mut Memory,
    now: Timestamp,
) -> Result<(), IllegalTransition> {
    for theirs in stored.nodes().iter().filter(|node| node.outcome().is_some()) {
        if status.node(&theirs.name).is_some_and(|ours| ours.outcome().is_none()) {
            task.update_node_status(status, theirs.clone(), now)?;
            memory.forget(&theirs.name);
            memory.canaries.end_trial(&theirs.name);
            memory.disks.stop_work(&theirs.name);
            if theirs.outcome() == Some(Outcome::Succeeded) {
                memory.inherited.push((theirs.name.clone(), now));
            }
            if !memory.started.contains(&theirs.name) {
                memory.started.push(theirs.name.clone());
            }
        }
    }
    if (stored.state(), status.state()) == (JobState::Halted, JobState::Running) {
        memory.reason.set_cause(Reason::recover(stored).cause());
        task.report_job(status, JobEvent::Halted, now)?;
    }
    Ok(())
}
