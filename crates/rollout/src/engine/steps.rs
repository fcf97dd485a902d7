//! Takes a node's steps, and tells what a refusal means.

use std::sync::{Arc, Weak};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::Patch;
use nodeward_core::task::Address;
use nodeward_core::{ApiError, Node, text};
use serde_json::{Value, value::RawValue};

use super::setup::Refreshed;
use super::shared::Shared;
use crate::plan::StepError;
use crate::{Job, JobKind, NewPod, Refusal, Step, TaskPod};

const LONGEST_REFUSAL: usize = 300;

/// How a node's steps went.
pub(super) struct Taken {
    pub(super) node: String,
    pub(super) deleted: Vec<Arc<TaskPod>>,
    pub(super) refusal: Option<Refusal>,
    pub(super) result: Result<(), StepError>,
}

/// The job that steps are taken for.
pub(super) struct Target<T> {
    /// It is dropped when the job stops, which cancels the steps that still wait for their turn.
    pub(super) owner: Weak<OwnerReference>,
    pub(super) job: Arc<Job>,
    pub(super) task: Arc<T>,
    pub(super) refreshed: Refreshed,
}

impl<K: JobKind> Shared<K> {
    pub(super) async fn take_steps(
        &self,
        target: Target<K::Task>,
        node: String,
        steps: Vec<Step>,
    ) -> Taken {
        let Target { owner, job, task, refreshed } = target;
        if owner.strong_count() > 0 && steps.iter().any(|step| matches!(step, Step::CreatePod(_))) {
            self.refresh(&job, &task, &refreshed).await;
        }
        let _held = self.write_limit.acquire().await;
        let mut taken = Taken { node, deleted: Vec::new(), refusal: None, result: Ok(()) };
        for step in steps {
            let Some(owner) = owner.upgrade().as_deref().cloned() else {
                break;
            };
            taken.result = self.take_step((owner, &job.meta.uid), step, &mut taken).await;
            if taken.result.is_err() {
                break;
            }
        }
        taken
    }

    async fn take_step(
        &self,
        (owner, job_uid): (OwnerReference, &str),
        step: Step,
        Taken { node, deleted, refusal, .. }: &mut Taken,
    ) -> Result<(), StepError> {
        let address = Address::new(node, K::SHAPE.name, &owner.name)
            .map_err(|error| StepError::OfNode(error.to_string()))?;
        let creates = matches!(step, Step::CreatePod(_));
        let result = match step {
            Step::CreatePod(pod) => {
                let answer = self.create_pod(&address, job_uid, &owner, &pod).await;
                *refusal =
                    answer.as_ref().err().and_then(|it| refusal_in(it, &pod)).or(refusal.take());
                answer.or_else(|error| {
                    if pod.is_optional && error.is_refusal() { Ok(()) } else { Err(error) }
                })
            }
            Step::DeletePod(pod) => self
                .pods
                .endpoint()
                .delete(&pod.name, Some(&pod.uid))
                .await
                .map(|()| deleted.push(pod)),
            Step::PatchNodeStatus(patch) => {
                let sent = patch["metadata"]["annotations"].clone();
                let patched = self
                    .nodes
                    .endpoint()
                    .patch_status::<Box<RawValue>>(node, &Patch::Strategic(patch))
                    .await;
                if let Ok(patched) = &patched {
                    self.nodes.record(patched);
                    ensure_kept(&sent, patched)?;
                }
                patched.map(drop)
            }
        };
        result.map_err(|error| {
            self.note_step_failure(&address, &error);
            if error.is_conflict() && !creates {
                StepError::Passing(String::new())
            } else if error.is_webhook_failure() {
                StepError::Blocked(error.to_string())
            } else if error.is_conflict() || error.is_transient() {
                StepError::Passing(error.to_string())
            } else if creates {
                refusal_of_pod(&error.message, &self.context.settings().namespace)
            } else {
                StepError::Lasting(error.to_string())
            }
        })
    }

