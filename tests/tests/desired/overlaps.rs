//! A release beside other releases, jobs and people.

use anyhow::{Result, ensure};
use nodeward_testkit::{Pull, eventually};
use nodeward_tests::{DesiredState, cases};
use serde_json::json;

use crate::world::{NEW, PAYLOAD, World, node};

#[tokio::test]
async fn a_node_is_never_pulled_two_ways() -> Result<()> {
    let world = World::start(&[]).await?;
    cases!(&world;
        the_retry_of_a_failed_node_does_not_undo_a_newer_job,
        of_two_releases_the_older_keeps_a_node_and_both_say_so,
        a_restored_release_leaves_matching_nodes_alone,
        a_newer_job_has_its_way_until_the_release_is_retried,
        an_older_job_gives_way_to_a_release,
        a_pause_outlasts_an_edit,
        an_approval_and_an_abort_are_for_one_revision,
    );
    a_deleted_release_changes_no_host(&world).await
}

async fn of_two_releases_the_older_keeps_a_node_and_both_say_so(world: &World) -> Result<()> {
    world
        .fleet
        .add([node("two", "a1").label("both", ""), node("own", "b1").label("both", "")])
        .await?;
    let older = world.release("two", json!({}), json!({})).await?;
    older.is("Ready", "1 of 1").await?;
    let selector = json!({"matchLabels": {"group": null, "both": ""}});
    let newer = world
        .named_release("two-too", "two", json!({"version": "v1.33.6", "labelSelector": selector}))
        .await?;
    for release in [&older, &newer] {
        release.is("Overlapping", "two and two-too want different things of 1 node").await?;
    }
    newer.is("Stalled", "left to the older HostRelease two").await?;
    world.until_installed("own-b1", "v1.33.6").await?;
    assert_eq!(world.installs("two-a1"), NEW);

    older.edit(json!({"labelSelector": {"matchLabels": {"group": "nobody"}}})).await?;
    newer.is("Ready", "2 of 2").await?;
    for release in [&older, &newer] {
        release
            .wait_until("it does not overlap", |it| {
                !it["status"].to_string().contains("Overlapping")
            })
            .await?;
    }
    Ok(())
}

async fn a_restored_release_leaves_matching_nodes_alone(world: &World) -> Result<()> {
    world.add("restored", "a1").await?;
    let release = world.release("restored", json!({}), json!({})).await?;
    release.is("Ready", "1 of 1").await?;
    let (saved, pods) = (release.get().await?, world.pulls("restored-a1").len());
    for has_status in [false, true] {
        release.delete().await?;
        DesiredState::create(world, "HostRelease", "restored", saved["spec"].clone()).await?;
        if has_status {
            release
                .patch_status(&json!({"status": {"revision": saved["status"]["revision"]}}))
                .await?;
            release
                .wait_until("it has a revision of its own", |it| {
                    it["status"]["revision"]["digest"] != saved["status"]["revision"]["digest"]
                })
                .await?;
        }
        release.says("restored-a1", "Unchanged").await?;
        release.is("Ready", "1 of 1").await?;
    }
    assert_eq!(world.pulls("restored-a1").len(), pods);
    Ok(())
}

async fn a_newer_job_has_its_way_until_the_release_is_retried(world: &World) -> Result<()> {
    world.add("fix", "a1").await?;
    let release = world.release("fix", json!({}), json!({"allow": ["Downgrade"]})).await?;
    release.is("Ready", "1 of 1").await?;
    let job = world
        .named_upgrade("hotfix", "fix", &[("policy", "fix")], json!({"version": "v1.33.6"}))
        .await?;
    job.succeeds().await?;
    release.is("Stalled", "the newer job hotfix has taken the node").await?;
    assert_eq!(world.installs("fix-a1"), "v1.33.5 v1.33.6");
    world.plugin.run("retry release/fix --yes --wait").await?.succeeded();
    assert_eq!(world.fleet.node("fix-a1")?.version(), NEW);
    Ok(())
}

