//! CRDs, generated from the types that read them.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use nodeward_api::crd::{self, Names, column};
use nodeward_api::{policy, schema};
use nodeward_core::Kind;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Value, json};

use crate::shape::{Layout, POLICY_KIND, Shape};
use crate::status;

/// The CRDs that every kind of job uses: `NodeRollout`, `NodeRolloutSlice`, `RolloutPolicy` and
/// `RolloutAction`.
pub fn shared() -> Vec<CustomResourceDefinition> {
    crd::records().into_iter().chain([rollout_policy(), crd::rollout_action()]).collect()
}

/// The CRD of `RolloutPolicy`.
pub fn rollout_policy() -> CustomResourceDefinition {
    settings::<policy::Spec>(POLICY_KIND, "How the jobs that name it spread over their nodes.")
}

/// The CRD of a cluster-scoped kind that has a spec and no status.
pub fn settings<Spec: JsonSchema>(kind: Kind, description: &str) -> CustomResourceDefinition {
    let schema = crd::with_spec::<Spec>(description);
    definition(kind, &json!({"schema": {"openAPIV3Schema": schema}}))
}

/// The CRD of a kind of job, with `Own` beside the fields that every job has.
///
/// All versions share one schema, so that a write through one loses nothing of another.
pub fn job<Own: JsonSchema>(shape: &Shape, description: &str) -> CustomResourceDefinition {
    let mut spec = schema::of::<Own>();
    // As in upstream's CRDs, an absent field stays absent: a default would read as an edit after a switch.
    for field in
        spec["properties"].as_object_mut().into_iter().flat_map(|fields| fields.values_mut())
    {
        field.as_object_mut().and_then(|field| field.remove("default"));
    }
    for (name, schema) in common_fields() {
        spec["properties"][name] = schema;
    }
    if let Some(template) = shape.template {
        spec = json!({"type": "object", "properties": {template: spec}});
    }
    let mut status = schema::of::<status::Stored>();
    let (job_fields, node_fields): (&[&str], &[&str]) = match shape.layout {
        Layout::Versions => (&["status"], &["imageStatus"]),
        Layout::Phases => (
            &["status", "state", "event", "action", "time"],
            &[
                "imageStatus",
                "state",
                "event",
                "action",
                "time",
                "historicVersion",
                "currentVersion",
            ],
        ),
        Layout::Images => {
            (&[], &["state", "event", "action", "time", "historicVersion", "currentVersion"])
        }
    };
    remove_properties(&mut status["properties"]["nodeStatus"]["items"], node_fields);
    remove_properties(&mut status, job_fields);
    definition(
        shape.kind,
        &json!({
            "schema": {"openAPIV3Schema": {"type": "object", "description": description, "properties": {"spec": spec, "status": status}}},
            "subresources": {"status": {}},
            "additionalPrinterColumns": [
                column("Phase", "string", ".status.phase"),
                column("Age", "date", ".metadata.creationTimestamp"),
                column("Reason", "string", ".status.reason"),
            ],
        }),
    )
}

fn common_fields() -> [(&'static str, Value); 5] {
    let mut selector = schema::label_selector(&mut SchemaGenerator::default()).to_value();
    selector["description"] =
        json!("Selects the nodes when the job starts. Set this or nodeNames.");
    let count = |description| json!({"type": "integer", "minimum": 0, "maximum": u32::MAX, "description": description});
    [
        (
            "nodeNames",
            json!({"type": "array", "items": {"type": "string"}, "description": "The nodes, in order. Set this or labelSelector."}),
        ),
        ("labelSelector", selector),
        (
            "concurrency",
            count(
                "How many nodes are worked on at once; 1 if absent or 0. May be edited while the job runs.",
            ),
        ),
        (
            "timeoutSeconds",
            count(
                "How long one node may take; 300 if absent or 0. May be edited while the job runs.",
            ),
        ),
        (
            "failureTolerate",
            json!({"type": "string", "description": "The share of nodes that may fail, such as \"0.1\" (the default) or \"10%\". May be edited while the job runs."}),
        ),
    ]
}

fn remove_properties(schema: &mut Value, names: &[&str]) {
    if let Some(properties) = schema["properties"].as_object_mut() {
        properties.retain(|name, _| !names.contains(&name.as_str()));
    }
}

fn definition(kind: Kind, version: &Value) -> CustomResourceDefinition {
    let Kind { group, versions, name, plural } = kind;
    crd::definition(Names { group, versions, kind: name, plural }, version)
}
