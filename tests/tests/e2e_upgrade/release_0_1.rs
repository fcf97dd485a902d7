//! Nodes that the launcher and the runner of release 0.1 have left in the middle of an upgrade.

mod helm_upgrade;

use std::fs;

use anyhow::Result;
use nodeward_testkit::Tool;
use nodeward_testkit::real::{Machine, RealNode};
use serde_json::Value;

use crate::host::{self, Gate};
use crate::site::Site;
use crate::{NEW, OLD, ROLLED_BACK, UPGRADED, payload};

#[tokio::test]
#[ignore = "only in a full run"]
async fn what_release_0_1_began_is_settled() -> Result<()> {
    let site = Site::without_controller("upgrade-release-0.1", &[Machine::default(); 3]).await?;
    site.start_controller_of("RELEASE_0_1").await?;
    let good = payload::push(site.registry(), "good", payload::real(Tool::Kubelet).await?).await?;
    let mut jobs = Vec::new();
    for node in site.nodes() {
        Gate::SWAPPED.close(node)?;
        jobs.push(site.job(node.name(), node, &good, "quick").await?);
    }
    for node in site.nodes() {
        Gate::SWAPPED.reached(node).await?;
        assert_eq!(journal_format(node)?, 1);
    }
    site.kill_controller();
    let [kept, withdrawn, cut] = [0, 1, 2].map(|index| (&site.nodes()[index], &jobs[index]));
    for (node, job) in [kept, withdrawn] {
        Gate::SWAPPED.open(node)?;
        job.pod("apply", "Succeeded").await?;
    }
    // With its Apply gone too, the new runner must undo what the old one did.
    withdrawn.1.pod("apply", "Succeeded").await?.delete_now().await?;
    withdrawn.1.delete().await?;
    cut.0.cut_power().await?;
    site.start_controller()?;
    cut.0.boot().await?;

    kept.1.succeeds().await?;
    kept.1.node(kept.0.name()).await?.assert(UPGRADED, &[]);
    withdrawn.0.object().wait_for_event("UpgradeRolledBack").await?;
    cut.1.fails().await?;
    cut.1.node(cut.0.name()).await?.assert(ROLLED_BACK, &["the node restarted"]);
    for ((node, job), version) in [(kept, NEW), (withdrawn, OLD), (cut, OLD)] {
        host::is_left_at(job, node, version).await?;
        assert_eq!(host::steady_kubelet(node).await?, version);
    }
    assert_eq!([journal_format(kept.0)?, journal_format(withdrawn.0)?], [2, 2]);
    Ok(())
}

fn journal_format(node: &RealNode) -> Result<Value> {
    let journal = fs::read(node.path("/var/lib/nodeward/journal.json")?)?;
    Ok(serde_json::from_slice::<Value>(&journal)?["format"].take())
}
