//! `--runtime-socket`, with the runner's answers scripted. Real nodes test the runner itself.

use std::future::{pending, ready};
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Result, ensure};
use futures::FutureExt;
use nodeward_runner::{Holding, Transfer};
use nodeward_testkit::Behavior::Healthy;
use nodeward_testkit::fleet::{Container, Exit};
use nodeward_testkit::{ControlPlane, Pull, eventually};
use nodeward_tests::plugin::{Plugin, Terminal};
use nodeward_tests::{Browser, DesiredState, Ui, cases};
use serde_json::{Value, json};

use crate::world::{World, assert_has};

const MIB: u64 = 1 << 20;
const NO_SOCKET: &str = "found no containerd at --runtime-socket";

/// Each node answers as its name says.
fn script_the_runner(world: &World) {
    let samples = AtomicU64::new(0);
    world.fleet.install(move |container: &Container| {
        let [_, "images", _, _, action, ..] = container.argv()[..] else { return None };
        let part = Transfer { received: MIB, total: 1024 * MIB, rate: 1024, ..Transfer::default() };
        let report = match (action, container.node.name()) {
            ("keep", "bare-0") => return Some(ready(Exit::new(1, NO_SOCKET)).boxed()),
            ("keep", _) => return Some(pending().boxed()),
            ("sample", "moving-0" | "slow-0") => {
                json!(Transfer {
                    received: (samples.fetch_add(1, Ordering::Relaxed) + 1) * MIB,
                    ..part
                })
            }
            ("sample", "slow-1") => json!(Transfer { stalled_for: Some(40), ..part }),
            ("sample", _) => json!(part),
            (_, "bare-0") => {
                json!(Holding { no_socket: Some(NO_SOCKET.into()), ..Holding::default() })
            }
            (_, "gone-0") => json!(Holding { missing: vec![0], ..Holding::default() }),
            _ => json!(Holding::default()),
        };
        Some(ready(Exit::new(0, report.to_string())).boxed())
    });
}

fn holding() -> Value {
    json!({"nodeward.dev/hold": "true"})
}

