//! One `helm upgrade` replaces the chart and the image of release 0.1 in the middle of two jobs.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use nodeward_testkit::real::RealNode;
use nodeward_testkit::{Image, Object, Tool, eventually};
use nodeward_tests::{Installation, Launcher, UpgradeJob};
use serde_json::{Value, json};

use crate::host::{self, Gate};
use crate::{NEW, OLD, UPGRADED, payload};

const NODES: [&str; 3] = ["node-1", "node-2", "node-3"];
const OURS: &str = "nodeward.dev/v1alpha1";

#[tokio::test]
#[ignore = "only in a full run"]
async fn its_jobs_go_on_with_no_other_step() -> Result<()> {
    let values = json!({"nodeSelector": {"kubernetes.io/hostname": "node-1"}});
    let site = Installation::of_release_0_1("helm-upgrade-from-0.1", 3, &values).await?;
    // An upgrade takes the controller's node last.
    let [last, done, swapped] = [0, 1, 2].map(|index| &site.nodes()[index]);
    let finished = finish_jobs(&site).await?;

    Gate::SWAPPED.close(swapped)?;
    let upgrade = start_upgrade(&site).await?;
    upgrade.leaves(done.name(), NEW).await?;
    set_pod_network(done, false).await?;
    let prepull = start_prepull(&site, "half-pulled").await?;
    Gate::SWAPPED.reached(swapped).await?;
    let pulled = is_at(&prepull, ["Successful", "InProgress", "Pending"]).await?;
    let upgraded = is_at(&upgrade, ["Pending", "Successful", "InProgress"]).await?;
    let kubelet = host::main_pid(done, "kubelet").await?;
    let before = (finished[0].get().await?, finished[1].get().await?);
    let old = site.controller_pods().await?.remove(0);
    assert!(site.list(OURS, "NodeRollout", "").await.is_err(), "release 0.1 has no such kind");

    site.upgrade_reusing_values().await?;

    // Only the new release may see the nodes move on.
    let old = format!("{}/{}", Launcher::NAMESPACE, text(&old["metadata"]["name"]));
    site.object("v1", "Pod", &old).wait_until_gone().await?;
    for job in [&pulled, &upgraded] {
        has_record(&site, job, "Running").await?;
    }
    assert_eq!(super::journal_format(swapped)?, 1);
    Gate::SWAPPED.open(swapped)?;
    set_pod_network(done, true).await?;

    upgrade.succeeds().await?;
    for node in site.nodes() {
        upgrade.node(node.name()).await?.assert(UPGRADED, &[]);
        assert!(host::is_left_at(&upgrade, node, NEW).await?["spec"]["unschedulable"].is_null());
        assert_eq!(host::installs(node)?, 1, "{}", node.name());
    }
    assert_eq!(super::journal_format(last)?, 2);
    assert_eq!(upgrade.node(done.name()).await?.0, *entry(&upgraded, done.name()));
    assert_eq!(host::main_pid(done, "kubelet").await?, kubelet);

    let ended = completes(&prepull).await?;
    assert_eq!(entry(&ended, "node-1"), entry(&pulled, "node-1"));
    for node in site.nodes() {
        assert_eq!(entry(&ended, node.name())["phase"], "Successful", "{ended:#}");
        assert!(node.images().await?.contains(&site.registry().reference("half-pulled:1")));
    }

    for job in [&pulled, &upgraded] {
        let record = has_record(&site, job, "Completed").await?;
        assert_eq!(record["status"]["counts"]["succeeded"], NODES.len());
    }
    eventually("no task Pod is left", async || {
        let pods = site.list("v1", "Pod", "nodeward.dev/job-uid").await?;
        ensure!(pods.is_empty(), "{:#}", json!(pods));
        Ok(())
    })
    .await?;
    for image in ["finished", "half-pulled"] {
        assert_eq!(pullers(&site, image).await?, NODES, "{image}");
    }
    // With their resource versions, so nothing was written.
    assert_eq!((finished[0].get().await?, finished[1].get().await?), before);
    Ok(())
}

