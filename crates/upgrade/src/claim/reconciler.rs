//! Carries out what [`decide`] says for each claimed node, and clears away spent Pods.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::future::join_all;
use nodeward_core::task::Address;
use nodeward_core::{ApiError, Cache, Context, Node, clock, lock};
use nodeward_rollout::{Backings, NewPod, PodSettings, RunnerLogin, Shape, TaskPod};
use nodeward_runner::{Action, Request};
use serde_json::value::RawValue;

use super::decide::{self, Act, Save, View};
use super::deletions::Deletions;
use super::drain::{self, Evicted};
use super::support::Support;
use super::{Claim, Stage, Store, has_leftovers, is_claimed, leftovers};
use crate::{PayloadRules, pods};

const EVICT_EVERY: Duration = Duration::from_secs(2);

/// How a pass ended: how soon it wants another, if ever, or the request that failed.
type Pass = Result<Option<Duration>, ApiError>;

pub(crate) struct Reconciler {
    /// The kind whose claims it settles.
    pub shape: Shape,
    pub context: Context,
    pub store: Store,
    pub backings: Backings,
    pub pods: Cache<TaskPod>,
    pub deletions: Deletions,
    pub pod_settings: PodSettings,
    pub runner_image: String,
    pub runner_login: RunnerLogin,
    pub rules: PayloadRules,
}

pub(super) fn needs_pass(node: &Node) -> bool {
    is_claimed(node) || has_leftovers(node)
}

impl Reconciler {
    /// Whether nothing of an upgrade is left on the node.
    pub(super) fn is_idle(&self, name: &str) -> bool {
        let is_free = self.store.nodes.read().get(name).is_none_or(|node| !needs_pass(node));
        is_free && self.pods_on(name).is_empty()
    }

    fn pods_on(&self, name: &str) -> Vec<Arc<TaskPod>> {
        let all = self.pods.read();
        all.values().filter(|pod| pod.address.node() == name && is_ours(pod)).cloned().collect()
    }

    pub(super) async fn pass(&self, name: &str, evicted: &Mutex<Evicted>) -> Pass {
        let (node, unsaved) = (self.store.nodes.read().get(name).cloned(), &self.store.unsaved);
        // The Pods of a claim that is unreadable, or another controller's, may still be needed.
        let claim = match node.as_deref().map_or(Ok(None), |node| unsaved.claim_on(node)) {
            Ok(claim) if claim.as_ref().is_none_or(|it| it.job_kind == self.shape.kind.name) => {
                claim
            }
            _ => return Ok(None),
        };
        if claim.is_none() {
            unsaved.forget(name);
        }
        // With the cordon lifted, the scheduler may bring Pods that no owner has put back.
        let is_draining = claim.as_ref().is_some_and(|it| matches!(it.stage, Stage::Drain { .. }));
        if !is_draining || node.as_ref().is_none_or(|node| !node.unschedulable) {
            *lock(evicted) = Evicted::default();
        }
        let mut pods = self.pods_on(name);
        let deferring = node.as_deref().filter(|node| unsaved.deferred_until(node).is_some());
        let stored = deferring.and_then(|node| Claim::on(node).ok()?);
        let is_spent = |pod: &&Arc<TaskPod>| {
            !pod.is_deleting
                && decide::is_spent(pod, stored.as_ref().or(claim.as_ref()), &pods)
                && self.deletions.begin(pod)
        };
        let spent: Vec<_> = pods.iter().filter(is_spent).cloned().collect();
        let advance = async {
            match (&node, &claim) {
                (Some(node), Some(claim)) => {
                    pods.retain(|pod| pod.job_uid == claim.job_uid);
                    self.advance(node, claim, &pods, evicted).await
                }
                (Some(node), None) if has_leftovers(node) => {
                    leftovers::clear(&self.store.nodes, node).await.map(|()| None)
                }
                _ => Ok(None),
            }
        };
        let deleted =
            join_all(spent.iter().map(|pod| self.deletions.send(self.pods.endpoint(), pod)));
        let (again, deleted) = tokio::join!(advance, deleted);
        deleted.into_iter().collect::<Result<(), _>>().and(again)
    }

