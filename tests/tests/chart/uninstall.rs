//! `helm uninstall` in the middle of jobs. The test stands in for the Deployment and Job controllers.

use anyhow::{Result, ensure};
use nodeward_testkit::{Behavior, ControlPlane, Fleet, NodeSpec, eventually, fleet::Runner};
use nodeward_tests::{UpgradeJob, chart};
use serde_json::{Value, json};

use crate::permissions::{install_and_launch, run_pod_of};

const JOBS: &str = "operations.kubeedge.io/v1alpha2";

#[tokio::test]
async fn an_uninstall_finishes_swaps_and_leaves_nothing_behind() -> Result<()> {
    if !chart::has_helm().await? {
        return Ok(());
    }
    let cluster = ControlPlane::start().await?;
    let fleet = Fleet::start(&cluster);
    let runner = Runner::install(&fleet);
    fleet.add(["swapping", "draining", "queued"].map(NodeSpec::new)).await?;
    fleet.add([NodeSpec::new("silent").behavior(Behavior::Silent)]).await?;
    let mut controller = install_and_launch(&cluster).await?;

    runner.set_frozen(true);
    cluster.apply_yaml(include_str!("unfinished.yaml")).await?;
    let upgrade =
        UpgradeJob::track(&cluster, cluster.object(JOBS, "NodeUpgradeJob", "upgrade")).await?;
    upgrade.says("swapping", "settling").await?;
    upgrade.says("draining", "PodDisruptionBudget").await?;
    let draining = cluster.object("v1", "Node", "draining");
    assert_eq!(draining.get().await?["spec"]["unschedulable"], true);
    eventually("the logins are copied", async || {
        let copies = cluster.list("v1", "Secret", "nodeward.dev/job-uid").await?;
        ensure!(copies.len() == 3, "there are {}", copies.len());
        Ok(())
    })
    .await?;

    let hook = async {
        let job = cluster.object("batch/v1", "Job", "nodeward/nodeward-uninstall");
        let mut hook = run_pod_of(&cluster, &job.wait_until("it exists", |_| true).await?).await?;
        upgrade.tells("paused").await?;
        draining.wait_until("it is uncordoned", |it| it["spec"]["unschedulable"].is_null()).await?;
        runner.set_frozen(false);
        let deployment = cluster.object("apps/v1", "Deployment", "nodeward/nodeward");
        deployment.wait_until("it is stopped", |it| it["spec"]["replicas"] == 0).await?;
        controller.terminate().await?;
        cluster.object("v1", "Pod", "nodeward/controller").delete_now().await?;
        ensure!(hook.wait().await?.success(), "{}", hook.log());
        let now = format!("{:.0}", jiff::Timestamp::now());
        let conditions =
            ["SuccessCriteriaMet", "Complete"].map(|kind| json!({"type": kind, "status": "True"}));
        job.patch_status(&json!({"status": {"conditions": conditions, "succeeded": 1, "startTime": now, "completionTime": now}})).await
    };
    tokio::try_join!(chart::uninstall(cluster.kubeconfig()), hook)?;

    assert_eq!(runner.installs().len(), 1);
    for (node, version) in [("swapping", "v1.34.1"), ("draining", "v1.33.4"), ("queued", "v1.33.4")]
    {
        let node = upgrade.leaves(node, version).await?;
        assert!(
            node["spec"]["unschedulable"].is_null() && node["metadata"]["annotations"].is_null()
        );
    }
    assert_eq!(cluster.list("v1", "Secret", "nodeward.dev/job-uid").await?, [] as [Value; 0]);
    // The silent node has yet to confirm the deletion of its Pod.
    for pod in cluster.list("v1", "Pod", "nodeward.dev/job-uid").await? {
        assert!(pod["metadata"]["deletionTimestamp"].is_string(), "{pod}");
    }
    let prepull = cluster.object(JOBS, "ImagePrePullJob", "pull").get().await?;
    assert_eq!(prepull["metadata"]["annotations"]["nodeward.dev/paused"], "true");
    Ok(())
}

#[tokio::test]
async fn plain_manifests_have_no_hook_since_kubectl_would_run_it() -> Result<()> {
    if chart::has_helm().await? {
        let manifests = json!(chart::render(&crate::with_image(&json!({}))).await?).to_string();
        assert!(manifests.contains("Deployment") && !manifests.contains("--uninstall"));
    }
    Ok(())
}
