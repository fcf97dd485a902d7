//! What is judged of a fuse's Pod.

use std::fmt;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ContainerState, ContainerStatus};
use serde::Serialize;

use super::Target;
use super::pod::{Container, Wire};
use crate::labels::key;

/// A kubelet gives these reasons while all goes well.
const ROUTINE_WAITS: [&str; 2] = ["ContainerCreating", "PodInitializing"];
/// Until it is scheduled, a DaemonSet's Pod names its node only in its affinity.
const INTENDED_NODE: &str = "/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution\
                             /nodeSelectorTerms/0/matchFields/0/values/0";

#[derive(Debug, PartialEq)]
pub(crate) struct DaemonPod {
    pub(crate) name: String,
    pub(crate) node: String,
    pub(super) target: Target,
    pub(crate) created: Timestamp,
    /// When it should be gone, if it is being deleted.
    pub(crate) gone_by: Option<Timestamp>,
    pub(crate) ready: bool,
    /// What has plainly gone wrong in a container.
    pub(crate) fault: Option<String>,
    /// Why its kubelet has evicted or refused it.
    pub(crate) rejection: Option<String>,
    /// What it is doing, for want of those.
    pub(crate) activity: String,
    /// Since when the daemon's present process has run, by its node's clock.
    pub(crate) running_since: Option<Timestamp>,
    pub(crate) restarts: u32,
    pub(crate) last_termination: Option<Termination>,
    pub(crate) template_generation: Option<String>,
}

/// How a container ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Termination {
    /// Such as `OOMKilled`.
    pub reason: String,
    /// Its exit code.
    pub exit_code: i32,
    /// When it ended.
    pub time: Option<Timestamp>,
}

impl fmt::Display for Termination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, exit code {}", self.reason, self.exit_code)
    }
}

impl DaemonPod {
    pub(crate) fn is_being_created(&self) -> bool {
        ROUTINE_WAITS.contains(&self.activity.as_str())
    }

    pub(super) fn of(pod: &Wire) -> Option<Self> {
        let Wire { metadata, spec, status } = pod;
        let target = match pod.metadata.controller() {
            Some(owner) if owner.kind == "DaemonSet" => Target::DaemonSet(owner.name.clone()),
            None if spec.volumes.iter().all(|it| it.persistent_volume_claim.is_none()) => {
                Target::Label(spec.node_selector.keys().find(|it| key::is_fuse_key(it))?.clone())
            }
            _ => return None,
        };
        // Among injected containers, the daemon is the one that passes its mount on to the node.
        let exports = |container: &&Container| {
            container.volume_mounts.iter().any(|mount| mount.mount_propagation == "Bidirectional")
        };
        let daemon = spec.containers.iter().find(exports).or(spec.containers.first());
        let daemon = daemon.and_then(|daemon| pod.statuses().find(|it| it.name == daemon.name));
        let running = daemon.and_then(|daemon| daemon.state.as_ref()?.running.as_ref());
        let intended_node = || Some(spec.affinity.pointer(INTENDED_NODE)?.as_str()?.to_owned());
        let unschedulable = || pod.condition("PodScheduled")?.reason.clone();
        let phase = || match status.phase.as_deref().unwrap_or_default() {
            "Running" => "running but not ready".to_owned(),
            other => other.to_owned(),
        };
        Some(Self {
            name: metadata.name.clone(),
            node: spec.node_name.clone().or_else(intended_node).unwrap_or_default(),
            target,
            created: metadata.creation_timestamp.unwrap_or_default(),
            gone_by: metadata.deletion_timestamp,
            ready: pod.condition("Ready").is_some_and(|condition| condition.status == "True"),
            fault: pod.statuses().filter(|container| !container.ready).find_map(fault),
            rejection: status.reason.clone(),
            activity: pod
                .statuses()
                .find_map(waiting_reason)
                .or_else(unschedulable)
                .unwrap_or_else(phase),
            running_since: running.and_then(|running| Some(running.started_at.as_ref()?.0)),
            restarts: daemon.map_or(0, |daemon| daemon.restart_count.unsigned_abs()),
            last_termination: daemon.and_then(last_termination),
            template_generation: metadata.labels.get("pod-template-generation").cloned(),
        })
    }
}

fn waiting_reason(container: &ContainerStatus) -> Option<String> {
    container.state.as_ref()?.waiting.as_ref()?.reason.clone()
}

fn last_termination(container: &ContainerStatus) -> Option<Termination> {
    let mut states = container.state.iter().chain(&container.last_state);
    let ended = states.find_map(|state: &ContainerState| state.terminated.as_ref())?;
    Some(Termination {
        reason: ended.reason.clone().unwrap_or_else(|| "Error".to_owned()),
        exit_code: ended.exit_code,
        time: ended.finished_at.as_ref().map(|time| time.0),
    })
}

fn fault(container: &ContainerStatus) -> Option<String> {
    let stuck = waiting_reason(container).filter(|it| !ROUTINE_WAITS.contains(&it.as_str()));
    match (stuck, last_termination(container)) {
        (Some(stuck), Some(ended)) => Some(format!("{stuck} after {ended}")),
        (None, Some(ended)) if ended.exit_code != 0 => Some(ended.to_string()),
        (stuck, _) => stuck,
    }
}
