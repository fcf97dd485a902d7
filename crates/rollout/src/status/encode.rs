//! Writes a status with as much detail as fits in the job.

use std::cmp::Reverse;
use std::collections::HashMap;

use jiff::Timestamp;
use nodeward_api::{Item, Reason};
use nodeward_core::task::{JobState, JobStatus, NodeState, NodeStatus, NodeTask, Outcome};
use nodeward_core::text;
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};

use super::{
    ActionEntry, ImageEntry, NOT_STARTED, NodeEntry, OlderEntry, OlderImage, OlderNode, Stored,
    TIMED_OUT,
};
use crate::render;
use crate::shape::{Layout, Shape};

/// etcd's limit for a request, less a margin for managed fields, our annotation and the job's reason.
const LARGEST_OBJECT: usize = 1536 * 1024 - 24 * 1024;
const BRIEF_REASON: usize = 200;
const MOST_CAUSES: usize = 10;
/// A larger job lists only its failed and running nodes.
const MOST_LISTED: usize = 10_000;

/// How much a job's status may take, and in which form.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Room {
    shape: Shape,
    has_newer_shape: bool,
    beside_status: usize,
    /// How often the server has refused what we thought would fit.
    halvings: u32,
}

impl Room {
    /// For a job whose spec and metadata take so many bytes.
    pub(crate) fn new(shape: Shape, has_newer_shape: bool, beside_status: usize) -> Self {
        Self { shape, has_newer_shape, beside_status, halvings: 0 }
    }

    fn bytes(&self) -> usize {
        LARGEST_OBJECT.saturating_sub(self.beside_status) >> self.halvings
    }

    /// For a server with a lower limit than etcd's default.
    pub(crate) fn halved(self, halvings: u32) -> Self {
        Self { halvings: halvings.min(8), ..self }
    }
}

/// From most to least.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
enum Detail {
    Full,
    /// Only for the nodes that run or went wrong.
    OfTrouble,
    /// Those have a short reason, and no more.
    Brief,
    /// Name and phase. The job's reason groups the nodes' reasons.
    Bare,
}

impl Detail {
    /// How much this node keeps when the status is at this level.
    fn of(self, node: &NodeStatus) -> Self {
        let is_calm = matches!(
            node.state,
            NodeState::Pending | NodeState::Ended(Outcome::Succeeded | Outcome::Unchanged)
        );
        if is_calm && self != Self::Full { Self::Bare } else { self }
    }
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Encoded {
    #[serde(flatten)]
    job: Stored,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    node_status: Vec<Box<RawValue>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    status: Vec<Box<RawValue>>,
}

impl Encoded {
    pub(crate) fn reason(&self) -> &str {
        &self.job.reason
    }
}

/// `reason` renders the job's reason with some more parts. `record` is where all nodes are.
pub(crate) fn encode(
    status: &JobStatus,
    record: &str,
    room: &Room,
    reason: impl Fn(&[String]) -> String,
) -> Encoded {
    let nodes = status.nodes();
    let levels = [Detail::Full, Detail::OfTrouble, Detail::Brief, Detail::Bare];
    let whole = levels.into_iter().filter(|_| nodes.len() <= MOST_LISTED).find_map(|detail| {
        let more = || if detail == Detail::Bare { causes(status) } else { Vec::new() };
        list(nodes.iter(), detail, room).ok().map(|listed| (listed, more()))
    });
    let (listed, more) = whole.unwrap_or_else(|| {
        let failed = nodes.iter().filter(|node| node.outcome().is_some_and(Outcome::is_failure));
        let chosen = status.running().map(|position| &nodes[position]).chain(failed);
        let rest = format!(
            "only the running and failed nodes that fit are listed here, and all are in the \
             NodeRollout {record}, which `kubectl nodeward status` reads"
        );
        match list(chosen.clone(), Detail::Full, room).or(list(chosen, Detail::Brief, room)) {
            Ok(listed) => (listed, vec![rest]),
            Err(listed) => (listed, [causes(status), vec![rest]].concat()),
        }
    });
    Encoded { job: Stored { reason: reason(&more), ..job_fields(status, room) }, ..listed }
}

/// The error holds those that fit.
#[expect(clippy::result_large_err, reason = "both sides are the same type")]
fn list<'a>(
    nodes: impl Iterator<Item = &'a NodeStatus>,
    detail: Detail,
    room: &Room,
) -> Result<Encoded, Encoded> {
    let (mut encoded, mut bytes) = (Encoded::default(), 0);
    for node in nodes {
        let entries = entries(node, detail, room);
        bytes += size(&entries);
        if bytes > room.bytes() {
            return Err(encoded);
        }
        let [newer, older] = entries;
        encoded.node_status.extend(newer);
        encoded.status.extend(older);
    }
    Ok(encoded)
}

