//! A revert, and `onFailure: Rollback`.

use anyhow::Result;
use nodeward_testkit::Behavior::{Healthy, Offline};
use nodeward_testkit::{Pull, free_port};
use nodeward_tests::cases;
use serde_json::json;

use crate::world::{NEW, OLD, PAYLOAD, World, crash};

#[tokio::test]
async fn nodes_go_back() -> Result<()> {
    let nobody = format!("http://127.0.0.1:{}", free_port()?);
    let world = World::start(&[&format!("--gate-endpoints={}", json!([{"url": nobody}]))]).await?;
    let a_gate_that_cannot_answer =
        async |world| a_gate_that_cannot_answer_rolls_nothing_back(world, &nobody).await;
    cases!(&world;
        a_revert_takes_backups_and_pulls_only_without_one,
        a_failed_revision_is_withdrawn_also_from_nodes_that_were_away,
        an_edit_that_keeps_the_version_keeps_its_nodes_on_trial,
        an_upgrade_job_is_rolled_back_too,
        a_gate_that_cannot_answer,
        silence_rolls_nothing_back,
    );
    Ok(())
}

async fn a_revert_takes_backups_and_pulls_only_without_one(world: &World) -> Result<()> {
    let image = format!("{PAYLOAD}-revert");
    world.add("revert", "a1").await?;
    let release =
        world.release("revert", json!({}), json!({"version": OLD, "image": image})).await?;
    release.is("Ready", "1 of 1").await?;
    release.edit(json!({"version": NEW})).await?;
    world.fleet.add([crate::world::node("revert", "b1").version(NEW)]).await?;
    release.is("Ready", "2 of 2").await?;

    world.fleet.set_pull(&format!("{image}:{OLD}"), Pull::NotFound);
    let before = world.pulls("revert-a1").len();
    release.edit(json!({"version": OLD, "failureTolerate": "1"})).await?;
    release.tells("1 of 2 nodes current, 1 failed").await?;
    assert_eq!(world.fleet.node("revert-a1")?.version(), OLD);
    assert!(world.pulls("revert-a1")[before..].iter().all(|it| !it.contains(&image)));
    world.fleet.set_pull(&format!("{image}:{OLD}"), Pull::Succeeds);
    release.is("Ready", "2 of 2").await?;

    release.edit(json!({"version": "v1.33.3"})).await?;
    release.tells("is a downgrade").await.map(drop)
}

async fn a_failed_revision_is_withdrawn_also_from_nodes_that_were_away(
    world: &World,
) -> Result<()> {
    world.add("bad", "a1 b1 c1").await?;
    let pod = world.workload("bad-a1").await?;
    let policy = json!({"waves": [2], "soak": "1h", "notReadyGrace": "1h", "onFailure": "Rollback", "topology": crate::world::sites()});
    let release = world.release("bad", policy, json!({})).await?;
    release.tells("waiting for the soak").await?;
    world.set("bad", "b1", Offline).await?;
    crash(&pod).await?;
    release.is("Stalled", "withdrawn, because 1/3 nodes failed").await?;
    world
        .node("bad-a1")
        .wait_until("it is back", |it| it["status"]["nodeInfo"]["kubeletVersion"] == OLD)
        .await?;
    release.says("bad-a1", "WentBack").await?;
    release.is("Stalled", "bad-a1: taken back to v1.33.4: the DaemonSet default/till").await?;

    world.add("bad", "d1").await?;
    world.set("bad", "b1", Healthy).await?;
    release.says("bad-b1", "WentBack").await?;
    let status = release.is("Stalled", "RolledBack").await?;
    assert_eq!(
        json!([status["counts"]["current"], release.get().await?["spec"]["version"]]),
        json!([0, NEW])
    );
    for node in ["bad-a1", "bad-b1"] {
        assert_eq!(world.fleet.node(node)?.version(), OLD);
    }
    assert!(world.pulls("bad-c1").is_empty() && world.pulls("bad-d1").is_empty());

    world.policy("bad", json!({"soak": "1s"})).await?;
    world.plugin.run("retry bad --yes --wait").await?.succeeded();
    release.is("Ready", "4 of 4").await.map(drop)
}

async fn an_edit_that_keeps_the_version_keeps_its_nodes_on_trial(world: &World) -> Result<()> {
    world.add("same", "a1 b1").await?;
    let pod = world.workload("same-a1").await?;
    let policy = json!({"waves": [1], "soak": "1h", "onFailure": "Rollback"});
    let release = world.release("same", policy, json!({})).await?;
    release.tells("waiting for the soak").await?;
    release.edit(json!({"allow": ["LowDisk"]})).await?;
    release.tells("waiting for the soak").await?;
    assert_eq!(world.installs("same-b1"), "");
    crash(&pod).await?;
    release.is("Stalled", "same-a1: taken back to v1.33.4").await.map(drop)
}

async fn an_upgrade_job_is_rolled_back_too(world: &World) -> Result<()> {
    world.add("once", "a1 b1").await?;
    let pod = world.workload("once-a1").await?;
    let policy =
        json!({"waves": [1], "soak": "1h", "notReadyGrace": "2s", "onFailure": "Rollback"});
    let job = world.upgrade("once", policy, json!({})).await?;
    job.tells("waiting for the soak").await?;
    let unready = json!({"type": "Ready", "status": "False", "reason": "ContainersNotReady"});
    pod.patch_status(&json!({"status": {"conditions": [unready]}})).await?;
    let reason = job.fails().await?;
    assert!(reason.starts_with("withdrawn, because the workloads gate failed"), "{reason}");
    job.says("once-a1", "taken back to v1.33.4").await?;
    job.leaves("once-a1", OLD).await?;
    assert_eq!(world.installs("once-b1"), "");
    Ok(())
}

async fn a_gate_that_cannot_answer_rolls_nothing_back(world: &World, url: &str) -> Result<()> {
    world.add("mute", "a1 b1").await?;
    let gate = json!({"name": "errors", "url": url, "query": "errors", "max": 0});
    let policy = json!({"waves": [1], "soak": "1s", "onFailure": "Rollback", "gates": {"prometheus": [gate]}});
    let release = world.release("mute", policy, json!({})).await?;
    release.is("Reconciling", "which cannot be asked").await?;
    world.policy("mute", json!({"gates": null})).await?;
    release.is("Ready", "2 of 2").await?;
    assert_eq!(world.installs("mute-a1"), NEW);
    Ok(())
}

async fn silence_rolls_nothing_back(world: &World) -> Result<()> {
    world.add("quiet", "a1 b1 c1").await?;
    let policy =
        json!({"waves": [2], "soak": "1h", "notReadyGrace": "2s", "onFailure": "Rollback"});
    let release = world.release("quiet", policy, json!({})).await?;
    release.tells("waiting for the soak").await?;
    world.set("quiet", "a1", Offline).await?;
    release.is("Stalled", "NodesFailed").await?;
    world.policy("quiet", json!({"soak": "1s"})).await?;
    world.set("quiet", "a1", Healthy).await?;
    release.is("Ready", "3 of 3").await?;
    assert_eq!([world.installs("quiet-a1"), world.installs("quiet-b1")], [NEW; 2]);
    Ok(())
}
