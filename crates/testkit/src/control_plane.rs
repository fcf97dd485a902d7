//! Real etcd and kube-apiserver on loopback ports.

mod etcd;

use std::{
    fs,
    ops::Deref,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use self::etcd::Etcd;
pub use self::etcd::Snapshot;
use crate::{Cluster, Object, Process, Tool, free_port, pki::Authority, scratch::Scratch};

/// The options of a [`ControlPlane`].
#[derive(Debug, Default)]
#[must_use]
pub struct ControlPlaneBuilder {
    controller_manager: bool,
    audit: bool,
    flags: Vec<String>,
}

impl ControlPlaneBuilder {
    /// Also runs kube-controller-manager, which collects garbage and keeps the status of
    /// DaemonSets and disruption budgets. It does not judge Nodes, as simulated ones send no
    /// heartbeat. Ask [`Tool::or_skip`] first: the envtest archive lacks this program.
    pub fn controller_manager(mut self) -> Self {
        self.controller_manager = true;
        self
    }

    /// Records requests for [`ControlPlane::audit_log`].
    pub fn audit(mut self) -> Self {
        self.audit = true;
        self
    }

    /// Passes one more flag to kube-apiserver.
    pub fn api_server_flag(mut self, flag: impl Into<String>) -> Self {
        self.flags.push(flag.into());
        self
    }

    /// Starts the control plane and waits until it is ready.
    pub async fn start(mut self) -> Result<ControlPlane> {
        let scratch = Scratch::new()?;
        let dir = scratch.path();
        let (port, etcd_port) = (free_port()?, free_port()?);
        let authority = Authority::new()?;
        authority.write_server_files(dir, "localhost")?;
        let url = format!("https://127.0.0.1:{port}");
        let admin = User::new(&authority, &url, dir, "admin", Some("system:masters")).await?;

        let etcd = Etcd::start(dir, etcd_port, free_port()?).await?;
        let mut others = Vec::new();

        let mut flags = api_server_flags("127.0.0.1", port, etcd_port);
        // Without a controller manager, nothing makes ServiceAccounts or lifts taints.
        flags.push("--disable-admission-plugins=ServiceAccount,TaintNodesByCondition".into());
        flags.push("--endpoint-reconciler-type=none".into());
        if self.audit {
            flags.extend(audit_flags(dir)?);
        }
        flags.append(&mut self.flags);
        let api_server = start_api_server(&flags, dir, &admin).await?;

        if self.controller_manager {
            let mut manager = Command::new(Tool::ControllerManager.path().await?);
            manager.args(controller_manager_flags("admin.kubeconfig"));
            manager.arg("--controllers=*,-node-lifecycle-controller");
            let mut manager = spawn(manager, dir, "kube-controller-manager")?;
            let account = admin.object("v1", "ServiceAccount", "default/default");
            manager.wait_until_ready(async || account.get().await.map(drop)).await?;
            others.push(manager);
        }
        Ok(ControlPlane {
            api_server,
            etcd,
            _others: others,
            admin,
            authority,
            url,
            flags,
            scratch,
        })
    }
}

/// Real etcd and kube-apiserver, with RBAC on. Dereferences to the administrator's [`Cluster`].
#[derive(Debug)]
pub struct ControlPlane {
    api_server: Process,
    etcd: Etcd,
    _others: Vec<Process>,
    admin: User,
    authority: Authority,
    url: String,
    flags: Vec<String>,
    // Last, so that it goes once nothing writes to it.
    scratch: Scratch,
}

impl ControlPlane {
    /// Starts a control plane with no options.
    pub async fn start() -> Result<Self> {
        Self::builder().start().await
    }

    /// Chooses options.
    pub fn builder() -> ControlPlaneBuilder {
        ControlPlaneBuilder::default()
    }

    /// The administrator's kubeconfig.
    pub fn kubeconfig(&self) -> &Path {
        self.admin.kubeconfig()
    }

    /// The API server's URL.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// A temporary folder that goes with the control plane.
    pub fn dir(&self) -> &Path {
        self.scratch.path()
    }

    /// The process id of kube-apiserver.
    pub fn api_server_id(&self) -> u32 {
        self.api_server.id()
    }

    /// A user with no rights until a binding names it. The name
    /// `system:serviceaccount:<namespace>:<name>` has the rights bound to that ServiceAccount.
    pub async fn user(&self, name: &str) -> Result<User> {
        User::new(&self.authority, &self.url, self.dir(), name, None).await
    }

    /// A user with all rights, whose requests stand apart in the audit log.
    pub async fn privileged_user(&self, name: &str) -> Result<User> {
        User::new(&self.authority, &self.url, self.dir(), name, Some("system:masters")).await
    }

    /// Puts an object with no namespace straight into etcd, as restoring a snapshot does. Unlike any
    /// request, this keeps its UID, its times and its managers. `collection` is `GROUP/PLURAL` for a
    /// custom kind, and `minions` for Nodes.
    pub async fn restore(&self, collection: &str, object: &Value) -> Result<Object> {
        let text = |pointer| object.pointer(pointer).and_then(Value::as_str).context(pointer);
        let (api_version, name) = (text("/apiVersion")?, text("/metadata/name")?);
        let [key, value] = [format!("/registry/{collection}/{name}"), object.to_string()]
            .map(|text| BASE64_STANDARD.encode(text));
        self.etcd.post("kv/put", &json!({"key": key, "value": value})).await?;
        Ok(self.object(api_version, text("/kind")?, name))
    }

    /// A backup of etcd as it is now, for [`restore_snapshot`](Self::restore_snapshot).
    pub async fn snapshot(&self) -> Result<Snapshot> {
        self.etcd.snapshot().await
    }

    /// Stops kube-apiserver and etcd, puts the data back, and starts both at the same addresses.
    ///
    /// With `bump`, etcd's revision ends up above any that it has had, and all earlier ones are
    /// compacted, as after `etcdutl snapshot restore --bump-revision --mark-compacted`. Either way,
    /// each object has the resourceVersion that it had in the snapshot.
    pub async fn restore_snapshot(&mut self, snapshot: &Snapshot, bump: bool) -> Result<()> {
        self.stop_api_server();
        self.etcd.restore(snapshot, bump).await?;
        self.restart_api_server().await
    }

    /// Kills kube-apiserver. etcd keeps the data.
    pub fn stop_api_server(&mut self) {
        self.api_server.kill();
    }

    /// Starts kube-apiserver afresh on the same port, and waits until it is ready.
    pub async fn restart_api_server(&mut self) -> Result<()> {
        self.stop_api_server();
        self.api_server = start_api_server(&self.flags, self.dir(), &self.admin).await?;
        Ok(())
    }

    /// An `audit.k8s.io/v1` event for each request so far, except the API server's own.
    /// A watch appears when it starts and again when it ends.
    pub fn audit_log(&self) -> Result<Vec<Value>> {
        let log = fs::read_to_string(self.dir().join("audit.log"))
            .context("reading the audit log, which `ControlPlaneBuilder::audit` turns on")?;
        let whole_lines = log.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        whole_lines.map(|line| Ok(serde_json::from_str(line)?)).collect()
    }
}

impl Deref for ControlPlane {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.admin
    }
}

