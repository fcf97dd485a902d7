//! The cluster at one moment.

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use nodeward_api::Wait;
use nodeward_core::{Fleet, Node, Objects};
use nodeward_rollout::{
    Action, Policy, ROLLOUT_KIND, Record, SLICE_KIND, Stored, StoredSlice, render,
};
use nodeward_upgrade::Skew;

use super::{Gaps, Sites};
use crate::cluster::lacks_a_leader;
use crate::job::{Forecast, Found, History, Summary};
use crate::show::with_time_left;

pub(crate) struct Snapshot {
    pub(crate) fleet: Arc<Fleet>,
    pub(crate) sites: Sites,
    /// Each job, release and set, the oldest first.
    pub(crate) rollouts: Vec<Rollout>,
    pub(crate) pause_of_all: Option<Action>,
    pub(crate) leases: Vec<Lease>,
    /// Its `gitVersion`.
    pub(crate) api_server: Option<String>,
    pub(crate) gaps: Gaps,
    pub(super) records: Arc<Objects<Stored>>,
    pub(super) slices: Arc<Objects<StoredSlice>>,
}

/// A job, release or set with its present record.
pub(crate) struct Rollout {
    pub(crate) found: Found,
    pub(crate) record: Arc<Record>,
    /// `None` if it is missing or invalid, which the record then says.
    pub(crate) policy: Option<Policy>,
    /// Why the record's nodes cannot be read.
    pub(crate) problem: Option<String>,
}

impl Snapshot {
    pub(crate) fn rollout(&self, kind: &str, name: &str) -> Option<&Rollout> {
        self.rollouts
            .iter()
            .find(|it| it.found.kind.short == kind && it.found.job.meta.name == name)
    }

    /// A Lease that we have not seen lately looks expired whether or not it is.
    pub(crate) fn lacks_a_leader(&self) -> bool {
        !self.gaps.is_stale() && lacks_a_leader(&self.leases)
    }

    /// Why a rollout cannot be read, unless the gaps say that already.
    pub(crate) fn problem_of(&self, rollout: &Rollout) -> Option<String> {
        let has_records = [ROLLOUT_KIND, SLICE_KIND].into_iter().all(|kind| !self.gaps.lacks(kind));
        rollout.problem.clone().filter(|_| has_records)
    }

    pub(crate) fn skew_of(&self, node: &Node) -> Option<Skew> {
        Skew::of(node, self.api_server.as_deref()?)
    }

    /// The last `most` rollouts that had this node.
    pub(crate) fn history_of(&self, node: &str, most: usize) -> History {
        let mut history =
            History::of(self.records.values().filter_map(|it| it.readable().cloned()));
        for slice in self.slices.values() {
            history.note(node, slice);
        }
        history.keep_noted();
        history.shorten(most);
        history
    }
}

impl Rollout {
    /// What keeps all its nodes from starting, and not only some.
    pub(crate) fn holdups(&self, now: Timestamp) -> impl Iterator<Item = String> {
        let Record { spec, status, .. } = &*self.record;
        let waits = status.waits.iter();
        let waits = waits.filter(|it| !matches!(it, Wait::Parked { .. } | Wait::Offline { .. }));
        let waits = waits.map(move |it| with_time_left(&render::wait(it, spec), it.until(), now));
        render::halt_of(status).into_iter().chain(waits)
    }

    pub(crate) fn summary(&self, forecast: Option<Forecast>, now: Timestamp) -> Summary {
        Summary::without_nodes(&self.found, &self.record, forecast, now)
    }
}
