//! Keys, files, reboots and other daemons.

mod cuts;
mod daemons;
mod reboots;
mod settings;

use std::cell::Cell;
use std::fs;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use nodeward_testkit::eventually;
use nodeward_testkit::real::{Machine, RealNode};
use nodeward_tests::{DesiredState, Launcher};
use serde_json::{Value, json};

use crate::host;
use crate::site::Site;

const CONFIG: &str = "/var/lib/kubelet/config.yaml";

impl Site {
    async fn for_changes(name: &str, machines: &[Machine]) -> Result<Self> {
        let site = Self::without_controller(name, machines).await?;
        site.allow_changes().map(|()| site)
    }

    /// Starts the controller.
    fn allow_changes(&self) -> Result<()> {
        let mut launcher = Launcher::command()?;
        launcher.args([
            "--allow-config-keys=*",
            "--allow-file-paths=/etc/containerd,/etc/systemd/system",
            "--allow-reboot",
        ]);
        self.launch(launcher, "nodeward:e2e", "upgrade")
    }

    /// For one node, or for all.
    async fn release(
        &self,
        name: &str,
        node: Option<&RealNode>,
        more: Value,
    ) -> Result<DesiredState> {
        let selector = node
            .map_or(json!({}), |it| json!({"matchLabels": {"kubernetes.io/hostname": it.name()}}));
        let mut spec =
            json!({"labelSelector": selector, "profile": "plain", "policy": "no-canary"});
        json_patch::merge(&mut spec, &more);
        DesiredState::create(self, "HostRelease", name, spec).await
    }

    /// Meanwhile, boots each node that shuts itself down, as its firmware would. `boots` counts that.
    async fn with_firmware(
        &self,
        boots: &[Cell<u32>],
        work: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        let firmware = async |(node, boots): (&RealNode, &Cell<u32>)| loop {
            if node.has_shut_down() {
                boots.set(boots.get() + 1);
                node.kill();
                node.boot().await?;
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        };
        tokio::select! {
            failed = try_join_all(self.nodes().iter().zip(boots).map(firmware)) => failed.map(|_: Vec<()>| ()),
            ended = Box::pin(work) => ended,
        }
    }
}

fn read(node: &RealNode, path: &str) -> Result<Option<String>> {
    Ok(fs::read_to_string(node.path(path)?).ok())
}

/// Waits for this line of the runner's log.
async fn logs_since_its_check(node: &RealNode, line: &str) -> Result<()> {
    eventually(&format!("the node has logged {line}"), async || {
        ensure!(
            host::log(node)?.rsplit(": checked").next().is_some_and(|last| last.contains(line))
        );
        Ok(())
    })
    .await
}

async fn has_capacity(node: &RealNode, pods: &str) -> Result<()> {
    let has_it = |node: &Value| node["status"]["capacity"]["pods"] == pods;
    node.object().wait_until(&format!("it takes {pods} Pods"), has_it).await.map(drop)
}
