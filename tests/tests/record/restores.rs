//! A restore changes no host that was already done.

use anyhow::Result;
use nodeward_tests::UpgradeJob;
use serde_json::json;

use crate::world::{ACCEPTED, NEW, OLD, OURS, World};

#[tokio::test]
async fn objects_that_are_made_again_from_a_backup_start_nothing() -> Result<()> {
    let mut world = World::start().await?;
    world.add(&["a"]).await?;
    let mut jobs = Vec::new();
    for (name, version) in [("up", NEW), ("back", OLD), ("up-again", NEW)] {
        let allowed = [("allow-downgrade", "true")];
        jobs.push(world.upgrade(name, &["a"], &allowed, json!({"version": version})).await?);
        jobs[jobs.len() - 1].succeeds().await?;
        jobs[jobs.len() - 1].leaves("a", version).await?;
    }
    world.launcher.kill();
    let mut backup = vec![jobs[1].get().await?];
    for kind in ["NodeRollout", "NodeRolloutSlice"] {
        backup.extend(world.list(OURS, kind, "").await?);
    }
    for object in &backup {
        world.handle(object).delete().await?;
        world.recreate(object).await?;
    }
    let runs = world.fleet.runs().len();
    world.restart(&[]).await?;

    let back = UpgradeJob::track(&world, world.handle(&backup[0])).await?;
    back.tells(&format!("run `kubectl annotate nodeupgradejob back {ACCEPTED}-`")).await?;
    let record = world.record_of(jobs[1].uid()).await?;
    record.wait_until("it is closed", |it| it["status"]["phase"] == "Abandoned").await?;
    world.restart(&[]).await?;
    world.catch_up("later").await?;
    assert_eq!(world.fleet.runs().len(), runs);
    assert!(world.plugin.run("status back").await?.succeeded().contains("restored or copied"));
    assert_eq!(world.plugin.json("history back --node a").await?[0]["node"]["phase"], "Succeeded");

    back.patch(&json!({"metadata": {"annotations": {ACCEPTED: null}}})).await?;
    back.succeeds().await?;
    assert_eq!(world.runner.installs_on("a"), [NEW, OLD, NEW, OLD]);
    Ok(())
}

/// The launcher lives through the first restore. The Nodes go back too, so only the hosts know better.
#[tokio::test(flavor = "multi_thread")]
async fn a_job_that_etcd_takes_back_in_time_changes_no_host_twice() -> Result<()> {
    const NEWEST: &str = "v1.34.5";
    let mut world = World::start().await?;
    world.launcher.kill();
    let nodes = ["a", "b", "c"];
    world.add(&nodes).await?;
    let more = json!({"requireConfirmation": true});
    let job = world.upgrade("spring", &nodes, &[("confirmed", "a")], more).await?;
    let before_its_record = world.snapshot().await?;
    world.restart(&[]).await?;
    job.tells("1 of 3 nodes succeeded").await?;
    let midway = world.snapshot().await?;
    job.annotate("confirmed", "a,b").await?;
    job.tells("2 of 3 nodes succeeded").await?;
    job.leaves("b", NEW).await?;
    world.upgrade("summer", &["b"], &[], json!({"version": NEWEST})).await?.succeeds().await?;

    for snapshot in [midway, before_its_record] {
        world.cluster.restore_snapshot(&snapshot, true).await?;
        job.annotate("confirmed", "*").await?;
        assert_eq!(
            job.succeeds().await?["reason"].as_str().map(|it| &it[..12]),
            Some("3 of 3 nodes")
        );
        let installs = nodes.map(|node| world.runner.installs_on(node));
        assert_eq!(installs, [vec![NEW], vec![NEW, NEWEST], vec![NEW]]);
    }
    Ok(())
}
