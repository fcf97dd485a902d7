//! What the alerts and the dashboard ask for, against what a launcher serves.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use futures::FutureExt;
use futures::future::{pending, ready};
use nodeward_runner::{Transfer, VETO_FILE};
use nodeward_testkit::fleet::{Container, Exit, Runner};
use nodeward_testkit::{ControlPlane, Fleet, NodeSpec, Pull, eventually};
use nodeward_tests::{Launcher, plugin::Plugin};
use serde_json::{Value, json};

use crate::{alerts, dashboard, permissions::launch};

const NEEDS_A_PERSON: [&str; 6] = [
    r#"nodeward_desired_stalled{kind="ImageSet",name="held",reason="Held"}"#,
    r#"nodeward_awaiting_approval{kind="ImagePrePullJob",name="asks",wave="2"}"#,
    r#"nodeward_node_needs_attention{controller="upgrade",node="broken"}"#,
    r#"nodeward_node_vetoed{controller="prepull",node="broken"}"#,
    r#"nodeward_node_vetoed{controller="upgrade",node="broken"}"#,
    r#"nodeward_node_vetoed_on_host{kind="HostRelease",name="agent",node="shop"}"#,
];

/// For a cluster in which each controller has had work. The causes that need a person are made here:
/// their series must come, come back after a restart, and go with the causes.
pub(crate) async fn all_that_is_queried_is_served(
    cluster: &ControlPlane,
    (fleet, runner): (&Fleet, &Runner),
    mut launcher: Launcher,
) -> Result<()> {
    fleet.add(["first", "second", "broken", "thin"].map(NodeSpec::new)).await?;
    fleet.add([NodeSpec::new("shop").label("staff", "says-no")]).await?;
    let (broken, shop) = (cluster.object("v1", "Node", "broken"), fleet.node("shop")?);
    let veto = |value: Value| json!({"metadata": {"annotations": {"nodeward.dev/not-now": value}}});
    broken.patch(&veto(json!("stocktaking"))).await?;
    let attention = json!([{"type": "NodewardNeedsAttention", "status": "True"}]);
    broken.patch_status(&json!({"status": {"conditions": attention}})).await?;
    runner.on_machine(&shop, |machine| machine.write(VETO_FILE, "")).await;
    cluster.apply_yaml(include_str!("waiting.yaml")).await?;
    wait_for_all(&launcher, Some(1)).await?;

    launcher.terminate().await?;
    stall_downloads(fleet);
    let socket = json!({"runtimeSocket": "auto"});
    nodeward_tests::chart::upgrade_reusing_values(cluster.kubeconfig(), &socket).await?;
    let launcher = launch(cluster).await?;
    cluster.apply_yaml(include_str!("download.yaml")).await?;
    wait_for_all(&launcher, Some(1)).await?;
    for query in [alerts::queries().await?, dashboard::queries().await?].concat() {
        eventually(&query, async || ensure_served(&query, &launcher.get("/metrics").await?.1))
            .await?;
    }

    broken.patch(&veto(Value::Null)).await?;
    broken.patch_status(&json!({"status": {"conditions": null}})).await?;
    runner.on_machine(&shop, |machine| machine.delete(VETO_FILE)).await;
    cluster.object("nodeward.dev/v1alpha1", "ImageSet", "held").delete().await?;
    Plugin::on(cluster.kubeconfig()).run("pause asks").await?.succeeded();
    wait_for_all(&launcher, None).await
}

async fn wait_for_all(launcher: &Launcher, value: Option<u64>) -> Result<()> {
    for series in NEEDS_A_PERSON {
        launcher.wait_for_metric(series, value).await?;
    }
    Ok(())
}

fn stall_downloads(fleet: &Fleet) {
    fleet.set_pull("registry.example/endless:1", Pull::Hangs);
    let part = Transfer { received: 1, total: 2, stalled_for: Some(40), ..Transfer::default() };
    let report = json!(part).to_string();
    fleet.install(move |container: &Container| match container.argv()[..] {
        [_, "images", _, _, "keep", ..] => Some(pending().boxed()),
        [_, "images", _, _, "sample", ..] => Some(ready(Exit::new(0, report.clone())).boxed()),
        _ => None,
    });
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

/// Each metric in the query has a series in `page`, and those have the labels that it groups by.
fn ensure_served(query: &str, page: &str) -> Result<()> {
    // Prometheus makes this one itself.
    if query.contains("(ALERTS{") {
        return Ok(());
    }
    let mut served = BTreeSet::new();
    for metric in words(query).filter(|word| word.starts_with("nodeward_")) {
        let series: Vec<_> = page
            .lines()
            .filter(|it| words(it).next() == Some(metric) && !it.starts_with('#'))
            .collect();
        ensure!(!series.is_empty(), "{metric} has no series");
        served.extend(series.into_iter().flat_map(words));
    }
    ensure!(!served.is_empty(), "it names no metric of ours");
    let groupings = query.split(" by (").skip(1).filter_map(|rest| rest.split(')').next());
    for label in groupings.flat_map(words) {
        ensure!(served.contains(label), "no series has the label {label}");
    }
    Ok(())
}
