//! Jobs, releases and sets: finding one, drafting one, and describing them.

mod action;
mod downloads;
mod draft;
mod follow;
mod forecast;
mod groups;
mod history;
mod kinds;
mod other_work;
mod outcome;
mod plan;
mod preview;
mod proposal;
mod retry;
mod steering;
mod summary;
mod write;

use std::fmt;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use nodeward_api::Condition;
use nodeward_api::desired::Status;
use nodeward_core::{ApiError, Endpoint};
use nodeward_rollout::{
    Desired, DesiredObject, Job, POLICY_ANNOTATION, Policy, ReadError, Record, Records, record_name,
};
use serde_json::value::RawValue;

use crate::cluster::Cluster;
use crate::show::Stream;
pub(crate) use action::Actions;
pub(crate) use draft::{Draft, JobFlags, Submission};
pub(crate) use follow::{WaitFlags, follow};
pub(crate) use forecast::{Forecast, Forecaster};
pub(crate) use groups::{Group, cause, in_one_line, reason_of, state_name};
pub(crate) use history::History;
pub(crate) use kinds::{JobName, PREPULL, UPGRADE, WorkKind, names_kind};
pub(crate) use outcome::LeftBehind;
pub(crate) use plan::{FenceFlag, Plan, policy_of};
pub(crate) use proposal::Proposal;
pub(crate) use retry::NewJob;
pub(crate) use steering::{Resumption, Steering, waiting_wave};
pub(crate) use summary::{Summary, describe_work};
pub(crate) use write::{DryRun, DryRunFlag, FIELD_MANAGER, create_strictly, refusal};

impl JobName {
    pub(crate) async fn find_unfinished(&self, cluster: &Cluster) -> Result<Found> {
        let found = self.find(cluster).await?;
        let name = &found.job.meta.name;
        ensure!(
            found.is_open(),
            "{name} has ended; `kubectl nodeward retry {name}` takes up the nodes that it left"
        );
        Ok(found)
    }

    pub(crate) async fn find(&self, cluster: &Cluster) -> Result<Found> {
        let (name, mut found, mut refusal) = (&self.name, Vec::new(), None);
        for &kind in &self.kinds {
            let Some(endpoint) = cluster.discover(kind.api()).await? else {
                continue;
            };
            match endpoint.get::<Box<RawValue>>(name).await {
                Ok(Some(json)) => found.push(Found::decode(kind, &endpoint, &json)?),
                Ok(None) => {}
                // Many may pre-pull who may not see upgrades.
                Err(error) if error.is_forbidden() => refusal = refusal.or(Some(error)),
                Err(error) => return Err(error.into()),
            }
        }
        let names: Vec<_> = found.iter().map(|it| format!("{}/{name}", it.kind.short)).collect();
        ensure!(names.len() < 2, "more than one object has that name: say {}", names.join(" or "));
        let mut found = match (found.pop(), refusal) {
            (Some(found), _) => found,
            (None, Some(refusal)) => return Err(refusal.into()),
            (None, None) => bail!(
                "there is no job, release or set {name}; `kubectl nodeward status` lists them"
            ),
        };
        if found.status.is_none() && found.desired.is_some() {
            found.note_policy(policy_of(cluster, &found.job).await.ok().as_ref());
        }
        Ok(found)
    }
}

/// A job, a release or a set in the cluster.
pub(crate) struct Found {
    pub(crate) kind: WorkKind,
    pub(crate) endpoint: Endpoint,
    /// Its own metadata and spec.
    pub(crate) job: Arc<Job>,
    /// For a release, a set or a standing job.
    pub(crate) desired: Option<Desired>,
    /// For a release or a set.
    pub(crate) status: Option<Status>,
}

impl Found {
    fn decode(kind: WorkKind, endpoint: &Endpoint, json: &RawValue) -> serde_json::Result<Self> {
        Ok(Self::new(kind, endpoint, &serde_json::from_str(json.get())?))
    }

    /// A job decodes as a [`DesiredObject`] too, with a status that says nothing.
    pub(crate) fn new(kind: WorkKind, endpoint: &Endpoint, object: &DesiredObject) -> Self {
        let job = object.object.clone();
        let (desired, status) = if let Some(own) = kind.desired {
            (Some(Desired::new(object, own, &kind.shape)), Some(object.status.clone()))
        } else {
            let standing =
                job.annotation(POLICY_ANNOTATION).map(|_| Desired::of_standing(&job, &kind.shape));
            (standing.filter(|it| it.last().is_some()), None)
        };
        Self { kind, endpoint: endpoint.clone(), job, desired, status }
    }

