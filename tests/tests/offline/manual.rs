//! The policy that `docs/policies.md` leads with, from its canary to its last shop.

use std::fs;

use anyhow::{Context, Result};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use nodeward_testkit::Behavior::{Healthy, Offline};
use nodeward_testkit::documents;
use nodeward_tests::plugin::assert_lines;
use nodeward_tests::{UpgradeJob, repository};
use serde_json::json;

use crate::servers::{Prometheus, Server};
use crate::world::{World, node};

/// The value of the label for a zone in which the clock shows one of these hours.
fn zone_at(hours: std::ops::Range<i8>) -> Result<String> {
    let fits = |name: &String| {
        let hour = TimeZone::get(name).map(|zone| zone.to_datetime(Timestamp::now()).hour());
        !name.contains('+') && name.contains('/') && hour.is_ok_and(|hour| hours.contains(&hour))
    };
    let mut names = jiff::tz::db().available().map(|name| name.to_string());
    Ok(names.find(fits).context("no zone has that time")?.replace('/', "."))
}

/// The test changes only the Prometheus's address and, once it has seen it begin, the soak.
#[tokio::test]
async fn the_chain_of_shops_is_upgraded() -> Result<()> {
    let page = fs::read_to_string(repository("docs/policies.md"))?;
    let block = page.split("```").nth(1).and_then(|block| block.strip_prefix("yaml"));
    let [mut policy, job] = documents(block.context("the page has no example")?)?
        .try_into()
        .ok()
        .context("it is not a policy and a job")?;
    let server = Server::start().await?;
    server.answer("/metrics", 200, "till_errors_total{shop=\"a\"} 3\n");
    let Some(prometheus) = Prometheus::start(&server).await? else { return Ok(()) };
    policy["spec"]["gates"]["prometheus"][0]["url"] = json!(prometheus.url);
    let world =
        World::start(&[&format!("--gate-endpoints={}", json!([{"url": prometheus.url}]))]).await?;

    let (night, day) = (zone_at(0..3)?, zone_at(10..15)?);
    let nodes = ["a1", "a2", "b1", "b2", "c1", "d1", "d2", "e1"].map(|name| {
        let spec = node("shop", name)
            .version("v1.31.1-kubeedge-v1.22.0")
            .label("example.org/shop", &name[..1]);
        let spec = spec.label("example.org/time-zone", if name == "e1" { &day } else { &night });
        if name == "b2" { spec.label("example.org/canary", "true") } else { spec }
    });
    world.fleet.add(nodes).await?;
    world.set("shop", "d1 d2", Offline).await?;
    world.workload("shop-b2").await?;
    world.apply(&policy).await?;
    let job = UpgradeJob::apply(&world, &job).await?;
    let name = job.name();

    job.tells("waiting for the soak").await?;
    assert_eq!(world.swaps(&job), "b2");
    let status = world.plugin.wait_until_it_says(&format!("status {name}"), "Forecast").await?;
    assert_lines(&status, &["Forecast: ends at", "wave 1 ends at", "wave 2 ends at"]);
    assert!(
        status.contains("held back most by") && status.contains("without 2 nodes still waiting"),
        "{status}"
    );

    world.policy("shops", json!({"soak": "1s"})).await?;
    for wave in [2, 3] {
        job.tells(&format!("wave {wave} waits for approval")).await?;
        world.plugin.run(&format!("approve {name}")).await?.succeeded();
    }
    world.set("shop", "d1 d2", Healthy).await?;
    let reason = job.tells("7 of 8 nodes succeeded").await?;
    job.says("shop-e1", "prepared and waiting for the window").await.context(reason)?;
    world
        .node("shop-e1")
        .patch(&json!({"metadata": {"labels": {"example.org/time-zone": night}}}))
        .await?;
    assert_eq!(job.succeeds().await?["reason"], "8 of 8 nodes succeeded");
    Ok(())
}
