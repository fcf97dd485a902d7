//! Gives slots to the nodes that may start, and gives up on those that stay away.

use std::cmp::Reverse;

use jiff::SignedDuration;
use nodeward_api::{Cause, Reason, Wait};
use nodeward_core::Node;
use nodeward_core::task::{NodeEvent, NodeState, Outcome};

use super::budget::Budgets;
use super::observe::{Candidate, Idle};
use super::{Admission, Lists, Pass, TIME_TO_RETURN, first_few};
use crate::policy::next_opening;
use crate::{Impact, Policy, Task};

/// How many nodes with little room are measured before the roomiest is chosen, unless the job's
/// concurrency is higher.
const MEASURED_BEFORE_CHOOSING: usize = 10;
/// Nothing wakes a job when another that disrupts no node frees a slot.
const LOOK_AGAIN: SignedDuration = SignedDuration::from_secs(1);

/// The state of one walk down the queue.
#[derive(Default)]
struct Walk<'a> {
    /// How many more nodes the limit across jobs allows.
    allowance: usize,
    /// How many more nodes the wave has room for.
    wave_room: usize,
    budgets: Option<Budgets<'a>>,
    /// Whether the next node would meet the same limit as the last.
    is_blocked: bool,
    is_wave_full: bool,
    /// Whether a node that is online was passed over, other than for the next wave.
    has_skipped: bool,
    own_node: Option<Candidate<'a>>,
    /// The nodes that have too little room to go before the size of the work is known.
    short_of_room: Vec<Candidate<'a>>,
    offline: Vec<&'a Node>,
    parked: Vec<Reason>,
    /// The nodes on which another job is at work.
    taken: Vec<&'a str>,
}

