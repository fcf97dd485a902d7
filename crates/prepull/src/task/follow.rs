//! What follows from the latest pull Pod on a node: another Pod, or the node's result.

use std::sync::Arc;

use jiff::SignedDuration;
use nodeward_api::Cause;
use nodeward_core::lock;
use nodeward_core::task::{Outcome, Stage};
use nodeward_rollout::{
    AtNode, Digest, Disk, Download, Observation, Progress, TaskPod, pull_error,
};
use nodeward_runner::{Shortage, Space, Transfer};

use super::attempt::Attempt;
use super::disk::{self, Measurement};
use super::verdict::{Check, Pull};
use super::{Prepull, inherit};
use crate::spec::{CHECK, PULL};

const LONGEST_RETRY_DELAY_SECONDS: i64 = 30;

impl Prepull {
    pub(super) fn follow(&self, at: &AtNode, pod: &TaskPod) -> Observation {
        let attempt = Attempt::of(pod, &self.spec);
        let check = attempt.check_in(pod, &self.spec);
        let mut observation = match &check {
            Check::Failed(reason) => failed(CHECK, reason.clone()),
            Check::Short(space) => self.short_of_room(at, pod, *space),
            Check::Unavailable(cause) => {
                let progress = Progress::Untimed(disk::unmeasured_reason(cause));
                let next = self.pod(at, pod.attempt + 1, &attempt.unmeasured(cause));
                Observation::from(progress).then(next.into())
            }
            Check::Unreported | Check::Passed(_) | Check::CannotRun(_) => {
                self.follow_pulls(at, pod, attempt, &check)
            }
        };
        if matches!(check, Check::Passed(_)) {
            observation.stages.insert(0, (CHECK, None));
        }
        // The latest Pod carries their results, and the kubelet would go on pulling for them.
        observation.steps.extend(at.delete_pods(|it| it.stage == pod.stage && at.is_replaced(it)));
        observation
    }

    fn short_of_room(&self, at: &AtNode, pod: &TaskPod, space: Space) -> Observation {
        let refusal = self.size_hint.and_then(|_| disk::refusal(space, &inherit::findings_for(at)));
        refusal.and_then(|refusal| self.probe(at, pod, refusal)).unwrap_or_else(|| {
            let mut observation = Observation::from(Progress::Ready);
            observation.disk = Some(Disk::Short { room: space.room() });
            observation
        })
    }

    fn follow_pulls(
        &self,
        at: &AtNode,
        pod: &TaskPod,
        mut attempt: Attempt,
        check: &Check,
    ) -> Observation {
        attempt.take_in(check);
        let disk = match attempt.before {
            Some(before) => Some(Disk::Writing { room: before.room() }),
            None if attempt.unmeasured.is_some() => Some(Disk::Unmeasured),
            None => pod.containers.is_empty().then_some(Disk::Silent),
        };
        let (download, passwords) = (self.download(), self.known_passwords());
        let next = |transfer| {
            let known = (passwords.as_deref().unwrap_or_default(), transfer);
            let next = attempt.clone().next(pod, check, &self.spec, known);
            next.filter(|next| passwords.is_some() || !next.quotes_errors())
        };
        let pulling = || {
            let reason =
                pod.why_not_started().map_or_else(|| attempt.describe(&self.spec), str::to_owned);
            Observation::from(Progress::Working(reason))
        };
        let failures =
            attempt.batch().filter(|index| Pull::of(pod, check, *index) != Pull::Arrived).count();
        let uncounted = next(None);
        let reading = match &uncounted {
            None => Err(download.watch(at, pod, pulling()).unwrap_or_else(stopped).into()),
            Some(_) if failures == 0 && !attempt.is_last_batch() => Ok(None),
            // The kubelet tries again by itself, so the same Pod may fail first and succeed later.
            Some(_) => download.reading_after(at, &format!("{}-{failures}", pod.attempt)),
        };
        let mut observation = match reading {
            Err(observation) => *observation,
            Ok(Some(Transfer { shortage: Some(it), .. })) if failures > 0 => stopped(it),
            Ok(transfer) => {
                let mut observation =
                    next(transfer).map_or_else(pulling, |it| self.go_on(at, pod, &it));
                observation.received = transfer.map(|it| it.received);
                observation
            }
        };
        observation.unresumed =
            download.why_unresumed(at, uncounted.as_ref().and_then(Attempt::latest_cause));
        observation.disk = observation.disk.or(disk);
        observation
    }

