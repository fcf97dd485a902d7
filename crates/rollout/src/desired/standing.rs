//! A standing job's revision, and the status that shows its open record.

use nodeward_api::desired::Revision;
use nodeward_core::task::{JobState, JobStatus, NodeStatus, Outcome};
use serde::{Deserialize, Serialize};

use crate::annotations::REVISION_ANNOTATION;
use crate::{Job, Tolerance};

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Stored {
    format: u32,
    #[serde(flatten)]
    revision: Revision,
}

pub(crate) fn revision_of(job: &Job) -> Option<Revision> {
    let stored: Stored = serde_json::from_str(job.annotation(REVISION_ANNOTATION)?).ok()?;
    (stored.format == FORMAT).then_some(stored.revision)
}

/// The annotation's value.
pub(crate) fn encode(revision: Revision) -> String {
    serde_json::json!(Stored { format: FORMAT, revision }).to_string()
}

fn members(nodes: &JobStatus) -> impl Iterator<Item = &NodeStatus> {
    nodes.nodes().iter().filter(|node| node.outcome() != Some(Outcome::Absent))
}

/// The job has ended for as long as each of its nodes has a result.
pub(crate) fn state(nodes: &JobStatus, tolerance: Tolerance) -> JobState {
    let is_awaited = |node: &NodeStatus| node.outcome().is_none() && !node.findings().was_current;
    let total = members(nodes).count();
    match nodes.state() {
        JobState::Running if total > 0 && !members(nodes).any(is_awaited) => {
            let has_failed = tolerance.is_exceeded(nodes.tally().failures(), total);
            if has_failed { JobState::Failed } else { JobState::Completed }
        }
        state => state,
    }
}

/// The nodes that it has now.
pub(crate) fn shown(nodes: &JobStatus, state: JobState) -> JobStatus {
    JobStatus::restore(state, nodes.time(), members(nodes).cloned().collect())
}