impl<'a, T: Task> Pass<'a, T> {
    /// Nodes that have `started` and are idle go before those that are pending.
    pub(super) fn admit(&mut self, started: Vec<Idle<'a>>, wave_room: usize) {
        let allowance = self.inputs.share.allowance(self.memory.slots.len());
        let mut walk = Walk { allowance, wave_room, ..Walk::default() };
        if let Admission::Held(cause) = self.inputs.admission {
            self.waits.push(cause.clone());
        }
        for idle in started {
            self.consider(idle, &mut walk);
        }
        let mut next = 0;
        while !walk.is_blocked && self.is_running() {
            let Some(position) = self.status.pending_from(next).next() else { break };
            next = position + 1;
            match self.look_at(position) {
                Some(idle) => self.consider(idle, &mut walk),
                None => self.judge(),
            }
        }
        self.choose_first_to_try(&mut walk);
        if let Some(candidate) = walk.own_node.take() {
            if self.memory.slots.is_empty()
                && !walk.has_skipped
                && walk.parked.is_empty()
                && self.is_running()
            {
                self.offer_slot(candidate, &mut walk);
            } else {
                walk.has_skipped = true;
            }
        }
        if let Some(budgets) = &walk.budgets {
            self.waits.extend(budgets.wait());
            if let Some(time) = budgets.next_relief() {
                self.wake_at(time);
            }
        }
        if !walk.taken.is_empty() {
            self.wake_at(self.now() + LOOK_AGAIN);
            let wait = || Wait::OtherJob { names: first_few(&walk.taken), count: walk.taken.len() };
            self.waits.extend(self.memory.slots.is_empty().then(wait));
        }
        if let Some(reason) = walk.parked.first() {
            self.waits.push(Wait::Parked { count: walk.parked.len(), reason: reason.clone() });
        } else if !walk.has_skipped && self.memory.slots.is_empty() {
            // Those that have started would keep a full wave from ending. The others have later waves to return in.
            walk.offline.retain(|node| {
                !walk.is_wave_full || self.node_status(&node.name).state == NodeState::Running
            });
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
        let is_new = self.node_status(&node.name).state == NodeState::Pending;
        if is_new && walk.wave_room == 0 {
            (walk.is_blocked, walk.is_wave_full) = (true, true);
            return;
        }
        if self.memory.slots.len() >= self.inputs.terms.concurrency.get() || !self.is_open() {
            (walk.is_blocked, walk.has_skipped) = (true, true);
            return;
        }
        if self.inputs.task.disrupts() && impact != Impact::Harmless && !self.may_change(node) {
            // Only a node of a proven group could fare better.
            let holds_all =
                self.memory.canaries.is_any_down() || self.memory.findings.proven.is_empty();
            (walk.is_blocked, walk.has_skipped) = (is_new && holds_all, true);
            return;
        }
        // Two jobs would both count on the same room.
        if self.inputs.task.size_hint().is_some() && (self.inputs.is_taken)(&node.name) {
            walk.has_skipped = true;
            walk.taken.push(&node.name);
            return;
        }
        let (inputs, memory) = (self.inputs, &*self.memory);
        let budgets = walk.budgets.get_or_insert_with(|| Budgets::count(inputs, memory));
        if !budgets.has_room_for(node) {
            walk.has_skipped = true;
            return;
        }
        if walk.allowance == 0 {
            (walk.is_blocked, walk.has_skipped) = (true, true);
            self.plan.demand.wants_more = true;
            self.waits.extend(self.memory.slots.is_empty().then_some(Wait::Capacity));
            return;
        }
        budgets.take(node);
        walk.allowance -= 1;
        walk.wave_room -= usize::from(is_new);
        self.plan.demand.took_a_turn = true;
        if is_new {
            self.report(&node.name, NodeEvent::Started);
        }
        self.memory.slots.insert(node.name.clone(), None);
        self.note_impact(node, impact);
        self.note_disk(node, None);
        let steps = self.inputs.task.start(&self.at(node));
        if steps.is_empty() {
            self.wake_at(self.now());
        }
        self.take_steps(&node.name, steps);
    }

    fn is_open(&mut self) -> bool {
        let Some(policy) = self.inputs.policy.filter(|_| self.can_act()) else {
            return false;
        };
        let opens = next_opening(&policy.windows, self.now());
        if opens > self.now() {
            self.wake_at(opens);
            if !self.waits.contains(&Wait::Window { until: opens }) {
                self.waits.push(Wait::Window { until: opens });
            }
        }
        opens <= self.now()
    }

    pub(super) fn goes_last(&self, node: &Node) -> bool {
        self.inputs.task.disrupts() && self.inputs.world.own_node == Some(&node.name)
    }

    /// Whether the operator wants nothing started now.
    pub(super) fn is_shut(&self) -> bool {
        let is_outside = |policy: &Policy| next_opening(&policy.windows, self.now()) > self.now();
        matches!(self.inputs.admission, Admission::Held(_))
            || self.inputs.policy.is_some_and(is_outside)
    }

    fn can_act(&self) -> bool {
        *self.inputs.admission == Admission::Open
            && self.inputs.world.freshness.since.is_some()
            && self.memory.are_attempts_stored()
    }

    fn await_offline(&mut self, nodes: &[&Node]) {
        let (Some(policy), Some(watching_since)) =
            (self.inputs.policy, self.inputs.world.freshness.since)
        else {
            return;
        };
        let tally = self.status.tally();
        // A job that has yet to see its first window has asked nothing of its nodes.
        let is_early = tally.running + tally.succeeded + tally.failed + tally.timed_out == 0;
        if nodes.is_empty() || !self.can_act() || (is_early && !self.is_open()) {
            return;
        }
        let patience = policy.wait_for_offline.unwrap_or(self.inputs.terms.timeout);
        let last_ending = self.status.time().unwrap_or(watching_since);
        let mut awaited = Vec::new();
        for node in nodes {
            // A node's own clock may be far ahead.
            let left = node.down_since().filter(|since| *since <= self.now()).unwrap_or_default();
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
