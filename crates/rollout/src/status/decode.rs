//! Reads a status that we wrote, that upstream wrote, or that a write through v1alpha1 has cut down.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use nodeward_api::{Counts, Item};
use nodeward_core::Lenient;
use nodeward_core::task::{Action, JobState, JobStatus, NodeState, NodeStatus, Outcome, Tally};
use serde_json::value::RawValue;

use super::{ImageEntry, NOT_STARTED, NodeEntry, OlderEntry, Stored, TIMED_OUT};
use crate::shape::Shape;

/// What is kept of a job's status.
#[derive(Clone, Debug, Default)]
pub(crate) struct Summary {
    pub(crate) state: JobState,
    /// Of the nodes that it lists.
    pub(crate) counts: Counts,
    pub(crate) reason: String,
    /// Of all its text, to notice a write by someone else.
    pub(crate) digest: u64,
}

/// `is_ours` says that nobody else has written it. The error completes "in its status".
pub(crate) fn summarize(status: Option<&RawValue>, is_ours: bool) -> Result<Summary, String> {
    // A job that no controller has seen has no status at all.
    let Some(status) = status else { return Ok(Summary::default()) };
    let mut stored = parse(status)?;
    let tally: Tally = take_nodes(&mut stored).iter().map(node_state).collect();
    // The status of a very large job may list none of its nodes.
    let has_nodes = tally != Tally::default()
        || is_ours && (!stored.action.is_empty() || stored.phase == "InProgress");
    Ok(Summary {
        state: state(&stored, has_nodes),
        counts: tally.counts(),
        reason: stored.reason,
        digest: BuildHasherDefault::<DefaultHasher>::default().hash_one(status.get()),
    })
}

pub(crate) fn decode(status: &RawValue, shape: &Shape) -> Result<JobStatus, String> {
    let mut stored = parse(status)?;
    let nodes: Vec<_> = take_nodes(&mut stored).into_iter().map(|it| node(it, shape)).collect();
    Ok(JobStatus::restore(state(&stored, !nodes.is_empty()), stored.time.parse().ok(), nodes))
}

fn parse(status: &RawValue) -> Result<Stored, String> {
    let stored: Lenient<Stored> =
        serde_json::from_str(status.get()).map_err(|error| error.to_string())?;
    let stored = stored.0?;
    // Upstream's newer controller writes nothing that outlives a write through v1alpha1. We always do.
    if stored.phase.is_empty() && stored.state.is_empty() && stored.event.is_empty() {
        return Err(
            "`phase` is missing, as after a write through v1alpha1, so it may have run before"
                .to_owned(),
        );
    }
    Ok(stored)
}

/// The older field first: upstream's newer controller takes a finished job with no phase for a new one.
fn state(stored: &Stored, has_nodes: bool) -> JobState {
    match (stored.state.as_str(), stored.phase.as_str()) {
        ("Successful", _) => JobState::Completed,
        ("Failed", _) | (_, "Failure") => JobState::Failed,
        (_, "Completed") => JobState::Completed,
        _ if !has_nodes => JobState::New,
        _ if stored.action == "Failure" => JobState::Halted,
        _ => JobState::Running,
    }
}

fn take_nodes(stored: &mut Stored) -> Vec<NodeEntry> {
    merge(std::mem::take(&mut stored.node_status), std::mem::take(&mut stored.status))
}

/// Joins the two lists of [`Layout::Images`](crate::Layout::Images) into one with all fields.
fn merge(newer: Vec<NodeEntry>, older: Vec<OlderEntry>) -> Vec<NodeEntry> {
    if older.is_empty() {
        return newer;
    }
    let mut newer: HashMap<_, _> =
        newer.into_iter().map(|entry| (entry.node_name.clone(), entry)).collect();
    let join = |OlderEntry { node_status: node, image_status }| {
        let image = |image: super::OlderImage| ImageEntry {
            image: image.image,
            status: if image.state == "Successful" { "True" } else { "False" }.to_owned(),
            reason: image.reason,
        };
        let rest = newer.remove(&node.node_name).unwrap_or_default();
        NodeEntry {
            node_name: node.node_name,
            state: node.state,
            event: node.event,
            action: node.action,
            reason: node.reason,
            time: node.time,
            image_status: image_status.into_iter().map(image).collect(),
            ..rest
        }
    };
    older.into_iter().map(join).collect()
}

fn node(entry: NodeEntry, shape: &Shape) -> NodeStatus {
    let mut node = NodeStatus::pending(&entry.node_name);
    (node.state, node.attempt) = (node_state(&entry), 0);
    node.time = entry.time.parse().ok();
    node.actions = actions(&entry, node.outcome() == Some(Outcome::Failed), shape);
    let item = |image: ImageEntry| Item {
        name: image.image,
        failure: (image.status != "True").then_some(image.reason),
    };
    node.items = entry.image_status.into_iter().map(item).collect();
    node.reason = entry.reason.into();
    node.historic_version = entry.historic_version;
    node.current_version = entry.current_version;
    node
}

fn node_state(entry: &NodeEntry) -> NodeState {
    NodeState::Ended(match (entry.state.as_str(), entry.event.as_str(), entry.phase.as_str()) {
        ("Successful", NOT_STARTED, _) => Outcome::Unchanged,
        ("Successful", ..) | ("", _, "Successful") => Outcome::Succeeded,
        ("Failed", NOT_STARTED, _) => Outcome::Refused,
        ("Failed", TIMED_OUT, _) | ("", _, "Unknown") => Outcome::TimedOut,
        ("Failed", ..) | ("", _, "Failure") => Outcome::Failed,
        ("Unknown", ..) => Outcome::Absent,
        ("" | NOT_STARTED, _, "" | "Pending") => return NodeState::Pending,
        _ => return NodeState::Running,
    })
}

/// With no `actionFlow`, `event` still names the last stage that ended.
fn actions(entry: &NodeEntry, has_failed: bool, shape: &Shape) -> Vec<Action> {
    if entry.action_flow.is_empty() {
        let stage = shape.stages.iter().rfind(|stage| stage.event == entry.event);
        let failure = has_failed.then(|| entry.reason.clone());
        return stage
            .map(|&stage| Action { stage, failure, time: entry.time.parse().ok() })
            .into_iter()
            .collect();
    }
    let known = entry.action_flow.iter().filter_map(|action| {
        let stage = *shape.stages.iter().find(|stage| stage.action == action.action)?;
        Some(Action {
            stage,
            failure: (action.status != "True").then(|| action.reason.clone()),
            time: action.time.parse().ok(),
        })
    });
    known.collect()
}
