//! What to write to a Domain's status. No client and no clock.

use kube::api::Patch;
use nodeward_core::patch;
use serde_json::{Value, json};

use crate::domain::{Domain, NodeStatus};
use crate::token::Token;

/// How far two lists of nodes are apart, whatever their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Difference {
    None,
    /// Not worth a write of its own yet: each write can fail a node's registration.
    Heartbeats,
    Substance,
}

impl Difference {
    fn between(old: &NodeStatus, new: &NodeStatus) -> Self {
        let same_substance = old.name == new.name
            && old.status == new.status
            && old.version == new.version
            && old.last_transition_time == new.last_transition_time;
        if !same_substance {
            Self::Substance
        } else if old.last_heartbeat_time == new.last_heartbeat_time {
            Self::None
        } else {
            Self::Heartbeats
        }
    }

    /// `wanted` is sorted by name.
    pub(crate) fn between_lists(stored: &[NodeStatus], wanted: &[NodeStatus]) -> Self {
        if stored.len() != wanted.len() {
            return Self::Substance;
        }
        let mut stored: Vec<_> = stored.iter().collect();
        stored.sort_by_key(|node| &node.name);
        let differences = stored.into_iter().zip(wanted).map(|(old, new)| Self::between(old, new));
        differences.max().unwrap_or(Self::None)
    }
}

/// Unguarded, a stale patch would turn a used token back to unused.
pub(crate) fn status_patch(
    domain: &Domain,
    nodes: &[NodeStatus],
    tokens: Option<&[Token]>,
) -> Patch<Value> {
    // Null stands for the stored list, so that the new one goes whole: the API server takes at most
    // 10,000 operations.
    let old = match &domain.status {
        None => json!({}),
        Some(status) if status.node_statuses.is_none() => json!({"status": {}}),
        Some(_) => json!({"status": {"nodeStatuses": null}}),
    };
    let mut new = json!({"status": {}});
    // Kuscia omits an empty list, and would rewrite `[]`.
    if !nodes.is_empty() {
        new["status"]["nodeStatuses"] = json!(nodes);
    }
    if let Some(tokens) = tokens {
        new["status"]["deployTokenStatuses"] = json!(tokens);
    }
    patch::conditional(domain.metadata.resource_version.as_deref().unwrap_or_default(), &old, &new)
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;

    fn node(name: &str, status: &str, heartbeat: i64) -> NodeStatus {
        NodeStatus {
            name: name.to_owned(),
            status: status.to_owned(),
            version: "v1".to_owned(),
            last_heartbeat_time: Timestamp::from_second(heartbeat).ok(),
            last_transition_time: None,
        }
    }

    #[test]
    fn order_is_no_difference_and_a_heartbeat_a_small_one() {
        let wanted = [node("a", "Ready", 1), node("b", "Ready", 1)];
        let from = |stored: &[NodeStatus]| Difference::between_lists(stored, &wanted);
        assert_eq!(from(&[node("b", "Ready", 1), node("a", "Ready", 1)]), Difference::None);
        assert_eq!(from(&[node("b", "Ready", 0), node("a", "Ready", 1)]), Difference::Heartbeats);
        assert_eq!(from(&[node("b", "Ready", 0), node("a", "", 1)]), Difference::Substance);
        assert_eq!(from(&[node("a", "Ready", 1), node("a", "Ready", 1)]), Difference::Substance);
        assert_eq!(from(&[node("a", "Ready", 1)]), Difference::Substance);
    }

    #[test]
    fn a_patch_removes_an_empty_list_and_leaves_settled_tokens_out() {
        let stored = json!({
            "metadata": {"resourceVersion": "7"}, "spec": {},
            "status": {"nodeStatuses": [node("a", "Ready", 1)], "deployTokenStatuses": []},
        });
        let patch = status_patch(&serde_json::from_value(stored).unwrap(), &[], None);
        let Patch::Json(operations) = patch else { panic!("{patch:?}") };
        let expected = json!([
            {"op": "test", "path": "/metadata/resourceVersion", "value": "7"},
            {"op": "remove", "path": "/status/nodeStatuses"},
        ]);
        assert_eq!(json!(operations), expected);
    }
}
