//! Asks the task about a node, and decides what follows from its answer.

use nodeward_api::{Cause, Reason};
use nodeward_core::Node;
use nodeward_core::task::{JobState, NodeEvent, NodeState, NodeStatus, Outcome};

use super::budget::Budgets;
use super::{Admission, Pass, StepError};
use crate::{AtNode, Disk, Impact, Observation, Progress, Step, Task};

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
    Parked(Reason),
}

impl<'a, T: Task> Pass<'a, T> {
    /// Looks at the nodes that have started, or at all without a result. Gives those that have
    /// started and are idle.
    pub(super) fn look_at_started(&mut self, also_pending: bool) -> Vec<Idle<'a>> {
        let mut positions: Vec<_> = self.status.running().collect();
        if also_pending {
            positions.extend(self.status.pending_from(0));
            positions.sort_unstable();
        }
        let look = |position| {
            let seen = self.look_at(position);
            seen.filter(|_| self.status.nodes()[position].state == NodeState::Running)
        };
        positions.into_iter().filter_map(look).collect()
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
        let mut observation = self.inputs.task.observe(&self.at(node));
        self.record(node, &observation);
        if self.learn_digests(node, &observation) {
            observation.progress = Progress::Untimed(String::new());
        }
        self.learn_size(&observation);
        let Observation {
            progress, mut cause, permits, steps, wake_at, impact, limit, disk, ..
        } = observation;
        if let Some(time) = wake_at {
            self.wake_at(time);
        }
        let candidate = Candidate { node, impact, short_room: short_room(disk) };
        let is_at_work = matches!(progress, Progress::Working(_) | Progress::Untimed(_));
        if is_at_work && !self.memory.has_slot(&name) {
            // Only a hold proves that the leader before us had room for the node.
            let is_inherited = !self.memory.has_surveyed && self.inputs.task.is_held(node);
            self.memory.unadmitted.extend((!is_inherited).then(|| name.clone()));
        }
        let (progress, steps) = match progress {
            Progress::Untimed(_) if impact == Impact::Beginning => {
                match self.why_not_change(node) {
                    Some(wait) => {
                        cause = Some(wait);
                        (Progress::Untimed(String::new()), Vec::new())
                    }
                    None => (progress, steps),
                }
            }
            Progress::Ready | Progress::Working(_) if self.must_step_back(candidate) => {
                (Progress::Ready, Vec::new())
            }
            Progress::Working(_) if !permits.is_empty() => self.permit(node, permits, steps),
            // Its first steps failed, or someone has undone them.
            Progress::Ready if self.memory.has_slot(&name) && self.is_running() => {
                (Progress::Working(String::new()), self.inputs.task.start(&self.at(node)))
            }
            progress => (progress, steps),
        };
        if !matches!(progress, Progress::Ready | Progress::Parked(_)) {
            self.note_impact(node, impact);
            if self.note_disk(node, disk) && !matches!(progress, Progress::Ended(..)) {
                self.end(node, Outcome::Failed, Cause::DiskPressure.into());
                return None;
            }
        }
        let told = |message| Reason { cause, message };
        let failed = |message| Reason { cause: Some(Cause::RequestFailed), message };
        match (progress, self.take_steps(&name, steps)) {
            (Progress::Ended(outcome, text), _) => self.end(node, outcome, told(text)),
            (_, Some(StepError::OfNode(text))) => self.end(node, Outcome::Failed, failed(text)),
            (Progress::Ready, _) => return self.set_aside(candidate, None),
            (Progress::Parked(text), _) => return self.set_aside(candidate, Some(told(text))),
            (_, Some(StepError::Lasting(text))) => {
                self.keep_time(node, limit, failed(text), Outcome::Failed);
            }
            (_, Some(StepError::Passing(text) | StepError::OfJob(text))) => {
                self.stop_time(&name, failed(text));
            }
            (Progress::Untimed(text), None) => self.stop_time(&name, told(text)),
            (Progress::Working(text), None) => {
                self.keep_time(node, limit, told(text), Outcome::TimedOut);
            }
        }
        None
    }

    /// Puts a change to a host in the record, before the task may begin it.
    fn permit(
        &mut self,
        node: &Node,
        permits: Vec<String>,
        steps: Vec<Step>,
    ) -> (Progress, Vec<Step>) {
        if !self.inputs.world.fence.admits(node) {
            return (Progress::Ready, Vec::new());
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
    fn must_step_back(&mut self, Candidate { node, impact, short_room }: Candidate) -> bool {
        let is_first_to_try = self.memory.disks.first_to_try.as_ref() == Some(&node.name);
        let is_held = matches!(self.inputs.admission, Admission::Held(_));
        (self.has_never_begun(&node.name) && self.is_shut())
            || (short_room.is_some() && self.awaits_size() && !is_first_to_try)
            || (impact == Impact::Beginning
                && (is_held
                    || self.memory.unadmitted.contains(&node.name)
                    || !self.may_change(node)))
    }

    /// For a node that is out of service already. It keeps its slot, or it would wait for room in a
    /// budget that it fills itself, and a pause does not leave it so.
    fn why_not_change(&self, node: &Node) -> Option<Cause> {
        if self.memory.canaries.is_any_down() {
            return Some(Cause::AwaitsRecovery);
        }
        (self.memory.unadmitted.contains(&node.name)
            && Budgets::count(self.inputs, self.memory).is_exceeded_at(node))
        .then_some(Cause::AwaitsBudget)
    }

    pub(super) fn at<'n>(&'n self, node: &'n Node) -> AtNode<'n> {
        AtNode {
            node,
            pods: self.inputs.pods.get(&node.name).map_or(&[], Vec::as_slice),
            status: self.node_status(&node.name),
            is_stored: self.is_stored(&node.name),
            are_permits_stored: !self.memory.unstored_permits.contains_key(&node.name),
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

    fn set_aside(&mut self, candidate: Candidate<'a>, parked: Option<Reason>) -> Option<Idle<'a>> {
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
                let cause = Cause::NoLongerEligible { selector: fence.to_string() };
                self.end(node, Outcome::Refused, cause.into());
                return None;
            }
            None if node.departing => {
                (Idle::Offline(node), Cause::Departing { waited: None }.into())
            }
            None if !node.is_ready() => {
                (Idle::Offline(node), Cause::NotReady { waited: None }.into())
            }
            None if self.goes_last(node) => {
                (Idle::Startable(candidate), Cause::RunsController.into())
            }
            None if candidate.short_room.is_some() && self.awaits_size() => {
                (Idle::Startable(candidate), Cause::AwaitsSize.into())
            }
            None => (Idle::Startable(candidate), Reason::default()),
        };
        self.tell(name, reason);
        Some(idle)
    }
}

pub(super) fn short_room(disk: Option<Disk>) -> Option<u64> {
    match disk? {
        Disk::Short { room } => Some(room),
        Disk::Silent | Disk::Writing { .. } | Disk::Written { .. } | Disk::Unmeasured => None,
    }
}
