//! What large jobs and a long history cost.

use std::time::Duration;

use anyhow::{Context, Result};
use nodeward_testkit::{Behavior, NodeSpec};
use serde_json::{Value, json};

use crate::world::{JOBS, World, text};

async fn prepull(world: &World, name: &str, template: Value) -> Result<Value> {
    let spec = json!({"imagePrePullTemplate": template});
    let job = json!({"apiVersion": JOBS, "kind": "ImagePrePullJob", "metadata": {"name": name}, "spec": spec});
    let has_ended = |job: &Value| job["status"]["phase"] == "Completed";
    world.apply(&job).await?.wait_until("it has completed", has_ended).await
}

#[tokio::test(flavor = "multi_thread")]
async fn each_node_costs_its_pods_and_two_patches_for_an_upgrade() -> Result<()> {
    const NODES: usize = 40;
    // A new minor version costs one more, for the look at the node's Pods.
    const PATCH: &str = "v1.33.5";
    let world = World::start().await?;
    let names: Vec<_> = (0..NODES).map(|number| format!("n{number}")).collect();
    let names: Vec<_> = names.iter().map(String::as_str).collect();
    world.add(&names).await?;
    prepull(&world, "pull", json!({"images": ["app:1"], "nodeNames": names, "concurrency": NODES}))
        .await?;
    assert_eq!((world.requests("POST", "/pods"), world.requests("PATCH", "/nodes/")), (NODES, 0));
    assert!(world.requests("PUT", "/noderolloutslices/") < NODES / 2);

    let job = world
        .upgrade("spring", &names, &[], json!({"version": PATCH, "concurrency": NODES}))
        .await?;
    job.succeeds().await?;
    for node in names {
        job.leaves(node, PATCH).await?;
    }
    let mut done = world.proxy.exchanges();
    done.retain(|request| request.answer.is_some_and(|code| code < 300));
    let count = |method: &str, path| {
        done.iter().filter(|it| it.method == method && it.path.contains(path)).count()
    };
    assert_eq!([count("POST", "/pods"), count("DELETE", "/pods/")], [4 * NODES; 2]);
    assert_eq!(count("PATCH", "/nodes/"), 2 * NODES);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn spent_pods_do_not_pile_up_when_deletes_are_slow() -> Result<()> {
    const NODES: usize = 500;
    let world = World::start().await?;
    let names: Vec<_> = (0..NODES).map(|number| format!("n{number}")).collect();
    world.add(&names.iter().map(String::as_str).collect::<Vec<_>>()).await?;
    world.proxy.delay_deletes(Duration::from_secs(3));
    prepull(&world, "pull", json!({"images": ["app:1"], "nodeNames": names, "concurrency": 20}))
        .await?;

    let (mut undeleted, mut most) = (0_usize, 0);
    for request in world.proxy.exchanges().iter().filter(|it| it.path.contains("/pods")) {
        match request.method.as_str() {
            "POST" => undeleted += 1,
            "DELETE" => undeleted = undeleted.saturating_sub(1),
            _ => {}
        }
        most = most.max(undeleted);
    }
    assert!((20..NODES / 2).contains(&most), "{most} Pods waited for their deletion");
    Ok(())
}

/// Most of its names are those of no node, which costs the test nothing.
#[tokio::test(flavor = "multi_thread")]
async fn a_job_of_over_10000_nodes_lists_some_and_says_where_the_rest_are() -> Result<()> {
    let world = World::start().await?;
    let broken = NodeSpec::new("broken").behavior(Behavior::FailingPulls("no such host".into()));
    world.fleet.add([NodeSpec::new("well").edge(), broken.edge()]).await?;
    let strangers = (0..10_000).map(|number| format!("none-{number}"));
    let names: Vec<_> = ["well", "broken"].map(String::from).into_iter().chain(strangers).collect();
    let job = prepull(
        &world,
        "large",
        json!({"images": ["app:1"], "nodeNames": names, "failureTolerate": "1"}),
    )
    .await?;

    let record = world.record_of(text(&job["metadata"]["uid"])).await?;
    let (reason, listed) = (text(&job["status"]["reason"]), &job["status"]["nodeStatus"]);
    assert!(
        reason.starts_with("1 of 10002 nodes succeeded") && reason.contains(record.name()),
        "{reason}"
    );
    assert!(
        listed[0]["nodeName"] == "broken" && text(&listed[0]["reason"]).contains("no such host")
    );
    assert!(listed.as_array().unwrap().iter().all(|node| node["phase"] == "Failure"));
    let shown = world.plugin.json("status large").await?;
    assert_eq!(
        json!([shown["counts"]["successful"], shown["counts"]["failure"]]),
        json!([1, 10_001])
    );
    let series = r#"nodeward_job_nodes{controller="prepull",name="large",phase="Successful"}"#;
    world.launcher.wait_for_metric(series, Some(1)).await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_finished_job_costs_memory_only_as_a_summary() -> Result<()> {
    const JOBS_OF_A_MEGABYTE: usize = 120;
    let mut world = World::start().await?;
    world.catch_up("first").await?;
    let before = peak_megabytes(world.launcher.id())?;
    world.launcher.kill();
    let node = json!({"nodeName": "a", "phase": "Failure", "reason": "x".repeat(1_000_000)});
    for number in 0..JOBS_OF_A_MEGABYTE {
        let metadata = json!({"name": format!("old-{number}"), "uid": format!("{number:08}")});
        let status = json!({"phase": "Failure", "nodeStatus": [node]});
        let job = json!({"apiVersion": JOBS, "kind": "NodeUpgradeJob", "metadata": metadata, "status": status});
        world.restore("operations.kubeedge.io/nodeupgradejobs", &job).await?;
    }
    world.restart(&[]).await?;
    let series = r#"nodeward_job_nodes{controller="upgrade",name="old-99",phase="Failure"}"#;
    world.launcher.wait_for_metric(series, Some(1)).await?;
    let growth = peak_megabytes(world.launcher.id())?.saturating_sub(before);
    assert!(growth < JOBS_OF_A_MEGABYTE / 2, "{growth} MB more");
    Ok(())
}

fn peak_megabytes(process: u32) -> Result<usize> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status"))?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
    Ok(line.context("reading /proc")?.trim().parse::<usize>()? / 1000)
}
