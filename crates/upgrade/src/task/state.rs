//! What a node has of the change, as far as its Node tells.

use jiff::Timestamp;
use nodeward_core::Node;
use nodeward_rollout::AtNode;
use nodeward_runner::{Profile, Settings};

use super::Upgrade;
use crate::Agent;
use crate::applied::{Applied, Entry, Update};
use crate::spec::Origin;
use crate::version::{self, State, VersionFrom};

/// The version of a daemon until a check has asked the host.
const UNKNOWN: &str = "unknown";

impl Upgrade {
    pub(super) fn profile(&self, node: &Node) -> Result<&Profile, &String> {
        self.profiles.as_ref().map(|profiles| profiles.of(Agent::of(node)))
    }

    pub(super) fn version_source(&self, node: &Node) -> VersionFrom {
        self.profile(node).map(Profile::version_source).unwrap_or_default()
    }

    pub(super) fn version_on(&self, node: &Node) -> String {
        let remembered = || Applied::on(node).versions.remove(&self.profile(node).ok()?.unit);
        version::shown(node, self.version_source(node))
            .or_else(remembered)
            .unwrap_or_else(|| UNKNOWN.to_owned())
    }

    fn entry(&self, node: &Node) -> Option<Entry> {
        (self.origin == Origin::Release).then(|| Applied::on(node).releases.remove(&self.job))?
    }

    pub(super) fn state(&self, node: &Node) -> State {
        let settings = self.entry(node).map(|entry| entry.settings).unwrap_or_default();
        State { version: self.version_on(node), settings }
    }

    /// What it had when its attempt began.
    pub(super) fn historic_state(&self, at: &AtNode) -> State {
        match at.status.historic_version.as_str() {
            "" => self.state(at.node),
            recorded => State::parse(recorded),
        }
    }

    /// What the change makes of `from`.
    pub(super) fn target(&self, from: &State) -> State {
        let version =
            self.spec.version.as_ref().map_or_else(|| from.version.clone(), ToString::to_string);
        State { version, settings: self.spec.settings.digest.clone() }
    }

    pub(super) fn is_met_by(&self, version: &str) -> bool {
        self.spec.version.as_ref().is_none_or(|wanted| wanted.is_met_by(version))
    }

    /// Whether a job must ask each host, since no Node can be trusted to tell.
    pub(super) fn asks_every_host(&self, node: &Node) -> bool {
        match self.origin {
            Origin::UpgradeJob => self.version_source(node) == VersionFrom::Trial,
            Origin::ConfigUpdateJob => !self.spec.settings.config.is_empty(),
            Origin::Release => false,
        }
    }

    /// Whether a release has more on a host than its Node shows by itself.
    fn is_remembered(&self, node: &Node) -> bool {
        let reboot = &self.spec.settings.reboot;
        let has_hidden_version =
            self.spec.version.is_some() && self.version_source(node) == VersionFrom::Trial;
        self.origin == Origin::Release
            && (self.had_settings || reboot.is_some() || has_hidden_version)
    }

    pub(super) fn has_change(&self, node: &Node) -> bool {
        let Settings { digest, reboot, .. } = &self.spec.settings;
        let matches = |entry: Entry| {
            entry.settings == *digest && reboot.as_ref().is_none_or(|it| it.value == entry.reboot)
        };
        self.is_met_by(&self.version_on(node))
            && self.entry(node).map_or(!self.is_remembered(node), matches)
    }

    /// A boot or an upgrade may have brought other files with it, and anyone may edit them at any time.
    pub(super) fn look_due(&self, node: &Node) -> Option<Timestamp> {
        let may_drift = !self.spec.settings.digest.is_empty()
            || self.version_source(node) == VersionFrom::Trial;
        let entry = may_drift.then(|| self.entry(node))??;
        if entry.boot == node.boot_id && version::is_at(&self.version_on(node), &entry.version) {
            entry.verified.checked_add(self.spec.verify_interval?).ok()
        } else {
            Some(Timestamp::MIN)
        }
    }

    /// Whether its host need not be asked.
    pub(super) fn is_known_current(&self, at: &AtNode) -> bool {
        !self.asks_every_host(at.node)
            && self.has_change(at.node)
            && self.look_due(at.node).is_none_or(|due| at.now < due)
    }

    /// Unless its host has served the value, which only that knows for sure. A boot for a later value
    /// serves it too, so a revert boots nothing.
    pub(super) fn is_due_to_boot(&self, node: &Node) -> bool {
        let Some(reboot) = &self.spec.settings.reboot else { return false };
        let served = self.entry(node).map(|entry| entry.reboot).unwrap_or_default();
        let mut from_this_on =
            self.reboots.iter().skip_while(|it| it.digest != reboot.value).peekable();
        from_this_on.peek().is_some_and(|this| node.created <= this.since)
            && from_this_on.all(|it| it.digest != served)
    }

    /// Whether the host is told of settings. Those that a release has dropped are given back then.
    pub(super) fn has_settings(&self, node: &Node) -> bool {
        self.origin == Origin::ConfigUpdateJob
            || self.is_remembered(node)
            || self.entry(node).is_some()
    }

    /// What the Node is to remember once its host has the change, which takes its daemon from one
    /// version to the other.
    pub(super) fn update(
        &self,
        node: &Node,
        profile: &Profile,
        from: &str,
        to: &str,
        boots: bool,
    ) -> Option<Update> {
        let Settings { digest, reboot, goes_back, .. } = &self.spec.settings;
        let is_hidden = profile.version_source() == VersionFrom::Trial && to != UNKNOWN;
        // The new version may undo the settings as it arrives, so the host is then looked at again.
        let may_rewrite = !profile.hooks.before_start.is_empty()
            || profile.config.iter().any(|file| file.rewritten_at_start);
        let update = Update {
            version: is_hidden.then(|| (profile.unit.clone(), to.to_owned())),
            verified_at_version: if may_rewrite { from } else { to }.to_owned(),
            release: (self.origin == Origin::Release && self.has_settings(node))
                .then(|| self.job.clone()),
            settings: digest.clone(),
            // A boot back undoes the one that was served.
            reboot: reboot
                .as_ref()
                .map(|it| it.value.clone())
                .or_else(|| (*goes_back && boots).then(String::new)),
        };
        (update.version.is_some() || update.release.is_some()).then_some(update)
    }
}
