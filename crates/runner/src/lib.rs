//! A change to one host, and what the controller and `nodeward-runner` say to each other about it.
//!
//! A task Pod carries a [`Request`] as its last argument, and the runner answers with a [`Report`]
//! in the container's termination message. The runner has no other way to reach the cluster, and
//! holds no credential. With `default-features = false` this crate holds only those types.
//!
//! ```
//! use nodeward_runner::{Action, Report, Request, Verdict};
//!
//! let request = Request::new("0b1c", Action::Settle(Verdict::Commit));
//! assert_eq!(Request::decode(&request.encode())?, request);
//! assert_eq!(Report::decode(r#"{"result":"committed"}"#), Some(Report::Committed));
//! # Ok::<(), serde_json::Error>(())
//! ```
//!
//! The feature `transaction` adds the upgrade itself, which reaches its machine only through the
//! trait `Host`. The program implements that for Linux, and the feature `simulation` in memory.

#[cfg(feature = "transaction")]
pub mod host;
mod images;
mod key;
mod profile;
mod report;
mod request;
mod settings;
#[cfg(any(feature = "simulation", all(test, feature = "transaction")))]
pub mod simulation;
mod space;
#[cfg(feature = "transaction")]
pub mod transaction;
mod version;

pub use images::{Holding, Shortage, Socket, Transfer};
pub use key::{Key, Segment};
pub use profile::{
    Backup, ConfigFile, Health, Hooks, HttpGet, InvalidProfile, Limits, MovedBy, PayloadFile,
    Profile, Rehearsal, Restore, Trial, VersionFrom, is_file_path, is_service_name,
};
pub use report::{Checked, Failure, Interruption, RECOVERY_COMMAND, Report, Step, VETO_FILE};
pub use request::{Action, Check, Request, Resource, Verdict};
pub use settings::{HostFile, Reboot, Setting, Settings, Wanted};
pub use space::Space;
pub use version::Version;
