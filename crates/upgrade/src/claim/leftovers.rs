//! What stays on a Node when someone removes its claim: our condition, cordon and shield.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::api::Patch;
use nodeward_core::{ApiError, Cache, FIELD_MANAGER, Node, Query};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::{SHIELD, condition, is_claimed};

#[derive(Deserialize)]
struct Record {
    metadata: ObjectMeta,
}

pub(crate) fn has_leftovers(node: &Node) -> bool {
    !is_claimed(node) && condition::is_on(node, condition::UPGRADING)
}

/// With the claim gone, only the API server's record of who wrote each field says what is ours.
pub(super) async fn clear(nodes: &Cache<Node>, node: &Node) -> Result<(), ApiError> {
    let query = Query::default().fields(format!("metadata.name={}", node.name)).metadata_only();
    let records: Vec<Record> = nodes.endpoint().list(&query).await?;
    let entries = records.iter().flat_map(|record| record.metadata.managed_fields.iter().flatten());
    let ours = entries.filter(|entry| entry.manager.as_deref() == Some(FIELD_MANAGER));
    let fields: Vec<_> = ours.filter_map(|entry| Some(&entry.fields_v1.as_ref()?.0)).collect();
    let owns_cordon = fields.iter().any(|set| set["f:spec"]["f:unschedulable"].is_object());
    let shield = format!("f:{SHIELD}");
    let owns_shield =
        fields.iter().any(|set| set["f:metadata"]["f:annotations"][&shield].is_object());

    let answer: Box<RawValue> = if node.unschedulable && owns_cordon {
        // The condition stays, and brings the next pass.
        nodes.endpoint().patch(&node.name, &node.uncordon()).await?
    } else {
        let mut patch = json!({"metadata": {"resourceVersion": node.resource_version}});
        if owns_shield {
            patch["metadata"]["annotations"][SHIELD] = Value::Null;
        }
        patch["status"] = json!({"conditions": [condition::delete(condition::UPGRADING)]});
        nodes.endpoint().patch_status(&node.name, &Patch::Strategic(patch)).await?
    };
    nodes.record(&answer);
    Ok(())
}
