use anyhow::{Result, bail, ensure};
use jiff::Timestamp;
use nodeward_domain_status::{DomainNode, DomainSummary, NodeState, domains};
use serde::Serialize;

use crate::cluster::Connection;
use crate::row;
use crate::show::{Cell, Page, Tone, View, ViewFlag, age};

#[derive(Debug, clap::Args)]
pub(crate) struct Domains {
    /// Only this Domain
    name: Option<String>,

    #[command(flatten)]
    view: ViewFlag,
}

#[derive(Serialize)]
struct Domain {
    name: String,
    partner: bool,
    nodes: Vec<Node>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Node {
    name: String,
    state: String,
    reason: String,
    version: String,
    last_heartbeat: Option<Timestamp>,
    #[serde(skip)]
    is_ready: bool,
}

#[derive(Serialize)]
pub(crate) struct Listing(Vec<Domain>);

impl Domains {
    pub(super) async fn run(self, connection: &Connection) -> Result<()> {
        let mut found = match domains(&connection.open().await?.client).await {
            Err(error) if error.is_not_found() => {
                bail!("the cluster has no CRD for Kuscia's Domains")
            }
            other => other?,
        };
        if let Some(name) = &self.name {
            found.retain(|domain| domain.name == name.trim());
            ensure!(!found.is_empty(), "there is no Domain {name}");
        }
        self.view.print(&Listing::of(found))
    }
}

impl Listing {
    pub(crate) fn of(domains: Vec<DomainSummary>) -> Self {
        let convert = |DomainSummary { name, partner, nodes, .. }| Domain {
            name,
            partner,
            nodes: nodes.into_iter().map(Node::from).collect(),
        };
        Self(domains.into_iter().map(convert).collect())
    }
}

impl From<DomainNode> for Node {
    fn from(node: DomainNode) -> Self {
        Self {
            name: node.name,
            state: node.state.to_string(),
            reason: node.reason,
            version: node.version,
            last_heartbeat: node.last_heartbeat,
            is_ready: node.state == NodeState::Ready,
        }
    }
}

impl Domain {
    fn rows(&self, is_wide: bool) -> Vec<Vec<Cell>> {
        if self.nodes.is_empty() {
            return vec![row![
                &self.name,
                Tone::Faint.on(if self.partner { "<partner>" } else { "<none>" }),
                ""
            ]];
        }
        let row = |node: &Node| {
            let state = match (node.is_ready, node.reason.as_str()) {
                (true, _) => Tone::Good.on(&node.state),
                (false, "") => Tone::Bad.on(&node.state),
                (false, reason) => Tone::Bad.on(format!("{} ({reason})", node.state)),
            };
            let mut row = row![&self.name, &node.name, age(node.last_heartbeat)];
            row.extend(is_wide.then(|| Cell::from(&node.version)));
            row.push(state);
            row
        };
        self.nodes.iter().map(row).collect()
    }
}

impl View for Listing {
    fn draw(&self, page: &mut Page, most: usize) {
        let is_wide = most > ViewFlag::BRIEF;
        let mut headings = vec!["DOMAIN", "NODE", "HEARTBEAT", "VERSION", "STATE"];
        headings.retain(|heading| is_wide || *heading != "VERSION");
        page.section(&headings, self.0.iter().flat_map(|domain| domain.rows(is_wide)));
    }
}
