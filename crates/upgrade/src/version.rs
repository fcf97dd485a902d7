//! Which agent a node runs, and at what version its daemons are.

use std::fmt;

use nodeward_core::Node;
pub(crate) use nodeward_runner::{Version, VersionFrom};

/// The program that runs a node's Pods, as its Node describes it.
///
/// ```
/// # use nodeward_upgrade::Agent;
/// let mut node = nodeward_core::Node::default();
/// node.kubelet_version = "v1.30.7-kubeedge-v1.20.0".into();
/// assert_eq!((Agent::of(&node).name, Agent::of(&node).version), ("edgecore", "v1.20.0"));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Agent<'a> {
    /// `edgecore` or `kubelet`, which is also the name of its built-in profile.
    pub name: &'static str,
    /// The agent's own version, which need not parse.
    pub version: &'a str,
}

impl<'a> Agent<'a> {
    pub(crate) const EDGECORE: &'static str = "edgecore";
    pub(crate) const KUBELET: &'static str = "kubelet";

    /// The agent of `node`.
    pub fn of(node: &'a Node) -> Self {
        match node.kubelet_version.split_once("-kubeedge-") {
            Some((_, version)) => Self { name: Self::EDGECORE, version },
            None => Self { name: Self::KUBELET, version: &node.kubelet_version },
        }
    }
}

/// The version that the Node shows for a daemon, which need not parse.
pub(crate) fn shown(node: &Node, source: VersionFrom) -> Option<String> {
    match source {
        VersionFrom::Agent => Some(Agent::of(node).version.to_owned()),
        VersionFrom::Runtime => {
            let version = node.runtime_version.rsplit("://").next().unwrap_or_default();
            // Some of Debian's builds are named as in `1.6.20~ds1`.
            Some(format!("v{}", version.trim_start_matches('v').replace('~', "-")))
        }
        VersionFrom::Trial => None,
    }
}

/// Whether a daemon that reports `shown` runs `wanted`.
pub(crate) fn is_at(shown: &str, wanted: &str) -> bool {
    shown == wanted || Version::parse(wanted).is_some_and(|it| it.is_met_by(shown))
}

/// `None` also for `v0.0.0`, which is what an agent built without a version reports.
pub(crate) fn release(shown: &str) -> Option<Version> {
    Version::parse(shown).filter(|version| version.numbers() != [0; 3])
}

/// What a node has, as records and claims write it: a version, and after a `#` the digest of any settings.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct State {
    pub version: String,
    pub settings: String,
}

impl State {
    pub(crate) fn parse(text: &str) -> Self {
        let (version, settings) = text.split_once('#').unwrap_or((text, ""));
        Self { version: version.to_owned(), settings: settings.to_owned() }
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}{}{}",
            self.version,
            if self.settings.is_empty() { "" } else { "#" },
            self.settings
        )
    }
}

/// A major and a minor version, by which Kubernetes states its skew policy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Minor(pub u64, pub u64);

impl Minor {
    pub(crate) fn of(version: &Version) -> Self {
        let [major, minor, _] = version.numbers();
        Self(major, minor)
    }

    /// Reads a `gitVersion`, whatever its vendor has appended.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let mut numbers = text.strip_prefix('v')?.split('.').map(str::parse);
        Some(Self(numbers.next()?.ok()?, numbers.next()?.ok()?))
    }
}

impl fmt::Display for Minor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}
