//! A `NodeUpgradeJob` under test.

use std::{ops::Deref, time::Duration};

use anyhow::{Context, Result, ensure};
use nodeward_testkit::{Cluster, Object, eventually};
use serde_json::{Value, json};

/// Real nodes take minutes on a busy machine.
const PATIENCE: Duration = Duration::from_secs(420);

/// A handle to a `NodeUpgradeJob`. Dereferences to its [`Object`].
#[derive(Clone, Debug)]
pub struct UpgradeJob {
    cluster: Cluster,
    object: Object,
    uid: String,
}

/// One node's entry in a job's status.
#[derive(Clone, Debug)]
pub struct NodeResult(pub Value);

impl UpgradeJob {
    /// The annotation for a job that is not about the canary, whose minute it saves.
    pub const NO_CANARY: (&str, &str) = ("policy", "no-canary");

    /// Creates the policy that [`NO_CANARY`](Self::NO_CANARY) names, and its CRD.
    pub async fn define_no_canary(cluster: &Cluster) -> Result<()> {
        if cluster.list("nodeward.dev/v1alpha1", "RolloutPolicy", "").await.is_err() {
            crate::apply_shared_crds(cluster).await?;
        }
        let policy = json!({
            "apiVersion": "nodeward.dev/v1alpha1", "kind": "RolloutPolicy",
            "metadata": {"name": Self::NO_CANARY.1}, "spec": {"soak": "0s"},
        });
        cluster.apply(&policy).await.map(drop)
    }

    /// Creates a v1alpha2 job. The keys of `annotations` lack their prefix, `nodeward.dev/`.
    pub async fn create(
        cluster: &Cluster,
        name: &str,
        annotations: &[(&str, &str)],
        spec: Value,
    ) -> Result<Self> {
        let annotations: Value = annotations
            .iter()
            .map(|(key, value)| (format!("nodeward.dev/{key}"), *value))
            .collect();
        let manifest = json!({
            "apiVersion": "operations.kubeedge.io/v1alpha2",
            "kind": "NodeUpgradeJob",
            "metadata": {"name": name, "annotations": annotations},
            "spec": spec,
        });
        Self::apply(cluster, &manifest).await
    }

    /// Creates the job of a manifest. Its status is read at the manifest's version.
    pub async fn apply(cluster: &Cluster, manifest: &Value) -> Result<Self> {
        Self::track(cluster, cluster.apply(manifest).await?).await
    }

    /// A handle to a job that exists.
    pub async fn track(cluster: &Cluster, object: Object) -> Result<Self> {
        let uid = object.get().await?["metadata"]["uid"].as_str().unwrap_or_default().to_owned();
        Ok(Self { cluster: cluster.clone(), object, uid })
    }

    /// The job's UID.
    pub fn uid(&self) -> &str {
        &self.uid
    }

    /// Sets the annotation `nodeward.dev/<key>`.
    pub async fn annotate(&self, key: &str, value: &str) -> Result<()> {
        let patch = json!({"metadata": {"annotations": {format!("nodeward.dev/{key}"): value}}});
        self.patch(&patch).await.map(drop)
    }

    /// Waits until the job has finished, and returns its status. Fails unless it has succeeded.
    pub async fn succeeds(&self) -> Result<Value> {
        self.ends_as("Successful").await
    }

    /// Waits until the job has finished, and returns its reason. Fails unless it has failed.
    pub async fn fails(&self) -> Result<String> {
        let status = self.ends_as("Failed").await?;
        Ok(status["reason"].as_str().unwrap_or_default().to_owned())
    }

    async fn ends_as(&self, state: &str) -> Result<Value> {
        let has_ended =
            |job: &Value| matches!(job["status"]["state"].as_str(), Some("Successful" | "Failed"));
        let status = self.wait_within(PATIENCE, "it has ended", has_ended).await?["status"].take();
        ensure!(status["state"] == state, "{} is not {state}: {status:#}", self.object);
        Ok(status)
    }

    /// A node's entry as it is now.
    pub async fn node(&self, name: &str) -> Result<NodeResult> {
        Ok(NodeResult::within(&self.get().await?, name))
    }

    /// Waits until a node's reason contains `text`, and returns its entry.
    pub async fn says(&self, node: &str, text: &str) -> Result<NodeResult> {
        let does = |job: &Value| NodeResult::within(job, node).reason().contains(text);
        let job = self.wait_within(PATIENCE, &format!("it says {text:?} of {node}"), does).await?;
        Ok(NodeResult::within(&job, node))
    }

