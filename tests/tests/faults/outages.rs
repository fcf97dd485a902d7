//! An API server that refuses, forgets, falls silent or restarts.

use std::time::Duration;

use anyhow::{Result, ensure};
use nodeward_testkit::proxy::WriteFault;
use nodeward_testkit::{NodeSpec, eventually};
use rand::RngExt;
use serde_json::json;
use tokio::time::sleep;

use crate::job::{Job, entries};
use crate::round::{GOOD_VERSION, PAYLOAD, Round};
use crate::verify::ensure_result;
use crate::world::World;

/// Far more than a simulated node needs, and less than the outages here last.
const TIMEOUT: Duration = Duration::from_secs(20);

#[tokio::test(flavor = "multi_thread")]
async fn trouble_with_the_api_server_fails_no_node() -> Result<()> {
    let (mut one, mut other) = tokio::try_join!(World::start(), World::start())?;
    // Two of these mostly wait, so they wait together.
    let in_turn = async {
        Box::pin(a_tenth_of_writes_fail(&mut one)).await?;
        Box::pin(watches_expire(&mut one)).await?;
        Box::pin(watches_stall(&mut one)).await
    };
    tokio::try_join!(in_turn, Box::pin(the_server_restarts(&mut other))).map(drop)
}

async fn a_tenth_of_writes_fail(world: &mut World) -> Result<()> {
    let mut replica = world.replica(&[]).await?;
    replica.proxy.fail_writes(0.1, world.random.random());
    Round::start(world, "flaky").await?.verify(world).await?;
    let exchanges = replica.proxy.exchanges();
    for fault in WriteFault::ALL {
        let has_struck = exchanges.iter().any(|write| write.fault == Some(*fault));
        ensure!(has_struck, "no write met {fault:?}");
    }
    replica.launcher.ensure_running()
}

async fn watches_expire(world: &mut World) -> Result<()> {
    let replica = world.launch(&[]).await?;
    let round = Round::start(world, "expired").await?;
    for _ in 0..4 {
        replica.work(world.random.random_range(10..25)).await?;
        replica.proxy.expire_watches();
    }
    round.ensure_under_way().await?;
    round.verify(world).await
}

async fn watches_stall(world: &mut World) -> Result<()> {
    let replica = world.launch(&[]).await?;
    let round = Round::with_timeout(world, "stalled", TIMEOUT).await?;
    replica.work(world.random.random_range(20..60)).await?;
    replica.proxy.stall_watches();
    round.ensure_under_way().await?;
    round.verify(world).await
}

/// The outage outlasts every node's timeout, and one node's `commitWithin`.
async fn the_server_restarts(world: &mut World) -> Result<()> {
    let replica = world.launch(&[]).await?;
    world.runner.set_frozen(true);
    let hasty = start_hasty_upgrade(world).await?;
    let round = Round::with_timeout(world, "restart", TIMEOUT).await?;
    replica.work(world.random.random_range(15..25)).await?;
    round.ensure_under_way().await?;
    world.cluster.stop_api_server();
    sleep(TIMEOUT).await;
    world.runner.set_frozen(false);
    world.cluster.restart_api_server().await?;

    // It rolled back for want of a confirmation, and was tried once more.
    ensure_result(&entries(&hasty.ended().await?)[0], "Successful", "")?;
    ensure!(world.runner.installs_on("hasty") == [GOOD_VERSION; 2]);
    round.verify(world).await
}

/// Returns once the new agent is installed, and still provisional.
async fn start_hasty_upgrade(world: &World) -> Result<Job> {
    let profile = json!({
        "apiVersion": "nodeward.dev/v1alpha1",
        "kind": "UpgradeProfile",
        "metadata": {"name": "hasty"},
        "spec": {
            "unit": "kubelet.service",
            "agent": "/usr/local/bin/kubelet",
            "trial": {"args": ["--version"]},
            "health": {"hold": "1s"},
            "commitWithin": "15s",
        },
    });
    world.apply(&profile).await?;
    world.fleet.add([NodeSpec::new("hasty").edge()]).await?;
    let metadata = json!({"name": "hasty", "annotations": {"nodeward.dev/profile": "hasty"}});
    let spec = json!({"version": GOOD_VERSION, "image": PAYLOAD, "nodeNames": ["hasty"]});
    let job = Job::upgrade(world, &metadata, &spec).await?;
    eventually("the agent is installed", async || {
        let is_installed = !world.runner.installs_on("hasty").is_empty();
        ensure!(is_installed, "{}", job.get().await?["status"]);
        Ok(job.name())
    })
    .await?;
    Ok(job)
}
