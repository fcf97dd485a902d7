//! One node's part in each rollout.

use std::collections::HashSet;

use jiff::{SignedDuration, Timestamp};
use nodeward_api::{Cause, Wait};
use nodeward_core::task::{NodeState, NodeStatus};
use nodeward_core::{Fleet, Node, Targets, redact, text};
use nodeward_rollout::Terms;
use serde::Serialize;

use super::{Next, Standing};
use crate::job::reason_of;
use crate::live::{Rollout, Snapshot};

/// For so long after an upgrade, the planner too holds it against a node that goes down.
const SUSPECT_FOR: SignedDuration = SignedDuration::from_mins(10);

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
    /// Whether the node went down with the change, or soon after it.
    #[serde(skip)]
    pub(super) is_suspect: bool,
    /// `None` if it leaves nothing to do.
    #[serde(skip)]
    pub(super) next: Option<Next>,
}

/// Every open rollout that has the node, and a finished job that is the last of its kind to have had it.
pub(super) fn accounts(
    snapshot: &Snapshot,
    name: &str,
    node: Option<&Node>,
    now: Timestamp,
) -> Vec<Account> {
    let has_node = |rollout: &&Rollout| rollout.record.nodes.node(name).is_some();
    let mut open = snapshot.rollouts.iter().filter(|it| it.found.is_open()).filter(has_node);
    let is_being_upgraded = open.any(|it| it.found.kind.is_upgrade());
    let mut kinds_seen = HashSet::new();
    let account = |rollout: &Rollout| {
        let found = &rollout.found;
        let Some(status) = rollout.record.nodes.node(name) else {
            return node
                .filter(|node| will_choose(rollout, node))
                .map(|_| Account::before_start(rollout, now));
        };
        if !kinds_seen.insert(found.kind.short) && !found.is_open() {
            return None;
        }
        let mut account = Account::of(rollout, status, &snapshot.fleet, now);
        if !found.is_open() && account.state != Standing::Done {
            account.reasons.push("this job has ended".to_owned());
        }
        // What an open rollout wants of the host counts, and not what a finished job wanted.
        account.next.take_if(|_| !found.is_open() && found.kind.is_upgrade() && is_being_upgraded);
        Some(account)
    };
    let mut accounts: Vec<_> = snapshot.rollouts.iter().rev().filter_map(account).collect();
    accounts.sort_by_key(|it| (!it.is_suspect, it.next.is_none(), it.state));
    accounts
}

fn went_down_with_change(status: &NodeStatus, node: &Node) -> bool {
    let Some((started, down)) = status.started.zip(node.down_since()) else { return false };
    let is_soon = status.state == NodeState::Running
        || status.reason.cause == Some(Cause::SiteDark)
        || status.time.is_some_and(|ended| down <= ended + SUSPECT_FOR);
    // The Node's stamp has whole seconds.
    !status.permits.is_empty() && down.as_second() >= started.as_second() && is_soon
}

/// Whether the rollout is held before it has chosen its nodes, and names this one.
fn will_choose(Rollout { found, record, problem, .. }: &Rollout, node: &Node) -> bool {
    found.is_open()
        && problem.is_none()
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
            reasons: reasons
                .into_iter()
                .chain(summary.reasons_from_now().map(|it| redact(&it)))
                .collect(),
            last_lines: Vec::new(),
            is_suspect: false,
            next: Some(Next::for_rollout(rollout)),
            work: summary.work,
        }
    }

    fn of(rollout: &Rollout, status: &NodeStatus, fleet: &Fleet, now: Timestamp) -> Self {
        let node = fleet.get(&status.name).map(AsRef::as_ref);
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
        let shared = shared.map(|reason| format!("the rollout: {}", redact(&reason)));
        let budget = node.and_then(|node| neighbours_that_are_out(rollout, status, node, fleet));
        let is_suspect = node.is_some_and(|node| went_down_with_change(status, node));
        let suspicion =
            is_suspect.then(|| "it went down with this change, or soon after it".to_owned());
        let next = if is_suspect {
            Some(Next::suspect(rollout))
        } else {
            (state != Standing::Done).then(|| Next::for_entry(rollout, status, node))
        };
        Self {
            name: rollout.found.short_name(),
            state,
            reasons: own
                .into_iter()
                .chain(suspicion)
                .chain(items.take(5))
                .chain(shared)
                .chain(budget)
                .collect(),
            last_lines: lines.collect(),
            is_suspect,
            next,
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

/// The record says only that a topology budget is full, and not who fills it.
fn neighbours_that_are_out(
    rollout: &Rollout,
    status: &NodeStatus,
    node: &Node,
    fleet: &Fleet,
) -> Option<String> {
    let Rollout { found, record, policy, .. } = rollout;
    let is_full = record.status.waits.iter().any(|wait| matches!(wait, Wait::Budget { .. }));
    let is_queued = status.state == NodeState::Pending && status.reason.is_empty();
    let policy = policy
        .as_ref()
        .filter(|_| is_full && is_queued || status.reason.cause == Some(Cause::AwaitsBudget))?;
    let is_neighbour = |other: &Node| {
        other.name != node.name
            && policy.site_labels().any(|key| other.labels.get(key) == node.labels.get(key))
    };
    let out = fleet.values().filter(|other| is_neighbour(other)).filter_map(|other| {
        let causes = [
            (
                record.nodes.node(&other.name).is_some_and(|it| it.state == NodeState::Running),
                "being worked on",
            ),
            (found.kind.is_upgrade() && other.unschedulable, "cordoned"),
            (
                found.kind.is_upgrade() && !other.is_ready(),
                "not Ready, which counts for the policy's ignoreDownAfter",
            ),
        ];
        causes
            .into_iter()
            .find(|(holds, _)| *holds)
            .map(|(_, state)| format!("{} ({state})", other.name))
    });
    let out = text::some_of(out, 3);
    (!out.is_empty()).then(|| format!("out of service in its part of the topology: {out}"))
}
