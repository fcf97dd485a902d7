//! Waits for each controller's work on the examples, checks it, and shows it.

use anyhow::{Result, ensure};
use nodeward_testkit::{Cluster, eventually};
use serde_json::{Value, json};

use super::fleet::{BAD_VERSION, FULL, FUSE_NODES, OFFLINE, ORPHAN_LABEL};
use super::json::{items, text};

const JOBS: &str = "operations.kubeedge.io/v1alpha2";

pub(super) async fn tell(cluster: &Cluster) -> Result<()> {
    domain_status(cluster).await?;
    fuse_label(cluster).await?;
    prepull(cluster).await?;
    upgrade(cluster).await?;
    bad_upgrade(cluster).await
}

async fn domain_status(cluster: &Cluster) -> Result<()> {
    let domain = cluster.object("kuscia.secretflow/v1alpha1", "Domain", "alice");
    let is_kept = |domain: &Value| {
        items(&domain["status"]["nodeStatuses"]).len() == 3
            && items(&domain["status"]["deployTokenStatuses"]).len() == 1
    };
    let status =
        domain.wait_until("it has three nodes and a token", is_kept).await?["status"].take();
    println!(
        "\ndomain-status: Domain alice has one {} deploy token",
        text(&status["deployTokenStatuses"][0]["state"])
    );
    for node in items(&status["nodeStatuses"]) {
        println!("  {}  {}", text(&node["name"]), text(&node["status"]));
    }
    Ok(())
}

async fn fuse_label(cluster: &Cluster) -> Result<()> {
    run_fuses_but_one(cluster).await?;
    let runtime = cluster.object("data.fluid.io/v1alpha1", "ThinRuntime", "catalog");
    let warning = runtime.wait_for_event("FuseUnhealthy").await?;
    let is_partial = |runtime: &Value| runtime["status"]["fusePhase"] == "PartialReady";
    let status =
        runtime.wait_until("its fuses are partly ready", is_partial).await?["status"].take();
    ensure!(
        text(&warning["message"]).contains(FUSE_NODES[2]),
        "the warning names no node: {warning}"
    );
    println!(
        "\nfuse-label: ThinRuntime catalog is {}\n  {}",
        text(&status["fusePhase"]),
        text(&warning["message"])
    );
    eventually("the orphaned label is gone", async || {
        let carriers = cluster.list("v1", "Node", ORPHAN_LABEL).await?;
        ensure!(carriers.is_empty(), "{} nodes carry it", carriers.len());
        Ok(())
    })
    .await?;
    println!("  The label {ORPHAN_LABEL}, which nothing claims, is gone.");
    Ok(())
}

/// Plays the DaemonSet controller, which the envtest archive lacks.
async fn run_fuses_but_one(cluster: &Cluster) -> Result<()> {
    let set = cluster.object("apps/v1", "DaemonSet", "catalog-fuse");
    for node in FUSE_NODES {
        let mut pod = set.get().await?["spec"]["template"].take();
        (pod["apiVersion"], pod["kind"]) = (json!("v1"), json!("Pod"));
        pod["metadata"]["name"] = json!(format!("catalog-fuse-{node}"));
        pod["spec"]["nodeName"] = json!(node);
        if node == FUSE_NODES[2] {
            pod["spec"]["containers"][0]["image"] = json!(super::fleet::MISSING_IMAGE);
        }
        cluster.apply(&pod).await?;
    }
    let counts = json!({"desiredNumberScheduled": 3, "currentNumberScheduled": 3, "numberReady": 2, "numberAvailable": 2, "numberUnavailable": 1});
    set.patch_status(&json!({"status": counts})).await.map(drop)
}

async fn prepull(cluster: &Cluster) -> Result<()> {
    let status = ended(cluster, ("prepull", "ImagePrePullJob"), "base-images", "Completed").await?;
    let troubled: Vec<_> =
        items(&status["nodeStatus"]).iter().filter(|node| node["phase"] != "Successful").collect();
    for node in &troubled {
        println!(
            "  {}  {}: {}",
            text(&node["nodeName"]),
            text(&node["phase"]),
            text(&node["reason"])
        );
    }
    ensure!(
        troubled.iter().map(|node| text(&node["nodeName"])).eq([FULL, OFFLINE]),
        "only {FULL} and {OFFLINE} should lack the images"
    );
    Ok(())
}

async fn upgrade(cluster: &Cluster) -> Result<()> {
    ended(cluster, ("upgrade", "NodeUpgradeJob"), "north-v1.22.0", "Completed").await?;
    let nodes = cluster.list("v1", "Node", "example.org/site=north").await?;
    let mut versions: Vec<_> =
        nodes.iter().map(|node| text(&node["status"]["nodeInfo"]["kubeletVersion"])).collect();
    versions.dedup();
    println!("  The {} nodes of the site north report {}.", nodes.len(), versions.join(", "));
    ensure!(
        matches!(versions[..], [version] if version.ends_with("v1.22.0")),
        "not all are upgraded"
    );
    Ok(())
}

/// A job with no policy, whose concurrency would let it take the whole fleet at once.
async fn bad_upgrade(cluster: &Cluster) -> Result<()> {
    let spec = json!({"version": BAD_VERSION, "labelSelector": {}, "concurrency": 50});
    let job = json!({"apiVersion": JOBS, "kind": "NodeUpgradeJob", "metadata": {"name": "bad-release"}, "spec": spec});
    cluster.apply(&job).await?;
    let status = ended(cluster, ("upgrade", "NodeUpgradeJob"), "bad-release", "Failure").await?;
    let tried = items(&status["nodeStatus"]).iter().filter(|node| node["phase"] != "Pending");
    let tried: Vec<_> = tried.map(|node| text(&node["nodeName"])).collect();
    println!("  It has no policy. It tried {} in turn, and each rolled back.", tried.join(", "));
    ensure!(tried.len() <= 3, "the bad release has spread");
    Ok(())
}

async fn ended(
    cluster: &Cluster,
    (controller, kind): (&str, &str),
    name: &str,
    phase: &str,
) -> Result<Value> {
    let has_ended = |job: &Value| matches!(text(&job["status"]["phase"]), "Completed" | "Failure");
    let status =
        cluster.object(JOBS, kind, name).wait_until("it has ended", has_ended).await?["status"]
            .take();
    println!(
        "\n{controller}: {kind} {name} is {}\n  {}",
        text(&status["phase"]),
        text(&status["reason"])
    );
    ensure!(status["phase"] == phase, "{name} should have ended as {phase}");
    Ok(status)
}