    /// Waits until the job's own reason contains `text`, and returns that reason.
    pub async fn tells(&self, text: &str) -> Result<String> {
        let reason = |job: &Value| job["status"]["reason"].as_str().unwrap_or_default().to_owned();
        let does = |job: &Value| reason(job).contains(text);
        Ok(reason(&self.wait_within(PATIENCE, &format!("it tells {text:?}"), does).await?))
    }

    /// The job's Pods, also those that a Node owns.
    pub async fn pods(&self) -> Result<Vec<Value>> {
        self.cluster.list("v1", "Pod", &format!("nodeward.dev/job-uid={}", self.uid)).await
    }

    /// The id that its record has for a node's attempt.
    pub async fn transaction(&self, node: &str) -> Result<String> {
        let own = format!("nodeward.dev/job-uid={}", self.uid);
        let slices = self.cluster.list("nodeward.dev/v1alpha1", "NodeRolloutSlice", &own).await?;
        let mut entries = slices.iter().filter_map(|it| it["spec"]["nodes"].as_array()).flatten();
        let id = entries.find(|it| it["name"] == node).and_then(|it| it["transaction"].as_str());
        Ok(id.with_context(|| format!("the record has no attempt on {node}"))?.to_owned())
    }

    /// Waits for a Pod of a stage, such as `apply`, to be in a phase, and returns it.
    pub async fn pod(&self, stage: &str, phase: &str) -> Result<Object> {
        eventually(&format!("the {stage} Pod of {} is {phase}", self.object), async || {
            let pods = self.pods().await?;
            let pod = pods.iter().find(|pod| {
                pod["metadata"]["annotations"]["nodeward.dev/stage"] == stage
                    && pod["metadata"]["deletionTimestamp"].is_null()
                    && pod["status"]["phase"] == phase
            });
            let Some(metadata) = pod.map(|pod| &pod["metadata"]) else {
                anyhow::bail!("{:#}", json!(pods))
            };
            let [namespace, name] =
                ["namespace", "name"].map(|key| metadata[key].as_str().unwrap_or_default());
            Ok(self.cluster.object("v1", "Pod", &format!("{namespace}/{name}")))
        })
        .await
    }

    /// Waits until `node` reports `version`, and has no Pod of the job and no trace of a claim.
    /// Returns the Node.
    pub async fn leaves(&self, node: &str, version: &str) -> Result<Value> {
        let is_left = |node: &Value| {
            let traces =
                json!([node["metadata"]["annotations"], node["status"]["conditions"]]).to_string();
            node["status"]["nodeInfo"]["kubeletVersion"] == version
                && !traces.to_lowercase().contains("nodeward")
        };
        let object = self.cluster.object("v1", "Node", node);
        let node =
            object.wait_within(PATIENCE, &format!("it is unclaimed at {version}"), is_left).await?;
        eventually(&format!("{} has no Pod", self.object), async || {
            let mut pods = self.pods().await?;
            pods.retain(|pod| pod["spec"]["nodeName"] == node["metadata"]["name"]);
            ensure!(pods.is_empty(), "{:#}", json!(pods));
            Ok(())
        })
        .await?;
        Ok(node)
    }
}

impl Deref for UpgradeJob {
    type Target = Object;

    fn deref(&self) -> &Object {
        &self.object
    }
}

impl NodeResult {
    fn within(job: &Value, name: &str) -> Self {
        let mut entries = job["status"]["nodeStatus"].as_array().into_iter().flatten();
        Self(entries.find(|entry| entry["nodeName"] == name).cloned().unwrap_or_default())
    }

    /// Its reason, or nothing.
    pub fn reason(&self) -> &str {
        self.0["reason"].as_str().unwrap_or_default()
    }

    /// Its phase, versions and actions, such as `Failure v1>v1 Check BackUp !Upgrade RollBack`.
    pub fn summary(&self) -> String {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let mut words = vec![text(&self.0["phase"])];
        if !self.0["historicVersion"].is_null() {
            words.push(format!(
                "{}>{}",
                text(&self.0["historicVersion"]),
                text(&self.0["currentVersion"])
            ));
        }
        for action in self.0["actionFlow"].as_array().into_iter().flatten() {
            let mark = if action["status"] == "True" { "" } else { "!" };
            words.push(format!("{mark}{}", text(&action["action"])));
        }
        words.join(" ")
    }

    /// Asserts its [`summary`](Self::summary), and that its reason contains each of `texts`.
    #[track_caller]
    pub fn assert(&self, summary: &str, texts: &[&str]) {
        let is_explained = texts.iter().all(|text| self.reason().contains(text));
        assert!(
            self.summary() == summary && is_explained,
            "expected {summary:?} with {texts:?}: {:#}",
            self.0
        );
    }
}
