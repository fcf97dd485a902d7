//! Images of every sort arrive, none of them runs, and no password gets out.

use anyhow::{Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use nodeward_testkit::{Image, eventually, real::busybox};
use nodeward_tests::Installation;
use serde_json::json;

use crate::{
    account, flat_account, job, pull_secret, push_scratch, restrict, run_workload, values,
};

const NODES: [&str; 2] = ["node-1", "node-2"];
const WRONG_PASSWORD: &str = "stale-s3cret";
/// The path that one image's entrypoint asks the open registry for, which logs it.
const MARK: &str = "/the-entrypoint-ran";

#[tokio::test]
async fn images_arrive_and_none_of_their_code_runs() -> Result<()> {
    let mut values = values();
    values["logLevel"] = json!("debug");
    let cluster = Installation::start("pulls", 2, &values).await?;
    restrict(&cluster).await?;

    // A kubelet turns away a Pod that does not tolerate such a taint.
    let (node, taint) =
        (cluster.nodes()[1].object(), json!({"key": "dedicated", "effect": "NoExecute"}));
    node.patch(&json!({"spec": {"taints": [taint]}})).await?;
    let marking = one_job_pulls_public_and_private_images(&cluster).await?;
    node.patch(&json!({"spec": {"taints": null}})).await?;
    tokio::try_join!(
        a_bad_image_fails_alone_and_at_once(&cluster),
        kubeedges_flat_secret_works_and_a_wrong_password_is_named(&cluster),
    )?;
    the_kubelets_rate_limit_spends_no_retry(&cluster).await?;
    job::wait_until_tidy(&cluster).await?;
    no_password_got_out(&cluster).await?;
    a_workload_starts_with_the_registry_down(&cluster, &marking).await
}

/// Returns the image whose entrypoint leaves a mark.
async fn one_job_pulls_public_and_private_images(cluster: &Installation) -> Result<String> {
    let (open, [first, second]) = (cluster.registry(), cluster.private_registries());
    let script = format!("busybox wget http://{}{MARK}; busybox sleep 1000", open.host());
    let odd_images = [
        ("marking:1", busybox()?.entrypoint(&["/bin/busybox", "sh", "-c", &script])),
        ("named-user:1", Image::new().file("/a", "a", 0o644).user("app")),
        ("root:1", Image::new().file("/b", "b", 0o644).user("0")),
    ];
    let mut images = Vec::new();
    for (name, image) in odd_images {
        open.push(name, &image).await?;
        images.push(open.reference(name));
    }
    for registry in [open, first, second] {
        images.push(push_scratch(registry, &format!("scratch:{}", images.len())).await?);
    }
    let digest = open.push("pinned:1", &Image::new().file("/c", "c", 0o644)).await?;
    images.push(open.reference(&format!("pinned@{digest}")));

    let auths = json!({"auths": {first.host(): account(first), second.host(): account(second)}});
    let secret = pull_secret(cluster, "both", &auths).await?;
    let template = json!({"labelSelector": {}, "concurrency": 2, "images": images, "imageSecrets": secret, "checkItems": ["mem"]});
    let job = job::run(cluster, "all-sorts", template).await?;
    for node in cluster.nodes() {
        job.assert_succeeded(node.name());
        job.assert_pulled(node.name(), &images);
        let held = node.images().await?;
        assert!(images.iter().all(|image| held.contains(image)), "{held:#?}");
    }
    Ok(images.swap_remove(0))
}

async fn a_bad_image_fails_alone_and_at_once(cluster: &Installation) -> Result<()> {
    let registry = cluster.registry();
    let good =
        [push_scratch(registry, "before:1").await?, push_scratch(registry, "after:1").await?];
    let (missing, foreign) = (registry.reference("missing:1"), registry.reference("foreign:1"));
    let elsewhere =
        ["riscv64", "s390x"].map(|name| Image::new().file("/d", "d", 0o644).architecture(name));
    let layout = tempfile::tempdir()?;
    Image::write_layout(&elsewhere, layout.path())?;
    registry.push_layout("foreign:1", layout.path()).await?;

    let images = [&good[0], &missing, &foreign, &good[1]];
    // One node may wait for another job's pull, and must not find this job halted.
    let template = json!({"nodeNames": NODES, "concurrency": 2, "images": images, "retryTimes": 1, "failureTolerate": "1"});
    let job = job::run(cluster, "some-bad", template).await?;
    for node in NODES {
        job.assert_pulled(node, &good);
        job.assert_not_pulled(node, &missing, "missing:1: not found");
        job.assert_not_pulled(node, &foreign, "no match for platform");
        job.assert_failed(node, "Failure", "missing:1");
    }
    Ok(())
}

async fn kubeedges_flat_secret_works_and_a_wrong_password_is_named(
    cluster: &Installation,
) -> Result<()> {
    let registry = &cluster.private_registries()[1];
    let image = push_scratch(registry, "flat:1").await?;
    let mut wrong = flat_account(registry);
    wrong["password"] = json!(WRONG_PASSWORD);
    let run = async |name, content| {
        let secret = pull_secret(cluster, name, &content).await?;
        job::run(
            cluster,
            name,
            json!({"nodeNames": ["node-2"], "images": [image], "imageSecrets": secret}),
        )
        .await
    };
    run("wrong", wrong).await?.assert_not_pulled("node-2", &image, "401 Unauthorized");
    run("flat", flat_account(registry)).await?.assert_succeeded("node-2");
    Ok(())
}

/// A kubelet fails the pulls that come quicker than its limit.
async fn the_kubelets_rate_limit_spends_no_retry(cluster: &Installation) -> Result<()> {
    let node = &cluster.nodes()[1];
    node.configure_kubelet(&json!({"registryPullQPS": 1, "registryBurst": 2})).await?;
    let mut images = Vec::new();
    for number in 0..6 {
        images.push(push_scratch(cluster.registry(), &format!("many:{number}")).await?);
    }
    let job = job::run(
        cluster,
        "many",
        json!({"nodeNames": [node.name()], "images": images, "retryTimes": 0}),
    )
    .await?;
    job.assert_pulled(node.name(), &images);
    assert!(node.journal().contains("pull QPS exceeded"));
    Ok(())
}

async fn no_password_got_out(cluster: &Installation) -> Result<()> {
    let log = cluster.controller_log().await?;
    assert!(log.contains("all-sorts") && log.contains("DEBUG"), "{log}");
    let events = cluster.list("v1", "Event", "").await?;
    let jobs = cluster.list("operations.kubeedge.io/v1alpha2", "ImagePrePullJob", "").await?;
    let seen = json!([log, events, jobs]).to_string();

    let accounts =
        cluster.private_registries().iter().filter_map(|registry| registry.credentials());
    let mut secrets = Vec::new();
    for (user, password) in accounts.chain([("second", WRONG_PASSWORD)]) {
        secrets.extend([password.into(), BASE64_STANDARD.encode(format!("{user}:{password}"))]);
    }
    for secret in cluster.list("v1", "Secret", "").await? {
        secrets.extend(secret["data"][".dockerconfigjson"].as_str().map(Into::into));
    }
    for secret in secrets {
        assert!(!seen.contains(&secret), "{secret} got out");
    }
    Ok(())
}

async fn a_workload_starts_with_the_registry_down(
    cluster: &Installation,
    image: &str,
) -> Result<()> {
    let registry = cluster.registry();
    assert!(!registry.log().contains(MARK));
    registry.stop();
    for node in NODES {
        run_workload(cluster, node, node, image).await?;
    }

    // The mark does show when the entrypoint runs.
    registry.restart().await?;
    run_workload(cluster, "node-2", "marks", image).await?;
    eventually("the entrypoint leaves its mark", async || {
        ensure!(registry.log().contains(MARK), registry.log());
        Ok(())
    })
    .await
}
