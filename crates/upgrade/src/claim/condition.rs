//! Our conditions on a Node, as entries of a strategic merge patch.

use jiff::Timestamp;
use nodeward_core::Node;
use nodeward_runner::{RECOVERY_COMMAND, Report, Step};
use serde_json::{Value, json};

use super::Claim;

pub(super) const UPGRADING: &str = "NodewardUpgrading";
pub(super) const NEEDS_ATTENTION: &str = "NodewardNeedsAttention";

pub(super) fn is_on(node: &Node, name: &str) -> bool {
    node.own_conditions.iter().any(|own| own == name)
}

/// Whether the node could not roll back, or has been silent for longer than that takes.
pub fn needs_attention(node: &Node) -> bool {
    is_on(node, NEEDS_ATTENTION)
}

pub(super) fn set(name: &str, reason: &str, message: &str, now: Timestamp) -> Value {
    let now = format!("{now:.0}");
    json!({
        "type": name,
        "status": "True",
        "reason": reason,
        "message": message,
        "lastHeartbeatTime": now,
        "lastTransitionTime": now,
    })
}

pub(super) fn delete(name: &str) -> Value {
    json!({"type": name, "$patch": "delete"})
}

/// A node with no agent cannot report, and from here it looks like one with no link.
pub(crate) fn advice() -> String {
    format!(
        "if it stays down although its link works, it needs attention: run `{RECOVERY_COMMAND}` there"
    )
}

pub(super) fn silence(claim: &Claim) -> String {
    let (owner, to) = (claim.owner(), &claim.to);
    format!("{owner}: the node has not come back from its upgrade to {to}; {}", advice())
}

/// What a host's last word changes on its Node.
pub(super) fn after(node: &Node, claim: &Claim, report: &Report, now: Timestamp) -> Option<Value> {
    match report {
        Report::NeedsAttention(failure) => {
            let message = format!("{}: {}", claim.owner(), failure.reason);
            Some(set(NEEDS_ATTENTION, "RollbackIncomplete", &message, now))
        }
        // The host had no say in it.
        Report::Unchanged(failure) if failure.step == Step::Drain => None,
        _ => needs_attention(node).then(|| delete(NEEDS_ATTENTION)),
    }
}
