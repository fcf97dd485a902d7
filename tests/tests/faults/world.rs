//! A control plane with simulated nodes, and launchers that reach it through a proxy.

use std::{env, ops::Deref, time::Duration};

use anyhow::{Context, Result, ensure};
use nodeward_testkit::fleet::{Release, Runner};
use nodeward_testkit::proxy::{Exchange, Proxy};
use nodeward_testkit::{ControlPlane, Fleet, eventually};
use nodeward_tests::Launcher;
use rand::{SeedableRng, rngs::StdRng};
use serde_json::{Value, json};

pub(crate) const BAD_VERSION: &str = "v1.34.1";
pub(crate) const SITE_LABEL: &str = "site";
pub(crate) const MOST_IN_A_SITE: usize = 2;
pub(crate) const POLICY: &str = "careful";
pub(crate) const SECRET: &str = "default/registry";
/// Only a failing test waits this long.
pub(crate) const PATIENCE: Duration = Duration::from_secs(300);

pub(crate) struct World {
    pub runner: Runner,
    pub fleet: Fleet,
    pub random: StdRng,
    pub cluster: ControlPlane,
}

impl World {
    pub(crate) async fn start() -> Result<Self> {
        Self::on(ControlPlane::start().await?).await
    }

    pub(crate) async fn on(cluster: ControlPlane) -> Result<Self> {
        let seed = env::var("NODEWARD_SEED").map_or(Ok(1), |seed| seed.parse());
        let random = StdRng::seed_from_u64(seed.context("NODEWARD_SEED is no number")?);
        cluster.create_namespace(Launcher::NAMESPACE).await?;
        nodeward_tests::apply_shared_crds(&cluster).await?;
        for manifest in crds().chain([policy(), secret()]) {
            cluster.apply(&manifest).await?;
        }
        let fleet = Fleet::start(&cluster);
        let runner = Runner::install(&fleet);
        runner.set_release(BAD_VERSION, Release::Crashing);
        runner.set_hold(Duration::from_millis(100));
        Ok(Self { runner, fleet, random, cluster })
    }

    /// Starts a launcher that holds no election, and waits until both controllers run.
    pub(crate) async fn launch(&self, flags: &[&str]) -> Result<Replica> {
        let flags = [&["--leader-elect=false"], flags].concat();
        let replica = self.replica(&flags).await?;
        replica.watches_jobs().await?;
        Ok(replica)
    }

    /// Starts a launcher with a proxy of its own, and waits until it is ready.
    pub(crate) async fn replica(&self, flags: &[&str]) -> Result<Replica> {
        let proxy = Proxy::start(self).await?;
        let mut launcher = spawn(&proxy, flags)?;
        launcher.ready().await?;
        Ok(Replica { launcher, proxy })
    }
}

impl Deref for World {
    type Target = ControlPlane;

    fn deref(&self) -> &ControlPlane {
        &self.cluster
    }
}

pub(crate) struct Replica {
    pub launcher: Launcher,
    pub proxy: Proxy,
}

impl Replica {
    /// So that the jobs of both kinds start together, and one fault strikes them all.
    pub(crate) async fn watches_jobs(&self) -> Result<()> {
        eventually("both controllers have listed and watch", async || {
            for kind in ["/imageprepulljobs", "/nodeupgradejobs"] {
                let mut reads = self.proxy.exchanges();
                reads.retain(|request| request.path.ends_with(kind));
                ensure!(reads.len() >= 2, "{}", self.launcher.log_tail());
            }
            Ok(())
        })
        .await
    }

    /// Returns as the last of so many writes for jobs is on its way.
    pub(crate) async fn work(&self, writes: usize) -> Result<()> {
        let arrived = self.proxy.next_requests(writes, is_work);
        let in_time = tokio::time::timeout(PATIENCE, arrived).await;
        in_time.with_context(|| format!("waiting for {writes} more writes"))
    }
}

pub(crate) fn spawn(proxy: &Proxy, flags: &[&str]) -> Result<Launcher> {
    let usual = [
        "--controllers=prepull,upgrade",
        "--runner-image=registry.example.com/nodeward:1",
        "--secret-namespaces=default",
    ];
    Launcher::spawn(proxy.kubeconfig(), &[&usual, flags].concat())
}

/// Whether it is a write to a job, a record, a Pod, a Node or a Secret.
pub(crate) fn is_work(request: &Exchange) -> bool {
    let groups = ["/api/v1/", "/apis/operations.kubeedge.io/", "/apis/nodeward.dev/"];
    request.method != "GET" && groups.iter().any(|group| request.path.starts_with(group))
}

pub(crate) fn crds() -> impl Iterator<Item = Value> {
    let crds = [nodeward_prepull::crds(), nodeward_upgrade::crds()];
    crds.into_iter().flatten().map(|crd| json!(crd))
}

/// It drains, so that there are cordons to leave behind.
fn policy() -> Value {
    json!({
        "apiVersion": "nodeward.dev/v1alpha1",
        "kind": "RolloutPolicy",
        "metadata": {"name": POLICY},
        "spec": {"drain": {}, "topology": [{"label": SITE_LABEL, "maxUnavailable": MOST_IN_A_SITE}]},
    })
}

fn secret() -> Value {
    let config = json!({"auths": {"registry.example.com": {"username": "u", "password": "p"}}});
    json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": "registry"},
        "type": "kubernetes.io/dockerconfigjson",
        "stringData": {".dockerconfigjson": config.to_string()},
    })
}
