//! A standing pre-pull is a job whose record stays open.

use anyhow::{Result, ensure};
use nodeward_testkit::Behavior::{FailingPulls, Healthy, Offline, Silent};
use nodeward_testkit::{Object, eventually};
use nodeward_tests::cases;
use serde_json::{Value, json};

use crate::world::{Job, OURS, World, node};

#[tokio::test]
async fn no_node_holds_back_another_and_the_job_shows_them_all() -> Result<()> {
    let world = World::start(&[]).await?;
    cases!(&world;
        an_offline_node_holds_back_no_newcomer,
        a_failed_start_holds_back_no_newcomer,
        a_slow_newcomer_holds_back_no_other,
        a_node_that_refuses_its_label_holds_back_no_other,
        the_status_shows_the_nodes_that_came_later,
        the_label_is_for_the_newest_jobs_images,
        a_job_whose_nodes_are_offline_is_not_completed,
        a_refresh_begins_a_record_and_the_limit_counts_those,
        a_job_whose_policy_ceases_to_stand_runs_to_its_end,
    );
    Ok(())
}

fn label(group: &str) -> String {
    format!("warm.nodeward.dev/{group}")
}

async fn standing(world: &World, group: &str) -> Result<Job> {
    let policy = json!({"standing": {"batchDelay": "1s", "warmLabel": label(group)}, "waitForOffline": "72h"});
    world.prepull(group, policy, json!({"concurrency": 5})).await
}

async fn until_warm(world: &World, group: &str, name: &str, is_warm: bool) -> Result<()> {
    let is_so = |node: &Value| node["metadata"]["labels"][label(group)].is_string() == is_warm;
    world.node(&format!("{group}-{name}")).wait_until("its label is right", is_so).await.map(drop)
}

async fn shows(job: &Object, phase: &str, reason: &str) -> Result<()> {
    let does = |job: &Value| {
        job["status"]["phase"] == phase && job["status"]["reason"].to_string().contains(reason)
    };
    job.wait_until(&format!("it is {phase} with {reason:?}"), does).await.map(drop)
}

async fn an_offline_node_holds_back_no_newcomer(world: &World) -> Result<()> {
    world.fleet.add([node("away", "a1"), node("away", "b1").behavior(Offline)]).await?;
    standing(world, "away").await?.tells("1 of 2 nodes succeeded").await?;
    world.add("away", "c1").await?;
    until_warm(world, "away", "c1", true).await
}

async fn a_failed_start_holds_back_no_newcomer(world: &World) -> Result<()> {
    world.fleet.add([node("failed", "a1").behavior(FailingPulls("no space".into()))]).await?;
    let job = standing(world, "failed").await?;
    shows(&job, "Failure", "1 failed").await?;
    world.add("failed", "b1").await?;
    until_warm(world, "failed", "b1", true).await?;
    world.set("failed", "a1", Healthy).await?;
    shows(&job, "Completed", "2 of 2 nodes succeeded").await
}

async fn a_slow_newcomer_holds_back_no_other(world: &World) -> Result<()> {
    world.add("slow", "a1").await?;
    standing(world, "slow").await?.succeeds().await?;
    world.fleet.add([node("slow", "b1").behavior(Silent)]).await?;
    eventually("the slow node has a Pod", async || {
        let pods = world.list("v1", "Pod", "").await?;
        ensure!(pods.iter().any(|pod| pod["spec"]["nodeName"] == "slow-b1"));
        Ok(())
    })
    .await?;
    world.add("slow", "c1").await?;
    until_warm(world, "slow", "c1", true).await
}

async fn a_node_that_refuses_its_label_holds_back_no_other(world: &World) -> Result<()> {
    world.add("refusing", "a1").await?;
    world.apply_yaml(include_str!("cold-node.yaml")).await?;
    eventually("the rule is in force", async || {
        let patch = json!({"metadata": {"labels": {"probe": ""}}});
        ensure!(world.node("refusing-a1").patch(&patch).await.is_err());
        Ok(())
    })
    .await?;
    let job = standing(world, "refusing").await?;
    job.succeeds().await?;
    world.add("refusing", "b1").await?;
    until_warm(world, "refusing", "b1", true).await?;
    job.wait_for_event("WarmLabelRefused").await.map(drop)
}

