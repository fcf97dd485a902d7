//! How a node's upgrade can end, and what the operator is told.

use anyhow::{Result, ensure};
use nodeward_testkit::fleet::{Release, peak_concurrency};
use nodeward_testkit::{Behavior, ControlPlane, Pull, eventually};
use serde_json::{Value, json};

use crate::world::{NEW, OLD, PAYLOAD, ROLLED_BACK, UPGRADED, USER, World};

#[tokio::test]
async fn each_ending_is_reported() -> Result<()> {
    let world =
        World::on(ControlPlane::builder().audit().start().await?, &["--node-name=own"]).await?;
    a_node_costs_eight_writes(&world).await?;
    assert_eq!(world.rollbacks().await?, Some(0));
    tokio::try_join!(
        nodes_go_in_turn_and_our_own_last(&world),
        a_bad_version_touches_one_node(&world),
        a_failed_check_changes_nothing(&world),
        an_agent_that_never_connects_is_rolled_back(&world),
        another_version_than_the_job_names_is_rolled_back(&world),
        a_silent_node_frees_its_slot(&world),
        a_job_waits_for_its_profile(&world),
    )?;
    assert_eq!(world.rollbacks().await?, Some(4));
    Ok(())
}

/// Three Pods made and deleted, and a claim taken and released.
async fn a_node_costs_eight_writes(world: &World) -> Result<()> {
    world.add(&["counted"]).await?;
    let job = world.job("counted", &["counted"], &[], json!({"version": "v1.33.5"})).await?;
    job.succeeds().await?;
    job.leaves("counted", "v1.33.5").await?;
    let is_ours = |event: &Value| {
        matches!(event["objectRef"]["resource"].as_str(), Some("pods" | "nodes"))
            && !matches!(event["verb"].as_str(), Some("list" | "watch"))
            && event["user"]["username"] == USER
            && event["responseStatus"]["code"] != 409
    };
    eventually("the audit log has them all", async || {
        let writes: Vec<_> = world.audit_log()?.into_iter().filter(is_ours).collect();
        ensure!(writes.len() == 8, "{:#}", json!(writes));
        Ok(())
    })
    .await
}

