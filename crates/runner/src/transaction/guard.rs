//! The guard: the only code that stops, replaces or starts the agent.
//!
//! It runs as a service of its own, so that stopping the agent or deleting a Pod does not end it.
//! systemd restarts it if it dies and starts it at boot, and it carries on from the journal.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};

use super::health::{self, Revival, Watch};
use super::journal::{Journal, Phase, Transaction};
use super::lock::{Locked, Place};
use super::{STATE_FOLDER, backup, change, commands, files, guard_unit, rollback, systemd, units};
use crate::host::Host;
use crate::{Report, VersionFrom};

const PROBE_EVERY: Duration = Duration::from_millis(500);
const LONGEST_WAIT_FOR_DISK: Duration = Duration::from_secs(300);

/// When the guard has more to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    /// After this time, which may be zero.
    After(Duration),
    /// Its process ends.
    Never,
}

const NOW: Next = Next::After(Duration::ZERO);

/// One process of the guard.
#[derive(Default)]
pub struct Guard {
    has_begun: bool,
    watch: Option<Watch>,
    /// For an agent that a boot or another unit restarts, and that may need more than one start.
    arrival: Revival,
    units: units::Watch,
    has_asked_for_reboot: bool,
    revival: Option<rollback::Attempt>,
    /// The journal, while no file system takes it. A Settle cannot commit meanwhile, since the
    /// process that was healthy is gone.
    unrecorded: Option<Journal>,
    wait_for_disk: Duration,
}

impl Guard {
    /// Does the work of the journal's phase, and records the next.
    pub fn advance(&mut self, host: &dyn Host) -> Result<Next> {
        let mut journal = Locked::acquire(host)?;
        if let Some(unrecorded) = self.unrecorded.take() {
            (*journal, journal.place) = (unrecorded, Place::Nowhere);
        }
        if !std::mem::replace(&mut self.has_begun, true) {
            rollback::resume(host, &mut journal);
        }
        let next = match journal.at_work().cloned() {
            Some(open) => self.work(host, &mut journal, open),
            None => self.leave(host, &mut journal),
        };
        self.unrecorded = (journal.place == Place::Nowhere).then(|| journal.clone());
        Ok(next)
    }

    fn work(&mut self, host: &dyn Host, journal: &mut Locked, open: Transaction) -> Next {
        if let Some(reason) = open.lapse(&host.now()) {
            rollback::lapse(host, journal, &reason);
            return NOW;
        }
        // At boot, the agent waits until its old files are back.
        if !matches!(open.phase, Phase::Restoring { .. }) {
            host.signal_ready();
        }
        let next = match open.phase.clone() {
            Phase::Staging | Phase::Staged => Ok(Phase::BackingUp),
            Phase::BackingUp => back_up(host, &open),
            Phase::Installing => install(host, &open),
            Phase::Rebooting => self.reboot(host, journal, &open),
            Phase::Probing | Phase::Healthy { .. } => self.probe(host, &open),
            Phase::Restoring { failure } => {
                rollback::restore(host, journal, open, failure);
                return NOW;
            }
            Phase::Reviving { report } | Phase::NeedsAttention { report, .. } => {
                let has_moved_on = rollback::revive(host, journal, open, report, &mut self.revival);
                return if has_moved_on { NOW } else { Next::After(PROBE_EVERY) };
            }
            Phase::Committed => {
                journal.end(&open.plan.id, Report::Committed);
                return NOW;
            }
        };
        if next.as_ref().is_ok_and(|phase| *phase == open.phase) {
            return Next::After(PROBE_EVERY);
        }
        if let Err(error) = next.and_then(|phase| journal.enter(phase)) {
            rollback::give_up(host, journal, &format!("{error:#}"));
        }
        // A Node's heartbeat has whole seconds, and the old agent's last must not pass for the new one's.
        if open.phase == Phase::BackingUp && open.plan.restarts_same_agent() {
            return Next::After(Duration::from_millis(1100));
        }
        NOW
    }

