//! Gives slots to the nodes that may start, and gives up on those that stay away.

use std::cmp::Reverse;

use jiff::SignedDuration;
use nodeward_api::{Cause, Halt, Reason, Wait};
use nodeward_core::Node;
use nodeward_core::task::{NodeEvent, NodeState, Outcome};

use super::budget::Budgets;
use super::idle::{Candidate, Idle};
use super::seeds::Seeds;
use super::waves::Wave;
use super::{Admission, Lists, Pass, TIME_TO_RETURN, first_few};
use crate::{Impact, Task};

/// How many nodes with little room are measured before the roomiest is chosen, unless the job's
/// concurrency is higher.
const MEASURED_BEFORE_CHOOSING: usize = 10;
/// Nothing wakes a job when another that disrupts no node frees a slot.
const LOOK_AGAIN: SignedDuration = SignedDuration::from_secs(1);

/// The state of one walk down the queue.
#[derive(Default)]
#[expect(clippy::struct_excessive_bools, reason = "each is a fact of its own")]
struct Walk<'a> {
    /// How many more nodes the limit across jobs allows.
    allowance: usize,
    /// How many more nodes the wave has room for.
    wave_room: usize,
    takes_only_canaries: bool,
    /// Whether the next node would meet the same limit as the last.
    is_blocked: bool,
    /// Whether a node was passed over for a later wave.
    is_wave_full: bool,
    /// Whether a node that is online was passed over, other than for the next wave or for a budget.
    has_skipped: bool,
    own_node: Option<Candidate<'a>>,
    /// The nodes that have too little room to go before the size of the work is known.
    short_of_room: Vec<Candidate<'a>>,
    offline: Vec<&'a Node>,
    parked: Vec<Reason>,
    /// The nodes on which another job is at work.
    taken: Vec<&'a str>,
    /// The nodes that have started, and find no room in a budget to go on.
    over_budget: Vec<&'a str>,
}

/// Whether a node may stay parked for as long as an open rollout lasts.
fn may_last(reason: &Reason) -> bool {
    !matches!(
        reason.cause,
        Some(Cause::AwaitsWindow | Cause::Claimed { .. } | Cause::AwaitsNewerJob { .. })
    )
}

impl<'a, T: Task> Pass<'a, T> {
    /// Nodes that have `started` and are idle go before those that are pending. Returns whether the
    /// wave has taken every node that it could for now.
    pub(super) fn admit(&mut self, mut started: Vec<Idle<'a>>, wave: &Wave) -> bool {
        let allowance = self.inputs.share.allowance(self.memory.slots.len());
        let (wave_room, takes_only_canaries) = (wave.room, wave.takes_only_canaries);
        let mut walk = Walk { allowance, wave_room, takes_only_canaries, ..Walk::default() };
        // Nodes have ended since they were counted.
        (self.budgets, self.seeds) = (Budgets::default(), Seeds::default());
        // Those that go back, or are tried again, may start while all others are held.
        started.sort_by_key(
            |idle| !matches!(idle, Idle::Startable(it) if self.is_tried_again(&it.node.name)),
        );
        for idle in started {
            self.consider(idle, &mut walk);
        }
        let mut next = 0;
        while !walk.is_blocked && self.is_running() && !self.is_withdrawn() {
            let Some(position) = self.status.pending_from(next).next() else { break };
            next = position + 1;
            if self.is_tried_again(&self.status.nodes()[position].name) {
                continue;
            }
            match self.look_at(position) {
                Some(idle) => self.consider(idle, &mut walk),
                None => self.judge(),
            }
        }
        self.choose_first_to_try(&mut walk);
        if let Some(candidate) = walk.own_node.take() {
            if self.memory.slots.is_empty()
                && !walk.has_skipped
                && !self.budgets.expects_room
                && !walk.is_wave_full
                && walk.parked.iter().all(|reason| self.inputs.terms.is_open && may_last(reason))
                && self.is_running()
            {
                self.offer_slot(candidate, &mut walk);
            } else {
                walk.has_skipped |= !walk.is_wave_full;
            }
        }
        let is_exhausted = !walk.has_skipped && !self.budgets.expects_room;
        self.plan.has_queue = !is_exhausted || walk.is_wave_full;
        self.note_waits(&mut walk);
        is_exhausted
    }

