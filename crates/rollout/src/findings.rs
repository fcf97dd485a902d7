//! What a job has learnt of its work, kept in an annotation, since upstream's CRDs prune any status
//! field of ours. It is stored before the results that rest on it, and does not grow with the fleet.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use nodeward_core::{Node, text};
use serde::{Deserialize, Serialize};

use crate::Job;
use crate::status::is_default;

pub(crate) const ANNOTATION: &str = "nodeward.dev/findings";
const FORMAT_VERSION: u32 = 1;
/// One whole pull shows the size. So do this many that failed in part or wrote little.
pub(crate) const ENOUGH_SAMPLES: u8 = 3;

/// What a job's nodes have shown so far.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Findings {
    version: u32,
    /// A copy of the job's YAML carries the annotation along, and is a new job.
    uid: String,
    /// Whether the job had lain unattended for over a day when we first saw it.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) is_forgotten: bool,
    /// The last write of the status by someone else. Our own writes erase its record in the job.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) rival: Option<StatusWrite>,
    /// By architecture, and then by the task's key.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) digests: BTreeMap<String, BTreeMap<String, String>>,
    /// By architecture: the node whose newer digests replaced the first ones.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) replaced_by: BTreeMap<String, String>,
    /// Some of the images whose digest was replaced.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) moved: BTreeSet<String>,
    /// Some of the images that still differ from node to node.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) mixed: BTreeSet<String>,
    /// The canary groups in which a node has stayed Ready.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) proven: BTreeSet<String>,
    /// The canaries that were rolled back or went down, each with its group.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) failed_canaries: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) disk: DiskFindings,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct StatusWrite {
    pub(crate) manager: String,
    pub(crate) time: Timestamp,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct DiskFindings {
    /// The most that a node's disk has filled during its pull, in bytes.
    pub(crate) size: u64,
    /// Up to [`ENOUGH_SAMPLES`].
    pub(crate) samples: u8,
    /// The nodes that came under disk pressure, each with the room that it had; 0 if unmeasured.
    pub(crate) pressed: BTreeMap<String, u64>,
    /// After a restart, nobody knows which of the latest nodes were tight.
    pub(crate) has_tight_nodes: bool,
    pub(crate) has_unmeasured_nodes: bool,
}

impl Findings {
    /// Those of a job that has learnt nothing.
    pub(crate) const NONE: &'static Self = &Self {
        version: 0,
        uid: String::new(),
        is_forgotten: false,
        rival: None,
        digests: BTreeMap::new(),
        replaced_by: BTreeMap::new(),
        moved: BTreeSet::new(),
        mixed: BTreeSet::new(),
        proven: BTreeSet::new(),
        failed_canaries: BTreeMap::new(),
        disk: DiskFindings {
            size: 0,
            samples: 0,
            pressed: BTreeMap::new(),
            has_tight_nodes: false,
            has_unmeasured_nodes: false,
        },
    };

    pub(crate) fn new(job: &Job) -> Self {
        Self { version: FORMAT_VERSION, uid: job.meta.uid.clone(), ..Self::default() }
    }

    /// What this job has stored, if anything.
    pub fn stored_in(job: &Job) -> Option<Self> {
        let findings: Self = serde_json::from_str(job.annotations.get(ANNOTATION)?).ok()?;
        (findings.version == FORMAT_VERSION && findings.uid == job.meta.uid).then_some(findings)
    }

    /// The digest that nodes of this one's architecture have reported under `key`.
    pub fn digest(&self, node: &Node, key: &str) -> Option<&str> {
        self.digests.get(&node.architecture)?.get(key).map(String::as_str)
    }

    /// Whether the nodes have shown how much disk the work takes.
    pub fn is_size_known(&self) -> bool {
        self.disk.samples >= ENOUGH_SAMPLES
    }

    /// The most disk that the work has taken on a node, in bytes.
    pub fn size(&self) -> u64 {
        self.disk.size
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

    /// For the job's reason, since the reasons of nodes that succeeded are the first to be dropped.
    pub(crate) fn notes(&self) -> impl Iterator<Item = String> {
        let of = |images: &BTreeSet<String>| (!images.is_empty()).then(|| text::some_of(images, 3));
        let moved = of(&self.moved).map(|images| {
            format!("earlier nodes held a different image under {images}, and were sent to pull it again")
        });
        let mixed = of(&self.mixed).map(|images| {
            format!(
                "the nodes hold different images under {images}: make a new job that names it by \
                 digest, or has the pull policy Always"
            )
        });
        let unmeasured = self.disk.has_unmeasured_nodes.then(|| {
            "some disks were unmeasured: put the image of --runner-image where every node can pull \
             and run it"
                .to_owned()
        });
        [moved, mixed, unmeasured].into_iter().flatten()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const VERSION_1: &str = r#"{"version":1,"uid":"u","isForgotten":true,
        "rival":{"manager":"cloudcore","time":"2026-12-01T00:00:00Z"},
        "digests":{"arm64":{"0":"0a1b"}},"replacedBy":{"arm64":"b"},"moved":["app:1"],"mixed":["app:2"],
        "proven":["arm64/kubelet"],"failedCanaries":{"a":"arm64/kubelet"},
        "disk":{"size":7,"samples":3,"pressed":{"c":9},"hasTightNodes":true,"hasUnmeasuredNodes":true}}"#;

    #[test]
    fn version_1_opens_whole_for_its_own_job_only() {
        let stored_in = |uid: &str| {
            let job = json!({"metadata": {"uid": uid, "annotations": {ANNOTATION: VERSION_1}}});
            Findings::stored_in(&serde_json::from_str(&job.to_string()).unwrap())
        };
        assert_eq!(json!(stored_in("u")), VERSION_1.parse::<Value>().unwrap());
        assert_eq!(stored_in("u").unwrap().room_needed(), 9);
        assert_eq!([3, 2].map(|ample| stored_in("u").unwrap().room_to_pass_on(ample)), [9, 7]);
        assert_eq!(stored_in("copy"), None);
    }
}
