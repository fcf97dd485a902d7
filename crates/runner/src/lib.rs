//! What the upgrade controller and `nodeward-runner`, the program on the node, say to each other.
//!
//! A task Pod carries a [`Request`] as its last argument, and the runner answers with a [`Report`]
//! in the container's termination message. The runner has no other way to reach the cluster, and
//! holds no credential. Depend on this crate with `default-features = false` to leave the program
//! out.
//!
//! ```
//! use nodeward_runner::{Action, Report, Request, Verdict};
//!
//! let request = Request::new("0b1c", Action::Settle(Verdict::Commit));
//! assert_eq!(Request::decode(&request.encode())?, request);
//! assert_eq!(Report::decode(r#"{"result":"committed"}"#), Some(Report::Committed));
//! # Ok::<(), serde_json::Error>(())
//! ```

mod profile;
mod report;
mod request;
mod space;

pub use profile::{Backup, Health, Hooks, HttpGet, InvalidProfile, PayloadFile, Profile, Trial};
pub use report::{Failure, Report, Step};
pub use request::{Action, Check, Request, Resource, Verdict};
pub use space::Space;
