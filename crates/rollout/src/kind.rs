//! What a kind of job tells the engine about itself.

use nodeward_core::task::{NodeTask, Stage};
use nodeward_core::{ApiError, Apis, Kind, Rule, Scope};

use crate::{Fields, Job, POLICY_KIND, Task};

/// Where a job keeps its per-node status. Both are KubeEdge's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    /// One list, `nodeStatus`, with each node's versions, as `NodeUpgradeJob` has it.
    Versions,
    /// `nodeStatus` for v1alpha2 and `status` for v1alpha1, with a result for each image, as
    /// `ImagePrePullJob` has it.
    Images,
}

/// A kind of job as the API has it. Jobs are cluster-scoped.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    /// The controller's name, also in task Pods' names, labels and addresses.
    pub name: &'static str,
    /// The job's kind. A version named `v1alpha1` has KubeEdge's older status, any other its newer.
    pub kind: Kind,
    /// The field of `spec` that holds the job's fields, if not `spec` itself.
    pub template: Option<&'static str>,
    /// Where the per-node status is.
    pub layout: Layout,
    /// The stages, as [`NodeTask::stages`] gives them.
    pub stages: &'static [Stage],
}

impl Shape {
    /// The CRDs that the engine uses for this kind.
    pub fn apis(&self) -> Apis {
        Apis::any_of([self.kind]).and_optionally([POLICY_KIND])
    }

    /// The permissions that the engine needs for this kind.
    pub fn rules(&self) -> Vec<Rule> {
        vec![
            Rule::new(self.kind, &["list", "watch", "patch"]),
            Rule::new(self.kind, &["update"]).subresource("status"),
            Rule::new(POLICY_KIND, &["list", "watch"]),
            Rule::new(Kind::POD, &["list", "watch", "create", "delete"])
                .within(Scope::OwnNamespace),
        ]
    }
}

/// So that a job whose spec gives no task still has a status with stages.
impl NodeTask for Shape {
    fn stages(&self) -> &'static [Stage] {
        self.stages
    }
}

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

    /// Reads the kind's own fields, as they were when the job started: later edits are ignored.
    /// Called again whenever the job object changes.
    fn parse(&self, job: &Job, fields: &Fields) -> Result<Self::Task, Problem>;

    /// Resolves when something else that [`parse`](Self::parse) or its task reads has changed. Must be
    /// safe to cancel.
    async fn changed(&self) {
        std::future::pending::<()>().await;
    }

    /// Makes what the job's Pods need. Runs before its nodes are chosen, and again after a restart or a hold.
    async fn prepare(&self, _job: &Job, _task: &Self::Task) -> Result<(), Problem> {
        Ok(())
    }

    /// Keeps what [`prepare`](Self::prepare) made up to date. Runs twice a minute until the job ends.
    async fn refresh(&self, _job: &Job, _task: &Self::Task) -> Result<(), Problem> {
        Ok(())
    }

    /// Undoes [`prepare`](Self::prepare), when the job ends or is deleted.
    async fn clean_up(&self, _job: &Job, _task: &Self::Task) -> Result<(), ApiError> {
        Ok(())
    }
}
