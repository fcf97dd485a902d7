//! The requests that change a job.

use kube::api::Patch;
use nodeward_core::task::JobState;
use nodeward_core::{ApiError, patch};
use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::job_writer::{JobWrite, JobWritten, Projection};
use super::shared::Shared;
use crate::annotations::ACCEPTED_ANNOTATION;
use crate::mark::Mark;
use crate::{Job, JobKind};

impl<K: JobKind> Shared<K> {
    pub(super) async fn write_job(&self, job: &Job, write: JobWrite) -> JobWritten {
        match write {
            JobWrite::Mark(mark) => JobWritten::Mark(self.mark(job, &mark).await),
            JobWrite::Status(Projection { version, status }) => {
                let written = self.replace_status(job, &status).await;
                JobWritten::Status(written.map(|job| (version, Box::new(job))))
            }
        }
    }

    pub(super) async fn mark(&self, job: &Job, mark: &Mark) -> Result<(), ApiError> {
        let (key, value) = mark.annotation();
        let patched = self.patch(job, &job.annotate([(key, value.clone())])).await;
        let problem = match &patched {
            Ok(job) if job.annotations.get(key) != Some(&value) => {
                "admission has dropped it".into()
            }
            Err(error) if error.is_refusal() || error.is_webhook_failure() => error.to_string(),
            _ => return patched.map(drop),
        };
        let note = format!(
            "the annotation {ACCEPTED_ANNOTATION} cannot be set, so a restored copy of this job \
             would be taken for a new one: {problem}"
        );
        self.warn(job, "AnnotationRefused", &note);
        patched.map(drop)
    }

    pub(super) async fn set_finalizers(
        &self,
        job: &Job,
        names: &[&String],
    ) -> Result<(), ApiError> {
        let (old, new) = (json!({"metadata": {}}), json!({"metadata": {"finalizers": names}}));
        self.patch(job, &patch::conditional(&job.meta.resource_version, &old, &new)).await.map(drop)
    }

    /// Leaves the rest of the status as it is.
    pub(super) async fn set_reason(&self, job: &Job, reason: &str) -> Result<(), ApiError> {
        let state = job.summary.as_ref().map_or(JobState::New, |summary| summary.state);
        let mut status = json!({"reason": reason});
        if job.has_newer_shape() {
            // An edit through v1alpha1 erases it, and upstream's schema requires it.
            status["phase"] = json!(state.phase());
        }
        if state == JobState::New {
            status["event"] = json!("Init");
        }
        let metadata = json!({"resourceVersion": job.meta.resource_version});
        let patch = Patch::Merge(json!({"metadata": metadata, "status": status}));
        let answer = self.jobs.endpoint().patch_status(&job.meta.name, &patch).await;
        self.take_status_answer(job, answer).map(drop)
    }

    /// Fails if the job has changed since we saw it.
    async fn replace_status(
        &self,
        job: &Job,
        status: &(impl Serialize + Sync),
    ) -> Result<Job, ApiError> {
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Body<'a, S> {
            api_version: &'a str,
            kind: &'a str,
            /// All of it. The API server would take each label and annotation that is left out for
            /// removed, and forget who owns it.
            metadata: Option<&'a RawValue>,
            status: S,
        }
        let (api_version, metadata) = (&job.api_version, job.metadata.as_deref());
        let body = Body { api_version, kind: K::SHAPE.kind.name, metadata, status };
        self.take_status_answer(
            job,
            self.jobs.endpoint().replace_status(&job.meta.name, &body).await,
        )
    }

    pub(super) async fn patch(&self, job: &Job, patch: &Patch<Value>) -> Result<Job, ApiError> {
        self.take_answer(job, self.jobs.endpoint().patch(&job.meta.name, patch).await)
    }

    fn take_status_answer(
        &self,
        job: &Job,
        answer: Result<Box<RawValue>, ApiError>,
    ) -> Result<Job, ApiError> {
        if let Some(error) = answer.as_ref().err().filter(|error| error.is_refusal()) {
            self.context.events().warning(&self.subject(job), "StatusRefused", &error.to_string());
        }
        self.take_answer(job, answer)
    }

    fn take_answer(
        &self,
        job: &Job,
        answer: Result<Box<RawValue>, ApiError>,
    ) -> Result<Job, ApiError> {
        let json = answer.inspect_err(|error| self.note_failure(&job.meta.name, error))?;
        self.jobs.record(&json);
        Ok(serde_json::from_str(json.get()).expect("any object decodes as a job"))
    }
}