/// One job of each kind. The upgrade has nothing to do, which saves its time.
async fn finish_jobs(site: &Installation) -> Result<[Object; 2]> {
    let prepull = start_prepull(site, "finished").await?;
    let image = site.registry().reference("kubelet");
    let spec = json!({"version": OLD, "image": image, "nodeNames": NODES});
    let upgrade = UpgradeJob::create(site, "finished", &[], spec).await?;
    upgrade.succeeds().await?;
    completes(&prepull).await?;
    Ok([prepull, Object::clone(&upgrade)])
}

/// It says nothing that release 0.1 does not know. It drains, since the minor version changes.
async fn start_upgrade(site: &Installation) -> Result<UpgradeJob> {
    let kubelet = payload::real(Tool::Kubelet).await?;
    let image = payload::push(site.registry(), "kubelet", kubelet).await?;
    site.apply(&host::profile("quick", "2s", "15m")).await?;
    site.apply(&json!({
        "apiVersion": OURS, "kind": "RolloutPolicy",
        "metadata": {"name": "drain"}, "spec": {"drain": {}},
    }))
    .await?;
    let spec = json!({"version": NEW, "image": image, "nodeNames": NODES, "timeoutSeconds": 900});
    UpgradeJob::create(site, "half-upgraded", &[("profile", "quick"), ("policy", "drain")], spec)
        .await
}

/// Pulls an image that is named as the job is, on one node at a time.
async fn start_prepull(site: &Installation, name: &str) -> Result<Object> {
    let image = format!("{name}:1");
    site.registry().push(&image, &Image::new().file("/name", name, 0o644)).await?;
    let images = [site.registry().reference(&image)];
    let template = json!({"nodeNames": NODES, "images": images, "timeoutSeconds": 900});
    site.apply(&json!({
        "apiVersion": "operations.kubeedge.io/v1alpha2", "kind": "ImagePrePullJob",
        "metadata": {"name": name}, "spec": {"imagePrePullTemplate": template},
    }))
    .await
}

/// Takes the node's CNI plugin away, so that no sandbox starts, or puts it back.
async fn set_pod_network(node: &RealNode, works: bool) -> Result<()> {
    let (plugin, aside) = ("/usr/lib/cni/bridge", "/usr/lib/cni/aside");
    let (from, to) = if works { (aside, plugin) } else { (plugin, aside) };
    node.run(&["mv", from, to]).await.map(drop)
}

/// Waits until the [`NODES`] have these phases, and returns the job.
async fn is_at(job: &Object, phases: [&str; 3]) -> Result<Value> {
    let has_them = |job: &Value| NODES.map(|node| text(&entry(job, node)["phase"])) == phases;
    job.wait_until(&format!("its nodes are {phases:?}"), has_them).await
}

async fn completes(job: &Object) -> Result<Value> {
    job.wait_until("it has completed", |job| job["status"]["phase"] == "Completed").await
}

/// Waits until the job's `NodeRollout` is in `phase`, and returns it.
async fn has_record(site: &Installation, job: &Value, phase: &str) -> Result<Value> {
    let job = &job["metadata"];
    eventually(&format!("the record of {} is {phase}", job["name"]), async || {
        let mut records = site.list(OURS, "NodeRollout", "").await?.into_iter();
        let record = records.find(|record| record["spec"]["owner"]["uid"] == job["uid"]);
        let record = record.context("there is none")?;
        ensure!(record["status"]["phase"] == phase, "{record:#}");
        Ok(record)
    })
    .await
}

/// The node of each Pod that has pulled `image` or found it there, by the kubelets' Events.
async fn pullers(site: &Installation, image: &str) -> Result<Vec<String>> {
    let image = site.registry().reference(image);
    let events = site.list("v1", "Event", "").await?;
    let pods: BTreeSet<_> = events
        .iter()
        .filter(|event| event["reason"] == "Pulled" && text(&event["message"]).contains(&image))
        .map(|event| (text(&event["source"]["host"]), text(&event["involvedObject"]["uid"])))
        .collect();
    Ok(pods.into_iter().map(|(node, _)| node.to_owned()).collect())
}

fn entry<'a>(job: &'a Value, node: &str) -> &'a Value {
    let mut entries = job["status"]["nodeStatus"].as_array().into_iter().flatten();
    entries.find(|entry| entry["nodeName"] == node).unwrap_or(&Value::Null)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
