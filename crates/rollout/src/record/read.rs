//! Reads records from the API server.

use std::collections::HashMap;
use std::sync::Arc;

use nodeward_api::desired::RecordName;
use nodeward_api::{NodeRollout, Phase, ROLLOUT_LABEL};
use nodeward_core::{ApiError, Endpoint, Meta, Objects, Query, text};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::adopt;
use super::name::record_name;
use super::slices::{Assembly, Slices};
use super::stored::{Stored, StoredSlice};
use super::whole::Record;
use crate::job::Job;
use crate::shape::{ROLLOUT_KIND, SLICE_KIND, Shape};

/// Why a record could not be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ReadError {
    /// A request failed.
    #[error(transparent)]
    Api(#[from] ApiError),
    /// The record is not whole. The text completes a sentence about it.
    #[error("its record, the NodeRollout {name}, {problem}")]
    Record {
        /// The record's name.
        name: String,
        /// What is wrong with it.
        problem: String,
    },
    /// The job has no record, and its own status says too little.
    #[error("in its status {0}")]
    Status(String),
}

impl ReadError {
    /// For a record that the caller can do without. Only a failed request stays an error.
    pub fn if_readable(read: Result<Record, Self>) -> Result<Option<Record>, ApiError> {
        match read {
            Err(Self::Api(error)) => Err(error),
            read => Ok(read.ok()),
        }
    }
}

/// The records of a cluster.
#[derive(Clone)]
pub struct Records {
    /// The `NodeRollout`s.
    pub rollouts: Endpoint,
    /// Their slices.
    pub slices: Endpoint,
    copies: Option<Copies>,
}

#[derive(Clone)]
struct Copies {
    rollouts: Arc<Objects<Stored>>,
    slices: Arc<Objects<StoredSlice>>,
}

/// A job as the API server has it.
#[derive(Deserialize)]
#[serde(try_from = "Box<RawValue>")]
pub(crate) struct JobWithStatus {
    pub(crate) job: Job,
    pub(crate) status: Option<Box<RawValue>>,
    pub(crate) json: Box<RawValue>,
}

impl TryFrom<Box<RawValue>> for JobWithStatus {
    type Error = serde_json::Error;

    fn try_from(json: Box<RawValue>) -> Result<Self, Self::Error> {
        #[derive(Deserialize)]
        struct Status {
            status: Option<Box<RawValue>>,
        }
        let Status { status } = serde_json::from_str(json.get())?;
        Ok(Self { job: serde_json::from_str(json.get())?, status, json })
    }
}

impl Records {
    /// Reads nothing yet.
    pub fn new(client: &kube::Client) -> Self {
        let [rollouts, slices] = [ROLLOUT_KIND, SLICE_KIND].map(|kind| Endpoint::new(client, kind));
        Self { rollouts, slices, copies: None }
    }

    /// Takes single records from these copies, for a reader that watches all of them.
    #[must_use]
    pub fn cached(self, rollouts: Arc<Objects<Stored>>, slices: Arc<Objects<StoredSlice>>) -> Self {
        Self { copies: Some(Copies { rollouts, slices }), ..self }
    }

    pub(crate) async fn stored(&self, name: &str) -> Result<Option<Stored>, ApiError> {
        match &self.copies {
            Some(copies) => Ok(copies.rollouts.get(name).map(|it| Stored::clone(it))),
            None => self.rollouts.get(name).await,
        }
    }

    async fn for_each_slice(
        &self,
        rollout: &str,
        add: impl FnMut(StoredSlice),
    ) -> Result<(), ApiError> {
        if let Some(copies) = &self.copies {
            let own = copies.slices.values().filter(|slice| slice.rollout() == Some(rollout));
            own.map(|slice| StoredSlice::clone(slice)).for_each(add);
            return Ok(());
        }
        let query = Self::slice_query().labels(format!("{ROLLOUT_LABEL}={rollout}"));
        // Boxed here, or it would make the future of each caller large.
        Box::pin(self.slices.for_each(&query, add)).await
    }

    /// Lists slices, in pages that stay small.
    pub fn slice_query() -> Query {
        Query::default().page_size(32)
    }

