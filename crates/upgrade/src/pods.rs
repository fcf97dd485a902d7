//! The Pods that run the runner, and what their status says.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{
    Container, EmptyDirVolumeSource, LocalObjectReference, PodSpec, Volume, VolumeMount,
};
use nodeward_core::text;
use nodeward_rollout::{ContainerState, TaskPod, as_root};
use nodeward_runner::{Action, Report, Request};

use crate::payload;

const RUNNER: &str = "runner";
const COPIER: &str = "copy-runner";
const IN_OUR_IMAGE: &str = "/nodeward-runner";
const SHARED_FOLDER: &str = "/.nodeward";
/// Reasons for which a container waits although the kubelet has tried to start it.
const STUCK: [&str; 7] = [
    "ErrImagePull",
    "ImagePullBackOff",
    "InvalidImageName",
    "ImageInspectError",
    "ErrImageNeverPull",
    "CreateContainerError",
    "CreateContainerConfigError",
];

/// Runs `request` as root on the host: from our own image, or from a copy of the runner inside
/// `payload`, of which nothing else is run.
pub(crate) fn spec(
    runner_image: &str,
    runner_logins: Vec<String>,
    payload: Option<&str>,
    request: &Request,
) -> PodSpec {
    let container = |name: &str, image: &str, command: &[&str]| Container {
        name: name.to_owned(),
        image: Some(image.to_owned()),
        image_pull_policy: Some("IfNotPresent".to_owned()),
        command: Some(command.iter().map(|&word| word.to_owned()).collect()),
        volume_mounts: payload.map(|_| {
            let (name, mount_path) = (RUNNER.to_owned(), SHARED_FOLDER.to_owned());
            vec![VolumeMount { name, mount_path, ..VolumeMount::default() }]
        }),
        ..Container::default()
    };
    let copy = format!("{SHARED_FOLDER}{IN_OUR_IMAGE}");
    let (image, program) = payload.map_or((runner_image, IN_OUR_IMAGE), |image| (image, &copy));
    // The tag has to be the version, so a corrected payload has that of the wrong one.
    let may_have_moved =
        matches!(request.action, Action::Check(_)) && payload.is_some_and(|it| !it.contains('@'));
    let pull_policy = if may_have_moved { "Always" } else { "IfNotPresent" };
    PodSpec {
        image_pull_secrets: Some(
            runner_logins.into_iter().map(|name| LocalObjectReference { name }).collect(),
        ),
        host_pid: Some(true),
        // For the agent's health port, and so that a broken network plugin cannot stop a Settle.
        host_network: Some(true),
        init_containers: payload
            .map(|_| vec![container(COPIER, runner_image, &[IN_OUR_IMAGE, "copy", &copy])]),
        containers: vec![Container {
            security_context: Some(as_root()),
            image_pull_policy: Some(pull_policy.to_owned()),
            ..container(RUNNER, image, &[program, "upgrade", &request.encode()])
        }],
        volumes: payload.map(|_| {
            // One on the disk is `noexec` where `/var` is.
            let medium = Some("Memory".to_owned());
            let empty_dir = Some(EmptyDirVolumeSource { medium, ..Default::default() });
            vec![Volume { name: RUNNER.to_owned(), empty_dir, ..Volume::default() }]
        }),
        ..PodSpec::default()
    }
}

/// What has become of a Pod.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Answer {
    /// The runner has not started.
    Pending,
    Running,
    Reported(Report),
    /// No report will come, for this reason. That says nothing about the host.
    Lost(String),
}

impl Answer {
    pub(crate) fn of(pod: &TaskPod) -> Self {
        let runner = pod.container(RUNNER).map(|container| &container.state);
        if let Some(ContainerState::Terminated { message, .. }) = runner
            && let Some(report) = Report::decode(message)
        {
            return Self::Reported(report);
        }
        match (trouble(pod), runner) {
            (Some(reason), _) => Self::Lost(text::clip(reason.trim_end_matches([':', ' ']), 600)),
            (None, Some(ContainerState::Running {})) => Self::Running,
            (None, _) => Self::Pending,
        }
    }
}

/// The digest of the image that the runner ran in, as the node reports it.
pub(crate) fn payload_digest(pod: &TaskPod) -> Option<String> {
    let (_, digest) = pod.container(RUNNER)?.image_id.split_once('@')?;
    payload::digest("imageID", Some(digest)).ok().flatten()
}

