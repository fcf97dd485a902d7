use jiff::SignedDuration;

use crate::{Capacity, GateEndpoints, PodSettings, Socket};

/// What the operator sets for all jobs. Give clones of one to all engines, so that they share the capacity.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// The limit on nodes in flight.
    pub capacity: Capacity,
    /// What every task Pod gets.
    pub pods: PodSettings,
    /// Secrets in our namespace with the login for the runner's image. It serves no other image.
    pub runner_pull_secrets: Vec<String>,
    /// With it, downloads resume and images can be held. The Pods that reach it are root on the node.
    pub runtime_socket: Option<Socket>,
    /// How long records outlive their jobs.
    pub history: History,
    /// The servers that a policy's gates may ask.
    pub gate_endpoints: GateEndpoints,
}

/// How long records outlive their jobs. A record stays for as long as its job does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct History {
    /// The time from when the job is gone.
    pub retention: SignedDuration,
    /// How many such records one controller keeps. The oldest go first.
    pub limit: usize,
}

impl Default for History {
    fn default() -> Self {
        Self { retention: SignedDuration::from_hours(90 * 24), limit: 1000 }
    }
}
