//! A job's side of a change to hosts: the preconditions, the check, the confirmation, and taking the claim.

mod check;
mod claimed;
mod download;
mod going_back;
mod memo;
mod order;
mod parse;
mod state;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::sync::Arc;

use jiff::Timestamp;
use nodeward_api::desired::{NamedVersion, RebootValue};
use nodeward_api::{Cause, Reason};
use nodeward_core::task::{NodeStatus, NodeTask, Outcome, Stage};
use nodeward_core::{Excluded, Fence, Fleet, Node, Selection, Targets};
use nodeward_rollout::{
    AtNode, Download, Impact, Observation, Progress, Record, Shape, SocketPods, Step, Task,
    TaskPod, transaction_id,
};
use nodeward_runner::Checked;
use serde_json::{Map, Value};
use tokio::sync::watch;

use self::check::{EARLY_CHECK, FINAL_CHECK};
use self::going_back::Source;
use self::order::Order;
use self::parse::Allowed;
use crate::claim::{self, Claim, Unsaved};
use crate::outcome::{self, preparing};
use crate::profile::Profiles;
use crate::spec::{CHECK, Origin, Spec, WAITING};
use crate::version::{Minor, State};
use crate::workloads::Workload;
use crate::{Agent, ChangeRules, Confirmed, PayloadRules, preconditions};

/// What all jobs share.
#[derive(Clone, Debug)]
pub(crate) struct Environment {
    pub runner_image: String,
    pub socket_pods: SocketPods,
    pub rules: PayloadRules,
    pub changes: ChangeRules,
    pub api_server: watch::Receiver<Minor>,
    pub unsaved: Unsaved,
}

/// One `NodeUpgradeJob` or `ConfigUpdateJob`, or one revision of a `HostRelease`, parsed.
#[derive(Clone, Debug)]
pub struct Upgrade {
    shape: Shape,
    origin: Origin,
    job: String,
    job_uid: String,
    /// The UID of the release, if the job is one of its revisions.
    release: Option<String>,
    /// The versions that the release has named before.
    earlier: Arc<[NamedVersion]>,
    source: Source,
    pub(crate) spec: Spec,
    /// Whether any of the release's revisions has had keys or files.
    had_settings: bool,
    /// The values that the release's `reboot` has had.
    reboots: Arc<[RebootValue]>,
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

impl Upgrade {
    fn unclaimed(&self, at: &AtNode) -> Observation {
        let order = match self.admit(at) {
            Ok(order) => order,
            Err(Progress::Ended(Outcome::Unchanged, _)) => {
                let state = self.state(at.node);
                return outcome::unchanged(&self.target(&state), &state);
            }
            Err(progress) => return preparing(progress),
        };
        let is_unconfirmed = self.is_unconfirmed(at.node);
        let is_ahead = is_unconfirmed || at.is_early && at.latest(FINAL_CHECK).is_none();
        let has_passed = |stage| at.status.has_reached(stage, self.shape.stages);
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
        let is_spent = |pod: &TaskPod| match pod.stage.as_str() {
            _ if claim::is_pod_of_claim(pod) => false,
            _ if is_prepared => at.is_stored,
            _ if Download::owns(pod) => false,
            EARLY_CHECK if !is_ahead => true,
            _ => at.is_replaced(pod),
        };
        if !is_prepared {
            observation.steps.splice(..0, Download::tidy(at));
        }
        observation.steps.extend(at.delete_pods(is_spent));
        observation
    }

    fn is_unconfirmed(&self, node: &Node) -> bool {
        self.spec.require_confirmation && !self.confirmed.includes(&node.name)
    }

