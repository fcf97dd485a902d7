use anyhow::Result;
use jiff::Timestamp;
use serde::Serialize;

use crate::cluster::Connection;
use crate::job::{Found, JobName, Summary, WaitFlags, follow, policy_of};
use crate::show::{Page, Stream, Tone, View, ViewFlag};

#[derive(Debug, clap::Args)]
pub(crate) struct Status {
    /// NAME, prepull/NAME or upgrade/NAME
    job: Option<JobName>,

    #[command(flatten)]
    view: ViewFlag,
}

impl Status {
    pub(super) async fn run(self, connection: &Connection) -> Result<()> {
        let cluster = connection.open().await?;
        let Some(name) = &self.job else {
            let mut jobs = Vec::new();
            for Found { shape, job, .. } in Found::all(&cluster).await? {
                match Summary::of(shape, &job, None, Timestamp::now()) {
                    Ok(summary) => jobs.push(summary),
                    Err(error) => Stream::Err.say(Tone::Doubtful.on(error.to_string()))?,
                }
            }
            return self.view.print(&Jobs(jobs));
        };
        let Found { shape, job, .. } = name.find(&cluster).await?;
        // Only the time left needs it, and the job's reason tells of a missing one.
        let policy = policy_of(&cluster, &job).await.ok();
        let mut summary = Summary::of(shape, &job, policy.as_ref(), Timestamp::now())?;
        if !summary.status.state().is_finished() && cluster.lacks_a_leader().await {
            summary.reasons.push(
                "no controller holds the Lease nodeward: check that one is running".to_owned(),
            );
        }
        self.view.print(&summary)
    }
}

#[derive(Serialize)]
struct Jobs(Vec<Summary>);

impl View for Jobs {
    fn draw(&self, page: &mut Page, most: usize) {
        let columns = Summary::HEADINGS.len() - usize::from(most == ViewFlag::BRIEF);
        let rows = self.0.iter().map(|job| job.row()[..columns].to_vec());
        page.section(&Summary::HEADINGS[..columns], rows);
    }
}

#[derive(Debug, clap::Args)]
pub(crate) struct Watch {
    /// NAME, prepull/NAME or upgrade/NAME
    job: JobName,

    #[command(flatten)]
    limit: WaitFlags,
}

impl Watch {
    pub(super) async fn run(self, connection: &Connection) -> Result<()> {
        let cluster = connection.open().await?;
        follow(&cluster, &self.job.find(&cluster).await?, Stream::Out, self.limit).await
    }
}
