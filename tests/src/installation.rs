//! nodeward as an operator runs it: its image, installed by Helm, on real nodes.

use std::{
    env,
    ops::Deref,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, ResourceExt,
    api::{ListParams, LogParams},
};
use nodeward_testkit::{
    eventually,
    real::{Machine, RealCluster, RealNode},
};
use serde_json::{Value, json};

use crate::{Launcher, chart};

/// The tag of the image under test.
const TAG: &str = "e2e";
const CONTROLLER_PODS: &str =
    "app.kubernetes.io/name=nodeward,app.kubernetes.io/component=controller";

/// A [`RealCluster`], to which it dereferences, with the chart installed.
#[derive(Debug)]
pub struct Installation {
    cluster: RealCluster,
    logs: PathBuf,
}

impl Installation {
    /// Starts a cluster, and installs the image that `cargo xtask e2e` built with `values` laid
    /// over `platform: kubernetes`. `name` is the folder of its logs.
    pub async fn start(name: &str, nodes: u8, values: &Value) -> Result<Self> {
        Self::with_disks(name, &vec![RealCluster::ROOMY_DISK; nodes.into()], values).await
    }

    /// As [`start`](Self::start), with one node for each of these sizes of disk.
    pub async fn with_disks(name: &str, disks: &[u64], values: &Value) -> Result<Self> {
        let machines = disks.iter().map(|&disk| Machine { disk, ..Machine::default() });
        Self::with_machines(name, &machines.collect::<Vec<_>>(), values).await
    }

    /// As [`start`](Self::start), with one node for each of these machines.
    pub async fn with_machines(name: &str, machines: &[Machine], values: &Value) -> Result<Self> {
        let installation = Self::without_chart(name, machines).await?;
        installation.upgrade(values).await?;
        Ok(installation)
    }

    /// As [`start`](Self::start), with the chart and the image of release 0.1. Only in a full run.
    pub async fn of_release_0_1(name: &str, nodes: u8, values: &Value) -> Result<Self> {
        let this = Self::without_chart(name, &vec![Machine::default(); nodes.into()]).await?;
        this.registry().push_layout("nodeward:0.1", &path("IMAGE_0_1")?).await?;
        let values = this.values("0.1", values);
        chart::install_from(&path("CHART_0_1")?, this.kubeconfig(), &values).await?;
        this.wait_until_rolled_out().await?;
        Ok(this)
    }

    async fn without_chart(name: &str, machines: &[Machine]) -> Result<Self> {
        let (image, logs) = (path("IMAGE")?, path("LOGS")?.join(name));
        let cluster = RealCluster::with_machines(machines, &logs).await?;
        cluster.registry().push_layout(&format!("nodeward:{TAG}"), &image).await?;
        Ok(Self { cluster, logs })
    }

    /// Runs `helm upgrade --install` with other values, and waits until the new Pods are ready.
    pub async fn upgrade(&self, values: &Value) -> Result<()> {
        chart::install(self.kubeconfig(), &self.values(TAG, values)).await?;
        self.wait_until_rolled_out().await
    }

    /// Runs `helm upgrade --reuse-values` to this chart and image, and waits likewise.
    pub async fn upgrade_reusing_values(&self) -> Result<()> {
        chart::upgrade_reusing_values(self.kubeconfig(), &json!({"image": {"tag": TAG}})).await?;
        self.wait_until_rolled_out().await
    }

    fn values(&self, tag: &str, values: &Value) -> Value {
        let mut all = json!({
            "platform": "kubernetes",
            "image": {"repository": self.registry().reference("nodeward"), "tag": tag},
        });
        json_patch::merge(&mut all, values);
        all
    }

    async fn wait_until_rolled_out(&self) -> Result<()> {
        let name = format!("{}/nodeward", Launcher::NAMESPACE);
        let has_rolled_out = |deployment: &Value| {
            let (status, wanted) = (&deployment["status"], &deployment["spec"]["replicas"]);
            status["observedGeneration"] == deployment["metadata"]["generation"]
                && ["replicas", "updatedReplicas", "readyReplicas"]
                    .iter()
                    .all(|count| status[count].as_u64().unwrap_or(0) == *wanted)
        };
        let deployment = self.object("apps/v1", "Deployment", &name);
        deployment.wait_until("it has rolled out", has_rolled_out).await.map(drop)
    }

    /// The folder with the logs of the control plane, the registries, the nodes and their Pods.
    pub fn logs(&self) -> &Path {
        &self.logs
    }

    /// The controller's Pods.
    pub async fn controller_pods(&self) -> Result<Vec<Value>> {
        self.list("v1", "Pod", CONTROLLER_PODS).await
    }

    /// What the controller's present containers have logged.
    pub async fn controller_log(&self) -> Result<String> {
        let pods = Api::<Pod>::namespaced(self.client(), Launcher::NAMESPACE);
        let mut log = String::new();
        for pod in pods.list(&ListParams::default().labels(CONTROLLER_PODS)).await? {
            log += &pods.logs(&pod.name_any(), &LogParams::default()).await?;
        }
        Ok(log)
    }

    /// Sends SIGKILL to every controller process, once there is one. The kubelet starts it again,
    /// after a pause that grows with each kill; deleting its Pod skips the pause.
    pub async fn kill_controller(&self) -> Result<()> {
        let kill = async |node: &RealNode| {
            let ids = node.run(&["pgrep", "--exact", "nodeward"]).await?;
            let argv: Vec<_> = ["kill", "-KILL"].into_iter().chain(ids.lines()).collect();
            node.run(&argv).await
        };
        eventually("a controller is killed", async || {
            let results = futures::future::join_all(self.nodes().iter().map(kill)).await;
            ensure!(results.iter().any(Result::is_ok), "none runs: {results:?}");
            Ok(())
        })
        .await
    }
}

impl Deref for Installation {
    type Target = RealCluster;

    fn deref(&self) -> &RealCluster {
        &self.cluster
    }
}

/// What `cargo xtask e2e` has set as `NODEWARD_E2E_<name>`.
fn path(name: &str) -> Result<PathBuf> {
    let path = env::var_os(format!("NODEWARD_E2E_{name}"));
    path.map(Into::into).context("run this test through `cargo xtask e2e`")
}
