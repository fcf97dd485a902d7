//! A control plane, a simulated fleet, the launcher and the plugin.

use std::ops::Deref;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use nodeward_testkit::fleet::Runner;
use nodeward_testkit::{Behavior, ControlPlane, Fleet, NodeSpec, Object, eventually};
use nodeward_tests::plugin::Plugin;
use nodeward_tests::{Launcher, UpgradeJob};
use serde_json::{Value, json};

pub(crate) const OLD: &str = "v1.33.4";
pub(crate) const NEW: &str = "v1.33.5";
pub(crate) const PAYLOAD: &str = "registry.example.com/agents/kubelet";
pub(crate) const OURS: &str = "nodeward.dev/v1alpha1";

/// A job of either kind.
pub(crate) type Job = UpgradeJob;

pub(crate) struct World {
    pub launcher: Launcher,
    pub runner: Runner,
    pub fleet: Fleet,
    pub plugin: Plugin,
    cluster: ControlPlane,
}

impl World {
    pub(crate) async fn start(flags: &[&str]) -> Result<Self> {
        Self::start_with(Launcher::command()?.args(flags)).await
    }

    pub(crate) async fn start_with(launcher: &mut Command) -> Result<Self> {
        let cluster = ControlPlane::start().await?;
        cluster.apply_path(nodeward_tests::repository("charts/nodeward/files/crds")).await?;
        cluster.create_namespace(Launcher::NAMESPACE).await?;
        let account =
            json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default"}});
        cluster.apply(&account).await?;
        let fleet = Fleet::start(&cluster);
        Ok(Self {
            launcher: launch(&cluster, launcher).await?,
            runner: Runner::install(&fleet),
            plugin: Plugin::on(cluster.privileged_user("ana").await?.kubeconfig()),
            fleet,
            cluster,
        })
    }

    /// With SIGTERM, which frees the Lease.
    pub(crate) async fn restart_with(&mut self, launcher: &mut Command) -> Result<()> {
        self.launcher.terminate().await?;
        self.launcher = launch(&self.cluster, launcher).await?;
        Ok(())
    }

    /// Adds nodes named `<group>-a1` and so on. Those that share a letter share a site.
    pub(crate) async fn add(&self, group: &str, nodes: &str) -> Result<()> {
        self.fleet.add(nodes.split(' ').map(|name| node(group, name))).await
    }

    pub(crate) async fn set(&self, group: &str, nodes: &str, behavior: Behavior) -> Result<()> {
        for name in nodes.split(' ') {
            self.fleet.set(&format!("{group}-{name}"), behavior.clone()).await?;
        }
        Ok(())
    }

    pub(crate) fn node(&self, name: &str) -> Object {
        self.object("v1", "Node", name)
    }

    /// Makes a policy, or lays `spec` over it.
    pub(crate) async fn policy(&self, name: &str, spec: Value) -> Result<Object> {
        self.apply(&json!({"apiVersion": OURS, "kind": "RolloutPolicy", "metadata": {"name": name}, "spec": spec})).await
    }

    /// Takes a group to [`NEW`] under a policy. Both have the group's name.
    pub(crate) async fn upgrade(&self, group: &str, policy: Value, more: Value) -> Result<Job> {
        self.policy(group, policy).await?;
        self.named_upgrade(group, group, &[("policy", group)], more).await
    }

    pub(crate) async fn named_upgrade(
        &self,
        name: &str,
        group: &str,
        annotations: &[(&str, &str)],
        more: Value,
    ) -> Result<Job> {
        let mut spec = json!({"version": NEW, "image": PAYLOAD, "labelSelector": selector(group)});
        json_patch::merge(&mut spec, &more);
        Job::create(self, name, annotations, spec).await
    }

    /// Pulls `<group>:1` on a group. The job has the group's name, and so has its policy.
    pub(crate) async fn prepull(&self, group: &str, policy: Value, more: Value) -> Result<Job> {
        self.policy(group, policy).await?;
        self.named_prepull(group, group, &json!({"nodeward.dev/policy": group}), more).await
    }

