//! `--uninstall`, which the chart runs before Helm deletes anything.

use std::time::Duration;

use anyhow::{Result, anyhow};
use kube::api::Patch;
use nodeward_core::{ApiError, BoxError, Context, Kind, Query, Registry};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

const DEPLOYMENT: Kind =
    Kind { group: "apps", versions: &["v1"], name: "Deployment", plural: "deployments" };
const CONTROLLER_PODS: &str =
    "app.kubernetes.io/name=nodeward,app.kubernetes.io/component=controller";
/// With the time to stop, this stays within the five minutes that Helm waits by default.
const TIME_TO_SETTLE: Duration = Duration::from_secs(180);
/// A controller exits within five seconds, so a Pod that stays this long is on a node that is down.
const TIME_TO_STOP: Duration = Duration::from_secs(30);
const PAUSE: Duration = Duration::from_secs(1);
const ATTEMPTS: usize = 5;

pub(crate) async fn run(registry: &Registry, context: &Context) -> Result<()> {
    let wind_down = async {
        for controller in registry.controllers() {
            persist(async || controller.wind_down(context).await).await?;
        }
        anyhow::Ok(())
    };
    timeout(TIME_TO_SETTLE, wind_down).await.unwrap_or_else(|_| {
        tracing::warn!("not all work has settled in {TIME_TO_SETTLE:?}");
        Ok(())
    })?;
    persist(async || Ok(stop_controllers(context).await?)).await?;
    for controller in registry.controllers() {
        persist(async || controller.uninstall(context).await).await?;
    }
    tracing::info!("nothing of an unfinished job is left, and the jobs are paused");
    Ok(())
}

/// A running controller would make again whatever is removed.
async fn stop_controllers(context: &Context) -> Result<(), ApiError> {
    let namespace = &context.settings().namespace;
    let stop = Patch::Merge(json!({"spec": {"replicas": 0}}));
    let deployments = context.endpoint(DEPLOYMENT).within(namespace);
    match deployments.patch_subresource::<Value>("nodeward", "scale", &stop).await {
        Err(error) if error.is_not_found() => return Ok(()),
        scaled => scaled?,
    };
    let pods = context.endpoint(Kind::POD).within(namespace);
    let ours = Query::default().labels(CONTROLLER_PODS).metadata_only();
    let stopped = async {
        while !pods.list::<Value>(&ours).await?.is_empty() {
            sleep(PAUSE).await;
        }
        Ok(())
    };
    timeout(TIME_TO_STOP, stopped).await.unwrap_or(Ok(()))
}

/// Each step can be repeated, and a Node's own heartbeat can make one fail.
async fn persist(step: impl AsyncFn() -> Result<(), BoxError>) -> Result<()> {
    for _ in 1..ATTEMPTS {
        match step().await {
            Ok(()) => return Ok(()),
            Err(error) => tracing::warn!("{error}"),
        }
        sleep(PAUSE).await;
    }
    step().await.map_err(|error| anyhow!(error))
}
