//! Tries a job's nodes again, in a new job or a new revision.

use anyhow::{Result, ensure};
use jiff::Timestamp;
use nodeward_api::{Cause, Halt};
use nodeward_core::task::{NodeStatus, Outcome};
use nodeward_core::{Fleet, text};
use nodeward_rollout::{
    ALLOW_LOW_DISK_ANNOTATION, POLICY_ANNOTATION, RETRY_ANNOTATION, Record, render,
};
use nodeward_upgrade::{
    ALLOW_DOWNGRADE_ANNOTATION, ALLOW_UNDRAINED_ANNOTATION, ALLOW_UNPROVEN_CONFIG_ANNOTATION,
    PROFILE_ANNOTATION,
};
use serde_json::json;

use super::{Draft, DryRun, Found, refusal};
use crate::cluster::Cluster;

/// By an upgrade. A pause and a confirmation were meant for the old job alone.
const INHERITED: [&str; 6] = [
    POLICY_ANNOTATION,
    PROFILE_ANNOTATION,
    ALLOW_DOWNGRADE_ANNOTATION,
    ALLOW_UNDRAINED_ANNOTATION,
    ALLOW_UNPROVEN_CONFIG_ANNOTATION,
    ALLOW_LOW_DISK_ANNOTATION,
];

/// The retry of a job that runs once.
pub(crate) struct NewJob {
    pub(crate) draft: Draft,
    pub(crate) nodes: Vec<String>,
    /// The nodes that it leaves out, since they are no longer in the cluster.
    pub(crate) gone: Vec<String>,
}

impl NewJob {
    pub(crate) fn of(found: &Found, record: &Record, fleet: &Fleet) -> Result<Self> {
        let (status, name) = (&record.nodes, &found.job.meta.name);
        ensure!(
            status.state().is_finished(),
            "{name} has not ended; see `kubectl nodeward status {name}`"
        );
        ensure!(
            !status.nodes().is_empty(),
            "{name} failed before it chose its nodes, so make a new job: {}",
            text::some_of(
                render::remarks(&record.spec, &record.status).iter().map(|it| &it.text),
                3
            )
        );

        let left = status.nodes().iter().filter(|node| {
            !matches!(node.outcome(), Some(Outcome::Succeeded | Outcome::Unchanged))
                && !matches!(node.reason.cause, Some(Cause::Superseded { .. } | Cause::Unsupported))
        });
        if found.kind.is_upgrade() {
            ensure_none_is_lost(
                left.clone(),
                fleet,
                "make a new job with `kubectl nodeward upgrade`",
            )?;
        }
        // One that is gone would fail again, and could halt the new job.
        let (nodes, gone): (Vec<_>, Vec<_>) =
            left.map(|node| node.name.clone()).partition(|name| fleet.get(name).is_some());
        ensure!(
            !nodes.is_empty() || gone.is_empty(),
            "{name} left no node to retry but {}, which the cluster does not have",
            text::some_of(&gone, 5)
        );
        ensure!(!nodes.is_empty(), "{name} left no node to retry");

        let mut draft = Draft {
            kind: found.kind,
            stem: found.retry_stem(),
            annotations: found.job.annotations.clone(),
            fields: record.fields().unwrap_or_default(),
        };
        draft.fields.remove("labelSelector");
        draft.set("nodeNames", nodes.clone());
        if found.kind.is_upgrade() {
            draft.annotations.retain(|key, _| INHERITED.contains(&key.as_str()));
        } else {
            draft.annotations =
                nodeward_prepull::inherited_annotations(&found.job, [&record.status.findings]);
        }
        Ok(Self { draft, nodes, gone })
    }
}

impl Found {
    pub(crate) fn is_aborted_for_good(&self, record: &Record) -> bool {
        self.status.is_none() && record.status.halt == Some(Halt::Aborted)
    }

    pub(crate) async fn check_new_revision(&self, cluster: &Cluster) -> Result<()> {
        let record = self.record(cluster).await.unwrap_or_default();
        ensure!(
            !self.is_aborted_for_good(&record),
            "{self} was aborted, which ends all revisions of a standing job: make a new job"
        );
        if !self.kind.is_upgrade() {
            return Ok(());
        }
        ensure_none_is_lost(
            record.nodes.nodes().iter(),
            &cluster.fleet().await?,
            "edit the release",
        )
    }

    /// The retry of a release, a set or a standing job. The nodes that have what it names are left alone.
    pub(crate) async fn begin_revision(&self, cluster: &Cluster, dry_run: DryRun) -> Result<()> {
        let annotations = json!({RETRY_ANNOTATION: Timestamp::now()});
        let metadata = json!({"uid": self.job.meta.uid, "annotations": annotations});
        self.patch_metadata(cluster, metadata, dry_run).await.map_err(refusal)
    }

    /// How the names of its retries begin.
    pub(crate) fn retry_stem(&self) -> String {
        let name = &self.job.meta.name;
        format!("{}-retry", name.split("-retry-").next().unwrap_or(name))
    }

    /// What it does to a node, such as `upgrade to v1.22.0`.
    pub(crate) fn work(&self) -> String {
        super::describe_work(self.kind.api().name, &self.as_job().fields(&self.kind.shape))
    }
}

/// A new job would pass over a node that its release has taken down, and take the next.
fn ensure_none_is_lost<'a>(
    left: impl Iterator<Item = &'a NodeStatus>,
    fleet: &Fleet,
    way_out: &str,
) -> Result<()> {
    let lost = left.filter(|node| {
        node.outcome().is_some_and(Outcome::is_failure)
            && !node.permits.is_empty()
            && fleet.get(&node.name).is_some_and(|node| !node.is_ready())
    });
    let names = text::some_of(lost.map(|node| &node.name), 5);
    ensure!(
        names.is_empty(),
        "{names} went down with this upgrade and has not come back, so the release may be bad: bring \
         it back or delete its Node, or {way_out}"
    );
    Ok(())
}
