//! The demo's release and set: they converge, take an edit, and go back.

use anyhow::{Result, ensure};
use nodeward_testkit::{Cluster, Fleet, Object};
use serde_json::{Value, json};

use super::fleet::{self, OFFLINE};
use super::json::API;

pub(super) async fn tell(cluster: &Cluster, fleet: &Fleet) -> Result<()> {
    let release = cluster.object(API, "HostRelease", "south");
    println!("\nupgrade: HostRelease south names v1.21.1");
    until_ready(&release, "8/8").await?;
    println!("  The node south-9 joins.");
    fleet.add([fleet::node("south", 9)]).await?;
    until_ready(&release, "9/9").await?;
    for (change, version) in [("An edit", "v1.21.2"), ("A revert", "v1.21.1")] {
        println!("  {change} names {version}.");
        let pods = fleet.run_count();
        release.patch(&json!({"spec": {"version": version}})).await?;
        until_ready(&release, "9/9").await?;
        let runs = fleet.runs().split_off(pods);
        let has_pulled =
            runs.iter().any(|run| run.images().concat().contains("installation-package:v1.21"));
        ensure!(has_pulled == (change == "An edit"), "only the edit should need a payload");
    }
    println!("  Each node took that version from its own backup.");

    let set = cluster.object(API, "ImageSet", "shop");
    println!("\nprepull: ImageSet shop needs 95% of its nodes, and {OFFLINE} is offline");
    until_ready(&set, &format!("{}/{}", fleet::SIZE, fleet::SIZE + 1)).await
}

async fn until_ready(object: &Object, progress: &str) -> Result<()> {
    let is_ready = |it: &Value| {
        let status = &it["status"];
        status["observedGeneration"] == it["metadata"]["generation"]
            && status["conditions"][0]["status"] == "True"
            && status["progress"] == progress
    };
    let status = object.wait_until("it is Ready", is_ready).await?["status"].take();
    let message = status["conditions"][0]["message"].as_str().unwrap_or_default();
    println!("  Revision {} is Ready: {message}", status["revision"]["number"]);
    Ok(())
}
