//! Real nodes with the controller outside them, where it lives through whatever befalls a node.

use std::env;
use std::ops::Deref;
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result};
use nodeward_testkit::real::{RealCluster, RealNode};
use nodeward_tests::{Launcher, UpgradeJob};
use serde_json::json;

use crate::{NEW, UNDRAINED, host};

pub(crate) struct Site {
    launcher: Mutex<Option<Launcher>>,
    cluster: RealCluster,
}

impl Site {
    /// Also defines the profile `quick`.
    pub(crate) async fn start(name: &str, nodes: u8) -> Result<Self> {
        let variable = |name| env::var_os(name).context("run this test through `cargo xtask e2e`");
        let cluster =
            RealCluster::start(nodes, &Path::new(&variable("NODEWARD_E2E_LOGS")?).join(name))
                .await?;
        cluster
            .registry()
            .push_layout("nodeward:e2e", Path::new(&variable("NODEWARD_E2E_IMAGE")?))
            .await?;
        cluster.create_namespace(Launcher::NAMESPACE).await?;
        for crd in nodeward_upgrade::crds() {
            cluster.apply(&json!(crd)).await?;
        }
        cluster.apply(&host::profile("quick", "2s", "15m")).await?;
        UpgradeJob::define_no_canary(&cluster).await?;
        let site = Self { launcher: Mutex::default(), cluster };
        site.start_controller()?;
        Ok(site)
    }

    pub(crate) fn start_controller(&self) -> Result<()> {
        let runner = format!("--runner-image={}", self.registry().reference("nodeward:e2e"));
        let flags = ["--controllers=upgrade", "--leader-elect=false", "--eligible-nodes=", &runner];
        self.replace_controller(Some(Launcher::spawn(self.kubeconfig(), &flags)?));
        Ok(())
    }

    /// With SIGKILL.
    pub(crate) fn kill_controller(&self) {
        self.replace_controller(None);
    }

    fn replace_controller(&self, next: Option<Launcher>) {
        let mut launcher = self.launcher.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(mut killed) = std::mem::replace(&mut *launcher, next) {
            killed.kill();
        }
    }

    /// A job that takes one node to [`NEW`], under its workloads.
    pub(crate) async fn job(
        &self,
        name: &str,
        node: &RealNode,
        image: &str,
        profile: &str,
    ) -> Result<UpgradeJob> {
        let spec = json!({"version": NEW, "image": image, "nodeNames": [node.name()], "timeoutSeconds": 900});
        UpgradeJob::create(
            self,
            name,
            &[("profile", profile), UNDRAINED, UpgradeJob::NO_CANARY],
            spec,
        )
        .await
    }
}

impl Deref for Site {
    type Target = RealCluster;

    fn deref(&self) -> &RealCluster {
        &self.cluster
    }
}
