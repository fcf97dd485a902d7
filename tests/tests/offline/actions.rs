//! `RolloutAction`s, by the plugin and by hand.

use anyhow::{Result, ensure};
use nodeward_testkit::Behavior::{Healthy, Silent};
use nodeward_testkit::fleet::Release;
use nodeward_testkit::{Cluster, Object, eventually};
use nodeward_tests::plugin::{Plugin, assert_lines};
use nodeward_tests::{Launcher, chart};
use serde_json::{Value, json};

use crate::world::{Job, OURS, World, has_pods};
use nodeward_tests::cases;

#[tokio::test]
async fn people_steer_a_rollout() -> Result<()> {
    let mut world = World::start(&["--history-retention=0s"]).await?;
    cases!(&world;
        each_wave_is_approved_once_it_waits,
        a_resume_after_a_failure_takes_another_canary,
        an_abort_lets_running_nodes_finish,
        a_resume_clears_the_annotation,
        a_malformed_action_is_refused,
        actions_expire_with_their_record,
    );
    a_pause_of_all_holds_later_jobs_and_outlives_a_restart(&mut world).await?;
    the_api_server_attests_who_is_on_call(&world).await
}

async fn act(cluster: &Cluster, name: &str, spec: Value) -> Result<Object> {
    cluster.apply(&json!({"apiVersion": OURS, "kind": "RolloutAction", "metadata": {"name": name}, "spec": spec})).await
}

fn target(job: &Job) -> Value {
    json!({"kind": job.kind(), "name": job.name(), "uid": job.uid()})
}

/// Waits until the record has so many actions, and gives them.
async fn actions_of(world: &World, job: &Job, count: usize) -> Result<Value> {
    eventually(&format!("the record has {count} actions"), async || {
        let actions = world.record(job).await?["status"]["actions"].take();
        ensure!(actions.as_array().map(Vec::len) == Some(count), "{actions}");
        Ok(actions)
    })
    .await
}

async fn each_wave_is_approved_once_it_waits(world: &World) -> Result<()> {
    world.add("gated", "a1 b1 c1").await?;
    let job = world
        .upgrade("gated", json!({"waves": [1, 2], "soak": "1h", "approval": "Manual"}), json!({}))
        .await?;
    job.tells("waiting for the soak").await?;
    world.plugin.run("approve gated").await?.failed("none is given in advance");
    let rollout = world.record(&job).await?["metadata"]["name"].take();
    act(world, "early", json!({"action": "Approve", "target": target(&job), "rollout": rollout, "wave": 2, "by": "bo"})).await?;
    assert_eq!(actions_of(world, &job, 1).await?[0]["ignored"], true);

    world.policy("gated", json!({"soak": "1s"})).await?;
    for (wave, swapped) in [(2, "a1"), (3, "a1 b1")] {
        job.tells(&format!("wave {wave} waits for approval")).await?;
        assert_eq!(world.swaps(&job), swapped);
        let series = format!(
            r#"nodeward_awaiting_approval{{kind="NodeUpgradeJob",name="gated",wave="{wave}"}}"#
        );
        world.launcher.wait_for_metric(&series, Some(1)).await?;
        world.plugin.run("approve gated --wave 9").await?.failed(&format!("it is wave {wave}"));
        world.plugin.run("approve gated --reason tills-are-fine").await?.succeeded();
        world.launcher.wait_for_metric(&series, None).await?;
    }
    job.succeeds().await?;
    let history = world.plugin.run("history gated").await?.succeeded();
    assert_lines(
        &history,
        &[
            "gated Approve wave 2 (no effect) by bo (unverified)",
            "gated Approve wave 2 by ana",
            "gated Approve wave 3 by ana",
        ],
    );
    assert!(history.contains("tills-are-fine"), "{history}");
    Ok(())
}

