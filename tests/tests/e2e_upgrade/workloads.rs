//! A release whose agent is well, and whose node's workload is not.

use std::fs;

use anyhow::Result;
use nodeward_testkit::Tool;
use nodeward_testkit::real::busybox;
use nodeward_tests::UpgradeJob;
use serde_json::json;

use crate::site::Site;
use crate::{NEW, OLD, UNDRAINED, host, payload};

const SCHEMA: &str = "/opt/till/schema";

/// The new agent migrates a file that the till cannot do without, and then runs a real kubelet.
#[tokio::test]
async fn a_release_that_breaks_a_workload_stops_at_the_canary() -> Result<()> {
    let site = Site::start("upgrade-workloads", 2).await?;
    let [canary, other] = [0, 1].map(|index| &site.nodes()[index]);
    fs::copy(Tool::Kubelet.path().await?, canary.path("/opt/kubelet")?)?;
    canary.run(&["mkdir", "/opt/till"]).await?;
    fs::write(canary.path(SCHEMA)?, "old")?;
    site.registry().push("till:1", &busybox()?).await?;
    let script =
        format!("while /bin/busybox grep -q old {SCHEMA}; do /bin/busybox sleep 1; done; exit 1");
    let labels = json!({"app": "till"});
    site.apply(&json!({
        "apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": {"name": "till"},
        "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": {
            "nodeName": canary.name(),
            "volumes": [{"name": "data", "hostPath": {"path": "/opt/till"}}],
            "containers": [{
                "name": "till", "image": site.registry().reference("till:1"), "command": ["/bin/busybox", "sh", "-c", script],
                "volumeMounts": [{"name": "data", "mountPath": "/opt/till"}],
            }],
        }}},
    }))
    .await?
    .wait_until("its Pod is Ready", |set| set["status"]["readyReplicas"] == 1)
    .await?;

    let agent =
        payload::stand_in(json!({"write": [[SCHEMA, "new"]], "delegate": ["/opt/kubelet"]}))?;
    let image = payload::push(site.registry(), "migrating", agent).await?;
    let spec = json!({"version": NEW, "image": image, "labelSelector": {}, "concurrency": 2, "failureTolerate": "0.9"});
    let job = UpgradeJob::create(&site, "migrating", &[UNDRAINED], spec).await?;
    let reason = job.fails().await?;
    let words =
        format!("the workloads gate failed on {}: the ReplicaSet default/till", canary.name());
    assert!(reason.contains(&words), "{reason}");
    host::is_left_at(&job, canary, NEW).await?;
    job.node(other.name()).await?.assert("Pending", &[]);
    host::is_left_at(&job, other, OLD).await.map(drop)
}