    /// The record of one of `jobs`. For a job that has none, such as one that release 0.1 has
    /// finished, it is made from the job's status.
    pub async fn of_job(
        &self,
        jobs: &Endpoint,
        shape: &Shape,
        job: &Job,
    ) -> Result<Record, ReadError> {
        let name = record_name(shape.name, &job.meta.name, &job.meta.uid);
        if let Some(stored) = self.stored(&name).await?
            && let Some(rollout) =
                stored.of_job(job).map_err(|problem| ReadError::Record { name, problem })?
        {
            return self.whole(rollout, shape).await;
        }
        let fresh = jobs.get::<JobWithStatus>(&job.meta.name).await?;
        let fresh = fresh.filter(|fresh| fresh.job.meta.uid == job.meta.uid);
        let fresh =
            fresh.ok_or_else(|| ReadError::Status("nothing is left: it was deleted".into()))?;
        adopt::view(&fresh.job, fresh.status.as_deref(), shape).map_err(ReadError::Status)
    }

    /// The records of these jobs without their nodes, in the same order.
    pub async fn overview(
        &self,
        jobs: &[(Shape, &Job)],
    ) -> Result<Vec<Result<Record, ReadError>>, ApiError> {
        let name =
            |(shape, job): &(Shape, &Job)| record_name(shape.name, &job.meta.name, &job.meta.uid);
        let places: HashMap<_, _> = jobs.iter().map(name).zip(0..).collect();
        let of_status =
            |(shape, job): &(Shape, &Job)| adopt::overview(job, shape).map_err(ReadError::Status);
        let mut all: Vec<_> = jobs.iter().map(of_status).collect();
        let add = |stored: Stored| {
            let Some((name, &place)) = places.get_key_value(&stored.name) else { return };
            let record = stored
                .of_job(jobs[place].1)
                .map_err(|problem| ReadError::Record { name: name.clone(), problem });
            if let Some(record) = record.transpose() {
                all[place] = record.map(|NodeRollout { spec, status, .. }| Record {
                    spec,
                    status: status.unwrap_or_default(),
                    ..Record::default()
                });
            }
        };
        match self.rollouts.for_each(&Query::default(), add).await {
            Err(error) if !error.is_not_found() && !jobs.is_empty() => Err(error),
            _ => Ok(all),
        }
    }

    /// The record that a revision names.
    pub async fn named(&self, record: &RecordName, shape: &Shape) -> Result<Record, ReadError> {
        let broken = |problem: String| ReadError::Record { name: record.name.clone(), problem };
        let stored = if text::is_object_name(&record.name) {
            self.stored(&record.name).await?
        } else {
            None
        };
        let stored = stored.filter(|stored| stored.uid == record.uid);
        let rollout = stored.map_or(Err("does not exist".to_owned()), |stored| stored.rollout);
        self.whole(rollout.map_err(broken)?, shape).await
    }

    /// A `NodeRollout` with its nodes.
    pub async fn whole(&self, rollout: NodeRollout, shape: &Shape) -> Result<Record, ReadError> {
        Ok(self.with_nodes(rollout, shape).await?.0)
    }

    pub(crate) async fn with_nodes(
        &self,
        rollout: NodeRollout,
        shape: &Shape,
    ) -> Result<(Record, Slices), ReadError> {
        let NodeRollout { metadata, spec, status } = rollout;
        let (name, status) = (metadata.name.unwrap_or_default(), status.unwrap_or_default());
        let broken = |problem: String| ReadError::Record { name: name.clone(), problem };
        let Some(chosen) = spec.chosen.as_ref().filter(|_| status.phase != Phase::Pending) else {
            return Ok((Record::new(spec, status, Vec::new()), Slices::default()));
        };
        if !text::is_label_value(&name) {
            return Err(broken("has a name that nodeward does not give".to_owned()));
        }
        let (mut assembly, mut problem) = (Assembly::default(), None);
        let add = |StoredSlice {
                       metadata: Meta { name, resource_version, owner_references, .. },
                       spec,
                   }| {
            if owner_references.iter().any(|owner| Some(&owner.uid) == metadata.uid.as_ref()) {
                match spec.0 {
                    Ok(spec) => assembly.add(spec, resource_version, shape.stages),
                    Err(cause) => problem = Some(format!("has the slice {name}, where {cause}")),
                }
            }
        };
        self.for_each_slice(&name, add).await?;
        let whole = problem.map_or_else(|| Ok(assembly.finish(chosen)?), Err);
        let (nodes, slices) = whole.map_err(broken)?;
        Ok((Record::new(spec, status, nodes), slices))
    }
}
