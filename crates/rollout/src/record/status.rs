//! The parts of a record's status that follow from the others.

use jiff::Timestamp;
use nodeward_api::{Condition, NodeRolloutSpec, NodeRolloutStatus, Phase, Wait};
use nodeward_core::task::JobState;

use crate::render;

pub(crate) fn phase(state: JobState) -> Phase {
    match state {
        JobState::New => Phase::Pending,
        JobState::Running => Phase::Running,
        JobState::Halted => Phase::Halted,
        JobState::Completed => Phase::Completed,
        JobState::Failed => Phase::Failed,
    }
}

pub(super) fn job_state(phase: Phase) -> JobState {
    match phase {
        Phase::Pending => JobState::New,
        Phase::Running => JobState::Running,
        Phase::Halted => JobState::Halted,
        Phase::Completed | Phase::Superseded => JobState::Completed,
        Phase::Failed | Phase::Abandoned => JobState::Failed,
    }
}

/// The status with its message and conditions. Those that keep their value keep their `earlier` time.
pub(crate) fn with_text(
    spec: &NodeRolloutSpec,
    status: NodeRolloutStatus,
    earlier: &[Condition],
    now: Timestamp,
) -> NodeRolloutStatus {
    let fault = status.waits.iter().find(|wait| Wait::is_fault(wait));
    let halt = render::halt_of(&status);
    let obstacle = halt.or_else(|| Some(render::wait(fault?, spec)));
    let is_ready = obstacle.is_none()
        && (status.is_at_rest() || matches!(status.phase, Phase::Completed | Phase::Superseded));
    let reason = if fault.is_some() { "Held".to_owned() } else { format!("{:?}", status.phase) };
    // kstatus takes the first of Reconciling and Stalled that is true, so never both are.
    let values = [
        ("Ready", is_ready, None),
        ("Reconciling", !is_ready && obstacle.is_none(), None),
        ("Stalled", obstacle.is_some(), obstacle),
    ];
    let conditions = values.map(|(name, holds, message)| Condition {
        message: message.unwrap_or_default(),
        ..Condition::new(name, holds, &reason, earlier, now)
    });
    NodeRolloutStatus {
        // The spec never changes.
        observed_generation: 1,
        message: render::message(spec, &status, &[]),
        conditions: conditions.into(),
        ..status
    }
}
