//! What the chart makes of its values.

use std::collections::HashMap;

use anyhow::Result;
use nodeward_testkit::{Tool, output};
use nodeward_tests::{Launcher, chart, repository};
use serde_json::{Value, json};
use tokio::process::Command;

use crate::{environment, find, render};

async fn variables(values: &Value) -> Result<HashMap<String, String>> {
    let objects = render(values).await?;
    Ok(environment(find(&objects, "Deployment")?).into_iter().collect())
}

#[tokio::test]
async fn the_chart_passes_helms_lint() -> Result<()> {
    let Some(helm) = Tool::Helm.or_skip().await? else {
        return Ok(());
    };
    let mut lint = Command::new(helm);
    lint.args(["lint", "--strict", "--set=image.repository=registry.example/nodeward"]);
    output(lint.arg(repository("charts/nodeward"))).await.map(drop)
}

#[tokio::test]
async fn a_wrong_value_is_refused_by_name() -> Result<()> {
    if !chart::has_helm().await? {
        return Ok(());
    }
    let off = json!({"enabled": false});
    let none = json!({"prepull": off, "upgrade": off, "fuseLabel": off, "domainStatus": off});
    let cases = [
        (json!({"image": {"repository": ""}}), "set image.repository"),
        (json!({"image": {"repository": "registry.example/nodeward:1.0"}}), "/image/repository"),
        (json!({"image": {"tag": 1.20}}), "/image/tag"),
        (json!({"platform": "k8s"}), "'kubeedge', 'kubernetes'"),
        (json!({"replica": 2}), "'replica' not allowed"),
        (json!({"controllers": {"fuse-label": off}}), "'fuse-label' not allowed"),
        (json!({"controllers": {"upgrade": {"enabled": "false"}}}), "/controllers/upgrade/enabled"),
        (json!({"controllers": {"prepull": {"secretNamespaces": ["a,b"]}}}), "secretNamespaces"),
        (json!({"controllers": {"fuseLabel": {"orphanGrace": "5"}}}), "orphanGrace"),
        (json!({"controllers": none}), "enable at least one"),
        (json!({"replicas": 2, "leaderElection": false}), "several replicas need leaderElection"),
        (json!({"taskPods": {"max": 0}}), "/taskPods/max"),
    ];
    for (values, expected) in cases {
        let error = render(&values).await.expect_err(expected).to_string();
        assert!(error.contains(expected), "{values}: {error}");
    }
    Ok(())
}

#[tokio::test]
async fn the_platform_sets_the_fence_unless_one_is_given() -> Result<()> {
    if !chart::has_helm().await? {
        return Ok(());
    }
    let cases = [
        (json!({}), "node-role.kubernetes.io/edge"),
        (json!({"eligibleNodes": ""}), ""),
        (json!({"platform": "kubernetes"}), ""),
        (json!({"platform": "kubernetes", "eligibleNodes": "site in (a, b)"}), "site in (a, b)"),
    ];
    for (values, fence) in cases {
        assert_eq!(variables(&values).await?["NODEWARD_ELIGIBLE_NODES"], fence, "{values}");
    }
    Ok(())
}

