//! Keys, files, reboots and other daemons, on a real API server with simulated nodes.

mod config_update;
mod daemons;
mod reboots;
mod releases;
#[path = "../offline/world.rs"]
#[expect(dead_code, reason = "the other suite uses more of it")]
mod world;

use anyhow::{Context, Result, ensure};
use nodeward_runner::simulation::Machine;
use nodeward_testkit::{Object, eventually};
use nodeward_tests::DesiredState;
use serde_json::{Value, json};

use world::World;

const ALLOWED: [&str; 3] =
    ["--allow-config-keys=*", "--allow-file-paths=/etc/runtime,/var/lib/kubelet", "--allow-reboot"];
const CONFIG: &str = "/var/lib/kubelet/config.yaml";
const YAML: &str = "# Ours.\nmaxPods: 110\n";
const MIRROR: &str = "/etc/runtime/a.io/hosts.toml";
const RUNTIME: &str = "containerd.service";

/// Each release, job and policy has the name of its group of nodes, unless it is given another.
impl World {
    /// Adds nodes with a kubelet's file and a runtime, and a policy that has no canary.
    async fn add_hosts(&self, group: &str, nodes: &str, policy: Value) -> Result<()> {
        for name in nodes.split(' ') {
            self.add(group, name).await?;
            self.host(&format!("{group}-{name}"), |host| {
                host.write(CONFIG, YAML);
                host.systemd.borrow_mut().others.insert(RUNTIME.into(), (0, true));
            })
            .await?;
        }
        let mut no_canary = json!({"soak": "0s"});
        json_patch::merge(&mut no_canary, &policy);
        self.policy(group, no_canary).await.map(drop)
    }

    async fn release(&self, (name, group): (&str, &str), mut spec: Value) -> Result<DesiredState> {
        json_patch::merge(
            &mut spec,
            &json!({"policy": group, "labelSelector": {"matchLabels": {"group": group}}}),
        );
        DesiredState::create(self, "HostRelease", name, spec).await
    }

    /// Gives the budget that keeps a Pod on the node.
    async fn block_drain(&self, node: &str) -> Result<Object> {
        let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "till", "uid": "1", "controller": true});
        let metadata = json!({"name": node, "labels": {"app": node}, "ownerReferences": [owner]});
        let spec = json!({"nodeName": node, "containers": [{"name": "till", "image": "till"}]});
        let pod = self
            .apply(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}))
            .await?;
        pod.wait_until("it runs", |pod| pod["status"]["phase"] == "Running").await?;
        let spec = json!({"minAvailable": 1, "selector": {"matchLabels": {"app": node}}});
        let budget = json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": node}, "spec": spec});
        let budget = self.apply(&budget).await?;
        let status = json!({"observedGeneration": 1, "currentHealthy": 1, "desiredHealthy": 1, "expectedPods": 1, "disruptionsAllowed": 0});
        budget.patch_status(&json!({"status": status})).await.map(|_| budget)
    }

    async fn host<T>(&self, node: &str, act: impl FnOnce(&Machine) -> T) -> Result<T> {
        Ok(self.runner.on_machine(&self.fleet.node(node)?, act).await)
    }

    async fn read(&self, node: &str, path: &str) -> Result<Option<String>> {
        self.host(node, |host| host.read(path)).await
    }

    async fn text(&self, node: &str, path: &str) -> Result<String> {
        self.read(node, path).await?.context("there is no such file")
    }

    async fn until_it_reads(&self, node: &str, path: &str, content: Option<&str>) -> Result<()> {
        eventually(&format!("{node} has {content:?} in {path}"), async || {
            let found = self.read(node, path).await?;
            ensure!(found.as_deref() == content, "it has {found:?}");
            Ok(())
        })
        .await
    }

    /// How often the agent was started again, and how often the node was told to boot.
    async fn restarts(&self, node: &str) -> Result<[usize; 2]> {
        self.host(node, |host| {
            let systemd = host.systemd.borrow();
            [systemd.starts.len().saturating_sub(1), systemd.reboots as usize]
        })
        .await
    }
}

fn mirror(content: &str) -> Value {
    json!([{"path": MIRROR, "content": content, "restart": ["containerd"]}])
}
