//! Runtimes, their nodes and their consumers, as tables.

use nodeward_core::text;
use nodeward_fuse_label::{Consumer, FuseHealth, FuseNode, FuseState, FuseSummary, Mount};
use serde::Serialize;

use crate::row;
use crate::show::{Cell, Page, Table, Tone, View, ViewFlag, age};

/// Without `-o wide`. The troubled rows come first.
const ROWS_IN_BRIEF: usize = 20;
const CONSUMER_HEADINGS: [&str; 4] = ["CONSUMER", "WORKLOAD", "NODE", "MOUNT"];

#[derive(Serialize)]
#[serde(transparent)]
pub(crate) struct Runtimes<'a> {
    pub(crate) list: &'a [FuseSummary],
    #[serde(skip)]
    pub(crate) scope: Scope<'a>,
}

/// What was asked for.
#[derive(PartialEq)]
pub(crate) enum Scope<'a> {
    Runtime,
    Namespace(&'a str),
    Cluster,
}

impl View for Runtimes<'_> {
    fn when_empty(&self) -> String {
        match self.scope {
            Scope::Namespace(namespace) => {
                format!("None found in the namespace {namespace}; -A looks in all.")
            }
            Scope::Runtime | Scope::Cluster => "None found.".to_owned(),
        }
    }

    fn draw(&self, page: &mut Page, most: usize) {
        let is_wide = most > ViewFlag::BRIEF;
        let rows = self.list.iter().map(|runtime| {
            let tone = match runtime.health {
                FuseHealth::Ready => Tone::Good,
                health if health.is_failing() => Tone::Bad,
                _ => Tone::Doubtful,
            };
            let places = format!(
                "{}\n{}",
                text::some_of(&runtime.nodes, most),
                text::some_of(&runtime.addresses, most)
            );
            row![
                name(runtime),
                runtime.kind.trim_end_matches("Runtime"),
                tone.on(runtime.health.to_string()),
                format!("{}/{}", runtime.ready, runtime.desired),
                places
            ]
        });
        page.section(&["RUNTIME", "KIND", "HEALTH", "READY", "NODES AND ADDRESSES"], rows);
        let message = |runtime: &FuseSummary| {
            row![name(runtime), if is_wide { &runtime.message } else { &runtime.brief_message }]
        };
        page.section(
            &["FAILING", "MESSAGE"],
            self.list.iter().filter(|it| is_troubled(it)).map(message),
        );
        if is_wide || self.scope == Scope::Runtime {
            for runtime in self.list {
                draw_details(page, runtime, if is_wide { usize::MAX } else { ROWS_IN_BRIEF });
            }
        }
    }
}

pub(crate) fn is_troubled(runtime: &FuseSummary) -> bool {
    runtime.health.is_failing() || runtime.consumers().any(|pod| pod.mount == Mount::MaybeDead)
}

fn draw_details(page: &mut Page, runtime: &FuseSummary, most: usize) {
    let mut section = |headings: &[&str], mut rows: Vec<Vec<Cell>>| {
        let more = rows.len().saturating_sub(most);
        rows.truncate(most);
        page.section(headings, rows);
        if more > 0 {
            page.line(Tone::Faint.on(format!("and {more} more; -o wide shows all")));
        }
    };
    let mut nodes: Vec<_> = runtime.fuses.iter().collect();
    nodes.sort_by_key(|node| {
        (
            node.fault.is_none(),
            node.consumers.iter().map(|pod| pod.mount).min().unwrap_or(Mount::Working),
        )
    });
    let headings = ["NODE", "FUSE", "STATE", "CONSUMERS", "NOTES"];
    section(&headings, nodes.into_iter().map(node_row).collect());
    section(&CONSUMER_HEADINGS, consumer_table(runtime.consumers()).rows);
    let mut headings = CONSUMER_HEADINGS;
    headings[0] = "BLOCKS THE DELETION";
    section(&headings, runtime.blockers.iter().map(consumer_row).collect());
}

fn name(runtime: &FuseSummary) -> String {
    format!("{}/{}", runtime.namespace, runtime.name)
}

fn node_row(node: &FuseNode) -> Vec<Cell> {
    let mut notes = vec![node.cause.clone()];
    let (pod, state) = match &node.fuse {
        Some(fuse) => {
            notes.extend(fuse.last_termination.as_ref().map(|ended| {
                let restarts = text::count(fuse.restarts as usize, "restart");
                let when = ended.time.map(|time| format!(" {} ago", age(Some(time))));
                format!("last ended{} ({ended}), {restarts}", when.unwrap_or_default())
            }));
            notes.extend(fuse.outdated.then(|| "outdated".to_owned()));
            (fuse.name.as_str(), fuse.state.to_string())
        }
        None => ("<none>", "Absent".to_owned()),
    };
    notes.extend(node.idle.then(|| "idle".to_owned()));
    notes.retain(|note| !note.is_empty());
    let tone = match node.fuse.as_ref().map(|fuse| fuse.state) {
        _ if node.fault.is_some() => Tone::Bad,
        Some(FuseState::Ready) => Tone::Good,
        _ => Tone::Doubtful,
    };
    row![&node.name, pod, tone.on(state), node.consumers.len(), notes.join("; ")]
}

/// The worst mounts come first.
pub(crate) fn consumer_table<'a>(pods: impl Iterator<Item = &'a Consumer>) -> Table {
    let mut pods: Vec<_> = pods.collect();
    pods.sort_by_key(|pod| pod.mount);
    let headings = CONSUMER_HEADINGS.map(str::to_owned).into();
    Table { headings, rows: pods.into_iter().map(consumer_row).collect() }
}

fn consumer_row(pod: &Consumer) -> Vec<Cell> {
    let tone = match pod.mount {
        Mount::Working => Tone::Good,
        Mount::Dead | Mount::Blocked => Tone::Bad,
        _ => Tone::Doubtful,
    };
    let mut row = identify(pod);
    row.push(tone.on(pod.mount.to_string()));
    row
}

/// A consumer's name, workload and node.
pub(super) fn identify(pod: &Consumer) -> Vec<Cell> {
    let [workload, node] = [&pod.workload, &pod.node].map(|it| it.as_deref().unwrap_or("<none>"));
    row![format!("{}/{}", pod.namespace, pod.name), workload, node]
}
