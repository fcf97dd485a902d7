//! The alert rules, as the chart renders them.

use std::{collections::BTreeSet, fs};

use anyhow::Result;
use nodeward_testkit::{Tool, output};
use nodeward_tests::{chart, repository};
use serde_json::{Value, json};
use tokio::process::Command;

use crate::{find, render};

async fn rules() -> Result<Value> {
    let objects = render(&json!({"monitoring": {"alerts": true}})).await?;
    Ok(find(&objects, "PrometheusRule")?["spec"].clone())
}

fn each_rule(spec: &Value) -> impl Iterator<Item = &Value> {
    let groups = spec["groups"].as_array().expect("the rule file has it");
    groups.iter().flat_map(|group| group["rules"].as_array().expect("the rule file has it"))
}

/// The expression of each alert.
pub(crate) async fn queries() -> Result<Vec<String>> {
    Ok(each_rule(&rules().await?)
        .map(|rule| rule["expr"].as_str().expect("the rule file has it").to_owned())
        .collect())
}

#[tokio::test]
async fn only_the_alerts_of_enabled_controllers_are_rendered() -> Result<()> {
    if !chart::has_helm().await? {
        return Ok(());
    }
    let cases = [
        ("prepull", "NoLeader JobStalled ReleaseStalled ApprovalWaiting VetoForgotten"),
        (
            "upgrade",
            "NoLeader JobStalled ReleaseStalled ApprovalWaiting VetoForgotten NodeNeedsAttention \
             VetoForgotten UpgradeRolledBack",
        ),
        ("fuseLabel", "NoLeader FuseUnhealthy DeadMounts"),
        ("domainStatus", "NoLeader DomainUnusable DomainsUnwatched"),
    ];
    for (only, expected) in cases {
        let controllers =
            Value::from_iter(cases.map(|(name, _)| (name, json!({"enabled": name == only}))));
        let objects =
            render(&json!({"monitoring": {"alerts": true}, "controllers": controllers})).await?;
        let rules = each_rule(&find(&objects, "PrometheusRule")?["spec"]);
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

#[tokio::test]
async fn each_alert_leads_to_its_own_section_of_the_manual() -> Result<()> {
    if !chart::has_helm().await? {
        return Ok(());
    }
    let monitoring = json!({"alerts": true, "manualUrl": "https://git.example/nodeward/docs/"});
    let objects = render(&json!({"monitoring": monitoring})).await?;
    let manual = fs::read_to_string(repository("docs/alerts.md"))?;
    let mut names = BTreeSet::new();
    for rule in each_rule(&find(&objects, "PrometheusRule")?["spec"]) {
        let name = rule["alert"].as_str().unwrap();
        let section = format!("docs/alerts.md#{}", name.to_lowercase());
        assert_eq!(rule["annotations"]["runbook"], section);
        assert_eq!(
            rule["annotations"]["runbook_url"],
            format!("https://git.example/nodeward/{section}")
        );
        names.insert(name);
    }
    let headings = manual.lines().filter_map(|line| line.strip_prefix("## "));
    assert_eq!(names, headings.filter(|it| it.starts_with("Nodeward")).collect());
    Ok(())
}
