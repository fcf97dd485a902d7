//! The rollouts that the demo leaves open: each waits for a person or for a shop to come back.

use anyhow::{Context, Result, ensure};
use nodeward_testkit::{Behavior, Cluster, Fleet, Object, eventually};
use serde_json::{Value, json};

use super::fleet::{self, DARK_SHOP, VETOED};
use super::json::{API, items, text};

const VETO: &str = "stocktaking until Monday";

/// Returns the name of the canary that failed.
pub(super) async fn tell(cluster: &Cluster, fleet: &Fleet) -> Result<String> {
    for node in fleet::nodes_of(DARK_SHOP) {
        fleet.set(&node, Behavior::Offline).await?;
    }
    let veto = json!({"metadata": {"annotations": {"nodeward.dev/not-now": VETO}}});
    cluster.object("v1", "Node", VETOED).patch(&veto).await?;
    cluster.apply_yaml(include_str!("shops.yaml")).await?;

    dark_shop(cluster).await?;
    let canary = failed_canary(cluster).await?;
    waiting_wave(cluster).await?;
    Ok(canary)
}

async fn dark_shop(cluster: &Cluster) -> Result<()> {
    let nodes = cluster.list("v1", "Node", &format!("example.org/site={DARK_SHOP}")).await?;
    let is_ready = |node| true_condition(node).is_some_and(|it| it["type"] == "Ready");
    ensure!(!nodes.is_empty() && !nodes.iter().any(is_ready), "{DARK_SHOP} is not dark");
    let set = cluster.object(API, "ImageSet", "spring-menu");
    let waits = |status: &Value| {
        status["counts"]["offline"] == 1 && status["counts"]["current"] == fleet::SHOPS.len() - 1
    };
    let set = until(&set, "Progressing", waits).await?;
    println!("\nprepull: the {} nodes of the shop {DARK_SHOP} are offline", nodes.len());
    println!("  ImageSet spring-menu waits for its kiosk: {}", text(&set["status"]["message"]));
    Ok(())
}

async fn failed_canary(cluster: &Cluster) -> Result<String> {
    let release = cluster.object(API, "HostRelease", "kiosks");
    let has_one_failure =
        |status: &Value| status["counts"]["failed"] == 1 && status["counts"]["current"] == 0;
    let release = until(&release, "NodesFailed", has_one_failure).await?;
    let canary = node_that_says(cluster, &release, "RolledBack").await?;
    let node = cluster.object("v1", "Node", &canary).get().await?;
    let version = text(&node["status"]["nodeInfo"]["kubeletVersion"]);
    ensure!(version == fleet::AGENT, "{canary} runs {version}");
    println!("\nupgrade: HostRelease kiosks is paused, since its canary {canary} rolled back");
    println!("  {}", text(&release["status"]["message"]).replace('\n', "\n    "));
    Ok(canary)
}

async fn waiting_wave(cluster: &Cluster) -> Result<()> {
    let tills = cluster.object(API, "HostRelease", "tills");
    let release = until(&tills, "AwaitingApproval", |it| it["counts"]["current"] == 1).await?;
    let approval = json!({
        "apiVersion": API,
        "kind": "RolloutAction",
        "metadata": {"name": "tills-wave-2"},
        "spec": {
            "action": "Approve",
            "wave": 2,
            "by": "ana@example.org",
            "reason": "the first till is trading as usual",
            "rollout": record(&release),
            "target": {"kind": "HostRelease", "name": "tills", "uid": release["metadata"]["uid"]},
        },
    });
    cluster.apply(&approval).await?;
    let is_further = |status: &Value| status["counts"]["current"].as_u64() > Some(1);
    let release = until(&tills, "AwaitingApproval", is_further).await?;
    println!("\nupgrade: HostRelease tills had its second wave approved, and its third waits");
    println!("  {}", text(&release["status"]["message"]));
    let vetoed = node_that_says(cluster, &release, VETO).await?;
    ensure!(vetoed == VETOED, "{vetoed} has the veto of {VETOED}");
    println!("  It leaves {vetoed} alone, which has a veto: {VETO}.");
    Ok(())
}

/// Waits until a release or a set is in the state `reason`, with a status that meets `condition`.
async fn until(object: &Object, reason: &str, condition: impl Fn(&Value) -> bool) -> Result<Value> {
    let is_met = |it: &Value| {
        true_condition(it).is_some_and(|it| it["reason"] == reason) && condition(&it["status"])
    };
    object.wait_until(&format!("it is {reason}"), is_met).await
}

fn true_condition(object: &Value) -> Option<&Value> {
    items(&object["status"]["conditions"]).iter().find(|it| it["status"] == "True")
}

fn record(release: &Value) -> &str {
    text(&release["status"]["revision"]["record"]["name"])
}

/// Waits until the record of a release has `words` in the entry of a node, and names that node.
async fn node_that_says(cluster: &Cluster, release: &Value, words: &str) -> Result<String> {
    let selector = format!("nodeward.dev/rollout={}", record(release));
    eventually(&format!("{} says {words:?} of a node", record(release)), async || {
        let slices = cluster.list(API, "NodeRolloutSlice", &selector).await?;
        let mut entries = slices.iter().flat_map(|slice| items(&slice["spec"]["nodes"]));
        let entry = entries.find(|entry| entry.to_string().contains(words));
        Ok(text(&entry.with_context(|| format!("it has {}", json!(slices)))?["name"]).to_owned())
    })
    .await
}
