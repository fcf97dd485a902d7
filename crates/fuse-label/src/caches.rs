//! What the controller watches.

use std::collections::{BTreeMap, HashSet};

use futures::channel::mpsc::UnboundedSender;
use futures::future::try_join_all;
use nodeward_core::{ApiError, Cache, Context, Kind, Node, Query};

use crate::health::Surroundings;
use crate::labels::Sweeper;
use crate::objects::{
    DAEMON_SET, DaemonSet, Link, RUNTIME_KINDS, Runtime, RuntimeId, RuntimeKind, VOLUME, Volume,
};
use crate::pods::PodWatches;
use crate::{FuseLabel, NAME};

pub(crate) struct Caches {
    pub(crate) context: Context,
    pub(crate) runtimes: BTreeMap<&'static RuntimeKind, Cache<Runtime>>,
    pub(crate) daemon_sets: Cache<DaemonSet>,
    pub(crate) volumes: Option<Cache<Volume>>,
    pub(crate) nodes: Cache<Node>,
    pub(crate) pods: PodWatches,
    /// Its ledger knows who claims which label.
    pub(crate) sweeper: Sweeper,
}

impl Caches {
    pub(crate) async fn start(
        settings: &FuseLabel,
        context: Context,
        pods_changed: UnboundedSender<HashSet<Link>>,
    ) -> Result<Self, ApiError> {
        let served =
            RUNTIME_KINDS.iter().filter_map(|kind| Some((kind, context.served(kind.api)?)));
        let (kinds, endpoints): (Vec<_>, Vec<_>) = served.unzip();
        let (nodes, daemon_sets, volumes, runtimes) = tokio::try_join!(
            context.nodes(),
            Cache::start(context.endpoint(DAEMON_SET), Query::default()),
            watch_volumes(&context),
            try_join_all(
                endpoints.into_iter().map(|endpoint| Cache::start(endpoint, Query::default()))
            ),
        )?;
        Ok(Self {
            runtimes: kinds.into_iter().zip(runtimes).collect(),
            daemon_sets,
            volumes,
            pods: PodWatches::new(context.endpoint(Kind::POD), pods_changed),
            sweeper: Sweeper::new(&context, nodes.clone(), settings.cleanup, settings.orphan_grace),
            nodes,
            context,
        })
    }

    pub(crate) fn surroundings(&self, RuntimeId { key, kind }: &RuntimeId) -> Option<Surroundings> {
        let runtime = self.runtimes[kind].read().get_in(&key.namespace, &key.name)?.clone();
        let volumes = self.volumes.as_ref().map(Cache::read).unwrap_or_default();
        let (daemon_sets, ledger) = (self.daemon_sets.read(), self.sweeper.ledger());
        Some(Surroundings::find(kind, runtime, &daemon_sets, &volumes, ledger.claims()))
    }
}

/// Health can do without volumes. A sweep lists them for itself, and removes nothing if it may not.
async fn watch_volumes(context: &Context) -> Result<Option<Cache<Volume>>, ApiError> {
    match Cache::start(context.endpoint(VOLUME), Query::default()).await {
        Err(error) if error.is_forbidden() => {
            tracing::warn!(controller = NAME, "{error}; without that, no label is removed");
            Ok(None)
        }
        other => other.map(Some),
    }
}
