//! Pre-pull on real nodes, with the controller installed by Helm and running as a Pod.
#![cfg(target_os = "linux")]

mod disks;
mod downloads;
mod helm_upgrade;
mod holds;
mod job;
mod logins;
mod pulls;
mod troubled_node;

use anyhow::Result;
use nodeward_testkit::{
    Image, Object,
    real::{RealNode, Registry},
};
use nodeward_tests::{Installation, Launcher};
use serde_json::{Value, json};

const MEGABYTE: u64 = 1_000_000;

/// The controller stays on `node-1`, and may copy Secrets from `default`.
fn values() -> Value {
    json!({
        "nodeSelector": {"kubernetes.io/hostname": "node-1"},
        "controllers": {"prepull": {"secretNamespaces": ["default"]}},
    })
}

fn values_with_socket() -> Value {
    let mut values = values();
    values["runtimeSocket"] = json!("auto");
    values
}

/// So many bytes that no other file has.
fn unique_bytes(length: u64) -> Vec<u8> {
    let mut bytes =
        rand::random::<[u8; 32]>().repeat(usize::try_from(length / 32 + 1).expect("it fits"));
    bytes.truncate(usize::try_from(length).expect("it fits"));
    bytes
}

/// Enforces the strictest level of Pod Security on the controller's Pods and its task Pods.
async fn restrict(cluster: &Installation) -> Result<()> {
    let restricted =
        json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}});
    cluster.object("v1", "Namespace", Launcher::NAMESPACE).patch(&restricted).await.map(drop)
}

/// Takes the node's CNI plugin away, so that no sandbox starts, or puts it back.
async fn set_pod_network(node: &RealNode, works: bool) -> Result<()> {
    let (plugin, aside) = ("/usr/lib/cni/bridge", "/usr/lib/cni/aside");
    let (from, to) = if works { (aside, plugin) } else { (plugin, aside) };
    node.run(&["mv", from, to]).await.map(drop)
}

/// Pushes an image that holds nothing but its own name, and returns its reference.
async fn push_scratch(registry: &Registry, name: &str) -> Result<String> {
    registry.push(name, &Image::new().file("/name", name, 0o644)).await?;
    Ok(registry.reference(name))
}

/// Starts a workload on a node, from the image's own entrypoint.
async fn run_workload(
    cluster: &Installation,
    node: &str,
    name: &str,
    image: &str,
) -> Result<Object> {
    let pod = cluster
        .apply(&json!({
            "apiVersion": "v1", "kind": "Pod", "metadata": {"name": name},
            "spec": {"nodeName": node, "terminationGracePeriodSeconds": 1, "containers": [{"name": "app", "image": image}]},
        }))
        .await?;
    pod.wait_until("it runs", |pod| pod["status"]["phase"] == "Running").await?;
    Ok(pod)
}

/// Makes a pull Secret in `default`, and returns what a job's `imageSecrets` calls it.
async fn pull_secret(cluster: &Installation, name: &str, content: &Value) -> Result<String> {
    pull_secret_in(cluster, "default", name, content).await
}

async fn pull_secret_in(
    cluster: &Installation,
    namespace: &str,
    name: &str,
    content: &Value,
) -> Result<String> {
    cluster
        .apply(&json!({
            "apiVersion": "v1", "kind": "Secret", "metadata": {"namespace": namespace, "name": name},
            "type": "kubernetes.io/dockerconfigjson",
            "stringData": {".dockerconfigjson": content.to_string()},
        }))
        .await?;
    Ok(format!("{namespace}/{name}"))
}

/// That account in KubeEdge's flat form.
fn flat_account(registry: &Registry) -> Value {
    let mut account = account(registry);
    account["server_address"] = json!(registry.host());
    account
}

/// The account that a private registry demands, as a Secret holds it.
fn account(registry: &Registry) -> Value {
    let (username, password) = registry.credentials().expect("the registry is private");
    json!({"username": username, "password": password})
}