    /// `image` is the check's.
    fn claim(
        &self,
        at: &AtNode,
        order: &Order,
        image: Option<&str>,
        Checked { note, reboots, running, settings, .. }: Checked,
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
        let mut from = self.historic_state(at);
        from.settings = settings.unwrap_or(from.settings);
        if !running.is_empty() {
            let objection = |to| self.objection(at.node, &running, to, self.allowed);
            if let Some(reason) = order.version.and_then(objection) {
                return preparing(order::refused(reason));
            }
            from.version = running;
        }
        let mut to = self.target(&from);
        if order.version.is_none() {
            to.version.clone_from(&from.version);
        }
        let drain = self.drain(policy, reboots);
        // The host gives `commitWithin` to its boot, to the change, and to the boot of a rollback.
        let deadlines = if reboots { 3 } else { 1 };
        let claim = Claim {
            format: claim::FORMAT,
            job: self.job.clone(),
            job_uid: self.job_uid.clone(),
            job_kind: self.shape.kind.name.to_owned(),
            release: self.release.clone(),
            transaction: transaction_id(&self.job_uid, at.status),
            from: from.to_string(),
            to: to.to_string(),
            image: image.unwrap_or_default().to_owned(),
            payload: order.version.map(|_| order.profile.payload_paths()).unwrap_or_default(),
            source: order.profile.version_source(),
            boot: reboots.then(|| at.node.boot_id.clone()),
            restarted: None,
            applied: self.update(at.node, order.profile, &from.version, &to.version, reboots),
            started: at.now,
            stage: if drain.is_some() || self.harms_pods(at.node) {
                claim::Stage::Inspect { drain }
            } else {
                claim::Stage::Apply
            },
            commit_within: Some(order.profile.commit_within.saturating_mul(deadlines)),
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

impl NodeTask for Upgrade {
    fn stages(&self) -> &'static [Stage] {
        self.shape.stages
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
            Ok(None) => outcome::for_kind(self.unclaimed(at), self.shape.kind.name),
            Ok(Some(claim))
                if claim.job_uid == self.job_uid && claim.is_permitted_by(&at.status.permits) =>
            {
                let commit_within =
                    claim.commit_within.or(self.profile(at.node).ok().map(|it| it.commit_within));
                let mut observation = self.checked(claimed::progress(&claim, commit_within, at));
                // The Pods that follow need their room in the namespace's quota.
                let checks = at.delete_pods(|pod| pod.stage == FINAL_CHECK && at.is_stored);
                observation.steps.extend(checks);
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
        let version = self.version_on(node);
        version == State::parse(&status.historic_version).version && !self.is_met_by(&version)
    }

    fn is_current(&self, node: &Node) -> Option<bool> {
        (self.origin != Origin::ConfigUpdateJob && self.profiles.is_ok())
            .then(|| self.has_change(node))
    }

    fn next_look(&self, node: &Node, _: &NodeStatus) -> Option<Timestamp> {
        self.look_due(node)
    }

    fn boots(&self, node: &Node) -> bool {
        self.is_due_to_boot(node)
    }

    fn boots_to_roll_back(&self, node: &Node) -> bool {
        let state = self.state(node);
        let has_the_rest =
            self.is_met_by(&state.version) && state.settings == self.spec.settings.digest;
        self.is_due_to_boot(node) && !has_the_rest
    }

    fn repeats(&self, previous: &Record) -> bool {
        let earlier = Spec::parse(self.origin, &previous.spec.fields, &PayloadRules::default());
        earlier.is_ok_and(|Spec { version, settings, .. }| {
            let has_version = match (&version, &self.spec.version) {
                (Some(earlier), Some(own)) => earlier.is_met_by(own.as_str()),
                (earlier, own) => earlier == own,
            };
            let own = &self.spec.settings;
            has_version && (&settings.digest, &settings.reboot) == (&own.digest, &own.reboot)
        })
    }

    fn way_back(&self, node: &Node, status: &NodeStatus) -> Option<Result<String, String>> {
        self.state_to_return_to(node, status)
    }

    fn is_held(&self, node: &Node) -> bool {
        matches!(self.environment.unsaved.claim_on(node), Ok(Some(claim)) if !claim.has_ended())
    }
}
