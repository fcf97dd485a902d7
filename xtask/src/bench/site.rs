//! One control plane with all CRDs, and a fleet that grows.

use std::{
    env,
    ops::Deref,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use nodeward_testkit::{
    ControlPlane, ControlPlaneBuilder, Fleet, NodeSpec, Process, User, eventually_within,
    fleet::Runner,
};
use serde_json::{Value, json};

use super::audit::{self, Audit};
use super::launcher::{self, NAMESPACE};

/// A job's concurrency, and how many nodes the floor works on at once.
pub(super) const AT_ONCE: usize = 100;
pub(super) const PATIENCE: Duration = Duration::from_mins(40);
/// A launcher that watches these has started all its controllers.
const WATCHED: [&str; 5] =
    ["nodes", "imageprepulljobs", "nodeupgradejobs", "thinruntimes", "domains"];

pub(super) struct Site {
    pub(super) fleet: Fleet,
    pub(super) size: usize,
    binary: PathBuf,
    user: User,
    cluster: ControlPlane,
}

impl Site {
    pub(super) async fn start(binary: &Path) -> Result<Self> {
        Self::on(ControlPlane::builder(), binary).await
    }

    /// An API server that caches thousands of large jobs needs over 20 GB.
    pub(super) async fn start_without_watch_cache(binary: &Path) -> Result<Self> {
        Self::on(ControlPlane::builder().api_server_flag("--watch-cache=false"), binary).await
    }

    async fn on(cluster: ControlPlaneBuilder, binary: &Path) -> Result<Self> {
        ensure!(binary.is_file(), "{} is no file", binary.display());
        let cluster = cluster.audit().start().await?;
        cluster.create_namespace(NAMESPACE).await?;
        install_crds(&cluster).await?;
        let fleet = Fleet::start(&cluster);
        Runner::install(&fleet);
        Ok(Self {
            fleet,
            size: 0,
            binary: binary.to_owned(),
            user: cluster.privileged_user(audit::USER).await?,
            cluster,
        })
    }

    /// The Nodes stay, and the caller reports on their Pods from now on.
    pub(super) fn stop_kubelets(&mut self) {
        self.fleet = Fleet::start(&self.cluster);
    }

    pub(super) async fn grow_to(&mut self, size: usize) -> Result<()> {
        self.grow_with(size, |_, node| node).await
    }

    pub(super) async fn grow_with(
        &mut self,
        size: usize,
        amend: impl Fn(usize, NodeSpec) -> NodeSpec,
    ) -> Result<()> {
        let node = |number| amend(number, NodeSpec::new(node_name(number)).edge().padded());
        self.fleet.add((self.size..size).map(node)).await?;
        self.size = size;
        Ok(())
    }

    pub(super) async fn grow_with_small_nodes(
        &mut self,
        size: usize,
        amend: impl Fn(usize, NodeSpec) -> NodeSpec,
    ) -> Result<()> {
        self.grow_with(size, |number, _| amend(number, NodeSpec::new(node_name(number)).edge()))
            .await
    }

    /// Does something for each node's number, [`AT_ONCE`] at a time.
    pub(super) async fn for_each_node(&self, act: impl AsyncFn(usize) -> Result<()>) -> Result<()> {
        let acts = stream::iter(0..self.size).map(|number| act(number));
        acts.buffer_unordered(AT_ONCE).try_collect().await
    }

    /// Sets or, with a null value, removes a label on one node.
    pub(super) async fn label(&self, number: usize, key: &str, value: Value) -> Result<()> {
        let request = http::Request::patch(format!("/api/v1/nodes/{}", node_name(number)))
            .header("content-type", "application/merge-patch+json")
            .body(json!({"metadata": {"labels": {key: value}}}).to_string().into())?;
        self.client().request_text(request).await?;
        Ok(())
    }

    pub(super) fn audit(&self) -> Result<Audit> {
        Audit::from_now(self.dir())
    }

    pub(super) fn spawn(&self) -> Result<Process> {
        self.spawn_with(self.user.kubeconfig())
    }

    pub(super) fn spawn_with(&self, kubeconfig: &Path) -> Result<Process> {
        launcher::spawn(&self.binary, kubeconfig)
    }

    /// Starts a launcher, and waits until it has caught up with the cluster.
    /// [`Process::terminate`] frees the Lease for the next.
    pub(super) async fn launch(&self) -> Result<Process> {
        let mut audit = self.audit()?;
        let mut process = self.spawn()?;
        eventually_within(PATIENCE, "all controllers have started", async || {
            audit.catch_up()?;
            for resource in WATCHED {
                let mut watches = audit.requests.iter().filter(|one| one.verb == "watch");
                let is_watched = watches.any(|watch| watch.object_ref.resource == resource);
                ensure!(is_watched, "no watch of {resource}: {}", process.log_tail());
            }
            Ok(())
        })
        .await?;
        audit.until_quiet().await?;
        process.ensure_running()?;
        Ok(process)
    }
}

impl Deref for Site {
    type Target = ControlPlane;

    fn deref(&self) -> &ControlPlane {
        &self.cluster
    }
}

pub(super) fn node_name(number: usize) -> String {
    format!("edge-node-{number:04}")
}

async fn install_crds(cluster: &ControlPlane) -> Result<()> {
    let ours = [
        nodeward_rollout::crd::shared(),
        nodeward_prepull::crds(),
        nodeward_upgrade::crds(),
        nodeward_fuse_label::crds(),
        nodeward_domain_status::crds(),
    ];
    let upstream = env::var_os("NODEWARD_UPSTREAM_DIR").filter(|dir| !dir.is_empty());
    for crd in ours.concat() {
        if upstream.is_none() || crd.spec.group == "nodeward.dev" {
            cluster.apply(&json!(crd)).await?;
        }
    }
    if let Some(upstream) = upstream {
        for folder in ["kubeedge/crds/head-16cd8548", "fluid/crds", "kuscia/crds"] {
            let folder = Path::new(&upstream).join(folder);
            cluster.apply_path(folder).await?;
        }
    }
    Ok(())
}
