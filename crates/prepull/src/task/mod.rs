//! One node's part of a pre-pull: a Pod, and another for the images that are left.

mod attempt;
mod containers;
mod disk;
mod inherit;
mod pod;
mod probe;
#[cfg(test)]
mod tests;
mod verdict;

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::SignedDuration;
use k8s_openapi::api::core::v1::Secret;
use nodeward_api::desired::RevisionCause;
use nodeward_api::{Cause, Findings, Item};
use nodeward_core::task::{NodeTask, Outcome, Stage};
use nodeward_core::{Key, lock, redact_known};
use nodeward_rollout::{
    ALLOW_LOW_DISK_ANNOTATION, AtNode, Digest, Disk, Fields, IMAGES_SIZE_ANNOTATION, Job,
    Observation, POLICY_ANNOTATION, Problem, Progress, Record, SizeHint, Step, Task, TaskPod,
    pull_error,
};
use nodeward_runner::Space;

use crate::secret::{self, Passwords};
use crate::spec::{self, CHECK, PULL, Spec};
use crate::{PULL_POLICY_ANNOTATION, SHAPE};
use attempt::{Attempt, State};
use disk::Measurement;
use verdict::{Check, Pull};

const LONGEST_RETRY_DELAY_SECONDS: i64 = 30;
const NO_VERDICT: &str =
    "no verdict: the kubelet reports on a Pod's images only once it has tried them all";

/// One `ImagePrePullJob`, or one revision of an `ImageSet`, parsed.
#[derive(Clone)]
pub struct Prepull {
    pub(crate) spec: Spec,
    job_uid: String,
    pull_policy: Option<&'static str>,
    /// Whether each node is to pull all images again.
    is_refresh: bool,
    size_hint: Option<SizeHint>,
    pub(crate) runner_image: String,
    /// The Secret for the runner's image.
    pub(crate) runner_login: Option<String>,
    /// `None` for a job with no Secret.
    pub(crate) passwords: Option<Passwords>,
}

/// Without the passwords.
impl std::fmt::Debug for Prepull {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Prepull").field("spec", &self.spec).finish_non_exhaustive()
    }
}

/// The annotations for a job that carries on the work of `job` on other nodes. It must know the
/// size that the `earlier` jobs have learnt, since its own nodes may be the very ones with no room.
pub fn inherited_annotations<'a>(
    job: &Job,
    earlier: impl IntoIterator<Item = &'a Findings>,
) -> BTreeMap<String, String> {
    let kept = [
        POLICY_ANNOTATION,
        PULL_POLICY_ANNOTATION,
        ALLOW_LOW_DISK_ANNOTATION,
        IMAGES_SIZE_ANNOTATION,
    ];
    let mut annotations = job.annotations.clone();
    annotations.retain(|key, _| kept.contains(&key.as_str()));
    let findings: Vec<_> = earlier.into_iter().collect();
    if let Some(size) = disk::size_to_pass_on(spec::size_hint(job).ok().flatten(), &findings) {
        annotations.insert(IMAGES_SIZE_ANNOTATION.to_owned(), size);
    }
    annotations
}

impl Prepull {
    /// The task of a job with these fields, for [`nodeward_rollout::preview`]. The error names each field that is wrong.
    pub fn for_preview(fields: &Fields) -> Result<Self, String> {
        Ok(Self {
            spec: Spec::parse(fields)?,
            job_uid: String::new(),
            pull_policy: None,
            is_refresh: false,
            size_hint: Some(SizeHint::LeastSize(0)),
            runner_image: String::new(),
            runner_login: None,
            passwords: None,
        })
    }

    /// As [`for_preview`](Self::for_preview), and with the job's annotations.
    pub fn parse(job: &Job, fields: &Fields) -> Result<Self, Problem> {
        let task = Self::for_preview(fields).map_err(Problem::Invalid)?;
        let is_refresh =
            job.revision.as_ref().is_some_and(|it| it.revision.cause == RevisionCause::Refresh);
        let pull_policy = spec::pull_policy(job).map_err(Problem::Hold)?;
        Ok(Self {
            job_uid: job.meta.uid.clone(),
            pull_policy: pull_policy.or(is_refresh.then_some("Always")),
            is_refresh,
            size_hint: spec::size_hint(job).map_err(Problem::Hold)?,
            ..task
        })
    }

    /// The Secret that `imageSecrets` names.
    pub fn secret(&self) -> Option<&Key> {
        self.spec.secret.as_ref()
    }

    /// Why the job would be refused, if this is its [`secret`](Self::secret).
    pub fn objection_to(&self, secret: &Secret) -> Option<String> {
        secret::logins_for(secret, self.secret()?, &self.spec.images).err()
    }

