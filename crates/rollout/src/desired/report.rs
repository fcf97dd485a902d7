//! What the engine tells the reconciler about one revision.

use std::collections::HashMap;

use nodeward_api::desired::RecordName;
use nodeward_api::{NodeRolloutSpec, NodeRolloutStatus, Wait};

use crate::plan::{Census, Plan};
use crate::render;

/// By node: whether it should have the policy's warm label.
pub(crate) type Warmth = HashMap<String, bool>;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Report {
    /// The owner's generation that it is for.
    pub(crate) generation: i64,
    /// Once that has its nodes.
    pub(crate) record: Option<RecordName>,
    pub(crate) census: Census,
    /// Why it stands still until a person mends something: one word, and a sentence.
    pub(crate) fault: Option<(&'static str, String)>,
    /// One word for a wait that a person is meant to end.
    pub(crate) pause: Option<&'static str>,
    pub(crate) remarks: Vec<String>,
    pub(crate) is_on_trial: bool,
    pub(crate) is_at_rest: bool,
    /// A refresh starts again at the first node, so it must neither cut a round short nor end a pause.
    pub(crate) takes_refresh: bool,
    /// If the policy has a warm label, and the nodes' state is known.
    pub(crate) warmth: Option<Warmth>,
}

impl Report {
    pub(crate) fn new(
        spec: &NodeRolloutSpec,
        status: &NodeRolloutStatus,
        plan: &Plan,
        census: Census,
    ) -> Self {
        let fault = status.waits.iter().find(|wait| wait.is_fault()).map(|wait| {
            let reason = match wait {
                Wait::Withdrawn { .. } => "RolledBack",
                Wait::Stopped { .. } => "NodesFailed",
                _ => "Held",
            };
            (reason, render::wait(wait, spec))
        });
        let halt = render::halt_of(status).map(|halt| {
            let name = &spec.owner.name;
            (
                "Halted",
                format!("{halt}. It goes on after an edit or `kubectl nodeward retry {name}`"),
            )
        });
        let pause = status.waits.iter().find_map(|wait| match wait {
            Wait::Paused | Wait::PausedBy { .. } => Some("Paused"),
            Wait::Approval { .. } => Some("AwaitingApproval"),
            _ => None,
        });
        let wave = status.wave.filter(|_| status.findings.established.is_none());
        let wave = wave.map(|wave| format!("wave {} of {}", wave.number, wave.of));
        let remarks = render::remarks(spec, status).into_iter().map(|remark| remark.text);
        let is_round_over = spec.chosen.is_some() && census.counts.updating == 0 && !plan.has_queue;
        Self {
            is_on_trial: plan.is_on_trial,
            remarks: wave.into_iter().chain(remarks).collect(),
            is_at_rest: status.is_at_rest(),
            takes_refresh: is_round_over && halt.is_none() && pause != Some("Paused"),
            fault: halt.or(fault),
            pause,
            census,
            ..Self::default()
        }
    }

    /// For a revision whose record cannot show why it stands still.
    pub(crate) fn held(self, reason: String) -> Self {
        Self { remarks: vec![reason.clone()], fault: Some(("Held", reason)), ..self }
    }
}
