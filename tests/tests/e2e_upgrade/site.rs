//! Real nodes with the controller outside them, where it lives through whatever befalls a node.

use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::{env, fs, process};

use anyhow::{Context, Result};
use nodeward_testkit::Image;
use nodeward_testkit::real::{Machine, RealCluster, RealNode};
use nodeward_tests::{Launcher, UpgradeJob};
use rand::SeedableRng;
use rand::rngs::StdRng;
use serde_json::json;

use crate::{NEW, UNDRAINED, host};

/// What `cargo xtask e2e` has set as `NODEWARD_E2E_<name>`.
pub(crate) fn setting(name: &str) -> Result<String> {
    env::var(format!("NODEWARD_E2E_{name}")).context("run this test through `cargo xtask e2e`")
}

pub(crate) fn is_full_run() -> bool {
    setting("FULL").is_ok()
}

pub(crate) fn seeded() -> Result<StdRng> {
    Ok(StdRng::seed_from_u64(setting("SEED")?.parse()?))
}

pub(crate) struct Site {
    launcher: Mutex<Option<Launcher>>,
    cluster: RealCluster,
}

impl Site {
    pub(crate) async fn start(name: &str, nodes: usize) -> Result<Self> {
        let site = Self::without_controller(name, &vec![Machine::default(); nodes]).await?;
        site.start_controller()?;
        Ok(site)
    }

    /// Also defines the profiles `quick` and `plain`.
    pub(crate) async fn without_controller(name: &str, machines: &[Machine]) -> Result<Self> {
        let logs = Path::new(&setting("LOGS")?).join(name);
        let cluster = RealCluster::with_machines(machines, &logs).await?;
        cluster.registry().push_layout("nodeward:e2e", Path::new(&setting("IMAGE")?)).await?;
        cluster.create_namespace(Launcher::NAMESPACE).await?;
        for crd in nodeward_upgrade::crds() {
            cluster.apply(&json!(crd)).await?;
        }
        cluster.apply(&host::profile("quick", "2s", "15m")).await?;
        cluster.apply(&host::plain_profile("plain", "15m")).await?;
        UpgradeJob::define_no_canary(&cluster).await?;
        Ok(Self { launcher: Mutex::default(), cluster })
    }

    pub(crate) fn start_controller(&self) -> Result<()> {
        self.launch(Launcher::command()?, "nodeward:e2e", "upgrade")
    }

    /// The launcher and the runner of another build, whose folder is the [`setting`] `build`.
    pub(crate) async fn start_controller_of(&self, build: &str) -> Result<()> {
        let folder = PathBuf::from(setting(build)?);
        let runner = fs::read(folder.join("nodeward-runner"))?;
        let image = Image::new().file("/nodeward-runner", runner, 0o755);
        self.registry().push("other-runner:1", &image).await?;
        self.launch(Launcher::command_for(&folder.join("nodeward")), "other-runner:1", "upgrade")
    }

    pub(crate) fn launch(
        &self,
        mut launcher: process::Command,
        runner: &str,
        controllers: &str,
    ) -> Result<()> {
        launcher.arg("--kubeconfig").arg(self.kubeconfig());
        launcher.args(["--controllers", controllers, "--leader-elect=false", "--eligible-nodes="]);
        launcher.args(["--runner-image", &self.registry().reference(runner)]);
        self.replace_controller(Some(Launcher::spawn_command(&mut launcher)?));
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
