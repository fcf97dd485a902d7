//! Air-gap lists, in a namespace whose `LimitRange` gives each container a default.

use anyhow::{Result, ensure};
use nodeward_testkit::Behavior::{FailingPulls, Healthy};
use nodeward_testkit::{Pull, eventually};
use nodeward_tests::cases;
use serde_json::{Value, json};

use crate::world::{Job, World, assert_has, edge_node, items, text};

fn images(count: usize) -> Vec<String> {
    (0..count).map(|number| format!("registry.example.com/distro/part-{number}:1.0")).collect()
}

#[tokio::test]
async fn a_long_list_goes_in_batches() -> Result<()> {
    let world = World::start(&[]).await?;
    limit_containers(&world, "0").await?;
    cases!(&world;
        a_thousand_images_ask_for_no_more_than_one,
        a_failure_in_one_batch_stops_no_other,
        a_full_node_is_asked_for_all_its_images,
    );

    // The containers that never run then get the default too, and a batch is their limit.
    limit_containers(&world, "1Mi").await?;
    world.add("least", &[Healthy]).await?;
    let job = world.job("least", json!({"images": images(67)})).await?;
    job.completes().await?;
    assert_eq!(most_memory_requests(&job), 20);
    Ok(())
}

async fn limit_containers(world: &World, least: &str) -> Result<()> {
    let usual = json!({"cpu": "100m", "memory": "16Mi"});
    let limits = json!([{"type": "Container", "default": usual, "min": {"memory": least}}]);
    let metadata = json!({"name": "defaults", "namespace": "nodeward"});
    world.apply(&json!({"apiVersion": "v1", "kind": "LimitRange", "metadata": metadata, "spec": {"limits": limits}})).await?;
    let tiny = json!({"name": "b", "image": "a", "resources": {"requests": {"memory": "1Ki"}}});
    let pod = json!({"metadata": {"name": "trial"}, "spec": {"containers": [{"name": "a", "image": "a"}, tiny]}});
    eventually("admission has caught up", async || {
        match world.try_pod(pod.clone()).await {
            Ok(pod) => ensure!(least == "0" && pod.to_string().contains("16Mi")),
            Err(error) => ensure!(error.to_string().contains("minimum memory"), error),
        }
        Ok(())
    })
    .await
}

/// The most containers of any Pod that ask for memory, without the init container that precedes them.
fn most_memory_requests(job: &Job) -> usize {
    let asks = |container: &&Value| container["resources"]["requests"]["memory"] != "0";
    let pods = job.runs().into_iter().map(|run| json!(run.pod.spec));
    pods.map(|spec| items(&spec["containers"]).iter().filter(asks).count()).max().unwrap_or(0)
}

async fn a_thousand_images_ask_for_no_more_than_one(world: &World) -> Result<()> {
    world.add("long", &[Healthy, Healthy]).await?;
    let job = world.job("long", json!({"images": images(1000), "concurrency": 2})).await?;
    let status = job.completes().await?;
    for name in ["long-0", "long-1"] {
        let (node, results) = (world.fleet.node(name)?, items(&status.node(name)["imageStatus"]));
        assert!(images(1000).iter().all(|image| node.image(image).is_some()));
        assert_eq!(results.iter().filter(|it| it["status"] == "True").count(), 1000);
    }
    assert_eq!((job.runs().len(), most_memory_requests(&job)), (2 * 50, 1));

    let limits = json!(job.runs()[0].pod.spec)["containers"][0]["resources"]["limits"].take();
    assert_eq!(
        limits,
        json!({"cpu": "0", "memory": "0"}),
        "a kubelet enforces a storage limit of 0"
    );

    let longer =
        world.job("longer", json!({"images": images(1001), "nodeNames": ["long-0"]})).await?;
    longer.fails().await?.assert_says("1001 images, and the limit is 1000");
    assert!(longer.runs().is_empty());
    Ok(())
}

async fn a_failure_in_one_batch_stops_no_other(world: &World) -> Result<()> {
    world.add("mixed", &[Healthy, FailingPulls("refused ".repeat(100))]).await?;
    world.fleet.set_pull("missing:1", Pull::NotFound);
    let list = [vec!["missing:1".to_owned()], images(599)].concat();
    let spec = json!({"images": list, "concurrency": 2, "failureTolerate": "0.5"});
    let status = world.job("mixed", spec).await?.fails().await?;
    assert_has(&status.node("mixed-0")["reason"], "missing:1: ");
    assert!(world.fleet.node("mixed-0")?.image(&list[599]).is_some());
    assert_has(&status.node("mixed-1")["reason"], "600 of 600 images failed");
    Ok(())
}

async fn a_full_node_is_asked_for_all_its_images(world: &World) -> Result<()> {
    world.fleet.add([edge_node("full", 0).disk(100 << 30, 50)]).await?;
    world.job("full", json!({"images": images(45)})).await?.completes().await?;
    let huge = json!({"nodeward.dev/images-size": "90Gi"});
    let on_it = |count| json!({"images": images(count), "nodeNames": ["full-0"]});
    let same = world.annotated_job("same", &huge, on_it(45)).await?.completes().await?;
    assert_eq!(text(&same.node("full-0")["reason"]), "the node has the images already");
    let more = world.annotated_job("more", &huge, on_it(46)).await?.fails().await?;
    assert_has(&more.node("full-0")["reason"], "nothing was pulled");
    Ok(())
}
