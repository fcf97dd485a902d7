//! What keeps a bad release from spreading when a job sets nothing.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nodeward_testkit::fleet::{Release, Run, peak_concurrency};
use nodeward_testkit::{Behavior, NodeSpec, eventually};
use nodeward_tests::UpgradeJob;
use serde_json::json;

use crate::world::{NEW, OLD, PAYLOAD, UPGRADED, World};

#[tokio::test]
async fn a_bad_release_stops_early() -> Result<()> {
    let world = World::start(&[]).await?;
    tokio::try_join!(
        three_rollbacks_halt_the_job(&world),
        three_deaths_after_the_commit_halt_the_job(&world),
        a_node_that_is_down_after_its_commit_holds_the_others(&world),
        Box::pin(a_drained_node_is_held_too_and_a_halt_ends_its_drain(&world)),
    )?;
    each_way_out_swaps_several_at_once(&world).await
}

async fn three_rollbacks_halt_the_job(world: &World) -> Result<()> {
    let selector = world.add_group("crash", 100).await?;
    world.runner.set_release("v1.34.1", Release::Crashing);
    let more = json!({"version": "v1.34.1", "labelSelector": selector, "concurrency": 50});
    let job = world.plain_job("crash", &[], &[], more).await?;
    let reason = job.fails().await?;
    assert_eq!(world.installs_of(&job), ["crash-00", "crash-01", "crash-02"]);
    assert_eq!(peak_concurrency(&world.fleet.runs_of(job.uid())), 1);
    for words in ["the release looks bad", "a policy with waves", "3 failed, 97 not started"] {
        assert!(reason.contains(words), "{reason}");
    }
    Ok(())
}

async fn three_deaths_after_the_commit_halt_the_job(world: &World) -> Result<()> {
    let selector = world.add_group("dying", 12).await?;
    world.define("RolloutPolicy", "short-grace", json!({"notReadyGrace": "1s"})).await?;
    let more = json!({"labelSelector": selector, "concurrency": 12, "failureTolerate": "0.9"});
    let job = world.plain_job("dying", &[], &[("policy", "short-grace")], more).await?;
    for node in ["dying-00", "dying-01"] {
        job.leaves(node, NEW).await?;
        world.fleet.set(node, Behavior::Offline).await?;
        job.says(node, "went down after its upgrade").await?;
    }
    job.leaves("dying-02", NEW).await?;
    world.object("v1", "Node", "dying-02").delete().await?;
    let reason = job.fails().await?;
    assert!(reason.contains("0 of 12 nodes succeeded, 3 failed"), "{reason}");
    assert_eq!(world.installs_of(&job).len(), 3);
    Ok(())
}

/// With no canary, and also for a node whose check was under way.
async fn a_node_that_is_down_after_its_commit_holds_the_others(world: &World) -> Result<()> {
    let nodes = ["first", "checking"];
    world.add(&nodes).await?;
    world.fleet.set("checking", Behavior::Silent).await?;
    world
        .define("RolloutPolicy", "long-grace", json!({"soak": "0s", "notReadyGrace": "1h"}))
        .await?;
    let job = world
        .plain_job("held", &nodes, &[("policy", "long-grace")], json!({"concurrency": 2}))
        .await?;
    job.leaves("first", NEW).await?;
    world.fleet.set("first", Behavior::Offline).await?;
    job.tells("waiting for first to be Ready again").await?;

    world.fleet.set("checking", Behavior::Healthy).await?;
    let is_checked =
        |job: &serde_json::Value| job["status"]["nodeStatus"][1]["actionFlow"].is_array();
    job.wait_until("the second node is checked", is_checked).await?;
    job.node("checking").await?.assert("InProgress Check", &[]);
    assert_eq!(world.installs_of(&job), ["first"]);

    world.fleet.set("first", Behavior::Healthy).await?;
    job.succeeds().await?;
    assert_eq!(world.installs_of(&job), nodes);
    Ok(())
}

async fn a_drained_node_is_held_too_and_a_halt_ends_its_drain(world: &World) -> Result<()> {
    let nodes = ["dead", "drained", "draining"];
    world.add(&nodes).await?;
    let mut budgets = Vec::new();
    for name in &nodes[1..] {
        world.pod(name, name, json!({})).await?;
        budgets.push(world.budget(name).await?);
    }
    let policy = json!({"soak": "0s", "notReadyGrace": "1h", "drain": {"force": true}});
    world.define("RolloutPolicy", "drains", policy).await?;
    let job = world
        .plain_job("drains", &nodes, &[("policy", "drains")], json!({"concurrency": 3}))
        .await?;
    job.leaves("dead", NEW).await?;
    for name in &nodes[1..] {
        job.says(name, "PodDisruptionBudget").await?;
    }
    world.fleet.set("dead", Behavior::Offline).await?;
    job.tells("waiting for dead to be Ready again").await?;
    budgets[0].delete().await?;
    job.says("drained", "waiting for a node that was changed").await?;

    world.object("v1", "Node", "dead").delete().await?;
    let reason = job.fails().await?;
    assert!(reason.contains("1 failed, 2 not started"), "{reason}");
    for name in &nodes[1..] {
        assert!(job.leaves(name, OLD).await?["spec"]["unschedulable"].is_null());
    }
    assert_eq!(world.installs_of(&job), ["dead"]);
    Ok(())
}

