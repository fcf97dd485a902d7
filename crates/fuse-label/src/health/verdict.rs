//! Sums a runtime's nodes up in one state and one message. No client and no clock.

use std::cell::Cell;
use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use nodeward_core::text;

use super::judge::{Clock, consumers};
use super::{Consumer, FuseHealth, FuseNode, FuseState, History, Inputs, Mount};
use crate::objects::Fuse;

/// The DaemonSet controller creates a Pod at once, unless a quota or a webhook refuses it.
const CREATION_GRACE: SignedDuration = SignedDuration::from_secs(10);
/// Fluid starts a kind's controller only when its first runtime appears.
const INSTALLATION_GRACE: SignedDuration = SignedDuration::from_secs(60);
/// Time for Pods that are deleted together with their runtime to go.
const DELETION_GRACE: SignedDuration = SignedDuration::from_secs(10);
const NAMES_IN_A_LIST: usize = 5;
/// Leaves an Event room for its own remark, so that it can repeat the message whole.
const LONGEST_MESSAGE: usize = 950;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Verdict {
    pub(crate) health: FuseHealth,
    pub(crate) nodes: Vec<FuseNode>,
    /// The consumers of a runtime that is being deleted. Fluid waits for them all.
    pub(crate) blockers: Vec<Consumer>,
    /// Whether they have held the deletion up for long enough to say so.
    pub(super) is_deletion_stuck: bool,
    pub(crate) desired: usize,
    pub(crate) ready: usize,
    /// Since when the DaemonSet has wanted Pods that do not exist.
    pub(super) short_since: Option<Timestamp>,
    /// When a grace ends.
    pub(super) wake_at: Option<Timestamp>,
    /// How many Pods the DaemonSet has failed to create.
    not_created: usize,
    key_mismatch: Option<String>,
}

impl Verdict {
    pub(crate) fn reach(inputs: &Inputs, now: Timestamp) -> Self {
        let (surroundings, clock) = (inputs.surroundings, Clock { now, wake_at: Cell::default() });
        let runtime = &surroundings.runtime;
        let mut residents = inputs.residents();
        let unscheduled =
            consumers(&residents.remove("").unwrap_or_default().users, |_| Mount::Waiting);
        let mut nodes: Vec<_> =
            residents.iter().map(|(name, it)| inputs.judge_node(name, it, &clock)).collect();
        let all = nodes.iter().flat_map(|node| &node.consumers).chain(&unscheduled);
        let blockers: Vec<_> = all.filter(|_| runtime.deleted.is_some()).cloned().collect();
        if matches!(surroundings.fuse, Fuse::Disabled) {
            nodes.clear();
        }

        // The DaemonSet's counts lag behind its Pods. They only tell how many Pods are missing.
        let counts = surroundings.daemon_set().map(|set| set.counts).unwrap_or_default();
        let fuses = residents
            .values()
            .zip(&nodes)
            .filter_map(|(it, node)| it.daemon.zip(node.fuse.as_ref()));
        let (leaving, staying): (Vec<_>, Vec<_>) = fuses
            .partition(|(pod, fuse)| pod.gone_by.is_some() || fuse.state == FuseState::Stopping);
        let unready = staying.iter().filter(|(pod, _)| !pod.ready).count();
        let desired = counts.desired.max(staying.len());
        let vacant = counts.shortfall().saturating_sub(unready).min(desired - staying.len());
        let absent = vacant.saturating_sub(leaving.len());
        let short_since = (absent > 0).then(|| inputs.history.short_since.unwrap_or(now));
        let is_overdue = short_since.is_some_and(|since| clock.has_reached(since + CREATION_GRACE));

        let mut verdict = Self {
            health: FuseHealth::Ready,
            desired,
            ready: desired
                - vacant
                - staying.iter().filter(|(_, it)| it.state != FuseState::Ready).count(),
            is_deletion_stuck: blockers.iter().any(|pod| !pod.terminating)
                && runtime.deleted.is_some_and(|time| clock.has_reached(time + DELETION_GRACE)),
            nodes,
            blockers,
            short_since,
            wake_at: None,
            not_created: if is_overdue { absent } else { 0 },
            key_mismatch: surroundings.mismatched_keys(),
        };
        verdict.health = match surroundings.fuse {
            Fuse::Own(_) => verdict.worst(inputs.history),
            Fuse::Disabled | Fuse::Borrowed => FuseHealth::Disabled,
            Fuse::Missing if verdict.suffering().next().is_some() => FuseHealth::DaemonSetMissing,
            Fuse::Missing if runtime.deleted.is_some() => FuseHealth::Terminating,
            Fuse::Missing if inputs.history.was_installed => FuseHealth::DaemonSetMissing,
            Fuse::Missing if clock.has_reached(runtime.created + INSTALLATION_GRACE) => {
                FuseHealth::NotInstalled
            }
            Fuse::Missing => FuseHealth::Starting,
        };
        Self { wake_at: clock.wake_at.get(), ..verdict }
    }

