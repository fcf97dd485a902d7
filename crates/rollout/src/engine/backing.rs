//! What the stored records say of the changes that are under way on hosts.

use std::collections::HashMap;
use std::sync::Arc;

use nodeward_core::Cache;
use nodeward_core::task::JobStatus;
use tokio::sync::watch;

use crate::Job;
use crate::plan::LateResult;

/// By node: the permits of each that has some, and is running.
pub(super) type Permitted = HashMap<String, Arc<[String]>>;

/// By the name and UID of their job.
pub(super) type LateResults = HashMap<(String, String), Vec<LateResult>>;

/// What a job's stored record says of a change on one node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Backing {
    /// The record has yet to be read.
    Unknown,
    /// It awaits the node's result, and has given these [permits](crate::Observation::permits).
    Permits(Arc<[String]>),
    /// It awaits nothing from the node.
    Over,
    /// There is no such job.
    Gone,
}

/// Tells whoever carries out a change whether a record backs it. Without an engine, none does.
#[derive(Clone, Default)]
pub struct Backings {
    jobs: Option<Cache<Job>>,
    /// By job UID.
    open: watch::Sender<HashMap<String, Permitted>>,
    /// Those that have yet to be stored.
    pub(super) late: watch::Sender<LateResults>,
}

impl Backings {
    pub(super) fn new(jobs: Cache<Job>) -> Self {
        Self { jobs: Some(jobs), ..Self::default() }
    }

    /// For the job of this name and UID.
    pub fn of(&self, job: &str, job_uid: &str, node: &str) -> Backing {
        let job = self.jobs.as_ref().and_then(|jobs| jobs.read().get(job).cloned());
        let job =
            job.filter(|job| job.meta.uid == job_uid && job.meta.deletion_timestamp.is_none());
        match (job, self.open.borrow().get(job_uid)) {
            (None, _) => Backing::Gone,
            (Some(job), _) if job.is_finished() => Backing::Over,
            (Some(_), None) => Backing::Unknown,
            (Some(_), Some(nodes)) => {
                nodes.get(node).cloned().map_or(Backing::Over, Backing::Permits)
            }
        }
    }

    /// Yields whenever an answer of [`of`](Self::of) may have changed. It never ends.
    pub fn changes(&self) -> impl futures::Stream<Item = ()> + use<> {
        let state = (self.open.subscribe(), self.open.clone());
        futures::stream::unfold(state, async |mut state| {
            Some((state.0.changed().await.ok()?, state))
        })
    }

    /// Has the result stored in the record of a job that is [gone](Backing::Gone), if that awaited it.
    /// Nothing waits for the write, so that a record which takes none keeps no node.
    pub fn add_late_result(&self, job: &str, job_uid: &str, result: LateResult) {
        if self.jobs.is_some() {
            let key = (job.to_owned(), job_uid.to_owned());
            self.late.send_modify(|late| late.entry(key).or_default().push(result));
        }
    }

    pub(super) fn publish(&self, job_uid: &str, nodes: Permitted) {
        self.open.send_if_modified(|open| {
            let has_changed = open.get(job_uid) != Some(&nodes);
            open.insert(job_uid.to_owned(), nodes);
            has_changed
        });
    }

    pub(super) fn withdraw(&self, job_uid: &str) {
        self.open.send_modify(|open| drop(open.remove(job_uid)));
    }

    /// Whether the engine still has this job in hand.
    pub(super) fn is_open(&self, job_uid: &str) -> bool {
        self.open.borrow().contains_key(job_uid)
    }
}

pub(super) fn permitted(status: &JobStatus) -> Permitted {
    let running = status.running().map(|position| &status.nodes()[position]);
    let running = running.filter(|node| !node.permits.is_empty());
    running.map(|node| (node.name.clone(), node.permits.as_slice().into())).collect()
}
