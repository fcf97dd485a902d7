//! The built-in `edgecore` profile, against a stand-in that is laid out as KubeEdge's agent is.
//! The stand-in answers edgecore's health port, and has a real kubelet do its work.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};

use anyhow::Result;
use nodeward_testkit::Image;
use nodeward_testkit::real::RealNode;
use nodeward_tests::UpgradeJob;
use serde_json::{Value, json};

use crate::host::{self, Workload};
use crate::payload;
use crate::site::Site;

const DATABASE: &str = "/var/lib/kubeedge/edgecore.db";
const WRITE_AHEAD_LOG: &str = "/var/lib/kubeedge/edgecore.db-wal";
const CONFIG: &str = "/etc/kubeedge/config/edgecore.yaml";
const KEADM: &str = "/usr/local/bin/keadm";
/// Not where keadm puts it.
const AGENT: &str = "/usr/bin/edgecore";
/// Without `KillMode=process`, so that stopping it ends all that it has started.
const UNIT: &str = "[Service]
ExecStart=/usr/bin/edgecore --kubeconfig=/etc/kubernetes/kubelet.conf $KUBELET_KUBEADM_ARGS
EnvironmentFile=/var/lib/kubelet/kubeadm-flags.env
Restart=always
RestartSec=10
";

#[tokio::test]
async fn a_stand_in_for_edgecore_is_rolled_back_and_upgraded() -> Result<()> {
    let site = Site::start("upgrade-edgecore", 1).await?;
    let node = &site.nodes()[0];
    install(node).await?;
    let workload = Workload::start(&site, node).await?;
    let read = |path| anyhow::Ok(fs::read_to_string(node.path(path)?)?);

    let migration = [DATABASE, WRITE_AHEAD_LOG, CONFIG].map(|path| [path, "migrated"]);
    let job = upgrade(&site, "v1.21.0", json!({"write": migration, "exitAfterSeconds": 0})).await?;
    job.fails().await?;
    let rolled_back = "Failure v1.20.0>v1.20.0 Check BackUp !Upgrade RollBack";
    job.node(node.name()).await?.assert(
        rolled_back,
        &[
            "its data was restored",
            "the log of edgecore.service ends:\nError: the stand-in gives up",
        ],
    );
    host::is_left_at(&job, node, &reporting("v1.20.0")).await?;
    assert_eq!([read(DATABASE)?, read(CONFIG)?, read(KEADM)?], ["old"; 3]);
    assert!(!node.path(WRITE_AHEAD_LOG)?.exists());

    let job = upgrade(&site, "v1.21.1", working("v1.21.1")).await?;
    job.succeeds().await?;
    job.node(node.name()).await?.assert("Successful v1.20.0>v1.21.1 Check BackUp Upgrade", &[]);
    host::is_left_at(&job, node, &reporting("v1.21.1")).await?;
    assert_eq!(read(KEADM)?, "v1.21.1");
    let agent = node.path(AGENT)?.metadata()?;
    assert_eq!((agent.mode() & 0o777, agent.gid()), (0o750, 7));
    assert!(!node.path("/usr/local/bin/edgecore")?.exists());
    workload.assert_undisturbed().await
}

fn reporting(version: &str) -> String {
    format!("{}-kubeedge-{version}", crate::OLD)
}

fn working(version: &str) -> Value {
    let version = format!("--version={}", reporting(version));
    json!({
        "healthPort": 10350,
        "reject": [[DATABASE, "migrated"]],
        "delegate": ["/usr/bin/kubelet", "--config=/var/lib/kubelet/config.yaml", version],
    })
}

async fn install(node: &RealNode) -> Result<()> {
    node.run(&["mkdir", "-p", "/var/lib/kubeedge", "/etc/kubeedge/config"]).await?;
    for path in [DATABASE, CONFIG, KEADM] {
        fs::write(node.path(path)?, "old")?;
    }
    let agent = node.path(AGENT)?;
    fs::write(&agent, payload::stand_in(working("v1.20.0"))?)?;
    chown(&agent, None, Some(7))?;
    fs::set_permissions(&agent, fs::Permissions::from_mode(0o750))?;
    fs::write(node.path("/etc/systemd/system/edgecore.service")?, UNIT)?;
    node.run(&["systemctl", "stop", "kubelet"]).await?;
    node.run(&["systemctl", "start", "edgecore"]).await?;
    let is_edgecore =
        |node: &Value| node["status"]["nodeInfo"]["kubeletVersion"] == reporting("v1.20.0");
    node.object().wait_until("it reports edgecore", is_edgecore).await.map(drop)
}

async fn upgrade(site: &Site, version: &str, orders: Value) -> Result<UpgradeJob> {
    let image = Image::new()
        .file("/usr/local/bin/edgecore", payload::stand_in(orders)?, 0o755)
        .file(KEADM, version, 0o755);
    site.registry().push(&format!("installation-package:{version}"), &image).await?;
    let image = site.registry().reference("installation-package");
    UpgradeJob::create(
        site,
        version,
        &[],
        json!({"version": version, "image": image, "labelSelector": {}}),
    )
    .await
}
