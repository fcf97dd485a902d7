//! KubeEdge's `ConfigUpdateJob`, on each of its CRDs and on ours, and the faults of its own controller.

use std::ops::Deref;

use anyhow::Result;
use nodeward_testkit::{Behavior, upstream_dir};
use nodeward_tests::{UpgradeJob, cases};
use serde_json::{Value, json};

use crate::ALLOWED;
use crate::world::{OURS, World, crash, node};

const CONFIG: &str = "/etc/kubeedge/config/edgecore.yaml";
const YAML: &str = "modules:\n  edgeHub:\n    rotateCertificates: true\n    websocket:\n      server: a:1  # the hub\n  \
    edgeStream:\n    enable: false\n  edged:\n    hostnameOverride: shop\n    tailoredKubeletConfig:\n      clusterDNS:\n      - a\n      - b\n";

pub(crate) struct Update(UpgradeJob);

impl Update {
    /// Waits until it has ended in this phase, and gives its status.
    pub(crate) async fn ends(&self, phase: &str) -> Result<Value> {
        let has_ended =
            |job: &Value| matches!(job["status"]["phase"].as_str(), Some("Completed" | "Failure"));
        let status = self.wait_until("it has ended", has_ended).await?["status"].take();
        assert_eq!(status["phase"], phase, "{status:#}");
        Ok(status)
    }
}

impl Deref for Update {
    type Target = UpgradeJob;

    fn deref(&self) -> &UpgradeJob {
        &self.0
    }
}

impl World {
    pub(crate) async fn config_update(
        &self,
        name: &str,
        group: &str,
        fields: Value,
    ) -> Result<Update> {
        self.config_update_with(name, group, json!({"updateFields": fields})).await
    }

    async fn config_update_with(&self, name: &str, group: &str, mut spec: Value) -> Result<Update> {
        spec["labelSelector"] = json!({"matchLabels": {"group": group}});
        let metadata = json!({"name": name, "annotations": {"nodeward.dev/policy": group}});
        let manifest = json!({"apiVersion": "operations.kubeedge.io/v1alpha2", "kind": "ConfigUpdateJob", "metadata": metadata, "spec": spec});
        UpgradeJob::apply(self, &manifest).await.map(Update)
    }

    /// One node, `<group>-a1`.
    async fn add_edgecore(&self, group: &str) -> Result<String> {
        self.fleet.add([node(group, "a1").version("v1.31.0-kubeedge-v1.22.0")]).await?;
        self.policy(group, json!({"soak": "0s"})).await?;
        let name = format!("{group}-a1");
        self.host(&name, |host| host.write(CONFIG, YAML)).await.map(|()| name)
    }
}

#[tokio::test]
async fn on_our_crd() -> Result<()> {
    let world = &World::start(&ALLOWED).await?;
    cases!(world;
        the_result_arrives_after_the_restart_with_a_time_for_each_action,
        a_silent_node_times_out,
        a_configuration_that_stops_edgecore_is_rolled_back_and_fails,
        a_configuration_that_cuts_the_link_is_undone_by_the_node,
        values_stay_text_and_no_executable_is_touched,
        both_spellings_reach_maps_embedded_fields_and_single_elements,
        a_mistyped_key_is_reported,
        a_failed_gate_undoes_it,
        a_deleted_job_leaves_the_node_whole,
    );
    Ok(())
}

#[tokio::test]
async fn on_kubeedges_crds() -> Result<()> {
    let Some(folder) = upstream_dir().map(|all| all.join("kubeedge")) else { return Ok(()) };
    let on = async |version: &str| {
        let world =
            &World::start(&["--allow-config-keys=modules.edgeStream.enable,modules.edged"]).await?;
        let crd = std::fs::read_to_string(folder.join(format!(
            "config-update-crds/{version}/operations_v1alpha2_configupdatejob.yaml"
        )))?;
        let crd: Value = serde_saphyr::from_str(&crd)?;
        let ours = world.object(
            "apiextensions.k8s.io/v1",
            "CustomResourceDefinition",
            "configupdatejobs.operations.kubeedge.io",
        );
        ours.patch(&json!({"spec": {"versions": crd["spec"]["versions"]}})).await?;
        let name = world.add_edgecore("sample").await?;
        world
            .node(&name)
            .patch(&json!({"metadata": {"labels": {"node-role.kubernetes.io/agent": ""}}}))
            .await?;
        let sample =
            std::fs::read_to_string(folder.join("manifests/changelog-v1.21-configupdatejob.yaml"))?;
        let job = Update(UpgradeJob::apply(world, &serde_saphyr::from_str(&sample)?).await?);
        job.ends("Completed").await?;
        job.node(&name).await?.assert("Successful Check BackUp Update", &[]);
        assert_eq!(world.text(&name, CONFIG).await?, YAML.replace("false", "true"));
        a_configuration_that_stops_edgecore_is_rolled_back_and_fails(world).await
    };
    tokio::try_join!(Box::pin(on("v1.21.0")), Box::pin(on("head-16cd8548"))).map(drop)
}