    fn worst(&self, history: &History) -> FuseHealth {
        let of_all = [
            (self.key_mismatch.is_some(), FuseHealth::KeyMismatch),
            (self.not_created > 0, FuseHealth::Degraded),
            (self.with_mount(Mount::Dead).next().is_some(), FuseHealth::DeadMounts),
            (self.is_starting(history), FuseHealth::Starting),
        ];
        let of_all = of_all.into_iter().filter_map(|(holds, health)| holds.then_some(health));
        match self.nodes.iter().filter_map(|node| node.fault).chain(of_all).min() {
            Some(FuseHealth::Degraded) if self.ready == 0 => FuseHealth::Down,
            worst => worst.unwrap_or(FuseHealth::Ready),
        }
    }

    /// On a busy cluster some fuse is always starting, so that holds back no news of other nodes.
    fn is_starting(&self, history: &History) -> bool {
        let awaits_a_fuse = |node: &&FuseNode| match node.fuse.as_ref().map(|fuse| fuse.state) {
            Some(FuseState::Ready) => false,
            Some(FuseState::Starting) => true,
            _ => node.consumers.iter().any(|pod| pod.mount == Mount::Waiting),
        };
        let (waiting, settled): (Vec<_>, Vec<_>) = self.nodes.iter().partition(awaits_a_fuse);
        let has_news = !history.troubled_nodes.is_empty() || settled.into_iter().any(is_troubled);
        let matters = |node: &FuseNode| !has_news || history.troubled_nodes.contains(&node.name);
        self.short_since.is_some() || waiting.into_iter().any(matters)
    }

    pub(super) fn troubled_nodes(&self) -> BTreeSet<String> {
        self.nodes.iter().filter(|node| is_troubled(node)).map(|node| node.name.clone()).collect()
    }

    pub(super) fn with_mount(&self, mount: Mount) -> impl Iterator<Item = &Consumer> {
        self.nodes.iter().flat_map(|node| &node.consumers).filter(move |pod| pod.mount == mount)
    }

    /// The consumers that certainly have no working mount.
    pub(super) fn suffering(&self) -> impl Iterator<Item = &Consumer> {
        self.with_mount(Mount::Dead).chain(self.with_mount(Mount::Blocked))
    }

    /// The message of the condition and of its Event, with as many names as fit.
    pub(crate) fn message(&self) -> String {
        let mut messages = (2..=NAMES_IN_A_LIST).rev().map(|most| self.describe(most));
        messages.find(|text| text.len() <= LONGEST_MESSAGE).unwrap_or_else(|| self.describe(1))
    }

    /// The counts and the faults, with at most `most` names in each list.
    pub(crate) fn describe(&self, most: usize) -> String {
        let headline = match self.health {
            FuseHealth::DaemonSetMissing => "the runtime has no fuse DaemonSet",
            FuseHealth::NotInstalled => {
                "Fluid has not installed the runtime: check its Dataset, and Fluid's controller"
            }
            FuseHealth::Terminating => {
                "the runtime is being deleted, and its fuse DaemonSet is gone"
            }
            FuseHealth::Disabled => "the runtime's spec turns its fuses off",
            _ => &format!("{} of {} fuse pods are ready", self.ready, self.desired),
        };
        let in_state = |state, what: &str| {
            let fuses = self.nodes.iter().filter_map(|node| node.fuse.as_ref());
            let count = fuses.filter(|fuse| fuse.state == state).count();
            (count > 0).then(|| format!("{count} {what}"))
        };
        let others = [
            in_state(FuseState::Starting, "starting"),
            in_state(FuseState::Unknown, "unknown because of a node that is not ready"),
        ];
        let parts = self.faults(most).into_iter().chain(others.into_iter().flatten());
        [headline.to_owned()].into_iter().chain(parts).collect::<Vec<_>>().join("; ")
    }

    /// What is wrong. Unlike the counts, it does not change at an ordinary first mount.
    pub(super) fn faults(&self, most: usize) -> Vec<String> {
        let (mut failing, mut lacking) = (Vec::new(), Vec::new());
        for FuseNode { name, fuse, cause, .. } in self.nodes.iter().filter(|it| it.fault.is_some())
        {
            match fuse.as_ref().filter(|fuse| fuse.state == FuseState::Failing) {
                Some(fuse) => failing.push(format!("{} on {name} ({cause})", fuse.name)),
                None => lacking.push(format!("{name} ({cause})")),
            }
        }
        let list = |title, names: String| (!names.is_empty()).then(|| format!("{title}: {names}"));
        let mounts = |title, mount| list(title, text::some_of(self.with_mount(mount), most));
        let not_created = (self.not_created > 0).then(|| {
            format!(
                "{} not created: see the DaemonSet's Events",
                text::count(self.not_created, "pod")
            )
        });
        let parts = [
            self.key_mismatch.clone(),
            list("failing", text::some_of(failing, most)),
            not_created,
            list("nodes with no working fuse", text::some_of(lacking, most)),
            mounts("dead mounts", Mount::Dead),
            mounts("waiting for a fuse", Mount::Blocked),
            mounts("mounts that may be dead", Mount::MaybeDead),
            mounts("consumers on nodes that are not ready", Mount::Unknown),
        ];
        parts.into_iter().flatten().collect()
    }
}

fn is_troubled(node: &FuseNode) -> bool {
    node.fault.is_some()
        || node.consumers.iter().any(|pod| matches!(pod.mount, Mount::Dead | Mount::MaybeDead))
}
