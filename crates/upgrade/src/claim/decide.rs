//! What a claimed node needs next. It has no client and no clock.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use nodeward_core::Node;
use nodeward_rollout::TaskPod;
use nodeward_runner::{Action, Failure, Report, Step, Verdict};

use super::support::Support;
use super::{Claim, Stage, condition};
use crate::PayloadRules;
use crate::pods::{self, Answer};
use crate::workloads::{self, Workload};

pub(crate) const APPLY: &str = "apply";
pub(super) const SETTLE: &str = "settle";
const APPLY_ATTEMPTS: u32 = 5;
/// A node that is shutting down ends or refuses each, and a rollback boots again.
const APPLY_ATTEMPTS_ACROSS_BOOTS: u32 = 15;
/// An agent reports its version as it starts, so this only covers a slow link and a lagging cache.
const VERSION_GRACE: SignedDuration = SignedDuration::from_secs(45);
/// A Node whose agent is silent looks Ready for about 50 s.
const STALE_READY: SignedDuration = SignedDuration::from_secs(60);
/// After a boot, a Node is Ready only once its network plugin runs again.
const BOOT_GRACE: SignedDuration = SignedDuration::from_mins(10);
/// A restored database makes edgecore forget a Pod, and nothing sends that again.
const POD_PATIENCE: SignedDuration = SignedDuration::from_mins(2);

/// For a claim of format 1, which does not say.
const USUAL_COMMIT_WITHIN: SignedDuration = SignedDuration::from_mins(15);

pub(super) struct View<'a> {
    pub node: &'a Node,
    pub claim: &'a Claim,
    /// The claim's Apply and Settle Pods.
    pub pods: &'a [Arc<TaskPod>],
    pub support: Support,
    pub rules: &'a PayloadRules,
    /// Since when we have been able to see the cluster. Time before that fails no node.
    pub watching_since: Timestamp,
    pub now: Timestamp,
}

#[derive(Debug, PartialEq)]
pub(super) enum Act {
    /// Until something changes, or until this time.
    Wait(Option<Timestamp>),
    Save(Save),
    /// Lists the Pods that must leave for [`after_listing`]. If that has nothing to write, evicts
    /// them and hands the result to [`after_evictions`].
    ListPods,
    Create {
        stage: &'static str,
        attempt: u32,
        action: Action,
    },
    /// Says on the Node that it has been down for longer than a rollback takes.
    ReportSilence,
    Release,
}

/// Writes the claim, and in the same patch cordons or uncordons the node.
#[derive(Debug, PartialEq)]
pub(super) struct Save {
    pub claim: Box<Claim>,
    pub cordon: Option<bool>,
}

pub(super) fn decide(view: &View) -> Act {
    match (next(view), silence_due(view)) {
        (Act::Wait(_), Some(due)) if view.now >= due => Act::ReportSilence,
        (Act::Wait(until), Some(due)) => Act::Wait(Some(until.map_or(due, |until| until.min(due)))),
        (act, _) => act,
    }
}

fn silence_due(&View { node, claim, watching_since, .. }: &View) -> Option<Timestamp> {
    let is_unreported = claim.is_swapping() && !condition::is_on(node, condition::NEEDS_ATTENTION);
    let since = node.down_since().filter(|_| is_unreported)?.max(claim.started).max(watching_since);
    since.checked_add(claim.commit_within.unwrap_or(USUAL_COMMIT_WITHIN)).ok()
}

