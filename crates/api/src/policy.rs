//! `RolloutPolicy` on the wire. The comments here are the CRD's descriptions.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::amount::Amount;
use crate::schema::merge_variants;

/// The spec of a `RolloutPolicy`.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(description = "")]
pub struct Spec {
    /// How many nodes have been started when each wave ends, such as `[1, "5%", "25%"]`. A last wave takes the rest.
    #[serde(default)]
    #[schemars(length(max = 32))]
    pub waves: Vec<Amount>,
    /// The nodes that go first, in waves of their own; any nodes if absent.
    #[serde(default)]
    #[schemars(schema_with = "crate::schema::label_selector")]
    pub canaries: Option<LabelSelector>,
    /// How many of one wave's nodes may fail before the job halts; none if absent.
    pub wave_tolerance: Option<Amount>,
    /// How long to wait after each wave; not at all if absent. With this or waves, an upgrade has no canary of its own.
    pub soak: Option<Duration>,
    /// What must hold through each soak.
    pub gates: Option<Gates>,
    /// With `Manual`, each wave after the first waits for `kubectl nodeward approve`; `Automatic` if absent.
    pub approval: Option<Approval>,
    /// What too many failures, or a failed gate, do. If absent, it is `Halt` for a job that runs once, and `Pause` for all else.
    pub on_failure: Option<OnFailure>,
    /// An upgraded node has failed if it, or one of its workloads, is not Ready for this long while it is watched; 2m if absent.
    pub not_ready_grace: Option<Duration>,
    /// Limits on the nodes that are out at once in one site or zone. Nodes that share all these labels form a site.
    #[serde(default)]
    #[schemars(length(max = 8))]
    pub topology: Vec<Topology>,
    /// A node that has been down for longer no longer counts against a topology limit; 1h if absent.
    pub ignore_down_after: Option<Duration>,
    /// Nodes start only inside one of these; at any time if absent.
    #[serde(default)]
    #[schemars(length(max = 32))]
    pub windows: Vec<Window>,
    /// With `Anytime`, an upgrade's download and check may run outside the windows; `InWindow` if absent.
    pub prepare: Option<Prepare>,
    /// If present, a node is cordoned and drained before its upgrade.
    pub drain: Option<Drain>,
    /// How long to wait for offline nodes after all others have ended; the job's timeoutSeconds if absent.
    pub wait_for_offline: Option<Duration>,
    /// If present, a pre-pull job goes on to serve the nodes that come later. Its fields apply to an `ImageSet` too.
    pub standing: Option<Standing>,
}

/// Such as `90s` or `1h30m`.
#[derive(Deserialize, JsonSchema)]
#[serde(transparent)]
#[schemars(description = "")]
pub struct Duration(#[schemars(pattern(r"^([0-9]+(d|h|m|s|ms))+$"))] pub String);

/// A limit for each site or zone.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(description = "", extend("x-kubernetes-validations" = [{
    "rule": "has(self.maxUnavailable) || has(self.minAvailable) || has(self.seedFirst) && self.seedFirst",
    "message": "set maxUnavailable, minAvailable or seedFirst",
}]))]
pub struct Topology {
    /// A node label. Nodes with the same value form a group, and so do the nodes without the label.
    #[schemars(length(min = 1, max = 317))]
    pub label: String,
    /// How many of a group may be out at once. A percentage is rounded down, but never below one.
    pub max_unavailable: Option<Amount>,
    /// How many of a group an upgrade must leave in service. A percentage is rounded down.
    pub min_available: Option<Amount>,
    /// If true, one node of each group and architecture downloads before the others start.
    pub seed_first: Option<bool>,
}

/// Who lets a wave start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[schemars(description = "", transform = merge_variants)]
pub enum Approval {
    /// Nobody.
    #[default]
    Automatic,
    /// A person.
    Manual,
}

/// What stops a rollout that fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[schemars(description = "", transform = merge_variants)]
pub enum OnFailure {
    /// It ends.
    Halt,
    /// It can be resumed.
    Pause,
    /// After a measured failure, the nodes that took the change go back. Otherwise it pauses.
    Rollback,
}

/// When a node may be prepared for its change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[schemars(description = "", transform = merge_variants)]
pub enum Prepare {
    /// In its window.
    #[default]
    InWindow,
    /// As soon as its wave has begun.
    Anytime,
}