async fn each_way_out_swaps_several_at_once(world: &World) -> Result<()> {
    world.define("RolloutPolicy", "waves", json!({"waves": [3]})).await?;
    world.define("RolloutPolicy", "soak", json!({"soak": "1h"})).await?;
    world.runner.set_frozen(true);
    for (name, annotations, tolerance) in [
        ("waves", &[("policy", "waves")][..], "0.1"),
        ("soak", &[("policy", "soak")], "0.1"),
        ("all", &[], "1"),
    ] {
        let selector = world.add_group(name, 3).await?;
        let more =
            json!({"labelSelector": selector, "concurrency": 3, "failureTolerate": tolerance});
        let job = world.plain_job(name, &[], annotations, more).await?;
        eventually("all three are in mid-swap", async || {
            ensure!(world.installs_of(&job).len() == 3, "{:?}", world.installs_of(&job));
            Ok(())
        })
        .await?;
    }
    Ok(())
}

#[tokio::test]
async fn each_architecture_has_a_canary_whose_bytes_all_others_get() -> Result<()> {
    let mut world = World::start(&[]).await?;
    let nodes = ["amd64-0", "amd64-1", "amd64-2", "arm64-0", "arm64-1"];
    world.fleet.add(nodes.map(|name| NodeSpec::new(name).edge().architecture(&name[..5]))).await?;
    let tag = format!("{PAYLOAD}:{NEW}");
    let proven = world.fleet.push(&tag, "what the canary got", 1);
    let job = world.plain_job("good", &nodes, &[], json!({"concurrency": 5})).await?;

    let reason = job.tells("waiting for the canary amd64-0 until").await?;
    assert!(reason.contains("unless a policy has waves or a soak"), "{reason}");
    let later = world.fleet.push(&tag, "pushed after the canary", 1);
    world.restart().await?;
    job.succeeds().await?;

    for (canary, others, digest) in
        [(nodes[0], &nodes[1..3], proven), (nodes[3], &nodes[4..], later)]
    {
        let committed = runs_on(&world, &job, canary).last().and_then(|run| run.ended);
        for node in others {
            job.node(node).await?.assert(UPGRADED, &[]);
            let runs = runs_on(&world, &job, node);
            let wait = runs[0].started - committed.context("the canary never settled")?;
            assert!(wait >= Duration::from_secs(60), "{node} started {wait:?} after {canary}");
            let pinned = format!("{PAYLOAD}@{digest}");
            assert_eq!([runs[0].images(), runs[1].images()], [[&pinned], [&pinned]]);
        }
    }
    Ok(())
}

fn runs_on(world: &World, job: &UpgradeJob, node: &str) -> Vec<Run> {
    let mut runs = world.fleet.runs_of(job.uid());
    runs.retain(|run| run.node == node);
    runs
}

#[tokio::test]
async fn a_check_that_overlaps_a_move_of_the_tag_is_repeated_by_digest() -> Result<()> {
    let world = World::start(&[]).await?;
    let (nodes, tag) = (["early", "late"], format!("{PAYLOAD}:{NEW}"));
    world.add(&nodes).await?;
    world.fleet.set("late", Behavior::Silent).await?;
    let pinned = format!("{PAYLOAD}@{}", world.fleet.push(&tag, "first", 1));
    let job = world.job("moving", &nodes, &[], json!({"concurrency": 2})).await?;
    job.leaves("early", NEW).await?;
    world.fleet.push(&tag, "second", 1);
    world.fleet.set("late", Behavior::Healthy).await?;
    job.succeeds().await?;
    let runs = runs_on(&world, &job, "late");
    assert_eq!(
        runs[..3].iter().flat_map(Run::images).collect::<Vec<_>>(),
        [&tag, &pinned, &pinned]
    );

    let again = world.job("anew", &nodes[..1], &[], json!({"version": "v1.34.4"})).await?;
    again.succeeds().await?;
    assert_eq!(runs_on(&world, &again, "early")[0].images(), [format!("{PAYLOAD}:v1.34.4")]);
    Ok(())
}
