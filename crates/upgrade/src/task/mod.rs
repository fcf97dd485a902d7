//! A job's side of an upgrade: the preconditions, the check, the confirmation, and taking the claim.

mod check;
mod claimed;
mod going_back;
mod memo;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::sync::Arc;

use nodeward_api::desired::NamedVersion;
use nodeward_api::{Cause, Reason};
use nodeward_core::task::{NodeStatus, NodeTask, Outcome, Stage};
use nodeward_core::{Excluded, Fence, Fleet, Node, Objects, Selection, Targets};
use nodeward_rollout::{
    ALLOW_LOW_DISK_ANNOTATION, AtNode, Fields, Impact, Job, Observation, Policy, Problem, Progress,
    Record, Step, Task, TaskPod, transaction_id,
};
use nodeward_runner::Profile;
use serde_json::{Map, Value};
use tokio::sync::watch;

use self::check::{EARLY_CHECK, FINAL_CHECK};
use self::going_back::Source;
use crate::claim::{self, Claim, Unsaved};
use crate::outcome::preparing;
use crate::profile::Profiles;
use crate::spec::{CHECK, Spec, WAITING};
use crate::version::Minor;
use crate::workloads::{self, DrainRules, Workload};
use crate::{
    ALLOW_DOWNGRADE_ANNOTATION, ALLOW_UNDRAINED_ANNOTATION, ALLOW_UNPROVEN_CONFIG_ANNOTATION,
    Agent, Confirmed, PROFILE_ANNOTATION, PayloadRules, SHAPE, preconditions,
};

/// What all jobs share.
#[derive(Clone, Debug)]
pub(crate) struct Environment {
    pub runner_image: String,
    pub rules: PayloadRules,
    pub api_server: watch::Receiver<Minor>,
    pub unsaved: Unsaved,
}

/// One `NodeUpgradeJob`, or one revision of a `HostRelease`, parsed.
#[derive(Clone, Debug)]
pub struct Upgrade {
    job: String,
    job_uid: String,
    /// The UID of the release, if the job is one of its revisions.
    release: Option<String>,
    /// The versions that the release has named before.
    earlier: Arc<[NamedVersion]>,
    source: Source,
    pub(crate) spec: Spec,
    /// `spec.version` as text.
    target: String,
    /// The error is for a profile that has gone bad since the job began.
    profiles: Result<Profiles, String>,
    /// The profile that the job names for all nodes.
    profile_name: Option<String>,
    allowed: Allowed,
    confirmed: Confirmed,
    environment: Environment,
    /// The Secret for the runner's image.
    pub(crate) runner_login: Option<String>,
    /// For a preview: the Pods that must leave, by node. The controller looks once it has the claim.
    workloads: HashMap<String, Vec<Workload>>,
}

/// The preconditions that the job's annotations lift.
#[derive(Clone, Copy, Debug)]
#[expect(clippy::struct_excessive_bools, reason = "each is an annotation of its own")]
struct Allowed {
    downgrade: bool,
    undrained: bool,
    unproven_config: bool,
    low_disk: bool,
}

impl Allowed {
    fn by(job: &Job) -> Result<Self, String> {
        Ok(Self {
            downgrade: job.switch(ALLOW_DOWNGRADE_ANNOTATION)?,
            undrained: job.switch(ALLOW_UNDRAINED_ANNOTATION)?,
            unproven_config: job.switch(ALLOW_UNPROVEN_CONFIG_ANNOTATION)?,
            low_disk: job.switch(ALLOW_LOW_DISK_ANNOTATION)?,
        })
    }
}

/// What is to be installed on one node, and how.
struct Order<'a> {
    /// The error is for a node that has only its backup to go by.
    image: Result<String, String>,
    tries_backup: bool,
    profile: &'a Profile,
}

impl Upgrade {
    /// The job's task, for [`nodeward_rollout::preview`]. `api_server` is the cluster's `gitVersion`.
    ///
    /// It knows nothing of `UpgradeProfile`s or [`PayloadRules`], so the controller may still
    /// hold or refuse a job that passes here.
    ///
    /// ```
    /// # use nodeward_upgrade::Upgrade;
    /// let job = r#"{"metadata": {"name": "spring"}, "spec": {"version": "1.34"}}"#;
    /// let problem = Upgrade::for_preview(&serde_json::from_str(job)?, "v1.34.3").unwrap_err();
    /// assert_eq!(problem.to_string(), r#"version "1.34" is not of the form v1.21.0"#);
    /// # Ok::<(), serde_json::Error>(())
    /// ```
    pub fn for_preview(job: &Job, api_server: &str) -> Result<Self, Problem> {
        let unreadable =
            || Problem::Hold(format!("cannot read the API server's version {api_server:?}"));
        let environment = Environment {
            runner_image: String::new(),
            rules: PayloadRules::default(),
            api_server: watch::channel(Minor::parse(api_server).ok_or_else(unreadable)?).1,
            unsaved: Unsaved::default(),
        };
        let profiles = Profiles::choose(None, &Objects::default());
        Self::parse(job, &job.fields(&SHAPE), profiles, &environment)
    }

