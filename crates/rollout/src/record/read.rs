//! Reads records from the API server.

use std::collections::HashMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use nodeward_api::desired::RecordName;
use nodeward_api::{FORMAT, NodeRollout, NodeRolloutSliceSpec, Phase, ROLLOUT_LABEL};
use nodeward_core::{ApiError, Endpoint, FIELD_MANAGER, Lenient, Meta, Query, text};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::adopt;
use super::name::record_name;
use super::slices::{Assembly, Slices};
use super::whole::Record;
use crate::job::Job;
use crate::mark::Mark;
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
}

/// A `NodeRollout`, whatever it holds.
#[derive(Deserialize)]
#[serde(try_from = "Box<RawValue>")]
pub(crate) struct Stored {
    name: String,
    pub(crate) uid: String,
    /// Whether only we have written its spec and status, as far as field managers say.
    pub(crate) is_ours: bool,
    /// The error completes a sentence about it.
    pub(crate) rollout: Result<NodeRollout, String>,
    pub(crate) json: Box<RawValue>,
}

impl Stored {
    /// The rollout, if it is the job's own and says no less than the job's status. One that is still
    /// being made says less, and so does one whose job someone else has ended.
    fn of_job(self, job: &Job) -> Result<Option<NodeRollout>, String> {
        let link = Mark::of(job).and_then(|mark| mark.rollout);
        if !link.map_or(self.is_ours, |uid| uid == self.uid) {
            return Ok(None);
        }
        let rollout = self.rollout?;
        let is_current = match rollout.status.as_ref().map_or(Phase::Pending, |status| status.phase)
        {
            Phase::Pending => !job.has_begun(),
            Phase::Running | Phase::Halted => !job.is_finished(),
            Phase::Completed | Phase::Failed => true,
            Phase::Abandoned | Phase::Superseded => false,
        };
        Ok(is_current.then_some(rollout))
    }
}

impl TryFrom<Box<RawValue>> for Stored {
    type Error = serde_json::Error;

    fn try_from(json: Box<RawValue>) -> Result<Self, Self::Error> {
        #[derive(Deserialize)]
        struct Head {
            metadata: ObjectMeta,
        }
        let Head { metadata } = serde_json::from_str(json.get())?;
        let writers = metadata.managed_fields.iter().flatten().filter(|entry| {
            let fields = entry.fields_v1.iter().map(|fields| &fields.0);
            fields
                .flat_map(|fields| [fields.get("f:spec"), fields.get("f:status")])
                .any(|it| it.is_some())
        });
        let writers: Vec<_> = writers.map(|entry| entry.manager.as_deref()).collect();
        let rollout = match serde_json::from_str::<Lenient<NodeRollout>>(json.get())?.0 {
            Ok(NodeRollout { spec, .. }) if spec.format > FORMAT => {
                Err(format!("has the format {}, which a later nodeward wrote", spec.format))
            }
            parsed => parsed.map_err(|cause| format!("cannot be read: {cause}")),
        };
        Ok(Self {
            name: metadata.name.unwrap_or_default(),
            uid: metadata.uid.unwrap_or_default(),
            is_ours: !writers.is_empty() && writers.iter().all(|it| *it == Some(FIELD_MANAGER)),
            rollout,
            json,
        })
    }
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
        Self { rollouts, slices }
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
        if let Some(stored) = self.rollouts.get::<Stored>(&name).await?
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
            self.rollouts.get::<Stored>(&record.name).await?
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
        #[derive(Deserialize)]
        struct Slice {
            metadata: Meta,
            spec: Lenient<NodeRolloutSliceSpec>,
        }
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
        let add = |Slice {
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
        let query = Self::slice_query().labels(format!("{ROLLOUT_LABEL}={name}"));
        // Boxed here, or it would make the future of each caller large.
        Box::pin(self.slices.for_each(&query, add)).await?;
        let whole = problem.map_or_else(|| Ok(assembly.finish(chosen)?), Err);
        let (nodes, slices) = whole.map_err(broken)?;
        Ok((Record::new(spec, status, nodes), slices))
    }
}
