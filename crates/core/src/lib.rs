//! What nodeward's controllers share. This crate knows none of them.
//!
//! A [`Controller`] goes into a [`Registry`], which runs it with a [`Context`] for as long as its
//! CRDs are installed. The context holds the one [`Node`] cache of the process.
//!
//! ```no_run
//! use nodeward_core::{BoxError, Context, Controller, Metrics, Registry, Settings};
//!
//! struct NodeCounter;
//!
//! #[nodeward_core::async_trait]
//! impl Controller for NodeCounter {
//!     fn name(&self) -> &'static str {
//!         "node-counter"
//!     }
//!
//!     async fn run(&self, context: Context) -> Result<(), BoxError> {
//!         let nodes = context.nodes().await?;
//!         let mut changes = nodes.subscribe();
//!         loop {
//!             changes.next().await;
//!             println!("{} nodes", nodes.read().len());
//!         }
//!     }
//! }
//!
//! # async fn run() -> Result<(), BoxError> {
//! let metrics = Metrics::default();
//! let client = nodeward_core::connect(kube::Config::infer().await?, &metrics)?;
//! let mut registry = Registry::default();
//! registry.register(NodeCounter)?;
//! registry.run(Context::new(client, Settings::default(), metrics)).await;
//! # Ok(())
//! # }
//! ```

mod api;
mod backoff;
mod cache;
mod client;
pub mod clock;
mod context;
mod controller;
mod events;
mod labels;
mod lease;
mod meta;
mod metrics;
mod node;
pub mod patch;
mod rbac;
mod redact;
mod registry;
mod select;
mod selector;
mod supervise;
pub mod task;
mod term;
pub mod text;

pub use api::{ApiError, Endpoint, FIELD_MANAGER, Kind, Query};
pub use async_trait::async_trait;
pub use backoff::Backoff;
pub use cache::{Cache, Change, Changes, Objects, lock};
pub use client::connect;
pub use context::{Context, Settings};
pub use controller::{Apis, BoxError, Controller};
pub use events::{Events, Subject};
pub use labels::Labels;
pub use lease::{Election, Holder, Standby, Standbys};
pub use meta::{Key, Lenient, Meta, Owner};
pub use metrics::{Counters, Gauges, Metrics};
pub use node::{Fleet, Node, ReadyCondition, Taint};
pub use rbac::{Rule, Scope, base_rules, check_permissions};
pub use redact::{redact, redact_known};
pub use registry::{Registry, RegistryError};
pub use select::{Excluded, Fence, Selection, Targets};
pub use selector::{InvalidSelector, Selector};
pub use supervise::{ControllerState, Health};
pub use term::Term;
