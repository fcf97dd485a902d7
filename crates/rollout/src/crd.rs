//! CRDs, generated from the types that read them.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use nodeward_core::Kind;
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::{Value, json};

use crate::{Layout, POLICY_KIND, Shape, policy, status};

/// The CRD of `RolloutPolicy`.
pub fn rollout_policy() -> CustomResourceDefinition {
    settings::<policy::Spec>(POLICY_KIND, "How the jobs that name it spread over their nodes.")
}

/// The CRD of a cluster-scoped kind that has a spec and no status.
pub fn settings<Spec: JsonSchema>(kind: Kind, description: &str) -> CustomResourceDefinition {
    let schema = json!({"type": "object", "description": description, "required": ["spec"], "properties": {"spec": schema_of::<Spec>()}});
    definition(kind, &json!({"schema": {"openAPIV3Schema": schema}}))
}

/// The CRD of a kind of job, with `Own` beside the fields that every job has.
///
/// All versions share one schema, so that a write through one loses nothing of another.
pub fn job<Own: JsonSchema>(shape: &Shape, description: &str) -> CustomResourceDefinition {
    let mut spec = schema_of::<Own>();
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
    let mut status = schema_of::<status::Stored>();
    let (job_fields, node_fields): (&[&str], &[&str]) = match shape.layout {
        Layout::Versions => (&["status"], &["imageStatus"]),
        Layout::Images => {
            (&[], &["state", "event", "action", "time", "historicVersion", "currentVersion"])
        }
    };
    remove_properties(&mut status["properties"]["nodeStatus"]["items"], node_fields);
    remove_properties(&mut status, job_fields);
    let column = |name, kind, path| json!({"name": name, "type": kind, "jsonPath": path});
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

pub(crate) fn label_selector(_: &mut SchemaGenerator) -> Schema {
    let texts = json!({"type": "array", "items": {"type": "string"}});
    let operator = json!({"type": "string", "enum": ["In", "NotIn", "Exists", "DoesNotExist"]});
    json_schema!({
        "type": "object",
        "x-kubernetes-map-type": "atomic",
        "properties": {
            "matchLabels": {"type": "object", "additionalProperties": {"type": "string"}},
            "matchExpressions": {"type": "array", "items": {
                "type": "object",
                "required": ["key", "operator"],
                "properties": {"key": {"type": "string"}, "operator": operator, "values": texts},
            }},
        },
    })
}

fn common_fields() -> [(&'static str, Value); 5] {
    let mut selector = label_selector(&mut SchemaGenerator::default()).to_value();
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

fn schema_of<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::openapi3().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    let mut schema = settings.into_generator().into_root_schema_for::<T>();
    schema.remove("title");
    schema.into()
}

fn remove_properties(schema: &mut Value, names: &[&str]) {
    if let Some(properties) = schema["properties"].as_object_mut() {
        properties.retain(|name, _| !names.contains(&name.as_str()));
    }
}

fn definition(kind: Kind, version: &Value) -> CustomResourceDefinition {
    let versions = kind.versions.iter().map(|name| {
        let mut version = version.clone();
        version["name"] = json!(name);
        version["served"] = json!(true);
        version["storage"] = json!(*name == kind.versions[0]);
        version
    });
    let definition = json!({
        "metadata": {"name": format!("{}.{}", kind.plural, kind.group)},
        "spec": {
            "group": kind.group,
            "scope": "Cluster",
            "names": {"kind": kind.name, "plural": kind.plural, "singular": kind.name.to_lowercase(), "categories": ["nodeward"]},
            "versions": versions.collect::<Vec<_>>(),
        },
    });
    serde_json::from_value(definition).expect("a derived schema is a valid JSONSchemaProps")
}
