//! A release's `reboot`.

use anyhow::{Result, ensure};
use jiff::Timestamp;
use nodeward_testkit::eventually;
use nodeward_tests::{DesiredState, cases};
use serde_json::json;

use crate::world::{World, sites};
use crate::{ALLOWED, CONFIG, YAML};

#[tokio::test]
async fn nodes_boot_once() -> Result<()> {
    let world = &World::start(&ALLOWED).await?;
    cases!(world;
        a_revert_a_restore_and_a_new_node_boot_nothing,
        a_value_that_comes_again_boots_the_nodes_that_it_had_not_reached,
        a_node_that_stumbles_after_its_boot_is_looked_at_again,
        a_node_is_drained_first,
        an_undrained_node_boots_under_its_pods,
        a_change_that_fails_takes_one_more_and_no_retry,
        a_budget_counts_across_kinds,
    );
    Ok(())
}

/// A Node's time of joining has whole seconds.
async fn until_the_next_second() -> Result<()> {
    let now = Timestamp::now().as_second();
    eventually("the second is over", async || {
        ensure!(Timestamp::now().as_second() > now);
        Ok(())
    })
    .await
}

async fn a_revert_a_restore_and_a_new_node_boot_nothing(world: &World) -> Result<()> {
    let boots = async |release: &DesiredState, count| {
        release.is("Ready", &format!("{count} of {count} node")).await?;
        let mut boots = Vec::new();
        for node in 1..=count {
            boots.push(world.restarts(&format!("once-a{node}")).await?[1]);
        }
        anyhow::Ok(boots)
    };
    world.add_hosts("once", "a1", json!({})).await?;
    let release = world.release(("once", "once"), json!({"reboot": "may"})).await?;
    assert_eq!(boots(&release, 1).await?, [1]);
    until_the_next_second().await?;
    world.add_hosts("once", "a2", json!({})).await?;
    assert_eq!(boots(&release, 2).await?, [1, 0]);
    release.edit(json!({"reboot": "june"})).await?;
    assert_eq!(boots(&release, 2).await?, [2, 1]);
    release.edit(json!({"config": {"maxPods": 77}})).await?;
    assert_eq!(boots(&release, 2).await?, [2, 1]);
    release.edit(json!({"reboot": "may"})).await?;
    assert_eq!(boots(&release, 2).await?, [2, 1]);

    release.delete().await?;
    world
        .node("once-a2")
        .patch(&json!({"metadata": {"annotations": {"nodeward.dev/applied": null}}}))
        .await?;
    let restored = world
        .release(("once", "once"), json!({"reboot": "may", "config": {"maxPods": 77}}))
        .await?;
    assert_eq!(boots(&restored, 2).await?, [2, 1]);
    Ok(())
}

async fn a_value_that_comes_again_boots_the_nodes_that_it_had_not_reached(
    world: &World,
) -> Result<()> {
    world.add_hosts("again", "a1", json!({})).await?;
    let release = world.release(("again", "again"), json!({"reboot": "may"})).await?;
    release.is("Ready", "1 of 1 node").await?;
    for (value, between, boots) in [("june", json!("may"), 2), ("july", json!(null), 3)] {
        release.edit(json!({"reboot": value, "paused": true})).await?;
        release.tells("paused").await?;
        release.edit(json!({"reboot": between, "paused": null})).await?;
        release.is("Ready", "1 of 1 node").await?;
        release.edit(json!({"reboot": value})).await?;
        release.is("Ready", "1 of 1 node").await?;
        assert_eq!(world.restarts("again-a1").await?[1], boots, "{value}");
    }
    Ok(())
}

async fn a_node_that_stumbles_after_its_boot_is_looked_at_again(world: &World) -> Result<()> {
    world.add_hosts("stumble", "a1", json!({})).await?;
    let release = world
        .release(("stumble", "stumble"), json!({"config": {"maxPods": 77}, "failureTolerate": "1"}))
        .await?;
    release.is("Ready", "1 of 1 node").await?;
    // The start at boot, and the guard's three.
    world.host("stumble-a1", |host| host.systemd.borrow_mut().failing_starts = 4).await?;
    release.edit(json!({"reboot": "1"})).await?;
    release.says("stumble-a1", "step health: the agent exited").await?;
    release.is("Ready", "1 of 1 node").await?;
    assert_eq!(world.restarts("stumble-a1").await?[1], 1);
    Ok(())
}

async fn an_undrained_node_boots_under_its_pods(world: &World) -> Result<()> {
    world.add_hosts("under", "a1", json!({"gates": {"workloads": false}})).await?;
    world.block_drain("under-a1").await?;
    let release =
        world.release(("under", "under"), json!({"reboot": "1", "allow": ["Undrained"]})).await?;
    release.is("Ready", "1 of 1 node").await?;
    assert_eq!(world.restarts("under-a1").await?[1], 1);
    Ok(())
}

async fn a_node_is_drained_first(world: &World) -> Result<()> {
    world.add_hosts("drain", "a1", json!({"gates": {"workloads": false}})).await?;
    let spec = json!({"nodeName": "drain-a1", "containers": [{"name": "till", "image": "till"}]});
    let pod = world.apply(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "drain"}, "spec": spec})).await?;
    let release = world.release(("drain", "drain"), json!({"reboot": "1"})).await?;
    release.says("drain-a1", "step drain: the node cannot be drained").await?;
    assert_eq!(world.restarts("drain-a1").await?, [0, 0]);

    let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "till", "uid": "1", "controller": true});
    pod.patch(&json!({"metadata": {"ownerReferences": [owner]}})).await?;
    release.is("Ready", "1 of 1 node").await?;
    assert_eq!((pod.try_get().await?, world.restarts("drain-a1").await?[1]), (None, 1));
    world
        .node("drain-a1")
        .wait_until("it is uncordoned", |it| it["spec"]["unschedulable"] != true)
        .await
        .map(drop)
}

async fn a_change_that_fails_takes_one_more_and_no_retry(world: &World) -> Result<()> {
    world.add_hosts("fails", "a1", json!({})).await?;
    let release = world
        .release(
            ("fails", "fails"),
            json!({"reboot": "1", "config": {"maxPods": "subtle"}, "failureTolerate": "1"}),
        )
        .await?;
    release.is("Stalled", "NodesStuck").await?;
    release.says("fails-a1", "RolledBack").await?;
    assert_eq!(world.restarts("fails-a1").await?[1], 2);
    assert_eq!(world.text("fails-a1", CONFIG).await?, YAML);
    Ok(())
}

async fn a_budget_counts_across_kinds(world: &World) -> Result<()> {
    world
        .add_hosts("site", "a1 a2", json!({"topology": sites(), "gates": {"workloads": false}}))
        .await?;
    let budget = world.block_drain("site-a1").await?;
    let release = world.release(("site", "site"), json!({"reboot": "1"})).await?;
    release.says("site-a1", "draining").await?;
    let job = world.config_update("site", "site", json!({"maxPods": "77"})).await?;
    job.tells("site=site-a").await?;
    assert_eq!(world.text("site-a2", CONFIG).await?, YAML);
    budget.delete().await?;
    job.ends("Completed").await?;
    release.is("Ready", "2 of 2 nodes").await.map(drop)
}