async fn the_result_arrives_after_the_restart_with_a_time_for_each_action(
    world: &World,
) -> Result<()> {
    let name = world.add_edgecore("arrives").await?;
    let fields = json!({"modules.edgeStream.enable": "true"});
    let job = world.config_update("arrives", "arrives", fields.clone()).await?;
    job.ends("Completed").await?;
    let result = job.node(&name).await?;
    result.assert("Successful Check BackUp Update", &[]);
    assert!(
        result.0["actionFlow"]
            .as_array()
            .into_iter()
            .flatten()
            .all(|action| action["time"].is_string())
    );
    job.leaves(&name, "v1.31.0-kubeedge-v1.22.0").await?;
    world
        .plugin
        .wait_until_it_says("status config/arrives", "set modules.edgeStream.enable")
        .await?;

    let again = world.config_update("arrives-again", "arrives", fields).await?;
    again.ends("Completed").await?;
    assert_eq!(world.restarts(&name).await?, [1, 0]);
    Ok(())
}

async fn a_silent_node_times_out(world: &World) -> Result<()> {
    let name = world.add_edgecore("silent").await?;
    world.fleet.set(&name, Behavior::Silent).await?;
    let job = world
        .config_update_with(
            "silent",
            "silent",
            json!({"updateFields": {"a": "1"}, "timeoutSeconds": 3}),
        )
        .await?;
    job.ends("Failure").await?;
    job.node(&name).await?.assert("Unknown", &["3"]);
    Ok(())
}

async fn a_configuration_that_stops_edgecore_is_rolled_back_and_fails(world: &World) -> Result<()> {
    let name = world.add_edgecore("stops").await?;
    let job = world
        .config_update("stops", "stops", json!({"modules.edged.hostnameOverride": "subtle"}))
        .await?;
    job.ends("Failure").await?;
    job.node(&name)
        .await?
        .assert("Failure Check BackUp !Update RollBack", &["step health: the agent exited"]);
    assert_eq!(world.text(&name, CONFIG).await?, YAML);
    let retry = world.plugin.run("retry stops --dry-run").await?.succeeded();
    assert!(
        retry.contains("set modules.edged.hostnameOverride") && retry.contains("configupdatejob"),
        "{retry}"
    );
    world.plugin.wait_until_it_says(&format!("history --node {name}"), "stops").await.map(drop)
}

async fn a_configuration_that_cuts_the_link_is_undone_by_the_node(world: &World) -> Result<()> {
    let name = world.add_edgecore("cut").await?;
    let spec = json!({
        "unit": "edgecore.service", "agent": "/usr/local/bin/edgecore", "trial": {"args": ["--minconfig"]},
        "health": {"hold": "1s"}, "commitWithin": "5s",
    });
    world.apply(&json!({"apiVersion": OURS, "kind": "UpgradeProfile", "metadata": {"name": "cut"}, "spec": spec})).await?;
    let annotations = json!({"nodeward.dev/policy": "cut", "nodeward.dev/profile": "cut"});
    let manifest = json!({
        "apiVersion": "operations.kubeedge.io/v1alpha2", "kind": "ConfigUpdateJob",
        "metadata": {"name": "cut", "annotations": annotations},
        "spec": {"nodeNames": [name], "updateFields": {"modules.edgeHub.websocket.server": "unreachable:1"}},
    });
    let job = Update(UpgradeJob::apply(world, &manifest).await?);
    job.ends("Failure").await?;
    job.node(&name)
        .await?
        .assert("Failure Check BackUp !Update RollBack", &["did not confirm the change"]);
    assert_eq!(world.text(&name, CONFIG).await?, YAML);
    Ok(())
}

