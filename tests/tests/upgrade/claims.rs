//! A node in mid-upgrade, while everything around it changes.

use anyhow::{Context, Result};
use nodeward_runner::RECOVERY_COMMAND;
use nodeward_testkit::{Behavior, NodeSpec, eventually};
use nodeward_tests::{Launcher, UpgradeJob};
use serde_json::{Value, json};

use crate::hosts::attention;
use crate::world::{CLAIM, NEW, OLD, UPGRADED, World};

pub(crate) const SHIELD: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";

#[tokio::test]
async fn a_claim_sees_its_upgrade_through() -> Result<()> {
    let mut world = World::start(&[]).await?;
    two_jobs_take_turns_across_a_restart(&mut world).await?;
    a_slot_is_held_until_the_outcome_is_known(&world).await?;
    a_deleted_job_leaves_its_nodes_whole(&world).await?;
    deleted_pods_are_replaced(&world).await?;
    a_refused_pod_is_reported_and_tried_again(&world).await?;
    a_slow_swap_outlasts_the_timeout(&world).await?;
    a_timed_out_node_stays_claimed_until_it_settles(&world).await?;
    a_deleted_node_holds_nothing(&world).await?;
    an_unreadable_claim_is_left_alone(&world).await
}

/// Starts a job, and waits until its first node runs the new agent provisionally. It stays so
/// until the runner is thawed.
pub(crate) async fn midway(world: &World, nodes: &[&str], more: Value) -> Result<UpgradeJob> {
    world.runner.set_frozen(true);
    let job = world.job(nodes[0], nodes, &[], more).await?;
    job.pod("settle", "Running").await?;
    Ok(job)
}

async fn two_jobs_take_turns_across_a_restart(world: &mut World) -> Result<()> {
    world.add(&["shared"]).await?;
    let first = midway(world, &["shared"], json!({})).await?;
    let node = world.claimed("shared", "settle").await?;
    assert_eq!(node["metadata"]["annotations"][SHIELD], "true");
    assert!(node["status"]["conditions"].to_string().contains("NodewardUpgrading"));

    let same = world.job("same", &["shared"], &[], json!({})).await?;
    same.says("shared", "waiting for the job shared").await?;
    world.restart().await?;
    let later = world
        .job("later", &["shared"], &[], json!({"version": "v1.34.5", "requireConfirmation": true}))
        .await?;
    later.says("shared", "waiting for the job shared").await?;
    world.runner.set_frozen(false);

    first.succeeds().await?;
    same.succeeds().await?;
    same.says("shared", "already at").await?;
    later.annotate("confirmed", "*").await?;
    later.succeeds().await?;
    assert_eq!(world.runner.installs_on("shared"), [NEW, "v1.34.5"]);
    let node = later.leaves("shared", "v1.34.5").await?;
    assert!(node["metadata"]["annotations"][SHIELD].is_null());
    Ok(())
}

async fn a_slot_is_held_until_the_outcome_is_known(world: &World) -> Result<()> {
    world.add(&["leader", "follower"]).await?;
    world
        .object("v1", "Node", "leader")
        .patch(&json!({"metadata": {"annotations": {SHIELD: "true"}}}))
        .await?;
    let job = midway(world, &["leader", "follower"], json!({})).await?;
    // The Node is Ready and shows the new version, and that is not enough.
    job.says("leader", "settling").await?;
    assert!(world.fleet.runs_of(job.uid()).iter().all(|run| run.node == "leader"));
    world.runner.set_frozen(false);
    job.succeeds().await?;
    let node = job.leaves("leader", NEW).await?;
    assert_eq!(node["metadata"]["annotations"][SHIELD], "true", "an administrator's shield stays");
    Ok(())
}

async fn a_deleted_job_leaves_its_nodes_whole(world: &World) -> Result<()> {
    world.add(&["begun", "queued"]).await?;
    let job = midway(world, &["begun", "queued"], json!({})).await?;
    job.delete().await?;
    world.runner.set_frozen(false);
    job.leaves("begun", NEW).await?;
    world.object("v1", "Node", "begun").wait_for_event("UpgradeEndedLate").await?;
    job.leaves("queued", OLD).await?;
    assert_eq!(world.installs_of(&job), ["begun"]);

    let again = world.job("begun", &["begun", "queued"], &[], json!({})).await?;
    again.succeeds().await?;
    assert_eq!(world.installs_of(&again), ["queued"]);
    Ok(())
}

