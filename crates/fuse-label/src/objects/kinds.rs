//! All that differs between the eight kinds of runtime.

use std::fmt;

use futures::future::try_join_all;
use kube::Client;
use nodeward_core::{ApiError, Endpoint, Key, Kind};
use serde_json::Value;

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct RuntimeKind {
    pub(crate) api: Kind,
    /// What follows the runtime's name in that of its fuse DaemonSet.
    pub(crate) suffix: &'static str,
    /// The Lease of Fluid's controller for this kind.
    pub(crate) lease: &'static str,
    pub(crate) layout: Layout,
}

/// Where a status keeps Fluid's view of the fuses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Layout {
    Classic,
    Cache,
}

pub(crate) static RUNTIME_KINDS: [RuntimeKind; 8] = [
    classic("AlluxioRuntime", "alluxioruntimes", "alluxio.data.fluid.io"),
    RuntimeKind {
        suffix: "-client",
        layout: Layout::Cache,
        ..classic("CacheRuntime", "cacheruntimes", "cache.data.fluid.io")
    },
    classic("EFCRuntime", "efcruntimes", "efc.data.fluid.io"),
    classic("GooseFSRuntime", "goosefsruntimes", "goosefs.data.fluid.io"),
    RuntimeKind {
        suffix: "-jindofs-fuse",
        ..classic("JindoRuntime", "jindoruntimes", "jindo.data.fluid.io")
    },
    classic("JuiceFSRuntime", "juicefsruntimes", "juicefs.data.fluid.io"),
    classic("ThinRuntime", "thinruntimes", "thin.data.fluid.io"),
    classic("VineyardRuntime", "vineyardruntimes", "vineyard.data.fluid.io"),
];

const fn classic(name: &'static str, plural: &'static str, lease: &'static str) -> RuntimeKind {
    RuntimeKind {
        api: Kind { group: "data.fluid.io", versions: &["v1alpha1"], name, plural },
        suffix: "-fuse",
        lease,
        layout: Layout::Classic,
    }
}

impl RuntimeKind {
    /// The name of a runtime's fuse DaemonSet.
    pub(crate) fn daemon_set_of(&self, runtime: &str) -> String {
        format!("{runtime}{}", self.suffix)
    }

    /// The kinds whose CRDs are installed at this moment.
    pub(crate) async fn installed(
        client: &Client,
    ) -> Result<Vec<(&'static Self, Endpoint)>, ApiError> {
        let found =
            try_join_all(RUNTIME_KINDS.iter().map(|kind| kind.api.discover(client))).await?;
        Ok(RUNTIME_KINDS
            .iter()
            .zip(found)
            .filter_map(|(kind, found)| Some((kind, found?)))
            .collect())
    }
}

impl Layout {
    /// The part of a written status that holds the [`fields`](Self::fields).
    pub(crate) fn holder(self, status: &mut Value) -> &mut Value {
        match self {
            Self::Classic => status,
            Self::Cache => {
                if !status["client"].is_object() {
                    status["client"] = self.blank_status()["client"].take();
                }
                &mut status["client"]
            }
        }
    }

    pub(crate) fn has_phase(self, status: &Value) -> bool {
        let holder = if self == Self::Cache { &status["client"] } else { status };
        holder[self.fields()[0]].as_str().is_some_and(|phase| !phase.is_empty())
    }

    /// The phase, then the desired, current, ready, available and unavailable counters.
    pub(crate) fn fields(self) -> [&'static str; 6] {
        match self {
            Self::Classic => [
                "fusePhase",
                "desiredFuseNumberScheduled",
                "currentFuseNumberScheduled",
                "fuseNumberReady",
                "fuseNumberAvailable",
                "fuseNumberUnavailable",
            ],
            Self::Cache => [
                "phase",
                "desiredReplicas",
                "currentReplicas",
                "readyReplicas",
                "availableReplicas",
                "unavailableReplicas",
            ],
        }
    }
}

/// A runtime among those of all kinds.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct RuntimeId {
    pub(crate) key: Key,
    pub(crate) kind: &'static RuntimeKind,
}

impl fmt::Display for RuntimeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind.api.name, self.key)
    }
}
