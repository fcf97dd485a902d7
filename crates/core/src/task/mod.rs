//! Staged jobs on nodes: their status, and the state machines that change it.

mod address;
mod status;
#[cfg(test)]
mod tests;

use jiff::Timestamp;
use nodeward_api::Reason;

use crate::{Fence, Fleet, Selection, Targets};
pub use address::{Address, MalformedAddress};
pub use status::{Action, JobState, JobStatus, NodeState, NodeStatus, Outcome, Stage, Tally};

/// Something that happened on one node.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum NodeEvent {
    /// Work began.
    Started,
    /// A stage ended well. Reporting it again changes nothing.
    Passed(Stage),
    /// A stage ended badly, for this reason. The node goes on until it is reported as ended.
    Failed(Stage, String),
    /// The node waits for this; empty when it no longer does.
    Waiting(Reason),
    /// The node was between stages when it or the job had to stop, so it counts as not started.
    Requeued,
    /// The node has its result, for this reason.
    Ended(Outcome, Reason),
    /// A node that had succeeded turned out to have failed.
    Relapsed(Reason),
    /// The node begins a new attempt, with nothing kept of its last.
    Reopened,
    /// A node that has its result is no longer the job's, for this reason.
    Left(Reason),
    /// The node's attempt has ended with its host as it was, and it begins another in the same wave.
    Retried,
    /// A node that had relapsed is well again.
    Recovered,
}

/// Something that happened to a whole job.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum JobEvent {
    /// These are its nodes, in order.
    Started(Vec<String>),
    /// These nodes enter it, after all others. A node leaves by ending as [`Outcome::Absent`].
    Joined(Vec<String>),
    /// No further node may start.
    Halted,
    /// Every node has ended, and few enough failed.
    Completed,
    /// It has failed, and no node is running.
    Failed,
}

/// An event that the present state does not allow.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum IllegalTransition {
    /// The job has no such node.
    #[error("the job has no node {0:?}")]
    UnknownNode(String),
    /// The task has no such stage.
    #[error("the task has no stage {0:?}")]
    UnknownStage(&'static str),
    /// The node's state does not allow the event.
    #[error("a node that is {0:?} cannot take the event {1:?}")]
    Node(NodeState, Box<NodeEvent>),
    /// The job's state, or that of its nodes, does not allow the event.
    #[error("a job that is {0:?} cannot take the event {1:?} now")]
    Job(JobState, JobEvent),
    /// The job is not running, so its nodes cannot change.
    #[error("the nodes of a job that is {0:?} cannot change")]
    NotRunning(JobState),
}

/// What a controller of staged node jobs offers. It names its stages; the six operations have
/// defaults that suit any such job.
pub trait NodeTask {
    /// The stages in the order that a node takes them. A node may skip some. Never empty.
    fn stages(&self) -> &'static [Stage];

    /// Resolves a job's targets into the nodes to work on and those refused.
    fn validate_nodes(&self, targets: &Targets, fleet: &Fleet, fence: &Fence) -> Selection {
        targets.select(fleet, fence)
    }

    /// Applies an event to a node, and gives its next state.
    fn report_node(
        &self,
        job: &mut JobStatus,
        node: &str,
        event: NodeEvent,
        now: Timestamp,
    ) -> Result<NodeState, IllegalTransition> {
        let current = self
            .node_status(job, node)
            .ok_or_else(|| IllegalTransition::UnknownNode(node.to_owned()))?;
        let next = after(current.clone(), event, self.stages(), now)?;
        let state = next.state;
        self.update_node_status(job, next, now)?;
        Ok(state)
    }

    /// Applies an event to the job, and gives its next state.
    fn report_job(
        &self,
        job: &mut JobStatus,
        event: JobEvent,
        now: Timestamp,
    ) -> Result<JobState, IllegalTransition> {
        job.apply(event, now)
    }

    /// One node's status.
    fn node_status<'a>(&self, job: &'a JobStatus, node: &str) -> Option<&'a NodeStatus> {
        job.node(node)
    }

    /// Replaces one node's status in a running job.
    fn update_node_status(
        &self,
        job: &mut JobStatus,
        node: NodeStatus,
        now: Timestamp,
    ) -> Result<(), IllegalTransition> {
        job.replace(node, now)
    }

    /// Whether every node has ended or is past the stage.
    fn is_stage_complete(&self, job: &JobStatus, stage: Stage) -> bool {
        let is_past =
            |node: &NodeStatus| node.outcome().is_some() || node.has_reached(stage, self.stages());
        job.state() != JobState::New && job.nodes().iter().all(is_past)
    }
}

fn after(
    mut node: NodeStatus,
    event: NodeEvent,
    stages: &[Stage],
    now: Timestamp,
) -> Result<NodeStatus, IllegalTransition> {
    use NodeState::{Ended, Pending, Running};
    if let NodeEvent::Passed(stage) | NodeEvent::Failed(stage, _) = &event
        && !stages.contains(stage)
    {
        return Err(IllegalTransition::UnknownStage(stage.action));
    }
    let (state, reason) = match (node.state, event) {
        (Pending | Running, NodeEvent::Waiting(reason)) => {
            return Ok(NodeStatus { reason, ..node });
        }
        (Running, NodeEvent::Passed(stage)) => {
            if !node.has_reached(stage, stages) {
                node.add_action(Action { stage, failure: None, time: Some(now) });
            }
            return Ok(node);
        }
        (Running, NodeEvent::Failed(stage, reason)) => {
            if !node.actions.iter().any(|action| action.stage == stage && action.failure.is_some())
            {
                node.add_action(Action { stage, failure: Some(reason), time: Some(now) });
            }
            return Ok(node);
        }
        (Pending, NodeEvent::Started) => {
            node.started = Some(now);
            node.update_findings(|findings| findings.is_requeued = false);
            (Running, Reason::default())
        }
        (Running, NodeEvent::Requeued) => {
            (node.started, node.wave) = (None, None);
            (Pending, Reason::default())
        }
        (Pending, NodeEvent::Ended(outcome, reason)) if !outcome.was_worked_on() => {
            (Ended(outcome), reason)
        }
        (Running, NodeEvent::Ended(outcome, reason)) => (Ended(outcome), reason),
        (Ended(Outcome::Succeeded), NodeEvent::Relapsed(reason)) => {
            (Ended(Outcome::Failed), reason)
        }
        (Ended(_), NodeEvent::Left(reason)) => (Ended(Outcome::Absent), reason),
        (Pending | Ended(_), NodeEvent::Reopened) => {
            let attempt = node.attempt + 1;
            return Ok(NodeStatus { attempt, time: Some(now), ..NodeStatus::pending(node.name) });
        }
        (Running, NodeEvent::Retried) => {
            node.attempt += 1;
            (node.actions, node.permits) = Default::default();
            (node.historic_version, node.current_version) = Default::default();
            (Running, Reason::default())
        }
        (Ended(Outcome::Failed), NodeEvent::Recovered) => {
            (Ended(Outcome::Succeeded), Reason::default())
        }
        (state, event) => return Err(IllegalTransition::Node(state, event.into())),
    };
    Ok(NodeStatus { state, reason, time: Some(now), ..node })
}
