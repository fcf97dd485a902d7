//! Flags, first contact, probes and the end.

use std::fs;
use std::process::Command;

use anyhow::Result;
use nodeward_testkit::{ControlPlane, Fleet, NodeSpec, eventually, free_port};
use nodeward_tests::{Account, Launcher};
use serde_json::{Value, json};

/// The one line with which the launcher gives up.
async fn last_words(command: &mut Command) -> Result<String> {
    let mut launcher = Launcher::spawn_command(command)?;
    assert!(!launcher.wait().await?.success());
    let log = launcher.log();
    assert_eq!(log.lines().count(), 1, "{log}");
    Ok(log)
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| text.contains(part)), "{text}");
}

async fn until_readyz(launcher: &Launcher, code: u16, line: &str) -> Result<()> {
    eventually(&format!("/readyz says {line:?}"), async || {
        let answer = launcher.get("/readyz").await?;
        anyhow::ensure!(answer.0 == code && answer.1.contains(line), "it says {answer:?}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn each_way_that_a_start_fails_is_one_line_with_a_remedy() -> Result<()> {
    let said = last_words(Launcher::command()?.arg("--controllers=prepull,prepul")).await?;
    assert_has(&said, &["\"prepul\"", "domain-status", "fuse-label", "prepull", "upgrade"]);
    assert_has(
        &last_words(&mut Launcher::command()?).await?,
        &["no usable kubeconfig", "--kubeconfig"],
    );

    let cluster = ControlPlane::start().await?;
    let (elsewhere, nobody_listens) =
        (cluster.dir().join("elsewhere"), format!("https://127.0.0.1:{}", free_port()?));
    fs::write(
        &elsewhere,
        fs::read_to_string(cluster.kubeconfig())?.replace(cluster.url(), &nobody_listens),
    )?;
    let said = last_words(Launcher::command()?.env("KUBECONFIG", &elsewhere)).await?;
    assert_has(&said, &["cannot reach the API server", &nobody_listens, "check that it is up"]);

    let said = last_words(
        Launcher::command()?.env("NODEWARD_KUBECONFIG", cluster.user("nobody").await?.kubeconfig()),
    )
    .await?;
    assert_has(&said, &["missing permission to", "list, watch nodes", "grant it"]);

    // A controller that lacks a permission fails alone.
    cluster.create_namespace(Launcher::NAMESPACE).await?;
    cluster.apply(&json!(nodeward_prepull::crds()[0])).await?;
    nodeward_tests::apply_shared_crds(&cluster).await?;
    Account::new(&cluster, "few", &[]).await?;
    let launcher =
        Launcher::spawn(cluster.user("few").await?.kubeconfig(), &["--leader-elect=false"])?;
    until_readyz(&launcher, 503, "prepull: failing: missing permission to").await?;
    until_readyz(&launcher, 503, "upgrade: waiting for a CRD").await?;
    assert_eq!(launcher.get("/healthz").await?.0, 200);
    Ok(())
}

#[tokio::test]
async fn controllers_start_when_their_crds_arrive() -> Result<()> {
    let cluster = ControlPlane::start().await?;
    let fleet = Fleet::start(&cluster);
    fleet.add([NodeSpec::new("node")]).await?;
    cluster.apply(&json!(nodeward_domain_status::crds()[0])).await?;
    let mut launcher = Launcher::start(
        &cluster,
        &["--controllers=*,-upgrade", "--eligible-nodes=", "--log-format=json"],
    )
    .await?;
    until_readyz(&launcher, 200, "domain-status: running\nfuse-label: waiting for a CRD").await?;
    cluster.create_namespace("alice").await?;
    let domain = cluster.apply(&json!({"apiVersion": "kuscia.secretflow/v1alpha1", "kind": "Domain", "metadata": {"name": "alice"}, "spec": {}})).await?;
    domain
        .wait_until("it has a token", |domain| {
            domain["status"]["deployTokenStatuses"][0]["state"] == "unused"
        })
        .await?;

    for crd in [nodeward_prepull::crds(), nodeward_fuse_label::crds()].concat() {
        cluster.apply(&json!(crd)).await?;
    }
    let spec = json!({"imagePrePullTemplate": {"images": ["app:1"], "nodeNames": ["node"]}});
    let job = cluster.apply(&json!({"apiVersion": "operations.kubeedge.io/v1alpha2", "kind": "ImagePrePullJob", "metadata": {"name": "late"}, "spec": spec})).await?;
    let missing =
        "prepull: waiting for a CRD: noderollouts.nodeward.dev, noderolloutslices.nodeward.dev\n";
    until_readyz(&launcher, 200, missing).await?;
    nodeward_tests::apply_shared_crds(&cluster).await?;
    job.wait_for_event("Completed").await?;
    until_readyz(&launcher, 200, "fuse-label: running\nprepull: running\n").await?;
    let (_, metrics) = launcher.get("/metrics").await?;
    assert_has(
        &metrics,
        &[
            "nodeward_leader",
            "nodeward_reconciles_total{controller=\"prepull\"}",
            "nodeward_api_requests_total",
        ],
    );
    assert!(!launcher.get("/readyz").await?.1.contains("upgrade"));

    let lease = cluster.object("coordination.k8s.io/v1", "Lease", "nodeward/nodeward");
    assert_eq!(lease.get().await?["metadata"]["annotations"]["nodeward.dev/eligible-nodes"], "");
    assert!(launcher.terminate().await?.success());
    assert_eq!(lease.get().await?["spec"]["holderIdentity"], Value::Null);
    let lines =
        launcher.log().lines().map(serde_json::from_str).collect::<Result<Vec<Value>, _>>()?;
    let story: Vec<_> =
        lines.iter().filter(|line| line["job"] == "late").map(|line| &line["message"]).collect();
    assert_eq!(story, ["started on 1 node", "completed: 1 of 1 node succeeded"]);
    Ok(())
}