    /// Whether the Pods on this node could forbid its upgrade.
    pub fn depends_on_workloads(&self, node: &Node, policy: &Policy) -> bool {
        policy.drain().is_some()
            || (!self.allowed.undrained && preconditions::needs_drain(node, &self.spec.version))
    }

    /// Has a preview refuse the nodes on which these Pods forbid the upgrade.
    #[must_use]
    pub fn beside(mut self, pods: Vec<Workload>) -> Self {
        for pod in pods.into_iter().filter(|pod| pod.must_leave(None)) {
            self.workloads.entry(pod.node().to_owned()).or_default().push(pod);
        }
        self
    }

    pub(crate) fn parse(
        job: &Job,
        fields: &Fields,
        profiles: Result<Profiles, String>,
        environment: &Environment,
    ) -> Result<Self, Problem> {
        let spec = Spec::parse(fields, &environment.rules).map_err(Problem::Invalid)?;
        // A job that has begun must still see its claimed nodes to their end.
        if let Err(reason) = &profiles
            && !job.has_begun()
        {
            return Err(Problem::Hold(reason.clone()));
        }
        let revision = job.revision.as_deref();
        let earlier: Arc<[_]> =
            revision.map(|it| it.revision.earlier.as_slice()).unwrap_or_default().into();
        let mut allowed = Allowed::by(job).map_err(Problem::Hold)?;
        let named = going_back::named(&earlier, &spec.version);
        allowed.downgrade |= named.is_some();
        let image = fields.get("image").and_then(Value::as_str).unwrap_or_default();
        let is_return = named.is_some_and(|it| it.image == image && !it.withdrawn);
        Ok(Self {
            release: revision.map(|it| it.owner.uid.clone()),
            source: if is_return { Source::Return } else { Source::Payload },
            earlier,
            job: job.meta.name.clone(),
            job_uid: job.meta.uid.clone(),
            target: spec.version.to_string(),
            spec,
            profiles,
            allowed,
            profile_name: job.annotation(PROFILE_ANNOTATION).map(str::to_owned),
            runner_login: None,
            workloads: HashMap::new(),
            confirmed: Confirmed::parse(job.annotation(Confirmed::ANNOTATION).unwrap_or_default()),
            environment: environment.clone(),
        })
    }

