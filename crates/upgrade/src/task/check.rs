//! The Check Pod: when one is made, and what follows from its answer.

use jiff::SignedDuration;
use nodeward_api::Cause;
use nodeward_rollout::{
    AtNode, Digest, NewPod, Observation, Policy, Progress, TaskPod, pull_error, transaction_id,
};
use nodeward_runner::{
    Action, Check, Checked, Failure, Interruption, Report, Request, Step, Transfer,
};

use super::memo::Memo;
use super::{Order, Upgrade, once_in_a_slot};
use crate::outcome::{self, preparing};
use crate::pods::{self, Answer};

/// The stage of a check that a claim may follow.
pub(super) const FINAL_CHECK: &str = "check";
/// The stage of a check that precedes a confirmation or a window, and may be weeks old by then.
pub(super) const EARLY_CHECK: &str = "precheck";
const NO_DIGEST: &str = "the node reports no digest for the payload, so others could get different \
    bytes: give the job a digest in imageDigestGatter";
const CHECK_ATTEMPTS: u32 = 3;
/// An older check is repeated.
const CHECK_IS_FRESH: SignedDuration = SignedDuration::from_mins(30);
/// How long the host honours a check, beyond the time allowed for a drain.
const CHECK_IS_VALID: SignedDuration = SignedDuration::from_hours(1);

impl Upgrade {
    pub(super) fn check(&self, at: &AtNode, stage: &'static str, order: &Order) -> Observation {
        let pod = at.latest(stage);
        let first = || Memo { from_backup: order.tries_backup, ..Memo::default() };
        let memo = pod.map_or_else(first, |pod| Memo::parse(&pod.memo).unwrap_or_default());
        self.with_download(at, pod.map(AsRef::as_ref), image(order, &memo), |transfer| match pod {
            Some(pod) => self.follow_check(at, (stage, pod), order, &memo, transfer),
            None => once_in_a_slot(at, || self.check_pod(at, (stage, 0), order, first()).into()),
        })
    }

    /// The node's result for this report.
    pub(super) fn ending(&self, at: &AtNode, report: &Report) -> Observation {
        let from = self.historic_state(at);
        outcome::ending(report, &from.to_string(), &self.target(&from).to_string())
    }

