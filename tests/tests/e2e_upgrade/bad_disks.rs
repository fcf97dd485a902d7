//! A disk that fills up or turns read-only in the middle of an upgrade.

use std::time::Duration;

use anyhow::{Result, ensure};
use nodeward_runner::RECOVERY_COMMAND;
use nodeward_runner::transaction::GUARD_UNIT;
use nodeward_testkit::real::RealNode;
use nodeward_testkit::{eventually, eventually_within};
use rand::seq::IndexedRandom;
use serde_json::Value;

use crate::attempt::{self, Attempt, Step};
use crate::host;
use crate::site::{self, Site};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Fault {
    /// With `/usr/bin`, `/etc` and our own state. Pods still start.
    ReadOnlyRoot,
    Full,
    /// Nothing at all can be written until the next boot.
    DiskError,
}

#[tokio::test]
async fn a_bad_disk_leaves_a_steady_agent_and_is_named() -> Result<()> {
    let mut cases = vec![(Fault::ReadOnlyRoot, Step::Probing)];
    if site::is_full_run() {
        let faults = [Fault::ReadOnlyRoot, Fault::Full, Fault::DiskError];
        cases = faults.iter().flat_map(|&fault| Step::ALL.map(|step| (fault, step))).collect();
    } else {
        cases.extend(
            Step::ALL[3..6].sample(&mut site::seeded()?, 1).map(|&step| (Fault::Full, step)),
        );
    }
    let site = Site::start("upgrade-bad-disks", cases.len().min(4)).await?;
    // With no room for a Settle's Pod, this is how long the node waits.
    site.apply(&host::plain_profile("impatient", "90s")).await?;
    let run =
        async |node: &RealNode, &(fault, step): &_| is_survived(&site, node, fault, step).await;
    attempt::on_any_node(&site, &cases, run).await
}

async fn is_survived(site: &Site, node: &RealNode, fault: Fault, step: Step) -> Result<()> {
    // The swap itself takes little room. Whether the runner's ballast and what the kubelet frees
    // are then enough for a Settle is a matter of timing.
    let may_commit = fault == Fault::Full && (Step::Swapping..=Step::Committing).contains(&step);
    let may_go_unconfirmed = may_commit || step == Step::Committing;
    let profile = if may_go_unconfirmed { "impatient" } else { "plain" };
    let (attempt, steps) = Attempt::up_to(step, site, node, profile).await?;
    let transaction = &attempt.transaction;
    if may_go_unconfirmed {
        // The swap goes on. A second try waits, or it would race the mending of the disk.
        attempt.job.annotate("paused", "true").await?;
    }
    match fault {
        Fault::ReadOnlyRoot => node.set_root_writable(false).await?,
        Fault::Full => node.exhaust_disk()?,
        Fault::DiskError => node.fail_disk()?,
    }
    steps.release()?;
    let has_rebooted = finds_its_own_way(transaction, node).await?;
    let committed = format!(r#"{transaction}: ended, {{"result":"committed"}}"#);
    let is_upgraded = step.is_after_commit() || may_commit && host::log(node)?.contains(&committed);
    let version = if is_upgraded { attempt.to } else { attempt.from };
    ensure!(host::steady_kubelet(node).await? == version, "it does not run {version}");

    let is_swapped = !is_upgraded && (Step::Probing..Step::Reviving).contains(&step);
    let needs_attention = fault == Fault::ReadOnlyRoot && is_swapped;
    if needs_attention {
        attempt.job.says(node.name(), RECOVERY_COMMAND).await?;
        node.object().wait_until("it says what to run", says_what_to_run).await?;
    }
    let unconfirmed = format!(r#"{transaction}: ended, {{"interruption":"unconfirmed""#);
    let ending = host::log(node)?.lines().find(|it| it.contains(&unconfirmed)).map(str::to_owned);
    mend(node, fault, has_rebooted).await?;
    if may_go_unconfirmed {
        attempt.job.annotate("paused", "false").await?;
    }
    let ending = ending.filter(|_| fault == Fault::Full);
    if let Some(ending) = &ending {
        ensure!(ending.contains(full_disk_cause(ending)), "{ending}");
    }
    if ending.is_some() || fault == Fault::DiskError && step.is_of_apply() {
        let result = attempt.ends(true).await?;
        ensure!(attempt.was_retried().await?, "its first try has succeeded");
        eprintln!("{fault:?} at {step:?}, tried again: {}", result.summary());
        return host::is_left_at(&attempt.job, node, attempt.to).await.map(drop);
    }
    let result = attempt.ends(is_upgraded).await?;
    let cause = match fault {
        _ if is_upgraded => "",
        // The disk has made no difference to a rollback that had begun.
        _ if step > Step::StoppingAgain && !needs_attention => "the stand-in gives up",
        Fault::DiskError => "disk error",
        Fault::ReadOnlyRoot => "Read-only file system",
        Fault::Full => full_disk_cause(result.reason()),
    };
    ensure!(result.reason().contains(cause), "{:#}", result.0);
    if needs_attention {
        let is_unclaimed =
            |node: &Value| !node["metadata"]["annotations"].to_string().contains("nodeward");
        node.object().wait_until("it is unclaimed", is_unclaimed).await?;
        host::has_no_trace(node).await?;
        ensure!(host::steady_kubelet(node).await? == version, "it no longer runs {version}");
    } else {
        // This also clears what an earlier case has said on the Node.
        host::is_left_at(&attempt.job, node, version).await?;
    }
    eprintln!("{fault:?} at {step:?}: {}", result.summary());
    Ok(())
}

/// What the kubelet has freed may be enough for the guard, and not for a Pod.
fn full_disk_cause(reason: &str) -> &'static str {
    if reason.contains("has only") { "MiB free" } else { "No space left on device" }
}

/// Waits until the node has ended the upgrade with no help, and says whether that took a reboot.
async fn finds_its_own_way(transaction: &str, node: &RealNode) -> Result<bool> {
    let mut has_rebooted = false;
    let endings = [&format!("{transaction}: ended"), "files could not be written back"];
    let has_ended = async || {
        if node.has_shut_down() {
            assert!(!std::mem::replace(&mut has_rebooted, true), "it reboots a second time");
            node.kill();
            node.boot().await?;
        }
        let log = host::log(node)?;
        ensure!(endings.iter().any(|ending| log.contains(ending)), "{log}");
        Ok(())
    };
    eventually_within(Duration::from_secs(300), "the node has decided", has_ended).await?;
    Ok(has_rebooted)
}

fn says_what_to_run(node: &Value) -> bool {
    node["status"]["conditions"].as_array().into_iter().flatten().any(|condition| {
        condition["type"] == "NodewardNeedsAttention"
            && condition["message"].as_str().is_some_and(|text| text.contains(RECOVERY_COMMAND))
    })
}

/// What a person would do.
async fn mend(node: &RealNode, fault: Fault, has_rebooted: bool) -> Result<()> {
    match fault {
        Fault::ReadOnlyRoot => node.set_root_writable(true).await?,
        Fault::Full => return node.free_disk(),
        Fault::DiskError if has_rebooted => return Ok(()),
        Fault::DiskError => {
            node.kill();
            return node.boot().await;
        }
    }
    eventually("the guard is restarted, if there is one", async || {
        if node.path(&format!("/etc/systemd/system/{GUARD_UNIT}"))?.exists() {
            node.run(&["systemctl", "restart", GUARD_UNIT]).await?;
        }
        Ok(())
    })
    .await
}
