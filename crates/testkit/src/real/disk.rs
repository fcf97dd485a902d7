//! What is on a node's disk: Debian, shared by all nodes, and each node's own files above it.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::Result;
use serde_json::json;
use tokio::process::Command;

use super::{
    cache,
    network::HUB_ADDRESS,
    registry::{PLANS, Plan},
    relay,
};
use crate::{Tool, output, tools::cached};

pub(super) const SANDBOX_IMAGE: &str = "pause:1";

const PACKAGES: &str =
    "systemd,dbus,containerd,runc,containernetworking-plugins,iproute2,mount,procps";

/// The kubelet insists on these settings. Files that hold them stand in for the machine's own.
const KERNEL_SETTINGS: [(&str, u8); 3] =
    [("vm/overcommit_memory", 1), ("kernel/panic", 10), ("kernel/panic_on_oops", 1)];

const KUBELET_UNIT: &str = "[Unit]
Requires=prepare.service
After=prepare.service containerd.service

[Service]
ExecStart=/usr/bin/kubelet --config=/var/lib/kubelet/config.yaml --kubeconfig=/etc/kubernetes/kubelet.conf $KUBELET_KUBEADM_ARGS
EnvironmentFile=/var/lib/kubelet/kubeadm-flags.env
Restart=always
RestartSec=1

[Install]
WantedBy=multi-user.target
";

const JOURNAL_UNIT: &str = "[Service]
ExecStart=journalctl --boot --follow --no-tail --output=short-precise
StandardOutput=append:/var/log/journal.log
";

/// A release of Debian.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Debian {
    /// Debian 12, with systemd 252 and containerd 1.6.
    Bookworm,
    /// Debian 13, with systemd 257 and containerd 1.7.
    Trixie,
}

impl Debian {
    /// The root file system that its nodes share, which is built on first use.
    pub async fn root(self) -> Result<PathBuf> {
        let suite = match self {
            Self::Bookworm => "bookworm",
            Self::Trixie => "trixie",
        };
        let bootstrap = async |dir: &Path| {
            let mut command = Command::new("mmdebstrap");
            command.args(["--variant=essential", &format!("--include={PACKAGES}"), suite]);
            output(command.arg(dir)).await.map(drop)
        };
        cached(&format!("{suite}-node-1"), bootstrap).await
    }
}

/// Makes `disk.img` in `dir`, an ext4 file system of `size` bytes for the node `number`.
pub(super) async fn install(dir: &Path, number: u8, kubeconfig: String, size: u64) -> Result<()> {
    let (content, image) = (dir.join("disk"), dir.join("disk.img"));
    lay_out(&content, number, kubeconfig).await?;
    fs::File::create(&image)?.set_len(size)?;
    let mut mkfs = Command::new("mkfs.ext4");
    mkfs.args(["-q", "-E", "lazy_itable_init=1,lazy_journal_init=1,nodiscard", "-d"]);
    output(mkfs.arg(&content).arg(image)).await?;
    fs::remove_dir_all(&content)?;
    Ok(fs::create_dir(content)?)
}

