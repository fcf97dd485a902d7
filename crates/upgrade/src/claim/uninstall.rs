//! Ends all claims, so that an uninstall leaves no node cordoned or held.

use std::time::Duration;

use kube::api::Patch;
use nodeward_core::{ApiError, Context, Kind, Node, Query, text};
use serde_json::json;

use super::Claim;

/// Returns once no node is in mid-swap.
pub(crate) async fn await_swaps(context: &Context) -> Result<(), ApiError> {
    let nodes = context.nodes().await?;
    let mut told = String::new();
    loop {
        let swapping = {
            let fleet = nodes.read();
            let is_swapping =
                |node: &Node| matches!(Claim::on(node), Ok(Some(claim)) if claim.is_swapping());
            text::some_of(fleet.values().filter(|node| is_swapping(node)).map(|node| &node.name), 5)
        };
        if swapping.is_empty() {
            return Ok(());
        }
        if swapping != told {
            tracing::info!("waiting for the upgrade of {swapping} to settle");
            told = swapping;
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

/// A node that is still in mid-swap gets no Settle, and so rolls back by itself.
pub(crate) async fn release_all(context: &Context) -> Result<(), ApiError> {
    let nodes = context.endpoint(Kind::NODE);
    for mut node in nodes.list::<Node>(&Query::default()).await? {
        let Ok(Some(claim)) = Claim::on(&node) else { continue };
        // The cordon first, since only the claim says that it is ours.
        if claim.owns_cordon {
            let mut patch = Claim { owns_cordon: false, ..claim.clone() }.update(&node);
            patch["spec"] = json!({"unschedulable": null});
            node = nodes.patch(&node.name, &Patch::Merge(patch)).await?;
        }
        nodes.patch_status::<Node>(&node.name, &Patch::Strategic(claim.release(&node))).await?;
        if claim.is_swapping() {
            tracing::warn!(
                node = node.name,
                "released in mid-upgrade; unless it has committed, it rolls back by itself"
            );
        }
    }
    Ok(())
}
