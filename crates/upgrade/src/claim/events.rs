//! What claims tell the operator beside the job's status: Events, log lines and a metric.

use nodeward_core::{
    ApiError, Context, Counters, Endpoint, Events, Key, Kind, Node, Subject, text,
};
use nodeward_runner::Report;

use super::Claim;
use super::decide::View;
use super::support::Support;
use crate::HOST_RELEASE;

pub(crate) struct ClaimEvents {
    events: Events,
    nodes: Endpoint,
    jobs: Endpoint,
    releases: Endpoint,
    rollbacks: Counters,
}

impl ClaimEvents {
    pub(crate) fn new(context: &Context, jobs: Kind) -> Self {
        let help = "Rollbacks, also those that left the node in need of attention";
        let rollbacks = context.metrics().counters("nodeward_upgrade_rollbacks", help);
        // An alert on its increase would otherwise miss the first.
        rollbacks.add(&[], 0);
        Self {
            events: context.events().clone(),
            nodes: context.endpoint(Kind::NODE),
            jobs: context.served(jobs).unwrap_or_else(|| context.endpoint(jobs)),
            releases: context.endpoint(HOST_RELEASE.kind),
            rollbacks,
        }
    }

    pub(super) fn pod_failed(&self, node: &Node, claim: &Claim, error: &ApiError) {
        if !error.is_transient() && !error.is_conflict() {
            let refusal = format!("node {}: {error}", node.name);
            self.events.warning(&self.job(claim), "PodRefused", &refusal);
        }
    }

    pub(super) fn write_refused(&self, node: &Node, claim: &Claim, error: &ApiError) {
        self.warn_both(node, claim, "NodeWriteRefused", &error.to_string());
    }

    pub(super) fn needs_attention(&self, node: &Node, claim: &Claim, reason: &str) {
        tracing::warn!(job = claim.job, node = node.name, "the node needs attention");
        self.warn_both(node, claim, "UpgradeNeedsAttention", reason);
    }

    fn warn_both(&self, node: &Node, claim: &Claim, reason: &'static str, text: &str) {
        self.events.warning(&Subject::new(&self.nodes, node.key(), &node.uid), reason, text);
        self.events.warning(&self.job(claim), reason, &format!("node {}: {text}", node.name));
    }

    /// When the job has stopped waiting, nothing else tells the outcome.
    pub(super) fn ended(&self, view: &View, report: &Report) {
        let (node, Claim { job, from, to, .. }) = (view.node, view.claim);
        let subject = Subject::new(&self.nodes, node.key(), &node.uid);
        let owner = view.claim.owner();
        let outcome = match report {
            Report::RolledBack(failure) => {
                self.rollbacks.add(&[], 1);
                tracing::warn!(job, node = node.name, step = %failure.step, "rolled back from {to} to {from}");
                let outcome = format!("{owner}: rolled back from {to} to {from}; {failure}");
                return self.events.warning(&subject, "UpgradeRolledBack", &outcome);
            }
            Report::NeedsAttention(failure) => {
                self.rollbacks.add(&[], 1);
                return self.needs_attention(node, view.claim, &failure.reason);
            }
            _ if view.support == Support::Backed => return,
            Report::Unchanged(failure) => format!("nothing was changed; {failure}"),
            _ => format!("upgraded from {from} to {to}"),
        };
        tracing::info!(
            job,
            node = node.name,
            "ended after its job: {:?}",
            text::clip(&outcome, 200)
        );
        self.events.normal(&subject, "UpgradeEndedLate", &format!("{owner}: {outcome}"));
    }

    fn job(&self, claim: &Claim) -> Subject {
        let key = Key { namespace: String::new(), name: claim.job.clone() };
        match &claim.release {
            Some(uid) => Subject::new(&self.releases, key, uid),
            None => Subject::new(&self.jobs, key, &claim.job_uid),
        }
    }
}
