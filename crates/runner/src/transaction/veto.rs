//! The file by which staff at a site say no, with no access to the cluster.

use std::path::Path;

use super::files;
use crate::host::Host;
use crate::{Failure, Interruption, Step, VETO_FILE};

/// The file's content is not read: it could be a link to anything on the host.
pub(super) fn find(host: &dyn Host, step: Step) -> Option<Failure> {
    let reason = format!("the host has the file {VETO_FILE}");
    files::exists(host, Path::new(VETO_FILE))
        .then(|| Failure::interrupted(step, Interruption::Veto, &reason))
}
