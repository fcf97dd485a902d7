//! `HostRelease`, `NodeUpgradeJob` and `ConfigUpdateJob`: change each node's agent, runtime,
//! configuration or files, and keep the change only once it has proved itself.
//!
//! A job checks the payload on a node and then claims the Node. From there the claim alone drives
//! the node through drain, Apply and Settle, so an upgrade ends cleanly even if its job is deleted.
//! The work on the host is `nodeward-runner`'s.
//!
//! ```
//! use nodeward_upgrade::{Options, PayloadRules, UpgradeController};
//!
//! let mut rules = PayloadRules::default();
//! rules.require_digest = true;
//! let options = Options::default();
//! let controller = UpgradeController::new(options, "registry.example.com/nodeward:0.2.0");
//! let mut registry = nodeward_core::Registry::default();
//! registry.register(controller.payloads(rules))?;
//! # Ok::<(), nodeward_core::RegistryError>(())
//! ```

mod api_server;
mod applied;
mod claim;
mod confirm;
mod controller;
mod kind;
mod outcome;
mod payload;
mod pods;
mod preconditions;
mod profile;
mod rules;
mod settings;
mod skew;
mod spec;
mod task;
mod version;
mod workloads;

pub use claim::needs_attention;
pub use confirm::Confirmed;
pub use controller::UpgradeController;
pub use nodeward_rollout::{Capacity, Options, PodSettings};
pub use payload::PayloadRules;
pub use preconditions::{
    ALLOW_DOWNGRADE_ANNOTATION, ALLOW_UNDRAINED_ANNOTATION, ALLOW_UNPROVEN_CONFIG_ANNOTATION,
};
pub use profile::{CustomProfiles, PROFILE_ANNOTATION};
pub use rules::ChangeRules;
pub use skew::Skew;
pub use spec::{CONFIG_UPDATE, HOST_RELEASE, SHAPE, crds};
pub use task::Upgrade;
pub use version::Agent;
pub use workloads::Workload;

/// The annotations that an upgrade job may have, beside those of every job.
pub const ANNOTATIONS: [&str; 5] = [
    PROFILE_ANNOTATION,
    Confirmed::ANNOTATION,
    ALLOW_DOWNGRADE_ANNOTATION,
    ALLOW_UNDRAINED_ANNOTATION,
    ALLOW_UNPROVEN_CONFIG_ANNOTATION,
];
