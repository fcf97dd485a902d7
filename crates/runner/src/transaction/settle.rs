//! Settle: bring the control plane's verdict to the host, and report how the transaction ends.

use anyhow::{Result, ensure};

use super::commands::log_failure;
use super::journal::{Phase, Transaction};
use super::lock::Locked;
use super::{files, guard_unit, health, rollback, systemd, units};
use crate::host::Host;
use crate::{Failure, Report, Step, Verdict};

pub(super) fn advance(
    host: &dyn Host,
    journal: &mut Locked,
    id: &str,
    verdict: &Verdict,
) -> Option<Report> {
    match journal.open_as(id).cloned() {
        Some(open) => decide(host, journal, &open, verdict),
        None if journal.outcome_of(id).is_some() => {}
        // Ending it shuts out an Apply that is still on its way.
        None => {
            let reason = match verdict {
                Verdict::Commit => {
                    "the Node reports the new version, but this job installed nothing"
                }
                Verdict::Revert(reason) => reason,
            };
            journal.end(id, Report::Unchanged(Failure::new(Step::Stage, reason)));
        }
    }
    log_failure(host, guard_unit::clean_up(host, journal));
    journal.outcome_of(id)
}

fn decide(host: &dyn Host, journal: &mut Locked, open: &Transaction, verdict: &Verdict) {
    match (open.lapse(&host.now()), verdict, &open.phase) {
        (Some(reason), ..) => rollback::lapse(host, journal, &reason),
        // A boot cannot be undone, and the Pod that brings the verdict shows that the node is back.
        (None, Verdict::Revert(_), Phase::Healthy { pid }) if open.has_only_booted() => {
            log_failure(host, commit(host, journal, open, *pid));
        }
        // The guard has yet to notice the planned boot, which must be undone too.
        (None, _, Phase::Rebooting) if host.now().since(&open.began).is_none() => {}
        (None, Verdict::Revert(_), _) if open.has_only_booted() => {}
        (None, Verdict::Revert(reason), _) => rollback::give_up(host, journal, reason),
        (None, Verdict::Commit, Phase::Healthy { pid }) => {
            if let Err(error) = commit(host, journal, open, *pid) {
                rollback::give_up(host, journal, &format!("{error:#}"));
            }
        }
        (None, Verdict::Commit, _) => {}
    }
}

fn commit(host: &dyn Host, journal: &mut Locked, open: &Transaction, pid: u32) -> Result<()> {
    let (plan, unit) = (&open.plan, &open.plan.profile.unit);
    health::ensure_alive(host, plan, pid)?;
    units::Watch::default().ensure_alive(host, plan)?;
    // The guard decides whether a failing probe is a lapse or the end.
    if health::probe(host, &plan.profile.health).is_err() {
        return Ok(());
    }
    if let Some(agent) = &plan.agent {
        let running =
            if plan.profile.launcher { agent.target.clone() } else { systemd::executable_of(pid) };
        let is_installed = files::sha256(host, &running)? == agent.sha256;
        ensure!(is_installed, "{unit} does not run the executable that was installed");
    }
    // After the commit, nothing restores a file that the agent or a hook wrote and a power cut emptied.
    files::sync(host, &plan.folders(host))?;
    journal.enter(Phase::Committed)
}
