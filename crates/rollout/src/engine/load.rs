//! Reads all that an unfinished job goes on from.

use std::sync::Arc;

use jiff::Timestamp;
use nodeward_api::{NodeRollout, NodeRolloutStatus};
use nodeward_core::task::{JobStatus, NodeState, NodeStatus};

use super::record_writer::Held;
use super::shared::{RecordSummary, Shared, seniority};
use super::trust::{self, Source};
use crate::record::{self, JobWithStatus, ReadError, Record, Slices, Stored, adopt};
use crate::{Job, JobKind, hold};

pub(super) struct Loaded {
    pub(super) record: Record,
    /// The `NodeRollout` that has the record's name, if any.
    pub(super) held: Option<Held>,
    /// `Some` if the record was read from it. Otherwise it is to be replaced.
    pub(super) slices: Option<Slices>,
    /// The nodes of the newer jobs that have ended, by job, if the newest wins in this kind.
    pub(super) newer: Vec<(String, JobStatus)>,
}

impl<K: JobKind> Shared<K> {
    /// `None` if the job has finished or is gone, which the cache is about to show.
    pub(super) async fn load(&self, job: &Job, name: &str) -> Result<Option<Loaded>, ReadError> {
        let _held = self.load_limit.acquire().await;
        // The job first, since whatever it vouches for was written before it.
        let fresh = self.jobs.endpoint().get::<JobWithStatus>(&job.meta.name).await?;
        if let Some(fresh) = &fresh {
            self.jobs.record(&fresh.json);
        }
        let is_open = |it: &JobWithStatus| it.job.meta.uid == job.meta.uid && !it.job.is_finished();
        let Some(JobWithStatus { job, status, .. }) = fresh.filter(is_open) else {
            return Ok(None);
        };
        let stored = self.records.rollouts.get::<Stored>(name).await?;
        if let Some(stored) = &stored {
            self.summaries.record(&stored.json);
        }
        let held = stored.as_ref().map(Held::of);
        let mut record = match trust::source(&job, stored.as_ref()) {
            Source::Held(problem) => return Err(ReadError::Record { name: name.into(), problem }),
            Source::Record(rollout) => {
                let (record, slices) = self.records.with_nodes(rollout.clone(), &K::SHAPE).await?;
                let newer = self.newer_than(&record).await?;
                return Ok(Some(Loaded { record, held, slices: Some(slices), newer }));
            }
            Source::JobStatus => self.with_permits(
                &job,
                adopt::adopt(
                    adopt::view(&job, status.as_deref(), &K::SHAPE).map_err(ReadError::Status)?,
                ),
            ),
            Source::Afresh => {
                let spec = record::first_spec(&job, &K::SHAPE);
                Record::new(spec, NodeRolloutStatus::default(), Vec::new())
            }
        };
        // A job that was seen in time is not forgotten, however long it has been held since.
        let earlier = stored.filter(|stored| stored.is_ours).and_then(|stored| stored.rollout.ok());
        let earlier = earlier.and_then(|NodeRollout { status, .. }| status);
        record.status.findings = match earlier.filter(|status| status.observed_generation > 0) {
            Some(status) => status.findings,
            None => hold::first_findings(&job, Timestamp::now()),
        };
        let newer = self.newer_than(&record).await?;
        Ok(Some(Loaded { record, held, slices: None, newer }))
    }

    /// A record that cannot be read stops no other job.
    async fn newer_than(&self, record: &Record) -> Result<Vec<(String, JobStatus)>, ReadError> {
        let is_newer = |other: &&Arc<RecordSummary>| {
            K::NEWEST_WINS
                && other.phase.is_finished()
                && other.owner.as_ref().is_some_and(|owner| owner.kind == record.spec.owner.kind)
                && other.seniority > seniority(&record.spec)
        };
        let names: Vec<_> =
            self.summaries.read().values().filter(is_newer).map(|it| it.name.clone()).collect();
        let mut newer = Vec::new();
        for name in names {
            let stored = self.records.rollouts.get::<Stored>(&name).await?;
            let Some(Ok(rollout)) = stored.map(|stored| stored.rollout) else { continue };
            match self.records.whole(rollout, &K::SHAPE).await {
                Ok(Record { spec, nodes, .. }) => newer.push((spec.owner.name, nodes)),
                Err(error @ ReadError::Api(_)) => return Err(error),
                Err(_) => {}
            }
        }
        Ok(newer)
    }

    /// The changes that an adopted job has under way count as permitted. None that appears later does.
    fn with_permits(&self, job: &Job, mut record: Record) -> Record {
        let fleet = self.nodes.read();
        let permit = |mut status: NodeStatus| {
            if let (None, Some(node)) = (status.outcome(), fleet.get(&status.name)) {
                status.permits = self.kind.permits_in_force(job, node);
                // The job's status may lag behind.
                if !status.permits.is_empty() && record.status.halt.is_none() {
                    status.state = NodeState::Running;
                }
            }
            status
        };
        let nodes = record.nodes.nodes().iter().cloned().map(permit).collect();
        record.nodes = JobStatus::restore(record.nodes.state(), record.nodes.time(), nodes);
        record
    }
}
