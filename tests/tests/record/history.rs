//! What a record shows, and how long it stays.

use anyhow::Result;
use nodeward_testkit::Behavior;
use nodeward_testkit::fleet::Release;
use nodeward_tests::UpgradeJob;
use serde_json::{Value, json};

use crate::world::{JOBS, NEW, OLD, OURS, PAYLOAD, World, text};

/// The conditions that are true.
fn conditions(record: &Value) -> Vec<&str> {
    let all = record["status"]["conditions"].as_array().into_iter().flatten();
    all.filter(|one| one["status"] == "True").map(|one| text(&one["type"])).collect()
}

#[tokio::test]
async fn kubectl_shows_phase_wave_counts_and_wait_and_kstatus_its_conditions() -> Result<()> {
    let world = World::start().await?;
    world.add(&["a", "b"]).await?;
    let job = world.upgrade("spring", &["a", "b"], &[("policy", "slow")], json!({})).await?;
    job.tells("waiting for the RolloutPolicy").await?;
    let record = world.record_of(job.uid()).await?;
    assert_eq!(conditions(&record.get().await?), ["Stalled"]);

    let spec = json!({"waves": [1], "soak": "1h"});
    let policy = json!({"apiVersion": OURS, "kind": "RolloutPolicy", "metadata": {"name": "slow"}, "spec": spec});
    let policy = world.apply(&policy).await?;
    job.tells("waiting for the soak").await?;
    let request = http::Request::get(format!("/apis/{OURS}/noderollouts"))
        .header("accept", "application/json;as=Table;v=v1;g=meta.k8s.io");
    let table: Value = world.client().request(request.body(Vec::new())?).await?;
    let cell = |name: &str| {
        let mut columns = table["columnDefinitions"].as_array().unwrap().iter();
        table["rows"][0]["cells"][columns.position(|column| column["name"] == name).unwrap()]
            .clone()
    };
    let cells = ["Phase", "Wave", "Nodes", "Succeeded", "Failed", "Waits for"].map(cell);
    assert_eq!(json!(cells), json!(["Running", 1, 2, 1, 0, "Soak"]));
    let soaking = record.get().await?;
    assert_eq!((conditions(&soaking), &soaking["spec"]["policy"]), (vec!["Reconciling"], &spec));
    assert_eq!(soaking["status"]["observedGeneration"], soaking["metadata"]["generation"]);

    policy.patch(&json!({"spec": {"soak": "0s"}})).await?;
    job.succeeds().await?;
    assert_eq!(conditions(&record.get().await?), ["Ready"]);
    let nodes = world.owned("NodeRolloutSlice", job.uid()).await?[0]["spec"]["nodes"].clone();
    assert_eq!(json!([nodes[0]["wave"], nodes[1]["wave"]]), json!([1, 2]));
    let installed: Vec<_> = world.runner.installs().into_iter().map(|it| it.transaction).collect();
    assert_eq!(json!(installed), json!([nodes[0]["transaction"], nodes[1]["transaction"]]));
    assert_ne!(installed[0], installed[1]);
    Ok(())
}

