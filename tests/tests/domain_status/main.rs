//! domain-status on a real API server, with simulated nodes.

mod beside;
mod kuscia;
mod nodes;
mod tokens;

use std::{env, fs, path::Path, process::Command};

use anyhow::Result;
use nodeward_core::Controller;
use nodeward_domain_status::DomainStatus;
use nodeward_testkit::{ControlPlane, Process, upstream_dir};
use nodeward_tests::{Account, Launcher, binary};
use serde_json::json;

use kuscia::{Domain, add_node};

/// With upstream's CRD if it is at hand, else with the generated one.
async fn control_plane() -> Result<ControlPlane> {
    let cluster = ControlPlane::builder().audit().start().await?;
    match env::var_os("NODEWARD_UPSTREAM_DIR").filter(|dir| !dir.is_empty()) {
        Some(upstream) => drop(cluster.apply_path(Path::new(&upstream).join("kuscia/crds")).await?),
        None => drop(cluster.apply(&json!(nodeward_domain_status::crds()[0])).await?),
    }
    Ok(cluster)
}

async fn launch(cluster: &ControlPlane) -> Result<(Account<'_>, Launcher)> {
    let account = Account::new(cluster, "controller", &DomainStatus::default().rules()).await?;
    let launcher = account.launch(&["--controllers=domain-status"]).await?;
    Ok((account, launcher))
}

#[tokio::test]
async fn alone_it_keeps_nodes_and_tokens() -> Result<()> {
    let cluster = control_plane().await?;
    let (account, launcher) = launch(&cluster).await?;
    let stories = async {
        nodes::every_node_is_listed_and_counted(&cluster, &launcher).await?;
        nodes::a_node_costs_work_for_its_own_domains_only(&cluster, &account).await?;
        nodes::nodes_need_a_namespace_and_a_domain(&cluster, &launcher).await?;
        tokens::surplus_and_strange_tokens_go(&cluster).await?;
        tokens::no_used_token_comes_back(&cluster, &launcher).await?;
        tokens::a_refusal_quotes_no_token(&cluster, &launcher).await
    };
    tokio::try_join!(
        Box::pin(stories),
        nodes::heartbeats_share_a_write(&cluster, &account),
        nodes::a_flapping_node_silences_no_other(&cluster),
        nodes::a_domain_that_can_do_no_work_says_why(&cluster, &launcher),
        nodes::the_loss_of_the_last_node_is_told(&cluster),
    )?;
    account.wait_until_quiet().await
}

#[tokio::test]
async fn beside_kuscia_it_stands_by_and_then_takes_over() -> Result<()> {
    let cluster = control_plane().await?;
    Box::pin(beside::story(&cluster)).await
}

#[tokio::test]
async fn a_stalled_watch_is_no_takeover() -> Result<()> {
    beside::a_stalled_watch_is_no_takeover(&control_plane().await?).await
}

#[tokio::test]
async fn it_can_watch_another_cluster_than_the_one_it_leads_in() -> Result<()> {
    const FAILING: &str = r#"nodeward_controller_failing{controller="domain-status"}"#;
    let (hosting, mut kuscias) = tokio::try_join!(ControlPlane::start(), control_plane())?;
    hosting.create_namespace(Launcher::NAMESPACE).await?;
    let domain = Domain::create(&kuscias, "alice", "").await?;
    add_node(&kuscias, "alice-1", "alice", Some("False")).await?;
    add_node(&hosting, "host", "alice", Some("True")).await?;

    let mut unusable =
        Launcher::spawn(hosting.kubeconfig(), &["--domain-kubeconfig=/nonexistent"])?;
    unusable.wait_for_log("--domain-kubeconfig /nonexistent is not usable").await?;
    assert!(!unusable.wait().await?.success());

    kuscias.stop_api_server();
    let flag = format!("--domain-kubeconfig={}", kuscias.kubeconfig().display());
    let launcher = Launcher::spawn(hosting.kubeconfig(), &[&flag])?;
    launcher.wait_for_log("leading").await?;
    launcher.wait_for_metric(FAILING, Some(1)).await?;
    kuscias.restart_api_server().await?;
    domain.wait_for_nodes("alice-1=NotReady").await?;
    domain.wait_for_event("NoUsableNode").await?;
    launcher.wait_for_metric(FAILING, Some(0)).await?;
    launcher.wait_for_metric("nodeward_domain_connected", Some(1)).await?;
    kuscias.stop_api_server();
    launcher.wait_for_metric("nodeward_domain_connected", Some(0)).await
}