async fn an_older_job_gives_way_to_a_release(world: &World) -> Result<()> {
    world.add("old", "a1").await?;
    let job = world
        .named_upgrade("old-job", "old", &[("paused", "true")], json!({"version": "v1.33.6"}))
        .await?;
    job.tells("paused").await?;
    world.release("old", json!({}), json!({})).await?.is("Ready", "1 of 1").await?;
    job.annotate("paused", "false").await?;
    job.says("old-a1", "has taken the node").await?;
    assert_eq!(world.installs("old-a1"), NEW);
    Ok(())
}

async fn a_pause_outlasts_an_edit(world: &World) -> Result<()> {
    world.add("night", "a1").await?;
    let release = world.release("night", json!({}), json!({})).await?;
    release.is("Ready", "1 of 1").await?;
    world.plugin.run("pause night --reason incident").await?.succeeded();
    release.tells("paused by ana").await?;
    release.edit(json!({"version": "v1.33.6"})).await?;
    let status = release.is("Reconciling", "paused by ana").await?;
    assert_eq!(
        json!([status["revision"]["number"], status["conditions"][1]["reason"]]),
        json!([2, "Paused"])
    );
    assert_eq!(world.installs("night-a1"), NEW);
    world.plugin.run("resume night").await?.succeeded();
    release.is("Ready", "1 of 1").await?;
    release.edit(json!({"version": "v1.33.7"})).await?;
    release.is("Ready", "1 of 1").await.map(drop)
}

async fn an_approval_and_an_abort_are_for_one_revision(world: &World) -> Result<()> {
    world.add("asked", "a1 b1").await?;
    let release =
        world.release("asked", json!({"waves": [1], "approval": "Manual"}), json!({})).await?;
    release.is("Reconciling", "AwaitingApproval").await?;
    world.plugin.run("approve asked").await?.succeeded();
    release.is("Ready", "2 of 2").await?;
    release.edit(json!({"version": "v1.33.6"})).await?;
    release.is("Reconciling", "AwaitingApproval").await?;
    world.plugin.run("abort asked").await?.succeeded();
    release.is("Stalled", "aborted by ana").await?;
    release.edit(json!({"version": "v1.33.7"})).await?;
    release.is("Reconciling", "AwaitingApproval").await?;
    assert_eq!(world.installs("asked-b1"), NEW);
    Ok(())
}

/// One node is in mid-swap, which ends as it does for a deleted job.
async fn a_deleted_release_changes_no_host(world: &World) -> Result<()> {
    world.add("gone", "a1").await?;
    let release = world.release("gone", json!({}), json!({})).await?;
    release.is("Ready", "1 of 1").await?;
    world.runner.set_frozen(true);
    world.add("gone", "b1").await?;
    world.until_installed("gone-b1", NEW).await?;
    world.add("gone", "c1").await?;
    release.tells("1 pending").await?;
    release.delete().await?;
    world.runner.set_frozen(false);
    world.until_unclaimed("gone-b1").await?;
    eventually("its record is closed, and its Pods are gone", async || {
        let record = release.records().await?.remove(0);
        let own = format!(
            "nodeward.dev/job-uid={}",
            record["spec"]["revision"]["id"].as_str().unwrap_or_default()
        );
        ensure!(record["status"]["phase"] == "Abandoned", "{record:#}");
        ensure!(world.list("v1", "Pod", &own).await?.is_empty());
        Ok(())
    })
    .await?;
    assert_eq!([world.installs("gone-a1"), world.installs("gone-c1")], [NEW, ""]);
    assert_eq!(world.fleet.node("gone-a1")?.version(), NEW);
    Ok(())
}

async fn the_retry_of_a_failed_node_does_not_undo_a_newer_job(world: &World) -> Result<()> {
    world.add("patched", "a1").await?;
    let image = format!("{PAYLOAD}-patched");
    world.fleet.set_pull(&format!("{image}:v1.33.6"), Pull::NotFound);
    let spec = json!({"version": "v1.33.6", "image": image});
    let release = world.release("patched", json!({}), spec).await?;
    release.entry_when("patched-a1", |it| it["attempt"] == 2 && it["phase"] == "Failed").await?;
    world.upgrade("patched", json!({}), json!({})).await?.leaves("patched-a1", NEW).await?;
    let entry = release.says("patched-a1", "Superseded").await?;
    assert_eq!(json!([entry["attempt"], entry["phase"]]), json!([2, "Failed"]));
    release.is("Stalled", "patched-a1").await.map(drop)
}
