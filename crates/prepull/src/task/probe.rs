//! A node with no room for the images may hold them already, as when a job runs a second time. A Pod
//! that may not pull finds that out before the node is refused.

use nodeward_api::Cause;
use nodeward_core::task::Outcome;
use nodeward_rollout::{AtNode, NewPod, Observation, Progress, TaskPod};
use oci_spec::distribution::Reference;

use super::Prepull;
use super::attempt::{Attempt, BATCH};
use super::verdict::{Check, Pull, digest_of};

const STAGE: &str = "probe";
pub(super) const HAS_IMAGES: &str = "the node has the images already";

impl Prepull {
    /// `measured` is the Pod that found too little room. `None` while the node needs a slot.
    pub(super) fn probe(
        &self,
        at: &AtNode,
        measured: &TaskPod,
        refusal: String,
    ) -> Option<Observation> {
        let refused =
            Observation::from(Progress::Ended(Outcome::Refused, refusal)).because(Cause::LowDisk);
        // An admission rule such as AlwaysPullImages would have the probe pull as well.
        if measured.pulls_init_image_always {
            return Some(refused);
        }
        let mut working =
            Observation::from(Progress::Working("looking for the images on the node".to_owned()));
        let Some(pod) = at.latest(STAGE) else {
            return at.has_slot.then(|| working.then(self.probe_pod(at, 0).into()));
        };
        working.steps = at.delete_pods(|it| it.stage == STAGE && at.is_replaced(it));
        let batch = self.probed(pod.attempt);
        let pulls: Vec<_> = batch
            .batch()
            .map(|index| (index, Pull::of(pod, &Check::Passed(None), index)))
            .collect();
        if pulls.iter().any(|(_, pull)| *pull == Pull::Unreported) {
            return Some(working);
        }
        let is_held = |(index, pull)| pull == Pull::Arrived && self.is_current(at, pod, index);
        if !pulls.into_iter().all(is_held) {
            Some(refused)
        } else if batch.is_last_batch() {
            Some(Progress::Ended(Outcome::Unchanged, HAS_IMAGES.to_owned()).into())
        } else {
            Some(working.then(self.probe_pod(at, pod.attempt + 1).into()))
        }
    }

    /// Where the job would have asked the registry, another node must have had the same image from it.
    fn is_current(&self, at: &AtNode, pod: &TaskPod, index: usize) -> bool {
        let image = &self.spec.images[index];
        if let Some(both) = digest_of(pod, index, image)
            .zip(at.findings.digest(&at.node.architecture, &index.to_string()))
        {
            return both.0 == both.1;
        }
        let Ok(reference) = image.parse::<Reference>() else { return false };
        let asks =
            self.pull_policy.map_or(reference.tag() == Some("latest"), |policy| policy == "Always");
        !asks || self.is_look(at) || reference.digest().is_some()
    }

    /// What is left for the probe with this number.
    fn probed(&self, number: u32) -> Attempt {
        Attempt::first(&self.spec, None).unmeasured("").without(0..number as usize * BATCH)
    }

    fn probe_pod(&self, at: &AtNode, number: u32) -> NewPod {
        let mut spec = self.pod(at, 0, &self.probed(number)).spec;
        for container in &mut spec.containers {
            container.image_pull_policy = Some("Never".to_owned());
        }
        NewPod::new(STAGE, number, spec)
    }
}
