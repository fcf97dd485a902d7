use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use nodeward_api::{
    Counts, Item, NodeEntry, NodeRollout, NodeRolloutSlice, Phase, ROLLOUT_LABEL, Requester,
};
use nodeward_core::Lenient;
use nodeward_rollout::{ROLLOUT_KIND, Records, node_state, render};
use serde::Serialize;

use crate::cluster::{Connection, node_names};
use crate::job::{JobName, describe_work, record_error, state_name};
use crate::row;
use crate::show::{Cell, Page, Stream, Tone, View, ViewFlag, age};

pub(super) const EXAMPLES: &str = "\
Examples:
  kubectl nodeward history
  kubectl nodeward history --node shop-17 -o yaml";

#[derive(Debug, clap::Args)]
pub(crate) struct History {
    /// Only the rollouts of what has or had this name: NAME or KIND/NAME
    job: Option<JobName>,

    /// Only the rollouts that had this node, each with what happened to it
    #[arg(long, value_parser = node_name, value_name = "NAME")]
    node: Option<String>,

    #[command(flatten)]
    view: ViewFlag,
}

fn node_name(text: &str) -> Result<String> {
    let mut names = node_names(&[text.to_owned()])?;
    ensure!(names.len() == 1, "it takes one node");
    Ok(names.remove(0))
}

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

#[derive(Serialize)]
#[serde(transparent)]
struct Rollouts(Vec<Rollout>);

impl History {
    pub(super) async fn run(self, connection: &Connection) -> Result<()> {
        let cluster = connection.open().await?;
        cluster.require(ROLLOUT_KIND).await?;
        let (records, mut all, mut unreadable) =
            (Records::new(&cluster.client), BTreeMap::new(), 0);
        let add = |Lenient::<NodeRollout>(record)| match record {
            Ok(record) if self.job.as_ref().is_some_and(|job| !job.names(&record.spec.owner)) => {}
            Ok(record) => all.extend([Rollout::of(record)].map(|it| (it.name.clone(), it))),
            Err(_) => unreadable += 1,
        };
        records
            .rollouts
            .for_each(&nodeward_core::Query::default(), add)
            .await
            .map_err(record_error)?;
        if let Some(job) = self.job.as_ref().map(JobName::name) {
            ensure!(
                !all.is_empty(),
                "no job named {job} has a record; for a node, say --node {job}"
            );
        }
        if let Some(node) = &self.node {
            let add = |Lenient(slice)| match slice {
                Ok(slice) => note_node(&mut all, node, slice),
                Err(_) => unreadable += 1,
            };
            records.slices.for_each(&Records::slice_query(), add).await.map_err(record_error)?;
            all.retain(|_, rollout| rollout.node.is_some());
        }
        if unreadable > 0 {
            let objects = nodeward_core::text::count(unreadable, "object");
            Stream::Err.say(format!("Left out: {objects} that this plugin cannot read."))?;
        }
        let mut rollouts: Vec<_> = all.into_values().collect();
        rollouts.sort_by_key(|rollout| (rollout.requester.time, rollout.revision));
        self.view.print(&Rollouts(rollouts))
    }
}

fn note_node(all: &mut BTreeMap<String, Rollout>, node: &str, slice: NodeRolloutSlice) {
    let NodeRolloutSlice { metadata, spec } = slice;
    let name = metadata.labels.as_ref().and_then(|labels| labels.get(ROLLOUT_LABEL));
    let Some(rollout) = name.and_then(|name| all.get_mut(name)) else { return };
    // A slice that was restored from a backup has no owner.
    let mut owners = metadata.owner_references.iter().flatten();
    let counts = owners.all(|owner| Some(&owner.uid) == rollout.uid.as_ref())
        && rollout.node.as_ref().is_none_or(|known| known.slice < spec.number);
    if let Some(entry) = spec.nodes.into_iter().find(|entry| counts && entry.name == node) {
        let items = entry.results.and_then(|index| spec.results.get(index));
        let items = items.map(|list| list.items.clone()).unwrap_or_default();
        rollout.node =
            Some(AtNode { entry: NodeEntry { results: None, ..entry }, items, slice: spec.number });
    }
}

impl Rollout {
    fn of(NodeRollout { metadata, spec, status }: NodeRollout) -> Self {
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

impl View for Rollouts {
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
