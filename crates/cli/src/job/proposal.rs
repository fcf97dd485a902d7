//! A manifest as the controller would take it, if it were applied now.

use anyhow::{Context, Error, Result};
use jiff::Timestamp;
use nodeward_api::desired::{Revision, RevisionCause};
use nodeward_core::Query;
use nodeward_rollout::{Desired, DesiredObject, Job, ReadError, Record, Records};
use nodeward_upgrade::CustomProfiles;
use serde_json::{Value, json};

use super::preview::Facts;
use super::{WorkKind, record_error};
use crate::cluster::{Cluster, object_name};

pub(crate) struct Proposal {
    pub(super) kind: WorkKind,
    pub(crate) job: Job,
    /// What the nodes of a set have already.
    pub(super) previous: Option<Record>,
    /// Empty for a pull.
    pub(super) profiles: CustomProfiles,
    pub(super) facts: Facts,
}

impl Proposal {
    /// A release or a set is taken as an edit of the one with its name, if there is one.
    pub(crate) async fn of(cluster: &Cluster, kind: WorkKind, mut manifest: Value) -> Result<Self> {
        const MALFORMED: &str = "its metadata is malformed";
        let job: Job = serde_json::from_value(manifest.clone()).context(MALFORMED)?;
        let profiles = if kind.is_upgrade() {
            CustomProfiles::list(&cluster.client).await
        } else {
            CustomProfiles::default()
        };
        let Some(own) = kind.desired else {
            return Ok(Self { kind, job, previous: None, profiles, facts: Facts::new() });
        };
        let name = object_name(&job.meta.name).map_err(Error::msg)?;
        let all: Vec<DesiredObject> =
            cluster.require(own.kind).await?.list(&Query::default()).await?;
        let (live, others): (Vec<_>, Vec<_>) =
            all.iter().partition(|it| it.object.meta.name == name);
        let (meta, now) = (live.first().map(|it| &it.object.meta), Timestamp::now());
        manifest["metadata"]["uid"] = json!(meta.map_or("", |it| &it.uid));
        manifest["metadata"]["creationTimestamp"] =
            json!(meta.and_then(|it| it.creation_timestamp).unwrap_or(now));
        manifest["status"] = json!(live.first().map(|it| it.status.clone()).unwrap_or_default());
        let desired = Desired::new(
            &serde_json::from_str(&manifest.to_string()).context(MALFORMED)?,
            own,
            &kind.shape,
        );

        let next = desired.next_revision(now);
        let fact = match desired.current() {
            Some(_) => {
                format!("{} goes on, since the nodes and their content are the same", next.number)
            }
            None => format!("{} would begin", next.number),
        };
        let mut previous = None;
        if let Some(name) =
            next.record.as_ref().or(next.previous.as_ref()).filter(|_| !kind.is_upgrade())
        {
            let read = Records::new(&cluster.client).named(name, &kind.shape).await;
            previous = ReadError::if_readable(read).map_err(record_error)?;
        }
        let subjects = |job: &Job| profiles.subjects(&job.fields(&kind.shape), &job.annotations);
        let own_subjects = subjects(desired.as_job());
        let rivals: Vec<_> = (others.into_iter().filter(|_| kind.is_upgrade()))
            .map(|it| Desired::new(it, own, &kind.shape))
            .filter(|other| subjects(other.as_job()).overlaps(&own_subjects))
            .collect();
        let job =
            desired.job_of(&Revision { cause: RevisionCause::Edit, record: None, ..next }, &rivals);
        Ok(Self { kind, job, previous, profiles, facts: vec![("Revision:", fact)] })
    }
}
