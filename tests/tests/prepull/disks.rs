//! A pre-pull fills no disk so far that the kubelet evicts Pods.

use anyhow::{Result, ensure};
use nodeward_testkit::fleet::peak_concurrency;
use nodeward_testkit::{Behavior, ControlPlane, Pull, eventually, output};
use nodeward_tests::binary;
use serde_json::{Value, json};
use tokio::process::Command;

use crate::world::{Job, KIND, NEWER, World, assert_has, edge_node};

const GIB: u64 = 1 << 30;
const DISK: u64 = 10 * GIB;
/// Takes 12% of a [`DISK`].
const LARGE: &str = "large:1";

#[tokio::test]
async fn no_disk_is_filled_unasked() -> Result<()> {
    let mut world = World::start(&["--runner-image=runner:1"]).await?;
    world.fleet.push(LARGE, "large", DISK / 100 * 12);
    tokio::try_join!(
        Box::pin(a_tight_node_waits_for_a_roomy_one_and_is_refused(&world)),
        Box::pin(the_roomiest_goes_alone_and_then_the_next_if_it_is_silent(&world)),
        Box::pin(nodes_that_had_the_images_show_no_size(&world)),
        Box::pin(two_jobs_do_not_count_on_the_same_room(&world)),
        Box::pin(a_stated_size_protects_the_first_node(&world)),
        Box::pin(pressure_fails_a_node_and_raises_the_room_that_others_need(&world)),
        Box::pin(three_nodes_under_pressure_halt_the_job(&world)),
        Box::pin(a_tight_node_that_has_the_images_is_not_refused(&world)),
        Box::pin(a_standing_job_knows_the_size(&world)),
        Box::pin(a_standing_job_knows_what_one_small_pull_has_shown(&world)),
    )?;
    pressure_that_came_while_we_were_down_fails_the_node(&mut world).await?;
    world.fleet.set_pull("runner:1", Pull::NotFound);
    without_our_image_a_second_pod_pulls_unmeasured(&mut world).await
}

/// Adds nodes with a small disk that is so full, or with a roomy one for 0.
async fn add(world: &World, group: &str, used_percents: &[u64]) -> Result<()> {
    let node = |(number, percent): (usize, &u64)| match percent {
        0 => edge_node(group, number),
        _ => edge_node(group, number).disk(DISK, *percent),
    };
    world.fleet.add(used_percents.iter().enumerate().map(node)).await
}

fn holders(world: &World, group: &str, nodes: usize) -> Result<Vec<usize>> {
    let mut holders = Vec::new();
    for number in 0..nodes {
        holders
            .extend(world.fleet.node(&format!("{group}-{number}"))?.image(LARGE).map(|_| number));
    }
    Ok(holders)
}

fn pods_on(job: &Job, node: &str) -> usize {
    job.runs().iter().filter(|run| run.node == node).count()
}

fn large(more: Value) -> Value {
    let mut fields = more;
    fields["images"] = json!([LARGE]);
    fields
}

async fn a_tight_node_waits_for_a_roomy_one_and_is_refused(world: &World) -> Result<()> {
    add(world, "mixed", &[78, 0, 50]).await?;
    let job = world.job("mixed", large(json!({"failureTolerate": "0.5"}))).await?;
    let status = job.completes().await?;
    assert_eq!(status.phases(), "Failure Successful Successful");
    for words in ["from 78% to 90% full", "1.2 GiB", "above 85%", "nodeward.dev/allow-low-disk"] {
        assert_has(&status.node("mixed-0")["reason"], words);
    }
    assert_eq!(holders(world, "mixed", 3)?, [1, 2]);
    assert_eq!((pods_on(&job, "mixed-1"), pods_on(&job, "mixed-2")), (1, 1));

    // Its only node is the one with no room, so it must know the size already.
    let mut retry = Command::new(binary("kubectl-nodeward")?);
    retry.env_clear().env("KUBECONFIG", world.kubeconfig());
    output(retry.args(["retry", "mixed", "--name=retried"])).await?;
    let retried = world.track(world.object(NEWER, KIND, "retried")).await?.fails().await?;
    assert_has(&retried.node("mixed-0")["reason"], "from 78% to 90% full");

    let allow = json!({"nodeward.dev/allow-low-disk": "true"});
    let job =
        world.annotated_job("allowed", &allow, large(json!({"nodeNames": ["mixed-0"]}))).await?;
    job.completes().await?;
    assert_eq!((holders(world, "mixed", 3)?, job.runs().len()), (vec![0, 1, 2], 1));
    Ok(())
}