    fn note_waits(&mut self, walk: &mut Walk<'a>) {
        let budgets = std::mem::take(&mut self.budgets);
        let wait = budgets.wait();
        walk.has_skipped |= wait.is_some();
        if wait.is_some() && budgets.counts_other_jobs && !self.inputs.task.disrupts() {
            self.wake_at(self.now() + LOOK_AGAIN);
        }
        self.waits.extend(wait.into_iter().chain(self.seeds.wait()));
        budgets.next_relief().into_iter().for_each(|time| self.wake_at(time));
        if self.memory.slots.is_empty() {
            // It is not our own work that fills their budget, so that may last.
            walk.over_budget.iter().for_each(|name| self.requeue(name));
        }
        if !walk.taken.is_empty() {
            self.wake_at(self.now() + LOOK_AGAIN);
            let wait = || Wait::OtherJob { names: first_few(&walk.taken), count: walk.taken.len() };
            self.waits.extend(self.memory.slots.is_empty().then(wait));
        }
        let mut parked = std::mem::take(&mut walk.parked);
        let is_any_parked = !parked.is_empty();
        while let Some(reason) = parked.first().cloned() {
            let kind = reason.cause.as_ref().map(std::mem::discriminant);
            let alike =
                parked.extract_if(.., |it| it.cause.as_ref().map(std::mem::discriminant) == kind);
            self.waits.push(Wait::Parked { count: alike.count(), reason });
        }
        // While there are nodes for later waves, offline ones have those to return in.
        // An open rollout waits for them for as long as it lasts.
        let is_last = !is_any_parked && !walk.has_skipped && !walk.is_wave_full;
        if is_last && self.memory.slots.is_empty() && !self.inputs.terms.is_open {
            self.await_offline(&walk.offline);
        }
    }

    fn consider(&mut self, idle: Idle<'a>, walk: &mut Walk<'a>) {
        match idle {
            Idle::Offline(node) => walk.offline.push(node),
            Idle::Parked(reason) => walk.parked.push(reason),
            Idle::Startable(candidate) if self.goes_last(candidate.node) => {
                walk.own_node = Some(candidate);
            }
            Idle::Startable(candidate) if candidate.short_room.is_some() && self.awaits_size() => {
                walk.short_of_room.push(candidate);
                walk.has_skipped = true;
            }
            Idle::Startable(_) if walk.is_blocked => {}
            Idle::Startable(candidate) => {
                let enough = self.inputs.terms.concurrency.get().max(MEASURED_BEFORE_CHOOSING);
                if walk.short_of_room.len() < enough {
                    self.offer_slot(candidate, walk);
                } else {
                    walk.is_blocked = true;
                }
            }
        }
    }

    /// If no node at work will show the size, the roomiest so far goes alone.
    fn choose_first_to_try(&mut self, walk: &mut Walk<'a>) {
        let mut waiting = std::mem::take(&mut walk.short_of_room);
        if !waiting.is_empty() && self.is_running() && !self.expects_size() {
            waiting.sort_by_key(|candidate| Reverse(candidate.short_room));
            walk.is_blocked = false;
            // A topology budget may keep the roomiest back.
            for (position, candidate) in waiting.iter().enumerate() {
                self.offer_slot(*candidate, walk);
                if self.memory.has_slot(&candidate.node.name) {
                    self.memory.disks.first_to_try = Some(candidate.node.name.clone());
                    waiting.remove(position);
                    break;
                }
                if walk.is_blocked {
                    break;
                }
            }
        }
        self.waits.extend((!waiting.is_empty()).then_some(Wait::Size { count: waiting.len() }));
    }

