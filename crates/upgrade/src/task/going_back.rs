//! Takes a node back to what it had: after a revert, or when a change is withdrawn.

use nodeward_api::desired::NamedVersion;
use nodeward_core::Node;
use nodeward_core::task::NodeStatus;
use nodeward_rollout::AtNode;
use nodeward_runner::Settings;

use super::{Allowed, Upgrade};
use crate::payload::Payload;
use crate::spec::{Origin, Spec};
use crate::version::{self, State, Version};

/// Under this the findings keep the digest that the first check of each architecture found.
const PAYLOAD_KEY: &str = "payload";

/// Where the new files come from.
#[derive(Clone, Debug)]
pub(super) enum Source {
    Payload,
    /// The release has named this very payload before.
    Return,
    /// The node goes back to what it ran. The error says why no payload can stand in for its backup.
    Withdrawal(Result<(), String>),
}

pub(super) fn named<'a>(
    earlier: &'a [NamedVersion],
    version: &Version,
) -> Option<&'a NamedVersion> {
    let is_same = |it: &&NamedVersion| {
        Version::parse(&it.version).is_some_and(|it| it.is_met_by(version.as_str()))
    };
    earlier.iter().rfind(is_same)
}

impl Upgrade {
    /// The task for a node that is sent back to this [`State`], if it is one and this is not that task.
    pub(super) fn back_to(&self, state: &str) -> Option<Self> {
        if state.is_empty() || matches!(self.source, Source::Withdrawal(_)) {
            return None;
        }
        let State { version, settings: digest } = State::parse(state);
        let version = self.spec.version.as_ref().and(Version::parse(&version));
        let own = if self.spec.payload.is_default { "" } else { &self.spec.payload.repository };
        let image =
            version.as_ref().and_then(|it| named(&self.earlier, it)).map_or(own, |it| &it.image);
        let payload = Payload::parse(image, None, &self.environment.rules);
        let Settings { owner, is_job, config, .. } = self.spec.settings.clone();
        // A job's keys stay, so that its hosts are asked.
        let config = if is_job { config } else { Vec::new() };
        Some(Self {
            source: Source::Withdrawal(payload.clone().map(drop)),
            spec: Spec {
                version,
                settings: Settings {
                    owner,
                    is_job,
                    digest,
                    config,
                    goes_back: true,
                    ..Settings::default()
                },
                verify_interval: None,
                payload: payload.unwrap_or_else(|_| self.spec.payload.clone()),
                // The failure may be what loads the node.
                resources: Vec::new(),
                require_confirmation: false,
            },
            allowed: Allowed { downgrade: true, ..self.allowed },
            ..self.clone()
        })
    }

    /// As [`Task::way_back`](nodeward_rollout::Task::way_back).
    pub(super) fn state_to_return_to(
        &self,
        node: &Node,
        status: &NodeStatus,
    ) -> Option<Result<String, String>> {
        let (from, digest) = (State::parse(&status.historic_version), &self.spec.settings.digest);
        let now = match self.origin {
            Origin::ConfigUpdateJob => State::parse(&status.current_version),
            _ => self.state(node),
        };
        let has_it = self.is_met_by(&now.version) && now.settings == *digest;
        let had_version = self.is_met_by(&from.version);
        let objection = || (!had_version).then(|| self.objection_to_return(node, &from.version))?;
        (has_it && !(had_version && from.settings == *digest))
            .then(|| objection().map_or(Ok(from.to_string()), Err))
    }

    fn objection_to_return(&self, node: &Node, version: &str) -> Option<String> {
        let Some(parsed) = version::release(version) else {
            return Some(format!("it ran {version:?}, which is no version"));
        };
        if named(&self.earlier, &parsed).is_some_and(|it| it.withdrawn) {
            return Some(format!("it ran {version}, which was withdrawn as well"));
        }
        self.objection(node, version, &parsed, Allowed { downgrade: true, ..self.allowed })
    }

    /// A newer version's tag may have moved to a corrected payload, and so that is pulled.
    pub(super) fn tries_backup(&self, node: &Node, wanted: &Version) -> bool {
        let is_older =
            || version::release(&self.version_on(node)).is_some_and(|it| wanted.is_older_than(&it));
        match self.source {
            Source::Payload => false,
            Source::Return => self.spec.payload.is_pinned() || is_older(),
            Source::Withdrawal(_) => true,
        }
    }

    pub(super) fn payload_key(&self) -> String {
        match (&self.source, &self.spec.version) {
            (Source::Withdrawal(_), Some(version)) => format!("{PAYLOAD_KEY}-{version}"),
            _ => PAYLOAD_KEY.to_owned(),
        }
    }

    /// What the node pulls.
    pub(super) fn image(&self, at: &AtNode, version: &Version) -> Result<String, String> {
        if let Source::Withdrawal(Err(reason)) = &self.source {
            return Err(reason.clone());
        }
        let checked = at.findings.digest(&at.node.architecture, &self.payload_key());
        self.spec.payload.image(version, &at.node.architecture, checked)
    }
}
