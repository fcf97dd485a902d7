//! What each action will do, in words, and when it is offered.

use anyhow::{Context, Result};
use nodeward_api::Wait;
use nodeward_core::task::JobState;
use nodeward_core::text;
use nodeward_rollout::{Record, render};
use serde::Deserialize;

use crate::explain::is_own_pause;
use crate::job::{Found, NewJob, Resumption, waiting_wave};
use crate::live::Rollout;

const WORK_FINISHES: &str = "No further node starts. Pulls and swaps that have begun finish";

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
        let has_halted = matches!(record.state(), JobState::Halted | JobState::Failed);
        let runs = found.is_open() && !has_halted;
        let resumption = Resumption::of(found, record).ok();
        let may_retry = match found.desired {
            Some(_) => counts.failed > 0 || has_halted || found.condition("Stalled").is_some(),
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
    ]
}

pub(super) fn resume_all() -> Vec<String> {
    vec![
        "Every rollout goes on, and starts further nodes, unless it has a pause of its own."
            .to_owned(),
    ]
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
    let goes_on = format!("Further nodes start, and {}.", found.work());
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