    /// `transfer` is from after the Pod was lost.
    fn follow_check(
        &self,
        at: &AtNode,
        (stage, pod): (&'static str, &TaskPod),
        order: &Order,
        memo: &Memo,
        transfer: Option<Transfer>,
    ) -> Observation {
        let received = transfer.map_or(memo.received, |it| it.received);
        let next = |memo| {
            once_in_a_slot(at, || self.check_pod(at, (stage, pod.attempt + 1), order, memo).into())
        };
        let again = |losses, waits| next(Memo { losses, waits, received, ..memo.clone() });
        let failed =
            |reason: &str| self.ending(at, &Report::Unchanged(Failure::new(Step::Check, reason)));
        let answer = Answer::of(pod);
        let has_passed = matches!(answer, Answer::Reported(Report::Checked { .. }));
        // The Node has shown another version since.
        if has_passed && memo.keeps_version != order.version.is_none() {
            return next(Memo { from_backup: order.tries_backup, ..Memo::default() });
        }
        if has_passed && !self.spec.payload.is_pinned() && image(order, memo).is_some() {
            match (
                at.findings.digest(&at.node.architecture, &self.payload_key()),
                pods::payload_digest(pod),
            ) {
                (None, Some(value)) => return self.fixing_payload(at, value),
                (None, None) => return failed(NO_DIGEST),
                // The tag may have moved, and this check began before the first one had ended.
                (Some(fixed), found) if found.as_deref() != Some(fixed) && memo.digest != fixed => {
                    return again(memo.losses, 0);
                }
                (Some(_), _) => {}
            }
        }
        match answer {
            Answer::Pending | Answer::Running => {
                let why = pod.why_not_started().map(|why| format!(": {why}")).unwrap_or_default();
                preparing(Progress::Working(format!(
                    "checking the {}{why}",
                    if order.version.is_some() { "payload" } else { "host" }
                )))
            }
            Answer::Lost(reason)
                if received > memo.received
                    || pull_error::is_passing(&reason)
                        && memo.waits < pull_error::most_waits(transfer) =>
            {
                let waits = if received > memo.received { 0 } else { memo.waits };
                wait_out(at, (pod, waits), &reason, again(memo.losses, waits + 1))
            }
            Answer::Lost(reason) if memo.losses + 1 >= CHECK_ATTEMPTS && !pod.is_deleting => {
                failed(&reason)
            }
            Answer::Lost(reason) if at.now < pods::retry_at(pod) => {
                let progress = Progress::Working(format!("the check will be repeated: {reason}"));
                preparing(progress).wake_at(pods::retry_at(pod))
            }
            Answer::Lost(_) => again(memo.losses + 1, memo.waits),
            Answer::Reported(Report::Unchanged(Failure {
                interruption: Some(Interruption::Veto),
                ..
            })) => {
                // Only another Pod can tell that the file has gone.
                let due = pod.created + pull_error::delay(memo.waits);
                if at.now < due {
                    preparing(Progress::Parked(String::new()))
                        .because(Cause::VetoedOnHost)
                        .wake_at(due)
                } else {
                    again(memo.losses, memo.waits.saturating_add(1))
                }
            }
            Answer::Reported(Report::Unchanged(Failure {
                interruption: Some(Interruption::NoBackup),
                reason,
                ..
            })) => match &order.image {
                Ok(_) => next(Memo::default()),
                Err(problem) => failed(&format!("{reason}, and {problem}")),
            },
            Answer::Reported(Report::Checked(Checked { is_current: false, .. }))
                if stage == EARLY_CHECK =>
            {
                self.prepared(at.node)
            }
            Answer::Reported(Report::Checked(checked)) if is_live(pod, memo, at) => {
                if checked.is_current {
                    self.found_current(at, order, &checked)
                } else {
                    self.claim(at, order, image(order, memo), checked)
                }
            }
            Answer::Reported(Report::Checked { .. } | Report::Provisional { .. }) => {
                again(memo.losses, 0)
            }
            Answer::Reported(report) => self.ending(at, &report),
        }
    }

    /// The check found nothing to change. A release first records that on the Node, so that it need not check again.
    fn found_current(&self, at: &AtNode, order: &Order, checked: &Checked) -> Observation {
        let mut state = self.target(&self.state(at.node));
        let running = match checked.running.as_str() {
            "" => self.version_on(at.node),
            running => {
                running.clone_into(&mut state.version);
                running.to_owned()
            }
        };
        let is_new = self.release.is_some() && !self.is_known_current(at);
        let update = self.update(at.node, order.profile, &running, &running, false);
        let Some(update) = update.filter(|_| is_new) else {
            return outcome::unchanged(&state, &state);
        };
        let mut patch = serde_json::json!({});
        update.write(at.node, at.now, &mut patch);
        once_in_a_slot(at, || nodeward_rollout::Step::PatchNodeStatus(patch))
    }

    /// The node is asked again at once, and then finds its digest in the findings.
    fn fixing_payload(&self, at: &AtNode, value: String) -> Observation {
        let mut observation = preparing(Progress::Working(String::new())).wake_at(at.now);
        let name = self.spec.payload.repository.clone();
        observation.digests.push(Digest { key: self.payload_key(), name, value });
        observation
    }

    fn check_pod(
        &self,
        at: &AtNode,
        (stage, attempt): (&'static str, u32),
        order: &Order,
        mut memo: Memo,
    ) -> NewPod {
        let drain = at.policy.and_then(Policy::drain).map(|drain| drain.timeout);
        let validity = match stage {
            // No Apply may follow a check that nobody has confirmed.
            EARLY_CHECK => SignedDuration::ZERO,
            _ => CHECK_IS_VALID.saturating_add(drain.unwrap_or_default()),
        };
        let mut check = Check::new(
            order.version.map(ToString::to_string).unwrap_or_default(),
            order.profile.clone(),
            self.spec.resources.clone(),
            validity.as_secs().unsigned_abs(),
        );
        check.from = self.historic_state(at).version;
        check.settings.clone_from(&order.settings);
        memo.keeps_version = order.version.is_none();
        check.allow_unproven_config = self.allowed.unproven_config;
        check.from_backup = memo.from_backup;
        check.allow_low_disk = self.allowed.low_disk;
        let request =
            Request::new(transaction_id(&self.job_uid, at.status), Action::Check(Box::new(check)));
        let logins = Vec::from_iter(self.runner_login.clone());
        let image = image(order, &memo);
        let spec = pods::spec(&self.environment.runner_image, logins, image, &request);
        let mut pod = NewPod::new(stage, attempt, spec);
        let digest = image
            .and_then(|it| it.split_once('@'))
            .map(|(_, digest)| digest.to_owned())
            .unwrap_or_default();
        (memo.boot_id, memo.attempt, memo.digest) =
            (at.node.boot_id.clone(), at.status.attempt, digest);
        pod.memo = memo.to_string();
        pod
    }
}

/// For a check that has met a passing error, after so many others. `next` makes the next check.
fn wait_out(
    at: &AtNode,
    (pod, waits): (&TaskPod, u32),
    error: &str,
    next: Observation,
) -> Observation {
    let (due, why) =
        (pod.created + pull_error::delay(waits), format!("the check will be repeated: {error}"));
    if at.now < due && waits >= pull_error::MOST_WAITS {
        preparing(Progress::Parked(why)).because(Cause::AwaitsRegistry).wake_at(due)
    } else if next.progress == Progress::Ready {
        next
    } else if at.now < due {
        preparing(Progress::Untimed(why)).wake_at(due)
    } else {
        // Untimed, so that the next check has the whole timeout.
        next.steps.into_iter().fold(preparing(Progress::Untimed(why)), Observation::then)
    }
}

/// The payload of the check with this memo, unless that needs none.
fn image<'a>(order: &'a Order, memo: &Memo) -> Option<&'a str> {
    order.image.as_deref().ok().filter(|_| !memo.from_backup && order.version.is_some())
}

/// Whether this check is for the node's present transaction, and the host would still honour it.
fn is_live(check: &TaskPod, memo: &Memo, at: &AtNode) -> bool {
    (&memo.boot_id, memo.attempt) == (&at.node.boot_id, at.status.attempt)
        && Memo::parse(&check.memo).is_some()
        && at.now.duration_since(check.created).abs() < CHECK_IS_FRESH
}
