//! The Check Pod: when one is made, and what follows from its answer.

use jiff::SignedDuration;
use nodeward_rollout::{
    AtNode, Digest, NewPod, Observation, Policy, Progress, TaskPod, transaction_id,
};
use nodeward_runner::{Action, Check, Failure, Report, Request, Step};

use super::{Order, Upgrade, historic_version, once_in_a_slot};
use crate::Agent;
use crate::outcome::{self, preparing};
use crate::pods::{self, Answer};

/// The stage of a check that a claim may follow.
pub(super) const FINAL_CHECK: &str = "check";
/// The stage of a check that precedes a confirmation, and may be weeks old by then.
pub(super) const EARLY_CHECK: &str = "precheck";
/// Under this the findings keep the digest that the first check of each architecture found.
pub(super) const PAYLOAD_KEY: &str = "payload";
const NO_DIGEST: &str = "the node reports no digest for the payload, so others could get different \
    bytes: give the job a digest in imageDigestGatter";
/// The first word of a check's memo. A check without it has rehearsed nothing.
const MEMO_VERSION: &str = "2";
const CHECK_ATTEMPTS: u32 = 3;
/// An older check is repeated.
const CHECK_IS_FRESH: SignedDuration = SignedDuration::from_mins(30);
/// How long the host honours a check, beyond the time allowed for a drain.
const CHECK_IS_VALID: SignedDuration = SignedDuration::from_hours(1);

impl Upgrade {
    pub(super) fn check(&self, at: &AtNode, stage: &'static str, order: &Order) -> Observation {
        let again =
            |attempt| once_in_a_slot(at, || self.check_pod(at, stage, attempt, order).into());
        let Some(pod) = at.latest(stage) else {
            return again(0);
        };
        let failed = |reason: &str| {
            let report = Report::Unchanged(Failure::new(Step::Check, reason));
            outcome::ending(&report, Agent::of(at.node).version, &self.target)
        };
        let answer = Answer::of(pod);
        let has_passed = matches!(answer, Answer::Reported(Report::Checked { .. }));
        if has_passed && !self.spec.payload.is_pinned() {
            match (
                at.findings.digest(&at.node.architecture, PAYLOAD_KEY),
                pods::payload_digest(pod),
            ) {
                (None, Some(value)) => return self.fixing_payload(at, value),
                (None, None) => return failed(NO_DIGEST),
                // The tag may have moved, and this check began before the first one had ended.
                (Some(fixed), found)
                    if found.as_deref() != Some(fixed) && !pod.memo.ends_with(fixed) =>
                {
                    return again(pod.attempt + 1);
                }
                (Some(_), _) => {}
            }
        }
        match answer {
            Answer::Pending | Answer::Running => {
                let why = pod.why_not_started().map(|why| format!(": {why}")).unwrap_or_default();
                preparing(Progress::Working(format!("checking the payload{why}")))
            }
            Answer::Lost(reason) if pod.attempt + 1 >= CHECK_ATTEMPTS && !pod.is_deleting => {
                failed(&reason)
            }
            Answer::Lost(reason) if at.now < pods::retry_at(pod) => {
                let progress = Progress::Working(format!("the check will be repeated: {reason}"));
                preparing(progress).wake_at(pods::retry_at(pod))
            }
            Answer::Reported(Report::Checked { .. }) if stage == EARLY_CHECK => {
                self.checked(self.awaiting_confirmation())
            }
            Answer::Reported(Report::Checked { note }) if is_live(pod, at) => {
                self.claim(at, order, note)
            }
            Answer::Lost(_) | Answer::Reported(Report::Checked { .. } | Report::Provisional) => {
                again(pod.attempt + 1)
            }
            Answer::Reported(report) => {
                outcome::ending(&report, historic_version(at), &self.target)
            }
        }
    }

    /// The node is asked again at once, and then finds its digest in the findings.
    fn fixing_payload(&self, at: &AtNode, value: String) -> Observation {
        let mut observation = preparing(Progress::Working(String::new())).wake_at(at.now);
        let name = self.spec.payload.repository.clone();
        observation.digests.push(Digest { key: PAYLOAD_KEY.to_owned(), name, value });
        observation
    }

    fn check_pod(&self, at: &AtNode, stage: &'static str, attempt: u32, order: &Order) -> NewPod {
        let drain = at.policy.and_then(Policy::drain).map(|drain| drain.timeout);
        let validity = match stage {
            // No Apply may follow a check that nobody has confirmed.
            EARLY_CHECK => SignedDuration::ZERO,
            _ => CHECK_IS_VALID.saturating_add(drain.unwrap_or_default()),
        };
        let mut check = Check::new(
            &self.target,
            order.profile.clone(),
            self.spec.resources.clone(),
            validity.as_secs().unsigned_abs(),
        );
        historic_version(at).clone_into(&mut check.from);
        check.allow_unproven_config = self.allowed.unproven_config;
        check.allow_low_disk = self.allowed.low_disk;
        let request =
            Request::new(transaction_id(&self.job_uid, at.status), Action::Check(Box::new(check)));
        let logins = Vec::from_iter(self.runner_login.clone());
        let spec = pods::spec(&self.environment.runner_image, logins, Some(&order.image), &request);
        let mut pod = NewPod::new(stage, attempt, spec);
        // A runtime may report another digest for an image than the one that it was pulled by.
        let digest = order.image.split_once('@').map(|(_, digest)| format!(" {digest}"));
        pod.memo = format!("{MEMO_VERSION} {}{}", at.node.boot_id, digest.unwrap_or_default());
        pod
    }
}

/// Whether this check is one of ours, and the host would still honour it.
fn is_live(check: &TaskPod, at: &AtNode) -> bool {
    check.memo.split(' ').take(2).eq([MEMO_VERSION, &at.node.boot_id])
        && at.now.duration_since(check.created) < CHECK_IS_FRESH
}
