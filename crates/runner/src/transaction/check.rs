//! Check: find every reason not to upgrade that can be found without touching the agent.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::backup::{Backup, Copies};
use super::commands::{self, log_failure};
use super::lock::Locked;
use super::output::last_lines;
use super::plan::{self, Plan, Replacement};
use super::rehearsal::{self, Agents};
use super::{config, files, guard_unit, health, space, systemd, veto};
use crate::host::{Command, Host, Payload, Process};
use crate::{Check, Failure, Interruption, PayloadFile, Profile, Report, Step, Version};

const TRIAL_LIMIT: Duration = Duration::from_secs(60);
const LONGEST_NOTE: usize = 400;

pub(super) fn advance(
    host: &dyn Host,
    journal: &mut Locked,
    id: &str,
    check: &Check,
    payload: &dyn Payload,
) -> Option<Report> {
    log_failure(host, guard_unit::clean_up(host, journal));
    if let Some(report) = journal.outcome_of(id) {
        return Some(report);
    }
    // Until another upgrade has ended, there is no telling which agent this one would replace.
    if let Some(open) = journal.at_work() {
        return (open.plan.id == id).then(|| Report::Checked { note: String::new() });
    }
    if let Some(veto) = veto::find(host, Step::Check) {
        return Some(Report::Unchanged(veto));
    }
    let report = match admit(host, journal, id, check, payload) {
        Ok(note) => Report::Checked { note: note[..note.floor_char_boundary(LONGEST_NOTE)].into() },
        Err(error) => {
            let other = |error| Failure::new(Step::Check, &format!("{error:#}"));
            Report::Unchanged(error.downcast().unwrap_or_else(other))
        }
    };
    host.log(&format!("{id}: checked {}, {}", check.version, report.encode()));
    Some(report)
}

/// Records the plan of a check that passes, and gives its note.
fn admit(
    host: &dyn Host,
    journal: &mut Locked,
    id: &str,
    check: &Check,
    payload: &dyn Payload,
) -> Result<String> {
    if let Some(stuck) = journal.open.as_ref().filter(|open| !open.rollback.pending.is_empty()) {
        bail!("an earlier rollback has yet to put its files back: {}", stuck.rollback.obstacle);
    }
    let now = host.now();
    journal.checked.retain(|plan| plan.id != id && plan.is_live(&now));
    journal.save()?;
    let (plan, note) = examine(host, id, check, payload)?;
    journal.checked.push(plan);
    journal.save()?;
    Ok(note)
}

fn examine(
    host: &dyn Host,
    id: &str,
    check: &Check,
    payload: &dyn Payload,
) -> Result<(Plan, String)> {
    check.profile.validate()?;
    host.check_resources(&check.resources)?;
    let (pid, process) = config::running_agent(host, &check.profile)?;
    let profile = config::locate(host, &check.profile, &process)?;
    let agent = executable(host, &profile, &process)?;
    guard_unit::runner_path(&agent)?;
    guard_unit::unit_folder(host, &agent)?;
    health::probe(host, &profile.health)
        .context("the present agent fails the profile's health probe, so a new one would too")?;
    for entry in profile.backup.iter().filter(|entry| !entry.optional) {
        ensure!(
            !files::matching(host, &entry.path)?.is_empty(),
            "there is no file {} to back up; name the right one in an UpgradeProfile",
            entry.path
        );
    }
    let backup = check.from_backup.then(|| backup_for(host, check, &agent)).transpose()?;
    let copies = backup.as_ref().map(|it| copies_in(host, it, &profile, &agent)).transpose()?;
    let payload = copies.as_ref().map_or(payload, |copies| copies);
    // A backup lacks the files that came with a later version.
    let is_installed = |file: &PayloadFile| {
        !file.optional && backup.is_none() || payload.entry(&file.from).is_some()
    };
    let targets = targets(host, &profile, &agent, is_installed)?;
    let mut installs = Vec::new();
    for (source, target) in &targets {
        // A check that was killed has left it.
        files::remove(host, &files::beside(target, "trial"))?;
        installs.push((target.as_path(), payload.entry(source).map_or(0, |entry| entry.size)));
    }
    space::ensure_room(host, &profile, &installs, check.allow_low_disk)?;

    // The copies go at once: a check that nothing follows leaves nothing behind.
    let (mut tried, mut note) = (Vec::new(), String::new());
    for (source, target) in targets {
        let copy = files::beside(&target, "trial");
        let sha256 = plan::extract(host, payload, &source, &copy, &target).and_then(|sha256| {
            if target == agent {
                trial_run(host, check, &copy, &target)?;
                let agents = Agents { new: &copy, running: &agent, pid };
                note = rehearsal::run(host, &profile, &agents, check.allow_unproven_config)?;
            }
            Ok(sha256)
        });
        files::remove(host, &copy)?;
        let existed = files::exists(host, &target);
        tried.push(Replacement { source, target, sha256: sha256?, existed });
    }
    // After the rehearsal, whose message says more.
    if !check.allow_unproven_config {
        config::ensure_proven(host, &profile, &process)?;
    }
    let plan = Plan {
        id: id.to_owned(),
        profile,
        agent: tried.remove(0),
        others: tried,
        checked_at: host.now(),
        valid_for: Duration::from_secs(check.valid_seconds),
        from: check.from.clone(),
        allow_unproven_config: check.allow_unproven_config,
        backup: backup.map(|backup| backup.manifest.transaction),
    };
    Ok((plan, note))
}