async fn the_roomiest_goes_alone_and_then_the_next_if_it_is_silent(world: &World) -> Result<()> {
    add(world, "small", &[78, 30, 50, 60]).await?;
    world.fleet.set("small-3", Behavior::Silent).await?;
    let job =
        world.job("small", large(json!({"concurrency": 4, "failureTolerate": "0.5"}))).await?;
    let status = job.says("holding back 3 nodes with little disk").await?;
    status.assert_says("nodeward.dev/allow-low-disk");
    assert_eq!(holders(world, "small", 4)?, [0; 0]);

    world.fleet.set("small-1", Behavior::Silent).await?;
    world.fleet.set("small-3", Behavior::Healthy).await?;
    eventually("the roomiest has the only Pod that may pull", async || {
        let mut pods = job.owned("Pod").await?;
        pods.retain(|pod| pod["metadata"]["annotations"]["nodeward.dev/attempt"] == "1");
        ensure!(pods.len() == 1 && pods[0]["spec"]["nodeName"] == "small-1", "{pods:#?}");
        Ok(())
    })
    .await?;
    world.fleet.set("small-1", Behavior::Offline).await?;
    job.says("2 of 4 nodes succeeded, 1 failed").await?;
    world.fleet.set("small-1", Behavior::Healthy).await?;
    assert_eq!(job.completes().await?.phases(), "Failure Successful Successful Successful");
    assert_eq!(holders(world, "small", 4)?, [1, 2, 3]);
    Ok(())
}

async fn nodes_that_had_the_images_show_no_size(world: &World) -> Result<()> {
    add(world, "warm", &[0, 0, 0, 78, 40]).await?;
    let roomy = json!({"nodeNames": ["warm-0", "warm-1", "warm-2"]});
    world.job("warm-up", large(roomy)).await?.completes().await?;
    let job = world.job("warm", large(json!({"failureTolerate": "0.5"}))).await?;
    assert_has(&job.completes().await?.node("warm-3")["reason"], "from 78% to 90% full");
    assert_eq!(holders(world, "warm", 5)?, [0, 1, 2, 4]);
    Ok(())
}

/// The node has room for either job's image, and not for both.
async fn two_jobs_do_not_count_on_the_same_room(world: &World) -> Result<()> {
    world.fleet.add([edge_node("shared", 0).disk(DISK, 65).behavior(Behavior::Silent)]).await?;
    world.fleet.push("other:1", "other", DISK / 100 * 12);
    let size = json!({"nodeward.dev/images-size": "1229Mi"});
    let first = world.annotated_job("shared", &size, large(json!({}))).await?;
    first.until_it_owns("Pod", 1).await?;
    let fields = json!({"nodeNames": ["shared-0"], "images": ["other:1"]});
    let second = world.annotated_job("shared-too", &size, fields).await?;
    second.says("waiting for another job's pull on shared-0").await?;
    world.fleet.set("shared-0", Behavior::Healthy).await?;
    first.completes().await?;
    assert_has(&second.fails().await?.node("shared-0")["reason"], "from 77% to 89% full");
    Ok(())
}

async fn pressure_that_came_while_we_were_down_fails_the_node(world: &mut World) -> Result<()> {
    let strict = edge_node("unseen", 0).disk(DISK, 60).evicts_above(70);
    world.fleet.add([strict.behavior(Behavior::Silent)]).await?;
    let size = json!({"nodeward.dev/images-size": "1229Mi"});
    world.annotated_job("unseen", &size, large(json!({}))).await?.until_it_owns("Pod", 1).await?;
    world
        .restart(async |world| {
            world.fleet.set("unseen-0", Behavior::Healthy).await?;
            let is_pressed = |node: &Value| node["status"]["conditions"][2]["status"] == "True";
            world
                .object("v1", "Node", "unseen-0")
                .wait_until("it is pressed", is_pressed)
                .await
                .map(drop)
        })
        .await?;
    let status = world.track(world.object(NEWER, KIND, "unseen")).await?.fails().await?;
    assert_has(&status.node("unseen-0")["reason"], "came under disk pressure");
    Ok(())
}

async fn a_stated_size_protects_the_first_node(world: &World) -> Result<()> {
    add(world, "only", &[78]).await?;
    let size = |size: &str| json!({"nodeward.dev/images-size": size});
    let job = world.annotated_job("only", &size("1229"), large(json!({}))).await?;
    job.says("must be a size such as 1200Mi").await?;
    job.patch(&json!({"metadata": {"annotations": size("1229Mi")}})).await?;
    assert_has(&job.fails().await?.node("only-0")["reason"], "from 78% to 90% full");
    assert_eq!(holders(world, "only", 1)?, [0; 0]);
    Ok(())
}

/// The first node's kubelet has a stricter threshold than the default.
async fn pressure_fails_a_node_and_raises_the_room_that_others_need(world: &World) -> Result<()> {
    let node = |number, percent| edge_node("strict", number).disk(DISK, percent);
    let away = |node: nodeward_testkit::NodeSpec| node.behavior(Behavior::Offline);
    world.fleet.add([node(0, 60).evicts_above(70), away(node(1, 62)), away(node(2, 50))]).await?;
    let job = world.job("strict", large(json!({"failureTolerate": "0.9"}))).await?;
    job.says("the node came under disk pressure").await?;
    for name in ["strict-1", "strict-2"] {
        world.fleet.set(name, Behavior::Healthy).await?;
    }
    let status = job.completes().await?;
    assert_eq!(status.phases(), "Failure Failure Successful");
    assert_has(&status.node("strict-1")["reason"], "a node with 2.5 GiB came under disk pressure");
    assert_eq!(holders(world, "strict", 3)?, [0, 2]);
    Ok(())
}

