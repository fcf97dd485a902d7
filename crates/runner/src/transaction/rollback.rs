//! The way back. It ends when the old agent is well, or when each fallback has been tried once.

use std::io::{self, ErrorKind};
use std::path::Path;

use anyhow::Result;

use super::backup::{self, Backup};
use super::commands::{self, log_failure};
use super::health::Revival;
use super::journal::{Fallback, Phase, Rollback, Transaction};
use super::lock::{Locked, Place};
use super::{STATE_FOLDER, files, links, restore, space, systemd, units};
use crate::host::Host;
use crate::{Failure, Interruption, Profile, RECOVERY_COMMAND, Report, Restore, Step};

/// For a transaction whose time is over, or that a boot has cut short.
pub(super) fn lapse(host: &dyn Host, journal: &mut Locked, reason: &str) {
    // The Pod that fetches this result shows that the node is back.
    if !journal.open.as_ref().is_some_and(Transaction::has_only_booted)
        || journal.enter(Phase::Committed).is_err()
    {
        give_up(host, journal, reason);
    }
}

/// Decides for the old agent, unless a decision has been made.
pub(super) fn give_up(host: &dyn Host, journal: &mut Locked, reason: &str) {
    let Some((open, step)) = journal.open.as_ref().and_then(|open| Some((open, open.step()?)))
    else {
        return;
    };
    let reason = &with_disk_fault(host, &open.plan.profile, reason);
    let phase = if step < Step::Install {
        Phase::Reviving { report: Report::Unchanged(Failure::new(step, reason)) }
    } else {
        let mut failure = Failure::new(step, &format!("{reason}{}", log(host, open)));
        failure.interruption =
            open.is_unconfirmed(&host.now()).then_some(Interruption::Unconfirmed);
        Phase::Restoring { failure }
    };
    journal.retreat(phase);
}

/// A disk that takes no write also shows as an agent that exits, or a Settle that never comes.
fn with_disk_fault(host: &dyn Host, profile: &Profile, reason: &str) -> String {
    let fault = match files::try_writing(host, Path::new(STATE_FOLDER)) {
        Err(error) if reason.contains(&error.root_cause().to_string()) => None,
        Err(error) => Some(format!("{error:#}")),
        Ok(()) => space::shortage(host, profile),
    };
    fault.map_or_else(|| reason.to_owned(), |fault| format!("{reason} ({fault})"))
}

/// What came before the backup is from before the upgrade.
fn log(host: &dyn Host, open: &Transaction) -> String {
    let unit = units::failed(host, &open.plan).unwrap_or(&open.plan.profile.unit);
    systemd::last_words(host, unit, backup::taken_at(host, open.number))
}

/// Has another look at a node that needs attention: someone may have mended the cause, and a boot
/// undoes our mounts. It tries no further fallback.
pub(super) fn resume(host: &dyn Host, journal: &mut Locked) {
    let Some(Transaction { phase: Phase::NeedsAttention { report, .. }, rollback, plan, .. }) =
        &mut journal.open
    else {
        return;
    };
    let is_running = matches!(systemd::main_pid(host, &plan.profile.unit), Ok(Some(_)));
    let is_stuck = |path: &_| files::try_writing(host, files::folder_of(path)).is_err();
    let phase = match report.failure() {
        _ if is_running && rollback.pending.keys().any(|path| is_stuck(path)) => return,
        Some(failure) if !rollback.pending.is_empty() => {
            Phase::Restoring { failure: failure.clone() }
        }
        _ => Phase::Reviving { report: report.clone() },
    };
    rollback.is_resumed = true;
    journal.retreat(phase);
}

pub(super) fn restore(
    host: &dyn Host,
    journal: &mut Locked,
    mut open: Transaction,
    failure: Failure,
) {
    let unit = open.plan.profile.unit.clone();
    let stopped = if open.plan.keeps_agent {
        Ok(())
    } else {
        systemd::systemctl(host, &["stop", "--", &unit])
    };
    let earlier = earlier(host, journal, &open);
    restore::run(host, &mut open, earlier.as_ref());
    log_failure(host, links::put_back(host, &open.links));
    log_failure(host, systemd::reload_if_needed(host, &open.plan));
    if stopped.is_err() {
        log_failure(host, stopped);
        // Or the new agent would be taken for the old.
        log_failure(host, systemd::revive(host, "restart", &unit));
    }
    // A boot would undo the mounts that stand in for pending files.
    let reboots = open.has_booted
        && !open.has_only_booted()
        && open.rollback.reboot.is_none()
        && open.rollback.pending.is_empty();
    if reboots {
        log_failure(host, files::sync(host, &open.plan.folders(host)));
        open.rollback.reboot = Some(host.now());
    }
    journal.open = Some(open);
    journal.retreat(Phase::Reviving { report: Report::RolledBack(failure) });
}