async fn deleted_pods_are_replaced(world: &World) -> Result<()> {
    world.add(&["robbed"]).await?;
    let job = midway(world, &["robbed"], json!({})).await?;
    job.pod("settle", "Running").await?.delete_now().await?;
    job.pod("settle", "Running").await?.delete().await?;
    world.runner.set_frozen(false);
    job.succeeds().await?;
    job.node("robbed").await?.assert(UPGRADED, &[]);
    assert_eq!(world.runner.installs_on("robbed"), [NEW]);
    job.leaves("robbed", NEW).await.map(drop)
}

async fn a_refused_pod_is_reported_and_tried_again(world: &World) -> Result<()> {
    world.add(&["barred"]).await?;
    let job = midway(world, &["barred"], json!({})).await?;
    let namespace = world.object("v1", "Namespace", Launcher::NAMESPACE);
    let enforce =
        |level| json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": level}}});
    namespace.patch(&enforce("baseline")).await?;
    // Admission learns of the label from a cache.
    let event = eventually("a Settle is refused", async || {
        for pod in job.pods().await? {
            let name = pod["metadata"]["name"].as_str().unwrap_or_default();
            world.object("v1", "Pod", &format!("nodeward/{name}")).delete_now().await?;
        }
        let mut events = job.events().await?.into_iter();
        events.find(|event| event["reason"] == "PodRefused").context("there is no such Event")
    })
    .await?;
    assert!(event["message"].to_string().contains("violates PodSecurity"), "{event:#}");

    namespace.patch(&enforce("privileged")).await?;
    world.runner.set_frozen(false);
    job.succeeds().await.map(drop)
}

async fn a_timed_out_node_stays_claimed_until_it_settles(world: &World) -> Result<()> {
    world.add(&["far"]).await?;
    let profile = json!({"unit": "k.service", "agent": "/k", "versionFrom": "Agent", "trial": {"args": ["-v"]}, "health": {"hold": "1s"}, "commitWithin": "15s"});
    world.define("UpgradeProfile", "hasty", profile).await?;
    world.runner.set_frozen(true);
    let job = world.job("far", &["far"], &[("profile", "hasty")], json!({})).await?;
    job.pod("settle", "Running").await?;
    world.fleet.set("far", Behavior::Offline).await?;
    // It stands for waitForOffline here.
    job.patch(&json!({"spec": {"timeoutSeconds": 1}})).await?;
    job.fails().await?;
    job.node("far").await?.assert(
        "Unknown v1.33.4>v1.34.3 Check BackUp",
        &["commitWithin", "needs attention", RECOVERY_COMMAND],
    );
    let node = world.claimed("far", "verify").await?;
    assert!(attention(&node)["message"].to_string().contains(RECOVERY_COMMAND), "{node:#}");

    world.runner.set_frozen(false);
    world.fleet.set("far", Behavior::Healthy).await?;
    job.leaves("far", OLD).await?;
    world.object("v1", "Node", "far").wait_for_event("UpgradeRolledBack").await.map(drop)
}

async fn a_slow_swap_outlasts_the_timeout(world: &World) -> Result<()> {
    world.add(&["slow", "behind", "mute"]).await?;
    let job = midway(world, &["slow", "behind"], json!({"failureTolerate": "0.5"})).await?;
    job.patch(&json!({"spec": {"timeoutSeconds": 1}})).await?;
    // A later job that times out shows that the short time has passed.
    world.fleet.set("mute", Behavior::Silent).await?;
    world.job("mute", &["mute"], &[], json!({"timeoutSeconds": 3})).await?.fails().await?;
    job.node("slow").await?.assert("InProgress v1.33.4>v1.34.3 Check BackUp", &["settling"]);
    assert!(world.fleet.runs_of(job.uid()).iter().all(|run| run.node == "slow"));

    job.patch(&json!({"spec": {"timeoutSeconds": 300}})).await?;
    world.runner.set_frozen(false);
    job.succeeds().await?;
    job.node("slow").await?.assert(UPGRADED, &[]);
    Ok(())
}

async fn a_deleted_node_holds_nothing(world: &World) -> Result<()> {
    world.add(&["doomed", "heir"]).await?;
    let job = midway(world, &["doomed", "heir"], json!({"failureTolerate": "0.5"})).await?;
    world.object("v1", "Node", "doomed").delete().await?;
    job.says("heir", "settling").await?;
    world.runner.set_frozen(false);
    job.succeeds().await?;
    assert_ne!(job.node("doomed").await?.0["phase"], "Successful");

    world.fleet.add([NodeSpec::new("doomed").edge()]).await?;
    job.leaves("doomed", OLD).await.map(drop)
}

