//! What is refused before any node is touched.

use anyhow::Result;
use nodeward_testkit::NodeSpec;
use serde_json::json;

use crate::world::{NEW, PAYLOAD, World};

#[tokio::test]
async fn nothing_doubtful_reaches_a_node() -> Result<()> {
    let mut world =
        World::start(&["--payload-repositories=registry.example.com/agents,kubeedge"]).await?;
    world.add(&["plain"]).await?;
    unfit_nodes_are_refused(&world).await?;
    bad_specs_fail_their_job(&world).await?;
    assert!(world.fleet.runs().is_empty());

    a_downgrade_takes_an_annotation(&world).await?;
    world.restart_with("--require-digest").await?;
    each_node_pulls_its_own_digest(&world).await
}

async fn unfit_nodes_are_refused(world: &World) -> Result<()> {
    let node = |name: &str| NodeSpec::new(name).edge();
    let master = node("master").label("node-role.kubernetes.io/control-plane", "");
    world
        .fleet
        .add([
            master,
            node("windows").os("windows"),
            node("done").version(NEW),
            NodeSpec::new("cloud"),
        ])
        .await?;
    let job = world
        .job("unfit", &["master", "windows", "done", "cloud"], &[], json!({"failureTolerate": "1"}))
        .await?;
    job.succeeds().await?;
    job.node("master").await?.assert("Failure", &["control-plane"]);
    job.node("windows").await?.assert("Failure", &["only Linux"]);
    job.node("cloud").await?.assert("Failure", &["--eligible-nodes"]);
    job.node("done")
        .await?
        .assert("Successful v1.34.3>v1.34.3", &["already at v1.34.3; nothing was done"]);

    for (name, more, cause) in [
        ("ahead", json!({"version": "v1.99.0"}), "newer than the API server"),
        ("behind", json!({"version": "v1.26.0"}), "minor versions behind"),
        ("default", json!({"image": null}), "set image"),
    ] {
        let job = world.job(name, &["plain"], &[("allow-downgrade", "true")], more).await?;
        job.fails().await?;
        job.node("plain").await?.assert("Failure", &[cause]);
    }
    Ok(())
}

async fn bad_specs_fail_their_job(world: &World) -> Result<()> {
    let registry_api = json!({"registryAPI": {"host": "registry.example.com", "token": "s3cret"}});
    let cases = [
        (json!({"version": "v1.34.3; true"}), "is not of the form"),
        (json!({"version": "v1.34.3-$(true)"}), "is not of the form"),
        (json!({"image": format!("{PAYLOAD}`true`")}), "is not a repository"),
        (json!({"image": "example.org/kubelet"}), "--payload-repositories"),
        (json!({"imageDigestGatter": {}}), "imageDigestGatter is empty"),
        (json!({"imageDigestGatter": registry_api}), "registryAPI is not supported"),
        (json!({"checkItems": ["gpu"]}), "checkItems"),
    ];
    for (index, (more, cause)) in cases.into_iter().enumerate() {
        let job = world.job(&format!("bad-{index}"), &["plain"], &[], more).await?;
        let reason = job.fails().await?;
        assert!(reason.contains(cause), "{reason}");
        let written = job.get().await?;
        assert!(
            !json!([written["status"], written["metadata"]["annotations"]])
                .to_string()
                .contains("s3cret")
        );
    }
    assert!(!world.launcher.log().contains("s3cret"));
    Ok(())
}

async fn a_downgrade_takes_an_annotation(world: &World) -> Result<()> {
    world.fleet.add([NodeSpec::new("edge").edge().version("v1.28.6-kubeedge-v1.17.0")]).await?;
    let more = || json!({"version": "v1.16.3", "image": null});
    let job = world.job("down", &["edge"], &[], more()).await?;
    job.fails().await?;
    job.node("edge").await?.assert("Failure", &["is a downgrade", "nodeward.dev/allow-downgrade"]);

    let job =
        world.job("down-on-purpose", &["edge"], &[("allow-downgrade", "true")], more()).await?;
    job.succeeds().await?;
    job.node("edge").await?.assert("Successful v1.17.0>v1.16.3 Check BackUp Upgrade", &[]);
    job.leaves("edge", "v1.28.6-kubeedge-v1.16.3").await.map(drop)
}

async fn each_node_pulls_its_own_digest(world: &World) -> Result<()> {
    let nodes = ["amd64", "arm64", "arm"];
    world.fleet.add(nodes.map(|name| NodeSpec::new(name).edge().architecture(name))).await?;
    let reason = world.job("unpinned", &nodes, &[], json!({})).await?.fails().await?;
    assert!(reason.contains("--require-digest"), "{reason}");

    let digest = |digit: &str| format!("sha256:{}", digit.repeat(64));
    let unused = json!({"host": "registry.example.com", "token": "s3cret"});
    let digests = json!({"amd64": digest("a"), "arm64": digest("b"), "registryAPI": unused});
    let more = json!({"imageDigestGatter": digests, "failureTolerate": "0.5"});
    let job = world.job("pinned", &nodes, &[], more).await?;
    job.succeeds().await?;
    job.node("arm").await?.assert("Failure", &["no digest for the node's architecture"]);
    assert!(!job.get().await?["metadata"]["annotations"].to_string().contains("s3cret"));
    let runs = world.fleet.runs_of(job.uid());
    let pulls = runs.iter().map(|run| (run.node.as_str(), run.images().concat()));
    let mut pulls: Vec<_> = pulls.filter(|(_, image)| image.starts_with(PAYLOAD)).collect();
    pulls.dedup();
    assert_eq!(
        pulls,
        [
            ("amd64", format!("{PAYLOAD}@{}", digest("a"))),
            ("arm64", format!("{PAYLOAD}@{}", digest("b")))
        ]
    );
    Ok(())
}
