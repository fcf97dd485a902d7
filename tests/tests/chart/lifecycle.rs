//! Installing, changing and uninstalling a release.

use anyhow::Result;
use nodeward_testkit::{ControlPlane, upstream_dir};
use nodeward_tests::{Launcher, chart};
use serde_json::{Value, json};

use crate::with_image;

async fn crds(cluster: &ControlPlane) -> Result<Vec<Value>> {
    cluster.list("apiextensions.k8s.io/v1", "CustomResourceDefinition", "").await
}

async fn kinds(cluster: &ControlPlane) -> Result<Value> {
    Ok(crds(cluster).await?.iter().map(|crd| crd["spec"]["names"]["kind"].clone()).collect())
}

#[tokio::test]
async fn crds_and_their_objects_outlive_the_release() -> Result<()> {
    if !chart::has_helm().await? {
        return Ok(());
    }
    let cluster = ControlPlane::start().await?;
    let install = async |values| chart::install(cluster.kubeconfig(), &with_image(&values)).await;
    install(json!({})).await?;
    assert_eq!(
        kinds(&cluster).await?,
        json!([
            "HostRelease",
            "ImageSet",
            "NodeRollout",
            "NodeRolloutSlice",
            "RolloutAction",
            "RolloutPolicy",
            "UpgradeProfile"
        ])
    );

    install(json!({"platform": "kubernetes", "leaderElection": false})).await?;
    let all = json!([
        "ConfigUpdateJob",
        "HostRelease",
        "ImagePrePullJob",
        "ImageSet",
        "NodeRollout",
        "NodeRolloutSlice",
        "NodeUpgradeJob",
        "RolloutAction",
        "RolloutPolicy",
        "UpgradeProfile"
    ]);
    assert_eq!(kinds(&cluster).await?, all);
    let policy = json!({
        "apiVersion": "nodeward.dev/v1alpha1", "kind": "RolloutPolicy",
        "metadata": {"name": "canary"}, "spec": {"waves": [1]},
    });
    let policy = cluster.apply(&policy).await?;

    install(json!({"controllers": {"upgrade": {"enabled": false}}})).await?;
    chart::uninstall_without_hook(cluster.kubeconfig()).await?;
    let deployment = format!("{}/nodeward", Launcher::NAMESPACE);
    cluster.object("apps/v1", "Deployment", &deployment).wait_until_gone().await?;
    cluster
        .object("rbac.authorization.k8s.io/v1", "ClusterRole", "nodeward")
        .wait_until_gone()
        .await?;
    assert_eq!(kinds(&cluster).await?, all);

    install(json!({"platform": "kubernetes"})).await?;
    assert_eq!(policy.get().await?["spec"]["waves"], json!([1]));
    Ok(())
}

#[tokio::test]
async fn kubeedges_crds_are_never_overwritten() -> Result<()> {
    let (Some(upstream), true) = (upstream_dir(), chart::has_helm().await?) else {
        return Ok(());
    };
    let cluster = ControlPlane::start().await?;
    cluster.apply_path(upstream.join("kubeedge/crds/head-16cd8548")).await?;
    let before = crds(&cluster).await?;

    let wrong = with_image(&json!({"platform": "kubernetes"}));
    let error = chart::install(cluster.kubeconfig(), &wrong).await.unwrap_err();
    assert!(error.to_string().contains("operations.kubeedge.io"), "{error}");
    chart::install(cluster.kubeconfig(), &with_image(&json!({}))).await?;
    chart::uninstall_without_hook(cluster.kubeconfig()).await?;

    let after = crds(&cluster).await?;
    assert!(before.iter().all(|crd| after.contains(crd)));
    Ok(())
}
