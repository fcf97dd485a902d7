//! Windows, vetoes, budgets and newer jobs, all of which count again at the swap.

use anyhow::{Result, ensure};
use nodeward_runner::VETO_FILE;
use nodeward_testkit::Behavior::{Healthy, Offline, Silent};
use nodeward_testkit::eventually;
use nodeward_tests::Launcher;
use serde_json::{Value, json};

use crate::world::{Job, NEW, OLD, World, has_pods, reaches, sites, window};
use nodeward_tests::cases;

#[tokio::test]
async fn nothing_is_swapped_against_a_limit() -> Result<()> {
    let mut world = World::start(&[]).await?;
    cases!(&world;
        a_check_that_outlasts_the_window,
        a_check_that_outlasts_a_pause,
        a_check_that_outlasts_a_veto,
        a_check_that_outlasts_its_budget,
        a_node_is_prepared_ahead_of_its_window,
        a_veto_holds_a_pull_too,
        a_file_on_the_host_holds_the_check,
        a_file_that_comes_after_the_check_holds_the_swap,
        a_node_that_someone_cordoned_fills_the_budget,
        a_sites_last_live_node_is_left_alone,
        pulls_of_several_jobs_share_a_budget,
        a_node_that_was_away_does_not_get_a_withdrawn_version,
        of_two_jobs_of_one_second_the_later_to_begin_is_the_newer,
    );
    an_older_job_learns_of_a_newer_one_from_its_record(&mut world).await
}

/// Lets the check of `a1` end only after `change`. The job must then say `words` and swap nothing.
async fn checked_after(
    world: &World,
    group: &str,
    policy: Value,
    change: impl AsyncFnOnce(&Job) -> Result<()>,
    words: &str,
) -> Result<Job> {
    world.add(group, "a1 a2").await?;
    world.set(group, "a1", Silent).await?;
    let only_first = json!({"labelSelector": null, "nodeNames": [format!("{group}-a1")]});
    let job = world.upgrade(group, policy, only_first).await?;
    has_pods(&job, 1).await?;
    change(&job).await?;
    world.set(group, "a1", Healthy).await?;
    job.wait_until("its node is checked", |job| {
        job["status"]["nodeStatus"][0]["actionFlow"].is_array()
    })
    .await?;
    job.tells(words).await?;
    assert_eq!(world.swaps(&job), "");
    Ok(job)
}

async fn a_check_that_outlasts_the_window(world: &World) -> Result<()> {
    let close =
        async |_: &Job| world.policy("window", json!({"windows": window(false)})).await.map(drop);
    let policy = json!({"soak": "0s", "windows": window(true)});
    let job = checked_after(world, "window", policy, close, "waiting for the window").await?;
    world.policy("window", json!({"windows": window(true)})).await?;
    job.succeeds().await.map(drop)
}

async fn a_check_that_outlasts_a_pause(world: &World) -> Result<()> {
    let pause = async |job: &Job| {
        world.plugin.run("pause pause").await?.succeeded();
        job.tells("paused").await.map(drop)
    };
    let job = checked_after(world, "pause", json!({"soak": "0s"}), pause, "paused by ana").await?;
    world.plugin.run("resume pause").await?.succeeded();
    job.succeeds().await.map(drop)
}

async fn veto(world: &World, node: &str, value: Value) -> Result<()> {
    world
        .node(node)
        .patch(&json!({"metadata": {"annotations": {"nodeward.dev/not-now": value}}}))
        .await
        .map(drop)
}

async fn a_check_that_outlasts_a_veto(world: &World) -> Result<()> {
    let say_no = async |_: &Job| veto(world, "veto-a1", json!("stocktaking")).await;
    let job =
        checked_after(world, "veto", json!({"soak": "0s"}), say_no, "not-now: stocktaking").await?;
    veto(world, "veto-a1", Value::Null).await?;
    job.succeeds().await.map(drop)
}

async fn a_check_that_outlasts_its_budget(world: &World) -> Result<()> {
    let drop_neighbour = async |_: &Job| world.set("room", "a2", Offline).await;
    let policy = json!({"soak": "0s", "topology": sites()});
    let job = checked_after(world, "room", policy, drop_neighbour, "budget of site=room-a").await?;
    world.set("room", "a2", Healthy).await?;
    job.succeeds().await.map(drop)
}

