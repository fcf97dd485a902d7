//! What is known of a runtime's fuses and their consumers. The controller and the library's
//! functions give the same.

use std::fmt;

use serde::Serialize;

use crate::Termination;

/// The state of a runtime's fuses. Its name is the reason of the `FusesHealthy` condition. Where
/// there are several faults, it is the first of them in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[non_exhaustive]
pub enum FuseHealth {
    /// The runtime had a fuse DaemonSet, and has none now.
    DaemonSetMissing,
    /// The runtime has never had a fuse DaemonSet, and is over a minute old.
    NotInstalled,
    /// The DaemonSet waits for one node label, and the volume sets another.
    KeyMismatch,
    /// Some fuses have failed, and none is ready.
    Down,
    /// Some fuses have failed, and some are ready.
    Degraded,
    /// The DaemonSet's node selector keeps the fuse off a consumer's node.
    NodeNotSelected,
    /// A taint keeps the fuse off a consumer's node.
    TaintNotTolerated,
    /// A consumer's node lacks the runtime's label.
    LabelMissing,
    /// A fuse cannot run on a node that is short of disk, memory or the like.
    NodeUnderPressure,
    /// A consumer's node is not ready.
    NodeNotReady,
    /// The fuses run, but a consumer's mount is dead.
    DeadMounts,
    /// A fuse is on its way, and nothing has failed. The condition stays as it is.
    Starting,
    /// Every consumer has a working fuse, and no fuse has failed.
    Ready,
    /// The runtime is being deleted, and its fuse DaemonSet is gone.
    Terminating,
    /// The runtime's spec turns its fuses off. It has no condition.
    Disabled,
}

impl FuseHealth {
    /// Whether workloads suffer from it, or the next ones will.
    pub fn is_failing(self) -> bool {
        !matches!(self, Self::Starting | Self::Ready | Self::Terminating | Self::Disabled)
    }
}

/// A node that has the runtime's label, a fuse or a consumer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct FuseNode {
    /// The Node's name.
    pub name: String,
    /// Its fuse, if it has one.
    pub fuse: Option<FusePod>,
    /// What is wrong here. `None` if nothing is, or only its consumers' mounts are.
    pub fault: Option<FuseHealth>,
    /// Why its fuse does not work, or is absent. Empty if there is nothing to explain.
    pub cause: String,
    /// Whether it has a fuse that no Pod mounts.
    pub idle: bool,
    /// The Pods on it that mount the runtime's volume, through a reference dataset too.
    pub consumers: Vec<Consumer>,
}

/// A fuse's Pod.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct FusePod {
    /// Its name, in the runtime's namespace.
    pub name: String,
    /// Whether it works.
    pub state: FuseState,
    /// How often its daemon has been restarted.
    pub restarts: u32,
    /// How its daemon last ended, if it has.
    pub last_termination: Option<Termination>,
    /// Whether the DaemonSet's template has changed since. Fluid does not replace such a Pod.
    pub outdated: bool,
}

/// Whether one fuse works.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub enum FuseState {
    /// It works.
    Ready,
    /// It is new, and shows no fault.
    Starting,
    /// It shows a fault, or has taken too long.
    Failing,
    /// It or its node is being removed.
    Stopping,
    /// Its node is not ready.
    Unknown,
}

/// A Pod that mounts a runtime's volume.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Consumer {
    /// The Pod's namespace.
    pub namespace: String,
    /// The Pod's name.
    pub name: String,
    /// The Pod's UID.
    pub uid: String,
    /// Its node, once it is scheduled.
    pub node: Option<String>,
    /// What controls it, such as `Job/train` or `Deployment/web`.
    pub workload: Option<String>,
    /// The state of its mount.
    pub mount: Mount,
    /// Whether it is being deleted.
    pub terminating: bool,
    /// Why `kubectl drain` with no options would not evict it.
    pub drain_objection: Option<&'static str>,
}

/// The state of a consumer's mount, from the worst to the best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[non_exhaustive]
pub enum Mount {
    /// The fuse that it was made with has ended. Only a new Pod gets a new mount.
    Dead,
    /// The Pod waits for a fuse that has failed, or will not come.
    Blocked,
    /// Its fuse runs but is not ready, or was restarted and Fluid may have mounted the new one.
    MaybeDead,
    /// Its node is not ready.
    Unknown,
    /// The Pod has not started, and nothing is wrong.
    Waiting,
    /// The Pod or its node is being removed.
    Stopping,
    /// Nothing shows a fault.
    Working,
}

impl fmt::Display for FuseHealth {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl fmt::Display for FuseState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl fmt::Display for Mount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// Such as `ml/train-x7k2p of Job/train on gpu-3`.
impl fmt::Display for Consumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)?;
        self.workload.iter().try_for_each(|workload| write!(f, " of {workload}"))?;
        self.node.iter().try_for_each(|node| write!(f, " on {node}"))
    }
}
