//! The guard's systemd unit, which exists only while a transaction is open.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::commands::log_failure;
use super::journal::{FORMAT, Phase};
use super::lock::{Locked, Place};
use super::plan::Plan;
use super::{GUARD_UNIT, STATE_FOLDER, backup, files, systemd};
use crate::host::{Attributes, Host};
use crate::{Failure, Report, Step};

/// Where systemd looks for units, in its order.
const UNIT_FOLDERS: [&str; 3] =
    ["/etc/systemd/system", "/usr/local/lib/systemd/system", "/usr/lib/systemd/system"];
const MIND_EVERY: Duration = Duration::from_secs(10);
const START_WITHIN: Duration = Duration::from_secs(60);

/// The link that `systemctl enable` would make, and would not sync.
fn boot_link(unit_folder: &Path) -> PathBuf {
    unit_folder.join("multi-user.target.wants").join(GUARD_UNIT)
}

/// A folder in which the unit outlasts a power cut, as the swap does.
pub(super) fn unit_folder(host: &dyn Host, agent: &Path) -> Result<&'static Path> {
    let must_last = !host.is_volatile(files::folder_of(agent));
    ensure!(
        !must_last || !host.is_volatile(Path::new(STATE_FOLDER)),
        "{STATE_FOLDER} does not outlast a boot, so nothing could roll back after a power cut"
    );
    let fitness = |folder: &Path| {
        let existing = files::nearest(host, folder);
        ensure!(!(must_last && host.is_volatile(existing)), "{} is volatile", folder.display());
        files::try_writing(host, existing)
    };
    let mut faults = Vec::new();
    for folder in UNIT_FOLDERS.map(Path::new) {
        match fitness(folder) {
            Ok(()) => return Ok(folder),
            Err(fault) => faults.push(format!("{fault:#}")),
        }
    }
    bail!(
        "no folder for units is writable and outlasts a boot, so nothing could roll back after a \
         power cut: {}",
        faults.join("; ")
    )
}

/// The runner's copy lies beside the agent, where neither `noexec` nor SELinux forbids a service.
pub(super) fn runner_path(agent: &Path) -> Result<PathBuf> {
    let path = agent.with_file_name(".nodeward-runner");
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "/._-+@".contains(c);
    ensure!(
        path.to_str().is_some_and(|path| path.chars().all(is_plain)),
        "the folder of {} has a character that is special in a systemd unit",
        agent.display()
    );
    Ok(path)
}

fn unit_text(host: &dyn Host, plan: &Plan, runner: &Path) -> String {
    format!(
        "[Unit]\n\
         Description=Finishes or rolls back a nodeward upgrade of {agent}\n\
         Before={agent}\n\
         After={mounts}\n\
         RequiresMountsFor={runner} {STATE_FOLDER}\n\
         StartLimitIntervalSec=0\n\
         \n\
         [Service]\n\
         Type=notify\n\
         ExecStart={runner} guard\n\
         Restart=on-failure\n\
         RestartSec=2\n\
         TimeoutStartSec=10min\n\
         OOMScoreAdjust=-999\n\
         \n\
         [Install]\n\
         WantedBy=multi-user.target\n",
        agent = plan.profile.unit,
        mounts = mounts(host, plan),
        runner = runner.display(),
    )
}

/// Every mount unit that the files of a rollback could lie under. At boot nothing else waits for a
/// `nofail` mount, and systemd ignores an order after a unit that does not exist.
fn mounts(host: &dyn Host, plan: &Plan) -> String {
    let folders = plan.folders(host);
    let units: BTreeSet<_> =
        folders.iter().flat_map(|folder| folder.ancestors()).map(mount_unit).collect();
    Vec::from_iter(units).join(" ")
}

/// As `systemd-escape --path --suffix=mount` names it.
pub(super) fn mount_unit(folder: &Path) -> String {
    let bytes = folder.as_os_str().as_encoded_bytes().iter().skip(1).enumerate();
    let escaped = bytes.map(|(index, &byte)| match byte {
        b'/' => "-".to_owned(),
        b'.' if index > 0 => ".".to_owned(),
        b'_' | b':' | b'0'..=b'9' | b'A'..=b'Z' | b'a'..=b'z' => char::from(byte).to_string(),
        _ => format!("\\x{byte:02x}"),
    });
    let name: String = escaped.collect();
    format!("{}.mount", if name.is_empty() { "-" } else { &name })
}

