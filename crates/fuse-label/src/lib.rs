//! Tells whether the FUSE daemons of Fluid's runtimes work and which Pods have lost their mounts,
//! and removes the node labels that deleted runtimes leave behind. It runs beside Fluid, and
//! installs, mounts and evicts nothing.
//!
//! ```no_run
//! use nodeward_core::{BoxError, Context, Metrics, Registry, Settings};
//! use nodeward_fuse_label::{CleanupMode, FuseLabel};
//!
//! # async fn run() -> Result<(), BoxError> {
//! let metrics = Metrics::default();
//! let client = nodeward_core::connect(kube::Config::infer().await?, &metrics)?;
//!
//! // Look once,
//! for fuses in nodeward_fuse_label::fuses(&client, None).await? {
//!     println!("{}: {} on {:?}", fuses.name, fuses.health, fuses.addresses);
//! }
//!
//! // or keep watch.
//! let mut registry = Registry::default();
//! registry.register(FuseLabel::default().cleanup(CleanupMode::Report))?;
//! registry.run(Context::new(client, Settings::default(), metrics)).await;
//! # Ok(())
//! # }
//! ```

mod caches;
mod health;
mod labels;
mod modes;
mod objects;
mod pods;
mod reconciler;
mod schedule;
mod summary;

use std::time::Duration;

use nodeward_core::{Apis, BoxError, Context, Controller, Kind, Rule};

pub use health::{Consumer, FuseHealth, FuseNode, FusePod, FuseState, Mount};
pub use labels::{CleanupError, clean_up_labels};
pub use modes::{CleanupMode, StatusMode, UnknownMode};
use objects::{DAEMON_SET, RUNTIME_KINDS, VOLUME};
pub use objects::{Termination, crds};
pub use summary::{FuseSummary, fuses, fuses_of};

const NAME: &str = "fuse-label";

/// The `fuse-label` controller.
#[derive(Clone, Debug)]
pub struct FuseLabel {
    status: StatusMode,
    cleanup: CleanupMode,
    orphan_grace: Duration,
}

impl Default for FuseLabel {
    fn default() -> Self {
        Self {
            status: StatusMode::default(),
            cleanup: CleanupMode::default(),
            orphan_grace: Duration::from_secs(300),
        }
    }
}

impl FuseLabel {
    /// How much of a runtime's status to write.
    #[must_use]
    pub fn status(self, status: StatusMode) -> Self {
        Self { status, ..self }
    }

    /// What to do with a label that nothing claims.
    #[must_use]
    pub fn cleanup(self, cleanup: CleanupMode) -> Self {
        Self { cleanup, ..self }
    }

    /// How long a label must go unclaimed, if its runtime was not seen deleted. Five minutes by default.
    #[must_use]
    pub fn orphan_grace(self, orphan_grace: Duration) -> Self {
        Self { orphan_grace, ..self }
    }
}

#[nodeward_core::async_trait]
impl Controller for FuseLabel {
    fn name(&self) -> &'static str {
        NAME
    }

    fn apis(&self) -> Apis {
        Apis::any_of(RUNTIME_KINDS.iter().map(|kind| kind.api))
    }

    /// The rules are the same in every mode. Those that this mode does not use are optional.
    fn rules(&self) -> Vec<Rule> {
        let needed_if = |needed: bool, rule: Rule| if needed { rule } else { rule.optional() };
        let mut rules = vec![
            Rule::new(DAEMON_SET, &["list", "watch"]),
            Rule::new(Kind::POD, &["list", "watch"]),
            Rule::new(VOLUME, &["list", "watch"]).optional(),
            needed_if(self.cleanup == CleanupMode::Remove, Rule::new(Kind::NODE, &["patch"])),
        ];
        for kind in &RUNTIME_KINDS {
            rules.extend([
                Rule::new(kind.api, &["list", "watch"]),
                Rule::new(kind.api, &["patch"]).subresource("status"),
                // Not within Fluid's namespace, which does not exist where this matters.
                needed_if(
                    self.status == StatusMode::Own,
                    Rule::new(Kind::LEASE, &["get"]).named(kind.lease),
                ),
            ]);
        }
        rules
    }

    async fn run(&self, context: Context) -> Result<(), BoxError> {
        reconciler::run(self, context).await
    }
}
