//! A task Pod as the cache keeps it.

use std::collections::BTreeMap;

use jiff::Timestamp;
use nodeward_api::JOB_UID_LABEL;
use nodeward_core::redact;
use nodeward_core::task::Address;
use serde::Deserialize;

pub(crate) const ADDRESS_ANNOTATION: &str = "nodeward.dev/address";
pub(crate) const STAGE_ANNOTATION: &str = "nodeward.dev/stage";
pub(crate) const ATTEMPT_ANNOTATION: &str = "nodeward.dev/attempt";
pub(crate) const MEMO_ANNOTATION: &str = "nodeward.dev/memo";
pub(crate) const CREATED_ANNOTATION: &str = "nodeward.dev/created";

/// What tasks read of a Pod. It decodes from the API's JSON, and its messages are [redacted](redact).
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "wire::Pod")]
#[non_exhaustive]
pub struct TaskPod {
    /// Its name.
    pub name: String,
    /// Its UID.
    pub uid: String,
    /// Its node, controller and job.
    pub address: Address,
    /// Its job's UID.
    pub job_uid: String,
    /// Whether the job owns it. The engine deletes no other Pod by itself.
    pub is_job_owned: bool,
    /// As in [`NewPod`](crate::NewPod).
    pub stage: String,
    /// As in [`NewPod`](crate::NewPod).
    pub attempt: u32,
    /// As in [`NewPod`](crate::NewPod).
    pub memo: String,
    /// When it was created, by the controller's clock and not the API server's.
    pub created: Timestamp,
    /// Whether it is being deleted.
    pub is_deleting: bool,
    /// Whether an init container has the pull policy `Always`, which an admission rule may have set.
    pub pulls_init_image_always: bool,
    /// `status.phase`.
    pub phase: String,
    /// `status.reason`, such as `OutOfpods` when the kubelet has rejected it.
    pub reason: String,
    /// `status.message`.
    pub message: String,
    /// Whether its sandbox exists; `None` until the kubelet says.
    pub has_sandbox: Option<bool>,
    /// Its init containers and containers, once the kubelet has reported them.
    pub containers: Vec<Container>,
}

/// A container's status.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Container {
    /// Its name.
    pub name: String,
    /// Whether the runtime has its image.
    pub has_image: bool,
    /// Its `imageID`, such as `docker.io/library/nginx@sha256:…`.
    pub image_id: String,
    /// What it is doing.
    pub state: ContainerState,
}

/// What a container is doing.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
#[expect(missing_docs, reason = "the variants and fields are those of Kubernetes' ContainerState")]
pub enum ContainerState {
    Waiting {
        #[serde(default)]
        reason: String,
        #[serde(default)]
        message: String,
    },
    Running {},
    Terminated {
        exit_code: i32,
        #[serde(default)]
        reason: String,
        #[serde(default)]
        message: String,
        finished_at: Option<Timestamp>,
    },
}

impl TaskPod {
    /// The status of a container or an init container.
    pub fn container(&self, name: &str) -> Option<&Container> {
        self.containers.iter().find(|container| container.name == name)
    }

    /// Why the kubelet refused or evicted the Pod, if it did: a full node, say, or disk pressure.
    pub fn rejection(&self) -> Option<String> {
        (self.phase == "Failed" && !self.reason.is_empty()).then(|| {
            format!("the kubelet rejected the Pod: {}: {}", self.reason, self.message.trim())
        })
    }

    /// Whether its sandbox has gone after a container ran, as it does when the node boots. The
    /// kubelet then starts none of its other containers, and leaves them waiting for good.
    pub fn has_lost_sandbox(&self) -> bool {
        let has_run = |it: &Container| matches!(it.state, ContainerState::Terminated { .. });
        self.has_sandbox == Some(false)
            && self.phase == "Pending"
            && self.containers.iter().any(has_run)
    }

    /// Why nothing has run yet, as far as the Pod's status shows.
    pub fn why_not_started(&self) -> Option<&'static str> {
        if self.containers.is_empty() {
            Some("the node's agent has not reported on the Pod")
        } else if self.has_sandbox == Some(false)
            && !self.containers.iter().any(|container| container.has_image)
        {
            Some(
                "the Pod has no sandbox, or its first pull has not ended: check the node's network plugin and pause image, or give task Pods the host's network",
            )
        } else {
            None
        }
    }
}