    async fn create_pod(
        &self,
        address: &Address,
        job_uid: &str,
        owner: &OwnerReference,
        pod: &NewPod,
    ) -> Result<(), ApiError> {
        let create = async |pod: NewPod| {
            let pod = self.options.pods.build(address, job_uid, owner.clone(), pod);
            let created = self.pods.endpoint().create::<Box<RawValue>>(&pod).await?;
            self.pods.record(&created);
            Ok::<_, ApiError>(())
        };
        match create(pod.clone()).await {
            // A LimitRange or a policy may demand a minimum of each container.
            Err(error)
                if error.is_refusal()
                    && !is_quota_full(&error)
                    && let Some(pod) = pod.with_usual_resources() =>
            {
                create(pod).await
            }
            created => created,
        }
    }

    /// Quietly: the same error may come from thousands of nodes, whose status shows it.
    pub(super) fn note_step_failure(&self, address: &Address, error: &ApiError) {
        if !error.is_conflict() {
            self.context.metrics().failed(K::SHAPE.name);
        }
        tracing::debug!(
            controller = K::SHAPE.name,
            job = address.job(),
            node = address.node(),
            "{error}"
        );
    }
}

/// The same patch would follow at once, and for ever.
fn ensure_kept(annotations: &Value, node: &RawValue) -> Result<(), StepError> {
    let node: Node = serde_json::from_str(node.get()).unwrap_or_default();
    let mut sent = annotations.as_object().into_iter().flatten();
    let is_dropped = |(key, value): &(&String, &Value)| {
        key.starts_with("nodeward.dev/")
            && node.annotations.get(*key).map(String::as_str) != value.as_str()
    };
    sent.find(is_dropped).map_or(Ok(()), |(key, _)| {
        Err(StepError::OfNode(format!(
            "admission drops the annotation {key} from the Node: allow it"
        )))
    })
}

fn is_quota_full(error: &ApiError) -> bool {
    error.message.contains("exceeded quota")
}

/// Without the Pod's name, so that the same refusal reads the same on every node.
fn cause_in(message: &str) -> &str {
    message.split_once(" is forbidden: ").map_or(message, |(_, cause)| cause)
}

fn refusal_in(error: &ApiError, pod: &NewPod) -> Option<Refusal> {
    let reason =
        format!("a Pod was refused: {}", text::clip(cause_in(&error.message), LONGEST_REFUSAL));
    match (is_quota_full(error), pod.is_optional) {
        (true, true) => Some(Refusal::Quota(reason)),
        (true, false) => Some(Refusal::QuotaOfWork(reason)),
        (false, true) if error.is_refusal() => Some(Refusal::Admission(reason)),
        (false, _) => None,
    }
}

/// Admission gives all its refusals one status code, so only the text tells them apart.
fn refusal_of_pod(message: &str, namespace: &str) -> StepError {
    let cause = cause_in(message);
    let has = |words| cause.contains(words);
    let of_job =
        |remedy: &str| StepError::OfJob(format!("task Pods are refused: {remedy}: {cause}"));
    if has("violates PodSecurity") {
        of_job(&format!(
            "label the namespace {namespace} with pod-security.kubernetes.io/enforce=privileged"
        ))
    } else if has("failed quota") {
        of_job("give them resources in the chart's taskPods")
    } else if has("no PriorityClass") {
        of_job("create the priority class of the chart's taskPods")
    } else if has("cannot create resource") {
        of_job("grant the permission, as the Helm chart does")
    } else if has("is being terminated") || (cause.starts_with("namespaces ") && has("not found")) {
        of_job(&format!("create the namespace {namespace}, or set --namespace"))
    } else if has("quota") {
        StepError::Blocked(format!("the Pod was refused: {cause}"))
    } else if has("error looking up service account") {
        StepError::Lasting(format!("the Pod was refused: {cause}"))
    } else {
        StepError::OfNode(format!("the Pod was refused: {cause}"))
    }
}
