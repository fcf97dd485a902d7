//! Nodes come to a release's version by themselves.

use anyhow::Result;
use nodeward_testkit::Behavior::{Healthy, Offline};
use nodeward_testkit::fleet::{Release, peak_concurrency};
use nodeward_tests::cases;
use serde_json::json;

use crate::world::{NEW, OLD, World, node, sites, window};

#[tokio::test]
async fn nodes_converge() -> Result<()> {
    let world = World::start(&["--payload-repositories=registry.example.com/agents"]).await?;
    cases!(&world;
        new_returning_relabelled_and_reinstalled_nodes_follow,
        a_dark_site_does_not_block_a_release_with_min_current,
        latecomers_keep_to_windows_and_budgets,
        every_guard_of_an_upgrade_applies,
        the_limits_on_payloads_apply,
        a_failed_node_is_tried_again_and_holds_the_next,
        what_keeps_changing_a_node_back_is_reported,
        a_node_that_missed_revisions_goes_straight_to_the_last,
        a_release_with_no_node_is_not_ready,
    );
    Ok(())
}

async fn new_returning_relabelled_and_reinstalled_nodes_follow(world: &World) -> Result<()> {
    world.add("all", "a1 b1").await?;
    world.add("spare", "c1").await?;
    world.set("all", "b1", Offline).await?;
    let release = world.release("all", json!({}), json!({})).await?;
    release.is("Reconciling", "1 of 2 nodes current, 1 offline").await?;
    world.set("all", "b1", Healthy).await?;
    release.is("Ready", "2 of 2 nodes current").await?;
    world.add("all", "d1").await?;
    world.node("spare-c1").patch(&json!({"metadata": {"labels": {"group": "all"}}})).await?;
    release.is("Ready", "4 of 4 nodes current").await?;

    world.until_unclaimed("all-a1").await?;
    world.reinstall("all-a1", OLD).await?;
    world.until_installed("all-a1", "v1.33.5 v1.33.5").await?;
    world.node("all-b1").patch(&json!({"metadata": {"labels": {"group": "none"}}})).await?;
    world.node("all-d1").delete().await?;
    let status = release.is("Ready", "2 of 2 nodes current").await?;
    assert_eq!(json!([status["progress"], status["revision"]["number"]]), json!(["2/2", 1]));
    let series = r#"nodeward_desired_nodes{kind="HostRelease",name="all",state="current"}"#;
    world.launcher.wait_for_metric(series, Some(2)).await
}

async fn a_dark_site_does_not_block_a_release_with_min_current(world: &World) -> Result<()> {
    world.add("dark", "a1 b1 c1").await?;
    world.set("dark", "c1", Offline).await?;
    let release =
        world.release("dark", json!({"soak": "1h"}), json!({"minCurrent": "60%"})).await?;
    release.is("Reconciling", "2 of 3 nodes current, 1 offline; waiting for the soak").await?;
    world.policy("dark", json!({"soak": "1s"})).await?;
    release.is("Ready", "2 of 3 nodes current, 1 offline").await?;
    release.edit(json!({"minCurrent": 3})).await?;
    assert_eq!(release.is("Reconciling", "1 offline").await?["revision"]["number"], 1);
    Ok(())
}

async fn latecomers_keep_to_windows_and_budgets(world: &World) -> Result<()> {
    world.add("late", "a1").await?;
    let release =
        world.release("late", json!({"topology": sites()}), json!({"concurrency": 9})).await?;
    release.is("Ready", "1 of 1").await?;
    world.policy("late", json!({"windows": window(false), "prepare": "InWindow"})).await?;
    release.edit(json!({"paused": true})).await?;
    release.tells("paused by spec.paused").await?;
    world.add("late", "b1 b2 b3").await?;
    release.edit(json!({"paused": null})).await?;
    release.tells("3 pending; waiting for the window").await?;
    assert_eq!(world.pulls("late-b1"), [""; 0]);
    world.policy("late", json!({"windows": window(true)})).await?;
    release.is("Ready", "4 of 4").await?;
    let mut runs = world.fleet.runs();
    runs.retain(|run| run.node.starts_with("late-b"));
    assert_eq!(peak_concurrency(&runs), 1);
    Ok(())
}

