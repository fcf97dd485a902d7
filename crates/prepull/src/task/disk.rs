//! What the runner's measurements of a node's disk mean.

use bytesize::{ByteSize, GIB, MIB};
use nodeward_api::Findings;
use nodeward_rollout::{ALLOW_LOW_DISK_ANNOTATION, ContainerState, Disk, SizeHint, TaskPod};
use nodeward_runner::Space;

use super::containers::MEASURE_CONTAINER;

/// A node with this much room need not wait until the images' size is known.
pub(super) const AMPLE_ROOM: u64 = 10 * GIB;
/// A kubelet with a stricter threshold than the default may find a disk this full too full.
const TIGHT_PERCENT: u64 = 80;

/// What the container after the images has found.
pub(super) enum Measurement {
    Awaited,
    Taken(Space),
    Missing,
}

impl Measurement {
    pub(super) fn after_pulls(pod: &TaskPod) -> Self {
        match pod.container(MEASURE_CONTAINER).map(|container| &container.state) {
            Some(ContainerState::Terminated { message, .. }) => {
                Space::decode(message).map_or(Self::Missing, Self::Taken)
            }
            _ if pod.is_deleting || pod.phase == "Failed" || pod.has_lost_sandbox() => {
                Self::Missing
            }
            Some(ContainerState::Running {}) => Self::Awaited,
            Some(ContainerState::Waiting { reason, .. })
                if ["", "PodInitializing", "ContainerCreating"].contains(&reason.as_str()) =>
            {
                Self::Awaited
            }
            Some(ContainerState::Waiting { .. }) | None => Self::Missing,
        }
    }
}

pub(super) fn room_for_first_pod(findings: &Findings) -> u64 {
    let least = if findings.is_size_known() { 0 } else { AMPLE_ROOM };
    findings.room_needed().max(least)
}

/// The annotation's value for a later job, or `None` if the findings add nothing to what is `stated`.
pub(super) fn size_to_pass_on(stated: Option<SizeHint>, findings: &[&Findings]) -> Option<String> {
    let size = findings.iter().map(|findings| findings.room_to_pass_on(AMPLE_ROOM)).max()?;
    let mebibytes = size.div_ceil(MIB);
    match stated {
        _ if findings.iter().any(|findings| findings.is_size_known()) => {
            Some(format!("{mebibytes}Mi"))
        }
        Some(SizeHint::LeastSize(least)) if size > least.max(MIB) => {
            Some(format!("{mebibytes}Mi+"))
        }
        _ => None,
    }
}

/// `earlier` is how much of it belongs to earlier revisions.
pub(super) fn written(before: Space, after: Space, earlier: u64) -> Disk {
    Disk::Written {
        room: before.room(),
        size: before.available.saturating_sub(after.available).saturating_sub(earlier),
        is_tight: after.percent_with(0) > TIGHT_PERCENT,
    }
}

/// Why a node with this disk must not pull, if that is known yet.
pub(super) fn refusal(space: Space, findings: &Findings) -> Option<String> {
    let (size, needed, full) = (findings.disk.size, findings.room_needed(), space.percent_with(0));
    let evicts = format!("a kubelet evicts Pods above {}%", Space::EVICTION_PERCENT);
    let cause = if space.room() > needed {
        return None;
    } else if space.room() > size {
        format!(
            "the disk is {full}% full with {} of room, and a node with {} came under disk pressure",
            ByteSize(space.room()),
            ByteSize(needed)
        )
    } else if space.percent_with(size) == full {
        format!("the disk is {full}% full already, and {evicts}")
    } else {
        format!(
            "the images ({}) would take the disk from {full}% to {}% full, and {evicts}",
            ByteSize(size),
            space.percent_with(size)
        )
    };
    Some(format!(
        "{cause}. Free some space, or annotate a new job with \
         {ALLOW_LOW_DISK_ANNOTATION}=true (in a set, allow: [LowDisk])"
    ))
}

pub(super) fn unmeasured_reason(cause: &str) -> String {
    format!("the disk is unmeasured, since the image of --runner-image did not run: {cause}")
}
