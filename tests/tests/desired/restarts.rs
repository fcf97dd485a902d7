//! A controller that is killed, a record that is lost, and a cluster without KubeEdge's CRDs.

use std::time::Duration;

use anyhow::Result;
use nodeward_testkit::fleet::Runner;
use nodeward_testkit::{ControlPlane, Fleet};
use nodeward_tests::{DesiredState, Launcher, UpgradeJob, repository};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::json;

use crate::world::{NEW, OURS, PAYLOAD, node};

#[tokio::test]
async fn each_node_is_changed_once_however_often_the_controller_dies() -> Result<()> {
    let cluster = ControlPlane::start().await?;
    UpgradeJob::define_no_canary(&cluster).await?;
    for name in ["hostreleases", "imagesets"] {
        cluster.apply_path(repository(&format!("charts/nodeward/files/crds/{name}.yaml"))).await?;
    }
    let fleet = Fleet::start(&cluster);
    let runner = Runner::install(&fleet);
    let names = ["a1", "b1", "c1", "d1", "e1", "f1"];
    fleet.add(names.map(|name| node("all", name))).await?;
    let start = async || {
        Launcher::start(&cluster, &["--controllers=prepull,upgrade", "--leader-elect=false"]).await
    };

    let spec =
        json!({"labelSelector": {}, "version": NEW, "image": PAYLOAD, "policy": "no-canary"});
    let release = DesiredState::create(&cluster, "HostRelease", "all", spec).await?;
    let set = DesiredState::create(
        &cluster,
        "ImageSet",
        "all",
        json!({"labelSelector": {}, "images": ["app:1"], "concurrency": 1}),
    )
    .await?;
    let mut random = StdRng::seed_from_u64(1);
    for _ in 0..12 {
        let mut launcher = start().await?;
        // The moment of the kill is the test's input.
        tokio::time::sleep(Duration::from_millis(random.random_range(0..700))).await;
        launcher.kill();
    }
    let mut launcher = start().await?;
    for desired in [&release, &set] {
        assert_eq!(desired.is("Ready", "6 of 6").await?["revision"]["number"], 1);
    }
    for name in names {
        assert_eq!(runner.installs_on(&format!("all-{name}")), [NEW]);
    }

    launcher.kill();
    let (before, pods) = (release.get().await?["status"].take(), fleet.run_count());
    set.edit(json!({"images": ["app:1", "app:2"]})).await?;
    set.edit(json!({"images": ["app:1"], "minCurrent": 5})).await?;
    let _launcher = start().await?;
    assert_eq!(set.is("Ready", "6 of 6").await?["revision"]["number"], 1);
    assert_eq!((release.get().await?["status"].take(), fleet.run_count()), (before.clone(), pods));

    let record = before["revision"]["record"]["name"].as_str().unwrap_or_default();
    cluster.object(OURS, "NodeRollout", record).delete().await?;
    release
        .is("Stalled", "does not exist: put it back as it was, or run `kubectl nodeward retry all`")
        .await?;
    release.patch(&json!({"metadata": {"annotations": {"nodeward.dev/retry": "1"}}})).await?;
    release.is("Ready", "6 of 6").await?;
    assert_eq!(runner.installs().len(), names.len());
    Ok(())
}