fn next(view: &View) -> Act {
    let View { node, claim, now, .. } = *view;
    let is_draining = matches!(claim.stage, Stage::Drain { .. });
    if claim.owns_cordon && !node.unschedulable && !is_draining {
        // Someone has lifted our cordon, so the next one is theirs.
        return save(Claim { owns_cordon: false, ..claim.clone() }, None).into();
    }
    let is_at_target = claim.shows_new_version(node) == Some(true);
    match &claim.stage {
        Stage::Inspect { .. } | Stage::Drain { .. } => match abandonment(view) {
            Some(reason) => give_up_drain(view, reason).into(),
            None => prepare(node, claim),
        },
        Stage::Apply => apply(view),
        Stage::Verify { .. } if claim.has_arrived(node) => settle(claim, Verdict::Commit),
        // Nothing would reach it. It is back in time, or its own deadline decides.
        Stage::Verify { .. } if node.ready.as_ref().is_some_and(|it| it.status == "Unknown") => {
            Act::Wait(None)
        }
        Stage::Verify { since } => {
            // After `commitWithin` the host has decided, and only has to be asked.
            let grace = match (&claim.boot, claim.restarted) {
                (Some(_), _) => BOOT_GRACE,
                (_, Some(_)) => STALE_READY,
                _ => VERSION_GRACE,
            };
            let grace = claim.commit_within.map_or(grace, |limit| limit.min(grace));
            let deadline = view.watching_since.max(*since) + grace;
            if now < deadline {
                return Act::Wait(Some(deadline));
            }
            // Some kubelets send no heartbeat at their start. One that is still Ready renews its Lease.
            settle(claim, claim.awaited(node).map_or(Verdict::Commit, Verdict::Revert))
        }
        Stage::Settle { verdict, trouble } => await_settle(view, verdict, trouble.is_some()),
        Stage::Ended { .. } if view.support == Support::Backed => Act::Wait(None),
        // Or the next job would find the node at a version that it has just given up.
        Stage::Ended { report: Report::RolledBack(_) | Report::NeedsAttention(_), at }
            if is_at_target && now < *at + VERSION_GRACE =>
        {
            Act::Wait(Some(*at + VERSION_GRACE))
        }
        Stage::Ended { .. } => Act::Release,
    }
}

fn prepare(node: &Node, claim: &Claim) -> Act {
    match &claim.stage {
        Stage::Drain { rules, .. } if !node.unschedulable => {
            let stage =
                Stage::Drain { rules: rules.clone(), blocked_by: String::new(), is_done: false };
            save(Claim { stage, owns_cordon: true, ..claim.clone() }, Some(true)).into()
        }
        Stage::Drain { is_done: true, .. } => Act::Wait(None),
        _ => Act::ListPods,
    }
}

/// Apply can be repeated, so a lost Pod gets a successor. Whatever it says, Settle has the last word.
fn apply(view: &View) -> Act {
    let View { node, claim, now, .. } = *view;
    let action = Action::Apply { payload: claim.payload.clone() };
    let attempts = if claim.boot.is_some() { APPLY_ATTEMPTS_ACROSS_BOOTS } else { APPLY_ATTEMPTS };
    let revert = |reason: &str| settle(claim, Verdict::Revert(reason.to_owned()));
    match (latest(view.pods, APPLY).map(|pod| (pod, Answer::of(pod))), abandonment(view)) {
        (Some((_, Answer::Reported(report))), _) => {
            let restarted =
                if let Report::Provisional { started } = report { started } else { None };
            let claim = &Claim { restarted, ..claim.clone() };
            match report.failure() {
                Some(failure) => revert(&failure.reason),
                // Only now, so that the verdict is not older than the host's own judgement.
                None if claim.has_arrived(node) || has_settled(view.pods) => {
                    settle(claim, Verdict::Commit)
                }
                None => advance(claim, Stage::Verify { since: now }).into(),
            }
        }
        (Some((pod, Answer::Running | Answer::Pending)), None) if claim.has_arrived(node) => {
            let patience = POD_PATIENCE.saturating_add(claim.hold.unwrap_or_default());
            match pod.created.max(view.watching_since).checked_add(patience).ok() {
                Some(overdue) if now >= overdue => retry(pod, APPLY, action, now),
                overdue => Act::Wait(overdue),
            }
        }
        (Some((_, Answer::Running)), _) | (Some((_, Answer::Pending)), None) => Act::Wait(None),
        (_, Some(reason)) => revert(reason),
        (Some((pod, Answer::Lost(reason))), None) if pod.attempt + 1 >= attempts => revert(&reason),
        (Some((pod, Answer::Lost(_))), None) => retry(pod, APPLY, action, now),
        (None, None) => Act::Create { stage: APPLY, attempt: 0, action },
    }
}

