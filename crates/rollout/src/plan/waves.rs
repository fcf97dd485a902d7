//! Waves. The number of nodes that have been worked on tells which is under way, so an offline node
//! cannot be a canary, and an edit of the policy takes effect at once.

use nodeward_api::{Cause, Halt, Wait};
use nodeward_core::task::{NodeStatus, Outcome, Tally};

use super::memory::has_started;
use super::{Lists, Pass, first_few};
use crate::{Policy, Task};

#[derive(Clone, Copy, Default)]
pub(super) struct Wave {
    /// Which of how many, if there are several.
    pub(super) number: Option<nodeward_api::Wave>,
    /// How many more nodes may start.
    pub(super) room: usize,
    pub(super) is_soaking: bool,
}

fn started(tally: Tally) -> usize {
    tally.running + tally.succeeded + tally.failed + tally.timed_out
}

impl<T: Task> Pass<'_, T> {
    /// For a node that has just started.
    pub(super) fn note_wave(&mut self, name: &str) {
        let Some(policy) = self.inputs.policy else { return };
        let (ends, started) =
            (policy.wave_ends(self.status.nodes().len()), started(self.status.tally()));
        let wave = (1..).zip(&ends).find(|(_, end)| started <= **end).map(|(wave, _)| wave);
        self.amend(name, |status| status.wave = wave);
    }

    /// Where the job is among its waves. Halts it if one has gone wrong.
    pub(super) fn wave(&mut self) -> Wave {
        let Some(policy) = self.inputs.policy.filter(|_| self.is_running()) else {
            return Wave::default();
        };
        let (ends, tally) = (policy.wave_ends(self.status.nodes().len()), self.status.tally());
        let started = started(tally);
        let index = ends.iter().position(|end| started <= *end).unwrap_or(0);
        let end = ends.get(index).copied().unwrap_or(0);

        let is_last = tally.pending == 0;
        let has_ended = started > 0 && tally.running == 0 && (started == end || is_last);
        // Only work that can take a node down is worth watching when no wave follows.
        let is_soaking =
            has_ended && (!is_last || self.inputs.task.disrupts()) && self.soak(policy);
        self.judge_waves(policy, &ends);

        let moves_on = has_ended && !is_soaking && index + 1 < ends.len() && !is_last;
        let index = index + usize::from(moves_on);
        let room = ends.get(index).map_or(0, |end| end - started);
        let number = nodeward_api::Wave { number: index + 1, of: ends.len() };
        Wave { number: (ends.len() > 1).then_some(number), room, is_soaking }
    }

    /// Whether the soak goes on.
    fn soak(&mut self, policy: &Policy) -> bool {
        let Some(until) =
            self.status.time().filter(|_| !policy.soak.is_zero()).map(|time| time + policy.soak)
        else {
            return false;
        };
        let is_watched = self.inputs.task.disrupts();
        let is_over = self.has_surely_passed(until, Lists { pods: false, nodes: is_watched });
        let doubtful = if is_watched { self.find_relapses(policy, until) } else { Vec::new() };
        let wait = match (is_over, doubtful.is_empty()) {
            (true, true) => return false,
            (true, false) => Wait::Recovery { names: first_few(&doubtful), count: doubtful.len() },
            (false, _) => Wait::Soak { until },
        };
        if !self.waits.contains(&wait) {
            self.waits.push(wait);
        }
        true
    }

    /// Fails the nodes that went down before `until` and stayed down. Gives those that still have time.
    fn find_relapses(&mut self, policy: &Policy, until: jiff::Timestamp) -> Vec<String> {
        let succeeded =
            self.status.nodes().iter().filter(|node| node.outcome() == Some(Outcome::Succeeded));
        let nodes = succeeded.filter_map(|node| self.inputs.world.fleet.get(&node.name));
        let down: Vec<_> = nodes
            .filter_map(|node| {
                Some((node.name.clone(), node.down_since().filter(|since| *since <= until)?))
            })
            .collect();
        let (grace, mut doubtful) = (policy.not_ready_grace, Vec::new());
        for (name, since) in down {
            let deadline = self
                .inputs
                .world
                .freshness
                .since
                .map(|watching_since| since.max(watching_since) + grace);
            if deadline.is_some_and(|deadline| self.has_surely_passed(deadline, Lists::NODES)) {
                self.relapse(&name, Cause::DownInSoak { grace });
            } else {
                doubtful.push(name);
            }
        }
        doubtful
    }

    /// The last wave protects no other, so only the job's own tolerance applies to it.
    fn judge_waves(&mut self, policy: &Policy, ends: &[usize]) {
        let tally = self.status.tally();
        if ends.len() < 2 || tally.failed + tally.timed_out == 0 {
            return;
        }

        let nodes = self.memory.started.iter().map(|position| &self.status.nodes()[*position]);
        let mut started = nodes.filter(|node| has_started(node));
        let starts = std::iter::once(0).chain(ends.iter().copied());
        let sizes = starts.zip(&ends[..ends.len() - 1]).map(|(start, end)| end - start);
        let allowed = policy.wave_tolerance;
        let cause = (1..).zip(sizes).find_map(|(wave, total)| {
            let outcomes = started.by_ref().take(total).filter_map(NodeStatus::outcome);
            let failed = outcomes.filter(|outcome| outcome.is_failure()).count();
            (failed > allowed.rounded_down(total)).then(|| Halt::WaveTolerance {
                wave,
                failed,
                total,
                allowed: allowed.to_string(),
            })
        });
        if let Some(cause) = cause {
            self.halt(cause);
        }
    }
}
