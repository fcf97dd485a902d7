//! A tag that names different images on different nodes.

use anyhow::Result;
use nodeward_testkit::Behavior::{Healthy, Offline};
use serde_json::json;

use crate::world::{World, assert_has, edge_node};

#[tokio::test]
async fn all_nodes_end_with_one_image_or_the_difference_is_told() -> Result<()> {
    let world = World::start(&[]).await?;
    tokio::try_join!(
        Box::pin(a_stale_node_pulls_once_more(&world, "first", 0)),
        Box::pin(a_stale_node_pulls_once_more(&world, "last", 2)),
        Box::pin(a_difference_that_remains_is_reported(&world)),
    )
    .map(drop)
}

async fn a_stale_node_pulls_once_more(world: &World, group: &str, stale: usize) -> Result<()> {
    world.add(group, &[Healthy, Healthy, Healthy]).await?;
    let image = format!("{group}:1");
    world.fleet.push(&image, "old", 1);
    let earlier = json!({"images": [image], "nodeNames": [format!("{group}-{stale}")]});
    world.job(&format!("{group}-earlier"), earlier).await?.completes().await?;

    let current = world.fleet.push(&image, "new", 1);
    let status =
        world.job(group, json!({"images": [image, "steady:1"]})).await?.completes().await?;
    assert_eq!(status.phases(), "Successful Successful Successful");
    for number in 0..3 {
        assert_eq!(
            world.fleet.node(&format!("{group}-{number}"))?.image(&image),
            Some(current.clone())
        );
    }
    assert!(!status.0["reason"].to_string().contains("hold different images"), "{:#}", status.0);
    Ok(())
}

/// Another architecture may well have another digest.
async fn a_difference_that_remains_is_reported(world: &World) -> Result<()> {
    world.add("moving", &[Healthy, Offline, Offline]).await?;
    world.fleet.add([edge_node("moving", 3).architecture("arm64").behavior(Offline)]).await?;
    world.fleet.push("moving:1", "first", 1);
    let job = world.job("moving", json!({"images": ["moving:1"]})).await?;
    for (number, waiting) in [(1, "3 offline nodes"), (2, "2 offline nodes"), (3, "1 offline node")]
    {
        job.says(&format!("waiting for {waiting}")).await?;
        world.fleet.push("moving:1", &number.to_string(), 1);
        world.fleet.set(&format!("moving-{number}"), Healthy).await?;
    }
    let status = job.completes().await?;
    status.assert_says("the nodes hold different images under moving:1: make a new job");
    assert_has(&status.node("moving-2")["reason"], "on earlier nodes");
    assert!(status.node("moving-3")["reason"].is_null());
    Ok(())
}
