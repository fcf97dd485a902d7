//! A release's `config` and `files`.

use anyhow::{Context, Result, ensure};
use nodeward_tests::{Launcher, cases};
use serde_json::json;

use crate::world::{NEW, OURS, PAYLOAD, World, crash};
use crate::{ALLOWED, CONFIG, MIRROR, YAML, mirror};

#[tokio::test]
async fn hosts_converge() -> Result<()> {
    let world = &World::start(&ALLOWED).await?;
    cases!(world;
        several_changes_take_one_restart_and_are_given_back,
        a_node_that_matches_is_not_restarted,
        a_status_names_the_step_that_failed,
        an_edit_by_hand_is_noticed_after_a_boot_and_at_the_interval,
        keys_that_an_upgrade_has_erased_are_set_again,
        a_node_that_has_lost_its_annotation_is_asked_again,
        releases_are_rivals_only_for_what_both_name,
        a_failed_gate_takes_the_settings_back,
        a_profile_narrows_the_flags,
        the_plugin_plans_and_remembers_it,
        a_malformed_spec_is_refused_at_once,
    );
    Ok(())
}

async fn several_changes_take_one_restart_and_are_given_back(world: &World) -> Result<()> {
    world.add_hosts("all", "a1 a2", json!({"waves": [1]})).await?;
    let spec = json!({"version": NEW, "image": PAYLOAD, "config": {"maxPods": 77}, "files": mirror("mirror")});
    let release = world.release(("all", "all"), spec).await?;
    release.is("Ready", "2 of 2 nodes current").await?;
    assert_eq!(release.says("all-a2", "v1.33.5#").await?["wave"], 2);
    assert_eq!(world.text("all-a1", CONFIG).await?, YAML.replace("110", "77"));
    assert_eq!(world.restarts("all-a1").await?, [1, 0]);

    release.edit(json!({"files": null})).await?;
    release.is("Ready", "2 of 2 nodes current").await?;
    assert_eq!(
        (world.read("all-a2", MIRROR).await?, world.restarts("all-a2").await?),
        (None, [1, 0])
    );
    release.edit(json!({"config": null, "version": null, "image": null})).await?;
    release.is("Ready", "2 of 2 nodes current").await?;
    assert_eq!(world.text("all-a2", CONFIG).await?, YAML);
    assert_eq!(world.runner.installs_on("all-a2"), [NEW]);
    Ok(())
}

async fn a_node_that_matches_is_not_restarted(world: &World) -> Result<()> {
    world.add_hosts("same", "a1", json!({})).await?;
    let release = world.release(("same", "same"), json!({"config": {"maxPods": 110}})).await?;
    release.is("Ready", "1 of 1 node").await?;
    release.says("same-a1", "AlreadyAtVersion").await?;
    assert_eq!(world.restarts("same-a1").await?, [0, 0]);
    Ok(())
}

async fn a_status_names_the_step_that_failed(world: &World) -> Result<()> {
    for (group, spec, cause) in [
        (
            "rejected",
            json!({"config": {"maxPods": "spoiled"}}),
            "step check: the agent rejects the new configuration",
        ),
        (
            "unknown",
            json!({"config": {"unknown": 1}}),
            "step check: kubelet does not know the key unknown",
        ),
        (
            "breaking",
            json!({"files": mirror("breaks containerd.service")}),
            "step install: restarting containerd.service",
        ),
    ] {
        world.add_hosts(group, "a1", json!({})).await?;
        let release = world.release((group, group), spec).await?;
        release.is("Stalled", cause).await?;
        release.delete().await?;
        world.until_it_reads(&format!("{group}-a1"), MIRROR, None).await?;
        assert_eq!(world.text(&format!("{group}-a1"), CONFIG).await?, YAML);
    }
    Ok(())
}

/// More often than a release would give a lost version again.
async fn an_edit_by_hand_is_noticed_after_a_boot_and_at_the_interval(world: &World) -> Result<()> {
    world.add_hosts("hand", "a1", json!({})).await?;
    let release = world.release(("hand", "hand"), json!({"files": mirror("ours")})).await?;
    release.is("Ready", "1 of 1 node").await?;
    for attempt in 2..7 {
        world.host("hand-a1", |host| host.write(MIRROR, "by hand")).await?;
        world.runner.reboot(&world.fleet.node("hand-a1")?).await;
        let is_mended =
            |it: &serde_json::Value| it["attempt"] == attempt && it["phase"] == "Succeeded";
        let entry = release.entry_when("hand-a1", is_mended).await?;
        assert_eq!(entry["reason"]["message"], format!("{MIRROR} had been changed on the node"));
    }
    world.host("hand-a1", |host| host.delete(MIRROR)).await?;
    release.edit(json!({"verifyInterval": "10s"})).await?;
    world.until_it_reads("hand-a1", MIRROR, Some("ours")).await?;
    assert_eq!(release.is("Ready", "1 of 1 node").await?["revision"]["number"], 1);
    Ok(())
}

