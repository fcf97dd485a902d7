//! The plugin, on releases and sets.

use anyhow::Result;
use nodeward_testkit::Behavior::Offline;
use nodeward_testkit::documents;
use nodeward_tests::plugin::assert_lines;
use nodeward_tests::{DesiredState, cases};
use serde_json::{Value, json};

use crate::world::{NEW, OLD, OURS, PAYLOAD, World, node};

#[tokio::test]
async fn the_commands_take_both_kinds() -> Result<()> {
    let world = World::start(&[]).await?;
    cases!(&world; a_release_is_printed_planned_and_followed, a_set_is_printed_planned_and_followed);
    let all = world.plugin.run("status").await?.succeeded();
    for row in ["shops release Ready 2/2", "shops set Ready 2/3"] {
        assert_lines(&all, &[row]);
    }
    world.plugin.run("status shops").await?.failed("say set/shops or release/shops");
    Ok(())
}

async fn plan(world: &World, kind: &str, spec: &Value) -> Result<Value> {
    let manifest =
        json!({"apiVersion": OURS, "kind": kind, "metadata": {"name": "shops"}, "spec": spec});
    let ended = world.plugin.feed("plan -f - -o json", manifest.to_string().as_bytes()).await?;
    Ok(serde_json::from_str(&ended.succeeded())?)
}

async fn a_release_is_printed_planned_and_followed(world: &World) -> Result<()> {
    world.fleet.add([node("hosts", "a1"), node("hosts", "b1").version(NEW)]).await?;
    world.policy("hosts", json!({"soak": "0s"})).await?;
    let command = format!(
        "upgrade {NEW} --image {PAYLOAD} -l group=hosts --policy hosts --allow-undrained --as-release"
    );
    world.plugin.run(&command).await?.failed("give it a --name");
    let printed =
        world.plugin.run(&format!("{command} --name shops --dry-run -o yaml")).await?.succeeded();
    let mut spec = documents(&printed)?[0]["spec"].take();
    assert_eq!(json!([spec["policy"], spec["allow"]]), json!(["hosts", ["Undrained"]]));
    assert_eq!(plan(world, "HostRelease", &spec).await?["waves"], json!([["hosts-a1"]]));
    world.apply_yaml(&printed).await?;
    let watched = world.plugin.run("watch release/shops").await?.succeeded();
    assert_lines(&watched, &["HostRelease: shops", "Phase: Ready", "Nodes: 2 of 2 nodes current"]);

    assert_eq!(plan(world, "HostRelease", &spec).await?["waves"], json!([]));
    let release = DesiredState::track(world, "HostRelease", "shops");
    release.edit(json!({"version": OLD})).await?;
    world.plugin.run("watch release/shops").await?.failed("shops is stalled");
    release.edit(json!({"version": "v1.33.6"})).await?;
    world.plugin.run("watch release/shops").await?.succeeded();
    // The plan knows that a return to an earlier revision's version is no downgrade.
    spec["version"] = json!(NEW);
    assert_eq!(
        plan(world, "HostRelease", &spec).await?["waves"],
        json!([["hosts-a1", "hosts-b1"]])
    );
    let history = world.plugin.run("history release/shops").await?.succeeded();
    assert_lines(
        &history,
        &["shops #1 upgrade to v1.33.5", "shops #2", "shops #3 upgrade to v1.33.6"],
    );
    release.edit(json!({"paused": true})).await?;
    world.plugin.run("resume release/shops").await?.failed("has spec.paused");
    // It is listed as Ready only once its status speaks of that edit.
    release.is("Ready", "2 of 2").await.map(drop)
}

async fn a_set_is_printed_planned_and_followed(world: &World) -> Result<()> {
    world.add("tills", "a1 b1").await?;
    world
        .plugin
        .run("prepull a:1 --nodes tills-a1 --as-set --name shops")
        .await?
        .failed("cannot be used with");
    world
        .plugin
        .run("prepull a:1 b:1 -l group=tills --always --as-set --name shops --wait")
        .await?
        .succeeded();
    let set = DesiredState::track(world, "ImageSet", "shops");
    let mut spec = set.get().await?["spec"].take();
    assert_eq!(spec["pullPolicy"], "Always");
    spec["images"] = json!(["a:1"]);
    assert_eq!(plan(world, "ImageSet", &spec).await?["waves"], json!([]));
    spec["images"] = json!(["a:1", "c:1"]);
    assert_eq!(plan(world, "ImageSet", &spec).await?["waves"], json!([["tills-a1", "tills-b1"]]));

    world.fleet.add([node("tills", "c1").behavior(Offline)]).await?;
    let status = world.plugin.wait_until_it_says("status set/shops", "1 offline").await?;
    assert_lines(&status, &["Phase: Reconciling", "pending 1 the node is not Ready"]);
    world.plugin.run("pause set/shops").await?.succeeded();
    world.plugin.wait_until_it_says("status set/shops", "Paused").await?;
    world.plugin.run("resume set/shops").await?.succeeded();
    set.edit(json!({"minCurrent": 2})).await?;
    world.plugin.run("retry set/shops --wait").await?.succeeded();
    assert_eq!(world.pulls("tills-a1").len(), 1);
    Ok(())
}
