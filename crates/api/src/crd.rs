//! CRDs, generated from the types that read them.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::Resource;
use schemars::JsonSchema;
use serde_json::{Value, json};

use crate::desired::{self, HostReleaseSpec, ImageSetSpec};
use crate::{
    NodeRollout, NodeRolloutSlice, NodeRolloutSliceSpec, NodeRolloutSpec, NodeRolloutStatus,
    RolloutAction, RolloutActionSpec, schema,
};

/// What a cluster-scoped kind is called.
#[derive(Clone, Copy, Debug)]
pub struct Names<'a> {
    /// The API group.
    pub group: &'a str,
    /// The versions, of which the first is stored.
    pub versions: &'a [&'a str],
    /// Such as `NodeRollout`.
    pub kind: &'a str,
    /// Such as `noderollouts`.
    pub plural: &'a str,
}

/// The CRDs of `NodeRollout` and `NodeRolloutSlice`.
pub fn records() -> [CustomResourceDefinition; 2] {
    [node_rollout(), node_rollout_slice()]
}

/// The CRD of `RolloutAction`.
pub fn rollout_action() -> CustomResourceDefinition {
    let mut root = with_spec::<RolloutActionSpec>(
        "Pauses, resumes, approves or aborts a rollout. Each is applied once, and the record keeps it.",
    );
    let is_for_all = "(has(self.target.all) && self.target.all)";
    let has = ["kind", "name", "uid"].map(|field| format!("has(self.target.{field})"));
    let rules = [
        ("self == oldSelf".to_owned(), "an action cannot be changed: make another"),
        (
            format!("{is_for_all} ? !({}) : {}", has.join(" || "), has.join(" && ")),
            "target needs either kind, name and uid, or all: true",
        ),
        (
            format!("!{is_for_all} || self.action == 'Pause'"),
            "only a Pause may name all jobs; to lift it, a Resume names that RolloutAction as its target",
        ),
        (
            "self.action != 'Approve' || has(self.rollout) && has(self.wave)".to_owned(),
            "an Approve needs rollout and wave",
        ),
    ];
    root["properties"]["spec"]["x-kubernetes-validations"] =
        rules.map(|(rule, message)| json!({"rule": rule, "message": message})).into();
    let columns = [
        column("Action", "string", ".spec.action"),
        column("Target", "string", ".spec.target.name"),
        column("Wave", "integer", ".spec.wave"),
        column("By", "string", ".spec.by"),
        column("Age", "date", ".metadata.creationTimestamp"),
        column("Reason", "string", ".spec.reason"),
    ];
    definition_of::<RolloutAction>(
        &json!({"schema": {"openAPIV3Schema": root}, "additionalPrinterColumns": columns}),
    )
}

/// The CRD of `HostRelease`.
pub fn host_release() -> CustomResourceDefinition {
    let root = with_spec::<HostReleaseSpec>(
        "Keeps a version, configuration keys and files on a set of nodes, and reboots them. Whoever may write one is root on them.",
    );
    let version = column("Version", "string", ".spec.version");
    desired_kind(("HostRelease", "hostreleases"), root, Some(version))
}

/// The CRD of `ImageSet`.
pub fn image_set() -> CustomResourceDefinition {
    let root = with_spec::<ImageSetSpec>("Keeps a set of images on a set of nodes.");
    desired_kind(("ImageSet", "imagesets"), root, None)
}

fn desired_kind(
    (kind, plural): (&str, &str),
    mut root: Value,
    own_column: Option<Value>,
) -> CustomResourceDefinition {
    add_status::<desired::Status>(&mut root);
    let columns = own_column.into_iter().chain([
        column("Current", "string", ".status.progress"),
        column("Updating", "integer", ".status.counts.updating"),
        column("Offline", "integer", ".status.counts.offline"),
        column("Failed", "integer", ".status.counts.failed"),
        column("State", "string", ".status.conditions[?(@.type==\"Ready\")].reason"),
        column("Age", "date", ".metadata.creationTimestamp"),
        wide(column("Revision", "integer", ".status.revision.number")),
        wide(column("Message", "string", ".status.message")),
    ]);
    let version = json!({
        "schema": {"openAPIV3Schema": root},
        "subresources": {"status": {}},
        "additionalPrinterColumns": columns.collect::<Value>(),
    });
    definition(Names { group: "nodeward.dev", versions: &["v1alpha1"], kind, plural }, &version)
}