    async fn advance(
        &self,
        node: &Node,
        claim: &Claim,
        pods: &[Arc<TaskPod>],
        evicted: &Mutex<Evicted>,
    ) -> Pass {
        let backing = self.backings.of(&claim.job, &claim.job_uid, &node.name);
        let Some(support) = Support::of(claim, &backing) else { return Ok(None) };
        let now = clock::now();
        let watches = [self.store.nodes.watching_since(), self.pods.watching_since()];
        let [first, second] = watches.map(|since| since.unwrap_or(now));
        let view = View {
            node,
            claim,
            pods,
            support,
            rules: &self.rules,
            watching_since: first.max(second),
            now,
        };
        let flush_at = self.store.unsaved.deferred_until(node);
        let save = match decide::decide(&view) {
            Act::Wait(_) if flush_at.is_some_and(|time| time <= now) => {
                return self.store.flush(&view).await.map(|()| Some(Duration::ZERO));
            }
            Act::Wait(until) => {
                let until = until.into_iter().chain(flush_at).min();
                return Ok(until.map(|until| until.duration_since(now).unsigned_abs()));
            }
            Act::Create { stage, attempt, action } => {
                let created = self.create(&view, stage, attempt, action).await;
                // The Pod that stays for it may be what fills the namespace's quota.
                if created.is_err() && flush_at.is_some() {
                    self.store.flush(&view).await?;
                }
                return created.map(|()| None);
            }
            Act::ReportSilence => return self.store.report_silence(&view).await.map(|()| None),
            Act::Release => {
                let View { node, claim, support, .. } = view;
                if let (Support::Gone, Some(result)) = (support, claim.late_result(node)) {
                    self.backings.add_late_result(&claim.job, &claim.job_uid, result);
                }
                return self.store.release(&view).await.map(|()| None);
            }
            Act::Save(save) => save,
            Act::ListPods => match self.drain(&view, evicted).await? {
                Some(save) => save,
                None => return Ok(Some(EVICT_EVERY)),
            },
        };
        self.store.save(&view, save).await?;
        // A claim that is kept in memory causes no event.
        Ok(Some(Duration::ZERO))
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
            let mut evicted = lock(evicted);
            left = evicted.choose(&mut pods, rules, view.now);
        }
        Ok(match decide::after_listing(view, Ok(&pods)) {
            Some(save) => Some(save),
            None => decide::after_evictions(view, drain::evict(&self.context, &pods).await, left),
        })
    }

    async fn create(
        &self,
        &View { node, claim, support, .. }: &View<'_>,
        stage: &'static str,
        attempt: u32,
        action: Action,
    ) -> Result<(), ApiError> {
        // Only an edit by hand makes a claim with such a name, and there is no Pod for that.
        let Ok(address) = Address::new(&node.name, self.shape.name, &claim.job) else {
            return Ok(());
        };
        let is_apply = matches!(action, Action::Apply { .. });
        let request = Request::new(&claim.transaction, action);
        // A job's copy of the login goes with the job, and only a Settle is sent after that.
        let logins = if is_apply || support == Support::Backed {
            Vec::from_iter(self.runner_login.copy_name(&claim.job_uid))
        } else {
            self.runner_login.sources().to_vec()
        };
        let spec = pods::spec(
            &self.runner_image,
            logins,
            claim.payload_image().filter(|_| is_apply),
            &request,
        );
        let pod = self.pod_settings.build(
            &address,
            &claim.job_uid,
            node.as_owner(),
            NewPod::new(stage, attempt, spec),
        );
        let answer = self.pods.endpoint().create::<Box<RawValue>>(&pod).await;
        let answer =
            answer.inspect_err(|error| self.store.events.pod_failed(node, claim, error))?;
        self.pods.record(&answer);
        Ok(())
    }
}

/// The others are the checks, which the engine looks after.
pub(crate) fn is_ours(pod: &TaskPod) -> bool {
    matches!(pod.stage.as_str(), decide::APPLY | decide::SETTLE)
}
