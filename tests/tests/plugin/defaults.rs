//! The plugin claims no more than was done, drops nothing that was asked for, and shows each refusal
//! before there is a job.

use anyhow::Result;
use nodeward_testkit::fleet::Runner;
use nodeward_testkit::{Behavior, ControlPlane, Fleet, NodeSpec};
use nodeward_tests::Launcher;
use nodeward_tests::plugin::{Plugin, assert_lines};
use serde_json::{Value, json};

const UPGRADE: &str = "upgrade v1.34.1 --image a.example/kubelet";

#[tokio::test]
async fn nothing_is_passed_over_in_silence() -> Result<()> {
    let cluster = ControlPlane::start().await?;
    let plugin = Plugin::on(cluster.kubeconfig());
    // As KubeEdge's was up to v1.18.
    let mut older = json!(nodeward_upgrade::crds()[0]);
    for version in older["spec"]["versions"].as_array_mut().into_iter().flatten() {
        let fields = &mut version["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"];
        fields.as_object_mut().and_then(|fields| fields.remove("requireConfirmation"));
    }
    nodeward_tests::apply_shared_crds(&cluster).await?;
    for crd in [older, json!(nodeward_prepull::crds()[0])] {
        cluster.apply(&crd).await?;
    }
    let _launcher = Launcher::start(&cluster, &[]).await?;
    let fleet = Fleet::start(&cluster);
    Runner::install(&fleet);
    fleet.add((0..10).map(|number| NodeSpec::new(format!("n{number}")).edge())).await?;

    a_flag_that_would_not_reach_the_node_is_an_error(&cluster, &plugin).await?;
    a_plan_names_each_safeguard_and_its_way_out(&cluster, &plugin).await?;
    the_exit_status_tells_of_nodes_left_behind(&plugin, &fleet).await
}

async fn a_flag_that_would_not_reach_the_node_is_an_error(
    cluster: &ControlPlane,
    plugin: &Plugin,
) -> Result<()> {
    plugin
        .run(&format!("{UPGRADE} --require-confirmation --yes"))
        .await?
        .failed("spec.requireConfirmation");
    plugin.run(&format!("{UPGRADE}:v1.34.1-patched --yes")).await?.failed("not that of --image");
    plugin.run("prepull app --min-done 90%").await?.failed("exit status of --wait");
    let jobs = cluster.list("operations.kubeedge.io/v1alpha2", "NodeUpgradeJob", "").await?;
    assert_eq!(jobs, [] as [Value; 0]);
    Ok(())
}

async fn a_plan_names_each_safeguard_and_its_way_out(
    cluster: &ControlPlane,
    plugin: &Plugin,
) -> Result<()> {
    cluster
        .apply_yaml(
            r#"
{apiVersion: v1, kind: Pod, metadata: {name: bare}, spec: {nodeName: n0, containers: [{name: a, image: a}]}}
---
{apiVersion: nodeward.dev/v1alpha1, kind: RolloutPolicy, metadata: {name: drain}, spec: {waves: [1], drain: {}}}
---
{apiVersion: v1, kind: Secret, metadata: {name: flat}, stringData: {.dockerconfigjson: '{"password": "p"}'}}
"#,
        )
        .await?;
    let plan = async |request: &str| {
        anyhow::Ok(plugin.json(&format!("plan {request}")).await?.to_string())
    };
    for (request, present, absent) in [
        (UPGRADE.to_owned(), ["one node at a time", "nodeward.dev/allow-undrained"], "drain.force"),
        (
            format!("{UPGRADE} --allow-undrained"),
            ["one node at a time", "waves or a soak"],
            "refused",
        ),
        (
            format!("{UPGRADE} --policy drain"),
            ["default/bare", "drain.force"],
            "one node at a time",
        ),
        ("prepull app".to_owned(), ["beyond 85%", "nodeward.dev/allow-low-disk"], "not checked"),
        ("prepull app --images-size 2Gi".to_owned(), ["2.0 GiB", "beyond 85%"], "not checked"),
        ("prepull app --allow-low-disk".to_owned(), ["not checked", "evicted"], "85%"),
    ] {
        let plan = plan(&request).await?;
        assert!(
            present.iter().all(|words| plan.contains(words)) && !plan.contains(absent),
            "{request}: {plan}"
        );
    }
    assert_lines(
        &plugin.run(&format!("plan {UPGRADE}")).await?.succeeded(),
        &["Canary: one node", "refused 1"],
    );
    plugin
        .run("plan prepull a.example/app --secret flat")
        .await?
        .failed("nodeward.dev/registry=a.example");
    Ok(())
}

async fn the_exit_status_tells_of_nodes_left_behind(plugin: &Plugin, fleet: &Fleet) -> Result<()> {
    let prepull =
        async |more: &str| plugin.run(&format!("prepull app:1 --retries 0 --wait {more}")).await;
    prepull("--name all").await?.succeeded();

    fleet.set("n9", Behavior::FailingPulls("no route to host".into())).await?;
    assert_lines(
        &prepull("--name one-failed").await?.left_behind("1 of 10 nodes"),
        &["Phase: Completed"],
    );
    plugin.run("watch one-failed --min-done 90%").await?.succeeded();
    plugin.run("watch one-failed --min-done 91%").await?.left_behind("1 of 10 nodes");
    prepull("--tolerate 10%").await?.succeeded();

    fleet.set("n9", Behavior::Offline).await?;
    prepull("--name one-away --tolerate 50% --node-timeout 8s").await?.left_behind("1 of 10 nodes");
    plugin.run("watch one-away --min-done 0.9").await?.succeeded();
    Ok(())
}