/// As `kubeadm upgrade node` does.
async fn keys_that_an_upgrade_has_erased_are_set_again(world: &World) -> Result<()> {
    world.add_hosts("erased", "a1 a2", json!({})).await?;
    let hooks = json!({"beforeStart": [["cp", "/etc/template", CONFIG]]});
    let spec = json!({"unit": "kubelet.service", "agent": "/usr/local/bin/kubelet", "trial": {"args": ["--version"]}, "hooks": hooks});
    world.apply(&json!({"apiVersion": OURS, "kind": "UpgradeProfile", "metadata": {"name": "erased"}, "spec": spec})).await?;
    for (node, group) in [("erased-a1", "erased-keys"), ("erased-a2", "erased-whole")] {
        world.host(node, |host| host.write("/etc/template", "maxPods: 100\n")).await?;
        world.node(node).patch(&json!({"metadata": {"labels": {"group": group}}})).await?;
        world.policy(group, json!({"soak": "0s"})).await?;
    }
    let keys =
        world.release(("erased-keys", "erased-keys"), json!({"config": {"maxPods": 77}})).await?;
    keys.is("Ready", "1 of 1 node").await?;
    let mut upgrade = json!({"version": NEW, "image": PAYLOAD, "profile": "erased"});
    let agent = world.release(("erased-agent", "erased-keys"), upgrade.clone()).await?;
    agent.is("Ready", "1 of 1 node").await?;
    world.until_it_reads("erased-a1", CONFIG, Some("maxPods: 77\n")).await?;

    // The hook of a release erases that release's own file.
    upgrade["files"] = json!([{"path": CONFIG, "content": "maxPods: 5\n"}]);
    let whole = world.release(("erased-whole", "erased-whole"), upgrade).await?;
    whole.is("Ready", "1 of 1 node").await?;
    world.until_it_reads("erased-a2", CONFIG, Some("maxPods: 5\n")).await
}

async fn a_node_that_has_lost_its_annotation_is_asked_again(world: &World) -> Result<()> {
    world.add_hosts("lost", "a1", json!({})).await?;
    let release = world.release(("lost", "lost"), json!({"files": mirror("ours")})).await?;
    release.is("Ready", "1 of 1 node").await?;
    release.edit(json!({"paused": true})).await?;
    release.tells("paused").await?;
    world
        .node("lost-a1")
        .patch(&json!({"metadata": {"annotations": {"nodeward.dev/applied": null}}}))
        .await?;
    release.edit(json!({"paused": null, "files": null})).await?;
    release.is("Ready", "1 of 1 node").await?;
    assert_eq!(world.read("lost-a1", MIRROR).await?, None);
    release.says("lost-a1", "\"historicVersion\":\"v1.33.4#").await.map(drop)
}

async fn releases_are_rivals_only_for_what_both_name(world: &World) -> Result<()> {
    world.add_hosts("many", "a1", json!({})).await?;
    let keys = world.release(("many-a", "many"), json!({"config": {"maxPods": 77}})).await?;
    let files = world
        .release(("many-b", "many"), json!({"files": mirror("mirror"), "config": {"b": 1}}))
        .await?;
    let job = world.named_upgrade("many", "many", &[("policy", "many")], json!({})).await?;
    job.succeeds().await?;
    for release in [&keys, &files] {
        release.is("Ready", "1 of 1 node").await?;
    }
    let rival = world.release(("many-c", "many"), json!({"config": {"maxPods": 50}})).await?;
    rival.is("Overlapping", "many-a").await?;
    keys.is("Overlapping", "many-c").await?;
    assert_eq!(world.text("many-a1", CONFIG).await?, YAML.replace("110", "77") + "b: 1\n");
    Ok(())
}

async fn a_failed_gate_takes_the_settings_back(world: &World) -> Result<()> {
    world.add_hosts("back", "a1 a2", json!({})).await?;
    let release = world.release(("back", "back"), json!({"config": {"maxPods": 77}})).await?;
    release.is("Ready", "2 of 2 nodes").await?;
    let till = world.workload("back-a1").await?;
    world.policy("back", json!({"waves": [1], "soak": "10m", "onFailure": "Rollback"})).await?;
    release.edit(json!({"config": {"maxPods": 5}, "files": mirror("mirror")})).await?;
    release
        .entry_when("back-a1", |it| {
            it["phase"] == "Succeeded" && it["historicVersion"] != "v1.33.4"
        })
        .await?;
    crash(&till).await?;
    release.is("Stalled", "back-a1: taken back to v1.33.4#").await?;
    for node in ["back-a1", "back-a2"] {
        assert_eq!(world.text(node, CONFIG).await?, YAML.replace("110", "77"));
        assert_eq!(world.read(node, MIRROR).await?, None);
    }
    Ok(())
}

