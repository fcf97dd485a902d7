//! `NodeRolloutSlice` on the wire. The comments here are the CRD's descriptions.

use std::sync::Arc;

use jiff::Timestamp;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::cause::Reason;
use crate::findings::NodeFindings;
use crate::schema::{is_default, merge_variants};

/// The nodes are not under status, because a restore from a backup drops that.
#[derive(Clone, Debug, Default, PartialEq, CustomResource, Serialize, Deserialize, JsonSchema)]
#[kube(group = "nodeward.dev", version = "v1alpha1", kind = "NodeRolloutSlice")]
#[kube(schema = "disabled", doc = "Some of the nodes of a [`NodeRollout`](crate::NodeRollout).")]
#[serde(rename_all = "camelCase")]
pub struct NodeRolloutSliceSpec {
    /// Counts from 0. If two slices hold one node, the one with the higher number counts.
    pub number: usize,
    /// Its nodes.
    pub nodes: Vec<NodeEntry>,
    /// The results by item. Nodes with the same results share one entry.
    #[serde(default, skip_serializing_if = "is_default")]
    pub results: Vec<ItemList>,
}

/// One node's part of a rollout.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeEntry {
    /// The node's name.
    pub name: String,
    /// Its place among all the rollout's nodes, from 0.
    pub order: usize,
    /// Where it is.
    pub phase: NodePhase,
    /// The wave that it started in, from 1.
    #[serde(default, skip_serializing_if = "is_default")]
    pub wave: Option<u32>,
    /// How often it has entered the rollout; 0 if that was before the job had a record.
    pub attempt: u32,
    /// The id of this attempt. A host carries out each transaction at most once.
    pub transaction: String,
    /// Digests of the changes to the host that the rollout has allowed in this attempt.
    #[serde(default, skip_serializing_if = "is_default")]
    pub permits: Vec<String>,
    /// Why it waits, or has ended as it did.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reason: Reason,
    /// When it started.
    #[serde(default, skip_serializing_if = "is_default")]
    pub started: Option<Timestamp>,
    /// When its phase last changed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub time: Option<Timestamp>,
    /// The stages that have ended.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stages: Vec<StageResult>,
    /// The index of its entry in the slice's results.
    #[serde(default, skip_serializing_if = "is_default")]
    pub results: Option<usize>,
    /// The version that it ran before.
    #[serde(default, skip_serializing_if = "is_default")]
    pub historic_version: String,
    /// The version that it runs now.
    #[serde(default, skip_serializing_if = "is_default")]
    pub current_version: String,
    /// In a revision's record: a hash of the Node's UID and machine id, which changes when it is installed anew.
    #[serde(default, skip_serializing_if = "is_default")]
    pub installation: u32,
    /// What the rollout has learnt of it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub findings: NodeFindings,
}

/// Where a node is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(transform = merge_variants)]
pub enum NodePhase {
    /// It has not started.
    #[default]
    Pending,
    /// It has started, and has no result.
    Running,
    /// The work was done.
    Succeeded,
    /// There was nothing to do.
    Unchanged,
    /// The work was tried, and failed.
    Failed,
    /// The work must not be tried there.
    Refused,
    /// The work began, and no result came.
    TimedOut,
    /// It stayed offline, or has left.
    Absent,
}

/// A stage that has ended on a node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct StageResult {
    /// Such as `BackUp`.
    pub name: String,
    /// Why it failed, if it did.
    #[serde(default, skip_serializing_if = "is_default")]
    pub failure: Option<String>,
    /// When the controller learnt of it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub time: Option<Timestamp>,
}

/// A node's results by item.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ItemList {
    /// In the order of the spec.
    pub items: Arc<[Item]>,
}

/// The result for one of several things that a node works on, such as an image.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Item {
    /// As the spec has it.
    pub name: String,
    /// Why it failed, if it did.
    #[serde(default, skip_serializing_if = "is_default")]
    pub failure: Option<String>,
}
