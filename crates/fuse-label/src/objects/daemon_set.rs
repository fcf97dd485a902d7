use std::collections::BTreeMap;

use jiff::Timestamp;
use nodeward_core::{Key, Kind, Node, Owner, Taint};
use serde::Deserialize;

use crate::labels::key;

pub(crate) const DAEMON_SET: Kind =
    Kind { group: "apps", versions: &["v1"], name: "DaemonSet", plural: "daemonsets" };

/// Any DaemonSet: no label selects the fuses of every kind, and one of any kind can claim a key.
#[derive(Debug, Deserialize)]
#[serde(from = "Wire")]
pub(crate) struct DaemonSet {
    pub(crate) key: Key,
    pub(crate) created: Timestamp,
    pub(crate) owners: Vec<Owner>,
    /// The fuse labels in its node selector.
    pub(crate) label_keys: Vec<String>,
    pod: PodSpec,
    /// Counts the changes of its template.
    template_generation: Option<String>,
    pub(crate) counts: Counts,
}

impl DaemonSet {
    /// What the node lacks for the selector, besides the label that Fluid sets at the first mount.
    pub(crate) fn unmet_selector(&self, node: &Node, label_key: &str) -> Option<String> {
        let mut wanted = self.pod.node_selector.iter().filter(|(key, _)| *key != label_key);
        let (key, value) =
            wanted.find(|(key, value)| node.labels.get(key) != Some(value.as_str()))?;
        Some(format!("{key}={value}"))
    }

    pub(crate) fn untolerated_taint<'a>(&self, node: &'a Node) -> Option<&'a Taint> {
        let is_tolerated = |taint| self.pod.tolerations.iter().any(|it| it.tolerates(taint));
        node.taints.iter().find(|taint| !is_tolerated(taint))
    }

    /// Whether a Pod of this generation differs from the template. A template that was changed back
    /// has a new generation too, which the count of updated Pods gives away.
    pub(crate) fn has_outgrown(&self, generation: Option<&String>) -> bool {
        generation.is_some_and(|its| Some(its) != self.template_generation.as_ref())
            && self.counts.updated < self.counts.current
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub(crate) struct Counts {
    #[serde(rename = "desiredNumberScheduled")]
    pub(crate) desired: usize,
    #[serde(rename = "currentNumberScheduled")]
    pub(crate) current: usize,
    #[serde(rename = "numberReady")]
    pub(crate) ready: usize,
    #[serde(rename = "numberAvailable")]
    pub(crate) available: usize,
    #[serde(rename = "numberUnavailable")]
    pub(crate) unavailable: usize,
    #[serde(rename = "updatedNumberScheduled")]
    pub(crate) updated: usize,
}

impl Counts {
    /// Fuses start on demand, so none of none is no shortfall.
    pub(crate) fn shortfall(self) -> usize {
        self.desired.saturating_sub(self.ready)
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Wire {
    metadata: Metadata,
    spec: Spec,
    status: Counts,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    namespace: String,
    name: String,
    creation_timestamp: Timestamp,
    owner_references: Vec<Owner>,
    annotations: Annotations,
}

#[derive(Default, Deserialize)]
struct Annotations {
    #[serde(rename = "deprecated.daemonset.template.generation")]
    template_generation: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    template: Template,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Template {
    spec: PodSpec,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodSpec {
    node_selector: BTreeMap<String, String>,
    tolerations: Vec<Toleration>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Toleration {
    key: String,
    operator: String,
    value: String,
    effect: String,
}

impl Toleration {
    fn tolerates(&self, taint: &Taint) -> bool {
        (self.key.is_empty() || self.key == taint.key)
            && (self.effect.is_empty() || self.effect == taint.effect)
            && (self.operator == "Exists" || self.value == taint.value)
    }
}

impl From<Wire> for DaemonSet {
    fn from(Wire { metadata, spec, status }: Wire) -> Self {
        let pod = spec.template.spec;
        Self {
            key: Key { namespace: metadata.namespace, name: metadata.name },
            created: metadata.creation_timestamp,
            owners: metadata.owner_references,
            label_keys: pod
                .node_selector
                .keys()
                .filter(|it| key::is_fuse_key(it))
                .cloned()
                .collect(),
            pod,
            template_generation: metadata.annotations.template_generation,
            counts: status,
        }
    }
}
