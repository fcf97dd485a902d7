//! `HostRelease` and `ImageSet` on the wire: what should be true of a set of nodes.

mod spec;
mod status;

pub use spec::{Common, HostFile, HostReleaseSpec, HostRisk, ImageRisk, ImageSetSpec, PullPolicy};
pub use status::{
    Coverage, NamedVersion, RebootValue, RecordName, Revision, RevisionCause, Status,
};
