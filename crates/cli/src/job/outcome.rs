//! Whether a job that has ended did its work, for the exit status.

use std::fmt;

use anyhow::{Result, ensure};
use nodeward_api::{Counts, Phase};
use nodeward_core::text;
use nodeward_rollout::{Record, Tolerance};

/// The job completed, and too few of its nodes have the change.
#[derive(Debug)]
pub(crate) struct LeftBehind(String);

impl LeftBehind {
    pub(crate) const EXIT_STATUS: u8 = 3;
}

impl fmt::Display for LeftBehind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for LeftBehind {}

/// Reads a flag that gives a share of the nodes.
pub(super) fn share(text: &str) -> Result<Tolerance, String> {
    // Whoever means one node would get a job that never halts.
    if text.trim() == "1" {
        return Err("it is a share, not a count of nodes: for all of them, say 100%".to_owned());
    }
    text.parse()
}

/// The default tolerance only keeps a job going. One that the job sets is its author's word that
/// so many failures are fine.
pub(super) fn judge(name: &str, record: &Record, min_done: Option<Tolerance>) -> Result<()> {
    let Counts { total: all, succeeded: done, failed, .. } = record.status.counts;
    ensure!(record.status.phase == Phase::Completed, "{name} failed");
    let fields = record.fields().unwrap_or_default();
    let stated = fields.get("failureTolerate").and_then(|given| given.as_str());
    let accepts_failures = stated.is_some_and(|given| !given.trim().is_empty());
    let is_enough = match min_done {
        Some(least) => least.is_reached(done, all),
        None => done + if accepts_failures { failed } else { 0 } == all,
    };
    ensure!(
        is_enough,
        LeftBehind(format!(
            "{name} completed, but left {} of {} behind: `kubectl nodeward retry {name}` takes them \
             up, and --min-done says how many are enough",
            all - done,
            text::count(all, "node")
        ))
    );
    Ok(())
}
