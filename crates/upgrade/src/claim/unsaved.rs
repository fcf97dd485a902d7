//! The claims that are ahead of what their Node shows.
//!
//! A node in mid-swap needs its Settle whatever admission says, so its claim goes on in memory. After
//! a restart it goes on from the stored one, which repeats only what can be repeated. A write that
//! says no more than a Pod's report is also put off, and that Pod stays meanwhile.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};

use jiff::Timestamp;
use nodeward_core::Node;
use tokio::sync::Notify;

use super::{ANNOTATION, Claim};

#[derive(Clone, Debug, Default)]
pub(crate) struct Unsaved {
    /// By node.
    claims: Arc<Mutex<HashMap<String, Kept>>>,
    changes: Arc<Notify>,
}

#[derive(Debug)]
struct Kept {
    claim: Claim,
    /// The annotation that it has overtaken.
    stored: String,
    /// `None` if the API server has refused it.
    deferred_until: Option<Timestamp>,
}

impl Unsaved {
    /// As [`Claim::on`], with what could not be stored.
    pub(crate) fn claim_on(&self, node: &Node) -> Result<Option<Claim>, String> {
        self.with_kept(node, |kept| Ok(Some(kept.claim.clone()))).unwrap_or_else(|| Claim::on(node))
    }

    /// When the write that was put off is due, if there is one.
    pub(super) fn deferred_until(&self, node: &Node) -> Option<Timestamp> {
        self.with_kept(node, |kept| kept.deferred_until)?
    }

    fn with_kept<T>(&self, node: &Node, read: impl FnOnce(&Kept) -> T) -> Option<T> {
        let is_current = |kept: &&Kept| node.annotations.get(ANNOTATION) == Some(&kept.stored);
        self.claims().get(&node.name).filter(is_current).map(read)
    }

    pub(super) fn keep(&self, node: &Node, claim: Claim, deferred_until: Option<Timestamp>) {
        let stored = node.annotations.get(ANNOTATION).cloned().unwrap_or_default();
        self.claims().insert(node.name.clone(), Kept { claim, stored, deferred_until });
        self.changes.notify_one();
    }

    /// Resolves when a claim has been kept, of which no watch tells. For one caller.
    pub(crate) async fn changed(&self) {
        self.changes.notified().await;
    }

    pub(super) fn forget(&self, node: &str) {
        self.claims().remove(node);
    }

    fn claims(&self) -> MutexGuard<'_, HashMap<String, Kept>> {
        nodeward_core::lock(&self.claims)
    }
}
