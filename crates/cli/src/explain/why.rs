//! Why one node is as it is.

use jiff::Timestamp;
use nodeward_core::{Kind, Node, redact, text};
use nodeward_rollout::{render, veto};
use nodeward_upgrade::{Agent, needs_attention};
use serde::Serialize;

use super::Next;
use super::account::{Account, accounts};
use crate::cluster::Announced;
use crate::live::Snapshot;
use crate::show::brief;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Why {
    pub(crate) node: String,
    /// Such as `Ready` or `not Ready for 2h`.
    pub(crate) readiness: String,
    #[serde(skip)]
    pub(crate) is_ready: bool,
    /// Such as `edgecore v1.22.0`.
    pub(crate) agent: Option<String>,
    pub(crate) site: Option<String>,
    /// What holds for the node whatever any rollout wants.
    pub(crate) warnings: Vec<String>,
    /// What needs a look most comes first.
    pub(crate) rollouts: Vec<Account>,
    pub(crate) next: Next,
}

impl Why {
    /// `None` if neither the cluster nor any rollout has such a node. `flags`
    /// go at the end of each `kubectl` command.
    pub(crate) fn of(snapshot: &Snapshot, name: &str, flags: &str, now: Timestamp) -> Option<Self> {
        let node = snapshot.fleet.get(name).map(AsRef::as_ref);
        let accounts = accounts(snapshot, name, node, now);
        if node.is_none() && accounts.is_empty() || !text::is_object_name(name) {
            return None;
        }
        let unfinished = accounts.iter().find_map(|account| account.next.clone());
        let next = match (node, unfinished) {
            (Some(node), _) if needs_attention(node) => Next::recover(),
            (_, Some(_)) if snapshot.lacks_a_leader() => Next::find_controller(),
            (_, Some(next)) => next,
            (node, None) => node.and_then(Next::for_node).unwrap_or_else(|| {
                if accounts.is_empty() { Next::status_of_all() } else { Next::history(name) }
            }),
        };
        let leaderless = snapshot
            .lacks_a_leader()
            .then(|| "No controller holds the Lease nodeward, so no rollout moves.".to_owned());
        let open = snapshot.rollouts.iter().filter(|it| it.found.is_open());
        let unreadable = open.filter_map(|it| snapshot.problem_of(it));
        let unreadable =
            unreadable.map(|problem| format!("This answer may lack a rollout: {problem}."));
        let is_suspect = accounts.iter().any(|it| it.is_suspect);
        let own = node.into_iter().flat_map(|node| warnings(snapshot, node, is_suspect, now));
        Some(Self {
            node: name.to_owned(),
            readiness: match node {
                Some(node) => readiness(node, now),
                None if snapshot.gaps.lacks(Kind::NODE) => "unknown".to_owned(),
                None => "not in the cluster".to_owned(),
            },
            is_ready: node.is_some_and(Node::is_ready),
            agent: node.map(Agent::of).map(|agent| format!("{} {}", agent.name, agent.version)),
            site: node.and_then(|node| snapshot.sites.name_of(node)),
            warnings: leaderless.into_iter().chain(unreadable).chain(own).collect(),
            rollouts: accounts,
            next: next.with_flags(flags),
        })
    }
}

fn readiness(node: &Node, now: Timestamp) -> String {
    let state = node.down_since().map_or_else(
        || "Ready".to_owned(),
        |since| format!("not Ready for {}", brief(now.duration_since(since))),
    );
    let others = node.unschedulable.then_some("cordoned").into_iter().chain(node.pressures.clone());
    [state.as_str()].into_iter().chain(others).collect::<Vec<_>>().join(", ")
}

/// `is_suspect` says that a change may have taken the node down.
fn warnings(snapshot: &Snapshot, node: &Node, is_suspect: bool, now: Timestamp) -> Vec<String> {
    let attention = needs_attention(node).then(|| {
        "It could not roll back, or has been silent for longer than that takes. Someone has to look at the host."
            .to_owned()
    });
    let site =
        snapshot.sites.name_of(node).and_then(|name| snapshot.sites.by_name.get_key_value(&name));
    let outage =
        site.filter(|(_, site)| !node.is_ready() && site.nodes.len() > 1).map(|(name, site)| {
            let ready = site.nodes.iter().filter(|it| it.is_ready()).count();
            let nodes = text::count(site.nodes.len(), "node");
            match site.dark_since() {
                Some(since) => format!(
                    "The whole site {name} is dark: none of its {nodes} has been Ready for {}.{}",
                    brief(now.duration_since(since)),
                    if is_suspect { "" } else { " Suspect its power or its link." }
                ),
                None => format!("The site {name} is up, with {ready} of its {nodes} Ready."),
            }
        });
    let veto = veto(node).map(|reason| format!("It is {}.", redact(&render::reason(&reason))));
    let skew = snapshot.skew_of(node).map(|it| it.to_string());
    let controllers = ["upgrade", "prepull"].into_iter();
    let mut fences = controllers.filter_map(|it| Announced::among(&snapshot.leases, it)?.fence);
    let fence = fences.find(|fence| !fence.admits(node)).map(|fence| {
        format!("It does not match the controller's --eligible-nodes ({fence}), so rollouts leave it out.")
    });
    [attention, outage, veto, fence, skew].into_iter().flatten().collect()
}
