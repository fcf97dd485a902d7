//! What every task Pod has in common.

use std::collections::BTreeMap;
use std::str::FromStr;

use k8s_openapi::api::core::v1::{
    LocalObjectReference, Pod, PodSpec, ResourceRequirements, SecurityContext, Toleration,
};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use nodeward_api::{JOB_UID_LABEL, TASK_LABEL};
use nodeward_core::clock;
use nodeward_core::task::Address;
use serde::Deserialize;
use sha2::{Digest, Sha256};

use crate::pod::{
    ADDRESS_ANNOTATION, ATTEMPT_ANNOTATION, CREATED_ANNOTATION, MEMO_ANNOTATION, STAGE_ANNOTATION,
};

/// A sidecar would keep a task Pod from ending, and needs an image and a network of its own.
const DEFAULT_LABELS: [(&str, &str); 4] = [
    ("app.kubernetes.io/managed-by", "nodeward"),
    ("sidecar.istio.io/inject", "false"),
    ("istio.io/dataplane-mode", "none"),
    ("kuma.io/sidecar-injection", "disabled"),
];
const DEFAULT_ANNOTATIONS: [(&str, &str); 3] = [
    ("linkerd.io/inject", "disabled"),
    ("consul.hashicorp.com/connect-inject", "false"),
    ("cluster-autoscaler.kubernetes.io/safe-to-evict", "true"),
];

/// A task's part of a Pod.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct NewPod {
    /// A short lower-case word. With the attempt it makes the Pod's name, so a repeated create is harmless.
    pub stage: &'static str,
    /// Counts from 0.
    pub attempt: u32,
    /// Anything that the task wants to read back from the Pod.
    pub memo: String,
    /// Containers, volumes and security settings. [`PodSettings::build`] adds the rest.
    pub spec: PodSpec,
    /// Whether the work can go on without it. If admission refuses it, the task then finds that in
    /// [`AtNode::refusal`](crate::AtNode::refusal), and nothing fails.
    pub is_optional: bool,
}

impl NewPod {
    /// A Pod with no memo.
    pub fn new(stage: &'static str, attempt: u32, spec: PodSpec) -> Self {
        Self { stage, attempt, memo: String::new(), spec, is_optional: false }
    }

    /// The same Pod with the operator's resources in place of [`no_resources`], if it has those.
    pub(crate) fn with_usual_resources(&self) -> Option<Self> {
        let (mut pod, none) = (self.clone(), no_resources());
        for container in &mut pod.spec.containers {
            container.resources.take_if(|resources| *resources == none);
        }
        (pod != *self).then_some(pod)
    }
}

/// For a container that never runs. The zeros are spelt out, or a `LimitRange` would fill in its defaults.
pub fn no_resources() -> ResourceRequirements {
    let zeros = |names: &[&str]| {
        names.iter().map(|name| ((*name).to_owned(), Quantity("0".to_owned()))).collect()
    };
    ResourceRequirements {
        requests: Some(zeros(&["cpu", "memory", "ephemeral-storage"])),
        // For these two, 0 is no limit. For storage, a kubelet would evict the Pod at its first byte.
        limits: Some(zeros(&["cpu", "memory"])),
        claims: None,
    }
}

/// For a container that is root on the node, whichever user its image names.
pub fn as_root() -> SecurityContext {
    SecurityContext {
        privileged: Some(true),
        run_as_user: Some(0),
        run_as_group: Some(0),
        ..SecurityContext::default()
    }
}

/// What the operator adds to every task Pod. It parses from JSON with these fields in camel case.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct PodSettings {
    labels: BTreeMap<String, String>,
    annotations: BTreeMap<String, String>,
    /// For each container that runs.
    resources: Option<ResourceRequirements>,
    priority_class_name: String,
    host_network: bool,
    image_pull_secrets: Vec<String>,
}

impl FromStr for PodSettings {
    type Err = serde_json::Error;

    fn from_str(json: &str) -> Result<Self, Self::Err> {
        serde_json::from_str(json)
    }
}

impl PodSettings {
    /// Whether task Pods use the node's network, and so run on a node that has no network plugin.
    pub fn has_host_network(&self) -> bool {
        self.host_network
    }

    pub(crate) fn has_pull_secrets(&self) -> bool {
        !self.image_pull_secrets.is_empty()
    }

    /// The whole Pod: bound to its node, tolerating every taint, run once, with no token.
    pub fn build(
        &self,
        address: &Address,
        job_uid: &str,
        owner: OwnerReference,
        pod: NewPod,
    ) -> Pod {
        let NewPod { stage, attempt, memo, spec, .. } = pod;
        let (task, place) =
            (address.task(), Sha256::digest(format!("{job_uid}/{}", address.node())));
        let (address_text, attempt_text) = (address.to_string(), attempt.to_string());
        let created = format!("{:.3}", clock::now());
        let ours = [
            (CREATED_ANNOTATION, &*created),
            (ADDRESS_ANNOTATION, &address_text),
            (STAGE_ANNOTATION, stage),
            (ATTEMPT_ANNOTATION, &attempt_text),
            (MEMO_ANNOTATION, &memo),
        ];
        let metadata = ObjectMeta {
            name: Some(format!("{task}-{}-{stage}-{attempt}", hex::encode(&place[..8]))),
            labels: Some(layered(
                &DEFAULT_LABELS,
                &self.labels,
                &[(JOB_UID_LABEL, job_uid), (TASK_LABEL, task)],
            )),
            annotations: Some(layered(&DEFAULT_ANNOTATIONS, &self.annotations, &ours)),
            owner_references: Some(vec![owner]),
            ..ObjectMeta::default()
        };
        Pod { metadata, spec: Some(self.complete(spec, address.node())), status: None }
    }

    fn complete(&self, mut spec: PodSpec, node: &str) -> PodSpec {
        for container in spec.containers.iter_mut().chain(spec.init_containers.iter_mut().flatten())
        {
            container.resources = container.resources.take().or_else(|| self.resources.clone());
        }
        let secrets =
            self.image_pull_secrets.iter().map(|name| LocalObjectReference { name: name.clone() });
        spec.image_pull_secrets.get_or_insert_default().extend(secrets);
        PodSpec {
            node_name: Some(node.to_owned()),
            restart_policy: Some("Never".to_owned()),
            automount_service_account_token: Some(false),
            enable_service_links: Some(false),
            // With no time limit: a Pod on a node that drops out may be the only record of its work.
            tolerations: Some(vec![Toleration {
                operator: Some("Exists".to_owned()),
                ..Toleration::default()
            }]),
            termination_grace_period_seconds: spec.termination_grace_period_seconds.or(Some(1)),
            priority_class_name: spec
                .priority_class_name
                .or_else(|| Some(self.priority_class_name.clone()).filter(|name| !name.is_empty())),
            host_network: spec.host_network.or(self.host_network.then_some(true)),
            ..spec
        }
    }
}

/// The operator's entries override our defaults, but not the entries by which we find a Pod.
fn layered(
    defaults: &[(&str, &str)],
    operators: &BTreeMap<String, String>,
    ours: &[(&str, &str)],
) -> BTreeMap<String, String> {
    let owned = |&(key, value): &(&str, &str)| (key.to_owned(), value.to_owned());
    let ours = ours.iter().filter(|(_, value)| !value.is_empty()).map(owned);
    defaults.iter().map(owned).chain(operators.clone()).chain(ours).collect()
}
