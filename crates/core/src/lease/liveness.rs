//! Which holders are still alive. Only this process's monotonic clock measures time, so processes
//! need not agree on it.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use super::LEASE_SECONDS;
use super::holders::{Holder, Holders};

const LEASE_DURATION: Duration = Duration::from_secs(LEASE_SECONDS as u64);

/// Each holder as it was last seen, and when it was first seen so.
#[derive(Default)]
pub(super) struct Liveness(BTreeMap<String, (Holder, Instant)>);

impl Liveness {
    /// Takes in a list of holders. One that it lacks has stopped.
    pub(super) fn observe_all(&mut self, holders: Holders, now: Instant) {
        self.0.retain(|identity, _| holders.contains_key(identity));
        self.observe_some(holders, now);
    }

    /// Takes in a list of holders. One that it lacks counts until it expires.
    pub(super) fn observe_some(&mut self, holders: Holders, now: Instant) {
        self.0.retain(|identity, (seen, since)| match holders.get(identity) {
            Some(holder) => holder == seen,
            None => now - *since <= LEASE_DURATION,
        });
        for (identity, holder) in holders {
            self.0.entry(identity).or_insert((holder, now));
        }
    }

    /// Those that have renewed in time. `now` is that of the last observation.
    pub(super) fn alive(&self, now: Instant) -> Holders {
        let alive = self.0.iter().filter(|(_, (_, since))| now - *since <= LEASE_DURATION);
        alive.map(|(identity, (holder, _))| (identity.clone(), holder.clone())).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lease::holders::tests::running;

    #[test]
    fn each_holder_expires_by_its_own_renewals() {
        let (mut liveness, start) = (Liveness::default(), Instant::now());
        let mut alive_at = |second: u32| {
            let renewed = jiff::Timestamp::from_second(second.into()).ok();
            let live = ("live".to_owned(), Holder { renewed, ..running("a") });
            let now = start + Duration::from_secs(second.into());
            liveness.observe_all([live, ("dead".to_owned(), running("b"))].into(), now);
            liveness.alive(now).len()
        };
        assert_eq!([0, 15, 16, 60].map(&mut alive_at), [2, 2, 1, 1]);
    }

    #[test]
    fn a_holder_that_has_vanished_counts_until_it_expires() {
        let (mut liveness, start) = (Liveness::default(), Instant::now());
        liveness.observe_all([("a".to_owned(), running("a"))].into(), start);
        for (seconds, alive) in [(15, 1), (16, 0)] {
            let now = start + Duration::from_secs(seconds);
            liveness.observe_some(Holders::new(), now);
            assert_eq!(liveness.alive(now).len(), alive);
        }
    }
}
