//! What the operator learns of a host that is not as it should be.

use anyhow::Result;
use nodeward_runner::RECOVERY_COMMAND;
use nodeward_runner::simulation::Machine;
use nodeward_testkit::eventually;
use nodeward_testkit::fleet::Release;
use serde_json::{Value, json};

use crate::claims::midway;
use crate::world::{NEW, OLD, ROLLED_BACK, UPGRADED, World};

const FAILED_CHECK: &str = "Failure v1.33.4>v1.33.4 !Check";

#[tokio::test]
async fn a_hosts_trouble_reaches_the_job_and_the_node() -> Result<()> {
    let world = World::start(&[]).await?;
    tokio::try_join!(
        a_rejected_configuration_fails_the_check(&world),
        an_edited_configuration_needs_an_annotation(&world),
        a_rehearsal_that_cannot_be_had_is_noted(&world),
    )?;
    an_unfinished_rollback_needs_attention_until_the_next_upgrade(&world).await?;
    a_commit_does_not_reach_a_node_that_has_turned_not_ready(&world).await
}

/// A Node's condition `NodewardNeedsAttention`, or null.
pub(crate) fn attention(node: &Value) -> Value {
    let mut conditions = node["status"]["conditions"].as_array().into_iter().flatten();
    conditions.find(|it| it["type"] == "NodewardNeedsAttention").cloned().unwrap_or_default()
}

async fn on_machine(world: &World, node: &str, act: fn(&Machine)) -> Result<()> {
    world.runner.on_machine(&world.fleet.node(node)?, act).await;
    Ok(())
}

async fn a_rejected_configuration_fails_the_check(world: &World) -> Result<()> {
    world.add(&["strict"]).await?;
    world.runner.set_release("v1.34.1", Release::Strict);
    let job = world.job("strict", &["strict"], &[], json!({"version": "v1.34.1"})).await?;
    job.fails().await?;
    job.node("strict").await?.assert(FAILED_CHECK, &["invalid configuration: a simulated key"]);
    assert!(world.installs_of(&job).is_empty());
    Ok(())
}

async fn an_edited_configuration_needs_an_annotation(world: &World) -> Result<()> {
    world.add(&["edited"]).await?;
    world.job("first", &["edited"], &[], json!({"version": "v1.33.5"})).await?.succeeds().await?;
    on_machine(world, "edited", |machine| {
        machine.set_clock(machine.clock() + std::time::Duration::from_secs(1));
        machine.write("/var/lib/kubelet/config.yaml", "edited");
    })
    .await?;
    let job = world.job("edited", &["edited"], &[], json!({})).await?;
    job.fails().await?;
    job.says("edited", "/var/lib/kubelet/config.yaml has changed since kubelet.service").await?;
    let allowed = [("allow-unproven-config", "true")];
    world.job("allowed", &["edited"], &allowed, json!({})).await?.succeeds().await.map(drop)
}

async fn a_rehearsal_that_cannot_be_had_is_noted(world: &World) -> Result<()> {
    world.add(&["plain"]).await?;
    on_machine(world, "plain", |machine| machine.systemd.borrow_mut().lacks_sandbox = true).await?;
    let job = world.job("plain", &["plain"], &[], json!({})).await?;
    job.succeeds().await?;
    job.node("plain").await?.assert(UPGRADED, &["the rehearsal showed nothing", "no sandbox"]);
    Ok(())
}

async fn an_unfinished_rollback_needs_attention_until_the_next_upgrade(
    world: &World,
) -> Result<()> {
    world.add(&["stuck"]).await?;
    let node = world.object("v1", "Node", "stuck");
    let job = midway(world, &["stuck"], json!({})).await?;
    on_machine(world, "stuck", |machine| {
        machine.files.borrow_mut().read_only = Some("/usr/bin");
        machine.systemd.borrow_mut().does_agent_hang = true;
    })
    .await?;
    world.runner.set_frozen(false);
    job.fails().await?;
    let texts = ["NeedsAttention", "/usr/bin/kubelet", "read-only", RECOVERY_COMMAND];
    job.node("stuck")
        .await?
        .assert("Failure v1.33.4>v1.33.4 Check BackUp !Upgrade !RollBack", &texts);
    let condition = attention(&node.get().await?);
    assert!(
        condition["status"] == "True"
            && condition["message"].to_string().contains(RECOVERY_COMMAND)
    );
    node.wait_for_event("UpgradeNeedsAttention").await?;
    assert_eq!(world.rollbacks().await?, Some(1));
    let series = r#"nodeward_node_needs_attention{controller="upgrade",node="stuck"}"#;
    world.launcher.wait_for_metric(series, Some(1)).await?;

    on_machine(world, "stuck", |machine| machine.files.borrow_mut().read_only = None).await?;
    let again = world.job("mended", &["stuck"], &[], json!({})).await?;
    again.succeeds().await?;
    assert!(attention(&again.leaves("stuck", NEW).await?).is_null());
    world.launcher.wait_for_metric(series, None).await
}

async fn a_commit_does_not_reach_a_node_that_has_turned_not_ready(world: &World) -> Result<()> {
    world.add(&["sick"]).await?;
    let job = midway(world, &["sick"], json!({})).await?;
    let conditions = json!([{"type": "Ready", "status": "False", "reason": "KubeletNotReady"}]);
    world
        .object("v1", "Node", "sick")
        .patch_status(&json!({"status": {"conditions": conditions}}))
        .await?;
    eventually("the commit is withdrawn", async || {
        anyhow::ensure!(job.pods().await?.is_empty(), "a Pod is left");
        Ok(())
    })
    .await?;
    world.runner.set_frozen(false);
    job.fails().await?;
    job.node("sick").await?.assert(ROLLED_BACK, &["the Node is not Ready"]);
    job.leaves("sick", OLD).await.map(drop)
}
