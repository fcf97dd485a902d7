//! `imageSecrets`.

use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use nodeward_testkit::Behavior::{FailingPulls, Healthy, Silent};
use nodeward_testkit::{Pull, eventually};
use serde_json::{Value, json};

use crate::world::{KIND, NEWER, World, assert_has, text};

const PASSWORD: &str = "correct-horse";

pub(crate) async fn store(world: &World, path: &str, key: &str, content: &Value) -> Result<()> {
    let (namespace, name) = path.split_once('/').unwrap_or_default();
    world.create_namespace(namespace).await?;
    let metadata = json!({"namespace": namespace, "name": name});
    world.apply(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {key: content.to_string()}})).await.map(drop)
}

pub(crate) async fn name_registry(world: &World, path: &str, registry: &str) -> Result<()> {
    let annotation = json!({"metadata": {"annotations": {"nodeward.dev/registry": registry}}});
    world.object("v1", "Secret", path).patch(&annotation).await.map(drop)
}

fn config_in(secret: &Value) -> Result<Value> {
    Ok(serde_json::from_slice(
        &BASE64_STANDARD.decode(text(&secret["data"][".dockerconfigjson"]))?,
    )?)
}

/// All that an operator, or whoever reads their logs, is shown.
async fn shown(world: &World) -> Result<String> {
    let (events, jobs) = (world.list("v1", "Event", "").await?, world.list(NEWER, KIND, "").await?);
    let pods = world.fleet.runs().into_iter().map(|run| json!(run.pod.metadata));
    Ok(json!([world.launcher.log(), events, jobs, pods.collect::<Value>()]).to_string())
}

#[tokio::test]
async fn our_own_login_serves_our_image_alone_and_no_error_quotes_one() -> Result<()> {
    let world = World::start(&[
        "--secret-namespaces=shop",
        "--runner-image=a.example/tools/nodeward:1",
        "--runner-pull-secrets=ours",
    ])
    .await?;
    let login = json!({"username": "u", "password": PASSWORD});
    let auths = json!({"auths": {"a.example": login, "b.example": login}});
    store(&world, "nodeward/ours", ".dockerconfigjson", &auths).await?;
    store(&world, "shop/theirs", ".dockerconfigjson", &auths).await?;

    world.add("own", &[Silent]).await?;
    let job = world.job("own", json!({"images": ["a.example/payroll:1"]})).await?;
    let pod = job.until_it_owns("Pod", 1).await?.remove(0);
    let copy = job.until_it_owns("Secret", 1).await?.remove(0);
    assert_eq!(pod["spec"]["imagePullSecrets"], json!([{"name": copy["metadata"]["name"]}]));
    assert_eq!(config_in(&copy)?, json!({"auths": {"a.example/tools/nodeward": login}}));

    let rotated = json!({"username": "u", "password": "next"});
    store(&world, "nodeward/ours", ".dockerconfigjson", &json!({"auths": {"a.example": rotated}}))
        .await?;
    let fields = json!({"nodeNames": ["own-0"], "images": ["a.example/tools/nodeward-private:1"]});
    world.job("alike", fields).await?.says("taskPods.imagePullSecrets").await?;
    eventually("the copy has the new login", async || {
        let copy = config_in(&job.until_it_owns("Secret", 1).await?[0])?;
        ensure!(copy == json!({"auths": {"a.example/tools/nodeward": rotated}}), "{copy}");
        Ok(())
    })
    .await?;
    world.fleet.set("own-0", Healthy).await?;
    job.completes().await?;
    assert!(job.owned("Secret").await?.is_empty());

    let error = format!(
        "the login u/{PASSWORD} was refused by https://proxy:s3cret@p.example/blob?Signature=s3cret"
    );
    world.add("quoting", &[FailingPulls(error)]).await?;
    let fields =
        json!({"images": ["b.example/app:1"], "imageSecrets": "shop/theirs", "retryTimes": 1});
    let status = world.job("quoting", fields).await?.fails().await?;
    assert_has(
        &status.node("quoting-0")["reason"],
        "u/*** was refused by https://***@p.example/blob?***",
    );
    let shown = shown(&world).await?;
    assert!(!shown.contains(PASSWORD) && !shown.contains("s3cret"), "{shown}");
    Ok(())
}

#[tokio::test]
async fn a_credential_is_copied_for_the_life_of_its_job_and_shown_nowhere() -> Result<()> {
    let mut world = World::start(&["--secret-namespaces=shop, default"]).await?;
    world.add("private", &[Silent, Healthy]).await?;
    world.fleet.set_pull("a.example/app:1", Pull::NeedsSecret);
    let login = json!({"username": "u", "password": PASSWORD});
    let auths = json!({"auths": {"a.example": login, "b.example": {"auth": "eDp5"}}});
    store(&world, "shop/both", ".dockerconfigjson", &auths).await?;
    store(&world, "shop/flat", ".dockerconfigjson", &login).await?;
    store(&world, "shop/token", "token", &login).await?;
    store(&world, "shop/garbled", ".dockerconfigjson", &json!({"auths": PASSWORD})).await?;
    store(&world, "vault/both", ".dockerconfigjson", &auths).await?;
    let using = |secret: &str| json!({"nodeNames": ["private-0", "private-1"], "images": ["a.example/app:1"], "imageSecrets": secret});

    let unnamed = json!({"nodeNames": ["private-1"], "images": ["busybox", "a.example/app:1"], "imageSecrets": "shop/flat"});
    let job = world.job("unnamed", unnamed).await?;
    job.fails()
        .await?
        .assert_says("`kubectl annotate secret -n shop flat nodeward.dev/registry=a.example`");
    assert!(job.owned("Secret").await?.is_empty() && job.runs().is_empty());
    name_registry(&world, "shop/flat", "a.example").await?;

    for (name, progress) in [("flat", "1 running"), ("both", "another job's pull on private-0")] {
        let expected = json!({"auths": {"a.example": login}});
        let job = world.job(name, using(&format!("shop/{name}"))).await?;
        let copy = job.until_it_owns("Secret", 1).await?.remove(0);
        assert_eq!(
            (text(&copy["metadata"]["namespace"]), text(&copy["type"])),
            ("nodeward", "kubernetes.io/dockerconfigjson")
        );
        assert_eq!(config_in(&copy)?, expected);
        job.says(progress).await?;
    }
    let flat = world.track(world.object(NEWER, KIND, "flat")).await?;
    flat.delete().await?;
    flat.until_it_owns("Secret", 0).await?;

    let refusals = [
        ("shop/none", "does not exist"),
        ("shop/token", "no registry credential"),
        ("shop/garbled", "Docker configuration"),
        ("vault/both", "--secret-namespaces"),
    ];
    for (number, (secret, cause)) in refusals.into_iter().enumerate() {
        let job = world.job(&format!("refused-{number}"), using(secret)).await?;
        job.fails().await?.assert_says(cause);
        assert!(job.owned("Secret").await?.is_empty() && job.owned("Pod").await?.is_empty());
    }

    let log = world.launcher.log();
    world.restart(async |world| world.object("v1", "Secret", "shop/both").delete().await).await?;
    world.fleet.set("private-0", Healthy).await?;
    let both = world.track(world.object(NEWER, KIND, "both")).await?;
    both.completes().await?;
    assert!(both.owned("Secret").await?.is_empty());

    let shown = log + &shown(&world).await?;
    assert!(shown.contains("shop/garbled") && !shown.contains(PASSWORD));
    Ok(())
}
