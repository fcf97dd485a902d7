//! The objects that Fluid makes, and the way it writes their status.

use std::ops::Deref;

use anyhow::Result;
use nodeward_testkit::{Cluster, Object};
use serde_json::{Value, json};

pub(crate) const API: &str = "data.fluid.io/v1alpha1";
pub(crate) const KINDS: [&str; 8] = [
    "AlluxioRuntime",
    "CacheRuntime",
    "EFCRuntime",
    "GooseFSRuntime",
    "JindoRuntime",
    "JuiceFSRuntime",
    "ThinRuntime",
    "VineyardRuntime",
];

/// A runtime. Dereferences to its object.
pub(crate) struct Runtime {
    cluster: Cluster,
    object: Object,
    namespace: String,
    pub(crate) key: String,
}

impl Runtime {
    pub(crate) async fn thin(cluster: &Cluster, path: &str) -> Result<Self> {
        Self::create(cluster, "ThinRuntime", path, &json!({})).await
    }

    /// Creates the runtime `namespace/name`, with `extra` merged into its manifest.
    pub(crate) async fn create(
        cluster: &Cluster,
        kind: &str,
        path: &str,
        extra: &Value,
    ) -> Result<Self> {
        let (namespace, name) = path.split_once('/').unwrap_or(("default", path));
        cluster.create_namespace(namespace).await?;
        let spec = match kind {
            "ThinRuntime" => json!({"profileName": "nfs"}),
            "CacheRuntime" => json!({"runtimeClassName": "curvine"}),
            _ => json!({}),
        };
        let mut manifest = json!({"apiVersion": API, "kind": kind, "metadata": {"namespace": namespace, "name": name}, "spec": spec});
        json_patch::merge(&mut manifest, extra);
        Ok(Self::of(cluster, cluster.apply(&manifest).await?, namespace))
    }

    pub(crate) fn of(cluster: &Cluster, object: Object, namespace: &str) -> Self {
        Self {
            cluster: cluster.clone(),
            key: format!("fluid.io/f-{namespace}-{}", object.name()),
            namespace: namespace.to_owned(),
            object,
        }
    }

    pub(crate) fn daemon_set(&self) -> Object {
        let suffix = match self.kind() {
            "JindoRuntime" => "jindofs-fuse",
            "CacheRuntime" => "client",
            _ => "fuse",
        };
        let path = format!("{}/{}-{suffix}", self.namespace, self.name());
        self.cluster.object("apps/v1", "DaemonSet", &path)
    }

    /// Creates its fuse DaemonSet. `GooseFS`'s has no owner.
    pub(crate) async fn add_daemon_set(&self) -> Result<Object> {
        let owner = (self.kind() != "GooseFSRuntime").then_some(&self.object);
        daemon_set(&self.cluster, &self.namespace, self.daemon_set().name(), &self.key, owner).await
    }

    /// Creates its DaemonSet and writes its first status.
    pub(crate) async fn install(self) -> Result<Self> {
        self.add_daemon_set().await?;
        self.sync().await?;
        Ok(self)
    }

    /// One sync of current Fluid: the fuses count as ready whatever the DaemonSet says, other
    /// conditions stay, and a write names the version that it read. Returns whether it wrote.
    pub(crate) async fn sync(&self) -> Result<bool> {
        let (stored, set) = (self.get().await?, self.daemon_set().get().await?);
        let count = |field: &str| set["status"][field].as_u64().unwrap_or_default();
        let mut status = stored["status"].clone();
        let fields = if self.kind() == "CacheRuntime" {
            json!({"client": {"phase": "Ready", "readyReplicas": count("numberReady")}})
        } else {
            json!({
                "valueFile": "values", "masterPhase": "Ready", "workerPhase": "Ready", "fusePhase": "Ready",
                "masterNumberReady": 0, "desiredMasterNumberScheduled": 0, "currentMasterNumberScheduled": 0,
                "workerNumberReady": 0, "desiredWorkerNumberScheduled": 0, "currentWorkerNumberScheduled": 0,
                "fuseNumberReady": count("numberReady"),
                "desiredFuseNumberScheduled": count("desiredNumberScheduled"),
                "currentFuseNumberScheduled": count("currentNumberScheduled"),
            })
        };
        json_patch::merge(&mut status, &fields);
        let mut conditions = status["conditions"].as_array().cloned().unwrap_or_default();
        conditions.retain(|condition| condition["type"] != "FusesReady");
        conditions.insert(
            0,
            json!({"type": "FusesReady", "status": "True", "reason": "Fuses are ready"}),
        );
        status["conditions"] = conditions.into();
        if status == stored["status"] {
            return Ok(false);
        }
        let metadata = json!({"resourceVersion": stored["metadata"]["resourceVersion"]});
        self.patch_status(&json!({"metadata": metadata, "status": status})).await?;
        Ok(true)
    }

