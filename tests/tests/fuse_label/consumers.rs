//! Each way in which a consumer is left without a working mount.

use anyhow::{Result, ensure};
use nodeward_testkit::{Behavior, Object};
use nodeward_tests::Launcher;
use serde_json::{Value, json};

use crate::fluid::{self, Runtime, condition, text};
use crate::site::{PLAIN, Site, consumer_spec, oom_killed, set_container, start};
use crate::world::{UNPULLED, World};

pub(crate) async fn a_restarted_fuse_has_dead_mounts_until_its_consumers_are_new(
    world: &World<'_>,
    launcher: &Launcher,
) -> Result<()> {
    let site = Site::start(world, "restart", 2).await?;
    let [first, second] = [site.running("a", 0, PLAIN).await?, site.running("b", 0, PLAIN).await?];
    site.running("elsewhere", 1, PLAIN).await?;
    site.restart_fuse(0).await?;
    let both = "2 of 2 fuse pods are ready; dead mounts: restart/a of Job/train on restart-0, restart/b of Job/train on restart-0";
    assert_eq!(site.wait_for_fault(launcher, "DeadMounts", both).await?["message"], both);
    site.wait_for_consumers(launcher, "dead", 2).await?;

    first.delete().await?;
    site.running("new", 0, PLAIN).await?;
    site.wait_for_fault(launcher, "DeadMounts", "dead mounts: restart/b of").await?;
    assert!(!site.reasons().await?.contains(&"FuseRecovered".to_owned()));
    second.delete().await?;
    site.wait_for_recovery(launcher).await?;
    site.wait_for_consumers(launcher, "working", 2).await
}

pub(crate) async fn a_mount_that_fluid_may_have_mended_gets_only_a_warning(
    world: &World<'_>,
    launcher: &Launcher,
) -> Result<()> {
    let site = Site::start(world, "maybe", 1).await?;
    let since = condition(&site.get().await?, "FusesHealthy")["lastTransitionTime"].clone();
    let spec = consumer_spec("maybe-0", UNPULLED, "HostToContainer");
    site.running("app", 0, &json!({"spec": spec})).await?;
    site.restart_fuse(0).await?;
    let event = site.wait_for_event("MountsMayBeDead").await?;
    assert!(text(&event["message"]).contains("may be dead: maybe/app of"), "{event}");
    site.wait_for_consumers(launcher, "maybe_dead", 1).await?;
    let health = condition(&site.get().await?, "FusesHealthy").clone();
    assert_eq!([&health["status"], &health["lastTransitionTime"]], [&json!("True"), &since]);
    Ok(())
}

pub(crate) async fn a_consumers_own_word_counts(
    world: &World<'_>,
    launcher: &Launcher,
) -> Result<()> {
    let site = Site::start(world, "word", 1).await?;
    let pod = site.running("app", 0, PLAIN).await?;
    let message = "stat /var/lib/kubelet/pods/1/volumes/kubernetes.io~csi/word-data/mount: transport endpoint is not connected";
    let waiting = json!({"waiting": {"reason": "CreateContainerError", "message": message}});
    set_container(&pod, "app", &waiting, &json!({})).await?;
    site.wait_for_fault(launcher, "DeadMounts", "dead mounts: word/app of").await.map(drop)
}

pub(crate) async fn a_selector_or_a_taint_keeps_the_fuse_away(
    world: &World<'_>,
    launcher: &Launcher,
) -> Result<()> {
    let site = Site::start(world, "away", 0).await?;
    let selector = json!({"spec": {"template": {"spec": {"nodeSelector": {"gpu": "true"}}}}});
    site.daemon_set().patch(&selector).await?;
    let node = site.add_node(0).await?;
    let pod = site.waiting("app", 0, PLAIN).await?;
    site.label(0, true).await?;
    let cause =
        "away-0 (the DaemonSet selects only nodes with gpu=true); waiting for a fuse: away/app of";
    site.wait_for_fault(launcher, "NodeNotSelected", cause).await?;
    site.wait_for_consumers(launcher, "blocked", 1).await?;

    let taints = json!([{"key": "nvidia.com/gpu", "effect": "NoSchedule"}]);
    node.patch(&json!({"metadata": {"labels": {"gpu": "true"}}, "spec": {"taints": taints}}))
        .await?;
    site.wait_for_fault(launcher, "TaintNotTolerated", "not tolerate nvidia.com/gpu:NoSchedule")
        .await?;

    let tolerant =
        json!({"spec": {"template": {"spec": {"tolerations": [{"operator": "Exists"}]}}}});
    site.daemon_set().patch(&tolerant).await?;
    site.fuse(0).await?;
    start(&pod).await?;
    site.wait_for_recovery(launcher).await
}

