//! What the operator adds to task Pods, and what admission makes of them.

use anyhow::{Result, ensure};
use nodeward_testkit::Behavior::Healthy;
use nodeward_testkit::eventually;
use serde_json::{Value, json};

use crate::world::{World, assert_has};

const TASK_PODS: &str = r#"--task-pods={
    "labels": {"team": "edge", "nodeward.dev/task": "other"}, "annotations": {"note": "hi"}, "hostNetwork": true,
    "resources": {"requests": {"cpu": "1m"}}, "priorityClassName": "low", "imagePullSecrets": ["runner"]
}"#;

#[tokio::test]
async fn each_refusal_ends_in_a_reason() -> Result<()> {
    let world = World::start(&[TASK_PODS]).await?;
    world.add("any", &[Healthy, Healthy, Healthy]).await?;
    let on_all = |more: Value| {
        let mut fields = json!({"nodeNames": ["any-0", "any-1", "any-2"], "failureTolerate": "1"});
        json_patch::merge(&mut fields, &more);
        fields
    };

    let status = world.job("no-class", on_all(json!({}))).await?.fails().await?;
    status.assert_says("create the priority class");
    world.apply(&json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "low"}, "value": -1})).await?;
    until_a_pod(&world, "", "").await?;
    let job = world.job("dressed", on_all(json!({}))).await?;
    job.completes().await?;
    let pod = json!(*job.runs()[0].pod);
    let (metadata, spec) = (&pod["metadata"], &pod["spec"]);
    assert_eq!(
        json!([
            metadata["labels"]["team"],
            metadata["labels"]["nodeward.dev/task"],
            metadata["annotations"]["note"],
            spec["hostNetwork"],
            spec["priority"]
        ]),
        json!(["edge", "prepull", "hi", true, -1])
    );
    assert_eq!(
        (
            &spec["initContainers"][0]["resources"]["requests"]["cpu"],
            &spec["imagePullSecrets"][0]["name"]
        ),
        (&json!("1m"), &json!("runner"))
    );

    let namespace = world.object("v1", "Namespace", "nodeward");
    let enforce = |level: Value| json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": level}}});
    namespace.patch(&enforce(json!("baseline"))).await?;
    until_a_pod(&world, "", "PodSecurity").await?;
    let status = world.job("insecure", on_all(json!({"concurrency": 3}))).await?.fails().await?;
    status.assert_says(
        "label the namespace nodeward with pod-security.kubernetes.io/enforce=privileged",
    );
    assert_eq!(status.phases(), "Pending Pending Pending");
    namespace.patch(&enforce(Value::Null)).await?;

    world.apply_yaml(include_str!("closed-node.yaml")).await?;
    until_a_pod(&world, "any-1", "closed for works").await?;
    let status = world.job("denied", on_all(json!({}))).await?.completes().await?;
    assert_eq!(status.phases(), "Successful Failure Successful");
    assert_has(&status.node("any-1")["reason"], "closed for works");

    let hard = json!({"hard": {"pods": "0"}, "used": {"pods": "0"}});
    let quota = json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "few", "namespace": "nodeward"}, "spec": {"hard": hard["hard"]}});
    let quota = world.apply(&quota).await?;
    quota.patch_status(&json!({"status": hard})).await?;
    until_a_pod(&world, "", "exceeded quota").await?;
    let patient = world.job("patient", json!({"nodeNames": ["any-0"]})).await?;
    patient.says("exceeded quota: few").await?;
    quota.delete().await?;
    patient.completes().await.map(drop)
}

/// Admission learns of its rules from caches. Waits until it refuses a Pod like ours with these words, or admits it.
async fn until_a_pod(world: &World, node: &str, refusal: &str) -> Result<()> {
    let pod = json!({
        "metadata": {"name": "trial"},
        "spec": {"nodeName": node, "hostNetwork": true, "priorityClassName": "low", "containers": [{"name": "a", "image": "a"}]},
    });
    eventually("admission has caught up", async || {
        let answer = world.try_pod(pod.clone()).await;
        let answer = answer.err().map(|error| error.to_string()).unwrap_or_default();
        ensure!(
            answer.contains(refusal) && answer.is_empty() == refusal.is_empty(),
            "it says {answer:?}"
        );
        Ok(())
    })
    .await
}
