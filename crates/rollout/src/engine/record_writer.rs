//! Decides when a record is written, and knows what the API server has of it.

use std::time::Duration;

use jiff::Timestamp;
use nodeward_api::{Findings, NodeRolloutSpec, NodeRolloutStatus, Phase};
use nodeward_core::task::JobStatus;
use nodeward_core::{ApiError, Backoff};

use super::backing::{self, Permitted};
use super::batch::{self, Batch, Progress, Version};
use crate::record::{self, Slices, Stored};

/// After a batch, the next waits so many times as long as that one took.
const PAUSE_PER_BATCH: u32 = 3;
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
const LONGEST_RETRY_DELAY: Duration = Duration::from_secs(8);

/// The `NodeRollout` that the API server has.
pub(super) struct Held {
    version: Version,
    /// `None` if it is not one that we may go on with.
    spec: Option<NodeRolloutSpec>,
    status: NodeRolloutStatus,
}

impl Held {
    pub(super) fn of(stored: &Stored) -> Self {
        let rollout = stored.rollout.as_ref().ok();
        Self {
            version: batch::version(&stored.json),
            spec: rollout.map(|rollout| rollout.spec.clone()),
            status: rollout.and_then(|rollout| rollout.status.clone()).unwrap_or_default(),
        }
    }
}

/// What a rollout wants stored.
#[derive(Clone, Copy)]
pub(super) struct Wanted<'a> {
    pub(super) name: &'a str,
    pub(super) spec: &'a NodeRolloutSpec,
    /// Without its text.
    pub(super) status: &'a NodeRolloutStatus,
    pub(super) nodes: &'a JobStatus,
    /// Grows with each change to any of those.
    pub(super) version: u64,
    pub(super) awaits_permits: bool,
}

/// What a batch makes true once all of it is written.
pub(super) struct Contents {
    pub(super) version: u64,
    pub(super) revision: u64,
    pub(super) permitted: Permitted,
    spec: NodeRolloutSpec,
    began: Timestamp,
}

pub(super) struct RecordWriter {
    held: Option<Held>,
    slices: Slices,
    /// The [`Wanted::version`] that is stored.
    stored: Option<u64>,
    writing: Option<Contents>,
    /// Why the last batch failed, if it did.
    error: Option<ApiError>,
    ended: Timestamp,
    took: Duration,
    retry_at: Timestamp,
    backoff: Backoff,
}

impl RecordWriter {
    /// With `slices`, the rollout goes on with what is `held`. Without, it replaces that.
    pub(super) fn new(mut held: Option<Held>, slices: Option<Slices>) -> Self {
        if let (Some(held), None) = (&mut held, &slices) {
            (held.spec, held.status) = Default::default();
        }
        Self {
            held,
            slices: slices.unwrap_or_default(),
            stored: None,
            writing: None,
            error: None,
            ended: Timestamp::MIN,
            took: Duration::ZERO,
            retry_at: Timestamp::MIN,
            backoff: Backoff::up_to(LONGEST_RETRY_DELAY),
        }
    }

    pub(super) fn phase(&self) -> Phase {
        self.held.as_ref().map_or(Phase::Pending, |held| held.status.phase)
    }

    pub(super) fn findings(&self) -> Option<&Findings> {
        self.held.as_ref().map(|held| &held.status.findings)
    }

    /// The record's identity, once its nodes are stored.
    pub(super) fn committed(&self) -> Option<&Version> {
        self.held.as_ref().filter(|_| self.phase() != Phase::Pending).map(|held| &held.version)
    }

    pub(super) fn has_stored(&self, version: u64) -> bool {
        self.stored >= Some(version)
    }

    pub(super) fn is_writing(&self) -> bool {
        self.writing.is_some()
    }

    pub(super) fn error(&self) -> Option<&ApiError> {
        self.error.as_ref()
    }

    /// When the next batch is due; `None` if there is nothing to write, or one is under way.
    pub(super) fn due(&self, wanted: Wanted) -> Option<Timestamp> {
        let pause = if wanted.status.phase != self.phase() {
            Duration::ZERO
        } else if wanted.awaits_permits {
            self.took.min(LONGEST_PAUSE)
        } else {
            (self.took * PAUSE_PER_BATCH).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
        };
        let is_due = !self.is_writing() && !self.has_stored(wanted.version);
        is_due.then(|| self.retry_at.max(self.ended + pause))
    }

    pub(super) fn begin(&mut self, wanted: Wanted, now: Timestamp) -> Batch {
        let Wanted { name, spec, nodes, version, .. } = wanted;
        let current = self.held.as_ref().filter(|held| held.spec.as_ref() == Some(spec));
        let creates = current.is_none();
        let earlier = current.map(|held| held.status.clone()).unwrap_or_default();
        if creates {
            self.slices = Slices::default();
        }
        let slices = self.slices.writes(nodes, spec.id());
        let status = record::with_text(spec, wanted.status.clone(), &earlier.conditions, now);
        let has_learnt = !creates && !slices.is_empty() && status.findings != earlier.findings;
        // An action goes with its effect on the findings, or it would be applied twice.
        let first_status = has_learnt.then(|| NodeRolloutStatus {
            findings: status.findings.clone(),
            actions: status.actions.clone(),
            ..earlier.clone()
        });
        self.writing = Some(Contents {
            version,
            revision: nodes.revision(),
            permitted: backing::permitted(nodes, wanted.status),
            spec: spec.clone(),
            began: now,
        });
        Batch {
            name: name.to_owned(),
            spec: spec.clone(),
            held: self.held.as_ref().map(|held| held.version.clone()),
            creates,
            checks_owner: wanted.awaits_permits,
            first_status,
            slices,
            last_status: (status != earlier).then_some(status),
        }
    }

    /// Gives what is now stored, if the whole batch was written.
    pub(super) fn end(&mut self, progress: Progress, now: Timestamp) -> Option<Contents> {
        let contents = self.writing.take()?;
        let (spec, status) = match self.held.take() {
            Some(held) if !progress.has_created => (held.spec, held.status),
            _ => (Some(contents.spec.clone()), NodeRolloutStatus::default()),
        };
        let status = progress.status.unwrap_or(status);
        self.held = progress.held.map(|version| Held { version, spec, status });
        for (number, resource_version) in progress.slices {
            self.slices.written(number, resource_version, contents.revision);
        }
        (self.ended, self.took) = (now, now.duration_since(contents.began).unsigned_abs());
        self.error = progress.error;
        if self.error.is_some() {
            self.retry_at = now + self.backoff.next_delay();
            return None;
        }
        self.backoff.reset();
        self.stored = Some(contents.version);
        Some(contents)
    }
}
