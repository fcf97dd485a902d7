//! `kubectl nodeward fuses RUNTIME`.

use anyhow::{Context, Result};
use nodeward_testkit::{Object, eventually};
use nodeward_tests::plugin::{Plugin, Terminal, assert_lines};
use nodeward_tests::{Browser, Ui};
use serde_json::{Value, json};

use crate::consumers::crash;
use crate::fluid::{self, text};
use crate::ordinary::deployment;
use crate::site::{PLAIN, Site, consumer_spec};
use crate::world::{UNPULLED, World};

pub(crate) async fn each_node_and_consumer_is_shown(
    world: &World<'_>,
    plugin: &Plugin,
) -> Result<()> {
    let site = Site::start(world, "shown", 3).await?;
    site.running("dead", 0, PLAIN).await?;
    let propagating = consumer_spec("shown-0", UNPULLED, "HostToContainer");
    site.running("maybe", 0, &json!({"spec": propagating})).await?;
    site.running("well", 1, PLAIN).await?;
    site.restart_fuse(0).await?;
    let containers = json!([{"name": "fuse", "image": "fuse:2"}]);
    let newer = json!({"updateStrategy": {"type": "OnDelete", "rollingUpdate": null}, "template": {"spec": {"containers": containers}}});
    site.daemon_set().patch(&json!({"spec": newer})).await?;

    let table = plugin.wait_until_it_says("fuses data -n shown", "outdated; idle").await?;
    let lines = [
        "shown/data Thin DeadMounts 3/3",
        "NODE FUSE STATE CONSUMERS NOTES",
        "shown-0 data-fuse-",
        "shown/dead Job/train shown-0 Dead",
        "shown/maybe Job/train shown-0 MaybeDead",
        "shown/well Job/train shown-1 Working",
    ];
    assert_lines(&table, &lines);
    assert!(table.contains("ago (OOMKilled, exit code 137), 1 restart; outdated"), "{table}");
    let library = nodeward_fuse_label::fuses(&world.client(), Some("shown")).await?;
    assert_eq!(plugin.json("fuses data -n shown").await?, json!(library));
    the_page_shows_who_suffers(world).await?;

    site.patch(&json!({"metadata": {"finalizers": ["thin-runtime-controller-finalizer"]}})).await?;
    let unscheduled = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": "shown", "name": "pending"}, "spec": consumer_spec("", UNPULLED, "None")});
    world.apply(&unscheduled).await?;
    site.delete().await?;
    let table = plugin.run("fuses data -n shown").await?.succeeded();
    assert_lines(
        &table,
        &["BLOCKS THE DELETION", "shown/dead", "shown/well", "shown/pending <none> <none>"],
    );
    Ok(())
}

async fn the_page_shows_who_suffers(world: &World<'_>) -> Result<()> {
    let Some(browser) = Browser::start().await? else { return Ok(()) };
    let ui = Ui::start(world.user("narrow-page").await?.kubeconfig(), &[]).await?;
    browser.open(&ui.at("/fuses")).await?;
    browser.sees("main", "Ask an administrator for the role nodeward-fuse-viewer").await?;

    let ui = Ui::start(world.privileged_user("page").await?.kubeconfig(), &[]).await?;
    browser.open(&ui.at("/fuses")).await?;
    browser.sees("#suffering", "shown/dead Job/train shown-0 Dead").await?;
    browser.sees("#suffering", "shown/maybe Job/train shown-0 MaybeDead").await?;
    assert!(!browser.text("#suffering").await?.contains("shown/well"));
    browser.click("a", "Overview").await?;
    browser.click("#attention a", "Mounts of shown/data are in trouble").await?;
    browser.sees("main", "shown/well Job/train shown-1 Working").await?;
    browser.sees(".command", "kubectl nodeward fuses data -n shown --restart-consumers").await?;
    browser.fits_a_phone().await
}

pub(crate) async fn wide_and_json_leave_nothing_out(
    world: &World<'_>,
    plugin: &Plugin,
) -> Result<()> {
    let site = Site::start(world, "seven", 7).await?;
    let mut names = Vec::new();
    for node in 0..7 {
        let fuse = site.fuse(node).await?;
        crash(&fuse).await?;
        names.push(format!("{} on seven-{node} (", fuse.name()));
    }
    for format in ["wide", "json"] {
        let text = plugin.run(&format!("fuses -n seven -o {format}")).await?.succeeded();
        anyhow::ensure!(names.iter().all(|name| text.contains(name)), "{text}");
    }
    assert!(plugin.run("fuses -n seven").await?.succeeded().contains("and 2 more"));
    Ok(())
}