#[tokio::test]
async fn a_record_outlives_its_job_and_tells_what_happened_to_a_node() -> Result<()> {
    const BAD: &str = "v1.34.1";
    let mut world = World::start().await?;
    world.add(&["a", "b"]).await?;
    world.runner.set_release(BAD, Release::Crashing);
    let mut records = Vec::new();
    for (name, version, nodes) in [("bad", BAD, "a"), ("good", NEW, "a,b")] {
        let flags = format!("--name {name} --image {PAYLOAD} --nodes {nodes} --policy no-canary");
        world.plugin.run(&format!("upgrade {version} {flags} --yes")).await?.succeeded();
        let job = UpgradeJob::track(&world, world.object(JOBS, "NodeUpgradeJob", name)).await?;
        job.tells(if version == BAD { "1 failed" } else { "2 of 2" }).await?;
        job.leaves("a", if version == BAD { OLD } else { NEW }).await?;
        let record = world.record_of(job.uid()).await?;
        job.delete().await?;
        record.wait_until("its job is gone", |it| it["status"]["ownerGone"].is_string()).await?;
        records.push(record);
    }

    let of_a = world.plugin.json("history --node a").await?;
    let cause = json!({"type": "RolledBack", "version": OLD});
    assert_eq!((&of_a[0]["job"], &of_a[0]["node"]["reason"]["cause"]), (&json!("bad"), &cause));
    assert_eq!(of_a[1]["node"]["currentVersion"], NEW);
    let (user, manager) = (&of_a[1]["requester"]["user"], &of_a[1]["requester"]["manager"]);
    assert!(!text(user).is_empty() && manager == "nodeward-plugin", "{of_a:#}");
    let of_b = world.plugin.run("history --node node/b").await?.succeeded();
    let row = ["good (deleted)", text(user), "succeeded", "from v1.33.4 to v1.34.3"];
    assert!(row.iter().all(|cell| of_b.contains(cell)) && !of_b.contains("bad"), "{of_b}");
    assert_eq!(world.plugin.run("history").await?.succeeded().lines().count(), 3);
    world.plugin.run("history a").await?.failed("--node a");

    let kept = world.half_done("kept", &["c", "d"]).await?;
    world.restart(&["--history-limit=1"]).await?;
    records[0].wait_until_gone().await?;
    assert!(records[1].try_get().await?.is_some());
    world.restart(&["--history-retention=1s"]).await?;
    records[1].wait_until_gone().await?;
    let slices = world.list(OURS, "NodeRolloutSlice", "").await?;
    assert_eq!(slices, world.owned("NodeRolloutSlice", kept.uid()).await?);
    assert_eq!(world.record_of(kept.uid()).await?.get().await?["status"]["phase"], "Running");
    Ok(())
}

#[tokio::test]
async fn a_node_that_settles_after_its_job_was_deleted_has_its_result_in_the_record() -> Result<()>
{
    let world = World::start().await?;
    world.add(&["a", "b", "queued"]).await?;
    world.runner.set_frozen(true);
    let job =
        world.upgrade("spring", &["a", "b", "queued"], &[], json!({"concurrency": 2})).await?;
    for node in ["a", "b"] {
        job.says(node, "settling").await?;
    }
    let record = world.record_of(job.uid()).await?;
    world.fleet.set("b", Behavior::Offline).await?;
    job.delete().await?;
    record.wait_until("it is closed", |it| it["status"]["phase"] == "Abandoned").await?;
    assert!(world.plugin.run("history --node a").await?.succeeded().contains("unknown"));

    world.runner.set_frozen(false);
    record.wait_until("a has its result", |it| it["status"]["counts"]["succeeded"] == 1).await?;
    let of_a = world.plugin.run("history --node a").await?.succeeded();
    assert!(of_a.contains("succeeded") && of_a.contains("from v1.33.4 to v1.34.3"), "{of_a}");
    world.fleet.set("b", Behavior::Healthy).await?;
    let has_all = |it: &Value| it["status"]["counts"]["running"] == 0;
    let status = record.wait_until("b has its result", has_all).await?["status"].take();
    assert_eq!((text(&status["phase"]), &status["counts"]["pending"]), ("Abandoned", &json!(1)));
    assert!(status["ownerGone"].is_string(), "{status:#}");
    let of_b = world.plugin.json("history --node b").await?[0]["node"].take();
    job.leaves("b", text(&of_b["currentVersion"])).await.map(drop)
}

#[tokio::test]
async fn a_record_keeps_the_profile_that_its_job_began_with() -> Result<()> {
    let world = World::start().await?;
    world.add(&["a"]).await?;
    let spec = json!({"unit": "first.service", "agent": "/k", "trial": {"args": ["-v"]}});
    let profile = json!({"apiVersion": OURS, "kind": "UpgradeProfile", "metadata": {"name": "own"}, "spec": spec});
    let profile = world.apply(&profile).await?;
    let more = json!({"requireConfirmation": true});
    let job = world.upgrade("spring", &["a"], &[("profile", "own")], more).await?;
    job.says("a", "waiting for confirmation").await?;
    profile.patch(&json!({"spec": {"unit": "second.service"}})).await?;
    job.annotate("confirmed", "*").await?;
    job.succeeds().await?;
    let record = world.record_of(job.uid()).await?.get().await?;
    assert_eq!(record["spec"]["profiles"]["own"]["unit"], "first.service");
    Ok(())
}
