//! `NodeRollout` on the wire. The comments here are the CRD's descriptions.

use std::collections::BTreeMap;

use jiff::Timestamp;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::action::ActionEntry;
use crate::findings::Findings;
use crate::halt::Halt;
use crate::pace::Pace;
use crate::schema::{any_object, is_default, merge_variants, without_defaults};
use crate::wait::Wait;

/// What was asked for, and by whom. It cannot be changed.
#[derive(Clone, Debug, Default, PartialEq, CustomResource, Serialize, Deserialize, JsonSchema)]
#[kube(group = "nodeward.dev", version = "v1alpha1", kind = "NodeRollout")]
#[kube(status = "NodeRolloutStatus", schema = "disabled", derive = "PartialEq")]
#[kube(doc = "The record of one job.")]
#[serde(rename_all = "camelCase")]
pub struct NodeRolloutSpec {
    /// The version of the format of this record and its slices.
    pub format: u32,
    /// The job, release or set. It is no ownerReference, so that the record outlives it.
    pub owner: Owner,
    /// Which of the owner's revisions it is for. A job that runs once has none.
    #[serde(default, skip_serializing_if = "is_default")]
    pub revision: Option<RevisionId>,
    /// Who made the job.
    #[serde(default, skip_serializing_if = "is_default")]
    pub requester: Requester,
    /// The job's fields as they were accepted, without nodeNames and credentials. A refused job has none.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(schema_with = "any_object")]
    pub fields: Map<String, Value>,
    /// A digest of each field of the job, by which edits are noticed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub digests: BTreeMap<String, String>,
    /// The job's annotations under nodeward.dev/ when it began. The job's own are the ones that count.
    #[serde(default, skip_serializing_if = "is_default")]
    pub annotations: BTreeMap<String, String>,
    /// The spec of the job's policy when it began. The policy itself is what counts.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(schema_with = "any_object")]
    pub policy: Map<String, Value>,
    /// The specs of the job's profiles when it began, by name, unless they are built in. The profiles themselves are what counts.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(schema_with = "any_object")]
    pub profiles: Map<String, Value>,
    /// The nodes that it began with. Absent while the job is held before that.
    #[serde(default, skip_serializing_if = "is_default")]
    pub chosen: Option<Chosen>,
    /// When they were chosen. It tells which is the newer of two jobs that were made in one second.
    #[serde(default, skip_serializing_if = "is_default")]
    pub began: Option<Timestamp>,
    /// The nodes that the selector matched outside --eligible-nodes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub left_out: Option<LeftOut>,
    /// For a job that had begun before it got a record: what its status said beside the counts.
    #[serde(default, skip_serializing_if = "is_default")]
    pub adopted_notes: Vec<String>,
}

impl NodeRolloutSpec {
    /// What its name, its Pods and its transactions are made from: its revision's id, or its job's UID.
    pub fn id(&self) -> &str {
        self.revision.as_ref().map_or(&self.owner.uid, |revision| &revision.id)
    }
}

/// Identifies a revision.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RevisionId {
    /// Counts from 1.
    pub number: u32,
    /// It takes the place of a job's UID on Pods and claims.
    pub id: String,
}

/// The object that a record belongs to.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Owner {
    /// Its API group and version.
    pub api_version: String,
    /// Its kind.
    pub kind: String,
    /// Its name.
    pub name: String,
    /// Its UID.
    pub uid: String,
}

/// Who made a job. Both names are as the client gave them; only the audit log is proof.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Requester {
    /// The job's annotation nodeward.dev/requested-by, which the plugin sets to the user's name.
    #[serde(skip_serializing_if = "is_default")]
    pub user: String,
    /// The field manager that wrote the job's spec, such as kustomize-controller.
    #[serde(skip_serializing_if = "is_default")]
    pub manager: String,
    /// When the job was made.
    #[serde(skip_serializing_if = "is_default")]
    pub time: Option<Timestamp>,
}

/// The nodes that a rollout began with.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Chosen {
    /// How many.
    pub count: usize,
    /// A digest of their names in order, which the slices must match.
    pub digest: String,
    /// Whether nodes enter and leave as they come to match the selector, or cease to.
    #[serde(default, skip_serializing_if = "is_default")]
    pub open: bool,
}

/// The nodes that a selector matched outside the fence.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct LeftOut {
    /// How many.
    pub count: usize,
    /// The value of --eligible-nodes.
    pub selector: String,
}

