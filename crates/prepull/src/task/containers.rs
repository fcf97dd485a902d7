//! The names of a pull Pod's containers.

pub(super) const CHECK_CONTAINER: &str = "check";
/// A kubelet pulls for a Pod's containers in turn, so this last one sees what all the images took.
pub(super) const MEASURE_CONTAINER: &str = "measure";

pub(super) fn container_name(index: usize) -> String {
    format!("image-{index}")
}

/// The start of the command of a container that only pulls.
pub(super) const NEVER_RUNS: &str = "/nodeward-never-runs";
