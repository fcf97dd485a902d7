//! A `HostRelease` forward and back.

use std::fs;

use anyhow::{Result, ensure};
use nodeward_testkit::real::{Machine, RealNode, busybox};
use nodeward_testkit::{Signal, Tool, eventually};
use nodeward_tests::{DesiredState, Launcher};
use serde_json::{Value, json};

use crate::host::{self, Workload};
use crate::servers::{Prometheus, Server};
use crate::site::Site;
use crate::{NEW, OLD, payload};

const BROKEN: &str = "v1.34.4";

async fn release(site: &Site, image: &str, policy: &str) -> Result<DesiredState> {
    let spec = json!({"labelSelector": {}, "version": OLD, "image": image, "allow": ["Undrained"], "profile": "quick", "policy": policy});
    let release = DesiredState::create(site, "HostRelease", "shops", spec).await?;
    release.is("Ready", "2 of 2 nodes current").await?;
    Ok(release)
}

/// Removes every image of the repository.
async fn remove_images(node: &RealNode, repository: &str) -> Result<()> {
    for image in node.images().await?.iter().filter(|image| image.starts_with(repository)) {
        node.run(&["ctr", "--namespace=k8s.io", "images", "remove", "--sync", image]).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_revert_takes_all_nodes_back_from_their_own_backups() -> Result<()> {
    let site = Site::start("upgrade-revert", 3).await?;
    let late = &site.nodes()[2];
    late.run(&["systemctl", "stop", "kubelet"]).await?;
    late.object().delete().await?;
    let broken = payload::stand_in(json!({"version": BROKEN, "exitAfterSeconds": 0}))?;
    let agents = [
        (OLD, payload::real(Tool::OldKubelet).await?),
        (NEW, payload::real(Tool::Kubelet).await?),
        (BROKEN, broken),
    ];
    for (version, agent) in agents {
        site.registry().push(&format!("kubelet:{version}"), &payload::image(agent)).await?;
    }
    let mut workloads = Vec::new();
    for node in &site.nodes()[..2] {
        workloads.push(Workload::start(&site, node).await?);
    }
    let image = site.registry().reference("kubelet");
    let release = release(&site, &image, "no-canary").await?;
    release.edit(json!({"version": NEW, "concurrency": 2})).await?;
    release.is("Ready", "2 of 2 nodes current").await?;

    late.run(&["systemctl", "start", "kubelet"]).await?;
    release.is("Ready", "3 of 3 nodes current").await?;
    workloads.push(Workload::start(&site, late).await?);
    for node in site.nodes() {
        assert_eq!(host::steady_kubelet(node).await?, NEW);
    }

    release.edit(json!({"version": BROKEN, "concurrency": 1})).await?;
    let has_failed_twice =
        |entry: &Value| entry["attempt"] == 2 && entry["reason"].to_string().contains("RolledBack");
    release.entry_when("node-1", has_failed_twice).await?;
    release.is("Stalled", "rolled back to v1.34.3").await?;
    assert_eq!(host::installs(&site.nodes()[0])?, 3);

    site.registry().stop();
    for node in site.nodes() {
        remove_images(node, &image).await?;
        assert!(!node.images().await?.concat().contains(&image));
    }
    release.edit(json!({"version": OLD, "concurrency": 3})).await?;
    release.is("Ready", "3 of 3 nodes current").await?;
    for (node, workload) in site.nodes().iter().zip(workloads) {
        assert_eq!(host::steady_kubelet(node).await?, OLD);
        workload.assert_undisturbed().await?;
    }
    Ok(())
}

/// The till exits for as long as its node has the stand-in for a kubelet, which runs a real one.
#[tokio::test]
async fn a_revision_that_breaks_a_workload_is_rolled_back_unless_the_gate_cannot_answer()
-> Result<()> {
    let metrics = Server::start().await?;
    let Some(mut prometheus) = Prometheus::start(&metrics).await? else { return Ok(()) };
    let site = Site::without_controller("upgrade-withdrawal", &[Machine::default(); 2]).await?;
    let mut launcher = Launcher::command()?;
    launcher.arg(format!("--gate-endpoints={}", json!([{"url": prometheus.url}])));
    site.launch(launcher, "nodeward:e2e", "upgrade")?;
    let [canary, other] = [0, 1].map(|index| &site.nodes()[index]);
    fs::copy(Tool::Kubelet.path().await?, canary.path("/opt/kubelet")?)?;
    site.registry().push("till:1", &busybox()?).await?;
    let script = "until /bin/busybox tail -c 99 /host/kubelet | /bin/busybox grep -q delegate; do /bin/busybox sleep 1; done; exit 1";
    let till = site.apply(&json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"name": "till"},
        "spec": {
            "nodeName": canary.name(),
            "volumes": [{"name": "programs", "hostPath": {"path": "/usr/bin"}}],
            "containers": [{
                "name": "till", "image": site.registry().reference("till:1"), "command": ["/bin/busybox", "sh", "-c", script],
                "volumeMounts": [{"name": "programs", "mountPath": "/host"}],
            }],
        },
    }))
    .await?;
    let till_is = async |is_ready: bool| {
        let is_so = |pod: &Value| pod["status"]["containerStatuses"][0]["ready"] == is_ready;
        till.wait_until(&format!("its readiness is {is_ready}"), is_so).await
    };
    till_is(true).await?;
    let policy = json!({"waves": [1], "soak": "10m", "onFailure": "Rollback"});
    let policy = json!({"apiVersion": "nodeward.dev/v1alpha1", "kind": "RolloutPolicy", "metadata": {"name": "careful"}, "spec": policy});
    let policy = site.apply(&policy).await?;
    let agent = payload::stand_in(json!({"delegate": ["/opt/kubelet"]}))?;
    let release =
        release(&site, &payload::push(site.registry(), "breaking", agent).await?, "careful")
            .await?;
    let goes_back = async |cause: &str| {
        release.is("Stalled", cause).await?;
        release.is("Stalled", "node-1: taken back to v1.33.4").await?;
        ensure!(
            host::steady_kubelet(canary).await? == OLD && host::installs(other).unwrap_or(0) == 0
        );
        Ok(())
    };

    release.edit(json!({"version": NEW})).await?;
    goes_back("withdrawn, because the workloads gate failed on node-1: the Pod default/till")
        .await?;
    till_is(true).await?;

    let gate = json!({"name": "tills", "url": prometheus.url, "query": "tills_down", "max": 0});
    policy
        .patch(
            &json!({"spec": {"soak": "5s", "gates": {"workloads": false, "prometheus": [gate]}}}),
        )
        .await?;
    prometheus.process.signal(Signal::STOP)?;
    release.patch(&json!({"metadata": {"annotations": {"nodeward.dev/retry": "1"}}})).await?;
    release.is("Reconciling", "which gives no answer").await?;
    till_is(false).await?;
    eventually("the canary has kept the revision", async || {
        ensure!(host::steady_kubelet(canary).await? == format!("stand-in {NEW}"));
        release.is("Reconciling", "1 of 2 nodes current, 1 pending").await
    })
    .await?;

    metrics.answer("/metrics", 200, "tills_down 1\n");
    prometheus.process.signal(Signal::CONT)?;
    goes_back("withdrawn, because the Prometheus gate").await
}
