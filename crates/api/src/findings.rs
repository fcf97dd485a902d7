use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::cause::Reason;
use crate::halt::Halt;
use crate::schema::is_default;

/// What a rollout has learnt of its work. It does not grow with the fleet.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Findings {
    /// Whether the job had lain unattended for over a day when nodeward first saw it.
    #[serde(skip_serializing_if = "is_default")]
    pub is_forgotten: bool,
    /// The last write of the job's status by another controller.
    #[serde(skip_serializing_if = "is_default")]
    pub rival: Option<StatusWrite>,
    /// The digests that nodes have fetched, by architecture and then by the task's key.
    #[serde(skip_serializing_if = "is_default")]
    pub digests: BTreeMap<String, BTreeMap<String, String>>,
    /// By architecture: the node whose newer digests replaced the first ones.
    #[serde(skip_serializing_if = "is_default")]
    pub replaced_by: BTreeMap<String, String>,
    /// Some of the images whose digest was replaced.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(with = "Vec<String>")]
    pub moved: BTreeSet<String>,
    /// Some of the images that still differ from node to node.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(with = "Vec<String>")]
    pub mixed: BTreeSet<String>,
    /// The canary groups in which a node has stayed Ready.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(with = "Vec<String>")]
    pub proven: BTreeSet<String>,
    /// The canaries that were rolled back or went down, each with its group.
    #[serde(skip_serializing_if = "is_default")]
    pub failed_canaries: BTreeMap<String, String>,
    /// What the work does to disks.
    #[serde(skip_serializing_if = "is_default")]
    pub disk: DiskFindings,
    /// The first node whose download cannot resume.
    #[serde(skip_serializing_if = "is_default")]
    pub unresumed: Option<Box<NodeNote>>,
    /// The first node on which images should be held, and are not.
    #[serde(skip_serializing_if = "is_default")]
    pub unheld: Option<Box<NodeNote>>,
    /// How far the wave under way is proven.
    #[serde(skip_serializing_if = "is_default")]
    pub wave: WaveFindings,
    /// What a gate has found wrong, until someone resumes the rollout.
    #[serde(skip_serializing_if = "is_default")]
    pub failed_gate: Option<String>,
    /// Whether the policy's canaries match none of the job's nodes.
    #[serde(skip_serializing_if = "is_default")]
    pub lacks_canaries: bool,
    /// For a revision whose last soak has passed: when the last node that it has covered ended.
    #[serde(skip_serializing_if = "is_default")]
    pub established: Option<Timestamp>,
    /// The failure for which the nodes that took the change go back.
    #[serde(skip_serializing_if = "is_default")]
    pub withdrawn: Option<Halt>,
}

/// One node that stands for all with the same lack.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct NodeNote {
    /// Its name.
    pub node: String,
    /// What it lacks.
    pub reason: String,
}

/// How far a wave is proven.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct WaveFindings {
    /// How many waves are over.
    #[serde(skip_serializing_if = "is_default")]
    pub passed: usize,
    /// While the next one soaks: at least so many seconds of that have been watched.
    #[serde(skip_serializing_if = "is_default")]
    pub soaked: Option<u32>,
    /// Whether its soak has ended, and its gates have passed.
    #[serde(skip_serializing_if = "is_default")]
    pub is_proven: bool,
}