    /// The error is for a node on which nothing is to be done.
    fn admit(&self, at: &AtNode) -> Result<Order<'_>, Progress> {
        let (node, agent) = (at.node, Agent::of(at.node));
        let refused = |reason| Progress::Ended(Outcome::Refused, reason);
        // A node that has lost our claim may show a version that it has yet to commit. Its journal knows.
        if at.status.historic_version.is_empty() && agent.is_at(&self.target) {
            // One that is down may be so because of that version, or may have rolled it back.
            let unchanged = Progress::Ended(Outcome::Unchanged, String::new());
            return Err(if node.is_ready() { unchanged } else { Progress::Ready });
        }
        let api_server = *self.environment.api_server.borrow();
        if let Some(reason) =
            preconditions::objection(node, &self.spec.version, self.allowed.downgrade, api_server)
        {
            return Err(refused(reason));
        }
        if agent.name == Agent::KUBELET && self.spec.payload.is_default {
            return Err(refused(
                "the node runs a kubelet, which the default payload lacks: set image".into(),
            ));
        }
        if let (Some(pods), Some(policy)) = (self.workloads.get(&node.name), at.policy)
            && self.depends_on_workloads(node, policy)
            && let Some(reason) =
                workloads::objection(node, pods, policy.drain().map(DrainRules::from).as_ref())
        {
            return Err(refused(reason));
        }
        let (image, tries_backup) = (self.image(at), self.tries_backup(node));
        if let (Err(reason), false) = (&image, tries_backup) {
            return Err(refused(reason.clone()));
        }
        match &self.profiles {
            Ok(profiles) => Ok(Order { image, tries_backup, profile: profiles.of(agent) }),
            Err(reason) => Err(Progress::Parked(reason.clone())),
        }
    }

    fn unclaimed(&self, at: &AtNode) -> Observation {
        let order = match self.admit(at) {
            Ok(order) => order,
            Err(progress @ Progress::Ended(Outcome::Unchanged, _)) => {
                let version = Agent::of(at.node).version;
                let cause = Cause::AlreadyAtVersion { version: self.target.clone() };
                return Observation::from(progress).because(cause).versions(version, version);
            }
            Err(progress) => return preparing(progress),
        };
        let is_unconfirmed = self.is_unconfirmed(at.node);
        let is_ahead = is_unconfirmed || at.is_early && at.latest(FINAL_CHECK).is_none();
        let has_passed = |stage| at.status.has_reached(stage, SHAPE.stages);
        let is_prepared =
            if is_unconfirmed { has_passed(WAITING) } else { at.is_early && has_passed(CHECK) };
        let mut observation = if is_prepared {
            self.prepared(at.node)
        } else {
            self.check(at, if is_ahead { EARLY_CHECK } else { FINAL_CHECK }, &order)
        };
        if is_ahead || is_prepared {
            observation.impact = Impact::Harmless;
        }
        let is_spent = |pod: &&Arc<TaskPod>| match pod.stage.as_str() {
            _ if pod.is_deleting || claim::is_pod_of_claim(pod) => false,
            _ if is_prepared => at.is_stored,
            EARLY_CHECK if !is_ahead => true,
            stage => at.latest(stage).is_some_and(|latest| latest.attempt > pod.attempt),
        };
        observation.steps.extend(at.pods.iter().filter(is_spent).cloned().map(Step::DeletePod));
        observation
    }

    fn is_unconfirmed(&self, node: &Node) -> bool {
        self.spec.require_confirmation && !self.confirmed.includes(&node.name)
    }

    /// `image` and `note` are the check's.
    fn claim(
        &self,
        at: &AtNode,
        order: &Order,
        (image, note): (Option<&str>, String),
    ) -> Observation {
        let Some(policy) = at.policy else {
            return self
                .checked(preparing(Progress::Parked("waiting for the job's policy".into())));
        };
        // Or the cordon and the shield of a removed claim would pass for someone else's, and the
        // report of an earlier attempt for this one's.
        let has_old_pods = at.status.attempt > 1
            && at.status.historic_version.is_empty()
            && at.pods.iter().any(|pod| claim::is_pod_of_claim(pod));
        if at.has_slot && (claim::has_leftovers(at.node) || has_old_pods) {
            let reason = "checked; waiting for what an earlier claim left to be cleared".to_owned();
            return self.checked(preparing(Progress::Working(reason)));
        }
        let claim = Claim {
            format: claim::FORMAT,
            job: self.job.clone(),
            job_uid: self.job_uid.clone(),
            job_kind: claim::own_kind(),
            release: self.release.clone(),
            transaction: transaction_id(&self.job_uid, at.status),
            from: historic_version(at).to_owned(),
            to: self.target.clone(),
            image: image.unwrap_or_default().to_owned(),
            payload: order.profile.payload_paths(),
            started: at.now,
            stage: if self.depends_on_workloads(at.node, policy) {
                claim::Stage::Inspect { drain: policy.drain().map(DrainRules::from) }
            } else {
                claim::Stage::Apply
            },
            commit_within: Some(order.profile.commit_within),
            hold: Some(order.profile.health.hold),
            notes: Vec::from_iter(Some(note).filter(|note| !note.is_empty())),
            owns_cordon: false,
            owns_shield: !claim::is_shielded(at.node),
        };
        let mut observation = once_in_a_slot(at, || Step::PatchNodeStatus(claim.take(at.node)));
        if !observation.steps.is_empty() {
            (observation.impact, observation.permits) = (Impact::Beginning, claim.permits());
            observation.steps.retain(|_| at.has_permits(&observation.permits));
        }
        self.checked(observation)
    }

    /// Puts the stages that precede a claim before those of `observation`.
    fn checked(&self, observation: impl Into<Observation>) -> Observation {
        let mut observation = observation.into();
        let stages = [Some(CHECK), self.spec.require_confirmation.then_some(WAITING)];
        observation.stages.splice(..0, stages.into_iter().flatten().map(|stage| (stage, None)));
        observation
    }

    /// For a node that has passed a check which no claim follows yet.
    fn prepared(&self, node: &Node) -> Observation {
        let cause = if self.is_unconfirmed(node) {
            Cause::AwaitsConfirmation { job: self.job.clone() }
        } else {
            Cause::AwaitsWindow
        };
        self.checked(Observation::from(Progress::Parked(String::new())).because(cause))
    }
}