fn earlier(host: &dyn Host, journal: &Locked, open: &Transaction) -> Option<Backup> {
    Backup::of_transaction(host, journal.last_change_of(&open.plan.profile)?)
}

/// One try at getting the old agent and the other units well, by one process of the guard.
#[derive(Default)]
pub(super) struct Attempt {
    /// Whether it has asked for the boot that undoes a planned one, and whether that was granted.
    reboot: Option<bool>,
    agent: Option<Revival>,
}

impl Attempt {
    /// Only with the journal on the disk, or every boot would end in another.
    fn awaits_boot(&mut self, host: &dyn Host, journal: &Locked, open: &Transaction) -> bool {
        let age = open.rollback.reboot.as_ref().and_then(|asked| host.now().since(asked));
        let is_due = age.is_some_and(|age| age < open.plan.profile.commit_within.unsigned_abs());
        is_due
            && journal.place == Place::Disk
            && *self.reboot.get_or_insert_with(|| {
                host.log("rebooting again, to undo the change");
                systemd::reboot(host).inspect_err(|error| host.log(&format!("{error:#}"))).is_ok()
            })
    }

    fn has_held(&mut self, host: &dyn Host, open: &Transaction, report: &Report) -> Result<bool> {
        let (plan, Rollback { illness, is_resumed, reboot, .. }) = (&open.plan, &open.rollback);
        if self.agent.is_none() && illness.is_empty() && !is_resumed {
            log_failure(
                host,
                commands::run_hooks(host, "afterRollback", &plan.profile.hooks.after_rollback),
            );
            let has_booted = reboot.as_ref().is_some_and(|asked| host.now().since(asked).is_none());
            if has_booted {
                log_failure(host, units::start(host, plan));
            } else if matches!(report, Report::RolledBack(_)) {
                units::restart_each(host, plan);
            }
        }
        self.agent.get_or_insert_default().has_held(host, "the old agent", &plan.profile)
    }
}

/// What is not well on the old files.
enum Trouble {
    Agent(anyhow::Error),
    /// Another unit. No fallback of the agent's would help that.
    Unit(String),
}

impl Trouble {
    fn state(&self) -> String {
        match self {
            Self::Agent(_) => "no agent stays healthy".to_owned(),
            Self::Unit(unit) => format!("the old agent runs, but {unit} does not"),
        }
    }

    fn cause(&self) -> String {
        match self {
            Self::Agent(error) => format!("{error:#}"),
            Self::Unit(unit) => format!("{unit} exited"),
        }
    }
}

/// Watches the old agent. Once that has shown how it is, goes on to whatever follows, and says so.
pub(super) fn revive(
    host: &dyn Host,
    journal: &mut Locked,
    mut open: Transaction,
    report: Report,
    attempt: &mut Option<Attempt>,
) -> bool {
    let is_untouched = matches!(&report, Report::Unchanged(failure) if failure.step == Step::Stage);
    let health = match attempt.get_or_insert_default() {
        _ if is_untouched => Ok(true),
        attempt => {
            if attempt.awaits_boot(host, journal, &open) {
                return false;
            }
            attempt.has_held(host, &open, &report)
        }
    };
    let trouble = match health {
        Ok(false) => return false,
        Ok(true) if is_untouched => None,
        // Only now, since a unit may need the agent, and so be started again by systemd.
        Ok(true) => units::failed(host, &open.plan).cloned().map(Trouble::Unit),
        Err(error) => Some(Trouble::Agent(error)),
    };
    if let Some(trouble) = &trouble
        && (open.rollback.illness.is_empty() || open.rollback.is_resumed)
    {
        open.rollback.illness = format!("{}{}", trouble.cause(), log(host, &open));
    }
    *attempt = None;
    let earlier = earlier(host, journal, &open);
    if let (Some(Trouble::Agent(_)), Report::RolledBack(failure)) = (&trouble, &report)
        && let Some(fallback) = next_fallback(host, &open, earlier.as_ref())
    {
        host.log(&format!("the old agent is not well; the next fallback is {fallback:?}"));
        (open.rollback.fallback, open.rollback.is_restored) = (fallback, false);
        journal.open = Some(open);
        journal.retreat(Phase::Restoring { failure: failure.clone() });
        return true;
    }
    let earlier_version = earlier.map(|backup| backup.manifest.version).unwrap_or_default();
    let outcome = outcome(report.clone(), &open.rollback, trouble.as_ref(), &earlier_version);
    finish(host, journal, open, report, outcome, trouble.is_none());
    true
}

