//! Deleting each Pod with one request, although the cache shows it for a moment longer.

use std::collections::HashSet;
use std::sync::{Mutex, MutexGuard};

use nodeward_core::{ApiError, Endpoint};
use nodeward_rollout::TaskPod;

/// The UIDs of the Pods that we have asked to be deleted, until they are gone.
#[derive(Default)]
pub(crate) struct Deletions(Mutex<HashSet<String>>);

impl Deletions {
    /// Whether the Pod is yet to be asked for. If so, [`send`](Self::send) must follow.
    pub(super) fn begin(&self, pod: &TaskPod) -> bool {
        self.asked().insert(pod.uid.clone())
    }

    pub(super) async fn send(&self, pods: &Endpoint, pod: &TaskPod) -> Result<(), ApiError> {
        let answer = pods.delete(&pod.name, Some(&pod.uid)).await;
        if answer.is_err() {
            self.asked().remove(&pod.uid);
        }
        answer
    }

    pub(super) fn observe(&self, old: Option<&TaskPod>, new: Option<&TaskPod>) {
        if let Some(gone) = old.filter(|old| new.is_none_or(|new| new.uid != old.uid)) {
            self.asked().remove(&gone.uid);
        }
    }

    fn asked(&self) -> MutexGuard<'_, HashSet<String>> {
        nodeward_core::lock(&self.0)
    }
}