async fn nodes_go_in_turn_and_our_own_last(world: &World) -> Result<()> {
    let nodes = ["own", "good-1", "good-2"];
    world.add(&nodes).await?;
    let job = world.job("good", &nodes, &[], json!({"checkItems": ["cpu", "disk"]})).await?;
    assert_eq!(job.succeeds().await?["phase"], "Completed");
    for node in nodes {
        job.node(node).await?.assert(UPGRADED, &[]);
        let left = job.leaves(node, NEW).await?;
        assert!(
            left["metadata"]["annotations"].is_null() && left["spec"]["unschedulable"].is_null(),
            "{left:#}"
        );
    }
    assert_eq!(world.installs_of(&job), ["good-1", "good-2", "own"]);
    let runs = world.fleet.runs_of(job.uid());
    assert_eq!(peak_concurrency(&runs), 1);
    assert!(json!(runs[0].pod.spec).to_string().contains(r#"\"resources\":[\"cpu\",\"disk\"]"#));
    for spec in runs.iter().map(|run| json!(run.pod.spec)) {
        assert_eq!(spec["tolerations"], json!([{"operator": "Exists"}]));
        assert_eq!(spec["automountServiceAccountToken"], false);
    }
    Ok(())
}

async fn a_bad_version_touches_one_node(world: &World) -> Result<()> {
    let nodes = ["bad-1", "bad-2", "bad-3"];
    world.add(&nodes).await?;
    world.runner.set_release("v1.34.1", Release::Crashing);
    let job = world
        .job("bad", &nodes, &[], json!({"version": "v1.34.1", "failureTolerate": "0"}))
        .await?;
    job.fails().await?;
    job.node("bad-1").await?.assert(ROLLED_BACK, &["step health", "panic: a simulated crash"]);
    job.node("bad-2").await?.assert("Pending", &[]);
    job.leaves("bad-1", OLD).await?;
    assert!(world.fleet.runs_of(job.uid()).iter().all(|run| run.node == "bad-1"));
    world.object("v1", "Node", "bad-1").wait_for_event("UpgradeRolledBack").await.map(drop)
}

async fn a_failed_check_changes_nothing(world: &World) -> Result<()> {
    world.add(&["unfit"]).await?;
    world.runner.set_release("v1.34.2", Release::Unrunnable);
    world.fleet.set_pull(&format!("{PAYLOAD}:v1.34.9"), Pull::NotFound);
    for (version, cause) in [("v1.34.2", "cannot run on this machine"), ("v1.34.9", "not found")] {
        let job = world.job(version, &["unfit"], &[], json!({"version": version})).await?;
        job.fails().await?;
        job.node("unfit")
            .await?
            .assert("Failure v1.33.4>v1.33.4 !Check", &["nothing was changed", cause]);
        job.leaves("unfit", OLD).await?;
    }
    assert!(world.runner.installs_on("unfit").is_empty());
    Ok(())
}

async fn an_agent_that_never_connects_is_rolled_back(world: &World) -> Result<()> {
    world.add(&["mute"]).await?;
    world.runner.set_release("v1.34.4", Release::Disconnected);
    let profile = json!({"unit": "k.service", "agent": "/k", "versionFrom": "Agent", "trial": {"args": ["-v"]}, "health": {"hold": "1s"}, "commitWithin": "3s"});
    world.define("UpgradeProfile", "hasty", profile).await?;
    let job = world
        .job("mute", &["mute"], &[("profile", "hasty")], json!({"version": "v1.34.4"}))
        .await?;
    job.fails().await?;
    job.node("mute").await?.assert(ROLLED_BACK, &["step confirm", "commitWithin"]);
    assert_eq!(world.runner.installs_on("mute").len(), 2, "a lost link would have looked the same");
    job.leaves("mute", OLD).await.map(drop)
}

async fn another_version_than_the_job_names_is_rolled_back(world: &World) -> Result<()> {
    world.add(&["odd"]).await?;
    world.runner.set_release("v1.34.6", Release::Mislabelled("v1.34.7".into()));
    let job = world.job("odd", &["odd"], &[], json!({"version": "v1.34.6"})).await?;
    job.fails().await?;
    job.node("odd").await?.assert(ROLLED_BACK, &["the Node reports v1.34.7, not v1.34.6"]);
    job.leaves("odd", OLD).await.map(drop)
}

async fn a_silent_node_frees_its_slot(world: &World) -> Result<()> {
    world.add(&["silent", "next"]).await?;
    world.fleet.set("silent", Behavior::Silent).await?;
    let job =
        world.job("silent", &["silent", "next"], &[], json!({"failureTolerate": "0.5"})).await?;
    job.says("silent", "has not reported").await?;
    // Paused, so that the short time is only the silent node's.
    job.annotate("paused", "true").await?;
    job.patch(&json!({"spec": {"timeoutSeconds": 1}})).await?;
    job.says("silent", "no result within timeoutSeconds").await?;
    job.patch(&json!({"spec": {"timeoutSeconds": 300}})).await?;
    job.annotate("paused", "false").await?;
    job.succeeds().await?;
    job.node("silent").await?.assert("Unknown", &[]);
    job.node("next").await?.assert(UPGRADED, &[]);
    world.fleet.set("silent", Behavior::Healthy).await?;
    job.leaves("silent", OLD).await?;
    assert_eq!(world.installs_of(&job), ["next"]);
    Ok(())
}

async fn a_job_waits_for_its_profile(world: &World) -> Result<()> {
    world.add(&["custom"]).await?;
    let job = world.job("custom", &["custom"], &[("profile", "late")], json!({})).await?;
    let profile = |unit| json!({"unit": unit, "agent": "/k", "versionFrom": "Agent", "trial": {"args": ["-v"]}});
    for (held_for, unit) in [("does not exist", "k"), ("not a service name", "mine.service")] {
        let is_held = |job: &Value| job["status"]["reason"].to_string().contains(held_for);
        job.wait_until(held_for, is_held).await?;
        assert!(world.fleet.runs_of(job.uid()).is_empty());
        world.define("UpgradeProfile", "late", profile(unit)).await?;
    }
    job.succeeds().await?;
    assert!(json!(world.fleet.runs_of(job.uid())[0].pod.spec).to_string().contains("mine.service"));
    Ok(())
}
