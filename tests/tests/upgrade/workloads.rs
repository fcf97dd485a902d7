//! Pods that forbid an upgrade: those that a drain would destroy, and any under a kubelet that
//! changes its minor version.

use anyhow::Result;
use nodeward_testkit::{NodeSpec, Object};
use nodeward_tests::UpgradeJob;
use serde_json::{Value, json};

use crate::world::{NEW, OLD, World};

const REFUSED: &str = "Failure v1.33.4>v1.33.4 Check !BackUp";

#[tokio::test]
async fn no_workload_is_destroyed_unasked() -> Result<()> {
    let world = World::start(&[]).await?;
    tokio::try_join!(
        a_drain_stops_before_it_evicts_anything(&world),
        a_kubelet_changes_its_minor_version_only_without_workloads(&world),
        other_upgrades_are_made_in_place(&world),
    )
    .map(drop)
}

fn owned_by(kind: &str) -> Value {
    let owner =
        json!({"apiVersion": "apps/v1", "kind": kind, "name": "o", "uid": "o", "controller": true});
    json!({"metadata": {"ownerReferences": [owner]}})
}

async fn assert_untouched(
    world: &World,
    job: &UpgradeJob,
    node: &str,
    pods: &[Object],
) -> Result<()> {
    assert!(job.leaves(node, OLD).await?["spec"]["unschedulable"].is_null());
    assert!(world.installs_of(job).is_empty());
    for pod in pods {
        assert!(pod.get().await?["metadata"]["deletionTimestamp"].is_null(), "{pod}");
    }
    Ok(())
}

async fn a_drain_stops_before_it_evicts_anything(world: &World) -> Result<()> {
    world.add(&["busy"]).await?;
    let mut with_data = owned_by("ReplicaSet");
    with_data["spec"] = json!({"volumes": [{"name": "data", "emptyDir": {}}]});
    let pods = [
        world.pod("bare", "busy", json!({})).await?,
        world.pod("cache", "busy", with_data).await?,
        world.pod("web", "busy", owned_by("ReplicaSet")).await?,
    ];
    let drain = async |name: &str, rules: Value| {
        world.define("RolloutPolicy", name, json!({"soak": "0s", "drain": rules})).await?;
        world.job(name, &["busy"], &[("policy", name)], json!({})).await
    };
    let (bare, data) =
        (["default/bare", "drain.force"], ["default/cache", "drain.deleteEmptyDirData"]);
    for (name, rules, causes) in [
        ("plain", json!({}), [bare, data].concat()),
        ("force", json!({"force": true}), data.to_vec()),
        ("delete", json!({"deleteEmptyDirData": true}), bare.to_vec()),
    ] {
        let job = drain(name, rules).await?;
        job.fails().await?;
        job.node("busy").await?.assert(REFUSED, &causes);
        assert_untouched(world, &job, "busy", &pods).await?;
    }
    drain("both", json!({"force": true, "deleteEmptyDirData": true})).await?.succeeds().await?;
    for pod in pods {
        assert!(pod.try_get().await?.is_none(), "{pod}");
    }
    Ok(())
}

async fn a_kubelet_changes_its_minor_version_only_without_workloads(world: &World) -> Result<()> {
    world.add(&["serving", "idle"]).await?;
    let pod = world.pod("shop", "serving", owned_by("ReplicaSet")).await?;
    world.pod("daemon", "idle", owned_by("DaemonSet")).await?;
    world.job("idle", &["idle"], &[], json!({})).await?.succeeds().await?;

    let job = world.job("undrained", &["serving"], &[], json!({})).await?;
    job.fails().await?;
    let causes =
        ["minor version", "default/shop", "that has drain", "nodeward.dev/allow-undrained"];
    job.node("serving").await?.assert(REFUSED, &causes);
    assert_untouched(world, &job, "serving", std::slice::from_ref(&pod)).await?;

    let job =
        world.job("on-purpose", &["serving"], &[("allow-undrained", "true")], json!({})).await?;
    job.succeeds().await?;
    job.leaves("serving", NEW).await?;
    pod.get().await.map(drop)
}

async fn other_upgrades_are_made_in_place(world: &World) -> Result<()> {
    for (node, from, to) in
        [("patch", OLD, "v1.33.5"), ("edge", "v1.30.7-kubeedge-v1.20.0", "v1.21.0")]
    {
        world.fleet.add([NodeSpec::new(node).edge().version(from)]).await?;
        world.pod(node, node, json!({})).await?;
        world.job(node, &[node], &[], json!({"version": to})).await?.succeeds().await?;
    }
    Ok(())
}
