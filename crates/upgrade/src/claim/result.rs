//! An ended claim as the result of its node.

use nodeward_core::Node;
use nodeward_rollout::{LateResult, Observation};
use nodeward_runner::Report;

use super::{Claim, Stage};
use crate::outcome::{ending, for_kind, noting};

impl Claim {
    /// `report` is the one that it has ended with.
    pub(crate) fn result(&self, report: &Report, node: &Node) -> Observation {
        let result =
            for_kind(noting(ending(report, &self.from, &self.to), &self.notes), &self.job_kind);
        match report {
            // The rollback may have fallen back to an earlier agent.
            Report::NeedsAttention(_) if self.shows_new_version(node) == Some(false) => {
                result.versions(&self.from, self.current(node))
            }
            _ => result,
        }
    }

    /// For the record of a job that is gone, and so no longer reads the claim.
    pub(super) fn late_result(&self, node: &Node) -> Option<LateResult> {
        let Stage::Ended { report, .. } = &self.stage else { return None };
        let observation = self.result(report, node);
        Some(LateResult { node: node.name.clone(), permits: self.permits(), observation })
    }
}