async fn an_unreadable_claim_is_left_alone(world: &World) -> Result<()> {
    world.add(&["foreign"]).await?;
    let (node, claim) = (world.object("v1", "Node", "foreign"), r#"{"format":3}"#);
    node.patch(&json!({"metadata": {"annotations": {CLAIM: claim}}})).await?;
    let job = world.job("foreign", &["foreign"], &[], json!({})).await?;
    job.fails().await?;
    job.node("foreign").await?.assert("Failure", &["not a claim of format 1"]);
    assert_eq!(node.get().await?["metadata"]["annotations"][CLAIM], claim);
    Ok(())
}

/// As when the write of a leader that was cut off lands after another has taken over.
#[tokio::test]
async fn a_late_claim_waits_for_room_in_its_budget() -> Result<()> {
    let mut world = World::start(&[]).await?;
    let selector = world.add_group("site", 2).await?;
    let policy = |most: u8| {
        let topology = [json!({"label": "group", "maxUnavailable": most})];
        json!({"soak": "0s", "drain": {"force": true}, "topology": topology})
    };
    world.define("RolloutPolicy", "sites", policy(2)).await?;
    world.pod("till", "site-01", json!({})).await?;
    let budget = world.budget("till").await?;
    world.runner.set_frozen(true);
    let more = json!({"labelSelector": selector, "concurrency": 2});
    let job = world.plain_job("late", &[], &[("policy", "sites")], more).await?;
    job.says("site-00", "settling").await?;
    let claim = world.claimed("site-01", "drain").await?["metadata"]["annotations"][CLAIM].take();

    // As if that write were still on its way, when a leader with less room takes over.
    world.launcher.kill();
    let node = world.object("v1", "Node", "site-01");
    node.patch(&json!({"metadata": {"annotations": {CLAIM: null}}})).await?;
    world.define("RolloutPolicy", "sites", policy(1)).await?;
    world.restart().await?;
    job.tells("waiting for room in the topology budget of group=site").await?;
    budget.delete().await?;
    node.patch(&json!({"metadata": {"annotations": {CLAIM: claim}}})).await?;
    job.says("site-01", "waiting for room in the topology budget").await?;
    assert_eq!(world.installs_of(&job), ["site-00"]);
    Ok(())
}

/// A Pod does not prove that its node still had a slot. A tighter policy stands in for a lost one.
#[tokio::test]
async fn a_check_from_before_a_restart_needs_room_in_its_budget() -> Result<()> {
    let mut world = World::start(&[]).await?;
    let names = ["site-00", "site-01"];
    let spec = |name| NodeSpec::new(name).edge().label("group", "site").behavior(Behavior::Silent);
    world.fleet.add(names.map(spec)).await?;
    let policy =
        |most: u8| json!({"soak": "0s", "topology": [{"label": "group", "maxUnavailable": most}]});
    world.define("RolloutPolicy", "sites", policy(2)).await?;
    world.runner.set_frozen(true);
    // With a digest to learn first, both nodes would queue again anyway.
    let digest = json!({"value": format!("sha256:{}", "a".repeat(64))});
    let more = json!({"concurrency": 2, "imageDigestGatter": digest});
    let job = world.plain_job("resumed", &names, &[("policy", "sites")], more).await?;
    for name in names {
        job.says(name, "checking the payload").await?;
    }

    world.launcher.kill();
    world.define("RolloutPolicy", "sites", policy(1)).await?;
    world.restart().await?;
    eventually("the new process has looked at the job", async || {
        let passes = world.launcher.metric(r#"nodeward_reconciles_total{controller="upgrade"}"#);
        passes.await?.filter(|passes| *passes > 0).context("no pass yet")
    })
    .await?;
    for name in names {
        world.fleet.node(name)?.set(Behavior::Healthy).await?;
    }
    let installed = eventually("a node has the new agent", async || {
        world.installs_of(&job).pop().context("none has")
    })
    .await?;
    world.claimed(&installed, "settle").await?;
    assert_eq!(world.installs_of(&job), [installed]);
    job.tells("topology budget of group=site").await.map(drop)
}
