//! The results that come after their job was deleted.

use jiff::Timestamp;
use nodeward_api::Reason;
use nodeward_core::task::{IllegalTransition, JobStatus, NodeEvent, NodeState, NodeTask};

use super::report::{clipped, stage_event};
use crate::{Observation, Progress};

/// How a change to a host has ended, with no job left to observe it.
#[derive(Clone, Debug)]
pub struct LateResult {
    /// The node's name.
    pub node: String,
    /// The change's [permits](Observation::permits). It counts only if the record gave them.
    pub permits: Vec<String>,
    /// Its outcome, stages and versions.
    pub observation: Observation,
}

impl LateResult {
    /// Ends the node, if `status` awaits this very change from it.
    pub(crate) fn apply(
        &self,
        task: &impl NodeTask,
        status: &mut JobStatus,
        now: Timestamp,
    ) -> Result<(), IllegalTransition> {
        let Observation { progress, cause, stages, versions, .. } = self.observation.clone();
        let awaited = status.node(&self.node).filter(|node| {
            node.state == NodeState::Running
                && self.permits.iter().all(|permit| node.permits.contains(permit))
        });
        let (Some(mut node), Progress::Ended(outcome, message)) = (awaited.cloned(), progress)
        else {
            return Ok(());
        };
        if let Some(versions) = versions {
            (node.historic_version, node.current_version) = versions;
        }
        task.update_node_status(status, node, now)?;
        let end = NodeEvent::Ended(outcome, clipped(Reason { cause, message }));
        let mut events = stages.iter().map(stage_event).chain([end]);
        events.try_for_each(|event| task.report_node(status, &self.node, event, now).map(drop))
    }
}

#[cfg(test)]
mod tests {
    use nodeward_core::task::{JobState, NodeStatus, Outcome};

    use super::*;
    use crate::record::tests::SHAPE;

    #[test]
    fn only_the_first_result_of_a_permitted_change_counts() {
        let mut node = NodeStatus::pending("a");
        (node.state, node.permits) = (NodeState::Running, vec!["given".to_owned()]);
        let mut status = JobStatus::restore(JobState::Halted, None, vec![node]);
        let mut after = |node: &str, permit: &str, outcome| {
            let observation = Progress::Ended(outcome, String::new()).into();
            let result =
                LateResult { node: node.into(), permits: vec![permit.into()], observation };
            result.apply(&SHAPE, &mut status, Timestamp::UNIX_EPOCH).unwrap();
            status.nodes()[0].outcome()
        };
        assert_eq!(after("stranger", "given", Outcome::Succeeded), None);
        assert_eq!(after("a", "forged", Outcome::Succeeded), None);
        assert_eq!(after("a", "given", Outcome::Failed), Some(Outcome::Failed));
        assert_eq!(after("a", "given", Outcome::Succeeded), Some(Outcome::Failed));
    }
}