async fn a_resume_after_a_failure_takes_another_canary(world: &World) -> Result<()> {
    world.add("stopped", "a1 b1 c1").await?;
    world.runner.set_release("v1.33.9", Release::Crashing);
    let job = world
        .upgrade(
            "stopped",
            json!({"waves": [1], "onFailure": "Pause"}),
            json!({"version": "v1.33.9"}),
        )
        .await?;
    job.tells("paused, because 1/3 nodes failed").await?;
    assert_lines(&world.plugin.run("status stopped").await?.succeeded(), &["Phase: Paused"]);
    world.runner.set_release("v1.33.9", Release::Good);

    // A resume only lifts the pause that a person has set, also if an annotation hides that pause.
    for (is_annotated, actions) in [(false, 2), (true, 4)] {
        world.plugin.run("pause stopped").await?.succeeded();
        job.tells("paused by ana").await?;
        if is_annotated {
            job.annotate("paused", "true").await?;
            job.tells("paused by the annotation").await?;
        }
        let resumed = world.plugin.run("resume stopped").await?;
        assert!(resumed.err.contains("It is still paused, because"), "{}", resumed.err);
        actions_of(world, &job, actions).await?;
        assert_eq!(world.swaps(&job), "a1");
    }
    world.plugin.run("resume stopped").await?.succeeded();
    assert_eq!(job.succeeds().await?["reason"], "2 of 3 nodes succeeded, 1 failed");
    Ok(())
}

async fn an_abort_lets_running_nodes_finish(world: &World) -> Result<()> {
    world.add("abort", "a1 b1").await?;
    world.set("abort", "a1", Silent).await?;
    let job = world.prepull("abort", json!({}), json!({})).await?;
    has_pods(&job, 1).await?;
    world.plugin.run("abort abort --reason wrong-image").await?.succeeded();
    job.tells("aborted by ana (unverified) at").await?;
    world.set("abort", "a1", Healthy).await?;
    let reason = job.fails().await?;
    assert!(reason.contains("\"wrong-image\"; 1 of 2 nodes succeeded, 1 not started"), "{reason}");
    Ok(())
}

async fn a_resume_clears_the_annotation(world: &World) -> Result<()> {
    world.add("git", "a1").await?;
    let job = world
        .named_prepull("git", "git", &json!({"nodeward.dev/paused": "true"}), json!({}))
        .await?;
    job.tells("paused by the annotation").await?;
    world.plugin.run("pause git").await?.succeeded();
    world.plugin.run("resume git").await?.succeeded();
    job.succeeds().await.map(drop)
}

async fn a_malformed_action_is_refused(world: &World) -> Result<()> {
    let job = json!({"kind": "NodeUpgradeJob", "name": "x", "uid": "1"});
    for (spec, words) in [
        (
            json!({"action": "Abort", "target": {"all": true}, "by": "bo"}),
            "only a Pause may name all",
        ),
        (json!({"action": "Pause", "target": {"name": "x"}, "by": "bo"}), "kind, name and uid"),
        (json!({"action": "Approve", "target": job, "by": "bo"}), "needs rollout and wave"),
    ] {
        let error =
            format!("{:#}", act(world, "malformed", spec).await.expect_err("it is refused"));
        assert!(error.contains(words), "{error}");
    }
    let other = json!({"kind": "Other", "name": "x", "uid": "1"});
    let pause =
        act(world, "fixed", json!({"action": "Pause", "target": other, "by": "bo"})).await?;
    let error = format!(
        "{:#}",
        pause.patch(&json!({"spec": {"by": "cy"}})).await.expect_err("it is refused")
    );
    assert!(error.contains("cannot be changed"), "{error}");
    Ok(())
}

async fn actions_expire_with_their_record(world: &World) -> Result<()> {
    world.add("expiry", "a1").await?;
    let job = world
        .named_prepull("expiry", "expiry", &json!({"nodeward.dev/paused": "true"}), json!({}))
        .await?;
    job.tells("paused").await?;
    let pause =
        act(world, "expiry", json!({"action": "Pause", "target": target(&job), "by": "bo"}))
            .await?;
    actions_of(world, &job, 1).await?;
    job.delete().await?;
    pause.wait_until_gone().await
}

