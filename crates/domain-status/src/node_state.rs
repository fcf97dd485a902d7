//! Whether a Node takes a Domain's work, and why not. Kuscia's status says only whether it is Ready.

use std::fmt;

use nodeward_core::Node;

/// Kuscia's agent puts this taint on every node. It is the only one that Kuscia's Pods tolerate.
const AGENT_TAINT: &str = "kuscia.secretflow/agent";

/// Whether a Node takes work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum NodeState {
    /// It is online, and takes work.
    Ready,
    /// It is online, but a cordon, a taint or a condition such as `DiskPressure` keeps Pods away.
    Unschedulable,
    /// It reports a fault.
    NotReady,
    /// It has stopped reporting, or never has.
    Unknown,
}

impl NodeState {
    pub(crate) const ALL: [Self; 4] =
        [Self::Ready, Self::Unschedulable, Self::NotReady, Self::Unknown];

    pub(crate) fn of(node: &Node) -> Self {
        match node.ready.as_ref().map(|ready| ready.status.as_str()) {
            Some("True") if barriers(node).is_empty() => Self::Ready,
            Some("True") => Self::Unschedulable,
            Some("False") => Self::NotReady,
            _ => Self::Unknown,
        }
    }

    pub(crate) fn label(self) -> &'static str {
        match self {
            Self::Ready => "ready",
            Self::Unschedulable => "unschedulable",
            Self::NotReady => "not_ready",
            Self::Unknown => "unknown",
        }
    }
}

impl fmt::Display for NodeState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// What keeps Pods off a Ready node, or else the reason of its `Ready` condition.
pub(crate) fn cause(node: &Node) -> String {
    match NodeState::of(node) {
        NodeState::Unschedulable => barriers(node).join(", "),
        _ => node.ready.as_ref().map(|ready| ready.reason.clone()).unwrap_or_default(),
    }
}

fn barriers(node: &Node) -> Vec<String> {
    let marks = [(node.unschedulable, "cordoned"), (node.departing, "being removed")];
    let marks = marks.into_iter().filter_map(|(is_set, mark)| is_set.then_some(mark));
    let taints = node
        .taints
        .iter()
        .filter(|taint| (taint.key.as_str(), taint.effect.as_str()) != (AGENT_TAINT, "NoSchedule"));
    let plain = node.pressures.iter().copied().chain(marks).map(str::to_owned);
    plain.chain(taints.map(|taint| format!("taint {taint}"))).collect()
}