fn once_in_a_slot(at: &AtNode, step: impl FnOnce() -> Step) -> Observation {
    if at.has_slot && !at.is_halted {
        preparing(Progress::Working(String::new())).then(step())
    } else {
        preparing(Progress::Ready)
    }
}

fn historic_version<'a>(at: &AtNode<'a>) -> &'a str {
    match at.status.historic_version.as_str() {
        "" => Agent::of(at.node).version,
        recorded => recorded,
    }
}

impl NodeTask for Upgrade {
    fn stages(&self) -> &'static [Stage] {
        SHAPE.stages
    }

    /// A selector may well match nodes that are never upgraded. To name one is a mistake.
    fn validate_nodes(&self, targets: &Targets, fleet: &Fleet, fence: &Fence) -> Selection {
        let mut selection = targets.select(fleet, fence);
        if matches!(targets, Targets::Matching(_)) {
            selection.nodes.retain(|node| {
                let Some(message) = preconditions::why_never(node) else { return true };
                let reason = Reason { cause: Some(Cause::Unsupported), message };
                selection.refused.push(Excluded { name: node.name.clone(), reason });
                false
            });
        }
        selection
    }
}

impl Task for Upgrade {
    fn observe(&self, at: &AtNode) -> Observation {
        if let Some(back) = self.back_to(&at.status.findings().returns_to) {
            return back.observe(at);
        }
        match self.environment.unsaved.claim_on(at.node) {
            Ok(None) => self.unclaimed(at),
            Ok(Some(claim))
                if claim.job_uid == self.job_uid && claim.is_permitted_by(&at.status.permits) =>
            {
                let profile = self.profiles.as_ref().map(|all| all.of(Agent::of(at.node)));
                let commit_within =
                    claim.commit_within.or(profile.ok().map(|one| one.commit_within));
                let mut observation = self.checked(claimed::progress(&claim, commit_within, at));
                // The Pods that follow need their room in the namespace's quota.
                let checks =
                    at.pods.iter().filter(|pod| pod.stage == FINAL_CHECK && !pod.is_deleting);
                observation
                    .steps
                    .extend(checks.filter(|_| at.is_stored).cloned().map(Step::DeletePod));
                observation
            }
            // So that the job treats it as any other offline node, and does not wait for ever.
            Ok(Some(_)) if !at.node.is_ready() && !at.has_slot => preparing(Progress::Ready),
            Ok(Some(claim)) => preparing(Progress::Parked(String::new()))
                .because(Cause::Claimed { job: claim.job }),
            Err(reason) => preparing(Progress::Ended(Outcome::Refused, reason)),
        }
    }

    fn start(&self, at: &AtNode) -> Vec<Step> {
        let mut at = *at;
        at.has_slot = true;
        self.observe(&at).steps
    }

    fn disrupts(&self) -> bool {
        true
    }

    fn canary_group(&self, node: &Node) -> String {
        let profile = self.profile_name.as_deref().unwrap_or(Agent::of(node).name);
        format!("{}/{profile}", node.architecture)
    }

    fn profiles(&self) -> Map<String, Value> {
        self.profiles.as_ref().map(|profiles| profiles.sources.clone()).unwrap_or_default()
    }

    fn is_undone(&self, node: &Node, status: &NodeStatus) -> bool {
        let agent = Agent::of(node);
        agent.version == status.historic_version && !agent.is_at(&self.target)
    }

    fn is_current(&self, node: &Node) -> Option<bool> {
        Some(Agent::of(node).is_at(&self.target))
    }

    fn repeats(&self, previous: &Record) -> bool {
        let earlier = Spec::parse(&previous.spec.fields, &PayloadRules::default());
        earlier.is_ok_and(|earlier| earlier.version.is_met_by(&self.target))
    }

    fn way_back(&self, node: &Node, status: &NodeStatus) -> Option<Result<String, String>> {
        let has_it = Agent::of(node).is_at(&self.target)
            && !self.spec.version.is_met_by(&status.historic_version);
        has_it.then(|| self.check_way_back(node, &status.historic_version))
    }

    fn is_held(&self, node: &Node) -> bool {
        matches!(self.environment.unsaved.claim_on(node), Ok(Some(claim)) if !claim.has_ended())
    }
}
