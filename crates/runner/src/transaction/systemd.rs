//! What an upgrade asks of systemd.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use jiff::Timestamp;

use super::commands::{self, log_failure};
use super::output::last_lines;
use super::plan::Plan;
use crate::Profile;
use crate::host::Host;

/// Longer than systemd waits for a service to stop before it kills it.
const SYSTEMCTL_LIMIT: Duration = Duration::from_secs(180);
const JOURNAL_LIMIT: Duration = Duration::from_secs(10);
/// The units that systemd stops together with another.
const STOPPED_WITH: &str = "RequiredBy,RequisiteOf,BoundBy,ConsistsOf,PropagatesStopTo";

pub(super) fn systemctl(host: &dyn Host, args: &[&str]) -> Result<()> {
    ask(host, args).map(drop)
}

fn ask(host: &dyn Host, args: &[&str]) -> Result<String> {
    commands::run(host, "systemctl", args, SYSTEMCTL_LIMIT)
        .with_context(|| format!("systemctl {}", args.join(" ")))
}

/// The words of the values of these properties, whose names have commas between.
fn properties(host: &dyn Host, unit: &str, names: &str) -> Result<Vec<String>> {
    let lines = ask(host, &["show", "--property", names, "--", unit])?;
    let values = lines.lines().filter_map(|line| line.split_once('='));
    let values = values.filter(|(name, _)| names.split(',').any(|asked| asked == *name));
    Ok(values.flat_map(|(_, value)| value.split_whitespace()).map(str::to_owned).collect())
}

pub(super) fn main_pid(host: &dyn Host, unit: &str) -> Result<Option<u32>> {
    let words = properties(host, unit, "MainPID")?;
    Ok(words.first().and_then(|pid| pid.parse().ok()).filter(|pid| *pid != 0))
}

pub(super) fn is_active(host: &dyn Host, unit: &str) -> bool {
    properties(host, unit, "ActiveState").is_ok_and(|words| words == ["active"])
}

pub(super) fn kill_mode(host: &dyn Host, unit: &str) -> Result<String> {
    Ok(properties(host, unit, "KillMode")?.concat())
}

/// The link to what a process runs, which opens even when that file has been replaced.
pub(super) fn executable_of(pid: u32) -> PathBuf {
    format!("/proc/{pid}/exe").into()
}

/// The program that `ExecStart` names, if systemd has the unit.
pub(super) fn started_program(host: &dyn Host, unit: &str) -> Result<Option<PathBuf>> {
    let words = properties(host, unit, "ExecStart")?;
    Ok(words.iter().find_map(|word| word.strip_prefix("path=")).map(PathBuf::from))
}

/// The unit's file, its drop-ins and its files of variables.
pub(super) fn files_of(host: &dyn Host, unit: &str) -> Result<Vec<PathBuf>> {
    let words = properties(host, unit, "FragmentPath,DropInPaths,EnvironmentFiles")?;
    Ok(words.into_iter().map(PathBuf::from).filter(|path| path.is_absolute()).collect())
}

/// The active units that would stop with these. systemd does not start them again with them.
pub(super) fn dependents(host: &dyn Host, units: Vec<String>) -> Result<Vec<String>> {
    let (mut seen, mut next) = (BTreeSet::from_iter(units.clone()), units);
    let mut active = Vec::new();
    while let Some(unit) = next.pop() {
        for name in properties(host, &unit, STOPPED_WITH)? {
            // systemd quotes a name that holds an escape.
            let name = name.trim_matches('"').replace(r"\\", r"\");
            if seen.insert(name.clone()) && properties(host, &name, "ActiveState")? == ["active"] {
                active.push(name.clone());
                next.push(name);
            }
        }
    }
    Ok(active)
}

/// Has `unit` started by `verb`, even if systemd has given it up for failing too often.
pub(super) fn revive(host: &dyn Host, verb: &str, unit: &str) -> Result<()> {
    forget_failures(host, unit);
    systemctl(host, &[verb, "--no-block", "--", unit])
}

/// A shutdown that is under way already counts, since a second request fails then.
pub(super) fn reboot(host: &dyn Host) -> Result<()> {
    systemctl(host, &["reboot"]).or_else(|error| {
        let is_stopping = ask(host, &["show", "--property", "SystemState"])
            .map_or(true, |state| state.contains("stopping"));
        if is_stopping { Ok(()) } else { Err(error) }
    })
}

pub(super) fn start_all(host: &dyn Host, units: &[String]) {
    for unit in units {
        log_failure(host, revive(host, "start", unit));
    }
}

/// Waits until systemd has started the agent afresh.
pub(super) fn restart_agent(host: &dyn Host, profile: &Profile) -> Result<()> {
    await_start(host, "restart", &profile.unit, profile)
}

/// Waits until `verb` has started the unit, for as long as the profile gives its own.
pub(super) fn await_start(
    host: &dyn Host,
    verb: &str,
    unit: &str,
    profile: &Profile,
) -> Result<()> {
    forget_failures(host, unit);
    let limit = profile.health.start_within.unsigned_abs();
    commands::run(host, "systemctl", &[verb, "--", unit], limit).map(drop)
}

fn forget_failures(host: &dyn Host, unit: &str) {
    // This fails for a unit that is not loaded, which has no failure to forget.
    let _ = systemctl(host, &["reset-failed", "--", unit]);
}

pub(super) fn is_in_its_folders(path: &Path) -> bool {
    path.iter().any(|part| part == "systemd")
}

/// Only if the plan can have changed a unit. Under the systemd cgroup driver, a reload takes GPUs
/// and other devices away from running containers.
pub(super) fn reload_if_needed(host: &dyn Host, plan: &Plan) -> Result<()> {
    let Profile { unit, hooks, .. } = &plan.profile;
    let has_hooks = !hooks.before_stop.is_empty() || !hooks.before_start.is_empty();
    if plan.others.iter().chain(&plan.edits).any(|file| is_in_its_folders(&file.target))
        || has_hooks && properties(host, unit, "NeedDaemonReload")? == ["yes"]
    {
        systemctl(host, &["daemon-reload"])?;
    }
    Ok(())
}

/// What `unit` wrote last, as a suffix for a reason.
pub(super) fn last_words(host: &dyn Host, unit: &str, since: Option<Timestamp>) -> String {
    // An agent's very last line may still be on its way. Without it, the rest is still of use.
    let _ = commands::run(host, "journalctl", &["--sync"], JOURNAL_LIMIT);
    // Forwards, some versions would give the first lines after `--since`. A stack can be long.
    let flags = ["--quiet", "--no-pager", "--output=cat", "--lines=4000", "--reverse"];
    let mut args = Vec::from(flags.map(str::to_owned));
    args.extend(since.map(|since| since.strftime("--since=@%s%.6f").to_string()));
    args.push(format!("_SYSTEMD_UNIT={unit}"));
    match commands::run(host, "journalctl", &args, JOURNAL_LIMIT) {
        Ok(log) if !log.trim().is_empty() => {
            let log = log.lines().rev().collect::<Vec<_>>().join("\n");
            format!("; the log of {unit} ends:\n{}", last_lines(&log))
        }
        _ => format!("; the journal holds no new log of {unit}"),
    }
}