/// Settle is repeated until one reports.
fn await_settle(view: &View, verdict: &Verdict, is_trouble_known: bool) -> Act {
    let action = Action::Settle(verdict.clone());
    let pod = latest(view.pods, SETTLE);
    if *verdict == Verdict::Commit && !view.node.is_ready() && !has_settled(view.pods) {
        return advance(view.claim, Stage::Verify { since: view.now }).into();
    }
    let Some(pod) = pod else {
        return Act::Create { stage: SETTLE, attempt: 0, action };
    };
    let overdue = pod.created.max(view.watching_since) + POD_PATIENCE;
    match Answer::of(pod) {
        Answer::Pending | Answer::Running if !view.node.is_ready() => Act::Wait(None),
        Answer::Pending | Answer::Running if view.now < overdue => Act::Wait(Some(overdue)),
        Answer::Lost(reason) if !is_trouble_known => {
            advance(view.claim, Stage::Settle { verdict: verdict.clone(), trouble: Some(reason) })
                .into()
        }
        Answer::Pending
        | Answer::Running
        | Answer::Lost(_)
        | Answer::Reported(Report::Checked { .. } | Report::Provisional { .. }) => {
            retry(pod, SETTLE, action, view.now)
        }
        Answer::Reported(report) => end(view, report).into(),
    }
}

/// `None` if the Pods are to be evicted. The error is that of a list that was refused.
pub(super) fn after_listing(view: &View, pods: Result<&[Workload], String>) -> Option<Save> {
    let View { node, claim, .. } = *view;
    let drain = match &claim.stage {
        Stage::Inspect { drain } => drain.as_ref(),
        Stage::Drain { rules, .. } => Some(rules),
        _ => return None,
    };
    if let Some(reason) =
        pods.map_or_else(Some, |pods| workloads::objection(node, claim.source, pods, drain))
    {
        return Some(give_up_drain(view, &reason));
    }
    match (&claim.stage, drain) {
        (Stage::Inspect { .. }, None) => Some(advance(claim, Stage::Apply)),
        (Stage::Inspect { .. }, Some(rules)) => {
            let (stage, cordons) = (
                Stage::Drain { rules: rules.clone(), blocked_by: String::new(), is_done: false },
                !node.unschedulable,
            );
            Some(save(
                Claim { stage, owns_cordon: cordons, ..claim.clone() },
                cordons.then_some(true),
            ))
        }
        _ => None,
    }
}

/// `blocker` is what the drain still waits for, and `left` what it does not. `None` if there is
/// nothing to write.
pub(super) fn after_evictions(
    view: &View,
    blocker: Option<String>,
    left: Vec<String>,
) -> Option<Save> {
    let claim = view.claim;
    let Stage::Drain { rules, blocked_by: known, .. } = &claim.stage else {
        return None;
    };
    let timeout = rules.timeout;
    let stage = |blocked_by, is_done| Stage::Drain { rules: rules.clone(), blocked_by, is_done };
    let Some(blocked_by) = blocker else {
        let mut done = advance(claim, stage(String::new(), true));
        done.claim.notes.extend(left);
        return Some(done);
    };
    if view.now.duration_since(claim.started.max(view.watching_since)) >= timeout {
        return Some(give_up_drain(view, &format!("not done within {timeout:#}: {blocked_by}")));
    }
    (blocked_by != *known).then(|| advance(claim, stage(blocked_by, false)))
}