async fn a_pause_of_all_holds_later_jobs_and_outlives_a_restart(world: &mut World) -> Result<()> {
    world.plugin.run("resume --all").await?.failed("no pause of all jobs is in force");
    world.plugin.run("pause --all --reason incident").await?.succeeded();
    // As after a restore, which gives the pause another UID.
    let restored = json!({"kind": "RolloutAction", "name": "pause", "uid": "earlier"});
    act(world, "restored", json!({"action": "Resume", "target": restored, "by": "bo"})).await?;
    world.restart_with(&mut Launcher::command()?).await?;
    for group in ["held", "fix"] {
        world.add(group, "a1").await?;
    }
    let held = world.prepull("held", json!({}), json!({})).await?;
    let fix = world.upgrade("fix", json!({"soak": "0s"}), json!({})).await?;
    for job in [&held, &fix] {
        job.tells("all jobs are paused by ana").await?;
    }
    assert!(
        world
            .plugin
            .run("plan prepull app:1 -l group=held")
            .await?
            .succeeded()
            .contains("has paused all jobs")
    );
    world.plugin.run("resume fix").await?.succeeded();
    fix.succeeds().await?;
    assert_eq!(world.runs(&held), "");
    world.plugin.run("resume --all").await?.succeeded();
    held.succeeds().await.map(drop)
}

/// With the chart's admission policy, and a role that can stop a job but not make or edit one.
async fn the_api_server_attests_who_is_on_call(world: &World) -> Result<()> {
    if !chart::has_helm().await? {
        return Ok(());
    }
    let objects = chart::render(&json!({"image": {"repository": "r.example/nodeward"}})).await?;
    for object in objects.iter().filter(|it| it["kind"].to_string().contains("AdmissionPolicy")) {
        world.apply(object).await?;
    }
    let rules = json!([
        {"apiGroups": ["nodeward.dev"], "resources": ["rolloutactions"], "verbs": ["create"]},
        {"apiGroups": ["nodeward.dev", "operations.kubeedge.io"], "resources": ["*"], "verbs": ["get", "list"]},
    ]);
    let rbac = "rbac.authorization.k8s.io";
    world.apply(&json!({"apiVersion": format!("{rbac}/v1"), "kind": "ClusterRole", "metadata": {"name": "on-call"}, "rules": rules})).await?;
    world.apply(&json!({
        "apiVersion": format!("{rbac}/v1"), "kind": "ClusterRoleBinding", "metadata": {"name": "on-call"},
        "roleRef": {"apiGroup": rbac, "kind": "ClusterRole", "name": "on-call"}, "subjects": [{"kind": "User", "name": "cy"}],
    }))
    .await?;
    world.add("night", "a1").await?;
    let job = world
        .named_prepull("night", "night", &json!({"nodeward.dev/paused": "true"}), json!({}))
        .await?;
    let on_call = Plugin::on(world.user("cy").await?.kubeconfig());
    eventually("a name is attested", async || {
        let ended = on_call.run("pause night").await?;
        let actions = world.record(&job).await?["status"]["actions"].take();
        let last = actions.as_array().and_then(|actions| actions.last());
        ensure!(
            last.is_some_and(|it| it["by"] == "cy" && it["verified"] == true),
            "{actions} {ended:?}"
        );
        Ok(())
    })
    .await?;
    let forged =
        act(world, "forged", json!({"action": "Pause", "target": target(&job), "by": "cy"})).await;
    assert!(
        format!("{:#}", forged.expect_err("it is refused"))
            .contains("spec.by must be your own user name")
    );
    on_call
        .run("resume night")
        .await?
        .failed("stays held until someone changes its annotation nodeward.dev/paused");
    Ok(())
}
