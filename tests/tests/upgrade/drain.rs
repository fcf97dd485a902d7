//! Draining by policy, with the real disruption controller.

use anyhow::Result;
use nodeward_testkit::fleet::Release;
use nodeward_testkit::{ControlPlane, Object, Tool};
use nodeward_tests::UpgradeJob;
use serde_json::{Value, json};

use crate::world::{NEW, OLD, ROLLED_BACK, UPGRADED, World};

#[tokio::test]
async fn a_drain_forces_nothing_and_undoes_only_its_own_cordon() -> Result<()> {
    if Tool::ControllerManager.or_skip().await?.is_none() {
        return Ok(());
    }
    let world = World::on(ControlPlane::builder().controller_manager().start().await?, &[]).await?;
    world
        .define("RolloutPolicy", "patient", json!({"soak": "0s", "drain": {"force": true}}))
        .await?;
    world
        .define("RolloutPolicy", "brief", json!({"drain": {"timeout": "3s", "force": true}}))
        .await?;
    tokio::try_join!(
        a_budget_holds_the_drain_until_it_is_lifted(&world),
        a_budget_that_stays_fails_the_node(&world),
        a_deleted_job_lifts_its_cordon(&world),
        a_rollback_lifts_our_cordon_and_no_other(&world),
        spared_stuck_and_returning_pods_do_not_hold_the_drain(&world),
        a_pod_that_comes_while_the_cordon_is_lifted_is_evicted(&world),
    )
    .map(drop)
}

async fn pod(world: &World, name: &str, node: &str, metadata: Value) -> Result<Object> {
    world.pod(name, node, json!({"metadata": metadata})).await
}

/// A node with a Pod and a budget that forbids its eviction, all called `name`.
async fn conditional(world: &World, name: &str) -> Result<(Object, Object)> {
    world.add(&[name]).await?;
    let pod = world.pod(name, name, json!({})).await?;
    let budget = world.budget(name).await?;
    budget
        .wait_until("it counts the Pod", |budget| budget["status"]["currentHealthy"] == 1)
        .await?;
    Ok((pod, budget))
}

async fn drain(world: &World, node: &str, policy: &str, more: Value) -> Result<UpgradeJob> {
    world.job(node, &[node], &[("policy", policy)], more).await
}

fn blocked(name: &str) -> String {
    format!("the PodDisruptionBudget default/{name} does not let the Pod default/{name} go")
}

fn is_cordoned(node: &Value) -> bool {
    node["spec"]["unschedulable"] == true
}

async fn is_untouched(pod: &Object) -> Result<bool> {
    Ok(pod.get().await?["metadata"]["deletionTimestamp"].is_null())
}

async fn a_budget_holds_the_drain_until_it_is_lifted(world: &World) -> Result<()> {
    let (web, budget) = conditional(world, "web").await?;
    let free = pod(world, "free", "web", json!({})).await?;
    let node_uid = world.object("v1", "Node", "web").get().await?["metadata"]["uid"].take();
    let mirror = json!({
        "annotations": {"kubernetes.io/config.mirror": "1"},
        "ownerReferences": [{"apiVersion": "v1", "kind": "Node", "name": "web", "uid": node_uid, "controller": true}],
    });
    // The garbage collector leaves alone a Pod whose owner's kind it cannot look up.
    let daemon = json!({"ownerReferences": [{"apiVersion": "apps.example.com/v1", "kind": "DaemonSet", "name": "d", "uid": "d", "controller": true}]});
    let ours = json!({"namespace": "nodeward", "labels": {"app.kubernetes.io/name": "nodeward"}});
    let staying = [
        pod(world, "static", "web", mirror).await?,
        pod(world, "daemon", "web", daemon).await?,
        pod(world, "ours", "web", ours).await?,
    ];

    let job = drain(world, "web", "patient", json!({})).await?;
    job.says("web", &blocked("web")).await?;
    free.wait_until_gone().await?;
    assert!(is_cordoned(&world.claimed("web", "drain").await?) && is_untouched(&web).await?);
    assert!(world.runner.installs_on("web").is_empty());

    budget.delete().await?;
    job.succeeds().await?;
    let result = job.node("web").await?;
    assert_eq!((result.summary().as_str(), result.reason()), (UPGRADED, ""));
    assert!(!is_cordoned(&job.leaves("web", NEW).await?) && web.try_get().await?.is_none());
    for pod in staying {
        assert!(is_untouched(&pod).await?, "{pod}");
    }
    Ok(())
}

