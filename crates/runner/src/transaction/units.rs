//! The services that a change restarts beside the profile's own.

use anyhow::{Context, Result, ensure};

use super::commands::log_failure;
use super::plan::Plan;
use super::systemd;
use crate::host::Host;

/// Stops at the first that fails.
pub(super) fn restart(host: &dyn Host, plan: &Plan) -> Result<()> {
    plan.units.iter().try_for_each(|unit| {
        host.log(&format!("restarting {unit}"));
        systemd::await_start(host, "restart", unit, &plan.profile)
            .with_context(|| format!("restarting {unit}"))
    })
}

/// For a rollback, in which one that fails must not keep the others from their old files.
pub(super) fn restart_each(host: &dyn Host, plan: &Plan) {
    for unit in &plan.units {
        host.log(&format!("restarting {unit}"));
        log_failure(host, systemd::await_start(host, "restart", unit, &plan.profile));
    }
}

/// After a boot, which may not have come to them yet.
pub(super) fn start(host: &dyn Host, plan: &Plan) -> Result<()> {
    plan.units.iter().try_for_each(|unit| {
        systemd::await_start(host, "start", unit, &plan.profile)
            .with_context(|| format!("starting {unit}"))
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
