//! Edits, deletions, restarts, and a status that cannot be written.

use std::time::Duration;

use anyhow::{Result, ensure};
use nodeward_testkit::Behavior::{Healthy, Silent, Slow};
use nodeward_testkit::{Pull, eventually};
use serde_json::json;

use crate::world::{KIND, NEWER, World, text};

#[tokio::test]
async fn edits_deletions_and_restarts_lose_nothing() -> Result<()> {
    let mut world = World::start(&[]).await?;
    world.fleet.set_pull("hangs:1", Pull::Hangs);
    tokio::try_join!(
        Box::pin(an_edit_takes_effect_or_is_reported(&world)),
        Box::pin(a_deleted_job_stops(&world)),
        Box::pin(a_deleted_pod_is_made_again(&world)),
        Box::pin(a_job_goes_on_while_only_its_status_is_refused(&world)),
    )?;
    Box::pin(a_new_process_carries_on(&mut world)).await
}

async fn an_edit_takes_effect_or_is_reported(world: &World) -> Result<()> {
    world.add("edited", &[Silent, Healthy, Healthy]).await?;
    let job = world.job("edited", json!({})).await?;
    job.says("1 running").await?;
    job.edit(json!({"images": ["other:1"], "failureTolerate": "half"})).await?;
    job.says("edits ignored: failureTolerate (failureTolerate is \"half\"").await?;
    job.edit(json!({"concurrency": 2, "failureTolerate": "0.5"})).await?;
    job.says("2 of 3 nodes succeeded, 1 running; edits ignored: images (").await?;
    assert!(job.runs().iter().all(|run| run.images() == ["app:1"]));
    job.edit(json!({"timeoutSeconds": 1, "images": ["app:1"]})).await?;
    let done = job.completes().await?.0;
    assert_eq!(done["reason"], "2 of 3 nodes succeeded, 1 timed out");

    job.edit(json!({"images": ["app:2"], "concurrency": 9})).await?;
    let mut after = job.says("1 timed out; edits ignored: concurrency, images").await?.0;
    after["reason"] = done["reason"].clone();
    assert_eq!(after, done);
    job.edit(json!({"images": ["app:1"], "concurrency": 2})).await?;
    job.wait_until("the note is gone", |job| job["status"] == done).await.map(drop)
}

async fn a_job_goes_on_while_only_its_status_is_refused(world: &World) -> Result<()> {
    const REFUSAL: &str = "frozen for an audit";
    world.add("unheard", &[Slow(Duration::from_hours(1)), Healthy]).await?;
    let job = world.job("unheard", json!({})).await?;
    job.says("1 running").await?;
    let rules = world.apply_yaml(include_str!("frozen-status.yaml")).await?;
    eventually("admission has caught up", async || {
        let answer = job.patch_status(&json!({})).await;
        ensure!(answer.is_err_and(|error| format!("{error:#}").contains(REFUSAL)));
        Ok(())
    })
    .await?;
    // The note of an ignored edit is a change to write.
    job.edit(json!({"retryTimes": 1})).await?;
    job.wait_for_event("StatusRefused").await?;

    world.fleet.set("unheard-0", Healthy).await?;
    let selector = format!("nodeward.dev/job-uid={}", job.uid);
    eventually("its record is complete", async || {
        let records = world.list("nodeward.dev/v1alpha1", "NodeRollout", &selector).await?;
        ensure!(records[0]["status"]["phase"] == "Completed");
        Ok(())
    })
    .await?;
    for rule in rules {
        rule.delete().await?;
    }
    assert_eq!(job.completes().await?.phases(), "Successful Successful");
    Ok(())
}

async fn a_deleted_job_stops(world: &World) -> Result<()> {
    world.add("deleted", &[Healthy, Healthy, Healthy]).await?;
    let job = world.job("deleted", json!({"images": ["hangs:1"], "concurrency": 2})).await?;
    job.until_it_owns("Pod", 2).await?;
    job.delete().await?;
    job.until_it_owns("Pod", 0).await?;
    world.job("deleted", json!({})).await?.completes().await?;
    assert!(job.runs().iter().all(|run| run.node != "deleted-2"));
    Ok(())
}

async fn a_deleted_pod_is_made_again(world: &World) -> Result<()> {
    world.add("evicted", &[Silent]).await?;
    let job = world.job("evicted", json!({})).await?;
    let name =
        format!("nodeward/{}", text(&job.until_it_owns("Pod", 1).await?[0]["metadata"]["name"]));
    world.object("v1", "Pod", &name).delete().await?;
    job.until_it_owns("Pod", 2).await?;
    world.fleet.set("evicted-0", Healthy).await?;
    job.completes().await.map(drop)
}

async fn a_new_process_carries_on(world: &mut World) -> Result<()> {
    world.add("resumed", &[Healthy, Silent, Healthy]).await?;
    world.job("resumed", json!({})).await?.says("1 of 3 nodes succeeded, 1 running").await?;
    world
        .job("orphaned", json!({"nodeNames": ["resumed-0"], "images": ["hangs:1"]}))
        .await?
        .until_it_owns("Pod", 1)
        .await?;
    world
        .restart(async |world| {
            world.fleet.set("resumed-1", Healthy).await?;
            world.object(NEWER, KIND, "orphaned").delete().await?;
            world
                .track(world.object(NEWER, KIND, "resumed"))
                .await?
                .edit(json!({"images": ["other:1"]}))
                .await
        })
        .await?;
    let job = world.track(world.object(NEWER, KIND, "resumed")).await?;
    job.completes().await?.assert_says("3 of 3 nodes succeeded; edits ignored: images");
    assert_eq!(job.runs().iter().map(|run| run.images()).collect::<Vec<_>>(), [["app:1"]; 3]);
    nodeward_testkit::eventually("no Pod is left on a node that answers", async || {
        let pods = world.list("v1", "Pod", "").await?;
        anyhow::ensure!(pods.iter().all(|pod| pod["spec"]["nodeName"] == "edited-0"), "{pods:#?}");
        Ok(())
    })
    .await
}
