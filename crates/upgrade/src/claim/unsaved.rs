//! The claims that the API server refuses to store.
//!
//! A node in mid-swap needs its Settle whatever admission says, so its claim goes on in memory. After
//! a restart it goes on from the stored one, which repeats only what can be repeated.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use nodeward_core::Node;

use super::{ANNOTATION, Claim};

/// By node, each with the annotation that it has overtaken.
#[derive(Clone, Debug, Default)]
pub(crate) struct Unsaved(Arc<Mutex<HashMap<String, (String, Claim)>>>);

impl Unsaved {
    /// As [`Claim::on`], with what could not be stored.
    pub(crate) fn claim_on(&self, node: &Node) -> Result<Option<Claim>, String> {
        match self.claims().get(&node.name) {
            Some((stored, claim)) if node.annotations.get(ANNOTATION) == Some(stored) => {
                Ok(Some(claim.clone()))
            }
            _ => Claim::on(node),
        }
    }

    pub(super) fn keep(&self, node: &Node, claim: Claim) {
        let stored = node.annotations.get(ANNOTATION).cloned().unwrap_or_default();
        self.claims().insert(node.name.clone(), (stored, claim));
    }

    pub(super) fn forget(&self, node: &str) {
        self.claims().remove(node);
    }

    fn claims(&self) -> MutexGuard<'_, HashMap<String, (String, Claim)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
