//! The CRDs that the chart installs, and their reference.

use anyhow::Result;
use serde_json::Value;

use super::markdown::{choices, table};

pub(super) fn all() -> Result<Vec<Value>> {
    let mut crds = [nodeward_prepull::crds(), nodeward_upgrade::crds()].concat();
    crds.extend(nodeward_rollout::crd::shared());
    Ok(crds.iter().map(serde_json::to_value).collect::<Result<_, _>>()?)
}

pub(super) fn page(crds: &[Value]) -> String {
    let sections: String = crds.iter().map(section).collect();
    format!(
        "# Custom resources

All are cluster-scoped, and `kubectl get nodeward` lists them. The two kinds of job are KubeEdge's;
these are the schemas that the chart installs for `platform: kubernetes`.
{sections}"
    )
}

fn section(crd: &Value) -> String {
    let spec = &crd["spec"];
    let versions = spec["versions"].as_array().into_iter().flatten();
    let api_version =
        |version: &Value| format!("`{}/{}`", text(&spec["group"]), text(&version["name"]));
    let schema = &spec["versions"][0]["schema"]["openAPIV3Schema"];
    let mut rows = Vec::new();
    add_fields("", schema, &mut rows);
    format!(
        "\n## {}\n\n{}\n\nServed as {}.\n\n{}",
        text(&spec["names"]["kind"]),
        text(&schema["description"]),
        versions.map(api_version).collect::<Vec<_>>().join(" and "),
        table(["Field", "Type", "Meaning"], &rows),
    )
}

/// Adds a row for each field below `path`, but for an object of which there is nothing to say.
fn add_fields(path: &str, schema: &Value, rows: &mut Vec<[String; 3]>) {
    if let Some(items) = schema.get("items") {
        return add_fields(&format!("{path}[]"), items, rows);
    }
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        let path = if path.is_empty() { name.clone() } else { format!("{path}.{name}") };
        let meaning = text(&field["description"]);
        if !meaning.is_empty() || field.get("properties").is_none() {
            let mut required = schema["required"].as_array().into_iter().flatten();
            let note = if required.any(|other| other == name) { ", required" } else { "" };
            rows.push([format!("`{path}`"), type_of(field) + note, meaning.into()]);
        }
        add_fields(&path, field, rows);
    }
}

fn type_of(schema: &Value) -> String {
    if let Some(values) = schema["enum"].as_array() {
        choices(values)
    } else if let Some(items) = schema.get("items") {
        format!("list of {}", type_of(items))
    } else if schema["x-kubernetes-int-or-string"] == true {
        "integer or string".into()
    } else {
        text(&schema["type"]).into()
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
