//! A node's place in one rollout, in one word.

use nodeward_api::Cause;
use nodeward_core::Node;
use nodeward_core::task::{NodeState, NodeStatus, Outcome};
use nodeward_rollout::veto_entry;
use serde::Serialize;

use crate::show::Tone;

/// In the order of what needs a look most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Standing {
    Failed,
    /// It waits, or was left out, for a reason of its own.
    Held,
    Offline,
    Running,
    /// Its turn has not come.
    Pending,
    Done,
}

impl Standing {
    pub(crate) const ALL: [Self; 6] =
        [Self::Done, Self::Running, Self::Pending, Self::Offline, Self::Held, Self::Failed];

    /// `node` is the Node as it is now, which the record may not have looked at lately.
    pub(crate) fn of(status: &NodeStatus, node: Option<&Node>) -> Self {
        match (status.state, &status.reason.cause) {
            (NodeState::Ended(outcome), _) if outcome.is_failure() => Self::Failed,
            (_, Some(Cause::SiteDark)) => Self::Offline,
            (NodeState::Ended(Outcome::Succeeded | Outcome::Unchanged), _) => Self::Done,
            // A swap takes its node down for a while, and keeps its slot.
            (NodeState::Running, _) if !status.permits.is_empty() => Self::Running,
            _ if node.is_some_and(|node| !node.is_ready()) => Self::Offline,
            (_, Some(Cause::Stalled { .. } | Cause::AwaitsConfirmation { .. })) => Self::Held,
            (NodeState::Running, _) => Self::Running,
            (NodeState::Pending, _) if !status.findings().last_failure.is_empty() => Self::Failed,
            (_, Some(Cause::NotReady { .. })) => Self::Offline,
            (_, Some(Cause::NotStarted)) => Self::Pending,
            _ if status.reason.is_empty() && node.and_then(veto_entry).is_none() => Self::Pending,
            _ => Self::Held,
        }
    }

    pub(crate) fn word(self) -> &'static str {
        match self {
            Self::Failed => "failed",
            Self::Held => "held",
            Self::Offline => "offline",
            Self::Running => "running",
            Self::Pending => "pending",
            Self::Done => "done",
        }
    }

    pub(crate) fn tone(self) -> Tone {
        match self {
            Self::Failed => Tone::Bad,
            Self::Held | Self::Offline => Tone::Doubtful,
            Self::Running | Self::Pending => Tone::Plain,
            Self::Done => Tone::Good,
        }
    }
}
