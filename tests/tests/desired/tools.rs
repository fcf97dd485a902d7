//! What kubectl, kstatus and Argo CD make of a status.

use std::fs;

use anyhow::{Context, Result};
use nodeward_testkit::Behavior::{Healthy, Silent};
use nodeward_testkit::{Tool, documents, output};
use nodeward_tests::{DesiredState, repository};
use serde_json::{Value, json};
use tokio::process::Command;

use crate::world::{OURS, World, node};

/// JSON as a Lua table.
fn lua(value: &Value) -> String {
    let table = |items: Vec<String>| format!("{{{}}}", items.join(","));
    match value {
        Value::Null => "nil".to_owned(),
        Value::String(text) => format!("[====[{text}]====]"),
        Value::Array(items) => table(items.iter().map(lua).collect()),
        Value::Object(fields) => {
            table(fields.iter().map(|(key, it)| format!("[{key:?}]={}", lua(it))).collect())
        }
        other => other.to_string(),
    }
}

/// What the manual's health check says of an object. As in Argo CD, it has no standard library.
async fn health(object: &Value) -> Result<String> {
    let page = fs::read_to_string(repository("docs/gitops.md"))?;
    let block = page.split("```yaml\n").find(|block| block.contains("name: argocd-cm"));
    let config =
        documents(block.and_then(|it| it.split("```").next()).context("the manual has none")?)?;
    let key = format!(
        "resource.customizations.health.nodeward.dev_{}",
        object["kind"].as_str().unwrap_or_default()
    );
    let script = config[0]["data"][&key].as_str().context(key)?;
    let program = format!(
        "local check = setfenv(function() {script} end, {{obj = {}, ipairs = ipairs}}) io.write(check().status)",
        lua(object)
    );
    output(Command::new(Tool::Lua.path().await?).args(["-e", &program])).await
}

#[tokio::test]
async fn argo_cd_sees_each_state() -> Result<()> {
    let Some(_) = Tool::Lua.or_skip().await? else { return Ok(()) };
    let world = World::start(&[]).await?;
    world.fleet.add([node("argo", "a1").behavior(Silent)]).await?;
    let both = [
        world.release("argo", json!({}), json!({})).await?,
        world.image_set("argo", json!({})).await?,
    ];
    let check = async |condition, text, expected: &str| {
        for desired in &both {
            desired.is(condition, text).await?;
            assert_eq!(health(&desired.get().await?).await?, expected);
        }
        anyhow::Ok(())
    };
    check("Reconciling", "Progressing", "Progressing").await?;
    for desired in &both {
        desired.edit(json!({"paused": true})).await?;
    }
    check("Reconciling", "Paused", "Suspended").await?;
    world.set("argo", "a1", Healthy).await?;
    for desired in &both {
        desired.edit(json!({"paused": false})).await?;
    }
    check("Ready", "Current", "Healthy").await?;
    for desired in &both {
        let mut edited = desired.patch(&json!({"spec": {"policy": "missing"}})).await?;
        assert_eq!(health(&edited).await?, "Progressing");
        edited["status"].take();
        assert_eq!(health(&edited).await?, "Progressing");
    }
    check("Stalled", "does not exist", "Degraded").await
}

/// Helm's `--wait` is kstatus, which Flux goes by too.
#[tokio::test]
async fn kubectl_and_kstatus_wait_for_ready() -> Result<()> {
    let Some(helm) = Tool::Helm.or_skip().await? else { return Ok(()) };
    let world = World::start(&[]).await?;
    let run = async |program: &std::path::Path, arguments: &str| {
        let mut command = Command::new(program);
        command.env_clear().env("HOME", world.dir()).env("KUBECONFIG", world.kubeconfig());
        output(command.current_dir(world.dir()).args(arguments.split(' '))).await
    };
    let manifest = json!({"apiVersion": OURS, "kind": "ImageSet", "metadata": {"name": "tools"}, "spec": {"labelSelector": {}, "images": ["a:1"]}});
    fs::create_dir_all(world.dir().join("chart/templates"))?;
    fs::write(
        world.dir().join("chart/Chart.yaml"),
        "{apiVersion: v2, name: tools, version: 1.0.0}",
    )?;
    fs::write(world.dir().join("chart/templates/set.yaml"), format!("{manifest:#}"))?;
    world.fleet.add([node("tools", "a1").behavior(Silent)]).await?;
    let error = run(&helm, "install tools ./chart --wait --timeout=3s")
        .await
        .expect_err("no node is current");
    assert!(format!("{error:#}").contains("InProgress"), "{error:#}");

    world.set("tools", "a1", Healthy).await?;
    run(&helm, "upgrade tools ./chart --wait --timeout=100s").await?;
    let (set, kubectl) =
        (DesiredState::track(&world, "ImageSet", "tools"), Tool::Kubectl.path().await?);
    set.edit(json!({"images": ["a:2"]})).await?;
    run(&kubectl, "wait imageset/tools --for=condition=Ready --timeout=100s").await?;
    assert_eq!(world.pulls("tools-a1"), ["a:1", "a:2"]);
    let table = run(&kubectl, "get imagesets").await?;
    assert!(table.contains("CURRENT") && table.contains(" 1/1 "), "{table}");
    Ok(())
}
