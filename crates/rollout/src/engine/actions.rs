//! The cluster's `RolloutAction`s: whether the API server attests their names, and when they expire.

use std::collections::HashMap;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::admissionregistration::v1::{
    ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use nodeward_api::{RolloutActionSpec, Verb};
use nodeward_core::{ApiError, Cache, Changes, Context, Query};
use tokio::sync::watch;

use super::owners::Sort;
use super::shared::Shared;
use crate::shape::{ACTION_KIND, ADMISSION_BINDING, ADMISSION_POLICY, ATTESTATION};
use crate::{Action, JobKind, pauses_of_all};

/// The chart's admission policy has this expression.
const OWN_NAME_ONLY: &str = "object.spec.by == request.userInfo.username";
/// An API server needs about a second to enforce a new policy, and stamps have whole seconds.
const TIME_TO_ENFORCE: SignedDuration = SignedDuration::from_secs(2);
/// An action may reach us before the job that it names does.
const TIME_TO_APPEAR: SignedDuration = SignedDuration::from_hours(1);

pub(super) struct Actions {
    context: Context,
    cache: Option<Cache<Action>>,
    current: watch::Sender<Arc<[Action]>>,
}

impl Actions {
    pub(super) async fn start(context: &Context) -> Result<Self, ApiError> {
        let cache = match context.served(ACTION_KIND) {
            Some(endpoint) => Some(Cache::start(endpoint, Query::default()).await?),
            None => None,
        };
        let actions = Self { context: context.clone(), cache, current: watch::Sender::default() };
        actions.publish().await;
        Ok(actions)
    }

    pub(super) fn read(&self) -> Arc<[Action]> {
        self.current.borrow().clone()
    }

    pub(super) fn subscribe(&self) -> watch::Receiver<Arc<[Action]>> {
        self.current.subscribe()
    }

    /// Since when a pause would have reached us; `None` while it would not.
    pub(super) fn watching_since(&self) -> Option<Timestamp> {
        self.cache.as_ref().map_or(Some(Timestamp::MIN), Cache::watching_since)
    }

    /// Returns only if the CRD is not installed.
    pub(super) async fn keep_current(&self) {
        let mut changes: Option<Changes<Action>> = self.cache.as_ref().map(Cache::subscribe);
        while let Some(changes) = &mut changes {
            changes.next().await;
            self.publish().await;
        }
    }

    async fn publish(&self) {
        let Some(cache) = &self.cache else { return };
        let mut actions: Vec<Action> = cache.read().values().map(|it| (**it).clone()).collect();
        let earlier = self.read();
        let known: HashMap<_, _> =
            earlier.iter().map(|it| (&it.meta.uid, it.is_verified)).collect();
        let has_new = actions.iter().any(|action| !known.contains_key(&action.meta.uid));
        let since = if has_new { self.attested_since().await } else { None };
        for action in &mut actions {
            let is_attested = since.is_some_and(|since| since <= action.time());
            action.is_verified = known.get(&action.meta.uid).copied().unwrap_or(is_attested);
        }
        self.current.send_replace(actions.into());
    }

    /// Since when the API server has refused an action under another's name. Any doubt gives `None`.
    async fn attested_since(&self) -> Option<Timestamp> {
        let [policies, bindings] =
            [ADMISSION_POLICY, ADMISSION_BINDING].map(|kind| self.context.endpoint(kind));
        let (policy, binding) = tokio::join!(
            policies.get::<ValidatingAdmissionPolicy>(ATTESTATION),
            bindings.get::<ValidatingAdmissionPolicyBinding>(ATTESTATION),
        );
        let (policy, binding) = (policy.ok()??, binding.ok()??);
        let is_enforced = policy.spec?.validations?.iter().any(|it| it.expression == OWN_NAME_ONLY)
            && binding.spec?.validation_actions?.iter().any(|action| action == "Deny");
        let last_write = |metadata: ObjectMeta| {
            let writes = metadata.managed_fields.into_iter().flatten();
            let edits = writes.filter(|it| it.subresource.is_none()).filter_map(|it| it.time);
            edits.chain(metadata.creation_timestamp).map(|time| time.0).max()
        };
        let since = last_write(policy.metadata)?.max(last_write(binding.metadata)?);
        is_enforced.then(|| since + TIME_TO_ENFORCE)
    }
}

impl<K: JobKind> Shared<K> {
    /// Deletes the actions whose target and records are gone, and the pauses of all jobs that were lifted
    /// longer ago than records are kept.
    pub(super) async fn expire_actions(&self) -> Result<(), ApiError> {
        let Some(cache) = &self.actions.cache else { return Ok(()) };
        let (actions, now) = (self.actions.read(), Timestamp::now());
        let is_older = |action: &Action, age| now.duration_since(action.time()) > age;
        let has_expired = |action: &&Action| {
            let (target, retention) = (&action.spec.target, self.options.history.retention);
            if target.all {
                let mut resumes = actions.iter().filter(|other| other.lifts(&action.meta.uid));
                return pauses_of_all(&actions).all(|pause| pause != *action)
                    && resumes.all(|resume| is_older(resume, retention));
            }
            if target.kind == ACTION_KIND.name {
                // After its pause, which would otherwise be in force again.
                return is_older(action, retention.max(TIME_TO_APPEAR))
                    && actions.iter().all(|other| other.meta.uid != target.uid);
            }
            is_older(action, retention.min(TIME_TO_APPEAR)) && self.is_spent(&action.spec)
        };
        let expired: Vec<_> = actions.iter().filter(has_expired).collect();
        let mut result = Ok(());
        for Action { meta, .. } in expired {
            result = cache.endpoint().delete(&meta.name, Some(&meta.uid)).await.and(result);
        }
        result
    }

    /// Whether it is for an owner of ours that is gone with its records, or for a revision that is.
    fn is_spent(
        &self,
        RolloutActionSpec { action, target, rollout, .. }: &RolloutActionSpec,
    ) -> bool {
        let is_of = |sort: &Sort| self.owners.endpoint(*sort).kind().name == target.kind;
        let Some(sort) = Sort::BOTH.into_iter().rfind(is_of) else { return false };
        let records = self.summaries.read();
        let is_for_revision =
            sort == Sort::Desired && matches!(action, Verb::Approve | Verb::Abort);
        if let Some(rollout) = rollout.as_ref().filter(|_| is_for_revision) {
            return records.get(rollout).is_none();
        }
        // A record that cannot be read shows its owner only in its name.
        records.get(&crate::record_name(K::SHAPE.name, &target.name, &target.uid)).is_none()
            && records.values().filter_map(|it| it.owner.as_ref()).all(|it| it.uid != target.uid)
            && self.owners.object(sort, &target.name).is_none_or(|it| it.meta.uid != target.uid)
    }
}
