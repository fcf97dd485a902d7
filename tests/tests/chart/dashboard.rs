//! The Grafana dashboard, as the chart renders it.

use std::fs;

use anyhow::{Context, Result};
use nodeward_testkit::{Tool, output};
use nodeward_tests::chart;
use serde_json::{Value, json};
use tokio::process::Command;

use crate::{find, render};

/// Each query of each panel, as Grafana would send it.
pub(crate) async fn queries() -> Result<Vec<String>> {
    let objects = render(&json!({"monitoring": {"dashboard": true}})).await?;
    let text = find(&objects, "ConfigMap")?["data"]["nodeward.json"].as_str();
    let dashboard: Value = serde_json::from_str(text.context("it has no dashboard")?)?;
    let panels = dashboard["panels"]
        .as_array()
        .expect("the dashboard has it")
        .iter()
        .filter(|it| it["type"] != "row");
    let targets =
        panels.flat_map(|panel| panel["targets"].as_array().expect("the dashboard has it"));
    Ok(targets
        .map(|it| {
            it["expr"].as_str().expect("the dashboard has it").replace("$__rate_interval", "2m")
        })
        .collect())
}

#[tokio::test]
async fn each_query_of_the_dashboard_parses() -> Result<()> {
    let (Some(promtool), true) = (Tool::Promtool.or_skip().await?, chart::has_helm().await?) else {
        return Ok(());
    };
    // promtool parses a query only as part of a rule.
    let rule = |(number, query)| json!({"record": format!("query_{number}"), "expr": query});
    let rules: Vec<_> = queries().await?.into_iter().enumerate().map(rule).collect();
    assert!(!rules.is_empty());
    let file = tempfile::NamedTempFile::new()?;
    fs::write(&file, json!({"groups": [{"name": "dashboard", "rules": rules}]}).to_string())?;
    output(Command::new(promtool).args(["check", "rules"]).arg(file.path())).await.map(drop)
}

#[tokio::test]
async fn the_dashboard_goes_where_the_sidecar_looks() -> Result<()> {
    if !chart::has_helm().await? {
        return Ok(());
    }
    assert!(find(&render(&json!({})).await?, "ConfigMap").is_err());
    let elsewhere = json!({"dashboard": true, "dashboardNamespace": "grafana", "dashboardLabels": {"board": "yes"}});
    for (monitoring, expected) in [
        (json!({"dashboard": true}), json!(["nodeward", "1", null])),
        (elsewhere, json!(["grafana", null, "yes"])),
    ] {
        let objects = render(&json!({"monitoring": monitoring})).await?;
        let metadata = &find(&objects, "ConfigMap")?["metadata"];
        let labels = &metadata["labels"];
        assert_eq!(
            json!([metadata["namespace"], labels["grafana_dashboard"], labels["board"]]),
            expected
        );
    }
    Ok(())
}
