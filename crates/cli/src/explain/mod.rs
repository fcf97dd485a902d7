//! What a [`Snapshot`](crate::live::Snapshot) means for a person. Nothing here has a client or a clock.

mod account;
mod attention;
mod flag;
mod next;
mod search;
mod standing;
mod timeline;
mod why;

pub(crate) use account::Account;
pub(crate) use attention::{Concern, Subject, concerns, is_own_pause};
pub(crate) use flag::Flag;
pub(crate) use next::Next;
pub(crate) use search::{Hit, Search};
pub(crate) use standing::Standing;
pub(crate) use timeline::{Part, Timeline, WaveLine, WindowLine};
pub(crate) use why::Why;
