//! The Pods that reach containerd's socket. They are root on the node, and run only our own image.

use k8s_openapi::api::core::v1::{Container, LocalObjectReference, PodSpec};
use nodeward_core::{Node, text};
use nodeward_runner::Socket;
use serde::de::DeserializeOwned;

use crate::{ContainerState, NewPod, Options, TaskPod, as_root};

const CONTAINER: &str = "runner";
const LONGEST_REASON: usize = 300;

/// Makes the Pods that run `nodeward-runner images`. By default `--runtime-socket` is off.
#[derive(Clone, Debug, Default)]
pub struct SocketPods {
    socket: Option<Socket>,
    image: String,
    logins: Vec<String>,
}

impl SocketPods {
    /// With `/nodeward-runner` of `runner_image`.
    pub fn new(options: &Options, runner_image: &str) -> Self {
        Self {
            socket: options.runtime_socket.clone(),
            image: runner_image.to_owned(),
            logins: options.runner_pull_secrets.clone(),
        }
    }

    /// The runner's image.
    pub fn image(&self) -> &str {
        &self.image
    }

    /// Whether the operator has given a socket.
    pub fn is_on(&self) -> bool {
        self.socket.is_some()
    }

    /// Why no such Pod could do anything on this node.
    pub fn why_not_on(&self, node: &Node) -> Option<String> {
        if !self.is_on() {
            return Some("--runtime-socket is off".to_owned());
        }
        let runtime = text::clip(&node.runtime_version, 60);
        (!runtime.starts_with("containerd://") || node.operating_system == "windows").then(|| {
            format!("the runtime is {runtime:?}, and only containerd on Linux is supported")
        })
    }

    /// An [optional](NewPod::is_optional) Pod that does `action` for the job or owner with this `id`.
    pub fn pod(
        &self,
        (stage, attempt): (&'static str, u32),
        id: &str,
        action: impl IntoIterator<Item = String>,
    ) -> NewPod {
        let socket = self.socket.as_ref().unwrap_or(&Socket::Auto);
        let command =
            ["/nodeward-runner", "images", &format!("--socket={socket}"), &format!("--id={id}")];
        let container = Container {
            name: CONTAINER.to_owned(),
            image: Some(self.image.clone()),
            image_pull_policy: Some("IfNotPresent".to_owned()),
            command: Some(command.map(str::to_owned).into_iter().chain(action).collect()),
            security_context: Some(as_root()),
            ..Container::default()
        };
        let logins = self.logins.iter().map(|name| LocalObjectReference { name: name.clone() });
        let spec = PodSpec {
            containers: vec![container],
            image_pull_secrets: Some(logins.collect()),
            // The way to the host's files, with no `hostPath` that might not exist.
            host_pid: Some(true),
            // It uses no network, and so need not wait for a plugin or take an address.
            host_network: Some(true),
            ..PodSpec::default()
        };
        NewPod { is_optional: true, ..NewPod::new(stage, attempt, spec) }
    }
}

/// What has become of one of those Pods.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SocketAnswer<T> {
    /// The runner has yet to start.
    Starting,
    /// It runs.
    Running,
    /// Its report.
    Given(T),
    /// It could not do its work, for this reason.
    Failed(String),
    /// It was deleted or killed, which says nothing about the next one.
    Interrupted,
}

impl<T: DeserializeOwned> SocketAnswer<T> {
    /// Reads the Pod's status.
    pub fn of(pod: &TaskPod) -> Self {
        let failed = |reason: &str| Self::Failed(text::clip(reason.trim(), LONGEST_REASON));
        let state = pod.container(CONTAINER).map(|container| &container.state);
        if let Some(ContainerState::Terminated { exit_code: 0, message, .. }) = state
            && let Ok(report) = serde_json::from_str(message)
        {
            return Self::Given(report);
        }
        match state {
            _ if pod.is_deleting => Self::Interrupted,
            _ if let Some(rejection) = pod.rejection() => failed(&rejection),
            Some(ContainerState::Terminated { message, .. }) if message.is_empty() => {
                Self::Interrupted
            }
            Some(ContainerState::Terminated { message, .. }) => failed(message),
            Some(ContainerState::Running {}) => Self::Running,
            Some(ContainerState::Waiting { reason, message })
                if !["", "ContainerCreating", "PodInitializing"].contains(&reason.as_str()) =>
            {
                failed(&format!("the image of --runner-image did not run: {reason}: {message}"))
            }
            Some(ContainerState::Waiting { .. }) | None => Self::Starting,
        }
    }
}
