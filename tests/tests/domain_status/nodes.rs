//! A Domain's list of nodes, its Events and its metrics.

use anyhow::{Context, Result, ensure};
use nodeward_domain_status::NodeState;
use nodeward_testkit::{Cluster, eventually};
use nodeward_tests::{Account, Launcher};
use serde_json::{Value, json};

use crate::kuscia::{Domain, MEMBER_LABEL, add_node, heartbeat, set_ready, text, time};

/// Kuscia issues 823 and 248.
pub(crate) async fn every_node_is_listed_and_counted(
    cluster: &Cluster,
    launcher: &Launcher,
) -> Result<()> {
    let domain = Domain::create(cluster, "mixed", "").await?;
    for (name, ready) in [
        ("new", None),
        ("live", Some("True")),
        ("dead", Some("Unknown")),
        ("faulty", Some("False")),
    ] {
        add_node(cluster, name, "mixed", ready).await?;
    }
    let listed = domain.wait_for_nodes("dead=NotReady faulty=NotReady live=Ready new=").await?;
    let nodes = &listed["status"]["nodeStatuses"];
    let live = json!({"name": "live", "status": "Ready", "version": "v0.13.0b0", "lastHeartbeatTime": time(0), "lastTransitionTime": time(0)});
    assert_eq!(nodes[2], live);
    assert_eq!(nodes[3], json!({"name": "new", "status": "", "version": "v0.13.0b0"}));
    let dead = "not ready: dead since 2023-11-14T22:13:20Z (NodeStatusUnknown: it stopped posting)";
    wait_for_note(&domain, "NodeNotReady", dead).await?;

    let series = |state| format!(r#"nodeward_domain_nodes{{domain="mixed",state="{state}"}}"#);
    for (state, count) in [("ready", 1), ("not_ready", 1), ("unknown", 2)] {
        launcher.wait_for_metric(&series(state), Some(count)).await?;
    }
    let summaries = nodeward_domain_status::domains(&cluster.client()).await?;
    let states =
        summaries.iter().filter(|domain| domain.name == "mixed").flat_map(|domain| &domain.nodes);
    assert_eq!(
        nodeward_core::text::some_of(states.map(|node| node.state), 9),
        "Unknown, NotReady, Ready, Unknown"
    );

    for name in ["new", "live", "dead", "faulty"] {
        let node = cluster.object("v1", "Node", name);
        node.get().await?;
        node.delete().await?;
    }
    assert_eq!(domain.wait_for_nodes("").await?["status"].get("nodeStatuses"), None);
    domain.delete().await?;
    launcher.wait_for_metric(&series("ready"), None).await
}

pub(crate) async fn a_node_costs_work_for_its_own_domains_only(
    cluster: &Cluster,
    account: &Account<'_>,
) -> Result<()> {
    let mut domains = Vec::new();
    for name in ["from", "to", "bystander"] {
        domains.push(Domain::create(cluster, name, "").await?);
        add_node(cluster, name, name, Some("True")).await?;
        domains[domains.len() - 1].wait_for_nodes(&format!("{name}=Ready")).await?;
    }
    let writes = |name| account.count(&format!("patch domains /{name}"));
    let before = [writes("from")?, writes("to")?, writes("bystander")?];

    let node = cluster.object("v1", "Node", "from");
    node.patch(&json!({"metadata": {"labels": {"unrelated": "change"}}})).await?;
    node.patch(&json!({"metadata": {"labels": {MEMBER_LABEL: "to"}}})).await?;
    domains[0].wait_for_nodes("").await?;
    domains[1].wait_for_nodes("from=Ready to=Ready").await?;
    eventually("the audit log has one write for each", async || {
        let after = [writes("from")?, writes("to")?, writes("bystander")?];
        ensure!(after == [before[0] + 1, before[1] + 1, before[2]], "{before:?}, then {after:?}");
        Ok(())
    })
    .await
}

/// Kuscia issue 721.
pub(crate) async fn a_flapping_node_silences_no_other(cluster: &Cluster) -> Result<()> {
    let domain = Domain::create(cluster, "flapping", "").await?;
    add_node(cluster, "anchor", "flapping", Some("True")).await?;
    let flapper = add_node(cluster, "flapper", "flapping", Some("True")).await?;
    let second = add_node(cluster, "second", "flapping", Some("True")).await?;
    for round in 1..=15 {
        for (step, ready, state) in [(0, "False", "NotReady"), (1, "True", "Ready")] {
            set_ready(&flapper, ready, 2 * round + step).await?;
            domain.wait_for_nodes(&format!("anchor=Ready flapper={state} second=Ready")).await?;
        }
    }
    set_ready(&second, "False", 40).await?;
    wait_for_note(&domain, "NodeNotReady", "not ready: second since").await?;
    // The flapper's last state is told when its limit allows.
    let last = format!("ready again: flapper since {}", text(&time(31)));
    let event = wait_for_note(&domain, "NodeReady", &last).await?;
    assert!(text(&event["message"]).ends_with("left out before this one)"), "{event}");
    let count = domain.events().await?.len();
    assert!(count < 20, "{count} Events");
    Ok(())
}

async fn wait_for_note(domain: &Domain, reason: &str, start: &str) -> Result<Value> {
    eventually(&format!("the Event {reason} says {start:?}"), async || {
        let events = domain.events().await?;
        let is_it = |it: &&Value| it["reason"] == reason && text(&it["message"]).starts_with(start);
        events.iter().find(is_it).cloned().context("none does")
    })
    .await
}

pub(crate) async fn a_domain_that_can_do_no_work_says_why(
    cluster: &Cluster,
    launcher: &Launcher,
) -> Result<()> {
    let domain = Domain::create(cluster, "full", "").await?;
    let series = |state| format!(r#"nodeward_domain_nodes{{domain="full",state="{state}"}}"#);
    let node = add_node(cluster, "only", "full", Some("True")).await?;
    let agents = json!({"key": "kuscia.secretflow/agent", "value": "v1", "effect": "NoSchedule"});
    node.patch(&json!({"spec": {"taints": [agents]}})).await?;
    launcher.wait_for_metric(&series("ready"), Some(1)).await?;

    let pressure = json!({"type": "DiskPressure", "status": "True"});
    node.patch_status(&json!([{"op": "add", "path": "/status/conditions/-", "value": pressure}]))
        .await?;
    wait_for_note(&domain, "NodeUnschedulable", "ready, but takes no work: only (DiskPressure)")
        .await?;
    wait_for_note(&domain, "NoUsableNode", "no node takes work: only (DiskPressure)").await?;
    for (state, count) in [("ready", 0), ("unschedulable", 1)] {
        launcher.wait_for_metric(&series(state), Some(count)).await?;
    }
    // The status stays Kuscia's.
    domain.wait_for_nodes("only=Ready").await?;

    let other = json!({"key": "repair", "effect": "NoExecute"});
    node.patch(&json!({"spec": {"unschedulable": true, "taints": [agents, other]}})).await?;
    let domains = nodeward_domain_status::domains(&cluster.client()).await?;
    let only =
        &domains.iter().find(|domain| domain.name == "full").context("it is not listed")?.nodes[0];
    assert_eq!(only.state, NodeState::Unschedulable);
    assert_eq!(only.reason, "DiskPressure, cordoned, taint repair:NoExecute");

    node.patch(&json!({"spec": {"unschedulable": false, "taints": [agents]}})).await?;
    set_ready(&node, "True", 1).await?;
    domain.wait_for_event("DomainUsable").await?;
    Ok(())
}

pub(crate) async fn the_loss_of_the_last_node_is_told(cluster: &Cluster) -> Result<()> {
    let domain = Domain::create(cluster, "emptied", "").await?;
    domain.unused_token().await?;
    let node = add_node(cluster, "last", "emptied", Some("True")).await?;
    domain.wait_for_nodes("last=Ready").await?;
    node.delete().await?;
    wait_for_note(&domain, "NoUsableNode", "its last node has been deleted").await?;
    assert_eq!(domain.events().await?.len(), 1);
    Ok(())
}

/// Kuscia issue 721.
pub(crate) async fn nodes_need_a_namespace_and_a_domain(
    cluster: &Cluster,
    launcher: &Launcher,
) -> Result<()> {
    let node = add_node(cluster, "early", "late", Some("True")).await?;
    let event = node.wait_for_event("DomainNotFound").await?;
    assert!(
        text(&event["message"]).contains(r#"the Domain "late", which does not exist"#),
        "{event}"
    );
    launcher.wait_for_metric("nodeward_domain_stray_nodes", Some(1)).await?;

    let domain = Domain::without_namespace(cluster, "late", "").await?;
    launcher.wait_for_metric("nodeward_domain_stray_nodes", Some(0)).await?;
    domain.wait_for_event("NamespaceNotFound").await?;
    domain.unused_token().await?;
    domain.wait_for_nodes("").await?;

    // With no controller manager it stays terminating, which counts as existing.
    cluster.create_namespace("late").await?.delete().await?;
    domain.wait_for_nodes("early=Ready").await.map(drop)
}

/// `SecretPad` issue 349.
pub(crate) async fn heartbeats_share_a_write(
    cluster: &Cluster,
    account: &Account<'_>,
) -> Result<()> {
    let domain = Domain::create(cluster, "beating", "").await?;
    let node = add_node(cluster, "beater", "beating", Some("True")).await?;
    domain.wait_for_nodes("beater=Ready").await?;
    let before = account.count("patch domains /beating")?;
    for second in 1..=20 {
        heartbeat(&node, second).await?;
    }
    let shows_the_last =
        |domain: &Value| domain["status"]["nodeStatuses"][0]["lastHeartbeatTime"] == time(20);
    domain.wait_until("it shows the last heartbeat", shows_the_last).await?;
    // The audit log may not have had the write before them yet.
    assert!(account.count("patch domains /beating")? <= before + 2);
    Ok(())
}