    /// Deletes it in Fluid's order.
    pub(crate) async fn tear_down(&self) -> Result<()> {
        self.daemon_set().delete().await?;
        self.delete().await
    }

    /// Waits until `FusesHealthy` has this reason and its message starts so, and returns the runtime.
    pub(crate) async fn wait_for_health(&self, reason: &str, message: &str) -> Result<Value> {
        self.wait_until(&format!("its fuses are {reason}: {message}"), |runtime| {
            let health = condition(runtime, "FusesHealthy");
            health["reason"] == reason && text(&health["message"]).starts_with(message)
        })
        .await
    }
}

impl Deref for Runtime {
    type Target = Object;

    fn deref(&self) -> &Object {
        &self.object
    }
}

pub(crate) async fn dataset(cluster: &Cluster, namespace: &str, name: &str) -> Result<Object> {
    cluster.create_namespace(namespace).await?;
    let manifest = json!({
        "apiVersion": API, "kind": "Dataset", "metadata": {"namespace": namespace, "name": name},
        "spec": {"mounts": [{"mountPoint": "local:///data", "name": "data"}]},
    });
    cluster.apply(&manifest).await
}

pub(crate) async fn owned_by(owner: &Object) -> Result<Value> {
    let uid = &owner.get().await?["metadata"]["uid"];
    Ok(json!([{"apiVersion": API, "kind": owner.kind(), "name": owner.name(), "uid": uid}]))
}

pub(crate) async fn daemon_set(
    cluster: &Cluster,
    namespace: &str,
    name: &str,
    key: &str,
    owner: Option<&Object>,
) -> Result<Object> {
    cluster.apply(&daemon_set_manifest(namespace, name, key, owner).await?).await
}

/// A reference dataset's copy of the physical runtime's DaemonSet, which selects no node.
pub(crate) async fn dormant_daemon_set(
    cluster: &Cluster,
    namespace: &str,
    key: &str,
    dataset: &Object,
) -> Result<Object> {
    let name = format!("{}-fuse", dataset.name());
    let mut manifest = daemon_set_manifest(namespace, &name, key, Some(dataset)).await?;
    manifest["spec"]["template"]["spec"]["nodeSelector"]["fluid.io/fuse-balloon"] = json!("true");
    cluster.apply(&manifest).await
}

async fn daemon_set_manifest(
    namespace: &str,
    name: &str,
    key: &str,
    owner: Option<&Object>,
) -> Result<Value> {
    let labels = json!({"fuse": format!("{:x}", rand::random::<u64>())});
    let mut manifest = json!({
        "apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"namespace": namespace, "name": name},
        "spec": {
            "selector": {"matchLabels": labels},
            "template": {
                "metadata": {"labels": labels},
                "spec": {"nodeSelector": {key: "true"}, "containers": [{"name": "fuse", "image": "fuse:1"}]},
            },
        },
    });
    if let Some(owner) = owner {
        manifest["metadata"]["ownerReferences"] = owned_by(owner).await?;
    }
    Ok(manifest)
}

pub(crate) async fn volume(cluster: &Cluster, name: &str, key: &str) -> Result<Object> {
    let csi = json!({"driver": "fuse.csi.fluid.io", "volumeHandle": name, "volumeAttributes": {"mount_pod_node_selector_key": key}});
    let manifest = json!({
        "apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name},
        "spec": {"accessModes": ["ReadOnlyMany"], "capacity": {"storage": "100Pi"}, "csi": csi},
    });
    cluster.apply(&manifest).await
}

pub(crate) fn condition<'a>(runtime: &'a Value, name: &str) -> &'a Value {
    let mut conditions = runtime["status"]["conditions"].as_array().into_iter().flatten();
    conditions.find(|condition| condition["type"] == name).unwrap_or(&Value::Null)
}

pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
