//! What people's `RolloutAction`s do to a rollout. Each is applied once, and then stands in its record.

use std::borrow::Cow;

use jiff::Timestamp;
use nodeward_api::{ActionEntry, Halt, RolloutActionSpec, Verb, Wait};
use nodeward_core::{Meta, text};
use serde::Deserialize;

use super::{Admission, Memory};
use crate::Job;

/// A record that has had more keeps the latest.
const MOST_ENTRIES: usize = 500;

/// A `RolloutAction`. It decodes from the API's JSON.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[non_exhaustive]
pub struct Action {
    /// Its metadata.
    #[serde(rename = "metadata")]
    pub meta: Meta,
    /// What it asks for.
    pub spec: RolloutActionSpec,
    /// Whether the API server has made sure of `spec.by`.
    #[serde(skip)]
    pub(crate) is_verified: bool,
}

impl Action {
    /// When it was made, by the API server's clock.
    pub fn time(&self) -> Timestamp {
        self.meta.creation_timestamp.unwrap_or_default()
    }

    /// Whether it is the resume of this pause of all jobs.
    pub(crate) fn lifts(&self, pause_uid: &str) -> bool {
        self.spec.action == Verb::Resume && self.spec.target.uid == pause_uid
    }
}

/// The pauses of all jobs that are in force. A resume names a pause by its UID, so one that was
/// restored from a backup lifts none.
pub fn pauses_of_all(actions: &[Action]) -> impl Iterator<Item = &Action> {
    let pauses = actions.iter().filter(|it| it.spec.target.all && it.spec.action == Verb::Pause);
    pauses.filter(|pause| !actions.iter().any(|other| other.lifts(&pause.meta.uid)))
}

/// Without those that were meant for another revision. A pause outlasts an edit, and so does the
/// abort of a job.
pub(crate) fn actions_for<'a>(job: &Job, record: &str, all: &'a [Action]) -> Cow<'a, [Action]> {
    let Some(revision) = &job.revision else { return all.into() };
    let is_for_this = |action: &Action| match action.spec.rollout.as_deref() {
        Some(rollout) => rollout == record,
        None => Some(action.time()) >= job.meta.creation_timestamp,
    };
    let applies = |action: &&Action| match action.spec.action {
        Verb::Pause | Verb::Resume => true,
        Verb::Abort if revision.is_standing => true,
        Verb::Abort | Verb::Approve => is_for_this(action),
    };
    all.iter().filter(applies).cloned().collect()
}

impl Memory {
    /// Applies the actions that are new to the record of this name and job. `waits` is what people
    /// have been shown.
    pub(crate) fn take_in(
        &mut self,
        all: &[Action],
        (record, job_uid): (&str, &str),
        waits: &[Wait],
    ) {
        let log = &self.actions;
        let is_logged = |uid: &str| log.iter().any(|entry| entry.uid == uid);
        let is_new = |action: &&Action| {
            let was_dropped = log.len() >= MOST_ENTRIES && action.time() <= log[1].time;
            !was_dropped && !is_logged(&action.meta.uid)
        };
        let lifts_ours = |action: &Action| {
            log.iter()
                .any(|entry| entry.all && entry.action == Verb::Pause && action.lifts(&entry.uid))
        };
        let ours = all.iter().filter(|it| it.spec.target.uid == job_uid || lifts_ours(it));
        let mut new: Vec<_> = ours.chain(pauses_of_all(all)).filter(is_new).collect();
        new.sort_by_key(|it| (it.time(), it.spec.action == Verb::Pause, &it.meta.uid));
        for action in new {
            let is_for_all = action.spec.target.uid != job_uid;
            let has_effect = is_for_all || self.apply(action, all, record, waits);
            self.log(action, is_for_all, !has_effect);
        }
    }

    /// Returns whether it has had an effect.
    fn apply(&mut self, action: &Action, all: &[Action], record: &str, waits: &[Wait]) -> bool {
        match (action.spec.action, action.spec.wave) {
            (Verb::Pause | Verb::Abort, _) => true,
            (Verb::Approve, Some(wave)) => {
                let is_awaited = action.spec.rollout.as_deref() == Some(record)
                    && waits.contains(&Wait::Approval { wave })
                    && self.findings.wave.is_proven;
                if is_awaited {
                    self.begin_wave(wave);
                }
                is_awaited
            }
            (Verb::Approve, None) => false,
            (Verb::Resume, _) => {
                // A pause wins a tie. And whoever lifts one may not have seen what has failed since.
                if let Some(pause) = self.pause(all) {
                    return pause.time < action.time();
                }
                let is_failure =
                    |wait: &Wait| matches!(wait, Wait::Stopped { .. } | Wait::DarkSites { .. });
                self.is_resumed = waits.iter().any(is_failure);
                true
            }
        }
    }

