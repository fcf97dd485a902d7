//! The Pods on a node, and the reasons that they give not to upgrade it.

use jiff::{SignedDuration, Timestamp};
use nodeward_api::TASK_LABEL;
use nodeward_core::{Meta, Node, Query, Selector, text};
use nodeward_rollout::Drain;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use crate::version::VersionFrom;
use crate::{ALLOW_UNDRAINED_ANNOTATION, preconditions};

/// What an upgrade reads of a Pod. It decodes from the API's JSON.
#[derive(Clone, Debug, Deserialize)]
pub struct Workload {
    pub(crate) metadata: Meta,
    #[serde(default)]
    spec: Spec,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: String,
    volumes: Vec<Volume>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Volume {
    empty_dir: Option<IgnoredAny>,
}

/// A policy's `drain`, as a claim keeps it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct DrainRules {
    pub timeout: SignedDuration,
    #[serde(default)]
    pub force: bool,
    #[serde(default)]
    pub delete_empty_dir_data: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    spare: Option<Box<Selector>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    skip_terminating_after: Option<SignedDuration>,
}

impl From<&Drain> for DrainRules {
    fn from(drain: &Drain) -> Self {
        Self {
            timeout: drain.timeout,
            force: drain.force,
            delete_empty_dir_data: drain.delete_empty_dir_data,
            spare: drain.spare.clone().map(Box::new),
            skip_terminating_after: drain.skip_terminating_after,
        }
    }
}

/// For a reboot whose policy has none.
impl Default for DrainRules {
    fn default() -> Self {
        Self {
            timeout: Drain::DEFAULT_TIMEOUT,
            force: false,
            delete_empty_dir_data: false,
            spare: None,
            skip_terminating_after: None,
        }
    }
}

impl DrainRules {
    /// For a digest that a record stores, so it must stay the same from release to release.
    pub(crate) fn terms(&self) -> serde_json::Value {
        let spare = self.spare.as_ref().map(ToString::to_string);
        serde_json::json!([self.force, self.delete_empty_dir_data, spare])
    }

    pub(crate) fn spares(&self, pod: &Workload) -> bool {
        self.spare.as_ref().is_some_and(|spare| spare.matches(&pod.metadata.labels))
    }

    /// Whether it has been terminating for too long to wait for.
    pub(crate) fn skips(&self, pod: &Workload, now: Timestamp) -> bool {
        let overdue = pod.metadata.deletion_timestamp.map(|due| now.duration_since(due));
        overdue.zip(self.skip_terminating_after).is_some_and(|(overdue, limit)| overdue >= limit)
    }
}

impl Workload {
    /// Lists the Pods that have not ended, on one node or on all.
    pub fn query(node: Option<&str>) -> Query {
        // The name is a Node's, and so cannot hold the selector's syntax.
        let place = node.map(|name| format!("spec.nodeName={name},")).unwrap_or_default();
        Query::default().fields(format!("{place}status.phase!=Succeeded,status.phase!=Failed"))
    }

    pub(crate) fn node(&self) -> &str {
        &self.spec.node_name
    }

    /// A DaemonSet's Pod would come straight back, a static one is the Node's own, and ours do the
    /// upgrade. Without `own_namespace`, ours are known by their labels alone.
    pub(crate) fn must_leave(&self, own_namespace: Option<&str>) -> bool {
        let pod = &self.metadata;
        let is_fixed = pod
            .controller()
            .is_some_and(|owner| matches!(owner.kind.as_str(), "DaemonSet" | "Node"));
        let is_ours = own_namespace.is_none_or(|own| pod.namespace == own)
            && (pod.labels.contains_key(TASK_LABEL)
                || pod.labels.get("app.kubernetes.io/name").is_some_and(|name| name == "nodeward"));
        !is_fixed && !is_ours
    }
}

/// Why a node with these Pods, which must all leave, is not upgraded. With no `drain`, any stops it.
pub(crate) fn objection(
    node: &Node,
    source: VersionFrom,
    pods: &[Workload],
    drain: Option<&DrainRules>,
) -> Option<String> {
    let named = |is_meant: fn(&Workload) -> bool| {
        let staying = pods.iter().filter(|pod| pod.metadata.deletion_timestamp.is_none());
        let staying = staying.filter(|pod| !drain.is_some_and(|drain| drain.spares(pod)));
        let names = staying.filter(|pod| is_meant(pod)).map(|pod| pod.metadata.key());
        Some(text::some_of(names, 3)).filter(|names| !names.is_empty())
    };
    let Some(drain) = drain else {
        return named(|_| true).map(|names| {
            format!(
                "{}, and this one runs {names}: name a RolloutPolicy that has drain, or annotate the \
                 job with {ALLOW_UNDRAINED_ANNOTATION}=true (in a release, allow: [Undrained])",
                preconditions::why_drain(node, source)
            )
        });
    };
    let bare =
        named(|pod| pod.metadata.controller().is_none()).filter(|_| !drain.force).map(|names| {
            format!(
                "no controller would make {names} again (drain.force in the policy allows that)"
            )
        });
    let with_data = named(|pod| pod.spec.volumes.iter().any(|volume| volume.empty_dir.is_some()));
    let with_data = with_data.filter(|_| !drain.delete_empty_dir_data).map(|names| {
        format!("{names} would lose the data in an emptyDir (drain.deleteEmptyDirData in the policy allows that)")
    });
    let causes: Vec<_> = bare.into_iter().chain(with_data).collect();
    (!causes.is_empty()).then(|| format!("the node cannot be drained: {}", causes.join(", and ")))
}