#[tokio::test]
async fn the_socket_helps_where_it_can_and_the_status_says_where_not() -> Result<()> {
    let cluster = ControlPlane::start().await?;
    for crd in nodeward_prepull::crds() {
        cluster.apply(&json!(crd)).await?;
    }
    let world = World::on(cluster, &["--runtime-socket=auto"]).await?;
    script_the_runner(&world);
    cases!(&world;
        only_a_try_with_no_progress_spends_a_retry,
        a_slow_download_goes_on_and_a_stalled_one_times_out,
        a_node_with_no_containerd_pulls_all_the_same,
        an_image_that_has_gone_is_not_reported_as_held,
        an_image_that_leaves_a_set_is_released_before_the_next_arrives,
        a_note_of_format_1_is_released_when_its_owner_is_gone,
    );
    let bytes =
        world.launcher.metric(r#"nodeward_downloaded_bytes_total{controller="prepull"}"#).await?;
    assert!(bytes > Some(4 * MIB), "{bytes:?}");
    where_admission_refuses_the_pods_the_pull_goes_on(&world).await
}

#[tokio::test]
async fn without_the_socket_a_hold_is_reported_and_no_pod_is_privileged() -> Result<()> {
    let world = World::start(&[]).await?;
    world.add("off", &[Healthy]).await?;
    let job = world.annotated_job("off", &holding(), json!({})).await?;
    job.completes()
        .await?
        .assert_says("images are not held, first on off-0: --runtime-socket is off");
    assert!(
        matches!(&job.runs()[..], [run] if !json!(*run.pod).to_string().contains("privileged"))
    );
    Ok(())
}

async fn only_a_try_with_no_progress_spends_a_retry(world: &World) -> Result<()> {
    world
        .fleet
        .set_pull("flaky:1", Pull::FailsAtFirst(3, "an error that does not pass".to_owned()));
    for group in ["moving", "stuck"] {
        world.add(group, &[Healthy]).await?;
    }
    let moving = world.job("moving", json!({"images": ["flaky:1"]})).await?;
    let stuck = world.job("stuck", json!({"images": ["flaky:1"]})).await?;
    moving.completes().await?;
    assert_has(&stuck.fails().await?.node("stuck-0")["reason"], "does not pass");
    assert_eq!(stuck.runs().iter().filter(|run| run.images().contains(&"flaky:1")).count(), 2);
    Ok(())
}

async fn a_slow_download_goes_on_and_a_stalled_one_times_out(world: &World) -> Result<()> {
    world.fleet.set_pull("endless:1", Pull::Hangs);
    world.add("slow", &[Healthy, Healthy]).await?;
    let spec = json!({"images": ["endless:1"], "concurrency": 2, "timeoutSeconds": 20, "failureTolerate": "1"});
    let job = world.job("slow", spec).await?;
    let stalled = r#"nodeward_job_downloads{controller="prepull",name="slow",state="stalled"}"#;
    world.launcher.wait_for_metric(stalled, Some(1)).await?;
    let plugin = Plugin::on(world.kubeconfig());
    let watch = Terminal::start(plugin.command("watch slow")?)?;
    watch.wait_for("slow-0: downloading: ").await?;
    watch.wait_for("slow-1: stalled at 1.0 MiB of 1.0 GiB").await?;

    let status = job.says("no result within timeoutSeconds (20): stalled at 1.0 MiB").await?;
    assert_eq!(status.phases(), "InProgress Unknown");
    let download = plugin.json("status slow").await?["downloads"][0].take();
    assert_eq!([&download["node"], &download["bytesPerSecond"]], [&json!("slow-0"), &json!(1024)]);
    if let Some(browser) = Browser::start().await? {
        let ui = Ui::start(world.kubeconfig(), &[]).await?;
        browser.open(&ui.at("/rollouts/prepull/slow")).await?;
        browser.sees("#bytes", "slow-0 downloading: ").await?;
        browser.sees("#bytes", "of 1.0 GiB at 1.0 KiB/s").await?;
    }
    job.delete().await
}

async fn a_node_with_no_containerd_pulls_all_the_same(world: &World) -> Result<()> {
    for (group, lack) in [("bare", NO_SOCKET), ("other", "the runtime is \"cri-o://1.33.0\"")] {
        world.add(group, &[Healthy]).await?;
        if group == "other" {
            let status =
                json!({"status": {"nodeInfo": {"containerRuntimeVersion": "cri-o://1.33.0"}}});
            world.object("v1", "Node", "other-0").patch_status(&status).await?;
        }
        let status = world.annotated_job(group, &holding(), json!({})).await?.completes().await?;
        status.assert_says(&format!("downloads cannot resume, first on {group}-0: {lack}"));
        assert_has(&status.node(&format!("{group}-0"))["reason"], &format!("not held: {lack}"));
    }
    let node = world.object("v1", "Node", "bare-0");
    assert!(
        !node.get().await?["metadata"]["annotations"].to_string().contains("nodeward.dev/hold")
    );
    // A hold from when the socket was there is not forgotten.
    node.patch(&json!({"metadata": {"annotations": {"nodeward.dev/hold.4e": "1 held"}}})).await?;
    let event = node.wait_for_event("HoldNotReleased").await?;
    assert!(event.to_string().contains(NO_SOCKET), "{event}");
    Ok(())
}

async fn an_image_that_has_gone_is_not_reported_as_held(world: &World) -> Result<()> {
    world.add("gone", &[Healthy]).await?;
    let status = world.annotated_job("gone", &holding(), json!({})).await?.fails().await?;
    assert_has(
        &status.node("gone-0")["imageStatus"][0]["reason"],
        "removed before it could be held",
    );
    Ok(())
}

async fn an_image_that_leaves_a_set_is_released_before_the_next_arrives(
    world: &World,
) -> Result<()> {
    world.fleet.set_pull("edited:2", Pull::Hangs);
    world.add("edited", &[Healthy]).await?;
    let spec = json!({"images": ["edited:1"], "hold": true, "labelSelector": {"matchLabels": {"group": "edited"}}});
    let set = DesiredState::create(world, "ImageSet", "edited", spec).await?;
    set.is("Ready", "1 of 1").await?;
    set.edit(json!({"images": ["edited:2"]})).await?;
    set.says("edited-0", "Downloading").await?;
    let runs = world.fleet.runs().into_iter().filter(|run| run.node == "edited-0");
    let commands = runs.map(|run| json!(run.pod.spec)["containers"][0]["command"].take());
    let holds: Vec<_> = commands.filter(|it| it[4] == "hold").map(|it| it[8].clone()).collect();
    assert_eq!(holds, ["docker.io/library/edited:1", "docker.io/library/edited:2"]);
    set.delete().await
}

async fn a_note_of_format_1_is_released_when_its_owner_is_gone(world: &World) -> Result<()> {
    world.add("noted", &[Healthy]).await?;
    let node = world.object("v1", "Node", "noted-0");
    let notes = json!({"nodeward.dev/hold.0a-1b": "1 held", "nodeward.dev/hold.2c-3d": "2 later"});
    node.patch(&json!({"metadata": {"annotations": notes}})).await?;
    let is_released =
        |node: &Value| node["metadata"]["annotations"]["nodeward.dev/hold.0a-1b"].is_null();
    let node = node.wait_until("the note is gone", is_released).await?;
    assert_eq!(node["metadata"]["annotations"]["nodeward.dev/hold.2c-3d"], "2 later");
    assert_eq!(world.fleet.runs_of("hold-0a-1b").len(), 1);
    Ok(())
}

async fn where_admission_refuses_the_pods_the_pull_goes_on(world: &World) -> Result<()> {
    let restricted =
        json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}});
    world.object("v1", "Namespace", "nodeward").patch(&restricted).await?;
    eventually("admission has caught up", async || {
        let pod = json!({"metadata": {"name": "trial"}, "spec": {"containers": [{"name": "a", "image": "a"}]}});
        ensure!(world.try_pod(pod).await.is_err());
        Ok(())
    })
    .await?;
    world.add("refused", &[Healthy]).await?;
    let status = world.annotated_job("refused", &holding(), json!({})).await?.completes().await?;
    for lack in ["downloads cannot resume", "images are not held"] {
        status.assert_says(&format!(
            "{lack}, first on refused-0: a Pod was refused: violates PodSecurity"
        ));
    }
    let node = world.object("v1", "Node", "refused-0").get().await?;
    assert!(!node["metadata"]["annotations"].to_string().contains("nodeward.dev/hold"));
    Ok(())
}
