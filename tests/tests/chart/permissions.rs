//! The chart's RBAC is enough for the controllers' work, and stops where the manual says.

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::authorization::v1::SubjectAccessReview;
use kube::{Api, api::PostParams};
use nodeward_testkit::{
    Behavior, ControlPlane, Fleet, NodeSpec, Object, eventually, fleet::Runner,
};
use nodeward_tests::{Launcher, chart};
use serde_json::{Value, json};

use crate::{environment, metrics, with_image};

const ACCOUNT: &str = "system:serviceaccount:nodeward:nodeward";

/// Installs the chart, and checks the rights of the controller's account.
async fn check(cluster: &ControlPlane, values: &Value, claims: &[&str]) -> Result<()> {
    chart::install(cluster.kubeconfig(), &with_image(values)).await?;
    check_rights(cluster, ACCOUNT, claims).await.with_context(|| format!("with {values}"))
}

/// Checks lines such as `may create pods in nodeward` and `cannot patch nodes/status`.
pub(crate) async fn check_rights(
    cluster: &ControlPlane,
    user: &str,
    claims: &[&str],
) -> Result<()> {
    let reviews = Api::<SubjectAccessReview>::all(cluster.client());
    for claim in claims {
        let words: Vec<_> = claim.split(' ').collect();
        let (resource, subresource) = words[2].split_once('/').unwrap_or((words[2], ""));
        let (resource, group) = resource.split_once('.').unwrap_or((resource, ""));
        let review = serde_json::from_value(json!({"spec": {"user": user, "resourceAttributes": {
            "verb": words[1], "group": group, "resource": resource, "subresource": subresource,
            "namespace": words.get(4),
        }}}))?;
        // The authorizer reads roles from a cache.
        eventually(&format!("{user} {claim}"), async || {
            let status = reviews.create(&PostParams::default(), &review).await?.status;
            ensure!(status.is_some_and(|status| status.allowed) == (words[0] == "may"));
            Ok(())
        })
        .await?;
    }
    Ok(())
}

#[tokio::test]
async fn rights_follow_the_enabled_controllers_and_the_listed_namespaces() -> Result<()> {
    if !chart::has_helm().await? {
        return Ok(());
    }
    let cluster = ControlPlane::start().await?;
    cluster.create_namespace("shop").await?;
    let listed = json!({"image": {"pullSecrets": ["ours"]}, "controllers": {"prepull": {"secretNamespaces": ["shop"]}}});
    let claims = [
        "may create pods in nodeward",
        "may get secrets in shop",
        "may patch nodes/status",
        "may create leases.coordination.k8s.io in nodeward",
        "cannot create pods in default",
        "cannot delete pods in default",
        "cannot create pods/exec in nodeward",
        "cannot get secrets in default",
        "cannot get secrets in nodeward",
        "cannot patch deployments.apps/scale in nodeward",
        "cannot list secrets in shop",
        "cannot create secrets in shop",
        "cannot delete nodes",
        "cannot update leases.coordination.k8s.io in kube-system",
        "cannot create leases.coordination.k8s.io in kube-system",
        "cannot list leases.coordination.k8s.io",
        "cannot create nodeupgradejobs.operations.kubeedge.io",
    ];
    check(&cluster, &listed, &claims).await?;

    let off = json!({"enabled": false});
    let watchers = json!({
        "leaderElection": false,
        "controllers": {"prepull": off, "upgrade": off, "fuseLabel": {"cleanup": "report"}},
    });
    let claims = [
        "may watch nodes",
        "may patch domains.kuscia.secretflow/status",
        "may patch alluxioruntimes.data.fluid.io/status in default",
        "cannot create pods in nodeward",
        "cannot create pods/eviction in default",
        "cannot get secrets in shop",
        "cannot get secrets in nodeward",
        "cannot patch nodes",
        "cannot patch nodes/status",
        "cannot create leases.coordination.k8s.io in nodeward",
    ];
    check(&cluster, &watchers, &claims).await?;

    let elsewhere = json!({"controllers": {"domainStatus": {"kubeconfigSecret": "kuscia"}}});
    let claims = [
        "cannot list domains.kuscia.secretflow",
        "cannot get secrets in nodeward",
        "may watch pods",
    ];
    check(&cluster, &elsewhere, &claims).await
}

