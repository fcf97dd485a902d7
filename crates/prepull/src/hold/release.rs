//! Decides which holds end, and what each needs next. Nothing here has a client or a clock.

use std::collections::HashMap;
use std::sync::Arc;

use nodeward_core::{Node, Targets};
use nodeward_rollout::{Desired, DesiredObject, Job, SocketAnswer, TaskPod};
use nodeward_runner::Holding;

use super::{HOLD_ANNOTATION, Note};
use crate::{IMAGE_SET, SHAPE};

pub(super) const STAGE: &str = "release";

/// The jobs and sets that want holds, by UID. A set wants them only on the nodes that it selects.
pub(super) struct Owners(HashMap<String, Option<Targets>>);

impl Owners {
    /// An owner whose wish cannot be read keeps what it has.
    pub(super) fn among<'a>(
        jobs: impl Iterator<Item = &'a Arc<Job>>,
        sets: impl Iterator<Item = &'a Arc<DesiredObject>>,
    ) -> Self {
        let entry = |job: &Job, targets| {
            let holds =
                job.switch(HOLD_ANNOTATION) != Ok(false) && job.meta.deletion_timestamp.is_none();
            holds.then(|| (job.meta.uid.clone(), targets))
        };
        let sets = sets.map(|set| Desired::new(set, &IMAGE_SET, &SHAPE));
        let sets = sets.filter_map(|set| entry(set.as_job(), set.targets()));
        Self(jobs.filter_map(|job| entry(job, None)).chain(sets).collect())
    }

    fn holds_on(&self, owner: &str, node: &Node) -> bool {
        match self.0.get(owner) {
            Some(Some(Targets::Matching(selector))) => selector.selects(node),
            found => found.is_some(),
        }
    }
}

#[derive(Debug)]
pub(super) enum Act {
    /// Sets or removes the note.
    Note(Option<Note>),
    CreatePod,
    DeletePod(Arc<TaskPod>),
    /// Deletes the Pod, which has failed for this reason, and pauses.
    Retry(Arc<TaskPod>, String),
}

/// What takes the place of a job's UID in the Pod that releases an owner's hold.
pub(super) fn id_for(owner: &str) -> String {
    format!("hold-{owner}")
}

pub(super) fn is_online(node: &Node) -> bool {
    node.is_ready() || node.lacks_only_network()
}

/// The next step for each owner that has a note or a Pod on the node.
pub(super) fn decide(node: &Node, pods: &[Arc<TaskPod>], owners: &Owners) -> Vec<(String, Act)> {
    let releases = pods.iter().filter(|pod| pod.stage == STAGE);
    let spent = releases.clone().filter_map(|pod| {
        let is_spent = Note::on(node, &pod.memo) != Some(Note::Releasing) && !pod.is_deleting;
        is_spent.then(|| (pod.memo.clone(), Act::DeletePod(pod.clone())))
    });
    let next = |(owner, note): (&str, Note)| {
        // A revision's id ends in its owner's UID.
        let may_pin =
            pods.iter().any(|pod| pod.stage == super::STAGE && pod.job_uid.ends_with(owner));
        let act = match (note, releases.clone().find(|pod| pod.memo == owner)) {
            // The answer of an earlier release's Pod must not pass for this one's.
            (Note::Asked | Note::Held, None) if !owners.holds_on(owner, node) => {
                Act::Note(Some(Note::Releasing))
            }
            (Note::Releasing, None) if is_online(node) && !may_pin => Act::CreatePod,
            (Note::Releasing, Some(pod)) if !pod.is_deleting => follow(pod)?,
            _ => return None,
        };
        Some((owner.to_owned(), act))
    };
    Note::all_on(node).filter_map(next).chain(spent).collect()
}

fn follow(pod: &Arc<TaskPod>) -> Option<Act> {
    let reason = match SocketAnswer::of(pod) {
        SocketAnswer::Starting | SocketAnswer::Running => return None,
        SocketAnswer::Given(Holding { no_socket: None, .. }) => return Some(Act::Note(None)),
        SocketAnswer::Given(Holding { no_socket: Some(reason), .. })
        | SocketAnswer::Failed(reason) => reason,
        SocketAnswer::Interrupted => "its Pod was killed".to_owned(),
    };
    Some(Act::Retry(pod.clone(), reason))
}
