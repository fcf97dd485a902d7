//! A record counts only while its job vouches for it, and a job runs only on its record.

use anyhow::{Result, ensure};
use nodeward_testkit::eventually;
use serde_json::{Value, json};

use crate::world::{ACCEPTED, NEW, World, text};

#[tokio::test]
async fn a_record_that_was_written_by_hand_starts_nothing() -> Result<()> {
    let mut world = World::start().await?;
    let model = world.half_done("model", &["a", "b"]).await?;
    let record = world.record_of(model.uid()).await?;
    let edit = record.patch(&json!({"spec": {"fields": {"version": "v1.30.0"}}})).await;
    assert!(format!("{:#}", edit.unwrap_err()).contains("cannot be changed"));
    let (record, slice) =
        (record.get().await?, world.owned("NodeRolloutSlice", model.uid()).await?.remove(0));

    world.launcher.kill();
    world.add(&["c"]).await?;
    let real = world.upgrade("real", &["c"], &[], json!({})).await?;
    let its_name = nodeward_rollout::record_name("upgrade", "real", real.uid());
    let mut forged = Vec::new();
    for (name, job, uid) in [
        ("ownerless", "none", "0"),
        ("second", "model", model.uid()),
        (&its_name, "real", real.uid()),
    ] {
        let mut copy = record.clone();
        copy["metadata"]["name"] = json!(name);
        json_patch::merge(
            &mut copy["spec"],
            &json!({"owner": {"name": job, "uid": uid}, "fields": {"requireConfirmation": false}}),
        );
        let object = world.recreate(&copy).await?;
        let uid =
            object.patch_status(&json!({"status": record["status"]})).await?["metadata"]["uid"]
                .take();
        let mut copy = slice.clone();
        (copy["metadata"]["name"], copy["metadata"]["labels"]["nodeward.dev/rollout"]) =
            (json!(name), json!(name));
        let owners = [
            json!({"apiVersion": record["apiVersion"], "kind": "NodeRollout", "name": name, "uid": uid}),
        ];
        world
            .recreate(&copy)
            .await?
            .patch(&json!({"metadata": {"ownerReferences": owners}}))
            .await?;
        forged.push(object);
    }
    world.restart(&[]).await?;

    assert_eq!(real.succeeds().await?["reason"], "1 of 1 node succeeded");
    for record in &forged[..2] {
        record.wait_until("it is closed", |it| it["status"]["halt"]["type"] == "OwnerGone").await?;
    }
    assert_eq!(["b", "c"].map(|node| world.runner.installs_on(node)), [vec![], vec![NEW]]);
    Ok(())
}

#[tokio::test]
async fn a_job_whose_record_cannot_be_read_holds_and_loses_nothing() -> Result<()> {
    let mut world = World::start().await?;
    world.add(&["stranger"]).await?;
    let job = world.half_done("spring", &["a", "b"]).await?;
    let nodes = job.get().await?["status"]["nodeStatus"].take();
    let stored = world.owned("NodeRolloutSlice", job.uid()).await?.remove(0);
    let slice = world.handle(&stored);
    world.launcher.kill();
    job.annotate("confirmed", "*").await?;
    let mut entries = stored["spec"]["nodes"].clone();
    entries[1]["name"] = json!("stranger");
    slice.patch(&json!({"spec": {"nodes": entries}})).await?;
    world.restart(&[]).await?;
    job.tells("has other nodes in its NodeRolloutSlices").await?;
    job.wait_for_event("RecordUnreadable").await?;
    slice.delete().await?;
    job.tells("lacks some of its NodeRolloutSlices").await?;
    world.plugin.run("status spring").await?.failed("lacks some");
    world.catch_up("other").await?;
    assert_eq!(job.get().await?["status"]["nodeStatus"], nodes);
    assert_eq!(world.runner.installs().len(), 1);

    let owners = &stored["metadata"]["ownerReferences"];
    world.recreate(&stored).await?.patch(&json!({"metadata": {"ownerReferences": owners}})).await?;
    job.succeeds().await?;
    assert_eq!(["a", "b"].map(|node| world.runner.installs_on(node)), [[NEW]; 2]);

    // The mark alone can go, even in a restart. The record cannot.
    let job = world.half_done("summer", &["c", "d"]).await?;
    world.launcher.kill();
    job.patch(&json!({"metadata": {"annotations": {ACCEPTED: null}}})).await?;
    let record = world.record_of(job.uid()).await?;
    let uid = record.get().await?["metadata"]["uid"].take();
    world.restart(&[]).await?;
    let names_it =
        |job: &Value| text(&job["metadata"]["annotations"][ACCEPTED]).contains(text(&uid));
    job.wait_until("it names its record again", names_it).await?;
    record.delete().await?;
    job.tells("does not exist").await?;
    job.annotate("confirmed", "*").await?;
    world.catch_up("last").await?;
    assert!(world.runner.installs_on("d").is_empty());
    Ok(())
}

#[tokio::test]
async fn no_node_starts_while_results_cannot_be_stored() -> Result<()> {
    const REFUSAL: &str = "frozen for an audit";
    let world = World::start().await?;
    let job = world.half_done("spring", &["a", "b"]).await?;
    let slice = world.handle(&world.owned("NodeRolloutSlice", job.uid()).await?[0]);
    let rules = world.apply_yaml(include_str!("frozen-slices.yaml")).await?;
    eventually("admission has caught up", async || {
        let answer = slice.patch(&json!({})).await;
        ensure!(answer.is_err_and(|error| format!("{error:#}").contains(REFUSAL)));
        Ok(())
    })
    .await?;
    job.annotate("confirmed", "*").await?;
    job.tells(REFUSAL).await?;
    job.wait_for_event("RecordRefused").await?;
    world.proxy.next_requests(2, |request| request.path.contains("/noderolloutslices/")).await;
    assert!(world.runner.installs_on("b").is_empty());

    for rule in rules {
        rule.delete().await?;
    }
    assert_eq!(job.succeeds().await?["reason"], "2 of 2 nodes succeeded");
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_status_that_lists_only_some_nodes_never_stands_in_for_a_lost_record() -> Result<()> {
    let mut world = World::start().await?;
    world.add(&["a"]).await?;
    // Names of no node cost the test nothing.
    let strangers: Vec<_> = (0..10_000).map(|number| format!("none-{number}")).collect();
    let nodes: Vec<_> = strangers.iter().map(String::as_str).chain(["a"]).collect();
    let more = json!({"failureTolerate": "1"});
    let job = world.upgrade("large", &nodes, &[("paused", "true")], more).await?;
    job.tells("10000 failed").await?;
    world.record_of(job.uid()).await?.delete().await?;
    job.tells("does not exist").await?;

    world.launcher.kill();
    job.patch(&json!({"metadata": {"annotations": {ACCEPTED: null}}})).await?;
    world.restart(&[]).await?;
    job.wait_for_event("StatusUnreadable").await?;
    assert_eq!(job.get().await?["status"]["phase"], "InProgress");
    assert!(world.owned("NodeRollout", job.uid()).await?.is_empty());
    Ok(())
}
