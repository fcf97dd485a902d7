//! A control plane, a simulated fleet, the launcher behind a proxy, and the plugin.

use std::ops::Deref;

use anyhow::{Context, Result, ensure};
use nodeward_testkit::fleet::Runner;
use nodeward_testkit::proxy::{Exchange, Proxy};
use nodeward_testkit::{ControlPlane, Fleet, NodeSpec, Object, eventually};
use nodeward_tests::{Launcher, UpgradeJob, plugin::Plugin};
use serde_json::{Value, json};

pub(crate) const OURS: &str = "nodeward.dev/v1alpha1";
pub(crate) const JOBS: &str = "operations.kubeedge.io/v1alpha2";
pub(crate) const OLD: &str = "v1.33.4";
pub(crate) const NEW: &str = "v1.34.3";
pub(crate) const PAYLOAD: &str = "registry.example.com/agents/kubelet";
pub(crate) const ACCEPTED: &str = "nodeward.dev/accepted";

pub(crate) struct World {
    pub launcher: Launcher,
    pub proxy: Proxy,
    pub plugin: Plugin,
    pub runner: Runner,
    pub fleet: Fleet,
    pub cluster: ControlPlane,
}

impl World {
    pub(crate) async fn start() -> Result<Self> {
        Self::on(ControlPlane::start().await?).await
    }

    /// With `MutatingAdmissionPolicy`, which stands in for a webhook.
    pub(crate) async fn with_mutation() -> Result<Self> {
        let cluster = ControlPlane::builder()
            .api_server_flag("--feature-gates=MutatingAdmissionPolicy=true")
            .api_server_flag("--runtime-config=admissionregistration.k8s.io/v1beta1=true");
        Self::on(cluster.start().await?).await
    }

    async fn on(cluster: ControlPlane) -> Result<Self> {
        for crd in [nodeward_prepull::crds(), nodeward_upgrade::crds()].concat() {
            cluster.apply(&json!(crd)).await?;
        }
        UpgradeJob::define_no_canary(&cluster).await?;
        cluster.create_namespace(Launcher::NAMESPACE).await?;
        let (fleet, proxy) = (Fleet::start(&cluster), Proxy::start(&cluster).await?);
        Ok(Self {
            launcher: launch(&proxy, &[]).await?,
            plugin: Plugin::on(cluster.kubeconfig()),
            runner: Runner::install(&fleet),
            proxy,
            fleet,
            cluster,
        })
    }

    /// Starts the launcher again, after SIGKILL if it still runs.
    pub(crate) async fn restart(&mut self, flags: &[&str]) -> Result<()> {
        self.launcher.kill();
        self.launcher = launch(&self.proxy, flags).await?;
        Ok(())
    }

    pub(crate) async fn add(&self, names: &[&str]) -> Result<()> {
        self.fleet.add(names.iter().map(|name| NodeSpec::new(*name).edge())).await
    }

    /// A job with no canary that takes `nodes` to [`NEW`], with `more` laid over its spec.
    pub(crate) async fn upgrade(
        &self,
        name: &str,
        nodes: &[&str],
        annotations: &[(&str, &str)],
        more: Value,
    ) -> Result<UpgradeJob> {
        let mut spec = json!({"version": NEW, "image": PAYLOAD, "nodeNames": nodes});
        json_patch::merge(&mut spec, &more);
        UpgradeJob::create(self, name, &[&[UpgradeJob::NO_CANARY], annotations].concat(), spec)
            .await
    }

    /// A job whose first node is done, and whose others wait for confirmation.
    pub(crate) async fn half_done(&self, name: &str, nodes: &[&str]) -> Result<UpgradeJob> {
        self.add(nodes).await?;
        let more = json!({"requireConfirmation": true});
        let job = self.upgrade(name, nodes, &[("confirmed", nodes[0])], more).await?;
        job.tells(&format!("1 of {} nodes succeeded", nodes.len())).await?;
        for node in &nodes[1..] {
            job.says(node, "waiting for confirmation").await?;
        }
        eventually("no Pod is left", async || {
            ensure!(job.pods().await?.is_empty());
            Ok(())
        })
        .await?;
        Ok(job)
    }

