//! A real FUSE daemon is killed under a consumer.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{Api, LogParams};
use nodeward_testkit::{Image, Object, eventually, output, real::busybox};
use nodeward_tests::Installation;
use nodeward_tests::plugin::{Plugin, assert_lines};
use serde_json::{Value, json};
use tokio::process::Command;

const BINDFS: &str = "/usr/bin/bindfs";
const SAMPLE: &str = "a line of training data";

pub(crate) async fn story(cluster: &Installation) -> Result<()> {
    let (node, plugin) = (&cluster.nodes()[0], Plugin::on(cluster.kubeconfig()));
    cluster.registry().push("fuse:1", &image().await?).await?;
    let manifests =
        include_str!("fuse.yaml").replace("IMAGE", &cluster.registry().reference("fuse:1"));
    let runtime = cluster.apply_yaml(&manifests).await?.remove(0);
    runtime.patch_status(&json!({"status": {"client": {"phase": "Ready"}}})).await?;

    // An ordinary first mount: the consumer comes first, and waits for the fuse.
    let first = consumer(cluster).await?;
    node.object()
        .patch(&json!({"metadata": {"labels": {"fluid.io/f-default-data": "true"}}}))
        .await?;
    wait_for_reads(cluster, &first, SAMPLE).await?;
    runtime
        .wait_until("it is healthy", |it| health(it)["message"] == "1 of 1 fuse pods are ready")
        .await?;
    assert_eq!(runtime.events().await?, [] as [Value; 0]);

    let daemon = node.run(&["pgrep", "--exact", "bindfs"]).await?;
    let killed = Instant::now();
    node.run(&["kill", "-KILL", daemon.trim()]).await?;
    let named = format!("dead mounts: default/{} of Deployment/train on node-1", first.name());
    let names_it = |it: &Value| {
        health(it)["status"] == "False"
            && health(it)["message"].as_str().is_some_and(|it| it.contains(&named))
    };
    runtime.wait_within(Duration::from_secs(15), "it names the consumer", names_it).await?;
    eprintln!("The consumer was named {:.1?} after the kill.", killed.elapsed());

    // The fuse is back, and the consumer is Running, but its reads still fail.
    let is_back =
        |it: &Value| health(it)["message"] == format!("1 of 1 fuse pods are ready; {named}");
    runtime.wait_until("the fuse is ready again", is_back).await?;
    wait_for_reads(cluster, &first, "Transport endpoint is not connected").await?;
    let table = plugin.run("fuses data").await?.succeeded();
    assert_lines(&table, &[&format!("default/{} Deployment/train node-1 Dead", first.name())]);
    assert!(table.contains("exit code 137), 1 restart"), "{table}");

    plugin.run("fuses data --restart-consumers --yes").await?.succeeded();
    first.wait_until_gone().await?;
    wait_for_reads(cluster, &consumer(cluster).await?, SAMPLE).await?;
    runtime.wait_until("it has recovered", |it| health(it)["status"] == "True").await?;
    runtime.wait_for_event("FuseRecovered").await?;
    a_reboot_leaves_no_dead_mount(cluster, &plugin).await
}

/// The consumer's Pod is then older than the fuse's process, and its mount is not.
async fn a_reboot_leaves_no_dead_mount(cluster: &Installation, plugin: &Plugin) -> Result<()> {
    let (node, pod) = (&cluster.nodes()[0], consumer(cluster).await?);
    node.run(&["sync"]).await?;
    node.kill();
    node.boot().await?;
    let runs_again = |pod: &Value| {
        let container = &pod["status"]["containerStatuses"][0];
        container["restartCount"] == 1 && container["ready"] == true
    };
    pod.wait_until("it runs again", runs_again).await?;
    wait_for_reads(cluster, &pod, SAMPLE).await?;
    let line = format!("default/{}  Deployment/train  node-1  Working", pod.name());
    plugin.wait_until_it_says("fuses data", &line).await.map(drop)
}

/// Debian's bindfs, with the libraries that it needs.
async fn image() -> Result<Image> {
    let libraries = output(Command::new("ldd").arg(BINDFS)).await.context("bindfs is needed")?;
    let files = libraries.split_whitespace().filter(|word| word.starts_with('/')).chain([BINDFS]);
    let mut image = busybox()?.file("/source/files/sample", format!("{SAMPLE}\n"), 0o644);
    for path in files {
        image = image.file(path, fs::read(path)?, 0o755);
    }
    Ok(image)
}

fn health(runtime: &Value) -> &Value {
    &runtime["status"]["conditions"][0]
}

/// The Deployment's Pod, once it is scheduled.
async fn consumer(cluster: &Installation) -> Result<Object> {
    eventually("the consumer is scheduled", async || {
        let pods = cluster.list("v1", "Pod", "app=train").await?;
        let pod =
            pods.iter().find(|pod| pod["spec"]["nodeName"].is_string()).context("it is not")?;
        Ok(cluster.object("v1", "Pod", pod["metadata"]["name"].as_str().unwrap_or_default()))
    })
    .await
}

async fn wait_for_reads(cluster: &Installation, consumer: &Object, result: &str) -> Result<()> {
    let pods = Api::<Pod>::namespaced(cluster.client(), "default");
    let last_line = LogParams { tail_lines: Some(1), ..LogParams::default() };
    eventually(&format!("its last read gives {result:?}"), async || {
        let log = pods.logs(consumer.name(), &last_line).await?;
        ensure!(log.contains(result), "{log}");
        Ok(())
    })
    .await
}
