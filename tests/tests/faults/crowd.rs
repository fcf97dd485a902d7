//! More work than fits: in the limit across jobs, and in one job's status.

use std::{env, time::Duration};

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use nodeward_testkit::fleet::peak_concurrency;
use nodeward_testkit::{Behavior, NodeSpec, eventually};
use serde_json::json;

use crate::job::{Job, entries, text};
use crate::verify::{ensure_result, nothing_is_left};
use crate::world::World;

const MOST_TASK_PODS: usize = 20;
const SMALL_JOBS: usize = 199;

/// The large job could use every slot for hours, and only ten of its nodes may finish.
#[tokio::test(flavor = "multi_thread")]
async fn a_large_job_starves_none_of_199_small_ones() -> Result<()> {
    let world = World::start().await?;
    let limit = format!("--max-task-pods={MOST_TASK_PODS}");
    let _replica = world.launch(&[&limit]).await?;
    let large_node = |number| NodeSpec::new(format!("large-{number}")).label("job", "large");
    let stuck = Behavior::Slow(Duration::from_hours(1));
    let large_nodes = (0..100).map(|number| large_node(number).behavior(stuck.clone()));
    let small_nodes = (0..SMALL_JOBS).map(|number| NodeSpec::new(format!("small-{number}")));
    let nodes = large_nodes.chain(small_nodes).map(NodeSpec::edge);
    world.fleet.add(nodes).await?;

    let images = ["registry.example.com/app:1"];
    let selector = json!({"matchLabels": {"job": "large"}});
    let template = json!({"images": images, "labelSelector": selector, "concurrency": 100});
    let large = Job::prepull(&world, "large", &template).await?;
    eventually("the large job has every slot", async || {
        let started = world.fleet.runs().len();
        ensure!(started == MOST_TASK_PODS, "{started} nodes have started");
        Ok(())
    })
    .await?;
    let create = async |number| {
        let name = format!("small-{number}");
        let template = json!({"images": images, "nodeNames": [name]});
        Job::prepull(&world, &name, &template).await
    };
    let small = stream::iter(0..SMALL_JOBS).map(create).buffered(16);
    let small: Vec<_> = small.try_collect().await?;
    for job in &small {
        let has_begun = |job: &serde_json::Value| job["status"]["phase"] == "InProgress";
        job.wait_until("it waits for a slot", has_begun).await?;
    }

    // It may take another slot in its turn, and never gives that back. The others must get by.
    for run in &world.fleet.runs()[..MOST_TASK_PODS / 2] {
        world.fleet.set(&run.node, Behavior::Healthy).await?;
    }
    for job in &small {
        ensure_result(&entries(&job.ended().await?)[0], "Successful", "")?;
    }
    ensure!(!large.has_ended().await?);
    for number in 0..100 {
        let name = format!("large-{number}");
        world.fleet.set(&name, Behavior::Healthy).await?;
    }
    let status = large.ended().await?;
    ensure!(status["phase"] == "Completed", "{}", status["reason"]);
    let runs = world.fleet.runs();
    ensure!(runs.len() == 100 + SMALL_JOBS, "{} Pods ran", runs.len());
    let peak = peak_concurrency(&runs);
    ensure!(peak == MOST_TASK_PODS, "{peak} nodes were at work");
    nothing_is_left(&world).await
}

/// In full, the results of 100 nodes are already more than an object can hold.
/// `NODEWARD_FAILING_NODES` sets the number of nodes, up to 10,000.
#[tokio::test(flavor = "multi_thread")]
async fn a_status_fits_when_every_pull_fails_at_length() -> Result<()> {
    let count = env::var("NODEWARD_FAILING_NODES").map_or(Ok(250), |count| count.parse())?;
    let world = World::start().await?;
    let _replica = world.launch(&[]).await?;
    let message = format!("the registry is away{}", ", and this goes on".repeat(40));
    let behavior = Behavior::FailingPulls(message);
    let node = |number| NodeSpec::new(format!("{number:x>63}")).behavior(behavior.clone());
    world.fleet.add((0..count).map(node).map(NodeSpec::edge)).await?;

    let image = |number| format!("registry.example.com/platform/services/workload-{number}:v1.2.3");
    let template = json!({
        "images": (0..20).map(image).collect::<Vec<_>>(),
        "labelSelector": {"matchLabels": {"kubernetes.io/os": "linux"}},
        "concurrency": 100,
        "failureTolerate": "1",
    });
    let job = Job::prepull(&world, "doomed", &template).await?;
    // A large job is costly to read, and takes long: so each hundred nodes have their own time limit.
    for goal in (0..count).step_by(100).chain([count]) {
        eventually(&format!("{goal} nodes have started"), async || {
            let started = world.fleet.runs().len();
            ensure!(started >= goal, "{started} nodes have");
            Ok(())
        })
        .await?;
    }
    let status = job.ended().await?;
    let mut names: Vec<_> = entries(&status).iter().collect();
    names.retain(|entry| entry["phase"] == "Failure");
    names.sort_by_key(|entry| text(&entry["nodeName"]));
    names.dedup_by_key(|entry| text(&entry["nodeName"]));
    ensure!(names.len() == count, "{}", status["reason"]);
    let reasons = json!([status["reason"], names[0]["reason"]]).to_string();
    ensure!(reasons.contains("the registry is away"), "{reasons}");
    ensure!(world.fleet.runs().len() == count);
    eprintln!("the status has {} bytes", status.to_string().len());
    nothing_is_left(&world).await
}
