//! Whoever may annotate a Node can write a claim, so a claim counts only if a record backs it.

use anyhow::{Result, ensure};
use nodeward_testkit::eventually;
use serde_json::{Value, json};

use crate::world::{NEW, PAYLOAD, World};

const CLAIM: &str = "nodeward.dev/upgrade-claim";

#[tokio::test]
async fn a_forged_claim_is_only_settled() -> Result<()> {
    let world = World::start().await?;
    let job = world.half_done("spring", &["a", "b"]).await?;
    let entry = world.owned("NodeRolloutSlice", job.uid()).await?[0]["spec"]["nodes"][1].take();
    let spec = json!({"nodeName": "b", "containers": [{"name": "app", "image": "app"}]});
    let pod =
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "till"}, "spec": spec});
    let (pod, node) = (world.apply(&pod).await?, world.object("v1", "Node", "b"));
    let drain = json!({"name": "drain", "timeout": "PT10M", "force": true, "blockedBy": ""});
    let apply = json!({"name": "apply"});
    // Format 1 with no job, and all that can be read about a job that awaits the node.
    let stranger = json!({"format": 1, "job": "gone", "jobUid": "0"});
    let insider = json!({"format": 2, "job": "spring", "jobUid": job.uid(), "transaction": entry["transaction"]});
    for (stage, owner) in
        [(&drain, &stranger), (&drain, &insider), (&apply, &stranger), (&apply, &insider)]
    {
        let mut claim = json!({
            "from": "v1.33.4", "to": NEW, "image": format!("{PAYLOAD}:{NEW}"), "stage": stage,
            "payload": ["/usr/local/bin/kubelet"], "started": jiff::Timestamp::now(),
            "ownsCordon": false, "ownsShield": false,
        });
        json_patch::merge(&mut claim, owner);
        node.patch(&json!({"metadata": {"annotations": {CLAIM: claim.to_string()}}})).await?;
        node.wait_until("it is released", |it| it["metadata"]["annotations"][CLAIM].is_null())
            .await?;
    }
    assert_eq!(pod.get().await?["metadata"]["deletionTimestamp"], Value::Null);
    assert_eq!(world.requests("POST", "/eviction"), 0);
    assert!(
        world
            .proxy
            .exchanges()
            .iter()
            .all(|it| !String::from_utf8_lossy(&it.body).contains("\"unschedulable\":true"))
    );
    let runs = world.fleet.runs().into_iter().filter(|run| run.node == "b");
    let stages =
        runs.filter_map(|run| run.pod.metadata.annotations.clone()?.remove("nodeward.dev/stage"));
    assert_eq!(stages.collect::<Vec<_>>(), ["precheck", "settle", "settle"]);
    Ok(())
}

#[tokio::test]
async fn a_claim_that_admission_drops_fails_its_node_and_is_not_sent_for_ever() -> Result<()> {
    let world = World::with_mutation().await?;
    world.add(&["a"]).await?;
    world.drop_annotation("", "nodes/status", CLAIM).await?;
    let node = world.object("v1", "Node", "a");
    eventually("admission has caught up", async || {
        let annotated = |value| json!({"metadata": {"annotations": {CLAIM: value}}});
        let answer = node.patch_status(&annotated(json!("probe"))).await?;
        node.patch(&annotated(Value::Null)).await?;
        ensure!(answer["metadata"]["annotations"][CLAIM].is_null());
        Ok(())
    })
    .await?;
    let job = world.upgrade("spring", &["a"], &[], json!({})).await?;
    job.fails().await?;
    job.says("a", "admission drops the annotation nodeward.dev/upgrade-claim").await?;
    assert!(world.requests("PATCH", "/nodes/a") <= 3);
    Ok(())
}
