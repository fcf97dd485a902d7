use anyhow::{Result, ensure};
use nodeward_api::NodeRollout;
use nodeward_core::{Lenient, Query, text};
use nodeward_rollout::{ROLLOUT_KIND, Records, StoredSlice};

use crate::cluster::{Connection, node_name};
use crate::job::{self, JobName, record_error};
use crate::show::{Stream, ViewFlag};

pub(super) const EXAMPLES: &str = "\
Examples:
  kubectl nodeward history
  kubectl nodeward history --node shop-17 -o yaml";

#[derive(Debug, clap::Args)]
pub(crate) struct History {
    /// Only the rollouts of what has or had this name: NAME or KIND/NAME
    job: Option<JobName>,

    /// Only the rollouts that had this node, each with what happened to it
    #[arg(long, value_parser = node_name, value_name = "NAME")]
    node: Option<String>,

    #[command(flatten)]
    view: ViewFlag,
}

impl History {
    pub(super) async fn run(self, connection: &Connection) -> Result<()> {
        let cluster = connection.open().await?;
        cluster.require(ROLLOUT_KIND).await?;
        let (records, mut all, mut unreadable) = (Records::new(&cluster.client), Vec::new(), 0);
        let add = |Lenient::<NodeRollout>(record)| match record {
            Ok(record) if self.job.as_ref().is_some_and(|job| !job.names(&record.spec.owner)) => {}
            Ok(record) => all.push(record),
            Err(_) => unreadable += 1,
        };
        records.rollouts.for_each(&Query::default(), add).await.map_err(record_error)?;
        if let Some(job) = self.job.as_ref().map(JobName::name) {
            ensure!(
                !all.is_empty(),
                "no job named {job} has a record; for a node, say --node {job}"
            );
        }
        let mut history = job::History::of(all);
        if let Some(node) = &self.node {
            let add = |slice: StoredSlice| {
                unreadable += usize::from(slice.spec.0.is_err());
                history.note(node, &slice);
            };
            records.slices.for_each(&Records::slice_query(), add).await.map_err(record_error)?;
            history.keep_noted();
        }
        if unreadable > 0 {
            let objects = text::count(unreadable, "object");
            Stream::Err.say(format!("Left out: {objects} that this plugin cannot read."))?;
        }
        self.view.print(&history)
    }
}
