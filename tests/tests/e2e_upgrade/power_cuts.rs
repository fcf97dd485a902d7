//! Power cuts that lose every write that has not reached the disk.

use std::time::Duration;

use anyhow::Result;
use nodeward_testkit::real::RealNode;
use rand::RngExt;
use rand::seq::IndexedRandom;

use crate::attempt::{self, Attempt, Step};
use crate::host;
use crate::site::{self, Site};

#[derive(Debug)]
struct Cut {
    step: Step,
    /// How far into the step. `None` is just before it.
    after: Option<Duration>,
}

#[tokio::test]
async fn a_power_cut_leaves_one_whole_agent() -> Result<()> {
    let mut random = site::seeded()?;
    let mut cuts = Vec::new();
    for step in Step::ALL {
        let after = Some(Duration::from_millis(random.random_range(0..300)));
        cuts.extend([Cut { step, after: None }, Cut { step, after }]);
    }
    let count = if site::is_full_run() { cuts.len() } else { 3 };
    let cuts: Vec<_> = cuts.sample(&mut random, count).collect();
    let site = Site::start("upgrade-power-cuts", 3).await?;
    a_cut_loses_what_is_not_synced(&site.nodes()[0]).await?;
    attempt::on_any_node(&site, &cuts, async |node, cut| is_survived(&site, node, cut).await).await
}

/// Or the cuts that follow would prove nothing.
async fn a_cut_loses_what_is_not_synced(node: &RealNode) -> Result<()> {
    node.run(&[
        "sh",
        "-c",
        "echo kept > /opt/synced; sync /opt/synced /opt; echo lost > /opt/unsynced",
    ])
    .await?;
    node.cut_power().await?;
    node.boot().await?;
    assert_eq!(node.run(&["sh", "-c", "cat /opt/*synced"]).await?, "kept\n");
    Ok(())
}

async fn is_survived(site: &Site, node: &RealNode, cut: &Cut) -> Result<()> {
    let (attempt, mut steps) = Attempt::up_to(cut.step, site, node, "plain").await?;
    if let Some(after) = cut.after {
        steps.pass(cut.step.lines()[1]).await?;
        // This chooses a moment, and waits for nothing.
        tokio::time::sleep(after).await;
    }
    // Staging and the commit end in their own time, so only the journal can say which came first.
    let is_too_close = matches!(cut.step, Step::Staging | Step::Committing) && cut.after.is_some();
    node.cut_power().await?;
    drop(steps);
    node.boot().await?;

    let is_upgraded = if is_too_close {
        attempt.job.succeeds().await.is_ok()
    } else {
        cut.step.is_of_apply() || cut.step.is_after_commit()
    };
    let result = attempt.ends(is_upgraded).await?;
    if cut.step.is_of_apply() {
        assert_eq!(attempt.was_retried().await?, is_upgraded, "{cut:?}");
    }
    let causes = ["restarted", "the stand-in gives up"];
    assert!(
        is_upgraded || causes.iter().any(|cause| result.reason().contains(cause)),
        "{cut:?}: {:#}",
        result.0
    );
    host::is_left_at(&attempt.job, node, if is_upgraded { attempt.to } else { attempt.from })
        .await?;
    eprintln!("{cut:?}: {}", result.summary());
    Ok(())
}