    fn offer_slot(&mut self, Candidate { node, impact, .. }: Candidate<'a>, walk: &mut Walk<'a>) {
        let is_pending = self.node_status(&node.name).state == NodeState::Pending;
        let is_new = is_pending && !self.is_tried_again(&node.name);
        if is_new && walk.wave_room == 0 {
            (walk.is_blocked, walk.is_wave_full) = (true, true);
            return;
        }
        let is_canary = || self.policy().canaries.as_ref().is_some_and(|it| it.selects(node));
        if is_new && walk.takes_only_canaries && !is_canary() {
            walk.is_wave_full = true;
            return;
        }
        let is_full = self.memory.slots.len() >= self.inputs.terms.concurrency.get();
        if is_full || !self.can_act() || self.is_paused_for(&node.name) {
            (walk.is_blocked, walk.has_skipped) = (true, true);
            return;
        }
        if !self.may_start_now(node, impact) {
            // Another node may have another time zone, or be in need of preparation.
            let (has_zones, is_early) = (self.policy().has_own_zones(), self.is_early(node));
            if has_zones && !is_early {
                // Its window has closed on it, and the wave need not wait for the next.
                self.requeue(&node.name);
            }
            let holds_all = !has_zones && !is_early;
            (walk.is_blocked, walk.has_skipped) = (holds_all, true);
            return;
        }
        if self.inputs.task.disrupts() && impact != Impact::Harmless && !self.may_change(node) {
            // Only a node of a proven group could fare better.
            let holds_all =
                self.memory.watch.holds_changes() || self.memory.findings.proven.is_empty();
            (walk.is_blocked, walk.has_skipped) = (is_new && holds_all, true);
            return;
        }
        // Two jobs would both count on the same room on its disk, or in its budget.
        let is_exclusive =
            self.inputs.task.size_hint().is_some() || !self.policy().budgets.is_empty();
        if is_exclusive && (self.inputs.is_taken)(&node.name) {
            walk.has_skipped = true;
            walk.taken.push(&node.name);
            return;
        }
        if self.awaits_seed(node) {
            walk.has_skipped = true;
            return;
        }
        if !self.has_room_for(node) {
            walk.over_budget.extend((!is_new).then_some(node.name.as_str()));
            return;
        }
        if walk.allowance == 0 {
            (walk.is_blocked, walk.has_skipped) = (true, true);
            self.plan.demand.wants_more = true;
            self.waits.extend(self.memory.slots.is_empty().then_some(Wait::Capacity));
            return;
        }
        self.count_as_out(node);
        self.count_as_seed(node);
        walk.allowance -= 1;
        walk.wave_room -= usize::from(is_new);
        self.plan.demand.took_a_turn = true;
        // Its work may still be under way, which the next look will show.
        let returns = self.node_status(&node.name).findings().is_requeued;
        if is_pending {
            self.report(&node.name, NodeEvent::Started);
        }
        self.memory.slots.insert(node.name.clone(), None);
        self.note_start_of_slot(&node.name);
        self.note_impact(node, impact);
        self.note_disk(node, None);
        let steps = if returns { Vec::new() } else { self.inputs.task.start(&self.at(node)) };
        if steps.is_empty() {
            self.wake_at(self.now());
        }
        self.take_steps(&node.name, steps);
    }

    /// Whether the node's window lets it do work of this impact.
    pub(super) fn may_start_now(&mut self, node: &'a Node, impact: Impact) -> bool {
        impact == Impact::Harmless && self.is_early(node) || self.is_in_window(node)
    }

    pub(super) fn goes_last(&self, node: &Node) -> bool {
        self.inputs.task.disrupts() && self.inputs.world.own_node == Some(&node.name)
    }

    /// Whether a person, a fault or a failure keeps the node from starting. A count of failures does
    /// not keep the failed nodes themselves from their next try.
    pub(super) fn is_paused_for(&self, name: &str) -> bool {
        let is_stopped = match &self.stop {
            None => false,
            Some(_) if self.is_going_back(name) => false,
            Some(Wait::Stopped {
                failure: Halt::Tolerance { .. } | Halt::WaveTolerance { .. },
            }) => !self.is_tried_again(name),
            Some(_) => true,
        };
        is_stopped || matches!(self.inputs.admission, Admission::Held(_))
    }

    fn can_act(&self) -> bool {
        *self.inputs.admission == Admission::Open
            && self.inputs.policy.is_some()
            && self.inputs.world.freshness.since.is_some()
            && self.memory.are_attempts_stored()
    }

    fn await_offline(&mut self, nodes: &[&'a Node]) {
        let (Some(policy), Some(watching_since)) =
            (self.inputs.policy, self.inputs.world.freshness.since)
        else {
            return;
        };
        let tally = self.status.tally();
        // A job that has yet to see its first window has asked nothing of its nodes.
        let is_early = tally.running + tally.succeeded + tally.failed + tally.timed_out == 0;
        if !self.can_act() || self.stop.is_some() {
            return;
        }
        let patience = policy.wait_for_offline.unwrap_or(self.inputs.terms.timeout);
        let last_ending = self.status.time().unwrap_or(watching_since);
        let mut awaited = Vec::new();
        for node in nodes {
            if is_early && self.lacks_time_zone(node).is_none() && !self.is_in_window(node) {
                continue;
            }
            let left = node.down_since().unwrap_or_default().min(self.now());
            let until = (last_ending.max(left) + patience)
                .max(watching_since + patience.min(TIME_TO_RETURN));
            if self.has_surely_passed(until, Lists::NODES) {
                let waited = Some(patience);
                let cause = if node.departing {
                    Cause::Departing { waited }
                } else {
                    Cause::NotReady { waited }
                };
                self.close(&node.name, Outcome::Absent, cause.into());
            } else {
                awaited.push(until);
            }
        }
        self.waits.extend(
            awaited.iter().max().map(|&until| Wait::Offline { count: awaited.len(), until }),
        );
    }
}
