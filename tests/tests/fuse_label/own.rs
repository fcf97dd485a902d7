//! `--fuse-status=own`. No DaemonSet controller runs here: the tests write its counts.

use std::path::Path;

use anyhow::Result;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use nodeward_testkit::Behavior;
use nodeward_tests::Launcher;
use serde_json::{Value, json};

use crate::fluid::{self, KINDS, Runtime, condition, text};
use crate::site::next_second;
use crate::world::World;

async fn set_counts(runtime: &Runtime, ready: u32, desired: u32) -> Result<()> {
    let status = json!({
        "desiredNumberScheduled": desired, "currentNumberScheduled": desired,
        "numberReady": ready, "numberAvailable": ready, "numberUnavailable": desired - ready,
    });
    runtime.daemon_set().patch_status(&json!({"status": status})).await.map(drop)
}

/// The phase, and how many fuses are ready and desired.
fn fluids_view(runtime: &Value) -> Value {
    let (status, client) = (&runtime["status"], &runtime["status"]["client"]);
    if runtime["kind"] == "CacheRuntime" {
        json!([client["phase"], client["readyReplicas"], client["desiredReplicas"]])
    } else {
        json!([
            status["fusePhase"],
            status["fuseNumberReady"],
            status["desiredFuseNumberScheduled"]
        ])
    }
}

/// Gives a runtime two ready fuses, and expects a status that says so.
async fn run_two_fuses(runtime: &Runtime) -> Result<()> {
    runtime.add_daemon_set().await?;
    set_counts(runtime, 2, 2).await?;
    let ready = runtime.wait_for_health("Ready", "2 of 2").await?;
    assert_eq!(fluids_view(&ready), json!(["Ready", 2, 2]), "{}", runtime.kind());
    assert_eq!(condition(&ready, "FusesReady")["status"], "True");
    Ok(())
}

pub(crate) async fn crds_may_arrive_one_by_one(
    world: &World<'_>,
    launcher: &Launcher,
) -> Result<()> {
    let (_, readiness) = launcher.get("/readyz").await?;
    assert!(readiness.contains("fuse-label: waiting for a CRD"), "{readiness}");
    let crds = nodeward_fuse_label::crds();
    for range in [0..1, 1..KINDS.len()] {
        for crd in &crds[range.clone()] {
            world.apply(&json!(crd)).await?;
        }
        for kind in &KINDS[range] {
            run_two_fuses(&Runtime::create(world, kind, &kind.to_lowercase(), &json!({})).await?)
                .await?;
        }
    }
    Ok(())
}

pub(crate) async fn the_whole_fuse_status_is_kept(world: &World<'_>) -> Result<()> {
    let nonsense = json!({"spec": {"fuse": 7, "client": [], "profileName": {}}});
    let runtime = Runtime::create(world, "JindoRuntime", "whole/data", &nonsense).await?;
    run_two_fuses(&runtime).await?;
    world.mount(&runtime.key, "whole", 0..2, &Behavior::Healthy).await?;

    set_counts(&runtime, 1, 2).await?;
    let degraded = runtime
        .wait_for_health("Degraded", "1 of 2 fuse pods are ready; 1 pod not created")
        .await?;
    assert_eq!(fluids_view(&degraded), json!(["PartialReady", 1, 2]));
    assert_eq!(degraded["status"]["fuseNumberUnavailable"], 1);
    set_counts(&runtime, 0, 2).await?;
    let down = runtime.wait_for_health("Down", "0 of 2").await?;
    assert_eq!(fluids_view(&down), json!(["NotReady", 0, 2]));
    assert_eq!(condition(&down, "FusesReady")["status"], "False");

    runtime.patch(&json!({"spec": {"fuse": {"disabled": true}}})).await?;
    runtime
        .wait_until("it has no condition", |runtime| runtime["status"]["conditions"] == json!([]))
        .await?;
    runtime.tear_down().await?;
    world.wait_for_carriers(&runtime.key, 0).await
}

pub(crate) async fn signs_of_fluid_are_heeded(world: &World<'_>) -> Result<()> {
    world.create_namespace("fluid-system").await?;
    let renewed = jiff::Timestamp::now() + jiff::SignedDuration::from_hours(1);
    let lease = json!({
        "apiVersion": "coordination.k8s.io/v1", "kind": "Lease",
        "metadata": {"namespace": "fluid-system", "name": "efc.data.fluid.io"},
        "spec": {"holderIdentity": "fluid", "renewTime": MicroTime(renewed)},
    });
    world.apply(&lease).await?;
    let finalized = json!({"metadata": {"finalizers": ["thin-runtime-controller-finalizer"]}});
    for (kind, extra, sign) in
        [("ThinRuntime", finalized, "finalizer"), ("EFCRuntime", json!({}), "Lease")]
    {
        let runtime =
            Runtime::create(world, kind, &format!("signs/{}", kind.to_lowercase()), &extra).await?;
        runtime.add_daemon_set().await?;
        let event = runtime.wait_for_event("FluidPresent").await?;
        assert!(text(&event["message"]).contains(sign), "{event}");
        assert_eq!(runtime.get().await?["status"], Value::Null);

        runtime.sync().await?;
        set_counts(&runtime, 3, 3).await?;
        let beside = runtime.wait_for_health("Ready", "3 of 3").await?;
        assert_eq!(fluids_view(&beside), json!(["Ready", 0, 0]));
    }
    Ok(())
}

/// Fluid is down, and has left the DaemonSet of a deleted runtime: with its old owner, or with none.
pub(crate) async fn a_leftover_daemon_set_gets_no_phase(world: &World<'_>) -> Result<()> {
    for kind in ["ThinRuntime", "GooseFSRuntime"] {
        let path = format!("leftover/{}", kind.to_lowercase());
        let old = Runtime::create(world, kind, &path, &json!({})).await?;
        run_two_fuses(&old).await?;
        old.delete().await?;
        next_second().await?;
        let new = Runtime::create(world, kind, &path, &json!({})).await?;
        let event = new.wait_for_event("FluidPresent").await?;
        assert!(text(&event["message"]).contains("older than this runtime"), "{event}");
        assert_eq!(new.get().await?["status"], Value::Null);

        let owners = fluid::owned_by(&new).await?;
        new.daemon_set().patch(&json!({"metadata": {"ownerReferences": owners}})).await?;
        assert_eq!(
            fluids_view(&new.wait_for_health("Ready", "2 of 2").await?),
            json!(["Ready", 2, 2])
        );
    }
    Ok(())
}

pub(crate) async fn samples_get_a_whole_status(world: &World<'_>, manifests: &Path) -> Result<()> {
    let mut objects = world.apply_path(manifests).await?;
    objects.retain(|object| KINDS.contains(&object.kind()));
    assert_eq!(objects.len(), 7);
    for object in objects {
        let runtime = Runtime::of(world, object, "default");
        run_two_fuses(&runtime).await?;
        world.mount(&runtime.key, runtime.name(), 0..2, &Behavior::Healthy).await?;
        runtime.tear_down().await?;
        world.wait_for_carriers(&runtime.key, 0).await?;
    }
    Ok(())
}
