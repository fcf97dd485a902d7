//! cloudcore beside the control plane, and edgecore in the place of a node's kubelet.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use nodeward_testkit::Process;
use nodeward_testkit::real::{RealCluster, RealNode};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::site::{Site, setting};

pub(super) const CONFIG: &str = "/etc/kubeedge/config/edgecore.yaml";
const HUB: &str = RealCluster::HUB_ADDRESS;
const UNIT: &str = "[Service]\nExecStart=/usr/local/bin/edgecore\nRestart=always\nRestartSec=10\n";

pub(super) struct KubeEdge {
    /// The older, which is installed, and the newer.
    pub edgecores: [Edgecore; 2],
    _cloudcore: Process,
    _folder: TempDir,
}

#[derive(Debug)]
pub(super) struct Edgecore {
    pub version: String,
    pub path: PathBuf,
}

impl Edgecore {
    /// Waits until the Node reports it, and gives the Node's whole version.
    pub(super) async fn is_reported_by(&self, node: &RealNode) -> Result<String> {
        let reported = |node: &Value| {
            node["status"]["nodeInfo"]["kubeletVersion"].as_str().unwrap_or_default().to_owned()
        };
        let suffix = format!("-kubeedge-{}", self.version);
        let does = |node: &Value| reported(node).ends_with(&suffix);
        Ok(reported(&node.object().wait_until(&format!("it reports {suffix}"), does).await?))
    }
}

impl KubeEdge {
    pub(super) async fn install(site: &Site, node: &RealNode) -> Result<Self> {
        let given = PathBuf::from(setting("KUBEEDGE")?);
        let edgecores = edgecores(&given)?;
        site.apply_path(given.join("crds")).await?;
        // cloudcore finds its own address by the default route. This one leads no further than the node.
        let route = ["route", "add", "default", "via", "10.10.1.2"].map(Into::into);
        ensure!(site.spawn(Path::new("ip"), &route, "route")?.wait().await?.success(), "no route");
        let folder = tempfile::tempdir()?;
        let config = folder.path().join("cloudcore.yaml");
        fs::write(&config, cloudcore_config(folder.path()).to_string())?;
        let args = [format!("--config={}", config.display())];
        let cloudcore = site.spawn(&given.join("cloudcore"), &args, "cloudcore")?;
        let secret = site.object("v1", "Secret", "kubeedge/tokensecret");
        let secret = secret.wait_until("cloudcore has made it", |_| true).await?;
        let token =
            BASE64_STANDARD.decode(secret["data"]["tokendata"].as_str().context("no token")?)?;

        node.run(&["systemctl", "stop", "kubelet"]).await?;
        node.object().delete().await?;
        node.run(&["mkdir", "-p", "/etc/kubeedge/config"]).await?;
        let kubelet =
            serde_json::from_slice(&fs::read(node.path("/var/lib/kubelet/config.yaml")?)?)?;
        let config = edgecore_config(site, node, &String::from_utf8(token)?, &kubelet);
        fs::write(node.path(CONFIG)?, config.to_string())?;
        fs::copy(&edgecores[0].path, node.path("/usr/local/bin/edgecore")?)?;
        fs::write(node.path("/etc/systemd/system/edgecore.service")?, UNIT)?;
        node.run(&["systemctl", "start", "edgecore"]).await?;
        edgecores[0].is_reported_by(node).await?;
        node.wait_until_ready().await?;
        Ok(Self { edgecores, _cloudcore: cloudcore, _folder: folder })
    }
}

fn edgecores(folder: &Path) -> Result<[Edgecore; 2]> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if let Some(version) = entry.file_name().to_string_lossy().strip_prefix("edgecore-") {
            found.push(Edgecore { version: version.into(), path: entry.path() });
        }
    }
    found.sort_by_key(|edgecore| {
        semver::Version::parse(edgecore.version.trim_start_matches('v')).ok()
    });
    found.try_into().map_err(|found| {
        anyhow!(
            "{} must hold two files named as in edgecore-v1.23.1, and holds {found:?}",
            folder.display()
        )
    })
}

/// Its defaults would write under `/etc` and `/var`. It takes only an absolute path for the kubeconfig.
fn cloudcore_config(folder: &Path) -> Value {
    json!({
        "apiVersion": "cloudcore.config.kubeedge.io/v1alpha1",
        "kind": "CloudCore",
        "kubeAPIConfig": {"kubeConfig": "/proc/self/cwd/hub.kubeconfig"},
        "modules": {
            "cloudHub": {
                "advertiseAddress": [HUB],
                "tlsCAFile": folder.join("ca.crt"),
                "tlsCAKeyFile": folder.join("ca.key"),
                "tlsCertFile": folder.join("server.crt"),
                "tlsPrivateKeyFile": folder.join("server.key"),
                "unixsocket": {"enable": false, "address": format!("unix://{}/socket", folder.display())},
            },
            "iptablesManager": {"enable": false},
        },
    })
}

fn edgecore_config(site: &Site, node: &RealNode, token: &str, kubelet: &Value) -> Value {
    // edgecore drops an empty list when it rewrites its file.
    let mut tailored = json!({"enforceNodeAllocatable": ["none"], "cgroupDriver": "cgroupfs"});
    for key in [
        "cgroupsPerQOS",
        "evictionHard",
        "failSwapOn",
        "featureGates",
        "imageGCHighThresholdPercent",
        "makeIPTablesUtilChains",
        "nodeLeaseDurationSeconds",
        "nodeStatusUpdateFrequency",
    ] {
        tailored[key] = kubelet[key].clone();
    }
    json!({
        "apiVersion": "edgecore.config.kubeedge.io/v1alpha2",
        "kind": "EdgeCore",
        "modules": {
            "edgeHub": {
                "token": token,
                "httpServer": format!("https://{HUB}:10002"),
                "websocket": {"server": format!("{HUB}:10000")},
            },
            "eventBus": {"enable": false},
            "edged": {
                "hostnameOverride": node.name(),
                "podSandboxImage": site.registry().reference("pause:1"),
                "tailoredKubeletConfig": tailored,
            },
        },
    })
}
