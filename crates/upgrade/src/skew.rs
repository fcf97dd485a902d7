//! Kubernetes' limit on how far a kubelet may be behind the API server.

use std::fmt;

use nodeward_core::Node;

use crate::version::Minor;

/// How many minor versions a kubelet may be behind the API server.
pub(crate) const WIDEST_SKEW: u64 = 3;

/// A kubelet that is within one minor version of the limit, or past it. It displays as a sentence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Skew {
    kubelet: Minor,
    api_server: Minor,
}

impl Skew {
    /// `api_server` is its `gitVersion`. For edgecore, the kubelet that is built into it counts.
    pub fn of(node: &Node, api_server: &str) -> Option<Self> {
        let (kubelet, api_server) =
            (Minor::parse(&node.kubelet_version)?, Minor::parse(api_server)?);
        let skew = Self { kubelet, api_server };
        (kubelet.0 == api_server.0 && skew.behind() + 1 >= WIDEST_SKEW).then_some(skew)
    }

    /// How many minor versions the kubelet is behind.
    pub fn behind(self) -> u64 {
        self.api_server.1.saturating_sub(self.kubelet.1)
    }

    /// Whether Kubernetes no longer supports the two together.
    pub fn is_past_limit(self) -> bool {
        self.behind() > WIDEST_SKEW
    }
}

impl fmt::Display for Skew {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self { kubelet, api_server }, behind) = (self, self.behind());
        let outlook = match behind.cmp(&WIDEST_SKEW) {
            std::cmp::Ordering::Less => {
                "The control plane's next minor version takes it to that limit"
            }
            std::cmp::Ordering::Equal => "Upgrade the node before the control plane",
            std::cmp::Ordering::Greater => "Upgrade the node now",
        };
        write!(
            f,
            "Its kubelet ({kubelet}) is {behind} minor versions behind the API server ({api_server}), \
             and Kubernetes supports at most {WIDEST_SKEW}. {outlook}."
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kubelet_is_near_the_limit_from_two_minor_versions_behind() {
        let judge = |version: &str| {
            let mut node = Node::default();
            node.kubelet_version = version.to_owned();
            Skew::of(&node, "v1.34.3+k3s1").map(|skew| (skew.behind(), skew.is_past_limit()))
        };
        assert_eq!(["v1.35.0", "v1.33.9", "", "v0.0.0-master"].map(judge), [None; 4]);
        assert_eq!(
            ["v1.32.0", "v1.31.12-kubeedge-v1.22.0", "v1.30.1"].map(judge),
            [Some((2, false)), Some((3, false)), Some((4, true))]
        );
    }
}
