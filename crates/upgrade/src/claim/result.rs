//! An ended claim as the result of its node.

use nodeward_core::Node;
use nodeward_rollout::{LateResult, Observation};
use nodeward_runner::Report;

use super::{Claim, Stage};
use crate::Agent;
use crate::outcome::{ending, noting};

impl Claim {
    /// `report` is the one that it has ended with.
    pub(crate) fn result(&self, report: &Report, current: Agent) -> Observation {
        let result = noting(ending(report, &self.from, &self.to), &self.notes);
        match report {
            // The rollback may have fallen back to an earlier agent.
            Report::NeedsAttention(_) if !current.is_at(&self.to) => {
                result.versions(&self.from, current.version)
            }
            _ => result,
        }
    }

    /// For the record of a job that is gone, and so no longer reads the claim.
    pub(super) fn late_result(&self, node: &Node) -> Option<LateResult> {
        let Stage::Ended { report, .. } = &self.stage else { return None };
        let observation = self.result(report, Agent::of(node));
        Some(LateResult { node: node.name.clone(), permits: self.permits(), observation })
    }
}
