//! A simulated node's machine: its guard at work in real time, and its agent's reports to the Node.
//!
//! An executable names the version that it reports, and the transaction that has brought it.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use nodeward_runner::{Check, VersionFrom, host::Host as _, simulation::Machine};
use serde_json::json;
use tokio::{
    sync::{Mutex, MutexGuard, Notify, watch},
    time::{Instant, sleep, timeout},
};

use super::{Behavior, Install, Release, SimulatedNode};

/// The guard's own pauses are made for real agents. Ours begin this short, and grow towards them.
const FIRST_PAUSE: Duration = Duration::from_millis(1);

pub(super) struct Host {
    state: Mutex<State>,
    born: Instant,
    wake: Notify,
    steps: watch::Sender<()>,
}

pub(super) struct State {
    pub machine: Machine,
    node: SimulatedNode,
    /// By transaction.
    payloads: HashMap<String, String>,
    installed: HashSet<String>,
    starts_reported: usize,
    is_guarded: bool,
    is_disconnected: bool,
}

fn value<'a>(executable: &'a str, key: &str) -> Option<&'a str> {
    executable.split(' ').find_map(|word| word.strip_prefix(key)?.strip_prefix('='))
}

impl Host {
    pub(super) fn start(node: SimulatedNode, installs: watch::Sender<Vec<Install>>) -> Arc<Self> {
        let state = State {
            machine: Machine::default(),
            node,
            payloads: HashMap::new(),
            installed: HashSet::new(),
            starts_reported: 0,
            is_guarded: false,
            is_disconnected: false,
        };
        let (state, born) = (Mutex::new(state), Instant::now());
        let host =
            Arc::new(Self { state, born, wake: Notify::new(), steps: watch::Sender::default() });
        tokio::spawn(host.clone().run_guard(installs));
        host
    }

    /// `node` is a new one if its Node was made again.
    pub(super) async fn enter(&self, node: &SimulatedNode) -> MutexGuard<'_, State> {
        let mut state = self.lock().await;
        state.node = node.clone();
        state
    }

    async fn lock(&self) -> MutexGuard<'_, State> {
        let state = self.state.lock().await;
        state.machine.set_clock(self.born.elapsed());
        state
    }

    pub(super) fn wake_guard(&self) {
        self.wake.notify_one();
    }

    pub(super) fn guard_steps(&self) -> watch::Receiver<()> {
        self.steps.subscribe()
    }

    async fn run_guard(self: Arc<Self>, installs: watch::Sender<Vec<Install>>) {
        let (mut next, mut pause) = (None, FIRST_PAUSE);
        loop {
            pause = match timeout(next.unwrap_or(Duration::MAX), self.wake.notified()).await {
                Ok(()) => FIRST_PAUSE,
                Err(_) => pause.saturating_mul(2),
            };
            let mut state = self.lock().await;
            next = state.machine.run_guard().map(|longest| longest.min(pause));
            if state.machine.reboot_if_asked() {
                state.report_boot().await;
            }
            state.is_guarded = next.is_some();
            state.report_starts(&installs).await;
            self.steps.send_replace(());
        }
    }
}

impl State {
    /// Makes the machine one that `check` fits, and gives the transaction its payload.
    pub(super) fn offer(&mut self, transaction: &str, check: &Check, release: &Release) {
        let source = check.profile.version_source();
        if source != VersionFrom::Agent {
            // The machine has one daemon, and this takes the agent's place.
            self.machine.furnish(&check.profile, "v0.1.0");
            let runtime = if source == VersionFrom::Runtime { "runtime" } else { "hidden" };
            let fault = if *release == Release::Crashing { " exits" } else { "" };
            let executable = format!(
                "version={0} transaction={transaction} {runtime}={0}{fault}",
                check.version
            );
            self.payloads.insert(transaction.into(), executable);
            return;
        }
        let current = self.node.version();
        let agent = self.machine.agent().filter(|_| !self.is_guarded);
        // A test has changed the node's version behind our back.
        if agent.is_some_and(|agent| value(&agent, "reports") != Some(&current)) {
            (self.machine, self.starts_reported) = (Machine::default(), 0);
        }
        self.machine.furnish(&check.profile, &format!("reports={current}"));
        // The Node shows the first agent already.
        self.starts_reported = self.starts_reported.max(1);

        let prefix =
            current.split_inclusive("-kubeedge-").next().filter(|prefix| *prefix != current);
        let (prefix, version) = (prefix.unwrap_or_default(), &check.version);
        let behavior = match release {
            Release::Good => format!("reports={prefix}{version}"),
            Release::Mislabelled(other) => format!("reports={prefix}{other}"),
            Release::Unrunnable => "foreign".into(),
            Release::Strict => "strict".into(),
            Release::Crashing => "exits".into(),
            Release::Disconnected => "link=none".into(),
        };
        let executable = format!("version={version} transaction={transaction} {behavior}");
        self.payloads.insert(transaction.into(), executable);
    }

    pub(super) fn payload(&self, transaction: &str) -> String {
        self.payloads.get(transaction).cloned().unwrap_or_default()
    }

    pub(super) async fn report_boot(&mut self) {
        let info = json!({"bootID": format!("boot-{}", self.machine.now().boot)});
        self.node.report_info(info).await.ok();
    }

    async fn report_starts(&mut self, installs: &watch::Sender<Vec<Install>>) {
        let starts = self.machine.systemd.borrow().starts[self.starts_reported..].to_vec();
        self.starts_reported += starts.len();
        for agent in starts {
            if let (Some(version), Some(id)) =
                (value(&agent, "version"), value(&agent, "transaction"))
                && self.installed.insert(id.into())
            {
                let (node, version, transaction) =
                    (self.node.name().into(), version.into(), id.into());
                installs.send_modify(|all| all.push(Install { node, version, transaction }));
            }
            if let Some(version) = value(&agent, "reports") {
                report(&self.node, version).await;
            }
            if let Some(version) = value(&agent, "runtime") {
                let version = format!("containerd://{}", version.trim_start_matches('v'));
                self.node.report_info(json!({"containerRuntimeVersion": version})).await.ok();
            }
            let is_disconnected = value(&agent, "link").is_some() || self.machine.is_cut_off();
            if std::mem::replace(&mut self.is_disconnected, is_disconnected) != is_disconnected {
                let behavior = if is_disconnected { Behavior::Offline } else { Behavior::Healthy };
                self.node.set(behavior).await.ok();
            }
        }
    }
}

/// Repeats the report for a while, as an agent would while the API server is away.
async fn report(node: &SimulatedNode, version: &str) {
    for _ in 0..240 {
        if node.set_version(version).await.is_ok() {
            return;
        }
        sleep(Duration::from_millis(250)).await;
    }
}