fn finish(
    host: &dyn Host,
    journal: &mut Locked,
    open: Transaction,
    report: Report,
    outcome: Report,
    is_well: bool,
) {
    log_failure(host, systemd::revive(host, "start", &open.plan.profile.unit));
    systemd::start_all(host, &open.dependents);
    log_failure(host, files::sync(host, &open.plan.folders(host)));
    match outcome {
        Report::NeedsAttention(attention) if !is_well || !open.rollback.pending.is_empty() => {
            // Told by the boot's id, which needs no write, so that there is no second time.
            let is_first_boot = host.now().since(&open.began).is_some();
            journal.open = Some(open);
            journal.retreat(Phase::NeedsAttention { report, attention });
            if !is_well && is_first_boot && has_turned_read_only(host) {
                host.log("no agent starts on the read-only disk; rebooting, once");
                log_failure(host, systemd::systemctl(host, &["reboot"]));
            }
        }
        outcome => journal.end(&open.plan.id, outcome),
    }
}

/// Only a boot mends that. For any other cause it would just end the containers that still run.
fn has_turned_read_only(host: &dyn Host) -> bool {
    let error = files::try_writing(host, Path::new(STATE_FOLDER)).err();
    let cause = error.as_ref().and_then(|error| error.downcast_ref::<io::Error>());
    cause.is_some_and(|cause| cause.kind() == ErrorKind::ReadOnlyFilesystem)
}

/// The next one that would change anything.
fn next_fallback(
    host: &dyn Host,
    open: &Transaction,
    earlier: Option<&Backup>,
) -> Option<Fallback> {
    use Fallback::{AsFound, Data, EarlierAgent, EarlierConfig};
    let (plan, Rollback { fallback: tried, is_resumed, .. }) = (&open.plan, &open.rollback);
    let is_of_use = |fallback: &Fallback| {
        let copies = match (fallback, earlier) {
            (Data, _) => return plan.profile.data_paths(Restore::IfNeeded).next().is_some(),
            (AsFound, _) => return *tried >= EarlierConfig,
            (EarlierConfig, Some(earlier)) => restore::config(host, plan, earlier),
            (EarlierAgent, Some(earlier)) => restore::executables(host, plan, earlier),
            _ => return false,
        };
        let copies = copies.unwrap_or_default();
        copies.iter().any(|(path, copy)| !restore::is_same(host, copy, path))
    };
    let untried = [Data, EarlierConfig, EarlierAgent, AsFound].into_iter();
    untried.filter(|fallback| fallback > tried && !is_resumed).find(is_of_use)
}

/// `report` is how the transaction ends if the node is back where it was.
fn outcome(
    report: Report,
    rollback: &Rollback,
    trouble: Option<&Trouble>,
    earlier_version: &str,
) -> Report {
    let Rollback { fallback, pending, obstacle, illness, data_note, .. } = rollback;
    let Some(Failure { step, reason, interruption }) = report.failure() else {
        return report;
    };
    let read_log = format!("sudo less {STATE_FOLDER}/upgrade.log");
    let earlier = |what: &str| {
        let version = if earlier_version.is_empty() { "the agent" } else { earlier_version };
        format!("the node runs on the {what} that {version} had before the last upgrade")
    };
    let (state, command, cause) = match (trouble, fallback) {
        (Some(trouble), _) => (trouble.state(), RECOVERY_COMMAND, illness),
        _ if !pending.is_empty() => {
            let state = "the agent runs, but its old files could not be written back".to_owned();
            (state, RECOVERY_COMMAND, obstacle)
        }
        (_, Fallback::EarlierConfig) => (earlier("configuration"), read_log.as_str(), illness),
        (_, Fallback::EarlierAgent) => {
            (earlier("executable and configuration"), &*read_log, illness)
        }
        _ if data_note.is_empty() => return report,
        _ => {
            let noted = Failure::new(*step, &format!("({data_note}) {reason}"));
            return Report::RolledBack(Failure { interruption: *interruption, ..noted });
        }
    };
    let given_up = reason.split("; the log of").next().unwrap_or_default();
    let text = format!(
        "{state}. On the node, run `{command}`. The change was given up at step {step} because {given_up}. Then: {cause}"
    );
    Report::NeedsAttention(Failure::new(*step, &text))
}
