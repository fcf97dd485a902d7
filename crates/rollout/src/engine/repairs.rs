//! The single writes that a job needs while it has no running rollout to show.

use jiff::Timestamp;
use nodeward_api::NodeRollout;
use nodeward_core::{ApiError, text};
use serde_json::value::RawValue;

use super::shared::{RecordSummary, Shared};
use crate::accepted::Accepted;
use crate::mark::Mark;
use crate::record::{self, ReadError, Record, adopt};
use crate::{Job, JobKind, Shape, render, status};

#[derive(Debug, PartialEq)]
pub(super) enum Repair {
    /// Upstream's controller would have removed its finalizer from a deleted job.
    DropFinalizer,
    Mark(Mark),
    Reason(String),
    /// Says in a finished job and in its record which edits are ignored.
    Edits(Vec<String>),
}

/// `record` is the job's own, and `hold` why it stands still, if only its reason can say so.
pub(super) fn needed(
    job: &Job,
    shape: &Shape,
    record: Option<&RecordSummary>,
    (hold, is_standing): (Option<String>, bool),
) -> Option<Repair> {
    if job.meta.deletion_timestamp.is_some() {
        return has_upstream_finalizer(job, shape).then_some(Repair::DropFinalizer);
    }
    if let Some(mark) = Mark::scrubbed(job) {
        return Some(Repair::Mark(mark));
    }
    let summary = job.summary.as_ref().ok()?;
    if !job.is_finished() || is_standing {
        return hold.filter(|reason| *reason != summary.reason).map(Repair::Reason);
    }
    let accepted = Accepted { digests: Mark::of(job)?.digests, ..Accepted::default() };
    let edits = accepted.ignored_edits(&job.fields(shape));
    match record.filter(|record| record.phase == record::phase(summary.state)) {
        Some(record) => (record.ignored_edits != edits).then_some(Repair::Edits(edits)),
        None => Some(adopt::with_edits(&summary.reason, &edits))
            .filter(|reason| *reason != summary.reason)
            .map(Repair::Reason),
    }
}

/// A job that finished before our time has no mark, until someone edits it.
pub(super) fn after_edit(old: &Job, new: &Job, shape: &Shape) -> Option<Repair> {
    let before = (new.is_finished() && Mark::of(new).is_none()).then(|| old.fields(shape))?;
    let first = || Mark::new(old, Accepted::of_refused_spec(&before).digests);
    (before != new.fields(shape)).then(|| Repair::Mark(Mark::of(old).unwrap_or_else(first)))
}

/// What shows that another controller has been at a job, if anything does.
pub(super) fn rival_warning(job: &Job, shape: &Shape) -> Option<String> {
    let writes = job.other_writers.iter();
    let signs =
        writes.map(|write| format!("a status write by {:?}", text::clip(&write.manager, 80)));
    let finalizer = has_upstream_finalizer(job, shape)
        .then(|| format!("the finalizer {}", upstream_finalizer(shape)));
    let signs = signs.chain(finalizer).collect::<Vec<_>>().join(", ");
    (!signs.is_empty()).then(|| {
        format!(
            "another controller works on this job ({signs}): switch off KubeEdge's task manager \
             and its node task controllers"
        )
    })
}

fn has_upstream_finalizer(job: &Job, shape: &Shape) -> bool {
    job.meta.finalizers.contains(&upstream_finalizer(shape))
}

fn upstream_finalizer(shape: &Shape) -> String {
    format!("kubeedge.io/{}-controller", shape.kind.name.to_lowercase())
}

impl<K: JobKind> Shared<K> {
    pub(super) async fn repair(&self, job: &Job, repair: Repair) -> Result<(), ApiError> {
        match repair {
            Repair::DropFinalizer => {
                let upstream = upstream_finalizer(&K::SHAPE);
                let others = job.meta.finalizers.iter().filter(|name| **name != upstream);
                self.set_finalizers(job, &others.collect::<Vec<_>>()).await
            }
            Repair::Mark(mark) => self.mark(job, &mark).await,
            Repair::Reason(reason) => self.set_reason(job, &reason).await,
            Repair::Edits(edits) => self.note_edits(job, edits).await,
        }
    }

    /// The record goes last, since it says whether this is still to do.
    async fn note_edits(&self, job: &Job, edits: Vec<String>) -> Result<(), ApiError> {
        let name = record::record_name(K::SHAPE.name, &job.meta.name, &job.meta.uid);
        let Some(mut rollout) = self.records.rollouts.get::<NodeRollout>(&name).await? else {
            return Ok(());
        };
        let mut status = rollout.status.take().unwrap_or_default();
        let earlier = std::mem::take(&mut status.conditions);
        status.ignored_edits = edits;
        rollout.status = Some(record::with_text(&rollout.spec, status, &earlier, Timestamp::now()));
        let reason = match self.records.with_nodes(rollout.clone(), &K::SHAPE).await {
            Ok((Record { spec, status, nodes }, _)) => {
                let reason = |more: &[String]| render::message(&spec, &status, more);
                status::encode(&nodes, &name, &job.room(K::SHAPE), reason).reason().to_owned()
            }
            Err(ReadError::Api(error)) => return Err(error),
            Err(_) => rollout.status.clone().unwrap_or_default().message,
        };
        self.set_reason(job, &reason).await?;
        let written: Box<RawValue> = self.records.rollouts.replace_status(&name, &rollout).await?;
        self.summaries.record(&written);
        Ok(())
    }
}
