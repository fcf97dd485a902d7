//! The claim: an annotation that gives a Node to one job, and holds all that is needed to finish
//! its upgrade without that job.
//!
//! Every write carries the resourceVersion that it was decided on, so of two claimants one loses.

mod condition;
mod decide;
mod deletions;
mod drain;
mod events;
mod leftovers;
mod reconciler;
mod result;
pub(crate) mod schedule;
mod store;
mod support;
#[cfg(test)]
mod tests;
pub(crate) mod uninstall;
mod unsaved;

use jiff::{SignedDuration, Timestamp};
use nodeward_core::Node;
use nodeward_runner::{Report, Verdict};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::applied::Update;
use crate::version::{self, State, VersionFrom};
use crate::workloads::DrainRules;
use crate::{HOST_RELEASE, SHAPE};
pub(crate) use condition::advice;
pub use condition::needs_attention;
pub(crate) use decide::APPLY;
pub(crate) use deletions::Deletions;
pub(crate) use drain::BUDGET;
pub(crate) use events::ClaimEvents;
pub(crate) use leftovers::has_leftovers;
pub(crate) use reconciler::{Reconciler, is_ours as is_pod_of_claim};
pub(crate) use store::Store;
pub(crate) use unsaved::Unsaved;

/// Format 1 is read as well. It has no stage `inspect`, and lacks the fields that have a default.
pub(crate) const FORMAT: u32 = 2;
const ANNOTATION: &str = "nodeward.dev/upgrade-claim";
const SHIELD: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Claim {
    pub format: u32,
    pub job: String,
    pub job_uid: String,
    /// The kind of the job, whose controller alone settles the claim.
    #[serde(default = "own_kind")]
    pub job_kind: String,
    /// The UID of the `HostRelease`, if the job is one of its revisions.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub release: Option<String>,
    /// The id of the node's attempt, which a host carries out at most once. In format 1 it is the job's UID.
    #[serde(default)]
    pub transaction: String,
    /// This and `to` are each a [`State`].
    pub from: String,
    pub to: String,
    /// Empty if the files come from a backup on the host.
    pub image: String,
    /// The paths that Apply reads from the image. Empty if the version stays.
    pub payload: Vec<String>,
    /// Where the daemon's version shows.
    #[serde(default, skip_serializing_if = "is_agent")]
    pub source: VersionFrom,
    /// The boot that the change ends, if it reboots the node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub boot: Option<String>,
    /// When, by its host's clock, an agent that keeps its version was restarted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restarted: Option<Timestamp>,
    /// What the Node is to remember of a commit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub applied: Option<Update>,
    pub started: Timestamp,
    pub stage: Stage,
    /// The profile's, when the node was claimed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub commit_within: Option<SignedDuration>,
    /// Likewise, for how long the new agent must be healthy before Apply reports.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hold: Option<SignedDuration>,
    /// What the job should say of the node even if it succeeds.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    /// Whether we cordoned the node, rather than found it so.
    pub owns_cordon: bool,
    /// Likewise for the annotation that keeps the cluster autoscaler away.
    pub owns_shield: bool,
}

/// Stages advance in this order. Only a commit that is withdrawn goes back, to `Verify`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "name", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub(crate) enum Stage {
    /// The node's Pods may forbid the upgrade. With no drain, any Pod that a drain would move does.
    Inspect {
        drain: Option<DrainRules>,
    },
    Drain {
        #[serde(flatten)]
        rules: DrainRules,
        blocked_by: String,
        /// The job takes it from here, since the drain may have outlasted the reason to go on.
        #[serde(default)]
        is_done: bool,
    },
    Apply,
    /// The host finds the new agent healthy, and the Node is not Ready at its version.
    Verify {
        since: Timestamp,
    },
    Settle {
        verdict: Verdict,
        /// Why the first Settle Pod that gave no report was lost.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        trouble: Option<String>,
    },
    Ended {
        report: Report,
        at: Timestamp,
    },
}

#[expect(clippy::trivially_copy_pass_by_ref, reason = "serde sets the signature")]
fn is_agent(source: &VersionFrom) -> bool {
    *source == VersionFrom::Agent
}

fn own_kind() -> String {
    SHAPE.kind.name.to_owned()
}

/// Any value counts, so that one which an administrator has set is left as it is.
pub(crate) fn is_shielded(node: &Node) -> bool {
    node.annotations.contains_key(SHIELD)
}

pub(crate) fn is_claimed(node: &Node) -> bool {
    node.annotations.contains_key(ANNOTATION)
}

impl Claim {
    /// The error is for a claim that cannot be read, which still keeps the node from every job.
    pub(crate) fn on(node: &Node) -> Result<Option<Self>, String> {
        let Some(text) = node.annotations.get(ANNOTATION) else {
            return Ok(None);
        };
        let claim = serde_json::from_str::<Self>(text).ok();
        let claim = claim.filter(|claim| (1..=FORMAT).contains(&claim.format));
        claim.map(|claim| Some(claim.migrated())).ok_or_else(|| {
            format!(
                "the node's annotation {ANNOTATION} is not a claim of format 1 or {FORMAT}: let the \
                 nodeward that wrote it finish, or remove it"
            )
        })
    }

    fn migrated(mut self) -> Self {
        if self.transaction.is_empty() {
            self.transaction.clone_from(&self.job_uid);
        }
        Self { format: FORMAT, ..self }
    }

