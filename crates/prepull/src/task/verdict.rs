//! What a Pod's status says about the check and about each image.

use nodeward_rollout::{ContainerState, TaskPod};
use nodeward_runner::Space;

use super::containers::{CHECK_CONTAINER, NEVER_RUNS, container_name};

const PULL_FAILURES: [&str; 5] = [
    "ErrImagePull",
    "ImagePullBackOff",
    "ImageInspectError",
    "RegistryUnavailable",
    "SignatureValidationFailed",
];
const HOPELESS: [&str; 2] = ["InvalidImageName", "ErrImageNeverPull"];
/// The kubelet gets this far only with the image.
const AFTER_THE_PULL: [&str; 4] =
    ["CreateContainerError", "CreateContainerConfigError", "RunContainerError", "StartError"];
/// The kubelet's own limit on pulls a second.
const THROTTLED: &str = "pull QPS exceeded";
/// What runtimes and registries say to a pull that lacks credentials.
const DENIALS: [&str; 5] = ["authoriz", "authenticat", "credentials", "denied", "403 forbidden"];
/// Enough of a digest to tell images apart, and little enough to store for each.
const DIGEST_DIGITS: usize = 12;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Check {
    Unreported,
    /// With the disk, if that was measured.
    Passed(Option<Space>),
    /// The disk has less room than was asked for.
    Short(Space),
    Failed(String),
    /// The runner did not run, for this reason, and the job has no `checkItems` that need it.
    Unavailable(String),
    /// The runner's own image did not arrive, which counts as a try at each image.
    CannotRun(Pull),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Pull {
    Unreported,
    Arrived,
    /// It spends a retry.
    Failed(String),
    /// It failed, and we missed the moment in which an older kubelet says why.
    Unexplained(String),
    /// No retry can help.
    Hopeless(String),
    /// It was not really tried, so it spends none.
    Interrupted(String),
}

impl Check {
    pub(super) fn of(pod: &TaskPod, has_check_items: bool) -> Self {
        let failed = if has_check_items { Self::Failed } else { Self::Unavailable };
        let state = pod.container(CHECK_CONTAINER).map(|container| &container.state);
        if let Some(ContainerState::Terminated { exit_code, message, .. }) = state {
            match (exit_code, Space::decode(message)) {
                (0, space) => return Self::Passed(space),
                (_, Some(space)) => return Self::Short(space),
                (_, None) => {}
            }
        }
        match state {
            _ if pod.is_deleting || pod.rejection().is_some() => Self::Unreported,
            Some(ContainerState::Terminated { exit_code, message, .. }) => {
                failed(match message.trim() {
                    "" => format!("the check ended with exit code {exit_code}"),
                    message => message.to_owned(),
                })
            }
            Some(ContainerState::Waiting { reason, message }) => match failure(reason, message) {
                // The node may not have been let read the runner's Secret yet.
                Some(Pull::Failed(cause)) if pod.attempt == 0 && is_denial(&cause) => {
                    Self::CannotRun(Pull::Interrupted(cause))
                }
                Some(Pull::Failed(cause) | Pull::Unexplained(cause) | Pull::Hopeless(cause)) => {
                    if has_check_items {
                        let cause =
                            format!("checkItems needs the image of --runner-image: {cause}");
                        Self::CannotRun(Pull::Failed(cause))
                    } else {
                        Self::Unavailable(cause)
                    }
                }
                Some(other) => Self::CannotRun(other),
                None if AFTER_THE_PULL.contains(&reason.as_str()) => {
                    failed(format!("the check could not start: {message}"))
                }
                None => Self::Unreported,
            },
            Some(ContainerState::Running {}) | None => Self::Unreported,
        }
    }
}

impl Pull {
    pub(super) fn of(pod: &TaskPod, check: &Check, index: usize) -> Self {
        let container = pod.container(&container_name(index));
        let (reason, message) = match container.map(|container| &container.state) {
            Some(
                ContainerState::Waiting { reason, message }
                | ContainerState::Terminated { reason, message, .. },
            ) => (reason.as_str(), message.as_str()),
            Some(ContainerState::Running {}) | None => ("", ""),
        };
        // containerd may unpack an image only when it makes the container. So only an error about
        // our command, which CRI-O looks for at that point, proves that the image is whole.
        if reason == "CreateContainerError" && !message.contains(NEVER_RUNS) {
            Self::Failed(message.to_owned())
        } else if container.is_some_and(|container| container.has_image)
            || AFTER_THE_PULL.contains(&reason)
        {
            Self::Arrived
        } else if pod.is_deleting {
            Self::Interrupted("the Pod was deleted".to_owned())
        } else if let Some(rejection) = pod.rejection() {
            Self::Failed(rejection)
        } else if let Check::CannotRun(pull) = check {
            pull.clone()
        } else if pod.phase == "Failed" && matches!(check, Check::Passed(_)) {
            Self::Failed("the Pod ended before the pull did".to_owned())
        } else {
            let lost = || Self::Interrupted("the Pod has lost its sandbox".to_owned());
            let verdict = failure(reason, message).or_else(|| pod.has_lost_sandbox().then(lost));
            verdict.unwrap_or(Self::Unreported)
        }
    }

    pub(super) fn cause(&self) -> Option<&str> {
        match self {
            Self::Unreported | Self::Arrived => None,
            Self::Failed(cause)
            | Self::Unexplained(cause)
            | Self::Hopeless(cause)
            | Self::Interrupted(cause) => Some(cause),
        }
    }
}

/// The start of the digest that a tag names on the node. A runtime that holds the image under
/// several names may report that of another repository, which says nothing about this one.
pub(super) fn digest_of<'a>(pod: &'a TaskPod, index: usize, image: &str) -> Option<&'a str> {
    let (reported, digest) =
        pod.container(&container_name(index))?.image_id.split_once("@sha256:")?;
    let tagged = image.rsplit_once(':').filter(|(_, tag)| !tag.contains('/'));
    let registry = reported.strip_suffix(tagged.map_or(image, |(repository, _)| repository))?;
    digest.get(..DIGEST_DIGITS).filter(|_| registry.is_empty() || registry.ends_with('/'))
}

pub(super) fn is_denial(cause: &str) -> bool {
    let cause = cause.to_lowercase();
    DENIALS.iter().any(|word| cause.contains(word))
}

fn failure(reason: &str, message: &str) -> Option<Pull> {
    // Past the kubelet's `Back-off pulling image "x": ErrImagePull: ` is the runtime's own text.
    let cause = message.split_once("ErrImagePull: ").map_or(message, |(_, cause)| cause).trim();
    let cause = || if cause.is_empty() { reason } else { cause }.to_owned();
    match (PULL_FAILURES.contains(&reason), HOPELESS.contains(&reason)) {
        (true, _) if message.contains(THROTTLED) => Some(Pull::Interrupted(cause())),
        (true, _) if reason == "ImagePullBackOff" && !message.contains("\": ") => {
            Some(Pull::Unexplained(cause()))
        }
        (true, _) => Some(Pull::Failed(cause())),
        (_, true) => Some(Pull::Hopeless(cause())),
        (false, false) => None,
    }
}
