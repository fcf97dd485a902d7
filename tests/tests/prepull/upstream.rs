//! KubeEdge's own CRDs and manifests.

use std::path::Path;

use anyhow::Result;
use nodeward_testkit::Behavior::{self, Healthy, Silent};
use nodeward_testkit::{ControlPlane, NodeSpec, Pull, upstream_dir};
use serde_json::{Value, json};

use crate::takeover::jobs_are_taken_over;
use crate::world::{Job, KIND, NEWER, OLDER, World, items};

const FLAGS: &[&str] = &["--secret-namespaces=default"];

async fn on_crds_of(upstream: &Path, release: &str) -> Result<World> {
    let cluster = ControlPlane::start().await?;
    cluster.apply_path(upstream.join("kubeedge/crds").join(release)).await?;
    World::on(cluster, FLAGS).await
}

#[tokio::test]
async fn on_the_crd_with_both_versions() -> Result<()> {
    let Some(upstream) = upstream_dir() else {
        return Ok(());
    };
    let mut world = on_crds_of(&upstream, "head-16cd8548").await?;
    the_manifests_work_unchanged(&world, &upstream).await?;
    every_field_works(&mut world, &[OLDER, NEWER]).await?;
    Box::pin(jobs_are_taken_over(&mut world)).await
}

#[tokio::test]
async fn on_the_crd_with_only_v1alpha1() -> Result<()> {
    let Some(upstream) = upstream_dir() else {
        return Ok(());
    };
    let mut world = on_crds_of(&upstream, "v1.20.0").await?;
    the_manifests_work_unchanged(&world, &upstream).await?;
    every_field_works(&mut world, &[OLDER]).await
}

#[tokio::test]
async fn on_our_own_crd() -> Result<()> {
    let mut world = World::start(FLAGS).await?;
    every_field_works(&mut world, &[OLDER, NEWER]).await?;
    let before = world.object(NEWER, KIND, "v1alpha2").get().await?["status"].take();
    let after = world
        .object(OLDER, KIND, "v1alpha2")
        .patch(&json!({"metadata": {"labels": {"again": "yes"}}}))
        .await?;
    assert_eq!((&after["status"], &before["phase"]), (&before, &json!("Completed")));
    Box::pin(jobs_are_taken_over(&mut world)).await?;
    match upstream_dir() {
        Some(upstream) => the_manifests_work_unchanged(&world, &upstream).await,
        None => Ok(()),
    }
}

async fn store_secret(world: &World) -> Result<()> {
    crate::secrets::store(
        world,
        "default/my-secret",
        ".dockerconfigjson",
        &json!({"username": "u", "password": "p"}),
    )
    .await?;
    crate::secrets::name_registry(world, "default/my-secret", "registry.example.com").await
}

async fn the_manifests_work_unchanged(world: &World, upstream: &Path) -> Result<()> {
    world
        .fleet
        .add(["edgenode1", "e1", "edge.kubeedge"].map(|name| NodeSpec::new(name).edge()))
        .await?;
    world.fleet.set_pull("registry.example.com/example/test:nginx", Pull::NeedsSecret);
    store_secret(world).await?;
    for (source, images) in [("sample", 1), ("issue-5453", 2), ("guide-private-registry", 1)] {
        let path = upstream.join(format!("kubeedge/manifests/{source}-imageprepulljob.yaml"));
        let job = world.track(world.apply_path(path).await?.remove(0)).await?;
        let status = job.completes().await?.0;
        let node = &status["status"][0];
        for holder in [&status, &node["nodeStatus"]] {
            assert_eq!(
                json!([holder["state"], holder["event"], holder["action"]]),
                json!(["Successful", "Pull", "Success"])
            );
        }
        assert_eq!(
            items(&node["imageStatus"])
                .iter()
                .filter(|image| image["state"] == "Successful")
                .count(),
            images
        );
        job.delete().await?;
    }
    Ok(())
}

pub(crate) async fn create<'a>(
    world: &'a World,
    api_version: &str,
    metadata: Value,
    fields: Value,
) -> Result<Job<'a>> {
    let manifest = json!({"apiVersion": api_version, "kind": KIND, "metadata": metadata, "spec": {"imagePrePullTemplate": fields}});
    world.track(world.apply(&manifest).await?).await
}

/// Each job also outlives a restart and a write through v1alpha1, which erases all that only v1alpha2 has.
async fn every_field_works(world: &mut World, api_versions: &[&str]) -> Result<()> {
    store_secret(world).await?;
    world.fleet.set_pull("private:1", Pull::NeedsSecret);
    world.fleet.set_pull("flaky:1", Pull::FailsAtFirst(1, "connection reset".into()));
    for api_version in api_versions {
        let name = api_version.rsplit('/').next().unwrap_or_default();
        let nodes = [Healthy, Behavior::FailingCheck("cpu is 95% in use".into()), Silent, Silent];
        world
            .fleet
            .add(
                nodes.into_iter().enumerate().map(|(number, behavior)| {
                    crate::world::edge_node(name, number).behavior(behavior)
                }),
            )
            .await?;
        let fields = json!({
            "nodeNames": (0..4).map(|number| format!("{name}-{number}")).collect::<Value>(), "images": ["private:1", "flaky:1"], "checkItems": ["cpu"],
            "concurrency": 2, "failureTolerate": "0.25", "timeoutSeconds": 600, "retryTimes": 1, "imageSecrets": "default/my-secret",
        });
        create(world, api_version, json!({"name": name}), fields)
            .await?
            .says("1 of 4 nodes succeeded, 1 failed, 2 running")
            .await?;
        let touch = json!({"metadata": {"labels": {"touched": "yes"}}});
        world
            .restart(async |world| world.object(OLDER, KIND, name).patch(&touch).await.map(drop))
            .await?;
        for number in [2, 3] {
            world.fleet.set(&format!("{name}-{number}"), Healthy).await?;
        }
        let job = world.track(world.object(OLDER, KIND, name)).await?;
        let status = job.completes().await?.0;
        let outcomes: Vec<_> =
            items(&status["status"]).iter().map(|node| &node["nodeStatus"]["state"]).collect();
        assert_eq!(outcomes, ["Successful", "Failed", "Successful", "Successful"]);
        assert_eq!(
            status["status"][0]["imageStatus"][1],
            json!({"image": "flaky:1", "state": "Successful"})
        );
        assert_eq!(job.runs().len(), 7);
    }
    Ok(())
}
