//! A wave's soak, and the gates that servers answer through it.
//!
//! Only time that was watched counts. So an outage of ours or of a gate lengthens a soak, and the
//! clock of a new leader cannot shorten one.

use jiff::{SignedDuration, Timestamp};
use nodeward_api::Wait;
use nodeward_core::task::NodeStatus;

use super::{Lists, Pass, first_few};
use crate::Task;
use crate::gates::Answer;

/// A soak's progress is stored this many times, so a restart repeats at most one such part.
const CHECKPOINTS: i64 = 20;
const SHORTEST_CHECKPOINT_SECONDS: i64 = 5;
/// Gates are asked this many times in a soak, within the two limits below.
const ASKS_PER_SOAK: i32 = 10;
const SHORTEST_INTERVAL: SignedDuration = SignedDuration::from_secs(2);
const LONGEST_INTERVAL: SignedDuration = SignedDuration::from_secs(60);

#[derive(Clone, Copy, Debug)]
pub(super) struct Soak {
    watched: SignedDuration,
    /// The time of the last pass, if the time after it counts.
    last_pass: Option<Timestamp>,
    /// When it was found to have lasted long enough.
    pub(super) ended: Option<Timestamp>,
}

impl Soak {
    pub(super) fn stop_clock(&mut self) {
        self.last_pass = None;
    }
}

/// What the `prometheus` and `webhook` gates have said in this soak.
#[derive(Debug, Default)]
pub(crate) struct RemoteGates {
    /// When the request that is under way began.
    asking: Option<Timestamp>,
    /// With when it was asked for.
    last: Option<(Timestamp, Answer)>,
}

impl RemoteGates {
    pub(crate) fn answered(&mut self, asked: Timestamp, answer: Answer) {
        if self.asking.take_if(|time| *time == asked).is_some() {
            self.last = Some((asked, answer));
        }
    }
}

impl<T: Task> Pass<'_, T> {
    pub(super) fn gate_interval(&self) -> SignedDuration {
        (self.policy().soak / ASKS_PER_SOAK).clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL)
    }

    /// The wave has changed, or cannot be judged, so its soak begins again later.
    pub(super) fn cancel_soak(&mut self) {
        let wave = &mut self.memory.findings.wave;
        (wave.soaked, wave.is_proven) = (None, false);
        if self.memory.soak.take().is_some() {
            self.memory.gates = RemoteGates::default();
            self.memory.watch.leave_soak(false);
        }
    }

    /// Carries the soak on. Returns whether it is over, and all its gates have passed.
    pub(super) fn soak(
        &mut self,
        length: SignedDuration,
        is_in_wave: impl Fn(&NodeStatus) -> bool,
    ) -> bool {
        let watches_nodes = self.inputs.task.disrupts() && !length.is_zero();
        if self.memory.soak.is_none() && watches_nodes {
            self.watch_through_soak(is_in_wave);
            self.wake_at(self.now());
        }
        let ended = self.count_time(length);
        let have_gates_passed = self.ask_gates(ended);
        let Some(ended) = ended else { return false };
        let down = self.memory.watch.in_soak().filter(|(_, is_down)| *is_down);
        let down: Vec<_> = down.map(|(name, _)| name).collect();
        let waiting = self.memory.watch.in_soak().map(|(name, _)| name);
        let wait = match (down.len(), first_few(waiting)) {
            (0, waiting) if waiting.is_empty() => None,
            (0, waiting) => {
                Some(Wait::Gate { message: format!("the last look at {}", waiting.join(", ")) })
            }
            (count, _) => Some(Wait::Recovery { names: first_few(down), count }),
        };
        if let Some(wait) = wait {
            self.wait_once(wait);
            return false;
        }
        let lists = Lists { pods: false, nodes: watches_nodes };
        let is_over = have_gates_passed && self.has_surely_passed(ended, lists);
        if is_over {
            (self.memory.soak, self.memory.gates) = Default::default();
            self.memory.watch.leave_soak(true);
        }
        is_over
    }

    /// Gives when the soak had lasted its `length`, once it has.
    fn count_time(&mut self, length: SignedDuration) -> Option<Timestamp> {
        let (now, watching_since) = (self.now(), self.inputs.world.freshness.since);
        let is_gate_silent = !self.policy().gates.remote.is_empty()
            && matches!(self.memory.gates.last, Some((_, Answer::Unknown(_))));
        let stored = self.memory.findings.wave.soaked.get_or_insert(0);
        let watched = SignedDuration::from_secs((*stored).into());
        let soak = self.memory.soak.get_or_insert(Soak { watched, last_pass: None, ended: None });
        let is_watching = watching_since.is_some() && !is_gate_silent;
        if let Some(last) =
            soak.last_pass.filter(|last| is_watching && watching_since <= Some(*last))
        {
            soak.watched += now.duration_since(last);
        }
        soak.last_pass = is_watching.then_some(now);
        let step = (length.as_secs() / CHECKPOINTS).max(SHORTEST_CHECKPOINT_SECONDS);
        let checkpoint = soak.watched.min(length).as_secs() / step * step;
        *stored = checkpoint.try_into().unwrap_or(u32::MAX);
        let (until, was_over) = (now + length - soak.watched, soak.ended.is_some());
        let next_checkpoint = now + SignedDuration::from_secs(checkpoint + step) - soak.watched;
        soak.ended = (until <= now).then(|| soak.ended.unwrap_or(now));
        let ended = soak.ended;
        if ended.is_none() && is_watching {
            self.wake_at(until.min(next_checkpoint));
            self.waits.push(Wait::Soak { until });
        } else if ended.is_some() && !was_over {
            // The nodes get their last look in the next pass.
            self.wake_at(now);
        }
        ended
    }

    /// Returns whether all have passed since the soak `ended`.
    fn ask_gates(&mut self, ended: Option<Timestamp>) -> bool {
        if self.policy().gates.remote.is_empty() {
            return true;
        }
        let (now, interval) = (self.now(), self.gate_interval());
        let due = match self.memory.gates.last.clone() {
            None => now,
            Some((asked, Answer::Passed)) if ended.is_some_and(|end| asked >= end) => return true,
            Some((asked, Answer::Passed)) => ended.unwrap_or(asked + interval),
            Some((asked, Answer::Unknown(message))) => {
                self.waits.push(Wait::Gate { message });
                asked + interval
            }
            Some((_, Answer::Failed(message))) => {
                self.memory.findings.failed_gate = Some(message);
                self.judge();
                self.wake_at(now);
                return false;
            }
        };
        if self.memory.gates.asking.is_none() && self.has_surely_passed(due, Lists::default()) {
            (self.memory.gates.asking, self.plan.asks_gates) = (Some(now), true);
        }
        false
    }
}
