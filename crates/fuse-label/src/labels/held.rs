//! Tells of labels that have no runtime, and stay because a volume or a DaemonSet was left behind.

use std::collections::BTreeMap;
use std::time::Duration;

use nodeward_core::{Cache, Context, Gauges, Node};
use tokio::time::Instant;

use super::Ledger;
use super::warning::warn;

/// A deleted runtime's DaemonSet takes a moment to follow it.
const GRACE: Duration = Duration::from_secs(10);

pub(super) struct HeldLabels {
    context: Context,
    nodes: Cache<Node>,
    /// By key and claimant.
    holds: BTreeMap<(String, String), Hold>,
}

enum Hold {
    NewUntil(Instant),
    Told(Gauges),
}

impl HeldLabels {
    pub(super) fn new(context: &Context, nodes: &Cache<Node>) -> Self {
        Self { context: context.clone(), nodes: nodes.clone(), holds: BTreeMap::new() }
    }

    /// Returns when the next grace ends.
    pub(super) fn update(&mut self, ledger: &Ledger, now: Instant) -> Option<Instant> {
        let (mut before, mut graces) = (std::mem::take(&mut self.holds), Vec::new());
        for (label, claimant, nodes) in ledger.held() {
            let id = (label.clone(), claimant.to_string());
            let mut hold = match before.remove(&id).unwrap_or(Hold::NewUntil(now + GRACE)) {
                Hold::NewUntil(end) if end <= now => Hold::Told(self.tell(label, &id.1)),
                hold => hold,
            };
            match &mut hold {
                Hold::NewUntil(end) => graces.push(*end),
                Hold::Told(gauge) => gauge.set(&[("label", label), ("claimant", &id.1)], nodes),
            }
            self.holds.insert(id, hold);
        }
        graces.into_iter().min()
    }

    fn tell(&self, label: &str, claimant: &str) -> Gauges {
        let note = format!(
            "no runtime has the label {label}, but it stays on the nodes because {claimant} claims \
             it: delete that if it is left over"
        );
        warn(&self.context, &self.nodes, label, "FuseLabelHeld", &note);
        let help = "Nodes that keep a fuse label with no runtime, because something else claims it";
        self.context.metrics().gauges("nodeward_fuse_held_labels", help)
    }
}
