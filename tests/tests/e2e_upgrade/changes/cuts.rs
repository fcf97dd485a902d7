//! A kill or a power cut at each step of each kind of change.

use std::cell::Cell;

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use nodeward_testkit::real::{Machine, RealNode};
use rand::seq::IndexedRandom;
use serde_json::{Value, json};

use super::{CONFIG, read};
use crate::host;
use crate::site::{self, Site};
use crate::steps::Steps;

const FILE: &str = "/etc/containerd/new/file";
/// The runner is held after each of these lines of its log, and before the next.
const UP_TO_THE_SWAP: [&str; 6] = [
    r#"{"name":"staging"}"#,
    "arming the guard",
    r#"{"name":"staged"}"#,
    r#"{"name":"backingUp"}"#,
    r#"{"name":"installing"}"#,
    LAST_BEFORE_THE_BOOT,
];
const LAST_BEFORE_THE_BOOT: &str = " installing /";
/// A boot ends the hold, so these are for the other kinds.
const AFTER_THE_SWAP: [&str; 3] =
    [r#"{"name":"probing"}"#, r#""name":"healthy""#, r#"{"name":"committed"}"#];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Keys,
    Files,
    /// With a file, so that there is something to undo.
    Reboot,
}

#[derive(Clone, Copy, Debug)]
struct Cut {
    kind: Kind,
    after: &'static str,
    loses_power: bool,
}

#[tokio::test]
async fn a_kill_or_a_power_cut_leaves_all_of_a_change_or_none() -> Result<()> {
    let mut random = site::seeded()?;
    let cuts = [Kind::Keys, Kind::Files, Kind::Reboot].map(|kind| {
        let lines =
            UP_TO_THE_SWAP.iter().chain(AFTER_THE_SWAP.iter().filter(|_| kind != Kind::Reboot));
        let lines: Vec<_> = lines.copied().collect();
        let count = if site::is_full_run() { lines.len() } else { 1 };
        let mut cuts = Vec::new();
        for loses_power in [false, true] {
            cuts.extend(lines.sample(&mut random, count).map(|&after| Cut {
                kind,
                after,
                loses_power,
            }));
        }
        cuts
    });
    let site = Site::for_changes("changes-cuts", &[Machine::default(); 3]).await?;
    let boots = <[Cell<u32>; 3]>::default();
    let on_node = async |((node, boots), cuts): ((&RealNode, &Cell<u32>), &Vec<Cut>)| {
        for (number, cut) in cuts.iter().enumerate() {
            is_survived(&site, (node, boots), number, *cut)
                .await
                .with_context(|| format!("{cut:?}"))?;
        }
        anyhow::Ok(())
    };
    let work = async {
        try_join_all(site.nodes().iter().zip(&boots).zip(&cuts).map(on_node)).await.map(drop)
    };
    site.with_firmware(&boots, work).await
}

async fn is_survived(
    site: &Site,
    (node, boots): (&RealNode, &Cell<u32>),
    number: usize,
    cut: Cut,
) -> Result<()> {
    let mark = (200 + number).to_string();
    let files = json!([{"path": FILE, "content": mark, "restart": ["containerd"]}]);
    let (path, spec) = match cut.kind {
        Kind::Keys => (CONFIG, json!({"config": {"maxPods": 200 + number}})),
        Kind::Files => (FILE, json!({"files": files})),
        Kind::Reboot => (FILE, json!({"files": files, "reboot": mark})),
    };
    node.wait_until_ready().await?;
    let (before, earlier_boots) = (read(node, path)?, boots.get());
    let mut steps = Steps::hold(node).await?;
    let release = site.release(&format!("{}-{number}", node.name()), Some(node), spec).await?;
    steps.pass(cut.after).await?;
    steps.reached().await?;
    // So that no retry hides how the first try has ended.
    release.edit(json!({"paused": true})).await?;
    if cut.loses_power {
        node.cut_power().await?;
        drop(steps);
        node.boot().await?;
    } else {
        for pid in node.run(&["pgrep", "--full", "^/[a-z/.]*nodeward-runner "]).await?.lines() {
            // One may have ended by itself.
            node.run(&["kill", "-KILL", pid]).await.ok();
        }
        steps.release()?;
    }
    let has_ended = |entry: &Value| {
        entry["attempt"] != 1 || entry["phase"] == "Succeeded" || entry["phase"] == "Failed"
    };
    let entry = release.entry_when(node.name(), has_ended).await?;
    let (has_succeeded, after) = (entry["phase"] == "Succeeded", read(node, path)?);
    eprintln!("{cut:?}: {} {}", entry["phase"], entry["reason"]["message"]);
    ensure!(has_succeeded || cut.loses_power, "{entry:#}");
    ensure!(
        if has_succeeded {
            after.as_ref().is_some_and(|it| it.contains(&mark))
        } else {
            after == before
        },
        "{after:?}: {entry:#}"
    );
    let planned = boots.get() - earlier_boots;
    // By then the journal asks for a boot, and the one after a power cut will do.
    let has_booted = cut.loses_power && cut.after == LAST_BEFORE_THE_BOOT;
    ensure!(
        planned == u32::from(has_succeeded && cut.kind == Kind::Reboot && !has_booted),
        "{planned} boots: {entry:#}"
    );
    host::steady_kubelet(node).await?;
    host::has_no_trace(node).await?;
    release.delete().await
}
