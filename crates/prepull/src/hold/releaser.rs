//! Releases the holds that nobody wants any more, whenever their nodes are online.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use kube::api::Patch;
use nodeward_core::task::Address;
use nodeward_core::{Backoff, BoxError, Cache, Context, Fleet, Node, Subject};
use nodeward_rollout::{DesiredObject, Job, PodSettings, SocketPods, TaskPod};
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep, sleep_until};

use super::Note;
use super::release::{self, Act, Owners};
use crate::SHAPE;

/// Each pass looks at all nodes, so changes are gathered for this long.
const PAUSE: Duration = Duration::from_secs(1);
const LONGEST_RETRY_DELAY: Duration = Duration::from_secs(300);
const REQUESTS_AT_ONCE: usize = 16;
/// On nodes that are online.
const MOST_PODS: usize = 100;

pub(crate) struct Releaser {
    pub context: Context,
    pub jobs: Cache<Job>,
    pub sets: Cache<DesiredObject>,
    pub pods: Cache<TaskPod>,
    pub nodes: Cache<Node>,
    pub socket_pods: SocketPods,
    pub pod_settings: PodSettings,
}

/// By node and owner: when a release that has failed is tried again.
type Retries = HashMap<(String, String), (Instant, Backoff)>;

impl Releaser {
    /// Works until dropped. Returns at once if there is no socket to release by.
    pub(crate) async fn run(self) {
        if !self.socket_pods.is_on() {
            return;
        }
        let (mut jobs, mut sets) = (self.jobs.subscribe(), self.sets.subscribe());
        let (mut pods, mut nodes) = (self.pods.subscribe(), self.nodes.subscribe());
        let (mut retries, mut known) = (Retries::new(), None);
        loop {
            drop((pods.take(), nodes.take()));
            // Nodes first: whoever has written a note by now is then among the owners.
            let fleet = self.nodes.read();
            let has_changed = jobs.take().len() + sets.take().len() > 0;
            known.take_if(|_| has_changed);
            let owners = known.get_or_insert_with(|| {
                let (jobs, sets) = (self.jobs.read(), self.sets.read());
                Owners::among(jobs.values(), sets.values())
            });
            retries.retain(|(node, owner), _| {
                fleet.get(node).is_some_and(|it| Note::on(it, owner).is_some())
            });
            let (began, due) = (Instant::now(), self.due(&fleet, owners, &retries));
            drop(fleet);
            let acts = stream::iter(due).map(|(node, owner, act)| self.act(node, owner, act));
            for key in acts
                .buffer_unordered(REQUESTS_AT_ONCE)
                .collect::<Vec<_>>()
                .await
                .into_iter()
                .flatten()
            {
                let first = (Instant::now(), Backoff::up_to(LONGEST_RETRY_DELAY));
                let (due, backoff) = retries.entry(key).or_insert(first);
                *due = Instant::now() + backoff.next_delay();
            }
            sleep(PAUSE).await;
            let due = retries.values().map(|(due, _)| *due).filter(|due| *due > began).min();
            tokio::select! {
                _ = jobs.next() => known = None,
                _ = sets.next() => known = None,
                _ = pods.next() => {}
                _ = nodes.next() => {}
                () = sleep_until(due.unwrap_or(began)), if due.is_some() => {}
            }
        }
    }

    fn due(
        &self,
        fleet: &Fleet,
        owners: &Owners,
        retries: &Retries,
    ) -> Vec<(Arc<Node>, String, Act)> {
        let all_pods = self.pods.read();
        let (mut pods, mut room) = (HashMap::<_, Vec<_>>::new(), MOST_PODS);
        for pod in all_pods.values() {
            let is_online = fleet.get(pod.address.node()).is_some_and(|it| release::is_online(it));
            room = room.saturating_sub((pod.stage == release::STAGE && is_online).into());
            pods.entry(pod.address.node()).or_default().push(pod.clone());
        }
        let mut due = Vec::new();
        for node in fleet.values() {
            let pods = pods.get(node.name.as_str()).map_or(&[][..], Vec::as_slice);
            for (owner, act) in release::decide(node, pods, owners) {
                let retry = retries.get(&(node.name.clone(), owner.clone()));
                let creates = matches!(act, Act::CreatePod);
                let may_create = room > 0 && self.context.settings().eligible_nodes.admits(node);
                if retry.is_none_or(|(due, _)| *due <= Instant::now()) && (may_create || !creates) {
                    room -= usize::from(creates);
                    due.push((node.clone(), owner, act));
                }
            }
        }
        due
    }

    /// Gives the node and the owner back if it has failed.
    async fn act(&self, node: Arc<Node>, owner: String, act: Act) -> Option<(String, String)> {
        let error = self.try_act(&node, &owner, act).await.err()?;
        self.context.metrics().failed(SHAPE.name);
        let subject = Subject::new(self.nodes.endpoint(), node.key(), &node.uid);
        let message = format!("the images of {owner} are still held: {error}");
        self.context.events().warning(&subject, "HoldNotReleased", &message);
        Some((node.name.clone(), owner))
    }

    async fn try_act(&self, node: &Node, owner: &str, act: Act) -> Result<(), BoxError> {
        let delete =
            async |pod: &TaskPod| self.pods.endpoint().delete(&pod.name, Some(&pod.uid)).await;
        let done = match act {
            Act::Note(value) => {
                let patch = Patch::Strategic(Note::patch(node, owner, value));
                let patched =
                    self.nodes.endpoint().patch_status::<Box<RawValue>>(&node.name, &patch).await;
                patched.map(|patched| self.nodes.record(&patched))
            }
            Act::CreatePod => {
                let mut pod =
                    super::pod((&self.socket_pods, node), (release::STAGE, 0), owner, (&[], 0));
                owner.clone_into(&mut pod.memo);
                let address = Address::new(&node.name, SHAPE.name, release::STAGE)?;
                let pod = self.pod_settings.build(
                    &address,
                    &release::id_for(owner),
                    node.as_owner(),
                    pod,
                );
                let created = self.pods.endpoint().create::<Box<RawValue>>(&pod).await;
                created.map(|created| self.pods.record(&created))
            }
            Act::DeletePod(pod) => delete(&pod).await,
            Act::Retry(pod, reason) => {
                delete(&pod).await?;
                return Err(reason.into());
            }
        };
        match done {
            // The cache is behind, and its next change brings another pass.
            Err(error) if error.is_conflict() => Ok(()),
            done => Ok(done?),
        }
    }
}
