//! A Pod's status, as a kubelet words it.

use std::collections::HashMap;

use k8s_openapi::api::core::v1::{Container, PodSpec};
use serde_json::{Value, json};

use super::Exit;

/// The state of one container.
#[derive(Clone, Debug)]
pub(super) enum State {
    Creating,
    /// The pull failed with this message of the runtime's.
    NotPulled(String),
    InvalidName,
    /// The image is absent, and its pull policy is `Never`.
    NeverPulled,
    Running,
    StartError,
    Exited(Exit),
    /// The Pod was deleted before the container existed.
    Lost,
}

impl State {
    pub(super) fn succeeded(&self) -> bool {
        matches!(self, Self::Exited(Exit { code: 0, .. }))
    }

    fn has_ended(&self) -> bool {
        matches!(self, Self::StartError | Self::Exited(_) | Self::Lost)
    }

    fn has_image(&self) -> bool {
        matches!(self, Self::Running | Self::StartError | Self::Exited(_))
    }
}

/// The states of a Pod's containers, the init containers first.
#[derive(Clone, Debug)]
pub(super) struct Status {
    pub(super) containers: Vec<(Container, State)>,
    pub(super) init_count: usize,
    /// Of the images that have arrived, by container.
    pub(super) digests: HashMap<String, String>,
    since: String,
}

impl Status {
    pub(super) fn new(spec: &PodSpec) -> Self {
        let all = spec.init_containers.iter().flatten().chain(&spec.containers);
        Self {
            containers: all.map(|container| (container.clone(), State::Creating)).collect(),
            init_count: spec.init_containers.as_ref().map_or(0, Vec::len),
            digests: HashMap::new(),
            since: now(),
        }
    }

    /// Ends every container, as the Pod's deletion does.
    pub(super) fn kill(&mut self) {
        for (_, state) in &mut self.containers {
            if matches!(state, State::Running) {
                *state = State::Exited(Exit::new(137, ""));
            } else if !state.has_ended() {
                *state = State::Lost;
            }
        }
    }

    pub(super) fn is_running(&self) -> bool {
        self.containers.iter().any(|(_, state)| matches!(state, State::Running))
    }

    pub(super) fn phase(&self) -> &'static str {
        let (init, main) = self.containers.split_at(self.init_count);
        let all = |test: fn(&State) -> bool| main.iter().all(|(_, state)| test(state));
        if init.iter().any(|(_, state)| state.has_ended() && !state.succeeded()) {
            "Failed"
        } else if all(State::succeeded) {
            "Succeeded"
        } else if all(State::has_ended) {
            "Failed"
        } else if all(State::has_image) {
            "Running"
        } else {
            "Pending"
        }
    }

    pub(super) fn to_json(&self) -> Value {
        let (init, main) = self.containers.split_at(self.init_count);
        let ready = main.iter().all(|(_, state)| matches!(state, State::Running));
        // The kubelet says so only after its first pass over the containers.
        let has_sandbox =
            self.containers.iter().any(|(_, state)| !matches!(state, State::Creating));
        let condition =
            |kind, holds| json!({"type": kind, "status": if holds { "True" } else { "False" }});
        let describe = |list: &[(Container, State)]| -> Value {
            list.iter().map(|(container, state)| self.describe(container, state)).collect()
        };
        json!({
            "phase": self.phase(),
            "startTime": self.since,
            "conditions": [condition("Ready", ready), condition("PodReadyToStartContainers", has_sandbox)],
            "initContainerStatuses": describe(init),
            "containerStatuses": describe(main),
        })
    }

    fn describe(&self, container: &Container, state: &State) -> Value {
        let image = container.image.as_deref().unwrap_or_default();
        let waiting =
            |reason, message: String| json!({"waiting": {"reason": reason, "message": message}});
        let terminated = |code: i32, reason: &str, message: &str| {
            json!({"terminated": {
                "exitCode": code,
                "reason": reason,
                "message": message,
                "startedAt": self.since,
                "finishedAt": now(),
            }})
        };
        let detail = match state {
            State::Creating if self.init_count > 0 => waiting("PodInitializing", String::new()),
            State::Creating => waiting("ContainerCreating", String::new()),
            State::NotPulled(cause) => waiting(
                "ImagePullBackOff",
                format!("Back-off pulling image {image:?}: ErrImagePull: {cause}"),
            ),
            State::InvalidName => waiting(
                "InvalidImageName",
                format!(
                    "Failed to apply default image tag {image:?}: couldn't parse image name \
                     {image:?}: invalid reference format"
                ),
            ),
            State::NeverPulled => waiting(
                "ErrImageNeverPull",
                format!("Container image {image:?} is not present with pull policy of Never"),
            ),
            State::Running => json!({"running": {"startedAt": self.since}}),
            State::StartError => terminated(
                128,
                "StartError",
                "failed to create containerd task: exec: no such file or directory: unknown",
            ),
            State::Exited(exit) if exit.code == 0 => terminated(0, "Completed", &exit.message),
            State::Exited(exit) => terminated(exit.code, "Error", &exit.message),
            State::Lost => terminated(
                137,
                "ContainerStatusUnknown",
                "The container could not be located when the pod was terminated",
            ),
        };
        let digest = self.digests.get(&container.name).filter(|_| state.has_image());
        json!({
            "name": container.name,
            "image": image,
            "imageID": digest.map(|digest| image_id(image, digest)).unwrap_or_default(),
            "ready": matches!(state, State::Running),
            "restartCount": 0,
            "state": detail,
        })
    }
}

/// `repository@digest`.
fn image_id(image: &str, digest: &str) -> String {
    let name = image.split_once('@').map_or(image, |(name, _)| name);
    let tagged = name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/'));
    format!("{}@{digest}", tagged.map_or(name, |(repository, _)| repository))
}

pub(super) fn now() -> String {
    format!("{:.0}", jiff::Timestamp::now())
}
