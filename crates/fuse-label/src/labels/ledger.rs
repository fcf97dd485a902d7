//! Decides which labels go, and when. No client and no clock.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use nodeward_core::{Backoff, Node};
use tokio::time::Instant;

use super::claims::{Claimant, Claims};
use super::key;

/// Time for the Node watch to show a removal, before it is taken to have failed.
const SHORTEST_RETRY_DELAY: Duration = Duration::from_secs(3);
const LONGEST_RETRY_DELAY: Duration = Duration::from_secs(300);

pub(crate) struct Ledger {
    grace: Duration,
    claims: Claims,
    /// How many nodes carry each key.
    labelled: BTreeMap<String, usize>,
    /// Keys whose runtime we saw deleted. They need no grace once their other claims end.
    released: BTreeSet<String>,
    /// Keys that some node carries and nothing claims.
    orphans: BTreeMap<String, Orphan>,
}

struct Orphan {
    /// `None` for never.
    due: Option<Instant>,
    backoff: Backoff,
}

impl Ledger {
    pub(crate) fn new(grace: Duration) -> Self {
        Self {
            grace,
            claims: Claims::default(),
            labelled: BTreeMap::new(),
            released: BTreeSet::new(),
            orphans: BTreeMap::new(),
        }
    }

    pub(crate) fn node_changed(&mut self, old: Option<&Node>, new: Option<&Node>, now: Instant) {
        // Additions first, so that a key that stays keeps its place in the grace period.
        for key in new.into_iter().flat_map(key::on) {
            *self.labelled.entry(key.to_owned()).or_default() += 1;
            self.review(key, now);
        }
        for key in old.into_iter().flat_map(key::on) {
            match self.labelled.get_mut(key) {
                Some(count) if *count > 1 => *count -= 1,
                _ => {
                    self.labelled.remove(key);
                    self.review(key, now);
                }
            }
        }
    }

    /// Notes that these keys' runtime is deleted. Its claims are withdrawn after this.
    pub(crate) fn release(&mut self, keys: &[String]) {
        self.released.extend(keys.iter().cloned());
    }

    pub(crate) fn claims_changed(
        &mut self,
        claimant: &Claimant,
        old: &[String],
        new: &[String],
        now: Instant,
    ) {
        self.claims.withdraw(claimant, old);
        self.claims.add(claimant, new);
        for key in old.iter().chain(new) {
            self.review(key, now);
        }
    }

    fn review(&mut self, key: &str, now: Instant) {
        if !self.claims.of(key).is_empty() {
            self.orphans.remove(key);
            if self.claims.runtimes(key).next().is_some() {
                self.released.remove(key);
            }
            return;
        }
        if !self.labelled.contains_key(key) {
            self.orphans.remove(key);
            // Not sooner: a claim that is older than the deletion may yet come through its watch.
            self.released.remove(key);
        } else if !self.orphans.contains_key(key) {
            let wait = if self.released.contains(key) { Duration::ZERO } else { self.grace };
            let orphan =
                Orphan { due: now.checked_add(wait), backoff: Backoff::up_to(LONGEST_RETRY_DELAY) };
            self.orphans.insert(key.to_owned(), orphan);
        }
    }

    pub(crate) fn claims(&self) -> &Claims {
        &self.claims
    }

    /// The keys that nodes carry and no runtime has: each with another claimant, and its nodes' number.
    pub(super) fn held(&self) -> impl Iterator<Item = (&String, &Claimant, usize)> {
        let ownerless =
            self.labelled.iter().filter(|(key, _)| self.claims.runtimes(key).next().is_none());
        ownerless
            .flat_map(|(key, &nodes)| self.claims.of(key).iter().map(move |by| (key, by, nodes)))
    }

    /// Counts a key once for each node that carries it.
    pub(super) fn orphan_labels(&self) -> usize {
        self.orphans.keys().filter_map(|key| self.labelled.get(key)).sum()
    }

    pub(super) fn next_due(&self) -> Option<Instant> {
        self.orphans.values().filter_map(|orphan| orphan.due).min()
    }

    pub(super) fn is_due(&self, key: &str, now: Instant) -> bool {
        self.orphans.get(key).and_then(|orphan| orphan.due).is_some_and(|due| due <= now)
    }

    pub(super) fn due(&self, now: Instant) -> BTreeSet<String> {
        self.orphans.keys().filter(|key| self.is_due(key, now)).cloned().collect()
    }

    /// A due key has had its turn. Should it stay on some node, it gets another.
    pub(super) fn attempted(&mut self, key: &str, now: Instant) {
        if let Some(orphan) = self.orphans.get_mut(key) {
            let retry = now + SHORTEST_RETRY_DELAY + orphan.backoff.next_delay();
            orphan.due = orphan.due.map(|due| due.max(retry));
        }
    }

    /// A due key has been reported, which is all that will be done about it.
    pub(super) fn reported(&mut self, key: &str) {
        if let Some(orphan) = self.orphans.get_mut(key) {
            orphan.due = None;
        }
    }
}
