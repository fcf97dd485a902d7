//! Desired state: releases, sets and standing jobs. Each revision of one is shown to the engine as a
//! job that never ends. Nothing here has a client or a clock.

pub(crate) mod ledger;
mod read;
mod report;
mod revise;
mod shape;
pub(crate) mod standing;
pub(crate) mod status;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use nodeward_api::desired::{Revision, Status};
use nodeward_api::{Amount, Owner};
use nodeward_core::task::JobState;
use nodeward_core::{Lenient, Selector, Targets};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::accepted::digest;
use crate::annotations::{ACCEPTED_ANNOTATION, LEDGER_ANNOTATION, REVISION_ANNOTATION};
use crate::mark::Mark;
use crate::status::Summary;
use crate::{Fields, Job, RETRY_ANNOTATION, Shape, Terms};
pub(crate) use report::{Report, Warmth};
pub(crate) use revise::Circumstances;
pub use shape::DesiredShape;

const DEFAULT_HISTORY_LIMIT: usize = 10;
/// The fields of a release that a host gives back when they leave the spec.
const SETTINGS: [&str; 2] = ["config", "files"];

/// A `HostRelease` or an `ImageSet`. It decodes from the API's JSON whatever its spec and status hold.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "Box<RawValue>")]
#[non_exhaustive]
pub struct DesiredObject {
    /// Its metadata and spec.
    pub object: Arc<Job>,
    /// Empty if it cannot be read.
    pub status: Status,
}

impl TryFrom<Box<RawValue>> for DesiredObject {
    type Error = serde_json::Error;

    fn try_from(json: Box<RawValue>) -> Result<Self, Self::Error> {
        #[derive(Deserialize)]
        struct Wire {
            #[serde(default)]
            status: Lenient<Status>,
        }
        let Wire { status } = serde_json::from_str(json.get())?;
        Ok(Self {
            object: Arc::new(serde_json::from_str(json.get())?),
            status: status.0.unwrap_or_default(),
        })
    }
}

/// What a [`Job`] that stands for a revision knows of it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct OfRevision {
    /// The release, set or standing job.
    pub owner: Owner,
    /// The revision.
    pub revision: Revision,
    /// Whether the owner is a job.
    pub is_standing: bool,
    pub(crate) older: Vec<(String, Selector)>,
}

impl OfRevision {
    pub(crate) fn open(&self, terms: Terms) -> Terms {
        Terms { is_open: true, older: self.older.clone(), ..terms }
    }
}

/// A release, a set or a standing job, read as a job.
#[derive(Clone, Debug)]
pub struct Desired {
    /// With the object's own UID.
    pub(crate) job: Job,
    pub(crate) owner: Owner,
    /// The last that has begun.
    pub(crate) revision: Option<Revision>,
    pub(crate) min_current: Amount,
    pub(crate) history_limit: usize,
    pub(crate) is_standing: bool,
    /// A standing job's own `failureTolerate`.
    tolerance: Option<Value>,
    is_paused: bool,
    fields: Fields,
    /// With the UID, so that a copy or a restored object begins a revision of its own.
    digest: String,
    retry: Option<String>,
}

impl Desired {
    /// A release or a set, whose jobs have this shape.
    pub fn new(desired: &DesiredObject, own: &DesiredShape, jobs: &Shape) -> Self {
        let spec = desired.object.fields_under(None);
        let min_current = spec.get("minCurrent").and_then(|it| Amount::deserialize(it).ok());
        let limit = spec.get("revisionHistoryLimit").and_then(|it| usize::deserialize(it).ok());
        let (fields, content) = (own.job_fields(&spec), own.content(&spec));
        let mut this = Self::of(&desired.object, own.kind.name, (fields, &content), jobs);
        this.job.annotations.extend(own.job_annotations(&spec));
        Self {
            revision: desired.status.revision.clone(),
            is_paused: spec.get("paused") == Some(&Value::Bool(true)),
            min_current: min_current.unwrap_or(this.min_current),
            history_limit: limit.unwrap_or(this.history_limit),
            ..this
        }
    }

    /// A job whose policy has `standing`.
    pub fn of_standing(job: &Job, shape: &Shape) -> Self {
        let mut fields = job.fields(shape);
        let mut content = fields.clone();
        content.retain(|name, _| !Terms::TUNABLE.contains(&name.as_str()));
        // Its tolerance decides only its phase. No failure holds back a node that comes later.
        let tolerance = fields.insert("failureTolerate".to_owned(), json!("1"));
        Self {
            tolerance,
            revision: standing::revision_of(job),
            is_standing: true,
            ..Self::of(job, shape.kind.name, (fields, &content), shape)
        }
    }

