//! Downloads that resume. The kubelet pulls, and a keeper Pod beside it leases what has arrived.
//!
//! A Pod can report only by ending, so short sample Pods fetch the keeper's figures.

mod socket;

use std::collections::BTreeSet;
use std::sync::Arc;

use bytesize::ByteSize;
use jiff::SignedDuration;
use nodeward_api::Cause;
use nodeward_runner::{Shortage, Space, Transfer};
use oci_spec::distribution::Reference;

pub use self::socket::{SocketAnswer, SocketPods};
use crate::{
    ALLOW_LOW_DISK_ANNOTATION, AtNode, NewPod, Observation, Progress, Refusal, Step, TaskPod,
    pull_error,
};

const KEEP: &str = "keep";
const SAMPLE: &str = "sample";
/// A node that boots kills its keeper. More than this many point to a fault.
const MOST_KEEPERS: u32 = 50;
/// A keeper also fails when it is evicted, or its node shuts down.
const KEEPER_RETRIED_AFTER: SignedDuration = SignedDuration::from_mins(5);
/// A keeper that has stopped a pull guards the disk until the kubelet has given that up.
const GRACE_SECONDS: i64 = 600;
/// A sample costs a Pod and a write to the record, so they thin out as the download goes on.
const FIRST_PAUSE: SignedDuration = SignedDuration::from_secs(5);
const LONGEST_PAUSE: SignedDuration = SignedDuration::from_secs(60);

/// One job's download on a node. With `--runtime-socket` off, it adds no Pod and no wait.
#[derive(Clone, Copy)]
pub struct Download<'a> {
    /// Makes its Pods.
    pub pods: &'a SocketPods,
    /// The job's UID.
    pub job_uid: &'a str,
    /// What the job pulls.
    pub images: &'a [String],
    /// Whether a pull that would have the kubelet evict Pods is stopped.
    pub guards_disk: bool,
}

enum Keeper<'a> {
    /// For this reason. One whose image has yet to arrive may still start.
    Missing(String),
    /// With the number of the next.
    Absent(u32),
    Starting,
    Running(&'a TaskPod),
}

