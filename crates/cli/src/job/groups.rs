//! Nodes gathered by what happened to them, so that one cause reads as one entry.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};

use jiff::Timestamp;
use nodeward_api::Cause;
use nodeward_core::task::{NodeState, NodeStatus, Outcome};
use nodeward_core::text;
use nodeward_rollout::render;
use serde::Serialize;

use crate::row;
use crate::show::{Cell, Tone};

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Group {
    pub(crate) state: &'static str,
    /// That of the first node. The others' may differ in names, addresses, times and log lines.
    pub(crate) reason: String,
    pub(crate) nodes: Vec<String>,
}

/// In the order of what needs a look most.
const STATES: [(&str, Tone); 10] = [
    ("failed", Tone::Bad),
    ("timed out", Tone::Bad),
    ("refused", Tone::Bad),
    ("stalled", Tone::Doubtful),
    ("offline", Tone::Doubtful),
    ("waiting", Tone::Doubtful),
    ("running", Tone::Plain),
    ("pending", Tone::Plain),
    ("succeeded", Tone::Good),
    ("unchanged", Tone::Good),
];

pub(crate) fn state_name(state: NodeState) -> &'static str {
    match state {
        NodeState::Pending => "pending",
        NodeState::Running => "running",
        NodeState::Ended(Outcome::Succeeded) => "succeeded",
        NodeState::Ended(Outcome::Unchanged) => "unchanged",
        NodeState::Ended(Outcome::Failed) => "failed",
        NodeState::Ended(Outcome::Refused) => "refused",
        NodeState::Ended(Outcome::TimedOut) => "timed out",
        NodeState::Ended(Outcome::Absent) => "offline",
    }
}

/// Takes each node as its state, name and reason. Within a state, the largest group comes first.
pub(crate) fn group<'a>(
    nodes: impl IntoIterator<Item = (&'static str, &'a str, String)>,
) -> Vec<Group> {
    let (mut groups, mut places) = (Vec::new(), HashMap::new());
    for (state, name, reason) in nodes {
        let place = *places.entry((state, cause(name, &reason))).or_insert_with(|| {
            groups.push(Group { state, reason, nodes: Vec::new() });
            groups.len() - 1
        });
        groups[place].nodes.push(name.to_owned());
    }
    groups.sort_by_key(|group| (group.rank(), usize::MAX - group.nodes.len()));
    groups
}

pub(crate) fn group_statuses<'a>(nodes: impl IntoIterator<Item = &'a NodeStatus>) -> Vec<Group> {
    let state = |node: &NodeStatus| match node.reason.cause {
        Some(Cause::Stalled { .. }) => "stalled",
        _ => state_name(node.state),
    };
    group(nodes.into_iter().map(|node| (state(node), node.name.as_str(), reason_of(node))))
}

pub(crate) fn reason_of(node: &NodeStatus) -> String {
    if !node.reason.is_empty() {
        return render::reason(&node.reason);
    }
    let last = &node.findings().last_failure;
    let retry =
        (!last.is_empty()).then(|| format!("its last try failed: {}", render::reason(last)));
    // Upstream's controller leaves the node's own reason empty, and puts it in the failed action.
    let failed_action = || node.actions.iter().find_map(|action| action.failure.clone());
    retry.or_else(failed_action).unwrap_or_default()
}

/// A reason's first line and, if a log follows, the last line of that.
pub(crate) fn in_one_line(reason: &str) -> String {
    let mut lines = reason.lines();
    [lines.next(), lines.next_back()].into_iter().flatten().collect::<Vec<_>>().join(" ")
}

/// A reason's first line, without what differs from node to node. The lines after it are a log.
pub(crate) fn cause(node: &str, reason: &str) -> String {
    let line = reason.lines().next().unwrap_or_default().replace("->", " ");
    let is_particular = |word: &str| {
        let word = word.trim_matches(|character: char| "\"'(),:;.".contains(character));
        word == node
            || word.parse::<SocketAddr>().is_ok()
            || word.parse::<IpAddr>().is_ok()
            || word.parse::<Timestamp>().is_ok()
    };
    line.split(' ').filter(|word| !is_particular(word)).collect::<Vec<_>>().join(" ")
}

impl Group {
    fn rank(&self) -> Option<usize> {
        STATES.iter().position(|(state, _)| *state == self.state)
    }

    pub(crate) fn tone(&self) -> Tone {
        self.rank().map_or(Tone::Plain, |rank| STATES[rank].1)
    }

    /// The state, the count, and the reason with the nodes under it.
    pub(crate) fn rows(&self, most: usize) -> Vec<Vec<Cell>> {
        let (state, names) =
            (self.tone().on(self.state), Tone::Faint.on(text::some_of(&self.nodes, most)));
        if self.reason.is_empty() {
            return vec![row![state, self.nodes.len(), names]];
        }
        vec![row![state, self.nodes.len(), &self.reason], row!["", "", names]]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sizes(reasons: &[&str]) -> Vec<usize> {
        let nodes = ["a", "b", "c"].into_iter().zip(reasons);
        group(nodes.map(|(name, reason)| ("failed", name, (*reason).to_owned())))
            .iter()
            .map(|group| group.nodes.len())
            .collect()
    }

    #[test]
    fn names_addresses_times_and_logs_do_not_split_a_cause() {
        let first = "node \"b\": read tcp 10.0.0.1:40001->10.9.9.9:443: reset since 2030-01-01T00:00:01Z\npid 17";
        let second = "node \"c\": read tcp [fd00::2]:5002->10.9.9.8:443: reset since 2030-01-01T00:00:07Z\npid 99";
        assert_eq!(sizes(&["other", first, second]), [2, 1]);
    }

    #[test]
    fn other_numbers_do() {
        assert_eq!(
            sizes(&["app:1: status 401", "app:2: status 401", "app:1: status 404"]),
            [1, 1, 1]
        );
    }
}
