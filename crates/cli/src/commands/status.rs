use anyhow::Result;
use jiff::Timestamp;
use nodeward_rollout::{Record, Records};
use serde::Serialize;

use crate::cluster::{Cluster, Connection, lacks_a_leader};
use crate::job::{
    Forecaster, Found, JobName, Summary, WaitFlags, follow, record_error, unreadable,
};
use crate::show::{Page, Stream, Tone, View, ViewFlag};

#[derive(Debug, clap::Args)]
pub(crate) struct Status {
    /// NAME, or KIND/NAME with the kind release, set, prepull or upgrade
    job: Option<JobName>,

    #[command(flatten)]
    view: ViewFlag,
}

impl Status {
    pub(super) async fn run(self, connection: &Connection) -> Result<()> {
        let cluster = connection.open().await?;
        let Some(name) = &self.job else {
            return self.view.print(&Jobs::of(&cluster).await?);
        };
        let found = name.find(&cluster).await?;
        let forecaster = Forecaster::of(&cluster, &found).await;
        let record = found.record(&cluster).await?;
        let forecast = forecaster.and_then(|it| it.forecast(&record));
        let mut summary = Summary::of(&found, &record, forecast, Timestamp::now());
        if !record.state().is_finished() && lacks_a_leader(&cluster.leases().await) {
            summary.add_reason("no controller holds the Lease nodeward: check that one is running");
        }
        self.view.print(&summary)
    }
}

#[derive(Serialize)]
struct Jobs(Vec<Summary>);

impl Jobs {
    async fn of(cluster: &Cluster) -> Result<Self> {
        let all = Found::all(cluster).await?;
        let jobs = all.iter().filter(|found| found.status.is_none());
        let jobs: Vec<_> = jobs.map(|found| (found.kind.shape, &*found.job)).collect();
        let records = Records::new(&cluster.client).overview(&jobs).await.map_err(record_error)?;
        let (mut records, mut summaries) = (records.into_iter(), Vec::new());
        for found in &all {
            // The status of a release or a set says enough.
            let record = found.status.is_none().then(|| records.next()).flatten();
            match record.unwrap_or_else(|| Ok(Record::default())) {
                Ok(record) => summaries.push(Summary::of(found, &record, None, Timestamp::now())),
                Err(error) => {
                    Stream::Err
                        .say(Tone::Doubtful.on(unreadable(&found.job, error).to_string()))?;
                }
            }
        }
        Ok(Self(summaries))
    }
}

impl View for Jobs {
    fn draw(&self, page: &mut Page, most: usize) {
        let columns = Summary::HEADINGS.len() - usize::from(most == ViewFlag::BRIEF);
        let rows = self.0.iter().map(|job| job.row()[..columns].to_vec());
        page.section(&Summary::HEADINGS[..columns], rows);
    }
}

#[derive(Debug, clap::Args)]
pub(crate) struct Watch {
    /// NAME, or KIND/NAME with the kind release, set, prepull or upgrade
    job: JobName,

    #[command(flatten)]
    limit: WaitFlags,
}

impl Watch {
    pub(super) async fn run(self, connection: &Connection) -> Result<()> {
        let cluster = connection.open().await?;
        Box::pin(follow(&cluster, &self.job.find(&cluster).await?, Stream::Out, self.limit)).await
    }
}
