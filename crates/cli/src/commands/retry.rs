use anyhow::{Result, ensure};
use jiff::Timestamp;
use nodeward_api::Cause;
use nodeward_core::task::{NodeStatus, Outcome};
use nodeward_core::{Fleet, text};
use nodeward_rollout::{ALLOW_LOW_DISK_ANNOTATION, POLICY_ANNOTATION, RETRY_ANNOTATION, render};
use nodeward_upgrade::{
    ALLOW_DOWNGRADE_ANNOTATION, ALLOW_UNDRAINED_ANNOTATION, ALLOW_UNPROVEN_CONFIG_ANNOTATION,
    PROFILE_ANNOTATION,
};
use serde_json::json;

use super::upgrade::Consent;
use crate::cluster::{Cluster, Connection};
use crate::job::{Draft, Found, JobName, describe_work, refusal};

/// By an upgrade. A pause and a confirmation were meant for the old job alone.
const INHERITED: [&str; 6] = [
    POLICY_ANNOTATION,
    PROFILE_ANNOTATION,
    ALLOW_DOWNGRADE_ANNOTATION,
    ALLOW_UNDRAINED_ANNOTATION,
    ALLOW_UNPROVEN_CONFIG_ANNOTATION,
    ALLOW_LOW_DISK_ANNOTATION,
];

#[derive(Debug, clap::Args)]
pub(crate) struct Retry {
    /// NAME, or KIND/NAME with the kind release, set, prepull or upgrade
    job: JobName,

    #[command(flatten)]
    consent: Consent,
}

impl Retry {
    pub(super) async fn run(self, connection: &Connection) -> Result<()> {
        let submission = &self.consent.submission;
        submission.check()?;
        let cluster = connection.open().await?;
        let found = self.job.find(&cluster).await?;
        if found.desired.is_some() {
            return self.begin_revision(&cluster, &found).await;
        }
        let record = found.record(&cluster).await?;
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
        let fleet = cluster.fleet().await?;
        if found.kind.is_upgrade() {
            ensure_none_is_lost(
                left.clone(),
                &fleet,
                "make a new job with `kubectl nodeward upgrade`",
            )?;
        }
        // One that is gone would fail again, and could halt the new job.
        let (nodes, gone): (Vec<_>, Vec<_>) =
            left.map(|node| node.name.clone()).partition(|name| fleet.get(name).is_some());
        if !gone.is_empty() {
            submission
                .stream()
                .say(format!("Not in the cluster, and left out: {}", text::some_of(gone, 5)))?;
        }
        ensure!(!nodes.is_empty(), "{name} left no node to retry");

        let stem = name.split("-retry-").next().unwrap_or(name);
        let mut draft = Draft {
            kind: found.kind,
            stem: format!("{stem}-retry"),
            annotations: found.job.annotations.clone(),
            fields: record.fields().unwrap_or_default(),
        };
        draft.fields.remove("labelSelector");
        draft.set("nodeNames", nodes);
        if found.kind.is_upgrade() {
            draft.annotations.retain(|key, _| INHERITED.contains(&key.as_str()));
            return self.consent.plan_ask_and_submit(connection, &draft).await;
        }
        draft.annotations =
            nodeward_prepull::inherited_annotations(&found.job, [&record.status.findings]);
        submission.submit(connection, &draft).await
    }

    /// For a release, a set or a standing job. The nodes that have what it names are left alone.
    async fn begin_revision(&self, cluster: &Cluster, found: &Found) -> Result<()> {
        let (submission, name) = (&self.consent.submission, &found.job.meta.name);
        submission.ensure_nothing_is_named(name)?;
        if found.kind.is_upgrade() {
            let record = found.record(cluster).await.unwrap_or_default();
            ensure_none_is_lost(
                record.nodes.nodes().iter(),
                &cluster.fleet().await?,
                "edit the release",
            )?;
            let work =
                describe_work(found.kind.api().name, &found.as_job().fields(&found.kind.shape));
            self.consent
                .ask(&format!("Try again to {work}, on the nodes of {name} that lack it?"))?;
        }
        let annotations = json!({RETRY_ANNOTATION: Timestamp::now()});
        let metadata = json!({"uid": found.job.meta.uid, "annotations": annotations});
        found.patch_metadata(cluster, metadata, submission.dry_run()).await.map_err(refusal)?;
        submission.dry_run().announce(found, "retried")?;
        submission.wait_if_asked(cluster, found).await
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
