use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::Result;
use nodeward_core::{Node, Selector, text};
use nodeward_upgrade::Agent;
use serde::Serialize;

use crate::cluster::Connection;
use crate::row;
use crate::show::{Page, Tone, View, ViewFlag};

#[derive(Debug, clap::Args)]
pub(crate) struct Fleet {
    /// Label selector for the nodes
    #[arg(short = 'l', long, value_name = "SELECTOR")]
    selector: Option<Selector>,

    #[command(flatten)]
    view: ViewFlag,
}

/// The nodes that run one version of one agent.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Cohort<'a> {
    pub(crate) agent: &'static str,
    pub(crate) version: &'a str,
    pub(crate) ready: Vec<&'a str>,
    pub(crate) not_ready: Vec<&'a str>,
    pub(crate) cordoned: Vec<&'a str>,
}

/// By agent, the newest version first.
#[derive(Serialize)]
pub(crate) struct Cohorts<'a>(pub(crate) Vec<Cohort<'a>>);

impl<'a> Cohorts<'a> {
    pub(crate) fn of(nodes: impl IntoIterator<Item = &'a Node>) -> Self {
        let mut cohorts = BTreeMap::new();
        for node in nodes {
            let Agent { name: agent, version, .. } = Agent::of(node);
            let new = || Cohort { agent, version, ..Cohort::default() };
            let cohort = cohorts.entry((agent, version)).or_insert_with(new);
            cohort.cordoned.extend(node.unschedulable.then_some(&*node.name));
            let list = if node.is_ready() { &mut cohort.ready } else { &mut cohort.not_ready };
            list.push(&node.name);
        }
        let mut cohorts: Vec<_> = cohorts.into_values().collect();
        cohorts.sort_by_cached_key(|it| {
            (it.agent, Reverse(semver::Version::parse(it.version.trim_start_matches('v')).ok()))
        });
        Self(cohorts)
    }
}

impl Fleet {
    pub(super) async fn run(self, connection: &Connection) -> Result<()> {
        let nodes = connection.open().await?.nodes(self.selector.as_ref()).await?;
        self.view.print(&Cohorts::of(&nodes))
    }
}

impl View for Cohorts<'_> {
    fn draw(&self, page: &mut Page, most: usize) {
        let rows = self.0.iter().map(|Cohort { agent, version, ready, not_ready, cordoned }| {
            let down = if not_ready.is_empty() {
                "0".into()
            } else {
                Tone::Bad.on(format!("{}: {}", not_ready.len(), text::some_of(not_ready, most)))
            };
            let version = if version.is_empty() { "<none>" } else { version };
            row![
                agent,
                version,
                ready.len() + not_ready.len(),
                ready.len(),
                Tone::Doubtful.on_any(cordoned.len()),
                down
            ]
        });
        page.section(&["AGENT", "VERSION", "NODES", "READY", "CORDONED", "NOT READY"], rows);
    }
}
