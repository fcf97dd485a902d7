//! The claims that the API server refuses to store.
//!
//! A node in mid-swap needs its Settle whatever admission says, so its claim goes on in memory. After
//! a restart it goes on from the stored one, which repeats only what can be repeated.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};

use nodeward_core::Node;
use tokio::sync::Notify;

use super::{ANNOTATION, Claim};

#[derive(Clone, Debug, Default)]
pub(crate) struct Unsaved {
    /// By node, each with the annotation that it has overtaken.
    claims: Arc<Mutex<HashMap<String, (String, Claim)>>>,
    changes: Arc<Notify>,
}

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
        self.changes.notify_one();
    }

    /// Resolves when a claim has been kept, of which no watch tells. For one caller.
    pub(crate) async fn changed(&self) {
        self.changes.notified().await;
    }

    pub(super) fn forget(&self, node: &str) {
        self.claims().remove(node);
    }

    fn claims(&self) -> MutexGuard<'_, HashMap<String, (String, Claim)>> {
        nodeward_core::lock(&self.claims)
    }
}
