//! The objects that have rollouts: jobs, and releases or sets.

use std::sync::Arc;

use nodeward_api::Owner;
use nodeward_core::{ApiError, Cache, Context, Endpoint, Query};

use crate::desired::ledger::FOLLOWS_LABEL;
use crate::desired::standing;
use crate::{Desired, DesiredObject, DesiredShape, Job, Policies, Shape, Standing};

/// The two sorts of owner. One of each may have the same name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Sort {
    Desired,
    Job,
}

impl Sort {
    pub(super) const BOTH: [Self; 2] = [Self::Desired, Self::Job];

    pub(super) fn of(is_standing: bool) -> Self {
        if is_standing { Self::Job } else { Self::Desired }
    }
}

/// A cache is empty if its CRD is not installed.
pub(super) struct Owners {
    pub(super) jobs: Cache<Job>,
    pub(super) desired: Cache<DesiredObject>,
    pub(super) policies: Policies,
    shape: Shape,
    desired_shape: Option<&'static DesiredShape>,
}

impl Owners {
    pub(super) async fn start(
        context: &Context,
        shape: Shape,
        desired_shape: Option<&'static DesiredShape>,
    ) -> Result<Self, ApiError> {
        let jobs = match context.served(shape.kind) {
            Some(endpoint) => Cache::start(endpoint, Job::query()).await?,
            None => Cache::unserved(context.endpoint(shape.kind)),
        };
        let kind = desired_shape.map(|own| own.kind);
        let desired = match kind.and_then(|kind| context.served(kind)) {
            Some(endpoint) => Cache::start(endpoint, Query::default()).await?,
            None => Cache::unserved(context.endpoint(kind.unwrap_or(shape.kind))),
        };
        Ok(Self { jobs, desired, policies: Policies::start(context).await?, shape, desired_shape })
    }

    /// `None` for another controller's.
    pub(super) fn sort_of(&self, owner: &Owner) -> Option<Sort> {
        let group = owner.api_version.split('/').next();
        let is_of = |sort: &Sort| {
            let kind = self.endpoint(*sort).kind();
            (owner.kind.as_str(), group) == (kind.name, Some(kind.group))
        };
        Sort::BOTH.into_iter().rfind(is_of)
    }

    pub(super) fn endpoint(&self, sort: Sort) -> &Endpoint {
        match sort {
            Sort::Desired => self.desired.endpoint(),
            Sort::Job => self.jobs.endpoint(),
        }
    }

    /// What the job's policy has under `standing`, if that means anything to this kind.
    pub(super) fn standing(&self, job: &Job) -> Option<Standing> {
        self.desired_shape.filter(|own| own.takes_standing)?;
        self.policies.of(job).ok()?.standing().cloned()
    }

    /// While its policy cannot be read, a job stays what it was.
    pub(super) fn is_standing(&self, job: &Job) -> bool {
        let was_standing =
            || self.policies.of(job).is_err() && standing::revision_of(job).is_some();
        job.meta.deletion_timestamp.is_none()
            && !job.meta.labels.contains_key(FOLLOWS_LABEL)
            && self.desired_shape.is_some_and(|own| own.takes_standing)
            && (self.standing(job).is_some() || was_standing())
    }

    /// Its metadata and spec, whether or not it has revisions.
    pub(super) fn object(&self, sort: Sort, name: &str) -> Option<Arc<Job>> {
        match sort {
            Sort::Desired => self.desired.read().get(name).map(|it| it.object.clone()),
            Sort::Job => self.jobs.read().get(name).cloned(),
        }
    }

    pub(super) fn get(&self, sort: Sort, name: &str) -> Option<Desired> {
        match sort {
            Sort::Desired => self.of_object(self.desired.read().get(name)?),
            Sort::Job => self.of_job(self.jobs.read().get(name)?),
        }
    }

    pub(super) fn all(&self, sort: Sort) -> Vec<Desired> {
        match sort {
            Sort::Desired => {
                self.desired.read().values().filter_map(|it| self.of_object(it)).collect()
            }
            Sort::Job => self.jobs.read().values().filter_map(|it| self.of_job(it)).collect(),
        }
    }

    pub(super) fn of_object(&self, desired: &DesiredObject) -> Option<Desired> {
        let own =
            self.desired_shape.filter(|_| desired.object.meta.deletion_timestamp.is_none())?;
        Some(Desired::new(desired, own, &self.shape))
    }

    pub(super) fn of_job(&self, job: &Job) -> Option<Desired> {
        self.is_standing(job).then(|| Desired::of_standing(job, &self.shape))
    }

    /// Whether this is the id of the current revision of the release or set of this name.
    pub(super) fn is_current(&self, name: &str, id: &str) -> bool {
        let desired = self.get(Sort::Desired, name);
        desired.is_some_and(|it| it.current().is_some_and(|revision| it.id_of(revision) == id))
    }
}
