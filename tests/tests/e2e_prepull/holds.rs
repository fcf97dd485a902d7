//! Holds, and the guard of the disk, under a kubelet that evicts at its default thresholds.

use anyhow::{Result, ensure};
use nodeward_testkit::real::{Debian, Link, Machine, RealNode};
use nodeward_testkit::{Image, eventually};
use nodeward_tests::{DesiredState, Installation};
use serde_json::{Value, json};

use crate::job::{self, Ended};
use crate::{MEGABYTE, push_scratch, run_workload, unique_bytes, values_with_socket};

/// Its containerd is 1.6.20.
const TOO_OLD: &str = "node-1";
const NODE: &str = "node-2";
const PIN: &str = "io.cri-containerd.pinned=pinned";

#[tokio::test]
async fn held_images_stay_and_never_cost_a_workload() -> Result<()> {
    let machines = [Machine::default(), Machine { disk: 2 << 30, debian: Debian::Trixie }];
    let mut values = values_with_socket();
    values["controllers"]["prepull"]["maxHeldPercent"] = json!(2);
    let cluster = Installation::with_machines("holds", &machines, &values).await?;
    let node = &cluster.nodes()[1];
    node.use_default_eviction().await?;
    let hasty = json!({"imageMinimumGCAge": "1s", "evictionPressureTransitionPeriod": "1s"});
    node.configure_kubelet(&hasty).await?;
    a_set_fetches_an_image_that_has_gone(&cluster, node).await?;
    a_full_disk_ends_in_a_cause(&cluster, node).await?;
    holds_last_as_long_as_their_owners(&cluster, node).await?;
    job::wait_until_tidy(&cluster).await
}

async fn ctr(node: &RealNode, words: &[&str]) -> Result<String> {
    node.run(&[&["ctr", "--namespace=k8s.io", "images"], words].concat()).await
}

/// The line of the name that is the image's id, with its labels.
async fn by_id(node: &RealNode, image: &str) -> Result<String> {
    let list = ctr(node, &["list"]).await?;
    let line = list.lines().find(|line| line.starts_with(image)).unwrap_or_default();
    let digest = line.split_whitespace().nth(2).unwrap_or("none");
    Ok(list.lines().filter(|line| line.starts_with("sha256:") && line.contains(digest)).collect())
}

async fn set(cluster: &Installation, name: &str, mut spec: Value) -> Result<DesiredState> {
    spec["labelSelector"] = json!({"matchLabels": {"kubernetes.io/hostname": NODE}});
    let set = DesiredState::create(cluster, "ImageSet", name, spec).await?;
    set.is("Ready", "").await?;
    Ok(set)
}

async fn holding_job(cluster: &Installation, name: &str, template: Value) -> Result<Ended> {
    let annotations = json!({"nodeward.dev/hold": "true"});
    Ended::wait_for(&job::annotated(cluster, name, &annotations, template).await?).await
}

async fn delete_job(cluster: &Installation, name: &str) -> Result<()> {
    cluster.object("operations.kubeedge.io/v1alpha2", "ImagePrePullJob", name).delete().await
}

async fn wait_for_images(node: &RealNode, present: &[&String], absent: &[&String]) -> Result<()> {
    eventually(&format!("the node has {present:?}, and not {absent:?}"), async || {
        let images = node.images().await?;
        let has = |image: &&String| images.contains(image);
        ensure!(present.iter().all(has) && !absent.iter().any(has), "{images:?}");
        Ok(())
    })
    .await
}

async fn wait_for_notes(node: &RealNode, expected: &[&str]) -> Result<()> {
    let has_them = |node: &Value| {
        let all = node["metadata"]["annotations"].as_object().into_iter().flatten();
        let notes = all.filter(|(key, _)| key.starts_with("nodeward.dev/hold."));
        let mut notes: Vec<_> = notes.filter_map(|(_, value)| value.as_str()).collect();
        notes.sort_unstable();
        notes == expected
    };
    node.object().wait_until(&format!("it notes {expected:?}"), has_them).await.map(drop)
}

async fn wait_for_pressure(node: &RealNode, status: &str) -> Result<()> {
    let has_it = |node: &Value| {
        let mut conditions = node["status"]["conditions"].as_array().into_iter().flatten();
        conditions.any(|it| it["type"] == "DiskPressure" && it["status"] == status)
    };
    node.object().wait_until(&format!("DiskPressure is {status}"), has_it).await.map(drop)
}

async fn a_set_fetches_an_image_that_has_gone(
    cluster: &Installation,
    node: &RealNode,
) -> Result<()> {
    let image = push_scratch(cluster.registry(), "verified:1").await?;
    let set = set(cluster, "verified", json!({"images": [image], "verifyInterval": "10s"})).await?;
    ctr(node, &["remove", &image]).await?;
    wait_for_images(node, &[&image], &[]).await?;
    set.delete().await
}

