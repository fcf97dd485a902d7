//! An upgrade in a cluster that refuses some of our writes, or from which its claim is removed.

use anyhow::{Result, ensure};
use nodeward_runner::simulation::Machine;
use nodeward_testkit::{ControlPlane, Object, Tool, eventually};
use serde_json::{Value, json};

use crate::claims::{SHIELD, midway};
use crate::world::{CLAIM, NEW, OLD, UPGRADED, World};

const REFUSAL: &str = "annotations are frozen";

#[tokio::test]
async fn no_claim_is_stranded_in_silence() -> Result<()> {
    let world = World::start(&[]).await?;
    world.define("RolloutPolicy", "drain", json!({"soak": "0s", "drain": {}})).await?;
    world.apply_yaml(include_str!("frozen-nodes.yaml")).await?;
    a_rule_for_nodes_alone_stops_only_a_drain(&world).await?;
    for (frozen, refusal) in [("annotations", REFUSAL), ("webhook", "failed calling webhook")] {
        a_node_is_settled_although_its_claim_cannot_be_written(&world, frozen, refusal).await?;
    }
    a_drain_that_ends_only_in_memory_ends_its_job(&world).await?;
    a_cordon_that_cannot_be_lifted_hides_no_result(&world).await?;
    a_removed_claim_takes_our_marks_with_it_and_no_others(&world).await
}

/// Returns once the rule is in force.
async fn freeze(node: &Object, frozen: &str, refusal: &str) -> Result<()> {
    node.patch(&json!({"metadata": {"labels": {"frozen": frozen}}})).await?;
    eventually("a change is refused", async || {
        let value = jiff::Timestamp::now().as_microsecond().to_string();
        let taints = json!([{"key": "probe", "value": value, "effect": "PreferNoSchedule"}]);
        let probe =
            json!({"metadata": {"annotations": {"probe": value}}, "spec": {"taints": taints}});
        let answer = node.patch(&probe).await;
        ensure!(answer.is_err_and(|error| format!("{error:#}").contains(refusal)), "it was taken");
        Ok(())
    })
    .await
}

async fn thaw(node: &Object) -> Result<()> {
    node.patch(&json!({"metadata": {"labels": {"frozen": null}}})).await.map(drop)
}

async fn a_rule_for_nodes_alone_stops_only_a_drain(world: &World) -> Result<()> {
    world.add(&["ruled"]).await?;
    freeze(&world.object("v1", "Node", "ruled"), "except-status", REFUSAL).await?;
    let job = world.job("drained", &["ruled"], &[("policy", "drain")], json!({})).await?;
    job.fails().await?;
    let texts = ["nothing was changed", REFUSAL];
    job.node("ruled").await?.assert("Failure v1.33.4>v1.33.4 Check !BackUp", &texts);
    job.leaves("ruled", OLD).await?;

    let job = world.job("ruled", &["ruled"], &[], json!({})).await?;
    job.succeeds().await?;
    job.leaves("ruled", NEW).await.map(drop)
}

async fn a_node_is_settled_although_its_claim_cannot_be_written(
    world: &World,
    name: &str,
    refusal: &str,
) -> Result<()> {
    world.add(&[name]).await?;
    let node = world.object("v1", "Node", name);
    // Apply waits for a guard that does not start, so the stored claim stays at that stage.
    let set_broken = async |is_broken| {
        let act = |machine: &Machine| machine.systemd.borrow_mut().is_guard_broken = is_broken;
        world.runner.on_machine(&world.fleet.node(name)?, act).await;
        anyhow::Ok(())
    };
    set_broken(true).await?;
    let job = world.job(name, &[name], &[("policy", "drain")], json!({})).await?;
    let apply = job.pod("apply", "Running").await?;
    freeze(&node, name, refusal).await?;
    set_broken(false).await?;
    apply.delete_now().await?;

    job.succeeds().await?;
    job.node(name).await?.assert(UPGRADED, &["claim could not be updated", refusal]);
    assert!(node.wait_for_event("NodeWriteRefused").await?.to_string().contains(refusal));
    assert!(world.claimed(name, "apply").await?["spec"]["unschedulable"].is_null());

    thaw(&node).await?;
    job.leaves(name, NEW).await.map(drop)
}