    fn of(object: &Job, kind: &str, (fields, content): (Fields, &Fields), shape: &Shape) -> Self {
        let mut job = object.with_fields(&fields, shape);
        let ours = [ACCEPTED_ANNOTATION, LEDGER_ANNOTATION, REVISION_ANNOTATION, RETRY_ANNOTATION];
        job.annotations.retain(|key, _| !ours.contains(&key.as_str()));
        Self {
            owner: object.as_kind(kind),
            revision: None,
            min_current: Amount::Percent(100),
            history_limit: DEFAULT_HISTORY_LIMIT,
            is_standing: false,
            is_paused: false,
            tolerance: None,
            digest: digest(&json!([object.meta.uid, content])),
            retry: object.annotation(RETRY_ANNOTATION).map(|value| digest(&json!(value))),
            job,
            fields,
        }
    }

    /// Its metadata and spec, as a job would have them.
    pub fn as_job(&self) -> &Job {
        &self.job
    }

    /// Whether it has `spec.paused`.
    pub fn is_paused_by_spec(&self) -> bool {
        self.is_paused
    }

    /// The last revision that has begun.
    pub fn last(&self) -> Option<&Revision> {
        self.revision.as_ref()
    }

    /// The last revision, unless an edit or a retry has come since.
    pub fn current(&self) -> Option<&Revision> {
        let is_retried = |it: &Revision| self.retry.as_ref().is_some_and(|new| *new != it.retry);
        self.revision.as_ref().filter(|it| it.digest == self.digest && !is_retried(it))
    }

    /// What takes the place of a job's UID.
    pub fn id_of(&self, revision: &Revision) -> String {
        let hash = digest(&json!([self.owner.uid, revision.number, revision.digest]));
        format!("{}-{}", &hash[..8], self.owner.uid)
    }

    /// Its nodes, unless its spec is invalid.
    pub fn targets(&self) -> Option<Targets> {
        Terms::parse(&self.fields).ok().map(|terms| terms.targets)
    }

    /// Whether the two releases want different things.
    pub(crate) fn differs_from(&self, other: &Self) -> bool {
        let [ours, theirs] = [self, other].map(|it| it.fields.get("version")?.as_str());
        ours.map(|it| it.trim_start_matches('v')) != theirs.map(|it| it.trim_start_matches('v'))
            || SETTINGS.iter().any(|name| self.fields.get(*name) != other.fields.get(*name))
    }

    /// Orders owners from the oldest to the newest.
    pub(crate) fn age(&self) -> (Option<Timestamp>, &str) {
        (self.job.meta.creation_timestamp, &self.owner.name)
    }

    /// The revision as a job. Of the `rivals`, each that is older keeps the nodes that it selects.
    pub fn job_of(&self, revision: &Revision, rivals: &[Self]) -> Job {
        let mut older: Vec<_> = rivals.iter().filter(|other| other.age() < self.age()).collect();
        older.sort_by_key(|other| other.age());
        let selector = |other: &Self| match other.targets()? {
            Targets::Matching(selector) => Some((other.owner.name.clone(), selector)),
            Targets::Named(_) => None,
        };
        let older: Vec<_> = older.into_iter().filter_map(selector).collect();
        let mut job = self.job.clone();
        job.meta.uid = self.id_of(revision);
        // As a job's, so that neither counts as the newer within one second.
        job.meta.creation_timestamp = Timestamp::from_second(revision.began.as_second()).ok();
        if let Some(record) = &revision.record {
            let mut mark = Mark::new(&job, BTreeMap::new());
            mark.rollout = Some(record.uid.clone());
            let (key, value) = mark.annotation();
            job.annotations.insert(key.to_owned(), value);
            job.summary = Ok(Summary { state: JobState::Running, ..Summary::default() });
        }
        // Writes of the owner's status are no change.
        let rivals: Vec<_> =
            older.iter().map(|(name, it)| (name, it.as_label_selector())).collect();
        let (generation, labels) = (job.meta.generation, &job.meta.labels);
        job.meta.resource_version = digest(&json!([generation, labels, job.annotations, rivals]));
        let (owner, is_standing) = (self.owner.clone(), self.is_standing);
        let revision = OfRevision { owner, revision: revision.clone(), is_standing, older };
        job.revision = Some(Box::new(revision));
        job
    }
}
