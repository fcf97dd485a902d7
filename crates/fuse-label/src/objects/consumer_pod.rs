//! What is judged of a Pod that mounts volume claims.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ContainerState, ContainerStatus};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use nodeward_core::Key;

use super::pod::{Container, Wire};
use crate::labels::key;

/// `ENOTCONN`, which is all that a mount answers once its FUSE daemon has gone.
const DISCONNECTED: &str = "transport endpoint is not connected";
/// What precedes a volume's name in the path at which a kubelet mounts it.
const CSI_FOLDER: &str = "kubernetes.io~csi/";

#[derive(Debug, PartialEq)]
pub(crate) struct ConsumerPod {
    pub(crate) key: Key,
    pub(crate) uid: String,
    pub(crate) node: Option<String>,
    pub(crate) scheduled: Timestamp,
    pub(crate) is_terminating: bool,
    /// Such as `Job/train`.
    pub(crate) workload: Option<String>,
    /// Why a drain with no options would leave it.
    pub(crate) drain_objection: Option<&'static str>,
    pub(crate) volumes: Box<[VolumeUse]>,
}

#[derive(Debug, PartialEq)]
pub(crate) struct VolumeUse {
    pub(crate) claim: String,
    pub(crate) usage: Usage,
    /// Whether its containers would see a mount that Fluid's `FuseRecovery` lays over a dead one.
    pub(crate) sees_remounts: bool,
}

/// What a Pod's own status says of one volume.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Usage {
    NotMounted,
    /// It was mounted no later than this, by the node's clock.
    MountedBy(Timestamp),
    Disconnected,
    /// No container mounts it, or those that do have done their work.
    Unused,
}

impl ConsumerPod {
    pub(super) fn of(pod: &Wire) -> Option<Self> {
        let Wire { metadata, spec, status } = pod;
        let claims = spec.volumes.iter().filter_map(|volume| {
            Some((&volume.name, &volume.persistent_volume_claim.as_ref()?.claim_name))
        });
        let claims: Vec<_> = claims.collect();
        if claims.is_empty() || matches!(status.phase.as_deref(), Some("Succeeded" | "Failed")) {
            return None;
        }
        let volume_use = |&(volume, claim): &(&String, &String)| {
            let claim = Key { namespace: metadata.namespace.clone(), name: claim.clone() };
            VolumeUse::of(pod, volume, claim)
        };
        let scheduled =
            pod.condition("PodScheduled").and_then(|it| it.last_transition_time.as_ref());
        Some(Self {
            key: metadata.key(),
            uid: metadata.uid.clone(),
            node: spec.node_name.clone(),
            scheduled: scheduled
                .map(|time| time.0)
                .or(metadata.creation_timestamp)
                .unwrap_or_default(),
            is_terminating: metadata.deletion_timestamp.is_some(),
            workload: workload(pod),
            drain_objection: drain_objection(pod),
            volumes: claims.iter().map(volume_use).collect(),
        })
    }
}

impl VolumeUse {
    fn of(pod: &Wire, volume: &str, claim: Key) -> Self {
        let status_of = |container: &Container| pod.statuses().find(|it| it.name == container.name);
        let containers = pod.spec.init_containers.iter().chain(&pod.spec.containers);
        let (mut mounts, mut statuses) = (Vec::new(), Vec::new());
        for container in containers.filter(|it| !status_of(it).is_some_and(has_succeeded)) {
            for mount in container.volume_mounts.iter().filter(|mount| mount.name == volume) {
                mounts.push(mount);
                statuses.extend(status_of(container));
            }
        }
        // An error that names another volume of the Pod is not this one's.
        let own_path = format!("{CSI_FOLDER}{}/", key::joined_name(&claim));
        let is_disconnected = |message: &String| {
            message.to_lowercase().contains(DISCONNECTED)
                && (message.contains(&own_path) || !message.contains(CSI_FOLDER))
        };
        let usage = if mounts.is_empty() {
            Usage::Unused
        } else if statuses.iter().flat_map(|it| present_errors(it)).any(is_disconnected) {
            Usage::Disconnected
        } else {
            mounted_by(pod, &statuses).map_or(Usage::NotMounted, Usage::MountedBy)
        };
        let sees_remounts = mounts
            .iter()
            .all(|it| matches!(it.mount_propagation.as_str(), "HostToContainer" | "Bidirectional"));
        Self { claim: claim.name, usage, sees_remounts }
    }
}

fn has_succeeded(container: &ContainerStatus) -> bool {
    let ended = container.state.as_ref().and_then(|state| state.terminated.as_ref());
    ended.is_some_and(|ended| ended.exit_code == 0)
}

fn states(container: &ContainerStatus) -> impl Iterator<Item = &ContainerState> {
    container.state.iter().chain(&container.last_state)
}

/// The messages of a container that is not running. One that runs again has got over them.
fn present_errors(container: &ContainerStatus) -> impl Iterator<Item = &String> {
    states(container).take_while(|state| state.running.is_none()).filter_map(|state| {
        let waiting = state.waiting.as_ref().and_then(|it| it.message.as_ref());
        waiting.or(state.terminated.as_ref().and_then(|it| it.message.as_ref()))
    })
}

/// A kubelet mounts a Pod's volumes once, before it makes the sandbox, and again after a reboot. A
/// container that restarts gets the same mount. The Pod's own start time is no use: an ordinary
/// first mount starts the fuse after that.
fn mounted_by(pod: &Wire, containers: &[&ContainerStatus]) -> Option<Timestamp> {
    let all_states = || containers.iter().flat_map(|container| states(container));
    let running = all_states().filter_map(|state| state.running.as_ref()?.started_at.as_ref());
    let times: Vec<_> = match pod.condition("PodReadyToStartContainers") {
        Some(sandbox) if sandbox.status == "True" => {
            running.chain(&sandbox.last_transition_time).collect()
        }
        Some(_) => running.collect(),
        // Kubelets before 1.29 say nothing of the sandbox, so each container's last start must do.
        None => {
            containers.iter().filter_map(|container| states(container).find_map(start)).collect()
        }
    };
    // A container that could not start has the time 0.
    times.into_iter().map(|time| time.0).filter(|time| *time > Timestamp::UNIX_EPOCH).min()
}

fn start(state: &ContainerState) -> Option<&Time> {
    let running = state.running.as_ref().and_then(|it| it.started_at.as_ref());
    running.or(state.terminated.as_ref().and_then(|it| it.started_at.as_ref()))
}

/// A `ReplicaSet` is named after its Deployment and the hash in its Pods' label.
fn workload(pod: &Wire) -> Option<String> {
    let owner = pod.metadata.controller()?;
    let hash = pod.metadata.labels.get("pod-template-hash").filter(|_| owner.kind == "ReplicaSet");
    Some(match hash.and_then(|hash| owner.name.strip_suffix(hash)?.strip_suffix('-')) {
        Some(deployment) => format!("Deployment/{deployment}"),
        None => format!("{}/{}", owner.kind, owner.name),
    })
}

fn drain_objection(pod: &Wire) -> Option<&'static str> {
    match pod.metadata.controller().map(|owner| owner.kind.as_str()) {
        None => Some("no controller would make it again"),
        Some("DaemonSet") => Some("it belongs to a DaemonSet"),
        Some("Node") => Some("it is a static Pod"),
        Some(_) => {
            let has_data = pod.spec.volumes.iter().any(|volume| volume.empty_dir.is_some());
            has_data.then_some("it would lose the data in an emptyDir")
        }
    }
}
