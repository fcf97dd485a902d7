//! What can be wrong with a node, whatever any rollout wants of it.

use nodeward_core::Node;
use nodeward_rollout::veto_entry;
use nodeward_upgrade::{Skew, needs_attention};
use serde::Deserialize;

use crate::live::Snapshot;

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Flag {
    NeedsAttention,
    PastSkewLimit,
    Vetoed,
    Offline,
}

impl Flag {
    /// As in an address.
    pub(crate) fn word(self) -> &'static str {
        match self {
            Self::NeedsAttention => "needs-attention",
            Self::PastSkewLimit => "past-skew-limit",
            Self::Vetoed => "vetoed",
            Self::Offline => "offline",
        }
    }

    pub(super) fn is_on(self, node: &Node, snapshot: &Snapshot) -> bool {
        match self {
            Self::NeedsAttention => needs_attention(node),
            Self::PastSkewLimit => snapshot.skew_of(node).is_some_and(Skew::is_past_limit),
            Self::Vetoed => veto_entry(node).is_some(),
            Self::Offline => !node.is_ready(),
        }
    }
}
