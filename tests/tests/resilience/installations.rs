//! Each controller runs once, however many installations have it.

use std::time::Duration;

use anyhow::{Result, ensure};
use nodeward_core::Election;
use nodeward_testkit::proxy::{Exchange, Proxy};
use nodeward_testkit::{ControlPlane, Object, eventually_within};
use nodeward_tests::Launcher;
use serde_json::Value;

const LEASES: &str = "coordination.k8s.io/v1";

async fn launch(cluster: &ControlPlane, host: &str, flags: &str) -> Result<Launcher> {
    let mut command = Launcher::command()?;
    command.env("HOSTNAME", host).env("KUBECONFIG", cluster.kubeconfig()).args(flags.split(' '));
    let mut launcher = Launcher::spawn_command(&mut command)?;
    launcher.ready().await?;
    Ok(launcher)
}

async fn with_namespaces() -> Result<ControlPlane> {
    let cluster = ControlPlane::start().await?;
    for namespace in [Launcher::NAMESPACE, "other"] {
        cluster.create_namespace(namespace).await?;
    }
    Ok(cluster)
}

/// Waits until it is ready, and the lines of `/readyz` begin with these.
async fn says(launcher: &Launcher, lines: &[&str]) -> Result<()> {
    eventually_within(Duration::from_secs(40), &format!("/readyz says {lines:?}"), async || {
        let (code, text) = launcher.get("/readyz").await?;
        let matches = text.lines().count() == lines.len()
            && text.lines().zip(lines).all(|(line, start)| line.starts_with(start));
        ensure!(code == 200 && matches, "it says {code} {text}");
        Ok(())
    })
    .await
}

/// No CRD is installed, so a controller that runs waits for one.
const RUNS_PREPULL: &str = "prepull: waiting for a CRD";
const RUNS_UPGRADE: &str = "upgrade: waiting for a CRD";

fn stands_by(controller: &str, holder: &str) -> String {
    format!("{controller}: standing by for the Lease: it is held by {holder}")
}

#[tokio::test]
async fn installations_share_out_the_controllers() -> Result<()> {
    let cluster = with_namespaces().await?;
    let mut first = launch(&cluster, "first", "--controllers=prepull").await?;
    says(&first, &[RUNS_PREPULL]).await?;
    let mut beside = launch(&cluster, "beside", "--controllers=prepull,upgrade").await?;
    says(&beside, &[&stands_by("prepull", "first_"), RUNS_UPGRADE]).await?;
    beside.wait_for_log("it is held by first_").await?;
    let far = launch(&cluster, "far", "--controllers=prepull,upgrade --namespace=other").await?;
    says(&far, &[&stands_by("prepull", "first_"), &stands_by("upgrade", "beside_")]).await?;
    far.wait_for_metric("nodeward_leader", Some(0)).await?;
    drop(far);

    // A standby of release 0.1 would take the namespace's Lease, if the one that leaves freed it.
    first.terminate().await?;
    let lease = cluster.object(LEASES, "Lease", "nodeward/nodeward");
    assert!(holder(&lease).await?.starts_with("beside_"));
    says(&beside, &[RUNS_PREPULL, RUNS_UPGRADE]).await?;
    assert_eq!(beside.log().matches("waiting for a CRD").count(), 2, "none was restarted");

    // Deleting the cluster's Lease deposes nobody.
    let far = launch(&cluster, "far", "--controllers=prepull --namespace=other").await?;
    says(&far, &[&stands_by("prepull", "beside_")]).await?;
    let shared = cluster.object(LEASES, "Lease", "kube-system/nodeward-controllers");
    shared.delete().await?;
    shared.wait_until("it is back", |lease| lease["spec"]["holderIdentity"].is_string()).await?;
    assert!(holder(&shared).await?.starts_with("beside_"));

    beside.terminate().await?;
    assert_eq!(holder(&lease).await?, "");
    says(&far, &[RUNS_PREPULL]).await
}

