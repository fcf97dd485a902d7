//! `seedFirst`.

use anyhow::Result;
use nodeward_testkit::Behavior::{FailingPulls, Healthy, NoSandbox, Offline};
use serde_json::json;

use crate::policies::by_policy;
use crate::world::{Job, World, edge_node, text};

async fn until_started_on(job: &Job<'_>, nodes: &[&str]) -> Result<()> {
    let pods = job.until_it_owns("Pod", nodes.len()).await?;
    let mut found: Vec<_> = pods.iter().map(|pod| text(&pod["spec"]["nodeName"])).collect();
    found.sort_unstable();
    assert_eq!(found, nodes);
    Ok(())
}

#[tokio::test]
async fn one_node_of_each_site_and_architecture_goes_first() -> Result<()> {
    let world = World::start(&[]).await?;
    let node =
        |number, site: &str| edge_node("seeds", number).label("site", site).behavior(NoSandbox);
    let north = (0..5).map(|number| node(number, "north"));
    let others = [node(5, "north").architecture("arm64"), node(6, "south"), node(7, "south")];
    world.fleet.add(north.chain(others)).await?;
    world.policy("seed", json!({"topology": [{"label": "site", "seedFirst": true}]})).await?;
    let names: Vec<_> = (0..8).map(|number| format!("seeds-{number}")).collect();
    let spec = json!({"nodeNames": names, "concurrency": 8, "failureTolerate": "1"});
    let job = world.annotated_job("seeds", &by_policy("seed"), spec).await?;
    job.says("waiting for one node to download first in site=north, site=south").await?;
    until_started_on(&job, &["seeds-0", "seeds-5", "seeds-6"]).await?;

    // A seed that goes dark is replaced, and so is one that fails.
    world.fleet.set("seeds-0", Offline).await?;
    until_started_on(&job, &["seeds-0", "seeds-1", "seeds-5", "seeds-6"]).await?;
    world.fleet.set("seeds-1", FailingPulls("no such image".to_owned())).await?;
    job.says("no such image").await?;
    until_started_on(&job, &["seeds-0", "seeds-2", "seeds-5", "seeds-6"]).await?;

    world.fleet.set("seeds-2", Healthy).await?;
    until_started_on(&job, &["seeds-0", "seeds-3", "seeds-4", "seeds-5", "seeds-6"]).await?;
    for name in &names {
        world.fleet.set(name, Healthy).await?;
    }
    job.completes().await?.assert_says("7 of 8 nodes succeeded");
    Ok(())
}
