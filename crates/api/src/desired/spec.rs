//! The specs. The comments here are the CRDs' descriptions, and the rules run at `kubectl apply`.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::amount::Amount;
use crate::schema::{self, merge_variants};

const NAME: &str = "[a-z0-9]([-a-z0-9.]*[a-z0-9])?";
const REPOSITORY: &str = "([a-zA-Z0-9.-]+(:[0-9]+)?/)?[a-z0-9]([a-z0-9._/-]*[a-z0-9])?";
const TAG: &str = ":[a-zA-Z0-9_][a-zA-Z0-9._-]*";
const DIGEST: &str = "@sha256:[a-f0-9]{64}";

/// The rule that the whole of a text matches `pattern`.
fn matching(pattern: &str, message: &str) -> Value {
    json!([{"rule": format!("self.matches('^({pattern})$')"), "message": message}])
}

fn interval() -> Value {
    matching("([0-9]+[dhms])+", "give a duration such as 30m, 24h or 7d")
}

/// The fields of both kinds.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(description = "")]
pub struct Common {
    /// The nodes, now and later. `{}` selects all that are eligible.
    #[schemars(schema_with = "selector")]
    pub label_selector: LabelSelector,
    /// The name of a `RolloutPolicy`.
    #[schemars(length(max = 253), extend("x-kubernetes-validations" = matching(NAME, "give the name of a RolloutPolicy, or leave the field out")))]
    pub policy: Option<String>,
    /// While true, no further node starts.
    pub paused: Option<bool>,
    /// How many nodes are worked on at once; 1 for a release and 10 for a set if absent.
    #[schemars(range(min = 1, max = 50_000))]
    pub concurrency: Option<u32>,
    /// How long one node may take; 1800 for a release and 7200 for a set if absent.
    #[schemars(range(min = 1, max = 31_536_000))]
    pub timeout_seconds: Option<u32>,
    /// The share of nodes that may fail before the others wait; "10%" for a release and "100%" for a set if absent.
    #[schemars(length(max = 16), extend("x-kubernetes-validations" = matching("0?[.][0-9]+|0|1([.]0+)?|([0-9]{1,2}([.][0-9]+)?|100)%", "give a share such as \"0.1\" or \"10%\"")))]
    pub failure_tolerate: Option<String>,
    /// How many of the selected nodes must be current for the condition Ready; "100%" if absent.
    pub min_current: Option<Amount>,
    /// How many records of earlier revisions are kept; 10 if absent.
    #[schemars(range(max = 100))]
    pub revision_history_limit: Option<usize>,
}

fn selector(generator: &mut SchemaGenerator) -> Schema {
    let mut schema = schema::label_selector(generator);
    let rule = "(has(self.values) && size(self.values) > 0) == (self.operator in ['In', 'NotIn'])";
    let message = "give values with In and NotIn, and none with Exists and DoesNotExist";
    schema.ensure_object()["properties"]["matchExpressions"]["items"]["x-kubernetes-validations"] =
        json!([{"rule": rule, "message": message}]);
    schema
}

/// The spec of a `HostRelease`.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(description = "", extend("x-kubernetes-validations" = [{"rule": "has(self.version) || !has(self.image)", "message": "give the version that the image holds"}]))]
pub struct HostReleaseSpec {
    /// Its nodes, and their pace.
    #[serde(flatten)]
    pub common: Common,
    /// The version that the nodes' agent should have, such as v1.34.3 or v1.33.4+k3s2. It is also the payload's tag, with a dash for a plus. If absent, the agent stays as it is.
    #[schemars(length(max = 127), extend("x-kubernetes-validations" = matching("v?(0|[1-9][0-9]*)([.](0|[1-9][0-9]*)){2}(-[0-9A-Za-z.-]+)?([+][0-9A-Za-z.-]+)?", "give a whole version, such as v1.34.3 or v1.33.4+k3s2")))]
    pub version: Option<String>,
    /// The payload's repository, perhaps with a digest; kubeedge/installation-package if absent.
    #[schemars(length(max = 512), extend("x-kubernetes-validations" = matching(&format!("{REPOSITORY}(({TAG})?{DIGEST})?"), "give a repository such as example.com/kubelet, with no tag, since the version is the tag. It may end in @sha256: and 64 digits")))]
    pub image: Option<String>,
    /// Keys to set in the agent's configuration file, such as maxPods or evictionHard.memory\.available. One that is removed gets its earlier value back. The controller's --allow-config-keys must cover each.
    #[serde(default)]
    #[schemars(schema_with = "config")]
    pub config: Option<serde_json::Map<String, Value>>,
    /// Whole files. One that is removed is put back as it was. The controller's --allow-file-paths must cover each.
    #[schemars(length(max = 64), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["path"], "nullable" = false))]
    pub files: Option<Vec<HostFile>>,
    /// Any text. Each node is drained and boots once for each new value. The controller needs --allow-reboot.
    #[schemars(length(min = 1, max = 253))]
    pub reboot: Option<String>,
    /// How often a node's config and files are looked at again, such as 24h; only after each boot if absent.
    #[schemars(length(max = 32), extend("x-kubernetes-validations" = interval()))]
    pub verify_interval: Option<String>,
    /// The name of an `UpgradeProfile`, or containerd; the built-in one for each node's agent if absent.
    #[schemars(length(max = 253), extend("x-kubernetes-validations" = matching(NAME, "give the name of an UpgradeProfile, or leave the field out")))]
    pub profile: Option<String>,
    /// The safeguards to lift.
    pub allow: Option<Vec<HostRisk>>,
}

