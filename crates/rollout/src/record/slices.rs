//! Which slice holds which node, and which slices have to be written.
//!
//! A slice that outgrows its limit gives nodes to a new one with a higher number, which is written
//! first. So a kill between the two writes leaves a node in both, and never in neither.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use nodeward_api::{Chosen, Item, ItemList, NodeRolloutSliceSpec};
use nodeward_core::task::{JobStatus, NodeStatus, Stage};
use serde_json::value::{RawValue, to_raw_value};
use sha2::{Digest, Sha256};

use super::entry;

/// As many as a large job works on at once, so that most writes touch two slices.
const MOST_NODES: usize = 100;
/// Only a slice of one node can be larger.
pub(super) const MOST_BYTES: usize = 256 * 1024;

#[derive(Debug, Default)]
pub(crate) struct Slices {
    by_number: BTreeMap<usize, Slice>,
    /// The nodes before this position have a slice.
    placed: usize,
}

#[derive(Debug, Default)]
struct Slice {
    positions: Vec<usize>,
    /// `None` until it exists.
    resource_version: Option<String>,
    /// The revision of the status that it holds; `None` if it has to be written in any case.
    revision: Option<u64>,
}

#[derive(Debug)]
pub(crate) struct SliceWrite {
    pub(crate) number: usize,
    /// `None` for a slice to create. All of those must exist before any other is written.
    pub(crate) resource_version: Option<String>,
    pub(crate) spec: Box<RawValue>,
}

/// Gathers stored slices, in any order.
#[derive(Default)]
pub(super) struct Assembly {
    slices: BTreeMap<usize, Slice>,
    /// By order, each with the number of its slice. Boxed, since half of the map's places stay empty.
    nodes: BTreeMap<usize, (usize, Box<NodeStatus>)>,
    item_lists: HashSet<Arc<[Item]>>,
}

impl Assembly {
    pub(super) fn add(&mut self, spec: NodeRolloutSliceSpec, version: String, stages: &[Stage]) {
        let share = |ItemList { items }| {
            self.item_lists.insert(items.clone());
            self.item_lists.get(&items).cloned().unwrap_or(items)
        };
        let lists: Vec<_> = spec.results.into_iter().map(share).collect();
        let positions = spec.nodes.iter().map(|entry| entry.order).collect();
        let slice = Slice { positions, resource_version: Some(version), revision: Some(0) };
        self.slices.insert(spec.number, slice);
        for entry in spec.nodes {
            if self.nodes.get(&entry.order).is_none_or(|(number, _)| *number < spec.number) {
                let items = entry.results.and_then(|index| lists.get(index)).cloned();
                let (order, items) = (entry.order, items.unwrap_or_default());
                let node = Box::new(entry::decode(entry, items, stages));
                self.nodes.insert(order, (spec.number, node));
            }
        }
    }

    /// The error completes a sentence about the record.
    pub(super) fn finish(
        mut self,
        began: &Chosen,
    ) -> Result<(Vec<NodeStatus>, Slices), &'static str> {
        // A node that joined counts only once all before it are stored, and no Pod is made before that.
        let count =
            (0..self.nodes.len()).take_while(|order| self.nodes.contains_key(order)).count();
        for (number, slice) in &mut self.slices {
            let listed = slice.positions.len();
            slice.positions.retain(|order| *order < count && self.nodes[order].0 == *number);
            slice.revision.take_if(|_| slice.positions.len() < listed);
        }
        let nodes: Vec<_> = self.nodes.into_values().take(count).map(|(_, node)| *node).collect();
        let names: HashSet<_> = nodes.iter().map(|node| &node.name).collect();
        match nodes.get(..began.count) {
            None => Err("lacks some of its NodeRolloutSlices"),
            Some(first)
                if chosen(first, began.open) != *began
                    || names.len() < count
                    || count > began.count && !began.open =>
            {
                Err("has other nodes in its NodeRolloutSlices than the job began with")
            }
            Some(_) => Ok((nodes, Slices { by_number: self.slices, placed: count })),
        }
    }
}

/// What a record says of the nodes that it begins with.
pub(crate) fn chosen(nodes: &[NodeStatus], open: bool) -> Chosen {
    let names = nodes
        .iter()
        .fold(Sha256::new(), |all, node| all.chain_update(&node.name).chain_update("\n"));
    Chosen { count: nodes.len(), digest: hex::encode(&names.finalize()[..16]), open }
}

impl Slices {
    /// The writes that bring the slices up to `status`.
    pub(crate) fn writes(&mut self, status: &JobStatus, job_uid: &str) -> Vec<SliceWrite> {
        for position in std::mem::replace(&mut self.placed, status.nodes().len())..self.placed {
            self.place(position);
        }
        let is_stale = |slice: &Slice| {
            let changed = slice.positions.iter().map(|position| status.changed_at(*position)).max();
            slice.revision.is_none() || changed > slice.revision
        };
        let stale = self.by_number.iter().filter(|(_, slice)| is_stale(slice));
        let mut stale: Vec<_> = stale.map(|(number, _)| *number).collect();
        let mut writes = Vec::new();
        while let Some(number) = stale.pop() {
            let next = self.next_number();
            let slice = self.by_number.entry(number).or_default();
            let spec = encode(number, &slice.positions, status, job_uid);
            if spec.get().len() <= MOST_BYTES || slice.positions.len() <= 1 {
                let resource_version = slice.resource_version.clone();
                writes.push(SliceWrite { number, resource_version, spec });
                continue;
            }
            let positions = slice.positions.split_off(slice.positions.len() / 2);
            slice.revision = None;
            self.by_number.insert(next, Slice { positions, ..Slice::default() });
            stale.extend([number, next]);
        }
        writes
    }

    /// The API server has this slice as it was at `revision`.
    pub(crate) fn written(&mut self, number: usize, resource_version: String, revision: u64) {
        let slice = self.by_number.entry(number).or_default();
        (slice.resource_version, slice.revision) = (Some(resource_version), Some(revision));
    }

    fn place(&mut self, position: usize) {
        let last = self.by_number.last_key_value();
        let last = last.filter(|(_, slice)| slice.positions.len() < MOST_NODES);
        let number = last.map_or(self.next_number(), |(number, _)| *number);
        self.by_number.entry(number).or_default().positions.push(position);
    }

    fn next_number(&self) -> usize {
        self.by_number.last_key_value().map_or(0, |(number, _)| number + 1)
    }
}

fn encode(number: usize, positions: &[usize], status: &JobStatus, job_uid: &str) -> Box<RawValue> {
    let mut spec = NodeRolloutSliceSpec { number, ..NodeRolloutSliceSpec::default() };
    let mut indexes = HashMap::new();
    for &position in positions {
        let node = &status.nodes()[position];
        // The planner shares equal lists, so their addresses tell them apart.
        let results = (!node.items.is_empty()).then(|| {
            *indexes.entry(node.items.as_ptr()).or_insert_with(|| {
                spec.results.push(ItemList { items: node.items.clone() });
                spec.results.len() - 1
            })
        });
        spec.nodes.push(entry::encode(node, position, results, job_uid));
    }
    to_raw_value(&spec).expect("a slice has no map whose keys are not text")
}
