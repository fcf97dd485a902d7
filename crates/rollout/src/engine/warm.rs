//! Keeps a policy's `standing.warmLabel` on the nodes that hold the images, and off the others.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use futures::{StreamExt, stream};
use kube::api::Patch;
use nodeward_api::Owner;
use nodeward_core::{Backoff, Fence, Fleet};
use serde_json::json;
use serde_json::value::RawValue;
use tokio::time::Instant;

use super::owners::Sort;
use super::shared::Shared;
use crate::desired::Warmth;
use crate::{Desired, JobKind};

/// Each pass looks at all nodes, so changes are gathered for this long.
const PAUSE: Duration = Duration::from_millis(500);
const LONGEST_RETRY_DELAY: Duration = Duration::from_secs(300);
const PATCHES_AT_ONCE: usize = 16;

/// By node and label: whether it should have it, and who says so.
type Verdicts = BTreeMap<(String, String), (bool, Owner)>;

/// A set or standing job with its label, and what it says of its nodes if that is known.
type Claimant<'a> = (&'a Desired, &'a str, Option<&'a Warmth>);

/// The labels that are wrong. Of all that select a node, the newest decides.
fn corrections(mut claimants: Vec<Claimant>, fleet: &Fleet, fence: &Fence) -> Verdicts {
    claimants.sort_by_key(|(desired, ..)| Reverse(desired.age()));
    let mut verdicts = HashMap::new();
    for (desired, label, warmth) in &claimants {
        let selected =
            desired.targets().map(|it| it.select(fleet, fence).nodes).unwrap_or_default();
        for node in selected {
            let is_warm = warmth.and_then(|all| all.get(&node.name).copied());
            verdicts.entry((node.name.clone(), *label)).or_insert((is_warm, &desired.owner));
        }
    }
    // The nodes that have left, and that nobody else selects.
    for (desired, label, warmth) in &claimants {
        for node in warmth.iter().flat_map(|all| all.keys()) {
            verdicts.entry((node.clone(), *label)).or_insert((Some(false), &desired.owner));
        }
    }
    let wrong = verdicts.into_iter().filter_map(|((node, label), (is_warm, owner))| {
        let is_warm = is_warm?;
        let is_wrong = fleet.get(&node)?.labels.contains_key(label) != is_warm;
        is_wrong.then(|| ((node, label.to_owned()), (is_warm, owner.clone())))
    });
    wrong.collect()
}

impl<K: JobKind> Shared<K> {
    /// Returns only for a kind that has no such label.
    pub(super) async fn keep_warm_labels(&self) {
        if !K::DESIRED.is_some_and(|own| own.takes_standing) {
            return;
        }
        let (mut reports, mut nodes) = (self.reports.subscribe(), self.nodes.subscribe());
        // By node. One that refuses its label delays no other.
        let mut retries = HashMap::<String, (Instant, Backoff)>::new();
        loop {
            drop(nodes.take());
            let has_labels = reports.borrow_and_update().values().any(|it| it.warmth.is_some());
            let mut wrong = if has_labels { self.wrong_labels() } else { Verdicts::new() };
            retries.retain(|node, _| wrong.keys().any(|(name, _)| name == node));
            wrong.retain(|(node, _), _| retries.get(node).is_none_or(|it| it.0 <= Instant::now()));
            let patches = stream::iter(wrong)
                .map(|((node, label), verdict)| self.set_label(node, label, verdict));
            for node in patches.buffer_unordered(PATCHES_AT_ONCE).collect::<Vec<_>>().await {
                let first = (Instant::now(), Backoff::up_to(LONGEST_RETRY_DELAY));
                let (due, backoff) = retries.entry(node).or_insert(first);
                *due = Instant::now() + backoff.next_delay();
            }
            tokio::time::sleep(PAUSE).await;
            let due = retries.values().map(|(due, _)| *due).min();
            tokio::select! {
                _ = reports.changed() => {}
                _ = nodes.next(), if has_labels => {}
                () = tokio::time::sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {}
            }
        }
    }

    fn wrong_labels(&self) -> Verdicts {
        let all = Sort::BOTH.into_iter().flat_map(|sort| self.owners.all(sort));
        let labelled = all.filter_map(|desired| {
            let label = self.owners.standing(&desired.job)?.warm_label?;
            Some((self.reports.of(&desired), desired, label))
        });
        let labelled: Vec<_> = labelled.collect();
        let claimants = labelled.iter().map(|(report, desired, label)| {
            (desired, label.as_str(), report.as_ref().and_then(|it| it.warmth.as_ref()))
        });
        corrections(
            claimants.collect(),
            &self.nodes.read(),
            &self.context.settings().eligible_nodes,
        )
    }

    /// Gives the node back. The next pass shows whether the label is right, since admission may undo it.
    async fn set_label(
        &self,
        node: String,
        label: String,
        (is_warm, owner): (bool, Owner),
    ) -> String {
        let patch =
            Patch::Merge(json!({"metadata": {"labels": {&label: is_warm.then_some("true")}}}));
        match self.nodes.endpoint().patch::<Box<RawValue>>(&node, &patch).await {
            Ok(patched) => self.nodes.record(&patched),
            Err(error) if error.is_not_found() => {}
            Err(error) => {
                self.note_failure(&owner.name, &error);
                let message =
                    format!("the label {label} of the node {node} cannot be changed: {error}");
                self.context.events().warning(
                    &self.subject_of(&owner),
                    "WarmLabelRefused",
                    &message,
                );
            }
        }
        node
    }
}
