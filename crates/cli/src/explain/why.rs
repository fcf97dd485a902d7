//! Why one node is as it is.

use std::collections::HashSet;

use jiff::Timestamp;
use nodeward_core::task::{NodeState, NodeStatus};
use nodeward_core::{Node, Targets, redact, text};
use nodeward_rollout::{Terms, render, veto};
use nodeward_upgrade::{Agent, Skew, needs_attention};
use serde::Serialize;

use super::{Next, Standing};
use crate::job::reason_of;
use crate::live::{Rollout, Snapshot};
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

/// The node's part in one rollout.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Account {
    /// Such as `release/tills`.
    pub(crate) name: String,
    pub(crate) work: String,
    pub(crate) state: Standing,
    pub(crate) reasons: Vec<String>,
    /// What the agent, or whatever else failed, printed last.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) last_lines: Vec<String>,
    #[serde(skip)]
    next: Next,
}

impl Why {
    /// `None` if neither the cluster nor any rollout has such a node. `api_server` is its version,
    /// and `flags` go at the end of each `kubectl` command.
    pub(crate) fn of(
        snapshot: &Snapshot,
        name: &str,
        api_server: Option<&str>,
        flags: &str,
        now: Timestamp,
    ) -> Option<Self> {
        let node = snapshot.fleet.get(name).map(AsRef::as_ref);
        let accounts = accounts(snapshot, name, node, now);
        if node.is_none() && accounts.is_empty() || !text::is_object_name(name) {
            return None;
        }
        let unfinished = accounts.iter().find(|account| account.state != Standing::Done);
        let next = match (node, unfinished) {
            (Some(node), _) if needs_attention(node) => Next::recover(),
            (_, Some(_)) if snapshot.lacks_a_leader() => Next::find_controller(),
            (_, Some(account)) => account.next.clone(),
            (node, None) => node.and_then(Next::for_node).unwrap_or_else(|| {
                if accounts.is_empty() { Next::status_of_all() } else { Next::history(name) }
            }),
        };
        let leaderless = snapshot
            .lacks_a_leader()
            .then(|| "No controller holds the Lease nodeward, so no rollout moves.".to_owned());
        let own = node.into_iter().flat_map(|node| warnings(snapshot, node, api_server, now));
        Some(Self {
            node: name.to_owned(),
            readiness: match node {
                Some(node) => readiness(node, now),
                None if snapshot.gaps.lacks(nodeward_core::Kind::NODE) => "unknown".to_owned(),
                None => "not in the cluster".to_owned(),
            },
            is_ready: node.is_some_and(Node::is_ready),
            agent: node.map(Agent::of).map(|agent| format!("{} {}", agent.name, agent.version)),
            site: node.and_then(|node| snapshot.sites.name_of(node)),
            warnings: leaderless.into_iter().chain(own).collect(),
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

fn warnings(
    snapshot: &Snapshot,
    node: &Node,
    api_server: Option<&str>,
    now: Timestamp,
) -> Vec<String> {
    let attention = needs_attention(node).then(|| {
        "It could not roll back, or has been silent for longer than that takes. Someone has to look at the host."
            .to_owned()
    });
    let site =
        snapshot.sites.name_of(node).and_then(|name| snapshot.sites.by_name.get_key_value(&name));
    let outage = site.filter(|(_, site)| !node.is_ready() && site.nodes.len() > 1).map(|(name, site)| {
        let ready = site.nodes.iter().filter(|it| it.is_ready()).count();
        let nodes = text::count(site.nodes.len(), "node");
        match site.dark_since() {
            Some(since) => format!(
                "The whole site {name} is dark: none of its {nodes} has been Ready for {}. Suspect its power or its link.",
                brief(now.duration_since(since))
            ),
            None => format!("The site {name} is up, with {ready} of its {nodes} Ready. Suspect the node itself."),
        }
    });
    let veto = veto(node).map(|reason| format!("It is {}.", render::reason(&reason)));
    let skew = api_server.and_then(|version| Skew::of(node, version)).map(|it| it.to_string());
    [attention, outage, veto, skew].into_iter().flatten().collect()
}

/// Every open rollout that has the node, and a finished job that is the last of its kind to have had it.
fn accounts(snapshot: &Snapshot, name: &str, node: Option<&Node>, now: Timestamp) -> Vec<Account> {
    let mut kinds_seen = HashSet::new();
    let account = |rollout: &Rollout| {
        let Some(status) = rollout.record.nodes.node(name) else {
            return node
                .filter(|node| will_choose(rollout, node))
                .map(|_| Account::before_start(rollout, now));
        };
        let is_last = kinds_seen.insert(rollout.found.kind.shape.name);
        (is_last || rollout.found.is_open()).then(|| Account::of(rollout, status, node, now))
    };
    let mut accounts: Vec<_> = snapshot.rollouts.iter().rev().filter_map(account).collect();
    accounts.sort_by_key(|account| account.state);
    accounts
}

/// Whether the rollout is held before it has chosen its nodes, and names this one.
fn will_choose(Rollout { found, record, .. }: &Rollout, node: &Node) -> bool {
    found.is_open()
        && record.spec.chosen.is_none()
        && Terms::of(found.as_job(), &found.kind.shape).is_ok_and(|terms| match terms.targets {
            Targets::Named(names) => names.contains(&node.name),
            Targets::Matching(selector) => selector.selects(node),
        })
}

impl Account {
    fn before_start(rollout: &Rollout, now: Timestamp) -> Self {
        let summary = rollout.summary(None, now);
        let reasons = ["the rollout has not chosen its nodes yet".to_owned()];
        Self {
            name: rollout.found.short_name(),
            state: Standing::Pending,
            reasons: reasons.into_iter().chain(summary.reasons_from_now()).collect(),
            last_lines: Vec::new(),
            next: Next::for_rollout(rollout),
            work: summary.work,
        }
    }

    fn of(rollout: &Rollout, status: &NodeStatus, node: Option<&Node>, now: Timestamp) -> Self {
        let (summary, state) = (rollout.summary(None, now), Standing::of(status, node));
        let reason = redact(&reason_of(status));
        let mut lines = reason.lines().map(str::to_owned);
        let own = lines.next().or_else(|| plain_reason(rollout, status, state));
        let items = status.items.iter().filter_map(|item| {
            let failure = redact(item.failure.as_ref()?);
            (!reason.contains(&failure)).then(|| format!("{}: {failure}", item.name))
        });
        // Only a node that has yet to start is held up by what the whole rollout waits for.
        let shared = rollout.holdups(now).filter(|_| status.state == NodeState::Pending);
        let shared = shared.map(|reason| format!("the rollout: {reason}"));
        Self {
            name: rollout.found.short_name(),
            state,
            reasons: own.into_iter().chain(items.take(5)).chain(shared).collect(),
            last_lines: lines.collect(),
            next: Next::for_entry(rollout, status, node),
            work: summary.work,
        }
    }
}

/// For a node of which the record gives no reason.
fn plain_reason(rollout: &Rollout, status: &NodeStatus, state: Standing) -> Option<String> {
    Some(match state {
        Standing::Done => "it has the change".to_owned(),
        Standing::Offline => "the node is not Ready".to_owned(),
        Standing::Held => "the node has a veto".to_owned(),
        Standing::Running => status.actions.last().map_or_else(
            || "it is being worked on".to_owned(),
            |last| {
                format!("it is being worked on, and has finished the stage {}", last.stage.action)
            },
        ),
        Standing::Pending => {
            let earlier =
                rollout.record.nodes.nodes().iter().take_while(|it| it.name != status.name);
            match earlier
                .filter(|it| it.state == NodeState::Pending && it.reason.is_empty())
                .count()
            {
                0 => "it waits for its turn, first in the queue".to_owned(),
                ahead => format!(
                    "it waits for its turn, with {} ahead of it",
                    text::count(ahead, "node")
                ),
            }
        }
        Standing::Failed => return None,
    })
}
