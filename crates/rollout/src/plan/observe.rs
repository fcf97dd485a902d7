//! Asks the task about a node, and decides what follows from its answer.

use jiff::Timestamp;
use nodeward_api::{Cause, Reason};
use nodeward_core::Node;
use nodeward_core::task::{JobState, NodeEvent, NodeState, NodeStatus, Outcome};

use super::idle::{Candidate, Idle};
use super::workloads::Verdict;
use super::{Pass, StepError};
use crate::{AtNode, Disk, Impact, Interruption, Observation, Progress, Step, Task};

impl<'a, T: Task> Pass<'a, T> {
    /// Looks at the nodes that have started, or at all without a result. Gives those that have
    /// started and are idle.
    pub(super) fn look_at_started(&mut self, also_pending: bool) -> Vec<Idle<'a>> {
        let with_pods = self.inputs.pods.keys().filter(|_| self.is_withdrawn());
        let named = self.memory.failures.tried_again.iter().chain(with_pods);
        let named = named.filter_map(|name| self.status.position(name));
        let mut positions: Vec<_> = self.status.running().chain(named).collect();
        if also_pending {
            positions.extend(self.status.pending_from(0));
        }
        positions.sort_unstable();
        positions.dedup();
        positions.retain(|position| self.status.nodes()[*position].outcome().is_none());
        let look = |position| {
            let seen = self.look_at(position);
            let node = &self.status.nodes()[position];
            seen.filter(|_| node.state == NodeState::Running || self.is_tried_again(&node.name))
        };
        positions.into_iter().filter_map(look).collect()
    }

    pub(super) fn look_at_named(&mut self, name: &str) {
        self.status.position(name).and_then(|position| self.look_at(position));
    }

    pub(super) fn look_at(&mut self, position: usize) -> Option<Idle<'a>> {
        self.plan.looks += 1;
        let name = &self.status.nodes()[position].name;
        if self.memory.busy.contains(name) {
            return None;
        }
        let Some(node) = self.inputs.world.fleet.get(name) else {
            self.lose(&name.clone());
            return None;
        };
        let name = node.name.as_str();
        let mut observation = self.inputs.task.observe(&self.at(node));
        if self.is_superseded(node, &observation) || self.is_retried(node, &observation) {
            return None;
        }
        if self.holds_back(node, &observation) {
            return None;
        }
        self.leave_to_older(node, &mut observation);
        self.suspend_if_away(node, &mut observation);
        let is_taken_over = self.take_over_change(node, &mut observation);
        self.record(node, &observation);
        self.note_download(node, &observation);
        if self.learn_digests(node, &observation) {
            observation.progress = Progress::Untimed(String::new());
        }
        self.learn_size(&observation);
        // The watch that follows its result looks at its workloads.
        if !is_taken_over {
            self.gate_success(node, &mut observation);
        }
        if let Some(time) = observation.wake_at {
            self.wake_at(time);
        }
        let is_at_work =
            matches!(observation.progress, Progress::Working(_) | Progress::Untimed(_));
        if is_at_work && !self.memory.has_slot(name) {
            // Only a hold proves that the leader before us had room for the node.
            let is_inherited = !self.memory.has_surveyed && self.inputs.task.is_held(node);
            self.memory.unadmitted.extend((!is_inherited).then(|| name.to_owned()));
        }
        let (impact, short_room) = (observation.impact, short_room(observation.disk));
        let candidate = Candidate { node, impact, short_room };
        self.allow_steps(candidate, &mut observation);
        self.follow(candidate, observation)
    }

    /// Takes the observation's steps, and keeps the node's time.
    fn follow(&mut self, candidate: Candidate<'a>, observation: Observation) -> Option<Idle<'a>> {
        let Observation { progress, cause, steps, impact, limit, disk, .. } = observation;
        let (node, name) = (candidate.node, candidate.node.name.as_str());
        if !matches!(progress, Progress::Ready | Progress::Parked(_)) {
            self.note_impact(node, impact);
            if self.note_disk(node, disk) && !matches!(progress, Progress::Ended(..)) {
                self.end(node, Outcome::Failed, Cause::DiskPressure.into());
                return None;
            }
        }
        let told = |message| Reason { cause, message };
        let failed = |message| Reason { cause: Some(Cause::RequestFailed), message };
        match (progress, self.take_steps(name, steps)) {
            (Progress::Ended(outcome, text), _) => self.end(node, outcome, told(text)),
            (_, Some(StepError::OfNode(text))) => self.end(node, Outcome::Failed, failed(text)),
            (Progress::Ready, _) => return self.leave_idle(candidate, None),
            (Progress::Parked(text), _) => return self.leave_idle(candidate, Some(told(text))),
            (_, Some(StepError::Lasting(text))) => {
                self.keep_time(node, limit, failed(text), Outcome::Failed);
            }
            (
                _,
                Some(StepError::Passing(text) | StepError::Blocked(text) | StepError::OfJob(text)),
            ) => self.stop_time(name, failed(text)),
            (Progress::Untimed(text), None) => self.stop_time(name, told(text)),
            (Progress::Working(text), None) => {
                self.keep_time(node, limit, told(text), Outcome::TimedOut);
            }
        }
        None
    }

    /// Whether the work so far has left the node's host as it was, and nothing follows by itself.
    pub(super) fn is_untouched(&self, node: &Node, impact: Impact) -> bool {
        !self.inputs.task.disrupts()
            || impact != Impact::Changing && !self.inputs.task.is_held(node)
    }

    /// Whether the node can still be left to another rollout.
    pub(super) fn can_give_way(&self, node: &Node, observation: &Observation) -> bool {
        match observation.progress {
            Progress::Ready | Progress::Parked(_) => true,
            Progress::Working(_) | Progress::Untimed(_) => {
                self.is_untouched(node, observation.impact)
            }
            Progress::Ended(outcome, _) => outcome == Outcome::Refused,
        }
    }

    /// Ends a node that a newer job has taken, unless our own change is under way there.
    fn is_superseded(&mut self, node: &Node, observation: &Observation) -> bool {
        let Some(job) = self.memory.superseded.get(&node.name).cloned() else { return false };
        let gives_way = self.can_give_way(node, observation);
        if gives_way {
            self.close(&node.name, Outcome::Absent, Cause::Superseded { job }.into());
        }
        gives_way
    }

    /// Begins a new attempt on a node whose failure says nothing against the work.
    fn is_retried(&mut self, node: &'a Node, observation: &Observation) -> bool {
        let status = self.node_status(&node.name);
        let is_unconfirmed = match observation.interruption {
            _ if status.state != NodeState::Running => return false,
            Some(Interruption::Untouched) => false,
            Some(Interruption::Unconfirmed) if self.inputs.task.boots_to_roll_back(node) => {
                self.amend_findings(&node.name, |findings| findings.was_unconfirmed = true);
                return false;
            }
            Some(Interruption::Unconfirmed)
                if self.is_running() && !status.findings().was_unconfirmed =>
            {
                true
            }
            _ => return false,
        };
        self.give_up_slot(node);
        self.report(&node.name, NodeEvent::Retried);
        self.amend_findings(&node.name, |findings| findings.was_unconfirmed |= is_unconfirmed);
        self.wake_at(self.now());
        true
    }

    /// A node that drops out with nothing changed has not failed. It gives up its slot, keeps its
    /// Pod, and queues for another turn when it is back.
    fn suspend_if_away(&self, node: &Node, observation: &mut Observation) {
        let is_at_work =
            matches!(observation.progress, Progress::Working(_) | Progress::Untimed(_));
        let is_away = !self.is_online(node) || self.node_status(&node.name).findings().is_requeued;
        if is_at_work && is_away && self.is_untouched(node, observation.impact) {
            (observation.progress, observation.steps) = (Progress::Ready, Vec::new());
        }
    }

    /// A changed node is done only once its workloads are Ready again. One that is down is left to the watch.
    fn gate_success(&mut self, node: &Node, observation: &mut Observation) {
        if !matches!(observation.progress, Progress::Ended(Outcome::Succeeded, _))
            || !node.is_ready()
            || self.is_withdrawn()
        {
            return;
        }
        let (progress, Reason { cause, .. }) =
            match self.judge_workloads(node, Timestamp::MIN, None) {
                Verdict::Well => return,
                Verdict::Waiting(doubt) => {
                    (Progress::Untimed(doubt), Cause::AwaitsWorkloads.into())
                }
                Verdict::Failed(failure) => {
                    let reason = self.note_failed_workload(node, failure);
                    (Progress::Ended(Outcome::Failed, reason.message.clone()), reason)
                }
            };
        (observation.progress, observation.cause) = (progress, cause);
    }

    /// Drops the steps that may not be taken now, and adds those of a node that has lost its first.
    fn allow_steps(&mut self, candidate: Candidate<'a>, observation: &mut Observation) {
        let node = candidate.node;
        let (progress, steps) = match observation.progress {
            Progress::Untimed(_) if candidate.impact == Impact::Beginning => {
                let Some(wait) = self.why_not_change(node) else { return };
                observation.cause = Some(wait);
                (Progress::Untimed(String::new()), Vec::new())
            }
            Progress::Ready if !self.memory.has_slot(&node.name) || !self.is_online(node) => return,
            Progress::Ready | Progress::Working(_) if self.must_step_back(candidate) => {
                (Progress::Ready, Vec::new())
            }
            Progress::Working(_) if !observation.permits.is_empty() => {
                let permits = std::mem::take(&mut observation.permits);
                self.permit(node, permits, std::mem::take(&mut observation.steps))
            }
            // Its first steps failed, or someone has undone them.
            Progress::Ready if self.is_running() => {
                (Progress::Working(String::new()), self.inputs.task.start(&self.at(node)))
            }
            _ => return,
        };
        (observation.progress, observation.steps) = (progress, steps);
    }

    /// Puts a change to a host in the record, with the node's workloads, before the task may begin it.
    fn permit(
        &mut self,
        node: &'a Node,
        permits: Vec<String>,
        steps: Vec<Step>,
    ) -> (Progress, Vec<Step>) {
        if !self.inputs.world.fence.admits(node) {
            return (Progress::Ready, Vec::new());
        }
        if let Err(reason) = self.take_baseline(node) {
            return (Progress::Untimed(reason), Vec::new());
        }
        if self.at(node).has_permits(&permits) {
            return (Progress::Working(String::new()), steps);
        }
        if self.node_status(&node.name).permits != permits {
            self.amend(&node.name, |status| status.permits = permits);
            self.memory.unstored_permits.insert(node.name.clone(), self.status.revision());
        }
        self.plan.awaits_permits = true;
        (Progress::Untimed(String::new()), Vec::new())
    }

    /// Whether the node must give up its slot, and wait for another turn, before its next steps.
    /// All that let it start is looked at again before its host is changed.
    fn must_step_back(&mut self, Candidate { node, impact, short_room }: Candidate<'a>) -> bool {
        let is_first_to_try = self.memory.disks.first_to_try.as_ref() == Some(&node.name);
        if short_room.is_some() && self.awaits_size() && !is_first_to_try {
            return true;
        }
        let begins_change = impact == Impact::Beginning;
        if !begins_change && !self.has_never_begun(&node.name) {
            return false;
        }
        let is_shut = self.is_paused_for(&node.name) || !self.may_start_now(node, impact);
        is_shut
            || self.obstacle(node).is_some()
            || begins_change
                && (self.memory.unadmitted.contains(&node.name)
                    || !self.may_change(node)
                    || !self.has_room_for(node))
    }

    /// For a node that is out of service already. It keeps its slot, or it would wait for room in a
    /// budget that it fills itself, and neither a pause nor a window's end leaves it so.
    fn why_not_change(&mut self, node: &'a Node) -> Option<Cause> {
        if self.memory.watch.holds_changes() {
            return Some(Cause::AwaitsRecovery);
        }
        (self.memory.unadmitted.contains(&node.name) && !self.has_room_for(node))
            .then_some(Cause::AwaitsBudget)
    }

    pub(super) fn at(&self, node: &'a Node) -> AtNode<'_> {
        AtNode {
            node,
            pods: self.inputs.pods.get(&node.name).map_or(&[], Vec::as_slice),
            status: self.node_status(&node.name),
            is_stored: self.is_stored(&node.name),
            are_permits_stored: !self.memory.unstored_permits.contains_key(&node.name),
            has_slot: self.memory.has_slot(&node.name),
            is_halted: self.status.state() == JobState::Halted,
            is_early: self.is_early(node),
            policy: self.inputs.policy,
            findings: &self.memory.findings,
            refusal: self.memory.refusal(&node.name, self.now()),
            now: self.now(),
        }
    }

    pub(super) fn node_status(&self, name: &str) -> &NodeStatus {
        self.inputs.task.node_status(self.status, name).expect("every name comes from the status")
    }
}

pub(super) fn short_room(disk: Option<Disk>) -> Option<u64> {
    match disk? {
        Disk::Short { room } => Some(room),
        Disk::Silent | Disk::Writing { .. } | Disk::Written { .. } | Disk::Unmeasured => None,
    }
}