pub(super) fn arm(host: &dyn Host, plan: &Plan) -> Result<()> {
    host.log("arming the guard");
    let (runner, folder) = (runner_path(plan.executable())?, unit_folder(host, plan.executable())?);
    let (unit, link) = (folder.join(GUARD_UNIT), boot_link(folder));
    files::replace(host, &runner, host.runner()?, Attributes::Mode(0o700))?;
    files::create_folder(host, files::folder_of(&link), 0o755)?;
    files::replace(
        host,
        &unit,
        unit_text(host, plan, &runner).as_bytes(),
        Attributes::Mode(0o644),
    )?;
    if !files::exists(host, &link) {
        host.symlink(&unit, &link).with_context(|| format!("enabling {GUARD_UNIT}"))?;
    }
    // systemd reads a new unit by itself. It only keeps one that it has started at boot.
    if systemd::started_program(host, GUARD_UNIT)? != Some(runner) {
        systemd::systemctl(host, &["daemon-reload"])?;
    }
    // The last transaction's guard may still be on its way out.
    systemd::revive(host, "restart", GUARD_UNIT)
}

/// Replaces the guard of an earlier release, which could not read what we write.
pub(super) fn take_over(host: &dyn Host, journal: &mut Locked) -> Result<()> {
    match &journal.open {
        Some(open) if journal.format < FORMAT => {
            arm(host, &open.plan).context("taking over from an earlier release")?;
            journal.save()
        }
        _ => Ok(()),
    }
}

/// A Pod's [`remove`]. If the guard was killed, systemd would go on restarting it without its program.
pub(super) fn clean_up(host: &dyn Host, journal: &mut Locked) -> Result<()> {
    if spent_runner(journal).is_some() {
        // This fails for a unit that is not loaded, which needs no stop.
        let _ = systemd::systemctl(host, &["stop", "--", GUARD_UNIT]);
    }
    remove(host, journal)
}

fn spent_runner(journal: &Locked) -> Option<PathBuf> {
    journal.guard.clone().filter(|_| journal.open.is_none() && journal.place == Place::Disk)
}

/// Removes the guard and all else of ours, unless a transaction needs it. What a read-only disk
/// keeps goes with the next Pod or boot.
pub(super) fn remove(host: &dyn Host, journal: &mut Locked) -> Result<()> {
    let Some(runner) = spent_runner(journal) else {
        return Ok(());
    };
    host.log("removing the guard");
    journal.free_ballast();
    log_failure(host, backup::prune(host, &journal.last_changes()));
    log_failure(host, journal.ledger.drop_spent_originals(host));
    let folders = UNIT_FOLDERS.map(Path::new);
    let guard = folders.iter().flat_map(|folder| [boot_link(folder), folder.join(GUARD_UNIT)]);
    for path in journal.litter.iter().cloned().chain(guard).chain([runner]) {
        files::remove(host, &files::beside(&path, "draft"))?;
        files::remove(host, &path)?;
        files::remove(host, &files::probe_in(files::folder_of(&path)))?;
    }
    files::remove(host, &files::probe_in(Path::new(STATE_FOLDER)))?;
    for folder in journal.folders.iter().rev() {
        if host.read_link(folder).is_err() && host.list(folder).is_ok_and(|paths| paths.is_empty())
        {
            files::remove(host, folder)?;
        }
    }
    (journal.guard, journal.litter, journal.folders) = Default::default();
    journal.save()
}

/// Sees to it that a Pod which waits for the guard has a guard to wait for.
pub(super) struct Minder {
    due: Duration,
}

impl Minder {
    pub(super) fn new(host: &dyn Host) -> Self {
        Self { due: host.now().uptime }
    }

    pub(super) fn mind(&mut self, host: &dyn Host, journal: &mut Locked) {
        let now = host.now();
        let Some(open) = journal.at_work().filter(|_| now.uptime >= self.due).cloned() else {
            return;
        };
        self.due = now.uptime + MIND_EVERY;
        let is_untouched = match &open.phase {
            Phase::Staged => true,
            Phase::Reviving { report: Report::Unchanged(failure) } => failure.step == Step::Stage,
            _ => false,
        };
        if is_untouched && now.since(&open.began).is_none_or(|age| age > START_WITHIN) {
            let log = systemd::last_words(host, GUARD_UNIT, None);
            let reason = format!("systemd did not start the guard{log}");
            journal.end(&open.plan.id, Report::Unchanged(Failure::new(Step::Stage, &reason)));
            log_failure(host, systemd::systemctl(host, &["stop", "--", GUARD_UNIT]));
        } else {
            log_failure(host, systemd::revive(host, "start", GUARD_UNIT));
        }
    }
}
