//! The few fields of a Node that controllers read. The rest, mostly its image list, is never kept.

use std::collections::BTreeMap;
use std::fmt;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::Patch;
use serde::Deserialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::{Key, Labels, Objects, patch};

/// All Nodes, by name.
pub type Fleet = Objects<Node>;

/// Annotations with other keys are dropped.
const KEPT_ANNOTATIONS: [&str; 2] = ["nodeward.dev/", "cluster-autoscaler.kubernetes.io/"];
/// The taints by which the cluster autoscaler and Karpenter announce that a node is about to go.
const DEPARTURE_TAINTS: [&str; 2] = ["ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted"];
/// The conditions that keep new Pods off a Ready node while they are `True`.
const PRESSURES: [&str; 5] =
    ["DiskPressure", "MemoryPressure", "NetworkUnavailable", "OutOfDisk", "PIDPressure"];

/// A Node, slimmed. It decodes from the API's JSON.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(from = "wire::Node")]
#[non_exhaustive]
pub struct Node {
    /// Its name.
    pub name: String,
    /// Differs when a Node is created again under the same name.
    pub uid: String,
    /// For writes that must not rest on a stale view.
    pub resource_version: String,
    /// When it registered.
    pub created: Timestamp,
    /// All its labels.
    pub labels: Labels,
    /// Our own annotations, and the cluster autoscaler's.
    pub annotations: BTreeMap<String, String>,
    /// Whether it is cordoned.
    pub unschedulable: bool,
    /// Whether it is being deleted or scaled away.
    pub departing: bool,
    /// Its first condition of type `Ready`.
    pub ready: Option<ReadyCondition>,
    /// When we saw it become Ready, or cease to be. `None` unless it has been [followed](Self::follow).
    pub readiness_since: Option<Timestamp>,
    /// The types of the conditions that nodeward has set on it.
    pub own_conditions: Vec<String>,
    /// Which of the conditions that keep Pods away are `True`, such as `DiskPressure`.
    pub pressures: Vec<&'static str>,
    /// The taints that keep Pods away, except those that only mirror a condition or a cordon.
    pub taints: Vec<Taint>,
    /// `status.nodeInfo.kubeletVersion`, which need not parse.
    pub kubelet_version: String,
    /// `status.nodeInfo.containerRuntimeVersion`, such as `containerd://1.7.24`.
    pub runtime_version: String,
    /// Such as `linux`.
    pub operating_system: String,
    /// Such as `arm64`.
    pub architecture: String,
    /// Changes at each boot.
    pub boot_id: String,
    /// A hash of its UID and machine id, which changes when it is installed anew. Never 0.
    pub installation: u32,
    /// Its addresses of type `InternalIP`, as written.
    pub internal_ips: Vec<String>,
}

/// A Node's `Ready` condition.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
#[expect(missing_docs, reason = "the fields are those of Kubernetes' NodeCondition")]
pub struct ReadyCondition {
    pub status: String,
    pub reason: String,
    pub message: String,
    pub last_heartbeat_time: Option<Timestamp>,
    pub last_transition_time: Option<Timestamp>,
}

/// A taint of a Node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the fields are those of Kubernetes' Taint")]
pub struct Taint {
    pub key: String,
    pub value: String,
    pub effect: String,
}

impl fmt::Display for Taint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.key, self.effect)
    }
}

impl Node {
    /// Whether its `DiskPressure` condition is `True`.
    pub fn has_disk_pressure(&self) -> bool {
        self.pressures.contains(&"DiskPressure")
    }

    /// Whether its `Ready` condition is `True`.
    pub fn is_ready(&self) -> bool {
        self.ready.as_ref().is_some_and(|ready| ready.status == "True")
    }

    /// Whether its agent is in touch, and is not Ready only because it has no network plugin.
    pub fn lacks_only_network(&self) -> bool {
        // A kubelet with several complaints puts brackets around them.
        self.ready.as_ref().is_some_and(|ready| {
            let message = ready.message.trim_start_matches("container ");
            ready.status == "False" && message.starts_with("runtime network not ready")
        })
    }

    /// Since when it has not been Ready; `None` if it is.
    pub fn down_since(&self) -> Option<Timestamp> {
        let stamp = || self.ready.as_ref()?.last_transition_time;
        (!self.is_ready()).then(|| self.readiness_since.or_else(stamp).unwrap_or(self.created))
    }

    /// Times its readiness by our clock, since a node's own can be far off. `old` is what we saw last.
    pub fn follow(&mut self, old: Option<&Self>, now: Timestamp) {
        let since = match (old, &self.ready) {
            (Some(old), _) if old.is_ready() == self.is_ready() => old.readiness_since,
            // It is the control plane that marks a silent node, and stamps that.
            (None, Some(ready)) if ready.status == "Unknown" => ready.last_transition_time,
            _ => None,
        };
        self.readiness_since = Some(since.map_or(now, |since| since.min(now)));
    }

