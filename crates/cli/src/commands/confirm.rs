//! `confirm`: adds nodes to KubeEdge's confirmation, which is an annotation.

use anyhow::{Result, bail, ensure};
use nodeward_core::task::JobStatus;
use nodeward_core::{Selector, text};
use nodeward_upgrade::Confirmed;
use serde_json::{Value, json};

use crate::cluster::{Cluster, Connection, narrowing_selector, node_names};
use crate::job::{DryRunFlag, JobName, refusal};

/// A busy job's status writes can each cost a confirmation one attempt.
const ATTEMPTS: usize = 20;

#[derive(Debug, clap::Args)]
pub(crate) struct Confirm {
    /// NAME, prepull/NAME or upgrade/NAME
    job: JobName,

    #[command(flatten)]
    dry_run: DryRunFlag,

    #[command(flatten)]
    which: Which,
}

#[derive(Debug, clap::Args)]
#[group(required = true, multiple = false)]
struct Which {
    /// Nodes to confirm
    #[arg(value_name = "NODE", value_delimiter = ',')]
    nodes: Vec<String>,

    /// Confirm the job's nodes that match this label selector
    #[arg(short = 'l', long, value_parser = narrowing_selector, value_name = "SELECTOR")]
    selector: Option<Selector>,

    /// Confirm every node, also those that are not checked yet
    #[arg(long)]
    all: bool,
}

impl Confirm {
    pub(super) async fn run(self, connection: &Connection) -> Result<()> {
        let cluster = connection.open().await?;
        for _ in 0..ATTEMPTS {
            let found = self.job.find_unfinished(&cluster).await?;
            let (meta, record) = (&found.job.meta, found.record(&cluster).await?);
            let fields = record.fields().unwrap_or_else(|| found.job.fields(&found.kind.shape));
            ensure!(
                fields.get("requireConfirmation") == Some(&Value::Bool(true)),
                "{} asks for no confirmation",
                meta.name
            );
            let nodes = self.which.among(&cluster, &record.nodes).await?;
            let mut confirmed =
                Confirmed::parse(found.job.annotation(Confirmed::ANNOTATION).unwrap_or_default());
            for node in &nodes {
                confirmed.add(node);
            }
            // With the version, so that someone else's confirmation is not lost.
            let metadata = json!({ "resourceVersion": meta.resource_version, "annotations": { Confirmed::ANNOTATION: confirmed.to_string() } });
            match found.patch_metadata(&cluster, metadata, self.dry_run.mode).await {
                Err(kube::Error::Api(status)) if status.is_conflict() => {}
                Err(error) => return Err(refusal(error)),
                Ok(()) if self.which.all => {
                    return self.dry_run.mode.announce(&found, "confirmed for all nodes");
                }
                Ok(()) => {
                    return self.dry_run.mode.announce(
                        &found,
                        &format!("confirmed for {}", text::count(nodes.len(), "node")),
                    );
                }
            }
        }
        bail!("the job changed under each of {ATTEMPTS} attempts: try again")
    }
}

impl Which {
    async fn among(&self, cluster: &Cluster, status: &JobStatus) -> Result<Vec<String>> {
        if self.all {
            return Ok(vec![Confirmed::ALL.to_owned()]);
        }
        ensure!(!status.nodes().is_empty(), "the job has not chosen its nodes yet");
        let mut nodes = node_names(&self.nodes)?;
        let strangers: Vec<_> = nodes.iter().filter(|name| status.node(name).is_none()).collect();
        ensure!(strangers.is_empty(), "not among the job's nodes: {}", text::some_of(strangers, 5));
        if let Some(selector) = &self.selector {
            let matching = cluster.nodes(Some(selector)).await?.into_iter().map(|node| node.name);
            nodes.extend(matching.filter(|name| status.node(name).is_some()));
        }
        ensure!(!nodes.is_empty(), "none of the job's nodes is selected");
        Ok(nodes)
    }
}
