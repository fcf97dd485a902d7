//! The downloads that are under way.

use std::cmp::Reverse;

use bytesize::ByteSize;
use nodeward_api::Cause;
use nodeward_core::task::NodeStatus;
use nodeward_core::text;
use nodeward_rollout::render;
use serde::Serialize;

/// The stalled ones come first, and then the slowest.
#[derive(Default, Serialize)]
pub(crate) struct Downloads(pub(crate) Vec<Download>);

/// In bytes.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Download {
    pub(crate) node: String,
    pub(crate) received: u64,
    pub(crate) total: u64,
    bytes_per_second: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    stalled_seconds: Option<i64>,
    #[serde(skip)]
    pub(crate) sentence: String,
}

impl Downloads {
    pub(crate) fn of(nodes: &[NodeStatus]) -> Self {
        let download = |node: &NodeStatus| {
            let (received, total, bytes_per_second, stalled_seconds) = match node.reason.cause {
                Some(Cause::Downloading { received, total, rate }) => (received, total, rate, None),
                Some(Cause::Stalled { received, total, seconds }) => {
                    (received, total, 0, Some(seconds))
                }
                _ => return None,
            };
            let (node, sentence) = (node.name.clone(), render::reason(&node.reason));
            Some(Download { node, received, total, bytes_per_second, stalled_seconds, sentence })
        };
        let mut all: Vec<_> = nodes.iter().filter_map(download).collect();
        all.sort_by_key(|it| (Reverse(it.stalled_seconds), it.bytes_per_second));
        Self(all)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Such as `3 nodes, 20.0 MiB of 90.0 MiB at 1.0 MiB/s, 1 stalled`.
    pub(crate) fn total(&self) -> Option<String> {
        let sum = |part: fn(&Download) -> u64| {
            ByteSize(self.0.iter().map(part).fold(0, u64::saturating_add))
        };
        let stalled = match self.0.iter().filter(|it| it.stalled_seconds.is_some()).count() {
            0 => String::new(),
            count => format!(", {count} stalled"),
        };
        let (received, total, rate) =
            (sum(|it| it.received), sum(|it| it.total), sum(|it| it.bytes_per_second));
        let nodes = text::count(self.0.len(), "node");
        (!self.is_empty()).then(|| format!("{nodes}, {received} of {total} at {rate}/s{stalled}"))
    }

    /// One for each of the first `most` nodes, and the total if there are more.
    pub(crate) fn lines(&self, most: usize) -> impl Iterator<Item = String> {
        let nodes = self.0.iter().take(most).map(|it| format!("{}: {}", it.node, it.sentence));
        nodes.chain(self.total().filter(|_| self.0.len() > most))
    }
}
