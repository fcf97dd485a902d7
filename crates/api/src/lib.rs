//! The custom resources of `nodeward.dev`, and their CRDs. Nothing here has a client or a clock.
//!
//! A [`NodeRollout`] is the record of one job or [revision](desired::Revision), and its [`NodeRolloutSlice`]s hold the nodes. What a
//! rollout waits for and why a node has ended are enums, so a program never has to read a sentence.
//!
//! ```
//! use nodeward_api::{NodeRolloutStatus, Wait};
//!
//! let status: NodeRolloutStatus = serde_json::from_str(
//!     r#"{"phase": "Running", "waits": [{"type": "Soak", "until": "2030-01-01T08:00:00Z"}]}"#,
//! )?;
//! assert!(matches!(status.waits[..], [Wait::Soak { .. }]));
//! # Ok::<(), serde_json::Error>(())
//! ```

mod action;
mod amount;
mod cause;
pub mod crd;
pub mod desired;
mod findings;
mod halt;
mod pace;
pub mod policy;
mod rollout;
pub mod schema;
mod slice;
mod wait;

pub use action::{ActionEntry, RolloutAction, RolloutActionSpec, Target, Verb};
pub use amount::Amount;
pub use cause::{Cause, Reason};
pub use findings::{
    DiskFindings, Findings, NodeFindings, NodeNote, StatusWrite, WaveFindings, Workload,
};
pub use halt::Halt;
pub use pace::{Mean, Pace};
pub use rollout::{
    Chosen, Condition, Counts, LeftOut, NodeRollout, NodeRolloutSpec, NodeRolloutStatus, Owner,
    Phase, Requester, RevisionId, Wave,
};
pub use slice::{
    Item, ItemList, NodeEntry, NodePhase, NodeRolloutSlice, NodeRolloutSliceSpec, StageResult,
};
pub use wait::Wait;

/// The version of the format in which records are written. See [`NodeRolloutSpec::format`].
pub const FORMAT: u32 = 1;
/// On a record, its slices, its task Pods and its Secrets: the UID of their job.
pub const JOB_UID_LABEL: &str = "nodeward.dev/job-uid";
/// On a record, its slices and its task Pods: the name of their controller.
pub const TASK_LABEL: &str = "nodeward.dev/task";
/// On a slice: the name of its record.
pub const ROLLOUT_LABEL: &str = "nodeward.dev/rollout";
