//! Writes to one job, one at a time. Status writes are paced by what they cost the API server.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use kube::api::Patch;
use nodeward_core::task::{JobState, JobStatus};
use nodeward_core::{ApiError, Backoff};
use serde::Serialize;
use serde_json::{Value, json, value::RawValue};

use super::run::{News, Turn};
use super::{Done, Shared};
use crate::accepted::{self, Accepted};
use crate::status::{self, Room};
use crate::{Findings, Job, JobKind, findings};

/// Status writes may take one part of the time in this many.
const INTERVAL_PER_WRITE: u32 = 10;
const SHORTEST_INTERVAL: Duration = Duration::from_millis(250);
const LONGEST_INTERVAL: Duration = Duration::from_secs(30);
const LONGEST_RETRY_DELAY: Duration = Duration::from_secs(8);

pub(super) enum Written {
    Annotation(Result<(), ApiError>),
    Status(Result<Stored, ApiError>, Duration),
}

/// The status that the API server is known to have.
#[derive(Clone, Copy)]
pub(super) struct Stored {
    /// `None` if someone else has changed it.
    revision: Option<u64>,
    state: JobState,
    digest: u64,
}

pub(super) struct Writer {
    stored: Stored,
    room: Room,
    is_writing: bool,
    is_failing: bool,
    /// An admission webhook can refuse any change to a job. It still runs, by its present spec after a restart.
    can_annotate: bool,
    paced_until: Timestamp,
    retry_at: Timestamp,
    backoff: Backoff,
}

impl Writer {
    pub(super) fn new(job: &Job, status: &JobStatus, room: Room) -> Self {
        Self {
            stored: Stored {
                revision: Some(status.revision()),
                state: status.state(),
                digest: digest(job),
            },
            room,
            is_writing: false,
            is_failing: false,
            can_annotate: true,
            paced_until: Timestamp::MIN,
            retry_at: Timestamp::MIN,
            backoff: Backoff::up_to(LONGEST_RETRY_DELAY),
        }
    }

    pub(super) fn stored_state(&self) -> JobState {
        self.stored.state
    }

    pub(super) fn is_writing(&self) -> bool {
        self.is_writing
    }

    pub(super) fn can_annotate(&self) -> bool {
        self.can_annotate
    }

    /// Whether results have nowhere to go: a write of the status has failed, and none has succeeded since.
    /// A conflict does not count: it only says that the job has changed.
    pub(super) fn is_failing(&self) -> bool {
        self.is_failing
    }

    /// Whether the job holds a status that we do not know. It will be written over.
    pub(super) fn finds_foreign_status(&mut self, job: &Job) -> bool {
        let found = digest(job);
        let is_foreign = found != self.stored.digest;
        if is_foreign {
            self.stored = Stored { revision: None, digest: found, ..self.stored };
        }
        is_foreign
    }

    /// Starts the write that is due, if any. Gives the time when one will be.
    pub(super) fn write<K: JobKind>(
        &mut self,
        job: &Arc<Job>,
        unstored: (Option<&Accepted>, Option<&Findings>),
        status: &mut JobStatus,
        turn: &mut Turn<K>,
    ) -> Option<Timestamp> {
        let (accepted, findings) = if self.can_annotate { unstored } else { (None, None) };
        let annotates = accepted.is_some() || findings.is_some();
        if self.is_writing || (!annotates && self.stored.revision == Some(status.revision())) {
            return None;
        }
        let is_urgent = accepted.is_some() || status.state() != self.stored.state;
        let due = if is_urgent { self.retry_at } else { self.retry_at.max(self.paced_until) };
        if turn.world.now < due {
            return Some(due);
        }
        self.is_writing = true;
        let (shared, job) = (turn.shared.clone(), job.clone());
        let done = |job: &Job, written| Done::Run(job.meta.uid.clone(), News::Written(written));
        // The annotations go first: a result in the status lets its Pod be deleted.
        if annotates {
            let (accepted, findings) = (accepted.cloned(), findings.cloned());
            turn.work.spawn(async move {
                let result = shared.annotate(&job, accepted.as_ref(), findings.as_ref()).await;
                done(&job, Written::Annotation(result))
            });
            return None;
        }
        let encoded = status::encode(status, self.room.beside(&job));
        status::shed(status, &K::SHAPE, &encoded, turn.world.now);
        let (revision, state) = (Some(status.revision()), status.state());
        turn.work.spawn(async move {
            let started = Instant::now();
            let stored = shared.replace_status(&job, &encoded).await.map(|job| Stored {
                revision,
                state,
                digest: digest(&job),
            });
            done(&job, Written::Status(stored, started.elapsed()))
        });
        None
    }