impl Download<'_> {
    /// Whether the Pod is a keeper or a sample.
    pub fn owns(pod: &TaskPod) -> bool {
        matches!(pod.stage.as_str(), KEEP | SAMPLE)
    }

    /// `Some` while the first pull must wait for its keeper.
    pub fn prepare(&self, at: &AtNode) -> Option<Observation> {
        let starting = || Progress::Working("starting the Pod that keeps the download".to_owned());
        match self.keeper(at) {
            Keeper::Absent(_) if !at.has_slot || at.is_halted => Some(Progress::Ready.into()),
            Keeper::Absent(number) => {
                Some(Observation::from(starting()).then(self.keeper_pod(number).into()))
            }
            Keeper::Starting => Some(starting().into()),
            Keeper::Missing(_) | Keeper::Running(_) => None,
        }
    }

    /// Adds the figures to the observation of a node on which `pull` has yet to report. The error
    /// is for a pull that was stopped.
    pub fn watch(
        &self,
        at: &AtNode,
        pull: &TaskPod,
        mut seen: Observation,
    ) -> Result<Observation, Shortage> {
        seen.wake_at = at.refusal.map(|_| at.now + Refusal::QUOTA_LASTS).or(seen.wake_at);
        let keeper = match self.keeper(at) {
            Keeper::Absent(number) => return Ok(seen.then(self.keeper_pod(number).into())),
            Keeper::Missing(_) | Keeper::Starting => return Ok(seen),
            Keeper::Running(keeper) => keeper,
        };
        let latest = at.latest(SAMPLE);
        let is_under_way = |pod: &Arc<TaskPod>| {
            matches!(
                SocketAnswer::<Transfer>::of(pod),
                SocketAnswer::Starting | SocketAnswer::Running
            )
        };
        if at.refusal.is_none() && !latest.is_some_and(is_under_way) {
            let last = latest.map_or(pull.created, |sample| sample.created);
            let due =
                last + (last.duration_since(keeper.created) / 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
            seen = if at.now < due {
                seen.wake_at(due)
            } else {
                seen.then(self.sample_pod(at, "").into())
            };
        }
        let Some((_, transfer)) =
            last_reading(at).filter(|(_, it)| it.total > 0 || it.shortage.is_some())
        else {
            return Ok(seen);
        };
        let Transfer { received, total, rate, stalled_for, shortage } = transfer;
        shortage.map_or(Ok(()), Err)?;
        seen.cause = Some(match stalled_for {
            Some(seconds) => Cause::Stalled { received, total, seconds: seconds.into() },
            None => Cause::Downloading { received, total, rate },
        });
        (seen.progress, seen.received) = (Progress::Working(String::new()), Some(received));
        Ok(seen)
    }

    /// The figures from after something that has happened, if they can be had. The error is the
    /// observation until then.
    pub fn reading_after(
        &self,
        at: &AtNode,
        event: &str,
    ) -> Result<Option<Transfer>, Box<Observation>> {
        let counting = || {
            // The reason stays as it is, which saves a write.
            let mut observation =
                Observation::from(Progress::Working(at.status.reason.message.clone()));
            observation.cause.clone_from(&at.status.reason.cause);
            observation
        };
        let has_keeper = matches!(self.keeper(at), Keeper::Running(_)) && at.refusal.is_none();
        match at.latest(SAMPLE).filter(|sample| sample.memo == event).map(|it| SocketAnswer::of(it))
        {
            Some(SocketAnswer::Given(transfer)) => Ok(Some(transfer)),
            Some(SocketAnswer::Starting | SocketAnswer::Running) => Err(counting().into()),
            None if has_keeper => Err(counting().then(self.sample_pod(at, event).into()).into()),
            Some(SocketAnswer::Failed(_) | SocketAnswer::Interrupted) | None => Ok(None),
        }
    }

    /// For work that goes on after its download. `Some` until the last bytes are counted and the
    /// keeper is deleted.
    pub fn finish(&self, at: &AtNode) -> Option<Observation> {
        let steps = at.delete_pods(Self::owns);
        (!steps.is_empty()).then(|| match self.reading_after(at, "arrived") {
            Err(observation) => *observation,
            Ok(transfer) => Observation {
                steps,
                received: transfer.map(|it| it.received),
                ..Progress::Working(String::new()).into()
            },
        })
    }

    /// Deletes the Pods that have been replaced, and a keeper that takes the quota which the work
    /// itself needs. These steps go before all others.
    pub fn tidy(at: &AtNode) -> Vec<Step> {
        let reading = last_reading(at).map(|(sample, _)| sample.attempt);
        at.delete_pods(|pod| match pod.stage.as_str() {
            KEEP => at.is_replaced(pod) || matches!(at.refusal, Some(Refusal::QuotaOfWork(_))),
            SAMPLE => at.is_replaced(pod) && Some(pod.attempt) != reading,
            _ => false,
        })
    }

    /// Why the download cannot resume. An operator who has left the socket off hears of it only
    /// once a pull has ended in an `error` that resuming would have helped with.
    pub fn why_unresumed(&self, at: &AtNode, error: Option<&str>) -> Option<String> {
        if !self.pods.is_on() && !error.is_some_and(pull_error::is_broken_download) {
            return None;
        }
        match self.keeper(at) {
            Keeper::Missing(reason) => Some(reason),
            Keeper::Absent(_) | Keeper::Starting | Keeper::Running(_) => None,
        }
    }

    /// The details for [`Cause::PullStopped`].
    pub fn why_stopped(Shortage { needed, space }: Shortage) -> String {
        format!(
            "its layers (about {} when unpacked) would take the disk from {}% to {}% full, and a \
             kubelet evicts Pods above {}%. Free some space, or annotate a new job with \
             {ALLOW_LOW_DISK_ANNOTATION}=true (in a set or a release, allow: [LowDisk])",
            ByteSize(needed),
            space.percent_with(0),
            space.percent_with(needed),
            Space::EVICTION_PERCENT
        )
    }

    fn keeper<'a>(&self, at: &AtNode<'a>) -> Keeper<'a> {
        if let Some(reason) = self.pods.why_not_on(at.node) {
            return Keeper::Missing(reason);
        }
        let latest = at.latest(KEEP);
        let next = latest.map_or(0, |pod| pod.attempt + 1);
        match latest.map(|pod| (pod, SocketAnswer::<()>::of(pod))) {
            Some((_, SocketAnswer::Starting)) => Keeper::Starting,
            Some((pod, SocketAnswer::Running)) => Keeper::Running(pod),
            Some((pod, SocketAnswer::Failed(reason)))
                if pod.phase != "Failed" || at.now < pod.created + KEEPER_RETRIED_AFTER =>
            {
                Keeper::Missing(reason)
            }
            _ if let Some(refusal) = at.refusal => Keeper::Missing(refusal.reason().to_owned()),
            _ if next >= MOST_KEEPERS => {
                Keeper::Missing("its Pod fails or is killed again and again".to_owned())
            }
            _ => Keeper::Absent(next),
        }
    }

    fn keeper_pod(&self, number: u32) -> NewPod {
        let repositories: BTreeSet<_> =
            self.images.iter().filter_map(|image| repository(image)).collect();
        let action =
            ["keep"].into_iter().chain(self.guards_disk.then_some("--guard-disk")).chain(["--"]);
        let mut pod = self.pods.pod(
            (KEEP, number),
            self.job_uid,
            action.map(str::to_owned).chain(repositories),
        );
        pod.spec.termination_grace_period_seconds = Some(GRACE_SECONDS);
        pod
    }

    fn sample_pod(&self, at: &AtNode, event: &str) -> NewPod {
        let number = at.latest(SAMPLE).map_or(0, |sample| sample.attempt + 1);
        let pod = self.pods.pod((SAMPLE, number), self.job_uid, ["sample".to_owned()]);
        NewPod { memo: event.to_owned(), ..pod }
    }
}

fn last_reading<'a>(at: &AtNode<'a>) -> Option<(&'a TaskPod, Transfer)> {
    let samples = at.pods.iter().filter(|pod| pod.stage == SAMPLE);
    let readings = samples.filter_map(|pod| match SocketAnswer::of(pod) {
        SocketAnswer::Given(transfer) => Some((&**pod, transfer)),
        _ => None,
    });
    readings.max_by_key(|(pod, _)| pod.attempt)
}

/// As containerd notes it on what it fetches: the registry's host with no port, and the path.
fn repository(image: &str) -> Option<String> {
    let reference: Reference = image.parse().ok()?;
    Some(format!("{}/{}", reference.registry().split(':').next()?, reference.repository()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repositories_are_spelt_as_containerd_notes_them() {
        let images = ["nginx:1", "index.docker.io/shop/till", "10.0.0.1:5000/a/b:2", "$(no) image"];
        let expected = ["docker.io/library/nginx", "docker.io/shop/till", "10.0.0.1/a/b"];
        assert_eq!(images.into_iter().filter_map(repository).collect::<Vec<_>>(), expected);
    }
}
