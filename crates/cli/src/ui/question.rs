//! What each action will do, in words, and when it is offered.

use anyhow::{Context, Result};
use nodeward_api::Wait;
use nodeward_core::text;
use nodeward_rollout::{Action, Record, render};
use serde::Deserialize;

use crate::explain::is_own_pause;
use crate::job::{Found, NewJob, Resumption, waiting_wave};
use crate::live::Rollout;

const WORK_FINISHES: &str =
    "No further node starts. Nodes that are pulling, or replacing their agent, finish";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Verb {
    Approve,
    Resume,
    Pause,
    Retry,
    Abort,
}

impl Verb {
    pub(super) fn word(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// Those that would do something to the rollout now.
    pub(super) fn offered(Rollout { found, record, .. }: &Rollout) -> Vec<Self> {
        let (status, counts) = (&record.status, record.status.counts);
        // Not the phase: a standing job takes new nodes even when that says Failure.
        let runs = found.is_open() && status.halt.is_none();
        let resumption = Resumption::of(found, record).ok();
        let may_retry = match found.desired {
            Some(_) if found.is_aborted_for_good(record) => false,
            Some(_) => counts.failed > 0 || !runs || found.condition("Stalled").is_some(),
            None => !found.is_open() && counts.succeeded < counts.total,
        };
        let all = [
            (Self::Approve, runs && waiting_wave(record).is_some()),
            (
                Self::Resume,
                runs && resumption.is_some_and(|it| it.lifts_a_hold() || it.failure.is_some()),
            ),
            (Self::Pause, runs && !status.waits.iter().any(is_own_pause)),
            (Self::Retry, may_retry),
            (Self::Abort, runs),
        ];
        all.into_iter().filter_map(|(verb, is_offered)| is_offered.then_some(verb)).collect()
    }
}

pub(super) fn pause_all() -> Vec<String> {
    vec![
        format!("{WORK_FINISHES}, and a node that is being drained is still upgraded."),
        "This holds every release, set and job, also those that are made later, until someone resumes all.".to_owned(),
        "It also holds up nodes that are to go back to an earlier version.".to_owned(),
    ]
}

pub(super) fn resume_all(pauses: &[Action]) -> Vec<String> {
    let lifts = |pause: &Action| {
        let why = Some(&pause.spec.reason).filter(|it| !it.is_empty());
        let why = why.map(|reason| format!(": {reason:?}")).unwrap_or_default();
        format!("This lifts the pause by {} at {:.0}{why}.", pause.spec.by, pause.time())
    };
    let effect = "Every rollout goes on, and starts further nodes, unless something else holds it.";
    pauses.iter().map(lifts).chain([effect.to_owned()]).collect()
}

pub(super) fn pause() -> Vec<String> {
    vec![
        format!("{WORK_FINISHES}, and a node that is being drained is still upgraded."),
        "The pause lasts until someone resumes the rollout. Neither an edit nor a sync from Git lifts it.".to_owned(),
    ]
}

pub(super) fn abort(found: &Found) -> Vec<String> {
    let end = if found.status.is_some() {
        "This ends the present revision, and cannot be resumed. An edit or a retry begins a new one."
    } else {
        "The job then fails, and cannot be resumed."
    };
    vec![
        format!("{WORK_FINISHES}, and drains are given up."),
        "Nodes that have the change keep it: nothing is rolled back.".to_owned(),
        end.to_owned(),
    ]
}

pub(super) fn approve(found: &Found, record: &Record) -> Result<(usize, Vec<String>)> {
    let wave = waiting_wave(record).context("no wave waits for approval now")?;
    let rest = match record.status.wave {
        Some(waves) if wave < waves.of => {
            format!("Wave {} will wait for an approval of its own.", wave + 1)
        }
        _ => "It is the last wave, so it takes all the nodes that are left.".to_owned(),
    };
    Ok((wave, vec![format!("Wave {wave} starts, and its nodes {}.", found.work()), rest]))
}

pub(super) fn resume(found: &Found, record: &Record, resumption: &Resumption) -> Vec<String> {
    let annotations = (!resumption.annotations.is_empty()).then(|| {
        format!(
            "This changes the annotation {}, which holds the rollout.",
            resumption.annotation_keys()
        )
    });
    let pauses = record.status.waits.iter().filter(|it| matches!(it, Wait::PausedBy { .. }));
    let pauses =
        pauses.map(|it| format!("This lifts a pause: {}.", render::wait(it, &record.spec)));
    let failure = resumption.failure.map(|wait| match wait {
        Wait::Stopped { failure } => render::halt(failure),
        _ => "sites went dark after their upgrade".to_owned(),
    });
    let goes_on = match record.status.findings.withdrawn {
        Some(_) => "The nodes that took the withdrawn change go back.".to_owned(),
        None => format!("Further nodes start, and {}.", found.work()),
    };
    let outcome = match failure {
        Some(failure) if resumption.lifts_a_hold() => {
            vec![format!("The rollout still stands still afterwards, because {failure}.")]
        }
        Some(failure) => {
            vec![format!("This sets a failure aside without mending it: {failure}."), goes_on]
        }
        None => vec![goes_on],
    };
    pauses.chain(annotations).chain(outcome).collect()
}

pub(super) fn new_revision(found: &Found) -> Vec<String> {
    vec![
        format!("A new revision begins from its first wave, and tries again to {}.", found.work()),
        "The nodes that have that already are left alone.".to_owned(),
    ]
}

pub(super) fn new_job(found: &Found, NewJob { nodes, gone, .. }: &NewJob) -> Vec<String> {
    let (count, names) = (text::count(nodes.len(), "node"), text::some_of(nodes, 10));
    let gone = (!gone.is_empty())
        .then(|| format!("Not in the cluster, and left out: {}.", text::some_of(gone, 5)));
    [format!("A new job tries again to {} on {count}: {names}.", found.work())]
        .into_iter()
        .chain(gone)
        .collect()
}

/// What else bears on the action. These may change while the question is open, and it still stands.
pub(super) fn caveats(
    verb: Verb,
    Rollout { record, .. }: &Rollout,
    are_all_paused: bool,
) -> Vec<String> {
    let withdrawal = record.status.findings.withdrawn.as_ref().and_then(|failure| {
        let effect = match verb {
            Verb::Pause => "A pause also holds up the nodes that have yet to go back.",
            Verb::Abort => "After an abort, the nodes that have yet to go back keep it.",
            Verb::Retry => "A retry gives the nodes that same change again.",
            Verb::Approve | Verb::Resume => return None,
        };
        Some(format!("The change was withdrawn, because {}. {effect}", render::halt(failure)))
    });
    let halt =
        render::halt_of(&record.status).filter(|_| verb == Verb::Retry && withdrawal.is_none());
    let halt = halt.map(|why| format!("The last try was stopped: {why}."));
    let scope = (verb == Verb::Resume && are_all_paused)
        .then(|| "All rollouts are paused. This lets only this one go on.".to_owned());
    let outlasts = |wait: &&Wait| match wait {
        Wait::Paused | Wait::PausedBy { .. } => matches!(verb, Verb::Approve | Verb::Retry),
        Wait::Approval { .. } => verb == Verb::Resume,
        Wait::Stopped { .. } | Wait::DarkSites { .. } => verb == Verb::Approve,
        Wait::Window { .. } | Wait::Policy { .. } | Wait::Input { .. } | Wait::Restored => {
            !matches!(verb, Verb::Pause | Verb::Abort)
        }
        _ => false,
    };
    let waits = record.status.waits.iter().filter(outlasts).map(|wait| {
        format!("Even so, no node starts for now: {}.", render::wait(wait, &record.spec))
    });
    withdrawal.into_iter().chain(halt).chain(scope).chain(waits).collect()
}