    /// What a record must hold for this claim to go on: one digest for the swap, and one for a
    /// drain that is still to come.
    pub(crate) fn permits(&self) -> Vec<String> {
        let digest = |name: &str, mut terms: Value| {
            terms.sort_all_objects();
            format!("{name}:{}", hex::encode(&Sha256::digest(terms.to_string())[..16]))
        };
        let swap = json!([self.job_kind, self.transaction, self.to, self.image, self.payload]);
        // Those of an agent's upgrade must stay as they were stored.
        let swap = match (self.source, &self.boot, &self.applied) {
            (VersionFrom::Agent, None, None) => swap,
            more => json!([swap, more]),
        };
        let drain = match &self.stage {
            Stage::Inspect { drain: Some(rules) } | Stage::Drain { rules, .. } => Some(rules),
            _ => None,
        };
        let drain = drain.map(|rules| digest("drain", rules.terms()));
        [digest("swap", swap)].into_iter().chain(drain).collect()
    }

    pub(crate) fn is_permitted_by(&self, permits: &[String]) -> bool {
        self.permits().iter().all(|permit| permits.contains(permit))
    }

    /// What people know its job as, such as `HostRelease shops`.
    pub(crate) fn owner(&self) -> String {
        let kind = if self.release.is_some() { HOST_RELEASE.kind.name } else { &self.job_kind };
        format!("{kind} {}", self.job)
    }

    pub(crate) fn payload_image(&self) -> Option<&str> {
        Some(self.image.as_str()).filter(|image| !image.is_empty())
    }

    pub(crate) fn has_ended(&self) -> bool {
        matches!(self.stage, Stage::Ended { .. })
    }

    /// Whether Apply may have begun, and no Settle has answered.
    pub(crate) fn is_swapping(&self) -> bool {
        matches!(self.stage, Stage::Apply | Stage::Verify { .. } | Stage::Settle { .. })
    }

    /// The version that the Node shows, if the claim changes that.
    fn shown(&self, node: &Node) -> Option<String> {
        version::shown(node, self.source).filter(|_| !self.payload.is_empty())
    }

    /// Whether the Node shows the new version. `None` if it never would.
    pub(crate) fn shows_new_version(&self, node: &Node) -> Option<bool> {
        self.shown(node).map(|shown| version::is_at(&shown, &State::parse(&self.to).version))
    }

    /// What the node has, as far as that is known before a commit.
    pub(crate) fn current(&self, node: &Node) -> String {
        let from = State::parse(&self.from);
        State { version: self.shown(node).unwrap_or(from.version), ..from }.to_string()
    }

    /// What the Node has yet to show.
    pub(crate) fn awaited(&self, node: &Node) -> Option<String> {
        if self.shows_new_version(node) == Some(false) {
            Some(format!(
                "the Node reports {}, not {}",
                self.shown(node)?,
                State::parse(&self.to).version
            ))
        } else if self.boot.as_ref() == Some(&node.boot_id) {
            Some("the Node reports no new boot id".to_owned())
        } else {
            (!node.is_ready()).then(|| "the Node is not Ready".to_owned())
        }
    }

    /// An agent may run Pods and yet be unable to keep its Node Ready, so the Node's status must be
    /// from the agent that has the change.
    pub(crate) fn has_arrived(&self, node: &Node) -> bool {
        let heartbeat = node.ready.as_ref().and_then(|ready| ready.last_heartbeat_time);
        let is_fresh = |restarted: Timestamp| {
            heartbeat.is_some_and(|it| it.as_second() >= restarted.as_second())
        };
        self.awaited(node).is_none() && self.restarted.is_none_or(is_fresh)
    }

    /// The status patch that claims `node`.
    pub(crate) fn take(&self, node: &Node) -> Value {
        let mut patch = self.update(node);
        if self.owns_shield {
            patch["metadata"]["annotations"][SHIELD] = json!("true");
        }
        let Self { from, to, .. } = self;
        let work = match &self.boot {
            Some(_) if from == to => "rebooting the node".to_owned(),
            _ => format!("taking the node from {from} to {to}"),
        };
        let message = format!("{} is {work}", self.owner());
        let upgrading = condition::set(condition::UPGRADING, "Claimed", &message, self.started);
        patch["status"] = json!({"conditions": [upgrading]});
        patch
    }

    /// The patch that has a drained node's agent swapped.
    pub(crate) fn begin_swap(&self, node: &Node) -> Value {
        Self { stage: Stage::Apply, ..self.clone() }.update(node)
    }

    fn update(&self, node: &Node) -> Value {
        let mut patch = with_annotation(node, &json!(json!(self).to_string()));
        if let (Stage::Ended { report: Report::Committed, at }, Some(applied)) =
            (&self.stage, &self.applied)
        {
            applied.write(node, *at, &mut patch);
        }
        patch
    }

    /// The status patch that removes all that [`take`](Self::take) added.
    fn release(&self, node: &Node) -> Value {
        let mut patch = with_annotation(node, &Value::Null);
        if self.owns_shield {
            patch["metadata"]["annotations"][SHIELD] = Value::Null;
        }
        patch["status"] = json!({"conditions": [condition::delete(condition::UPGRADING)]});
        patch
    }
}

fn with_annotation(node: &Node, value: &Value) -> Value {
    json!({"metadata": {"resourceVersion": node.resource_version, "annotations": {ANNOTATION: value}}})
}
