//! What the stored records say of the changes that are under way on hosts.

use std::collections::HashMap;
use std::sync::Arc;

use nodeward_api::NodeRolloutStatus;
use nodeward_core::task::JobStatus;
use tokio::sync::watch;

use super::owners::Owners;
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
    /// There is no such job, or a later revision has taken its place.
    Gone,
}

/// Tells whoever carries out a change whether a record backs it. Without an engine, none does.
#[derive(Clone, Default)]
pub struct Backings {
    owners: Option<Arc<Owners>>,
    /// By job UID.
    open: watch::Sender<HashMap<String, Permitted>>,
    /// Those that have yet to be stored.
    pub(super) late: watch::Sender<LateResults>,
}

impl Backings {
    pub(super) fn new(owners: Arc<Owners>) -> Self {
        Self { owners: Some(owners), ..Self::default() }
    }

    /// For the job of this name and UID, or the revision with this id.
    pub fn of(&self, name: &str, job_uid: &str, node: &str) -> Backing {
        let Some(owners) = &self.owners else { return Backing::Gone };
        let job = owners.jobs.read().get(name).cloned();
        let job =
            job.filter(|job| job.meta.uid == job_uid && job.meta.deletion_timestamp.is_none());
        match (job, self.open.borrow().get(job_uid)) {
            (None, _) if !owners.is_current(name, job_uid) => Backing::Gone,
            (Some(job), _) if job.is_finished() => Backing::Over,
            (_, None) => Backing::Unknown,
            (_, Some(nodes)) => nodes.get(node).cloned().map_or(Backing::Over, Backing::Permits),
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
        if self.owners.is_some() {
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

/// A change that is withdrawn begins on no further host, also if it was permitted before.
pub(super) fn permitted(nodes: &JobStatus, status: &NodeRolloutStatus) -> Permitted {
    let is_withdrawn = status.findings.withdrawn.is_some();
    let running = nodes.running().map(|position| &nodes.nodes()[position]);
    let running = running.filter(|node| {
        !node.permits.is_empty() && (!is_withdrawn || !node.findings().returns_to.is_empty())
    });
    running.map(|node| (node.name.clone(), node.permits.as_slice().into())).collect()
}
