use std::sync::Arc;

use jiff::Timestamp;
use nodeward_core::{Key, Objects, Owner};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{DaemonSet, RuntimeKind};
use crate::labels::key;

/// Our condition.
pub(crate) const FUSES_HEALTHY: &str = "FusesHealthy";
/// Fluid's condition.
pub(crate) const FUSES_READY: &str = "FusesReady";

/// A runtime of any kind. It decodes whatever its spec and status hold, so it always makes its claims.
#[derive(Debug, Deserialize)]
#[serde(from = "Wire")]
pub(crate) struct Runtime {
    pub(crate) key: Key,
    pub(crate) uid: String,
    pub(crate) resource_version: String,
    pub(crate) created: Timestamp,
    pub(crate) deleted: Option<Timestamp>,
    dataset_uid: Option<String>,
    /// Fluid's finalizer or field manager is on it.
    pub(crate) touched_by_fluid: bool,
    pub(crate) spec: Spec,
    /// Null until someone has written one.
    pub(crate) status: Value,
}

#[derive(Debug)]
pub(crate) struct Spec {
    fuse_disabled: bool,
    has_profile: bool,
    /// The clean policy has a fuse stop with its last consumer.
    pub(crate) on_demand: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Condition {
    pub(crate) r#type: String,
    pub(crate) status: String,
    pub(crate) reason: Option<String>,
    pub(crate) message: Option<String>,
    pub(crate) last_probe_time: Option<String>,
    pub(crate) last_transition_time: Option<String>,
}

/// What serves a runtime's mounts.
#[derive(Clone, Debug)]
pub(crate) enum Fuse {
    Own(Arc<DaemonSet>),
    /// Another runtime, whose status Fluid copies over this one's.
    Borrowed,
    Disabled,
    Missing,
}

impl Runtime {
    pub(crate) fn fuse(&self, kind: &RuntimeKind, daemon_sets: &Objects<DaemonSet>) -> Fuse {
        let name = kind.daemon_set_of(&self.key.name);
        let daemon_set = daemon_sets.get_in(&self.key.namespace, &name);
        let owned_by = |set: &DaemonSet, kind| {
            set.owners.iter().any(|owner| owner.kind == kind && owner.name == self.key.name)
        };
        // Fluid gives GooseFS's no owner.
        let unowned_fuse = |set: &DaemonSet| set.owners.is_empty() && !set.label_keys.is_empty();
        match daemon_set {
            _ if self.spec.fuse_disabled => Fuse::Disabled,
            Some(set) if owned_by(set, kind.api.name) || unowned_fuse(set) => {
                Fuse::Own(set.clone())
            }
            Some(set) if owned_by(set, "Dataset") => Fuse::Borrowed,
            // The runtime that Fluid makes for a reference dataset has no profile.
            _ if kind.api.name == "ThinRuntime" && !self.spec.has_profile => Fuse::Borrowed,
            _ => Fuse::Missing,
        }
    }

    /// Both forms of its key: which is in use depends on the version of Fluid that installed it.
    pub(crate) fn claimed_keys(&self) -> Vec<String> {
        key::both_forms(&self.key, self.dataset_uid.as_deref())
    }

    /// The key that its fuses follow.
    pub(crate) fn label_key(&self, fuse: &Fuse) -> String {
        let computed = key::current_form(&self.key, self.dataset_uid.as_deref());
        let Fuse::Own(set) = fuse else {
            return computed;
        };
        // The user's own node selector may name another runtime's key as well.
        let mut own = self.claimed_keys().into_iter();
        own.find(|key| set.label_keys.contains(key))
            .or_else(|| set.label_keys.first().cloned())
            .unwrap_or(computed)
    }

    /// Whether the DaemonSet was made for an earlier runtime of this name.
    pub(crate) fn has_inherited(&self, set: &DaemonSet) -> bool {
        if set.owners.is_empty() {
            set.created < self.created
        } else {
            set.owners.iter().all(|owner| owner.uid != self.uid)
        }
    }

    pub(crate) fn health_condition(&self) -> Option<Condition> {
        let mut conditions = self.status["conditions"].as_array()?.iter();
        Condition::deserialize(conditions.find(|it| it["type"] == FUSES_HEALTHY)?).ok()
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Wire {
    metadata: Metadata,
    spec: Value,
    status: Value,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    namespace: String,
    name: String,
    uid: String,
    resource_version: String,
    creation_timestamp: Timestamp,
    deletion_timestamp: Option<Timestamp>,
    finalizers: Vec<String>,
    owner_references: Vec<Owner>,
    managed_fields: Vec<Manager>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Manager {
    manager: String,
}

impl From<Wire> for Runtime {
    fn from(Wire { metadata, spec, status }: Wire) -> Self {
        let fuse_says = |field: &str, value: Value| {
            ["fuse", "client"].iter().any(|part| spec[part][field] == value)
        };
        let dataset = metadata.owner_references.into_iter().find(|owner| owner.kind == "Dataset");
        Self {
            key: Key { namespace: metadata.namespace, name: metadata.name },
            uid: metadata.uid,
            resource_version: metadata.resource_version,
            created: metadata.creation_timestamp,
            deleted: metadata.deletion_timestamp,
            dataset_uid: dataset.map(|owner| owner.uid),
            touched_by_fluid: metadata
                .finalizers
                .iter()
                .any(|name| name.ends_with("-runtime-controller-finalizer"))
                || metadata
                    .managed_fields
                    .iter()
                    .any(|entry| entry.manager.ends_with("runtime-controller")),
            spec: Spec {
                fuse_disabled: fuse_says("disabled", true.into()),
                has_profile: spec["profileName"].as_str().is_some_and(|name| !name.is_empty()),
                on_demand: fuse_says("cleanPolicy", "OnDemand".into()),
            },
            status,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn an_older_fluids_long_key_is_told_from_another_runtimes() {
        let (name, owners) = ("x".repeat(52), json!([{"kind": "Dataset", "uid": "uid"}]));
        let metadata = json!({"namespace": "n", "name": name, "ownerReferences": owners});
        let runtime: Runtime = from_value(json!({ "metadata": metadata })).unwrap();
        let long = format!("fluid.io/f-n-{name}");
        let pod = json!({"nodeSelector": {"fluid.io/f-a-other": "true", &long: "true"}});
        let set = from_value(json!({"spec": {"template": {"spec": pod}}})).unwrap();
        assert_eq!(runtime.label_key(&Fuse::Own(Arc::new(set))), long);
    }
}