#[tokio::test]
async fn every_variable_is_a_flag_of_the_launcher_and_arrives_as_typed() -> Result<()> {
    if !chart::has_helm().await? {
        return Ok(());
    }
    let digest = format!("sha256:{}", "0".repeat(64));
    let note = "costs $(HOME), $$5 and \"more\"\n";
    let set = variables(&json!({
        "image": {"tag": "7", "digest": digest, "pullSecrets": ["ours"]},
        "controllers": {
            "prepull": {"secretNamespaces": ["a", "b"]},
            "upgrade": {
                "payloadRepositories": ["r.example/a", "r.example/b"], "requireDigest": true,
                "allowConfigKeys": ["maxPods", "a\\.b"], "allowFilePaths": ["/etc/a"], "allowReboot": true,
            },
            "domainStatus": {"enabled": false},
        },
        "gateEndpoints": [{"url": "http://localhost"}],
        "taskPods": {"max": 2_000_000, "annotations": {"note": note}, "imagePullSecrets": ["theirs"]},
    }))
    .await?;

    assert_eq!(set["NODEWARD_CONTROLLERS"], "fuse-label,prepull,upgrade");
    assert_eq!(set["NODEWARD_RUNNER_IMAGE"], format!("registry.example/nodeward:7@{digest}"));
    assert_eq!(set["NODEWARD_SECRET_NAMESPACES"], "a,b");
    assert_eq!(set["NODEWARD_PAYLOAD_REPOSITORIES"], "r.example/a,r.example/b");
    assert_eq!(set["NODEWARD_REQUIRE_DIGEST"], "true");
    let allowed =
        ["CONFIG_KEYS", "FILE_PATHS", "REBOOT"].map(|it| &set[&format!("NODEWARD_ALLOW_{it}")]);
    assert_eq!(allowed, [r"maxPods,a\.b", "/etc/a", "true"]);
    assert_eq!(set["NODEWARD_MAX_TASK_PODS"], "2000000");
    let pods: Value = serde_json::from_str(&set["NODEWARD_TASK_PODS"])?;
    assert_eq!(pods["annotations"]["note"], note);
    assert_eq!(pods["imagePullSecrets"], json!(["theirs"]));
    assert_eq!(set["NODEWARD_RUNNER_PULL_SECRETS"], "ours");

    let help = output(Command::from(Launcher::command()?).arg("--help")).await?;
    for name in set.keys() {
        assert!(help.contains(&format!("{name}=")), "the launcher does not read {name}");
    }
    Ok(())
}

#[tokio::test]
async fn the_service_monitor_leads_to_the_controllers_metrics() -> Result<()> {
    if !chart::has_helm().await? {
        return Ok(());
    }
    assert!(find(&render(&json!({})).await?, "ServiceMonitor").is_err());
    let monitoring = json!({"serviceMonitor": true, "labels": {"release": "prometheus"}});
    let objects = render(&json!({"monitoring": monitoring})).await?;
    let [monitor, service, deployment] =
        ["ServiceMonitor", "Service", "Deployment"].map(|kind| find(&objects, kind));
    let (monitor, service, deployment) = (monitor?, service?, deployment?);
    let pod = &deployment["spec"]["template"];

    let selects = |selector: &Value, object: &Value| {
        let mut wanted = selector.as_object().unwrap().iter();
        wanted.all(|(key, value)| object["metadata"]["labels"][key] == *value)
    };
    assert!(selects(&monitoring["labels"], monitor));
    assert!(selects(&monitor["spec"]["selector"]["matchLabels"], service));
    assert!(selects(&service["spec"]["selector"], pod));

    let (exposed, opened) =
        (&service["spec"]["ports"][0], &pod["spec"]["containers"][0]["ports"][0]);
    assert_eq!(monitor["spec"]["endpoints"][0]["port"], exposed["name"]);
    assert_eq!(exposed["targetPort"], opened["name"]);
    let address = ("NODEWARD_ADMIN_ADDR".into(), format!("0.0.0.0:{}", opened["containerPort"]));
    assert!(environment(deployment).contains(&address));
    Ok(())
}

#[tokio::test]
async fn each_gate_finds_its_own_secrets_mounted() -> Result<()> {
    if !chart::has_helm().await? {
        return Ok(());
    }
    let values = json!({"gateEndpoints": [
        {"url": "http://a.example"},
        {"url": "https://b.example/x", "caSecret": "roots", "tokenSecret": "login"},
    ]});
    let flag: Value = serde_json::from_str(&variables(&values).await?["NODEWARD_GATE_ENDPOINTS"])?;
    assert_eq!(flag[0], json!({"url": "http://a.example"}));

    let objects = render(&values).await?;
    let pod = &find(&objects, "Deployment")?["spec"]["template"]["spec"];
    let folder = pod["containers"][0]["volumeMounts"][0]["mountPath"].as_str().unwrap();
    for (index, (field, name)) in [("caFile", "roots"), ("tokenFile", "login")].iter().enumerate() {
        let secret = &pod["volumes"][0]["projected"]["sources"][index]["secret"];
        assert_eq!(secret["name"], *name);
        assert_eq!(
            flag[1][field],
            format!("{folder}/{}", secret["items"][0]["path"].as_str().unwrap())
        );
    }
    Ok(())
}
