//! The Nodes of each Domain: an index of the Node cache that all controllers share.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use futures::{Stream, StreamExt, stream};
use nodeward_core::{Cache, Change, Node, lock};

use crate::domain::domain_of;

/// The Nodes that are labelled with one Domain's name, by their own.
pub(crate) type Members = BTreeMap<String, Arc<Node>>;

#[derive(Clone, Default)]
pub(crate) struct Membership(Arc<Mutex<BTreeMap<String, Members>>>);

impl Membership {
    /// The index, and the names of the Domains whose Nodes change. Polling these keeps the index up.
    pub(crate) fn follow(nodes: &Cache<Node>) -> (Self, impl Stream<Item = String> + use<>) {
        let (index, mut changes) = (Self::default(), nodes.subscribe());
        index.apply(changes.take());
        (
            index.clone(),
            changes.into_stream().flat_map(move |batch| stream::iter(index.apply(batch))),
        )
    }

    pub(crate) fn of(&self, domain: &str) -> Members {
        lock(&self.0).get(domain).cloned().unwrap_or_default()
    }

    /// The Nodes that are labelled for a Domain that does not exist.
    pub(crate) fn outside(&self, exists: impl Fn(&str) -> bool) -> Vec<Arc<Node>> {
        let index = lock(&self.0);
        let groups = index.iter().filter(|(domain, _)| !exists(domain));
        groups.flat_map(|(_, members)| members.values().cloned()).collect()
    }

    fn apply(&self, changes: Vec<Change<Node>>) -> BTreeSet<String> {
        let (mut index, mut domains) = (lock(&self.0), BTreeSet::new());
        for Change { key, old, new, .. } in changes {
            if let Some(domain) = old.as_deref().and_then(domain_of) {
                let members = index.entry(domain.to_owned()).or_default();
                members.remove(&key.name);
                if members.is_empty() {
                    index.remove(domain);
                }
                domains.insert(domain.to_owned());
            }
            if let Some(node) = &new
                && let Some(domain) = domain_of(node)
            {
                index.entry(domain.to_owned()).or_default().insert(key.name, node.clone());
                domains.insert(domain.to_owned());
            }
        }
        domains
    }
}