fn version_of(check: &Check) -> Result<Version> {
    Version::parse(&check.version).context("the version is malformed")
}

fn backup_for(host: &dyn Host, check: &Check, agent: &Path) -> Result<Backup> {
    let lack = format!("the node has no backup of {}", check.version);
    Backup::of_version(host, &version_of(check)?, agent)
        .ok_or_else(|| anyhow!(Failure::interrupted(Step::Check, Interruption::NoBackup, &lack)))
}

fn copies_in<'a>(
    host: &'a dyn Host,
    backup: &Backup,
    profile: &Profile,
    agent: &Path,
) -> Result<Copies<'a>> {
    let exists = |file: &PayloadFile| files::exists(host, Path::new(&file.to));
    backup.as_payload(host, targets(host, profile, agent, exists)?)
}

/// The executable that the unit really runs, wherever it was installed.
fn executable(
    host: &dyn Host,
    Profile { unit, agent, .. }: &Profile,
    process: &Process,
) -> Result<PathBuf> {
    let running = &process.executable;
    ensure!(
        files::exists(host, running),
        "{unit} runs {}, which is no longer on the disk to go back to; restart the unit first",
        running.display()
    );
    // A unit may start the agent through a link to a file of another name, or through a wrapper.
    let started = systemd::started_program(host, unit)?;
    let link = started.filter(|path| host.resolve(path).is_ok_and(|path| path == *running));
    let name = Path::new(agent).file_name();
    if running.file_name() != name && link.as_deref().and_then(Path::file_name) != name {
        let name = name.unwrap_or_default().display();
        bail!("the main process of {unit} is {}, which is not {name}", running.display());
    }
    Ok(running.clone())
}

/// Each file to install, in the payload and on the host. The agent is the first.
fn targets(
    host: &dyn Host,
    profile: &Profile,
    agent: &Path,
    is_installed: impl Fn(&PayloadFile) -> bool,
) -> Result<Vec<(String, PathBuf)>> {
    let mut targets = vec![(profile.agent.clone(), agent.to_owned())];
    for file in &profile.files {
        if is_installed(file) {
            let target = resolve(host, Path::new(&file.to))?;
            let repeated = targets.iter().any(|(_, earlier)| *earlier == target);
            ensure!(!repeated, "the profile installs {} twice", target.display());
            targets.push((file.from.clone(), target));
        }
    }
    Ok(targets)
}

/// Follows symbolic links, so that the file is replaced and the links stay.
fn resolve(host: &dyn Host, target: &Path) -> Result<PathBuf> {
    if let Ok(entry) = host.entry(target) {
        ensure!(entry.is_file, "{} is not a regular file", target.display());
        return Ok(host.resolve(target)?);
    }
    let folder = host.resolve(files::folder_of(target));
    let folder = folder.with_context(|| format!("finding the folder of {}", target.display()))?;
    Ok(folder.join(target.file_name().unwrap_or_default()))
}

fn trial_run(host: &dyn Host, check: &Check, copy: &Path, target: &Path) -> Result<()> {
    let trial = &check.profile.trial;
    let args: Vec<_> = trial.args.iter().map(String::as_str).collect();
    let output =
        commands::succeed(host, &Command { program: copy, name: target, args: &args }, TRIAL_LIMIT)
            .context("the new agent cannot run on this machine: its trial run")?;
    let wanted = version_of(check)?;
    let mut words = output.split(|c: char| !c.is_ascii_alphanumeric() && !".-+".contains(c));
    ensure!(
        !trial.prints_version || words.any(|word| wanted.is_met_by(word)),
        "the payload does not hold {}; its trial run printed:\n{}",
        check.version,
        last_lines(&output)
    );
    Ok(())
}
