//! The download of a payload, which its check's Pod causes.

use nodeward_rollout::{AtNode, Download, Impact, Observation, TaskPod};
use nodeward_runner::{Failure, Report, Shortage, Step, Transfer};

use super::Upgrade;
use crate::pods::Answer;

impl Upgrade {
    /// Has a keeper run while the kubelet pulls `payload` for the `check`. `decide` says what follows
    /// from the check itself, and is given the figures of a pull that has failed.
    pub(super) fn with_download(
        &self,
        at: &AtNode,
        check: Option<&TaskPod>,
        payload: Option<&str>,
        decide: impl FnOnce(Option<Transfer>) -> Observation,
    ) -> Observation {
        let Some(payload) = payload else { return decide(None) };
        let download = Download {
            pods: &self.environment.socket_pods,
            job_uid: &self.job_uid,
            images: &[payload.to_owned()],
            guards_disk: !self.allowed.low_disk,
        };
        let preparing = |observation: Observation| observation.impact(Impact::Preparing);
        let Some(check) = check else {
            return download.prepare(at).map_or_else(|| decide(None), preparing);
        };
        let answer = Answer::of(check);
        let (mut observation, error) = match &answer {
            Answer::Pending => {
                let seen = download.watch(at, check, decide(None));
                (seen.unwrap_or_else(|shortage| self.stopped(at, shortage)), None)
            }
            Answer::Lost(error) => match download.reading_after(at, &check.name) {
                Err(observation) => (preparing(*observation), None),
                Ok(Some(Transfer { shortage: Some(it), .. })) => (self.stopped(at, it), None),
                Ok(transfer) => {
                    let mut observation = decide(transfer);
                    observation.received = transfer.map(|it| it.received);
                    (observation, Some(error.as_str()))
                }
            },
            Answer::Running | Answer::Reported(_) => {
                (download.finish(at).map_or_else(|| decide(None), preparing), None)
            }
        };
        observation.unresumed = download.why_unresumed(at, error);
        observation
    }

    fn stopped(&self, at: &AtNode, shortage: Shortage) -> Observation {
        let reason = format!("the payload's pull was stopped: {}", Download::why_stopped(shortage));
        self.ending(at, &Report::Unchanged(Failure::new(Step::Check, &reason)))
    }
}