#[tokio::test]
async fn a_program_can_embed_it_alone_and_wait_for_the_generated_crd() -> Result<()> {
    let cluster = ControlPlane::start().await?;
    let mut command = Command::new(binary("examples/embedded")?);
    let _program = Process::spawn(command.env_clear().env("KUBECONFIG", cluster.kubeconfig()))?;
    cluster.apply(&json!(nodeward_domain_status::crds()[0])).await?;

    // The CRD's date-time admits this, and no clock has shown it.
    let unreadable = Domain::create(&cluster, "unreadable", "partner").await?;
    let token =
        json!({"token": "t", "state": "used", "lastTransitionTime": "9999-12-31T23:59:59Z"});
    let status = unreadable
        .patch_status(&json!({"status": {"deployTokenStatuses": [token]}}))
        .await?["status"]
        .take();
    unreadable.patch(&json!({"spec": {"role": ""}})).await?;
    let event = unreadable.wait_for_event("StatusUnreadable").await?;
    let field =
        "`status.deployTokenStatuses[0].lastTransitionTime` does not have the expected form";
    assert!(kuscia::text(&event["message"]).ends_with(field), "{event}");

    let domain = Domain::create(&cluster, "alice", "").await?;
    domain.patch(&json!({"spec": {"cert": "Y2VydA=="}})).await?;
    add_node(&cluster, "alice-1", "alice", Some("True")).await?;
    assert_eq!(domain.wait_for_nodes("alice-1=Ready").await?["spec"]["cert"], "Y2VydA==");
    domain.unused_token().await?;
    assert_eq!(unreadable.get().await?["status"], status);
    Ok(())
}

#[tokio::test]
async fn upstreams_samples_reach_their_final_state() -> Result<()> {
    let Some(upstream) = upstream_dir() else {
        return Ok(());
    };
    let cluster = control_plane().await?;
    let (account, _launcher) = launch(&cluster).await?;
    let sample = |name: &str| fs::read_to_string(upstream.join("kuscia/manifests").join(name));

    cluster.apply_yaml(&sample("partner-domain.yaml")?).await?;
    add_node(&cluster, "alice-1", "alice", Some("True")).await?;
    let with_status = &nodeward_testkit::documents(&sample("partner-domain-with-status.yaml")?)?[0];
    let partner = cluster.apply(with_status).await?;
    partner.patch_status(&json!({"status": with_status["status"]})).await?;

    let lite = sample("lite-domain.template.yaml")?
        .replace("${DOMAIN_ID}", "bob")
        .replace("${MASTER_DOMAIN_ID}", "master");
    let plain = sample("domain.template.yaml")?
        .replace("{{.DOMAIN_ID}}", "carol")
        .replace("{{.CERT}}", "Y2VydA==")
        .replace("{{.ROLE}}", "");
    for (name, manifest) in [("bob", lite), ("carol", plain)] {
        cluster.create_namespace(name).await?;
        let domain = Domain(cluster.apply_yaml(&manifest).await?.remove(0));
        add_node(&cluster, name, name, Some("True")).await?;
        domain.wait_for_nodes(&format!("{name}=Ready")).await?;
        domain.unused_token().await?;
    }
    assert_eq!(partner.get().await?["status"], with_status["status"]);
    assert_eq!(account.count("patch domains /alice")?, 0);
    Ok(())
}