/// What a rollout has learnt of one node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[expect(clippy::struct_excessive_bools, reason = "each is a fact of its own")]
pub struct NodeFindings {
    /// The workloads that were Ready before its change, for as long as they are watched.
    #[serde(skip_serializing_if = "is_default")]
    pub workloads: Vec<Workload>,
    /// How long it has been down since its change, other than with its whole site.
    #[serde(skip_serializing_if = "is_default")]
    pub down_milliseconds: u32,
    /// Whether it has left its wave with nothing changed, and queues again.
    #[serde(skip_serializing_if = "is_default")]
    pub is_requeued: bool,
    /// Whether it has once undone its change for want of a confirmation.
    #[serde(skip_serializing_if = "is_default")]
    pub was_unconfirmed: bool,
    /// Whether someone has resumed the rollout although the node had failed, or was dark.
    #[serde(skip_serializing_if = "is_default")]
    pub is_set_aside: bool,
    /// How often it has been tried again since it last succeeded.
    #[serde(skip_serializing_if = "is_default")]
    pub retries: u8,
    /// Why its last try failed, until the next has a result.
    #[serde(skip_serializing_if = "is_default")]
    pub last_failure: Reason,
    /// How often it has lately lost the change again.
    #[serde(skip_serializing_if = "is_default")]
    pub reverts: u8,
    /// The version that it ran before an earlier try or revision changed it, if that change has yet to pass its gates.
    #[serde(skip_serializing_if = "is_default")]
    pub came_from: String,
    /// The version that it is sent back to.
    #[serde(skip_serializing_if = "is_default")]
    pub returns_to: String,
    /// What had failed on it before that.
    #[serde(skip_serializing_if = "is_default")]
    pub failure: String,
    /// Whether it had all that was asked for, and only awaits a refresh or a look.
    #[serde(skip_serializing_if = "is_default")]
    pub was_current: bool,
    /// How many bytes it has downloaded in this attempt, where that is counted.
    #[serde(skip_serializing_if = "is_default")]
    pub received: u64,
}

/// One controller's Pods on one node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Workload {
    /// Such as `the DaemonSet shop/till`. A Pod with no controller stands for itself.
    pub name: String,
    /// How many are Ready.
    pub ready: u32,
    /// How many have failed.
    #[serde(skip_serializing_if = "is_default")]
    pub failed: u32,
    /// The most restarts of any of their containers.
    #[serde(skip_serializing_if = "is_default")]
    pub restarts: u32,
}

/// One write of a job's status.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct StatusWrite {
    /// The writer's field manager.
    pub manager: String,
    /// When it wrote.
    pub time: Timestamp,
}

/// What the work does to disks.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct DiskFindings {
    /// The most that a node's disk has filled during its work, in bytes.
    pub size: u64,
    /// How sure that size is, from 0 to 3.
    pub samples: u8,
    /// The nodes that came under disk pressure, each with the room that it had; 0 if unmeasured.
    pub pressed: BTreeMap<String, u64>,
    /// Whether any node ended with little room.
    pub has_tight_nodes: bool,
    /// Whether any node worked without a measurement.
    pub has_unmeasured_nodes: bool,
    /// What the images from earlier revisions take, in bytes. A node that lacks them needs that too.
    #[serde(skip_serializing_if = "is_default")]
    pub earlier: u64,
    /// Whether the revision has dropped an image, which its new ones probably replace.
    #[serde(skip_serializing_if = "is_default")]
    pub replaces: bool,
}

impl DiskFindings {
    /// One whole pull shows the size. So do this many that failed in part or wrote little.
    pub const ENOUGH_SAMPLES: u8 = 3;
}

impl Findings {
    /// The digest that nodes of this architecture have reported under `key`.
    pub fn digest(&self, architecture: &str, key: &str) -> Option<&str> {
        self.digests.get(architecture)?.get(key).map(String::as_str)
    }

    /// Whether the nodes have shown how much disk the work takes.
    pub fn is_size_known(&self) -> bool {
        self.disk.samples >= DiskFindings::ENOUGH_SAMPLES
    }

    /// A node needs more room than this: the size, or the room of a node for which it was too little.
    pub fn room_needed(&self) -> u64 {
        self.disk.pressed.values().copied().fold(self.disk.size, u64::max)
    }

    /// For a later job with the same images. Pressure on a node with `ample` room beside them had
    /// another cause, which must not keep the images from every smaller disk for good.
    pub fn room_to_pass_on(&self, ample: u64) -> u64 {
        let rooms = self.disk.pressed.values().copied();
        rooms
            .filter(|room| room.saturating_sub(self.disk.size) < ample)
            .fold(self.disk.size, u64::max)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pressure_beside_ample_room_is_not_passed_on() {
        let pressed = BTreeMap::from([("a".to_owned(), 9)]);
        let disk = DiskFindings { size: 7, pressed, ..DiskFindings::default() };
        let findings = Findings { disk, ..Findings::default() };
        assert_eq!(findings.room_needed(), 9);
        assert_eq!([3, 2].map(|ample| findings.room_to_pass_on(ample)), [9, 7]);
    }
}
