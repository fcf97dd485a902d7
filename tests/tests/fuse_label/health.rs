//! The condition `FusesHealthy`, its Events and its metrics.

use std::{cell::Cell, time::Duration};

use anyhow::Result;
use futures::future::try_join_all;
use nodeward_testkit::Behavior;
use nodeward_tests::{Account, Launcher};
use serde_json::{Value, json};

use crate::fluid::{self, KINDS, Runtime, condition, text};
use crate::world::World;

fn broken() -> Behavior {
    Behavior::FailingPulls("no route to the registry".into())
}

pub(crate) async fn every_kind_gets_the_condition(world: &World<'_>) -> Result<()> {
    for kind in KINDS {
        let name = kind.to_lowercase();
        let runtime = Runtime::create(world, kind, &format!("kinds/{name}"), &json!({}))
            .await?
            .install()
            .await?;
        runtime.wait_for_health("Ready", "0 of 0").await?;
        world.mount(&runtime.key, &name, 0..1, &Behavior::Healthy).await?;
        let healthy = runtime.wait_for_health("Ready", "1 of 1").await?;
        assert_eq!(condition(&healthy, "FusesHealthy")["status"], "True");
    }
    Ok(())
}

/// Fluid issues 6060 and 4209, while a second writer does as Fluid does.
pub(crate) async fn the_condition_follows_the_fuses_both_ways(
    world: &World<'_>,
    account: &Account<'_>,
    launcher: &Launcher,
) -> Result<()> {
    let runtime =
        Runtime::create(world, "AlluxioRuntime", "both/data", &json!({})).await?.install().await?;
    let series =
        r#"nodeward_fuse_healthy{kind="AlluxioRuntime",runtime_namespace="both",runtime="data"}"#;
    let fluids_writes = Cell::new(0);
    let fluid = async {
        loop {
            let wrote = runtime.sync().await.unwrap_or(true);
            fluids_writes.set(fluids_writes.get() + usize::from(wrote));
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    };
    let story = async {
        world.mount(&runtime.key, "both", 0..2, &broken()).await?;
        let names_both = |runtime: &Value| {
            let message = text(&condition(runtime, "FusesHealthy")["message"]);
            message.contains("on both-0 (") && message.contains("on both-1 (")
        };
        let down = runtime.wait_until("both nodes are named", names_both).await?;
        let health = condition(&down, "FusesHealthy");
        assert_eq!([&health["status"], &health["reason"]], ["False", "Down"]);
        let message = text(&health["message"]);
        assert!(
            message.starts_with("0 of 2 fuse pods are ready; failing: data-fuse-")
                && message.contains("ImagePull"),
            "{message}"
        );
        assert_eq!(down["status"]["fusePhase"], "Ready");
        assert_eq!(condition(&down, "FusesReady")["status"], "True");
        let event = runtime.wait_for_event("FuseUnhealthy").await?;
        assert_eq!(event["type"], "Warning");
        assert!(text(&event["message"]).contains("failing: data-fuse-"), "{event}");
        launcher.wait_for_metric(series, Some(0)).await?;

        for (node, reason, message) in
            [("both-0", "Degraded", "1 of 2"), ("both-1", "Ready", "2 of 2")]
        {
            mend(world, node).await?;
            runtime.wait_for_health(reason, message).await?;
        }
        runtime.wait_for_event("FuseRecovered").await?;
        launcher.wait_for_metric(series, Some(1)).await?;

        runtime
            .wait_until("Fluid has caught up", |runtime| runtime["status"]["fuseNumberReady"] == 2)
            .await?;
        let writes =
            || anyhow::Ok((account.count("patch alluxioruntimes both/")?, fluids_writes.get()));
        nodeward_testkit::eventually("neither writes", async || {
            let before = writes()?;
            tokio::time::sleep(Duration::from_secs(5)).await;
            anyhow::ensure!(writes()? == before, "they fight");
            Ok(())
        })
        .await
    };
    tokio::select! {
        outcome = story => outcome?,
        () = fluid => {}
    }

    // Up to v1.0.4, Fluid says `False` of healthy fuses.
    runtime
        .patch_status(
            &json!([{"op": "replace", "path": "/status/conditions/0/status", "value": "False"}]),
        )
        .await?;
    world.mount(&runtime.key, "both", 2..3, &Behavior::Healthy).await?;
    let grown = runtime.wait_for_health("Ready", "3 of 3").await?;
    let truths = ["FusesHealthy", "FusesReady"].map(|name| &condition(&grown, name)["status"]);
    assert_eq!(truths, ["True", "False"]);

    runtime.tear_down().await?;
    launcher.wait_for_metric(series, None).await
}

/// Lets a node pull again, and has its Pods replaced.
async fn mend(world: &World<'_>, node: &str) -> Result<()> {
    world.fleet.set(node, Behavior::Healthy).await?;
    for pod in world.list("v1", "Pod", "fuse").await? {
        if pod["spec"]["nodeName"] == node {
            let path = format!(
                "{}/{}",
                text(&pod["metadata"]["namespace"]),
                text(&pod["metadata"]["name"])
            );
            world.object("v1", "Pod", &path).delete().await?;
        }
    }
    Ok(())
}

/// Fluid pull request 4498.
pub(crate) async fn one_fuse_in_a_hundred_degrades(world: &World<'_>) -> Result<()> {
    let dataset = fluid::dataset(world, "hundred", "data").await?;
    let before = dataset.get().await?;
    let owned = json!({"metadata": {"ownerReferences": fluid::owned_by(&dataset).await?}});
    let runtime = Runtime::create(world, "JindoRuntime", "hundred/data", &owned).await?;
    world.mount(&runtime.key, "hundred", 0..99, &Behavior::Healthy).await?;
    world.mount(&runtime.key, "hundred", 99..100, &broken()).await?;
    let degraded = runtime.install().await?.wait_for_health("Degraded", "99 of 100").await?;
    let health = condition(&degraded, "FusesHealthy");
    assert_eq!(health["status"], "False");
    assert!(text(&health["message"]).contains(" on hundred-99 ("), "{health}");
    assert_eq!(dataset.get().await?, before);
    Ok(())
}

/// Fluid issue 1389.
pub(crate) async fn an_unused_on_demand_fuse_is_reported(world: &World<'_>) -> Result<()> {
    let on_demand = json!({"spec": {"fuse": {"cleanPolicy": "OnDemand"}}});
    let runtime = Runtime::create(world, "ThinRuntime", "demand/data", &on_demand).await?;
    world.mount(&runtime.key, "demand", 0..2, &broken()).await?;
    let consumer = json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": "demand", "name": "app"},
        "spec": {
            "nodeName": "demand-0", "containers": [{"name": "app", "image": "app:1"}],
            "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}],
        },
    });
    world.apply(&consumer).await?;
    let runtime = runtime.install().await?;
    let event = runtime.wait_for_event("FuseUnused").await?;
    assert!(text(&event["message"]).contains("fuse on demand-1;"), "{event}");
    assert_eq!(world.carriers(&runtime.key).await?, 2);
    Ok(())
}

