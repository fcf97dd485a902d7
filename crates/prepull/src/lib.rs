//! `ImageSet` and `ImagePrePullJob`: put images on nodes before they are needed.
//!
//! Each node gets one Pod with one container for each image. The containers' command does not
//! exist, so the kubelet pulls, and nothing from an image ever runs. Before and after them, the
//! runner measures the disk.
//!
//! ```
//! use nodeward_prepull::{Options, PrepullController};
//!
//! let controller = PrepullController::new(Options::default(), "example.org/nodeward:1")
//!     .secret_namespaces(["registry-credentials"]);
//! let mut registry = nodeward_core::Registry::default();
//! registry.register(controller)?;
//! # Ok::<(), nodeward_core::RegistryError>(())
//! ```

mod controller;
mod secret;
mod spec;
mod task;

pub use controller::PrepullController;
pub use nodeward_rollout::{Capacity, Options, PodSettings};
pub use spec::{IMAGE_SET, PULL_POLICY_ANNOTATION, SHAPE, check_image, crds};
pub use task::{Prepull, inherited_annotations};

/// The annotations that a pre-pull job may have, beside those of every job.
pub const ANNOTATIONS: [&str; 1] = [PULL_POLICY_ANNOTATION];