pub(crate) async fn a_label_that_is_lost_and_put_back_mends_no_mount(
    world: &World<'_>,
    launcher: &Launcher,
) -> Result<()> {
    let site = Site::start(world, "lost", 1).await?;
    site.running("app", 0, PLAIN).await?;
    site.label(0, false).await?;
    let cause = "lost-0 (the node lacks the label fluid.io/f-lost-data); dead mounts: lost/app of";
    site.wait_for_fault(launcher, "LabelMissing", cause).await?;
    site.label(0, true).await?;
    site.wait_for_fault(launcher, "DeadMounts", "are ready; dead mounts: lost/app").await?;
    site.wait_for_health("DeadMounts", "1 of 1").await?;
    assert!(!site.reasons().await?.contains(&"FuseRecovered".to_owned()));
    Ok(())
}

pub(crate) async fn the_volume_sets_another_key(
    world: &World<'_>,
    launcher: &Launcher,
) -> Result<()> {
    let site = Site::start(world, "keys", 0).await?;
    fluid::volume(world, "keys-data", "fluid.io/f-another").await?;
    site.add_node(0).await?;
    site.waiting("app", 0, PLAIN).await?;
    site.wait_for_fault(launcher, "KeyMismatch", "waiting for a fuse: keys/app of").await.map(drop)
}

pub(crate) async fn a_lost_daemon_set_keeps_its_alert(
    world: &World<'_>,
    launcher: &Launcher,
) -> Result<()> {
    let site = Site::start(world, "setless", 1).await?;
    let pod = site.running("app", 0, PLAIN).await?;
    site.daemon_set().delete().await?;
    let health =
        site.wait_for_fault(launcher, "DaemonSetMissing", "dead mounts: setless/app").await?;
    assert_eq!(health["status"], "False");
    pod.delete().await?;
    site.wait_until("it is unknown", |it| condition(it, "FusesHealthy")["status"] == "Unknown")
        .await?;
    assert_eq!(launcher.metric(&site.series("healthy", "")).await?, Some(0));
    Ok(())
}

pub(crate) async fn a_crash_loop_shows_its_cause_and_its_true_count(
    world: &World<'_>,
    launcher: &Launcher,
) -> Result<()> {
    let site = Site::start(world, "crash", 3).await?;
    for node in [0, 1] {
        crash(&site.fuse(node).await?).await?;
    }
    let cause = "on crash-1 (CrashLoopBackOff after OOMKilled, exit code 137)";
    let health = site.wait_for_fault(launcher, "Degraded", cause).await?;
    assert!(text(&health["message"]).starts_with("1 of 3"), "{health}");
    for event in site.events().await? {
        let message = text(&event["message"]);
        let ready = 3 - message.matches("CrashLoopBackOff").count();
        assert!(message.starts_with(&format!("{ready} of 3")), "{message}");
    }
    Ok(())
}

pub(crate) async fn crash(fuse: &Object) -> Result<()> {
    set_container(fuse, "fuse", &json!({"waiting": {"reason": "CrashLoopBackOff"}}), &oom_killed())
        .await
}

pub(crate) async fn a_reference_datasets_consumers_count(
    world: &World<'_>,
    launcher: &Launcher,
) -> Result<()> {
    let site = Site::start(world, "physical", 3).await?;
    site.patch(&json!({"spec": {"fuse": {"cleanPolicy": "OnDemand"}}})).await?;
    // Either the volume or the dormant DaemonSet gives a reference away.
    world.create_namespace("by-volume").await?;
    let claim = json!({"spec": {"claimRef": {"namespace": "by-volume", "name": "data"}}});
    fluid::volume(world, "by-volume-data", &site.key).await?.patch(&claim).await?;
    let dataset = fluid::dataset(world, "by-set", "data").await?;
    fluid::dormant_daemon_set(world, "by-set", &site.key, &dataset).await?;
    for (node, namespace) in ["by-volume", "by-set"].into_iter().enumerate() {
        site.running("app", node, &json!({"metadata": {"namespace": namespace}})).await?;
    }
    for node in 0..3 {
        crash(&site.fuse(node).await?).await?;
    }
    site.wait_for_event("FuseUnused").await?;
    for event in site.events().await?.iter().filter(|event| event["reason"] == "FuseUnused") {
        ensure!(text(&event["message"]).contains("fuse on physical-2;"), "{event}");
    }
    let both = "dead mounts: by-volume/app of Job/train on physical-0, by-set/app of";
    site.wait_for_fault(launcher, "Down", both).await.map(drop)
}

