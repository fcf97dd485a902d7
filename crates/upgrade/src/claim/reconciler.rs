//! Carries out what [`decide`] says for each claimed node, and clears away spent Pods.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::future::join_all;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use nodeward_core::task::Address;
use nodeward_core::{ApiError, Cache, Change, Context, Node, Pass, Queue};
use nodeward_rollout::{Job, NewPod, PodSettings, RunnerLogin, TaskPod};
use nodeward_runner::{Action, Request};
use serde_json::value::RawValue;
use tokio::time::Instant;

use super::decide::{self, Act, Save, View};
use super::deletions::Deletions;
use super::drain::{self, Evicted};
use super::interest::{Interest, Interests};
use super::{Claim, Stage, Store, has_leftovers, is_claimed, leftovers};
use crate::{PayloadRules, SHAPE, pods};

const EVICT_EVERY: Duration = Duration::from_secs(2);

pub(crate) struct Reconciler {
    pub context: Context,
    pub store: Store,
    pub jobs: Cache<Job>,
    pub pods: Cache<TaskPod>,
    pub pod_settings: PodSettings,
    pub runner_image: String,
    pub runner_login: RunnerLogin,
    pub rules: PayloadRules,
}

/// A claimed node at the start of a pass.
struct Claimed {
    node: Arc<Node>,
    claim: Claim,
    pods: Vec<Arc<TaskPod>>,
    interest: Interest,
    evicted: Arc<Mutex<Evicted>>,
}

/// What lasts from one pass to the next.
#[derive(Default)]
struct Memory {
    interests: Interests,
    /// By node, for as long as it is drained.
    evicted: HashMap<String, Arc<Mutex<Evicted>>>,
}

impl Reconciler {
    /// Never returns.
    pub(crate) async fn run(self) {
        let this = Arc::new(self);
        let mut queue = Queue::new(SHAPE.name, this.context.metrics());
        let (mut nodes, mut jobs, mut pods) =
            (this.store.nodes.subscribe(), this.jobs.subscribe(), this.pods.subscribe());
        let mut claimed = HashSet::new();
        let mut memory = Memory::default();
        let deletions = Deletions::default();
        loop {
            tokio::select! {
                changes = nodes.next() => for Change { key, new, .. } in changes {
                    let was_claimed = claimed.remove(&key.name);
                    let is_claimed = new.is_some_and(|node| is_claimed(&node) || has_leftovers(&node));
                    if is_claimed {
                        claimed.insert(key.name.clone());
                    }
                    if was_claimed || is_claimed {
                        queue.add(key.name);
                    }
                },
                changes = jobs.next() => {
                    for change in changes {
                        memory.interests.forget(&change.key.name);
                    }
                    claimed.iter().cloned().for_each(|node| queue.add(node));
                }
                changes = pods.next() => for Change { old, new, .. } in changes {
                    deletions.observe(old.as_deref(), new.as_deref());
                    if let Some(pod) = new.or(old).filter(|pod| is_ours(pod)) {
                        queue.add(pod.address.node().to_owned());
                    }
                },
                node = queue.next() => {
                    let (claimed, mut spent) = this.look_at(&node, &mut memory);
                    spent.retain(|pod| deletions.begin(pod));
                    let pass = this.clone().pass(node.clone(), claimed, spent, deletions.clone());
                    queue.start(node, pass);
                }
            }
        }
    }

    /// The node's claim, if it has one, and the Pods to delete.
    fn look_at(&self, name: &str, memory: &mut Memory) -> (Option<Claimed>, Vec<Arc<TaskPod>>) {
        let node = self.store.nodes.read().get(name).cloned();
        // The Pods of a claim that we cannot read may still be needed.
        let Ok(claim) = node.as_deref().map_or(Ok(None), |node| self.store.unsaved.claim_on(node))
        else {
            return (None, Vec::new());
        };
        if claim.is_none() {
            self.store.unsaved.forget(name);
        }
        let evicted = memory.evicted.remove(name).unwrap_or_default();
        // With the cordon lifted, the scheduler may bring Pods that no owner has put back.
        if claim.as_ref().is_some_and(|claim| matches!(claim.stage, Stage::Drain { .. }))
            && node.as_ref().is_some_and(|node| node.unschedulable)
        {
            memory.evicted.insert(name.to_owned(), Arc::clone(&evicted));
        }
        let all = self.pods.read();
        let here = all.values().filter(|pod| pod.address.node() == name && is_ours(pod));
        let mut pods: Vec<_> = here.cloned().collect();
        let spent = pods
            .iter()
            .filter(|pod| !pod.is_deleting && decide::is_spent(pod, claim.as_ref(), &pods));
        let spent = spent.cloned().collect();
        let claimed = node.zip(claim).map(|(node, claim)| {
            pods.retain(|pod| pod.job_uid == claim.job_uid);
            let interest = memory.interests.of(&self.jobs.read(), &claim, name);
            Claimed { node, claim, pods, interest, evicted }
        });
        (claimed, spent)
    }

