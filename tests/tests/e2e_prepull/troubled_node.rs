//! Whatever is wrong with a node, the job ends and says what it is, and other nodes go on.

use anyhow::{Result, ensure};
use nodeward_testkit::{eventually, real::RealNode};
use nodeward_tests::Installation;
use serde_json::{Value, json};

use crate::{
    flat_account,
    job::{self, Ended},
    pull_secret, push_scratch, run_workload, set_pod_network, values,
};

const TROUBLED: &str = "node-2";
/// For the faults that only a timeout ends.
const SHORT_TIMEOUT: u32 = 15;

#[tokio::test]
async fn each_fault_of_a_node_ends_in_a_reason() -> Result<()> {
    let cluster = Installation::start("troubled-node", 2, &values()).await?;
    let node = &cluster.nodes()[1];
    the_disk_check_measures_the_nodes_disk(&cluster, node).await?;
    a_pull_that_hangs_has_no_verdict(&cluster).await?;
    a_deleted_job_leaves_nothing_behind(&cluster, node).await?;
    a_sandbox_fails_until_task_pods_use_the_hosts_network(&cluster, node).await?;
    a_full_node_is_named_and_the_others_go_on(&cluster, node).await?;
    disk_pressure_stops_all_but_critical_pods(&cluster, node).await?;
    job::wait_until_tidy(&cluster).await
}

/// Pulls a new image, on the troubled node unless `more` says otherwise.
async fn pull(cluster: &Installation, name: &str, more: Value) -> Result<Ended> {
    let image = push_scratch(cluster.registry(), &format!("{name}:1")).await?;
    let mut template = json!({"nodeNames": [TROUBLED], "images": [image]});
    json_patch::merge(&mut template, &more);
    job::run(cluster, name, template).await
}

async fn the_disk_check_measures_the_nodes_disk(
    cluster: &Installation,
    node: &RealNode,
) -> Result<()> {
    let (pods, filler) = ("/var/lib/kubelet/pods", "/var/lib/kubelet/pods/filler");
    node.run(&["mount", "--types=tmpfs", "--options=size=20M", "disk", pods]).await?;
    node.run(&["fallocate", "--length=18M", filler]).await?;
    let check = json!({"checkItems": ["disk"]});
    pull(cluster, "no-room", check.clone()).await?.assert_failed(
        TROUBLED,
        "Failure",
        "disk usage is 9",
    );
    assert!(!node.images().await?.contains(&cluster.registry().reference("no-room:1")));

    node.run(&["rm", filler]).await?;
    pull(cluster, "room", check).await?.assert_succeeded(TROUBLED);
    Ok(())
}

async fn a_pull_that_hangs_has_no_verdict(cluster: &Installation) -> Result<()> {
    let registry = &cluster.private_registries()[0];
    let image = registry.reference("hangs:1");
    registry.freeze()?;
    let template =
        json!({"nodeNames": [TROUBLED], "images": [image], "timeoutSeconds": SHORT_TIMEOUT});
    let job = job::run(cluster, "hangs", template).await?;
    job.assert_failed(TROUBLED, "Unknown", "timeoutSeconds");
    job.assert_not_pulled(TROUBLED, &image, "no verdict");
    registry.thaw()?;
    job::wait_until_tidy(cluster).await
}

async fn a_deleted_job_leaves_nothing_behind(
    cluster: &Installation,
    node: &RealNode,
) -> Result<()> {
    let registry = &cluster.private_registries()[0];
    let secret = pull_secret(cluster, "flat", &flat_account(registry)).await?;
    set_pod_network(node, false).await?;
    let template = json!({"nodeNames": [TROUBLED], "images": [registry.reference("app:1")], "imageSecrets": secret});
    let job = job::start(cluster, "deleted", template).await?;
    eventually("the job has a Pod and a copy of its Secret", async || {
        ensure!(job::belongings(cluster).await?.len() == 2);
        Ok(())
    })
    .await?;
    job.delete().await?;
    eventually("only a Pod that is being deleted is left", async || {
        let left = job::belongings(cluster).await?;
        ensure!(left.iter().all(|object| object["metadata"]["deletionTimestamp"].is_string()));
        Ok(())
    })
    .await?;
    // The kubelet needs the plugin to take the sandbox down, too.
    set_pod_network(node, true).await?;
    job::wait_until_tidy(cluster).await
}

async fn a_sandbox_fails_until_task_pods_use_the_hosts_network(
    cluster: &Installation,
    node: &RealNode,
) -> Result<()> {
    set_pod_network(node, false).await?;
    let job = pull(cluster, "no-network", json!({"timeoutSeconds": SHORT_TIMEOUT})).await?;
    job.assert_failed(TROUBLED, "Unknown", "network plugin");

    let mut values = values();
    values["taskPods"] = json!({"hostNetwork": true});
    cluster.upgrade(&values).await?;
    pull(cluster, "host-network", json!({})).await?.assert_succeeded(TROUBLED);
    set_pod_network(node, true).await?;
    job::wait_until_tidy(cluster).await
}

async fn a_full_node_is_named_and_the_others_go_on(
    cluster: &Installation,
    node: &RealNode,
) -> Result<()> {
    node.configure_kubelet(&json!({"maxPods": 1})).await?;
    let workload =
        run_workload(cluster, TROUBLED, "the-last-place", &cluster.registry().reference("pause:1"))
            .await?;
    let both = json!({"nodeNames": [TROUBLED, "node-1"], "failureTolerate": "0.5", "timeoutSeconds": SHORT_TIMEOUT});
    let job = pull(cluster, "full", both).await?;
    job.assert_failed(TROUBLED, "Failure", "OutOfpods");
    job.assert_succeeded("node-1");
    assert_eq!(workload.get().await?["status"]["phase"], "Running");
    workload.delete().await?;
    workload.wait_until_gone().await
}

async fn disk_pressure_stops_all_but_critical_pods(
    cluster: &Installation,
    node: &RealNode,
) -> Result<()> {
    node.configure_kubelet(&json!({"evictionHard": {"nodefs.available": "99.9%"}})).await?;
    let is_tainted = |node: &Value| node["spec"]["taints"].to_string().contains("disk-pressure");
    node.object().wait_until("it is short of disk", is_tainted).await?;
    let job = pull(cluster, "pressure", json!({"timeoutSeconds": SHORT_TIMEOUT})).await?;
    job.assert_failed(TROUBLED, "Failure", "DiskPressure");

    let mut values = values();
    values["taskPods"] = json!({"priorityClassName": "system-node-critical"});
    cluster.upgrade(&values).await?;
    pull(cluster, "critical", json!({})).await?.assert_succeeded(TROUBLED);
    Ok(())
}
