//! Whether a claim's job still waits for the node.

use std::collections::{HashMap, HashSet};

use nodeward_core::Objects;
use nodeward_core::task::{JobState, NodeState};
use nodeward_rollout::Job;

use super::Claim;
use crate::SHAPE;

/// What the stored status of the claim's job says about the node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Interest {
    /// It awaits the result.
    Waiting,
    /// It has a result: ours, or a timeout.
    Over,
    /// There is no such job.
    Gone,
}

/// By job name. A status can be a megabyte, so each version of it is decoded once.
#[derive(Default)]
pub(super) struct Interests(HashMap<String, Awaited>);

struct Awaited {
    resource_version: String,
    nodes: HashSet<String>,
}

impl Interests {
    pub(super) fn of(&mut self, jobs: &Objects<Job>, claim: &Claim, node: &str) -> Interest {
        let job = jobs.get(&claim.job).filter(|job| job.meta.uid == claim.job_uid);
        let Some(job) = job.filter(|job| job.meta.deletion_timestamp.is_none()) else {
            return Interest::Gone;
        };
        let awaited = self.0.entry(claim.job.clone()).or_insert_with(|| Awaited::by(job));
        if awaited.resource_version != job.meta.resource_version {
            *awaited = Awaited::by(job);
        }
        if awaited.nodes.contains(node) { Interest::Waiting } else { Interest::Over }
    }

    pub(super) fn forget(&mut self, job: &str) {
        self.0.remove(job);
    }
}

impl Awaited {
    fn by(job: &Job) -> Self {
        // A job stores its nodes before it claims any, and does not run if that cannot be read.
        let status = job.status(&SHAPE).ok().filter(|status| !status.state().is_finished());
        let nodes = status.iter().flat_map(nodeward_core::task::JobStatus::nodes);
        // A job that has halted takes back the nodes that it was draining.
        let is_halted = status.as_ref().is_some_and(|status| status.state() == JobState::Halted);
        let open = nodes.filter(|node| {
            node.outcome().is_none() && !(is_halted && node.state == NodeState::Pending)
        });
        let nodes = open.map(|node| node.name.clone()).collect();
        Self { resource_version: job.meta.resource_version.clone(), nodes }
    }
}
