//! Any Pod of a runtime's namespace. Only of fuses and consumers is anything kept.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use k8s_openapi::api::core::v1::{ContainerStatus, PodCondition, PodStatus};
use nodeward_core::{Meta, Query};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::{ConsumerPod, DaemonPod};

#[derive(Debug, PartialEq, Deserialize)]
#[serde(from = "Wire")]
pub(crate) struct Pod {
    /// Set if it may be a fuse.
    pub(crate) daemon: Option<Box<DaemonPod>>,
    /// Set if it has a volume claim, and has not ended.
    pub(crate) consumer: Option<Box<ConsumerPod>>,
}

/// What ties a Pod to a runtime.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Link {
    pub(crate) namespace: String,
    pub(crate) target: Target,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Target {
    VolumeClaim(String),
    DaemonSet(String),
    /// The label that a fuse follows which has outlived its DaemonSet.
    Label(String),
}

impl Pod {
    /// A fuse that has failed still says why.
    pub(crate) fn query() -> Query {
        Query::default().fields("status.phase!=Succeeded")
    }

    /// Each with the Pod's name.
    fn links(&self, namespace: &str) -> Vec<(Link, &str)> {
        let daemon = self.daemon.iter().map(|pod| (pod.target.clone(), pod.name.as_str()));
        let claims = self.consumer.iter().flat_map(|pod| {
            let claims = pod.volumes.iter().map(|volume| Target::VolumeClaim(volume.claim.clone()));
            claims.map(|target| (target, pod.key.name.as_str()))
        });
        let link = |(target, name)| (Link { namespace: namespace.to_owned(), target }, name);
        daemon.chain(claims).map(link).collect()
    }
}

/// Pods by their links.
#[derive(Default)]
pub(crate) struct PodIndex(HashMap<Link, BTreeMap<Box<str>, Arc<Pod>>>);

impl PodIndex {
    pub(crate) fn get(&self, link: &Link) -> impl Iterator<Item = &Arc<Pod>> + use<'_> {
        self.0.get(link).into_iter().flat_map(BTreeMap::values)
    }

    /// Returns the links whose Pods have changed.
    pub(crate) fn replace(
        &mut self,
        namespace: &str,
        old: Option<&Arc<Pod>>,
        new: Option<&Arc<Pod>>,
    ) -> Vec<Link> {
        let mut changed = Vec::new();
        for (link, name) in old.iter().flat_map(|pod| pod.links(namespace)) {
            let pods = self.0.entry(link.clone()).or_default();
            pods.remove(name);
            if pods.is_empty() {
                self.0.remove(&link);
            }
            changed.push(link);
        }
        if let Some(pod) = new {
            for (link, name) in pod.links(namespace) {
                self.0.entry(link.clone()).or_default().insert(name.into(), pod.clone());
                changed.push(link);
            }
        }
        if old == new { Vec::new() } else { changed }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Wire {
    pub(super) metadata: Meta,
    pub(super) spec: Spec,
    pub(super) status: PodStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Spec {
    pub(super) node_name: Option<String>,
    pub(super) node_selector: BTreeMap<String, String>,
    pub(super) affinity: Value,
    pub(super) volumes: Vec<Volume>,
    pub(super) init_containers: Vec<Container>,
    pub(super) containers: Vec<Container>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Volume {
    pub(super) name: String,
    pub(super) persistent_volume_claim: Option<VolumeClaim>,
    pub(super) empty_dir: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct VolumeClaim {
    pub(super) claim_name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Container {
    pub(super) name: String,
    pub(super) volume_mounts: Vec<VolumeMount>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct VolumeMount {
    pub(super) name: String,
    pub(super) mount_propagation: String,
}

impl Wire {
    pub(super) fn condition(&self, name: &str) -> Option<&PodCondition> {
        self.status.conditions.iter().flatten().find(|condition| condition.type_ == name)
    }

    pub(super) fn statuses(&self) -> impl Iterator<Item = &ContainerStatus> {
        self.status.init_container_statuses.iter().chain(&self.status.container_statuses).flatten()
    }
}

impl From<Wire> for Pod {
    fn from(pod: Wire) -> Self {
        Self {
            daemon: DaemonPod::of(&pod).map(Box::new),
            consumer: ConsumerPod::of(&pod).map(Box::new),
        }
    }
}
