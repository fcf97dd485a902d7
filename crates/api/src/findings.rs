use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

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
