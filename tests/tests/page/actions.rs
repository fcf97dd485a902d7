//! Each action asks first, and then does what it said.

use anyhow::Result;
use nodeward_testkit::Behavior::{FailingPulls, Healthy, Offline};
use nodeward_testkit::fleet::Release;
use nodeward_tests::UpgradeJob;
use nodeward_tests::plugin::Plugin;
use serde_json::{Value, json};

use crate::guards;
use crate::world::{CRASHING, NEW, PAYLOAD, World, in_turn};

#[tokio::test]
async fn actions_ask_first_and_need_the_secret() -> Result<()> {
    let Some(world) = World::start().await? else { return Ok(()) };
    in_turn!(&world;
        a_pause_by_keyboard_holds_until_a_resume,
        an_approval_is_for_the_wave_that_was_shown,
        an_abort_ends_a_job,
        a_retry_makes_one_job_of_the_failed_nodes,
        a_failed_release_is_resumed_knowingly_or_retried,
        a_question_tells_of_a_withdrawal_and_of_what_still_holds,
        all_rollouts_are_paused_and_resumed,
        guards::a_foreign_host_or_origin_is_refused,
        guards::a_write_needs_the_secret_which_no_page_holds,
        guards::another_user_of_the_machine_is_refused,
        guards::read_only_hides_and_refuses_every_action,
    );
    Ok(())
}

/// From a rollout's screen, through the question, which must say `effect`.
async fn act(world: &World, verb: &str, effect: &str) -> Result<()> {
    world.browser.click(".actions a", verb).await?;
    world.browser.sees("#confirm", effect).await?;
    world.browser.click("button", verb).await?;
    world.browser.sees("#banners", &format!("has taken your request: {verb}")).await
}

async fn a_pause_by_keyboard_holds_until_a_resume(world: &World) -> Result<()> {
    let browser = &world.browser;
    world.add("held", "held-1", &Offline).await?;
    let release = world.release("held", NEW, json!({"soak": "0s"})).await?;
    world.open("/rollouts/release/held").await?;
    browser.sees(".actions", "Pause").await?;
    // The link that skips the header, and then the first action.
    browser.press("\t\n\t\n").await?;
    browser.sees("#confirm", "Pause held? No further node starts.").await?;
    browser.click("a", "Cancel").await?;
    browser.click(".actions a", "Pause").await?;
    browser.sees("#confirm:focus-within", "Why?").await?;
    assert!(world.actions_for("held").await?.is_empty());
    browser.press("tills are slow\n").await?;
    browser.sees("#state", "paused by ana").await?;
    browser.sees("#actions", "\"tills are slow\"").await?;

    world.fleet.set("held-1", Healthy).await?;
    release.tells("1 pending").await?;
    assert!(world.runner.installs_on("held-1").is_empty());
    act(world, "Resume", "This lifts a pause: paused by ana").await?;
    release.is("Ready", "1 of 1").await?;
    browser.sees("h1", "Ready").await
}

async fn an_approval_is_for_the_wave_that_was_shown(world: &World) -> Result<()> {
    let browser = &world.browser;
    world.add("waves", "wave-1 wave-2 wave-3", &Healthy).await?;
    let release =
        world.release("waves", NEW, json!({"waves": [1, 2], "approval": "Manual"})).await?;
    world.open("/rollouts/release/waves").await?;
    browser.click(".actions a", "Approve").await?;
    browser.sees("#confirm", "Wave 2 starts, and its nodes upgrade to v1.33.5").await?;

    // A colleague is quicker.
    let plugin = Plugin::on(world.kubeconfig());
    plugin.run("approve waves").await?.succeeded();
    release.tells("wave 3 waits for approval").await?;
    browser.click("button", "Approve").await?;
    browser.sees("[role=alert]", "has changed since you were asked, so nothing was done").await?;
    assert_eq!(world.actions_for("waves").await?.len(), 1);

    browser.sees("#confirm", "Wave 3 starts").await?;
    browser.click("button", "Approve").await?;
    release.is("Ready", "3 of 3").await?;
    browser.sees("#waves", "Wave 3 passed 1 node · approved by ana").await
}

async fn an_abort_ends_a_job(world: &World) -> Result<()> {
    world.add("dark", "dark-1", &Offline).await?;
    let job = world.prepull("dark").await?;
    world.open("/rollouts/prepull/dark").await?;
    act(world, "Abort", "nothing is rolled back").await?;
    assert!(job.fails().await?.contains("aborted by ana"));
    world.browser.loses(".actions", "Abort").await
}