fn config(_: &mut SchemaGenerator) -> Schema {
    let any = json!({"x-kubernetes-preserve-unknown-fields": true});
    schemars::json_schema!({"type": "object", "maxProperties": 256, "additionalProperties": any})
}

/// One file on the nodes.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct HostFile {
    /// An absolute path. Folders that are missing are made.
    #[schemars(length(max = 512), extend("x-kubernetes-validations" = matching("(/[^/]+)+", "give the absolute path of a file")))]
    pub path: String,
    /// Its text. Whoever may read the release or its records sees it, so it is no place for a secret.
    #[schemars(length(max = 65_536))]
    pub content: String,
    /// Its permission bits in octal, in quotes. If absent, a file keeps its own, and a new one gets "0644".
    #[schemars(length(max = 4), extend("x-kubernetes-validations" = matching("0?[0-7]{3}", "give three octal digits, such as \"0644\"")))]
    pub mode: Option<String>,
    /// A user, or user:group, by name or number. If absent, a file keeps its own, and a new one is root's.
    #[schemars(length(max = 65), extend("x-kubernetes-validations" = matching("[a-zA-Z0-9_.-]+(:[a-zA-Z0-9_.-]+)?", "give a user, or user:group")))]
    pub owner: Option<String>,
    /// The services to restart when it changes, such as containerd. Each must be active.
    #[schemars(length(max = 16))]
    pub restart: Option<Vec<String>>,
}

/// What a release refuses unless it is allowed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[schemars(description = "", transform = merge_variants)]
pub enum HostRisk {
    /// A version that is older than the node's, and that no earlier revision named.
    Downgrade,
    /// A change that needs a drain, under running Pods.
    Undrained,
    /// A configuration that no agent has started from.
    UnprovenConfig,
    /// Filling a disk so far that the kubelet evicts Pods.
    LowDisk,
}

/// The spec of an `ImageSet`.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(description = "")]
pub struct ImageSetSpec {
    /// Its nodes, and their pace.
    #[serde(flatten)]
    pub common: Common,
    /// The images that the nodes should hold.
    #[schemars(schema_with = "images")]
    pub images: Vec<String>,
    /// One Secret with registry credentials, as namespace/name.
    #[schemars(length(max = 317), extend("x-kubernetes-validations" = matching(&format!("{NAME}/{NAME}"), "name one Secret, as namespace/name")))]
    pub image_secrets: Option<String>,
    /// Whether a node that has a tag asks the registry even so; only for latest if absent.
    pub pull_policy: Option<PullPolicy>,
    /// If true, the kubelet does not remove the images, even under disk pressure. The controller needs --runtime-socket.
    pub hold: Option<bool>,
    /// How often each node is checked for images that have gone, such as 24h; never if absent.
    #[schemars(length(max = 32), extend("x-kubernetes-validations" = interval()))]
    pub verify_interval: Option<String>,
    /// The safeguards to lift.
    pub allow: Option<Vec<ImageRisk>>,
}

fn images(_: &mut SchemaGenerator) -> Schema {
    let pattern = format!("^{REPOSITORY}({TAG})?({DIGEST})?$");
    let image = json!({"type": "string", "maxLength": 512, "x-kubernetes-validations": [{
        "rule": format!("self.matches('{pattern}')"),
        "message": "give one image, such as example.com/shop/till:4.2, with its repository in lower case",
    }]});
    schemars::json_schema!({"type": "array", "minItems": 1, "maxItems": 1000, "items": image})
}

/// As in a container.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[schemars(description = "", transform = merge_variants)]
pub enum PullPolicy {
    /// Ask the registry.
    Always,
    /// Take what the node has.
    IfNotPresent,
}

/// What a set refuses unless it is allowed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[schemars(description = "", transform = merge_variants)]
pub enum ImageRisk {
    /// Filling a disk so far that the kubelet evicts Pods.
    LowDisk,
}
