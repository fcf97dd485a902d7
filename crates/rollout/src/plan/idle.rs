//! A node that has neither a slot nor a result: why it waits, and whether it keeps its place in its wave.

use nodeward_api::{Cause, Reason};
use nodeward_core::Node;
use nodeward_core::task::{NodeEvent, NodeState, Outcome};

use super::Pass;
use super::pace::Work;
use crate::{Impact, Task, veto};

/// A node that wants a slot.
#[derive(Clone, Copy)]
pub(super) struct Candidate<'a> {
    pub(super) node: &'a Node,
    pub(super) impact: Impact,
    /// The room on its disk, if that has been found too little to go on with.
    pub(super) short_room: Option<u64>,
}

pub(super) enum Idle<'a> {
    Startable(Candidate<'a>),
    Offline(&'a Node),
    /// For this reason.
    Parked(Reason),
}

impl<'a, T: Task> Pass<'a, T> {
    /// Whether a Pod would run there. Work that can take a node down must also see it Ready afterwards.
    pub(super) fn is_online(&self, node: &Node) -> bool {
        let needs_no_network = self.inputs.world.has_host_network && !self.inputs.task.disrupts();
        node.is_ready() || needs_no_network && node.lacks_only_network()
    }

    /// `parked` is what the task says that the node waits for.
    pub(super) fn leave_idle(
        &mut self,
        candidate: Candidate<'a>,
        parked: Option<Reason>,
    ) -> Option<Idle<'a>> {
        let node = candidate.node;
        let (name, fence) = (node.name.as_str(), self.inputs.world.fence);
        self.give_up_slot(node);
        // A node that has only been measured must not fill a wave.
        let counts_as_unstarted = !self.is_running() || candidate.short_room.is_some();
        if counts_as_unstarted && self.node_status(name).state == NodeState::Running {
            self.report(name, NodeEvent::Requeued);
        }
        if !self.is_running() {
            return None;
        }
        if parked.is_none() && !fence.admits(node) {
            let cause = Cause::NoLongerEligible { selector: fence.to_string() };
            self.end(node, Outcome::Refused, cause.into());
            return None;
        }
        let (idle, reason, leaves_wave) = if let Some(reason) = parked {
            if reason.cause == Some(Cause::AwaitsWindow) {
                self.is_in_window(node);
            }
            let may_last = matches!(
                reason.cause,
                Some(Cause::VetoedOnHost | Cause::AwaitsRegistry | Cause::KeptByOlder { .. })
            );
            (Idle::Parked(reason.clone()), reason, may_last)
        } else if let Some(cause) = self.why_offline(node) {
            (Idle::Offline(node), cause.into(), true)
        } else if let Some(reason) = self.obstacle(node) {
            (Idle::Parked(reason.clone()), reason, true)
        } else if self.goes_last(node) {
            (Idle::Startable(candidate), Cause::RunsController.into(), false)
        } else if candidate.short_room.is_some() && self.awaits_size() {
            (Idle::Startable(candidate), Cause::AwaitsSize.into(), false)
        } else {
            (Idle::Startable(candidate), Reason::default(), false)
        };
        if leaves_wave {
            self.requeue(name);
        }
        self.tell(name, reason);
        Some(idle)
    }

    /// For a node that may be away for long. Another takes its place in the wave.
    pub(super) fn requeue(&mut self, name: &str) {
        if self.node_status(name).state == NodeState::Running {
            self.report(name, NodeEvent::Requeued);
            self.amend_findings(name, |findings| findings.is_requeued = true);
            self.wake_at(self.now());
        }
    }

    pub(super) fn give_up_slot(&mut self, node: &'a Node) {
        let name = node.name.as_str();
        if self.memory.slots.remove(name).is_some() {
            let is_prepared = self.is_early(node) && !self.node_status(name).actions.is_empty();
            self.note_end_of_slot(name, is_prepared.then_some(Work::Preparation));
            self.count_as_back(node);
            self.memory.unadmitted.remove(name);
            self.memory.limit_steps.remove(name);
            self.memory.workloads.forget(name);
        }
        self.memory.canaries.end_trial(name);
        self.memory.disks.stop_work(name);
    }

    fn why_offline(&self, node: &Node) -> Option<Cause> {
        if node.departing {
            Some(Cause::Departing { waited: None })
        } else if self.is_online(node) {
            None
        } else if node.lacks_only_network() {
            Some(Cause::NoNetwork)
        } else {
            Some(Cause::NotReady { waited: None })
        }
    }

    /// What keeps an online node waiting until someone or something else acts.
    pub(super) fn obstacle(&mut self, node: &'a Node) -> Option<Reason> {
        let cause = if let Some(veto) = veto(node) {
            return Some(veto);
        } else if let Some(label) = self.lacks_time_zone(node) {
            Cause::NoTimeZone { label: label.to_owned() }
        } else if let Some(label) = self.too_small_for(node) {
            Cause::TooFewNodes { label: label.to_owned() }
        } else if self.memory.members.awaits_batch(&node.name) {
            Cause::AwaitsBatch
        } else {
            self.awaits_newer_job(&node.name)?
        };
        Some(cause.into())
    }
}
