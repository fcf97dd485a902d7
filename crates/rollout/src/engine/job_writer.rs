//! Decides when the job itself is written: its mark, and the status that shows its record.

use std::time::Duration;

use jiff::Timestamp;
use nodeward_api::NodeRolloutStatus;
use nodeward_core::task::{JobState, JobStatus};
use nodeward_core::{ApiError, Backoff};

use super::rollout::Rollout;
use crate::desired::standing;
use crate::mark::Mark;
use crate::status::{self, Encoded};
use crate::{Job, JobKind, Terms, render};

/// Status writes may take one part of the time in this many.
const PAUSE_PER_WRITE: u32 = 10;
const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// A write costs the API server about a millisecond for each node, which the work needs more.
const BUSY_PAUSE_PER_NODE: Duration = Duration::from_millis(25);
const LONGEST_BUSY_PAUSE: Duration = Duration::from_secs(120);
const LONGEST_RETRY_DELAY: Duration = Duration::from_secs(8);
const LONGEST_MARK_DELAY: Duration = Duration::from_secs(300);

/// A status that shows one version of the record.
pub(super) struct Projection {
    pub(super) version: u64,
    pub(super) status: Encoded,
}

pub(super) enum JobWrite {
    Mark(Mark),
    Status(Projection),
}

pub(super) enum JobWritten {
    Mark(Result<(), ApiError>),
    /// With the version, and the job as it then was.
    Status(Result<(u64, Box<Job>), ApiError>),
}

pub(super) struct JobWriter {
    /// The version of the record that the job shows, and the digest of that status.
    shown: Option<(u64, u64)>,
    /// The next status. It waits until the record has all that it says.
    prepared: Option<Projection>,
    began: Option<Timestamp>,
    ended: Timestamp,
    took: Duration,
    retry_at: Timestamp,
    backoff: Backoff,
    /// How often the server has refused what we thought would fit.
    halvings: u32,
    /// The last mark that was sent, and when it may be sent again.
    marked: Option<(Mark, Timestamp)>,
    mark_backoff: Backoff,
    /// Whether the status has to wait for another try at the mark.
    awaits_mark: bool,
}

impl JobWriter {
    pub(super) fn new() -> Self {
        Self {
            shown: None,
            prepared: None,
            began: None,
            ended: Timestamp::MIN,
            took: Duration::ZERO,
            retry_at: Timestamp::MIN,
            backoff: Backoff::up_to(LONGEST_RETRY_DELAY),
            halvings: 0,
            marked: None,
            mark_backoff: Backoff::up_to(LONGEST_MARK_DELAY),
            awaits_mark: false,
        }
    }

    pub(super) fn is_writing(&self) -> bool {
        self.began.is_some()
    }

    /// When the next status is to be prepared; `None` if the job shows this version, or is about to.
    fn due(
        &self,
        job: &Job,
        (nodes, state): (&JobStatus, JobState),
        version: u64,
    ) -> Option<Timestamp> {
        let summary = job.summary.as_ref().ok();
        let is_shown = self.shown == summary.map(|summary| (version, summary.digest));
        if self.is_writing() || self.prepared.is_some() || is_shown && summary.is_some() {
            return None;
        }
        let mut pause = (self.took * PAUSE_PER_WRITE).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        if summary.map_or(JobState::New, |summary| summary.state) != state {
            pause = Duration::ZERO;
        } else if nodes.tally().running > 0 {
            let size = u32::try_from(nodes.nodes().len()).unwrap_or(u32::MAX);
            pause = pause.max((BUSY_PAUSE_PER_NODE * size).min(LONGEST_BUSY_PAUSE));
        }
        Some(self.retry_at.max(self.ended + pause))
    }

    /// Prepares the status that shows the record of this name, or gives the time when that is due.
    pub(super) fn prepare<K: JobKind>(
        &mut self,
        job: &Job,
        (record, rollout): (&str, &Rollout<K>),
        now: Timestamp,
    ) -> Option<Timestamp> {
        let Rollout { spec, status, nodes, version, .. } = rollout;
        let state = spec.revision.as_ref().map_or(nodes.state(), |_| {
            let terms = Terms::parse_accepted(&job.fields(&K::SHAPE));
            terms.map_or(nodes.state(), |terms| standing::state(nodes, terms.tolerance))
        });
        let due = self.due(job, (nodes, state), *version)?;
        if now < due {
            return Some(due);
        }
        let members = spec.revision.as_ref().map(|_| standing::shown(nodes, state));
        let nodes = members.as_ref().unwrap_or(nodes);
        let status = NodeRolloutStatus { counts: nodes.tally().counts(), ..status.clone() };
        let room = job.room(K::SHAPE).halved(self.halvings);
        let status =
            status::encode(nodes, record, &room, |more| render::message(spec, &status, more));
        self.prepared = Some(Projection { version: *version, status });
        None
    }

    /// The write to begin now, or when to ask again. `mark` is the one that the job should have.
    pub(super) fn next(
        &mut self,
        job: &Job,
        mark: Option<Mark>,
        is_stored: impl Fn(u64) -> bool,
        now: Timestamp,
    ) -> Result<JobWrite, Option<Timestamp>> {
        if self.is_writing() {
            return Err(None);
        }
        let mut mark_at = None;
        if let Some(mark) = mark.filter(|mark| Mark::of(job).as_ref() != Some(mark)) {
            // A webhook may refuse or drop it. The job runs even so.
            let earlier = self.marked.as_ref().filter(|(sent, _)| *sent == mark);
            mark_at = earlier.map(|(_, again)| *again).filter(|again| now < *again);
            if mark_at.is_none() {
                self.marked = Some((mark.clone(), now + self.mark_backoff.next_delay()));
                self.began = Some(now);
                return Ok(JobWrite::Mark(mark));
            } else if self.awaits_mark {
                return Err(mark_at);
            }
        }
        let projection = self.prepared.take_if(|next| is_stored(next.version)).ok_or(mark_at)?;
        self.began = Some(now);
        Ok(JobWrite::Status(projection))
    }

    pub(super) fn end(&mut self, written: JobWritten, now: Timestamp) {
        let took = now.duration_since(self.began.take().unwrap_or(now)).unsigned_abs();
        match written {
            JobWritten::Mark(result) => {
                self.awaits_mark =
                    result.is_err_and(|error| !error.is_refusal() && !error.is_webhook_failure());
                if let (true, Some((_, again))) = (self.awaits_mark, &mut self.marked) {
                    *again = now + self.backoff.next_delay();
                    self.mark_backoff.reset();
                }
            }
            JobWritten::Status(Ok((version, job))) => {
                self.shown = job.summary.ok().map(|summary| (version, summary.digest));
                (self.ended, self.took) = (now, took);
                self.backoff.reset();
            }
            JobWritten::Status(Err(error)) => {
                let is_too_large = error.code == Some(413)
                    || error.message.contains("too large")
                    || error.message.contains("larger than max");
                self.halvings += u32::from(is_too_large);
                self.retry_at = now + self.backoff.next_delay();
            }
        }
    }
}
