//! Waves. A node gets its wave when it starts, so an offline node cannot be a canary, and an edit of
//! the policy takes effect at once.

use jiff::SignedDuration;
use nodeward_api::policy::Approval;
use nodeward_api::{Halt, Wait, WaveFindings};
use nodeward_core::task::{NodeState, NodeStatus};

use super::memory::has_started;
use super::retry::{counts_as_failed, is_tried_again};
use super::soak::Soak;
use super::{Pass, first_few};
use crate::{Policy, Task};

/// With more of a wave's nodes dark than this, the release may be what darkens sites.
const MOST_REPLACED: usize = 2;

/// The wave under way.
#[derive(Clone, Debug, Default)]
pub(super) struct Wave {
    /// Counted from 1.
    number: usize,
    of: usize,
    /// How many more nodes may start.
    pub(super) room: usize,
    pub(super) takes_only_canaries: bool,
    /// How many nodes have started in it, and count.
    members: usize,
    /// Those of them whose site is dark.
    dark: Vec<String>,
}

impl Wave {
    pub(super) fn shown(&self) -> Option<nodeward_api::Wave> {
        (self.of > 1).then_some(nodeward_api::Wave { number: self.number, of: self.of })
    }

    fn awaits_dark_sites(&self) -> Wait {
        Wait::DarkSites { names: first_few(&self.dark), count: self.dark.len() }
    }
}

/// The node's wave, if it fills a place there. An edit of the policy may have left only `of` waves.
pub(super) fn wave_of(node: &NodeStatus, of: usize) -> Option<usize> {
    let counts = (has_started(node) || is_tried_again(node)) && !node.findings().is_set_aside;
    counts.then(|| (node.wave.unwrap_or(1) as usize).clamp(1, of))
}

