//! `RolloutAction` on the wire. The comments here are the CRD's descriptions.

use jiff::Timestamp;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::schema::{is_default, merge_variants};

/// What a person wants done. It cannot be changed.
#[derive(Clone, Debug, PartialEq, Eq, CustomResource, Serialize, Deserialize, JsonSchema)]
#[kube(group = "nodeward.dev", version = "v1alpha1", kind = "RolloutAction")]
#[kube(schema = "disabled", doc = "Pauses, resumes, approves or aborts a rollout.")]
pub struct RolloutActionSpec {
    /// What to do.
    pub action: Verb,
    /// A job, release or set. For a Pause it may be all jobs, and for a Resume the `RolloutAction` that paused all jobs.
    pub target: Target,
    /// The name of the target's `NodeRollout`. An Approve needs it, and it ties an Abort to one revision.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 253))]
    pub rollout: Option<String>,
    /// For an Approve: the wave that may start.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(min = 2, max = 100))]
    pub wave: Option<usize>,
    /// The user's name. The chart's admission policy refuses any but the requester's own.
    #[schemars(length(min = 1, max = 253))]
    pub by: String,
    /// Why, for whoever reads the record.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 500))]
    pub reason: String,
}

/// What an action does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(transform = merge_variants)]
pub enum Verb {
    /// Start no more nodes.
    Pause,
    /// Lift a pause, and set aside the failures that have paused the rollout.
    Resume,
    /// Let the wave start that waits for approval.
    Approve,
    /// Start no more nodes, and fail.
    Abort,
}

/// The object that an action is for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Target {
    /// Its kind, such as `NodeUpgradeJob`.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(min = 1, max = 63))]
    pub kind: String,
    /// Its name.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
    /// Its UID, so that the action does not apply to a later object of that name.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(min = 1, max = 63))]
    pub uid: String,
    /// In place of those three: every job, also those that are made later.
    #[serde(default, skip_serializing_if = "is_default")]
    pub all: bool,
}

/// A `RolloutAction` as a record keeps it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ActionEntry {
    /// The action's UID.
    pub uid: String,
    /// What was asked for.
    pub action: Verb,
    /// Whether it was meant for all jobs.
    #[serde(default, skip_serializing_if = "is_default")]
    pub all: bool,
    /// The wave that it approves.
    #[serde(default, skip_serializing_if = "is_default")]
    pub wave: Option<usize>,
    /// Who asked.
    pub by: String,
    /// Whether the API server attests that name.
    pub verified: bool,
    /// Why.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reason: String,
    /// When the action was made.
    pub time: Timestamp,
    /// Whether it had no effect, as an approval has of a wave that does not wait for one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ignored: bool,
}
