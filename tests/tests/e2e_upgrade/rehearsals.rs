//! What the check finds before it stops anything. The node runs Debian 13.

use std::fs;

use anyhow::Result;
use nodeward_testkit::Tool;
use nodeward_testkit::real::{Debian, Machine, RealNode};
use serde_json::{Value, json};

use crate::host::{self, Workload};
use crate::site::Site;
use crate::{NEW, OLD, REFUSED, UPGRADED, payload};

const CONFIG: &str = "/var/lib/kubelet/config.yaml";

#[tokio::test]
async fn a_rehearsal_finds_a_spoiled_file_and_touches_nothing() -> Result<()> {
    let machine = Machine { debian: Debian::Trixie, ..Machine::default() };
    let site = Site::without_controller("upgrade-rehearsals", &[machine]).await?;
    site.start_controller()?;
    let node = &site.nodes()[0];
    let system = node.object().get().await?["status"]["nodeInfo"]["osImage"].to_string();
    assert!(system.contains("13 (trixie)"), "{system}");
    let workload = Workload::start(&site, node).await?;
    let good = payload::push(site.registry(), "good", payload::real(Tool::Kubelet).await?).await?;

    a_hostile_agent_reaches_nothing(&site, node).await?;
    let sound = fs::read_to_string(node.path(CONFIG)?)?;
    let neither_starts = "the running agent could not start again either";
    for (name, change, causes) in [
        ("invalid", json!({"enforceNodeAllocatable": ["pods"]}), [neither_starts, "cgroupsPerQOS"]),
        ("mistyped", json!({"maxPods": "many"}), [neither_starts, "maxPods"]),
        // The kubelet reads this only once it has its runtime.
        (
            "unproven",
            json!({"cpuManagerPolicy": "statc"}),
            ["config.yaml has changed", "allow-unproven-config"],
        ),
    ] {
        let mut spoiled: Value = serde_json::from_str(&sound)?;
        json_patch::merge(&mut spoiled, &change);
        fs::write(node.path(CONFIG)?, spoiled.to_string())?;
        is_refused(&site, node, name, &good, &causes).await?;
    }

    fs::write(node.path(CONFIG)?, sound)?;
    node.run(&["systemctl", "restart", "kubelet"]).await?;
    host::steady_kubelet(node).await?;
    // As on a host whose `/var` is mounted so.
    node.run(&["mount", "--bind", "/var/lib/nodeward", "/var/lib/nodeward"]).await?;
    for folder in ["/var/lib/kubelet", "/var/lib/nodeward"] {
        node.run(&["mount", "-o", "remount,bind,noexec", folder]).await?;
    }
    let job = site.job("mended", node, &good, "plain").await?;
    job.succeeds().await?;
    job.node(node.name()).await?.assert(UPGRADED, &[]);
    let log = host::log(node)?;
    assert!(log.contains("nodeward-trial: Accepted") && !log.contains("Inconclusive"), "{log}");
    host::is_left_at(&job, node, NEW).await?;
    workload.assert_undisturbed().await
}

async fn a_hostile_agent_reaches_nothing(site: &Site, node: &RealNode) -> Result<()> {
    let kubelet = host::main_pid(node, "kubelet").await?;
    // These seem to work, on its own copy of the files.
    let in_vain = [
        format!("echo spoiled > {CONFIG}"),
        "rm /usr/bin/kubelet".into(),
        "touch /etc/intruder /run/intruder /var/log/intruder".into(),
        "setsid sleep 4711 >/dev/null 2>&1 &".into(),
    ];
    let refused = [
        format!("kill -KILL {kubelet}"),
        "systemctl stop kubelet".into(),
        "ctr --timeout=1s --connect-timeout=1s version".into(),
        "mount -t tmpfs intruder /etc".into(),
        "mount -o remount,rw /proc".into(),
        "echo intruder > /proc/sys/kernel/hostname".into(),
        "mknod /tmp/intruder c 1 3".into(),
        "ip link set eth0 down".into(),
        "ls /proc/1/root/run/systemd".into(),
    ];
    let agent = payload::stand_in(json!({"attempt": ([&in_vain[..], &refused].concat())}))?;
    let image = payload::push(site.registry(), "hostile", agent).await?;
    let report = format!("of 13 attempts these worked: {in_vain:?}");
    is_refused(site, node, "hostile", &image, &[&report]).await?;
    assert!(node.run(&["pgrep", "--full", "sleep 4711"]).await.is_err());
    assert_eq!(
        node.run(&[
            "find",
            "/etc",
            "/run",
            "/tmp",
            "/var/log",
            "-maxdepth",
            "1",
            "-name",
            "intruder"
        ])
        .await?,
        ""
    );
    Ok(())
}

/// By the built-in profile, and with the host left as it was.
async fn is_refused(
    site: &Site,
    node: &RealNode,
    name: &str,
    image: &str,
    causes: &[&str],
) -> Result<()> {
    let state = async || {
        anyhow::Ok([
            host::main_pid(node, "kubelet").await?,
            node.run(&["sha256sum", CONFIG, "/usr/bin/kubelet", "/proc/sys/kernel/hostname"])
                .await?,
            node.run(&["findmnt", "--target", "/etc"]).await?,
        ])
    };
    let before = state().await?;
    let job = site.job(name, node, image, "kubelet").await?;
    job.fails().await?;
    job.node(node.name()).await?.assert(REFUSED, &[&["nothing was changed"], causes].concat());
    host::is_left_at(&job, node, OLD).await?;
    assert_eq!(state().await?, before);
    Ok(())
}
