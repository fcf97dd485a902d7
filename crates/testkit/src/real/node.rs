//! One real node.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    sync::{Arc, Mutex, MutexGuard},
};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::{Debian, Machine, Site, cgroup::Cgroups, disk, network::Namespace};
use crate::{Cluster, Object, Process, eventually, output, process::read_log};

/// Joins the control groups, mounts the root file system, and boots it. All mounts are private,
/// and `unshare --kill-child` takes every process of the node with it when it dies.
const BOOT: &str = r#"set -e
for group; do echo $$ > "$group/cgroup.procs"; done
exec unshare --mount-proc --pid --fork --kill-child sh -ec '
    mount -t tmpfs tmpfs /run
    mount -o loop,noinit_itable,errors=remount-ro disk.img disk
    cd disk
    mount -t overlay -o "lowerdir=$DEBIAN,upperdir=upper,workdir=work" overlay root
    systemd-nspawn --boot --directory=root --machine="$NAME" --register=no --keep-unit \
        --capability=all --resolv-conf=off --timezone=off --link-journal=no --console=read-only \
        --network-namespace-path=/proc/self/fd/3 --bind="$LOGS:/var/log" \
        --bind="$PWD/containerd:/var/lib/containerd" --bind="$PWD/kubelet:/var/lib/kubelet"
' 3< "$NETWORK""#;

/// A machine with systemd as PID 1, containerd, and `/usr/bin/kubelet` as `kubelet.service`.
/// All that it writes, except its logs, is on one loop-mounted ext4 file system of its own.
#[derive(Debug)]
pub struct RealNode {
    power: Mutex<Option<Boot>>,
    name: String,
    number: u8,
    dir: PathBuf,
    debian: Debian,
    cluster: Cluster,
    site: Arc<Site>,
}

/// What exists only while the node has power, in the order in which it goes.
#[derive(Debug)]
struct Boot {
    machine: Process,
    cgroups: Cgroups,
    _network: Namespace,
}

impl RealNode {
    pub(super) async fn start(
        site: Arc<Site>,
        cluster: Cluster,
        number: u8,
        Machine { disk, debian }: Machine,
    ) -> Result<Self> {
        let name = format!("node-{number}");
        let dir = site.scratch.path().join(&name);
        let kubeconfig = site.kubeconfig(&format!("system:node:{name}"), "system:nodes")?;
        disk::install(&dir, number, kubeconfig, disk).await?;
        let node = Self { power: Mutex::default(), name, number, dir, debian, cluster, site };
        node.boot().await?;
        node.wait_until_ready().await?;
        // The kubelet does not sync the certificate of its first start, nor start on an empty one.
        node.run(&["sync", "--file-system", "/var/lib/kubelet"]).await?;
        Ok(node)
    }

    /// The node's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its Node object.
    pub fn object(&self) -> Object {
        self.cluster.object("v1", "Node", &self.name)
    }

    /// The node's `/var/log`, as we see it. `journal.log` is its journal, over all boots, and
    /// `pods` holds its containers' output.
    pub fn logs(&self) -> PathBuf {
        self.site.logs.join(&self.name)
    }

    /// The node's journal, over all boots.
    pub fn journal(&self) -> String {
        read_log(&self.logs().join("journal.log"))
    }

    /// Merges `settings` into the kubelet's configuration, and restarts it.
    pub async fn configure_kubelet(&self, settings: &Value) -> Result<()> {
        let path = self.path("/var/lib/kubelet/config.yaml")?;
        let mut config = serde_saphyr::from_str(&fs::read_to_string(&path)?)?;
        json_patch::merge(&mut config, settings);
        fs::write(path, config.to_string())?;
        self.run(&["systemctl", "restart", "kubelet"]).await.map(drop)
    }

    /// Has the kubelet evict Pods and remove images at its default thresholds. Otherwise it never does.
    pub async fn use_default_eviction(&self) -> Result<()> {
        self.configure_kubelet(&json!({"evictionHard": null, "imageGCHighThresholdPercent": null}))
            .await
    }

    /// Waits until the Node is Ready in the current boot and has no taint, and returns it.
    pub async fn wait_until_ready(&self) -> Result<Value> {
        let boot = self.run(&["cat", "/proc/sys/kernel/random/boot_id"]).await?;
        let is_ready = |node: &Value| {
            let mut conditions = node["status"]["conditions"].as_array().into_iter().flatten();
            conditions
                .any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
                && node["status"]["nodeInfo"]["bootID"] == boot.trim()
                && node["spec"]["taints"].is_null()
        };
        self.object().wait_until("it is Ready", is_ready).await
    }

