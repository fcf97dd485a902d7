//! Asks the task about a node, and carries its answer into the status.

use nodeward_core::task::{JobState, NodeEvent, NodeState, NodeStatus, Outcome};
use nodeward_core::{Node, text};

use super::budget::Budgets;
use super::disk::pressure_reason;
use super::memory::Retry;
use super::{Gate, Lists, Pass, Setback, TIME_TO_RETURN};
use crate::{AtNode, Disk, Impact, Limit, Observation, Progress, Step, Task};

/// Room for an agent's last log lines.
const LONGEST_REASON: usize = 2048;
const LONGEST_ITEM_REASON: usize = 512;

/// A node that wants a slot.
#[derive(Clone, Copy)]
pub(super) struct Candidate<'a> {
    pub(super) node: &'a Node,
    pub(super) impact: Impact,
    /// The room on its disk, if that has been found too little to go on with.
    pub(super) short_room: Option<u64>,
}

/// A node that has neither a slot nor a result.
pub(super) enum Idle<'a> {
    Startable(Candidate<'a>),
    Offline(&'a Node),
    /// For this reason.
    Parked(String),
}

impl<'a, T: Task> Pass<'a, T> {
    /// Looks at the nodes in these states, and gives those that have started and are idle.
    pub(super) fn look_at_all(&mut self, wanted: impl Fn(NodeState) -> bool) -> Vec<Idle<'a>> {
        let mut idle = Vec::new();
        for position in 0..self.status.nodes().len() {
            if wanted(self.status.nodes()[position].state) {
                let seen = self.look_at(position);
                idle.extend(
                    seen.filter(|_| self.status.nodes()[position].state == NodeState::Running),
                );
            }
        }
        idle
    }

    pub(super) fn look_at(&mut self, position: usize) -> Option<Idle<'a>> {
        let name = self.status.nodes()[position].name.clone();
        if self.memory.busy.contains(&name) {
            return None;
        }
        let Some(node) = self.inputs.world.fleet.get(&name) else {
            self.lose(&name);
            return None;
        };
        let observation = self.inputs.task.observe(&self.at(node));
        self.record(node, &observation);
        self.learn_digests(node, &observation);
        self.learn_size(&observation);
        let Observation { progress, steps, wake_at, impact, limit, disk, .. } = observation;
        if let Some(time) = wake_at {
            self.wake_at(time);
        }
        let candidate = Candidate { node, impact, short_room: short_room(disk) };
        let is_at_work = matches!(progress, Progress::Working(_) | Progress::Untimed(_));
        if is_at_work && self.memory.has_surveyed && !self.memory.has_slot(&name) {
            self.memory.unadmitted.insert(name.clone());
        }
        let (progress, steps) = match progress {
            Progress::Untimed(_) if impact == Impact::Beginning => {
                match self.why_not_change(node) {
                    Some(reason) => (Progress::Untimed(reason.to_owned()), Vec::new()),
                    None => (progress, steps),
                }
            }
            Progress::Ready | Progress::Working(_) if self.must_step_back(candidate) => {
                (Progress::Ready, Vec::new())
            }
            // Its first steps failed, or someone has undone them.
            Progress::Ready if self.memory.has_slot(&name) && self.is_running() => {
                (Progress::Working(String::new()), self.inputs.task.start(&self.at(node)))
            }
            progress => (progress, steps),
        };
        if !matches!(progress, Progress::Ready | Progress::Parked(_)) {
            self.note_impact(node, impact);
            if self.note_disk(node, disk) && !matches!(progress, Progress::Ended(..)) {
                self.end(node, Outcome::Failed, &pressure_reason());
                return None;
            }
        }
        let setback = self.take_steps(&name, steps);
        match (progress, setback) {
            (Progress::Ended(outcome, reason), _) => self.end(node, outcome, &reason),
            (_, Some(Setback::OfNode(reason))) => self.end(node, Outcome::Failed, &reason),
            (Progress::Ready, _) => return self.set_aside(candidate, None),
            (Progress::Parked(reason), _) => return self.set_aside(candidate, Some(reason)),
            (_, Some(Setback::Lasting(reason))) => {
                self.keep_time(node, limit, &reason, Outcome::Failed);
            }
            (_, Some(Setback::Passing(reason) | Setback::OfJob(reason)))
            | (Progress::Untimed(reason), None) => {
                self.memory.slots.insert(name.clone(), None);
                self.tell(&name, &reason);
            }
            (Progress::Working(reason), None) => {
                self.keep_time(node, limit, &reason, Outcome::TimedOut);
            }
        }
        None
    }

    /// Whether the node must give up its slot, and wait for another turn, before its next steps.
    fn must_step_back(&mut self, Candidate { node, impact, short_room }: Candidate) -> bool {
        let is_first_to_try = self.memory.disks.first_to_try.as_ref() == Some(&node.name);
        let is_held = matches!(self.inputs.gate, Gate::Held(_));
        (self.has_never_begun(&node.name) && self.is_shut())
            || (short_room.is_some() && self.awaits_size() && !is_first_to_try)
            || (impact == Impact::Beginning
                && (is_held
                    || self.memory.unadmitted.contains(&node.name)
                    || !self.may_change(node)))
    }

    /// For a node that is out of service already. It keeps its slot, or it would wait for room in a
    /// budget that it fills itself, and a pause does not leave it so.
    fn why_not_change(&self, node: &Node) -> Option<&'static str> {
        if self.memory.canaries.is_any_down() {
            return Some("prepared; waiting for a node that was changed to be Ready again");
        }
        (self.memory.unadmitted.contains(&node.name)
            && Budgets::count(self.inputs, self.memory).is_exceeded_at(node))
        .then_some("prepared; waiting for room in the topology budget")
    }

    pub(super) fn at<'n>(&'n self, node: &'n Node) -> AtNode<'n> {
        AtNode {
            node,
            pods: self.inputs.pods.get(&node.name).map_or(&[], Vec::as_slice),
            status: self.node_status(&node.name),
            is_stored: self.memory.is_stored(&node.name),
            has_slot: self.memory.has_slot(&node.name),
            is_halted: self.status.state() == JobState::Halted,
            policy: self.inputs.policy,
            findings: &self.memory.findings,
            now: self.now(),
        }
    }

    pub(super) fn node_status(&self, name: &str) -> &NodeStatus {
        self.inputs.task.node_status(self.status, name).expect("every name comes from the status")
    }

    /// Whether the node has a slot, and its very first steps have yet to succeed.
    fn has_never_begun(&self, name: &str) -> bool {
        let is_retried =
            |retry: &Retry| matches!(retry.setback, Setback::Passing(_) | Setback::Lasting(_));
        self.memory.retries.get(name).is_some_and(is_retried)
            && !self.inputs.pods.contains_key(name)
            && self.node_status(name).actions.is_empty()
    }

    /// Records that the node has started, and the stages and versions that it reports.
    fn record(&mut self, node: &Node, observation: &Observation) {
        let name = node.name.as_str();
        if self.node_status(name).state == NodeState::Pending {
            let has_started = match &observation.progress {
                Progress::Working(_) | Progress::Untimed(_) => true,
                Progress::Ended(outcome, _) => outcome.was_worked_on(),
                Progress::Ready | Progress::Parked(_) => {
                    self.is_running()
                        && short_room(observation.disk).is_none()
                        && (self.inputs.pods.contains_key(name) || !observation.stages.is_empty())
                }
            };
            if has_started {
                self.report(name, NodeEvent::Started);
            }
        }
        if self.node_status(name).state == NodeState::Running {
            for (stage, failure) in &observation.stages {
                match failure {
                    Some(reason) => self.report(
                        name,
                        NodeEvent::Failed(*stage, text::clip(reason, LONGEST_REASON)),
                    ),
                    None if self
                        .node_status(name)
                        .has_reached(*stage, self.inputs.task.stages()) => {}
                    None => self.report(name, NodeEvent::Passed(*stage)),
                }
            }
        }
        let status = self.node_status(name);
        if let Some((historic, current)) = &observation.versions
            && (historic, current) != (&status.historic_version, &status.current_version)
        {
            self.amend(name, |status| {
                (status.historic_version, status.current_version) =
                    (historic.clone(), current.clone());
            });
        }
    }

    /// Plans the steps unless they failed a moment ago, and gives the setback that they last met.
    pub(super) fn take_steps(&mut self, name: &str, steps: Vec<Step>) -> Option<Setback> {
        if steps.is_empty() {
            self.memory.retries.remove(name);
            return None;
        }
        let retry = self.memory.retries.get(name).map(|retry| (retry.at, self.weigh(retry)));
        match retry {
            Some((_, Setback::OfNode(_))) => {}
            // No node gets past this, so the one that met it must not hold the job open.
            Some((_, Setback::OfJob(reason))) => return Some(Setback::OfNode(reason)),
            Some((at, _)) if self.now() < at => self.wake_at(at),
            _ => {
                self.memory.busy.insert(name.to_owned());
                self.plan.steps.push((name.to_owned(), steps));
            }
        }
        retry.map(|(_, setback)| setback)
    }

    /// A failure that outlasts a timeout while all else works is not passing.
    fn weigh(&self, retry: &Retry) -> Setback {
        let patience = self.inputs.terms.timeout.max(TIME_TO_RETURN);
        let has_lasted = self
            .inputs
            .world
            .sight
            .since
            .is_some_and(|in_sight| retry.since.max(in_sight) + patience <= self.now());
        match &retry.setback {
            Setback::Passing(reason) if has_lasted => Setback::Lasting(reason.clone()),
            setback => setback.clone(),
        }
    }

    fn keep_time(&mut self, node: &Node, limit: Option<Limit>, reason: &str, outcome: Outcome) {
        let (now, sight) = (self.now(), self.inputs.world.sight);
        let timeout = limit.map_or(self.inputs.terms.timeout, |limit| limit.duration);
        let step = limit.map(|limit| limit.step);
        let last_step = match step {
            Some(step) => self.memory.limit_steps.insert(node.name.clone(), step),
            None => self.memory.limit_steps.remove(&node.name),
        };
        if let Some(clock) = self.memory.slots.get_mut(&node.name).filter(|_| step != last_step) {
            *clock = None;
        }
        if !self.memory.has_slot(&node.name) {
            // The task may have steps that it takes only with a slot.
            self.wake_at(now);
        }
        let since = *self
            .memory
            .slots
            .entry(node.name.clone())
            .or_default()
            .get_or_insert(now - sight.lost_for);
        self.tell(&node.name, reason);
        let Some(in_sight) = sight.since else {
            return;
        };
        let deadline =
            (since + sight.lost_for + timeout).max(in_sight + timeout.min(TIME_TO_RETURN));
        let lists = Lists { pods: true, nodes: self.inputs.task.disrupts() };
        if !self.memory.busy.contains(&node.name) && self.has_surely_passed(deadline, lists) {
            let limit = match limit {
                Some(Limit { name, .. }) => format!("no result within {name}"),
                None => format!("no result within timeoutSeconds ({})", timeout.as_secs()),
            };
            let parts = [
                limit.as_str(),
                if node.is_ready() { "" } else { "the node is not Ready" },
                reason,
            ];
            self.end(
                node,
                outcome,
                &parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(": "),
            );
        }
    }

    fn set_aside(&mut self, candidate: Candidate<'a>, parked: Option<String>) -> Option<Idle<'a>> {
        let node = candidate.node;
        let (name, fence) = (node.name.as_str(), self.inputs.world.fence);
        self.memory.slots.remove(name);
        self.memory.unadmitted.remove(name);
        self.memory.canaries.end_trial(name);
        self.memory.disks.stop_work(name);
        // A node that has only been measured must not fill a wave.
        let counts_as_unstarted = !self.is_running() || candidate.short_room.is_some();
        if counts_as_unstarted && self.node_status(name).state == NodeState::Running {
            self.report(name, NodeEvent::Requeued);
        }
        if !self.is_running() {
            return None;
        }
        let (idle, reason) = match parked {
            Some(reason) => (Idle::Parked(reason.clone()), reason),
            None if !fence.admits(node) => {
                self.end(
                    node,
                    Outcome::Refused,
                    &format!("the node no longer matches --eligible-nodes ({fence})"),
                );
                return None;
            }
            None if node.departing => (Idle::Offline(node), "the node is being removed".to_owned()),
            None if !node.is_ready() => (Idle::Offline(node), "the node is not Ready".to_owned()),
            None if self.goes_last(node) => (
                Idle::Startable(candidate),
                "the node runs the controller, so it goes last".to_owned(),
            ),
            None if candidate.short_room.is_some() && self.awaits_size() => (
                Idle::Startable(candidate),
                "the disk has little room, so the node waits for the images' size".to_owned(),
            ),
            None => (Idle::Startable(candidate), String::new()),
        };
        self.tell(name, &reason);
        Some(idle)
    }

    fn lose(&mut self, name: &str) {
        // After a restart, nobody knows which of the running nodes had a slot.
        let may_have_had_slot =
            !self.memory.has_surveyed && self.node_status(name).state == NodeState::Running;
        let (outcome, reason) =
            match (self.memory.has_slot(name) || may_have_had_slot, self.inputs.task.disrupts()) {
                // The work may be why it was deleted.
                (true, true) => (Outcome::TimedOut, "the node was deleted during the work"),
                (true, false) => (Outcome::Absent, "the node was deleted during the work"),
                (false, _) => (Outcome::Absent, "the node was deleted"),
            };
        self.close(name, outcome, reason);
    }

    fn end(&mut self, node: &Node, outcome: Outcome, reason: &str) {
        if outcome.was_worked_on() {
            let mut items = self.inputs.task.items(&self.at(node));
            for failure in items.iter_mut().filter_map(|item| item.failure.as_mut()) {
                *failure = text::clip(failure, LONGEST_ITEM_REASON);
            }
            self.amend(&node.name, |status| status.items = items);
        }
        self.close(&node.name, outcome, reason);
    }

    pub(super) fn close(&mut self, name: &str, outcome: Outcome, reason: &str) {
        self.memory.forget(name);
        self.note_end_of_change(name, outcome);
        self.note_end_of_writing(name, outcome);
        // It may have been the last of a wave that was looked at before.
        self.wake_at(self.now());
        self.report(name, NodeEvent::Ended(outcome, text::clip(reason, LONGEST_REASON)));
        if outcome.is_failure() {
            self.plan.failed.push(name.to_owned());
        }
    }

    /// Fails a node after all, if it had succeeded.
    pub(super) fn relapse(&mut self, name: &str, reason: &str) {
        if self.node_status(name).outcome() == Some(Outcome::Succeeded) {
            self.note_end_of_change(name, Outcome::Failed);
            self.report(name, NodeEvent::Relapsed(reason.to_owned()));
            self.plan.failed.push(name.to_owned());
        }
    }

    fn tell(&mut self, name: &str, reason: &str) {
        if self.node_status(name).reason != reason {
            self.report(name, NodeEvent::Waiting(text::clip(reason, LONGEST_REASON)));
        }
    }

    fn amend(&mut self, name: &str, change: impl FnOnce(&mut NodeStatus)) {
        let mut status = self.node_status(name).clone();
        change(&mut status);
        let updated =
            self.inputs.task.update_node_status(self.status, status, self.inputs.world.now);
        self.plan.faults.extend(updated.err());
        self.memory.note_change(name, self.status.revision());
    }
}

fn short_room(disk: Option<Disk>) -> Option<u64> {
    match disk? {
        Disk::Short { room } => Some(room),
        Disk::Silent | Disk::Writing { .. } | Disk::Written { .. } | Disk::Unmeasured => None,
    }
}
