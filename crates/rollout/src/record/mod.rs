//! A rollout's record: a `NodeRollout`, and the slices that hold its nodes.

pub(crate) mod adopt;
mod entry;
mod name;
mod read;
mod slices;
mod status;
mod stored;
#[cfg(test)]
pub(crate) mod tests;
mod whole;

pub use entry::{node_state, transaction_id};
pub use name::record_name;
pub(crate) use name::{labels, slice_name};
pub(crate) use read::JobWithStatus;
pub use read::{ReadError, Records};
pub(crate) use slices::{SliceWrite, Slices, chosen};
pub(crate) use status::{phase, with_text};
pub use stored::{Stored, StoredSlice};
pub use whole::Record;
pub(crate) use whole::first_spec;
