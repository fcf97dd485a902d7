//! A cluster with Fluid's CRDs and simulated nodes.

use std::{env, ops::Deref, path::Path, time::Duration};

use anyhow::{Result, ensure};
use nodeward_core::{Controller, Rule};
use nodeward_fuse_label::FuseLabel;
use nodeward_testkit::{Behavior, ControlPlane, Fleet, NodeSpec, Pull, eventually};
use nodeward_tests::Account;
use serde_json::{Value, json};

/// An image that never arrives, so that a simulated kubelet leaves its Pod's status to the test.
pub(crate) const UNPULLED: &str = "unpulled:1";

pub(crate) struct World<'a> {
    cluster: &'a ControlPlane,
    pub(crate) fleet: Fleet,
}

impl<'a> World<'a> {
    pub(crate) fn without_crds(cluster: &'a ControlPlane) -> Self {
        let fleet = Fleet::start(cluster);
        fleet.set_pull(UNPULLED, Pull::Hangs);
        Self { cluster, fleet }
    }

    /// With upstream's CRDs if they are at hand, else with generated ones.
    pub(crate) async fn new(cluster: &'a ControlPlane) -> Result<Self> {
        if let Some(upstream) = env::var_os("NODEWARD_UPSTREAM_DIR").filter(|dir| !dir.is_empty()) {
            for folder in ["fluid/crds", "fluid/crds/removed"] {
                cluster.apply_path(Path::new(&upstream).join(folder)).await?;
            }
        } else {
            let crds = nodeward_fuse_label::crds();
            let mut dataset = json!(crds[0]);
            dataset["metadata"]["name"] = json!("datasets.data.fluid.io");
            dataset["spec"]["names"] = json!({"kind": "Dataset", "plural": "datasets"});
            for crd in crds.iter().map(|crd| json!(crd)).chain([dataset]) {
                cluster.apply(&crd).await?;
            }
        }
        Ok(Self::without_crds(cluster))
    }

    /// A user with those of the controller's rules that `keep` accepts.
    pub(crate) async fn account(
        &self,
        name: &str,
        keep: impl Fn(&Rule) -> bool,
    ) -> Result<Account<'a>> {
        let mut rules = FuseLabel::default().rules();
        rules.retain(keep);
        Account::new(self.cluster, name, &rules).await
    }

    /// Adds the nodes `<prefix>-<number>`, labelled as Fluid's CSI plugin does at a first mount.
    pub(crate) async fn mount(
        &self,
        key: &str,
        prefix: &str,
        numbers: std::ops::Range<usize>,
        behavior: &Behavior,
    ) -> Result<()> {
        let node = |number| {
            NodeSpec::new(format!("{prefix}-{number}"))
                .label(key, "true")
                .behavior(behavior.clone())
        };
        self.fleet.add(numbers.map(node)).await
    }

    pub(crate) async fn carriers(&self, key: &str) -> Result<usize> {
        Ok(self.list("v1", "Node", key).await?.len())
    }

    pub(crate) async fn wait_for_carriers(&self, key: &str, wanted: usize) -> Result<()> {
        eventually(&format!("{wanted} nodes carry {key}"), async || {
            let count = self.carriers(key).await?;
            ensure!(count == wanted, "{count} do");
            Ok(())
        })
        .await
    }

    /// Binds each DaemonSet's Pods to their nodes for as long as `work` lasts.
    pub(crate) async fn while_scheduling<T>(
        &self,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        tokio::select! {
            outcome = work => outcome,
            outcome = self.schedule() => outcome,
        }
    }

    async fn schedule<T>(&self) -> Result<T> {
        const NODE: &str = "/spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution\
                            /nodeSelectorTerms/0/matchFields/0/values/0";
        let pods = nodeward_core::Endpoint::new(&self.client(), nodeward_core::Kind::POD);
        let unbound = nodeward_core::Query::default().labels("fuse").fields("spec.nodeName=");
        loop {
            for pod in pods.list::<Value>(&unbound).await? {
                let binding = json!({
                    "apiVersion": "v1", "kind": "Binding",
                    "metadata": {"name": pod["metadata"]["name"], "namespace": pod["metadata"]["namespace"]},
                    "target": {"name": pod.pointer(NODE)},
                });
                // The Pod may have been deleted since.
                self.apply(&binding).await.ok();
            }
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
    }
}

impl Deref for World<'_> {
    type Target = ControlPlane;

    fn deref(&self) -> &ControlPlane {
        self.cluster
    }
}