    async fn pass(
        self: Arc<Self>,
        node: String,
        claimed: Option<Claimed>,
        spent: Vec<Arc<TaskPod>>,
        deletions: Deletions,
    ) -> Pass {
        let advance = async {
            let node = self.store.nodes.read().get(&node).cloned();
            match (&claimed, node.filter(|node| has_leftovers(node))) {
                (Some(claimed), _) => self.advance(claimed).await,
                (None, Some(node)) => {
                    leftovers::clear(&self.store.nodes, &node).await.map(|()| None)
                }
                (None, None) => Ok(None),
            }
        };
        let deleted = join_all(spent.iter().map(|pod| deletions.send(self.pods.endpoint(), pod)));
        let (again, deleted) = tokio::join!(advance, deleted);
        deleted.into_iter().collect::<Result<(), _>>().and(again)
    }

    async fn advance(&self, Claimed { node, claim, pods, interest, evicted }: &Claimed) -> Pass {
        let now = Timestamp::now();
        let sights = [self.store.nodes.in_sight_since(), self.pods.in_sight_since()];
        let [first, second] = sights.map(|since| since.unwrap_or(now));
        let view = View {
            node,
            claim,
            pods,
            interest: *interest,
            rules: &self.rules,
            watching_since: first.max(second),
            now,
        };
        let save = match decide::decide(&view) {
            Act::Wait(until) => {
                let delay = until.map(|until| until.duration_since(now).unsigned_abs());
                return Ok(delay.map(|delay| Instant::now() + delay));
            }
            Act::Create { stage, attempt, action } => {
                return self.create(&view, stage, attempt, action).await.map(|()| None);
            }
            Act::ReportSilence => return self.store.report_silence(&view).await.map(|()| None),
            Act::Release => return self.store.release(&view).await.map(|()| None),
            Act::Save(save) => save,
            Act::ListPods => match self.drain(&view, evicted).await? {
                Some(save) => save,
                None => return Ok(Some(Instant::now() + EVICT_EVERY)),
            },
        };
        self.store.save(&view, save).await?;
        // A claim that is kept in memory causes no event.
        Ok(Some(Instant::now()))
    }

    /// One round of a drain, or the look at the Pods that comes before it.
    async fn drain(
        &self,
        view: &View<'_>,
        evicted: &Mutex<Evicted>,
    ) -> Result<Option<Save>, ApiError> {
        let mut pods = match drain::leaving(&self.context, &view.node.name).await {
            Err(error) if !error.is_transient() => {
                return Ok(decide::after_listing(view, Err(error.to_string())));
            }
            listed => listed?,
        };
        let mut left = Vec::new();
        if let Stage::Drain { rules, .. } = &view.claim.stage {
            let mut evicted = nodeward_core::lock(evicted);
            left = evicted.choose(&mut pods, rules, view.now);
        }
        Ok(match decide::after_listing(view, Ok(&pods)) {
            Some(save) => Some(save),
            None => decide::after_evictions(view, drain::evict(&self.context, &pods).await, left),
        })
    }

    async fn create(
        &self,
        &View { node, claim, interest, .. }: &View<'_>,
        stage: &'static str,
        attempt: u32,
        action: Action,
    ) -> Result<(), ApiError> {
        // Only an edit by hand makes a claim with such a name, and there is no Pod for that.
        let Ok(address) = Address::new(&node.name, SHAPE.name, &claim.job) else {
            return Ok(());
        };
        let is_apply = matches!(action, Action::Apply { .. });
        let request = Request::new(&claim.job_uid, action);
        // A job's copy of the login goes with the job, and only a Settle is sent after that.
        let logins = if is_apply || interest == Interest::Waiting {
            Vec::from_iter(self.runner_login.copy_name(&claim.job_uid))
        } else {
            self.runner_login.sources().to_vec()
        };
        let spec =
            pods::spec(&self.runner_image, logins, is_apply.then_some(&claim.image), &request);
        let owner = OwnerReference {
            api_version: "v1".to_owned(),
            kind: "Node".to_owned(),
            name: node.name.clone(),
            uid: node.uid.clone(),
            ..OwnerReference::default()
        };
        let pod = self.pod_settings.build(
            &address,
            &claim.job_uid,
            owner,
            NewPod::new(stage, attempt, spec),
        );
        let answer = self.pods.endpoint().create::<Box<RawValue>>(&pod).await;
        let answer = answer.inspect_err(|error| self.store.news.pod_failed(node, claim, error))?;
        self.pods.record(&answer);
        Ok(())
    }
}

/// The others are the checks, which the engine looks after.
fn is_ours(pod: &TaskPod) -> bool {
    matches!(pod.stage.as_str(), decide::APPLY | decide::SETTLE)
}
