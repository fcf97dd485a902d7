//! Reads all that an unfinished job goes on from.

use std::sync::Arc;

use jiff::Timestamp;
use nodeward_api::{NodeRollout, NodeRolloutSpec, NodeRolloutStatus};
use nodeward_core::task::{JobStatus, NodeState, NodeStatus};

use nodeward_core::ApiError;
use serde_json::value::RawValue;

use super::record_writer::Held;
use super::shared::{RecordSummary, Shared, seniority};
use super::trust::{self, Source};
use crate::desired::ledger::{self, FOLLOWS_LABEL};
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
    /// For a revision that has yet to begin: what its nodes have already.
    pub(super) previous: Option<Record>,
}

impl<K: JobKind> Shared<K> {
    /// `None` if the job has finished or is gone, which the cache is about to show.
    pub(super) async fn load(&self, job: &Job, name: &str) -> Result<Option<Loaded>, ReadError> {
        let _held = self.load_limit.acquire().await;
        // The job first, since whatever it vouches for was written before it.
        let Some((job, status)) = self.read_afresh(job).await? else { return Ok(None) };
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
                return Ok(Some(Loaded {
                    record,
                    held,
                    slices: Some(slices),
                    newer,
                    previous: None,
                }));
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
        let previous = Box::pin(self.previous_of(&job)).await?;
        Ok(Some(Loaded { record, held, slices: None, newer, previous }))
    }

    /// With its status. `None` unless it is still open.
    async fn read_afresh(
        &self,
        job: &Job,
    ) -> Result<Option<(Job, Option<Box<RawValue>>)>, ApiError> {
        if job.revision.is_some() {
            return Ok(Some((job.clone(), None)));
        }
        let fresh = self.jobs.endpoint().get::<JobWithStatus>(&job.meta.name).await?;
        if let Some(fresh) = &fresh {
            self.jobs.record(&fresh.json);
        }
        let is_open = |it: &JobWithStatus| it.job.meta.uid == job.meta.uid && !it.job.is_finished();
        Ok(fresh.filter(is_open).map(|fresh| (fresh.job, fresh.status)))
    }

    /// Without it, the nodes are only asked again.
    async fn previous_of(&self, job: &Job) -> Result<Option<Record>, ApiError> {
        let Some(revision) = &job.revision else { return Ok(None) };
        if let Some(name) = &revision.revision.previous {
            return ReadError::if_readable(self.records.named(name, &K::SHAPE).await);
        }
        let jobs: Vec<_> = self.jobs.read().values().cloned().collect();
        let Some(standing) = jobs.iter().find(|it| it.meta.uid == revision.owner.uid) else {
            return Ok(None);
        };
        let follows =
            |it: &&Arc<Job>| it.meta.labels.get(FOLLOWS_LABEL) == Some(&standing.meta.uid);
        let mut follow_ups: Vec<_> = jobs.iter().filter(follows).collect();
        follow_ups.sort_by_key(|it| it.meta.creation_timestamp);
        let mut records = Vec::new();
        for job in [standing].into_iter().chain(follow_ups) {
            records.extend(ReadError::if_readable(
                self.records.of_job(self.jobs.endpoint(), &K::SHAPE, job).await,
            )?);
        }
        let label = self.owners.standing(standing).and_then(|it| it.warm_label);
        Ok(ledger::results(standing, records, (&self.nodes.read(), label.as_deref())))
    }

    /// A record that cannot be read stops no other job.
    async fn newer_than(&self, record: &Record) -> Result<Vec<(String, JobStatus)>, ReadError> {
        let is_newer = |other: &&Arc<RecordSummary>| {
            K::NEWEST_WINS
                && other.phase.is_finished()
                && other.owner.as_ref().is_some_and(|owner| self.owners.sort_of(owner).is_some())
                && (other.revision.is_none() || record.spec.revision.is_none())
                && other.seniority > seniority(&record.spec)
        };
        let names: Vec<_> =
            self.summaries.read().values().filter(is_newer).map(|it| it.name.clone()).collect();
        let mut newer = Vec::new();
        for name in names {
            let stored = self.records.rollouts.get::<Stored>(&name).await?;
            let Some(Ok(rollout)) = stored.map(|stored| stored.rollout) else { continue };
            let subjects =
                |spec: &NodeRolloutSpec| self.kind.subjects(&spec.fields, &spec.annotations);
            if !subjects(&rollout.spec).overlaps(&subjects(&record.spec)) {
                continue;
            }
            let record = ReadError::if_readable(self.records.whole(rollout, &K::SHAPE).await)?;
            newer.extend(record.map(|Record { spec, nodes, .. }| (spec.owner.name, nodes)));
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
