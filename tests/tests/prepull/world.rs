//! A control plane, a simulated fleet and the launcher, which several scenarios share.

use std::ops::Deref;

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::Pod;
use nodeward_testkit::fleet::Run;
use nodeward_testkit::{Behavior, ControlPlane, Fleet, NodeSpec, Object, eventually};
use nodeward_tests::Launcher;
use serde_json::{Value, json};

pub(crate) const NEWER: &str = "operations.kubeedge.io/v1alpha2";
pub(crate) const OLDER: &str = "operations.kubeedge.io/v1alpha1";
pub(crate) const KIND: &str = "ImagePrePullJob";

pub(crate) struct World {
    pub(crate) launcher: Launcher,
    pub(crate) fleet: Fleet,
    flags: Vec<&'static str>,
    cluster: ControlPlane,
}

impl World {
    /// With our own CRDs.
    pub(crate) async fn start(flags: &[&'static str]) -> Result<Self> {
        let cluster = ControlPlane::start().await?;
        cluster.apply(&json!(nodeward_prepull::crds()[0])).await?;
        Self::on(cluster, flags).await
    }

    pub(crate) async fn on(cluster: ControlPlane, flags: &[&'static str]) -> Result<Self> {
        nodeward_tests::apply_shared_crds(&cluster).await?;
        let flags = [&["--controllers=prepull", "--leader-elect=false"], flags].concat();
        Ok(Self {
            launcher: Launcher::start(&cluster, &flags).await?,
            fleet: Fleet::start(&cluster),
            flags,
            cluster,
        })
    }

    /// Runs `meanwhile` between a SIGKILL and a new start.
    pub(crate) async fn restart(
        &mut self,
        meanwhile: impl AsyncFnOnce(&Self) -> Result<()>,
    ) -> Result<()> {
        self.launcher.kill();
        meanwhile(self).await?;
        self.launcher = Launcher::start(&self.cluster, &self.flags).await?;
        Ok(())
    }

    /// Adds the edge nodes `<group>-0` and so on, labelled `group=<group>`.
    pub(crate) async fn add(&self, group: &str, behaviors: &[Behavior]) -> Result<()> {
        let node = |(number, behavior): (usize, &Behavior)| {
            edge_node(group, number).behavior(behavior.clone())
        };
        self.fleet.add(behaviors.iter().enumerate().map(node)).await
    }

    /// A job that pulls `app:1` on the group of its name, with `more` laid over that.
    pub(crate) async fn job(&self, name: &str, more: Value) -> Result<Job<'_>> {
        self.annotated_job(name, &json!({}), more).await
    }

    pub(crate) async fn annotated_job(
        &self,
        name: &str,
        annotations: &Value,
        more: Value,
    ) -> Result<Job<'_>> {
        let mut fields =
            json!({"images": ["app:1"], "labelSelector": {"matchLabels": {"group": name}}});
        if more.get("nodeNames").is_some() {
            fields["labelSelector"].take();
        }
        json_patch::merge(&mut fields, &more);
        let manifest = json!({"apiVersion": NEWER, "kind": KIND, "metadata": {"name": name, "annotations": annotations}, "spec": {"imagePrePullTemplate": fields}});
        self.track(self.apply(&manifest).await?).await
    }

    pub(crate) async fn track(&self, object: Object) -> Result<Job<'_>> {
        let uid = text(&object.get().await?["metadata"]["uid"]).to_owned();
        Ok(Job { world: self, object, uid })
    }

    /// What admission makes of this Pod in the controller's namespace.
    pub(crate) async fn try_pod(&self, pod: Value) -> Result<Value> {
        let pods = kube::Api::<Pod>::namespaced(self.client(), Launcher::NAMESPACE);
        let dry_run = kube::api::PostParams { dry_run: true, field_manager: None };
        Ok(json!(pods.create(&dry_run, &serde_json::from_value(pod)?).await?))
    }

    pub(crate) async fn policy(&self, name: &str, spec: Value) -> Result<Object> {
        self.apply(&json!({"apiVersion": "nodeward.dev/v1alpha1", "kind": "RolloutPolicy", "metadata": {"name": name}, "spec": spec})).await
    }
}

pub(crate) fn edge_node(group: &str, number: usize) -> NodeSpec {
    NodeSpec::new(format!("{group}-{number}")).edge().label("group", group)
}

impl Deref for World {
    type Target = ControlPlane;

    fn deref(&self) -> &ControlPlane {
        &self.cluster
    }
}

pub(crate) struct Job<'a> {
    world: &'a World,
    object: Object,
    pub(crate) uid: String,
}

/// A job's status.
pub(crate) struct Status(pub(crate) Value);

impl Job<'_> {
    pub(crate) async fn completes(&self) -> Result<Status> {
        self.ends_as("Successful").await
    }

    pub(crate) async fn fails(&self) -> Result<Status> {
        self.ends_as("Failed").await
    }

    async fn ends_as(&self, state: &str) -> Result<Status> {
        let status = self
            .status_when("it has ended", |status| {
                matches!(text(&status["state"]), "Successful" | "Failed")
            })
            .await?;
        ensure!(status.0["state"] == state, "{} is not {state}: {:#}", self.object, status.0);
        Ok(status)
    }

    /// Waits until the job's reason, or a node's, contains these words.
    pub(crate) async fn says(&self, words: &str) -> Result<Status> {
        let says = |status: &Value| {
            items(&status["nodeStatus"])
                .iter()
                .chain([status])
                .any(|entry| text(&entry["reason"]).contains(words))
        };
        self.status_when(&format!("it says {words:?}"), says).await
    }

    async fn status_when(&self, what: &str, condition: impl Fn(&Value) -> bool) -> Result<Status> {
        Ok(Status(self.wait_until(what, |job| condition(&job["status"])).await?["status"].take()))
    }

    pub(crate) async fn edit(&self, fields: Value) -> Result<()> {
        self.patch(&json!({"spec": {"imagePrePullTemplate": fields}})).await.map(drop)
    }

    pub(crate) fn runs(&self) -> Vec<Run> {
        self.world.fleet.runs_of(&self.uid)
    }

    /// The job's Pods or Secrets.
    pub(crate) async fn owned(&self, kind: &str) -> Result<Vec<Value>> {
        self.world.list("v1", kind, &format!("nodeward.dev/job-uid={}", self.uid)).await
    }

    pub(crate) async fn until_it_owns(&self, kind: &str, count: usize) -> Result<Vec<Value>> {
        eventually(&format!("{} has {count} of kind {kind}", self.object), async || {
            let owned = self.owned(kind).await?;
            ensure!(owned.len() == count, "it has {}", owned.len());
            Ok(owned)
        })
        .await
    }
}

impl Deref for Job<'_> {
    type Target = Object;

    fn deref(&self) -> &Object {
        &self.object
    }
}

impl Status {
    /// The nodes' phases in order, with spaces between.
    pub(crate) fn phases(&self) -> String {
        items(&self.0["nodeStatus"])
            .iter()
            .map(|node| text(&node["phase"]))
            .collect::<Vec<_>>()
            .join(" ")
    }

    pub(crate) fn node(&self, name: &str) -> &Value {
        items(&self.0["nodeStatus"])
            .iter()
            .find(|node| node["nodeName"] == name)
            .unwrap_or(&Value::Null)
    }

    #[track_caller]
    pub(crate) fn assert_says(&self, words: &str) {
        assert_has(&self.0["reason"], words);
    }
}

#[track_caller]
pub(crate) fn assert_has(value: &Value, words: &str) {
    assert!(text(value).contains(words), "{value} lacks {words:?}");
}

pub(crate) fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
