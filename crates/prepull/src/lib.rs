//! `ImageSet` and `ImagePrePullJob`: put images on nodes before they are needed.
//!
//! Each node gets one Pod for each batch of images, with one container for each image. The containers' command does not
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
mod hold;
mod secret;
mod spec;
mod task;

pub use controller::PrepullController;
pub use hold::HOLD_ANNOTATION;
pub use nodeward_rollout::{Capacity, Options, PodSettings, Socket};
pub use spec::{IMAGE_SET, PULL_POLICY_ANNOTATION, SHAPE, check_image, crds};
pub use task::{Prepull, inherited_annotations};

/// The annotations that a pre-pull job may have, beside those of every job.
pub const ANNOTATIONS: [&str; 2] = [HOLD_ANNOTATION, PULL_POLICY_ANNOTATION];
