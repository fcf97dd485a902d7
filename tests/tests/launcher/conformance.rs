//! One process, upstream's CRDs and upstream's samples.

use anyhow::Result;
use nodeward_testkit::fleet::Runner;
use nodeward_testkit::{ControlPlane, Fleet, NodeSpec, documents, upstream_dir};
use nodeward_tests::Launcher;
use serde_json::{Value, json};

#[tokio::test]
async fn each_of_the_four_kinds_reaches_its_final_state() -> Result<()> {
    let Some(upstream) = upstream_dir() else {
        return Ok(());
    };
    let cluster = ControlPlane::start().await?;
    for crds in ["kubeedge/crds/head-16cd8548", "fluid/crds", "kuscia/crds"] {
        cluster.apply_path(upstream.join(crds)).await?;
    }
    nodeward_tests::apply_shared_crds(&cluster).await?;
    let fleet = Fleet::start(&cluster);
    Runner::install(&fleet);
    let labels = [
        ("node-role.kubernetes.io/agent", ""),
        ("kuscia.secretflow/namespace", "alice"),
        ("fluid.io/f-default-zookeeper", "true"),
    ];
    let node = NodeSpec::new("edgenode1").edge().version("v1.26.7-kubeedge-v1.15.1");
    fleet.add([labels.into_iter().fold(node, |node, (key, value)| node.label(key, value))]).await?;
    let _launcher = Launcher::start(&cluster, &["--fuse-status=own"]).await?;
    let node = cluster.object("v1", "Node", "edgenode1");

    for sample in ["sample-imageprepulljob.yaml", "sample-nodeupgradejob.yaml"] {
        let job =
            cluster.apply_path(upstream.join("kubeedge/manifests").join(sample)).await?.remove(0);
        job.wait_until("it has succeeded", |job| job["status"]["state"] == "Successful").await?;
    }
    assert_eq!(fleet.runs()[0].images(), ["busybox:latest"]);
    assert_eq!(
        node.get().await?["status"]["nodeInfo"]["kubeletVersion"],
        "v1.26.7-kubeedge-v1.16.0"
    );

    cluster.create_namespace("alice").await?;
    let template = std::fs::read_to_string(upstream.join("kuscia/manifests/domain.template.yaml"))?;
    let domain = cluster
        .apply(
            &documents(
                &template
                    .replace("{{.ROLE}}", "\"\"")
                    .replace("{{.DOMAIN_ID}}", "alice")
                    .replace("{{.CERT}}", "Y2VydA=="),
            )?[0],
        )
        .await?;
    let is_kept = |status: &Value| {
        status["nodeStatuses"][0]["status"] == "Ready"
            && status["deployTokenStatuses"][0]["state"] == "unused"
    };
    domain
        .wait_until("it lists its node and has a token", |domain| is_kept(&domain["status"]))
        .await?;

    let objects = cluster
        .apply_path(upstream.join("fluid/manifests/alluxio-dataset-and-runtime.yaml"))
        .await?;
    let runtime = objects
        .iter()
        .find(|object| object.kind() == "AlluxioRuntime")
        .expect("the sample has a runtime");
    let set = documents(include_str!("../../../examples/fuse.yaml"))?
        .remove(1)
        .to_string()
        .replace("catalog", runtime.name());
    let set = cluster.apply_yaml(&set).await?.remove(0);
    let counts = json!({"desiredNumberScheduled": 1, "currentNumberScheduled": 1, "numberReady": 1, "numberAvailable": 1});
    set.patch_status(&json!({"status": counts})).await?;
    runtime
        .wait_until("its fuse is ready", |runtime| {
            runtime["status"]["fusePhase"] == "Ready" && runtime["status"]["fuseNumberReady"] == 1
        })
        .await?;
    let label = format!("fluid.io/f-default-{}", runtime.name());
    assert_eq!(node.get().await?["metadata"]["labels"][&label], "true");
    for object in objects.iter().chain([&set]).rev() {
        object.delete().await?;
    }
    node.wait_until("the runtime's label is gone", |node| {
        node["metadata"]["labels"][&label].is_null()
    })
    .await
    .map(drop)
}
