//! What happens every day, and must raise no warning.

use std::time::Duration;

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use nodeward_testkit::{Behavior, proxy::Proxy};
use nodeward_tests::Launcher;
use serde_json::{Value, json};

use crate::fluid::condition;
use crate::site::{PLAIN, Site, consumer_spec, start};
use crate::world::World;

/// Runs `work`, and expects that the condition stays `True` and no Event comes.
async fn quietly(site: &Site<'_>, work: impl Future<Output = Result<()>>) -> Result<()> {
    let since = |runtime: Value| condition(&runtime, "FusesHealthy")["lastTransitionTime"].clone();
    let before = since(site.get().await?);
    work.await?;
    assert_eq!(since(site.get().await?), before);
    assert_eq!(site.events().await?, [] as [Value; 0]);
    Ok(())
}

/// Longer than the controller takes to confirm a failure.
async fn linger() {
    tokio::time::sleep(Duration::from_secs(5)).await;
}

pub(crate) async fn a_first_mount(world: &World<'_>, launcher: &Launcher) -> Result<()> {
    let site = Site::start(world, "first", 0).await?;
    quietly(&site, async {
        site.add_node(0).await?;
        world.fleet.set("first-0", Behavior::Slow(Duration::from_secs(5))).await?;
        let pod = site.waiting("app", 0, PLAIN).await?;
        linger().await;
        site.label(0, true).await?;
        site.fuse(0).await?;
        start(&pod).await?;
        site.wait_for_health("Ready", "1 of 1").await?;
        site.wait_for_consumers(launcher, "working", 1).await
    })
    .await
}

pub(crate) async fn a_rolling_restart(world: &World<'_>, launcher: &Launcher) -> Result<()> {
    let site = Site::start(world, "rolling", 1).await?;
    world.fleet.set("rolling-0", Behavior::Slow(Duration::from_secs(2))).await?;
    quietly(&site, async {
        for revision in 1..=2 {
            let deployment =
                world.apply(&deployment("rolling", "app", 3, &format!("app:{revision}"))).await?;
            let is_done = |it: &Value| {
                let counts = ["replicas", "updatedReplicas", "readyReplicas"];
                it["status"]["observedGeneration"] == revision
                    && counts.iter().all(|count| it["status"][count] == 3)
            };
            deployment.wait_until("it has rolled out", is_done).await?;
        }
        site.wait_for_consumers(launcher, "working", 3).await
    })
    .await
}

/// Consumers on the node `NAMESPACE-0` that start by themselves.
pub(crate) fn deployment(namespace: &str, name: &str, replicas: u32, image: &str) -> Value {
    let labels = json!({"app": name});
    let spec = consumer_spec(&format!("{namespace}-0"), image, "None");
    json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"namespace": namespace, "name": name},
        "spec": {
            "replicas": replicas, "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": spec},
        },
    })
}

/// As an autoscaler does it, and as a person does.
pub(crate) async fn a_scale_down(world: &World<'_>, launcher: &Launcher) -> Result<()> {
    let site = Site::start(world, "scale", 3).await?;
    let taint =
        json!({"taints": [{"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"}]});
    let remove = async |(number, mark): (usize, Value)| {
        let (node, pod) =
            (site.node(number), site.running(&format!("app-{number}"), number, PLAIN).await?);
        let fuse = site.fuse(number).await?;
        node.patch(&json!({"spec": mark})).await?;
        // It is powered off before its Pods have gone.
        world.fleet.set(node.name(), Behavior::Silent).await?;
        pod.delete().await?;
        if number == 0 {
            fuse.delete().await?;
        }
        linger().await;
        world.fleet.set(node.name(), Behavior::Offline).await?;
        linger().await;
        node.delete().await
    };
    quietly(&site, async {
        site.running("stays", 2, PLAIN).await?;
        try_join_all(
            [taint.clone(), json!({"unschedulable": true})].into_iter().enumerate().map(remove),
        )
        .await?;
        site.wait_for_health("Ready", "1 of 1").await?;
        linger().await;
        site.wait_for_consumers(launcher, "working", 1).await
    })
    .await
}

/// The fuse comes while the controller hears nothing, and the consumer's grace runs out.
pub(crate) async fn a_stalled_watch(
    world: &World<'_>,
    proxy: &Proxy,
    launcher: &Launcher,
) -> Result<()> {
    let site = Site::start(world, "stalled", 0).await?;
    site.add_node(0).await?;
    let pod = site.waiting("app", 0, PLAIN).await?;
    let scheduled = jiff::Timestamp::now() - jiff::SignedDuration::from_secs(22);
    let scheduled = json!({"type": "PodScheduled", "status": "True", "lastTransitionTime": format!("{scheduled:.0}")});
    pod.patch_status(&json!({"status": {"conditions": [scheduled]}})).await?;
    site.waiting("later", 0, PLAIN).await?;
    site.wait_for_consumers(launcher, "waiting", 2).await?;
    quietly(&site, async {
        proxy.stall_watches();
        site.label(0, true).await?;
        site.fuse(0).await?;
        ensure!(launcher.metric(&site.series("pods", r#",state="ready""#)).await? == Some(0));
        site.wait_for_health("Ready", "1 of 1").await.map(drop)
    })
    .await
}