pub(crate) async fn empty_and_borrowed_statuses_are_left_alone(
    world: &World<'_>,
    account: &Account<'_>,
) -> Result<()> {
    let installing = Runtime::thin(world, "alone/installing").await?;
    installing.add_daemon_set().await?;

    let physical = Runtime::thin(world, "alone/physical").await?;
    let no_profile = json!({"spec": {"profileName": null}});
    let reference = Runtime::create(world, "ThinRuntime", "alone/reference", &no_profile).await?;
    let dataset = fluid::dataset(world, "alone", "reference").await?;
    fluid::dormant_daemon_set(world, "alone", &physical.key, &dataset).await?;
    reference.sync().await?;

    // The controller meets this one last.
    physical.install().await?.wait_for_health("Ready", "0 of 0").await?;
    for name in ["installing", "reference"] {
        assert_eq!(
            account.count(&format!("patch thinruntimes alone/{name}"))?,
            0,
            "{name} was written"
        );
    }
    installing.sync().await?;
    installing.wait_for_health("Ready", "0 of 0").await.map(drop)
}

/// Fluid issue 3772.
pub(crate) async fn a_crowd_costs_nothing(world: &World<'_>, account: &Account<'_>) -> Result<()> {
    const RUNTIMES: usize = 25;
    world.create_namespace("crowd").await?;
    let member = async |number| {
        let pod = json!({
            "apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": "crowd", "name": format!("app-{number}")},
            "spec": {"containers": [{"name": "app", "image": "app:1"}]},
        });
        world.apply(&pod).await?;
        let runtime =
            Runtime::thin(world, &format!("crowd/data-{number}")).await?.install().await?;
        runtime.wait_for_health("Ready", "0 of 0").await
    };
    try_join_all((0..RUNTIMES).map(member)).await?;
    account.wait_until_quiet().await?;
    assert_eq!(account.count("patch thinruntimes crowd/")?, RUNTIMES);
    assert_eq!(account.count("list pods crowd/")?, 1);
    for namespace in ["", "default", "kube-system"] {
        for verb in ["list", "watch"] {
            assert_eq!(
                account.count(&format!("{verb} pods {namespace}/"))?,
                0,
                "{verb} in {namespace:?}"
            );
        }
    }
    Ok(())
}