async fn a_budget_that_stays_fails_the_node(world: &World) -> Result<()> {
    let (pod, _) = conditional(world, "database").await?;
    let job = drain(world, "database", "brief", json!({})).await?;
    job.fails().await?;
    let causes = ["nothing was changed", "not done within 3s", &blocked("database")];
    job.node("database").await?.assert("Failure v1.33.4>v1.33.4 Check !BackUp", &causes);
    assert!(!is_cordoned(&job.leaves("database", OLD).await?) && is_untouched(&pod).await?);
    Ok(())
}

async fn a_deleted_job_lifts_its_cordon(world: &World) -> Result<()> {
    let (pod, _) = conditional(world, "queue").await?;
    let job = drain(world, "queue", "patient", json!({})).await?;
    job.says("queue", &blocked("queue")).await?;
    job.delete().await?;
    assert!(!is_cordoned(&job.leaves("queue", OLD).await?) && is_untouched(&pod).await?);
    Ok(())
}

async fn a_rollback_lifts_our_cordon_and_no_other(world: &World) -> Result<()> {
    world.runner.set_release("v1.34.1", Release::Crashing);
    for (node, cordoned) in [("open", false), ("closed", true)] {
        world.add(&[node]).await?;
        world
            .object("v1", "Node", node)
            .patch(&json!({"spec": {"unschedulable": cordoned}}))
            .await?;
        let job = drain(world, node, "patient", json!({"version": "v1.34.1"})).await?;
        job.fails().await?;
        job.node(node).await?.assert(ROLLED_BACK, &[]);
        assert_eq!(is_cordoned(&job.leaves(node, OLD).await?), cordoned);
    }
    Ok(())
}

async fn spared_stuck_and_returning_pods_do_not_hold_the_drain(world: &World) -> Result<()> {
    let rules = json!({"spare": {"matchLabels": {"app": "spared"}}, "skipTerminatingAfter": "1s"});
    world.define("RolloutPolicy", "lenient", json!({"soak": "0s", "drain": rules})).await?;
    world.add(&["mixed"]).await?;
    // It has no controller, and so would forbid the drain.
    let spared = pod(world, "spared", "mixed", json!({})).await?;
    let stuck =
        pod(world, "stuck", "mixed", json!({"finalizers": ["example.com/for-ever"]})).await?;
    stuck.delete_now().await?;
    // As if the kubelet could not kill it.
    stuck
        .wait_until("the kubelet is done with it", |pod| pod["status"]["phase"] == "Failed")
        .await?;
    stuck.patch_status(&json!({"status": {"phase": "Running"}})).await?;
    let labels = json!({"app": "pinned"});
    let spec = json!({"nodeName": "mixed", "containers": [{"name": "app", "image": "app"}]});
    let template = json!({"metadata": {"labels": labels}, "spec": spec});
    let owner = world
        .apply(&json!({
            "apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": {"name": "pinned"},
            "spec": {"selector": {"matchLabels": labels}, "template": template},
        }))
        .await?;
    owner.wait_until("it has its Pod", |owner| owner["status"]["replicas"] == 1).await?;

    let job = drain(world, "mixed", "lenient", json!({})).await?;
    job.succeeds().await?;
    let notes = ["left default/stuck, stuck terminating", "left default/pinned-", "put back"];
    job.node("mixed").await?.assert(UPGRADED, &notes);
    assert!(is_untouched(&spared).await?);
    let pinned = world.fleet.runs().into_iter().filter(|run| run.label("app") == Some("pinned"));
    assert_eq!(pinned.count(), 2, "it was evicted once");
    Ok(())
}

async fn a_pod_that_comes_while_the_cordon_is_lifted_is_evicted(world: &World) -> Result<()> {
    let (_, budget) = conditional(world, "lifted").await?;
    let first = pod(world, "returning", "lifted", json!({})).await?;
    let job = drain(world, "lifted", "patient", json!({})).await?;
    first.wait_until_gone().await?;
    let node = world.object("v1", "Node", "lifted");
    node.patch(&json!({"spec": {"unschedulable": null}})).await?;
    node.wait_until("it is cordoned again", is_cordoned).await?;
    // As if the scheduler had chosen the node in between.
    let spec = json!({"nodeName": "lifted", "containers": [{"name": "app", "image": "app"}]});
    let second =
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "returning"}, "spec": spec});
    let second = world.apply(&second).await?;
    budget.delete().await?;
    job.succeeds().await?;
    assert!(second.try_get().await?.is_none());
    Ok(())
}