async fn a_full_disk_ends_in_a_cause(cluster: &Installation, node: &RealNode) -> Result<()> {
    let (registry, relay) = (cluster.registry(), cluster.relay()?);
    let workload = run_workload(cluster, NODE, "workload", &registry.reference("pause:1")).await?;
    registry
        .push("over:1", &Image::new().file("/data", unique_bytes(30 * MEGABYTE), 0o644))
        .await?;
    let over = registry.reference("over:1");
    let job = holding_job(cluster, "over", json!({"nodeNames": [NODE], "images": [over]})).await?;
    job.assert_failed(NODE, "Successful", "not held: 1 image would bring the held images to 57.");
    assert!(!by_id(node, &over).await?.contains(PIN));
    delete_job(cluster, "over").await?;

    // No other node has shown its size.
    node.fill_disk(82).await?;
    registry
        .push("large:1", &Image::new().file("/data", unique_bytes(100 * MEGABYTE), 0o644))
        .await?;
    relay.set(Link { rate: 20_000_000, ..Link::default() });
    let large = relay.reference("large:1");
    let template = json!({"nodeNames": [NODE], "images": [large]});
    let watch = async {
        while node.disk()?.room() > 0 {
            tokio::time::sleep(std::time::Duration::from_millis(50)).await;
        }
        anyhow::bail!("the disk has filled")
    };
    let pull = async {
        let job = holding_job(cluster, "large", template).await?;
        job.assert_failed(NODE, "Failure", "would take the disk from 82% to 92% full");
        delete_job(cluster, "large").await?;
        wait_for_notes(node, &[]).await?;
        job::wait_until_tidy(cluster).await
    };
    tokio::select! { ended = watch => ended, ended = pull => ended }?;
    assert!(!node.images().await?.contains(&large));
    assert_eq!(workload.get().await?["status"]["phase"], "Running");
    node.free_disk()?;
    workload.delete().await
}

async fn holds_last_as_long_as_their_owners(cluster: &Installation, node: &RealNode) -> Result<()> {
    let push = async |name| push_scratch(cluster.registry(), name).await;
    let (held, loose) = (push("held:1").await?, push("loose:1").await?);
    let (dropped, shared, theirs) =
        (push("dropped:1").await?, push("shared:1").await?, push("theirs:1").await?);
    job::run(cluster, "loose", json!({"nodeNames": [NODE], "images": [loose, theirs]})).await?;
    let id = by_id(node, &theirs).await?;
    ctr(node, &["label", id.split(' ').next().unwrap_or_default(), PIN]).await?;

    let set =
        set(cluster, "held", json!({"images": [held, dropped, shared, theirs], "hold": true}))
            .await?;
    let job =
        holding_job(cluster, "shared", json!({"nodeNames": [TOO_OLD, NODE], "images": [shared]}))
            .await?;
    job.assert_failed(TOO_OLD, "Successful", "not held: containerd 1.6.20");
    // Another pull of a held tag leaves the hold alone.
    let always = json!({"nodeward.dev/pull-policy": "Always"});
    let again =
        job::annotated(cluster, "again", &always, json!({"nodeNames": [NODE], "images": [held]}));
    Ended::wait_for(&again.await?).await?.assert_succeeded(NODE);
    job::wait_until_tidy(cluster).await?;

    // The kubelet removes images only above 85%, and those of the earlier cases give it 3% back.
    node.fill_disk(92).await?;
    wait_for_pressure(node, "True").await?;
    let runner = cluster.registry().reference("nodeward:e2e");
    wait_for_images(node, &[&held, &dropped, &shared, &theirs, &runner], &[&loose]).await?;
    assert!(by_id(node, &runner).await?.contains(PIN));
    set.edit(json!({"images": [held, shared, theirs]})).await?;
    set.is("Ready", "").await?;
    wait_for_images(node, &[&held, &shared, &theirs], &[&dropped]).await?;

    node.cut_link().await?;
    set.delete().await?;
    assert_eq!(set.try_get().await?, None);
    wait_for_notes(node, &["1 held", "1 releasing"]).await?;
    assert!(by_id(node, &held).await?.contains(PIN));
    node.restore_link().await?;
    wait_for_notes(node, &["1 held"]).await?;
    wait_for_images(node, &[&shared, &theirs], &[&held]).await?;

    delete_job(cluster, "shared").await?;
    wait_for_notes(node, &[]).await?;
    wait_for_images(node, &[&theirs], &[&shared]).await?;
    assert!(!ctr(node, &["list"]).await?.contains("nodeward.dev/"));
    Ok(())
}
