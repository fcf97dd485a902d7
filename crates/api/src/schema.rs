//! Schemas in the structural form that Kubernetes requires.

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::{Map, Value, json};

/// The schema of `T`, with nothing left to refer to.
pub fn of<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::openapi3().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    let settings = settings.with_transform(RecursiveTransform(drop_unknown_format));
    let mut schema = settings.into_generator().into_root_schema_for::<T>();
    schema.remove("title");
    schema.into()
}

/// The schema of Kubernetes' `LabelSelector`.
pub fn label_selector(_: &mut SchemaGenerator) -> Schema {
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

/// An object whose fields another kind defines.
pub(crate) fn any_object(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

/// Turns an enum's `oneOf` into one string or, for an enum with the tag `type`, into one object with
/// the fields of all variants. A structural schema allows no more.
pub(crate) fn merge_variants(schema: &mut Schema) {
    let Some(Value::Array(variants)) = schema.remove("oneOf") else { return };
    let (mut names, mut properties) = (Vec::new(), Map::new());
    for mut variant in variants {
        if let Value::Object(fields) = variant["properties"].take() {
            names.push(fields["type"]["const"].clone());
            properties.extend(fields);
        } else {
            names.push(variant["const"].take());
        }
    }
    let name = json!({"type": "string", "enum": names});
    let merged = match properties.insert("type".to_owned(), name.clone()) {
        Some(_) => json!({"type": "object", "required": ["type"], "properties": properties}),
        None => name,
    };
    schema.ensure_object().extend(merged.as_object().into_iter().flatten().map(owned));
}

/// The API server would fill them in, and an object that has no status would seem to have one.
pub(crate) fn without_defaults(schema: &mut Schema) {
    let fields = schema.get_mut("properties").and_then(Value::as_object_mut);
    for field in fields.into_iter().flat_map(Map::values_mut).filter_map(Value::as_object_mut) {
        field.remove("default");
    }
}

fn owned((key, value): (&String, &Value)) -> (String, Value) {
    (key.clone(), value.clone())
}

/// The API server warns of a format that it does not know.
fn drop_unknown_format(schema: &mut Schema) {
    if schema.get("format").and_then(Value::as_str).is_some_and(|name| name.starts_with("uint")) {
        schema.remove("format");
    }
}

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
