//! Warnings about a label.

use nodeward_core::{Cache, Context, Node, Subject};

use super::key;
use crate::NAME;

/// A label is no object, so its Event goes on the first Node that has it.
pub(super) fn warn(
    context: &Context,
    nodes: &Cache<Node>,
    label: &str,
    reason: &'static str,
    note: &str,
) {
    tracing::warn!(controller = NAME, label, "{note}");
    let fleet = nodes.read();
    if let Some(first) = fleet.values().find(|node| key::on(node).any(|key| key == label)) {
        let subject = Subject::new(nodes.endpoint(), first.key(), &first.uid);
        context.events().warning(&subject.topic(label), reason, note);
    }
}