async fn the_status_shows_the_nodes_that_came_later(world: &World) -> Result<()> {
    world.add("shown", "a1").await?;
    let job = standing(world, "shown").await?;
    job.succeeds().await?;
    world.add("shown", "b1").await?;
    shows(&job, "Completed", "2 of 2 nodes succeeded").await?;
    world.node("shown-a1").patch(&json!({"metadata": {"labels": {"group": "none"}}})).await?;
    shows(&job, "Completed", "1 of 1 node succeeded").await?;
    until_warm(world, "shown", "a1", false).await?;
    world.plugin.run("watch shown").await?.succeeded();
    job.patch(&json!({"spec": {"imagePrePullTemplate": {"images": ["shown:1", "shown:2"]}}}))
        .await?;
    world.plugin.run("watch shown").await?.succeeded();
    eventually("the edit is pulled", async || {
        ensure!(world.pulls("shown-b1") == ["shown:1", "shown:2"]);
        Ok(())
    })
    .await
}

async fn the_label_is_for_the_newest_jobs_images(world: &World) -> Result<()> {
    world.add("two", "a1").await?;
    standing(world, "two").await?;
    until_warm(world, "two", "a1", true).await?;
    world.set("two", "a1", Offline).await?;
    world
        .named_prepull(
            "two-later",
            "two",
            &json!({"nodeward.dev/policy": "two"}),
            json!({"images": ["two:2"]}),
        )
        .await?;
    until_warm(world, "two", "a1", false).await?;
    world.set("two", "a1", Healthy).await?;
    until_warm(world, "two", "a1", true).await
}

async fn a_job_whose_nodes_are_offline_is_not_completed(world: &World) -> Result<()> {
    let away = (1..10).map(|number| node("dark", &format!("b{number}")).behavior(Offline));
    world.fleet.add(away.chain([node("dark", "a1")])).await?;
    let policy = json!({"standing": {"batchDelay": "1s", "warmLabel": label("dark")}, "waitForOffline": "0s"});
    let job = world.prepull("dark", policy, json!({})).await?;
    until_warm(world, "dark", "a1", true).await?;
    world.set("dark", "b1", Healthy).await?;
    until_warm(world, "dark", "b1", true).await?;
    shows(&job, "InProgress", "2 of 10 nodes succeeded").await
}

async fn a_refresh_begins_a_record_and_the_limit_counts_those(world: &World) -> Result<()> {
    world.add("round", "a1").await?;
    let policy =
        json!({"standing": {"batchDelay": "0s", "refreshInterval": "3s", "historyLimit": 1}});
    let job = world.prepull("round", policy, json!({})).await?;
    eventually("the first records have gone", async || {
        let records =
            world.list(OURS, "NodeRollout", &format!("nodeward.dev/job-uid={}", job.uid())).await?;
        let first = records.iter().filter_map(|it| it["spec"]["revision"]["number"].as_u64()).min();
        ensure!(
            first > Some(2) && records.len() == 2,
            "{first:?} is the first of {}",
            records.len()
        );
        Ok(())
    })
    .await?;
    let runs = world.fleet.runs().into_iter().filter(|run| run.node == "round-a1");
    let policies: Vec<_> = runs
        .map(|run| json!(*run.pod)["spec"]["containers"][0]["imagePullPolicy"].take())
        .collect();
    assert_eq!(policies[..2], ["IfNotPresent", "Always"]);
    job.delete().await
}

async fn a_job_whose_policy_ceases_to_stand_runs_to_its_end(world: &World) -> Result<()> {
    world.fleet.add([node("ceased", "a1"), node("ceased", "b1").behavior(Offline)]).await?;
    let job = standing(world, "ceased").await?;
    job.tells("1 of 2 nodes succeeded").await?;
    world.policy("ceased", json!({"standing": null})).await?;
    job.tells("waiting for 1 offline node until").await?;
    world.set("ceased", "b1", Healthy).await?;
    job.succeeds().await?;
    world.add("ceased", "c1").await?;
    world.policy("ceased", json!({"standing": {"batchDelay": "1s"}})).await?;
    shows(&job, "Completed", "3 of 3 nodes succeeded").await?;
    assert_eq!(world.pulls("ceased-a1").len(), 1);
    Ok(())
}