    /// Gives the revision that is now stored, if a status was written.
    pub(super) fn take_in(&mut self, written: Written) -> Option<u64> {
        self.is_writing = false;
        if let Written::Status(result, _) = &written {
            self.is_failing =
                result.as_ref().is_err_and(|error| self.is_failing || !error.is_conflict());
        }
        let now = Timestamp::now();
        match written {
            Written::Annotation(Ok(())) => {}
            Written::Annotation(Err(error)) if !error.is_transient() && !error.is_conflict() => {
                self.can_annotate = false;
            }
            Written::Status(Ok(stored), took) => {
                self.stored = stored;
                self.paced_until =
                    now + (took * INTERVAL_PER_WRITE).clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL);
                self.backoff.reset();
                return stored.revision;
            }
            Written::Annotation(Err(error)) | Written::Status(Err(error), _) => {
                if error.code == Some(413)
                    || error.message.contains("too large")
                    || error.message.contains("larger than max")
                {
                    self.room.halve();
                }
                self.retry_at = now + self.backoff.next_delay();
            }
        }
        None
    }
}

fn digest(job: &Job) -> u64 {
    let mut hasher = DefaultHasher::new();
    job.status_text().hash(&mut hasher);
    hasher.finish()
}

impl<K: JobKind> Shared<K> {
    pub(super) async fn annotate(
        &self,
        job: &Job,
        accepted: Option<&Accepted>,
        findings: Option<&Findings>,
    ) -> Result<(), ApiError> {
        let annotations = [
            accepted.map(|accepted| (accepted::ANNOTATION, json!(accepted).to_string())),
            findings.map(|findings| (findings::ANNOTATION, json!(findings).to_string())),
        ];
        self.patch(job, &job.annotate(annotations.into_iter().flatten())).await
    }

    pub(super) async fn patch(&self, job: &Job, patch: &Patch<Value>) -> Result<(), ApiError> {
        let patched = self.jobs.endpoint().patch::<Box<RawValue>>(&job.meta.name, patch).await;
        patched
            .map(|patched| self.jobs.record(&patched))
            .inspect_err(|error| self.note_failure(&job.meta.name, error))
    }

    /// Fails if the job has changed since we saw it.
    pub(super) async fn replace_status(
        &self,
        job: &Job,
        status: &(impl Serialize + Sync),
    ) -> Result<Job, ApiError> {
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Body<'a, S> {
            api_version: &'a str,
            kind: &'a str,
            metadata: serde_json::Value,
            status: S,
        }
        let metadata = json!({"name": job.meta.name, "uid": job.meta.uid, "resourceVersion": job.meta.resource_version});
        let body =
            Body { api_version: &job.api_version, kind: K::SHAPE.kind.name, metadata, status };
        let written = self
            .jobs
            .endpoint()
            .replace_status::<Box<RawValue>>(&job.meta.name, &body)
            .await
            .inspect_err(|error| {
                self.note_failure(&job.meta.name, error);
                if !error.is_transient() && !error.is_conflict() && !error.is_not_found() {
                    self.context.events().warning(
                        &self.subject(job),
                        "StatusRefused",
                        &error.to_string(),
                    );
                }
            })?;
        self.jobs.record(&written);
        Ok(serde_json::from_str(written.get()).expect("any object decodes as a job"))
    }
}
