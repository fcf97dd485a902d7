//! A job's status on the wire: KubeEdge's v1alpha1 and v1alpha2 shapes.
//!
//! A write through v1alpha1 erases all that only v1alpha2 has. So the older fields say everything: a
//! node's `state` and `event` tell its outcome, where `event: Init` means that it was never worked
//! on, and a running job with `action: Failure` has halted.

mod decode;
mod encode;
#[cfg(test)]
mod tests;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub(crate) use decode::{Summary, decode, summarize};
pub(crate) use encode::{Encoded, Room, encode};

const NOT_STARTED: &str = "Init";
const TIMED_OUT: &str = "TimeOut";

/// Defines a wire struct whose fields are all optional and are left out when empty.
macro_rules! wire {
    ($(#[$about:meta])* $visibility:vis struct $name:ident { $($(#[$doc:meta])* $field:ident: $kind:ty,)* }) => {
        $(#[$about])*
        #[derive(Default, PartialEq, Serialize, Deserialize, JsonSchema)]
        #[serde(rename_all = "camelCase")]
        $visibility struct $name {
            $($(#[$doc])* #[serde(default, skip_serializing_if = "is_default")] $field: $kind,)*
        }
    };
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

wire! {
    pub(crate) struct Stored {
        /// `Init`, `InProgress`, `Completed` or `Failure`.
        phase: String,
        /// The stage under way, `Successful` or `Failed`.
        state: String,
        /// The last stage that every node is past.
        event: String,
        /// `Success`, or `Failure` once the job has halted.
        action: String,
        /// Progress, what the job waits for, or why it ended so.
        reason: String,
        /// When the job last changed state, or a node last ended.
        time: String,
        /// The nodes, in the order that they start.
        node_status: Vec<NodeEntry>,
        /// The same nodes, in the shape of v1alpha1.
        status: Vec<OlderEntry>,
    }
}

wire! {
    struct NodeEntry {
        node_name: String,
        /// `Pending`, `InProgress`, `Successful`, `Failure` or `Unknown`.
        phase: String,
        state: String,
        event: String,
        action: String,
        reason: String,
        time: String,
        action_flow: Vec<ActionEntry>,
        image_status: Vec<ImageEntry>,
        historic_version: String,
        current_version: String,
    }
}

wire! {
    struct ActionEntry {
        action: String,
        status: String,
        reason: String,
        time: String,
    }
}

wire! {
    struct ImageEntry {
        image: String,
        status: String,
        reason: String,
    }
}

wire! {
    struct OlderEntry {
        node_status: OlderNode,
        image_status: Vec<OlderImage>,
    }
}

wire! {
    struct OlderNode {
        node_name: String,
        state: String,
        event: String,
        action: String,
        reason: String,
        time: String,
    }
}

wire! {
    struct OlderImage {
        image: String,
        state: String,
        reason: String,
    }
}
