//! `--restart-consumers`: evicts the Pods whose mounts are dead, so that new ones mount afresh.

use std::time::Duration;

use anyhow::{Result, ensure};
use nodeward_core::{Kind, text};
use nodeward_fuse_label::{Consumer, FuseNode, FuseSummary, Mount};
use tokio::time::{Instant, sleep};

use super::view::identify;
use crate::cluster::Cluster;
use crate::show::{Cell, Page, Stream, Tone, ask};

const RETRY_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Restarting consumers")]
#[expect(clippy::struct_excessive_bools, reason = "they are flags")]
pub(super) struct Restart {
    /// Evict the runtime's consumers whose mounts are dead, after showing them and asking
    #[arg(long = "restart-consumers", requires = "name", conflicts_with_all = ["output", "all_namespaces"])]
    pub(super) is_asked: bool,

    /// Also evict those whose mounts may be dead
    #[arg(long, requires = "is_asked")]
    include_maybe_dead: bool,

    /// Do not ask
    #[arg(short, long, requires = "is_asked")]
    yes: bool,

    /// Only show what would be evicted
    #[arg(long, requires = "is_asked")]
    dry_run: bool,

    /// How long to wait for a disruption budget to let one more Pod go
    #[arg(long, requires = "is_asked", default_value_t = 30, value_name = "SECONDS")]
    timeout: u32,
}

impl Restart {
    pub(super) async fn run(&self, cluster: &Cluster, runtimes: &[FuseSummary]) -> Result<()> {
        let (mut rows, mut chosen) = (Vec::new(), Vec::new());
        for node in runtimes.iter().flat_map(|runtime| &runtime.fuses) {
            for pod in node
                .consumers
                .iter()
                .filter(|it| matches!(it.mount, Mount::Dead | Mount::MaybeDead))
            {
                let objection = self.objection(pod);
                rows.push(
                    [identify(pod), vec![pod.mount.into(), action(node, objection)]].concat(),
                );
                chosen.extend(objection.is_none().then_some(pod));
            }
        }
        if rows.is_empty() {
            return Ok(Stream::Out.say("No consumer has a dead mount.")?);
        }
        let mut page = Page::on(Stream::Out);
        page.section(&["CONSUMER", "WORKLOAD", "NODE", "MOUNT", "ACTION"], rows);
        page.print()?;
        if chosen.is_empty() || self.dry_run {
            return Ok(());
        }
        let question = format!("Evict {}?", text::count(chosen.len(), "Pod"));
        ensure!(self.yes || ask(&question)?, "no Pod was evicted");
        self.evict(cluster, chosen).await
    }

    fn objection(&self, pod: &Consumer) -> Option<&'static str> {
        if pod.terminating {
            Some("it is being deleted already")
        } else if pod.mount == Mount::MaybeDead && !self.include_maybe_dead {
            pod.drain_objection.or(Some("its mount may work; --include-maybe-dead evicts it"))
        } else {
            pod.drain_objection
        }
    }

    /// A budget lets the next Pod go once the last one's replacement is ready.
    async fn evict(&self, cluster: &Cluster, mut pods: Vec<&Consumer>) -> Result<()> {
        let (total, patience) = (pods.len(), Duration::from_secs(self.timeout.into()));
        let (mut deadline, mut refusals) = (Instant::now() + patience, Vec::new());
        while !pods.is_empty() {
            let is_last_round = Instant::now() >= deadline;
            for pod in std::mem::take(&mut pods) {
                let endpoint = cluster.endpoint(Kind::POD).within(&pod.namespace);
                match endpoint.evict(&pod.name, &pod.uid).await {
                    Ok(()) => {
                        deadline = Instant::now() + patience;
                        Stream::Out.say(format!("{}/{} evicted", pod.namespace, pod.name))?;
                    }
                    Err(error) if error.code == Some(429) && !is_last_round => pods.push(pod),
                    Err(error) => refusals.push(format!("{pod}: {}", error.message)),
                }
            }
            if !pods.is_empty() {
                sleep(RETRY_INTERVAL).await;
            }
        }
        let count = refusals.len();
        ensure!(count == 0, "{count} of {total} could not be evicted:\n{}", refusals.join("\n"));
        Ok(())
    }
}

fn action(node: &FuseNode, objection: Option<&str>) -> Cell {
    match (objection, node.fault) {
        (Some(objection), _) => Tone::Doubtful.on(format!("skip: {objection}")),
        (None, Some(_)) => {
            format!("evict, though its node has no working fuse ({})", node.cause).into()
        }
        (None, None) => "evict".into(),
    }
}
