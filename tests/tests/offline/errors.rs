//! Errors that pass are waited out, and a login that is renewed reaches the later nodes.

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use nodeward_testkit::Behavior::{Healthy, Offline};
use nodeward_testkit::{Pull, free_port};
use nodeward_tests::Launcher;
use serde_json::{Value, json};

use crate::world::{NEW, World, has_pods};
use nodeward_tests::cases;

#[tokio::test]
async fn passing_errors_are_waited_out() -> Result<()> {
    let world = World::start(&["--secret-namespaces=default"]).await?;
    cases!(&world;
        a_registry_that_limits_its_rate,
        a_payload_that_is_unavailable,
        but_an_image_that_is_not_found_fails_at_once,
        a_renewed_login_reaches_later_nodes,
    );
    let metadata = json!({"name": "none", "namespace": Launcher::NAMESPACE});
    let quota = json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata, "spec": {"hard": {"pods": "0"}}});
    spends_no_time(&world, "quota", &quota, "exceeded quota").await?;
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]});
    let webhook = json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration", "metadata": {"name": "down"},
        "webhooks": [{
            "name": "down.example.org", "rules": [rule], "sideEffects": "None", "admissionReviewVersions": ["v1"],
            "clientConfig": {"url": format!("https://127.0.0.1:{}", free_port()?)},
        }],
    });
    spends_no_time(&world, "webhook", &webhook, "failed calling webhook").await
}

async fn a_registry_that_limits_its_rate(world: &World) -> Result<()> {
    world.add("busy", "a1").await?;
    world.fleet.set_pull("busy:1", Pull::FailsAtFirst(3, "429 Too Many Requests".into()));
    // The waits add up to 14 s.
    let job =
        world.prepull("busy", json!({}), json!({"timeoutSeconds": 10, "retryTimes": 0})).await?;
    job.says("busy-a1", "trying busy:1 again: 429").await?;
    job.succeeds().await.map(drop)
}

async fn a_payload_that_is_unavailable(world: &World) -> Result<()> {
    world.add("away", "a1").await?;
    let error = Pull::FailsAtFirst(3, "503 Service Unavailable".into());
    world.fleet.set_pull(&format!("r.example/away:{NEW}"), error);
    let more = json!({"image": "r.example/away", "timeoutSeconds": 10});
    let job = world.upgrade("away", json!({"soak": "0s"}), more).await?;
    job.says("away-a1", "503 Service Unavailable").await?;
    job.succeeds().await.map(drop)
}

async fn but_an_image_that_is_not_found_fails_at_once(world: &World) -> Result<()> {
    world.add("absent", "a1").await?;
    world.fleet.set_pull("absent:1", Pull::NotFound);
    let job = world.prepull("absent", json!({}), json!({})).await?;
    job.fails().await?;
    assert_eq!(world.runs(&job), "a1");
    Ok(())
}

async fn a_renewed_login_reaches_later_nodes(world: &World) -> Result<()> {
    let renew = async |password: &str| {
        let config = json!({"auths": {"r.example": {"username": "till", "password": password}}});
        let secret = json!({
            "apiVersion": "v1", "kind": "Secret", "metadata": {"name": "registry"},
            "type": "kubernetes.io/dockerconfigjson", "stringData": {".dockerconfigjson": config.to_string()},
        });
        world.apply(&secret).await
    };
    renew("first-password").await?;
    world.add("login", "a1 b1").await?;
    world.set("login", "b1", Offline).await?;
    let more = json!({"images": ["r.example/till:1"], "imageSecrets": "default/registry"});
    let job = world
        .prepull("login", json!({"waitForOffline": "1h", "waves": [1], "soak": "3s"}), more)
        .await?;
    job.tells("waiting for 1 offline node").await?;
    has_pods(&job, 0).await?;

    renew("second-password").await?;
    world.set("login", "b1", nodeward_testkit::Behavior::Silent).await?;
    has_pods(&job, 1).await?;
    let copy = world
        .object("v1", "Secret", &format!("{}/prepull-{}", Launcher::NAMESPACE, job.uid()))
        .get()
        .await?;
    let config = BASE64_STANDARD
        .decode(copy["data"][".dockerconfigjson"].as_str().context("it is empty")?)?;
    let config = String::from_utf8(config)?;
    assert!(
        config.contains("second-password")
            || config.contains(&BASE64_STANDARD.encode("till:second-password"))
    );
    world.set("login", "b1", Healthy).await?;
    job.succeeds().await.map(drop)
}

/// `obstacle` refuses every Pod for longer than the job's timeout.
async fn spends_no_time(world: &World, group: &str, obstacle: &Value, cause: &str) -> Result<()> {
    world.add(group, "a1").await?;
    let obstacle = world.apply(obstacle).await?;
    if group == "quota" {
        obstacle
            .patch_status(&json!({"status": {"hard": {"pods": "0"}, "used": {"pods": "0"}}}))
            .await?;
    }
    let probe = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "probe", "namespace": Launcher::NAMESPACE}, "spec": {"containers": [{"name": "a", "image": "a"}]}});
    nodeward_testkit::eventually("Pods are refused", async || match world.apply(&probe).await {
        Ok(pod) => pod.delete_now().await.and(Err(anyhow::anyhow!("one was made"))),
        Err(_) => Ok(()),
    })
    .await?;
    let job = world.prepull(group, json!({}), json!({"timeoutSeconds": 1})).await?;
    job.says(&format!("{group}-a1"), cause).await?;
    // A job that makes no Pod measures three seconds by the controller's clock.
    let idle = format!("{group}-idle");
    world.add(&idle, "a1").await?;
    world.set(&idle, "a1", Offline).await?;
    world.prepull(&idle, json!({"waitForOffline": "3s"}), json!({})).await?.fails().await?;
    job.patch(&json!({"spec": {"imagePrePullTemplate": {"timeoutSeconds": 300}}})).await?;
    obstacle.delete().await?;
    job.succeeds().await.map(drop)
}