async fn values_stay_text_and_no_executable_is_touched(world: &World) -> Result<()> {
    let (name, text) = (world.add_edgecore("text").await?, "a=b,$(reboot); `id` \"x\" $$\n#: y");
    let job = world
        .config_update("text", "text", json!({"modules.edged.hostnameOverride": text}))
        .await?;
    job.ends("Completed").await?;
    assert_eq!(world.text(&name, CONFIG).await?, YAML.replace("shop", &json!(text).to_string()));
    assert!(world.runner.installs_on(&name).is_empty());
    assert!(
        world
            .fleet
            .runs_of(job.uid())
            .iter()
            .all(|run| run.images().iter().all(|it| it.contains("nodeward")))
    );
    Ok(())
}

async fn both_spellings_reach_maps_embedded_fields_and_single_elements(
    world: &World,
) -> Result<()> {
    let name = world.add_edgecore("both").await?;
    let fields = json!({
        "Modules.EdgeHub.WebSocket.Server": "b:2",
        "modules.edgeHub.rotateCertificates": "false",
        "modules.edged.HostnameOverride": "123",
        r"modules.edged.nodeLabels.example\.com/zone": "north",
        "Modules.Edged.TailoredKubeletConfig.ClusterDNS[1]": "c",
        "modules.edged.tailoredKubeletConfig.enforceNodeAllocatable": "{pods,none}",
        "featureGates.requireAuthorization": "TRUE",
    });
    world.config_update("both", "both", fields).await?.ends("Completed").await?;
    let text = world.text(&name, CONFIG).await?;
    let tailored = json!({"clusterDNS": ["a", "c"], "enforceNodeAllocatable": ["pods", "none"]});
    let modules = json!({
        "edgeHub": {"rotateCertificates": false, "websocket": {"server": "b:2"}},
        "edgeStream": {"enable": false},
        "edged": {"hostnameOverride": "123", "nodeLabels": {"example.com/zone": "north"}, "tailoredKubeletConfig": tailored},
    });
    assert_eq!(
        serde_saphyr::from_str::<Value>(&text)?,
        json!({"modules": modules, "featureGates": {"requireAuthorization": true}})
    );
    assert!(text.contains("# the hub"), "{text}");
    Ok(())
}

async fn a_mistyped_key_is_reported(world: &World) -> Result<()> {
    let name = world.add_edgecore("typo").await?;
    let job =
        world.config_update("typo", "typo", json!({"modules.edgeStream.enabled": "true"})).await?;
    job.says(&name, "modules.edgeStream.enabled is not among edgecore's defaults").await?;
    let job = world.config_update("typo-dots", "typo", json!({"modules..enable": "true"})).await?;
    assert!(job.ends("Failure").await?["reason"].to_string().contains("has a part that is empty"));
    Ok(())
}

async fn a_failed_gate_undoes_it(world: &World) -> Result<()> {
    let name = world.add_edgecore("gate").await?;
    let till = world.workload(&name).await?;
    world.policy("gate", json!({"soak": "10m", "onFailure": "Rollback"})).await?;
    let job = world
        .config_update("gate", "gate", json!({"modules.edgeStream.enable": "true", "a.b": "1"}))
        .await?;
    crate::world::reaches(&job, &name, "Successful").await?;
    crash(&till).await?;
    job.ends("Failure").await?;
    job.says(&name, "taken back to v1.22.0").await?;
    assert_eq!(world.text(&name, CONFIG).await?, YAML);
    Ok(())
}

async fn a_deleted_job_leaves_the_node_whole(world: &World) -> Result<()> {
    let name = world.add_edgecore("gone").await?;
    world.policy("gone", json!({"soak": "0s", "drain": {}})).await?;
    world.block_drain(&name).await?;
    let job =
        world.config_update("gone", "gone", json!({"modules.edgeStream.enable": "true"})).await?;
    job.says(&name, "draining: ").await?;
    job.delete().await?;
    assert_ne!(job.leaves(&name, "v1.31.0-kubeedge-v1.22.0").await?["spec"]["unschedulable"], true);
    assert_eq!(world.text(&name, CONFIG).await?, YAML);
    Ok(())
}
