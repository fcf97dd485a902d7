//! Nodes come to hold a set's images by themselves.

use anyhow::{Result, ensure};
use nodeward_testkit::Behavior::{FailingPulls, Healthy, Offline, Silent};
use nodeward_testkit::{Pull, eventually};
use nodeward_tests::cases;
use serde_json::json;

use crate::world::{OLD, World, node};

const GIB: u64 = 1 << 30;

#[tokio::test]
async fn nodes_hold_the_images() -> Result<()> {
    let world = World::start(&["--secret-namespaces=default"]).await?;
    cases!(&world;
        an_edit_pulls_only_what_is_new,
        one_slow_failed_or_offline_node_holds_back_no_other,
        a_failed_pull_is_repeated_for_its_image_alone,
        a_newcomer_needs_room_for_the_earlier_images_too,
        a_secret_may_come_later_and_its_copy_goes_with_the_set,
        a_policy_with_standing_refreshes_and_labels,
        a_round_that_outlasts_the_refresh_interval_reaches_every_node,
        a_node_that_an_edit_leaves_out_loses_its_label,
        a_latecomer_with_a_moved_tag_reopens_no_settled_node,
    );
    Ok(())
}

async fn an_edit_pulls_only_what_is_new(world: &World) -> Result<()> {
    world.add("edit", "a1 b1").await?;
    let set = world.image_set("edit", json!({})).await?;
    set.is("Ready", "2 of 2").await?;
    world.set("edit", "b1", Offline).await?;
    for images in [&["edit:2", "edit:1"][..], &["edit:1", "edit:2", "edit:3"]] {
        set.edit(json!({"images": images})).await?;
        set.tells("1 of 2 nodes current, 1 offline").await?;
    }
    world.set("edit", "b1", Healthy).await?;
    set.is("Ready", "2 of 2").await?;
    set.edit(json!({"images": ["edit:3"]})).await?;
    set.is("Ready", "2 of 2").await?;
    assert_eq!(world.pulls("edit-a1"), ["edit:1", "edit:2", "edit:3"]);
    assert_eq!(world.pulls("edit-b1"), ["edit:1", "edit:2 edit:3"]);

    world.reinstall("edit-a1", OLD).await?;
    set.entry_when("edit-a1", |it| it["attempt"] == 2 && it["phase"] == "Succeeded").await?;
    assert_eq!(world.pulls("edit-a1")[3..], ["edit:3"]);
    Ok(())
}

async fn one_slow_failed_or_offline_node_holds_back_no_other(world: &World) -> Result<()> {
    let behaviors = [("a1", Silent), ("b1", FailingPulls("no space".into())), ("c1", Offline)];
    world
        .fleet
        .add(behaviors.map(|(name, behavior)| node("mixed", name).behavior(behavior)))
        .await?;
    let set = world.image_set("mixed", json!({"minCurrent": 2})).await?;
    set.tells("0 of 3 nodes current, 1 updating, 1 offline, 1 failed").await?;
    world.add("mixed", "d1 e1").await?;
    set.is("Ready", "2 of 5").await?;
    set.tells("mixed-b1: ").await.map(drop)
}

async fn a_failed_pull_is_repeated_for_its_image_alone(world: &World) -> Result<()> {
    world.add("late", "a1").await?;
    world.fleet.set_pull("late:2", Pull::NotFound);
    let set = world.image_set("late", json!({"images": ["late:1", "late:2"]})).await?;
    set.is("Reconciling", "1 failed").await?;
    world.fleet.set_pull("late:2", Pull::Succeeds);
    set.is("Ready", "1 of 1").await?;
    assert!(world.pulls("late-a1")[1..].iter().all(|images| images == "late:2"));
    Ok(())
}

/// Each image takes 7% of the small disk, which has room for one.
async fn a_newcomer_needs_room_for_the_earlier_images_too(world: &World) -> Result<()> {
    for image in ["room:1", "room:2"] {
        world.fleet.push(image, image, 7 * GIB / 10);
    }
    world.add("room", "a1").await?;
    let set = world.image_set("room", json!({})).await?;
    set.is("Ready", "1 of 1").await?;
    set.edit(json!({"images": ["room:1", "room:2"]})).await?;
    set.is("Ready", "1 of 1").await?;
    world.fleet.add([node("room", "b1").disk(10 * GIB, 75)]).await?;
    set.tells("from 75% to 89% full").await?;
    assert_eq!(world.fleet.node("room-b1")?.image("room:1"), None);
    set.edit(json!({"allow": ["LowDisk"]})).await?;
    set.is("Ready", "2 of 2").await.map(drop)
}