    fn follow(&self, at: &AtNode, pod: &TaskPod) -> Observation {
        let attempt = Attempt::of(pod, &self.spec);
        let check = attempt.check_in(pod, &self.spec);
        let mut observation = match &check {
            Check::Failed(reason) => failed(CHECK, reason.clone()),
            Check::Short(space) => self.short_of_room(at, pod, *space),
            Check::Unavailable(cause) => {
                let progress = Progress::Untimed(disk::unmeasured_reason(cause));
                let next = self.pod(pod.attempt + 1, &attempt.unmeasured(cause));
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
        let earlier =
            at.pods.iter().filter(|other| other.attempt < pod.attempt && !other.is_deleting);
        observation.steps.extend(earlier.cloned().map(Step::DeletePod));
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
        let mut disk = match attempt.before {
            Some(before) => Some(Disk::Writing { room: before.room() }),
            None if attempt.unmeasured.is_some() => Some(Disk::Unmeasured),
            None => pod.containers.is_empty().then_some(Disk::Silent),
        };
        let working = |reason: &str| Observation::from(Progress::Working(reason.to_owned()));
        let passwords = self.known_passwords();
        let next = attempt.next(pod, check, &self.spec, passwords.as_deref().unwrap_or_default());
        let next = next.filter(|next| passwords.is_some() || !next.quotes_errors());
        let mut observation = match next {
            None => working(pod.why_not_started().unwrap_or("pulling")),
            Some(next) if !next.is_over() => self.retry(at, pod, &next),
            Some(last) => match (last.before, Measurement::after_pulls(pod)) {
                (Some(_), Measurement::Awaited) => working("measuring the disk"),
                (before, after) => {
                    if let (Some(before), Measurement::Taken(after)) = (before, after) {
                        disk = Some(disk::written(before, after, inherit::size_of_earlier(at)));
                    }
                    self.conclude(at, pod, &last)
                }
            },
        };
        observation.disk = disk;
        observation
    }

    /// `None` until the job's Secret has been read: no error may be told before that.
    fn known_passwords(&self) -> Option<Arc<[String]>> {
        self.passwords.as_ref().map_or(Some(Arc::default()), |known| lock(known).clone())
    }

    fn retry(&self, at: &AtNode, pod: &TaskPod, next: &Attempt) -> Observation {
        let why = next.why_again(&self.spec);
        let (progress, delay) = if let Some(earlier) = next.waits.checked_sub(1) {
            // The next Pod has the whole timeout again.
            (Progress::Untimed(why), pull_error::delay(earlier))
        } else {
            let seconds = (1_i64 << next.most_failures().min(5)).min(LONGEST_RETRY_DELAY_SECONDS);
            (Progress::Working(why), SignedDuration::from_secs(seconds))
        };
        let (observation, due) = (Observation::from(progress), pod.created + delay);
        if at.now < due {
            observation.wake_at(due)
        } else {
            observation.then(self.pod(pod.attempt + 1, next).into())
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
                .then(self.pod(pod.attempt + 1, &again).into());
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

impl NodeTask for Prepull {
    fn stages(&self) -> &'static [Stage] {
        SHAPE.stages
    }
}

impl Task for Prepull {
    fn observe(&self, at: &AtNode) -> Observation {
        match at.latest(pod::STAGE) {
            Some(pod) => self.follow(at, pod),
            None if self.held(at).count() == self.spec.images.len() => {
                Progress::Ended(Outcome::Unchanged, probe::HAS_IMAGES.to_owned()).into()
            }
            None => Progress::Ready.into(),
        }
    }

    fn start(&self, at: &AtNode) -> Vec<Step> {
        let first = |number, room| {
            let attempt = Attempt::first(&self.spec, self.size_hint.and(Some(room)));
            vec![self.pod(number, &attempt.without(self.held(at))).into()]
        };
        let findings = inherit::findings_for(at);
        let Some(pod) = at.latest(pod::STAGE) else {
            return first(0, disk::room_for_first_pod(&findings));
        };
        let mut at = *at;
        at.has_slot = true;
        match self.follow(&at, pod) {
            Observation { disk: Some(Disk::Short { .. }), .. } => {
                first(pod.attempt + 1, findings.room_needed())
            }
            observation => observation.steps,
        }
    }

    fn items(&self, at: &AtNode) -> Vec<Item> {
        let pod = at.latest(pod::STAGE);
        let first = || Attempt::first(&self.spec, None).without(self.held(at));
        let attempt = pod.map_or_else(first, |pod| Attempt::of(pod, &self.spec));
        let checked = pod.map(|pod| (pod, attempt.check_in(pod, &self.spec)));
        let failure = |index| match (attempt.state_of(index), &checked) {
            (State::Arrived, _) => None,
            (State::Lost(cause), _) => Some(cause.to_owned()),
            (State::Wanted, None) => Some("not tried: the node has no Pod".to_owned()),
            (
                State::Wanted,
                Some((_, Check::Failed(_) | Check::Short(_) | Check::Unavailable(_))),
            ) => Some("not tried: the check failed".to_owned()),
            (State::Wanted, Some((pod, check))) => match Pull::of(pod, check, index) {
                Pull::Arrived => None,
                pull => {
                    let told = pull.cause().zip(self.known_passwords());
                    Some(told.map_or_else(
                        || NO_VERDICT.to_owned(),
                        |(cause, known)| redact_known(cause, &known),
                    ))
                }
            },
        };
        let images = self.spec.images.iter().enumerate();
        images.map(|(index, image)| Item { name: image.clone(), failure: failure(index) }).collect()
    }

    fn inherit(&self, previous: &Record) -> Findings {
        inherit::findings(&self.spec.images, previous)
    }

    fn repeats(&self, previous: &Record) -> bool {
        let earlier = inherit::images_of(previous);
        self.spec.images.iter().all(|image| earlier.contains(image))
    }

    fn inherit_items(&self, items: &[Item]) -> Vec<Item> {
        let is_kept =
            |item: &&Item| item.failure.is_none() && self.spec.images.contains(&item.name);
        items.iter().filter(is_kept).filter(|_| !self.is_refresh).cloned().collect()
    }

    fn size_hint(&self) -> Option<SizeHint> {
        self.size_hint
    }
}
