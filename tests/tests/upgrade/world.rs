//! A control plane, a simulated fleet and the launcher, which several scenarios share.

use std::ops::Deref;

use anyhow::Result;
use nodeward_testkit::fleet::Runner;
use nodeward_testkit::{ControlPlane, Fleet, NodeSpec, Object, User};
use nodeward_tests::{Launcher, UpgradeJob};
use serde_json::{Value, json};

pub(crate) const OLD: &str = "v1.33.4";
pub(crate) const NEW: &str = "v1.34.3";
pub(crate) const PAYLOAD: &str = "registry.example.com/agents/kubelet";
pub(crate) const UPGRADED: &str = "Successful v1.33.4>v1.34.3 Check BackUp Upgrade";
pub(crate) const ROLLED_BACK: &str = "Failure v1.33.4>v1.33.4 Check BackUp !Upgrade RollBack";
pub(crate) const CLAIM: &str = "nodeward.dev/upgrade-claim";
/// The launcher, in the audit log.
pub(crate) const USER: &str = "upgrader";

pub(crate) struct World {
    pub launcher: Launcher,
    pub runner: Runner,
    pub fleet: Fleet,
    flags: Vec<&'static str>,
    user: User,
    cluster: ControlPlane,
}

impl World {
    /// With our own CRDs.
    pub(crate) async fn start(flags: &[&'static str]) -> Result<Self> {
        Self::on(ControlPlane::start().await?, flags).await
    }

    pub(crate) async fn on(cluster: ControlPlane, flags: &[&'static str]) -> Result<Self> {
        for crd in nodeward_upgrade::crds() {
            cluster.apply(&json!(crd)).await?;
        }
        UpgradeJob::define_no_canary(&cluster).await?;
        Self::without_our_crds(cluster, flags).await
    }

    pub(crate) async fn without_our_crds(
        cluster: ControlPlane,
        flags: &[&'static str],
    ) -> Result<Self> {
        nodeward_tests::apply_shared_crds(&cluster).await?;
        let fleet = Fleet::start(&cluster);
        let usual = [
            "--controllers=upgrade",
            "--leader-elect=false",
            "--runner-image=registry.example.com/nodeward:1",
        ];
        let flags = [&usual, flags].concat();
        cluster.create_namespace(Launcher::NAMESPACE).await?;
        for namespace in [Launcher::NAMESPACE, "default"] {
            let metadata = json!({"name": "default", "namespace": namespace});
            cluster
                .apply(&json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}))
                .await?;
        }
        let user = cluster.privileged_user(USER).await?;
        let mut launcher = Launcher::spawn(user.kubeconfig(), &flags)?;
        launcher.ready().await?;
        Ok(Self { launcher, runner: Runner::install(&fleet), fleet, flags, user, cluster })
    }

    /// Starts the launcher again, after SIGKILL if it still runs.
    pub(crate) async fn restart(&mut self) -> Result<()> {
        self.launcher.kill();
        self.launcher = Launcher::spawn(self.user.kubeconfig(), &self.flags)?;
        self.launcher.ready().await
    }

    pub(crate) async fn restart_with(&mut self, flag: &'static str) -> Result<()> {
        self.flags.push(flag);
        self.restart().await
    }

    /// Adds edge nodes at [`OLD`].
    pub(crate) async fn add(&self, names: &[&str]) -> Result<()> {
        self.fleet.add(names.iter().map(|name| NodeSpec::new(*name).edge())).await
    }

    /// As [`plain_job`](Self::plain_job), and with no canary unless `annotations` name a policy.
    pub(crate) async fn job(
        &self,
        name: &str,
        nodes: &[&str],
        annotations: &[(&str, &str)],
        more: Value,
    ) -> Result<UpgradeJob> {
        self.plain_job(name, nodes, &[&[UpgradeJob::NO_CANARY], annotations].concat(), more).await
    }

    /// A job that takes `nodes` to [`NEW`], with `more` laid over its spec.
    pub(crate) async fn plain_job(
        &self,
        name: &str,
        nodes: &[&str],
        annotations: &[(&str, &str)],
        more: Value,
    ) -> Result<UpgradeJob> {
        let mut spec = json!({"version": NEW, "image": PAYLOAD, "nodeNames": nodes});
        json_patch::merge(&mut spec, &more);
        UpgradeJob::create(self, name, annotations, spec).await
    }

    /// Adds so many nodes, named `<group>-00` and so on, and gives the selector of them.
    pub(crate) async fn add_group(&self, group: &str, size: usize) -> Result<Value> {
        let node =
            |number| NodeSpec::new(format!("{group}-{number:02}")).edge().label("group", group);
        self.fleet.add((0..size).map(node)).await?;
        Ok(json!({"matchLabels": {"group": group}}))
    }

    /// A running Pod with no controller, with `more` laid over it.
    pub(crate) async fn pod(&self, name: &str, node: &str, more: Value) -> Result<Object> {
        let mut pod = json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": name, "labels": {"app": name}},
            "spec": {"nodeName": node, "containers": [{"name": "app", "image": "app"}]},
        });
        json_patch::merge(&mut pod, &more);
        let pod = self.apply(&pod).await?;
        pod.wait_until("it runs", |pod| pod["status"]["phase"] == "Running").await?;
        Ok(pod)
    }

    /// A budget that forbids the eviction of the [`pod`](Self::pod) with the same name.
    pub(crate) async fn budget(&self, name: &str) -> Result<Object> {
        let spec = json!({"minAvailable": 1, "selector": {"matchLabels": {"app": name}}});
        let budget = json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": name}, "spec": spec});
        self.apply(&budget).await
    }

    /// Creates a `RolloutPolicy` or an `UpgradeProfile`.
    pub(crate) async fn define(&self, kind: &str, name: &str, spec: Value) -> Result<()> {
        let manifest = json!({"apiVersion": "nodeward.dev/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec});
        self.apply(&manifest).await.map(drop)
    }

    /// Waits until the node's claim is at a stage, and returns the Node.
    pub(crate) async fn claimed(&self, node: &str, stage: &str) -> Result<Value> {
        let stage = format!(r#""name":"{stage}""#);
        let is_there = |node: &Value| {
            node["metadata"]["annotations"][CLAIM]
                .as_str()
                .is_some_and(|claim| claim.contains(&stage))
        };
        self.object("v1", "Node", node)
            .wait_until(&format!("its claim has {stage}"), is_there)
            .await
    }

    /// What the metric counts.
    pub(crate) async fn rollbacks(&self) -> Result<Option<u64>> {
        self.launcher.metric("nodeward_upgrade_rollbacks_total").await
    }

    /// The nodes on which a job has installed something, in order.
    pub(crate) fn installs_of(&self, job: &UpgradeJob) -> Vec<String> {
        let installs = self.runner.installs().into_iter();
        installs
            .filter(|install| install.transaction.starts_with(job.uid()))
            .map(|install| install.node)
            .collect()
    }
}

impl Deref for World {
    type Target = ControlPlane;

    fn deref(&self) -> &ControlPlane {
        &self.cluster
    }
}
