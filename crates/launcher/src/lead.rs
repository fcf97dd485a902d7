//! Runs each controller while, and only while, this process leads it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use kube::Client;
use nodeward_core::{Context, Controller, Election, Metrics, Registry, Settings, Standbys};
use tokio::sync::watch;

use crate::flags::Flags;

/// Leaves time to exit within five seconds of SIGTERM when the API server does not answer.
const RESIGN_DEADLINE: Duration = Duration::from_secs(3);

/// The controllers that `--eligible-nodes` limits.
const FENCED: [&str; 2] = ["prepull", "upgrade"];

/// A live view of what this process leads.
#[derive(Clone)]
pub(crate) struct Leadership {
    leading: Arc<AtomicBool>,
    standbys: Option<watch::Receiver<Standbys>>,
}

impl Leadership {
    /// Whether it runs any controller.
    pub(crate) fn is_leading(&self) -> bool {
        self.leading.load(Ordering::Relaxed)
    }

    pub(crate) fn standbys(&self) -> Standbys {
        self.standbys.as_ref().map(|standbys| standbys.borrow().clone()).unwrap_or_default()
    }
}

pub(crate) struct Leader {
    client: Client,
    settings: Settings,
    metrics: Metrics,
    election: Option<Election>,
    leading: Arc<AtomicBool>,
}

impl Leader {
    pub(crate) fn new(
        client: Client,
        settings: Settings,
        metrics: Metrics,
        registry: &Registry,
        flags: &Flags,
    ) -> Self {
        let elect = flags.leader_elect;
        let election = elect.then(|| {
            let names = || registry.controllers().map(Controller::name);
            let election =
                Election::new(&client, &settings.namespace, identity()).for_controllers(names());
            if !names().any(|name| FENCED.contains(&name)) {
                return election;
            }
            // For the plugin, whose plans must come out as ours do.
            #[cfg(any(feature = "prepull", feature = "upgrade"))]
            let election = election.announcing(
                "nodeward.dev/host-network",
                flags.jobs.options().pods.has_host_network().to_string(),
            );
            election
                .announcing("nodeward.dev/eligible-nodes", settings.eligible_nodes.to_string())
                .announcing("nodeward.dev/node", settings.own_node.clone().unwrap_or_default())
        });
        Self { client, settings, metrics, election, leading: Arc::new(AtomicBool::new(!elect)) }
    }

    pub(crate) fn leadership(&self) -> Leadership {
        let standbys = self.election.as_ref().map(Election::standbys);
        Leadership { leading: self.leading.clone(), standbys }
    }

    /// A leader that loses the Lease drops its controllers and caches, and stands again.
    pub(crate) async fn run(&mut self, registry: &Registry) {
        let mut gauge = self.metrics.gauges("nodeward_leader", "1 while this process leads");
        let mut lead = |leading: bool| {
            gauge.set(&[], leading);
            self.leading.store(leading, Ordering::Relaxed);
        };
        let context =
            || Context::new(self.client.clone(), self.settings.clone(), self.metrics.clone());
        let Some(election) = &mut self.election else {
            lead(true);
            return registry.run(context()).await;
        };
        loop {
            lead(false);
            tracing::info!("standing by for the Lease");
            election.win().await;
            tracing::info!("leading");
            lead(true);
            let context = context().during(election.term());
            tokio::select! {
                biased;
                () = election.hold() => tracing::warn!("lost the Lease; the controllers have stopped"),
                () = registry.run(context) => return,
            }
        }
    }

    pub(crate) async fn resign(self) {
        let Some(mut election) = self.election else {
            return;
        };
        if !matches!(tokio::time::timeout(RESIGN_DEADLINE, election.resign()).await, Ok(Ok(()))) {
            tracing::warn!("could not free the Lease; a successor waits for it to expire");
        }
    }
}

/// The Pod's name, and the start time, since a restarted container keeps the name.
fn identity() -> String {
    let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "nodeward".to_owned());
    format!("{host}_{:x}", std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos())
}