#[tokio::test]
async fn all_four_controllers_work_with_the_charts_account_and_variables() -> Result<()> {
    if !chart::has_helm().await? {
        return Ok(());
    }
    let cluster = ControlPlane::builder().audit().start().await?;
    let fleet = Fleet::start(&cluster);
    let runner = Runner::install(&fleet);
    let busy = NodeSpec::new("busy").label("kuscia.secretflow/namespace", "shop");
    let silent = NodeSpec::new("silent").behavior(Behavior::Silent);
    fleet.add([busy.label("fluid.io/f-default-gone", "true"), silent]).await?;
    let launcher = install_and_launch(&cluster).await?;

    let objects = cluster.apply_yaml(include_str!("work.yaml")).await?;
    let named =
        |name: &str| -> &Object { objects.iter().find(|object| object.name() == name).unwrap() };
    let runtime = named("data").get().await?;
    let owner = json!({"apiVersion": runtime["apiVersion"], "kind": runtime["kind"], "name": "data", "uid": runtime["metadata"]["uid"]});
    named("data-fuse").patch(&json!({"metadata": {"ownerReferences": [owner]}})).await?;
    named("data-fuse").patch_status(&json!({"status": {"desiredNumberScheduled": 1}})).await?;

    for job in ["pull", "drain-and-upgrade"] {
        named(job)
            .wait_until("it is complete", |job| job["status"]["phase"] == "Completed")
            .await?;
    }
    named("workload").wait_until_gone().await?;
    named("data")
        .wait_until("its fuses have a condition", |runtime| {
            runtime["status"]["conditions"].is_array()
        })
        .await?;
    let domain = cluster.object("kuscia.secretflow/v1alpha1", "Domain", "shop");
    domain
        .wait_until("it lists its node", |domain| {
            domain["status"]["nodeStatuses"][0]["name"] == "busy"
        })
        .await?;
    let node = cluster.object("v1", "Node", "busy");
    node.wait_until("it has no fuse label", |node| {
        node["metadata"]["labels"]["fluid.io/f-default-gone"].is_null()
    })
    .await?;

    metrics::all_that_is_queried_is_served(&cluster, (&fleet, &runner), launcher).await?;
    let mut refused = cluster.audit_log()?;
    refused.retain(|request| {
        request["user"]["username"] == ACCOUNT && request["responseStatus"]["code"] == 403
    });
    assert!(refused.is_empty(), "{refused:#?}");
    Ok(())
}

/// With no kubelet to run the Deployment, starts the launcher as its Pod would.
pub(crate) async fn install_and_launch(cluster: &ControlPlane) -> Result<Launcher> {
    for crd in [nodeward_fuse_label::crds(), nodeward_domain_status::crds()].concat() {
        cluster.apply(&json!(crd)).await?;
    }
    cluster.create_namespace("shop").await?;
    let values = json!({"platform": "kubernetes", "image": {"pullSecrets": ["ours"]}, "controllers": {
        "prepull": {"secretNamespaces": ["shop"]},
        "fuseLabel": {"status": "own", "orphanGrace": "1s"},
    }});
    check(
        cluster,
        &values,
        &["may watch nodes", "may create pods in nodeward", "may get secrets in shop"],
    )
    .await?;

    launch(cluster).await
}

/// Starts a launcher for the chart's Deployment, and waits until it is ready.
pub(crate) async fn launch(cluster: &ControlPlane) -> Result<Launcher> {
    let deployment = cluster.object("apps/v1", "Deployment", "nodeward/nodeward").get().await?;
    let mut launcher = run_pod_of(cluster, &deployment).await?;
    launcher.ready().await?;
    Ok(launcher)
}

/// Starts the launcher with the arguments, variables and account of a workload's Pod.
pub(crate) async fn run_pod_of(cluster: &ControlPlane, workload: &Value) -> Result<Launcher> {
    let arguments = workload["spec"]["template"]["spec"]["containers"][0]["args"].as_array();
    let mut command = Launcher::command()?;
    command
        .args(arguments.into_iter().flatten().filter_map(Value::as_str))
        .envs(environment(workload));
    Launcher::spawn_command(command.env("KUBECONFIG", cluster.user(ACCOUNT).await?.kubeconfig()))
}
