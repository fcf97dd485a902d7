//! Nodes, Pods and CRDs that come and go in mid-job.

use std::time::Duration;

use anyhow::{Result, ensure};
use nodeward_testkit::{Behavior, ControlPlane, Tool, eventually};
use rand::{RngExt, seq::IndexedRandom};
use serde_json::Value;

use crate::job::text;
use crate::round::Round;
use crate::verify::nothing_is_left;
use crate::world::{Replica, World, crds};

#[tokio::test(flavor = "multi_thread")]
async fn what_comes_and_goes_disturbs_nothing_else() -> Result<()> {
    // What a deleted job or Node owned is for the garbage collector to remove.
    if Tool::ControllerManager.or_skip().await?.is_none() {
        return Ok(());
    }
    let cluster = ControlPlane::builder().controller_manager().start().await?;
    let mut world = World::on(cluster).await?;
    let mut replica = world.launch(&[]).await?;
    Box::pin(nodes_are_deleted_and_recreated(&mut world, &replica)).await?;
    Box::pin(nodes_flap(&mut world, &replica)).await?;
    Box::pin(pods_are_deleted(&mut world, &replica)).await?;
    Box::pin(the_crds_go_and_return(&mut world, &replica)).await?;
    replica.launcher.ensure_running()
}

async fn nodes_are_deleted_and_recreated(world: &mut World, replica: &Replica) -> Result<()> {
    let mut round = Round::start(world, "replaced").await?;
    for comes_back in [true, false, true, false] {
        replica.work(world.random.random_range(5..20)).await?;
        let pod = a_busy_pod(world).await?;
        let mut nodes = round.nodes.iter_mut();
        let node = nodes.find(|node| pod["spec"]["nodeName"] == *node.name);
        let node = node.expect("only this round has Pods");
        node.is_removed = true;
        world.object("v1", "Node", &node.name).delete().await?;
        if comes_back {
            // The same host registers anew, with the agent that it has by now.
            let version = world.fleet.node(&node.name)?.version();
            world.fleet.add([node.spec().version(version)]).await?;
        }
    }
    round.ensure_under_way().await?;
    round.verify(world).await?;
    for node in &round.nodes {
        let installs = world.runner.installs_on(&node.name);
        ensure!(installs.len() <= 1, "{} got {installs:?}", node.name);
    }
    Ok(())
}

async fn nodes_flap(world: &mut World, replica: &Replica) -> Result<()> {
    let mut round = Round::start(world, "flapping").await?;
    round.keeps_slots = false;
    replica.work(10).await?;
    let mut flappers: Vec<_> = round.nodes.iter().collect();
    // A check that runs while its node is set to offline would pass.
    flappers.retain(|node| !matches!(node.behavior, Behavior::FailingCheck(_)));
    for _ in 0..10 {
        let away: Vec<_> = flappers.sample(&mut world.random, 4).collect();
        for node in &away {
            world.fleet.set(&node.name, Behavior::Offline).await?;
        }
        let absence = Duration::from_millis(world.random.random_range(0..200));
        tokio::time::sleep(absence).await;
        for node in &away {
            world.fleet.set(&node.name, node.behavior.clone()).await?;
        }
    }
    round.verify(world).await
}

async fn pods_are_deleted(world: &mut World, replica: &Replica) -> Result<()> {
    let mut round = Round::start(world, "swept").await?;
    round.pulls_once = false;
    for is_forced in [true, false].repeat(5) {
        replica.work(world.random.random_range(3..10)).await?;
        let pod = a_busy_pod(world).await?;
        let path = format!("nodeward/{}", text(&pod["metadata"]["name"]));
        let pod = world.object("v1", "Pod", &path);
        if is_forced {
            pod.delete_now().await?;
        } else {
            pod.delete().await?;
        }
    }
    round.ensure_under_way().await?;
    round.verify(world).await
}

/// The jobs go with their CRDs. Nodes in mid-upgrade are settled without them.
async fn the_crds_go_and_return(world: &mut World, replica: &Replica) -> Result<()> {
    let lost = Round::start(world, "orphaned").await?;
    replica.work(world.random.random_range(20..40)).await?;
    world.runner.set_frozen(true);
    lost.ensure_under_way().await?;
    for crd in crds() {
        let name = text(&crd["metadata"]["name"]);
        let crd = world.object("apiextensions.k8s.io/v1", "CustomResourceDefinition", name);
        crd.delete().await?;
        crd.wait_until_gone().await?;
    }
    replica.launcher.wait_for_log("waiting for a CRD").await?;
    world.runner.set_frozen(false);
    eventually("no node is claimed", async || {
        let nodes = world.list("v1", "Node", "").await?;
        let is_claimed = |node: &&Value| {
            node["metadata"]["annotations"]["nodeward.dev/upgrade-claim"].is_string()
        };
        ensure!(nodes.iter().find(is_claimed).is_none());
        Ok(())
    })
    .await?;
    for crd in crds() {
        world.apply(&crd).await?;
    }
    nothing_is_left(world).await?;
    for node in &lost.nodes {
        let installs = world.runner.installs_on(&node.name);
        ensure!(installs.len() <= 1, "{} got {installs:?}", node.name);
    }
    Round::start(world, "returned").await?.verify(world).await
}

/// One of the task Pods that have no result yet.
async fn a_busy_pod(world: &mut World) -> Result<Value> {
    eventually("a Pod is at work", async || {
        let mut pods = world.list("v1", "Pod", "nodeward.dev/job-uid").await?;
        pods.retain(|pod| matches!(text(&pod["status"]["phase"]), "Pending" | "Running"));
        let pod = pods.choose(&mut world.random).cloned();
        pod.ok_or_else(|| anyhow::anyhow!("none is"))
    })
    .await
}