/// Someone whom the API server knows. Dereferences to the [`Cluster`] as they see it.
#[derive(Clone, Debug)]
pub struct User {
    kubeconfig: PathBuf,
    cluster: Cluster,
}

impl User {
    pub(crate) async fn new(
        authority: &Authority,
        url: &str,
        dir: &Path,
        name: &str,
        group: Option<&str>,
    ) -> Result<Self> {
        // In `KUBECONFIG`, a colon separates paths.
        let kubeconfig = dir.join(format!("{}.kubeconfig", name.replace([':', '/'], "_")));
        fs::write(&kubeconfig, authority.kubeconfig(url, name, group)?)?;
        Ok(Self { cluster: Cluster::connect(&kubeconfig).await?, kubeconfig })
    }

    /// The user's kubeconfig.
    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }
}

impl Deref for User {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

/// Starts a component in `dir`, to which the paths in its flags are relative.
pub(crate) fn spawn(mut command: Command, dir: &Path, name: &str) -> Result<Process> {
    Process::spawn_logging_to(command.current_dir(dir), &dir.join(format!("{name}.log")))
}

async fn start_api_server(flags: &[String], dir: &Path, admin: &Cluster) -> Result<Process> {
    let mut command = Command::new(Tool::ApiServer.path().await?);
    command.args(flags);
    let mut process = spawn(command, dir, "kube-apiserver")?;
    process.wait_until_ready(async || admin.ensure_ready().await).await?;
    Ok(process)
}

pub(crate) fn etcd_flags(port: u16, peer_port: u16) -> Vec<String> {
    vec![
        "--data-dir=etcd".into(),
        "--quota-backend-bytes=8000000000".into(),
        format!("--listen-client-urls=http://127.0.0.1:{port}"),
        format!("--advertise-client-urls=http://127.0.0.1:{port}"),
        format!("--listen-peer-urls=http://127.0.0.1:{peer_port}"),
        format!("--initial-advertise-peer-urls=http://127.0.0.1:{peer_port}"),
        format!("--initial-cluster=default=http://127.0.0.1:{peer_port}"),
    ]
}

pub(crate) fn api_server_flags(address: &str, port: u16, etcd_port: u16) -> Vec<String> {
    vec![
        format!("--etcd-servers=http://127.0.0.1:{etcd_port}"),
        format!("--bind-address={address}"),
        format!("--advertise-address={address}"),
        format!("--secure-port={port}"),
        "--service-cluster-ip-range=10.96.0.0/24".into(),
        "--authorization-mode=Node,RBAC".into(),
        "--allow-privileged".into(),
        "--client-ca-file=ca.crt".into(),
        "--tls-cert-file=server.crt".into(),
        "--tls-private-key-file=server.key".into(),
        "--service-account-issuer=https://kubernetes.default.svc".into(),
        "--service-account-key-file=accounts.pub".into(),
        "--service-account-signing-key-file=accounts.key".into(),
    ]
}

pub(crate) fn controller_manager_flags(kubeconfig: &str) -> Vec<String> {
    vec![
        format!("--kubeconfig={kubeconfig}"),
        "--secure-port=0".into(),
        "--leader-elect=false".into(),
        "--root-ca-file=ca.crt".into(),
        "--service-account-private-key-file=accounts.key".into(),
        "--flex-volume-plugin-dir=volume-plugins".into(),
    ]
}

fn audit_flags(dir: &Path) -> Result<[String; 3]> {
    let policy = json!({
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitStages": ["RequestReceived"],
        "rules": [{"level": "None", "users": ["system:apiserver"]}, {"level": "Metadata"}],
    });
    fs::write(dir.join("audit-policy.json"), policy.to_string())?;
    Ok([
        "--audit-policy-file=audit-policy.json".into(),
        "--audit-log-path=audit.log".into(),
        // In megabytes: large enough that the log is never rotated.
        "--audit-log-maxsize=100000".into(),
    ])
}
