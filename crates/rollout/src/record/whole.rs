//! A record with all its nodes.

use nodeward_api::{FORMAT, NodeRolloutSpec, NodeRolloutStatus, RevisionId};
use nodeward_core::task::{JobState, JobStatus, NodeStatus, Outcome};

use super::status::job_state;
use crate::accepted::Accepted;
use crate::job::Job;
use crate::shape::Shape;
use crate::spec::Fields;

/// What is known of one job's rollout.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Record {
    /// What was asked for.
    pub spec: NodeRolloutSpec,
    /// Where the rollout stands.
    pub status: NodeRolloutStatus,
    /// Its nodes.
    pub nodes: JobStatus,
}

impl Record {
    /// The slices may be ahead of the status, so what follows from the nodes is worked out again.
    pub fn new(
        spec: NodeRolloutSpec,
        mut status: NodeRolloutStatus,
        nodes: Vec<NodeStatus>,
    ) -> Self {
        let worked_on =
            nodes.iter().filter(|node| node.outcome().is_some_and(Outcome::was_worked_on));
        status.time = status.time.max(worked_on.filter_map(|node| node.time).max());
        let nodes = JobStatus::restore(job_state(status.phase), status.time, nodes);
        status.counts = nodes.tally().counts();
        Self { spec, status, nodes }
    }

    /// Where the job is.
    pub fn state(&self) -> JobState {
        job_state(self.status.phase)
    }

    /// The fields that the job runs by, whatever has been edited since, and without `nodeNames`.
    /// `None` if it has not begun, or its spec was refused.
    pub fn fields(&self) -> Option<Fields> {
        let fields = Accepted::of_record(&self.spec, &self.status).fields;
        (!self.spec.fields.is_empty()).then_some(fields)
    }
}

/// The spec of a job's record before the job is accepted.
pub(crate) fn first_spec(job: &Job, shape: &Shape) -> NodeRolloutSpec {
    let number = job.revision.as_ref().map(|it| it.revision.number);
    NodeRolloutSpec {
        format: FORMAT,
        owner: job.owner(shape),
        revision: number.map(|number| RevisionId { number, id: job.meta.uid.clone() }),
        requester: job.requester(),
        ..NodeRolloutSpec::default()
    }
}
