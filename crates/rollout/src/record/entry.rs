//! A node's status as an entry of a slice.

use std::sync::Arc;

use nodeward_api::{Item, NodeEntry, NodePhase, StageResult};
use nodeward_core::task::{Action, NodeState, NodeStatus, Outcome, Stage};
use sha2::{Digest, Sha256};

/// The id of the node's present attempt.
///
/// It does not depend on the record. So after a restore of etcd has undone the record, the job
/// arrives at the same id, and the host knows that it has carried that out.
pub fn transaction_id(job_uid: &str, node: &NodeStatus) -> String {
    match node.attempt {
        // The id that release 0.1 gave to the Pods and claims that it left.
        0 => job_uid.to_owned(),
        attempt => format!("{job_uid}-{}-{attempt}", hex::encode(&Sha256::digest(&node.name)[..4])),
    }
}

/// What a phase in a slice stands for.
pub fn node_state(phase: NodePhase) -> NodeState {
    NodeState::Ended(match phase {
        NodePhase::Pending => return NodeState::Pending,
        NodePhase::Running => return NodeState::Running,
        NodePhase::Succeeded => Outcome::Succeeded,
        NodePhase::Unchanged => Outcome::Unchanged,
        NodePhase::Failed => Outcome::Failed,
        NodePhase::Refused => Outcome::Refused,
        NodePhase::TimedOut => Outcome::TimedOut,
        NodePhase::Absent => Outcome::Absent,
    })
}

fn node_phase(state: NodeState) -> NodePhase {
    match state {
        NodeState::Pending => NodePhase::Pending,
        NodeState::Running => NodePhase::Running,
        NodeState::Ended(Outcome::Succeeded) => NodePhase::Succeeded,
        NodeState::Ended(Outcome::Unchanged) => NodePhase::Unchanged,
        NodeState::Ended(Outcome::Failed) => NodePhase::Failed,
        NodeState::Ended(Outcome::Refused) => NodePhase::Refused,
        NodeState::Ended(Outcome::TimedOut) => NodePhase::TimedOut,
        NodeState::Ended(Outcome::Absent) => NodePhase::Absent,
    }
}

pub(super) fn encode(
    node: &NodeStatus,
    order: usize,
    results: Option<usize>,
    job_uid: &str,
) -> NodeEntry {
    let stage = |action: &Action| StageResult {
        name: action.stage.action.to_owned(),
        failure: action.failure.clone(),
        time: action.time,
    };
    NodeEntry {
        name: node.name.clone(),
        order,
        phase: node_phase(node.state),
        wave: node.wave,
        attempt: node.attempt,
        transaction: transaction_id(job_uid, node),
        permits: node.permits.clone(),
        reason: node.reason.clone(),
        started: node.started,
        time: node.time,
        stages: node.actions.iter().map(stage).collect(),
        results,
        historic_version: node.historic_version.clone(),
        current_version: node.current_version.clone(),
        installation: node.installation,
        findings: node.findings().clone(),
    }
}

pub(super) fn decode(entry: NodeEntry, items: Arc<[Item]>, stages: &[Stage]) -> NodeStatus {
    let action = |StageResult { name, failure, time }| {
        Some(Action { stage: *stages.iter().find(|stage| stage.action == name)?, failure, time })
    };
    let mut node = NodeStatus::pending(entry.name);
    node.state = node_state(entry.phase);
    (node.wave, node.attempt, node.permits) = (entry.wave, entry.attempt, entry.permits);
    (node.reason, node.started, node.time) = (entry.reason, entry.started, entry.time);
    // `collect` would leave room for four, in each entry of each open record.
    node.actions.reserve_exact(entry.stages.len());
    node.actions.extend(entry.stages.into_iter().filter_map(action));
    node.items = items;
    (node.historic_version, node.current_version) = (entry.historic_version, entry.current_version);
    node.installation = entry.installation;
    node.update_findings(|findings| *findings = entry.findings);
    node
}
