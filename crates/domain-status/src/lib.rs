//! Keeps the status of Kuscia's `Domain`s: their nodes and their deploy tokens.
//!
//! [`DomainStatus`] writes the result that Kuscia's own controller would, and only while that one
//! is not running. Either way it tells of nodes in Events and metrics. This is a whole program:
//!
//! ```no_run
#![doc = include_str!("../examples/embedded.rs")]
//! ```
//!
//! [`domains`] reads each Domain's nodes once, with no controller.

mod controller;
mod domain;
mod members;
mod node_state;
mod plan;
mod report;
mod standby;
mod strays;
mod summary;
mod token;

use nodeward_core::{Apis, BoxError, Context, Controller, Kind, Rule, Scope};

pub use domain::crds;
use domain::{DOMAIN, NAMESPACE};
pub use node_state::NodeState;
use standby::{LEASE_NAME, LEASE_NAMESPACE};
pub use summary::{DomainNode, DomainSummary, domains};

const NAME: &str = "domain-status";

/// The `domain-status` controller.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct DomainStatus {}

#[nodeward_core::async_trait]
impl Controller for DomainStatus {
    fn name(&self) -> &'static str {
        NAME
    }

    fn apis(&self) -> Apis {
        Apis::any_of([DOMAIN])
    }

    fn rules(&self) -> Vec<Rule> {
        vec![
            Rule::new(DOMAIN, &["list", "watch"]),
            Rule::new(DOMAIN, &["patch"]).subresource("status"),
            Rule::new(NAMESPACE, &["list", "watch"]),
            Rule::new(Kind::LEASE, &["list", "watch"])
                .within(Scope::Namespace(LEASE_NAMESPACE))
                .named(LEASE_NAME),
        ]
    }

    async fn run(&self, context: Context) -> Result<(), BoxError> {
        controller::run(context).await
    }
}
