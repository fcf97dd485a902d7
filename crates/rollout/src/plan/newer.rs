//! The newest intent wins: a job leaves alone the nodes that a newer one of its kind has come to.

use nodeward_api::Cause;
use nodeward_core::task::{JobState, JobStatus, NodeState, Outcome};

use super::Pass;
use crate::Task;

/// A job that was made after the one that is being planned.
#[derive(Clone, Copy)]
pub(crate) struct Newer<'a> {
    pub(crate) name: &'a str,
    pub(crate) nodes: &'a JobStatus,
}

impl Newer<'_> {
    /// A node that stayed offline for it counts too, or it would get what that job has withdrawn.
    fn has_taken(self, node: &str) -> bool {
        self.nodes.node(node).is_some_and(|node| {
            !matches!(node.state, NodeState::Pending | NodeState::Ended(Outcome::Refused))
        })
    }

    fn will_come_to(self, node: &str) -> bool {
        self.nodes.state() == JobState::Running
            && self.nodes.node(node).is_some_and(|node| node.state == NodeState::Pending)
    }
}

impl<T: Task> Pass<'_, T> {
    /// Notes them all at once, since the newer job may be gone before their turn.
    pub(super) fn note_superseded_nodes(&mut self) {
        let mut pending = Vec::new();
        for job in self.inputs.newer {
            for position in self.status.running().chain(self.status.pending_from(0)) {
                let node = &self.status.nodes()[position];
                if job.has_taken(&node.name) && !self.memory.superseded.contains_key(&node.name) {
                    self.memory.superseded.insert(node.name.clone(), job.name.to_owned());
                    pending.extend((node.state == NodeState::Pending).then_some(position));
                }
            }
        }
        for position in pending {
            self.look_at(position);
        }
    }

    pub(super) fn awaits_newer_job(&self, node: &str) -> Option<Cause> {
        let job = self.inputs.newer.iter().find(|job| job.will_come_to(node))?;
        Some(Cause::AwaitsNewerJob { job: job.name.to_owned() })
    }
}
