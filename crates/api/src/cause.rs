//! Why a node waits, or has ended as it did.

use jiff::SignedDuration;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::schema::{is_default, merge_variants};

/// Why a node waits, or has ended as it did.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Reason {
    /// The kind of cause, where nodeward knows it.
    #[serde(skip_serializing_if = "is_default")]
    pub cause: Option<Cause>,
    /// The details for people, such as the runtime's error.
    #[serde(skip_serializing_if = "is_default")]
    pub message: String,
}

impl Reason {
    /// Whether it says nothing.
    pub fn is_empty(&self) -> bool {
        is_default(self)
    }
}

impl From<Cause> for Reason {
    fn from(cause: Cause) -> Self {
        Self { cause: Some(cause), message: String::new() }
    }
}

impl From<String> for Reason {
    fn from(message: String) -> Self {
        Self { cause: None, message }
    }
}

impl From<&str> for Reason {
    fn from(message: &str) -> Self {
        message.to_owned().into()
    }
}

/// A kind of cause, with the facts that belong to it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all_fields = "camelCase")]
#[schemars(transform = merge_variants)]
#[expect(missing_docs, reason = "each variant's sentence names its fields")]
pub enum Cause {
    /// The job names a node that does not exist.
    NotFound,
    /// The node does not match `selector`, which is `--eligible-nodes`.
    Ineligible { selector: String },
    /// The node matched `selector` when it was chosen, and does not now.
    NoLongerEligible { selector: String },
    /// The node has left a rollout that follows its selector.
    Deselected,
    /// The node was deleted while it waited.
    Deleted,
    /// The node was deleted while it was worked on.
    DeletedAtWork,
    /// The node is not Ready. With `waited`, the rollout has given it up after so long.
    NotReady {
        #[serde(default, skip_serializing_if = "is_default")]
        #[schemars(with = "Option<String>")]
        waited: Option<SignedDuration>,
    },
    /// An autoscaler is removing the node. With `waited`, the rollout has given it up after so long.
    Departing {
        #[serde(default, skip_serializing_if = "is_default")]
        #[schemars(with = "Option<String>")]
        waited: Option<SignedDuration>,
    },
    /// The node runs the controller, and so goes last.
    RunsController,
    /// The node has little disk, and waits until another has shown the size of the work.
    AwaitsSize,
    /// The node is prepared, and waits for a changed node to be Ready again.
    AwaitsRecovery,
    /// The node is prepared, and waits for room in a topology budget.
    AwaitsBudget,
    /// The node is checked, and waits for a person to confirm it in `job`.
    AwaitsConfirmation { job: String },
    /// Another `job` has claimed the node.
    Claimed { job: String },
    /// The rollout halted before the node's turn.
    NotStarted,
    /// The rollout ended before the node had a result.
    Interrupted,
    /// No result came within `seconds`. They are `timeoutSeconds`, unless `limit` names another.
    TimedOut {
        #[serde(default, skip_serializing_if = "is_default")]
        limit: Option<String>,
        seconds: i64,
        is_ready: bool,
    },
    /// The API server did not carry out a request for the node.
    RequestFailed,
    /// A check before the work failed.
    CheckFailed,
    /// The node has `received` so many bytes of the `total` known so far, lately at this `rate` a second.
    Downloading { received: u64, total: u64, rate: u64 },
    /// The node has `received` so many bytes of the `total`, and none for so many `seconds`.
    Stalled { received: u64, total: u64, seconds: i64 },
    /// The node has part of a download, and has not reached the registry for hours.
    AwaitsRegistry,
    /// A pull would have filled the disk, and was stopped.
    PullStopped,
    /// An image did not arrive.
    PullFailed,
    /// The work would have filled the disk, and was not done.
    LowDisk,
    /// The work brought the node under disk pressure.
    DiskPressure,
    /// The node runs `version` already.
    AlreadyAtVersion { version: String },
    /// The change was given up before anything on the host was touched.
    NothingChanged,
    /// The change was undone, and the node runs `version` again.
    RolledBack { version: String },
    /// The change could not be undone.
    NeedsAttention,
    /// The node was deleted soon after its change.
    DeletedAfterChange,
    /// The node went down soon after its change, for longer than `grace`.
    DownAfterChange {
        #[schemars(with = "String")]
        grace: SignedDuration,
    },
    /// The node went down during a soak, for longer than `grace`.
    DownInSoak {
        #[schemars(with = "String")]
        grace: SignedDuration,
    },
    /// The node has not stayed Ready for a minute since its change.
    Flapping,
    /// The node is back at the version that it had before its change.
    Reverted,
    /// The node's whole site went dark after its change, so the node proves nothing.
    SiteDark,
    /// The node is changed, and its workloads have yet to be Ready again.
    AwaitsWorkloads,
    /// A workload has not recovered from the node's change.
    WorkloadFailed,
    /// The node has the annotation `nodeward.dev/not-now`.
    Vetoed,
    /// The node's host has the file `/etc/nodeward/not-now`.
    VetoedOnHost,
    /// The node is prepared, and waits for its window.
    AwaitsWindow,
    /// The node's `label` is absent, or names no time zone.
    NoTimeZone { label: String },
    /// The group of the node's `label` has too few nodes ever to keep `minAvailable` without it.
    TooFewNodes { label: String },
    /// The node is not Ready only because it has no network plugin.
    NoNetwork,
    /// Work of this kind is never done on such a node.
    Unsupported,
    /// A newer `job` has yet to come to the node.
    AwaitsNewerJob { job: String },
    /// A newer `job` has taken the node.
    Superseded { job: String },
    /// An older `release` selects the node too, and keeps it.
    KeptByOlder { release: String },
    /// The node has just arrived, and waits for the policy's `batchDelay`.
    AwaitsBatch,
    /// A gate failed after the node's change, which came after the last wave.
    GateFailed,
    /// The change was withdrawn, and the node went back to `version`.
    WentBack { version: String },
    /// The change was withdrawn, and the node cannot go back.
    NoWayBack,
    /// Something else has undone the node's change so many `times`.
    KeepsReverting { times: u8 },
}
