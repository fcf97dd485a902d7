use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::schema::merge_variants;

/// Why a rollout starts no more nodes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all_fields = "camelCase")]
#[schemars(transform = merge_variants)]
#[expect(missing_docs, reason = "each variant's sentence names its fields")]
pub enum Halt {
    /// The job cannot run as it is written, as `message` says.
    Invalid { message: String },
    /// The cluster refuses every task Pod, as `message` says.
    PodsRefused { message: String },
    /// The selector matches no node.
    NoNodeMatches,
    /// The job has a `total` of nodes that is above the `limit`.
    TooManyNodes { total: usize, limit: usize },
    /// Every node was refused or stayed offline.
    NoNodeCouldRun,
    /// More of the `total` have `failed` than `failureTolerate` has `allowed`.
    Tolerance { failed: usize, total: usize, allowed: String },
    /// More of the `total` of this `wave` have `failed` than `waveTolerance` has `allowed`.
    WaveTolerance { wave: usize, failed: usize, total: usize, allowed: String },
    /// These canaries were rolled back or went down before any had stayed Ready.
    Canaries { names: Vec<String> },
    /// The work brought these nodes under disk pressure.
    DiskPressure { names: Vec<String> },
    /// A gate has failed, as `message` says.
    Gate { message: String },
    /// Someone has aborted the rollout. The record's actions say who.
    Aborted,
    /// The job had halted before it got a record. Its status gave this `message`.
    Adopted { message: String },
    /// The job is gone, or was never the record's own.
    OwnerGone,
    /// Someone else has marked the job as finished.
    OwnerEnded,
}