    /// For a node whose Pod has reported on all its images.
    fn go_on(&self, at: &AtNode, pod: &TaskPod, next: &Attempt) -> Observation {
        if !next.is_over() {
            return self.retry(at, pod, next);
        }
        let written = match (next.before, Measurement::after_pulls(pod)) {
            (Some(_), Measurement::Awaited) => {
                return Progress::Working("measuring the disk".to_owned()).into();
            }
            (Some(before), Measurement::Taken(after)) => {
                Some(disk::written(before, after, inherit::size_of_earlier(at)))
            }
            _ => None,
        };
        let mut observation = self.conclude(at, pod, next);
        observation.disk = written;
        observation
    }

    /// `None` until the job's Secret has been read: no error may be told before that.
    pub(super) fn known_passwords(&self) -> Option<Arc<[String]>> {
        self.passwords.as_ref().map_or(Some(Arc::default()), |known| lock(known).clone())
    }

    fn retry(&self, at: &AtNode, pod: &TaskPod, next: &Attempt) -> Observation {
        let why = next.why_again(&self.spec);
        let (progress, delay) = if let Some(earlier) = next.waits.checked_sub(1) {
            // The next Pod has the whole timeout again.
            (Progress::Untimed(why), pull_error::delay(earlier))
        } else if next.latest_cause().is_none() {
            (Progress::Untimed(why), SignedDuration::ZERO)
        } else {
            let seconds = (1_i64 << next.most_failures().min(5)).min(LONGEST_RETRY_DELAY_SECONDS);
            // Each batch has the whole timeout, also one that takes over a retry.
            let progress = if next.is_new_batch { Progress::Untimed } else { Progress::Working };
            (progress(why), SignedDuration::from_secs(seconds))
        };
        let due = pod.created + delay;
        // A node that waits for hours leaves its slot to others.
        let is_long = next.waits > pull_error::MOST_WAITS;
        match progress {
            Progress::Untimed(why) if is_long && at.now < due => {
                Observation::from(Progress::Parked(why)).because(Cause::AwaitsRegistry).wake_at(due)
            }
            _ if is_long && !at.has_slot => Progress::Ready.into(),
            _ if at.now < due => Observation::from(progress).wake_at(due),
            _ => Observation::from(progress).then(self.pod(at, pod.attempt + 1, next).into()),
        }
    }

    /// For a node that has tried all its images.
    fn conclude(&self, at: &AtNode, pod: &TaskPod, last: &Attempt) -> Observation {
        if let Some(reason) = last.failure(&self.spec) {
            return failed(if last.is_checked { PULL } else { CHECK }, reason);
        }
        let known = |index: usize| at.findings.digest(&at.node.architecture, &index.to_string());
        let differing: Vec<_> = last
            .digests()
            .filter_map(|(index, ours)| {
                Some((index, ours, known(index).filter(|known| *known != ours)?))
            })
            .collect();
        let again = last.asking_again(differing.iter().map(|(index, ..)| *index));
        if !again.is_over() {
            if !at.has_slot {
                return Progress::Ready.into();
            }
            let reason = "an image differs from the other nodes', so it is pulled once more";
            return Observation::from(Progress::Working(reason.to_owned()))
                .then(self.pod(at, pod.attempt + 1, &again).into());
        }
        let difference = differing.first().map(|(index, ours, theirs)| {
            let image = &self.spec.images[*index];
            format!("{image} is sha256:{ours} here, and was sha256:{theirs} on earlier nodes")
        });
        let notes =
            difference.into_iter().chain(last.unmeasured.as_deref().map(disk::unmeasured_reason));
        let reason = notes.collect::<Vec<_>>().join("; ");
        let mut observation =
            Observation::from(Progress::Ended(Outcome::Succeeded, reason)).passed(PULL);
        observation.digests.extend(last.digests().map(|(index, value)| Digest {
            key: index.to_string(),
            name: self.spec.images[index].clone(),
            value: value.to_owned(),
        }));
        observation
    }
}

fn failed(stage: Stage, reason: String) -> Observation {
    let cause = if stage == CHECK { Cause::CheckFailed } else { Cause::PullFailed };
    Observation::from(Progress::Ended(Outcome::Failed, reason.clone()))
        .because(cause)
        .failed(stage, reason)
}

/// For a node whose keeper has stopped a pull. Other nodes then know that they need as much room.
fn stopped(shortage @ Shortage { needed, space }: Shortage) -> Observation {
    let reason = Download::why_stopped(shortage);
    let mut observation = Observation::from(Progress::Ended(Outcome::Refused, reason));
    observation.disk = Some(Disk::Written { room: space.room(), size: needed, is_tight: false });
    observation.because(Cause::PullStopped)
}
