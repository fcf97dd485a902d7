//! What it means when a node goes silent, by the moment at which it does.

use std::time::{Duration, Instant};

use anyhow::Result;
use nodeward_testkit::Behavior::{Healthy, Offline, Silent};
use nodeward_testkit::fleet::Release;
use serde_json::{Value, json};

use crate::world::{NEW, OLD, OURS, World, has_pods, reaches, sites};
use nodeward_tests::cases;

#[tokio::test]
async fn before_its_swap_and_in_its_soak() -> Result<()> {
    cases!(&World::start(&[]).await?;
        before_its_turn_it_waits,
        in_a_pull_it_gives_up_its_slot,
        in_a_check_it_gives_up_its_place_as_canary,
        a_dark_site_is_replaced_twice_and_then_pauses,
        alone_in_its_site_it_has_failed,
        in_a_site_of_one_it_has_failed_and_is_not_retried,
        its_spells_add_up,
        deleted_in_the_soak_it_has_failed,
        back_at_its_old_version_it_has_failed,
        a_pause_for_its_absence_ends_by_itself,
    );
    Ok(())
}

fn one_canary(more: &Value) -> Value {
    let mut policy =
        json!({"waves": [1], "soak": "1h", "notReadyGrace": "3s", "topology": sites()});
    json_patch::merge(&mut policy, more);
    policy
}

async fn before_its_turn_it_waits(world: &World) -> Result<()> {
    world.add("turn", "a1 b1").await?;
    world.set("turn", "a1", Offline).await?;
    let job =
        world.upgrade("turn", json!({"soak": "0s", "waitForOffline": "1h"}), json!({})).await?;
    job.tells("waiting for 1 offline node").await?;
    world.set("turn", "a1", Healthy).await?;
    job.succeeds().await?;
    assert_eq!(world.swaps(&job), "b1 a1");
    Ok(())
}

async fn in_a_pull_it_gives_up_its_slot(world: &World) -> Result<()> {
    world.add("pull", "a1 b1").await?;
    world.set("pull", "a1", Silent).await?;
    let job = world.prepull("pull", json!({"waitForOffline": "1h"}), json!({})).await?;
    has_pods(&job, 1).await?;
    world.set("pull", "a1", Offline).await?;
    job.tells("1 of 2 nodes succeeded, 1 not started; waiting for 1 offline node").await?;
    has_pods(&job, 1).await?;
    world.set("pull", "a1", Healthy).await?;
    job.succeeds().await?;
    assert_eq!(world.runs(&job), "b1 a1");
    Ok(())
}

async fn in_a_check_it_gives_up_its_place_as_canary(world: &World) -> Result<()> {
    world.add("check", "a1 b1").await?;
    world.set("check", "a1", Silent).await?;
    let job = world.upgrade("check", one_canary(&json!({})), json!({})).await?;
    has_pods(&job, 1).await?;
    world.set("check", "a1", Offline).await?;
    job.tells("waiting for the soak").await?;
    world.set("check", "a1", Healthy).await?;
    job.pod("check", "Succeeded").await?;
    assert_eq!(world.swaps(&job), "b1");
    world.policy("check", json!({"soak": "1s"})).await?;
    job.succeeds().await?;
    assert_eq!(world.swaps(&job), "b1 a1");
    Ok(())
}

async fn a_dark_site_is_replaced_twice_and_then_pauses(world: &World) -> Result<()> {
    world.add("dark", "a1 a2 b1 b2 c1 c2 d1 d2").await?;
    let job = world.upgrade("dark", one_canary(&json!({})), json!({"concurrency": 8})).await?;
    for site in ["a", "b", "c"] {
        reaches(&job, &format!("dark-{site}1"), "Successful").await?;
        world.set("dark", &format!("{site}2 {site}1"), Offline).await?;
        job.says(&format!("dark-{site}1"), "unproven").await?;
    }
    job.tells("paused, because the sites of dark-a1, dark-b1, dark-c1 went dark").await?;
    assert_eq!(world.swaps(&job), "a1 b1 c1");
    world.policy("dark", json!({"soak": "1s"})).await?;
    world.set("dark", "a1 a2 b1 b2 c1 c2", Healthy).await?;
    let status = job.succeeds().await?;
    assert_eq!(status["reason"], "8 of 8 nodes succeeded");
    Ok(())
}

/// A job whose canary `a1` is in its soak.
async fn soaking(
    world: &World,
    group: &str,
    nodes: &str,
    more: Value,
) -> Result<crate::world::Job> {
    world.add(group, nodes).await?;
    let job = world.upgrade(group, one_canary(&more), json!({})).await?;
    job.tells("waiting for the soak").await?;
    job.leaves(&format!("{group}-a1"), NEW).await?;
    Ok(job)
}

async fn alone_in_its_site_it_has_failed(world: &World) -> Result<()> {
    let job = soaking(world, "alone", "a1 a2 b1", json!({})).await?;
    world.set("alone", "a1", Offline).await?;
    job.fails().await?;
    job.says("alone-a1", "not Ready for over 3s during the soak").await?;
    assert_eq!(world.swaps(&job), "a1");
    Ok(())
}

