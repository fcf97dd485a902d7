//! The ways in which a simulated node or registry goes wrong.

use std::time::Duration;

/// How a simulated node treats its Pods.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Behavior {
    /// Answers at once.
    #[default]
    Healthy,
    /// Spends this long on each Pod before any container starts.
    Slow(Duration),
    /// Fails every pull with this message of the runtime's, except that of the runner which measures
    /// its disk.
    FailingPulls(String),
    /// Ends an init container named `check` with exit code 1 and this termination message,
    /// unless a program claims it.
    FailingCheck(String),
    /// Refuses Pods, as the kubelet's admission does.
    Rejecting {
        /// The Pod's `status.reason`.
        reason: String,
        /// The cause in the Pod's `status.message`.
        message: String,
    },
    /// Cannot create a sandbox: Pods stay in `ContainerCreating`, and an Event says why.
    NoSandbox,
    /// Looks Ready, but starts, reports and deletes nothing. Running containers carry on.
    Silent,
    /// As [`Silent`](Self::Silent), and the Node's `Ready` condition is `Unknown`.
    Offline,
}

impl Behavior {
    /// Refuses Pods because the node has its fill of them.
    pub fn out_of_pods() -> Self {
        Self::Rejecting {
            reason: "OutOfpods".into(),
            message:
                "Node didn't have enough resource: pods, requested: 1, used: 110, capacity: 110"
                    .into(),
        }
    }

    /// Refuses Pods because the node is short of disk.
    pub fn disk_pressure() -> Self {
        Self::Rejecting {
            reason: "Evicted".into(),
            message: "The node had condition: [DiskPressure]. ".into(),
        }
    }

    pub(super) fn is_reachable(&self) -> bool {
        !matches!(self, Self::Silent | Self::Offline)
    }
}

/// How the pull of an image ends.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pull {
    /// The image arrives.
    #[default]
    Succeeds,
    /// The registry does not have it.
    NotFound,
    /// It fails with this message, such as `pull QPS exceeded`.
    Fails(String),
    /// It fails with this message in the first so many Pods on each node, and then arrives.
    FailsAtFirst(usize, String),
    /// It arrives only if the Pod names a pull Secret that exists.
    NeedsSecret,
    /// It never ends, so the kubelet reports on none of the Pod's images.
    Hangs,
}
