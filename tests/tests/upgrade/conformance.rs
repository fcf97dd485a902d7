//! KubeEdge's own CRDs and manifests.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use nodeward_testkit::fleet::Release;
use nodeward_testkit::{ControlPlane, NodeSpec, documents, upstream_dir};
use nodeward_tests::UpgradeJob;
use serde_json::{Value, json};

use crate::world::World;

const NODES: [&str; 3] = ["node", "edge-2", "edge-3"];

/// Side by side, since each manifest waits for its canary's minute.
#[tokio::test]
async fn upstreams_manifests_run_on_each_crd() -> Result<()> {
    let Some(upstream) = upstream_dir() else {
        return Ok(());
    };
    tokio::try_join!(
        Box::pin(async {
            on_the_crd_with_both_versions(&upstream).await.context("on both versions")
        }),
        Box::pin(async { on_the_crd_with_only_v1alpha1(&upstream).await.context("on v1alpha1") }),
        Box::pin(async { on_our_own_crd(&upstream).await.context("on our CRD") }),
    )
    .map(drop)
}

async fn on_the_crd_with_both_versions(upstream: &Path) -> Result<()> {
    let mut world = start(upstream, "head-16cd8548").await?;
    the_manifests_work_unchanged(&world, upstream).await?;
    let newer =
        world.object("operations.kubeedge.io/v1alpha2", "NodeUpgradeJob", "upgrade-example");
    let status = newer.get().await?["status"].take();
    assert_eq!(status["phase"], "Completed");
    assert_eq!(status["nodeStatus"][0]["currentVersion"], "v1.16.0");

    let reason = older_job(&world, "pruned", "v1.17.0", &pinned()).await?.fails().await?;
    assert!(reason.contains("imageDigestGatter is empty") && reason.contains("amd64"), "{reason}");
    a_job_resumes_from_the_older_status(&mut world).await
}

async fn on_the_crd_with_only_v1alpha1(upstream: &Path) -> Result<()> {
    let mut world = start(upstream, "v1.20.0").await?;
    the_manifests_work_unchanged(&world, upstream).await?;

    let job = older_job(&world, "pinned", "v1.17.0", &pinned()).await?;
    job.succeeds().await?;
    let image = format!("kubeedge/installation-package@sha256:{}", "a".repeat(64));
    assert_eq!(world.fleet.runs_of(job.uid())[0].images(), [image]);
    a_job_resumes_from_the_older_status(&mut world).await
}

async fn on_our_own_crd(upstream: &Path) -> Result<()> {
    let world = World::start(&[]).await?;
    add_nodes(&world).await?;
    the_manifests_work_unchanged(&world, upstream).await
}

async fn start(upstream: &Path, release: &str) -> Result<World> {
    let cluster = ControlPlane::start().await?;
    cluster.apply_path(upstream.join("kubeedge/crds").join(release)).await?;
    let world = World::without_our_crds(cluster, &[]).await?;
    add_nodes(&world).await?;
    Ok(world)
}

async fn add_nodes(world: &World) -> Result<()> {
    let node = |name| {
        NodeSpec::new(name)
            .edge()
            .label("node-role.kubernetes.io/agent", "")
            .version(reporting("v1.9.1"))
    };
    world.fleet.add(NODES.map(node)).await
}

fn reporting(version: &str) -> String {
    format!("v1.22.6-kubeedge-{version}")
}

fn pinned() -> Value {
    json!({"imageDigestGatter": {"value": format!("sha256:{}", "a".repeat(64))}})
}

async fn older_job(world: &World, name: &str, version: &str, more: &Value) -> Result<UpgradeJob> {
    // These jobs are about the status, and a tolerance of all nodes saves the canary's minute.
    let mut spec = json!({"version": version, "nodeNames": NODES, "failureTolerate": "1"});
    json_patch::merge(&mut spec, more);
    let api_version = "operations.kubeedge.io/v1alpha1";
    let job = json!({"apiVersion": api_version, "kind": "NodeUpgradeJob", "metadata": {"name": name}, "spec": spec});
    UpgradeJob::apply(world, &job).await
}

async fn the_manifests_work_unchanged(world: &World, upstream: &Path) -> Result<()> {
    let apply = async |name: &str| {
        let yaml = fs::read_to_string(upstream.join(format!("kubeedge/manifests/{name}.yaml")))?;
        UpgradeJob::apply(world, &documents(&yaml)?[0]).await
    };
    let reason = apply("issue-6170-nodeupgradejob").await?.fails().await?;
    assert!(
        reason.contains("version is missing") && reason.contains("no nodes are selected"),
        "{reason}"
    );

    let mut earlier: Option<UpgradeJob> = None;
    for (manifest, version, nodes) in [
        ("proposal-edge-node-upgrade", "v1.10.0", &NODES[..]),
        ("issue-4993-nodeupgradejob", "v1.14.2", &NODES[..1]),
        ("sample-nodeupgradejob", "v1.16.0", &NODES[..]),
    ] {
        // All three have one name.
        if let Some(earlier) = earlier {
            earlier.delete().await?;
        }
        let job = apply(manifest).await?;
        let status = job.succeeds().await?;
        assert_eq!(json!([status["event"], status["action"]]), json!(["Upgrade", "Success"]));
        assert_eq!(world.installs_of(&job).len(), nodes.len());
        for node in nodes {
            let entry = job.node(node).await?.0;
            assert_eq!(json!([entry["state"], entry["event"]]), json!(["Successful", "Upgrade"]));
            job.leaves(node, &reporting(version)).await?;
        }
        let image = format!("kubeedge/installation-package:{version}");
        assert_eq!(world.fleet.runs_of(job.uid())[0].images(), [image]);
        earlier = Some(job);
    }
    Ok(())
}

/// Each annotation here is a write through v1alpha1, which erases what only v1alpha2 holds.
async fn a_job_resumes_from_the_older_status(world: &mut World) -> Result<()> {
    let job = older_job(
        world,
        "asking",
        "v1.18.0",
        &json!({"requireConfirmation": true, "failureTolerate": "0"}),
    )
    .await?;
    job.says("edge-3", "waiting for confirmation").await?;
    job.annotate("confirmed", "node").await?;
    job.leaves("node", &reporting("v1.18.0")).await?;

    world.launcher.kill();
    world.runner.set_release("v1.18.0", Release::Crashing);
    job.annotate("confirmed", "*").await?;
    world.restart().await?;
    job.fails().await?;
    let entry = job.says("edge-2", "rolled back").await?.0;
    assert_eq!(json!([entry["state"], entry["event"]]), json!(["Failed", "Rollback"]));

    job.annotate("note", "finished jobs never run again").await?;
    world.restart().await?;
    older_job(world, "afterwards", "v1.19.0", &json!({})).await?.succeeds().await?;
    assert_eq!(world.installs_of(&job), ["node", "edge-2"]);
    Ok(())
}
