//! Typos, nodes that are not as others, and plans that must come out as the rollout does.

use anyhow::Result;
use nodeward_testkit::Behavior::Silent;
use nodeward_tests::plugin::assert_lines;
use nodeward_tests::{Launcher, UpgradeJob};
use serde_json::{Value, json};

use crate::world::{NEW, PAYLOAD, World, has_pods, node, sites, window};
use nodeward_tests::cases;

#[tokio::test]
async fn nothing_is_misjudged_in_silence() -> Result<()> {
    let mut launcher = Launcher::command()?;
    launcher.arg(r#"--task-pods={"hostNetwork": true}"#).env("NODEWARD_NODE_NAME", "plan-a1");
    cases!(&World::start_with(&mut launcher).await?;
        a_misspelt_annotation_holds_the_job,
        a_label_that_no_node_has_holds_the_job,
        a_windows_node_stops_no_other,
        a_node_with_no_network_plugin_pulls,
        an_image_that_was_not_unpacked_has_not_arrived,
        the_plan_is_the_rollout,
    );
    Ok(())
}

async fn a_misspelt_annotation_holds_the_job(world: &World) -> Result<()> {
    world.add("typo", "a1").await?;
    world.policy("typo", json!({"soak": "0s"})).await?;
    let job = world.named_upgrade("typo", "typo", &[("rollout-policy", "typo")], json!({})).await?;
    job.tells(
        "rollout-policy means nothing to this kind of job: remove it, or write nodeward.dev/policy",
    )
    .await?;
    let plan =
        world.plugin.feed("plan -f -", job.get().await?.to_string().as_bytes()).await?.succeeded();
    assert!(plan.contains("rollout-policy means nothing") && world.runs(&job).is_empty(), "{plan}");
    let mended = json!({"nodeward.dev/rollout-policy": null, "nodeward.dev/policy": "typo"});
    job.patch(&json!({"metadata": {"annotations": mended}})).await?;
    job.succeeds().await.map(drop)
}

async fn a_label_that_no_node_has_holds_the_job(world: &World) -> Result<()> {
    world.add("label", "a1").await?;
    let job = world
        .prepull("label", json!({"topology": [{"label": "stie", "maxUnavailable": 1}]}), json!({}))
        .await?;
    job.tells("whose topology label stie is on no node").await?;
    world
        .policy(
            "label",
            json!({"topology": sites(), "canaries": {"matchLabels": {"canray": "yes"}}}),
        )
        .await?;
    job.tells("whose canaries (canray=yes) match no node").await?;
    assert_eq!(world.runs(&job), "");
    world.policy("label", json!({"canaries": null})).await?;
    job.succeeds().await.map(drop)
}

async fn a_windows_node_stops_no_other(world: &World) -> Result<()> {
    world
        .fleet
        .add([node("mixed", "a1").os("windows"), node("mixed", "b1"), node("mixed", "c1")])
        .await?;
    let job = world.upgrade("mixed", json!({"soak": "0s"}), json!({})).await?;
    job.succeeds().await?;
    job.says("mixed-a1", "only Linux nodes").await?;
    assert_eq!(world.swaps(&job), "b1 c1");
    Ok(())
}

async fn a_node_with_no_network_plugin_pulls(world: &World) -> Result<()> {
    world.add("cni", "a1 b1").await?;
    let no_plugin =
        "container runtime network not ready: NetworkReady=false reason:NetworkPluginNotReady";
    for (node, message) in [
        ("cni-a1", no_plugin.to_owned()),
        ("cni-b1", format!("[PLEG is not healthy, {no_plugin}]")),
    ] {
        let ready = json!({"type": "Ready", "status": "False", "reason": "KubeletNotReady", "message": message});
        world.node(node).patch_status(&json!({"status": {"conditions": [ready]}})).await?;
    }
    let job = world.prepull("cni", json!({"waitForOffline": "1s"}), json!({})).await?;
    job.succeeds().await?;
    assert_eq!(world.runs(&job), "a1");
    Ok(())
}

async fn an_image_that_was_not_unpacked_has_not_arrived(world: &World) -> Result<()> {
    world.add("unpack", "a1").await?;
    world.set("unpack", "a1", Silent).await?;
    let job = world
        .named_prepull(
            "unpack",
            "unpack",
            &json!({"nodeward.dev/allow-low-disk": "true"}),
            json!({}),
        )
        .await?;
    let name = has_pods(&job, 1).await?[0]["metadata"]["name"]
        .as_str()
        .map(|name| format!("{}/{name}", Launcher::NAMESPACE));
    let waiting = json!({"reason": "CreateContainerError", "message": "failed to create snapshot: input/output error"});
    let container = json!({"name": "image-0", "image": "unpack:1", "imageID": "", "ready": false, "restartCount": 0, "state": {"waiting": waiting}});
    world
        .object("v1", "Pod", &name.unwrap_or_default())
        .patch_status(&json!({"status": {"containerStatuses": [container]}}))
        .await?;
    job.wait_until("it has ended", |job| job["status"]["phase"] != "InProgress").await?;
    job.fails().await?;
    job.says("unpack-a1", "input/output error").await.map(drop)
}

/// The controller runs on `a1`, the canaries are not the first by name, and a budget holds `d2` back.
async fn the_plan_is_the_rollout(world: &World) -> Result<()> {
    world.add("plan", "a1 a2 b1 b2 d1 d2").await?;
    world.fleet.add([node("plan", "c1").label("canary", "plan")]).await?;
    world
        .node("plan-b1")
        .patch(&json!({"metadata": {"annotations": {"nodeward.dev/not-now": "true"}}}))
        .await?;
    let policy = json!({
        "canaries": {"matchLabels": {"canary": "plan"}}, "waves": [1, 3], "soak": "1s",
        "topology": sites(), "windows": window(true),
    });
    world.policy("plan", policy).await?;
    let held = json!({"nodeward.dev/paused": "true"});
    world
        .named_prepull("plan-images", "plan", &held, json!({}))
        .await?
        .tells("7 not started")
        .await?;

    let command = format!("plan upgrade {NEW} --image {PAYLOAD} -l group=plan --policy plan");
    let text = world.plugin.run(&command).await?.succeeded();
    assert_lines(
        &text,
        &[
            "Profile: kubelet or edgecore",
            "Canaries: canary=plan",
            "Budgets: at most 1 out in each site",
            "Gates: each node's workloads",
            "Also open: plan-images (pull plan:1) has yet to end on 7 nodes",
            "Window: closes at",
            "Forecast: ends at",
            "WAVE NODES ENDS IN NAMES",
            "waiting 1 held by the Node's annotation",
        ],
    );
    let planned = world.plugin.json(&command).await?["waves"].take();
    let job = world.named_upgrade("plan", "plan", &[("policy", "plan")], json!({})).await?;
    job.tells("5 of 7 nodes succeeded").await?;
    world.node("plan-b1").delete().await?;
    job.succeeds().await?;
    assert_eq!(planned, waves_of(world, &job).await?);
    assert_eq!(planned[0], json!(["plan-c1"]));
    Ok(())
}

/// By the record, in the order in which the nodes started.
async fn waves_of(world: &World, job: &UpgradeJob) -> Result<Value> {
    let own = format!("nodeward.dev/job-uid={}", job.uid());
    let slices = world.list(crate::world::OURS, "NodeRolloutSlice", &own).await?;
    let mut nodes: Vec<_> = slices[0]["spec"]["nodes"].as_array().into_iter().flatten().collect();
    nodes.retain(|node| node["wave"].is_number());
    nodes.sort_by_key(|node| {
        node["started"].as_str().and_then(|time| time.parse::<jiff::Timestamp>().ok())
    });
    let waves = nodes.chunk_by(|a, b| a["wave"] == b["wave"]);
    Ok(waves.map(|wave| wave.iter().map(|node| node["name"].clone()).collect::<Value>()).collect())
}
