//! Who has a node that several want. A rollout leaves it to a newer one, except that of two releases
//! the older keeps it.

use nodeward_api::Cause;
use nodeward_core::Node;
use nodeward_core::task::{JobState, JobStatus, NodeState, NodeStatus, Outcome};

use super::Pass;
use super::retry::next_try;
use crate::{Observation, Progress, Task};

/// A job that was made after the one that is being planned.
#[derive(Clone, Copy)]
pub(crate) struct Newer<'a> {
    pub(crate) name: &'a str,
    pub(crate) nodes: &'a JobStatus,
}

impl Newer<'_> {
    /// A node that stayed offline for it counts too, or it would get what that job has withdrawn.
    /// An open rollout outlasts the job, and gives up only the nodes that have what the job asked for.
    fn has_taken(self, node: &str, is_open: bool) -> bool {
        self.nodes.node(node).is_some_and(|node| match node.state {
            NodeState::Ended(Outcome::Succeeded | Outcome::Unchanged) => true,
            NodeState::Pending | NodeState::Ended(Outcome::Refused) => false,
            NodeState::Running | NodeState::Ended(_) => !is_open,
        })
    }

    fn will_come_to(self, node: &str) -> bool {
        self.nodes.state() == JobState::Running
            && self.nodes.node(node).is_some_and(|node| node.outcome().is_none())
    }
}

impl<T: Task> Pass<'_, T> {
    /// Notes them all at once, since the newer job may be gone before their turn.
    pub(super) fn note_superseded_nodes(&mut self) {
        let (mut pending, is_open) = (Vec::new(), self.inputs.terms.is_open);
        for job in self.inputs.newer {
            for position in self.status.running().chain(self.status.pending_from(0)) {
                let node = &self.status.nodes()[position];
                if job.has_taken(&node.name, is_open)
                    && !self.memory.superseded.contains_key(&node.name)
                {
                    self.memory.superseded.insert(node.name.clone(), job.name.to_owned());
                    pending.extend((node.state == NodeState::Pending).then_some(position));
                }
            }
        }
        for position in pending {
            self.look_at(position);
        }
        if is_open && self.status.tally().failures() > 0 {
            self.inputs.newer.iter().for_each(|job| self.end_retries_for(*job));
        }
    }

    /// A retry would undo the job's work. The failure itself counts on.
    fn end_retries_for(&mut self, job: Newer) {
        let (task, fleet) = (self.inputs.task, self.inputs.world.fleet);
        let is_taken = |status: &&NodeStatus| {
            status.outcome().is_some_and(Outcome::is_failure)
                && job.has_taken(&status.name, true)
                && fleet.get(&status.name).is_some_and(|node| {
                    task.is_current(node) == Some(false) && next_try(task, node, status).is_some()
                })
        };
        let taken = self.status.nodes().iter().filter(is_taken).map(|node| node.name.clone());
        for name in taken.collect::<Vec<_>>() {
            let cause = Cause::Superseded { job: job.name.to_owned() };
            self.amend(&name, |status| status.reason.cause = Some(cause));
        }
    }

    /// Parks a node that an older release selects, unless our own change is under way there.
    pub(super) fn leave_to_older(&self, node: &Node, observation: &mut Observation) {
        let Some(release) = self.inputs.terms.keeper_of(node) else { return };
        if self.can_give_way(node, observation) {
            (observation.progress, observation.steps) =
                (Progress::Parked(String::new()), Vec::new());
            observation.cause = Some(Cause::KeptByOlder { release: release.to_owned() });
        }
    }

    pub(super) fn awaits_newer_job(&self, node: &str) -> Option<Cause> {
        let job = self.inputs.newer.iter().find(|job| job.will_come_to(node))?;
        Some(Cause::AwaitsNewerJob { job: job.name.to_owned() })
    }
}
