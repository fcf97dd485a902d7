//! `pause`, `resume` and `confirm`: each sets an annotation.

use anyhow::{Result, bail, ensure};
use jiff::Timestamp;
use kube::api::{Patch, PatchParams};
use nodeward_api::Wait;
use nodeward_core::task::JobStatus;
use nodeward_core::{Selector, text};
use nodeward_rollout::{ALLOW_OLD_ANNOTATION, PAUSED_ANNOTATION, first_hold};
use nodeward_upgrade::Confirmed;
use serde_json::{Value, json};

use crate::cluster::{Cluster, Connection, narrowing_selector, node_names};
use crate::job::{DryRun, DryRunFlag, FIELD_MANAGER, Found, JobName, UPGRADE, refusal, writer};
use crate::show::Stream;

/// A busy job's status writes can each cost a confirmation one attempt.
const ATTEMPTS: usize = 20;

#[derive(Debug, clap::Args)]
pub(crate) struct Steer {
    /// NAME, prepull/NAME or upgrade/NAME
    job: JobName,

    #[command(flatten)]
    dry_run: DryRunFlag,
}

impl Steer {
    pub(super) async fn set_paused(self, connection: &Connection, paused: bool) -> Result<()> {
        let cluster = connection.open().await?;
        let found = self.find_unfinished(&cluster).await?;
        let mut metadata = json!({ "uid": found.job.meta.uid, "annotations": { PAUSED_ANNOTATION: paused.then_some("true") } });
        if !paused && is_forgotten(&cluster, &found).await? {
            metadata["annotations"][ALLOW_OLD_ANNOTATION] = json!("true");
        }
        self.patch(&cluster, &found, metadata).await.map_err(refusal)?;
        self.announce(&found, if paused { "paused" } else { "resumed" })
    }

    async fn find_unfinished(&self, cluster: &Cluster) -> Result<Found> {
        let found = self.job.find(cluster).await?;
        let name = &found.job.meta.name;
        ensure!(
            !found.job.is_finished(),
            "{name} has ended; `kubectl nodeward retry {name}` takes up the nodes that it left"
        );
        Ok(found)
    }

    async fn patch(&self, cluster: &Cluster, found: &Found, metadata: Value) -> kube::Result<()> {
        if self.dry_run.mode == DryRun::Client {
            return Ok(());
        }
        let mut params = PatchParams::apply(FIELD_MANAGER);
        params.dry_run = self.dry_run.mode == DryRun::Server;
        let patch = Patch::Merge(json!({ "metadata": metadata }));
        writer(cluster, &found.endpoint)
            .patch_metadata(&found.job.meta.name, &params, &patch)
            .await
            .map(drop)
    }

    fn announce(&self, found: &Found, what: &str) -> Result<()> {
        Ok(Stream::Out.say(format!("{found} {what}{}", self.dry_run.mode.suffix()))?)
    }
}

async fn is_forgotten(cluster: &Cluster, found: &Found) -> Result<bool> {
    if found.shape.name != UPGRADE.name {
        return Ok(false);
    }
    let record = found.record(cluster).await?;
    // No controller may have seen it yet.
    let is_unseen = record.status.conditions.is_empty();
    Ok(record.status.findings.is_forgotten
        || is_unseen && first_hold(&found.job, Timestamp::now()) == Some(Wait::Forgotten))
}

#[derive(Debug, clap::Args)]
pub(crate) struct Confirm {
    #[command(flatten)]
    steer: Steer,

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
            let found = self.steer.find_unfinished(&cluster).await?;
            let (meta, record) = (&found.job.meta, found.record(&cluster).await?);
            let fields = record.fields().unwrap_or_else(|| found.job.fields(&found.shape));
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
            match self.steer.patch(&cluster, &found, metadata).await {
                Err(kube::Error::Api(status)) if status.is_conflict() => {}
                Err(error) => return Err(refusal(error)),
                Ok(()) if self.which.all => {
                    return self.steer.announce(&found, "confirmed for all nodes");
                }
                Ok(()) => {
                    return self.steer.announce(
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
