//! A change that an earlier try or revision has made, and that has yet to pass its gates.
//!
//! Such a node shows the version. If that made it `Unchanged`, nothing would watch it or take it back.

use nodeward_api::NodeFindings;
use nodeward_core::Node;
use nodeward_core::task::{NodeStatus, Outcome};

use super::Pass;
use crate::{Impact, Observation, Progress, Task};

/// What a node's next attempt at the same change must know of the one that `status` tells of.
pub(super) fn handed_on(status: &NodeStatus) -> NodeFindings {
    let findings = status.findings();
    let versions = [&findings.returns_to, &status.historic_version, &findings.came_from];
    let came_from = versions.into_iter().find(|version| !version.is_empty());
    match came_from.filter(|_| status.outcome() != Some(Outcome::Unchanged)) {
        Some(version) => NodeFindings {
            came_from: version.clone(),
            workloads: findings.workloads.clone(),
            ..NodeFindings::default()
        },
        None => NodeFindings::default(),
    }
}

impl<T: Task> Pass<'_, T> {
    /// Counts such a change as this attempt's. Returns whether it has.
    pub(super) fn take_over_change(&self, node: &Node, observation: &mut Observation) -> bool {
        let came_from = &self.node_status(&node.name).findings().came_from;
        let has_it = matches!(observation.progress, Progress::Ended(Outcome::Unchanged, _));
        let Some((historic, _)) =
            observation.versions.as_mut().filter(|_| has_it && !came_from.is_empty())
        else {
            return false;
        };
        historic.clone_from(came_from);
        observation.progress = Progress::Ended(Outcome::Succeeded, String::new());
        (observation.cause, observation.impact) = (None, Impact::Changing);
        true
    }
}
