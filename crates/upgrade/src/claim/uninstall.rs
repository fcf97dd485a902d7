//! Ends all claims, so that an uninstall leaves no node cordoned or held.

use std::sync::Arc;
use std::time::Duration;

use kube::api::Patch;
use nodeward_core::{ApiError, Context, Endpoint, Kind, Node, Query, text};
use serde_json::json;

use super::{Claim, condition};

/// Gives up the drains, and returns once no node is in mid-swap.
pub(crate) async fn await_swaps(context: &Context) -> Result<(), ApiError> {
    let nodes = context.nodes().await?;
    let mut told = String::new();
    loop {
        let with_claim = |node: &Arc<Node>| Some((node.clone(), Claim::on(node).ok()??));
        let mut open: Vec<_> = nodes.read().values().filter_map(with_claim).collect();
        open.retain(|(_, claim)| !claim.has_ended());
        if open.is_empty() {
            return Ok(());
        }
        for (node, claim) in open.iter().filter(|(_, claim)| !claim.is_swapping()) {
            match release(nodes.endpoint(), node, claim).await {
                // The controller has written first, and the next look sees what.
                Err(error) if error.is_conflict() => {}
                released => released?,
            }
        }
        let names = text::some_of(open.iter().map(|(node, _)| &node.name), 5);
        if names != told {
            tracing::info!("waiting for the upgrade of {names} to end");
            told = names;
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

/// A node that is still in mid-swap gets no Settle, and so rolls back by itself.
pub(crate) async fn release_all(context: &Context) -> Result<(), ApiError> {
    let nodes = context.endpoint(Kind::NODE);
    for node in nodes.list::<Node>(&Query::default()).await? {
        let node = without_attention(&nodes, node).await?;
        let Ok(Some(claim)) = Claim::on(&node) else { continue };
        release(&nodes, &node, &claim).await?;
        if claim.is_swapping() {
            tracing::warn!(
                node = node.name,
                "released in mid-upgrade; unless it has committed, it rolls back by itself"
            );
        }
    }
    Ok(())
}

/// Nothing would ever take the condition back.
async fn without_attention(nodes: &Endpoint, node: Node) -> Result<Node, ApiError> {
    if !condition::needs_attention(&node) {
        return Ok(node);
    }
    tracing::warn!(node = node.name, "still needs attention");
    let patch = json!({"status": {"conditions": [condition::delete(condition::NEEDS_ATTENTION)]}});
    nodes.patch_status(&node.name, &Patch::Strategic(patch)).await
}

/// The claim goes last, so that this can be repeated, and with the cordon, which a drain would set again.
async fn release(nodes: &Endpoint, node: &Node, claim: &Claim) -> Result<(), ApiError> {
    let mut condition = claim.release(node);
    condition["metadata"]["annotations"] = json!({});
    let node: Node = nodes.patch_status(&node.name, &Patch::Strategic(condition)).await?;
    let mut rest = json!({"metadata": claim.release(&node)["metadata"]});
    if claim.owns_cordon {
        rest["spec"] = json!({"unschedulable": null});
    }
    nodes.patch::<Node>(&node.name, &Patch::Merge(rest)).await.map(drop)
}
