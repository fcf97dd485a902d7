//! The node labels that fuses follow. Removing one that is in use breaks every mount on its node.

mod claims;
mod held;
pub(crate) mod key;
mod ledger;
mod removal;
mod sweep;
#[cfg(test)]
mod tests;
mod warning;

pub(crate) use claims::{Claimant, Claims};
pub(crate) use ledger::Ledger;
pub use removal::{CleanupError, clean_up_labels};
pub(crate) use sweep::Sweeper;
