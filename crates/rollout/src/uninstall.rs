//! What any kind of job needs of [`Controller::wind_down`](nodeward_core::Controller::wind_down)
//! and [`Controller::uninstall`](nodeward_core::Controller::uninstall).

use futures::{StreamExt, TryStreamExt, stream};
use kube::api::Patch;
use nodeward_api::TASK_LABEL;
use nodeward_core::{ApiError, Context, Endpoint, Kind, Meta, Query};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;

use crate::desired::standing;
use crate::{Desired, DesiredObject, DesiredShape, Job, PAUSED_ANNOTATION, Shape};

const DELETES_AT_ONCE: usize = 32;

/// Pauses the unfinished jobs, so that none goes on by itself after a later installation. Gives them.
pub async fn pause_jobs(context: &Context, shape: &Shape) -> Result<Vec<Job>, ApiError> {
    let Some(endpoint) = shape.kind.discover(context.client()).await? else {
        return Ok(Vec::new());
    };
    let mut jobs: Vec<Job> = endpoint.list(&Job::query()).await?;
    jobs.retain(|job| job.summary.is_ok() && !job.is_finished());
    pause(&endpoint, shape, jobs.iter()).await?;
    Ok(jobs)
}

/// Pauses the releases or sets, and the standing jobs. Gives each one's last revision as a job.
pub async fn pause_desired(
    context: &Context,
    own: &DesiredShape,
    shape: &Shape,
) -> Result<Vec<Job>, ApiError> {
    let mut all = Vec::new();
    if let Some(endpoint) = own.kind.discover(context.client()).await? {
        let objects: Vec<DesiredObject> = endpoint.list(&Query::default()).await?;
        pause(&endpoint, shape, objects.iter().map(|it| &*it.object)).await?;
        all.extend(objects.iter().map(|it| Desired::new(it, own, shape)));
    }
    if own.takes_standing
        && let Some(endpoint) = shape.kind.discover(context.client()).await?
    {
        let mut jobs: Vec<Job> = endpoint.list(&Job::query()).await?;
        jobs.retain(|job| standing::revision_of(job).is_some());
        pause(&endpoint, shape, jobs.iter()).await?;
        all.extend(jobs.iter().map(|job| Desired::of_standing(job, shape)));
    }
    Ok(all.iter().filter_map(|it| Some(it.job_of(it.revision.as_ref()?, &[]))).collect())
}

async fn pause(
    endpoint: &Endpoint,
    shape: &Shape,
    jobs: impl Iterator<Item = &Job>,
) -> Result<(), ApiError> {
    let pause = Patch::Merge(json!({"metadata": {"annotations": {PAUSED_ANNOTATION: "true"}}}));
    for job in jobs {
        if job.switch(PAUSED_ANNOTATION) == Ok(true) {
            continue;
        }
        let (controller, job) = (shape.name, job.meta.name.as_str());
        match endpoint.patch::<IgnoredAny>(job, &pause).await {
            Ok(_) => tracing::info!(controller, job, "paused"),
            Err(error) if error.is_transient() => return Err(error),
            // One job that an admission rule protects must not block the uninstall.
            Err(error) => tracing::warn!(controller, job, "{error}"),
        }
    }
    Ok(())
}

/// Deletes the task Pods of this kind.
pub async fn delete_pods(context: &Context, shape: &Shape) -> Result<(), ApiError> {
    #[derive(Deserialize)]
    struct Pod {
        metadata: Meta,
    }
    let pods = context.endpoint(Kind::POD).within(&context.settings().namespace);
    let ours = Query::default().labels(format!("{TASK_LABEL}={}", shape.name)).metadata_only();
    let delete = |Pod { metadata }| {
        let pods = pods.clone();
        async move { pods.delete(&metadata.name, Some(&metadata.uid)).await }
    };
    let listed: Vec<Pod> = pods.list(&ours).await?;
    stream::iter(listed).map(delete).buffer_unordered(DELETES_AT_ONCE).try_collect().await
}
