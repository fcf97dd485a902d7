//! Specs as people type them, and specs that make no sense.

use anyhow::Result;
use futures::future::try_join_all;
use nodeward_testkit::Behavior::Healthy;
use serde_json::{Value, json};

use crate::world::{KIND, NEWER, World};

#[tokio::test]
async fn a_bad_job_says_what_is_wrong_and_stops_no_other() -> Result<()> {
    let cluster = nodeward_testkit::ControlPlane::start().await?;
    // With no schema, anything reaches the controller.
    let mut crd = json!(nodeward_prepull::crds()[0]);
    for version in crd["spec"]["versions"].as_array_mut().into_iter().flatten() {
        version["schema"]["openAPIV3Schema"] =
            json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    }
    cluster.apply(&crd).await?;
    let unreadable = json!({"apiVersion": NEWER, "kind": KIND, "metadata": {"name": "unreadable"}});
    let (unreadable, garbage) =
        (cluster.apply(&unreadable).await?, json!({"status": {"nodeStatus": "none"}}));
    unreadable.patch_status(&garbage).await?;
    let world = World::on(cluster, &[]).await?;
    world.add("typed", &[Healthy, Healthy]).await?;

    let many = |count: usize| (0..count).map(|number| format!("n{number}")).collect::<Value>();
    let cases = [
        (json!({"images": "app:1"}), "images does not have the expected form"),
        (json!({"images": [" "]}), "images is empty"),
        (json!({"images": many(1001)}), "the limit is 1000"),
        (json!({"nodeNames": many(50_001)}), "the limit is 50000"),
        (json!({"labelSelector": null}), "set nodeNames or labelSelector"),
        (json!({"nodeNames": ["a"], "labelSelector": {}}), "both set"),
        (
            json!({"labelSelector": {"matchExpressions": [{"key": "a", "operator": "Near"}]}}),
            "Near",
        ),
        (json!({}), "no node matches labelSelector"),
        (json!({"concurrency": -1}), "concurrency is -1"),
        (json!({"failureTolerate": "10"}), "failureTolerate is \"10\""),
        (json!({"checkItems": ["gpu"]}), "\"gpu\""),
        (json!({"imageSecrets": "lonely"}), "namespace/name"),
    ];
    let world = &world;
    try_join_all(cases.into_iter().enumerate().map(async |(number, (fields, cause))| {
        world.job(&format!("bad-{number}"), fields).await?.fails().await?.assert_says(cause);
        anyhow::Ok(())
    }))
    .await?;

    let bare = world
        .apply(&json!({"apiVersion": NEWER, "kind": KIND, "metadata": {"name": "bare"}, "spec": 7}))
        .await?;
    world.track(bare).await?.fails().await?.assert_says("images is empty");

    // A garbled status is written again from the record, and with no record it is left alone.
    let garbled = world.object(NEWER, KIND, "bad-0");
    let before = garbled.get().await?["status"].take();
    garbled.patch_status(&garbage).await?;
    garbled.wait_until("its status is as it was", |job| job["status"] == before).await?;
    unreadable.wait_for_event("StatusUnreadable").await?;
    assert_eq!(unreadable.get().await?["status"], garbage["status"]);

    let typed = json!({
        "nodeNames": [" typed-1", "", "typed-0\n", "typed-1"], "images": ["a:1 ", "", "a:1", "\tb:1"],
        "checkItems": ["CPU", "memory"], "failureTolerate": "0,1", "timeoutSeconds": 4_294_967_295_u32,
    });
    let job = world.job("typed", typed).await?;
    assert_eq!(job.completes().await?.phases(), "Successful Successful");
    let runs = job.runs();
    assert_eq!((&*runs[0].node, runs[0].images()), ("typed-1", vec!["a:1", "b:1"]));
    assert_eq!(world.fleet.runs().len(), 2);
    Ok(())
}
