//! The Nodes that are labelled for a Domain that does not exist.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use nodeward_core::{Context, Gauges, Kind, Node, Subject};
use tokio::time::Instant;

use crate::domain::{MEMBER_LABEL, domain_of};

/// A Node and its Domain are often created together, in either order.
const GRACE: Duration = Duration::from_secs(5);

pub(crate) struct Strays {
    context: Context,
    /// By the Node's UID and the Domain's name: when to warn, or `None` once that is done.
    warn_at: HashMap<(String, String), Option<Instant>>,
    gauge: Gauges,
}

impl Strays {
    pub(crate) fn new(context: &Context) -> Self {
        let help = "Nodes labelled for a Kuscia Domain that does not exist";
        let gauge = context.metrics().gauges("nodeward_domain_stray_nodes", help);
        Self { context: context.clone(), warn_at: HashMap::new(), gauge }
    }

    /// Takes all the present strays, and warns once on each that has outlasted the grace.
    pub(crate) fn update(&mut self, strays: &[Arc<Node>]) {
        let (mut before, now) = (std::mem::take(&mut self.warn_at), Instant::now());
        for node in strays {
            let key = (node.uid.clone(), domain_of(node).unwrap_or_default().to_owned());
            let mut warn_at = before.remove(&key).unwrap_or(Some(now + GRACE));
            if warn_at.take_if(|at| *at <= now).is_some() {
                let note = format!(
                    "the label {MEMBER_LABEL} names the Domain {:?}, which does not exist: create it, or correct the label",
                    key.1
                );
                let subject =
                    Subject::new(&self.context.endpoint(Kind::NODE), node.key(), &node.uid);
                self.context.events().warning(&subject, "DomainNotFound", &note);
            }
            self.warn_at.insert(key, warn_at);
        }
        self.gauge.set(&[], self.warn_at.values().filter(|at| at.is_none()).count());
    }
}
