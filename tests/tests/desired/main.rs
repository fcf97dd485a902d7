//! Releases, sets and standing pre-pulls, on a real API server with simulated nodes.

mod going_back;
mod overlaps;
mod plugin;
mod releases;
mod restarts;
mod sets;
mod specs;
mod standing;
mod tools;
mod versions;
#[path = "../offline/world.rs"]
#[expect(dead_code, reason = "the other suite uses more of it")]
mod world;

use anyhow::{Result, ensure};
use nodeward_testkit::eventually;
use nodeward_tests::DesiredState;
use serde_json::{Value, json};

use world::{NEW, PAYLOAD, World};

/// Each release, set and policy has the name of its group of nodes, unless it is given another.
impl World {
    async fn release(&self, group: &str, policy: Value, more: Value) -> Result<DesiredState> {
        let mut no_canary = json!({"soak": "0s"});
        json_patch::merge(&mut no_canary, &policy);
        self.policy(group, no_canary).await?;
        self.named_release(group, group, more).await
    }

    async fn named_release(&self, name: &str, group: &str, more: Value) -> Result<DesiredState> {
        let mut spec = json!({"version": NEW, "image": PAYLOAD, "policy": group, "labelSelector": {"matchLabels": {"group": group}}});
        json_patch::merge(&mut spec, &more);
        DesiredState::create(self, "HostRelease", name, spec).await
    }

    /// Of `<group>:1`.
    async fn image_set(&self, group: &str, more: Value) -> Result<DesiredState> {
        let mut spec = json!({"images": [format!("{group}:1")], "labelSelector": {"matchLabels": {"group": group}}});
        json_patch::merge(&mut spec, &more);
        DesiredState::create(self, "ImageSet", group, spec).await
    }

    /// The versions that were installed on a node, in order.
    fn installs(&self, node: &str) -> String {
        self.runner.installs_on(node).join(" ")
    }

    /// The images of each Pod that a node has taken up.
    fn pulls(&self, node: &str) -> Vec<String> {
        let runs = self.fleet.runs().into_iter().filter(|run| run.node == node);
        runs.map(|run| run.images().join(" ")).collect()
    }

    async fn until_installed(&self, node: &str, versions: &str) -> Result<()> {
        eventually(&format!("{node} has had {versions}"), async || {
            ensure!(self.installs(node) == versions, "it has had {}", self.installs(node));
            Ok(())
        })
        .await
    }

    async fn until_unclaimed(&self, node: &str) -> Result<()> {
        let is_free =
            |node: &Value| node["metadata"]["annotations"]["nodeward.dev/upgrade-claim"].is_null();
        self.node(node).wait_until("it has no claim", is_free).await.map(drop)
    }

    /// Gives the node another machine id, as a new installation does.
    async fn reinstall(&self, node: &str, version: &str) -> Result<()> {
        let info = json!({"machineID": "anew", "kubeletVersion": version});
        self.node(node).patch_status(&json!({"status": {"nodeInfo": info}})).await?;
        self.fleet.node(node)?.set_version(version).await
    }
}
