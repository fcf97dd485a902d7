//! Watches the nodes that were changed: for ten minutes, or for as long as a soak if that is longer,
//! and through their wave's soak if it follows within that time.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use nodeward_api::{Cause, Reason, Wait};
use nodeward_core::Node;
use nodeward_core::task::{NodeStatus, Outcome};

use super::canary::TIME_TO_PROVE;
use super::members::cause_of_revert;
use super::{Lists, Pass, first_few};
use crate::{Impact, Task};

/// A node that goes down within this time of its change is taken to be down because of it.
pub(super) const WATCHED_FOR: SignedDuration = SignedDuration::from_mins(10);

#[derive(Debug, Default)]
pub(super) struct Watch {
    nodes: BTreeMap<String, Watched>,
    /// Those that went down right after their change, and have no verdict. No host is changed meanwhile.
    holding: BTreeSet<String>,
}

#[derive(Clone, Copy, Debug)]
struct Watched {
    changed: Timestamp,
    ready_since: Timestamp,
    in_soak: InSoak,
    spell: Option<Spell>,
    /// Whether its site has been dark for longer than the grace, and it has yet to be well again.
    is_dark: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum InSoak {
    NotYet,
    Now,
    NoLonger,
}

/// One time of being down.
#[derive(Clone, Copy, Debug)]
struct Spell {
    since: Timestamp,
    /// When its site was last seen dark. Only the time after that is the node's own.
    last_dark: Option<Timestamp>,
}

impl Watched {
    fn new(changed: Timestamp) -> Self {
        Self { changed, ready_since: changed, in_soak: InSoak::NotYet, spell: None, is_dark: false }
    }
}

impl Watch {
    pub(super) fn holds_changes(&self) -> bool {
        !self.holding.is_empty()
    }

    /// Whether a node is down, and may yet turn out to have failed.
    pub(super) fn is_in_doubt(&self) -> bool {
        self.holds_changes() || self.nodes.values().any(|it| it.spell.is_some() && !it.is_dark)
    }

    pub(super) fn dark(&self) -> impl Iterator<Item = &str> {
        self.nodes.iter().filter(|(_, it)| it.is_dark).map(|(name, _)| name.as_str())
    }

    /// The nodes that keep the soak from ending, each with whether it is down.
    pub(super) fn in_soak(&self) -> impl Iterator<Item = (&str, bool)> {
        let soaking = self.nodes.iter().filter(|(_, it)| it.in_soak == InSoak::Now && !it.is_dark);
        soaking.map(|(name, it)| (name.as_str(), it.spell.is_some()))
    }

    pub(super) fn leave_soak(&mut self, has_passed: bool) {
        for watched in self.nodes.values_mut().filter(|it| it.in_soak == InSoak::Now) {
            watched.in_soak = if has_passed { InSoak::NoLonger } else { InSoak::NotYet };
        }
    }

    pub(super) fn forget(&mut self, node: &str) {
        self.nodes.remove(node);
        self.holding.remove(node);
    }
}

impl<T: Task> Pass<'_, T> {
    fn watch_span(&self) -> SignedDuration {
        self.policy().soak.max(WATCHED_FOR)
    }

    pub(super) fn note_end_of_change(&mut self, name: &str, outcome: Outcome) {
        if outcome != Outcome::Succeeded || !self.inputs.task.disrupts() {
            self.memory.watch.forget(name);
            self.memory.workloads.forget(name);
            return self.end_trial_with(name, outcome);
        }
        let (watched, watch) = (Watched::new(self.now()), &mut self.memory.watch);
        watch.nodes.insert(name.to_owned(), watched);
        if self.inputs.world.fleet.get(name).is_some_and(|node| !node.is_ready()) {
            watch.holding.insert(name.to_owned());
        }
    }

    /// Takes up the watch of a node whose success another process has stored.
    pub(super) fn resume_watch_of_change(&mut self, node: &Node, changed: Timestamp) {
        let status = self.node_status(&node.name);
        let is_dark = status.reason.cause == Some(Cause::SiteDark);
        let seen_up_until = node.down_since().unwrap_or(self.now());
        if is_dark || seen_up_until < changed + self.watch_span() {
            let has_soaked = status.wave.is_some_and(|wave| wave as usize <= self.waves_proven());
            let in_soak = if has_soaked { InSoak::NoLonger } else { InSoak::NotYet };
            // Whoever watched before us may have seen it down until just now.
            let ready_since = if is_dark { self.now() } else { changed };
            let watched = Watched { changed, ready_since, in_soak, spell: None, is_dark };
            self.memory.watch.nodes.insert(node.name.clone(), watched);
            if !is_dark {
                self.note_impact(node, Impact::Changing);
            }
        } else if let Some(group) = self.unproven_group(node).filter(|_| node.is_ready()) {
            self.memory.findings.proven.insert(group);
        }
    }

