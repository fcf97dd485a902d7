use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::action::ActionEntry;
use crate::cause::Reason;
use crate::halt::Halt;
use crate::schema::{is_default, merge_variants};

/// Why nodes that could start do not. A list of `names` has the first few of `count`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all_fields = "camelCase")]
#[schemars(transform = merge_variants)]
#[expect(missing_docs, reason = "each variant's sentence names its fields")]
pub enum Wait {
    /// The owner has `spec.paused`, or the annotation `nodeward.dev/paused`.
    Paused,
    /// This `action` has paused the rollout.
    PausedBy { action: ActionEntry },
    /// The policy has `onFailure: Pause`, and this `failure` would otherwise have halted the rollout.
    Stopped { failure: Halt },
    /// The policy has `onFailure: Rollback`, and the change is taken back for this `failure`.
    Withdrawn { failure: Halt },
    /// This `wave` needs a person's approval.
    Approval { wave: usize },
    /// The sites of these nodes went dark after their change.
    DarkSites { names: Vec<String>, count: usize },
    /// A gate has no verdict yet, as `message` says.
    Gate { message: String },
    /// None of the policy's `canaries` can start.
    NoCanary,
    /// The `RolloutPolicy` of this `name` cannot be used, as `message` says.
    Policy { name: String, message: String },
    /// Something else that the job needs is missing or wrong, as `message` says.
    Input { message: String },
    /// The job was over a day old when nodeward first saw it.
    Forgotten,
    /// The job carries the mark of another job, as one does that was restored from a backup.
    Restored,
    /// The job's record cannot be read or trusted, as `message` says.
    Record { name: String, message: String },
    /// The field `manager` of another controller has written the job's status.
    Rival { manager: String, until: Timestamp },
    /// No window is open `until` then.
    Window { until: Timestamp },
    /// The last wave soaks `until` then.
    Soak { until: Timestamp },
    /// These nodes went down after their change.
    Recovery { names: Vec<String>, count: usize },
    /// The node of this `name` is being changed, or has to stay Ready `until` then.
    Canary {
        name: String,
        #[serde(default, skip_serializing_if = "is_default")]
        until: Option<Timestamp>,
    },
    /// So many nodes have too little disk to go before the size of the work is known.
    Size { count: usize },
    /// A tight disk is watched for pressure `until` then.
    Disks { until: Timestamp },
    /// Another job writes to the disks of these nodes.
    OtherJob { names: Vec<String>, count: usize },
    /// These groups are full: `label=value`, or only `label` for the nodes that lack it.
    Budget { names: Vec<String>, count: usize },
    /// In these groups, each `label=value`, one node downloads before the others.
    Seed { names: Vec<String>, count: usize },
    /// Other jobs use all of `--max-task-pods`.
    Capacity,
    /// So many nodes are offline, and are waited for `until` then.
    Offline { count: usize, until: Timestamp },
    /// So many nodes wait for someone else, the first of them for this `reason`.
    Parked { count: usize, reason: Reason },
}

impl Wait {
    /// When it ends by itself, if that is known.
    pub fn until(&self) -> Option<Timestamp> {
        match self {
            Self::Rival { until, .. }
            | Self::Window { until }
            | Self::Soak { until }
            | Self::Disks { until }
            | Self::Offline { until, .. } => Some(*until),
            Self::Canary { until, .. } => *until,
            _ => None,
        }
    }

    /// Whether standing still is what the operator asked for.
    pub fn is_intended(&self) -> bool {
        matches!(
            self,
            Self::Paused
                | Self::PausedBy { .. }
                | Self::Approval { .. }
                | Self::Window { .. }
                | Self::Soak { .. }
                | Self::Offline { .. }
                | Self::Parked { .. }
                | Self::Disks { .. }
                | Self::Canary { until: Some(_), .. }
        )
    }

    /// Whether something is wrong that a person should look at.
    pub fn is_fault(&self) -> bool {
        matches!(
            self,
            Self::Policy { .. }
                | Self::Input { .. }
                | Self::Stopped { .. }
                | Self::Withdrawn { .. }
                | Self::Forgotten
                | Self::Restored
                | Self::Record { .. }
        )
    }
}
