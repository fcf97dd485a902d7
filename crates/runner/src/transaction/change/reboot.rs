//! One boot for each value. With other changes, it takes the place of their restarts.

use anyhow::Result;

use super::{Change, Daemon, Draft};
use crate::Settings;

const VALUES_KEPT: usize = 256;

pub(super) struct Reboot<'a>(pub &'a Settings);

impl Change for Reboot<'_> {
    fn add_to(&self, _: &Daemon, draft: &mut Draft) -> Result<()> {
        let Settings { reboot, goes_back, is_job, owner, .. } = self.0;
        // What took a boot to come takes one to go.
        draft.reboots =
            *goes_back && !is_job && draft.ledger.was_booted_for(owner) && !draft.writes.is_empty();
        let served = &mut draft.ledger.reboots;
        if let Some(reboot) = reboot.as_ref().filter(|it| !served.contains(&it.value)) {
            draft.reboots = reboot.is_due;
            served.push(reboot.value.clone());
            served.drain(..served.len().saturating_sub(VALUES_KEPT));
        }
        Ok(())
    }
}