    /// A job stands only for as long as its policy says so.
    pub(crate) fn note_policy(&mut self, policy: Option<&Policy>) {
        let runs_once = self.status.is_none() && policy.is_some_and(|it| it.standing().is_none());
        self.desired.take_if(|_| runs_once);
    }

    /// Whether it can be paused, resumed or aborted.
    pub(crate) fn is_open(&self) -> bool {
        self.desired.is_some() || !self.job.is_finished()
    }

    /// As the user would type it, such as `release/tills`.
    pub(crate) fn short_name(&self) -> String {
        format!("{}/{}", self.kind.short, self.job.meta.name)
    }

    /// All that the user may list, the oldest first.
    pub(crate) async fn all(cluster: &Cluster) -> Result<Vec<Self>> {
        let (mut all, mut has_listed, mut refusals) = (Vec::new(), false, Vec::new());
        for kind in WorkKind::ALL {
            let Some(endpoint) = cluster.discover(kind.api()).await? else {
                continue;
            };
            let add = |json: Box<RawValue>| all.extend(Self::decode(kind, &endpoint, &json));
            match endpoint.for_each(&Job::query(), add).await {
                Ok(()) => has_listed = true,
                Err(error) if error.is_forbidden() => refusals.push((kind.api().name, error)),
                Err(error) => return Err(error.into()),
            }
        }
        for (kind, error) in refusals {
            ensure!(has_listed, error);
            Stream::Err.say(format!("Left out: you may not list {kind}s."))?;
        }
        all.sort_by_key(|found| found.job.meta.creation_timestamp);
        Ok(all)
    }

    /// With the annotations that its spec stands for.
    pub(crate) fn as_job(&self) -> &Job {
        self.desired.as_ref().map_or(&self.job, Desired::as_job)
    }

    /// A release's or a set's condition, if it is true and speaks of the present spec.
    pub(crate) fn condition(&self, name: &str) -> Option<&Condition> {
        let status =
            self.status.as_ref().filter(|it| it.observed_generation == self.job.meta.generation);
        self.desired.as_ref()?.current().and(status)?.condition(name)
    }

    /// Whether nothing is left to wait for. A release, a set or a standing job may go on later.
    pub(crate) fn has_ended(&self) -> bool {
        match &self.status {
            Some(_) => self.condition("Ready").or(self.condition("Stalled")).is_some(),
            None => {
                self.job.is_finished()
                    && self.desired.as_ref().is_none_or(|it| it.current().is_some())
            }
        }
    }

    pub(crate) fn record_name(&self) -> String {
        let (meta, shape) = (&self.job.meta, &self.kind.shape);
        let of_revision = self.desired.as_ref().and_then(|it| it.record_name(shape));
        of_revision.unwrap_or_else(|| record_name(shape.name, &meta.name, &meta.uid))
    }

    pub(crate) async fn record(&self, cluster: &Cluster) -> Result<Record> {
        self.record_in(&Records::new(&cluster.client)).await
    }

    pub(crate) async fn record_in(&self, records: &Records) -> Result<Record> {
        let shape = &self.kind.shape;
        let record = match &self.desired {
            Some(desired) => desired.record(records, shape).await,
            None => records.of_job(&self.endpoint, shape, &self.job).await,
        };
        record.map_err(|error| unreadable(&self.job, error))
    }
}

impl fmt::Display for Found {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.kind.full_name(&self.job.meta.name))
    }
}

pub(crate) fn unreadable(job: &Job, error: ReadError) -> anyhow::Error {
    match error {
        ReadError::Api(error) => record_error(error),
        other => anyhow::anyhow!("cannot read the status of {}: {other}", job.meta.name),
    }
}

/// A role that was written for release 0.1 has no word on records.
pub(crate) fn record_error(error: ApiError) -> anyhow::Error {
    if !error.is_forbidden() || !error.resource.starts_with("noderollout") {
        return error.into();
    }
    anyhow::anyhow!(
        "{error}: ask for get, list and watch on noderollouts and noderolloutslices of nodeward.dev"
    )
}