async fn a_profile_narrows_the_flags(world: &World) -> Result<()> {
    world.add_hosts("narrow", "a1", json!({})).await?;
    let spec = json!({"unit": "kubelet.service", "agent": "/kubelet", "trial": {"args": ["--version"]}, "allow": {"configKeys": ["maxPods"]}});
    world.apply(&json!({"apiVersion": OURS, "kind": "UpgradeProfile", "metadata": {"name": "narrow"}, "spec": spec})).await?;
    let release = world
        .release(
            ("narrow", "narrow"),
            json!({"profile": "narrow", "config": {"staticPodPath": "/tmp"}}),
        )
        .await?;
    release
        .says("narrow-a1", "the key staticPodPath is not allowed by the profile's allow.configKeys")
        .await?;
    ensure!(world.fleet.runs().iter().all(|run| run.node != "narrow-a1"));
    Ok(())
}

async fn the_plugin_plans_and_remembers_it(world: &World) -> Result<()> {
    world.add_hosts("plan", "a1 a2", json!({})).await?;
    let spec = json!({"labelSelector": {"matchLabels": {"group": "plan"}}, "policy": "plan", "config": {"maxPods": 77}, "files": mirror("a"), "reboot": "june"});
    let manifest = json!({"apiVersion": OURS, "kind": "HostRelease", "metadata": {"name": "plan"}, "spec": spec});
    let folder = tempfile::tempdir()?;
    let file = folder.path().join("release.yaml");
    std::fs::write(&file, manifest.to_string())?;
    let work = format!("set maxPods; write {MIRROR}; reboot for june");
    let plan = world.plugin.run(&format!("plan -f {}", file.display())).await?.succeeded();
    let plan = plan.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(
        [&work, "--allow-reboot", "Reboot: 2 nodes"].iter().all(|it| plan.contains(it)),
        "{plan}"
    );
    world.apply(&manifest).await?;
    world.plugin.wait_until_it_says("history --node plan-a2", "v1.33.4#").await.map(drop)
}

async fn a_malformed_spec_is_refused_at_once(world: &World) -> Result<()> {
    let file = |more| {
        let mut file = json!({"path": MIRROR, "content": ""});
        json_patch::merge(&mut file, &more);
        file
    };
    for (spec, cause) in [
        (json!({"image": PAYLOAD}), "give the version"),
        (json!({"files": [file(json!({"path": "etc/a"}))]}), "absolute path"),
        (json!({"files": [file(json!({"mode": "4755"}))]}), "three octal digits"),
        (json!({"files": [file(json!({"mode": 420}))]}), "string"),
        (json!({"files": [file(json!({"content": "a".repeat(70_000)}))]}), "65536"),
        (json!({"files": [file(json!({})), file(json!({}))]}), "uplicate"),
    ] {
        let error = world
            .release(("malformed", "malformed"), spec)
            .await
            .err()
            .context("it is accepted")?;
        assert!(format!("{error:#}").contains(cause), "{error:#}");
    }
    Ok(())
}

#[tokio::test]
async fn each_kind_is_off_until_its_flag_allows_it() -> Result<()> {
    let mut world = World::start(&[]).await?;
    let mut releases = Vec::new();
    for (group, spec, flag) in [
        ("keys", json!({"config": {"maxPods": 77}}), "--allow-config-keys"),
        ("files", json!({"files": mirror("mirror")}), "--allow-file-paths"),
        ("boot", json!({"reboot": "1"}), "--allow-reboot"),
    ] {
        world.add_hosts(group, "a1", json!({})).await?;
        let release = world.release((group, group), spec).await?;
        release.is("Stalled", flag).await?;
        releases.push(release);
    }
    let job = world.config_update("job", "keys", json!({"maxPods": "5"})).await?;
    assert!(job.ends("Failure").await?["reason"].to_string().contains("--allow-config-keys"));
    ensure!(world.fleet.runs().is_empty());

    world.restart_with(Launcher::command()?.args(ALLOWED)).await?;
    for release in releases {
        release.is("Ready", "1 of 1 node").await?;
    }
    assert_eq!(world.restarts("boot-a1").await?[1], 1);
    Ok(())
}
