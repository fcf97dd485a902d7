//! The controller dies, or a Pod or the job is deleted, at each stage.

use anyhow::{Result, ensure};
use nodeward_testkit::real::RealNode;
use nodeward_testkit::{Tool, eventually};
use nodeward_tests::UpgradeJob;
use serde_json::{Value, json};

use crate::host::{self, Gate, Workload};
use crate::site::Site;
use crate::{NEW, OLD, ROLLED_BACK, UPGRADED, payload};

#[tokio::test]
#[ignore = "only in a full run"]
async fn an_interrupted_upgrade_installs_once() -> Result<()> {
    let site = Site::start("upgrade-interruptions", 2).await?;
    let [first, second] = [0, 1].map(|index| &site.nodes()[index]);
    let workloads =
        tokio::try_join!(Workload::start(&site, first), Workload::start(&site, second))?;
    let good = payload::push(site.registry(), "good", payload::real(Tool::Kubelet).await?).await?;
    let bad = payload::push(site.registry(), "bad", payload::exiting()?).await?;

    tokio::try_join!(
        a_deleted_job_leaves_the_node_whole(&site, first, &bad),
        a_rollback_outlives_its_pod(&site, second, &bad),
    )?;
    // The second node also waits, now and then, for a controller that is dead.
    tokio::try_join!(
        the_controller_is_killed_at_each_stage(&site, first, &good),
        the_pod_is_deleted_at_each_stage(&site, second, &good),
    )?;
    workloads.0.assert_undisturbed().await?;
    workloads.1.assert_undisturbed().await
}

async fn a_deleted_job_leaves_the_node_whole(
    site: &Site,
    node: &RealNode,
    image: &str,
) -> Result<()> {
    Gate::APPLY.close(node)?;
    let job = site.job("deleted", node, image, "quick").await?;
    job.pod("apply", "Running").await?;
    job.delete().await?;
    Gate::APPLY.open(node)?;
    node.object().wait_for_event("UpgradeRolledBack").await?;
    host::is_left_at(&job, node, OLD).await.map(drop)
}

async fn a_rollback_outlives_its_pod(site: &Site, node: &RealNode, image: &str) -> Result<()> {
    Gate::SWAPPED.close(node)?;
    let job = site.job("orphaned", node, image, "quick").await?;
    Gate::SWAPPED.reached(node).await?;
    remove_pods(site, &job).await?;
    Gate::SWAPPED.open(node)?;
    job.fails().await?;
    job.node(node.name()).await?.assert(ROLLED_BACK, &["the new agent exited"]);
    assert_eq!(host::installs(node)?, 1);
    host::is_left_at(&job, node, OLD).await.map(drop)
}

async fn remove_pods(site: &Site, job: &UpgradeJob) -> Result<()> {
    for pod in job.pods().await? {
        let name = format!("nodeward/{}", pod["metadata"]["name"].as_str().unwrap_or_default());
        site.object("v1", "Pod", &name).delete_now().await?;
    }
    Ok(())
}

async fn held_at_each_stage(site: &Site, node: &RealNode, image: &str) -> Result<UpgradeJob> {
    [Gate::CHECK, Gate::APPLY, Gate::SETTLE].into_iter().try_for_each(|gate| gate.close(node))?;
    site.job(node.name(), node, image, "quick").await
}

async fn is_upgraded_once(job: &UpgradeJob, node: &RealNode) -> Result<()> {
    job.succeeds().await?;
    job.node(node.name()).await?.assert(UPGRADED, &[]);
    host::is_left_at(job, node, NEW).await?;
    assert_eq!(host::installs(node)?, 2, "once for the bad agent, and once for the good");
    Ok(())
}

/// Each stage's work ends while there is no controller to see it.
async fn the_controller_is_killed_at_each_stage(
    site: &Site,
    node: &RealNode,
    image: &str,
) -> Result<()> {
    let job = held_at_each_stage(site, node, image).await?;
    Gate::CHECK.reached(node).await?;
    site.kill_controller();
    Gate::CHECK.open(node)?;
    job.pod("check", "Succeeded").await?;
    site.start_controller()?;

    Gate::APPLY.reached(node).await?;
    site.kill_controller();
    Gate::APPLY.open(node)?;
    let is_new = |node: &Value| node["status"]["nodeInfo"]["kubeletVersion"] == NEW;
    node.object().wait_until("it shows the new version", is_new).await?;
    site.start_controller()?;

    job.pod("settle", "Running").await?;
    site.kill_controller();
    Gate::SETTLE.open(node)?;
    job.pod("settle", "Succeeded").await?;
    site.start_controller()?;
    is_upgraded_once(&job, node).await
}

async fn the_pod_is_deleted_at_each_stage(site: &Site, node: &RealNode, image: &str) -> Result<()> {
    let job = held_at_each_stage(site, node, image).await?;
    Gate::CHECK.reached(node).await?;
    remove_pods(site, &job).await?;
    Gate::CHECK.open(node)?;
    let mut deleted = Vec::new();
    for (stage, gate) in [("apply", Gate::APPLY), ("settle", Gate::SETTLE)] {
        let pod = job.pod(stage, "Running").await?;
        let running = pod.get().await?;
        pod.delete().await?;
        eventually(&format!("{pod} is gone or made anew"), async || {
            let now = pod.try_get().await?.unwrap_or_default();
            ensure!(now["metadata"]["uid"] != running["metadata"]["uid"], "it is still there");
            Ok(())
        })
        .await?;
        deleted.push(running);
        gate.open(node)?;
    }
    is_upgraded_once(&job, node).await?;
    late_pods_change_nothing(site, node, &deleted).await
}

/// As a node does that comes back with old Pods in its database.
async fn late_pods_change_nothing(site: &Site, node: &RealNode, pods: &[Value]) -> Result<()> {
    let agent = async || host::main_pid(node, "kubelet").await;
    let before = agent().await?;
    for (index, pod) in pods.iter().enumerate() {
        let metadata = json!({"name": format!("late-{index}"), "namespace": "nodeward"});
        let late = site.apply(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod["spec"]})).await?;
        let late =
            late.wait_until("it has ended", |pod| pod["status"]["phase"] == "Succeeded").await?;
        let report = &late["status"]["containerStatuses"][0]["state"]["terminated"]["message"];
        assert_eq!(report, r#"{"result":"committed"}"#);
    }
    assert_eq!((agent().await?, host::installs(node)?), (before, 2));
    Ok(())
}
