//! What a standing job remembers of follow-ups that are gone, in an annotation of its own.

use std::collections::BTreeSet;

use jiff::Timestamp;
use nodeward_core::Node;
use nodeward_rollout::Job;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

pub(crate) const ANNOTATION: &str = "nodeward.dev/standing";
const FORMAT_VERSION: u32 = 1;
/// In hexadecimal digits. Short, so that 10,000 nodes fit in an object's annotations.
const MARK_LENGTH: usize = 10;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Ledger {
    version: u32,
    /// A copy of the job's YAML carries the annotation along, and is a new job.
    uid: String,
    /// When the present round began. Each round gives each node one turn.
    pub(super) round_began: Timestamp,
    /// The first job of the round. The standing job itself is number 0.
    pub(super) round_from: u32,
    /// No follow-up with a lower number may be made again.
    pub(super) next: u32,
    /// The marks of the nodes whose turn was in a deleted follow-up, end to end.
    tried: String,
}

impl Ledger {
    pub(super) fn of(job: &Job, ended: Timestamp) -> Self {
        let stored =
            job.annotation(ANNOTATION).and_then(|text| serde_json::from_str::<Self>(text).ok());
        stored
            .filter(|ledger| ledger.version == FORMAT_VERSION && ledger.uid == job.meta.uid)
            .unwrap_or_else(|| Self {
                version: FORMAT_VERSION,
                uid: job.meta.uid.clone(),
                round_began: ended,
                round_from: 0,
                next: 1,
                tried: String::new(),
            })
    }

    pub(super) fn tried(&self) -> BTreeSet<&[u8]> {
        self.tried.as_bytes().chunks(MARK_LENGTH).collect()
    }

    pub(super) fn with_tried<'a>(self, nodes: impl IntoIterator<Item = &'a Node>) -> Self {
        Self { tried: nodes.into_iter().map(mark).collect(), ..self }
    }
}

/// By UID, since a node that is made again under its old name has none of the images.
pub(super) fn mark(node: &Node) -> String {
    hex::encode(&Sha256::digest(&node.uid)[..MARK_LENGTH / 2])
}