/// Where the rollout stands.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(transform = without_defaults)]
pub struct NodeRolloutStatus {
    /// The generation that this status is for; -1 until the controller has written it.
    pub observed_generation: i64,
    /// Where the rollout is.
    pub phase: Phase,
    /// The wave under way, if there are several.
    #[serde(skip_serializing_if = "is_default")]
    pub wave: Option<Wave>,
    /// Its nodes by state.
    pub counts: Counts,
    /// Why nodes that could start do not. A list of names has the first few of count.
    #[serde(skip_serializing_if = "is_default")]
    pub waits: Vec<Wait>,
    /// Why it starts no more nodes.
    #[serde(skip_serializing_if = "is_default")]
    pub halt: Option<Halt>,
    /// What it has learnt of its work.
    #[serde(skip_serializing_if = "is_default")]
    pub findings: Findings,
    /// The `RolloutAction`s that it has had, in order.
    #[serde(skip_serializing_if = "is_default")]
    pub actions: Vec<ActionEntry>,
    /// How long its nodes have taken, for the forecast.
    #[serde(skip_serializing_if = "is_default")]
    pub pace: Pace,
    /// The fields that may be edited while it runs, with their last valid values, once one was.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(schema_with = "any_object")]
    pub tuned: Option<Map<String, Value>>,
    /// The fields of the job whose edits have no effect.
    #[serde(skip_serializing_if = "is_default")]
    pub ignored_edits: Vec<String>,
    /// When it last changed phase, or a node last ended. The wait for offline nodes counts from here.
    #[serde(skip_serializing_if = "is_default")]
    pub time: Option<Timestamp>,
    /// When its job was found to be gone. The record expires some time after this.
    #[serde(skip_serializing_if = "is_default")]
    pub owner_gone: Option<Timestamp>,
    /// All of the above as a sentence for people. Its wording may change.
    #[serde(skip_serializing_if = "is_default")]
    pub message: String,
    /// Ready, Reconciling and Stalled, as kstatus reads them.
    #[serde(skip_serializing_if = "is_default")]
    pub conditions: Vec<Condition>,
}

impl NodeRolloutStatus {
    /// Whether an open rollout has passed its last soak, and no node is being worked on.
    pub fn is_at_rest(&self) -> bool {
        self.findings.established.is_some() && self.counts.running == 0
    }
}

/// Where a rollout is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(transform = merge_variants)]
pub enum Phase {
    /// Its nodes are not stored yet.
    #[default]
    Pending,
    /// Its nodes are starting, running or waiting.
    Running,
    /// It will fail once its running nodes have ended.
    Halted,
    /// It has ended within its tolerance.
    Completed,
    /// It has ended, and failed.
    Failed,
    /// It has lost its job before its end.
    Abandoned,
    /// A later revision has taken its place.
    Superseded,
}

impl Phase {
    /// A finished rollout never starts a node again.
    pub fn is_finished(self) -> bool {
        matches!(self, Self::Completed | Self::Failed | Self::Abandoned | Self::Superseded)
    }
}

/// One wave of several.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Wave {
    /// Which, counted from 1.
    pub number: usize,
    /// How many there are.
    pub of: usize,
}

/// A rollout's nodes by state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Counts {
    /// All nodes: the sum of succeeded, failed, running, pending and offline.
    pub total: usize,
    /// The nodes that have the change.
    pub succeeded: usize,
    /// The nodes that count against the tolerance.
    pub failed: usize,
    /// The nodes that have started, and have no result.
    pub running: usize,
    /// The nodes that have not started.
    pub pending: usize,
    /// The nodes that stayed offline or have left.
    pub offline: usize,
    /// Those of the succeeded on which there was nothing to do.
    pub unchanged: usize,
    /// Those of the failed that were never tried.
    pub refused: usize,
    /// Those of the failed that gave no result in time.
    pub timed_out: usize,
}

/// One aspect of a rollout's state.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    /// Such as Ready, Reconciling or Stalled.
    pub r#type: String,
    /// True or False.
    pub status: String,
    /// One word for the state, such as Held.
    pub reason: String,
    /// For people.
    #[serde(default, skip_serializing_if = "is_default")]
    pub message: String,
    /// When its status last changed.
    pub last_transition_time: Timestamp,
}

impl Condition {
    /// One that keeps its `earlier` time if it keeps its value.
    pub fn new(name: &str, holds: bool, reason: &str, earlier: &[Self], now: Timestamp) -> Self {
        let status = if holds { "True" } else { "False" };
        let same = earlier.iter().find(|old| old.r#type == name && old.status == status);
        Self {
            r#type: name.to_owned(),
            status: status.to_owned(),
            reason: reason.to_owned(),
            message: String::new(),
            last_transition_time: same.map_or(now, |old| old.last_transition_time),
        }
    }
}
