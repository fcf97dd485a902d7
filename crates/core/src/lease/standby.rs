//! The controllers that a process must leave to others.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use super::holders::Holder;
use crate::text;

/// Who runs each controller that this process stands by for.
pub type Standbys = BTreeMap<&'static str, Standby>;

/// The process that runs a controller in our place.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Standby {
    /// Its identity.
    pub holder: String,
    /// The namespace of its installation.
    pub namespace: String,
}

impl fmt::Display for Standby {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Whoever writes the Lease chooses these.
        let [holder, namespace] = [&self.holder, &self.namespace]
            .map(|name| text::clip(name, 300).escape_debug().to_string());
        write!(f, "standing by for the Lease: it is held by {holder} in the namespace {namespace}")
    }
}

/// Those of `wanted` that one of `others` runs. Of several, the last is named.
pub(super) fn taken<'a>(
    wanted: &BTreeSet<&'static str>,
    others: impl IntoIterator<Item = (&'a String, &'a Holder)>,
) -> Standbys {
    let mut standbys = Standbys::new();
    for (identity, other) in others {
        let standby = Standby { holder: identity.clone(), namespace: other.namespace.clone() };
        let runs = wanted.iter().filter(|controller| other.runs(controller));
        standbys.extend(runs.map(|controller| (*controller, standby.clone())));
    }
    standbys
}
