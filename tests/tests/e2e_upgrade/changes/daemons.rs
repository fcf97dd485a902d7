//! containerd, a stand-in for k3s, and the daemon of the manual.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use anyhow::{Context, Result};
use nodeward_testkit::Image;
use nodeward_testkit::real::{Debian, Machine, RealNode};
use nodeward_tests::{DesiredState, repository};
use serde_json::{Value, json};

use super::{logs_since_its_check, read};
use crate::host::{self, Workload};
use crate::payload;
use crate::site::Site;

const PROGRAMS: [&str; 2] = ["containerd", "containerd-shim-runc-v2"];
const K3S_DATA: &str = "/var/lib/rancher/k3s/data";

#[tokio::test]
async fn other_daemons_are_replaced_or_rolled_back() -> Result<()> {
    let trixie = Machine { debian: Debian::Trixie, ..Machine::default() };
    let site = Site::for_changes("changes-daemons", &[trixie, Machine::default()]).await?;
    let [first, second] = [0, 1].map(|index| &site.nodes()[index]);
    let others = async {
        the_manuals_daemon(&site, second).await?;
        k3s(&site, second).await
    };
    tokio::try_join!(Box::pin(containerd(&site, first)), Box::pin(others)).map(drop)
}

fn install(node: &RealNode, path: &str, program: Vec<u8>) -> Result<()> {
    let path = node.path(path)?;
    fs::remove_file(&path).ok();
    fs::write(&path, program)?;
    Ok(fs::set_permissions(path, fs::Permissions::from_mode(0o755))?)
}

