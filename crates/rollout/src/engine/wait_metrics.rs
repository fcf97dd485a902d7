//! Gauges for the waits of a rollout that only a person can end. They follow from its record alone.

use nodeward_api::{Cause, Owner, Reason, Wait};
use nodeward_core::task::JobStatus;
use nodeward_core::{Gauges, Metrics};

pub(super) struct WaitMetrics {
    approval: Gauges,
    host_vetoes: Gauges,
}

impl WaitMetrics {
    pub(super) fn new(metrics: &Metrics) -> Self {
        Self {
            approval: metrics.gauges(
                "nodeward_awaiting_approval",
                "1 while a wave of a job, a release or a set waits for approval",
            ),
            host_vetoes: metrics.gauges(
                "nodeward_node_vetoed_on_host",
                "1 for each node on which a job or a release waits for /etc/nodeward/not-now to go",
            ),
        }
    }

    pub(super) fn update(&mut self, owner: &Owner, waits: &[Wait], nodes: &JobStatus) {
        let (kind, name) = (("kind", owner.kind.as_str()), ("name", owner.name.as_str()));
        let wave = wave_to_approve(waits).map(|wave| wave.to_string());
        self.approval.mark_only(wave.as_deref().map(|wave| [kind, name, ("wave", wave)]));
        self.host_vetoes
            .mark_only(vetoed_on_host(waits, nodes).map(|node| [kind, name, ("node", node)]));
    }
}

/// Whoever has paused the rollout knows of it, and an approval would start nothing.
fn wave_to_approve(waits: &[Wait]) -> Option<usize> {
    let is_paused = waits.iter().any(|wait| matches!(wait, Wait::Paused | Wait::PausedBy { .. }));
    waits.iter().find_map(|wait| match wait {
        Wait::Approval { wave } if !is_paused => Some(*wave),
        _ => None,
    })
}

/// The waits are asked first, which spares most passes a walk over all nodes.
fn vetoed_on_host<'a>(waits: &[Wait], nodes: &'a JobStatus) -> impl Iterator<Item = &'a str> {
    let is_veto = |reason: &Reason| reason.cause == Some(Cause::VetoedOnHost);
    let has_any =
        waits.iter().any(|it| matches!(it, Wait::Parked { reason, .. } if is_veto(reason)));
    let nodes = if has_any { nodes.nodes() } else { &[] };
    nodes.iter().filter(move |node| is_veto(&node.reason)).map(|node| node.name.as_str())
}
