//! The last step on a node whose job has a hold: note it on the Node, and pin the images.

use bytesize::ByteSize;
use nodeward_api::Cause;
use nodeward_core::task::Outcome;
use nodeward_core::text;
use nodeward_rollout::{AtNode, Observation, Progress, Refusal, SocketAnswer, Step};
use nodeward_runner::Holding;

use super::{Prepull, pod};
use crate::hold::{self, Note};
use crate::spec::PULL;

pub(super) const GONE: &str = "the image was removed before it could be held";

enum Hold {
    /// With the step to take now.
    UnderWay(Option<Step>),
    /// The node does without, for this reason.
    Impossible(String),
    /// Another try may fare better.
    Failed(String),
    Done(Holding),
}

impl Prepull {
    /// Puts the hold before a node's result. After a failure, it pins the images that did arrive.
    pub(super) fn with_hold(&self, at: &AtNode, mut seen: Observation) -> Observation {
        let (Some(owner), Progress::Ended(outcome, reason)) = (&self.holder, seen.progress.clone())
        else {
            return seen;
        };
        let has_failed = outcome.is_failure();
        let fail = |mut seen: Observation, reason: String| {
            seen.stages.retain(|(stage, _)| *stage != PULL);
            seen.progress = Progress::Ended(Outcome::Failed, reason.clone());
            seen.because(Cause::PullFailed).failed(PULL, reason)
        };
        seen.unheld = match self.hold(at, owner, has_failed) {
            Hold::UnderWay(step) => {
                let mut observation = under_way(at, step);
                observation.disk = seen.disk.filter(|_| observation.progress != Progress::Ready);
                return observation;
            }
            Hold::Failed(why) if !has_failed => {
                return fail(seen, format!("the images could not be held: {why}"));
            }
            Hold::Done(Holding { ref missing, .. })
                if !has_failed && let Some(first) = missing.first() =>
            {
                let image = self.spec.images.get(*first).map_or("", String::as_str);
                return fail(seen, format!("{image}: {GONE}"));
            }
            Hold::Impossible(why) | Hold::Failed(why) => Some(why),
            Hold::Done(holding) => self.why_unheld(holding),
        };
        let unheld = seen.unheld.iter().map(|why| format!("not held: {why}"));
        let parts: Vec<_> =
            [reason].into_iter().filter(|it| !it.is_empty()).chain(unheld).collect();
        seen.progress = Progress::Ended(outcome, parts.join("; "));
        seen
    }

    /// The places of the images that the hold did not find.
    pub(super) fn gone(at: &AtNode) -> Vec<usize> {
        match answer(at) {
            Some(SocketAnswer::Given(holding)) => holding.missing,
            _ => Vec::new(),
        }
    }

    /// `Some` while a node that holds images for an earlier revision has yet to release those that
    /// have left the set. The new ones may need their room, or may never arrive.
    pub(super) fn release_dropped(&self, at: &AtNode) -> Option<Observation> {
        let owner = self.holder.as_ref().filter(|_| !self.is_look(at))?;
        match Note::on(at.node, owner)
            .filter(|it| *it == Note::Held)
            .map(|_| self.pin(at, owner, true))?
        {
            Hold::UnderWay(step) => Some(under_way(at, step)),
            Hold::Impossible(_) | Hold::Failed(_) | Hold::Done(_) => None,
        }
    }

    /// As [`pin`](Self::pin), and settles the note of a first hold. One that is known to have
    /// pinned nothing is removed, since its release could not work either.
    fn hold(&self, at: &AtNode, owner: &str, has_failed: bool) -> Hold {
        let hold = self.pin(at, owner, has_failed);
        let is_untouched = at.latest(hold::STAGE).is_none();
        let settled = match &hold {
            _ if Note::on(at.node, owner) != Some(Note::Asked) => return hold,
            Hold::Done(Holding { no_socket: None, .. }) => Some(Note::Held),
            Hold::Done(_) => None,
            Hold::Impossible(_) if is_untouched && at.refusal.is_some() => None,
            Hold::Impossible(_) | Hold::UnderWay(_) | Hold::Failed(_) => return hold,
        };
        Hold::UnderWay(Some(Step::PatchNodeStatus(Note::patch(at.node, owner, settled))))
    }

    /// With `may_skip`, it does not wait for room in a quota.
    fn pin(&self, at: &AtNode, owner: &str, may_skip: bool) -> Hold {
        if let Some(why) =
            self.socket_pods.why_not_on(at.node).or_else(|| hold::why_too_old(at.node))
        {
            return Hold::Impossible(why);
        }
        match answer(at) {
            Some(SocketAnswer::Given(holding)) => return Hold::Done(holding),
            Some(SocketAnswer::Failed(why)) => return Hold::Failed(why),
            Some(SocketAnswer::Starting | SocketAnswer::Running) => return Hold::UnderWay(None),
            Some(SocketAnswer::Interrupted) | None => {}
        }
        match (at.refusal, Note::on(at.node, owner)) {
            (Some(Refusal::Admission(why)), _) => Hold::Impossible(why.clone()),
            // The node's own failed Pod may be what fills the quota.
            (Some(refusal), _) if may_skip => Hold::Impossible(refusal.reason().to_owned()),
            (_, Some(Note::Releasing)) => Hold::UnderWay(None),
            (_, None) => Hold::UnderWay(Some(Step::PatchNodeStatus(Note::patch(
                at.node,
                owner,
                Some(Note::Asked),
            )))),
            (refusal, Some(Note::Asked | Note::Held)) => {
                let place = (hold::STAGE, at.latest(hold::STAGE).map_or(0, |pod| pod.attempt + 1));
                let images = (self.spec.images.as_slice(), self.held_percent);
                let mut pod = hold::pod((&self.socket_pods, at.node), place, owner, images);
                (pod.memo, pod.is_optional) = (last_pull(at), refusal.is_none());
                Hold::UnderWay(Some(pod.into()))
            }
        }
    }

    fn why_unheld(&self, holding: Holding) -> Option<String> {
        let Holding { over_limit, without_room, needed, limit, no_socket, .. } = holding;
        let over = (over_limit > 0).then(|| {
            format!(
                "{} would bring the held images to {}, and --max-held-percent ({}) allows {}",
                text::count(over_limit, "image"),
                ByteSize(needed),
                self.held_percent,
                ByteSize(limit)
            )
        });
        let full = (without_room > 0).then(|| {
            let images = text::count(without_room, "image");
            format!("the disk is so full that the kubelet would evict Pods to keep {images}")
        });
        no_socket.or(over).or(full)
    }
}

fn under_way(at: &AtNode, step: Option<Step>) -> Observation {
    if !at.has_slot && step.is_some() {
        return Progress::Ready.into();
    }
    let working = Observation::from(Progress::Working("holding the images".to_owned()));
    step.into_iter().fold(working, Observation::then)
}

/// A hold from before the last pull has not seen its images.
fn answer(at: &AtNode) -> Option<SocketAnswer<Holding>> {
    at.latest(hold::STAGE).filter(|pod| pod.memo == last_pull(at)).map(|pod| SocketAnswer::of(pod))
}

fn last_pull(at: &AtNode) -> String {
    at.latest(pod::STAGE).map(|pod| pod.attempt.to_string()).unwrap_or_default()
}