fn size(entries: &[Option<Box<RawValue>>; 2]) -> usize {
    entries.iter().flatten().map(|entry| entry.get().len() + ",".len()).sum()
}

fn job_fields(status: &JobStatus, room: &Room) -> Stored {
    let (shape, nodes) = (&room.shape, status.nodes());
    if shape.layout == Layout::Phases {
        return Stored { phase: status.state().phase().to_owned(), ..Stored::default() };
    }
    let event_of = |wanted: fn(Outcome) -> bool| {
        nodes
            .iter()
            .find(|node| node.outcome().is_some_and(wanted))
            .map(|node| node_event(node, shape))
    };
    let (state, event, action) = match status.state() {
        JobState::New => ("", NOT_STARTED, ""),
        JobState::Completed => (
            "Successful",
            event_of(|outcome| outcome == Outcome::Succeeded).unwrap_or(NOT_STARTED),
            "Success",
        ),
        JobState::Failed => {
            ("Failed", event_of(Outcome::is_failure).unwrap_or(NOT_STARTED), "Failure")
        }
        state @ (JobState::Running | JobState::Halted) => {
            let complete =
                shape.stages.iter().take_while(|stage| shape.is_stage_complete(status, **stage));
            let running = nodes.iter().find(|node| node.state == NodeState::Running);
            (
                running.map_or(shape.stages[0].state, |node| stage_under_way(node, shape)),
                complete
                    .filter(|stage| {
                        nodes.iter().any(|node| node.has_reached(**stage, shape.stages))
                    })
                    .last()
                    .map_or(NOT_STARTED, |stage| stage.event),
                if state == JobState::Halted { "Failure" } else { "Success" },
            )
        }
    };
    Stored {
        phase: if room.has_newer_shape { status.state().phase() } else { "" }.to_owned(),
        state: state.to_owned(),
        event: event.to_owned(),
        action: action.to_owned(),
        time: seconds(status.time()),
        ..Stored::default()
    }
}

/// The node's entries for `nodeStatus` and for `status`, with only the fields that the version holds.
fn entries(node: &NodeStatus, detail: Detail, room: &Room) -> [Option<Box<RawValue>>; 2] {
    let detail = detail.of(node);
    let is_whole = detail < Detail::Brief;
    let older = older_node(node, detail, &room.shape);
    let mut newer = NodeEntry {
        node_name: node.name.clone(),
        reason: older.reason.clone(),
        ..NodeEntry::default()
    };
    if room.has_newer_shape {
        node.state.phase().clone_into(&mut newer.phase);
        if is_whole {
            newer.action_flow = action_flow(node);
        }
    }
    let items = if is_whole { &node.items[..] } else { &[] };
    match (room.shape.layout, room.has_newer_shape) {
        (Layout::Versions, true) => {
            if is_whole {
                newer.historic_version.clone_from(&node.historic_version);
                newer.current_version.clone_from(&node.current_version);
            }
            [raw(&NodeEntry { state: older.state, event: older.event, ..newer }), None]
        }
        (Layout::Phases, _) => [raw(&newer), None],
        (Layout::Versions, false) => [raw(&older), None],
        (Layout::Images, has_newer_shape) => {
            newer.image_status = items.iter().map(newer_image).collect();
            let older = OlderEntry {
                node_status: older,
                image_status: items.iter().map(older_image).collect(),
            };
            [if has_newer_shape { raw(&newer) } else { None }, raw(&older)]
        }
    }
}

