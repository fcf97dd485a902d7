//! The Helm chart, through the real `helm`, on a real API server with simulated nodes.

mod alerts;
mod dashboard;
mod lifecycle;
mod metrics;
mod permissions;
mod roles;
mod uninstall;
mod values;

use anyhow::{Context, Result};
use serde_json::{Value, json};

/// `values`, and the one value that has no default.
fn with_image(values: &Value) -> Value {
    let mut all = json!({"image": {"repository": "registry.example/nodeward"}});
    json_patch::merge(&mut all, values);
    all
}

async fn render(values: &Value) -> Result<Vec<Value>> {
    nodeward_tests::chart::render(&with_image(values)).await
}

fn find<'a>(objects: &'a [Value], kind: &str) -> Result<&'a Value> {
    let found = objects.iter().find(|object| object["kind"] == kind);
    found.with_context(|| format!("the chart makes no {kind}"))
}

/// The variables of the controller's container that have a literal value, as a kubelet sets them.
fn environment(deployment: &Value) -> Vec<(String, String)> {
    let variables = deployment["spec"]["template"]["spec"]["containers"][0]["env"].as_array();
    let literal = |variable: &Value| {
        let value =
            variable["value"].as_str().or(variable.get("valueFrom").is_none().then_some(""))?;
        Some((variable["name"].as_str()?.to_owned(), value.replace("$$", "$")))
    };
    variables.into_iter().flatten().filter_map(literal).collect()
}