async fn a_node_is_prepared_ahead_of_its_window(world: &World) -> Result<()> {
    world.add("early", "a1 b1").await?;
    let policy = json!({"soak": "0s", "windows": window(false), "prepare": "Anytime"});
    let job = world.upgrade("early", policy, json!({})).await?;
    job.tells("2 nodes prepared and waiting for the window").await?;
    has_pods(&job, 0).await?;
    assert_eq!((&*world.runs(&job), &*world.swaps(&job)), ("a1 b1", ""));
    world.policy("early", json!({"windows": window(true)})).await?;
    job.succeeds().await.map(drop)
}

async fn a_veto_holds_a_pull_too(world: &World) -> Result<()> {
    world.add("quiet", "a1 b1").await?;
    veto(world, "quiet-a1", json!("true")).await?;
    let job = world.prepull("quiet", json!({"waves": [1]}), json!({})).await?;
    job.tells("1 of 2 nodes succeeded").await?;
    assert_eq!(world.runs(&job), "b1");
    veto(world, "quiet-a1", json!("false")).await?;
    job.succeeds().await.map(drop)
}

async fn set_file(world: &World, node: &str, is_there: bool) -> Result<()> {
    let change = |machine: &nodeward_runner::simulation::Machine| {
        if is_there { machine.write(VETO_FILE, "") } else { machine.delete(VETO_FILE) }
    };
    world.runner.on_machine(&world.fleet.node(node)?, change).await;
    Ok(())
}

async fn a_file_on_the_host_holds_the_check(world: &World) -> Result<()> {
    world.add("file", "a1 b1").await?;
    set_file(world, "file-a1", true).await?;
    let job = world.upgrade("file", json!({"waves": [1]}), json!({})).await?;
    reaches(&job, "file-b1", "Successful").await?;
    job.says("file-a1", VETO_FILE).await?;
    assert_eq!(world.swaps(&job), "b1");
    set_file(world, "file-a1", false).await?;
    job.succeeds().await.map(drop)
}

async fn a_file_that_comes_after_the_check_holds_the_swap(world: &World) -> Result<()> {
    let pause = async |job: &Job| {
        job.annotate("paused", "true").await?;
        job.tells("paused").await.map(drop)
    };
    let job =
        checked_after(world, "staff", json!({"soak": "0s", "drain": {}}), pause, "paused").await?;
    set_file(world, "staff-a1", true).await?;
    job.annotate("paused", "false").await?;
    job.says("staff-a1", VETO_FILE).await?;
    let node = world.node("staff-a1").get().await?;
    assert!(node["spec"]["unschedulable"].is_null() && world.swaps(&job).is_empty(), "{node}");
    set_file(world, "staff-a1", false).await?;
    job.succeeds().await?;
    assert!(
        job.transaction("staff-a1").await?.ends_with("-2"),
        "Apply refused the first transaction"
    );
    Ok(())
}

async fn a_node_that_someone_cordoned_fills_the_budget(world: &World) -> Result<()> {
    world.add("cordon", "a1 a2").await?;
    let cordon = async |is_on| {
        world.node("cordon-a1").patch(&json!({"spec": {"unschedulable": is_on}})).await
    };
    cordon(true).await?;
    let only_second = json!({"labelSelector": null, "nodeNames": ["cordon-a2"]});
    let job =
        world.upgrade("cordon", json!({"soak": "0s", "topology": sites()}), only_second).await?;
    job.tells("budget of site=cordon-a").await?;
    cordon(false).await?;
    job.succeeds().await.map(drop)
}

async fn a_sites_last_live_node_is_left_alone(world: &World) -> Result<()> {
    world.add("last", "a1 a2").await?;
    world.set("last", "a1", Offline).await?;
    let topology = json!([{"label": "site", "maxUnavailable": 1, "minAvailable": 1}]);
    let policy = json!({"soak": "0s", "ignoreDownAfter": "0s", "topology": topology});
    let job = world.upgrade("last", policy, json!({})).await?;
    job.tells("budget of site=last-a").await?;
    assert_eq!(world.runs(&job), "");
    world.set("last", "a1", Healthy).await?;
    job.succeeds().await.map(drop)
}

