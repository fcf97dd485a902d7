//! A cluster of real nodes: systemd, containerd and a kubelet, each in a systemd-nspawn container.
//!
//! It needs Linux, root, and Debian's `systemd-container`, `mmdebstrap`, `docker-registry`,
//! `busybox-static`, `e2fsprogs`, `xfsprogs` and `iproute2`. Everything runs in unnamed network
//! namespaces with no route out, so clusters can run side by side, and they vanish with their processes.

mod cache;
mod cgroup;
mod disk;
mod disk_faults;
mod emulation;
mod network;
mod node;
mod registry;
mod relay;

use std::{
    fs,
    ops::Deref,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;

use self::network::{HUB_ADDRESS, Namespace, Tunnel};
pub use self::{
    cache::{Cache, CacheProgram},
    disk::Debian,
    emulation::Arm64Emulation,
    node::RealNode,
    registry::Registry,
    relay::{Link, Relay},
};
use crate::{
    Cluster, Image, Process, Tool, User,
    control_plane::{api_server_flags, controller_manager_flags, etcd_flags},
    pki::Authority,
    scratch::Scratch,
};

/// What all parts of one cluster share.
#[derive(Debug)]
struct Site {
    /// The network of the control plane and the registries, to which every node has a link.
    hub: Namespace,
    authority: Authority,
    logs: PathBuf,
    scratch: Scratch,
}

impl Site {
    fn spawn(&self, program: &Path, args: &[String], name: &str) -> Result<Process> {
        let mut command = self.hub.command(program);
        command.args(args).current_dir(self.scratch.path());
        Process::spawn_logging_to(&mut command, &self.logs.join(format!("{name}.log")))
    }

    fn kubeconfig(&self, user: &str, group: &str) -> Result<String> {
        self.authority.kubeconfig(&format!("https://{HUB_ADDRESS}"), user, Some(group))
    }
}

/// What one node is made of.
#[derive(Clone, Copy, Debug)]
pub struct Machine {
    /// The size of its disk, in bytes.
    pub disk: u64,
    /// Its operating system.
    pub debian: Debian,
}

impl Default for Machine {
    fn default() -> Self {
        Self { disk: RealCluster::ROOMY_DISK, debian: Debian::Bookworm }
    }
}

/// A whole control plane, three registries and real nodes named `node-1`, `node-2` and so on.
/// Dereferences to the administrator's [`Cluster`].
#[derive(Debug)]
pub struct RealCluster {
    nodes: Vec<RealNode>,
    // Before the site, with which the folder that it runs in goes.
    _control_plane: Vec<Process>,
    registry: Registry,
    private_registries: [Registry; 2],
    admin: User,
    _tunnel: Tunnel,
    site: Arc<Site>,
}

impl RealCluster {
    /// The address at which nodes reach the control plane, and whatever [`spawn`](Self::spawn) starts.
    pub const HUB_ADDRESS: &str = HUB_ADDRESS;

    /// The size of a node's disk unless a test chooses one. Only what is written takes space.
    pub const ROOMY_DISK: u64 = 20 << 30;

    /// Starts a cluster with so many nodes, on kubelet 1.33.4, and waits until they are Ready.
    /// The logs of all its parts go to the folder `logs`, which is emptied first and then kept.
    pub async fn start(nodes: u8, logs: &Path) -> Result<Self> {
        Self::with_disks(&vec![Self::ROOMY_DISK; nodes.into()], logs).await
    }

    /// As [`start`](Self::start), with one node for each of these sizes of disk, in bytes.
    pub async fn with_disks(disks: &[u64], logs: &Path) -> Result<Self> {
        let machines = disks.iter().map(|&disk| Machine { disk, ..Machine::default() });
        Self::with_machines(&machines.collect::<Vec<_>>(), logs).await
    }

    /// As [`start`](Self::start), with one node for each of these machines.
    pub async fn with_machines(machines: &[Machine], logs: &Path) -> Result<Self> {
        ensure!(rustix::process::geteuid().is_root(), "real nodes need root");
        fs::remove_dir_all(logs).ok();
        fs::create_dir_all(logs)?;
        let site = Arc::new(Site {
            hub: Namespace::hub().await?,
            authority: Authority::new()?,
            logs: logs.canonicalize()?,
            scratch: Scratch::new()?,
        });
        let tunnel = Tunnel::open(&site.hub, 443)?;
        let url = format!("https://{}", tunnel.address());
        let admin =
            User::new(&site.authority, &url, site.scratch.path(), "admin", Some("system:masters"))
                .await?;
        let control_plane = start_control_plane(&site, &admin).await?;

        let [open, first, second] = registry::PLANS.map(|plan| Registry::start(site.clone(), plan));
        let (registry, first, second) = tokio::try_join!(open, first, second)?;
        let pause = busybox()?.entrypoint(&["/bin/busybox", "sleep", "2147483647"]);
        registry.push(disk::SANDBOX_IMAGE, &pause).await?;

        let start = |(machine, number): (&Machine, u8)| {
            RealNode::start(site.clone(), Cluster::clone(&admin), number, *machine)
        };
        let nodes = try_join_all(machines.iter().zip(1..).map(start)).await?;
        let account = admin.object("v1", "ServiceAccount", "default/default");
        account.wait_until("it exists", |_| true).await?;
        Ok(Self {
            nodes,
            registry,
            private_registries: [first, second],
            admin,
            _tunnel: tunnel,
            _control_plane: control_plane,
            site,
        })
    }

    /// The administrator's kubeconfig, which works from this process's own network.
    pub fn kubeconfig(&self) -> &Path {
        self.admin.kubeconfig()
    }

    /// Starts a program beside the control plane, with its output in `<name>.log`. Its working
    /// folder is a temporary one, in which `hub.kubeconfig` is an administrator's.
    pub fn spawn(&self, program: &Path, args: &[String], name: &str) -> Result<Process> {
        self.site.spawn(program, args, name)
    }

    /// The nodes, in the order of their names.
    pub fn nodes(&self) -> &[RealNode] {
        &self.nodes
    }

    /// The registry that asks for no password.
    pub fn registry(&self) -> &Registry {
        &self.registry
    }

    /// Opens a thin link to [`registry`](Self::registry). There can be one at a time.
    pub fn relay(&self) -> Result<Relay> {
        Relay::open(&self.site.hub, self.registry.host())
    }

    /// Starts a site's pull-through cache, which fetches over the [`relay`](Self::relay).
    pub async fn cache(&self, program: CacheProgram) -> Result<Cache> {
        Cache::start(&self.site, program).await
    }

    /// Two registries, each of which demands a password of its own.
    pub fn private_registries(&self) -> &[Registry; 2] {
        &self.private_registries
    }
}

impl Deref for RealCluster {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.admin
    }
}

