//! Runs a staged job over a fleet of nodes.
//!
//! A kind of job says three things: its [`Shape`] in the API, how to read its spec ([`JobKind`]),
//! and what one node needs next ([`Task`]). The [`Engine`] does the rest: node selection,
//! concurrency, timeouts, failure tolerance, [`Policy`] (waves, gates, budgets, windows), status, clean-up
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
mod annotations;
mod capacity;
pub mod crd;
mod desired;
mod download;
mod engine;
mod gates;
mod hold;
mod job;
mod kind;
mod logins;
mod mark;
pub mod node_metrics;
mod plan;
mod pod;
mod pod_template;
mod policy;
pub mod pull_error;
mod record;
pub mod render;
mod shape;
mod spec;
mod status;
mod subjects;
mod task;
pub mod uninstall;

pub use accepted::digest;
pub use annotations::{
    ALLOW_LOW_DISK_ANNOTATION, ALLOW_OLD_ANNOTATION, IMAGES_SIZE_ANNOTATION, PAUSED_ANNOTATION,
    POLICY_ANNOTATION, REQUESTED_BY_ANNOTATION, RETRY_ANNOTATION, VETO_ANNOTATION,
    misspelt_annotation, veto, veto_entry,
};
pub use capacity::Capacity;
pub use desired::{Desired, DesiredObject, DesiredShape, OfRevision};
pub use download::{Download, SocketAnswer, SocketPods};
pub use engine::{Backing, Backings, Engine, History, Options};
pub use gates::GateEndpoints;
pub use hold::first_hold;
pub use job::Job;
pub use kind::{JobKind, Problem};
pub use logins::{Copies, Logins, RunnerLogin, UnusableLogins};
pub use nodeward_runner::Socket;
pub use plan::{
    Action, Bottleneck, Forecast, LateResult, Preview, Situation, WaveForecast, pauses_of_all,
    preview,
};
pub use pod::{Container, ContainerState, TaskPod};
pub use pod_template::{NewPod, PodSettings, as_root, no_resources};
pub use policy::{Drain, Policies, Policy, Standing, parse_duration};
pub use record::{
    ReadError, Record, Records, Stored, StoredSlice, node_state, record_name, transaction_id,
};
pub use shape::{
    ACTION_KIND, HOST_RELEASE_KIND, IMAGE_SET_KIND, Layout, POLICY_KIND, ROLLOUT_KIND, SLICE_KIND,
    Shape,
};
pub use spec::{CheckItem, Fields, Terms, Tolerance, parse_fields, tidy_list, verify_interval};
pub use subjects::Subjects;
pub use task::{
    AtNode, Digest, Disk, Impact, Interruption, Limit, Observation, Progress, Refusal, SizeHint,
    Step, Task,
};
