//! What a job's status says about a node that it has claimed.

use jiff::SignedDuration;
use nodeward_rollout::{AtNode, Impact, Limit, Observation, Progress, veto};
use nodeward_runner::{Report, Step, Verdict};

use crate::claim::{self, APPLY, Claim, Stage};
use crate::outcome::{interrupted, noting, preparing};
use crate::pods::Answer;
use crate::spec::BACKUP;

/// For a node that has rolled back at `commitWithin` to start its old agent and say so.
const TIME_TO_REPORT: SignedDuration = SignedDuration::from_secs(30);

/// `commit_within` is `None` only if neither the claim nor a profile gives it.
pub(super) fn progress(
    claim: &Claim,
    commit_within: Option<SignedDuration>,
    at: &AtNode,
) -> Observation {
    let (from, current, is_shown) =
        (&claim.from, &claim.current(at.node), claim.shows_new_version(at.node));
    let change = if claim.payload.is_empty() { "the change" } else { "the new agent" };
    let working = |what: &str| Progress::Working(what.to_owned());
    let progress = match &claim.stage {
        Stage::Inspect { drain: Some(_) } | Stage::Drain { .. } if at.is_halted => {
            return preparing(Progress::Ready);
        }
        Stage::Drain { .. } if veto(at.node).is_some() => {
            return interrupted("the node was vetoed");
        }
        // Its Pods could not end while it was away.
        Stage::Ended { report: Report::Unchanged(failure), .. }
            if failure.step == Step::Drain && !at.node.is_ready() =>
        {
            return interrupted(&failure.reason);
        }
        Stage::Drain { is_done: true, .. } if !at.node.is_ready() => {
            return interrupted("the node went offline after its drain");
        }
        Stage::Drain { is_done: true, .. } if at.node.unschedulable => {
            let swap = nodeward_rollout::Step::PatchNodeStatus(claim.begin_swap(at.node));
            let drained = Observation::from(Progress::Untimed("drained".into()));
            return drained.versions(from, current).impact(Impact::Beginning).then(swap);
        }
        Stage::Inspect { .. } => Progress::Untimed("looking at the node's Pods".into()),
        Stage::Drain { blocked_by, .. } if blocked_by.is_empty() => {
            Progress::Untimed("draining".into())
        }
        Stage::Drain { blocked_by, .. } => Progress::Untimed(format!("draining: {blocked_by}")),
        Stage::Apply if claim.boot.is_some() => working("rebooting"),
        Stage::Apply => Progress::Working(format!(
            "installing; the node rolls back unless {change} is confirmed"
        )),
        Stage::Verify { .. } if is_shown.is_none() => {
            working("installed; waiting for the node to be Ready")
        }
        Stage::Verify { .. } => {
            working("installed; waiting for the node to be Ready at the new version")
        }
        Stage::Settle { verdict, trouble } => {
            let aim = match verdict {
                Verdict::Commit => {
                    format!("settling; the node rolls back unless {change} is confirmed")
                }
                Verdict::Revert(reason) => format!("settling on the old agent: {reason}"),
            };
            let trouble = trouble.iter().map(|reason| format!("; a Settle Pod was lost: {reason}"));
            Progress::Working(std::iter::once(aim).chain(trouble).collect())
        }
        // One that is down at the new version is left to the planner, as any that goes down later.
        Stage::Ended { report: Report::Committed, .. } if is_shown == Some(false) => {
            working("committed; waiting for the node to report the new version")
        }
        Stage::Ended { report, .. } => return claim.result(report, at.node),
    };
    let mut observation = Observation::from(progress).versions(from, current);
    if claim.is_swapping() && !at.node.is_ready() {
        observation = noting(observation, &[claim::advice()]);
    }
    match swap_step(claim, at) {
        None => observation.impact = Impact::Preparing,
        Some(step) => {
            observation.limit = commit_within.map(|duration| Limit {
                name: "the profile's commitWithin",
                duration: duration.saturating_add(TIME_TO_REPORT),
                step,
            });
        }
    }
    if is_shown == Some(true) { observation.passed(BACKUP) } else { observation }
}

/// How far the swap has come. The node's own timer starts only when Apply runs.
fn swap_step(claim: &Claim, at: &AtNode) -> Option<u8> {
    let has_run = || {
        at.latest(APPLY)
            .is_some_and(|pod| matches!(Answer::of(pod), Answer::Running | Answer::Reported(_)))
    };
    match claim.stage {
        Stage::Inspect { .. } | Stage::Drain { .. } => None,
        Stage::Apply => Some(has_run().into()),
        Stage::Verify { .. } => Some(2),
        Stage::Settle { .. } => Some(3),
        Stage::Ended { .. } => Some(4),
    }
}
