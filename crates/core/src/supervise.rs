//! Keeps one controller running: waits for its CRDs, checks its permissions, restarts it.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use crate::api::discover_all;
use crate::cache::lock;
use crate::{
    Backoff, BoxError, Context, Controller, Endpoint, Gauges, Kind, check_permissions, text,
};

/// Polled, because watching CRDs needs a permission and holds every schema of the cluster.
const DISCOVERY_INTERVAL: Duration = Duration::from_secs(3);
const LONGEST_RESTART_DELAY: Duration = Duration::from_secs(30);
/// After running this long, a controller's next failure is a new one.
const RECOVERED_AFTER: Duration = Duration::from_secs(60);

/// What a controller is doing.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ControllerState {
    /// It is looking for its CRDs and checking its permissions.
    Starting,
    /// It needs CRDs that are not installed, among them these.
    WaitingForCrd(String),
    /// It is at work.
    Running,
    /// It stopped for this reason, and will be restarted.
    Failing(String),
}

impl fmt::Display for ControllerState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Starting => write!(f, "starting"),
            Self::WaitingForCrd(names) => write!(f, "waiting for a CRD: {names}"),
            Self::Running => write!(f, "running"),
            Self::Failing(cause) => write!(f, "failing: {cause}"),
        }
    }
}

/// The states of a registry's controllers. It is empty while the registry is not running.
#[derive(Clone, Default)]
pub struct Health(Arc<Mutex<BTreeMap<&'static str, ControllerState>>>);

impl Health {
    /// Each controller's state, by name.
    pub fn states(&self) -> BTreeMap<&'static str, ControllerState> {
        lock(&self.0).clone()
    }
}

/// One controller's line in [`Health`], which logs each change once.
struct Reporter {
    health: Health,
    controller: &'static str,
    failing: Gauges,
}

impl Reporter {
    fn report(&mut self, state: &ControllerState) {
        let controller = self.controller;
        self.failing
            .set(&[("controller", controller)], matches!(state, ControllerState::Failing(_)));
        if lock(&self.health.0).insert(controller, state.clone()).as_ref() == Some(state) {
            return;
        }
        match state {
            ControllerState::Starting => {}
            ControllerState::Failing(_) => tracing::error!(controller, "{state}"),
            ControllerState::WaitingForCrd(_) | ControllerState::Running => {
                tracing::info!(controller, "{state}");
            }
        }
    }
}

impl Drop for Reporter {
    fn drop(&mut self) {
        lock(&self.health.0).remove(self.controller);
    }
}

pub(crate) async fn supervise(controller: Arc<dyn Controller>, context: Context, health: Health) {
    let help = "1 while a controller has stopped, and waits to be restarted";
    let failing = context.metrics().gauges("nodeward_controller_failing", help);
    let mut reporter = Reporter { health, controller: controller.name(), failing };
    reporter.report(&ControllerState::Starting);
    let mut backoff = Backoff::up_to(LONGEST_RESTART_DELAY);
    loop {
        let started = Instant::now();
        let Err(cause) = run_while_apis_stay(&controller, &context, &mut reporter).await else {
            continue;
        };
        context.metrics().failed(controller.name());
        reporter.report(&ControllerState::Failing(cause.to_string()));
        if started.elapsed() > RECOVERED_AFTER {
            backoff.reset();
        }
        sleep(backoff.next_delay()).await;
    }
}

/// Returns `Ok` when a CRD has come or gone.
async fn run_while_apis_stay(
    controller: &Arc<dyn Controller>,
    context: &Context,
    reporter: &mut Reporter,
) -> Result<(), BoxError> {
    let apis = controller.apis();
    let kinds = apis.kinds();
    let served = discover_all(context.client(), &kinds).await?;
    let changed = until_changed(context, &kinds, &served);

    let missing = apis.missing(|kind| served.iter().any(|endpoint| endpoint.kind() == *kind));
    if missing.is_empty() {
        let namespace = &context.settings().namespace;
        check_permissions(context.client(), namespace, &controller.rules()).await?;
        reporter.report(&ControllerState::Running);
    } else {
        let names = missing.iter().map(|kind| format!("{}.{}", kind.plural, kind.group));
        reporter.report(&ControllerState::WaitingForCrd(text::some_of(names, 3)));
    }
    let (controller, context) = (controller.clone(), context.serving(&served));
    // A task of its own, so that a panic arrives here as an error.
    let mut running = AbortOnDropHandle::new(tokio::spawn(async move {
        if missing.is_empty() {
            controller.run(context).await
        } else {
            run_without_apis(&*controller, &context).await
        }
    }));
    tokio::select! {
        ended = &mut running => Err(ended?.err().unwrap_or_else(|| "it stopped without a reason".into())),
        () = changed => {
            // Wait for it to be gone: two runs of one controller must never overlap.
            running.abort();
            drop(running.await);
            Ok(())
        }
    }
}

/// A failure here is no failure of the controller: whoever lacks its CRDs may well lack its rights.
async fn run_without_apis(controller: &dyn Controller, context: &Context) -> Result<(), BoxError> {
    let mut backoff = Backoff::up_to(LONGEST_RESTART_DELAY);
    loop {
        if let Err(error) = controller.run_without_apis(context.clone()).await {
            tracing::debug!(controller = controller.name(), "{error}");
        }
        sleep(backoff.next_delay()).await;
    }
}

async fn until_changed(context: &Context, kinds: &[Kind], served: &[Endpoint]) {
    let identify = |endpoint: &Endpoint| (endpoint.kind(), endpoint.version());
    loop {
        sleep(DISCOVERY_INTERVAL).await;
        // A failed look says nothing about the CRDs.
        if let Ok(now) = discover_all(context.client(), kinds).await
            && !now.iter().map(identify).eq(served.iter().map(identify))
        {
            return;
        }
    }
}
