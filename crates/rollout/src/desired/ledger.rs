//! The migration for a standing job of release 0.1, which ran follow-up jobs and kept a ledger of
//! those that it had deleted.

use std::collections::{BTreeMap, HashSet};

use jiff::Timestamp;
use nodeward_core::task::{NodeState, NodeStatus, Outcome};
use nodeward_core::{Fleet, Node};
use serde::Deserialize;
use sha2::{Digest, Sha256};

use crate::annotations::LEDGER_ANNOTATION;
use crate::{Job, Record};

/// On a follow-up: the UID of its standing job.
pub(crate) const FOLLOWS_LABEL: &str = "nodeward.dev/follows";
/// In hexadecimal digits.
const MARK_LENGTH: usize = 10;

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Ledger {
    version: u32,
    uid: String,
    /// When the last refresh began.
    pub(crate) round_began: Timestamp,
    /// The marks of the nodes whose turn was in a deleted follow-up, end to end.
    tried: String,
}

impl Ledger {
    pub(crate) fn of(job: &Job) -> Option<Self> {
        let ledger: Self = serde_json::from_str(job.annotation(LEDGER_ANNOTATION)?).ok()?;
        (ledger.version == 1 && ledger.uid == job.meta.uid).then_some(ledger)
    }
}

fn mark(node: &Node) -> String {
    hex::encode(&Sha256::digest(&node.uid)[..MARK_LENGTH / 2])
}

/// What the job has done before it had a revision. `records` has its own, and then those of its
/// follow-ups in order.
///
/// The ledger says who had a turn, and only the warm label says how that went. Any other node is
/// asked again.
pub(crate) fn results(
    job: &Job,
    mut records: Vec<Record>,
    (fleet, warm_label): (&Fleet, Option<&str>),
) -> Option<Record> {
    let is_done =
        |it: &NodeStatus| matches!(it.outcome(), Some(Outcome::Succeeded | Outcome::Unchanged));
    let entries = || records.iter().flat_map(|record| record.nodes.nodes());
    // A large job's status lists the items of few nodes, and all have the same.
    let items = entries().find(|it| is_done(it) && !it.items.is_empty())?.items.clone();
    let ledger = Ledger::of(job).unwrap_or_default();
    let tried: HashSet<_> = ledger.tried.as_bytes().chunks(MARK_LENGTH).collect();
    let is_warm = |node: &Node| warm_label.is_some_and(|label| node.labels.contains_key(label));
    let mut done = BTreeMap::new();
    for record in &records {
        for entry in record.nodes.nodes().iter().filter(|entry| entry.outcome().is_some()) {
            let ended = entry.time.or(record.nodes.time()).unwrap_or(Timestamp::MAX);
            let is_same = fleet.get(&entry.name).is_some_and(|node| node.created <= ended);
            done.insert(entry.name.as_str(), is_same && is_done(entry));
        }
    }
    for node in fleet.values().filter(|node| tried.contains(mark(node).as_bytes())) {
        *done.entry(&node.name).or_default() |= is_warm(node);
    }
    let entry = |name: &str| {
        let mut entry = NodeStatus::pending(name);
        (entry.state, entry.items) = (NodeState::Ended(Outcome::Succeeded), items.clone());
        entry
    };
    let nodes = done.into_iter().filter(|(_, is_done)| *is_done).map(|(name, _)| entry(name));
    let nodes = nodes.collect();
    let sized = records.iter().map(|record| &record.status.findings);
    let findings = sized.max_by_key(|it| (it.is_size_known(), it.disk.size)).cloned()?;
    let Record { spec, mut status, .. } = records.swap_remove(0);
    status.findings = findings;
    Some(Record::new(spec, status, nodes))
}
