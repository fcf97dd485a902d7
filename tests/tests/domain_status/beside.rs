//! A second writer that does as Kuscia's controller does.

use std::{cell::Cell, time::Duration};

use anyhow::Result;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use nodeward_testkit::{Cluster, ControlPlane, Object, proxy::Proxy};
use nodeward_tests::Launcher;
use serde_json::{Value, json};

use crate::kuscia::{Domain, MEMBER_LABEL, add_node, heartbeat, items, set_ready, time};

const STANDING_BY: &str = "nodeward_domain_standing_by";

pub(crate) async fn story(cluster: &ControlPlane) -> Result<()> {
    let domain = Domain::create(cluster, "alice", "").await?;
    let node = add_node(cluster, "a", "alice", Some("True")).await?;
    add_node(cluster, "b", "alice", None).await?;
    let lease = renew(cluster, 3600).await?;
    let (account, launcher) = crate::launch(cluster).await?;
    launcher.wait_for_metric(STANDING_BY, Some(1)).await?;

    // Standing by, it tells of nodes, and writes not even a first status.
    set_ready(&node, "False", 1).await?;
    domain.wait_for_event("NodeNotReady").await?;
    launcher
        .wait_for_metric(r#"nodeward_domain_nodes{domain="alice",state="not_ready"}"#, Some(1))
        .await?;

    let (writes, paused) = (Cell::new(0), Cell::new(false));
    let kuscia = async {
        while !paused.get() {
            let wrote = sync(cluster, &domain).await.unwrap_or(true);
            writes.set(writes.get() + usize::from(wrote));
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        Ok(())
    };
    let together = async {
        heartbeat(&node, 2).await?;
        domain
            .wait_until("Kuscia has written", |domain| {
                domain["status"]["nodeStatuses"][1]["lastHeartbeatTime"] == time(2)
            })
            .await?;
        account.wait_until_quiet().await?;
        assert_eq!(account.count("patch domains")?, 0);

        // Should both write at once, they agree.
        lease.delete().await?;
        launcher.wait_for_metric(STANDING_BY, Some(0)).await?;
        set_ready(&node, "True", 3).await?;
        domain
            .wait_until("a is Ready", |domain| {
                items(&domain["status"]["nodeStatuses"])
                    .iter()
                    .any(|node| node["status"] == "Ready")
            })
            .await?;
        account.wait_until_quiet().await?;
        let settled = writes.get();
        account.wait_until_quiet().await?;
        assert_eq!(writes.get(), settled);
        assert!(account.count("patch domains")? <= 1);
        paused.set(true);
        anyhow::Ok(())
    };
    tokio::try_join!(kuscia, together)?;

    // Kuscia dies, and its Lease runs out.
    renew(cluster, 3600).await?;
    launcher.wait_for_metric(STANDING_BY, Some(1)).await?;
    set_ready(&node, "Unknown", 4).await?;
    renew(cluster, 1).await?;
    domain.wait_for_nodes("a=NotReady b=").await?;
    assert_eq!(domain.unused_token().await?, "kuscias");
    Ok(())
}

/// Kuscia renews throughout, and the controller's watch stops telling it so.
pub(crate) async fn a_stalled_watch_is_no_takeover(cluster: &ControlPlane) -> Result<()> {
    let domain = Domain::create(cluster, "alice", "").await?;
    let proxy = Proxy::start(cluster).await?;
    renew(cluster, 3600).await?;
    let mut launcher = Launcher::spawn(
        proxy.kubeconfig(),
        &["--controllers=domain-status", "--leader-elect=false"],
    )?;
    launcher.ready().await?;
    launcher.wait_for_metric(STANDING_BY, Some(1)).await?;
    let kuscia = async {
        loop {
            renew(cluster, 2).await?;
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
    };
    let stall = async {
        // Time for the controller to see the short duration. If it has not, the test takes longer.
        tokio::time::sleep(Duration::from_secs(2)).await;
        proxy.stall_watches();
        // Its own list, the list that replaces the watch, and the new watch. Or else a write.
        tokio::select! {
            () = proxy.next_requests(3, |it| it.path.ends_with("/leases")) => {}
            () = proxy.next_requests(1, |it| it.path.ends_with("/status")) => {}
        }
    };
    tokio::select! {
        ended = kuscia => return ended,
        () = stall => {}
    }
    anyhow::ensure!(!launcher.log().contains("taking over"), "it took over from a live Kuscia");
    assert_eq!(domain.get().await?["status"], Value::Null);
    domain.unused_token().await.map(drop)
}

async fn renew(cluster: &Cluster, seconds: u32) -> Result<Object> {
    let lease = json!({
        "apiVersion": "coordination.k8s.io/v1", "kind": "Lease",
        "metadata": {"namespace": "kube-system", "name": "kuscia-controller-manager"},
        "spec": {"holderIdentity": "kuscia", "leaseDurationSeconds": seconds, "renewTime": MicroTime(Timestamp::now())},
    });
    cluster.apply(&lease).await
}

/// Rewrites the status unless it is Kuscia's own result in some order. Returns whether it did.
async fn sync(cluster: &Cluster, domain: &Domain) -> Result<bool> {
    let stored = domain.get().await?;
    let nodes = cluster.list("v1", "Node", &format!("{MEMBER_LABEL}={}", domain.name())).await?;
    let nodes: Vec<_> = nodes.iter().rev().map(node_status).collect();
    let tokens = json!([{"token": "kuscias", "state": "unused", "lastTransitionTime": time(0)}]);
    let listed = items(&stored["status"]["nodeStatuses"]);
    if listed.len() == nodes.len()
        && nodes.iter().all(|node| listed.contains(node))
        && stored["status"]["deployTokenStatuses"] == tokens
    {
        return Ok(false);
    }
    let metadata = json!({"resourceVersion": stored["metadata"]["resourceVersion"]});
    domain.patch_status(&json!({"metadata": metadata, "status": {"nodeStatuses": nodes, "deployTokenStatuses": tokens}})).await?;
    Ok(true)
}

fn node_status(node: &Value) -> Value {
    let mut entry = json!({"name": node["metadata"]["name"], "status": "", "version": node["status"]["nodeInfo"]["kubeletVersion"]});
    if let Some(ready) = items(&node["status"]["conditions"]).first() {
        entry["status"] = json!(if ready["status"] == "True" { "Ready" } else { "NotReady" });
        for field in ["lastHeartbeatTime", "lastTransitionTime"] {
            entry[field] = ready[field].clone();
        }
    }
    entry
}