    /// A node that was changed long before its wave's last has had its time already.
    pub(super) fn watch_through_soak(&mut self, is_in_wave: impl Fn(&NodeStatus) -> bool) {
        let has_change = |node: &&NodeStatus| node.outcome() == Some(Outcome::Succeeded);
        let members = self.status.nodes().iter().filter(has_change).filter(|node| is_in_wave(node));
        let (span, now) = (self.watch_span(), self.now());
        let changed = |node: &NodeStatus| node.time.or(self.status.time()).unwrap_or(now);
        let last = members.clone().map(changed).max().unwrap_or(now);
        let watched = &mut self.memory.watch.nodes;
        for node in members {
            if changed(node) + span >= last || watched.contains_key(&node.name) {
                let new = Watched::new(changed(node).min(now));
                watched.entry(node.name.clone()).or_insert(new).in_soak = InSoak::Now;
            }
        }
    }

    /// Fails the changed nodes that are lost or unwell, and lets go of those that have had their time.
    pub(super) fn watch_changed_nodes(&mut self) {
        self.drop_needless_trials();
        let fleet = self.inputs.world.fleet;
        let mut nodes = std::mem::take(&mut self.memory.watch.nodes);
        let present = nodes.keys().filter_map(|name| fleet.get(name)).map(AsRef::as_ref);
        let down: Vec<_> = present.filter(|node: &&Node| !node.is_ready()).collect();
        self.find_dark_sites(&down);
        self.memory.watch.holding.clear();
        nodes.retain(|name, watched| {
            let failures = self.plan.failed.len();
            let goes_on = match fleet.get(name) {
                Some(node) if node.is_ready() => self.watch_ready(node, watched),
                Some(node) => self.watch_down(node, watched),
                None => self.watch_deleted(name, watched),
            };
            goes_on && self.plan.failed.len() == failures
        });
        self.memory.watch.nodes = nodes;
        let holding = &self.memory.watch.holding;
        if !holding.is_empty() {
            self.waits.push(Wait::Recovery { names: first_few(holding), count: holding.len() });
        }
    }

    /// Whether the rollout rests on how this node fares.
    fn is_on_trial(&self, name: &str, watched: &Watched) -> bool {
        self.memory.canaries.contains(name)
            || match watched.in_soak {
                InSoak::NotYet => self.inputs.policy.is_none_or(|it| !it.soak.is_zero()),
                InSoak::Now => true,
                InSoak::NoLonger => false,
            }
    }

    /// Whether its change has yet to pass its gates.
    pub(super) fn awaits_verdict(&self, name: &str) -> bool {
        let watched = self.memory.watch.nodes.get(name);
        watched.is_some_and(|watched| self.is_on_trial(name, watched) || watched.is_dark)
            || self.memory.watch.holding.contains(name)
    }

    /// Any other node that is deleted while it is Ready has merely been scaled away.
    fn watch_deleted(&mut self, name: &str, watched: &Watched) -> bool {
        if watched.spell.is_some() || self.is_on_trial(name, watched) {
            self.relapse(name, Cause::DeletedAfterChange.into());
        }
        self.memory.workloads.forget(name);
        false
    }

    fn watch_down(&mut self, node: &Node, watched: &mut Watched) -> bool {
        let (name, now) = (node.name.as_str(), self.now());
        let since = node.down_since().unwrap_or(now).clamp(watched.changed.min(now), now);
        if watched.spell.is_none() {
            if !self.is_due_more_watching(name, watched, since) {
                return self.let_go(name);
            }
            self.memory.workloads.note_outage(name);
        }
        let spell = watched.spell.get_or_insert(Spell { since, last_dark: None });
        let is_site_dark = self.darkness.is_dark(name);
        spell.last_dark = is_site_dark.then_some(now).or(spell.last_dark);
        let (Spell { since, last_dark }, grace) = (*spell, self.policy().not_ready_grace);
        let earlier = self.time_down(name);
        let deadline = self.inputs.policy.and(self.inputs.world.freshness.since).map(|watching| {
            match last_dark {
                _ if is_site_dark => since.max(watching) + grace,
                // The nodes of a site do not all return in the same second.
                Some(dark) => dark.max(watching) + grace,
                None => (since + grace - earlier).max(watching + grace),
            }
        });
        let is_decided = is_site_dark && watched.is_dark;
        if !is_decided && deadline.is_some_and(|time| self.has_surely_passed(time, Lists::NODES)) {
            if !is_site_dark {
                return self.fail_for_absence(name, watched);
            }
            watched.is_dark = true;
            self.memory.canaries.end_trial(name);
            self.amend(name, |status| status.reason = Cause::SiteDark.into());
        }
        if !watched.is_dark && since < watched.changed + WATCHED_FOR {
            self.memory.watch.holding.insert(name.to_owned());
        }
        true
    }