    /// Runs a command on the node as root, and returns its standard output.
    pub async fn run(&self, argv: &[&str]) -> Result<String> {
        let mut command = tokio::process::Command::new("nsenter");
        command.env_clear().env("PATH", "/usr/local/bin:/usr/sbin:/usr/bin");
        command.args(["--all", "--root", "--wd", "--target", &self.init()?.to_string()]);
        output(command.args(argv)).await
    }

    /// Where we can read and write the node's file `path`, while it has power. An absolute
    /// symbolic link on the way leads out of the node.
    pub fn path(&self, path: &str) -> Result<PathBuf> {
        Ok(Path::new(&format!("/proc/{}/root", self.init()?)).join(path.trim_start_matches('/')))
    }

    /// The references of the images that containerd holds for Kubernetes.
    pub async fn images(&self) -> Result<Vec<String>> {
        let list = self.run(&["ctr", "--namespace=k8s.io", "images", "list", "--quiet"]).await?;
        Ok(list.lines().map(Into::into).collect())
    }

    /// Cuts the node's only link.
    pub async fn cut_link(&self) -> Result<()> {
        self.site.hub.ip(&format!("link set {} down", self.name)).await
    }

    /// Restores the link.
    pub async fn restore_link(&self) -> Result<()> {
        let (hub, n) = (&self.site.hub, self.number);
        hub.ip(&format!("link set {} up", self.name)).await?;
        hub.ip(&format!("route replace 10.244.{n}.0/24 via 10.10.{n}.2")).await
    }

    /// Kills every process of the node at once. Unlike a power cut, it loses no unsynced write.
    pub fn kill(&self) {
        self.power().take();
    }

    /// Whether the node has shut itself down. After a reboot too, it needs [`kill`](Self::kill)
    /// and [`boot`](Self::boot) to come back.
    pub fn has_shut_down(&self) -> bool {
        self.power().as_mut().is_some_and(|boot| boot.machine.ensure_running().is_err())
    }

    /// Boots the node from its disk, with a new boot id and its link up, and waits until systemd
    /// takes commands.
    pub async fn boot(&self) -> Result<()> {
        ensure!(self.power().is_none(), "{} is running", self.name);
        self.wait_until_disk_is_free().await?;
        let network = self.connect().await?;
        let cgroups = Cgroups::new()?;
        fs::create_dir_all(self.logs())?;
        let mut command = Command::new("sh");
        command
            .args(["-c", BOOT, "boot"])
            .args(cgroups.paths())
            .current_dir(&self.dir)
            .envs([
                ("SYSTEMD_SECCOMP", "0"),
                ("SYSTEMD_NSPAWN_USE_CGNS", "1"),
                ("NAME", &self.name),
            ])
            .envs([("DEBIAN", self.debian.root().await?), ("LOGS", self.logs())])
            .env("SYSTEMD_NSPAWN_API_VFS_WRITABLE", "network")
            .env("NETWORK", network.path());
        let console = self.site.logs.join(format!("{}.log", self.name));
        let machine = Process::spawn_logging_to(&mut command, &console)?;
        let mut boot = Boot { machine, cgroups, _network: network };
        boot.machine.wait_until_ready(async || boot.cgroups.init().map(drop)).await?;
        *self.power() = Some(boot);
        let is_up = async || self.run(&["systemctl", "is-active", "basic.target"]).await.map(drop);
        eventually(&format!("{} has booted", self.name), is_up).await
    }

    /// A new network for the node, with a link to the hub.
    async fn connect(&self) -> Result<Namespace> {
        let (hub, name, n) = (&self.site.hub, &self.name, self.number);
        // The kernel removes the link of an earlier boot in its own time.
        hub.ip(&format!("link delete {name}")).await.ok();
        let network = Namespace::new().await?;
        hub.ip(&format!("link add {name} type veth peer name eth0 netns {}", network.id())).await?;
        hub.ip(&format!("address add 10.10.{n}.1/24 dev {name}")).await?;
        network.ip(&format!("address add 10.10.{n}.2/24 dev eth0")).await?;
        network.ip("link set eth0 up").await?;
        self.restore_link().await?;
        network.ip(&format!("route add default via 10.10.{n}.1")).await?;
        Ok(network)
    }

    pub(super) fn disk_image(&self) -> PathBuf {
        self.dir.join("disk.img")
    }

    fn init(&self) -> Result<u32> {
        self.power().as_ref().with_context(|| format!("{} has no power", self.name))?.cgroups.init()
    }

    fn power(&self) -> MutexGuard<'_, Option<Boot>> {
        self.power.lock().expect("no holder of the lock panics")
    }
}
