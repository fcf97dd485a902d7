//! Runs a staged job over a fleet of nodes.
//!
//! A kind of job says three things: its [`Shape`] in the API, how to read its spec ([`JobKind`]),
//! and what one node needs next ([`Task`]). The [`Engine`] does the rest: node selection,
//! concurrency, timeouts, failure tolerance, [`Policy`] (waves, budgets, windows), status, clean-up
//! and carrying on after a restart. `examples/node_probe.rs` is a whole controller.
//!
//! Every decision is made by a pure planner, which [`preview`] runs without a cluster.
//!
//! ```
//! use nodeward_rollout::Policy;
//!
//! let policy = Policy::parse(&serde_json::json!({"waves": [1, "10%"], "soak": "15m"}))?;
//! assert_eq!(policy.wave_ends(200), [1, 20, 200]);
//! # Ok::<(), String>(())
//! ```

mod accepted;
mod capacity;
pub mod crd;
mod engine;
mod findings;
mod hold;
mod job;
mod kind;
mod logins;
mod plan;
mod pod;
mod pod_template;
mod policy;
mod spec;
mod status;
mod task;
pub mod uninstall;

pub use capacity::Capacity;
pub use engine::{Engine, Options};
pub use findings::Findings;
pub use hold::{ALLOW_OLD_ANNOTATION, Hold};
pub use job::{Job, PAUSED_ANNOTATION, POLICY_ANNOTATION};
pub use kind::{JobKind, Layout, Problem, Shape};
pub use logins::{Copies, Logins, RunnerLogin, UnusableLogins};
pub use plan::{ALLOW_LOW_DISK_ANNOTATION, IMAGES_SIZE_ANNOTATION, Preview, preview};
pub use pod::{Container, ContainerState, JOB_UID_LABEL, TASK_LABEL, TaskPod};
pub use pod_template::{NewPod, PodSettings};
pub use policy::{Drain, POLICY_KIND, Policies, Policy, Standing, parse_duration};
pub use spec::{CheckItem, Fields, MOST_NODES, Terms, Tolerance, parse_fields, tidy_list};
pub use task::{AtNode, Digest, Disk, DiskGuard, Impact, Limit, Observation, Progress, Step, Task};
