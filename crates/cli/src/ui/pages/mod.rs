//! One module for each screen.

mod confirm;
mod layout;
mod map;
mod node;
mod overview;
mod rollout;
mod rollouts;
mod search;
mod timeline;
mod upstream;

pub(super) use confirm::{Confirmation, confirm, refusal};
pub(super) use layout::unknown;
pub(super) use node::node;
pub(super) use overview::overview;
pub(super) use rollout::rollout;
pub(super) use rollouts::rollouts;
pub(super) use search::search;
pub(super) use upstream::{domains, fuses, runtime};

/// Which page of a long list, counted from 1.
#[derive(serde::Deserialize)]
pub(super) struct Paging {
    page: Option<usize>,
}
