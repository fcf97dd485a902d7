//! A manifest as the controller would take it, if it were applied now.

use anyhow::{Context, Error, Result, bail};
use jiff::Timestamp;
use nodeward_api::desired::{Revision, RevisionCause};
use nodeward_core::Query;
use nodeward_rollout::{Desired, DesiredObject, Job, ReadError, Record, Records};
use nodeward_upgrade::{CustomProfiles, PROFILE_ANNOTATION};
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
    /// What could not be checked.
    pub(super) caveats: Facts,
}

impl Proposal {
    /// A release or a set is taken as an edit of the one with its name, if there is one.
    pub(crate) async fn of(cluster: &Cluster, kind: WorkKind, manifest: Value) -> Result<Self> {
        Self::beside(cluster, kind, manifest, &[]).await
    }

    /// The same, if these `UpgradeProfile`s were applied with it.
    pub(crate) async fn beside(
        cluster: &Cluster,
        kind: WorkKind,
        manifest: Value,
        given: &[Value],
    ) -> Result<Self> {
        if !kind.is_upgrade() {
            return Self::with(cluster, kind, manifest, CustomProfiles::default()).await;
        }
        let (listed, is_whole) = match CustomProfiles::list(&cluster.client).await {
            Err(error) if error.is_forbidden() => (CustomProfiles::default(), false),
            listed => (listed?, true),
        };
        let mut proposal = Self::with(cluster, kind, manifest, listed.with(given)?).await?;
        let name = proposal.job.annotation(PROFILE_ANNOTATION);
        if let Err(why) = proposal.profiles.check(name) {
            let is_given = |name| given.iter().any(|it| it["metadata"]["name"] == name);
            let Some(name) = name.filter(|name| !is_whole && !is_given(*name)) else { bail!(why) };
            let caveat = format!(
                "you may not list UpgradeProfiles, so the plan assumes that {name} exists, and goes \
                 by the built-in profiles"
            );
            proposal.caveats.push(("Unchecked:", caveat));
        }
        Ok(proposal)
    }

    async fn with(
        cluster: &Cluster,
        kind: WorkKind,
        mut manifest: Value,
        profiles: CustomProfiles,
    ) -> Result<Self> {
        const MALFORMED: &str = "its metadata is malformed";
        let job: Job = serde_json::from_value(manifest.clone()).context(MALFORMED)?;
        let caveats = Facts::new();
        let Some(own) = kind.desired else {
            return Ok(Self { kind, job, previous: None, profiles, facts: Facts::new(), caveats });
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
        Ok(Self { kind, job, previous, profiles, facts: vec![("Revision:", fact)], caveats })
    }
}
