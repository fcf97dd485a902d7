//! Holds: images that the kubelet must not remove.
//!
//! A hold is noted on the Node before anything is pinned. So it can be released when its owner has
//! long gone, and no finalizer waits for a node that is offline.

mod release;
mod releaser;

use nodeward_core::{Node, text};
use nodeward_rollout::{NewPod, SocketPods};
use oci_spec::distribution::Reference;
use serde_json::{Value, json};

pub(crate) use self::releaser::Releaser;

/// While `"true"`, the nodes hold the job's images, until the job is deleted.
pub const HOLD_ANNOTATION: &str = "nodeward.dev/hold";
/// The stage of the Pod that pins a job's images.
pub(crate) const STAGE: &str = "hold";
/// On a Node. The owner's UID follows.
const NOTE_PREFIX: &str = "nodeward.dev/hold.";

/// What a Node says of one owner's hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Note {
    /// The owner's first hold has yet to report, and may have pinned images.
    Asked,
    /// Images may be pinned for the owner.
    Held,
    /// They are to be unpinned, and none may be pinned until that is done.
    Releasing,
}

impl Note {
    /// The first word is the format's version.
    fn text(self) -> &'static str {
        match self {
            Self::Asked => "1 asked",
            Self::Held => "1 held",
            Self::Releasing => "1 releasing",
        }
    }

    /// By owner. A note in a later format is left alone.
    fn all_on(node: &Node) -> impl Iterator<Item = (&str, Self)> {
        node.annotations.iter().filter_map(|(key, value)| {
            let mut states = [Self::Asked, Self::Held, Self::Releasing].into_iter();
            Some((key.strip_prefix(NOTE_PREFIX)?, states.find(|state| state.text() == value)?))
        })
    }

    pub(crate) fn on(node: &Node, owner: &str) -> Option<Self> {
        Self::all_on(node).find_map(|(other, note)| (other == owner).then_some(note))
    }

    /// A patch of the Node's status that sets or removes the note, unless the Node has changed.
    pub(crate) fn patch(node: &Node, owner: &str, state: Option<Self>) -> Value {
        let value = state.map(Self::text);
        let annotations = json!({format!("{NOTE_PREFIX}{owner}"): value});
        json!({"metadata": {"resourceVersion": node.resource_version, "annotations": annotations}})
    }
}

/// A Pod after which `owner` holds these images and no others, within `percent` of the disk.
pub(crate) fn pod(
    (pods, node): (&SocketPods, &Node),
    place: (&'static str, u32),
    owner: &str,
    (images, percent): (&[String], u8),
) -> NewPod {
    let runner = format!("--runner={}", runtime_name(pods.image()).unwrap_or_default());
    let action = ["hold".to_owned(), format!("--percent={percent}"), runner, "--".to_owned()];
    let names = images.iter().map(|image| runtime_name(image).unwrap_or_default());
    let mut pod = pods.pod(place, owner, action.into_iter().chain(names));
    // A kubelet that is short of disk starts no other Pod, and may need the room that this one frees.
    let may_release = Note::on(node, owner) != Some(Note::Asked);
    pod.spec.priority_class_name =
        (node.has_disk_pressure() && may_release).then(|| "system-node-critical".to_owned());
    pod
}

/// The name under which containerd records a pull.
fn runtime_name(image: &str) -> Option<String> {
    let reference: Reference = image.parse().ok()?;
    let version = match reference.digest() {
        Some(digest) => format!("@{digest}"),
        None => format!(":{}", reference.tag()?),
    };
    Some(format!("{}/{}{version}", reference.registry(), reference.repository()))
}

/// Why the node's containerd would not honour a pin.
pub(crate) fn why_too_old(node: &Node) -> Option<String> {
    let version = node.runtime_version.strip_prefix("containerd://")?.trim_start_matches('v');
    let numbers = version.split(|it: char| !it.is_ascii_digit()).map_while(|it| it.parse().ok());
    let is_old = matches!(
        numbers.collect::<Vec<u32>>()[..],
        [1, ..=5, ..] | [1, 6, ..=28, ..] | [1, 7, ..=13, ..]
    );
    let version = text::clip(version, 40);
    is_old.then(|| format!("containerd {version} is too old: holds need 1.6.29, 1.7.14 or 2.0"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn images_go_by_the_names_that_containerd_records() {
        let digest = format!("@sha256:{}", "a".repeat(64));
        assert_eq!(runtime_name("nginx").unwrap(), "docker.io/library/nginx:latest");
        let both = runtime_name(&format!("r.example:5000/till:4{digest}"));
        assert_eq!(both.unwrap(), format!("r.example:5000/till{digest}"));
    }

    #[test]
    fn a_runtime_is_too_old_by_its_own_line_of_releases() {
        let is_old = |version: &str| {
            let mut node = Node::default();
            node.runtime_version = format!("containerd://{version}");
            why_too_old(&node).is_some()
        };
        assert!(["1.5.30", "1.6.20~ds1", "1.7.13-k3s1"].into_iter().all(is_old));
        assert!(!["1.6.29", "1.7.14", "2.0.4-k3s2"].into_iter().any(is_old));
    }
}
