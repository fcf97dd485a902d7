//! A change to one host.
//!
//! A task Pod runs one [`Stage`]: it checks, applies or settles. It never touches the agent. That is
//! the work of the [`Guard`], a systemd service that outlives the Pod, the agent and a reboot. They
//! talk through a journal on the host.
//!
//! Both work in steps, and leave the waiting between them to their caller.

mod apply;
mod backup;
mod change;
mod check;
mod commands;
mod config;
mod files;
mod guard;
mod guard_unit;
mod health;
mod journal;
mod ledger;
mod links;
mod lock;
mod output;
mod plan;
mod rehearsal;
mod restore;
mod rollback;
mod settle;
mod space;
mod systemd;
#[cfg(test)]
mod tests;
mod units;
mod untyped;
mod veto;
mod yaml;

use anyhow::Result;

pub use self::guard::{Guard, Next};
use self::guard_unit::Minder;
use self::lock::Locked;
use crate::host::{Host, Payload};
use crate::{Action, Report, Request};

/// The name of the guard's service.
pub const GUARD_UNIT: &str = "nodeward-guard.service";
/// Holds the journal, the backups and the log.
pub const STATE_FOLDER: &str = "/var/lib/nodeward";

/// One Pod's request, on its way to a report.
pub struct Stage {
    request: Request,
    /// `None` before the first step.
    minder: Option<Minder>,
}

impl Stage {
    /// A stage that has done nothing yet.
    pub fn new(request: Request) -> Self {
        Self { request, minder: None }
    }

    /// Does what can be done now. `None` means that it waits for the guard.
    pub fn advance(&mut self, host: &dyn Host, payload: &dyn Payload) -> Result<Option<Report>> {
        let mut journal = Locked::acquire(host)?;
        if self.minder.is_none() {
            guard_unit::take_over(host, &mut journal)?;
            // An agent that does not run is for systemd to start, and for a person to mend.
            let unit = journal.open.as_ref().map(|open| &open.plan.profile.unit);
            if unit.is_some_and(|unit| matches!(systemd::main_pid(host, unit), Ok(Some(_)))) {
                rollback::resume(host, &mut journal);
            }
        }
        let minder = self.minder.get_or_insert_with(|| Minder::new(host));
        let id = &self.request.transaction;
        let report = match &self.request.action {
            Action::Check(check) => check::advance(host, &mut journal, id, check, payload),
            Action::Apply { .. } => apply::advance(host, &mut journal, id, payload),
            Action::Settle(verdict) => settle::advance(host, &mut journal, id, verdict),
        };
        if report.is_none() {
            minder.mind(host, &mut journal);
        }
        journal.ensure_recorded()?;
        Ok(report)
    }
}
