//! A host's report as the result of its node.

use nodeward_api::Cause;
use nodeward_core::task::Outcome;
use nodeward_rollout::{Impact, Interruption, Observation, Progress};
use nodeward_runner::{self as runner, Report, Step};

use crate::spec::{BACKUP, CHECK, CONFIG_UPDATE, ROLLBACK, UPDATE, UPGRADE};
use crate::version::State;

/// The result that the host has reported.
pub(crate) fn ending(report: &Report, from: &str, to: &str) -> Observation {
    let failed = |cause, message| {
        Observation::from(Progress::Ended(Outcome::Failed, message))
            .because(cause)
            .versions(from, from)
    };
    let mut observation = match report {
        Report::Committed => Observation::from(Progress::Ended(Outcome::Succeeded, String::new()))
            .passed(BACKUP)
            .passed(UPGRADE)
            .versions(from, to),
        Report::Unchanged(failure) => {
            let stage = if failure.step == Step::Check { CHECK } else { BACKUP };
            failed(Cause::NothingChanged, failure.to_string())
                .failed(stage, failure.to_string())
                .impact(Impact::Preparing)
        }
        Report::RolledBack(failure) => {
            failed(Cause::RolledBack { version: from.to_owned() }, failure.to_string())
                .passed(BACKUP)
                .failed(UPGRADE, failure.to_string())
                .passed(ROLLBACK)
        }
        Report::NeedsAttention(failure) => failed(Cause::NeedsAttention, failure.reason.clone())
            .passed(BACKUP)
            .failed(UPGRADE, format!("given up at step {}", failure.step))
            .failed(ROLLBACK, &failure.reason),
        Report::Checked { .. } | Report::Provisional { .. } => {
            preparing(Progress::Working(String::new()))
        }
    };
    observation.interruption = match report {
        Report::Unchanged(failure) => failure.interruption.map(|_| Interruption::Untouched),
        Report::RolledBack(failure)
            if failure.interruption == Some(runner::Interruption::Unconfirmed) =>
        {
            Some(Interruption::Unconfirmed)
        }
        _ => None,
    };
    observation
}

/// For a node that has `current`, which is as good as `wanted`.
pub(crate) fn unchanged(wanted: &State, current: &State) -> Observation {
    Observation::from(Progress::Ended(Outcome::Unchanged, String::new()))
        .because(Cause::AlreadyAtVersion { version: wanted.to_string() })
        .versions(current.to_string(), current.to_string())
}

/// For a node whose claim is to be given up with nothing changed, and that then queues again.
pub(crate) fn interrupted(reason: &str) -> Observation {
    let mut observation = preparing(Progress::Ended(Outcome::Failed, reason.to_owned()));
    observation.interruption = Some(Interruption::Untouched);
    observation
}

/// For a node on which nothing has been changed.
pub(crate) fn preparing(progress: Progress) -> Observation {
    Observation::from(progress).impact(Impact::Preparing)
}

/// With the names that a job of this kind has for its stages.
pub(crate) fn for_kind(mut observation: Observation, kind: &str) -> Observation {
    let swaps = observation.stages.iter_mut().filter(|(stage, _)| *stage == UPGRADE);
    swaps.filter(|_| kind == CONFIG_UPDATE.kind.name).for_each(|(stage, _)| *stage = UPDATE);
    observation
}

/// Adds these to its reason.
pub(crate) fn noting(mut observation: Observation, notes: &[String]) -> Observation {
    if let Progress::Working(reason) | Progress::Ended(_, reason) = &mut observation.progress {
        let parts = Some(&*reason).filter(|reason| !reason.is_empty()).into_iter().chain(notes);
        *reason = parts.cloned().collect::<Vec<_>>().join("; ");
    }
    observation
}