    fn log(&mut self, action: &Action, all: bool, ignored: bool) {
        self.actions.push(ActionEntry {
            uid: action.meta.uid.clone(),
            action: action.spec.action,
            all,
            wave: action.spec.wave,
            by: text::clip(&action.spec.by, 253),
            verified: action.is_verified,
            reason: text::clip(action.spec.reason.trim(), 500),
            time: action.time(),
            ignored,
        });
        if self.actions.len() > MOST_ENTRIES {
            let last_pause =
                self.actions.iter().rposition(|it| it.action == Verb::Pause && !it.all);
            self.actions.remove(usize::from(last_pause == Some(0)));
        }
    }

    /// The last pause in force. A resume of the job lifts a pause of all jobs for that job.
    fn pause(&self, all: &[Action]) -> Option<&ActionEntry> {
        let is_resume = |it: &&ActionEntry| it.action == Verb::Resume && !it.all && !it.ignored;
        let since_resume = self.actions.iter().rev().take_while(|it| !is_resume(it));
        since_resume.filter(|it| it.action == Verb::Pause).find(|pause| {
            !pause.all || pauses_of_all(all).any(|action| action.meta.uid == pause.uid)
        })
    }

    /// `admission`, unless people have stopped the rollout.
    pub(crate) fn steer(&self, all: &[Action], admission: Admission) -> Admission {
        if self.actions.iter().any(|entry| entry.action == Verb::Abort) {
            return Admission::Stopped(Halt::Aborted);
        }
        match (admission, self.pause(all)) {
            (Admission::Open | Admission::Preparing, Some(pause)) => {
                Admission::Held(Wait::PausedBy { action: pause.clone() })
            }
            (admission, _) => admission,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Each action is its verb, its target's UID or `all`, and its second. Its own UID is its place.
    fn actions(words: &[&str]) -> Vec<Action> {
        let action = |(uid, words): (usize, &&str)| {
            let [verb, target, second] = words.split(' ').collect::<Vec<_>>()[..] else { panic!() };
            let time = Timestamp::from_second(second.parse().unwrap()).unwrap();
            let target =
                if target == "all" { json!({"all": true}) } else { json!({"uid": target}) };
            let spec =
                json!({"action": verb, "target": target, "by": "u", "rollout": "r", "wave": 2});
            let metadata = json!({"uid": uid.to_string(), "creationTimestamp": time});
            serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap()
        };
        words.iter().enumerate().map(action).collect()
    }

    /// The same, whether the actions are seen one by one or all at once.
    #[track_caller]
    fn check(words: &[&str], is_paused: bool) {
        let all = actions(words);
        for first in [1, all.len()] {
            let mut memory = Memory::default();
            for seen in first..=all.len() {
                memory.take_in(&all[..seen], ("r", "job"), &[]);
            }
            assert_eq!(memory.steer(&all, Admission::Open) != Admission::Open, is_paused);
        }
    }

    #[test]
    fn actions_apply_in_order_and_a_pause_wins_a_tie() {
        check(&["Pause job 1", "Resume job 2"], false);
        check(&["Pause job 1", "Resume job 1"], true);
        check(&["Resume job 1", "Pause job 1"], true);
        check(&["Pause other 1"], false);
        check(&["Abort job 1", "Resume job 2"], true);
    }

    #[test]
    fn a_pause_of_all_is_lifted_by_its_uid_or_for_one_job() {
        check(&["Pause all 1"], true);
        check(&["Pause all 1", "Resume 0 2"], false);
        check(&["Pause all 1", "Resume restored 2"], true);
        check(&["Pause all 1", "Resume job 2"], false);
        check(&["Pause job 1", "Pause all 2", "Resume 1 3"], true);
    }

    #[test]
    fn an_approval_in_advance_is_spent() {
        let (all, mut memory) = (actions(&["Approve job 1", "Approve job 2"]), Memory::default());
        memory.take_in(&all[..1], ("r", "job"), &[]);
        memory.findings.wave.is_proven = true;
        let waits = [Wait::Approval { wave: 2 }];
        memory.take_in(&all[..1], ("r", "job"), &waits);
        assert_eq!((memory.findings.wave.passed, memory.actions[0].ignored), (0, true));
        memory.take_in(&all, ("r", "job"), &waits);
        assert_eq!(memory.findings.wave.passed, 1);
    }

    #[test]
    fn a_full_log_keeps_its_pause_and_repeats_nothing() {
        let words: Vec<_> = (2..600).map(|second| format!("Approve job {second}")).collect();
        let words: Vec<_> =
            ["Pause job 1"].into_iter().chain(words.iter().map(String::as_str)).collect();
        let (all, mut memory) = (actions(&words), Memory::default());
        memory.take_in(&all, ("r", "job"), &[]);
        let log = memory.actions.clone();
        memory.take_in(&all, ("r", "job"), &[]);
        assert!(memory.actions == log && log.len() == MOST_ENTRIES && memory.pause(&all).is_some());
    }
}