async fn a_retry_makes_one_job_of_the_failed_nodes(world: &World) -> Result<()> {
    let browser = &world.browser;
    world.add("pulls", "pull-1", &Healthy).await?;
    world.add("pulls", "pull-2", &FailingPulls("the disk is broken".into())).await?;
    world.prepull("pulls").await?.succeeds().await?;
    world.fleet.set("pull-2", Healthy).await?;
    world.open("/rollouts/prepull/pulls").await?;
    browser.click(".actions a", "Retry").await?;
    browser.sees("#confirm", "A new job tries again to pull pulls:1 on 1 node: pull-2.").await?;
    let form = browser
        .eval("new URLSearchParams(new FormData(document.forms.confirm)).toString()")
        .await?;
    browser.click("button", "Retry").await?;
    browser.sees("h1", "pulls-retry-").await?;
    browser.sees("#state", "1 succeeded").await?;
    assert!(world.fleet.node("pull-2")?.image("pulls:1").is_some());

    let again = world
        .ui
        .send(
            "POST /rollouts/prepull/pulls/retry",
            &["Host: localhost"],
            form.as_str().unwrap_or_default(),
        )
        .await?;
    let jobs = world.list("operations.kubeedge.io/v1alpha2", "ImagePrePullJob", "").await?;
    let is_retry = |job: &&Value| job["metadata"]["name"].to_string().contains("pulls-retry-");
    assert_eq!((again.0, jobs.iter().filter(is_retry).count()), (303, 1));

    // That of an upgrade shows its plan, as the command does.
    world.add("once", "once-1", &Healthy).await?;
    let spec = json!({"version": CRASHING, "image": PAYLOAD, "nodeNames": ["once-1"]});
    UpgradeJob::create(world, "once", &[UpgradeJob::NO_CANARY], spec).await?.fails().await?;
    world.open("/rollouts/upgrade/once").await?;
    act(world, "Retry", "Work: upgrade to v1.33.6").await?;
    browser.sees("h1", "once-retry-").await
}

async fn a_failed_release_is_resumed_knowingly_or_retried(world: &World) -> Result<()> {
    const MENDED_LATER: &str = "v1.33.7";
    world.runner.set_release(MENDED_LATER, Release::Crashing);
    world.add("bad", "bad-1 bad-2", &Healthy).await?;
    let release = world.release("bad", MENDED_LATER, json!({"waves": [1]})).await?;
    world.open("/rollouts/release/bad").await?;
    act(world, "Resume", "This sets a failure aside without mending it").await?;
    release.says("bad-2", "RolledBack").await?;

    world.browser.click(".actions a", "Retry").await?;
    world.browser.sees("#confirm", "A new revision begins").await?;
    world.runner.set_release(MENDED_LATER, Release::Good);
    world.browser.click("button", "Retry").await?;
    world.browser.sees("#state", "revision 2").await?;
    release.is("Ready", "2 of 2").await.map(drop)
}

async fn a_question_tells_of_a_withdrawal_and_of_what_still_holds(world: &World) -> Result<()> {
    let browser = &world.browser;
    world.add("back", "back-1 back-2", &Healthy).await?;
    let release =
        world.release("back", CRASHING, json!({"waves": [1], "onFailure": "Rollback"})).await?;
    release.is("Stalled", "withdrawn").await?;
    let plugin = Plugin::on(world.kubeconfig());
    let why = plugin.json("why back-1").await?;
    assert_eq!(why["next"]["command"], "kubectl nodeward status release/back");
    world.open("/rollouts/release/back").await?;
    browser.sees("#state", "withdrawn").await?;
    act(world, "Pause", "A pause also holds up the nodes that have yet to go back.").await?;
    browser.sees("#state", "paused by ana").await?;
    let questions = [
        ("abort", "the nodes that have yet to go back keep it"),
        ("resume", "The nodes that took the withdrawn change go back."),
        ("retry", "A retry gives the nodes that same change again."),
        ("retry", "Even so, no node starts for now: paused by ana"),
    ];
    for (verb, words) in questions {
        world.open(&format!("/rollouts/release/back/{verb}")).await?;
        browser.sees("#confirm", words).await?;
    }
    Ok(())
}

async fn all_rollouts_are_paused_and_resumed(world: &World) -> Result<()> {
    let browser = &world.browser;
    world.open("/").await?;
    browser.click("a", "Pause all").await?;
    browser.sees("#confirm", "also those that are made later").await?;
    browser.click("button", "Pause all rollouts").await?;
    browser.sees("#attention", "All rollouts are paused ana paused them").await?;
    world.add("later", "later-1", &Healthy).await?;
    let job = world.prepull("later").await?;
    job.tells("all jobs are paused by ana").await?;

    // A colleague pauses all for another incident, while the question is open.
    browser.click(".actions a", "Resume all").await?;
    browser.sees("#confirm", "This lifts the pause by ana").await?;
    Plugin::on(world.kubeconfig()).run("pause --all --reason cards").await?.succeeded();
    browser.click("button", "Resume all").await?;
    browser.sees("[role=alert]", "nothing was done").await?;
    browser.sees("#confirm", "\"cards\"").await?;
    browser.click("button", "Resume all").await?;
    job.succeeds().await?;
    browser.loses("#attention", "All rollouts are paused").await
}