pub(crate) async fn a_fault_of_the_node_is_called_that(
    world: &World<'_>,
    launcher: &Launcher,
) -> Result<()> {
    let site = Site::start(world, "fault", 2).await?;
    site.running("app", 0, PLAIN).await?;
    world.fleet.set("fault-0", Behavior::Offline).await?;
    let cause = "fault-0 (the node is not ready: NodeStatusUnknown); consumers on nodes that are not ready: fault/app";
    site.wait_for_fault(launcher, "NodeNotReady", cause).await?;
    world.fleet.set("fault-0", Behavior::Healthy).await?;
    site.wait_for_recovery(launcher).await?;

    let pressure = json!({"type": "DiskPressure", "status": "True"});
    site.node(1)
        .patch_status(&json!([{"op": "add", "path": "/status/conditions/-", "value": pressure}]))
        .await?;
    world.fleet.set("fault-1", Behavior::disk_pressure()).await?;
    site.fuse(1).await?.delete().await?;
    site.wait_for_fault(
        launcher,
        "NodeUnderPressure",
        "on fault-1 (Evicted: the node has DiskPressure)",
    )
    .await
    .map(drop)
}

pub(crate) async fn a_runtime_that_is_never_installed_is_told(
    world: &World<'_>,
    launcher: &Launcher,
) -> Result<()> {
    let blank = Runtime::thin(world, "never/blank").await?;
    let begun = Runtime::create(world, "CacheRuntime", "never/begun", &json!({})).await?;
    begun.patch_status(&json!({"status": {"client": {"phase": ""}}})).await?;
    blank.wait_for_event("FuseNotInstalled").await?;
    let series =
        r#"nodeward_fuse_healthy{kind="ThinRuntime",runtime_namespace="never",runtime="blank"}"#;
    launcher.wait_for_metric(series, Some(0)).await?;
    begun.wait_for_health("NotInstalled", "Fluid has not installed").await?;
    assert_eq!(blank.get().await?["status"], Value::Null);
    blank.install().await?.wait_for_event("FuseRecovered").await.map(drop)
}

pub(crate) async fn a_runtime_that_is_being_deleted_says_so(
    world: &World<'_>,
    launcher: &Launcher,
) -> Result<()> {
    let site = Site::start(world, "ending", 1).await?;
    let pod = site.running("app", 0, PLAIN).await?;
    site.patch(&json!({"metadata": {"finalizers": ["thin-runtime-controller-finalizer"]}})).await?;
    site.delete().await?;
    let event = site.wait_for_event("DeletionBlocked").await?;
    assert!(text(&event["message"]).contains("ending/app of Job/train"), "{event}");
    pod.delete().await?;
    pod.wait_until_gone().await?;
    site.daemon_set().delete().await?;
    let ending = site.wait_for_health("Terminating", "the runtime is being deleted").await?;
    assert_eq!(condition(&ending, "FusesHealthy")["status"], "Unknown");
    launcher.wait_for_metric(&site.series("healthy", ""), None).await?;
    assert_eq!(site.reasons().await?, ["DeletionBlocked"]);
    Ok(())
}

pub(crate) async fn an_undecodable_pod_stops_no_other(
    world: &World<'_>,
    launcher: &Launcher,
) -> Result<()> {
    let site = Site::start(world, "garbled", 1).await?;
    // The API server takes this time, and no clock has shown it. Unscheduled, it has no kubelet.
    let spec = consumer_spec("", UNPULLED, "None");
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": "garbled", "name": "odd"}, "spec": spec});
    let odd = world.apply(&pod).await?;
    site.running("app", 0, PLAIN).await?;
    odd.patch_status(&json!({"status": {"startTime": "9999-12-31T23:59:59Z"}})).await?;
    launcher.wait_for_log("`status.startTime` does not have the expected form").await?;
    site.restart_fuse(0).await?;
    site.wait_for_fault(launcher, "DeadMounts", "garbled/app").await?;
    let fuses = nodeward_fuse_label::fuses(&world.client(), Some("garbled")).await?;
    assert_eq!((fuses[0].consumers().count(), fuses[0].omissions.len()), (1, 1));
    Ok(())
}
