//! Past and present rollouts, and what happened to one node in each.

use std::sync::Arc;

use jiff::Timestamp;
use nodeward_api::{Counts, Item, NodeEntry, NodeRollout, Phase, Requester};
use nodeward_rollout::{StoredSlice, node_state, render};
use serde::Serialize;

use super::{describe_work, state_name};
use crate::row;
use crate::show::{Cell, Page, Tone, View, ViewFlag, age};

/// The oldest comes first.
#[derive(Serialize)]
#[serde(transparent)]
pub(crate) struct History(Vec<Rollout>);

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Rollout {
    name: String,
    kind: String,
    job: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    revision: Option<u32>,
    is_job_deleted: bool,
    work: String,
    requester: Requester,
    phase: Phase,
    counts: Counts,
    message: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    actions: Vec<nodeward_api::ActionEntry>,
    #[serde(skip_serializing_if = "Option::is_none")]
    node: Option<AtNode>,
    #[serde(skip)]
    uid: Option<String>,
}

#[derive(Serialize)]
struct AtNode {
    #[serde(flatten)]
    entry: NodeEntry,
    items: Arc<[Item]>,
    /// The number of its slice.
    #[serde(skip)]
    slice: usize,
}

impl History {
    pub(crate) fn of(records: impl IntoIterator<Item = NodeRollout>) -> Self {
        let mut rollouts: Vec<_> = records.into_iter().map(Rollout::of).collect();
        rollouts.sort_by_key(|rollout| (rollout.requester.time, rollout.revision));
        Self(rollouts)
    }

    /// Takes what this slice says of the node.
    pub(crate) fn note(&mut self, node: &str, slice: &StoredSlice) {
        let Ok(spec) = &slice.spec.0 else { return };
        let Some(entry) = spec.nodes.iter().find(|entry| entry.name == node) else { return };
        let Some(rollout) = self.0.iter_mut().find(|it| slice.rollout() == Some(&it.name)) else {
            return;
        };
        // A slice that was restored from a backup has no owner.
        let mut owners = slice.metadata.owner_references.iter();
        if owners.all(|owner| Some(&owner.uid) == rollout.uid.as_ref())
            && rollout.node.as_ref().is_none_or(|known| known.slice < spec.number)
        {
            let items = entry.results.and_then(|index| spec.results.get(index));
            let items = items.map(|list| list.items.clone()).unwrap_or_default();
            let entry = NodeEntry { results: None, ..entry.clone() };
            rollout.node = Some(AtNode { entry, items, slice: spec.number });
        }
    }

    /// Drops the rollouts of which no slice has named the node.
    pub(crate) fn keep_noted(&mut self) {
        self.0.retain(|rollout| rollout.node.is_some());
    }

    /// Keeps the newest so many, and drops the actions, which concern no single node.
    pub(crate) fn shorten(&mut self, most: usize) {
        self.0.drain(..self.0.len().saturating_sub(most));
        self.0.iter_mut().for_each(|rollout| rollout.actions.clear());
    }
}

impl Rollout {
    fn of(record: NodeRollout) -> Self {
        let NodeRollout { metadata, spec, status } = record;
        let status = status.unwrap_or_default();
        Self {
            name: metadata.name.unwrap_or_default(),
            work: describe_work(&spec.owner.kind, &spec.fields),
            kind: spec.owner.kind,
            job: spec.owner.name,
            revision: spec.revision.map(|revision| revision.number),
            is_job_deleted: status.owner_gone.is_some(),
            requester: spec.requester,
            phase: status.phase,
            counts: status.counts,
            message: status.message,
            actions: status.actions,
            node: None,
            uid: metadata.uid,
        }
    }

    fn row(&self, is_wide: bool) -> Vec<Cell> {
        let Requester { user, manager, time } = &self.requester;
        let by = [user, manager].into_iter().find(|name| !name.is_empty());
        let revision = self.revision.map(|number| format!(" #{number}")).unwrap_or_default();
        let job = format!(
            "{}{revision}{}",
            self.job,
            if self.is_job_deleted { " (deleted)" } else { "" }
        );
        let mut row = row![job, &self.work, by.map_or("<unknown>", String::as_str)];
        row.extend(is_wide.then(|| Cell::from(&self.name)));
        let Counts { total, succeeded, failed, .. } = self.counts;
        let (phase, nodes) = (format!("{:?}", self.phase), format!("{succeeded}/{total}"));
        row.extend(match &self.node {
            Some(AtNode { entry, .. }) => self.node_cells(entry, entry.time.or(*time)),
            None => row![age(*time), phase, nodes, Tone::Bad.on_any(failed)],
        });
        row
    }

    fn node_cells(&self, entry: &NodeEntry, time: Option<Timestamp>) -> Vec<Cell> {
        let state = node_state(entry.phase);
        if matches!(self.phase, Phase::Abandoned | Phase::Superseded)
            && state == nodeward_core::task::NodeState::Running
        {
            return row![age(time), "unknown", "the job went first: see the Node's Events"];
        }
        let (from, to) = (&entry.historic_version, &entry.current_version);
        let change = (from != to).then(|| format!("from {from} to {to}"));
        let parts = change.into_iter().chain([render::reason(&entry.reason)]);
        let parts: Vec<_> = parts.filter(|part| !part.is_empty()).collect();
        row![age(time), state_name(state), parts.join("; ")]
    }
}

impl View for History {
    fn draw(&self, page: &mut Page, most: usize) {
        let is_wide = most != ViewFlag::BRIEF;
        let mut headings = vec!["JOB", "WORK", "ASKED BY"];
        headings.extend(is_wide.then_some("RECORD"));
        headings.extend(if self.0.iter().any(|rollout| rollout.node.is_some()) {
            &["AGE", "RESULT", "DETAIL"][..]
        } else {
            &["AGE", "PHASE", "NODES", "FAILED"]
        });
        page.section(&headings, self.0.iter().map(|rollout| rollout.row(is_wide)));
        let actions = self.0.iter().filter(|_| is_wide || self.0.len() == 1).flat_map(|rollout| {
            rollout.actions.iter().map(|entry| row![&rollout.job, render::action(entry)])
        });
        page.section(&["JOB", "ACTION"], actions);
    }
}
