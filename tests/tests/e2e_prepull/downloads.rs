//! Images that cross a link which drops. `docs/performance.md` has the figures that this prints.

use anyhow::{Result, ensure};
use nodeward_testkit::real::{CacheProgram, Debian, Link, Machine, RealNode, Relay};
use nodeward_testkit::{Image, Object, eventually, eventually_within};
use nodeward_tests::{Installation, UpgradeJob, plugin::Plugin};
use serde_json::{Value, json};

use crate::job::{self, Ended};
use crate::{MEGABYTE, unique_bytes, values, values_with_socket};

const SIZE: u64 = 36 * MEGABYTE;
const DROPPING: Link =
    Link { rate: 10_000_000, drops_every: Some(10 * MEGABYTE), fails_after: None };
const NODES: [&str; 3] = ["node-1", "node-2", "node-3"];
/// They have containerd 1.7 and 1.6.
const NEWER: &str = "node-2";
const OLDER: &str = "node-3";

#[tokio::test]
async fn downloads_resume_and_cross_the_link_once() -> Result<()> {
    let machines = [Debian::Bookworm, Debian::Trixie, Debian::Bookworm];
    let machines = machines.map(|debian| Machine { debian, ..Machine::default() });
    let cluster = Installation::with_machines("thin-links", &machines, &values()).await?;
    let relay = cluster.relay()?;
    without_the_socket_each_drop_loses_the_download(&cluster, &relay).await?;
    cluster.upgrade(&values_with_socket()).await?;
    an_image_arrives(&cluster, &relay, NEWER, 1).await?;
    the_socket_is_found_where_k3s_has_it(&cluster, &relay).await?;
    a_payload_arrives(&cluster, &relay).await?;
    a_download_outlasts_a_stall_an_outage_and_a_restart(&cluster, &relay).await?;
    a_cancelled_job_leaves_no_lease(&cluster, &relay).await?;
    a_site_downloads_once(&cluster, &relay).await?;
    job::wait_until_tidy(&cluster).await
}

/// An image of [`SIZE`] that no node has a part of.
fn image(layers: u64) -> Image {
    let first = Image::new().file("/data-0", unique_bytes(SIZE / layers), 0o644);
    let more = |image: Image, number| {
        image.layer().file(&format!("/data-{number}"), unique_bytes(SIZE / layers), 0o644)
    };
    (1..layers).fold(first, more)
}

/// A job with no retries, and its image.
async fn start(
    (cluster, relay): (&Installation, &Relay),
    (name, node): (&str, &str),
    (layers, link): (u64, Link),
) -> Result<(Object, String)> {
    cluster.registry().push(&format!("{name}:1"), &image(layers)).await?;
    relay.take_sent();
    relay.set(link);
    let image = relay.reference(&format!("{name}:1"));
    Ok((job::start(cluster, name, json!({"nodeNames": [node], "images": [image]})).await?, image))
}

#[track_caller]
fn assert_sent_once(relay: &Relay, what: &str, size: u64) {
    let sent = relay.take_sent();
    println!("{what}: {sent} bytes were sent for {size}");
    assert!((size..=size + size / 10).contains(&sent), "{what}: {sent} bytes for {size}");
}

/// Our leases on the node, and its unfinished downloads.
async fn leftovers(node: &RealNode) -> Result<Vec<String>> {
    let ctr =
        async |words: [&str; 2]| node.run(&["ctr", "--namespace=k8s.io", words[0], words[1]]).await;
    let all = ctr(["leases", "list"]).await? + &ctr(["content", "active"]).await?;
    let ours =
        all.lines().filter(|line| line.starts_with("nodeward-") || line.starts_with("layer-"));
    Ok(ours.map(str::to_owned).collect())
}

async fn wait_until_it_says(job: &Object, words: &str) -> Result<()> {
    let says = |job: &Value| job["status"].to_string().contains(words);
    job.wait_until(&format!("it says {words:?}"), says).await.map(drop)
}

async fn without_the_socket_each_drop_loses_the_download(
    cluster: &Installation,
    relay: &Relay,
) -> Result<()> {
    let (job, image) = start((cluster, relay), ("lost", NEWER), (1, DROPPING)).await?;
    let times = if is_full_run() { 3 } else { 1 };
    let has_sent_more = async || {
        ensure!(relay.sent() > times * SIZE + SIZE / 10, "{} bytes", relay.sent());
        Ok(())
    };
    eventually_within(
        std::time::Duration::from_secs(600),
        "more than the image was sent",
        has_sent_more,
    )
    .await?;
    wait_until_it_says(&job, "cannot resume, first on node-2: --runtime-socket is off").await?;
    job.delete().await?;
    job::wait_until_tidy(cluster).await?;
    assert!(!cluster.nodes()[1].images().await?.contains(&image));
    println!("without the socket: {} bytes were sent, and {SIZE} did not arrive", relay.sent());
    Ok(())
}

async fn an_image_arrives(
    cluster: &Installation,
    relay: &Relay,
    node: &str,
    layers: u64,
) -> Result<()> {
    let name = format!("layers-{layers}");
    let (job, image) = start((cluster, relay), (&name, node), (layers, DROPPING)).await?;
    Ended::wait_for(&job).await?.assert_pulled(node, &[image]);
    assert_sent_once(relay, &name, SIZE);
    Ok(())
}