/// Whether a Pod's report says all that this write would, so that the write can wait. A swap that
/// goes well then costs its Node two patches, and a new leader reads the same reports.
pub(super) fn can_defer(view: &View, Save { claim, cordon }: &Save) -> bool {
    let is_plain = cordon.is_none()
        && claim.owns_cordon == view.claim.owns_cordon
        && view.support == Support::Backed
        && !condition::is_on(view.node, condition::NEEDS_ATTENTION);
    is_plain
        && match (&view.claim.stage, &claim.stage) {
            // A commit that an earlier leader has sent is withdrawn only by a stored claim.
            (Stage::Apply, Stage::Verify { .. }) => latest(view.pods, SETTLE).is_none(),
            (Stage::Apply | Stage::Verify { .. }, Stage::Settle { verdict, .. }) => {
                *verdict == Verdict::Commit
                    && latest(view.pods, APPLY).is_some_and(|pod| !pod.is_deleting)
            }
            (Stage::Settle { .. }, Stage::Ended { report, .. }) => {
                *report == Report::Committed && claim.applied.is_none()
            }
            _ => false,
        }
}

/// Whether a Pod's result is in the claim, or no longer matters.
pub(super) fn is_spent(pod: &TaskPod, claim: Option<&Claim>, pods: &[Arc<TaskPod>]) -> bool {
    let Some(claim) = claim.filter(|claim| claim.job_uid == pod.job_uid) else {
        return true;
    };
    let is_replaced = pods.iter().any(|other| {
        other.job_uid == pod.job_uid && other.stage == pod.stage && other.attempt > pod.attempt
    });
    is_replaced
        || match claim.stage {
            Stage::Inspect { .. } | Stage::Drain { .. } | Stage::Apply => false,
            // It makes room in the namespace's quota. One that has not started must not any more.
            Stage::Settle { .. } => pod.stage == APPLY,
            // A Settle here is a commit that is withdrawn.
            Stage::Verify { .. } | Stage::Ended { .. } => true,
        }
}

fn abandonment(view: &View) -> Option<&'static str> {
    match view.support {
        Support::Backed if view.claim.payload_image().is_some_and(|it| !view.rules.allow(it)) => {
            Some("the payload is not allowed")
        }
        Support::Backed => None,
        Support::Forged => Some("the job's record does not permit this claim"),
        Support::Over => Some("the job stopped waiting for the node"),
        Support::Gone if view.claim.release.is_some() => Some("the release was edited or deleted"),
        Support::Gone => Some("the job was deleted"),
    }
}

fn has_settled(pods: &[Arc<TaskPod>]) -> bool {
    latest(pods, SETTLE).is_some_and(|pod| matches!(Answer::of(pod), Answer::Reported(_)))
}

fn latest<'a>(pods: &'a [Arc<TaskPod>], stage: &str) -> Option<&'a TaskPod> {
    pods.iter()
        .map(AsRef::as_ref)
        .filter(|pod: &&TaskPod| pod.stage == stage)
        .max_by_key(|pod| pod.attempt)
}

fn retry(lost: &TaskPod, stage: &'static str, action: Action, now: Timestamp) -> Act {
    match pods::retry_at(lost) {
        due if now < due => Act::Wait(Some(due)),
        _ => Act::Create { stage, attempt: lost.attempt + 1, action },
    }
}

pub(super) fn give_up_drain(view: &View, reason: &str) -> Save {
    end(view, Report::Unchanged(Failure::new(Step::Drain, reason)))
}

/// The cordon goes with the result, since the result frees the node's slot.
fn end(View { claim, now, .. }: &View, report: Report) -> Save {
    let ended = Claim {
        stage: Stage::Ended { report, at: *now },
        owns_cordon: false,
        ..Claim::clone(claim)
    };
    save(ended, claim.owns_cordon.then_some(false))
}

fn settle(claim: &Claim, verdict: Verdict) -> Act {
    advance(claim, Stage::Settle { verdict, trouble: None }).into()
}

fn advance(claim: &Claim, stage: Stage) -> Save {
    save(Claim { stage, ..claim.clone() }, None)
}

fn save(claim: Claim, cordon: Option<bool>) -> Save {
    Save { claim: Box::new(claim), cordon }
}

impl From<Save> for Act {
    fn from(save: Save) -> Self {
        Self::Save(save)
    }
}
