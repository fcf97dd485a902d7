//! Whether a record backs a claim. Whoever may annotate a Node can write one.

use nodeward_rollout::Backing;

use super::Claim;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Support {
    /// The record permits this very change, and awaits its result.
    Backed,
    /// The record awaits the node, and permits another change or none.
    Forged,
    /// The record has a result, or is lost.
    Over,
    /// There is no such job.
    Gone,
}

impl Support {
    /// `None` until the record has been read.
    pub(super) fn of(claim: &Claim, backing: &Backing) -> Option<Self> {
        Some(match backing {
            Backing::Unknown => return None,
            Backing::Permits(permits) if claim.is_permitted_by(permits) => Self::Backed,
            Backing::Permits(_) => Self::Forged,
            Backing::Over => Self::Over,
            Backing::Gone => Self::Gone,
        })
    }
}