    /// A patch that lifts its cordon, unless it has changed since it was read.
    pub fn uncordon(&self) -> Patch<Value> {
        let (old, new) = (json!({"spec": {}}), json!({"spec": {"unschedulable": false}}));
        patch::conditional(&self.resource_version, &old, &new)
    }

    /// For a Pod that outlives every job, and goes with the node.
    pub fn as_owner(&self) -> OwnerReference {
        OwnerReference {
            api_version: "v1".to_owned(),
            kind: "Node".to_owned(),
            name: self.name.clone(),
            uid: self.uid.clone(),
            ..OwnerReference::default()
        }
    }

    /// Its key in a [`Fleet`].
    pub fn key(&self) -> Key {
        Key { namespace: String::new(), name: self.name.clone() }
    }
}

impl FromIterator<Node> for Fleet {
    fn from_iter<I: IntoIterator<Item = Node>>(nodes: I) -> Self {
        nodes.into_iter().map(|node| (node.key(), node)).collect()
    }
}

impl From<wire::Node> for Node {
    fn from(wire::Node { metadata, spec, status }: wire::Node) -> Self {
        let is_kept = |key: &str| KEPT_ANNOTATIONS.iter().any(|prefix| key.starts_with(prefix));
        let tainted =
            spec.taints.iter().any(|taint| DEPARTURE_TAINTS.contains(&taint.key.as_str()));
        let holds = |name: &&str| {
            let mut conditions = status.conditions.iter();
            conditions.any(|condition| condition.r#type == *name && condition.rest.status == "True")
        };
        let pressures = PRESSURES.into_iter().filter(holds).collect();
        let mut taints = spec.taints;
        taints.retain(|taint| {
            taint.effect != "PreferNoSchedule" && !taint.key.starts_with("node.kubernetes.io/")
        });
        taints.shrink_to_fit();
        let types = status.conditions.iter().map(|condition| &condition.r#type);
        let own_conditions = types.filter(|name| name.starts_with("Nodeward")).cloned().collect();
        let ready = status.conditions.into_iter().find(|condition| condition.r#type == "Ready");
        let internal =
            status.addresses.into_iter().filter(|address| address.r#type == "InternalIP");
        let mut internal_ips: Vec<_> = internal.map(|address| address.address).collect();
        internal_ips.shrink_to_fit();
        let hash = Sha256::digest(format!("{}/{}", metadata.uid, status.node_info.machine_id));
        Self {
            installation: u32::from_be_bytes([hash[0], hash[1], hash[2], hash[3]]).max(1),
            name: metadata.name,
            uid: metadata.uid,
            resource_version: metadata.resource_version,
            created: metadata.creation_timestamp.unwrap_or_default(),
            labels: metadata.labels.into(),
            annotations: metadata.annotations.into_iter().filter(|(key, _)| is_kept(key)).collect(),
            unschedulable: spec.unschedulable,
            departing: tainted || metadata.deletion_timestamp.is_some(),
            ready: ready.map(|condition| condition.rest),
            readiness_since: None,
            own_conditions,
            pressures,
            taints,
            kubelet_version: status.node_info.kubelet_version,
            runtime_version: status.node_info.container_runtime_version,
            operating_system: status.node_info.operating_system,
            architecture: status.node_info.architecture,
            boot_id: status.node_info.boot_id,
            internal_ips,
        }
    }
}

mod wire {
    use super::{BTreeMap, Deserialize, ReadyCondition, Taint, Timestamp};

    #[derive(Default, Deserialize)]
    #[serde(default)]
    pub(super) struct Node {
        pub(super) metadata: Metadata,
        pub(super) spec: Spec,
        pub(super) status: Status,
    }

    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    pub(super) struct Metadata {
        pub(super) name: String,
        pub(super) uid: String,
        pub(super) resource_version: String,
        pub(super) creation_timestamp: Option<Timestamp>,
        pub(super) deletion_timestamp: Option<Timestamp>,
        pub(super) labels: BTreeMap<String, String>,
        pub(super) annotations: BTreeMap<String, String>,
    }

    #[derive(Default, Deserialize)]
    #[serde(default)]
    pub(super) struct Spec {
        pub(super) unschedulable: bool,
        pub(super) taints: Vec<Taint>,
    }

    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    pub(super) struct Status {
        pub(super) conditions: Vec<Condition>,
        pub(super) addresses: Vec<Address>,
        pub(super) node_info: Info,
    }

    #[derive(Default, Deserialize)]
    #[serde(default)]
    pub(super) struct Condition {
        pub(super) r#type: String,
        #[serde(flatten)]
        pub(super) rest: ReadyCondition,
    }

    #[derive(Default, Deserialize)]
    #[serde(default)]
    pub(super) struct Address {
        pub(super) r#type: String,
        pub(super) address: String,
    }

    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    pub(super) struct Info {
        pub(super) kubelet_version: String,
        pub(super) container_runtime_version: String,
        pub(super) operating_system: String,
        pub(super) architecture: String,
        #[serde(rename = "bootID")]
        pub(super) boot_id: String,
        #[serde(rename = "machineID")]
        pub(super) machine_id: String,
    }
}
