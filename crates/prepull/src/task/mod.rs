//! One node's part of a pre-pull: a Pod for each batch or retry, and then the hold.

mod attempt;
mod containers;
mod disk;
mod follow;
mod hold;
mod inherit;
mod pod;
mod probe;
#[cfg(test)]
mod tests;
mod verdict;

use std::collections::{BTreeMap, HashMap, HashSet};

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Secret;
use nodeward_api::desired::RevisionCause;
use nodeward_api::{Findings, Item};
use nodeward_core::task::{NodeStatus, NodeTask, Outcome, Stage};
use nodeward_core::{Key, Node, redact_known};
use nodeward_rollout::{
    ALLOW_LOW_DISK_ANNOTATION, AtNode, Disk, Download, Fields, IMAGES_SIZE_ANNOTATION, Job,
    Observation, POLICY_ANNOTATION, Problem, Progress, Record, SizeHint, SocketPods, Step, Task,
    verify_interval,
};

use crate::secret::{self, Passwords};
use crate::spec::{self, Spec};
use crate::{HOLD_ANNOTATION, PULL_POLICY_ANNOTATION, SHAPE};
use attempt::{Attempt, State};
use verdict::{Check, Pull};

const NO_VERDICT: &str =
    "no verdict: the kubelet reports on a Pod's images only once it has tried them all";

/// One `ImagePrePullJob`, or one revision of an `ImageSet`, parsed.
#[derive(Clone)]
pub struct Prepull {
    pub(crate) spec: Spec,
    /// Each image's place in the spec.
    places: HashMap<String, usize>,
    job_uid: String,
    /// The UID of the job or set, if it holds its images.
    holder: Option<String>,
    pub(crate) held_percent: u8,
    verify_interval: Option<SignedDuration>,
    pub(crate) socket_pods: SocketPods,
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
        HOLD_ANNOTATION,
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
        let spec = Spec::parse(fields)?;
        Ok(Self {
            places: spec.images.iter().cloned().zip(0..).collect(),
            spec,
            holder: None,
            held_percent: 0,
            verify_interval: verify_interval(fields)?,
            socket_pods: SocketPods::default(),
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
        let holds = job.switch(HOLD_ANNOTATION).map_err(Problem::Hold)?;
        Ok(Self {
            job_uid: job.meta.uid.clone(),
            holder: holds.then(|| job.owner(&SHAPE).uid),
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

    fn before_first_pull(&self, at: &AtNode) -> Option<Observation> {
        self.release_dropped(at).or_else(|| self.download().prepare(at))
    }

    fn download(&self) -> Download<'_> {
        Download {
            pods: &self.socket_pods,
            job_uid: &self.job_uid,
            images: &self.spec.images,
            // A size that is stated beats our estimate.
            guards_disk: matches!(self.size_hint, Some(SizeHint::LeastSize(_))),
        }
    }
}

impl NodeTask for Prepull {
    fn stages(&self) -> &'static [Stage] {
        SHAPE.stages
    }
}

impl Task for Prepull {
    fn observe(&self, at: &AtNode) -> Observation {
        let pulls = match at.latest(pod::STAGE) {
            Some(pod) => self.follow(at, pod),
            None if self.held(at).count() == self.spec.images.len() => {
                Progress::Ended(Outcome::Unchanged, probe::HAS_IMAGES.to_owned()).into()
            }
            None => self.before_first_pull(at).unwrap_or(Progress::Ready.into()),
        };
        let mut observation = self.with_hold(at, pulls);
        observation.steps.splice(..0, Download::tidy(at));
        observation
    }

    fn start(&self, at: &AtNode) -> Vec<Step> {
        let first = |number, room| {
            let attempt = Attempt::first(&self.spec, self.size_hint.and(Some(room)));
            let pod = self.pod(at, number, &attempt.without(self.held(at)));
            Download::tidy(at).into_iter().chain([pod.into()]).collect()
        };
        let (findings, mut at) = (inherit::findings_for(at), *at);
        at.has_slot = true;
        match (at.latest(pod::STAGE), self.observe(&at)) {
            (None, Observation { progress: Progress::Ready, .. }) => {
                first(0, disk::room_for_first_pod(&findings))
            }
            (Some(pod), Observation { disk: Some(Disk::Short { .. }), .. }) => {
                first(pod.attempt + 1, findings.room_needed())
            }
            (_, observation) => observation.steps,
        }
    }

    fn items(&self, at: &AtNode) -> Vec<Item> {
        let pod = at.latest(pod::STAGE);
        let first = || Attempt::first(&self.spec, None).without(self.held(at));
        let attempt = pod.map_or_else(first, |pod| Attempt::of(pod, &self.spec));
        let checked = pod.map(|pod| (pod, attempt.check_in(pod, &self.spec)));
        let gone = Self::gone(at);
        let failure = |index| match (attempt.state_of(index), &checked) {
            (State::Arrived, _) => None,
            (State::Lost(cause), _) => Some(cause.to_owned()),
            (State::Queued, Some(_)) => Some("not tried: an earlier batch did not end".to_owned()),
            (State::Wanted | State::Queued, None) => {
                Some("not tried: the node has no Pod".to_owned())
            }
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
        let failure =
            |index| failure(index).or_else(|| gone.contains(&index).then(|| hold::GONE.to_owned()));
        images.map(|(index, image)| Item { name: image.clone(), failure: failure(index) }).collect()
    }

    fn next_look(&self, _: &Node, status: &NodeStatus) -> Option<Timestamp> {
        status.time?.checked_add(self.verify_interval?).ok()
    }

    fn inherit(&self, previous: &Record) -> Findings {
        inherit::findings(&self.spec.images, previous)
    }

    fn repeats(&self, previous: &Record) -> bool {
        let earlier: HashSet<_> = inherit::images_of(previous).into_iter().collect();
        self.spec.images.iter().all(|image| earlier.contains(image))
    }

    fn inherit_items(&self, items: &[Item]) -> Vec<Item> {
        let is_kept = |item: &&Item| item.failure.is_none() && self.places.contains_key(&item.name);
        items.iter().filter(is_kept).filter(|_| !self.is_refresh).cloned().collect()
    }

    fn size_hint(&self) -> Option<SizeHint> {
        self.size_hint
    }
}