/// What must hold through each soak.
#[derive(Default, Deserialize, JsonSchema)]
#[schemars(description = "")]
pub struct Gates {
    /// Whether the Pods that were Ready on a node must be so again after its upgrade; true if absent.
    pub workloads: Option<bool>,
    /// Queries whose every series must stay within a threshold.
    #[serde(default)]
    #[schemars(length(max = 16))]
    pub prometheus: Vec<PrometheusGate>,
    /// URLs that must answer a POST with 2xx.
    #[serde(default)]
    #[schemars(length(max = 16))]
    pub webhook: Vec<WebhookGate>,
}

/// A query with a threshold.
#[derive(Deserialize, JsonSchema)]
#[schemars(description = "", extend("x-kubernetes-validations" = [{
    "rule": "has(self.min) || has(self.max)",
    "message": "set min or max",
}]))]
pub struct PrometheusGate {
    /// What messages call it; the query if absent.
    #[schemars(length(max = 63))]
    pub name: Option<String>,
    /// The server, exactly as the chart's gateEndpoints lists it.
    #[schemars(length(min = 1, max = 2000))]
    pub url: String,
    /// A query that gives an instant vector or a scalar.
    #[schemars(length(min = 1, max = 4000))]
    pub query: String,
    /// The lowest value that passes.
    pub min: Option<f64>,
    /// The highest value that passes.
    pub max: Option<f64>,
}

/// A URL that must answer 2xx.
#[derive(Deserialize, JsonSchema)]
#[schemars(description = "")]
pub struct WebhookGate {
    /// What messages call it; the URL's host if absent.
    #[schemars(length(max = 63))]
    pub name: Option<String>,
    /// Exactly as the chart's gateEndpoints lists it.
    #[schemars(length(min = 1, max = 2000))]
    pub url: String,
}

/// A time in which nodes may start.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(description = "")]
pub struct Window {
    /// The days on which it opens, such as `Sat` or `Sunday`; every day if absent.
    #[serde(default)]
    #[schemars(inner(pattern(r"^(?i)(mon|tue|wed|thu|fri|sat|sun)[a-z]*$")))]
    pub days: Vec<String>,
    /// When it opens, such as "22:00".
    #[schemars(pattern(r"^([01]?[0-9]|2[0-3]):[0-5][0-9]$"))]
    pub start: String,
    /// When it closes. If that is not after start, it is on the next day.
    #[schemars(pattern(r"^(([01]?[0-9]|2[0-3]):[0-5][0-9]|24:00)$"))]
    pub end: String,
    /// An IANA time zone, such as Europe/Berlin; UTC if this and timeZoneLabel are absent.
    pub time_zone: Option<String>,
    /// A node label with each node's own time zone, such as Europe.Berlin. A node without it has timeZone, or waits.
    #[schemars(length(min = 1, max = 317))]
    pub time_zone_label: Option<String>,
}

/// How a node is drained.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(description = "")]
pub struct Drain {
    /// How long evictions may take before the node fails; 10m if absent.
    pub timeout: Option<Duration>,
    /// Also evict Pods that have no controller, which nothing makes again; false if absent.
    pub force: Option<bool>,
    /// Also evict Pods that have an emptyDir, whose data is lost; false if absent.
    pub delete_empty_dir_data: Option<bool>,
    /// Pods with these labels stay on the node, and run through the upgrade.
    #[serde(default)]
    #[schemars(schema_with = "crate::schema::label_selector")]
    pub spare: Option<LabelSelector>,
    /// A Pod that is still there this long after its grace period is no longer waited for; always waited for if absent.
    pub skip_terminating_after: Option<Duration>,
}

/// How images are kept up.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(description = "")]
pub struct Standing {
    /// How long a new node waits for others, to start together with them; 30s if absent.
    pub batch_delay: Option<Duration>,
    /// How often all nodes pull again; never if absent.
    pub refresh_interval: Option<Duration>,
    /// How many of a job's earlier records to keep; 3 if absent.
    #[schemars(range(min = 0, max = 100))]
    pub history_limit: Option<i32>,
    /// A label key under warm.nodeward.dev/, set to "true" on each node that has the images.
    #[schemars(pattern(r"^warm\.nodeward\.dev/.+$"))]
    pub warm_label: Option<String>,
}
