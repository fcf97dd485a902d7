//! Keys, files, reboots and other daemons, on a real API server with simulated nodes.

mod config_update;
mod daemons;
mod reboots;
mod releases;
#[path = "../offline/world.rs"]
#[expect(dead_code, reason = "the other suite uses more of it")]
mod world;

use anyhow::{Result, ensure};
use nodeward_runner::simulation::Machine;
use nodeward_testkit::eventually;
use nodeward_tests::DesiredState;
use serde_json::{Value, json};

use world::World;

const ALLOWED: [&str; 3] =
    ["--allow-config-keys=*", "--allow-file-paths=/etc/runtime", "--allow-reboot"];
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

    async fn host<T>(&self, node: &str, act: impl FnOnce(&Machine) -> T) -> Result<T> {
        Ok(self.runner.on_machine(&self.fleet.node(node)?, act).await)
    }

    async fn read(&self, node: &str, path: &str) -> Result<Option<String>> {
        self.host(node, |host| host.read(path)).await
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
