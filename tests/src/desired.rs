//! A `HostRelease` or an `ImageSet` under test.

use std::{ops::Deref, time::Duration};

use anyhow::{Context, Result, ensure};
use nodeward_testkit::{Cluster, Object, eventually_within};
use serde_json::{Value, json};

const API: &str = "nodeward.dev/v1alpha1";
/// Real nodes take minutes on a busy machine.
const PATIENCE: Duration = Duration::from_secs(300);

/// A handle to a `HostRelease` or an `ImageSet`. Dereferences to its [`Object`].
#[derive(Clone, Debug)]
pub struct DesiredState {
    cluster: Cluster,
    object: Object,
}

impl DesiredState {
    /// Creates one of this kind.
    pub async fn create(cluster: &Cluster, kind: &str, name: &str, spec: Value) -> Result<Self> {
        let manifest =
            json!({"apiVersion": API, "kind": kind, "metadata": {"name": name}, "spec": spec});
        cluster.apply(&manifest).await.map(|_| Self::track(cluster, kind, name))
    }

    /// A handle to one that exists.
    pub fn track(cluster: &Cluster, kind: &str, name: &str) -> Self {
        Self { cluster: cluster.clone(), object: cluster.object(API, kind, name) }
    }

    /// Lays these fields over its spec.
    pub async fn edit(&self, spec: Value) -> Result<()> {
        self.patch(&json!({"spec": spec})).await.map(drop)
    }

    /// Waits until a condition is true of the present spec and has `text` in its reason or message.
    /// Returns the status.
    pub async fn is(&self, condition: &str, text: &str) -> Result<Value> {
        let holds = |it: &Value| {
            it["type"] == condition && it["status"] == "True" && it.to_string().contains(text)
        };
        let has_it = |status: &Value| {
            status["conditions"].as_array().is_some_and(|all| all.iter().any(holds))
        };
        self.status_when(&format!("it is {condition} with {text:?}"), has_it).await
    }

    /// Waits until its message has `text`, and returns the status.
    pub async fn tells(&self, text: &str) -> Result<Value> {
        let does = |status: &Value| status["message"].as_str().is_some_and(|it| it.contains(text));
        self.status_when(&format!("it tells {text:?}"), does).await
    }

    /// Each status on the way must have counts that add up, and exactly one of kstatus' conditions.
    async fn status_when(&self, what: &str, condition: impl Fn(&Value) -> bool) -> Result<Value> {
        let is_met = |object: &Value| {
            let (status, counts) = (&object["status"], &object["status"]["counts"]);
            let parts = ["current", "updating", "pending", "offline", "failed"];
            let sum: Option<u64> = parts.iter().map(|part| counts[part].as_u64()).sum();
            assert_eq!(sum, counts["total"].as_u64(), "{status:#}");
            let true_ones = status["conditions"]
                .as_array()
                .map(|all| all.iter().take(3).filter(|it| it["status"] == "True").count());
            assert!(true_ones.is_none_or(|count| count == 1), "{status:#}");
            status["observedGeneration"] == object["metadata"]["generation"] && condition(status)
        };
        Ok(self.wait_within(PATIENCE, what, is_met).await?["status"].take())
    }

    /// Its records, the oldest first.
    pub async fn records(&self) -> Result<Vec<Value>> {
        let mut records = self.cluster.list(API, "NodeRollout", "").await?;
        records.retain(|it| {
            it["spec"]["owner"]["name"] == self.name() && it["spec"]["owner"]["kind"] == self.kind()
        });
        records.sort_by_key(|record| record["spec"]["revision"]["number"].as_u64());
        Ok(records)
    }

    /// Waits until the current record's entry of a node meets `condition`, and returns it.
    pub async fn entry_when(
        &self,
        node: &str,
        condition: impl Fn(&Value) -> bool,
    ) -> Result<Value> {
        eventually_within(
            PATIENCE,
            &format!("the entry of {node} in {} is as expected", self.object),
            async || {
                let name = self.get().await?["status"]["revision"]["record"]["name"].take();
                let own =
                    format!("nodeward.dev/rollout={}", name.as_str().context("it has no record")?);
                let slices = self.cluster.list(API, "NodeRolloutSlice", &own).await?;
                let mut entries =
                    slices.iter().filter_map(|it| it["spec"]["nodes"].as_array()).flatten();
                let entry = entries.find(|it| it["name"] == node).context("it has none")?;
                ensure!(condition(entry), "{entry:#}");
                Ok(entry.clone())
            },
        )
        .await
    }

    /// Waits until the entry of a node has `text` anywhere.
    pub async fn says(&self, node: &str, text: &str) -> Result<Value> {
        self.entry_when(node, |entry| entry.to_string().contains(text)).await
    }
}

impl Deref for DesiredState {
    type Target = Object;

    fn deref(&self) -> &Object {
        &self.object
    }
}
