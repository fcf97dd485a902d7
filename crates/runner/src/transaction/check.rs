//! Check: find every reason against a change that can be found without touching the agent.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::change::{self, Change, Content, Daemon, Draft, Version};
use super::commands::log_failure;
use super::lock::Locked;
use super::plan::{self, Plan, Replacement};
use super::rehearsal::{self, Start};
use super::{STATE_FOLDER, config, files, guard_unit, health, space, veto};
use crate::host::{Host, Payload};
use crate::{Check, Checked, Failure, Report, Step};

const LONGEST_NOTE: usize = 900;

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
        let checked = Checked { reboots: open.plan.reboots, ..Checked::default() };
        return (open.plan.id == id).then_some(Report::Checked(checked));
    }
    if let Some(veto) = veto::find(host, Step::Check) {
        return Some(Report::Unchanged(veto));
    }
    let report = match admit(host, journal, id, check, payload) {
        Ok(checked) => Report::Checked(checked),
        Err(error) => {
            let other = |error| Failure::new(Step::Check, &format!("{error:#}"));
            Report::Unchanged(error.downcast().unwrap_or_else(other))
        }
    };
    host.log(&format!("{id}: checked {}, {}", check.version, report.encode()));
    Some(report)
}

/// Records the plan of a check that passes.
fn admit(
    host: &dyn Host,
    journal: &mut Locked,
    id: &str,
    check: &Check,
    image: &dyn Payload,
) -> Result<Checked> {
    if let Some(stuck) = journal.open.as_ref().filter(|open| !open.rollback.pending.is_empty()) {
        bail!("an earlier rollback has yet to put its files back: {}", stuck.rollback.obstacle);
    }
    let now = host.now();
    journal.checked.retain(|plan| plan.id != id && plan.is_live(&now));
    journal.save()?;

    check.profile.validate()?;
    host.check_resources(&check.resources)?;
    let (pid, process) = &config::running_agent(host, &check.profile)?;
    let profile = &config::locate(host, &check.profile, process)?;
    let executable = &config::executable(host, profile, process)?;
    let daemon = &Daemon { host, profile, process, executable };
    let running = Version::running(daemon)?;
    let is_at_version =
        crate::Version::parse(&check.version).is_some_and(|it| it.is_met_by(&running));
    let keeps_version = check.version.is_empty() || is_at_version;
    let version = (!keeps_version).then(|| Version::new(daemon, check, image)).transpose()?;
    let settings = check.settings.as_ref().map(|it| journal.ledger.look_up(it)).transpose()?;
    let mut changes = change::of_settings(settings.as_ref(), version.is_some());
    changes.splice(..0, version.iter().map(|version| Box::new(version) as Box<dyn Change>));
    let mut draft = Draft::make(daemon, &journal.ledger, &changes, settings.as_ref())?;

    let release = settings.as_ref().filter(|it| !it.is_job);
    let applied = release.and_then(|it| journal.ledger.applied(&it.owner)).cloned();
    let is_current = draft.is_empty();
    if is_current {
        draft.keep_originals(host, &journal.ledger)?;
        journal.ledger = draft.ledger;
    } else {
        let payload = version.as_ref().map_or(image, Version::payload);
        let tried = examine(daemon, *pid, check, &changes, payload, &mut draft);
        remove_trials(host, &draft)?;
        let mut tried = tried?.into_iter();
        journal.checked.push(Plan {
            id: id.to_owned(),
            profile: profile.clone(),
            executable: executable.clone(),
            agent: tried.next(),
            others: tried.collect(),
            checked_at: host.now(),
            valid_for: Duration::from_secs(check.valid_seconds),
            from: if running.is_empty() { check.from.clone() } else { running.clone() },
            allow_unproven_config: check.allow_unproven_config,
            backup: version.as_ref().and_then(Version::backup),
            settings: settings.clone(),
            reboots: draft.reboots,
            keeps_agent: false,
            edits: Vec::new(),
            units: Vec::new(),
        });
    }
    journal.save()?;
    let mut note = draft.notes.join("; ");
    note.truncate(note.floor_char_boundary(LONGEST_NOTE));
    Ok(Checked { note, is_current, reboots: draft.reboots, running, settings: applied })
}

/// Tries all that can be tried, and gives the files of the payload.
fn examine(
    daemon: &Daemon,
    pid: u32,
    check: &Check,
    changes: &[Box<dyn Change + '_>],
    payload: &dyn Payload,
    draft: &mut Draft,
) -> Result<Vec<Replacement>> {
    let &Daemon { host, profile, process, executable } = daemon;
    let starts_agent = draft.reboots || draft.restarts.contains(&profile.unit);
    guard_unit::runner_path(executable)?;
    guard_unit::unit_folder(host, executable)?;
    health::probe(host, &profile.health)
        .context("the present agent fails the profile's health probe, so a new one would too")?;
    for entry in profile.backup.iter().filter(|entry| starts_agent && !entry.optional) {
        ensure!(
            !files::matching(host, &entry.path)?.is_empty(),
            "there is no file {} to back up; name the right one in an UpgradeProfile",
            entry.path
        );
    }
    // A check that was killed has left them.
    remove_trials(host, draft)?;
    let sizes =
        draft.writes.iter().map(|write| (write.target.as_path(), write.size(host, payload)));
    space::ensure_room(host, profile, &sizes.collect::<Vec<_>>(), check.allow_low_disk)?;

    let (mut tried, mut edited, mut program) = (Vec::new(), Vec::new(), executable.to_owned());
    for (index, write) in draft.writes.iter().enumerate() {
        let target = write.target.clone();
        if let Content::Payload(source) = &write.content {
            let copy = files::beside(&target, "trial");
            let sha256 = plan::extract(host, payload, source, &copy, &target)?;
            if target == executable {
                program = copy;
            }
            let existed = files::exists(host, &target);
            tried.push(Replacement {
                source: source.clone(),
                target,
                sha256,
                existed,
                is_removal: false,
            });
        } else {
            let copy = trials().join(index.to_string());
            edited.push((target, write.stage(host, &copy)?.then_some(copy)));
        }
    }
    changes.iter().try_for_each(|change| change.try_program(daemon, &program, draft))?;
    if starts_agent {
        let new = Start { program: &program, changed: edited };
        let (note, output) = rehearsal::run(daemon, pid, &new, check.allow_unproven_config)?;
        changes.iter().try_for_each(|change| change.read_rehearsal(daemon, &output))?;
        draft.notes.extend(note);
        // After the rehearsal, whose message says more.
        if !check.allow_unproven_config {
            config::ensure_proven(host, profile, process)?;
        }
    }
    Ok(tried)
}

fn trials() -> PathBuf {
    Path::new(STATE_FOLDER).join("trial")
}

/// A check that nothing follows leaves nothing behind.
fn remove_trials(host: &dyn Host, draft: &Draft) -> Result<()> {
    let copies = draft.writes.iter().map(|write| files::beside(&write.target, "trial"));
    copies.chain([trials()]).try_for_each(|path| files::remove(host, &path))
}
