//! A real edgecore behind a real cloudcore, with upstream's CRDs and the built-in profile.
//! `cargo xtask e2e --kubeedge DIR` runs it.

mod install;

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result};
use nodeward_testkit::real::{Machine, RealNode, busybox};
use nodeward_testkit::{Image, Object, upstream_dir};
use nodeward_tests::{Launcher, UpgradeJob};
use serde_json::{Value, json};

use self::install::{CONFIG, KubeEdge};
use crate::host;
use crate::site::Site;
use crate::steps::Steps;

#[tokio::test]
async fn edgecore_is_pre_pulled_to_rolled_back_and_upgraded() -> Result<()> {
    let site = Site::without_controller("upgrade-kubeedge", &[Machine::default()]).await?;
    let node = &site.nodes()[0];
    let kubeedge = KubeEdge::install(&site, node).await?;
    let mut launcher = Launcher::command()?;
    launcher.arg("--allow-config-keys=modules.edgeStream,modules.edgeHub,modules.edged");
    site.launch(launcher, "nodeward:e2e", "prepull,upgrade")?;
    let [old, new] = &kubeedge.edgecores;
    let payload = Image::new().file("/usr/local/bin/edgecore", fs::read(&new.path)?, 0o755);
    site.registry().push(&format!("installation-package:{}", new.version), &payload).await?;
    let image = site.registry().reference("installation-package");
    let spec = json!({"version": new.version, "image": image, "nodeNames": [node.name()], "timeoutSeconds": 900});
    let upgrade = async |name| UpgradeJob::create(&site, name, &[], spec.clone()).await;
    let stays = format!("Failure {0}>{0}", old.version);

    an_image_is_pre_pulled(&site, node).await?;
    let (deleted, _) = (run(&site, node, 1001).await?, run(&site, node, 1002).await?);
    let kept = sleeps(node).await?.pop();

    // From this file no edgecore starts, though the one that runs is well.
    let (sound, agent) =
        (fs::read_to_string(node.path(CONFIG)?)?, host::main_pid(node, "edgecore").await?);
    for (name, change, cause) in [
        (
            "invalid",
            json!({"modules": {"edged": {"tailoredKubeletConfig": {"enforceNodeAllocatable": ["pods"]}}}}),
            "cgroupsPerQOS",
        ),
        ("mistyped", json!({"modules": {"edgeHub": {"heartbeat": "often"}}}), "heartbeat"),
        (
            "clashing",
            json!({"modules": {"edgeHub": {"quic": {"enable": true}}}}),
            "websocket.enable",
        ),
        ("unknown", json!({"featureGates": {"noSuchGate": true}}), "noSuchGate"),
    ] {
        let mut spoiled: Value = serde_saphyr::from_str(&sound)?;
        json_patch::merge(&mut spoiled, &change);
        fs::write(node.path(CONFIG)?, spoiled.to_string())?;
        let job = upgrade(name).await?;
        job.fails().await?;
        let causes = ["nothing was changed", "could not start again either", cause];
        job.node(node.name()).await?.assert(&format!("{stays} !Check"), &causes);
    }
    assert_eq!(host::main_pid(node, "edgecore").await?, agent);
    fs::write(node.path(CONFIG)?, sound)?;
    node.run(&["systemctl", "restart", "edgecore"]).await?;
    run(&site, node, 1003).await?;

    // The cluster changes while the new agent is on trial, and then that agent dies.
    let mut steps = Steps::hold(node).await?;
    let job = upgrade("rolled-back").await?;
    steps.pass("nodeward-trial: Accepted").await?;
    steps.pass("installing /usr/local/bin/edgecore").await?;
    new.is_reported_by(node).await?;
    deleted.delete().await?;
    deleted.wait_until_gone().await?;
    run(&site, node, 1004).await?;
    let during_trial = sleeps(node).await?;
    steps.pass(r#"{"name":"probing"}"#).await?;
    steps.reached().await?;
    node.run(&["kill", "-KILL", &host::main_pid(node, "edgecore").await?]).await?;
    steps.release()?;
    job.fails().await?;
    let rolled_back = format!("{stays} Check BackUp !Upgrade RollBack");
    job.node(node.name()).await?.assert(&rolled_back, &["the new agent exited"]);
    host::is_left_at(&job, node, &old.is_reported_by(node).await?).await?;
    runs_what_the_api_lists(&site, node).await?;
    assert_eq!(sleeps(node).await?, during_trial);

    let job = upgrade("upgraded").await?;
    job.succeeds().await?;
    let upgraded = format!("Successful {}>{} Check BackUp Upgrade", old.version, new.version);
    job.node(node.name()).await?.assert(&upgraded, &[]);
    host::is_left_at(&job, node, &new.is_reported_by(node).await?).await?;
    runs_what_the_api_lists(&site, node).await?;
    Box::pin(its_configuration_is_updated(&site, node)).await?;
    assert_eq!(sleeps(node).await?.first(), kept.as_ref());
    Ok(())
}

async fn its_configuration_is_updated(site: &Site, node: &RealNode) -> Result<()> {
    let sample = upstream_dir().context("it needs upstream's sample")?;
    let sample =
        fs::read_to_string(sample.join("kubeedge/manifests/changelog-v1.21-configupdatejob.yaml"))?;
    let mut manifest: Value = serde_saphyr::from_str(&sample)?;
    let config =
        || anyhow::Ok(serde_saphyr::from_str::<Value>(&fs::read_to_string(node.path(CONFIG)?)?)?);
    let run = async |manifest: &Value| {
        let job = UpgradeJob::apply(site, manifest).await?;
        let has_ended =
            |job: &Value| matches!(job["status"]["phase"].as_str(), Some("Completed" | "Failure"));
        job.wait_within(Duration::from_secs(420), "it has ended", has_ended).await?;
        job.node(node.name()).await
    };
    let mut expected = config()?;
    expected["modules"]["edgeStream"]["enable"] = json!(true);
    let result = run(&manifest).await?;
    result.assert("Successful Check BackUp Update", &[]);
    assert_eq!((config()?, result.reason()), (expected, ""));

    manifest["metadata"] =
        json!({"name": "clashing", "annotations": {"nodeward.dev/policy": "no-canary"}});
    manifest["spec"]["updateFields"] = json!({"Modules.EdgeHub.Quic.Enable": "true"});
    run(&manifest).await?.assert("Failure !Check", &["rejects the new configuration"]);
    manifest["metadata"]["name"] = json!("go-names");
    manifest["spec"]["updateFields"] = json!({"Modules.Edged.TailoredKubeletConfig.MaxPods": "77", "modules.edgeHub.heartbeet": "9", "modules.edged.NodeLabels.zone": "north"});
    run(&manifest)
        .await?
        .assert("Successful Check BackUp Update", &["heartbeet is not among edgecore's defaults"]);
    node.object()
        .wait_until("it takes 77 Pods", |it| it["status"]["capacity"]["pods"] == "77")
        .await?;
    assert_eq!(config()?["modules"]["edged"]["nodeLabels"]["zone"], "north");
    Ok(())
}

async fn an_image_is_pre_pulled(site: &Site, node: &RealNode) -> Result<()> {
    site.registry().push("work:1", &busybox()?).await?;
    let image = site.registry().reference("work:1");
    let template = json!({"images": [image], "nodeNames": [node.name()], "checkItems": ["disk"]});
    let job = json!({
        "apiVersion": "operations.kubeedge.io/v1alpha2", "kind": "ImagePrePullJob",
        "metadata": {"name": "work"}, "spec": {"imagePrePullTemplate": template},
    });
    let is_done = |job: &Value| job["status"]["phase"] == "Completed";
    site.apply(&job).await?.wait_until("it is complete", is_done).await?;
    assert!(node.images().await?.contains(&image));
    Ok(())
}

/// A Pod whose process is known by its number.
async fn run(site: &Site, node: &RealNode, number: u32) -> Result<Object> {
    let container = json!({
        "name": "work", "image": site.registry().reference("work:1"), "imagePullPolicy": "Never",
        "command": ["/bin/busybox", "sleep", format!("{number}m")],
    });
    let pod = json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"name": format!("work-{number}")},
        "spec": {"nodeName": node.name(), "terminationGracePeriodSeconds": 1, "automountServiceAccountToken": false, "containers": [container]},
    });
    let pod = site.apply(&pod).await?;
    pod.wait_until("it runs", |pod| pod["status"]["phase"] == "Running").await?;
    Ok(pod)
}

/// The number and the process id of each such Pod that really runs, by number.
async fn sleeps(node: &RealNode) -> Result<Vec<(String, String)>> {
    let processes =
        node.run(&["pgrep", "--list-full", "--full", "^/bin/busybox sleep [0-9]+m$"]).await?;
    let pairs = processes
        .lines()
        .filter_map(|line| line.strip_suffix('m')?.split_once(" /bin/busybox sleep "));
    let mut sleeps: Vec<_> = pairs.map(|(pid, number)| (number.into(), pid.into())).collect();
    sleeps.sort();
    Ok(sleeps)
}

async fn runs_what_the_api_lists(site: &Site, node: &RealNode) -> Result<()> {
    let pods = site.list("v1", "Pod", "").await?;
    let listed: Vec<_> = pods.iter().filter_map(|pod| pod["metadata"]["name"].as_str()).collect();
    let running: Vec<_> =
        sleeps(node).await?.iter().map(|(number, _)| format!("work-{number}")).collect();
    assert_eq!(listed, running);
    assert_eq!(listed, ["work-1002", "work-1003", "work-1004"]);
    Ok(())
}
