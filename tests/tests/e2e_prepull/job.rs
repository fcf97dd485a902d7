//! Making an `ImagePrePullJob`, and reading its result.

use anyhow::{Result, ensure};
use nodeward_testkit::{Object, eventually};
use nodeward_tests::{Installation, Launcher};
use serde_json::{Value, json};

/// Creates a job. Unless `template` sets a timeout, it is far longer than any test waits.
pub(crate) async fn start(cluster: &Installation, name: &str, template: Value) -> Result<Object> {
    annotated(cluster, name, &json!({}), template).await
}

pub(crate) async fn annotated(
    cluster: &Installation,
    name: &str,
    annotations: &Value,
    template: Value,
) -> Result<Object> {
    let mut all = json!({"timeoutSeconds": 3600});
    json_patch::merge(&mut all, &template);
    cluster
        .apply(&json!({
            "apiVersion": "operations.kubeedge.io/v1alpha2", "kind": "ImagePrePullJob",
            "metadata": {"name": name, "annotations": annotations},
            "spec": {"imagePrePullTemplate": all},
        }))
        .await
}

pub(crate) async fn run(cluster: &Installation, name: &str, template: Value) -> Result<Ended> {
    Ended::wait_for(&start(cluster, name, template).await?).await
}

/// All task Pods and copies of Secrets.
pub(crate) async fn belongings(cluster: &Installation) -> Result<Vec<Value>> {
    let mut found = cluster.list("v1", "Secret", "owner!=helm").await?;
    found.retain(|secret| secret["metadata"]["namespace"] == Launcher::NAMESPACE);
    found.extend(cluster.list("v1", "Pod", "nodeward.dev/job-uid").await?);
    Ok(found)
}

pub(crate) async fn wait_until_tidy(cluster: &Installation) -> Result<()> {
    eventually("the jobs have left nothing behind", async || {
        let left = belongings(cluster).await?;
        ensure!(left.is_empty(), "{:#}", json!(left));
        Ok(())
    })
    .await
}

/// The status of a job that has ended.
pub(crate) struct Ended(Value);

impl Ended {
    pub(crate) async fn wait_for(job: &Object) -> Result<Self> {
        let has_ended =
            |job: &Value| matches!(job["status"]["phase"].as_str(), Some("Completed" | "Failure"));
        Ok(Self(job.wait_until("it has ended", has_ended).await?["status"].take()))
    }

    pub(crate) fn node(&self, name: &str) -> &Value {
        entry(&self.0["nodeStatus"], "nodeName", name)
    }

    pub(crate) fn image(&self, node: &str, image: &str) -> &Value {
        entry(&self.node(node)["imageStatus"], "image", image)
    }

    #[track_caller]
    pub(crate) fn assert_pulled(&self, node: &str, images: &[String]) {
        for image in images {
            assert_eq!(self.image(node, image)["status"], "True", "{:#}", self.0);
        }
    }

    #[track_caller]
    pub(crate) fn assert_succeeded(&self, node: &str) {
        assert_eq!(self.node(node)["phase"], "Successful", "{:#}", self.0);
    }

    /// The node has this phase, and its reason holds `cause`.
    #[track_caller]
    pub(crate) fn assert_failed(&self, node: &str, phase: &str, cause: &str) {
        let node = self.node(node);
        assert!(
            node["phase"] == phase && node["reason"].to_string().contains(cause),
            "{:#}",
            self.0
        );
    }

    /// The image did not arrive, and its reason holds `cause`.
    #[track_caller]
    pub(crate) fn assert_not_pulled(&self, node: &str, image: &str, cause: &str) {
        let image = self.image(node, image);
        assert!(
            image["status"] == "False" && image["reason"].to_string().contains(cause),
            "{:#}",
            self.0
        );
    }
}

fn entry<'a>(list: &'a Value, key: &str, value: &str) -> &'a Value {
    let found = list.as_array().into_iter().flatten().find(|entry| entry[key] == value);
    found.unwrap_or_else(|| panic!("{value} is not in {list:#}"))
}