impl TryFrom<wire::Pod> for TaskPod {
    type Error = Box<dyn std::error::Error>;

    fn try_from(wire::Pod { mut metadata, spec, status }: wire::Pod) -> Result<Self, Self::Error> {
        let job_uid = metadata.labels.remove(JOB_UID_LABEL).ok_or("no job UID")?;
        let mut annotation = |key| metadata.annotations.remove(key).unwrap_or_default();
        let sandbox = status
            .conditions
            .iter()
            .find(|condition| condition.r#type == "PodReadyToStartContainers");
        let containers =
            status.init_container_statuses.into_iter().chain(status.container_statuses).map(
                |container| {
                    // The API allows an empty state, and means "waiting" by it.
                    let waiting =
                        ContainerState::Waiting { reason: String::new(), message: String::new() };
                    let mut state = container.state.0.ok().flatten().unwrap_or(waiting);
                    if let ContainerState::Waiting { message, .. }
                    | ContainerState::Terminated { message, .. } = &mut state
                    {
                        *message = redact(message);
                    }
                    Container {
                        name: container.name,
                        has_image: !container.image_id.is_empty(),
                        image_id: container.image_id,
                        state,
                    }
                },
            );
        Ok(Self {
            address: annotation(ADDRESS_ANNOTATION).parse()?,
            stage: annotation(STAGE_ANNOTATION),
            attempt: annotation(ATTEMPT_ANNOTATION).parse()?,
            memo: annotation(MEMO_ANNOTATION),
            created: annotation(CREATED_ANNOTATION)
                .parse()
                .ok()
                .or(metadata.creation_timestamp)
                .unwrap_or_default(),
            // Pods that a deleted job orphaned have no owner, and are still the job's to clear away.
            // A revision's id ends in its owner's UID.
            is_job_owned: metadata.owner_references.iter().all(|it| job_uid.ends_with(&it.uid)),
            job_uid,
            name: metadata.name,
            uid: metadata.uid,
            is_deleting: metadata.deletion_timestamp.is_some(),
            pulls_init_image_always: spec
                .init_containers
                .iter()
                .any(|init| init.image_pull_policy == "Always"),
            phase: status.phase,
            reason: status.reason,
            message: redact(&status.message),
            has_sandbox: sandbox.map(|condition| condition.status == "True"),
            containers: containers.collect(),
        })
    }
}

mod wire {
    use nodeward_core::{Lenient, Owner};

    use super::{BTreeMap, ContainerState, Deserialize, Timestamp};

    #[derive(Default, Deserialize)]
    #[serde(default)]
    pub(super) struct Pod {
        pub(super) metadata: Metadata,
        pub(super) spec: Spec,
        pub(super) status: Status,
    }

    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    pub(super) struct Spec {
        pub(super) init_containers: Vec<InitContainer>,
    }

    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    pub(super) struct InitContainer {
        pub(super) image_pull_policy: String,
    }

    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    pub(super) struct Metadata {
        pub(super) name: String,
        pub(super) uid: String,
        pub(super) creation_timestamp: Option<Timestamp>,
        pub(super) deletion_timestamp: Option<Timestamp>,
        pub(super) labels: BTreeMap<String, String>,
        pub(super) annotations: BTreeMap<String, String>,
        pub(super) owner_references: Vec<Owner>,
    }

    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    pub(super) struct Status {
        pub(super) phase: String,
        pub(super) reason: String,
        pub(super) message: String,
        pub(super) conditions: Vec<Condition>,
        pub(super) init_container_statuses: Vec<Container>,
        pub(super) container_statuses: Vec<Container>,
    }

    #[derive(Default, Deserialize)]
    #[serde(default)]
    pub(super) struct Condition {
        pub(super) r#type: String,
        pub(super) status: String,
    }

    #[derive(Default, Deserialize)]
    #[serde(default)]
    pub(super) struct Container {
        pub(super) name: String,
        #[serde(rename = "imageID")]
        pub(super) image_id: String,
        pub(super) state: Lenient<Option<ContainerState>>,
    }
}