/// Each is tight, so the job waits for it, and each has freed its slot for the next.
async fn three_nodes_under_pressure_halt_the_job(world: &World) -> Result<()> {
    add(world, "pressed", &[72, 71, 70]).await?;
    let size = json!({"nodeward.dev/images-size": "1229Mi"});
    let job = world.annotated_job("pressed", &size, large(json!({"failureTolerate": "1"}))).await?;
    job.says("3 of 3 nodes succeeded; watching tight or unmeasured disks").await?;
    assert_eq!(peak_concurrency(&job.runs()), 1);
    for number in 0..3 {
        let pressure = json!([
            {"op": "test", "path": "/status/conditions/2/type", "value": "DiskPressure"},
            {"op": "replace", "path": "/status/conditions/2/status", "value": "True"},
        ]);
        world.object("v1", "Node", &format!("pressed-{number}")).patch_status(&pressure).await?;
    }
    let status = job.fails().await?;
    assert_eq!(status.phases(), "Failure Failure Failure");
    status.assert_says("the images brought pressed-0, pressed-1, pressed-2 under disk pressure");
    Ok(())
}

async fn a_tight_node_that_has_the_images_is_not_refused(world: &World) -> Result<()> {
    add(world, "again", &[65, 0]).await?;
    let tight = large(json!({"nodeNames": ["again-0"]}));
    world.job("again-first", tight.clone()).await?.completes().await?;
    let size = json!({"nodeward.dev/images-size": "1229Mi"});
    let status =
        world.annotated_job("again-second", &size, tight.clone()).await?.completes().await?;
    assert_has(&status.node("again-0")["reason"], "has the images already");

    // Whether the tag has moved, only another node can tell.
    let always =
        json!({"nodeward.dev/images-size": "1229Mi", "nodeward.dev/pull-policy": "Always"});
    world.annotated_job("again-alone", &always, tight).await?.fails().await?;
    let both = large(json!({"nodeNames": ["again-1", "again-0"]}));
    world.annotated_job("again-both", &always, both).await?.completes().await.map(drop)
}

#[tokio::test]
async fn where_every_pod_must_pull_a_tight_node_gets_no_second_one() -> Result<()> {
    let cluster =
        ControlPlane::builder().api_server_flag("--enable-admission-plugins=AlwaysPullImages");
    let cluster = cluster.start().await?;
    cluster.apply(&json!(nodeward_prepull::crds()[0])).await?;
    let world = World::on(cluster, &[]).await?;
    add(&world, "tight", &[78]).await?;
    let size = json!({"nodeward.dev/images-size": "1229Mi"});
    let job = world.annotated_job("tight", &size, large(json!({}))).await?;
    assert_has(&job.fails().await?.node("tight-0")["reason"], "from 78% to 90% full");
    assert_eq!((holders(&world, "tight", 1)?, job.runs().len()), (vec![], 1));
    Ok(())
}

async fn a_standing_job_knows_the_size(world: &World) -> Result<()> {
    add(world, "pool", &[0]).await?;
    world.policy("standing", json!({"standing": {"batchDelay": "1s"}})).await?;
    let policy = json!({"nodeward.dev/policy": "standing"});
    let job = world.annotated_job("pool", &policy, large(json!({}))).await?;
    job.completes().await?;
    world.fleet.add([edge_node("pool", 1).disk(DISK, 78)]).await?;
    job.says("from 78% to 90% full").await.map(drop)
}

/// One pull of 50 MiB does not settle the size.
async fn a_standing_job_knows_what_one_small_pull_has_shown(world: &World) -> Result<()> {
    add(world, "little", &[0]).await?;
    world.policy("little", json!({"standing": {"batchDelay": "1s"}})).await?;
    let policy = json!({"nodeward.dev/policy": "little"});
    let job = world.annotated_job("little", &policy, json!({"images": ["small:1"]})).await?;
    job.completes().await?;
    world.fleet.add([edge_node("little", 1).disk(GIB, 82)]).await?;
    job.says("from 82% to 87% full").await.map(drop)
}

async fn without_our_image_a_second_pod_pulls_unmeasured(world: &mut World) -> Result<()> {
    add(world, "blind", &[0]).await?;
    let job = world.job("blind", large(json!({"retryTimes": 0, "failureTolerate": "0"}))).await?;
    job.says("1 of 1 node succeeded; watching tight or unmeasured disks").await?;
    world.restart(async |_| Ok(())).await?;
    let job = world.track(world.object(NEWER, KIND, "blind")).await?;
    let status = job.completes().await?;
    status.assert_says("some disks were unmeasured");
    assert_has(&status.node("blind-0")["reason"], "runner:1: not found");
    assert_eq!((holders(world, "blind", 1)?, job.runs().len()), (vec![0], 2));
    Ok(())
}
