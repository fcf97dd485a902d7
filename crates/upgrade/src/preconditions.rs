//! The reasons not to touch a node, all of which its Node shows.

use nodeward_core::Node;

use crate::skew::WIDEST_SKEW;
use crate::version::{self, Agent, Minor, Version, VersionFrom};

/// The job annotation that, set to `true`, lets a job install an older version.
pub const ALLOW_DOWNGRADE_ANNOTATION: &str = "nodeward.dev/allow-downgrade";
/// The job annotation that, set to `true`, makes a change that needs a drain under running Pods.
pub const ALLOW_UNDRAINED_ANNOTATION: &str = "nodeward.dev/allow-undrained";
/// The job annotation that, set to `true`, goes on with a configuration that no agent has started from.
pub const ALLOW_UNPROVEN_CONFIG_ANNOTATION: &str = "nodeward.dev/allow-unproven-config";
/// It is built on Kubernetes 1.31, whose kubelet hashes containers in a new way.
const EDGECORE_WITH_NEW_HASH: Minor = Minor(1, 22);
const CONTROL_PLANE_LABELS: [&str; 2] =
    ["node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master"];

/// Why no job upgrades `node`, if none does.
pub(crate) fn why_never(node: &Node) -> Option<String> {
    if node.operating_system != "linux" {
        return Some(format!("only Linux nodes are upgraded, not {:?}", node.operating_system));
    }
    let is_control_plane = CONTROL_PLANE_LABELS.iter().any(|label| node.labels.contains_key(label));
    is_control_plane
        .then(|| "control-plane nodes are not upgraded; use the cluster's installer".into())
}

/// Why the daemon must not be taken from one version to the other, if anything speaks against it.
pub(crate) fn objection(
    node: &Node,
    source: VersionFrom,
    from: &str,
    target: &Version,
    allow_downgrade: bool,
    api_server: Minor,
) -> Option<String> {
    let remedy = format!(
        "a job annotated {ALLOW_DOWNGRADE_ANNOTATION}=true (in a release, allow: [Downgrade])"
    );
    if source == VersionFrom::Agent
        && Agent::of(node).name == Agent::KUBELET
        && let Some(skew) = skew(Minor::of(target), api_server)
    {
        return Some(format!("kubelet {target} would be {skew}"));
    }
    match version::release(from) {
        _ if allow_downgrade => None,
        // The check asks the host.
        None if source == VersionFrom::Trial => None,
        Some(current) if !target.is_older_than(&current) => None,
        Some(_) => Some(format!("{from} to {target} is a downgrade, which takes {remedy}")),
        None => Some(format!(
            "the node's version {from:?} cannot be compared, so {target} may be a downgrade, \
             which takes {remedy}"
        )),
    }
}

fn skew(kubelet: Minor, api_server: Minor) -> Option<String> {
    if kubelet > api_server {
        Some(format!("newer than the API server ({api_server}); upgrade the control plane first"))
    } else if Minor(kubelet.0, kubelet.1 + WIDEST_SKEW) < api_server {
        Some(format!("more than {WIDEST_SKEW} minor versions behind the API server ({api_server})"))
    } else {
        None
    }
}

/// Whether the change harms running Pods. [`why_drain`] says how.
pub(crate) fn needs_drain(node: &Node, source: VersionFrom, target: &Version) -> bool {
    let Some(shown) = version::shown(node, source) else { return false };
    let differs = |by: fn(Minor) -> u64| {
        version::release(&shown)
            .is_some_and(|current| by(Minor::of(&current)) != by(Minor::of(target)))
    };
    match (source, Agent::of(node).name) {
        (VersionFrom::Runtime, _) => differs(|Minor(major, _)| major),
        (_, Agent::KUBELET) => Minor::parse(&shown) != Some(Minor::of(target)),
        _ => differs(|minor| (minor >= EDGECORE_WITH_NEW_HASH).into()),
    }
}

pub(crate) fn why_drain(node: &Node, source: VersionFrom) -> &'static str {
    match (source, Agent::of(node).name) {
        (VersionFrom::Runtime, _) => {
            "a runtime may lose track of running containers when its major version changes"
        }
        (_, Agent::KUBELET) => "a kubelet may change its minor version only on a drained node",
        _ => "edgecore restarts every container of its node when its version crosses v1.22",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(reported: &str, target: &str, allow_downgrade: bool, expected: Option<&str>) {
        let mut node = Node::default();
        (node.kubelet_version, node.operating_system) = (reported.into(), "linux".into());
        let found = objection(
            &node,
            VersionFrom::Agent,
            Agent::of(&node).version,
            &Version::parse(target).unwrap(),
            allow_downgrade,
            Minor(1, 34),
        );
        let agrees = match (&found, expected) {
            (Some(found), Some(expected)) => found.contains(expected),
            (found, expected) => found.is_none() && expected.is_none(),
        };
        assert!(agrees, "{reported} to {target}: {found:?}");
    }

    #[test]
    fn a_kubelet_stays_within_the_skew_policy_even_when_downgrades_are_allowed() {
        check("v1.33.4", "v1.34.9", false, None);
        check("v1.33.4", "v1.35.0-alpha.1", true, Some("newer than the API server (1.34)"));
        check("v1.33.4", "v1.31.0", true, None);
        check("v1.33.4", "v1.30.9", true, Some("more than 3 minor versions behind"));
    }

    #[test]
    fn edgecore_is_judged_by_its_own_version() {
        check("v1.30.7-kubeedge-v1.20.0", "v1.21.0", false, None);
        check("v1.22.6-kubeedge-v1.10.0-beta.0.185+95378fb019912a", "v1.10.0", false, None);
        check("v1.28.6-kubeedge-v1.17.0", "v1.16.3", false, Some("is a downgrade"));
        check("v1.28.6-kubeedge-v1.17.0", "v1.16.3", true, None);
    }

    #[test]
    fn a_vendors_later_build_is_no_downgrade() {
        check("v1.33.4+k3s1", "v1.33.4-k3s2", false, None);
        check("v1.33.4-eks-fed321", "v1.33.4-eks-abc123", false, None);
        check("v1.33.4+k3s2", "v1.33.4+k3s1", false, Some("is a downgrade"));
    }

    #[test]
    fn edgecore_needs_a_drain_only_across_1_22() {
        let needs = |from: &str, to| {
            let mut node = Node::default();
            node.kubelet_version = format!("v1.30.7-kubeedge-{from}");
            needs_drain(&node, VersionFrom::Agent, &Version::parse(to).unwrap())
        };
        assert!(needs("v1.21.0", "v1.22.0") && needs("v1.23.1", "v1.20.0"));
        assert!(!needs("v1.20.0", "v1.21.0") && !needs("v1.22.0", "v1.23.0"));
    }

    #[test]
    fn a_runtime_needs_a_drain_only_across_a_major_version() {
        let mut node = Node::default();
        node.runtime_version = "containerd://1.6.20~ds1".into();
        let needs = |to| needs_drain(&node, VersionFrom::Runtime, &Version::parse(to).unwrap());
        assert!(needs("2.0.5") && !needs("1.7.24"));
    }

    #[test]
    fn an_unknown_version_may_be_newer() {
        let unstamped = "v1.32.10-kubeedge-v0.0.0-master+$Format:%h$";
        check(unstamped, "v1.21.0", false, Some("cannot be compared"));
        check(unstamped, "v1.21.0", true, None);
    }
}
