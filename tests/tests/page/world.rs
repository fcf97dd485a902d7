//! A control plane, the launcher, simulated shops, the page and a browser.

use std::ops::Deref;

use anyhow::Result;
use nodeward_testkit::fleet::{Release, Runner};
use nodeward_testkit::{Behavior, ControlPlane, Fleet, NodeSpec, Object, User};
use nodeward_tests::{Browser, DesiredState, Launcher, Ui, UpgradeJob, repository};
use serde_json::{Value, json};

pub(crate) const OURS: &str = "nodeward.dev/v1alpha1";
pub(crate) const OLD: &str = "v1.33.4";
pub(crate) const NEW: &str = "v1.33.5";
pub(crate) const CRASHING: &str = "v1.33.6";
pub(crate) const PAYLOAD: &str = "registry.example.com/agents/kubelet";

pub(crate) struct World {
    /// Has the secret of `ui`.
    pub browser: Browser,
    /// Runs as `ana`, who may do everything.
    pub ui: Ui,
    pub ana: User,
    pub launcher: Launcher,
    pub runner: Runner,
    pub fleet: Fleet,
    cluster: ControlPlane,
}

impl World {
    /// `None` if there is no browser.
    pub(crate) async fn start() -> Result<Option<Self>> {
        let Some(browser) = Browser::start().await? else { return Ok(None) };
        let cluster = ControlPlane::start().await?;
        cluster.apply_path(repository("charts/nodeward/files/crds")).await?;
        let launcher = Launcher::start(
            &cluster,
            &["--runner-image=registry.example.com/nodeward:1", "--eligible-nodes=group"],
        )
        .await?;
        let (fleet, ana) = (Fleet::start(&cluster), cluster.privileged_user("ana").await?);
        let runner = Runner::install(&fleet);
        runner.set_release(CRASHING, Release::Crashing);
        UpgradeJob::define_no_canary(&cluster).await?;
        let ui = Ui::start(ana.kubeconfig(), &[]).await?;
        browser.open(ui.link.as_str()).await?;
        Ok(Some(Self { browser, ui, ana, launcher, runner, fleet, cluster }))
    }

    pub(crate) async fn open(&self, path: &str) -> Result<()> {
        self.browser.open(&self.ui.at(path)).await
    }

    /// Adds nodes with names such as `lyon-1`, which begin with their site.
    pub(crate) async fn add(&self, group: &str, names: &str, behavior: &Behavior) -> Result<()> {
        let node = |name: &str| {
            let site = name.split('-').next().unwrap_or_default();
            NodeSpec::new(name)
                .version(OLD)
                .label("group", group)
                .label("site", site)
                .behavior(behavior.clone())
        };
        self.fleet.add(names.split(' ').map(node)).await
    }

    pub(crate) async fn policy(&self, name: &str, spec: Value) -> Result<Object> {
        self.apply(&json!({"apiVersion": OURS, "kind": "RolloutPolicy", "metadata": {"name": name}, "spec": spec})).await
    }

    /// For the nodes of the group of that name, under a policy of that name.
    pub(crate) async fn release(
        &self,
        name: &str,
        version: &str,
        policy: Value,
    ) -> Result<DesiredState> {
        self.policy(name, policy).await?;
        let spec = json!({"labelSelector": selector(name), "version": version, "image": PAYLOAD, "policy": name, "concurrency": 5});
        DesiredState::create(self, "HostRelease", name, spec).await
    }

    /// For the nodes of the group of that name.
    pub(crate) async fn prepull(&self, name: &str) -> Result<UpgradeJob> {
        let fields = json!({"images": [format!("{name}:1")], "labelSelector": selector(name), "concurrency": 5, "failureTolerate": "1"});
        let manifest = json!({
            "apiVersion": "operations.kubeedge.io/v1alpha2", "kind": "ImagePrePullJob",
            "metadata": {"name": name}, "spec": {"imagePrePullTemplate": fields},
        });
        UpgradeJob::apply(self, &manifest).await
    }

    pub(crate) async fn veto(&self, node: &str, why: &str) -> Result<()> {
        let patch = json!({"metadata": {"annotations": {"nodeward.dev/not-now": why}}});
        self.object("v1", "Node", node).patch(&patch).await.map(drop)
    }

    /// The specs of the `RolloutAction`s for a job, a release or a set.
    pub(crate) async fn actions_for(&self, name: &str) -> Result<Vec<Value>> {
        let all = self.list(OURS, "RolloutAction", "").await?.into_iter();
        Ok(all
            .map(|mut it| it["spec"].take())
            .filter(|spec| spec["target"]["name"] == name)
            .collect())
    }
}

fn selector(group: &str) -> Value {
    json!({"matchLabels": {"group": group}})
}

impl Deref for World {
    type Target = ControlPlane;

    fn deref(&self) -> &ControlPlane {
        &self.cluster
    }
}

/// Runs these cases in turn, since they share one tab, and names each that fails.
macro_rules! in_turn {
    ($world:expr; $($case:path),+ $(,)?) => {{
        use futures::FutureExt;
        let mut failures = Vec::new();
        $(match std::panic::AssertUnwindSafe(Box::pin($case($world))).catch_unwind().await {
            Ok(Ok(())) => {}
            Ok(Err(error)) => failures.push(format!("{}: {error:#}", stringify!($case))),
            Err(_) => failures.push(format!("{}: it panicked", stringify!($case))),
        })+
        anyhow::ensure!(failures.is_empty(), "{}", failures.join("\n\n"));
    }};
}
pub(crate) use in_turn;
