//! Sorts each job into those that run and those that need at most a single write.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use nodeward_core::task::JobStatus;
use nodeward_core::{ApiError, patch, text};
use serde_json::json;
use serde_json::value::{RawValue, to_raw_value};

use super::{Done, Engine, Run, Shared, story};
use crate::accepted::Accepted;
use crate::plan::Reason;
use crate::{Job, JobKind};

const RETRY_SOON: Duration = Duration::from_secs(1);
const RETRY_LATER: Duration = Duration::from_secs(60);

enum Chore {
    /// Keeps these, and drops the one that upstream's controller would have removed.
    SetFinalizers(Vec<String>),
    Annotate(Accepted),
    ReplaceStatus(BTreeMap<String, Box<RawValue>>),
}

impl<K: JobKind> Engine<K> {
    pub(super) fn look_at_job(&mut self, name: &str) {
        let Some(job) = self.shared.jobs.read().get(name).cloned() else {
            return;
        };
        let uid = &job.meta.uid;
        if job.meta.deletion_timestamp.is_some() {
            self.runs.get_mut(uid).into_iter().for_each(Run::stop);
            if job.meta.finalizers.contains(&upstream_finalizer::<K>()) {
                let others =
                    job.meta.finalizers.iter().filter(|name| **name != upstream_finalizer::<K>());
                self.start_chore(&job, Chore::SetFinalizers(others.cloned().collect()));
            }
            return;
        }
        let tally = match self.runs.get_mut(uid) {
            Some(run) => run.see(job.clone()),
            None => match job.status(&K::SHAPE) {
                Ok(status) => {
                    let tally = status.tally();
                    if !status.state().is_finished() {
                        self.runs.insert(uid.clone(), Run::new(&self.shared, job.clone(), status));
                    } else if let Some(status) = with_edits_reported::<K>(&job, &status) {
                        self.start_chore(&job, Chore::ReplaceStatus(status));
                    }
                    tally
                }
                // It may have finished, and a finished job must never run again.
                Err(cause) => {
                    return self.shared.warn(
                        &job,
                        "StatusUnreadable",
                        &format!("the job is left alone, because in its status {cause}"),
                    );
                }
            },
        };
        let gauges = self
            .gauges
            .entry(name.to_owned())
            .or_insert_with(|| story::node_gauges(self.shared.context.metrics()));
        story::count_nodes(gauges, K::SHAPE.name, name, tally);
    }

    /// A job that finished before our time has no record of its spec, until someone edits it.
    pub(super) fn notice_edit(&mut self, old: &Job, new: &Arc<Job>) {
        if !self.runs.contains_key(&new.meta.uid) && Accepted::stored_in(new).is_none() {
            let before = old.fields(&K::SHAPE);
            if before != new.fields(&K::SHAPE) {
                let accepted = Accepted::stored_in(old)
                    .unwrap_or_else(|| Accepted::of_refused_spec(old, &before));
                self.start_chore(new, Chore::Annotate(accepted));
            }
        }
    }

    fn start_chore(&mut self, job: &Arc<Job>, chore: Chore) {
        if !self.chores.insert(job.meta.name.clone()) {
            return;
        }
        let (shared, job) = (self.shared.clone(), job.clone());
        self.work.spawn(async move {
            if let Err(error) = shared.do_chore(&job, chore).await {
                let is_passing =
                    error.is_transient() || error.is_conflict() || error.is_not_found();
                tokio::time::sleep(if is_passing { RETRY_SOON } else { RETRY_LATER }).await;
            }
            Done::Chore(job.meta.name.clone())
        });
    }
}

impl<K: JobKind> Shared<K> {
    async fn do_chore(&self, job: &Job, chore: Chore) -> Result<(), ApiError> {
        match chore {
            Chore::SetFinalizers(finalizers) => {
                let (old, new) =
                    (json!({"metadata": {}}), json!({"metadata": {"finalizers": finalizers}}));
                self.patch(job, &patch::guarded(&job.meta.resource_version, &old, &new)).await
            }
            Chore::Annotate(accepted) => self.annotate(job, Some(&accepted), None).await,
            Chore::ReplaceStatus(status) => self.replace_status(job, &status).await.map(drop),
        }
    }

    fn warn(&self, job: &Job, reason: &'static str, note: &str) {
        tracing::warn!(controller = K::SHAPE.name, job = job.meta.name, "{note}");
        self.context.events().warning(&self.subject(job), reason, note);
    }

    /// Warns if another controller has been at an unfinished job. Returns whether it did.
    pub(super) fn warn_of_rival(&self, job: &Job) -> bool {
        let finalizer = job.meta.finalizers.iter().find(|name| **name == upstream_finalizer::<K>());
        let signs = job
            .other_writers
            .iter()
            .map(|write| format!("a status write by {:?}", text::clip(&write.manager, 80)));
        let signs: Vec<_> =
            signs.chain(finalizer.map(|name| format!("the finalizer {name}"))).collect();
        if !signs.is_empty() {
            let note = format!(
                "another controller works on this job ({}): switch off KubeEdge's task manager and its node task controllers",
                signs.join(", ")
            );
            self.warn(job, "SecondController", &note);
        }
        !signs.is_empty()
    }
}

fn upstream_finalizer<K: JobKind>() -> String {
    format!("kubeedge.io/{}-controller", K::SHAPE.kind.name.to_lowercase())
}

/// A finished job's status with its reason brought up to date, if it is not.
fn with_edits_reported<K: JobKind>(
    job: &Job,
    status: &JobStatus,
) -> Option<BTreeMap<String, Box<RawValue>>> {
    let reason = Reason::with_edits(
        status.reason(),
        &Accepted::stored_in(job)?.ignored_edits(&job.fields(&K::SHAPE)),
    );
    if reason == status.reason() {
        return None;
    }
    let mut fields: BTreeMap<String, Box<RawValue>> =
        serde_json::from_str(job.status_text()).ok()?;
    fields.insert("reason".to_owned(), to_raw_value(&reason).ok()?);
    if job.has_newer_shape() {
        // An edit through v1alpha1 erases it, and upstream's schema requires it.
        fields.insert("phase".to_owned(), to_raw_value(status.state().phase()).ok()?);
    }
    Some(fields)
}
