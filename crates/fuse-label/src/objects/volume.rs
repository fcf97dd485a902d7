use std::collections::BTreeSet;

use nodeward_core::{Key, Kind, Meta};
use serde::Deserialize;

use crate::labels::key;

pub(crate) const VOLUME: Kind = Kind::core("PersistentVolume", "persistentvolumes");
const FLUID_DRIVER: &str = "fuse.csi.fluid.io";

/// Any `PersistentVolume`. Fluid's are named `<namespace>-<name>` after their runtime.
#[derive(Debug, Deserialize)]
#[serde(from = "Wire")]
pub(crate) struct Volume {
    pub(crate) name: String,
    is_fluids: bool,
    /// The label that Fluid's CSI plugin sets for it. Older versions do not state one.
    pub(crate) stated_key: Option<String>,
    /// The runtime that serves it. That of a reference dataset's volume is the physical one.
    pub(crate) runtime: Option<Key>,
    /// The `PersistentVolumeClaim` that it is bound to.
    pub(crate) bound_to: Option<Key>,
}

impl Volume {
    pub(crate) fn claimed_keys(&self) -> Vec<String> {
        let implied = self.is_fluids.then(|| key::with_suffix(&self.name));
        let served = self.runtime.as_ref().map(|it| key::with_suffix(&key::joined_name(it)));
        let keys: BTreeSet<_> =
            [implied, served, self.stated_key.clone()].into_iter().flatten().collect();
        keys.into_iter().collect()
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Wire {
    metadata: Meta,
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    csi: Csi,
    claim_ref: Option<Meta>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Csi {
    driver: String,
    volume_attributes: Attributes,
}

#[derive(Default, Deserialize)]
struct Attributes {
    mount_pod_node_selector_key: Option<String>,
    runtime_namespace: Option<String>,
    runtime_name: Option<String>,
}

impl From<Wire> for Volume {
    fn from(Wire { metadata, spec }: Wire) -> Self {
        let (is_fluids, stated) = (spec.csi.driver == FLUID_DRIVER, spec.csi.volume_attributes);
        let runtime = stated.runtime_namespace.zip(stated.runtime_name).filter(|_| is_fluids);
        Self {
            name: metadata.name,
            is_fluids,
            stated_key: stated.mount_pod_node_selector_key.filter(|key| !key.is_empty()),
            runtime: runtime.map(|(namespace, name)| Key { namespace, name }),
            bound_to: spec.claim_ref.map(|claim| claim.key()),
        }
    }
}