    /// Stays until the disk has the outcome, or a boot would do the rollback over, weeks later.
    fn leave(&mut self, host: &dyn Host, journal: &mut Locked) -> Next {
        host.signal_ready();
        if journal.place != Place::Disk {
            journal.record();
        }
        if journal.place != Place::Disk {
            self.wait_for_disk = (self.wait_for_disk * 2).clamp(PROBE_EVERY, LONGEST_WAIT_FOR_DISK);
            return Next::After(self.wait_for_disk);
        }
        if let Some(Report::NeedsAttention(failure)) =
            journal.open.as_ref().and_then(Transaction::attention)
        {
            host.log(&format!("the node needs attention: {}", failure.reason));
        }
        commands::log_failure(host, guard_unit::remove(host, journal));
        Next::Never
    }

    fn reboot(
        &mut self,
        host: &dyn Host,
        journal: &mut Locked,
        open: &Transaction,
    ) -> Result<Phase> {
        let now = host.now();
        if now.since(&open.began).is_none() {
            journal.open = Some(Transaction { began: now, has_booted: true, ..open.clone() });
            return Ok(Phase::Probing);
        }
        if !std::mem::replace(&mut self.has_asked_for_reboot, true) {
            host.log("rebooting");
            systemd::reboot(host)?;
        }
        Ok(Phase::Rebooting)
    }

    fn probe(&mut self, host: &dyn Host, open: &Transaction) -> Result<Phase> {
        let (plan, profile) = (&open.plan, &open.plan.profile);
        if plan.reboots && !self.units.has_begun() {
            units::start(host, plan)?;
        }
        self.units.ensure_alive(host, plan)?;
        if self.watch.is_none()
            && open.phase == Phase::Probing
            && (plan.reboots || plan.keeps_agent)
        {
            if !self.arrival.has_held(host, plan.subject(), profile)? {
                return Ok(Phase::Probing);
            }
            self.watch = std::mem::take(&mut self.arrival).into_watch();
        }
        let watch = match &mut self.watch {
            Some(watch) => watch,
            none => {
                let pid = match open.phase {
                    Phase::Healthy { pid } => pid,
                    _ => systemd::main_pid(host, &profile.unit)?
                        .with_context(|| format!("{} exited", plan.subject()))?,
                };
                none.insert(Watch::new(host, plan.subject(), pid))
            }
        };
        health::ensure_alive(host, plan, watch.pid)?;
        let has_held = watch.has_held(host, &profile.health)?;
        Ok(if has_held { Phase::Healthy { pid: watch.pid } } else { open.phase.clone() })
    }
}

fn back_up(host: &dyn Host, open: &Transaction) -> Result<Phase> {
    let profile = &open.plan.profile;
    commands::run_hooks(host, "beforeStop", &profile.hooks.before_stop)?;
    // An agent that runs on such a disk may not start on it again.
    let targets = open.plan.files().map(|file| files::folder_of(&file.target));
    for folder in targets.chain([Path::new(STATE_FOLDER)]) {
        files::try_writing(host, folder)?;
    }
    if !open.plan.keeps_agent {
        systemd::systemctl(host, &["stop", "--", &profile.unit])?;
    }
    backup::take(host, open.number, &open.plan)?;
    Ok(Phase::Installing)
}

fn install(host: &dyn Host, open: &Transaction) -> Result<Phase> {
    let profile = &open.plan.profile;
    for file in open.plan.files() {
        host.log(&format!("installing {}", file.target.display()));
        file.swap(host)?;
    }
    commands::run_hooks(host, "beforeStart", &profile.hooks.before_start)?;
    if !profile.hooks.before_start.is_empty() {
        change::set_again(host, &open.plan)?;
    }
    if open.plan.reboots {
        files::sync(host, &open.plan.folders(host))?;
        return Ok(Phase::Rebooting);
    }
    systemd::reload_if_needed(host, &open.plan)?;
    // A node's agent needs the other units, and they may need any other daemon.
    let is_last = profile.version_source() == VersionFrom::Agent;
    if is_last {
        units::restart(host, &open.plan)?;
    }
    if !open.plan.keeps_agent {
        systemd::restart_agent(host, profile)
            .with_context(|| format!("starting {}", open.plan.subject()))?;
    }
    if !is_last {
        units::restart(host, &open.plan)?;
    }
    systemd::start_all(host, &open.dependents);
    Ok(Phase::Probing)
}