async fn containerd(site: &Site, node: &RealNode) -> Result<()> {
    let of = async |debian: Debian| {
        let folder = debian.root().await?.join("usr/bin");
        anyhow::Ok([fs::read(folder.join(PROGRAMS[0]))?, fs::read(folder.join(PROGRAMS[1]))?])
    };
    let installed = || {
        anyhow::Ok([
            fs::read(node.path("/usr/bin/containerd")?)?,
            fs::read(node.path("/usr/bin/containerd-shim-runc-v2")?)?,
        ])
    };
    let shows = async |version: &str| {
        let does = |node: &Value| {
            node["status"]["nodeInfo"]["containerRuntimeVersion"].to_string().contains(version)
        };
        node.object().wait_until(&format!("it shows {version}"), does).await
    };
    let push = async |name: &str, [daemon, shim]: [Vec<u8>; 2]| {
        let image = Image::new().file("/usr/local/bin/containerd", daemon, 0o755).file(
            "/usr/local/bin/containerd-shim-runc-v2",
            shim,
            0o755,
        );
        site.registry().push(&format!("{name}:v1.7.24"), &image).await?;
        anyhow::Ok(site.registry().reference(name))
    };
    let (old, new) = (of(Debian::Bookworm).await?, of(Debian::Trixie).await?);
    for (name, program) in PROGRAMS.iter().zip(old.clone()) {
        install(node, &format!("/usr/bin/{name}"), program)?;
    }
    node.run(&["systemctl", "restart", "containerd"]).await?;
    shows("1.6.20").await?;
    let workload = Workload::start(site, node).await?;

    let exiting = payload::stand_in(json!({"version": "1.7.24", "exitAfterSeconds": 0}))?;
    let spec = json!({"profile": "containerd", "version": "1.7.24", "image": push("broken", [exiting, new[1].clone()]).await?});
    let release = site.release("runtime", Some(node), spec).await?;
    release.is("Stalled", "rolled back to v1.6.20").await?;
    release.edit(json!({"paused": true})).await?;
    release.says(node.name(), "the stand-in gives up").await?;
    host::has_no_trace(node).await?;
    assert!(installed()? == old);

    // The daemon is well, and only a new container shows that its shim is not.
    let shim = json!({"from": format!("/usr/local/bin/{}", PROGRAMS[1]), "to": PROGRAMS[1]});
    let spec = json!({
        "unit": "containerd.service", "agent": "/usr/local/bin/containerd", "files": [shim],
        "trial": {"args": ["--version"]}, "health": {"hold": "2s"}, "commitWithin": "20s",
    });
    site.apply(&json!({"apiVersion": "nodeward.dev/v1alpha1", "kind": "UpgradeProfile", "metadata": {"name": "brief"}, "spec": spec})).await?;
    let image = push("broken-shim", [new[0].clone(), b"#!/bin/false\n".into()]).await?;
    release.edit(json!({"paused": null, "profile": "brief", "image": image})).await?;
    logs_since_its_check(node, r#""name":"healthy""#).await?;
    release.edit(json!({"paused": true})).await?;
    logs_since_its_check(node, r#"ended, {"interruption":"unconfirmed""#).await?;
    shows("1.6.20").await?;
    assert!(installed()? == old);

    let image = push("containerd", new.clone()).await?;
    release.edit(json!({"paused": null, "profile": "containerd", "image": image})).await?;
    release.is("Ready", "1 of 1 node").await?;
    shows("1.7.24").await?;
    assert!(installed()? == new);
    workload.assert_undisturbed().await
}

/// Applies a profile and its release, for this node and with a short hold.
async fn apply(site: &Site, node: &RealNode, yaml: &str, more: Value) -> Result<DesiredState> {
    let [mut profile, mut release] = <[Value; 2]>::try_from(serde_saphyr::from_multiple(yaml)?)
        .ok()
        .context("it is not two objects")?;
    profile["spec"]["health"]["hold"] = json!("2s");
    site.apply(&profile).await?;
    json_patch::merge(&mut release["spec"], &more);
    let mut spec = release["spec"].take();
    spec.as_object_mut().context("it has no spec")?.remove("labelSelector");
    site.release(release["metadata"]["name"].as_str().unwrap_or_default(), Some(node), spec).await
}

async fn the_manuals_daemon(site: &Site, node: &RealNode) -> Result<()> {
    let till = |version: &str| payload::stand_in(json!({"version": version, "healthPort": 8080}));
    install(node, "/usr/local/bin/till", till("v4.1.0")?)?;
    node.run(&["mkdir", "/etc/till"]).await?;
    fs::write(node.path("/etc/till/till.yaml")?, "currency: EUR\nprinter:\n  width: 58\n")?;
    fs::write(
        node.path("/etc/systemd/system/till.service")?,
        "[Service]\nExecStart=/usr/local/bin/till\n",
    )?;
    site.registry()
        .push("till:v4.2.0", &Image::new().file("/till", till("v4.2.0")?, 0o755))
        .await?;
    node.run(&["systemctl", "start", "till"]).await?;

    let manual = fs::read_to_string(repository("docs/host-changes.md"))?;
    let mut blocks = manual.split("```").filter_map(|block| block.strip_prefix("yaml"));
    let yaml = blocks
        .find(|block| block.contains("till.service"))
        .context("the manual has no such daemon")?;
    let release =
        apply(site, node, yaml, json!({"image": site.registry().reference("till")})).await?;
    release.is("Ready", "1 of 1 node").await?;
    assert_eq!(release.says(node.name(), "v4.2.0#").await?["historicVersion"], "v4.1.0");
    assert_eq!(
        read(node, "/etc/till/till.yaml")?.unwrap_or_default(),
        "currency: EUR\nprinter:\n  width: 80\n"
    );
    let running = format!("/proc/{}/exe", host::main_pid(node, "till").await?);
    assert_eq!(node.run(&[&running, "--version"]).await?, "stand-in v4.2.0\n");
    release.delete().await
}

async fn k3s(site: &Site, node: &RealNode) -> Result<()> {
    let k3s = |version: &str, seconds: Option<u64>| {
        let delegate = ["/usr/bin/kubelet", &format!("--version={version}")];
        payload::stand_in(
            json!({"version": version, "unpackInto": K3S_DATA, "delegate": delegate, "exitAfterSeconds": seconds}),
        )
    };
    let current = || {
        anyhow::Ok(fs::read_link(node.path(&format!("{K3S_DATA}/current"))?)?.display().to_string())
    };
    install(node, "/usr/local/bin/k3s", k3s("v1.33.4+k3s1", None)?)?;
    let unit = fs::read_to_string(node.path("/etc/systemd/system/kubelet.service")?)?;
    fs::write(
        node.path("/etc/systemd/system/k3s-agent.service")?,
        unit.replace("/usr/bin/kubelet", "/usr/local/bin/k3s"),
    )?;
    for (tag, program) in [
        ("v1.33.4-k3s2", k3s("v1.33.4+k3s2", None)?),
        ("v1.33.4-k3s3", k3s("v1.33.4+k3s3", Some(0))?),
    ] {
        site.registry()
            .push(&format!("k3s-upgrade:{tag}"), &Image::new().file("/opt/k3s", program, 0o755))
            .await?;
    }
    node.run(&["systemctl", "stop", "kubelet"]).await?;
    node.run(&["systemctl", "start", "k3s-agent"]).await?;
    node.object()
        .wait_until("it shows k3s", |it| {
            it["status"]["nodeInfo"]["kubeletVersion"] == "v1.33.4+k3s1"
        })
        .await?;

    let example = fs::read_to_string(repository("examples/k3s/release.yaml"))?;
    let broken =
        json!({"image": site.registry().reference("k3s-upgrade"), "version": "v1.33.4+k3s3"});
    let release = apply(site, node, &example, broken).await?;
    release.is("Stalled", "rolled back to v1.33.4+k3s1").await?;
    assert_eq!(current()?, format!("{K3S_DATA}/v1.33.4+k3s1"));
    assert!(!node.path(&format!("{K3S_DATA}/previous"))?.is_symlink());

    release.edit(json!({"version": "v1.33.4+k3s2"})).await?;
    release.is("Ready", "1 of 1 node").await?;
    assert_eq!(current()?, format!("{K3S_DATA}/v1.33.4+k3s2"));
    assert_eq!(node.run(&["/usr/local/bin/k3s", "--version"]).await?, "stand-in v1.33.4+k3s2\n");
    Ok(())
}
