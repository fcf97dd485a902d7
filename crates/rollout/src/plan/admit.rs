//! Gives slots to the nodes that may start, and gives up on those that stay away.

use std::cmp::Reverse;

use jiff::SignedDuration;
use nodeward_core::task::{NodeEvent, NodeState, Outcome};
use nodeward_core::{Node, text};

use super::budget::Budgets;
use super::observe::{Candidate, Idle};
use super::{Gate, Lists, Pass, TIME_TO_RETURN, Wait};
use crate::policy::next_opening;
use crate::{Impact, Policy, Task};

/// How many nodes with little room are measured before the roomiest is chosen, unless the job's
/// concurrency is higher.
const MEASURED_BEFORE_CHOOSING: usize = 10;
/// Nothing wakes a job when another that disrupts no node frees a slot.
const LOOK_AGAIN: SignedDuration = SignedDuration::from_secs(1);

/// The state of one walk down the queue.
#[derive(Default)]
struct Queue<'a> {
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
    parked: Vec<String>,
    /// The nodes on which another job is at work.
    taken: Vec<&'a str>,
}

impl<'a, T: Task> Pass<'a, T> {
    /// Nodes that have `started` and are idle go before those that are pending.
    pub(super) fn admit(&mut self, started: Vec<Idle<'a>>, wave_room: usize) {
        let allowance = self.inputs.share.allowance(self.memory.slots.len());
        let mut queue = Queue { allowance, wave_room, ..Queue::default() };
        if let Gate::Held(cause) = self.inputs.gate {
            self.waits.push(Wait::Held(cause.clone()));
        }
        for idle in started {
            self.consider(idle, &mut queue);
        }
        for position in 0..self.status.nodes().len() {
            if queue.is_blocked || !self.is_running() {
                break;
            }
            if self.status.nodes()[position].state == NodeState::Pending {
                match self.look_at(position) {
                    Some(idle) => self.consider(idle, &mut queue),
                    None => self.judge(),
                }
            }
        }
        self.choose_first_to_try(&mut queue);
        if let Some(candidate) = queue.own_node.take() {
            if self.memory.slots.is_empty()
                && !queue.has_skipped
                && queue.parked.is_empty()
                && self.is_running()
            {
                self.offer_slot(candidate, &mut queue);
            } else {
                queue.has_skipped = true;
            }
        }
        if let Some(budgets) = &queue.budgets {
            self.waits.extend(budgets.wait());
            if let Some(time) = budgets.next_relief() {
                self.wake_at(time);
            }
        }
        if !queue.taken.is_empty() {
            self.wake_at(self.now() + LOOK_AGAIN);
            self.waits.extend(
                self.memory.slots.is_empty().then(|| Wait::Taken(text::some_of(&queue.taken, 3))),
            );
        }
        if let Some(reason) = queue.parked.first() {
            self.waits.push(Wait::Parked { nodes: queue.parked.len(), reason: reason.clone() });
        } else if !queue.has_skipped && self.memory.slots.is_empty() {
            // Those that have started would keep a full wave from ending. The others have later waves to return in.
            queue.offline.retain(|node| {
                !queue.is_wave_full || self.node_status(&node.name).state == NodeState::Running
            });
            self.await_offline(&queue.offline);
        }
    }

    fn consider(&mut self, idle: Idle<'a>, queue: &mut Queue<'a>) {
        match idle {
            Idle::Offline(node) => queue.offline.push(node),
            Idle::Parked(reason) => queue.parked.push(reason),
            Idle::Startable(candidate) if self.goes_last(candidate.node) => {
                queue.own_node = Some(candidate);
            }
            Idle::Startable(candidate) if candidate.short_room.is_some() && self.awaits_size() => {
                queue.short_of_room.push(candidate);
                queue.has_skipped = true;
            }
            Idle::Startable(_) if queue.is_blocked => {}
            Idle::Startable(candidate) => {
                let enough = self.inputs.terms.concurrency.get().max(MEASURED_BEFORE_CHOOSING);
                if queue.short_of_room.len() < enough {
                    self.offer_slot(candidate, queue);
                } else {
                    queue.is_blocked = true;
                }
            }
        }
    }

