//! The objects that belong to a runtime.

use std::collections::BTreeSet;
use std::sync::Arc;

use nodeward_core::{Key, Objects, text};

use crate::labels::{Claimant, Claims, key};
use crate::objects::{DaemonSet, Fuse, Link, Runtime, RuntimeId, RuntimeKind, Target, Volume};

pub(crate) struct Surroundings {
    pub(crate) runtime: Arc<Runtime>,
    pub(crate) kind: &'static RuntimeKind,
    pub(crate) fuse: Fuse,
    pub(crate) label_key: String,
    /// Its own volume claim, and those of the reference datasets that it serves.
    pub(super) volume_claims: BTreeSet<Key>,
    volume: Option<Arc<Volume>>,
    /// The other runtimes that claim its key.
    rivals: Vec<RuntimeId>,
}

impl Surroundings {
    pub(crate) fn find(
        kind: &'static RuntimeKind,
        runtime: Arc<Runtime>,
        daemon_sets: &Objects<DaemonSet>,
        volumes: &Objects<Volume>,
        claims: &Claims,
    ) -> Self {
        let fuse = runtime.fuse(kind, daemon_sets);
        let label_key = runtime.label_key(&fuse);
        // Two runtimes can have one key, and so one volume name.
        let is_ours =
            |volume: &&Arc<Volume>| volume.runtime.as_ref().is_none_or(|it| *it == runtime.key);
        // A reference dataset's volume and its dormant DaemonSet both claim this runtime's key.
        let volume_claim = |claimant: &Claimant| match claimant {
            Claimant::Volume(name) => volumes.get(name).filter(is_ours)?.bound_to.clone(),
            Claimant::DaemonSet(Key { namespace, name }) => {
                let owners = &daemon_sets.get_in(namespace, name)?.owners;
                let dataset = owners.iter().find(|owner| owner.kind == "Dataset")?;
                Some(Key { namespace: namespace.clone(), name: dataset.name.clone() })
            }
            Claimant::Runtime(_) => None,
        };
        let keys = [runtime.claimed_keys(), vec![label_key.clone()]].concat();
        let borrowed = keys.iter().flat_map(|key| claims.of(key)).filter_map(volume_claim);
        // A volume may be bound in advance to any text, and this goes into a request's path.
        let borrowed = borrowed.filter(|claim| text::is_object_name(&claim.namespace));
        let rivals =
            claims.runtimes(&label_key).filter(|id| (id.kind, &id.key) != (kind, &runtime.key));
        Self {
            volume_claims: borrowed.chain([runtime.key.clone()]).collect(),
            volume: volumes.get(&key::joined_name(&runtime.key)).filter(is_ours).cloned(),
            rivals: rivals.cloned().collect(),
            runtime,
            kind,
            fuse,
            label_key,
        }
    }

    pub(super) fn daemon_set(&self) -> Option<&DaemonSet> {
        match &self.fuse {
            Fuse::Own(set) => Some(set),
            Fuse::Borrowed | Fuse::Disabled | Fuse::Missing => None,
        }
    }

    /// What ties its fuses and its consumers to it.
    pub(crate) fn links(&self) -> Vec<Link> {
        if matches!(self.fuse, Fuse::Borrowed) {
            return Vec::new();
        }
        let Key { namespace, name } = &self.runtime.key;
        let fuses = [
            Target::DaemonSet(self.kind.daemon_set_of(name)),
            Target::Label(self.label_key.clone()),
        ];
        let consumers = self.volume_claims.iter().map(|Key { namespace, name }| Link {
            namespace: namespace.clone(),
            target: Target::VolumeClaim(name.clone()),
        });
        let fuses = fuses.into_iter().map(|target| Link { namespace: namespace.clone(), target });
        fuses.chain(consumers).collect()
    }

    pub(super) fn shared_key(&self) -> Option<String> {
        (!self.rivals.is_empty()).then(|| {
            format!(
                "the node label {} also belongs to {}: when either is deleted, Fluid removes it from under the other",
                self.label_key,
                text::some_of(&self.rivals, 3)
            )
        })
    }

    pub(super) fn mismatched_keys(&self) -> Option<String> {
        let (set, volume) = (self.daemon_set()?, self.volume.as_ref()?);
        let stated = volume.stated_key.as_ref()?;
        (!set.label_keys.is_empty() && !set.label_keys.contains(stated)).then(|| {
            format!(
                "mounts will hang: the DaemonSet {} waits for the node label {}, but the PersistentVolume {} sets {stated}",
                set.key.name, self.label_key, volume.name
            )
        })
    }
}
