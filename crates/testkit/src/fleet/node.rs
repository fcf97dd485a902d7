//! One simulated node.

use std::sync::Arc;

use anyhow::Result;
use k8s_openapi::api::core::v1::Node;
use kube::{
    Api,
    api::{Patch, PatchParams},
};
use serde_json::{Value, json};
use tokio::sync::watch;

use super::disk::{Content, Disk};
use super::spec::{condition, ready_condition};
use super::{Behavior, Exit, NodeSpec};
use crate::Cluster;

/// A handle to one node of a [`Fleet`](super::Fleet).
#[derive(Clone, Debug)]
pub struct SimulatedNode {
    name: Arc<str>,
    cluster: Cluster,
    state: watch::Sender<State>,
}

#[derive(Debug)]
struct State {
    behavior: Behavior,
    version: String,
    disk: Disk,
}

impl SimulatedNode {
    pub(super) fn new(cluster: &Cluster, spec: &NodeSpec) -> Self {
        let state = State {
            behavior: spec.behavior.clone(),
            version: spec.version.clone(),
            disk: spec.disk.clone(),
        };
        Self {
            name: spec.name.as_str().into(),
            cluster: cluster.clone(),
            state: watch::Sender::new(state),
        }
    }

    /// The node's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// How the node behaves now.
    pub fn behavior(&self) -> Behavior {
        self.state.borrow().behavior.clone()
    }

    /// The version of the agent that runs on the node.
    pub fn version(&self) -> String {
        self.state.borrow().version.clone()
    }

    /// The digest of an image on the node, spelled as in the Pod that pulled it.
    pub fn image(&self, image: &str) -> Option<String> {
        self.state.borrow().disk.images.get(image).cloned()
    }

    pub(super) fn measure(&self, needed: u64) -> Exit {
        self.state.borrow().disk.measure(needed)
    }

    /// Gives the digest that the image then has.
    pub(super) fn store(&self, image: &str, content: Content, is_always: bool) -> String {
        let mut digest = String::new();
        self.state.send_modify(|state| digest = state.disk.pull(image, content, is_always));
        digest
    }

    /// A kubelet notices a full disk only after the pull that filled it.
    pub(super) async fn report_disk(&self) -> Result<()> {
        if self.state.borrow().disk.has_pressure() {
            let pressure = condition("DiskPressure", "True", "KubeletHasDiskPressure");
            self.report(json!({"conditions": [pressure]})).await?;
        }
        Ok(())
    }

    /// Changes how the node behaves, also towards the Pods that wait on it.
    pub async fn set(&self, behavior: Behavior) -> Result<()> {
        let before = self.behavior();
        let mut status = json!({});
        if (before == Behavior::Offline) != (behavior == Behavior::Offline) {
            status["conditions"] = json!([ready_condition(&behavior)]);
        }
        if behavior.is_reachable() && !before.is_reachable() {
            status["nodeInfo"] = json!({"kubeletVersion": self.version()});
        }
        // A node falls silent before the cluster knows, and is Ready before it takes up Pods.
        if !behavior.is_reachable() {
            self.state.send_modify(|state| state.behavior = behavior.clone());
        }
        if status != json!({}) {
            self.report(status).await?;
        }
        self.state.send_modify(|state| state.behavior = behavior);
        Ok(())
    }

    /// Changes the agent's version. The Node shows it as soon as the node can be reached.
    pub async fn set_version(&self, version: &str) -> Result<()> {
        self.state.send_modify(|state| state.version = version.into());
        if self.behavior().is_reachable() {
            self.report(json!({"nodeInfo": {"kubeletVersion": version}})).await?;
        }
        Ok(())
    }

    /// Waits until the node is neither silent nor offline.
    pub async fn reachable(&self) {
        self.until(Behavior::is_reachable).await;
    }

    pub(super) async fn until(&self, condition: impl Fn(&Behavior) -> bool) {
        let mut changes = self.state.subscribe();
        // `self` holds a sender, so the channel is open.
        changes.wait_for(|state| condition(&state.behavior)).await.ok();
    }

    pub(super) async fn report_info(&self, info: Value) -> Result<()> {
        self.report(json!({"nodeInfo": info})).await
    }

    async fn report(&self, status: Value) -> Result<()> {
        let patch = Patch::Strategic(json!({"status": status}));
        let nodes = Api::<Node>::all(self.cluster.client());
        nodes.patch_status(&self.name, &PatchParams::default(), &patch).await?;
        Ok(())
    }
}
