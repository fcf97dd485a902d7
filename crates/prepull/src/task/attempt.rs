//! What earlier Pods on a node have achieved. Each retry Pod carries it, so that they can be deleted.

use std::collections::{BTreeMap, BTreeSet};

use nodeward_core::{redact_known, text};
use nodeward_rollout::{TaskPod, pull_error};
use nodeward_runner::{Space, Transfer};
use oci_spec::distribution::Reference;
use serde::{Deserialize, Serialize};

use super::verdict::{Check, Pull, digest_of, is_denial};
use crate::spec::Spec;

/// Version 1 lacks the fields that have a default.
const FORMAT_VERSION: u32 = 2;
/// The most images in one Pod. A kubelet reports on them only once it has tried them all.
pub(super) const BATCH: usize = 20;
/// So that the causes fit in a Pod's annotations.
const LONGEST_CAUSE: usize = 512;
const MOST_CAUSES: usize = 256;
const REGISTRY_IS_AWAY: &str = "not tried: its registry failed a whole batch";
const CAUSE_NOT_KEPT: &str = "failed, after too many others to keep the cause";

/// A new Pod shows the cause again.
const PODS_TO_FIND_A_CAUSE: u32 = 2;

/// Images go by their place in the spec. One that is neither wanted nor lost has arrived.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Attempt {
    version: u32,
    pub(super) is_checked: bool,
    /// The images that are left, each with how often it has failed. This Pod has the first batch.
    wanted: BTreeMap<usize, u32>,
    /// The images that were given up, each with the cause.
    lost: BTreeMap<usize, String>,
    /// The check lets the pulls begin only with more room than this. `None` if it does not measure.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) room: Option<u64>,
    /// The disk before the first pull.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) before: Option<Space>,
    /// Why the disk could not be measured.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) unmeasured: Option<String>,
    /// Of the images that have arrived under a tag.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    digests: BTreeMap<usize, String>,
    /// The images for which the registry is asked, whatever the node holds.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(super) asked_again: BTreeSet<usize>,
    /// How many Pods came before the first that could pull this batch.
    #[serde(default)]
    pods_without_pulls: u32,
    /// How many Pods in a row have met an error that passes.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub(super) waits: u32,
    /// How many bytes had arrived when this Pod was made.
    #[serde(default, skip_serializing_if = "is_zero")]
    received: u64,
    /// Whether the last Pod has made room in the batch for images that were queued.
    #[serde(skip)]
    pub(super) is_new_batch: bool,
    #[serde(skip)]
    latest_cause: Option<(usize, String)>,
}

pub(super) enum State<'a> {
    Wanted,
    /// For a later batch.
    Queued,
    Arrived,
    Lost(&'a str),
}

impl Attempt {
    pub(super) fn first(spec: &Spec, room: Option<u64>) -> Self {
        Self {
            version: FORMAT_VERSION,
            is_checked: spec.checks.is_empty() && room.is_none(),
            wanted: (0..spec.images.len()).map(|index| (index, 0)).collect(),
            room,
            ..Self::default()
        }
    }

    /// For a node that holds these images.
    pub(super) fn without(mut self, held: impl Iterator<Item = usize>) -> Self {
        for index in held {
            self.wanted.remove(&index);
        }
        self
    }

    /// A Pod with no memo is a first one that does not measure.
    pub(super) fn of(pod: &TaskPod, spec: &Spec) -> Self {
        let is_in_spec = |attempt: &Self| {
            let indexes = attempt.wanted.keys().chain(attempt.lost.keys());
            indexes.chain(attempt.digests.keys()).all(|index| *index < spec.images.len())
        };
        let carried = serde_json::from_str(&pod.memo).ok().filter(is_in_spec);
        carried.unwrap_or_else(|| Self::first(spec, None))
    }

    /// For the Pod with this number.
    pub(super) fn memo(&self, number: u32) -> String {
        let mut memo = Self { version: FORMAT_VERSION, ..self.clone() };
        if self.latest_cause.is_none() && self.asked_again.is_empty() {
            memo.pods_without_pulls = number;
        }
        serde_json::json!(memo).to_string()
    }

    pub(super) fn check_in(&self, pod: &TaskPod, spec: &Spec) -> Check {
        if self.is_checked { Check::Passed(None) } else { Check::of(pod, !spec.checks.is_empty()) }
    }

    pub(super) fn take_in(&mut self, check: &Check) {
        if let Check::Passed(space) = check {
            if !self.is_checked && self.room.is_some() && space.is_none() {
                self.unmeasured = Some("it gave no measurement".to_owned());
            }
            (self.is_checked, self.before) = (true, self.before.or(*space));
        }
    }

    /// The same work, for a node that cannot run the runner.
    pub(super) fn unmeasured(self, cause: &str) -> Self {
        let unmeasured = Some(text::clip(cause, LONGEST_CAUSE));
        Self { is_checked: true, room: None, unmeasured, ..self }
    }

    /// Wants those of these images for which the registry has not been asked again yet.
    pub(super) fn asking_again(&self, images: impl Iterator<Item = usize>) -> Self {
        let mut next = self.clone();
        for index in images {
            if next.asked_again.insert(index) {
                next.wanted.insert(index, 0);
            }
        }
        next
    }

