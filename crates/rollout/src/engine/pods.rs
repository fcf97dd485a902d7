//! Task Pods by rollout and node, and their deletion.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use nodeward_core::Backoff;

use super::shared::Shared;
use crate::plan::{NO_PODS, PodsByNode};
use crate::record::record_name;
use crate::{JobKind, TaskPod};

const LONGEST_RETRY_DELAY: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct PodIndex {
    /// By the name of their record.
    rollouts: HashMap<String, PodsByNode>,
    /// The UIDs of Pods that we have deleted, and that the cache still shows.
    deleted: HashSet<String>,
}

pub(super) fn rollout_of(pod: &TaskPod) -> String {
    record_name(pod.address.task(), pod.address.job(), &pod.job_uid)
}

impl PodIndex {
    pub(super) fn of_rollout(&self, name: &str) -> &PodsByNode {
        self.rollouts.get(name).unwrap_or(&NO_PODS)
    }

    /// Shows the Pod as being deleted until the watch does.
    pub(super) fn mark_deleted(&mut self, pod: &TaskPod) {
        let nodes = self.rollouts.get_mut(&rollout_of(pod));
        let held = nodes.and_then(|nodes| nodes.get_mut(pod.address.node()));
        if let Some(held) = held.into_iter().flatten().find(|held| held.uid == pod.uid) {
            Arc::make_mut(held).is_deleting = true;
            self.deleted.insert(pod.uid.clone());
        }
    }

    pub(super) fn insert(&mut self, mut pod: Arc<TaskPod>) -> Arc<TaskPod> {
        if self.deleted.contains(&pod.uid) {
            Arc::make_mut(&mut pod).is_deleting = true;
        }
        let nodes = self.rollouts.entry(rollout_of(&pod)).or_default();
        nodes.entry(pod.address.node().to_owned()).or_default().push(pod.clone());
        pod
    }

    pub(super) fn remove(&mut self, pod: &TaskPod, is_gone: bool) {
        if is_gone {
            self.deleted.remove(&pod.uid);
        }
        let name = rollout_of(pod);
        let Some(nodes) = self.rollouts.get_mut(&name) else {
            return;
        };
        if let Some(pods) = nodes.get_mut(pod.address.node()) {
            pods.retain(|held| held.uid != pod.uid);
            if pods.is_empty() {
                nodes.remove(pod.address.node());
            }
        }
        if nodes.is_empty() {
            self.rollouts.remove(&name);
        }
    }
}

impl<K: JobKind> Shared<K> {
    /// Tries until it has succeeded.
    pub(super) async fn delete_pod(&self, pod: &TaskPod) {
        let mut backoff = Backoff::up_to(LONGEST_RETRY_DELAY);
        loop {
            let held = self.write_limit.acquire().await;
            let Err(error) = self.pods.endpoint().delete(&pod.name, Some(&pod.uid)).await else {
                return;
            };
            drop(held);
            self.note_step_failure(&pod.address, &error);
            tokio::time::sleep(backoff.next_delay()).await;
        }
    }
}
