//! Which nodes a job is for.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use nodeward_api::{Cause, Reason};

use crate::{Fleet, InvalidSelector, Node, Selector};

/// The nodes that jobs may touch at all. The default admits KubeEdge's edge nodes.
#[derive(Clone, Debug)]
pub struct Fence(Selector);

impl Fence {
    /// Whether the node is inside.
    pub fn admits(&self, node: &Node) -> bool {
        self.0.selects(node)
    }
}

impl Default for Fence {
    fn default() -> Self {
        "node-role.kubernetes.io/edge".parse().expect("a label key is a selector")
    }
}

/// A label selector; an empty one admits every node.
impl FromStr for Fence {
    type Err = InvalidSelector;

    fn from_str(text: &str) -> Result<Self, InvalidSelector> {
        text.parse().map(Self)
    }
}

impl fmt::Display for Fence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// How a job names its nodes.
#[derive(Clone, Debug)]
pub enum Targets {
    /// These, in this order, without repeats.
    Named(Vec<String>),
    /// Those inside the fence that match.
    Matching(Selector),
}

/// Targets, resolved against a fleet.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Selection {
    /// The nodes to work on, Ready or not.
    pub nodes: Vec<Arc<Node>>,
    /// Targets that cannot be worked on. Each counts as failed.
    pub refused: Vec<Excluded>,
    /// Nodes that match the selector but lie outside the fence. They are no targets.
    pub fenced_out: Vec<String>,
}

/// A target that cannot be worked on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Excluded {
    /// The node's name.
    pub name: String,
    /// Why.
    pub reason: Reason,
}

impl Targets {
    /// Resolves the targets.
    pub fn select(&self, fleet: &Fleet, fence: &Fence) -> Selection {
        let mut selection = Selection::default();
        match self {
            Self::Named(names) => {
                for name in names {
                    let cause = match fleet.get(name) {
                        Some(node) if fence.admits(node) => {
                            selection.nodes.push(node.clone());
                            continue;
                        }
                        Some(_) => Cause::Ineligible { selector: fence.to_string() },
                        None => Cause::NotFound,
                    };
                    selection.refused.push(Excluded { name: name.clone(), reason: cause.into() });
                }
            }
            Self::Matching(selector) => {
                for node in fleet.values().filter(|node| selector.selects(node)) {
                    if fence.admits(node) {
                        selection.nodes.push(node.clone());
                    } else {
                        selection.fenced_out.push(node.name.clone());
                    }
                }
            }
        }
        selection
    }
}