/// An image that holds a static `/bin/busybox` and has no entrypoint.
pub fn busybox() -> Result<Image> {
    let program = fs::read("/bin/busybox").context("reading /bin/busybox, from busybox-static")?;
    Ok(Image::new().file("/bin/busybox", program, 0o755))
}

async fn start_control_plane(site: &Site, admin: &Cluster) -> Result<Vec<Process>> {
    let dir = site.scratch.path();
    site.authority.write_server_files(dir, HUB_ADDRESS)?;
    fs::write(dir.join("hub.kubeconfig"), site.kubeconfig("control-plane", "system:masters")?)?;

    let etcd = site.spawn(&Tool::Etcd.path().await?, &etcd_flags(2379, 2380), "etcd")?;
    let mut flags = api_server_flags(HUB_ADDRESS, 443, 2379);
    flags.push("--kubelet-preferred-address-types=InternalIP".into());
    let mut api_server = site.spawn(&Tool::ApiServer.path().await?, &flags, "kube-apiserver")?;
    api_server.wait_until_ready(async || admin.ensure_ready().await).await?;

    let mut flags = controller_manager_flags("hub.kubeconfig");
    flags.extend(["--node-monitor-grace-period=25s", "--node-monitor-period=2s"].map(Into::into));
    let manager =
        site.spawn(&Tool::ControllerManager.path().await?, &flags, "kube-controller-manager")?;
    let flags = ["--kubeconfig=hub.kubeconfig", "--secure-port=0", "--leader-elect=false"];
    let scheduler =
        site.spawn(&Tool::Scheduler.path().await?, &flags.map(Into::into), "kube-scheduler")?;
    Ok(vec![scheduler, manager, api_server, etcd])
}
