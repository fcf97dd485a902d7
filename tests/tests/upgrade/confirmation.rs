//! `requireConfirmation`.

use std::time::Duration;

use anyhow::{Context, Result};
use nodeward_testkit::eventually;
use serde_json::json;

use crate::world::{NEW, OLD, World};

const WAITING: &str = "InProgress Check WaitingConfirmation";
const UPGRADED: &str = "Successful v1.33.4>v1.34.3 Check WaitingConfirmation BackUp Upgrade";

#[tokio::test]
async fn checked_nodes_wait_without_a_slot_or_a_timeout() -> Result<()> {
    let mut world = World::start(&[]).await?;
    let nodes = ["a", "b", "c", "d", "e"];
    world.add(&nodes).await?;
    let job = world.job("asking", &nodes, &[], json!({"requireConfirmation": true})).await?;
    for node in nodes {
        job.says(node, "kubectl nodeward confirm asking")
            .await?
            .assert(WAITING, &["nodeward.dev/confirmed"]);
        job.leaves(node, OLD).await?;
    }

    // Only time can show that none runs out.
    job.patch(&json!({"spec": {"timeoutSeconds": 1}})).await?;
    tokio::time::sleep(Duration::from_secs(3)).await;
    world.restart().await?;
    job.patch(&json!({"spec": {"timeoutSeconds": 300}})).await?;
    assert!(world.runner.installs().is_empty());

    for (confirmed, installed) in
        [("c", &["c"][..]), ("c, a\nd,typo", &["c", "a", "d"]), ("*", &["c", "a", "d", "b", "e"])]
    {
        job.node("e").await?.assert(WAITING, &[]);
        job.annotate("confirmed", confirmed).await?;
        for node in installed {
            job.leaves(node, NEW).await?;
            let result = eventually("the job shows its result", async || {
                Some(job.node(node).await?).filter(|it| it.summary() == UPGRADED).context("not yet")
            })
            .await?;
            assert!(!result.reason().contains("confirm"), "{result:?}");
        }
        assert_eq!(world.installs_of(&job), installed);
    }
    job.succeeds().await.map(drop)
}
