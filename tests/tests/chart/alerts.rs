//! The alert rules, as the chart renders them.

use std::fs;

use anyhow::Result;
use nodeward_testkit::{Tool, output};
use nodeward_tests::chart;
use serde_json::{Value, json};
use tokio::process::Command;

use crate::{find, render};

async fn rules() -> Result<Value> {
    let objects = render(&json!({"monitoring": {"alerts": true}})).await?;
    Ok(find(&objects, "PrometheusRule")?["spec"].clone())
}

/// The names of the metrics that the alerts read.
pub(crate) async fn metrics() -> Result<Vec<String>> {
    let rules = rules().await?.to_string();
    let words = rules.split(|c: char| !c.is_alphanumeric() && c != '_');
    Ok(words.filter(|word| word.starts_with("nodeward_")).map(Into::into).collect())
}

#[tokio::test]
async fn only_the_alerts_of_enabled_controllers_are_rendered() -> Result<()> {
    if !chart::has_helm().await? {
        return Ok(());
    }
    let cases = [
        ("prepull", "NoLeader JobStalled"),
        ("upgrade", "NoLeader JobStalled UpgradeRolledBack"),
        ("fuseLabel", "NoLeader FuseUnhealthy DeadMounts"),
        ("domainStatus", "NoLeader DomainUnusable DomainsUnwatched"),
    ];
    for (only, expected) in cases {
        let controllers =
            Value::from_iter(cases.map(|(name, _)| (name, json!({"enabled": name == only}))));
        let objects =
            render(&json!({"monitoring": {"alerts": true}, "controllers": controllers})).await?;
        let groups = find(&objects, "PrometheusRule")?["spec"]["groups"].as_array().unwrap();
        let rules = groups.iter().flat_map(|group| group["rules"].as_array().unwrap());
        let names: Vec<_> =
            rules.filter_map(|rule| rule["alert"].as_str()?.strip_prefix("Nodeward")).collect();
        assert_eq!(names.join(" "), expected);
    }
    Ok(())
}

#[tokio::test]
async fn each_alert_fires_when_it_should_and_only_then() -> Result<()> {
    let (Some(promtool), true) = (Tool::Promtool.or_skip().await?, chart::has_helm().await?) else {
        return Ok(());
    };
    let dir = tempfile::tempdir()?;
    fs::write(dir.path().join("alerts.yaml"), rules().await?.to_string())?;
    fs::write(dir.path().join("tests.yaml"), include_str!("alerts.test.yaml"))?;
    for args in [["check", "rules", "alerts.yaml"], ["test", "rules", "tests.yaml"]] {
        output(Command::new(&promtool).args(args).current_dir(dir.path())).await?;
    }
    Ok(())
}
