//! How full a node's disk is, as the kubelet counts it.

use serde::{Deserialize, Serialize};

/// The file system that holds a node's images, in bytes. `nodeward-runner check --room` answers
/// with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Space {
    /// Its size.
    pub capacity: u64,
    /// What is free, without the blocks that are reserved for root.
    pub available: u64,
}

impl Space {
    /// By default a kubelet evicts Pods once more of the disk than this is in use
    /// (`imagefs.available<15%`).
    pub const EVICTION_PERCENT: u64 = 85;

    /// How much may be written before the kubelet evicts Pods.
    pub fn room(self) -> u64 {
        self.available.saturating_sub(self.capacity / 100 * (100 - Self::EVICTION_PERCENT))
    }

    /// How full the disk is with `more` bytes on it, to the nearest percent. It can be over 100.
    pub fn percent_with(self, more: u64) -> u64 {
        let used = self.capacity.saturating_sub(self.available).saturating_add(more);
        let percent = (self.capacity / 100).max(1);
        used.saturating_add(percent / 2) / percent
    }

    /// The termination message.
    pub fn encode(self) -> String {
        serde_json::json!(self).to_string()
    }

    /// Reads a termination message.
    pub fn decode(message: &str) -> Option<Self> {
        serde_json::from_str(message).ok()
    }
}