    /// If no node at work will show the size, the roomiest so far goes alone.
    fn choose_first_to_try(&mut self, queue: &mut Queue<'a>) {
        let mut waiting = std::mem::take(&mut queue.short_of_room);
        if !waiting.is_empty() && self.is_running() && !self.expects_size() {
            waiting.sort_by_key(|candidate| Reverse(candidate.short_room));
            queue.is_blocked = false;
            // A topology budget may keep the roomiest back.
            for (position, candidate) in waiting.iter().enumerate() {
                self.offer_slot(*candidate, queue);
                if self.memory.has_slot(&candidate.node.name) {
                    self.memory.disks.first_to_try = Some(candidate.node.name.clone());
                    waiting.remove(position);
                    break;
                }
                if queue.is_blocked {
                    break;
                }
            }
        }
        self.waits.extend((!waiting.is_empty()).then_some(Wait::Size(waiting.len())));
    }

    fn offer_slot(&mut self, Candidate { node, impact, .. }: Candidate<'a>, queue: &mut Queue<'a>) {
        let is_new = self.node_status(&node.name).state == NodeState::Pending;
        if is_new && queue.wave_room == 0 {
            (queue.is_blocked, queue.is_wave_full) = (true, true);
            return;
        }
        if self.memory.slots.len() >= self.inputs.terms.concurrency.get() || !self.is_open() {
            (queue.is_blocked, queue.has_skipped) = (true, true);
            return;
        }
        if self.inputs.task.disrupts() && impact != Impact::Harmless && !self.may_change(node) {
            // Only a node of a proven group could fare better.
            let holds_all =
                self.memory.canaries.is_any_down() || self.memory.findings.proven.is_empty();
            (queue.is_blocked, queue.has_skipped) = (is_new && holds_all, true);
            return;
        }
        // Two jobs would both count on the same room.
        if self.inputs.task.disk_guard().is_some() && (self.inputs.is_taken)(&node.name) {
            queue.has_skipped = true;
            queue.taken.push(&node.name);
            return;
        }
        let (inputs, memory) = (self.inputs, &*self.memory);
        let budgets = queue.budgets.get_or_insert_with(|| Budgets::count(inputs, memory));
        if !budgets.has_room_for(node) {
            queue.has_skipped = true;
            return;
        }
        if queue.allowance == 0 {
            (queue.is_blocked, queue.has_skipped) = (true, true);
            self.plan.demand.wants_more = true;
            self.waits.extend(self.memory.slots.is_empty().then_some(Wait::Capacity));
            return;
        }
        budgets.take(node);
        queue.allowance -= 1;
        queue.wave_room -= usize::from(is_new);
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
            if !self.waits.contains(&Wait::Window(opens)) {
                self.waits.push(Wait::Window(opens));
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
        matches!(self.inputs.gate, Gate::Held(_)) || self.inputs.policy.is_some_and(is_outside)
    }

    fn can_act(&self) -> bool {
        *self.inputs.gate == Gate::Open && self.inputs.world.sight.since.is_some()
    }

    fn await_offline(&mut self, nodes: &[&Node]) {
        let (Some(policy), Some(in_sight)) = (self.inputs.policy, self.inputs.world.sight.since)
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
        let last_ending = self.status.time().unwrap_or(in_sight);
        let mut awaited = Vec::new();
        for node in nodes {
            // A node's own clock may be far ahead.
            let left = node.down_since().filter(|since| *since <= self.now()).unwrap_or_default();
            let until =
                (last_ending.max(left) + patience).max(in_sight + patience.min(TIME_TO_RETURN));
            if self.has_surely_passed(until, Lists::NODES) {
                let reason = format!(
                    "{}, and was given {patience:#} to return",
                    self.node_status(&node.name).reason
                );
                self.close(&node.name, Outcome::Absent, &reason);
            } else {
                awaited.push(until);
            }
        }
        self.waits.extend(
            awaited.iter().max().map(|&until| Wait::Offline { nodes: awaited.len(), until }),
        );
    }
}
