//! Which node labels go, and which stay.

use anyhow::{Context, Result, ensure};
use nodeward_fuse_label::{CleanupError, FuseHealth, clean_up_labels, fuses_of};
use nodeward_testkit::{Behavior::Healthy, NodeSpec, eventually, proxy::Exchange, proxy::Proxy};
use nodeward_tests::Launcher;
use serde_json::json;

use crate::fluid::{self, Runtime, text};
use crate::world::World;

/// Returns once the controller has swept after all that came before.
async fn let_it_sweep(world: &World<'_>) -> Result<()> {
    let name = format!("canary{:x}", rand::random::<u32>());
    let canary = seen(Runtime::thin(world, &name).await?).await?;
    world.mount(&canary.key, &name, 0..1, &Healthy).await?;
    canary.tear_down().await?;
    world.wait_for_carriers(&canary.key, 0).await
}

/// Fluid issue 1057. The grace for orphans is an hour.
pub(crate) async fn a_deleted_runtimes_label_goes_at_once(
    world: &World<'_>,
    launcher: &Launcher,
) -> Result<()> {
    let runtime = seen(Runtime::thin(world, "gone/data").await?).await?;
    let others = ["fluid.io/s-gone-data", "fluid.io/fuse-balloon", "fluid.io/f-never-seen"];
    let node = |number| {
        let spec = NodeSpec::new(format!("gone-{number}")).label(&runtime.key, "true");
        others.iter().fold(spec, |spec, key| spec.label(*key, "true"))
    };
    world.fleet.add((0..40).map(node)).await?;
    launcher.wait_for_metric("nodeward_fuse_orphan_labels", Some(40)).await?;

    runtime.tear_down().await?;
    world.wait_for_carriers(&runtime.key, 0).await?;
    launcher.wait_for_metric("nodeward_fuse_labels_removed_total", Some(40)).await?;
    launcher.wait_for_log(r#"node="gone-39" label="fluid.io/f-gone-data""#).await?;
    for key in others {
        assert_eq!(world.carriers(key).await?, 40, "{key}");
    }
    Ok(())
}

/// Installs a runtime and waits until the controller knows it.
async fn seen(runtime: Runtime) -> Result<Runtime> {
    let runtime = runtime.install().await?;
    runtime.wait_for_health("Ready", "0 of 0").await?;
    Ok(runtime)
}

pub(crate) async fn a_refusing_node_stops_no_other(world: &World<'_>) -> Result<()> {
    let runtime = seen(Runtime::thin(world, "refuse/data").await?).await?;
    world.mount(&runtime.key, "refuse", 0..5, &Healthy).await?;
    let policy = world.apply_yaml(include_str!("frozen-node.yaml")).await?;
    let frozen = world.object("v1", "Node", "refuse-0");
    eventually("the policy is in force", async || {
        let touch = json!({"metadata": {"labels": {"touch": rand::random::<u32>().to_string()}}});
        frozen.patch(&touch).await.err().context("it is not")
    })
    .await?;

    runtime.tear_down().await?;
    world.object("v1", "Node", "refuse-1").delete().await?;
    world.wait_for_carriers(&runtime.key, 1).await?;
    policy[1].delete().await?;
    world.wait_for_carriers(&runtime.key, 0).await
}

/// Fluid issue 729, and the other ways to claim a key.
pub(crate) async fn each_claim_holds_the_label(world: &World<'_>) -> Result<()> {
    let finalized = json!({"metadata": {"finalizers": ["thin-runtime-controller-finalizer"]}});
    let runtime =
        seen(Runtime::create(world, "ThinRuntime", "claims/data", &finalized).await?).await?;
    world.mount(&runtime.key, "claims", 0..1, &Healthy).await?;
    let is_kept = async |by: &str| {
        let_it_sweep(world).await?;
        ensure!(world.carriers(&runtime.key).await? == 1, "{by} did not keep the label");
        Ok(())
    };

    runtime.tear_down().await?;
    is_kept("a terminating runtime").await?;
    let set = fluid::daemon_set(world, "default", "of-an-unknown-kind", &runtime.key, None).await?;
    runtime.patch(&json!({"metadata": {"finalizers": null}})).await?;
    is_kept("a DaemonSet").await?;
    let volume = fluid::volume(world, "any-name", &runtime.key).await?;
    set.delete().await?;
    is_kept("a volume").await?;
    volume.delete().await?;
    world.wait_for_carriers(&runtime.key, 0).await
}

pub(crate) async fn a_shared_key_is_reported_and_kept(world: &World<'_>) -> Result<()> {
    let one = Runtime::thin(world, "a-b/c").await?;
    let other = Runtime::create(world, "EFCRuntime", "a/b-c", &json!({})).await?;
    world.mount(&one.key, "shared", 0..1, &Healthy).await?;
    for (runtime, rival) in [(&one, "EFCRuntime a/b-c"), (&other, "ThinRuntime a-b/c")] {
        let event = runtime.wait_for_event("FuseKeyShared").await?;
        assert!(
            text(&event["message"]).contains(&format!("fluid.io/f-a-b-c also belongs to {rival}")),
            "{event}"
        );
    }
    other.delete().await?;
    let_it_sweep(world).await?;
    assert_eq!(world.carriers(&one.key).await?, 1);
    one.delete().await?;
    world.wait_for_carriers(&one.key, 0).await
}

/// Fluid issue 6089.
pub(crate) async fn differing_keys_are_reported_and_both_kept(world: &World<'_>) -> Result<()> {
    let name = "n".repeat(50);
    let owners = fluid::owned_by(&fluid::dataset(world, "long", &name).await?).await?;
    let by_uid = format!("fluid.io/f-{}", text(&owners[0]["uid"]));
    let owned = json!({"metadata": {"ownerReferences": owners}});
    let mut runtime =
        Runtime::create(world, "ThinRuntime", &format!("long/{name}"), &owned).await?;
    let by_name = std::mem::replace(&mut runtime.key, by_uid.clone());
    let runtime = seen(runtime).await?;
    let volume = fluid::volume(world, &format!("long-{name}"), &by_name).await?;
    world.fleet.add([NodeSpec::new("long").label(&by_uid, "true").label(&by_name, "true")]).await?;

    let event = runtime.wait_for_event("FuseKeyMismatch").await?;
    assert!(
        [&by_uid, &by_name].iter().all(|key| text(&event["message"]).contains(*key)),
        "{event}"
    );

    // The runtime claims both forms by itself.
    volume.delete().await?;
    volume.wait_until_gone().await?;
    runtime.daemon_set().delete().await?;
    runtime.wait_for_health("DaemonSetMissing", "").await?;
    let_it_sweep(world).await?;
    let both = format!("{by_uid},{by_name}");
    assert_eq!(world.carriers(&both).await?, 1);
    runtime.delete().await?;
    world.wait_for_carriers(&by_uid, 0).await?;
    world.wait_for_carriers(&by_name, 0).await
}

pub(crate) async fn the_library_lists_fuses_and_cleans_up(world: &World<'_>) -> Result<()> {
    let client = world.client();
    let runtime = Runtime::thin(world, "library/data").await?.install().await?;
    world.mount(&runtime.key, "library", 0..2, &Healthy).await?;
    for (node, addresses) in
        [("library-0", ["fd00::1", "10.9.0.10"]), ("library-1", ["10.9.0.10", "10.9.0.2"])]
    {
        let addresses = addresses.map(|address| json!({"type": "InternalIP", "address": address}));
        world
            .object("v1", "Node", node)
            .patch_status(&json!({"status": {"addresses": addresses}}))
            .await?;
    }
    let fuses = fuses_of(&client, "library", "data").await?.context("the runtime has no fuses")?;
    assert_eq!(fuses.nodes, ["library-0", "library-1"]);
    assert_eq!(json!(fuses.addresses), json!(["10.9.0.2", "10.9.0.10", "fd00::1"]));
    assert_ne!(fuses.health, FuseHealth::DaemonSetMissing);
    assert_eq!(fuses_of(&client, "library", "x,metadata.name=data").await?, None);

    let refused = clean_up_labels(&client, "library", "data", None).await;
    assert!(matches!(refused, Err(CleanupError::Claimed { .. })), "{refused:?}");
    assert_eq!(world.carriers(&runtime.key).await?, 2);
    world.mount("fluid.io/f-library-old", "library-old", 0..3, &Healthy).await?;
    assert_eq!(clean_up_labels(&client, "library", "old", None).await?, 3);
    assert_eq!(world.carriers("fluid.io/f-library-old").await?, 0);
    Ok(())
}

/// The runtime's finalizer was removed by hand, so Fluid did not delete its volume.
pub(crate) async fn a_leftover_volume_is_named(
    world: &World<'_>,
    launcher: &Launcher,
) -> Result<()> {
    let runtime = seen(Runtime::thin(world, "held/data").await?).await?;
    let volume = fluid::volume(world, "held-data", &runtime.key).await?;
    world.mount(&runtime.key, "held", 0..2, &Healthy).await?;
    runtime.tear_down().await?;
    let event = world.object("v1", "Node", "held-0").wait_for_event("FuseLabelHeld").await?;
    assert!(text(&event["message"]).contains("PersistentVolume held-data claims it"), "{event}");
    let series = r#"nodeward_fuse_held_labels{label="fluid.io/f-held-data",claimant="PersistentVolume held-data"}"#;
    launcher.wait_for_metric(series, Some(2)).await?;
    volume.delete().await?;
    world.wait_for_carriers(&runtime.key, 0).await?;
    launcher.wait_for_metric(series, None).await
}

/// The label is set again at a moment when the controller can no longer notice.
pub(crate) async fn a_removal_tests_the_nodes_revision(world: &World<'_>) -> Result<()> {
    const KEY: &str = "fluid.io/f-default-again";
    world.mount(KEY, "again", 0..1, &Healthy).await?;
    let (node, proxy) = (world.object("v1", "Node", "again-0"), Proxy::start(world).await?);
    let args = ["--controllers=fuse-label", "--leader-elect=false", "--fuse-orphan-grace=8s"];
    let launcher = Launcher::spawn(proxy.kubeconfig(), &args)?;
    launcher.wait_for_log("running").await?;
    launcher.wait_for_metric("nodeward_fuse_orphan_labels", Some(1)).await?;
    let is_watching = |it: &Exchange| it.path == "/api/v1/nodes" && it.answer.is_some();
    eventually("it has listed and watches the Nodes", async || {
        ensure!(proxy.exchanges().iter().filter(|it| is_watching(it)).count() == 2);
        Ok(())
    })
    .await?;
    proxy.stall_watches();
    for value in [None, Some("true")] {
        node.patch(&json!({"metadata": {"labels": {KEY: value}}})).await?;
    }
    eventually("it has tried to remove the label", async || {
        let mut exchanges = proxy.exchanges().into_iter();
        exchanges
            .find(|it| it.path.ends_with("/again-0"))
            .and_then(|it| it.answer)
            .context("it has not")
    })
    .await?;
    ensure!(world.carriers(KEY).await? == 1, "the new label was removed");
    assert!(!launcher.log().contains("cannot patch"), "{}", launcher.log());
    Ok(())
}

/// Fluid issue 1371.
pub(crate) async fn an_orphan_goes_after_its_grace_unless_in_doubt(
    world: &World<'_>,
) -> Result<()> {
    const KEY: &str = "fluid.io/f-default-x";
    const ARGS: [&str; 2] = ["--controllers=fuse-label", "--fuse-orphan-grace=1s"];
    world.mount(KEY, "orphan", 0..2, &Healthy).await?;

    let reporter = world.account("reporter", |rule| rule.resource != "nodes").await?;
    let launcher = reporter.launch(&[ARGS[0], ARGS[1], "--fuse-cleanup=report"]).await?;
    let event = world.object("v1", "Node", "orphan-0").wait_for_event("OrphanFuseLabel").await?;
    assert!(text(&event["message"]).contains(&format!("{KEY} on orphan-0, orphan-1")), "{event}");
    drop(launcher);

    let blind = world.account("blind", |rule| rule.resource != "persistentvolumes").await?;
    let launcher = blind.launch(&ARGS).await?;
    launcher.wait_for_log("no label is removed until this works").await?;
    drop(launcher);
    assert_eq!((reporter.count("patch nodes")?, blind.count("patch nodes")?), (0, 0));
    assert_eq!(world.carriers(KEY).await?, 2);

    let _launcher = world.account("sweeper", |_| true).await?.launch(&ARGS).await?;
    world.wait_for_carriers(KEY, 0).await
}
