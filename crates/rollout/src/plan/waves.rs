//! Waves. They are not stored: the number of nodes that have been worked on tells which is under way.

use nodeward_core::task::{NodeState, NodeStatus, Outcome};
use nodeward_core::text;

use super::{Lists, Pass, Wait};
use crate::{Policy, Task};

#[derive(Clone, Copy, Default)]
pub(super) struct Wave {
    /// Which of how many, if there are several.
    pub(super) number: Option<(usize, usize)>,
    /// How many more nodes may start.
    pub(super) room: usize,
    pub(super) is_soaking: bool,
}

/// Whether the node fills a place in a wave.
pub(super) fn has_started(node: &NodeStatus) -> bool {
    node.state == NodeState::Running || node.outcome().is_some_and(Outcome::was_worked_on)
}

impl<T: Task> Pass<'_, T> {
    /// Where the job is among its waves. Halts it if one has gone wrong.
    pub(super) fn wave(&mut self) -> Wave {
        let Some(policy) = self.inputs.policy.filter(|_| self.is_running()) else {
            return Wave::default();
        };
        let (ends, tally) = (policy.wave_ends(self.status.nodes().len()), self.status.tally());
        let started = tally.running + tally.succeeded + tally.failed + tally.timed_out;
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
        Wave { number: (ends.len() > 1).then_some((index + 1, ends.len())), room, is_soaking }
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
            (true, false) => Wait::Recovery(text::some_of(doubtful, 3)),
            (false, _) => Wait::Soak(until),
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
            let deadline =
                self.inputs.world.sight.since.map(|in_sight| since.max(in_sight) + grace);
            if deadline.is_some_and(|deadline| self.has_surely_passed(deadline, Lists::NODES)) {
                let reason = format!("the node was not Ready for over {grace:#} during the soak");
                self.relapse(&name, &reason);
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

        let nodes = self.memory.started.iter().filter_map(|name| self.status.node(name));
        let mut started = nodes.filter(|node| has_started(node));
        let starts = std::iter::once(0).chain(ends.iter().copied());
        let sizes = starts.zip(&ends[..ends.len() - 1]).map(|(start, end)| end - start);
        let cause = sizes.enumerate().find_map(|(index, size)| {
            let failed = started.by_ref().take(size).filter(|node| node.outcome().is_some_and(Outcome::is_failure)).count();
            let (wave, allowed) = (index + 1, policy.wave_tolerance);
            (failed > allowed.rounded_down(size)).then(|| format!("{failed}/{size} nodes of wave {wave} failed, more than waveTolerance ({allowed}) allows"))
        });
        if let Some(cause) = cause {
            self.halt(&cause);
        }
    }
}
