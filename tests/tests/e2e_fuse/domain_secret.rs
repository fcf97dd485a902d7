//! The chart's kubeconfig Secret, with the manual's account. It leads to the same cluster, where the
//! chart's own account may then not read Domains.

use anyhow::{Context, Result};
use base64::{Engine, prelude::BASE64_STANDARD};
use nodeward_testkit::real::RealCluster;
use nodeward_tests::{Installation, Launcher, repository};
use serde_json::json;

pub(crate) async fn story(cluster: &Installation) -> Result<()> {
    cluster.apply_path(repository("examples/kuscia")).await?;
    let login = cluster.object("v1", "Secret", "kube-system/nodeward-domains");
    let login = login.wait_until("it has a token", |it| it["data"]["token"].is_string()).await?;
    let token = BASE64_STANDARD.decode(login["data"]["token"].as_str().context("no token")?)?;
    let server = format!("https://{}", RealCluster::HUB_ADDRESS);
    let kubeconfig = json!({
        "clusters": [{"name": "k", "cluster": {"server": server, "certificate-authority-data": login["data"]["ca.crt"]}}],
        "users": [{"name": "k", "user": {"token": String::from_utf8(token)?}}],
        "contexts": [{"name": "k", "context": {"cluster": "k", "user": "k"}}],
        "current-context": "k",
    });
    let secret = json!({
        "apiVersion": "v1", "kind": "Secret", "metadata": {"namespace": Launcher::NAMESPACE, "name": "kuscia"},
        "stringData": {"kubeconfig": kubeconfig.to_string()},
    });
    cluster.apply(&secret).await?;
    cluster
        .upgrade(&json!({"controllers": {"domainStatus": {"kubeconfigSecret": "kuscia"}}}))
        .await?;

    cluster.create_namespace("alice").await?;
    let domain = json!({"apiVersion": "kuscia.secretflow/v1alpha1", "kind": "Domain", "metadata": {"name": "alice"}, "spec": {}});
    let (domain, node) = (cluster.apply(&domain).await?, cluster.nodes()[0].object());
    let labels = json!({"kuscia.secretflow/namespace": "alice"});
    node.patch(&json!({"metadata": {"labels": labels}, "spec": {"unschedulable": true}})).await?;
    domain
        .wait_until("it lists the node", |it| it["status"]["nodeStatuses"][0]["status"] == "Ready")
        .await?;
    let event = domain.wait_for_event("NoUsableNode").await?;
    assert_eq!(event["message"], "no node takes work: node-1 (cordoned)");
    Ok(())
}