async fn pulls_of_several_jobs_share_a_budget(world: &World) -> Result<()> {
    world.add("link", "a1 a2").await?;
    world.set("link", "a1 a2", Silent).await?;
    world.policy("link", json!({"topology": sites()})).await?;
    let annotations = json!({"nodeward.dev/policy": "link", "nodeward.dev/allow-low-disk": "true"});
    let first = world.named_prepull("link-1", "link", &annotations, json!({})).await?;
    has_pods(&first, 1).await?;
    let second = world.named_prepull("link-2", "link", &annotations, json!({})).await?;
    second.tells("budget of site=link-a").await?;
    assert_eq!(second.pods().await?.len(), 0);
    world.set("link", "a1 a2", Healthy).await?;
    tokio::try_join!(first.succeeds(), second.succeeds()).map(drop)
}

/// An upgrade that waits for `b1`, and its withdrawal, which has given that node up.
async fn withdraw(world: &World, group: &str) -> Result<Job> {
    world.add(group, "a1 b1").await?;
    world.set(group, "b1", Offline).await?;
    let older =
        world.upgrade(group, json!({"soak": "0s", "waitForOffline": "1h"}), json!({})).await?;
    older.tells("waiting for 1 offline node").await?;
    let name = format!("{group}-back");
    world.policy(&name, json!({"soak": "0s", "waitForOffline": "1s"})).await?;
    let annotations = [("policy", &*name), ("allow-downgrade", "true")];
    world
        .named_upgrade(&name, group, &annotations, json!({"version": OLD}))
        .await?
        .succeeds()
        .await?;
    Ok(older)
}

async fn a_node_that_was_away_does_not_get_a_withdrawn_version(world: &World) -> Result<()> {
    let older = withdraw(world, "intent").await?;
    world.set("intent", "b1", Healthy).await?;
    older.succeeds().await?;
    assert_eq!(world.swaps(&older), "a1");
    older.says("intent-b1", "the newer job intent-back has taken the node").await.map(drop)
}

/// Kubernetes dates an object to the second, so a script's next job may be as old as its last.
async fn of_two_jobs_of_one_second_the_later_to_begin_is_the_newer(world: &World) -> Result<()> {
    world.add("twin", "a1").await?;
    world.policy("twin", json!({"soak": "0s"})).await?;
    // A value that cannot be read keeps a job from beginning.
    let held = [("policy", "twin"), ("allow-downgrade", "perhaps")];
    let mut count = 0;
    let mut create = async |version| {
        count += 1;
        let (name, spec) = (format!("twin-{count}"), json!({"version": version}));
        let job = world.named_upgrade(&name, "twin", &held, spec).await?;
        anyhow::Ok((job.get().await?["metadata"]["creationTimestamp"].take(), job))
    };
    let (first, second) = eventually("two jobs are made in one second", async || {
        let ((time, first), (next_time, second)) = (create(OLD).await?, create(NEW).await?);
        ensure!(time == next_time, "they are of {time} and {next_time}");
        Ok((first, second))
    })
    .await?;

    for job in [&first, &second] {
        job.tells("perhaps").await?;
        job.annotate("allow-downgrade", "false").await?;
        job.succeeds().await?;
    }
    assert_eq!(world.swaps(&second), "a1");
    Ok(())
}

async fn an_older_job_learns_of_a_newer_one_from_its_record(world: &mut World) -> Result<()> {
    // With a value that it cannot read, a new leader does not plan the older job at all.
    world.add("unseen", "a1 b1").await?;
    world.set("unseen", "b1", Offline).await?;
    let older =
        world.upgrade("unseen", json!({"soak": "0s", "waitForOffline": "1h"}), json!({})).await?;
    older.tells("waiting for 1 offline node").await?;
    older.annotate("allow-downgrade", "perhaps").await?;
    world.restart_with(&mut Launcher::command()?).await?;
    world.policy("unseen-back", json!({"soak": "0s", "waitForOffline": "1s"})).await?;
    let annotations = [("policy", "unseen-back"), ("allow-downgrade", "true")];
    world
        .named_upgrade("unseen-back", "unseen", &annotations, json!({"version": OLD}))
        .await?
        .succeeds()
        .await?;

    world.set("unseen", "b1", Healthy).await?;
    older.annotate("allow-downgrade", "false").await?;
    older.succeeds().await?;
    assert_eq!(world.swaps(&older), "a1");
    Ok(())
}