pub(crate) async fn a_user_of_one_namespace_is_told_what_is_hidden(
    world: &World<'_>,
) -> Result<()> {
    let site = Site::start(world, "narrow", 1).await?;
    site.running("app", 0, PLAIN).await?;
    fluid::volume(world, "narrow-data", &site.key).await?;
    world.apply_yaml(include_str!("narrow-user.yaml")).await?;
    let plugin = Plugin::on(world.user("narrow").await?.kubeconfig());
    let ended = eventually("the roles are in force", async || {
        let ended = plugin.run("fuses data -n narrow").await?;
        anyhow::ensure!(!ended.err.contains("error:"), "{ended:?}");
        Ok(ended)
    })
    .await?;
    assert!(
        ended.err.contains("Some consumers may be missing: persistentvolumes is forbidden"),
        "{ended:?}"
    );
    assert_lines(&ended.succeeded(), &["narrow/app Job/train narrow-0 Working"]);
    Ok(())
}

pub(crate) async fn dead_consumers_are_restarted_with_care(
    world: &World<'_>,
    plugin: &Plugin,
) -> Result<()> {
    const RESTART: &str = "fuses data -n mend --restart-consumers";
    let site = Site::start(world, "mend", 2).await?;
    let budget = json!({
        "apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"namespace": "mend", "name": "web"},
        "spec": {"selector": {"matchLabels": {"app": "web"}}, "maxUnavailable": 0},
    });
    let budget = world.apply(&budget).await?;
    let web = world.apply(&deployment("mend", "web", 2, "web:1")).await?;
    web.wait_until("both run", |web| web["status"]["readyReplicas"] == 2).await?;
    let train = site.running("train", 0, PLAIN).await?;
    let mut with_data = consumer_spec("mend-0", UNPULLED, "None");
    with_data["volumes"]
        .as_array_mut()
        .context("no volumes")?
        .push(json!({"name": "tmp", "emptyDir": {}}));
    let spared = [
        site.running("bare", 0, &json!({"metadata": {"ownerReferences": null}})).await?,
        site.running("scratch", 0, &json!({"spec": with_data})).await?,
        site.running("well", 1, PLAIN).await?,
    ];
    let maybe = json!({"spec": consumer_spec("mend-0", UNPULLED, "HostToContainer")});
    let maybe = site.running("maybe", 0, &maybe).await?;
    assert_lines(&plugin.run(RESTART).await?.succeeded(), &["No consumer has a dead mount."]);
    site.restart_fuse(0).await?;

    let lines = [
        "mend/bare <none> mend-0 Dead skip: no controller would make it again",
        "mend/maybe Job/train mend-0 MaybeDead skip: its mount may work",
        "mend/scratch Job/train mend-0 Dead skip: it would lose the data in an emptyDir",
        "mend/train Job/train mend-0 Dead evict",
    ];
    assert_lines(&plugin.run(&format!("{RESTART} --dry-run")).await?.succeeded(), &lines);
    assert_lines(&plugin.run(RESTART).await?.failed("pass --yes"), &lines);
    let answer = async |answer: &str| {
        let mut terminal = Terminal::start(plugin.command(&format!("{RESTART} --timeout 0"))?)?;
        terminal.wait_for("Evict 3 Pods? [y/N]").await?;
        terminal.type_in(answer)?;
        terminal.end().await
    };
    answer("n\n").await?.failed("no Pod was evicted");
    assert_untouched(&train).await?;

    assert!(answer("y\n").await?.failed("2 of 3 could not be evicted").contains("disruption"));
    train.wait_until_gone().await?;
    assert_untouched(&maybe).await?;

    // One at a time, each when the last one's replacement is ready.
    budget.patch(&json!({"spec": {"maxUnavailable": 1}})).await?;
    let log = plugin
        .run(&format!("{RESTART} --yes --include-maybe-dead --timeout 100"))
        .await?
        .succeeded();
    assert_eq!(log.matches(" evicted").count(), 3, "{log}");
    maybe.wait_until_gone().await?;
    eventually("the Deployment's Pods have new mounts", async || {
        let fuses = plugin.json("fuses data -n mend").await?;
        let consumers = fuses[0]["fuses"][0]["consumers"].as_array().context("none")?.iter();
        let mounts =
            consumers.filter(|it| it["workload"] == "Deployment/web").map(|it| text(&it["mount"]));
        anyhow::ensure!(mounts.eq(["Working"; 2]), "{fuses}");
        Ok(())
    })
    .await?;
    for pod in &spared {
        assert_untouched(pod).await?;
    }
    Ok(())
}

async fn assert_untouched(pod: &Object) -> Result<()> {
    assert_eq!(pod.get().await?["metadata"]["deletionTimestamp"], Value::Null, "{pod}");
    Ok(())
}
