use anyhow::Result;
use nodeward_core::text;

use super::upgrade::Consent;
use crate::cluster::{Cluster, Connection};
use crate::job::{Found, JobName, NewJob};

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
        let NewJob { draft, gone, .. } = NewJob::of(&found, &record, &cluster.fleet().await?)?;
        if !gone.is_empty() {
            submission
                .stream()
                .say(format!("Not in the cluster, and left out: {}", text::some_of(gone, 5)))?;
        }
        if found.kind.is_upgrade() {
            return self.consent.plan_ask_and_submit(connection, &draft).await;
        }
        submission.submit(connection, &draft).await
    }

    async fn begin_revision(&self, cluster: &Cluster, found: &Found) -> Result<()> {
        let (submission, name) = (&self.consent.submission, &found.job.meta.name);
        submission.ensure_nothing_is_named(name)?;
        found.check_new_revision(cluster).await?;
        if found.kind.is_upgrade() {
            let work = found.work();
            self.consent
                .ask(&format!("Try again to {work}, on the nodes of {name} that lack it?"))?;
        }
        found.begin_revision(cluster, submission.dry_run()).await?;
        submission.dry_run().announce(found, "retried")?;
        submission.wait_if_asked(cluster, found).await
    }
}
