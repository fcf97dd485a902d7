//! The services that a change restarts beside the profile's own.

use anyhow::{Context, Result, ensure};

use super::commands::log_failure;
use super::plan::Plan;
use super::systemd;
use crate::host::Host;

/// Stops at the first that fails.
pub(super) fn restart(host: &dyn Host, plan: &Plan) -> Result<()> {
    each(host, plan, "restart").collect()
}

/// For a rollback, in which one that fails must not keep the others from their old files.
pub(super) fn restart_each(host: &dyn Host, plan: &Plan) {
    each(host, plan, "restart").for_each(|result| log_failure(host, result));
}

/// After a boot, which may not have come to them yet.
pub(super) fn start(host: &dyn Host, plan: &Plan) -> Result<()> {
    each(host, plan, "start").collect()
}

fn each(host: &dyn Host, plan: &Plan, verb: &str) -> impl Iterator<Item = Result<()>> {
    plan.units.iter().map(move |unit| {
        let work = format!("{verb}ing {unit}");
        host.log(&work);
        systemd::await_start(host, verb, unit, &plan.profile).context(work)
    })
}

/// The first that is not active.
pub(super) fn failed<'a>(host: &dyn Host, plan: &'a Plan) -> Option<&'a String> {
    plan.units.iter().find(|unit| !systemd::is_active(host, unit))
}

/// The main process of each, once it has been seen.
#[derive(Default)]
pub(super) struct Watch(Vec<Option<u32>>);

impl Watch {
    pub(super) fn has_begun(&self) -> bool {
        !self.0.is_empty()
    }

    /// A restart by systemd counts as an exit.
    pub(super) fn ensure_alive(&mut self, host: &dyn Host, plan: &Plan) -> Result<()> {
        for (place, unit) in plan.units.iter().enumerate() {
            let pid = systemd::main_pid(host, unit)?;
            if self.0.len() == place {
                self.0.push(pid);
            }
            ensure!(self.0[place] == pid && systemd::is_active(host, unit), "{unit} exited");
        }
        Ok(())
    }
}
