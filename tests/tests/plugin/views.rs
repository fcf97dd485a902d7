//! `fleet`, `fuses` and `domains`, and what holds for all output.

use std::{fs, path::Path};

use anyhow::Result;
use nodeward_core::Rule;
use nodeward_testkit::{Behavior, ControlPlane, Fleet, NodeSpec, documents, free_port};
use nodeward_tests::Account;
use nodeward_tests::plugin::{Plugin, Terminal, assert_lines};
use serde_json::{Value, json};

const FUSE_LABEL: &str = "fluid.io/f-lab-data";
const DOMAIN_LABEL: &str = "kuscia.secretflow/namespace";

pub(crate) async fn the_fleet_is_shown_by_version(
    cluster: &ControlPlane,
    plugin: &Plugin,
    fleet: &Fleet,
) -> Result<()> {
    let edge =
        |name, version| NodeSpec::new(name).edge().version(format!("v1.30.7-kubeedge-{version}"));
    let member = |node: NodeSpec| node.label(FUSE_LABEL, "true").label(DOMAIN_LABEL, "alice");
    fleet
        .add([
            member(edge("a", "v1.9.0")),
            member(edge("b", "v1.20.0").behavior(Behavior::Offline)),
        ])
        .await?;
    fleet.add([edge("c", "v1.20.0"), NodeSpec::new("cloud")]).await?;
    cluster.object("v1", "Node", "c").patch(&json!({"spec": {"unschedulable": true}})).await?;

    let table = "\
AGENT     VERSION  NODES  READY  CORDONED  NOT READY
edgecore  v1.20.0  2      1      1         1: b
edgecore  v1.9.0   1      1      0         0
kubelet   v1.33.4  1      1      0         0
";
    assert_eq!(plugin.run("fleet").await?.succeeded(), table);
    let cloud = json!([{"agent": "kubelet", "version": "v1.33.4", "ready": ["cloud"], "notReady": [], "cordoned": []}]);
    assert_eq!(plugin.json("fleet -l !node-role.kubernetes.io/edge").await?, cloud);
    assert_eq!(
        documents(&plugin.run("fleet -o yaml").await?.succeeded())?,
        [plugin.json("fleet").await?]
    );

    let mut forced = plugin.command("fleet")?;
    assert_eq!(nodeward_testkit::output(forced.env("CLICOLOR_FORCE", "1")).await?, table);
    assert!(
        Terminal::start(plugin.command("fleet")?)?
            .end()
            .await?
            .succeeded()
            .contains("\u{1b}[31m1: b")
    );
    let mut plain = plugin.command("fleet")?;
    plain.env("NO_COLOR", "1");
    assert_eq!(Terminal::start(plain)?.end().await?.succeeded(), table.replace('\n', "\r\n"));
    Ok(())
}

