//! Upgrades as an operator runs them: the chart, its permissions, and the controller on a node.

use anyhow::{Context, Result};
use nodeward_testkit::{Tool, output};
use nodeward_tests::{Installation, UpgradeJob};
use serde_json::{Value, json};
use tokio::process::Command;

use crate::host::{self, Workload};
use crate::{NEW, OLD, REFUSED, ROLLED_BACK, UNDRAINED, UPGRADED, payload};

const NODES: [&str; 2] = ["node-1", "node-2"];

#[tokio::test]
async fn two_kubelets_are_upgraded_and_then_drained() -> Result<()> {
    let values = json!({
        "nodeSelector": {"kubernetes.io/hostname": "node-1"},
        "taskPods": {"imagePullSecrets": ["payloads"]},
    });
    let site = Installation::start("upgrade-by-helm", 2, &values).await?;
    let [first, second] = [0, 1].map(|index| &site.nodes()[index]);
    let workloads =
        tokio::try_join!(Workload::start(&site, first), Workload::start(&site, second))?;
    let (user, password) = site.private_registries()[0].credentials().context("it is private")?;
    let config = json!({"auths": {site.private_registries()[0].host(): {"username": user, "password": password}}});
    site.apply(&json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": "payloads", "namespace": "nodeward"},
        "type": "kubernetes.io/dockerconfigjson",
        "stringData": {".dockerconfigjson": config.to_string()},
    }))
    .await?;

    // One after the other, since the newer of two open jobs takes the nodes that both name.
    unfit_payloads_fail_the_check(&site).await?;
    a_bad_version_touches_one_node(&site).await?;
    a_private_payload_is_installed_by_its_digest(&site).await?;
    workloads.0.assert_undisturbed().await?;
    workloads.1.assert_undisturbed().await?;
    a_drain_respects_a_budget_and_a_cordon(&site, &workloads.0).await
}

async fn unfit_payloads_fail_the_check(site: &Installation) -> Result<()> {
    let node = &site.nodes()[0];
    let agent = async || host::main_pid(node, "kubelet").await;
    let before = agent().await?;
    let mut foreign = payload::exiting()?;
    // The ELF header's machine, here s390.
    foreign[18] = 0x16;
    let image = payload::push(site.registry(), "foreign", foreign).await?;
    let digests = json!({"amd64": format!("sha256:{}", "0".repeat(64)), "arm64": format!("sha256:{}", "0".repeat(64))});
    for (name, digests, cause) in
        [("foreign", Value::Null, "cannot run on this machine"), ("forged", digests, "not found")]
    {
        let spec = json!({"version": NEW, "image": image, "imageDigestGatter": digests, "nodeNames": [node.name()]});
        let job = UpgradeJob::create(site, name, &[], spec).await?;
        job.fails().await?;
        job.node(node.name()).await?.assert(REFUSED, &["nothing was changed", cause]);
        host::is_left_at(&job, node, OLD).await?;
    }
    assert_eq!((agent().await?, host::installs(node)?), (before, 0));
    Ok(())
}

/// The controller's node is named first, and is spared because it goes last.
async fn a_bad_version_touches_one_node(site: &Installation) -> Result<()> {
    let image = payload::push(site.registry(), "exiting", payload::exiting()?).await?;
    let spec = json!({"version": NEW, "image": image, "nodeNames": NODES, "concurrency": 1, "failureTolerate": "0"});
    let job = UpgradeJob::create(site, "exiting", &[UNDRAINED], spec).await?;
    job.fails().await?;
    job.node("node-2").await?.assert(ROLLED_BACK, &["step health", "the stand-in gives up"]);
    job.node("node-1").await?.assert("Pending", &[]);
    host::is_left_at(&job, &site.nodes()[1], OLD).await?;
    assert!(!site.nodes()[0].images().await?.concat().contains("exiting"));
    Ok(())
}

async fn a_private_payload_is_installed_by_its_digest(site: &Installation) -> Result<()> {
    let registry = &site.private_registries()[0];
    let digest = registry
        .push(&format!("kubelet:{NEW}"), &payload::image(payload::real(Tool::Kubelet).await?))
        .await?;
    let image = payload::push(registry, "kubelet", payload::exiting()?).await?;
    let spec = json!({"version": NEW, "image": image, "imageDigestGatter": {"value": digest}, "nodeNames": NODES});
    UpgradeJob::define_no_canary(site).await?;
    let job = UpgradeJob::create(site, "good", &[UNDRAINED, UpgradeJob::NO_CANARY], spec).await?;

    job.says("node-2", "settling").await?;
    job.node("node-1").await?.assert("Pending", &[]);
    assert_eq!(host::installs(&site.nodes()[0])?, 0);
    job.succeeds().await?;
    for node in site.nodes() {
        job.node(node.name()).await?.assert(UPGRADED, &[]);
        host::is_left_at(&job, node, NEW).await?;
    }
    let mut kubectl = Command::new(Tool::Kubectl.path().await?);
    kubectl.env_clear().env("HOME", site.logs()).arg("--kubeconfig").arg(site.kubeconfig());
    let table = output(kubectl.args(["get", "nodes", "--no-headers"])).await?;
    let upgraded = table.lines().filter(|line| line.contains(" Ready ") && line.ends_with(NEW));
    assert_eq!(upgraded.count(), 2, "{table}");
    Ok(())
}

async fn a_drain_respects_a_budget_and_a_cordon(
    site: &Installation,
    guarded: &Workload<'_>,
) -> Result<()> {
    let [first, second] = [0, 1].map(|index| &site.nodes()[index]);
    let controllers =
        async || anyhow::Ok(json!(site.controller_pods().await?)[0]["metadata"]["uid"].take());
    let controller = controllers().await?;
    second.object().patch(&json!({"spec": {"unschedulable": true}})).await?;
    let spec = json!({"minAvailable": 1, "selector": {"matchLabels": {"app": guarded.pod.name()}}});
    let budget = json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "keep"}, "spec": spec});
    let budget = site.apply(&budget).await?;
    let policy = json!({"apiVersion": "nodeward.dev/v1alpha1", "kind": "RolloutPolicy", "metadata": {"name": "drain"}, "spec": {"soak": "0s", "drain": {"force": true}}});
    site.apply(&policy).await?;
    site.apply(&host::profile("quick", "2s", "15m")).await?;
    site.registry()
        .push(&format!("older:{OLD}"), &payload::image(payload::real(Tool::OldKubelet).await?))
        .await?;

    let spec = json!({"version": OLD, "image": site.registry().reference("older"), "nodeNames": NODES, "concurrency": 2});
    let annotations = [("policy", "drain"), ("profile", "quick"), ("allow-downgrade", "true")];
    let job = UpgradeJob::create(site, "drained", &annotations, spec).await?;
    job.says(
        "node-1",
        "the PodDisruptionBudget default/keep does not let the Pod default/work-node-1 go",
    )
    .await?;
    assert_eq!(first.object().get().await?["spec"]["unschedulable"], true);
    guarded.assert_undisturbed().await?;

    budget.delete().await?;
    job.succeeds().await?;
    assert!(host::is_left_at(&job, first, OLD).await?["spec"]["unschedulable"].is_null());
    assert_eq!(host::is_left_at(&job, second, OLD).await?["spec"]["unschedulable"], true);
    assert_eq!(site.list("v1", "Pod", "app").await?, [] as [Value; 0]);
    assert_eq!(controllers().await?, controller);
    Ok(())
}
