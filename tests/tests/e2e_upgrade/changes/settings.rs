//! A release's `config` and `files`.

use std::fs;
use std::os::unix::fs::MetadataExt;

use anyhow::Result;
use nodeward_testkit::real::{Machine, RealNode};
use serde_json::{Value, json};

use super::{CONFIG, has_capacity, logs_since_its_check, read};
use crate::host::{self, Workload};
use crate::site::Site;

const RUNTIME_CONFIG: &str = "/etc/containerd/config.toml";
const MIRROR: &str = "/etc/containerd/certs.d/example.com/hosts.toml";
const DROP_IN: &str = "/etc/systemd/system/containerd.service.d/site.conf";

#[tokio::test]
async fn keys_and_files_are_proven_or_undone() -> Result<()> {
    let site = Site::for_changes("changes-settings", &[Machine::default(); 2]).await?;
    tokio::try_join!(
        Box::pin(keys(&site, &site.nodes()[0])),
        Box::pin(files(&site, &site.nodes()[1]))
    )
    .map(drop)
}

async fn keys(site: &Site, node: &RealNode) -> Result<()> {
    let tree =
        || anyhow::Ok(serde_saphyr::from_str::<Value>(&fs::read_to_string(node.path(CONFIG)?)?)?);
    let yaml = format!("# As kubeadm writes it.\n{}", serde_saphyr::to_string(&tree()?)?);
    fs::write(node.path(CONFIG)?, &yaml)?;
    node.run(&["systemctl", "restart", "kubelet"]).await?;
    let workload = Workload::start(site, node).await?;
    let release = site.release("keys", Some(node), json!({"config": {"maxPods": 77}})).await?;
    release.is("Ready", "1 of 1 node").await?;
    has_capacity(node, "77").await?;
    let (good, kubelet) =
        (Some(yaml.clone() + "maxPods: 77\n"), host::main_pid(node, "kubelet").await?);
    assert_eq!(read(node, CONFIG)?, good);

    for (config, cause) in [
        (json!({"maxPods": -1}), "step check: the agent rejects the new configuration"),
        (json!({"maxPods": 77, "maxPodz": 5}), "step check: kubelet does not know the key maxPodz"),
    ] {
        release.edit(json!({"config": config})).await?;
        release.is("Stalled", cause).await?;
        assert_eq!(
            (&read(node, CONFIG)?, &host::main_pid(node, "kubelet").await?),
            (&good, &kubelet)
        );
    }

    // The kubelet stays healthy, and can send neither its Lease nor its Node, which looks Ready for a while.
    site.apply(&host::plain_profile("brief", "25s")).await?;
    release
        .edit(json!({"profile": "brief", "config": {"maxPodz": null, "contentType": "text/plain"}}))
        .await?;
    logs_since_its_check(node, "installing /var/lib/kubelet").await?;
    release.edit(json!({"paused": true})).await?;
    logs_since_its_check(node, r#""name":"healthy""#).await?;
    logs_since_its_check(node, r#"ended, {"interruption":"unconfirmed","reason":"the control plane did not confirm the change"#).await?;
    assert_eq!(read(node, CONFIG)?, good);

    release.edit(json!({"profile": "plain", "config": null, "paused": null})).await?;
    release.is("Ready", "1 of 1 node").await?;
    has_capacity(node, "110").await?;
    assert_eq!(read(node, CONFIG)?, Some(yaml));
    host::has_no_trace(node).await?;
    workload.assert_undisturbed().await
}

async fn files(site: &Site, node: &RealNode) -> Result<()> {
    let workload = Workload::start(site, node).await?;
    let (sound, kubelet) = (read(node, RUNTIME_CONFIG)?, host::main_pid(node, "kubelet").await?);
    let file = |path: &str, content: &str| json!({"path": path, "content": content, "restart": ["containerd"]});
    node.run(&["ln", "-s", "/etc", "/etc/containerd/out"]).await?;
    node.run(&["ln", "-s", "/opt/nothing", "/etc/containerd/dangling"]).await?;
    let release = site
        .release("files", Some(node), json!({"files": [file("/etc/containerd/out/motd", "")]}))
        .await?;
    release.is("Stalled", "a link leads from /etc/containerd/out/motd to /etc/motd").await?;
    let mut narrow = host::plain_profile("narrow", "15m");
    narrow["spec"]["allow"] = json!({"filePaths": ["/etc/containerd/out"]});
    site.apply(&narrow).await?;
    release.edit(json!({"profile": "narrow"})).await?;
    release.is("Stalled", "which is outside /etc/containerd").await?;
    release
        .edit(json!({"profile": "plain", "files": [file("/etc/containerd/dangling", "")]}))
        .await?;
    release.is("Stalled", "is a link that leads nowhere").await?;

    release.edit(json!({"files": [file(RUNTIME_CONFIG, "version = ["), file(MIRROR, "")]})).await?;
    release.is("Stalled", "step install: restarting containerd.service").await?;
    release.says(node.name(), "failed to load TOML").await?;
    release.edit(json!({"paused": true})).await?;
    host::has_no_trace(node).await?;
    assert_eq!(read(node, RUNTIME_CONFIG)?, sound);
    assert!(!node.path("/etc/containerd/certs.d/example.com")?.exists());

    let mirror = json!({"path": MIRROR, "content": "server = \"https://example.com\"\n", "mode": "0640", "owner": "daemon:7"});
    release.edit(json!({"paused": null, "files": [mirror, file(DROP_IN, "[Service]\nEnvironment=SITE=north\n")]})).await?;
    release.is("Ready", "1 of 1 node").await?;
    let metadata = node.path(MIRROR)?.metadata()?;
    assert_eq!((metadata.mode() & 0o777, metadata.uid(), metadata.gid()), (0o640, 1, 7));
    let variables = format!("/proc/{}/environ", host::main_pid(node, "containerd").await?);
    assert!(node.run(&["cat", &variables]).await?.contains("SITE=north"));
    assert_eq!(host::main_pid(node, "kubelet").await?, kubelet);
    workload.assert_undisturbed().await?;

    fs::write(node.path(MIRROR)?, "by hand")?;
    node.kill();
    node.boot().await?;
    release.says(node.name(), &format!("{MIRROR} had been changed on the node")).await?;
    assert_eq!(read(node, MIRROR)?.as_deref(), mirror["content"].as_str());
    Ok(())
}
