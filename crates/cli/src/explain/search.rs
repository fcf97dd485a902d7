//! Finds nodes by name, site, version or cause.

use nodeward_core::Node;
use nodeward_core::task::NodeStatus;
use nodeward_upgrade::Agent;
use serde::Deserialize;

use super::{Flag, Standing};
use crate::job::{cause, reason_of};
use crate::live::{Rollout, Snapshot};

/// Each part that is given must match.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Search {
    /// Part of a node's name, its site, its version, or its state or reason in a rollout.
    pub(crate) q: String,
    pub(crate) site: Option<String>,
    pub(crate) version: Option<String>,
    /// Such as `release/tills`.
    pub(crate) rollout: Option<String>,
    pub(crate) flag: Option<Flag>,
}

pub(crate) struct Hit<'a> {
    pub(crate) node: &'a Node,
    /// The part that matches, or else the one in an open rollout that needs a look most.
    pub(crate) part: Option<(&'a Rollout, &'a NodeStatus)>,
}

impl Search {
    pub(crate) fn hits<'a>(&self, snapshot: &'a Snapshot) -> Vec<Hit<'a>> {
        let words = self.q.trim().to_lowercase();
        let has_words = |text: &str| text.to_lowercase().contains(&words);
        let rollouts =
            snapshot.rollouts.iter().rev().filter(|it| {
                self.rollout.as_ref().is_none_or(|name| *name == it.found.short_name())
            });
        let rollouts: Vec<_> = rollouts.collect();
        let hit = |node: &'a Node| {
            let (site, version) = (snapshot.sites.name_of(node), Agent::of(node).version);
            if self.site.is_some() && self.site != site
                || self.version.as_ref().is_some_and(|wanted| wanted != version)
                || self.flag.is_some_and(|flag| !flag.is_on(node, snapshot))
            {
                return None;
            }
            let parts =
                rollouts.iter().filter_map(|it| Some((*it, it.record.nodes.node(&node.name)?)));
            let rank = |(_, status): &(_, &NodeStatus)| Standing::of(status, Some(node));
            if [&node.name, site.as_deref().unwrap_or_default(), version].into_iter().any(has_words)
            {
                let current = parts.filter(|(it, _)| it.found.is_open() || self.rollout.is_some());
                let part = current.min_by_key(rank);
                return (part.is_some() || self.rollout.is_none()).then_some(Hit { node, part });
            }
            let matching = parts.filter(|part| {
                let reason = reason_of(part.1);
                rank(part).word() == words
                    || !reason.is_empty()
                        && (has_words(&reason) || has_words(&cause(&node.name, &reason)))
            });
            matching.min_by_key(rank).map(|part| Hit { node, part: Some(part) })
        };
        snapshot.fleet.values().filter_map(|node| hit(node)).collect()
    }
}