    pub(crate) async fn named_prepull(
        &self,
        name: &str,
        group: &str,
        annotations: &Value,
        more: Value,
    ) -> Result<Job> {
        let mut fields =
            json!({"images": [format!("{group}:1")], "labelSelector": selector(group)});
        json_patch::merge(&mut fields, &more);
        let manifest = json!({
            "apiVersion": "operations.kubeedge.io/v1alpha2", "kind": "ImagePrePullJob",
            "metadata": {"name": name, "annotations": annotations}, "spec": {"imagePrePullTemplate": fields},
        });
        Job::apply(self, &manifest).await
    }

    /// The nodes on which a job has swapped the agent, in order, without their group's name.
    pub(crate) fn swaps(&self, job: &Job) -> String {
        let mut installs = self.runner.installs();
        installs.retain(|install| install.transaction.starts_with(job.uid()));
        short(installs.iter().map(|install| &install.node))
    }

    /// Likewise, the nodes that have taken up a Pod of a job.
    pub(crate) fn runs(&self, job: &Job) -> String {
        short(self.fleet.runs_of(job.uid()).iter().map(|run| &run.node))
    }

    pub(crate) async fn record(&self, job: &Job) -> Result<Value> {
        let own = format!("nodeward.dev/job-uid={}", job.uid());
        self.list(OURS, "NodeRollout", &own).await?.pop().context("the job has no record")
    }

    /// A Pod of a `DaemonSet` that runs on the node.
    pub(crate) async fn workload(&self, node: &str) -> Result<Object> {
        let owner = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "till", "uid": "1", "controller": true});
        let pod = json!({
            "apiVersion": "v1", "kind": "Pod",
            "metadata": {"name": format!("till-{node}"), "ownerReferences": [owner]},
            "spec": {"nodeName": node, "containers": [{"name": "till", "image": "till"}]},
        });
        let pod = self.apply(&pod).await?;
        pod.wait_until("it runs", |pod| pod["status"]["phase"] == "Running").await?;
        Ok(pod)
    }
}

impl Deref for World {
    type Target = ControlPlane;

    fn deref(&self) -> &ControlPlane {
        &self.cluster
    }
}

async fn launch(cluster: &ControlPlane, command: &mut Command) -> Result<Launcher> {
    command.arg("--kubeconfig").arg(cluster.kubeconfig());
    command
        .args(["--controllers=prepull,upgrade", "--runner-image=registry.example.com/nodeward:1"]);
    let mut launcher = Launcher::spawn_command(command)?;
    launcher.ready().await?;
    Ok(launcher)
}

pub(crate) fn node(group: &str, name: &str) -> NodeSpec {
    let site = format!("{group}-{}", &name[..1]);
    NodeSpec::new(format!("{group}-{name}")).edge().label("group", group).label("site", site)
}

fn selector(group: &str) -> Value {
    json!({"matchLabels": {"group": group}})
}

fn short<'a>(names: impl Iterator<Item = &'a String>) -> String {
    names.filter_map(|name| name.rsplit('-').next()).collect::<Vec<_>>().join(" ")
}

/// One at a time in each site.
pub(crate) fn sites() -> Value {
    json!([{"label": "site", "maxUnavailable": 1}])
}

/// Waits until a job has so many Pods, and gives them.
pub(crate) async fn has_pods(job: &Job, count: usize) -> Result<Vec<Value>> {
    eventually(&format!("{} has {count} Pods", job.name()), async || {
        let pods = job.pods().await?;
        ensure!(pods.len() == count, "it has {}", pods.len());
        Ok(pods)
    })
    .await
}

/// Waits until a node has this phase in a job's status.
pub(crate) async fn reaches(job: &Job, node: &str, phase: &str) -> Result<()> {
    eventually(&format!("{node} is {phase}"), async || {
        let entry = job.node(node).await?.0;
        ensure!(entry["phase"] == phase, "{entry}");
        Ok(())
    })
    .await
}

/// Has a Pod's container restart twice.
pub(crate) async fn crash(pod: &Object) -> Result<()> {
    let mut status = pod.get().await?["status"].take();
    status["containerStatuses"][0]["restartCount"] = json!(2);
    pod.patch_status(&json!({"status": status})).await.map(drop)
}

/// A daily window that is open now, or that opens in two hours.
pub(crate) fn window(is_open: bool) -> Value {
    let hour = jiff::tz::TimeZone::UTC.to_datetime(jiff::Timestamp::now()).hour();
    let [start, end] =
        if is_open { [23, 2] } else { [3, 4] }.map(|it| format!("{}:00", (hour + it) % 24));
    json!([{"start": start, "end": end}])
}
