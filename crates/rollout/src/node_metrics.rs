//! Gauges that name the Nodes which are in some state. Only those have a series.

use std::collections::BTreeSet;

use nodeward_core::{ApiError, Change, Context, Gauges, Node};

use crate::veto;

/// Keeps a series for each eligible Node that has the veto annotation. Ends only if Nodes cannot be listed.
pub async fn report_vetoes(context: &Context, controller: &str) -> Result<(), ApiError> {
    let help = "1 for each Node that has the annotation nodeward.dev/not-now";
    let gauges = context.metrics().gauges("nodeward_node_vetoed", help);
    let is_vetoed =
        |node: &Node| context.settings().eligible_nodes.admits(node) && veto(node).is_some();
    report_nodes(context, controller, gauges, is_vetoed).await
}

/// Keeps a series for each Node that `matches`. Ends only if Nodes cannot be listed.
pub async fn report_nodes(
    context: &Context,
    controller: &str,
    mut gauges: Gauges,
    matches: impl Fn(&Node) -> bool,
) -> Result<(), ApiError> {
    let (mut changes, mut names) = (context.nodes().await?.subscribe(), BTreeSet::new());
    loop {
        let mut has_changed = false;
        for Change { key, new, .. } in changes.next().await {
            has_changed |= if new.is_some_and(|node| matches(&node)) {
                names.insert(key.name)
            } else {
                names.remove(&key.name)
            };
        }
        if has_changed {
            gauges.mark_only(names.iter().map(|name| [("controller", controller), ("node", name)]));
        }
    }
}
