//! Fluid's objects, slimmed to what is read of them.

mod consumer_pod;
mod crd;
mod daemon_pod;
mod daemon_set;
mod kinds;
mod pod;
mod runtime;
mod volume;

pub(crate) use consumer_pod::{ConsumerPod, Usage, VolumeUse};
pub use crd::crds;
pub(crate) use daemon_pod::DaemonPod;
pub use daemon_pod::Termination;
pub(crate) use daemon_set::{Counts, DAEMON_SET, DaemonSet};
pub(crate) use kinds::{Layout, RUNTIME_KINDS, RuntimeId, RuntimeKind};
pub(crate) use pod::{Link, Pod, PodIndex, Target};
pub(crate) use runtime::{Condition, FUSES_HEALTHY, FUSES_READY, Fuse, Runtime};
pub(crate) use volume::{VOLUME, Volume};