fn trouble(pod: &TaskPod) -> Option<String> {
    if pod.is_deleting {
        return Some("the Pod was deleted".to_owned());
    }
    if pod.has_lost_sandbox() {
        return Some("the Pod has lost its sandbox".to_owned());
    }
    // An injected container counts only where it keeps the runner from starting.
    let is_ours = |name: &str| matches!(name, RUNNER | COPIER);
    let is_initializing = pod.container(RUNNER).is_some_and(|runner| {
        matches!(&runner.state, ContainerState::Waiting { reason, .. } if reason == "PodInitializing")
    });
    let has_failed_first = is_initializing && pod.phase == "Failed";
    let of_container = pod.containers.iter().find_map(|container| match &container.state {
        ContainerState::Waiting { reason, message }
            if STUCK.contains(&reason.as_str())
                && (is_ours(&container.name) || is_initializing) =>
        {
            Some(format!("{reason}: {message}"))
        }
        ContainerState::Terminated { exit_code, reason, message, .. }
            if container.name == RUNNER
                || *exit_code != 0 && (is_ours(&container.name) || has_failed_first) =>
        {
            Some(format!("{} ended with status {exit_code} ({reason}): {message}", container.name))
        }
        _ => None,
    });
    let failed = || (pod.phase == "Failed").then(|| "the Pod failed".to_owned());
    pod.rejection().or(of_container).or_else(failed)
}

/// When a lost Pod gets a successor: after 1 s at first, and about a minute at most.
pub(crate) fn retry_at(lost: &TaskPod) -> Timestamp {
    lost.created + SignedDuration::from_secs(1 << lost.attempt.saturating_mul(2).min(6))
}

/// Pods for unit tests.
#[cfg(test)]
pub(crate) mod samples {
    use std::sync::Arc;

    use serde_json::{Value, json};

    use super::*;

    pub(crate) fn pod(stage: &str, attempt: u32, runner: &Value) -> Arc<TaskPod> {
        let pod = json!({
            "metadata": {
                "name": format!("{stage}-{attempt}"),
                "labels": {"nodeward.dev/job-uid": "uid"},
                "annotations": {
                    "nodeward.dev/address": "node/a/upgrade/job",
                    "nodeward.dev/stage": stage,
                    "nodeward.dev/attempt": attempt.to_string(),
                },
            },
            "status": {"containerStatuses": [{"name": RUNNER, "state": runner}]},
        });
        serde_json::from_str(&pod.to_string()).unwrap()
    }

    pub(crate) fn reported(report: &Report) -> Value {
        json!({"terminated": {"exitCode": 0, "message": report.encode()}})
    }

    pub(crate) fn checked() -> Value {
        reported(&Report::Checked(nodeward_runner::Checked::default()))
    }

    pub(crate) fn killed() -> Value {
        json!({"terminated": {"exitCode": 137, "reason": "ContainerStatusUnknown"}})
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn beside(sidecar: &Value, runner: &Value, phase: &str) -> Answer {
        let mut pod = TaskPod::clone(&samples::pod("apply", 0, runner));
        let mut injected = samples::pod("apply", 0, sidecar).containers[0].clone();
        injected.name = "proxy".into();
        pod.containers.insert(0, injected);
        pod.phase = phase.into();
        Answer::of(&pod)
    }

    #[test]
    fn an_injected_container_counts_only_if_it_keeps_the_runner_from_starting() {
        let exited = json!({"terminated": {"exitCode": 1}});
        let unpulled = json!({"waiting": {"reason": "ErrImagePull"}});
        let initializing = json!({"waiting": {"reason": "PodInitializing"}});
        for sidecar in [&exited, &unpulled] {
            assert_eq!(beside(sidecar, &json!({"running": {}}), "Running"), Answer::Running);
        }
        assert_eq!(beside(&exited, &initializing, "Pending"), Answer::Pending);
        let lost = |reason: &str| Answer::Lost(reason.into());
        assert_eq!(beside(&exited, &initializing, "Failed"), lost("proxy ended with status 1 ()"));
        assert_eq!(beside(&unpulled, &initializing, "Pending"), lost("ErrImagePull"));
    }
}
