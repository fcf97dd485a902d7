//! Upgrades that nobody meant to run now: forgotten ones, and those that another controller runs.

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use nodeward_testkit::{Behavior, eventually, output};
use nodeward_tests::{UpgradeJob, binary};
use serde_json::{Value, json};
use tokio::process::Command;

use crate::world::{NEW, PAYLOAD, World};

const API: &str = "operations.kubeedge.io/v1alpha2";

#[tokio::test]
async fn no_host_is_changed_for_a_job_that_is_not_ours_to_run() -> Result<()> {
    let mut world = World::start(&[]).await?;
    a_forgotten_job_is_held_until_someone_resumes_it(&mut world).await?;
    a_job_under_a_day_old_runs(&world).await?;
    a_rivals_write_holds_a_checked_node_across_a_restart(&mut world).await?;
    the_job_goes_on_five_minutes_after_a_rivals_write(&world).await
}

/// A job of this age for the node of its name, with `more` laid over it.
async fn aged(world: &World, name: &str, age: SignedDuration, more: Value) -> Result<UpgradeJob> {
    world.add(&[name]).await?;
    let mut job = json!({
        "apiVersion": API, "kind": "NodeUpgradeJob",
        "metadata": {
            "name": name, "uid": name, "generation": 1, "creationTimestamp": ago(age),
            "annotations": {"nodeward.dev/policy": UpgradeJob::NO_CANARY.1},
        },
        "spec": {"version": NEW, "image": PAYLOAD, "nodeNames": [name]},
    });
    json_patch::merge(&mut job, &more);
    let object = world.restore("operations.kubeedge.io/nodeupgradejobs", &job).await?;
    eventually("it is served", async || UpgradeJob::track(world, object.clone()).await).await
}

fn ago(age: SignedDuration) -> String {
    format!("{:.0}", Timestamp::now() - age)
}

async fn plugin(world: &World, arguments: &[&str]) -> Result<String> {
    let mut command = Command::new(binary("kubectl-nodeward")?);
    output(command.env_clear().env("KUBECONFIG", world.kubeconfig()).args(arguments)).await
}

async fn a_forgotten_job_is_held_until_someone_resumes_it(world: &mut World) -> Result<()> {
    let age = SignedDuration::from_hours(400 * 24);
    let (resumed, annotated) = (
        aged(world, "resumed", age, json!({})).await?,
        aged(world, "annotated", age, json!({})).await?,
    );
    let reason = resumed.tells("over a day old").await?;
    assert!(reason.contains("`kubectl nodeward resume resumed`"), "{reason}");
    assert!(reason.contains("nodeward.dev/allow-old=true"), "{reason}");
    annotated.tells("over a day old").await?;
    world.restart().await?;

    let file = world.dir().join("job.json");
    std::fs::write(&file, resumed.get().await?.to_string())?;
    let plan =
        plugin(world, &["plan", "-o=json", &format!("--filename={}", file.display())]).await?;
    assert!(plan.contains("over a day old") && plan.contains("nodeward resume"), "{plan}");

    annotated.annotate("allow-old", "true").await?;
    annotated.succeeds().await?;
    assert!(world.fleet.runs_of(resumed.uid()).is_empty());
    plugin(world, &["resume", "resumed"]).await?;
    resumed.succeeds().await.map(drop)
}

async fn a_job_under_a_day_old_runs(world: &World) -> Result<()> {
    aged(world, "recent", SignedDuration::from_hours(23), json!({}))
        .await?
        .succeeds()
        .await
        .map(drop)
}

async fn a_rivals_write_holds_a_checked_node_across_a_restart(world: &mut World) -> Result<()> {
    world.add(&["contested"]).await?;
    world.fleet.set("contested", Behavior::Silent).await?;
    let job = world.job("contested", &["contested"], &[], json!({})).await?;
    job.says("contested", "checking the payload").await?;
    let upgrading =
        json!([{"nodeName": "contested", "phase": "InProgress", "reason": "upgrading"}]);
    job.patch_status(&json!({"status": {"nodeStatus": upgrading}})).await?;
    let reason = job.tells("another controller").await?;
    assert!(reason.contains("switch off KubeEdge's task manager"), "{reason}");

    world.restart().await?;
    world.fleet.set("contested", Behavior::Healthy).await?;
    let is_checked = |job: &Value| job["status"]["nodeStatus"][0]["actionFlow"].is_array();
    job.wait_until("its node is checked", is_checked).await?;
    job.node("contested").await?.assert("InProgress Check", &[]);
    job.tells("another controller").await?;
    assert_eq!(world.fleet.runs_of(job.uid()).len(), 1);
    Ok(())
}

async fn the_job_goes_on_five_minutes_after_a_rivals_write(world: &World) -> Result<()> {
    let age = SignedDuration::from_secs(288);
    let written = ago(age);
    let write = json!({
        "manager": "cloudcore", "operation": "Update", "subresource": "status", "apiVersion": API,
        "time": written, "fieldsType": "FieldsV1", "fieldsV1": {"f:status": {"f:phase": {}}},
    });
    let more = json!({"metadata": {"managedFields": [write]}, "status": {"phase": "Init"}});
    let job = aged(world, "abandoned", age, more).await?;
    let status = job.succeeds().await?;
    let checked = status["nodeStatus"][0]["actionFlow"][0]["time"].as_str().unwrap_or_default();
    assert!(
        checked.parse::<Timestamp>()?.duration_since(written.parse()?).as_mins() >= 5,
        "{status}"
    );
    Ok(())
}
