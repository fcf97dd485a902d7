//! `cargo xtask demo`: all four controllers on a real API server with simulated nodes.

mod desired;
mod fleet;
mod json;
mod practice;
mod shell;
mod shops;
mod stories;

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use nodeward_testkit::{ControlPlane, Process, free_port};
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};

use crate::workspace;

const NAMESPACE: &str = "nodeward";

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    /// Leave the cluster running until Ctrl-C, and print how to reach it
    #[arg(long)]
    keep: bool,
    /// Start only a cluster with simulated nodes, for docs/tutorial.md, and leave it until Ctrl-C
    #[arg(long, conflicts_with = "keep")]
    empty: bool,
}

pub(crate) async fn run(options: &Options) -> Result<()> {
    let launcher = workspace::build("nodeward")?;
    let stays = options.keep || options.empty;
    let plugin = stays.then(|| workspace::build("kubectl-nodeward")).transpose()?;
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let mut is_done = false;
    let work = async {
        match plugin.as_deref() {
            Some(plugin) if options.empty => practice::keep(plugin, &mut is_done).await,
            plugin => demo(&launcher, plugin, &mut is_done).await,
        }
    };
    // Dropping the demo stops its processes.
    tokio::select! {
        ended = work => return ended,
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
    }
    is_done.then_some(()).context("interrupted")
}

async fn demo(launcher: &Path, plugin: Option<&Path>, is_done: &mut bool) -> Result<()> {
    println!("Starting etcd and kube-apiserver on loopback.");
    let cluster = ControlPlane::start().await?;
    let crds = [
        nodeward_rollout::crd::shared(),
        nodeward_prepull::crds(),
        nodeward_upgrade::crds(),
        nodeward_fuse_label::crds(),
        nodeward_domain_status::crds(),
    ];
    for crd in crds.concat() {
        cluster.apply(&json!(crd)).await?;
    }
    cluster.create_namespace(NAMESPACE).await?;
    let fleet = fleet::start(&cluster).await?;
    println!(
        "The API server is real. The {} nodes are simulated: nothing is pulled or installed.",
        fleet::SIZE
    );

    let log = cluster.dir().join("nodeward.log");
    let mut command = Command::new(launcher);
    command.env_clear().env("KUBECONFIG", cluster.kubeconfig());
    command.args(["--namespace", NAMESPACE, "--fuse-status=own", "--fuse-orphan-grace=2s"]);
    let launcher = Process::spawn_logging_to(
        command.arg(format!("--admin-addr=127.0.0.1:{}", free_port()?)),
        &log,
    )?;

    println!("Applying examples/.");
    // The policy first, or a job would say that it waits for it.
    let examples = workspace::root().join("examples");
    cluster.apply_path(examples.join("policy.yaml")).await?;
    cluster.apply_path(&examples).await?;
    let told = async {
        desired::tell(&cluster, &fleet).await?;
        stories::tell(&cluster).await?;
        shops::tell(&cluster, &fleet).await
    };
    let told = told.await;
    let canary =
        told.with_context(|| format!("the log of nodeward ends:\n{}\n", launcher.log_tail()))?;
    println!("\nAll four controllers did their work. Three rollouts stay open, and wait.");
    *is_done = true;

    if let Some(plugin) = plugin {
        shell::print_exports(&cluster, plugin).await?;
        println!("  kubectl get hostreleases,imagesets");
        println!("  kubectl nodeward fleet");
        println!("  kubectl nodeward why {canary}");
        println!("  kubectl nodeward ui   # serves the page, and prints its address\n");
        println!(
            "The image {} does not exist, and the agent {} crashes.",
            fleet::MISSING_IMAGE,
            fleet::BAD_VERSION
        );
        println!("The log is {}.", log.display());
        std::future::pending::<()>().await;
    }
    Ok(())
}
