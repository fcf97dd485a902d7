//! The status of both kinds. The comments here are the CRDs' descriptions.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::rollout::Condition;
use crate::schema::{is_default, merge_variants, without_defaults};

/// How far the nodes are from the spec.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(transform = without_defaults)]
pub struct Status {
    /// The generation that this status is for; -1 until the controller has written it.
    pub observed_generation: i64,
    /// The revision that the nodes are taken to.
    #[serde(skip_serializing_if = "is_default")]
    pub revision: Option<Revision>,
    /// The selected nodes by state.
    pub counts: Coverage,
    /// The current nodes and the total, such as 22/24.
    #[serde(skip_serializing_if = "is_default")]
    pub progress: String,
    /// All of it as a sentence for people. Its wording may change.
    #[serde(skip_serializing_if = "is_default")]
    pub message: String,
    /// Ready, Reconciling and Stalled, as kstatus reads them, and Overlapping while another release wants some of the nodes.
    #[serde(skip_serializing_if = "is_default")]
    pub conditions: Vec<Condition>,
}

impl Status {
    /// The condition of this type, if it is true.
    pub fn condition(&self, name: &str) -> Option<&Condition> {
        self.conditions.iter().find(|it| it.r#type == name && it.status == "True")
    }
}

/// The selected nodes by state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Coverage {
    /// All selected nodes: the sum of the other five.
    pub total: usize,
    /// The nodes that have the revision, as last seen.
    pub current: usize,
    /// The nodes that are being worked on.
    pub updating: usize,
    /// The nodes that are online, and wait.
    pub pending: usize,
    /// The nodes that lack the revision, and are not Ready.
    pub offline: usize,
    /// The nodes whose last try failed or was refused.
    pub failed: usize,
}

/// One state of a spec, which has one `NodeRollout`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Revision {
    /// Counts from 1.
    pub number: u32,
    /// Of the fields that say which nodes should have what.
    pub digest: String,
    /// Why it began.
    pub cause: RevisionCause,
    /// When it began.
    pub began: Timestamp,
    /// A digest of the last value that the annotation nodeward.dev/retry had.
    #[serde(default, skip_serializing_if = "is_default")]
    pub retry: String,
    /// Its `NodeRollout`, once that has its nodes. No other is trusted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub record: Option<RecordName>,
    /// Until then, the `NodeRollout` that says what the nodes have already.
    #[serde(default, skip_serializing_if = "is_default")]
    pub previous: Option<RecordName>,
    /// The version that a release names.
    #[serde(default, skip_serializing_if = "is_default")]
    pub named: Option<NamedVersion>,
    /// The versions that it named before, the latest last. A return to one is no downgrade.
    #[serde(default, skip_serializing_if = "is_default")]
    pub earlier: Vec<NamedVersion>,
    /// Whether it or an earlier revision has config or files, which a host may have yet to give back.
    #[serde(default, skip_serializing_if = "is_default")]
    pub had_settings: bool,
    /// The values that reboot has had, in the order in which each first came.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reboots: Vec<RebootValue>,
}

/// Why a revision began.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(transform = merge_variants)]
pub enum RevisionCause {
    /// The spec is new.
    #[default]
    Edit,
    /// The annotation `nodeward.dev/retry` has a new value.
    Retry,
    /// The policy's `standing.refreshInterval` was over.
    Refresh,
    /// Most nodes in the last record had left.
    Compaction,
}

/// Identifies a `NodeRollout`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RecordName {
    /// Its name.
    pub name: String,
    /// Its UID.
    pub uid: String,
}

/// A value that `reboot` has had.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RebootValue {
    /// Of its text.
    pub digest: String,
    /// When it first came. A node that joined later does not boot for it.
    pub since: Timestamp,
}

/// A version that a revision has named.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct NamedVersion {
    /// As the spec had it.
    pub version: String,
    /// Likewise.
    #[serde(default, skip_serializing_if = "is_default")]
    pub image: String,
    /// Whether it failed, and was taken back from the nodes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub withdrawn: bool,
}