    /// What is left once the Pod has reported on all its images. `transfer` is from after that.
    pub(super) fn next(
        mut self,
        pod: &TaskPod,
        check: &Check,
        spec: &Spec,
        (passwords, transfer): (&[String], Option<Transfer>),
    ) -> Option<Self> {
        let number = pod.attempt.saturating_sub(self.pods_without_pulls);
        let waits = std::mem::take(&mut self.waits);
        let most_waits = pull_error::most_waits(transfer);
        let received = transfer.map_or(self.received, |it| it.received);
        let has_advanced = received > std::mem::replace(&mut self.received, received);
        let (batch, has_queue) = (self.batch().collect::<Vec<_>>(), !self.is_last_batch());
        for &index in &batch {
            let failures = self.wanted.remove(&index)?;
            let (failures, cause) = match Pull::of(pod, check, index) {
                Pull::Unreported => return None,
                Pull::Arrived => {
                    self.digests.remove(&index);
                    let digest = digest_of(pod, index, &spec.images[index]);
                    self.digests.extend(digest.map(|digest| (index, digest.to_owned())));
                    continue;
                }
                Pull::Interrupted(cause) => (failures, cause),
                Pull::Failed(cause) | Pull::Unexplained(cause) if has_advanced => {
                    self.waits = 1;
                    (failures, cause)
                }
                Pull::Failed(cause) if pull_error::is_passing(&cause) && waits < most_waits => {
                    self.waits = waits + 1;
                    (failures, cause)
                }
                // An older kubelet shows the error that is being waited out only for a moment.
                Pull::Unexplained(cause) if (1..most_waits).contains(&waits) => {
                    self.waits = waits + 1;
                    (failures, cause)
                }
                // The API server lets a node read a Secret only once it has seen a Pod there name it.
                // A kubelet that asks sooner pulls without it; the next Pod finds it in place.
                Pull::Failed(cause) if number == 0 && is_denial(&cause) => (failures, cause),
                Pull::Unexplained(cause) if number < PODS_TO_FIND_A_CAUSE => (failures, cause),
                Pull::Failed(cause) | Pull::Unexplained(cause) if failures < spec.retries => {
                    (failures + 1, cause)
                }
                Pull::Failed(cause) | Pull::Unexplained(cause) | Pull::Hopeless(cause) => {
                    let cause = text::clip(&redact_known(&cause, passwords), LONGEST_CAUSE);
                    let is_kept = self.lost.len() < MOST_CAUSES;
                    self.lost
                        .insert(index, if is_kept { cause } else { CAUSE_NOT_KEPT.to_owned() });
                    continue;
                }
            };
            self.wanted.insert(index, failures);
            self.latest_cause.get_or_insert_with(|| (index, redact_known(&cause, passwords)));
        }
        if has_queue {
            self.is_new_batch = batch.iter().any(|index| !self.wanted.contains_key(index));
            self.spare_queue(&batch, spec);
        }
        Some(self)
    }

    /// Keeps the errors that pass in one batch from being waited out in each of the others.
    fn spare_queue(&mut self, batch: &[usize], spec: &Spec) {
        if batch.iter().any(|index| matches!(self.state_of(*index), State::Arrived)) {
            self.waits = self.waits.min(1);
        }
        let is_waited_out =
            |index| self.lost.get(index).is_some_and(|it| pull_error::is_passing(it));
        if batch.iter().all(is_waited_out) {
            let registry = |index: &usize| {
                spec.images[*index].parse::<Reference>().map(|it| it.registry().to_owned()).ok()
            };
            let away: BTreeSet<_> = batch.iter().map(registry).collect();
            let given_up = self.wanted.extract_if(.., |index, _| away.contains(&registry(index)));
            self.lost.extend(given_up.map(|(index, _)| (index, REGISTRY_IS_AWAY.to_owned())));
        }
    }

    pub(super) fn quotes_errors(&self) -> bool {
        !self.lost.is_empty() || self.latest_cause.is_some()
    }

    pub(super) fn digests(&self) -> impl Iterator<Item = (usize, &str)> {
        self.digests.iter().map(|(index, digest)| (*index, digest.as_str()))
    }

    pub(super) fn is_over(&self) -> bool {
        self.wanted.is_empty()
    }

    pub(super) fn batch(&self) -> impl Iterator<Item = usize> {
        self.wanted.keys().copied().take(BATCH)
    }

    pub(super) fn is_last_batch(&self) -> bool {
        self.wanted.len() <= BATCH
    }

    /// The error for which an image is tried again.
    pub(super) fn latest_cause(&self) -> Option<&str> {
        self.latest_cause.as_ref().map(|(_, cause)| cause.as_str())
    }

    /// Such as `pulling`, or `pulling: 40 of 700 images are done`.
    pub(super) fn describe(&self, spec: &Spec) -> String {
        match spec.images.len() {
            ..=BATCH => "pulling".to_owned(),
            all => format!("pulling: {} of {all} images are done", all - self.wanted.len()),
        }
    }

    pub(super) fn most_failures(&self) -> u32 {
        self.wanted.values().copied().max().unwrap_or(0)
    }

    pub(super) fn state_of(&self, index: usize) -> State<'_> {
        match self.lost.get(&index) {
            Some(cause) => State::Lost(cause),
            None if self.batch().any(|it| it == index) => State::Wanted,
            None if self.wanted.contains_key(&index) => State::Queued,
            None => State::Arrived,
        }
    }

    pub(super) fn why_again(&self, spec: &Spec) -> String {
        self.latest_cause.as_ref().map_or_else(
            || self.describe(spec),
            |(index, cause)| format!("trying {} again: {cause}", spec.images[*index]),
        )
    }

    /// Why the node has failed, if it has.
    pub(super) fn failure(&self, spec: &Spec) -> Option<String> {
        let (index, cause) = self.lost.first_key_value()?;
        let (image, lost, all) = (&spec.images[*index], self.lost.len(), spec.images.len());
        Some(match lost {
            _ if lost == all && self.lost.values().all(|other| other == cause) => cause.clone(),
            1 => format!("{image}: {cause}"),
            _ => format!("{lost} of {all} images failed, first {image}: {cause}"),
        })
    }
}

fn is_zero<T: Default + PartialEq>(count: &T) -> bool {
    *count == T::default()
}
