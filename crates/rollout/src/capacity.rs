//! The limit on nodes in flight across all jobs, shared out in turns.

use std::collections::{HashMap, HashSet, VecDeque};
use std::num::NonZeroUsize;
use std::sync::Arc;

use tokio::sync::watch;

/// Bounds the nodes being worked on at once, and so the live task Pods, across all jobs of all
/// engines that share it. Jobs that want more take turns, so a large one starves no other.
#[derive(Clone, Debug)]
pub struct Capacity(Arc<watch::Sender<Ledger>>);

#[derive(Debug)]
pub(crate) struct Ledger {
    limit: usize,
    held: HashMap<String, usize>,
    queue: VecDeque<String>,
    /// For each job whose work can take a node down, of whatever kind: the nodes with a slot.
    disrupted: HashMap<String, HashSet<String>>,
}

impl Ledger {
    /// Whether a job of any kind is doing work on the node that can take it down.
    pub(crate) fn is_disrupted(&self, node: &str) -> bool {
        self.disrupted.values().any(|nodes| nodes.contains(node))
    }
}

/// One job's view of the ledger.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Share {
    /// The limit, less what other jobs hold.
    room: usize,
    /// Jobs whose turn comes before this one's.
    ahead: usize,
    /// Jobs that want more, this one included.
    contenders: usize,
}

impl Share {
    pub(crate) const fn alone(room: usize) -> Self {
        Self { room, ahead: 0, contenders: 1 }
    }

    /// How many more nodes the job may start now.
    pub(crate) fn allowance(self, held: usize) -> usize {
        let free = self.room.saturating_sub(held);
        if free <= self.ahead { 0 } else { (free / self.contenders).max(1) }
    }
}

/// What a job holds after a pass.
#[derive(Clone, Debug, Default)]
pub(crate) struct Demand {
    /// Those of its nodes with a slot that count against other jobs' topology budgets.
    pub(crate) disrupted: HashSet<String>,
    pub(crate) held: usize,
    pub(crate) took_a_turn: bool,
    pub(crate) wants_more: bool,
}

impl Default for Capacity {
    fn default() -> Self {
        Self::new(Self::DEFAULT_LIMIT)
    }
}

impl Capacity {
    /// The limit unless one is given.
    pub const DEFAULT_LIMIT: NonZeroUsize = NonZeroUsize::new(500).unwrap();

    /// At most `limit` nodes at once.
    pub fn new(limit: NonZeroUsize) -> Self {
        Self(Arc::new(watch::Sender::new(Ledger {
            limit: limit.get(),
            held: HashMap::new(),
            queue: VecDeque::new(),
            disrupted: HashMap::new(),
        })))
    }

    pub(crate) fn account(&self, job_uid: &str) -> Account {
        Account { capacity: self.clone(), job_uid: job_uid.to_owned() }
    }

    /// Fires when a job that waits for its turn, or for room in a budget, may have it.
    pub(crate) fn subscribe(&self) -> watch::Receiver<Ledger> {
        self.0.subscribe()
    }
}

/// One job's line in the ledger. Dropping it frees what the job held.
pub(crate) struct Account {
    capacity: Capacity,
    job_uid: String,
}

impl Account {
    /// Runs a planning pass under the ledger's lock, so that two engines cannot take the same room.
    pub(crate) fn draw(&self, pass: impl FnOnce(Share, &Ledger) -> Demand) {
        self.capacity.0.send_if_modified(|ledger| {
            let before = (
                ledger.held.remove(&self.job_uid).unwrap_or(0),
                ledger.queue.iter().position(|uid| *uid == self.job_uid),
            );
            let disrupted = ledger.disrupted.remove(&self.job_uid).unwrap_or_default();
            let share = Share {
                room: ledger.limit.saturating_sub(ledger.held.values().sum()),
                ahead: before.1.unwrap_or(ledger.queue.len()),
                contenders: ledger.queue.len() + usize::from(before.1.is_none()),
            };
            let demand = pass(share, ledger);
            let has_freed_budget = !disrupted.is_subset(&demand.disrupted);
            if !demand.disrupted.is_empty() {
                ledger.disrupted.insert(self.job_uid.clone(), demand.disrupted);
            }
            if demand.held > 0 {
                ledger.held.insert(self.job_uid.clone(), demand.held);
            }
            let keeps_its_place = before.1.is_some() && demand.wants_more && !demand.took_a_turn;
            if !keeps_its_place {
                ledger.queue.retain(|uid| *uid != self.job_uid);
                ledger.queue.extend(demand.wants_more.then(|| self.job_uid.clone()));
            }
            let moved = demand.held != before.0
                || demand.took_a_turn
                || (before.1.is_some() && !keeps_its_place);
            has_freed_budget || moved && !ledger.queue.is_empty()
        });
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        self.draw(|_, _| Demand::default());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A job that holds `held` and wants `wanted` more; returns what it got.
    fn ask(account: &Account, held: usize, wanted: usize) -> usize {
        let mut got = 0;
        account.draw(|share, _| {
            got = share.allowance(held).min(wanted);
            let (took_a_turn, wants_more) = (got > 0, got < wanted);
            Demand { held: held + got, took_a_turn, wants_more, ..Demand::default() }
        });
        got
    }

    #[test]
    fn a_freed_slot_goes_to_the_job_that_has_waited_longest() {
        let capacity = Capacity::new(NonZeroUsize::new(10).unwrap());
        let (large, small) = (capacity.account("large"), capacity.account("small"));
        assert_eq!(ask(&large, 0, 5000), 10);
        assert_eq!(ask(&small, 0, 1), 0);
        assert_eq!(ask(&large, 9, 4990), 1);
        assert_eq!(ask(&large, 9, 4989), 0);
        assert_eq!(ask(&small, 0, 1), 1);
        drop(small);
        assert_eq!(ask(&large, 9, 4989), 1);
    }

    #[test]
    fn a_job_sees_the_nodes_that_any_other_disrupts_and_hears_when_one_is_free() {
        let capacity = Capacity::default();
        let (upgrade, reboot) = (capacity.account("upgrade"), capacity.account("reboot"));
        let sees = |account: &Account, own: &[&str]| {
            let mut is_seen = false;
            account.draw(|_, ledger| {
                is_seen = ledger.is_disrupted("a");
                let disrupted = own.iter().map(|node| (*node).to_owned()).collect();
                Demand { disrupted, ..Demand::default() }
            });
            is_seen
        };
        assert!(!sees(&upgrade, &["a"]) && !sees(&upgrade, &["a"]) && sees(&reboot, &[]));
        let changes = capacity.subscribe();
        drop(upgrade);
        assert!(changes.has_changed().unwrap() && !sees(&reboot, &[]));
    }
}