async fn every_guard_of_an_upgrade_applies(world: &World) -> Result<()> {
    let control_plane = node("guard", "z1").label("node-role.kubernetes.io/control-plane", "");
    world.fleet.add([node("guard", "a1").version("v1.33.9"), control_plane]).await?;
    let release = world.release("guard", json!({}), json!({})).await?;
    release.is("Stalled", "is a downgrade").await?;
    release.tells("1 node not counted, first guard-z1: left out: control-plane nodes").await?;
    release.edit(json!({"version": "v1.35.0"})).await?;
    release.is("Stalled", "newer than the API server").await?;
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "guard"}, "spec": {"nodeName": "guard-a1", "containers": [{"name": "a", "image": "a"}]}});
    world
        .apply(&pod)
        .await?
        .wait_until("it runs", |pod| pod["status"]["phase"] == "Running")
        .await?;
    release.edit(json!({"version": "v1.34.3"})).await?;
    release.is("Stalled", "allow: [Undrained]").await?;
    world
        .node("guard-a1")
        .patch(&json!({"metadata": {"annotations": {"nodeward.dev/not-now": "stocktaking"}}}))
        .await?;
    release.edit(json!({"allow": ["Undrained"]})).await?;
    release.says("guard-a1", "stocktaking").await?;
    assert_eq!(world.installs("guard-a1"), "");
    world
        .node("guard-a1")
        .patch(&json!({"metadata": {"annotations": {"nodeward.dev/not-now": null}}}))
        .await?;
    release.is("Ready", "1 of 1").await.map(drop)
}

async fn the_limits_on_payloads_apply(world: &World) -> Result<()> {
    world.add("foreign", "a1").await?;
    let release =
        world.release("foreign", json!({}), json!({"image": "example.org/kubelet"})).await?;
    let status = release.is("Stalled", "--payload-repositories").await?;
    assert_eq!(status["counts"]["pending"], 1);
    release.wait_for_event("Stalled").await?;
    assert_eq!(world.pulls("foreign-a1"), [""; 0]);
    Ok(())
}

async fn a_failed_node_is_tried_again_and_holds_the_next(world: &World) -> Result<()> {
    world.add("again", "a1 b1").await?;
    world.runner.set_release("v1.33.11", Release::Crashing);
    let release =
        world.release("again", json!({"waves": [1]}), json!({"version": "v1.33.11"})).await?;
    release.is("Stalled", "again-a1: rolled back to v1.33.4").await?;
    let series =
        r#"nodeward_desired_stalled{kind="HostRelease",name="again",reason="NodesFailed"}"#;
    world.launcher.wait_for_metric(series, Some(1)).await?;
    world.runner.set_release("v1.33.11", Release::Good);
    release.is("Ready", "2 of 2").await?;
    assert!(world.installs("again-a1").starts_with("v1.33.11 v1.33.11"));
    assert_eq!(world.installs("again-b1"), "v1.33.11");
    world.launcher.wait_for_metric(series, None).await
}

async fn what_keeps_changing_a_node_back_is_reported(world: &World) -> Result<()> {
    world.add("fight", "a1").await?;
    let release = world.release("fight", json!({}), json!({})).await?;
    for attempt in 1..=4 {
        release
            .entry_when("fight-a1", |it| it["attempt"] == attempt && it["phase"] == "Succeeded")
            .await?;
        world.until_unclaimed("fight-a1").await?;
        world.fleet.node("fight-a1")?.set_version(OLD).await?;
    }
    release.is("Stalled", "something else has changed the node back 4 times").await?;
    assert_eq!(world.installs("fight-a1"), [NEW; 4].join(" "));
    world.plugin.run("retry fight --yes --wait").await?.succeeded();
    assert_eq!(world.installs("fight-a1"), [NEW; 5].join(" "));
    Ok(())
}

async fn a_node_that_missed_revisions_goes_straight_to_the_last(world: &World) -> Result<()> {
    world.add("missed", "a1 b1").await?;
    world.set("missed", "b1", Offline).await?;
    let release = world
        .release("missed", json!({}), json!({"minCurrent": 1, "revisionHistoryLimit": 1}))
        .await?;
    for version in [NEW, "v1.33.6", "v1.33.7"] {
        release.edit(json!({"version": version})).await?;
        release.is("Ready", "1 of 2").await?;
    }
    world.set("missed", "b1", Healthy).await?;
    release.is("Ready", "2 of 2").await?;
    assert_eq!(world.installs("missed-b1"), "v1.33.7");
    nodeward_testkit::eventually("one earlier record is kept", async || {
        let records = release.records().await?;
        let kept: Vec<_> = records
            .iter()
            .map(|it| [&it["spec"]["revision"]["number"], &it["status"]["phase"]])
            .collect();
        anyhow::ensure!(json!(kept) == json!([[2, "Superseded"], [3, "Running"]]), "{kept:?}");
        Ok(())
    })
    .await
}

async fn a_release_with_no_node_is_not_ready(world: &World) -> Result<()> {
    let release = world.release("empty", json!({}), json!({})).await?;
    release.is("Reconciling", "NoNodes").await?;
    release.edit(json!({"minCurrent": 0})).await?;
    release.is("Ready", "no eligible node").await?;
    world.add("empty", "a1").await?;
    release.is("Ready", "1 of 1").await.map(drop)
}