/// The cordon is not ours, so the end of the drain changes nothing that the job watches.
async fn a_drain_that_ends_only_in_memory_ends_its_job(world: &World) -> Result<()> {
    world.add(&["draining"]).await?;
    let node = world.object("v1", "Node", "draining");
    node.patch(&json!({"spec": {"unschedulable": true}})).await?;
    world.define("RolloutPolicy", "force", json!({"drain": {"force": true}})).await?;
    world.pod("held", "draining", json!({})).await?;
    // With no controller to count its Pods, a budget allows nothing.
    let budget = world.budget("held").await?;
    budget.patch_status(&json!({"status": {"observedGeneration": 1}})).await?;
    let job = world.job("draining", &["draining"], &[("policy", "force")], json!({})).await?;
    job.says("draining", "does not let the Pod default/held go").await?;
    freeze(&node, "annotations", REFUSAL).await?;
    budget.delete().await?;

    job.fails().await?;
    job.node("draining").await?.assert("Failure v1.33.4>v1.33.4 Check !BackUp", &[REFUSAL]);
    thaw(&node).await?;
    job.leaves("draining", OLD).await.map(drop)
}

async fn a_cordon_that_cannot_be_lifted_hides_no_result(world: &World) -> Result<()> {
    let refusal = "the spec is frozen";
    world.add(&["cordoned"]).await?;
    let node = world.object("v1", "Node", "cordoned");
    world.runner.set_frozen(true);
    let job = world.job("cordoned", &["cordoned"], &[("policy", "drain")], json!({})).await?;
    job.pod("settle", "Running").await?;
    freeze(&node, "spec", refusal).await?;
    world.runner.set_frozen(false);

    job.succeeds().await?;
    job.node("cordoned").await?.assert(UPGRADED, &["still cordoned", refusal]);
    thaw(&node).await?;
    assert!(job.leaves("cordoned", NEW).await?["spec"]["unschedulable"].is_null());
    Ok(())
}

async fn a_removed_claim_takes_our_marks_with_it_and_no_others(world: &World) -> Result<()> {
    let marks = |node: &Value| {
        [node["spec"]["unschedulable"].clone(), node["metadata"]["annotations"][SHIELD].clone()]
    };
    world.runner.set_frozen(true);
    for (name, own_marks) in [
        ("unmarked", json!({})),
        (
            "marked",
            json!({"metadata": {"annotations": {SHIELD: "true"}}, "spec": {"unschedulable": true}}),
        ),
    ] {
        world.add(&[name]).await?;
        let node = world.object("v1", "Node", name);
        let before = node.patch(&own_marks).await?;
        let job = world.job(name, &[name], &[("policy", "drain")], json!({})).await?;
        assert_eq!(marks(&world.claimed(name, "settle").await?), [json!(true), json!("true")]);
        node.patch(&json!({"metadata": {"annotations": {CLAIM: "garbled"}}})).await?;
        job.fails().await?;
        node.patch(&json!({"metadata": {"annotations": {CLAIM: null}}})).await?;
        assert_eq!(marks(&job.leaves(name, NEW).await?), marks(&before));
    }
    Ok(())
}

/// The quota is kept by the real controller, and counts the Pods that have ended.
#[tokio::test]
async fn our_ended_pods_leave_room_for_a_settle() -> Result<()> {
    if Tool::ControllerManager.or_skip().await?.is_none() {
        return Ok(());
    }
    let cluster = ControlPlane::builder().controller_manager().start().await?;
    let world = World::on(cluster, &["--max-task-pods=2"]).await?;
    let quota = json!({
        "apiVersion": "v1", "kind": "ResourceQuota",
        "metadata": {"name": "pods", "namespace": "nodeward"}, "spec": {"hard": {"count/pods": 4}},
    });
    let quota = world.apply(&quota).await?;
    quota.wait_until("it counts", |quota| quota["status"]["used"].is_object()).await?;
    let nodes = ["a", "b", "c", "d"];
    world.add(&nodes).await?;
    let job = midway(&world, &nodes, json!({"concurrency": 4})).await?;
    job.says("b", "settling").await?;
    world.runner.set_frozen(false);
    assert_eq!(job.succeeds().await?["reason"], "4 of 4 nodes succeeded");
    Ok(())
}