fn add_status<Status: JsonSchema>(root: &mut Value) {
    root["properties"]["status"] = schema::of::<Status>();
    // Or kstatus would take an object with no status yet for one that is done.
    root["properties"]["status"]["default"] = json!({"observedGeneration": -1});
}

fn wide(mut column: Value) -> Value {
    column["priority"] = json!(1);
    column
}

/// The `openAPIV3Schema` of a kind that has a spec and no status.
pub fn with_spec<Spec: JsonSchema>(description: &str) -> Value {
    let properties = json!({"spec": schema::of::<Spec>()});
    json!({"type": "object", "description": description, "required": ["spec"], "properties": properties})
}

/// An entry of `additionalPrinterColumns`.
pub fn column(name: &str, kind: &str, path: &str) -> Value {
    json!({"name": name, "type": kind, "jsonPath": path})
}

/// A CRD whose versions all have the fields of `version`. `kubectl get nodeward` lists its objects.
pub fn definition(names: Names, version: &Value) -> CustomResourceDefinition {
    let Names { group, versions, kind, plural } = names;
    let versions = versions.iter().map(|name| {
        let mut version = version.clone();
        version["name"] = json!(name);
        version["served"] = json!(true);
        version["storage"] = json!(*name == versions[0]);
        version
    });
    let definition = json!({
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {
            "group": group,
            "scope": "Cluster",
            "names": {"kind": kind, "plural": plural, "singular": kind.to_lowercase(), "categories": ["nodeward"]},
            "versions": versions.collect::<Vec<_>>(),
        },
    });
    serde_json::from_value(definition).expect("a derived schema is a valid JSONSchemaProps")
}

fn node_rollout() -> CustomResourceDefinition {
    let mut root = with_spec::<NodeRolloutSpec>(
        "The record of one job, or of one revision of a release or set. Only the controller writes it, and it outlives its owner.",
    );
    root["properties"]["spec"]["x-kubernetes-validations"] =
        json!([{"rule": "self == oldSelf", "message": "a record's spec cannot be changed"}]);
    add_status::<NodeRolloutStatus>(&mut root);
    let columns = [
        column("Phase", "string", ".status.phase"),
        column("Wave", "integer", ".status.wave.number"),
        column("Nodes", "integer", ".status.counts.total"),
        column("Succeeded", "integer", ".status.counts.succeeded"),
        column("Failed", "integer", ".status.counts.failed"),
        column("Running", "integer", ".status.counts.running"),
        wide(column("Pending", "integer", ".status.counts.pending")),
        column("Offline", "integer", ".status.counts.offline"),
        column("Waits for", "string", ".status.waits[0].type"),
        column("Age", "date", ".metadata.creationTimestamp"),
        wide(column("Job", "string", ".spec.owner.name")),
        wide(column("Revision", "integer", ".spec.revision.number")),
        wide(column("Message", "string", ".status.message")),
    ];
    definition_of::<NodeRollout>(&json!({
        "schema": {"openAPIV3Schema": root},
        "subresources": {"status": {}},
        "additionalPrinterColumns": columns,
    }))
}

fn node_rollout_slice() -> CustomResourceDefinition {
    let root = with_spec::<NodeRolloutSliceSpec>("Some of the nodes of a NodeRollout.");
    let mut crd = definition_of::<NodeRolloutSlice>(&json!({"schema": {"openAPIV3Schema": root}}));
    // A large job has hundreds, which would bury all else in `kubectl get nodeward`.
    crd.spec.names.categories = None;
    crd
}

fn definition_of<K: Resource<DynamicType = ()>>(version: &Value) -> CustomResourceDefinition {
    let (group, kind, plural) = (K::group(&()), K::kind(&()), K::plural(&()));
    let name = K::version(&());
    let versions = [&*name];
    definition(Names { group: &group, versions: &versions, kind: &kind, plural: &plural }, version)
}