#[tokio::test]
async fn release_0_1_and_this_one_never_lead_together() -> Result<()> {
    let cluster = with_namespaces().await?;
    // With no controllers named, an election writes the Lease just as release 0.1 does.
    let mut old = Election::new(&cluster.client(), Launcher::NAMESPACE, "old".to_owned())
        .announcing("nodeward.dev/eligible-nodes", String::new());
    old.win().await;
    let replacing = async {
        let new = launch(&cluster, "new", "--controllers=prepull").await?;
        let far = launch(&cluster, "far", "--controllers=prepull --namespace=other").await?;
        for launcher in [&new, &far] {
            says(launcher, &[&stands_by("prepull", "old in the namespace nodeward")]).await?;
        }
        anyhow::Ok((new, far))
    };
    let (mut new, far) = tokio::select! {
        () = old.hold() => anyhow::bail!("release 0.1 has lost its Lease"),
        launchers = replacing => launchers?,
    };
    old.resign().await?;
    says(&new, &[RUNS_PREPULL]).await?;
    says(&far, &[&stands_by("prepull", "new_")]).await?;

    // This is all that a standby of release 0.1 goes by.
    let lease = cluster.object(LEASES, "Lease", "nodeward/nodeward");
    let before = lease.get().await?["spec"].take();
    lease.wait_until("it is renewed", |lease| lease["spec"] != before).await?;
    assert!(holder(&lease).await?.starts_with("new_"));

    // Nothing keeps release 0.1 from starting in a namespace where we run nothing, so we give way.
    new.terminate().await?;
    says(&far, &[RUNS_PREPULL]).await?;
    old.win().await;
    let gives_way = stands_by("prepull", "old");
    let gives_way = [gives_way.as_str()];
    tokio::select! {
        () = old.hold() => anyhow::bail!("release 0.1 has lost its Lease"),
        said = says(&far, &gives_way) => said,
    }
}

#[tokio::test]
async fn of_candidates_that_start_together_one_wins() -> Result<()> {
    let cluster = with_namespaces().await?;
    let candidate = |namespace: &str| {
        Election::new(&cluster.client(), namespace, namespace.to_owned()).for_controllers(["a"])
    };
    let mut candidates = [Launcher::NAMESPACE, "other", "default"].map(candidate);
    let wins = candidates.iter_mut().map(async |election| {
        let mut standbys = election.standbys();
        tokio::select! {
            () = election.win() => true,
            _ = standbys.wait_for(|standbys| standbys.contains_key("a")) => false,
        }
    });
    let wins = futures::future::join_all(wins).await;
    assert_eq!(wins.iter().filter(|has_won| **has_won).count(), 1);
    Ok(())
}

#[tokio::test]
async fn a_leader_of_all_controllers_renews_with_two_requests() -> Result<()> {
    let cluster = with_namespaces().await?;
    let proxy = Proxy::start(&cluster).await?;
    let launcher = Launcher::spawn(proxy.kubeconfig(), &[])?;
    let is_renewal = |request: &Exchange| {
        request.method == "PUT" && request.path.ends_with("/nodeward/leases/nodeward")
    };
    launcher.wait_for_metric("nodeward_leader", Some(1)).await?;
    proxy.next_requests(1, is_renewal).await;
    let before = proxy.exchanges().len();
    proxy.next_requests(4, is_renewal).await;
    let mut requests = proxy.exchanges().split_off(before);
    requests.retain(|request| request.path.contains("/leases"));
    // And every ten seconds, a look for release 0.1.
    assert!(requests.len() <= 4 * 2 + 2, "it sent {}", requests.len());
    Ok(())
}

async fn holder(lease: &Object) -> Result<String> {
    let holder: Value = lease.get().await?["spec"]["holderIdentity"].take();
    Ok(holder.as_str().unwrap_or_default().to_owned())
}