/// The kubelet keeps the connection that it has.
async fn the_socket_is_found_where_k3s_has_it(cluster: &Installation, relay: &Relay) -> Result<()> {
    let node = &cluster.nodes()[2];
    node.run(&["mkdir", "--parents", "/run/k3s/containerd"]).await?;
    node.run(&["mv", "/run/containerd/containerd.sock", "/run/k3s/containerd"]).await?;
    an_image_arrives(cluster, relay, OLDER, 4).await?;
    node.run(&["mv", "/run/k3s/containerd/containerd.sock", "/run/containerd"]).await.map(drop)
}

/// The payload holds no agent, which only a check that runs in it can find.
async fn a_payload_arrives(cluster: &Installation, relay: &Relay) -> Result<()> {
    cluster.registry().push("payload:v1.34.3", &image(1)).await?;
    let spec =
        json!({"version": "v1.34.3", "image": relay.reference("payload"), "nodeNames": [NEWER]});
    let job = UpgradeJob::create(cluster, "payload", &[("allow-undrained", "true")], spec).await?;
    job.fails().await?;
    job.says(NEWER, "/usr/local/bin/kubelet").await?;
    assert!(cluster.nodes()[1].images().await?.contains(&relay.reference("payload:v1.34.3")));
    assert_sent_once(relay, "payload", SIZE);
    Ok(())
}

async fn a_download_outlasts_a_stall_an_outage_and_a_restart(
    cluster: &Installation,
    relay: &Relay,
) -> Result<()> {
    let (node, plugin) = (&cluster.nodes()[1], Plugin::on(cluster.kubeconfig()));
    let slow = Link { rate: 1_000_000, ..Link::default() };
    let (job, image) = start((cluster, relay), ("outage", NEWER), (1, slow)).await?;
    plugin.wait_until_it_says("status outage", "downloading: ").await?;
    relay.set(Link { rate: 0, ..slow });
    plugin.wait_until_it_says("status outage", "of 34.3 MiB: nothing has arrived for").await?;

    node.kill();
    cluster.kill_controller().await?;
    wait_until_it_says(&job, "the node is not Ready").await?;
    relay.set(Link { fails_after: Some(relay.sent() + 5 * MEGABYTE), ..Link::default() });
    node.boot().await?;
    wait_until_it_says(&job, "connection reset").await?;
    node.run(&["systemctl", "restart", "containerd"]).await?;
    relay.set(Link::default());
    Ended::wait_for(&job).await?.assert_pulled(NEWER, &[image]);
    assert_sent_once(relay, "outage", SIZE);
    wait_until_nothing_is_left(node).await
}

async fn a_cancelled_job_leaves_no_lease(cluster: &Installation, relay: &Relay) -> Result<()> {
    let node = &cluster.nodes()[2];
    let failing = Link { fails_after: Some(10 * MEGABYTE), ..Link::default() };
    let (job, _) = start((cluster, relay), ("cancelled", OLDER), (1, failing)).await?;
    wait_until_it_says(&job, "connection reset").await?;
    let kept = leftovers(node).await?;
    assert!(matches!(&kept[..], [lease, _] if lease.contains("gc.expire")), "{kept:?}");
    job.delete().await?;
    wait_until_nothing_is_left(node).await
}

async fn wait_until_nothing_is_left(node: &RealNode) -> Result<()> {
    eventually("the lease and the download are gone", async || {
        let left = leftovers(node).await?;
        ensure!(left.is_empty(), "{left:?}");
        Ok(())
    })
    .await
}

async fn a_site_downloads_once(cluster: &Installation, relay: &Relay) -> Result<()> {
    relay.set(Link::default());
    for node in cluster.nodes() {
        node.object().patch(&json!({"metadata": {"labels": {"site": "north"}}})).await?;
    }
    cluster
        .apply(&json!({
            "apiVersion": "nodeward.dev/v1alpha1", "kind": "RolloutPolicy",
            "metadata": {"name": "seed"}, "spec": {"topology": [{"label": "site", "seedFirst": true}]},
        }))
        .await?;
    // Distribution fetches the image twice even for one node.
    for (program, copies) in [(CacheProgram::Nginx, 1), (CacheProgram::Distribution, 2)] {
        let cache = cluster.cache(program).await?;
        let pull = async |how: &str, annotations: Value| {
            let name = format!("{program:?}-{how}").to_lowercase();
            cluster.registry().push(&format!("{name}:1"), &image(1)).await?;
            relay.take_sent();
            let images = [cache.reference(&format!("{name}:1"))];
            let template = json!({"nodeNames": NODES, "images": images, "concurrency": 3});
            let job =
                Ended::wait_for(&job::annotated(cluster, &name, &annotations, template).await?)
                    .await?;
            for node in NODES {
                job.assert_pulled(node, &images);
            }
            anyhow::Ok(name)
        };
        if is_full_run() {
            let name = pull("at-once", json!({})).await?;
            println!("{name}: {} bytes were sent for {SIZE}", relay.sent());
        }
        let name = pull("seeded", json!({"nodeward.dev/policy": "seed"})).await?;
        assert_sent_once(relay, &name, copies * SIZE);
    }
    Ok(())
}

fn is_full_run() -> bool {
    std::env::var_os("NODEWARD_E2E_FULL").is_some()
}
