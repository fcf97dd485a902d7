//! Takes a node back to a version that it had: after a revert, or when a change is withdrawn.

use nodeward_api::desired::NamedVersion;
use nodeward_core::Node;
use nodeward_rollout::AtNode;

use super::{Allowed, Upgrade};
use crate::payload::Payload;
use crate::spec::Spec;
use crate::version::Version;
use crate::{Agent, preconditions};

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
    /// The task for a node that is sent back to this version, if it is one and this is not that task.
    pub(super) fn back_to(&self, version: &str) -> Option<Self> {
        let is_forward = !matches!(self.source, Source::Withdrawal(_));
        let version = Version::parse(version).filter(|_| is_forward)?;
        let own = if self.spec.payload.is_default { "" } else { &self.spec.payload.repository };
        let image = named(&self.earlier, &version).map_or(own, |it| &it.image);
        let payload = Payload::parse(image, None, &self.environment.rules);
        Some(Self {
            target: version.to_string(),
            source: Source::Withdrawal(payload.clone().map(drop)),
            spec: Spec {
                version,
                payload: payload.unwrap_or_else(|_| self.spec.payload.clone()),
                // The failure may be what loads the node.
                resources: Vec::new(),
                require_confirmation: false,
            },
            allowed: Allowed { downgrade: true, ..self.allowed },
            ..self.clone()
        })
    }

    pub(super) fn check_way_back(&self, node: &Node, version: &str) -> Result<String, String> {
        let parsed = Version::parse(version).filter(|it| it.numbers() != [0; 3]);
        let parsed = parsed.ok_or_else(|| format!("it ran {version:?}, which is no version"))?;
        if named(&self.earlier, &parsed).is_some_and(|it| it.withdrawn) {
            return Err(format!("it ran {version}, which was withdrawn as well"));
        }
        let api_server = *self.environment.api_server.borrow();
        preconditions::objection(node, &parsed, true, api_server)
            .map_or(Ok(version.to_owned()), Err)
    }

    /// A newer version's tag may have moved to a corrected payload, and so that is pulled.
    pub(super) fn tries_backup(&self, node: &Node) -> bool {
        let is_older =
            || Agent::of(node).release().is_some_and(|it| self.spec.version.is_older_than(&it));
        match self.source {
            Source::Payload => false,
            Source::Return => self.spec.payload.is_pinned() || is_older(),
            Source::Withdrawal(_) => true,
        }
    }

    pub(super) fn payload_key(&self) -> String {
        match self.source {
            Source::Withdrawal(_) => format!("{PAYLOAD_KEY}-{}", self.target),
            _ => PAYLOAD_KEY.to_owned(),
        }
    }

    /// What the node pulls.
    pub(super) fn image(&self, at: &AtNode) -> Result<String, String> {
        if let Source::Withdrawal(Err(reason)) = &self.source {
            return Err(reason.clone());
        }
        let checked = at.findings.digest(&at.node.architecture, &self.payload_key());
        self.spec.payload.image(&self.spec.version, &at.node.architecture, checked)
    }
}