async fn a_secret_may_come_later_and_its_copy_goes_with_the_set(world: &World) -> Result<()> {
    world.add("private", "a1").await?;
    world.fleet.set_pull("a.example/app:1", Pull::NeedsSecret);
    let set = world
        .image_set(
            "private",
            json!({"images": ["a.example/app:1"], "imageSecrets": "default/login"}),
        )
        .await?;
    set.is("Stalled", "the Secret default/login does not exist").await?;
    let config = json!({"auths": {"a.example": {"auth": "eDp5"}}}).to_string();
    world.apply(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "login"}, "stringData": {".dockerconfigjson": config}})).await?;
    set.is("Ready", "1 of 1").await?;
    set.delete().await?;
    eventually("the copy is gone", async || {
        ensure!(world.list("v1", "Secret", "nodeward.dev/job-uid").await?.is_empty());
        Ok(())
    })
    .await
}

async fn a_policy_with_standing_refreshes_and_labels(world: &World) -> Result<()> {
    world.add("fresh", "a1").await?;
    world
        .policy(
            "fresh",
            json!({"standing": {"batchDelay": "1s", "warmLabel": "warm.nodeward.dev/fresh"}}),
        )
        .await?;
    let set = world.image_set("fresh", json!({"policy": "fresh"})).await?;
    let is_warm =
        |node: &serde_json::Value| node["metadata"]["labels"]["warm.nodeward.dev/fresh"] == "true";
    world.node("fresh-a1").wait_until("it is warm", is_warm).await?;
    let since = set.is("Ready", "1 of 1").await?["conditions"][0]["lastTransitionTime"].take();
    let digest = world.fleet.push("fresh:1", "moved", GIB);
    world.policy("fresh", json!({"standing": {"refreshInterval": "4s"}})).await?;
    eventually("the node has the moved tag", async || {
        ensure!(is_warm(&world.node("fresh-a1").get().await?), "a refresh has taken the label");
        ensure!(world.fleet.node("fresh-a1")?.image("fresh:1") == Some(digest.clone()));
        Ok(())
    })
    .await?;
    let status = set.is("Ready", "1 of 1").await?;
    assert_eq!(
        json!([status["revision"]["cause"], status["conditions"][0]["lastTransitionTime"]]),
        json!(["Refresh", since])
    );
    set.delete().await
}

async fn a_round_that_outlasts_the_refresh_interval_reaches_every_node(
    world: &World,
) -> Result<()> {
    world.add("long", "a1 b1").await?;
    world.fleet.add([node("long", "c1").behavior(Offline)]).await?;
    let policy = json!({"waves": [1], "soak": "5s", "standing": {"refreshInterval": "1s"}});
    world.policy("long", policy).await?;
    let set = world.image_set("long", json!({"policy": "long"})).await?;
    eventually("the second wave has been refreshed", async || {
        let rounds = ["long-a1", "long-b1"].map(|node| world.pulls(node).len());
        ensure!(rounds.iter().all(|count| *count >= 2), "the nodes have pulled {rounds:?} times");
        Ok(())
    })
    .await?;
    set.delete().await
}

async fn a_node_that_an_edit_leaves_out_loses_its_label(world: &World) -> Result<()> {
    const LABEL: &str = "warm.nodeward.dev/narrow";
    world.add("narrow", "a1").await?;
    world.policy("narrow", json!({"standing": {"batchDelay": "1s", "warmLabel": LABEL}})).await?;
    let set = world.image_set("narrow", json!({"policy": "narrow"})).await?;
    let node = world.node("narrow-a1");
    node.wait_until("it is warm", |it| it["metadata"]["labels"][LABEL] == "true").await?;
    set.edit(json!({"labelSelector": {"matchLabels": {"group": "none"}}})).await?;
    node.wait_until("it is cold", |it| it["metadata"]["labels"][LABEL].is_null()).await.map(drop)
}

async fn a_latecomer_with_a_moved_tag_reopens_no_settled_node(world: &World) -> Result<()> {
    world.add("moved", "a1").await?;
    world.fleet.push("moved:1", "first", GIB);
    let set = world.image_set("moved", json!({"pullPolicy": "Always"})).await?;
    set.is("Ready", "1 of 1").await?;
    world.fleet.push("moved:1", "second", GIB);
    world.add("moved", "b1").await?;
    set.is("Ready", "2 of 2").await?;
    assert_eq!(world.pulls("moved-a1").len(), 1);
    Ok(())
}