/// `upper` is the node's layer of the root file system.
async fn lay_out(dir: &Path, number: u8, kubeconfig: String) -> Result<()> {
    let files = [
        ("etc/hostname", format!("node-{number}\n")),
        ("etc/machine-id", format!("{:032x}\n", rand::random::<u128>())),
        ("etc/hosts", "127.0.0.1 localhost\n".into()),
        ("etc/resolv.conf", String::new()),
        ("etc/kubernetes/kubelet.conf", kubeconfig),
        ("etc/containerd/config.toml", containerd_config()),
        ("etc/cni/net.d/10-bridge.conflist", cni_config(number)),
        ("etc/systemd/system/prepare.service", prepare_unit()),
        ("etc/systemd/system/kubelet.service", KUBELET_UNIT.into()),
        ("etc/systemd/system/journal-file.service", JOURNAL_UNIT.into()),
        (
            "etc/systemd/system/multi-user.target.d/node.conf",
            "[Unit]\nWants=kubelet.service journal-file.service\n".into(),
        ),
        (
            "etc/systemd/system/containerd.service.d/node.conf",
            "[Unit]\nAfter=prepare.service\n[Service]\nExecStartPre=\n".into(),
        ),
    ];
    let upper = dir.join("upper");
    for (path, content) in files {
        write(&upper.join(path), &content)?;
    }
    for (setting, value) in KERNEL_SETTINGS {
        write(&upper.join("etc/stand-ins").join(setting), &format!("{value}\n"))?;
    }
    let others = [relay::PORT, cache::PORT].map(|port| format!("{HUB_ADDRESS}:{port}"));
    for host in PLANS.map(Plan::host).into_iter().chain(others) {
        let path = upper.join(format!("etc/containerd/certs.d/{host}/hosts.toml"));
        write(&path, &format!("server = \"http://{host}\"\n[host.\"http://{host}\"]\n"))?;
    }
    write(&dir.join("kubelet/config.yaml"), &kubelet_config())?;
    let flags = format!("KUBELET_KUBEADM_ARGS=\"--node-ip=10.10.{number}.2\"\n");
    write(&dir.join("kubelet/kubeadm-flags.env"), &flags)?;
    for folder in ["upper/usr/bin", "work", "root", "containerd"] {
        fs::create_dir_all(dir.join(folder))?;
    }
    fs::copy(Tool::OldKubelet.path().await?, upper.join("usr/bin/kubelet"))?;
    Ok(())
}

fn write(path: &Path, content: &str) -> Result<()> {
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    Ok(fs::write(path, content)?)
}

fn prepare_unit() -> String {
    let stand_ins = KERNEL_SETTINGS.map(|(setting, _)| {
        format!("ExecStart=mount --bind /etc/stand-ins/{setting} /proc/sys/{setting}\n")
    });
    format!(
        "[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=ln -sf /dev/null /dev/kmsg
ExecStart=sh -c 'findmnt -lnt cgroup -o TARGET | xargs -rn1 mount -o remount,bind,rw'
{}",
        stand_ins.concat()
    )
}

fn containerd_config() -> String {
    let sandbox = format!("{}/{SANDBOX_IMAGE}", PLANS[0].host());
    format!(
        r#"version = 2

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{sandbox}"
restrict_oom_score_adj = true
disable_hugetlb_controller = true
disable_apparmor = true
cni.bin_dir = "/usr/lib/cni"
registry.config_path = "/etc/containerd/certs.d"
"#
    )
}

fn cni_config(number: u8) -> String {
    let ipam = json!({
        "type": "host-local",
        "subnet": format!("10.244.{number}.0/24"),
        "routes": [{"dst": format!("{HUB_ADDRESS}/32")}],
        "dataDir": "/run/cni-addresses",
    });
    let bridge = json!({"type": "bridge", "bridge": "cni0", "isGateway": true, "ipam": ipam});
    json!({"cniVersion": "0.4.0", "name": "pods", "plugins": [bridge]}).to_string()
}

fn kubelet_config() -> String {
    let config = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "authentication": {"anonymous": {"enabled": true}, "webhook": {"enabled": false}},
        "authorization": {"mode": "AlwaysAllow"},
        "cgroupsPerQOS": false,
        "enforceNodeAllocatable": [],
        "evictionHard": {"memory.available": "0%", "nodefs.available": "0%", "imagefs.available": "0%"},
        "failSwapOn": false,
        "featureGates": {"KubeletInUserNamespace": true},
        "imageGCHighThresholdPercent": 100,
        "makeIPTablesUtilChains": false,
        "nodeLeaseDurationSeconds": 16,
        "nodeStatusUpdateFrequency": "3s",
    });
    format!("{config:#}\n")
}
