//! One boot for each value. With other changes, it takes the place of their restarts.

use anyhow::Result;

use super::{Change, Daemon, Draft};
use crate::Settings;
use crate::transaction::ledger::Ledger;

const VALUES_KEPT: usize = 256;

pub(super) struct Reboot<'a> {
    pub settings: &'a Settings,
    /// Whether the version changes too.
    pub with_version: bool,
}

impl Change for Reboot<'_> {
    fn add_to(&self, _: &Daemon, draft: &mut Draft) -> Result<()> {
        let Settings { reboot, goes_back, is_job, owner, .. } = self.settings;
        let Ledger { reboots: served, booted_for, .. } = &mut draft.ledger;
        let is_change = !is_job && (self.with_version || !draft.writes.is_empty());
        // What took a boot to come takes one to go, and another if it comes again.
        if let Some(value) =
            is_change.then(|| booted_for.remove(owner)).flatten().filter(|_| *goes_back)
        {
            served.retain(|it| *it != value);
            draft.reboots = true;
        }
        if let Some(reboot) = reboot.as_ref().filter(|it| !served.contains(&it.value)) {
            draft.reboots = reboot.is_due;
            booted_for.extend(
                (is_change && reboot.is_due).then(|| (owner.clone(), reboot.value.clone())),
            );
            served.push(reboot.value.clone());
            served.drain(..served.len().saturating_sub(VALUES_KEPT));
        }
        Ok(())
    }
}