pub(crate) async fn fuses_are_shown(cluster: &ControlPlane, plugin: &Plugin) -> Result<()> {
    assert_eq!(plugin.json("fuses -A").await?, json!([]));
    cluster.apply(&json!(nodeward_fuse_label::crds()[0])).await?;
    cluster.create_namespace("lab").await?;
    let metadata = |name| json!({"namespace": "lab", "name": name});
    cluster.apply(&json!({"apiVersion": "data.fluid.io/v1alpha1", "kind": "AlluxioRuntime", "metadata": metadata("data")})).await?;
    let pod = json!({"nodeSelector": {FUSE_LABEL: "true"}, "containers": [{"name": "fuse", "image": "fuse:1"}]});
    let spec = json!({"selector": {"matchLabels": {"app": "fuse"}}, "template": {"metadata": {"labels": {"app": "fuse"}}, "spec": pod}});
    let set = cluster.apply(&json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": metadata("data-fuse"), "spec": spec})).await?;
    set.patch_status(&json!({"status": {"desiredNumberScheduled": 2, "numberReady": 1}})).await?;

    let lines = [
        "lab/data Alluxio Degraded 1/2 a, b",
        "10.0.0.1, 10.0.0.2",
        "lab/data 1 of 2 fuse pods are ready; 1 pod not created",
    ];
    assert_lines(&plugin.run("fuses -A").await?.succeeded(), &lines);
    assert_eq!(
        plugin.json("fuses data -n lab").await?[0]["addresses"],
        json!(["10.0.0.1", "10.0.0.2"])
    );
    assert_eq!(plugin.json("fuses").await?, json!([]));
    let elsewhere = plugin.run("fuses").await?;
    assert!(elsewhere.err.contains("in the namespace default; -A"), "{elsewhere:?}");
    plugin.run("fuses data").await?.failed("the namespace default has no runtime data");
    Ok(())
}

pub(crate) async fn domains_are_shown_without_tokens(
    cluster: &ControlPlane,
    plugin: &Plugin,
) -> Result<()> {
    plugin.run("domains").await?.failed("no CRD for Kuscia's Domains");
    cluster.apply(&json!(nodeward_domain_status::crds()[0])).await?;
    for (name, role) in [("alice", ""), ("bob", "partner")] {
        let manifest = json!({"apiVersion": "kuscia.secretflow/v1alpha1", "kind": "Domain", "metadata": {"name": name}, "spec": {"role": role}});
        let status = json!({"deployTokenStatuses": [{"token": "hunter2", "state": "unused"}]});
        cluster.apply(&manifest).await?.patch_status(&json!({"status": status})).await?;
    }
    let table = plugin.run("domains -o wide").await?.succeeded();
    assert_lines(&table, &["alice a ", "alice b ", "bob <partner>"]);
    assert!(table.contains("v1.30.7-kubeedge-v1.20.0  Unknown (NodeStatusUnknown)"), "{table}");
    let node = cluster.object("v1", "Node", "a");
    node.patch(&json!({"spec": {"unschedulable": true}})).await?;
    let table = plugin.run("domains").await?.succeeded();
    assert!(table.contains("Unschedulable (cordoned)"), "{table}");
    node.patch(&json!({"spec": {"unschedulable": false}})).await?;
    for format in ["wide", "json", "yaml"] {
        let text = plugin.run(&format!("domains alice -o {format}")).await?.succeeded();
        assert!(
            text.contains("alice") && !text.contains("bob") && !text.contains("hunter2"),
            "{text}"
        );
    }
    Ok(())
}

pub(crate) async fn no_escape_sequence_gets_through(
    cluster: &ControlPlane,
    plugin: &Plugin,
) -> Result<()> {
    const TEXT: &str = "marker\u{1b}]0;title\u{7}\u{9b}2J\r\u{202e}";
    let status = json!({"nodeInfo": {"kubeletVersion": TEXT}, "conditions": [{"type": "Ready", "status": "False", "reason": TEXT}]});
    cluster.object("v1", "Node", "a").patch_status(&json!({"status": status})).await?;
    cluster.apply_yaml(&plugin.run("crds --platform kubernetes").await?.succeeded()).await?;
    let manifest = json!({
        "apiVersion": "operations.kubeedge.io/v1alpha2", "kind": "ImagePrePullJob",
        "metadata": {"name": "odd", "annotations": {"nodeward.dev/policy": TEXT}},
        "spec": {"imagePrePullTemplate": {"images": [TEXT], "nodeNames": ["a"]}},
    });
    let status = json!({"phase": "InProgress", "reason": TEXT, "nodeStatus": [{"nodeName": TEXT, "phase": "Failure", "reason": TEXT}]});
    cluster.apply(&manifest).await?.patch_status(&json!({"status": status})).await?;

    let mut texts = Vec::new();
    for command in ["fleet", "domains", "status", "status odd"] {
        for format in ["wide", "json", "yaml"] {
            texts.push(plugin.run(&format!("{command} -o {format}")).await?.succeeded());
        }
    }
    for text in texts {
        assert!(
            text.contains("marker")
                && text.chars().all(|c| c == '\n' || c == ' ' || c.is_ascii_graphic()),
            "{text:?}"
        );
    }
    let terminal = Terminal::start(plugin.command("watch odd")?)?;
    terminal.wait_for("1/1").await?;
    terminal.interrupt()?;
    let shown = terminal.end().await?.failed(r"marker\u{1b}]0;title");
    assert!(
        !shown.contains("\u{1b}]") && !shown.contains(['\u{7}', '\u{9b}', '\u{202e}']),
        "{shown:?}"
    );
    Ok(())
}

pub(crate) async fn flags_choose_the_cluster(cluster: &ControlPlane) -> Result<()> {
    let mut config = documents(&fs::read_to_string(cluster.kubeconfig())?)?.remove(0);
    let (mut closed, mut context) = (config["clusters"][0].clone(), config["contexts"][0].clone());
    closed["name"] = json!("closed");
    closed["cluster"]["server"] = json!(format!("https://127.0.0.1:{}", free_port()?));
    config["contexts"][0]["name"] = json!("lab");
    config["contexts"][0]["context"]["namespace"] = json!("lab");
    context["context"]["cluster"] = json!("closed");
    for (list, entry) in [("clusters", closed), ("contexts", context)] {
        config[list] = Value::Array(vec![config[list][0].take(), entry]);
    }
    let file = cluster.dir().join("two.kubeconfig");
    fs::write(&file, config.to_string())?;

    let (by_variable, by_flag) = (Plugin::on(&file), Plugin::without_cluster());
    by_variable.run("status").await?.failed("Connection refused");
    by_variable.run("status --context typo").await?.failed("no usable kubeconfig");
    assert_eq!(by_variable.json("--context lab fuses").await?[0]["name"], "data");
    assert_eq!(
        by_flag.json(&format!("fuses --kubeconfig {} --context lab", file.display())).await?[0]["name"],
        "data"
    );

    let list = std::env::join_paths([Path::new("/nonexistent"), cluster.kubeconfig(), &file])?;
    let merged = Plugin::on(Path::new(&list));
    merged.run("fleet").await?.succeeded();
    assert_eq!(merged.json("fuses --context lab").await?[0]["name"], "data");
    by_flag.run("fleet").await?.failed("found none at /nonexistent");
    Ok(())
}

pub(crate) async fn a_user_sees_what_they_may(cluster: &ControlPlane) -> Result<()> {
    let nobody = Plugin::on(cluster.user("nobody").await?.kubeconfig());
    for command in ["status", "status odd", "fleet", "prepull nginx"] {
        nobody.run(command).await?.failed("is forbidden");
    }
    let upgrades = Rule::new(nodeward_upgrade::SHAPE.kind, &["list"]);
    Account::new(cluster, "nobody", &[upgrades]).await?;
    let ended = nobody.run("status -o json").await?;
    assert!(ended.err.contains("you may not list ImagePrePullJobs"), "{ended:?}");
    assert_eq!(ended.succeeded(), "[]\n");
    Ok(())
}
