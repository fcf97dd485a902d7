use anyhow::{Result, ensure};
use nodeward_api::Cause;
use nodeward_core::task::{NodeStatus, Outcome};
use nodeward_core::{Fleet, text};
use nodeward_rollout::{ALLOW_LOW_DISK_ANNOTATION, POLICY_ANNOTATION, render};
use nodeward_upgrade::{
    ALLOW_DOWNGRADE_ANNOTATION, ALLOW_UNDRAINED_ANNOTATION, ALLOW_UNPROVEN_CONFIG_ANNOTATION,
    PROFILE_ANNOTATION,
};

use super::upgrade::Consent;
use crate::cluster::Connection;
use crate::job::{Draft, JobName, UPGRADE, policy_of};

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
    /// NAME, prepull/NAME or upgrade/NAME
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
        if found.shape.name == UPGRADE.name {
            ensure_none_is_lost(left.clone(), &fleet)?;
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
            shape: found.shape,
            stem: format!("{stem}-retry"),
            annotations: found.job.annotations.clone(),
            fields: record.fields().unwrap_or_default(),
        };
        draft.fields.remove("labelSelector");
        draft.set("nodeNames", nodes);
        if found.shape.name == UPGRADE.name {
            draft.annotations.retain(|key, _| INHERITED.contains(&key.as_str()));
            return self.consent.plan_ask_and_submit(connection, &draft).await;
        }
        draft.annotations =
            nodeward_prepull::inherited_annotations(&found.job, [&record.status.findings]);
        if policy_of(&cluster, &draft.job()?).await?.standing().is_some() {
            submission.stream().say(
                "Its policy makes the retry a standing job too: delete it once it has ended.",
            )?;
        }
        submission.submit(connection, &draft).await
    }
}

/// A new job would pass over a node that its release has taken down, and take the next.
fn ensure_none_is_lost<'a>(
    left: impl Iterator<Item = &'a NodeStatus>,
    fleet: &Fleet,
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
         it back or delete its Node, or make a new job with `kubectl nodeward upgrade`"
    );
    Ok(())
}
