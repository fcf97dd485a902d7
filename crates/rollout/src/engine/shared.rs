//! What all of an engine's work needs.

use std::sync::Arc;

use jiff::Timestamp;
use nodeward_api::{Counts, NodeRolloutSpec, NodeRolloutStatus, Owner, Phase, RevisionId};
use nodeward_core::{ApiError, Cache, Context, Key, Lenient, Meta, Node, Subject};
use serde::Deserialize;
use tokio::sync::Semaphore;

use super::actions::Actions;
use super::backing::Backings;
use super::options::Options;
use super::owners::{Owners, Sort};
use super::reporter::Reports;
use crate::record::Records;
use crate::{Job, JobKind, Subjects, TaskPod};

pub(super) struct Shared<K> {
    pub(super) kind: K,
    pub(super) context: Context,
    pub(super) options: Options,
    pub(super) jobs: Cache<Job>,
    pub(super) owners: Arc<Owners>,
    pub(super) reports: Reports,
    pub(super) pods: Cache<TaskPod>,
    pub(super) nodes: Cache<Node>,
    pub(super) summaries: Cache<RecordSummary>,
    pub(super) records: Records,
    pub(super) backings: Backings,
    pub(super) actions: Actions,
    /// Steps and deletions wait in one queue, so that Pods are not made faster than they are removed.
    pub(super) write_limit: Semaphore,
    pub(super) load_limit: Semaphore,
    /// For the lists of the `workloads` gate.
    pub(super) list_limit: Semaphore,
}

impl<K: JobKind> Shared<K> {
    pub(super) fn subject(&self, job: &Job) -> Subject {
        self.subject_of(&job.owner(&K::SHAPE))
    }

    pub(super) fn subject_of(&self, owner: &Owner) -> Subject {
        let endpoint = self.owners.endpoint(self.owners.sort_of(owner).unwrap_or(Sort::Job));
        Subject::new(endpoint, Key { name: owner.name.clone(), ..Key::default() }, &owner.uid)
    }

    pub(super) fn subjects_of(&self, job: &Job) -> Subjects {
        if K::NEWEST_WINS {
            self.kind.subjects(&job.fields(&K::SHAPE), &job.annotations)
        } else {
            Subjects::default()
        }
    }

    pub(super) fn note_failure(&self, job: &str, error: &ApiError) {
        if !error.is_conflict() && !error.is_not_found() {
            self.context.metrics().failed(K::SHAPE.name);
            tracing::warn!(controller = K::SHAPE.name, job, "{error}");
        }
    }

    pub(super) fn warn(&self, job: &Job, reason: &'static str, note: &str) {
        tracing::warn!(controller = K::SHAPE.name, job = job.meta.name, "{note}");
        self.context.events().warning(&self.subject(job), reason, note);
    }
}

/// What the cache keeps of a `NodeRollout`.
#[derive(Debug, Default, Deserialize)]
#[serde(from = "Wire")]
pub(super) struct RecordSummary {
    pub(super) name: String,
    pub(super) uid: String,
    pub(super) resource_version: String,
    /// `None` if the record cannot be read.
    pub(super) owner: Option<Owner>,
    pub(super) revision: Option<RevisionId>,
    pub(super) phase: Phase,
    pub(super) is_withdrawn: bool,
    pub(super) counts: Counts,
    pub(super) ignored_edits: Vec<String>,
    pub(super) owner_gone: Option<Timestamp>,
    pub(super) seniority: Seniority,
}

/// Orders jobs from the oldest to the newest.
pub(super) type Seniority = (Option<Timestamp>, Option<Timestamp>);

/// By the second of their creation, and within it by when they began. One that has yet to begin is last.
pub(super) fn seniority(spec: &NodeRolloutSpec) -> Seniority {
    let began = if spec.chosen.is_some() { spec.began } else { Some(Timestamp::MAX) };
    (spec.requester.time, began)
}

#[derive(Deserialize)]
struct Wire {
    metadata: Meta,
    spec: Lenient<NodeRolloutSpec>,
    #[serde(default)]
    status: Lenient<NodeRolloutStatus>,
}

impl From<Wire> for RecordSummary {
    fn from(Wire { metadata, spec, status }: Wire) -> Self {
        let spec = spec.0.ok().filter(|it| it.format <= nodeward_api::FORMAT && status.0.is_ok());
        let NodeRolloutStatus { phase, counts, ignored_edits, owner_gone, findings, .. } =
            status.0.unwrap_or_default();
        let Meta { name, uid, resource_version, .. } = metadata;
        let seniority = spec.as_ref().map(seniority).unwrap_or_default();
        let (owner, revision) = spec.map(|spec| (spec.owner, spec.revision)).unzip();
        Self {
            revision: revision.flatten(),
            is_withdrawn: findings.withdrawn.is_some(),
            name,
            uid,
            resource_version,
            owner,
            phase,
            counts,
            ignored_edits,
            owner_gone,
            seniority,
        }
    }
}
