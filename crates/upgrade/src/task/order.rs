//! What is to be done on one node, or why nothing is.

use nodeward_core::Node;
use nodeward_core::task::Outcome;
use nodeward_rollout::{AtNode, Policy, Progress};
use nodeward_runner::{Profile, Settings};

use super::{Allowed, Upgrade};
use crate::version::{Version, VersionFrom};
use crate::workloads::{self, DrainRules};
use crate::{Agent, preconditions, rules};

pub(super) struct Order<'a> {
    pub profile: &'a Profile,
    /// `None` if the node keeps the one that it has.
    pub version: Option<&'a Version>,
    /// The error is for a node that has only its backup to go by.
    pub image: Result<String, String>,
    pub tries_backup: bool,
    /// `None` if its host is told of none.
    pub settings: Option<Settings>,
}

pub(super) fn refused(reason: String) -> Progress {
    Progress::Ended(Outcome::Refused, reason)
}

impl Upgrade {
    /// Whether the Pods on this node could forbid its upgrade.
    pub fn depends_on_workloads(&self, node: &Node, policy: &Policy) -> bool {
        self.drain(policy, self.is_due_to_boot(node)).is_some() || self.harms_pods(node)
    }

    /// The controller's flags that must allow the change, such as `--allow-reboot`.
    pub fn needed_flags(&self) -> Vec<&'static str> {
        rules::flags_for(&self.spec.settings)
    }

    /// A boot ends every Pod, so it drains even if the policy does not say so.
    pub(super) fn drain(&self, policy: &Policy, boots: bool) -> Option<DrainRules> {
        let own = || (boots && !self.allowed.undrained).then(DrainRules::default);
        policy.drain().map(DrainRules::from).or_else(own)
    }

    pub(super) fn harms_pods(&self, node: &Node) -> bool {
        let needs_drain =
            |version| preconditions::needs_drain(node, self.version_source(node), version);
        !self.allowed.undrained && self.spec.version.as_ref().is_some_and(needs_drain)
    }

    pub(super) fn objection(
        &self,
        node: &Node,
        from: &str,
        to: &Version,
        allowed: Allowed,
    ) -> Option<String> {
        let (source, api_server) =
            (self.version_source(node), *self.environment.api_server.borrow());
        preconditions::objection(node, source, from, to, allowed.downgrade, api_server)
    }

    /// As the node's host is told them. The error is for those that its profile does not allow.
    fn settings_for(&self, node: &Node, profile: &Profile) -> Result<Settings, String> {
        let mut settings = self.spec.settings.clone();
        profile.allow.as_ref().map_or(Ok(()), |limits| rules::narrow(&mut settings, limits))?;
        if let Some(reboot) = &mut settings.reboot {
            reboot.is_due = self.is_due_to_boot(node);
        }
        Ok(settings)
    }

    /// The error is for a node on which nothing is to be done.
    pub(super) fn admit(&self, at: &AtNode) -> Result<Order<'_>, Progress> {
        let node = at.node;
        let profile = self.profile(node).map_err(|reason| Progress::Parked(reason.clone()))?;
        // A node that has lost our claim may show a version that it has yet to commit. Its journal knows.
        if at.status.historic_version.is_empty() && self.is_known_current(at) {
            // One that is down may be so because of that version, or may have rolled it back.
            let unchanged = Progress::Ended(Outcome::Unchanged, String::new());
            return Err(if node.is_ready() { unchanged } else { Progress::Ready });
        }
        preconditions::why_never(node).map_or(Ok(()), |reason| Err(refused(reason)))?;
        let settings = self.has_settings(node).then(|| self.settings_for(node, profile));
        let settings = settings.transpose().map_err(refused)?;
        let from = self.historic_state(at).version;
        let is_wanted = |_: &&Version| !self.is_met_by(&from) || self.asks_every_host(node);
        let version = self.spec.version.as_ref().filter(is_wanted);
        let (image, tries_backup) = match version {
            Some(version) => self.payload_for(at, profile, version).map_err(refused)?,
            None => (Ok(String::new()), false),
        };
        if let (Some(pods), Some(policy)) = (self.workloads.get(&node.name), at.policy)
            && self.depends_on_workloads(node, policy)
            && let drain = self.drain(policy, self.is_due_to_boot(node))
            && let Some(reason) =
                workloads::objection(node, self.version_source(node), pods, drain.as_ref())
        {
            return Err(refused(reason));
        }
        Ok(Order { profile, version, image, tries_backup, settings })
    }

    /// Also says whether the node's backup is tried first.
    fn payload_for(
        &self,
        at: &AtNode,
        profile: &Profile,
        version: &Version,
    ) -> Result<(Result<String, String>, bool), String> {
        let (node, source) = (at.node, profile.version_source());
        // What the Node remembers of another daemon may be out of date, so the check decides.
        if source != VersionFrom::Trial {
            let objection = self.objection(node, &self.version_on(node), version, self.allowed);
            objection.map_or(Ok(()), Err)?;
        }
        match source {
            _ if !self.spec.payload.is_default => {}
            VersionFrom::Agent if Agent::of(node).name == Agent::EDGECORE => {}
            VersionFrom::Agent => {
                return Err(
                    "the node runs a kubelet, which the default payload lacks: set image".into()
                );
            }
            _ => return Err(format!("the default payload lacks {}: set image", profile.program())),
        }
        match (self.image(at, version), self.tries_backup(node, version)) {
            (Err(reason), false) => Err(reason),
            found => Ok(found),
        }
    }
}
