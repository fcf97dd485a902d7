//! Lets nodes enter and leave a job that follows its selector.

use nodeward_api::Cause;
use nodeward_core::Targets;
use nodeward_core::task::{JobEvent, NodeEvent, Outcome};

use super::Pass;
use crate::Task;
use crate::spec::MOST_NODES;

impl<T: Task> Pass<'_, T> {
    /// A node that has left keeps its entry, as history. A node at work is never taken out.
    pub(super) fn follow_selector(&mut self) {
        let Targets::Matching(selector) = &self.inputs.terms.targets else { return };
        if !self.inputs.task.follows_selector() || !self.is_running() {
            return;
        }
        let (world, mut joining) = (self.inputs.world, Vec::new());
        for node in world.fleet.values() {
            let is_selected = selector.selects(node) && world.fence.admits(node);
            let Some(status) = self.status.node(&node.name) else {
                joining.extend(is_selected.then(|| node.name.clone()));
                continue;
            };
            let is_idle = status.started.is_none() && !self.inputs.pods.contains_key(&node.name);
            match status.outcome() {
                None if !is_selected && is_idle => {
                    self.close(&node.name, Outcome::Absent, Cause::Deselected.into());
                }
                Some(Outcome::Absent) if is_selected && node.is_ready() && !node.departing => {
                    self.report(&node.name, NodeEvent::Reopened);
                }
                _ => {}
            }
        }
        joining.truncate(MOST_NODES.saturating_sub(self.status.nodes().len()));
        if !joining.is_empty() {
            self.report_job(JobEvent::Joined(joining));
            self.memory.attempts_at = self.status.revision();
        }
    }
}
