//! What the nodes report of their downloads and holds.

use nodeward_api::NodeNote;
use nodeward_core::Node;
use nodeward_core::task::Outcome;

use super::Pass;
use crate::{Observation, Progress, Task};

impl<T: Task> Pass<'_, T> {
    pub(super) fn note_download(&mut self, node: &Node, observation: &Observation) {
        let name = node.name.as_str();
        let before = self.node_status(name).findings().received;
        if let Some(received) = observation.received.filter(|received| *received != before) {
            self.amend_findings(name, |findings| findings.received = received);
            self.plan.downloaded += received.saturating_sub(before);
            // A slow download is not a late one.
            if let Some(clock) = self.memory.slots.get_mut(name).filter(|_| received > before) {
                *clock = None;
            }
        }
        let has_succeeded = matches!(
            observation.progress,
            Progress::Ended(Outcome::Succeeded | Outcome::Unchanged, _)
        );
        // The first node stands for all, until it has succeeded without that lack.
        let keep = |kept: &mut Option<Box<NodeNote>>, reason: &Option<String>| match reason {
            Some(reason) if kept.as_ref().is_none_or(|kept| kept.node == name) => {
                *kept = Some(NodeNote { node: name.to_owned(), reason: reason.clone() }.into());
            }
            None if has_succeeded => *kept = kept.take().filter(|kept| kept.node != name),
            _ => {}
        };
        keep(&mut self.memory.findings.unheld, &observation.unheld);
        if observation.unresumed.is_some() || observation.received.is_some() {
            keep(&mut self.memory.findings.unresumed, &observation.unresumed);
        }
    }
}