    /// The objects of this kind that belong to a job.
    pub(crate) async fn owned(&self, kind: &str, job_uid: &str) -> Result<Vec<Value>> {
        self.list(OURS, kind, &format!("nodeward.dev/job-uid={job_uid}")).await
    }

    pub(crate) async fn record_of(&self, job_uid: &str) -> Result<Object> {
        let record = self.owned("NodeRollout", job_uid).await?.pop().context("it has no record")?;
        Ok(self.handle(&record))
    }

    pub(crate) fn handle(&self, object: &Value) -> Object {
        let name = text(&object["metadata"]["name"]);
        self.object(text(&object["apiVersion"]), text(&object["kind"]), name)
    }

    /// Makes an object as a restore from a backup does: with a new UID, and no status or owner.
    pub(crate) async fn recreate(&self, object: &Value) -> Result<Object> {
        let mut copy = object.clone();
        copy.as_object_mut().context("it is no object")?.remove("status");
        let kept =
            ["name", "labels", "annotations"].map(|key| (key, object["metadata"][key].clone()));
        copy["metadata"] = Value::from_iter(kept);
        self.apply(&copy).await
    }

    /// How many of the launcher's requests had this method, and a path with this in it.
    pub(crate) fn requests(&self, method: &str, path: &str) -> usize {
        let is_meant = |one: &&Exchange| one.method == method && one.path.contains(path);
        self.proxy.exchanges().iter().filter(is_meant).count()
    }

    /// A later job that has ended shows that the controller has seen all that came before.
    pub(crate) async fn catch_up(&self, name: &str) -> Result<()> {
        self.upgrade(name, &["no-such-node"], &[], json!({})).await?.fails().await.map(drop)
    }

    /// Has admission remove an annotation from each object of a resource that is updated.
    pub(crate) async fn drop_annotation(
        &self,
        group: &str,
        resource: &str,
        key: &str,
    ) -> Result<()> {
        let api = "admissionregistration.k8s.io/v1beta1";
        let rule = json!({"apiGroups": [group], "apiVersions": ["*"], "operations": ["UPDATE"], "resources": [resource]});
        let patch = format!(
            "[JSONPatch{{op: 'remove', path: '/metadata/annotations/{}'}}]",
            key.replace('/', "~1")
        );
        let has_it =
            format!("has(object.metadata.annotations) && '{key}' in object.metadata.annotations");
        let spec = json!({
            "matchConstraints": {"resourceRules": [rule]},
            "matchConditions": [{"name": "has-it", "expression": has_it}],
            "reinvocationPolicy": "Never",
            "mutations": [{"patchType": "JSONPatch", "jsonPatch": {"expression": patch}}],
        });
        let metadata = json!({"name": "drop"});
        self.apply(&json!({"apiVersion": api, "kind": "MutatingAdmissionPolicy", "metadata": metadata, "spec": spec})).await?;
        let spec = json!({"policyName": "drop"});
        self.apply(&json!({"apiVersion": api, "kind": "MutatingAdmissionPolicyBinding", "metadata": metadata, "spec": spec})).await.map(drop)
    }
}

impl Deref for World {
    type Target = ControlPlane;

    fn deref(&self) -> &ControlPlane {
        &self.cluster
    }
}

async fn launch(proxy: &Proxy, flags: &[&str]) -> Result<Launcher> {
    let usual = ["--controllers=prepull,upgrade", "--leader-elect=false"];
    let mut launcher = Launcher::spawn(proxy.kubeconfig(), &[&usual, flags].concat())?;
    launcher.ready().await?;
    Ok(launcher)
}

pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