fn older_node(node: &NodeStatus, detail: Detail, shape: &Shape) -> OlderNode {
    let (state, action) = match node.state {
        NodeState::Pending => ("", ""),
        NodeState::Running => (stage_under_way(node, shape), "Success"),
        NodeState::Ended(Outcome::Succeeded | Outcome::Unchanged) => ("Successful", "Success"),
        NodeState::Ended(Outcome::Failed | Outcome::Refused | Outcome::TimedOut) => {
            ("Failed", "Failure")
        }
        NodeState::Ended(Outcome::Absent) => ("Unknown", ""),
    };
    let bare = OlderNode {
        node_name: node.name.clone(),
        state: state.to_owned(),
        event: node_event(node, shape).to_owned(),
        ..OlderNode::default()
    };
    match detail {
        Detail::Full | Detail::OfTrouble => OlderNode {
            action: action.to_owned(),
            reason: render::reason(&node.reason),
            time: seconds(node.time),
            ..bare
        },
        Detail::Brief => {
            OlderNode { reason: text::clip(&render::reason(&node.reason), BRIEF_REASON), ..bare }
        }
        Detail::Bare => bare,
    }
}

fn node_event(node: &NodeStatus, shape: &Shape) -> &'static str {
    let last = node.actions.last().map(|action| action.stage.event);
    match node.state {
        NodeState::Pending => "",
        NodeState::Running => last.unwrap_or(NOT_STARTED),
        NodeState::Ended(Outcome::Succeeded | Outcome::Failed) => {
            last.unwrap_or(shape.stages[0].event)
        }
        NodeState::Ended(Outcome::TimedOut) => TIMED_OUT,
        NodeState::Ended(Outcome::Unchanged | Outcome::Refused | Outcome::Absent) => NOT_STARTED,
    }
}

fn stage_under_way(node: &NodeStatus, shape: &Shape) -> &'static str {
    let next = shape.stages.iter().find(|stage| !node.has_reached(**stage, shape.stages));
    next.or(shape.stages.last()).map_or(NOT_STARTED, |stage| stage.state)
}

fn action_flow(node: &NodeStatus) -> Vec<ActionEntry> {
    let entries = node.actions.iter().map(|action| ActionEntry {
        action: action.stage.action.to_owned(),
        status: if action.failure.is_none() { "True" } else { "False" }.to_owned(),
        reason: action.failure.clone().unwrap_or_default(),
        time: seconds(action.time),
    });
    entries.collect()
}

fn newer_image(Item { name, failure }: &Item) -> ImageEntry {
    let status = if failure.is_none() { "True" } else { "False" }.to_owned();
    ImageEntry { image: name.clone(), status, reason: failure.clone().unwrap_or_default() }
}

fn older_image(Item { name, failure }: &Item) -> OlderImage {
    let state = if failure.is_none() { "Successful" } else { "Failed" }.to_owned();
    OlderImage { image: name.clone(), state, reason: failure.clone().unwrap_or_default() }
}

/// The commonest reasons of the nodes that failed, each with its count.
fn causes(status: &JobStatus) -> Vec<String> {
    let mut by_reason = HashMap::<&Reason, usize>::new();
    for node in status.nodes() {
        if node.outcome().is_some_and(Outcome::is_failure) && !node.reason.is_empty() {
            *by_reason.entry(&node.reason).or_default() += 1;
        }
    }
    let mut by_text = HashMap::<String, usize>::new();
    for (reason, nodes) in by_reason {
        let text = text::clip(&render::reason(reason), 2 * BRIEF_REASON);
        *by_text.entry(text.replace(render::SEPARATOR, ", ")).or_default() += nodes;
    }
    let mut groups: Vec<_> =
        by_text.into_iter().map(|(text, nodes)| (Reverse(nodes), text)).collect();
    groups.sort();
    let rest: usize = groups.drain(MOST_CAUSES.min(groups.len())..).map(|(nodes, _)| nodes.0).sum();
    groups.extend((rest > 0).then(|| (Reverse(rest), "other causes".to_owned())));
    groups.iter().map(|(nodes, text)| format!("{}: {text}", text::count(nodes.0, "node"))).collect()
}

fn seconds(time: Option<Timestamp>) -> String {
    time.map(|time| format!("{time:.0}")).unwrap_or_default()
}

fn raw(entry: &impl Serialize) -> Option<Box<RawValue>> {
    to_raw_value(entry).ok()
}
