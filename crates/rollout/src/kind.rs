//! What a kind of job tells the engine about itself.

use std::collections::BTreeMap;

use nodeward_core::{ApiError, Node};

use crate::desired::DesiredShape;
use crate::job::Job;
use crate::shape::Shape;
use crate::spec::Fields;
use crate::subjects::Subjects;
use crate::task::Task;

/// Why a job cannot go on. The text becomes its reason.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Problem {
    /// The job fails.
    #[error("{0}")]
    Invalid(String),
    /// The job waits, since this can be mended without a new job.
    #[error("{0}")]
    Hold(String),
}

/// A kind of job, with whatever it needs to know of the cluster.
#[nodeward_core::async_trait]
pub trait JobKind: Send + Sync + 'static {
    /// One job's work.
    type Task: Task;

    /// The kind as the API has it.
    const SHAPE: Shape;

    /// The job annotations under `nodeward.dev/` that it reads, beside those of every job. Any other
    /// then holds the job, as a probable typo. With `None`, annotations are not checked.
    const ANNOTATIONS: Option<&'static [&'static str]> = None;

    /// Whether the newest of the jobs with the same [`subjects`](Self::subjects) should have its way.
    /// The task's observations must then say their [`Impact`](crate::Impact).
    const NEWEST_WINS: bool = false;

    /// The kind that says which nodes should have this work done, now and later. Each revision of
    /// such an object reaches the methods below as a [`Job`] with a [`revision`](Job::revision).
    const DESIRED: Option<&'static DesiredShape> = None;

    /// Reads the kind's own fields, as they were when the job started: later edits are ignored.
    /// Called again whenever the job object changes.
    fn parse(&self, job: &Job, fields: &Fields) -> Result<Self::Task, Problem>;

    /// What a job with these fields and annotations sets on a node.
    fn subjects(&self, _fields: &Fields, _annotations: &BTreeMap<String, String>) -> Subjects {
        Subjects::everything()
    }

    /// Resolves when something else that [`parse`](Self::parse) or its task reads has changed. Must be
    /// safe to cancel.
    async fn changed(&self) {
        std::future::pending::<()>().await;
    }

    /// For a job that had begun before it got a record: the [permits](crate::Observation::permits) of
    /// the change that it has under way on this node. Asked once.
    fn permits_in_force(&self, _job: &Job, _node: &Node) -> Vec<String> {
        Vec::new()
    }

    /// Makes what the job's Pods need. Runs before its nodes are chosen, and again after a restart or a hold.
    async fn prepare(&self, _job: &Job, _task: &Self::Task) -> Result<(), Problem> {
        Ok(())
    }

    /// Keeps what [`prepare`](Self::prepare) made up to date. Runs twice a minute until the job ends,
    /// and before a Pod is made unless it has just run.
    async fn refresh(&self, _job: &Job, _task: &Self::Task) -> Result<(), Problem> {
        Ok(())
    }

    /// Undoes [`prepare`](Self::prepare), when the job ends or is deleted.
    async fn clean_up(&self, _job: &Job, _task: &Self::Task) -> Result<(), ApiError> {
        Ok(())
    }
}
