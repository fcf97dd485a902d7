//! Whether a runtime's consumers have working mounts, and saying so.

mod facts;
mod judge;
mod monitor;
mod report;
mod status;
mod surroundings;
#[cfg(test)]
mod tests;
mod verdict;

pub use facts::{Consumer, FuseHealth, FuseNode, FusePod, FuseState, Mount};
pub(crate) use judge::{History, Inputs};
pub(crate) use monitor::Monitor;
pub(crate) use surroundings::Surroundings;
pub(crate) use verdict::Verdict;
