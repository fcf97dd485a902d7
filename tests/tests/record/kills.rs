//! SIGKILL after each single write of a record, its slices and its job.

use anyhow::{Result, ensure};
use nodeward_testkit::proxy::Exchange;
use serde_json::json;

use crate::world::{NEW, World};

fn is_stored_state(request: &Exchange) -> bool {
    let groups = ["/apis/nodeward.dev/", "/apis/operations.kubeedge.io/"];
    request.method != "GET" && groups.iter().any(|group| request.path.starts_with(group))
}

/// Job number `n` loses its launcher as write `n` is on its way, until a job ends before that.
#[tokio::test(flavor = "multi_thread")]
async fn an_upgrade_ends_the_same_whichever_write_is_the_last() -> Result<()> {
    let mut world = World::start().await?;
    // Names of no node put the two real ones in different slices from most of the refused.
    let strangers: Vec<_> = (0..100).map(|number| format!("none-{number}")).collect();
    for last_write in 1.. {
        let nodes = ["a", "b"].map(|letter| format!("{letter}{last_write}"));
        let nodes = nodes.each_ref().map(String::as_str);
        world.add(&nodes).await?;
        let names: Vec<_> = nodes.into_iter().chain(strangers.iter().map(String::as_str)).collect();
        let (name, more) =
            (format!("job-{last_write}"), json!({"failureTolerate": "1", "concurrency": 2}));
        let written = world.proxy.next_requests(last_write, is_stored_state);
        let mut written = Box::pin(written);
        ensure!(futures::poll!(&mut written).is_pending());
        let job = world.upgrade(&name, &names, &[], more).await?;
        let has_ended = tokio::select! {
            () = written => false,
            ended = job.succeeds() => ended.map(|_| true)?,
        };
        world.restart(&[]).await?;

        assert_eq!(job.succeeds().await?["reason"], "2 of 102 nodes succeeded, 100 failed");
        for node in nodes {
            job.leaves(node, NEW).await?;
            assert_eq!(world.runner.installs_on(node), [NEW]);
        }
        assert_eq!(
            world.fleet.runs_of(job.uid()).len(),
            6,
            "a Pod ran twice after write {last_write}"
        );
        let record = world.record_of(job.uid()).await?.get().await?;
        assert_eq!(record["status"]["phase"], "Completed");
        let shown = world.plugin.json(&format!("status {name}")).await?;
        assert_eq!(shown["counts"]["successful"], 2);
        if has_ended {
            ensure!(last_write > 10, "the job took only {last_write} writes");
            break;
        }
    }
    Ok(())
}