impl<T: Task> Pass<'_, T> {
    /// How many of the job's nodes match the policy's `canaries`, and have work to do. If none
    /// matches at all, the findings say so.
    fn count_canaries(&mut self) -> usize {
        let Some(selector) = &self.policy().canaries else { return 0 };
        if let Some((_, count)) = self.memory.canary_count.as_ref().filter(|it| it.0 == *selector) {
            return *count;
        }
        let fleet = self.inputs.world.fleet;
        let matching =
            self.status.nodes().iter().filter(|status| {
                fleet.get(&status.name).is_some_and(|node| selector.selects(node))
            });
        let has_work = |node: &&NodeStatus| node.state == NodeState::Pending || has_started(node);
        let count = matching.clone().filter(has_work).count();
        self.memory.findings.lacks_canaries = matching.count() == 0;
        // Before the survey, nodes with nothing to do are still pending.
        self.memory.canary_count = self.memory.has_surveyed.then(|| (selector.clone(), count));
        count
    }

    /// How many nodes have been started when each wave ends. The last canary ends one too, and if
    /// none has work to do, one other node stands in.
    pub(super) fn wave_ends(&mut self) -> Vec<usize> {
        let mut ends = self.policy().wave_ends(self.status.nodes().len());
        let canaries = self.count_canaries().max(1);
        if let (Some(_), Err(place)) = (&self.policy().canaries, ends.binary_search(&canaries)) {
            ends.insert(place, canaries);
        }
        ends
    }

    pub(super) fn waves_proven(&self) -> usize {
        let WaveFindings { passed, is_proven, .. } = self.memory.findings.wave;
        passed + usize::from(is_proven)
    }

    /// For a node that has just started.
    pub(super) fn note_wave(&mut self, name: &str) {
        let wave = (self.memory.findings.wave.passed + 1).try_into().ok();
        self.amend(name, |status| status.wave = wave);
    }

    /// A job that began without a record has not numbered its nodes' waves.
    pub(super) fn number_adopted_nodes(&mut self) {
        let started = self.status.nodes().iter().filter(|node| has_started(node));
        if self.inputs.policy.is_none() || started.clone().all(|node| node.wave.is_some()) {
            return;
        }
        let names: Vec<_> = started.map(|node| node.name.clone()).collect();
        let ends = self.wave_ends();
        for (place, name) in names.iter().enumerate() {
            self.memory.findings.wave.passed = ends.partition_point(|end| *end <= place);
            self.note_wave(name);
        }
    }

    /// Where the job is among its waves. Stops it if one has gone wrong.
    pub(super) fn wave(&mut self) -> Wave {
        let Some(policy) = self.inputs.policy.filter(|_| self.is_running() && !self.is_withdrawn())
        else {
            return Wave::default();
        };
        let ends = self.wave_ends();
        let size = |number: usize| ends[number - 1] - ends[..number - 1].last().unwrap_or(&0);
        let (of, state) = (ends.len().max(1), self.memory.findings.wave);
        let number = (state.passed + 1).min(of);
        let counts = self.count_by_wave(of);
        self.judge_waves(policy, (1..of).map(|number| (size(number), counts[number - 1].1)));

        let is_member = |name: &&str| wave_of(self.node_status(name), of) == Some(number);
        let dark: Vec<_> = self.memory.watch.dark().filter(is_member).map(str::to_owned).collect();
        let members = counts[number - 1].0;
        let missing = dark.len().saturating_sub(self.darkness.ordinary_among(members));
        let room = match () {
            () if number == of => usize::MAX,
            () if state.is_proven || state.soaked.is_some() && missing == 0 => 0,
            () => (size(number) + missing).saturating_sub(members),
        };
        let takes_only_canaries = number < of
            && ends[number - 1] <= self.count_canaries()
            && (number > 1 || self.has_canary_left());
        let wave = Wave { number, of, room, takes_only_canaries, members, dark };
        if missing > MOST_REPLACED && !state.is_proven {
            self.stop.get_or_insert_with(|| wave.awaits_dark_sites());
        }
        wave
    }

    /// For each wave, how many nodes have started and how many have failed.
    fn count_by_wave(&self, of: usize) -> Vec<(usize, usize)> {
        let tally = self.status.tally();
        if of == 1 && self.memory.set_aside == (0, 0) && self.memory.failures.tried_again.is_empty()
        {
            let failed = tally.failed + tally.timed_out;
            return vec![(tally.running + tally.succeeded + failed, failed)];
        }
        let mut counts = vec![(0, 0); of];
        for node in self.status.nodes() {
            if let Some(wave) = wave_of(node, of) {
                counts[wave - 1].0 += 1;
                counts[wave - 1].1 += usize::from(counts_as_failed(node));
            }
        }
        counts
    }

    /// `waves` has the size and the failures of each but the last, which protects no other.
    fn judge_waves(&mut self, policy: &Policy, waves: impl Iterator<Item = (usize, usize)>) {
        let allowed = policy.wave_tolerance;
        let mut waves = (1..).zip(waves);
        if let Some((wave, (total, failed))) =
            waves.find(|(_, (total, failed))| *failed > allowed.rounded_down(*total))
        {
            self.fail(Halt::WaveTolerance { wave, failed, total, allowed: allowed.to_string() });
        }
    }

    /// Soaks a wave that has ended, and moves on to the next. `is_exhausted` says that no further
    /// node could join it. Returns whether nothing is left to prove.
    pub(super) fn prove_wave(&mut self, wave: &Wave, is_exhausted: bool) -> bool {
        let Some(policy) = self.inputs.policy.filter(|_| self.is_running()) else {
            self.memory.soak.iter_mut().for_each(Soak::stop_clock);
            return false;
        };
        let (tally, state) = (self.status.tally(), self.memory.findings.wave);
        let is_followed = wave.number < wave.of && tally.pending > 0;
        // A latecomer of the last wave restarts the soak only once it has ended.
        let goes_on = state.is_proven || !is_followed && state.soaked.is_some();
        let has_ended =
            tally.running == 0 && (wave.room == 0 || is_exhausted || tally.pending == 0);
        let is_all_dark = wave.members > 0 && wave.members == wave.dark.len() && !state.is_proven;
        if self.stop.is_some() || is_all_dark || !has_ended && !goes_on {
            if is_all_dark && has_ended {
                self.stop.get_or_insert_with(|| wave.awaits_dark_sites());
            }
            self.cancel_soak();
            return false;
        }
        if !state.is_proven {
            // Only work that can take a node down is worth watching when no wave follows.
            let is_soaked = is_followed || self.inputs.task.disrupts();
            let length = if is_soaked { policy.soak } else { SignedDuration::ZERO };
            let has_nothing_to_prove = length.is_zero() && policy.gates.remote.is_empty();
            if !is_followed && (has_nothing_to_prove || wave.members == 0) {
                return true;
            }
            let is_proven = match wave.members {
                0 => self.skips_empty_wave(wave),
                _ => self.soak(length, |node| wave_of(node, wave.of) == Some(wave.number)),
            };
            if !is_proven {
                return false;
            }
            self.memory.findings.wave = WaveFindings { soaked: None, is_proven, ..state };
        }
        if is_followed && policy.approval == Approval::Manual {
            self.waits.push(Wait::Approval { wave: wave.number + 1 });
        } else if is_followed {
            self.memory.begin_wave(wave.number + 1);
            self.wake_at(self.now());
        }
        !is_followed
    }

    /// Notes that an open rollout has passed its last soak. Nodes that come later join its last wave.
    pub(super) fn establish(&mut self, wave: &Wave, is_proven: bool) {
        let (tally, findings) = (self.status.tally(), &mut self.memory.findings);
        let is_in_doubt = !self.memory.canaries.is_empty() || self.memory.watch.is_in_doubt();
        let has_evidence = tally.succeeded > 0 || tally.unchanged > 0 && tally.pending == 0;
        if is_proven && !is_in_doubt && has_evidence {
            if findings.established.is_none() {
                findings.wave.passed = findings.wave.passed.max(wave.of - 1);
            }
            findings.established = self.status.time();
        }
        let is_unproven = wave.members > 0 && !is_proven && !findings.wave.is_proven;
        self.plan.is_on_trial = self.inputs.task.disrupts()
            && findings.established.is_none()
            && (is_unproven || is_in_doubt);
    }

    /// Whether any canary has yet to start, or counts in its wave.
    fn has_canary_left(&self) -> bool {
        let (selector, fleet) = (self.policy().canaries.as_ref(), self.inputs.world.fleet);
        let is_left =
            |node: &&NodeStatus| node.state == NodeState::Pending || wave_of(node, 1).is_some();
        let mut left =
            self.status.nodes().iter().filter(is_left).filter_map(|it| fleet.get(&it.name));
        selector.is_some_and(|selector| left.any(|node| selector.selects(node)))
    }

    /// Only the first of the canaries' waves waits for one that cannot start.
    fn skips_empty_wave(&mut self, wave: &Wave) -> bool {
        self.waits.extend((wave.takes_only_canaries && wave.number == 1).then_some(Wait::NoCanary));
        wave.takes_only_canaries && wave.number > 1
    }
}
