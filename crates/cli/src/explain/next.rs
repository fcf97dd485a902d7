//! The command that a person should type next.

use nodeward_api::{Cause, Wait};
use nodeward_core::task::{NodeStatus, Outcome};
use nodeward_core::{Node, text};
use nodeward_rollout::{Desired, veto_entry};
use nodeward_runner::{RECOVERY_COMMAND, VETO_FILE};
use serde::Serialize;

use super::Standing;
use crate::live::Rollout;

/// Only checked names go into a command, so it is safe to paste into a shell.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub(crate) struct Next {
    /// Such as `To let wave 2 start`.
    pub(crate) purpose: String,
    pub(crate) command: String,
}

impl Next {
    fn new(purpose: impl Into<String>, command: impl Into<String>) -> Self {
        Self { purpose: purpose.into(), command: command.into() }
    }

    fn plugin(purpose: impl Into<String>, verb: &str, rollout: &Rollout) -> Self {
        Self::new(purpose, format!("kubectl nodeward {verb} {}", rollout.found.short_name()))
    }

    /// With the flags that chose this cluster, or the command would reach another.
    pub(super) fn with_flags(mut self, flags: &str) -> Self {
        self.command.extend(self.command.starts_with("kubectl ").then_some(flags));
        self
    }

    pub(super) fn recover() -> Self {
        Self::new("Mend the cause, and then have someone run this on the node", RECOVERY_COMMAND)
    }

    pub(super) fn find_controller() -> Self {
        let command = "kubectl get pods --all-namespaces -l app.kubernetes.io/name=nodeward";
        Self::new("To see why no controller runs", command)
    }

    pub(super) fn history(node: &str) -> Self {
        Self::new(
            "To see all that was done to it",
            format!("kubectl nodeward history --node {node}"),
        )
    }

    pub(super) fn status_of_all() -> Self {
        Self::new("To see all rollouts", "kubectl nodeward status")
    }

    /// For a node that is offline or has a veto, whatever any rollout wants of it.
    pub(super) fn for_node(node: &Node) -> Option<Self> {
        let name = &node.name;
        if let Some((key, _)) = veto_entry(node).filter(|(key, _)| text::is_label_key(key)) {
            let verb = if node.annotations.contains_key(key) { "annotate" } else { "label" };
            let command = format!("kubectl {verb} node {name} {key}-");
            return Some(Self::new("If whoever set the veto agrees, lift it", command));
        }
        (!node.is_ready()).then(|| {
            Self::new(
                "Have the node's power and link checked. To see when it was last heard from",
                format!("kubectl describe node {name}"),
            )
        })
    }

    /// For a node that lacks the rollout's change.
    pub(super) fn for_entry(rollout: &Rollout, status: &NodeStatus, node: Option<&Node>) -> Self {
        let cause = status.reason.cause.as_ref();
        if cause == Some(&Cause::NeedsAttention) {
            return Self::recover();
        }
        let of_cause = || Self::for_cause(cause?, rollout, &status.name);
        if let Some(next) = node.and_then(Self::for_node).or_else(of_cause) {
            return next;
        }
        let (found, standing) = (&rollout.found, Standing::of(status, node));
        let may_retry = match found.desired {
            Some(_) => status.outcome().is_some_and(Outcome::is_failure),
            None => !found.is_open(),
        };
        match standing {
            // A retry or a resume could spread a bad change.
            _ if is_stopped(rollout) => Self::for_rollout(rollout),
            Standing::Failed if may_retry => {
                Self::plugin("When the cause is mended, try again", "retry", rollout)
            }
            _ if may_retry => {
                Self::plugin("To try the nodes that the job left again", "retry", rollout)
            }
            Standing::Pending | Standing::Running => Self::for_rollout(rollout),
            _ => Self::plugin("To see whether other nodes fare alike", "status", rollout),
        }
    }

    pub(super) fn suspect(rollout: &Rollout) -> Self {
        let purpose =
            "The change may have taken the node down. To see whether it does that to others";
        Self::plugin(purpose, "status", rollout)
    }

    fn for_cause(cause: &Cause, rollout: &Rollout, node: &str) -> Option<Self> {
        Some(match cause {
            Cause::VetoedOnHost => Self::new(
                "If the site's staff agree, have them run this on the node",
                format!("sudo rm {VETO_FILE}"),
            ),
            Cause::AwaitsConfirmation { .. } => Self::new(
                "To let the node go on",
                format!("kubectl nodeward confirm {} {node}", rollout.found.short_name()),
            ),
            Cause::NoTimeZone { label } if text::is_label_key(label) => Self::new(
                "Give the node its time zone, with a name such as Europe.Berlin for ZONE",
                format!("kubectl label node {node} --overwrite {label}=ZONE"),
            ),
            Cause::Claimed { job }
            | Cause::AwaitsNewerJob { job }
            | Cause::Superseded { job }
            | Cause::KeptByOlder { release: job }
                if text::is_object_name(job) =>
            {
                Self::new(
                    format!("To see where {job} stands"),
                    format!("kubectl nodeward status {job}"),
                )
            }
            _ => return None,
        })
    }

    /// For what the rollout as a whole waits for.
    pub(super) fn for_rollout(rollout: &Rollout) -> Self {
        let (found, status) = (&rollout.found, &rollout.record.status);
        if is_stopped(rollout) {
            let purpose = if found.status.is_some() && found.kind.is_upgrade() {
                "If the release is bad, edit it back to what worked. To see what has stopped it"
            } else {
                "To see what has stopped the rollout"
            };
            return Self::plugin(purpose, "status", rollout);
        }
        let resume = "If whoever paused the rollout agrees, let it go on";
        let of_wait = |wait: &Wait| match wait {
            Wait::NoCanary | Wait::Rival { .. } | Wait::Recovery { .. } | Wait::Budget { .. } => {
                Some(Self::plugin("To see what holds the rollout up", "status", rollout))
            }
            Wait::Paused if found.desired.as_ref().is_some_and(Desired::is_paused_by_spec) => {
                let command = format!("kubectl get {found} -o yaml");
                Some(Self::new("Remove spec.paused where the manifest is kept. To see it", command))
            }
            Wait::Paused | Wait::PausedBy { .. } => Some(Self::plugin(resume, "resume", rollout)),
            Wait::Forgotten => Some(Self::plugin("If the job should still run", "resume", rollout)),
            Wait::Approval { wave } => Some(Self::plugin(
                format!("To let wave {wave} start"),
                &format!("approve --wave {wave}"),
                rollout,
            )),
            _ => None,
        };
        let follow = || Self::plugin("It should go on by itself. To follow it", "watch", rollout);
        status.waits.iter().find_map(of_wait).unwrap_or_else(follow)
    }
}

/// Whether a failure or a fault has stopped it.
fn is_stopped(Rollout { record, .. }: &Rollout) -> bool {
    let stops = |wait: &Wait| match wait {
        Wait::Forgotten => false,
        Wait::DarkSites { .. } => true,
        other => other.is_fault(),
    };
    record.status.halt.is_some() || record.status.waits.iter().any(stops)
}