async fn in_a_site_of_one_it_has_failed_and_is_not_retried(world: &World) -> Result<()> {
    let job = soaking(world, "single", "a1 b1", json!({})).await?;
    world.set("single", "a1", Offline).await?;
    job.fails().await?;
    world.plugin.run("retry single --yes").await?.failed("single-a1 went down with this upgrade");
    let plan = world
        .plugin
        .json(&format!("plan upgrade {NEW} --image r.example/k -l group=single"))
        .await?;
    assert_eq!(plan["leftOut"][0]["state"], "waiting", "{plan}");
    Ok(())
}

async fn its_spells_add_up(world: &World) -> Result<()> {
    let job = soaking(world, "flap", "a1 a2", json!({"notReadyGrace": "20s"})).await?;
    let flap = async {
        loop {
            for (behavior, milliseconds) in [(Offline, 4000), (Healthy, 500)] {
                world.set("flap", "a1", behavior).await?;
                tokio::time::sleep(Duration::from_millis(milliseconds)).await;
            }
        }
    };
    let reason: Result<String> =
        tokio::select! { reason = job.fails() => reason, error = flap => error };
    reason?;
    assert_eq!(world.swaps(&job), "a1");
    job.says("flap-a1", "during the soak").await.map(drop)
}

async fn deleted_in_the_soak_it_has_failed(world: &World) -> Result<()> {
    let job = soaking(world, "deleted", "a1 b1", json!({})).await?;
    world.node("deleted-a1").delete().await?;
    job.fails().await?;
    job.says("deleted-a1", "was deleted").await.map(drop)
}

async fn back_at_its_old_version_it_has_failed(world: &World) -> Result<()> {
    let job = soaking(world, "reverted", "a1 b1", json!({})).await?;
    world.fleet.node("reverted-a1")?.set_version(OLD).await?;
    job.fails().await?;
    job.says("reverted-a1", "went back to its old version").await.map(drop)
}

async fn a_pause_for_its_absence_ends_by_itself(world: &World) -> Result<()> {
    let job = soaking(world, "absent", "a1 b1", json!({"onFailure": "Pause"})).await?;
    world.set("absent", "a1", Offline).await?;
    job.tells("paused, because").await?;
    let conditions = world.record(&job).await?["status"]["conditions"].take();
    assert_eq!(
        (&conditions[2]["type"], &conditions[2]["status"]),
        (&json!("Stalled"), &json!("True"))
    );
    world.policy("absent", json!({"soak": "1s"})).await?;
    assert_eq!(world.swaps(&job), "a1");
    world.set("absent", "a1", Healthy).await?;
    assert_eq!(job.succeeds().await?["reason"], "2 of 2 nodes succeeded");
    Ok(())
}

#[tokio::test]
async fn after_its_swap_began() -> Result<()> {
    let world = World::start(&[]).await?;
    let profile = json!({"unit": "kubelet.service", "agent": "/usr/local/bin/kubelet", "trial": {"args": ["--version"]}, "commitWithin": "3s", "health": {"hold": "1ms", "startWithin": "1s"}});
    world.apply(&json!({"apiVersion": OURS, "kind": "UpgradeProfile", "metadata": {"name": "hasty"}, "spec": profile})).await?;
    let start = async |group, policy, more| {
        world.add(group, "a1 b1").await?;
        world.policy(group, policy).await?;
        world.named_upgrade(group, group, &[("policy", group), ("profile", "hasty")], more).await
    };
    // No commit gets through to the first nodes, and then their links drop.
    world.runner.set_frozen(true);
    let tolerant = || json!({"failureTolerate": "1"});
    let returns =
        start("returns", json!({"waves": [1], "waitForOffline": "1h"}), tolerant()).await?;
    returns.pod("settle", "Running").await?;
    world.set("returns", "a1", Offline).await?;
    let lost = start("lost", json!({"soak": "0s", "waitForOffline": "40s"}), tolerant()).await?;
    lost.pod("settle", "Running").await?;
    let dropped = Instant::now();
    world.set("lost", "a1", Offline).await?;

    // Its slot goes to the next node only when both commitWithin and waitForOffline are over.
    lost.says("lost-a1", "no result within").await?;
    assert!(dropped.elapsed() >= Duration::from_secs(39), "{:?}", dropped.elapsed());
    assert_eq!(world.swaps(&returns), "a1");

    // The other has undone its change meanwhile, and is tried once more in the same wave.
    world
        .object(OURS, "UpgradeProfile", "hasty")
        .patch(&json!({"spec": {"commitWithin": "10m"}}))
        .await?;
    world.runner.set_frozen(false);
    world.set("returns", "a1", Healthy).await?;
    assert_eq!(returns.succeeds().await?["reason"], "2 of 2 nodes succeeded");
    assert_eq!(world.swaps(&returns), "a1 a1 b1");

    world
        .object(OURS, "UpgradeProfile", "hasty")
        .patch(&json!({"spec": {"commitWithin": "1s"}}))
        .await?;
    world.runner.set_release("v1.33.6", Release::Disconnected);
    let cut_off = start("cut", json!({"waves": [1]}), json!({"version": "v1.33.6"})).await?;
    cut_off.fails().await?;
    assert_eq!(world.swaps(&cut_off), "a1 a1");
    Ok(())
}