    fn watch_ready(&mut self, node: &Node, watched: &mut Watched) -> bool {
        let (name, now) = (node.name.as_str(), self.now());
        if let Some(spell) = watched.spell.take() {
            watched.ready_since = now;
            if spell.last_dark.is_none() && !self.count_spell(name, spell) {
                return self.fail_for_absence(name, watched);
            }
        }
        if self.inputs.task.is_undone(node, self.node_status(name)) {
            if self.is_on_trial(name, watched) {
                self.relapse(name, cause_of_revert(self.node_status(name)).into());
            }
            return self.let_go(name);
        }
        if watched.is_dark {
            watched.is_dark = !self.is_well_again(node, watched.ready_since);
            if !watched.is_dark {
                self.amend(name, |status| status.reason = Reason::default());
                self.wake_at(now);
            }
            return true;
        }
        if self.memory.canaries.contains(name) {
            // The cache also notes a drop that was over before our next pass.
            let ready_since = watched.ready_since.max(node.readiness_since.unwrap_or_default());
            self.judge_trial(node, watched.changed, ready_since.min(now));
        } else if self.is_on_trial(name, watched) {
            let end = self.memory.soak.and_then(|soak| soak.ended);
            let end = end.filter(|_| watched.in_soak == InSoak::Now);
            let every = self.gate_interval();
            let is_well =
                self.has_well_workloads(node, end.unwrap_or(watched.changed), Some(every));
            if is_well && end.is_some_and(|end| self.has_surely_passed(end, Lists::NODES)) {
                watched.in_soak = InSoak::NoLonger;
            }
        } else if !self.has_well_workloads(node, Timestamp::MIN, None) {
            // It was down when it ended, so this is its only look.
            let has_failed = self.node_status(name).outcome() != Some(Outcome::Succeeded);
            self.memory.watch.holding.extend((!has_failed).then(|| name.to_owned()));
            return true;
        }
        if !self.is_on_trial(name, watched) {
            self.let_go(name);
        }
        self.is_due_more_watching(name, watched, now) || self.let_go(name)
    }

    fn is_due_more_watching(&self, name: &str, watched: &Watched, time: Timestamp) -> bool {
        let span =
            if watched.in_soak == InSoak::NoLonger { WATCHED_FOR } else { self.watch_span() };
        time < watched.changed + span
            || self.inputs.policy.is_none()
            || watched.in_soak == InSoak::Now
            || watched.is_dark
            || self.memory.canaries.contains(name)
    }

    /// Whether a node that was away has been Ready for long enough, with its workloads.
    pub(super) fn is_well_again(&mut self, node: &Node, ready_since: Timestamp) -> bool {
        let until = ready_since + self.policy().not_ready_grace.min(TIME_TO_PROVE);
        self.has_surely_passed(until, Lists::default())
            && self.has_well_workloads(node, until, None)
    }

    fn time_down(&self, name: &str) -> SignedDuration {
        SignedDuration::from_millis(self.node_status(name).findings().down_milliseconds.into())
    }

    /// Adds a spell that has ended to the earlier ones. Returns whether they are within the grace.
    fn count_spell(&mut self, name: &str, spell: Spell) -> bool {
        let Some(watching_since) = self.inputs.world.freshness.since else { return true };
        let total =
            self.time_down(name) + self.now().duration_since(spell.since.max(watching_since));
        let milliseconds = total.as_millis().max(0).try_into().unwrap_or(u32::MAX);
        self.amend_findings(name, |findings| findings.down_milliseconds = milliseconds);
        self.inputs.policy.is_none_or(|policy| total <= policy.not_ready_grace)
    }

    fn fail_for_absence(&mut self, name: &str, watched: &Watched) -> bool {
        let grace = self.policy().not_ready_grace;
        let cause = match watched.in_soak {
            InSoak::Now => Cause::DownInSoak { grace },
            InSoak::NotYet | InSoak::NoLonger => Cause::DownAfterChange { grace },
        };
        self.relapse(name, cause.into());
        self.memory.absent.insert(name.to_owned(), None);
        false
    }

    /// Ends the watch of a node's workloads. Returns `false`, for a caller that ends the node's too.
    fn let_go(&mut self, name: &str) -> bool {
        self.memory.workloads.forget(name);
        if !self.node_status(name).findings().workloads.is_empty() {
            self.amend_findings(name, |findings| findings.workloads = Vec::new());
        }
        false
    }
}
