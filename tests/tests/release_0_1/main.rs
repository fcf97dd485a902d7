//! What release 0.1 (commit eb3a8f8) left in a cluster is carried on by this one.
//!
//! The `jsonl` files beside this one were read from the API server after that release had been
//! killed in mid-job on simulated nodes. Of each Node only what the release touches is kept. Never
//! edit them.

mod examples;

use anyhow::Result;
use nodeward_testkit::fleet::Runner;
use nodeward_testkit::{ControlPlane, Fleet, NodeSpec};
use nodeward_tests::{Launcher, UpgradeJob};
use serde_json::{Value, json};

const API: &str = "operations.kubeedge.io/v1alpha2";
const NEW: &str = "v1.34.3";

fn objects(lines: &str) -> Result<Vec<Value>> {
    Ok(lines.lines().map(serde_json::from_str).collect::<Result<_, _>>()?)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

#[tokio::test]
async fn its_jobs_stay_finished_or_go_on_where_they_were() -> Result<()> {
    let cluster = ControlPlane::start().await?;
    let fleet = Fleet::start(&cluster);
    let runner = Runner::install(&fleet);
    restore(&cluster, &fleet).await?;
    let finished =
        ["ImagePrePullJob", "NodeUpgradeJob"].map(|kind| cluster.object(API, kind, "finished"));
    let before = (finished[0].get().await?, finished[1].get().await?);
    let _launcher = Launcher::start(&cluster, &["--leader-elect=false"]).await?;

    let upgrade =
        UpgradeJob::track(&cluster, cluster.object(API, "NodeUpgradeJob", "half-done")).await?;
    assert_eq!(upgrade.succeeds().await?["reason"], "3 of 3 nodes succeeded");
    for node in ["half-1", "half-2"] {
        assert!(upgrade.leaves(node, NEW).await?["spec"]["unschedulable"].is_null());
        assert_eq!(runner.installs_on(node), [NEW]);
    }

    let prepull = cluster.object(API, "ImagePrePullJob", "half-done");
    prepull
        .wait_until("it has completed", |job| job["status"]["reason"] == "3 of 3 nodes succeeded")
        .await?;

    fleet.add([NodeSpec::new("pool-4").edge().label("group", "pool")]).await?;
    let is_warm = |node: &Value| node["metadata"]["labels"]["warm.nodeward.dev/app"] == "true";
    cluster.object("v1", "Node", "pool-4").wait_until("it is warm", is_warm).await?;

    let mut worked_on: Vec<_> = fleet.runs().into_iter().map(|run| run.node).collect();
    worked_on.sort();
    worked_on.dedup();
    assert_eq!(worked_on, ["half-1", "half-2", "pool-4", "pull-1", "pull-2"]);
    let resumed = fleet.runs().into_iter().filter(|run| run.node == "pull-1");
    assert_eq!(resumed.map(|run| run.images().join(" ")).collect::<Vec<_>>(), ["flaky:1"]);
    assert_eq!((finished[0].get().await?, finished[1].get().await?), before);
    Ok(())
}

async fn restore(cluster: &ControlPlane, fleet: &Fleet) -> Result<()> {
    let policy = nodeward_rollout::crd::shared();
    let crds = [nodeward_prepull::crds(), nodeward_upgrade::crds(), policy].concat();
    for crd in &crds {
        cluster.apply(&json!(crd)).await?;
        let stored = objects(concat!(include_str!("settings.jsonl"), include_str!("jobs.jsonl")))?;
        for object in stored.iter().filter(|object| object["kind"] == crd.spec.names.kind) {
            cluster
                .restore(&format!("{}/{}", crd.spec.group, crd.spec.names.plural), object)
                .await?;
        }
    }
    for node in objects(include_str!("nodes.jsonl"))? {
        let (metadata, name) = (&node["metadata"], text(&node["metadata"]["name"]));
        // The node in mid-upgrade gets its new version from the Apply that runs again below.
        let is_claimed = metadata["annotations"].is_object();
        let version = if is_claimed {
            "v1.33.4"
        } else {
            text(&node["status"]["nodeInfo"]["kubeletVersion"])
        };
        fleet.add([NodeSpec::new(name).version(version)]).await?;
        let mut restored = cluster.object("v1", "Node", name).get().await?;
        (restored["metadata"], restored["spec"]) = (metadata.clone(), node["spec"].clone());
        cluster.restore("minions", &restored).await?;
    }
    cluster.create_namespace(Launcher::NAMESPACE).await?;
    let pods = objects(include_str!("pods.jsonl"))?;
    // In this order, which gives the simulated host the journal that it had.
    for stage in ["check", "apply", "settle", "pull"] {
        for pod in
            pods.iter().filter(|pod| pod["metadata"]["annotations"]["nodeward.dev/stage"] == stage)
        {
            let pod = cluster.apply(pod).await?;
            pod.wait_until("it has ended", |pod| {
                matches!(text(&pod["status"]["phase"]), "Succeeded" | "Failed")
            })
            .await?;
        }
    }
    Ok(())
}
