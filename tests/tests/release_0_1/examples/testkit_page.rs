pub fn main() {
use nodeward_testkit::{ControlPlane, Fleet, NodeSpec};

async fn test() -> anyhow::Result<()> {
let cluster = ControlPlane::start().await?;
let fleet = Fleet::start(&cluster);
fleet.add([NodeSpec::new("edge-1").edge()]).await?;

let node = cluster.object("v1", "Node", "edge-1");
node.wait_until("it is Ready", |node| node["status"]["conditions"][0]["status"] == "True")
    .await?;
Ok(())
}
}
