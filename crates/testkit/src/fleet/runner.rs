//! `nodeward-runner` on simulated nodes: the real transaction, on a host in memory.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use futures::FutureExt;
use nodeward_runner::{
    Action, Check, Report, Request, Verdict,
    simulation::{Executable, Machine},
    transaction::Stage,
};
use tokio::sync::watch;

use super::{Container, Exit, Fleet, SimulatedNode, host::Host};

const SHORTEST_HOLD: Duration = Duration::from_millis(1);

/// Answers the Pods of upgrade jobs. Every version is good until
/// [`set_release`](Self::set_release) says otherwise.
#[derive(Clone, Default)]
pub struct Runner {
    state: Arc<Mutex<State>>,
    installs: watch::Sender<Vec<Install>>,
    frozen: watch::Sender<bool>,
}

/// How the agent of one version behaves.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Release {
    /// It works.
    #[default]
    Good,
    /// It fails the trial run.
    Unrunnable,
    /// It passes the trial run, and rejects the node's configuration.
    Strict,
    /// It passes the check, and exits once it is installed.
    Crashing,
    /// It is healthy on the node, which stays offline for as long as it runs.
    Disconnected,
    /// It works, and reports this other version.
    Mislabelled(String),
}

/// One swap of a node's agent, whether or not it was rolled back.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Install {
    /// The node's name.
    pub node: String,
    /// The version that the job asked for.
    pub version: String,
    /// The UID of the job.
    pub transaction: String,
}

#[derive(Default)]
struct State {
    releases: HashMap<String, Release>,
    hold: Duration,
    hosts: HashMap<String, Arc<Host>>,
}

impl Runner {
    /// Makes the nodes of `fleet` answer upgrade Pods.
    pub fn install(fleet: &Fleet) -> Self {
        let runner = Self::default();
        let program = runner.clone();
        fleet.install(move |container: &Container| {
            let [_, "upgrade", request] = container.argv()[..] else {
                return None;
            };
            let (runner, node) = (program.clone(), container.node.clone());
            let request = Request::decode(request);
            let life = async move {
                match async { runner.answer(node, request?).await }.await {
                    Ok(report) => Exit::new(report.failure().is_some().into(), report.encode()),
                    Err(error) => Exit::new(1, format!("{error:#}")),
                }
            };
            Some(life.boxed())
        });
        runner
    }

    /// Decides how `version`, spelled as in the job, behaves on the nodes that check it from now on.
    pub fn set_release(&self, version: &str, release: Release) {
        self.state().releases.insert(version.into(), release);
    }

    /// How long an agent is probed, in place of the profile's time. The default is a millisecond.
    pub fn set_hold(&self, hold: Duration) {
        self.state().hold = hold;
    }

    /// While frozen, a Settle that would commit waits, so that a test can act on nodes in mid-upgrade.
    pub fn set_frozen(&self, frozen: bool) {
        self.frozen.send_replace(frozen);
    }

    /// Looks at a node's disk and units, or spoils them.
    pub async fn on_machine<T>(&self, node: &SimulatedNode, act: impl FnOnce(&Machine) -> T) -> T {
        act(&self.host(node).enter(node).await.machine)
    }

    /// Cuts a node's power, and boots it.
    pub async fn reboot(&self, node: &SimulatedNode) {
        let host = self.host(node);
        let mut state = host.enter(node).await;
        state.machine.reboot();
        state.report_boot().await;
        host.wake_guard();
    }

    /// Every install so far, in order.
    pub fn installs(&self) -> Vec<Install> {
        self.installs.borrow().clone()
    }

    /// The versions that were installed on `node`, in order.
    pub fn installs_on(&self, node: &str) -> Vec<String> {
        let installs = self.installs().into_iter();
        installs.filter(|install| install.node == node).map(|install| install.version).collect()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no holder of the lock panics")
    }

    fn host(&self, node: &SimulatedNode) -> Arc<Host> {
        let hosts = &mut self.state().hosts;
        let start = || Host::start(node.clone(), self.installs.clone());
        hosts.entry(node.name().into()).or_insert_with(start).clone()
    }

    async fn answer(&self, node: SimulatedNode, mut request: Request) -> anyhow::Result<Report> {
        let (host, id) = (self.host(&node), request.transaction.clone());
        match &mut request.action {
            Action::Check(check) => {
                let (release, hold) = self.terms_of(check);
                check.profile.health.hold = hold.try_into()?;
                host.enter(&node).await.offer(&id, check, &release);
            }
            Action::Settle(Verdict::Commit) => {
                self.frozen.subscribe().wait_for(|frozen| !frozen).await?;
            }
            _ => {}
        }
        let payload = Executable(host.enter(&node).await.payload(&id));
        let (mut stage, mut steps) = (Stage::new(request), host.guard_steps());
        let mut report = stage.advance(&host.enter(&node).await.machine, &payload)?;
        host.wake_guard();
        loop {
            if let Some(report) = report {
                host.wake_guard();
                return Ok(report);
            }
            steps.changed().await?;
            report = stage.advance(&host.enter(&node).await.machine, &payload)?;
        }
    }

    fn terms_of(&self, check: &Check) -> (Release, Duration) {
        let state = self.state();
        (
            state.releases.get(&check.version).cloned().unwrap_or_default(),
            state.hold.max(SHORTEST_HOLD),
        )
    }
}
