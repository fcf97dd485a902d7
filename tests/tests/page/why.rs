//! `kubectl nodeward why`, on the scene of `screens.rs`.

use anyhow::{Context, Result};
use nodeward_testkit::Behavior::{Healthy, Offline};
use nodeward_testkit::{Tool, output};
use nodeward_tests::plugin::{Plugin, assert_lines};
use serde_json::json;

use crate::world::{NEW, World};

async fn why(world: &World, arguments: &str) -> Result<String> {
    Ok(Plugin::on(world.ana.kubeconfig()).run(&format!("why {arguments}")).await?.succeeded())
}

pub(crate) async fn it_ends_with_the_next_command(world: &World) -> Result<()> {
    let answers = [
        (
            "bern-2",
            "the rollout: wave 2 waits for approval",
            "kubectl nodeward approve --wave 2 release/tills",
        ),
        ("node/bern-1", "done it has the change", "kubectl nodeward history --node bern-1"),
        ("rome-1", "| panic: a simulated crash", "kubectl nodeward status release/kiosks"),
        // Not a resume, which would give this node the release that has failed.
        ("rome-2", "pending it waits for its turn", "kubectl nodeward status release/kiosks"),
        ("odd-3", "failed", "kubectl nodeward retry prepull/odd"),
        ("shed", "No release, set or job has this node", "kubectl nodeward status"),
    ];
    for (node, line, command) in answers {
        let text = why(world, node).await?;
        assert_lines(&text, &[line]);
        assert_eq!(text.lines().last().map(str::trim), Some(command), "{text}");
    }
    let hostile = why(world, "rome-2").await?;
    assert!(hostile.contains("\\u{202e}") && !hostile.contains("hunter2"), "{hostile}");
    let plugin = Plugin::on(world.ana.kubeconfig());
    assert_eq!(plugin.json("why rome-1").await?["rollouts"][0]["state"], "failed");
    plugin.run("why lyon").await?.failed("did you mean lyon-1, lyon-2?");
    Ok(())
}

pub(crate) async fn it_tells_a_dark_site_and_warns_of_skew(world: &World) -> Result<()> {
    let dark = why(world, "lyon-1").await?;
    assert_lines(
        &dark,
        &[
            "State: not Ready for",
            "Warning: The whole site lyon is dark",
            "kubectl describe node lyon-1",
        ],
    );
    assert!(!dark.contains("minor versions behind"), "{dark}");
    assert_lines(
        &why(world, "shed").await?,
        &["Warning: Its kubelet (1.32) is 2 minor versions behind the API server (1.34)"],
    );
    assert!(why(world, "attic").await?.contains("supports at most 3. Upgrade the node now."));
    Ok(())
}

pub(crate) async fn it_names_what_keeps_a_well_node_out(world: &World) -> Result<()> {
    let fenced = "Warning: It does not match the controller's --eligible-nodes (group)";
    assert_lines(&why(world, "shed").await?, &[fenced]);

    world.add("pair", "graz-1", &Healthy).await?;
    world.add("spare", "graz-2", &Healthy).await?;
    world.object("v1", "Node", "graz-2").patch(&json!({"spec": {"unschedulable": true}})).await?;
    let policy = json!({"soak": "0s", "topology": [{"label": "site", "maxUnavailable": 1}]});
    world.release("pair", NEW, policy).await?.tells("topology budget").await?;
    let out = "out of service in its part of the topology: graz-2 (cordoned)";
    assert_lines(&why(world, "graz-1").await?, &[out]);
    Ok(())
}

pub(crate) async fn its_command_reaches_the_same_cluster_and_works(world: &World) -> Result<()> {
    let (elsewhere, flag) =
        (Plugin::without_cluster(), format!("--kubeconfig={}", world.ana.kubeconfig().display()));
    let text = elsewhere.run(&format!("why oslo-2 {flag}")).await?.succeeded();
    let last = text.lines().last().and_then(|line| line.trim().strip_prefix("kubectl "));
    let mut command =
        elsewhere.command_for(&Tool::Kubectl.path().await?, last.context(text.clone())?);
    output(command.env("HOME", world.dir())).await?;
    let node = world.object("v1", "Node", "oslo-2").get().await?;
    assert!(node["metadata"]["annotations"]["nodeward.dev/not-now"].is_null(), "{node}");
    Ok(())
}

pub(crate) async fn it_suspects_the_change_that_took_a_node_down(world: &World) -> Result<()> {
    world.add("pisa", "pisa-1", &Healthy).await?;
    world.release("pisa", NEW, json!({"soak": "0s"})).await?.is("Ready", "1 of 1").await?;
    world.fleet.set("pisa-1", Offline).await?;
    let text = why(world, "pisa-1").await?;
    assert_lines(&text, &["it went down with this change", "kubectl nodeward status release/pisa"]);
    assert!(!text.contains("power"), "{text}");
    Ok(())
}
