//! Real disks, under kubelets that evict at their default thresholds.

use anyhow::Result;
use nodeward_testkit::{Image, real::RealCluster};
use nodeward_tests::Installation;
use serde_json::{Value, json};

use crate::job::{self, Ended};
use crate::{push_scratch, run_workload, values};

const ROOMY: &str = "node-1";
const TIGHT: &str = "node-2";

#[tokio::test]
async fn a_pull_that_would_have_a_workload_evicted_is_refused() -> Result<()> {
    let cluster =
        Installation::with_disks("disks", &[RealCluster::ROOMY_DISK, 2 << 30], &values()).await?;
    let (registry, tight) = (cluster.registry(), &cluster.nodes()[1]);
    for node in cluster.nodes() {
        node.use_default_eviction().await?;
    }
    // Our own image is far larger in tests than it ships, so it arrives before the disk is filled.
    let small = push_scratch(registry, "small:1").await?;
    job::run(&cluster, "small", json!({"nodeNames": [TIGHT], "images": [small]}))
        .await?
        .assert_succeeded(TIGHT);
    let workload =
        run_workload(&cluster, TIGHT, "workload", &registry.reference("pause:1")).await?;
    tight.fill_disk(78).await?;

    // containerd keeps the layer, and an unpacked copy of it.
    let half = usize::try_from(tight.disk()?.capacity / 100 * 6)?;
    registry.push("large:1", &Image::new().file("/data", vec![1; half], 0o644)).await?;
    let large = registry.reference("large:1");
    let job =
        job::run(&cluster, "refused", json!({"nodeNames": [TIGHT, ROOMY], "images": [large]}))
            .await?;
    job.assert_failed(TIGHT, "Failure", "would take the disk from 78% to 90% full");
    job.assert_succeeded(ROOMY);
    assert!(cluster.nodes()[0].images().await?.contains(&large));
    assert!(!tight.images().await?.contains(&large));
    assert_eq!(tight.disk()?.percent_with(0), 78);
    assert_eq!(workload.get().await?["status"]["phase"], "Running");

    // The disk has no room for an image of this size, but the node holds this one.
    let held = json!({"nodeward.dev/images-size": "1Gi"});
    let job = annotated(&cluster, "held", held, &registry.reference("pause:1")).await?;
    job.assert_succeeded(TIGHT);

    annotated(&cluster, "allowed", json!({"nodeward.dev/allow-low-disk": "true"}), &large).await?;
    let is_evicted = |pod: &Value| pod["status"]["reason"] == "Evicted";
    workload.wait_until("it is evicted", is_evicted).await.map(drop)
}

/// Pulls an image on the tight node.
async fn annotated(
    cluster: &Installation,
    name: &str,
    annotations: Value,
    image: &str,
) -> Result<Ended> {
    let template = json!({"nodeNames": [TIGHT], "images": [image]});
    Ended::wait_for(&job::annotated(cluster, name, &annotations, template).await?).await
}
