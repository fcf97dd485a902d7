//! Who needs which key.

use std::collections::BTreeMap;
use std::fmt;

use futures::future::try_join_all;
use kube::Client;
use nodeward_core::{ApiError, Endpoint, Key, Query};

use crate::objects::{DAEMON_SET, DaemonSet, Runtime, RuntimeId, RuntimeKind, VOLUME, Volume};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Claimant {
    Runtime(RuntimeId),
    DaemonSet(Key),
    Volume(String),
}

impl fmt::Display for Claimant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Runtime(id) => id.fmt(f),
            Self::DaemonSet(key) => write!(f, "DaemonSet {key}"),
            Self::Volume(name) => write!(f, "PersistentVolume {name}"),
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Claims(BTreeMap<String, Vec<Claimant>>);

impl Claims {
    /// Asks the API server, bypassing every cache. If one answer is missing, there is none.
    pub(super) async fn read(client: &Client) -> Result<Self, ApiError> {
        let (all, metadata) = (Query::default(), Query::default().metadata_only());
        let daemon_sets = Endpoint::new(client, DAEMON_SET);
        let volumes = Endpoint::new(client, VOLUME);
        let (daemon_sets, volumes, kinds) = tokio::try_join!(
            daemon_sets.list::<DaemonSet>(&all),
            volumes.list::<Volume>(&all),
            RuntimeKind::installed(client),
        )?;
        let mut claims = Self::by(&daemon_sets, &volumes);
        // Runtimes last: a new one exists before its DaemonSet and its volume do.
        let lists =
            try_join_all(kinds.iter().map(|(_, endpoint)| endpoint.list::<Runtime>(&metadata)))
                .await?;
        for (&(kind, _), runtimes) in kinds.iter().zip(lists) {
            for runtime in runtimes {
                let keys = runtime.claimed_keys();
                claims.add(&Claimant::Runtime(RuntimeId { key: runtime.key, kind }), &keys);
            }
        }
        Ok(claims)
    }

    /// The claims of these objects alone.
    pub(crate) fn by(daemon_sets: &[DaemonSet], volumes: &[Volume]) -> Self {
        let mut claims = Self::default();
        for set in daemon_sets {
            claims.add(&Claimant::DaemonSet(set.key.clone()), &set.label_keys);
        }
        for volume in volumes {
            claims.add(&Claimant::Volume(volume.name.clone()), &volume.claimed_keys());
        }
        claims
    }

    pub(crate) fn runtimes(&self, key: &str) -> impl Iterator<Item = &RuntimeId> + use<'_> {
        self.of(key).iter().filter_map(|claimant| match claimant {
            Claimant::Runtime(id) => Some(id),
            Claimant::DaemonSet(_) | Claimant::Volume(_) => None,
        })
    }

    pub(crate) fn of(&self, key: &str) -> &[Claimant] {
        self.0.get(key).map_or(&[], Vec::as_slice)
    }

    pub(super) fn add(&mut self, claimant: &Claimant, keys: &[String]) {
        for key in keys {
            self.0.entry(key.clone()).or_default().push(claimant.clone());
        }
    }

    pub(super) fn withdraw(&mut self, claimant: &Claimant, keys: &[String]) {
        for key in keys {
            let claimants = self.0.entry(key.clone()).or_default();
            claimants.retain(|other| other != claimant);
            if claimants.is_empty() {
                self.0.remove(key);
            }
        }
    }
}
