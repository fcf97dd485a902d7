//! Events and metrics: what a Domain's status has no field for.

use std::collections::BTreeMap;

use kube::core::error_boundary::InvalidObject;
use nodeward_core::{ApiError, Context, Events, Gauges, Key, Node, Subject, text};

use crate::domain::DOMAIN;
use crate::members::Members;
use crate::node_state::{NodeState, cause};

const NODES_IN_A_NOTE: usize = 5;
const MESSAGE_LIMIT: usize = 80;

/// What has been said about one Domain. Its series go when this is dropped.
pub(crate) struct Report {
    name: String,
    pub(crate) uid: String,
    subject: Subject,
    events: Events,
    gauges: Gauges,
    /// The nodes that take no work, with their state and its cause.
    unusable: BTreeMap<String, (NodeState, String)>,
    /// `None` until it has had a node. Some Domains never have one, such as a master's own.
    is_usable: Option<bool>,
    obstacle: Option<&'static str>,
}

impl Report {
    pub(crate) fn new(context: &Context, name: &str, uid: String) -> Self {
        let key = Key { namespace: String::new(), name: name.to_owned() };
        let help = "Nodes of a Kuscia Domain, by state";
        Self {
            name: name.to_owned(),
            subject: Subject::new(&context.endpoint(DOMAIN), key, &uid),
            uid,
            events: context.events().clone(),
            gauges: context.metrics().gauges("nodeward_domain_nodes", help),
            unusable: BTreeMap::new(),
            is_usable: None,
            obstacle: None,
        }
    }

    /// Counts the nodes, and tells what has changed.
    pub(crate) fn update(
        &mut self,
        members: &Members,
        has_namespace: bool,
        unreadable: Option<&InvalidObject>,
    ) {
        let mut nodes: Vec<_> =
            members.values().map(|node| (&**node, NodeState::of(node))).collect();
        for state in NodeState::ALL {
            let count = nodes.iter().filter(|(_, its)| *its == state).count();
            self.gauges.set(&[("domain", &self.name), ("state", state.label())], count);
        }
        // A Node that has only just registered has no condition, and nothing to tell.
        nodes.retain(|(node, _)| node.ready.is_some());
        self.tell_of_nodes(&nodes);
        self.tell_of_domain(&nodes);
        self.tell_of_obstacle(match unreadable {
            Some(cause) => {
                Some(("StatusUnreadable", format!("the status is left as it is: {cause}")))
            }
            None => (!has_namespace && !members.is_empty()).then(|| {
                let note =
                    format!("the status lists no nodes until the namespace {} exists", self.name);
                ("NamespaceNotFound", note)
            }),
        });
    }

    pub(crate) fn write_failed(&self, error: &ApiError) {
        if error.is_refusal() {
            self.events.warning(&self.subject, "StatusRefused", &error.to_string());
        }
    }

    fn tell_of_nodes(&mut self, nodes: &[(&Node, NodeState)]) {
        let before = std::mem::take(&mut self.unusable);
        for &(node, state) in nodes {
            let now = (state != NodeState::Ready).then(|| (state, cause(node)));
            if before.get(&node.name) != now.as_ref() {
                // With a limit for each node, one that flaps cannot silence another.
                let (subject, what) =
                    (self.subject.topic(format!("node {}", node.name)), describe(node));
                match state {
                    NodeState::Ready => {
                        self.events.normal(&subject, "NodeReady", &format!("ready again: {what}"));
                    }
                    NodeState::Unschedulable => {
                        let note = format!("ready, but takes no work: {what}");
                        self.events.warning(&subject, "NodeUnschedulable", &note);
                    }
                    NodeState::NotReady | NodeState::Unknown => {
                        self.events.warning(
                            &subject,
                            "NodeNotReady",
                            &format!("not ready: {what}"),
                        );
                    }
                }
            }
            self.unusable.extend(now.map(|now| (node.name.clone(), now)));
        }
    }

    fn tell_of_domain(&mut self, nodes: &[(&Node, NodeState)]) {
        let is_usable = self.unusable.len() < nodes.len();
        let subject = self.subject.topic("usable");
        let causes = nodes.iter().map(|(node, _)| describe(node));
        match (self.is_usable, is_usable) {
            (None, false) if nodes.is_empty() => return,
            (None | Some(true), false) => {
                let note = match text::some_of(causes, NODES_IN_A_NOTE).as_str() {
                    "" => "its last node has been deleted, or has left it".to_owned(),
                    causes => format!("no node takes work: {causes}"),
                };
                self.events.warning(&subject, "NoUsableNode", &note);
            }
            (Some(false), true) => {
                self.events.normal(&subject, "DomainUsable", "a node takes work again");
            }
            (None | Some(true), true) | (Some(false), false) => {}
        }
        self.is_usable = Some(is_usable);
    }

    /// Warns of what keeps the status from showing the nodes, once for as long as it lasts.
    fn tell_of_obstacle(&mut self, obstacle: Option<(&'static str, String)>) {
        let before =
            std::mem::replace(&mut self.obstacle, obstacle.as_ref().map(|(reason, _)| *reason));
        if let Some((reason, note)) = obstacle.filter(|_| before != self.obstacle) {
            self.events.warning(&self.subject, reason, &note);
        }
    }
}

/// Such as `edge-1 since 2030-01-01T12:00:00Z (KubeletNotReady: runtime is down)`.
fn describe(node: &Node) -> String {
    if NodeState::of(node) == NodeState::Unschedulable {
        return format!("{} ({})", node.name, cause(node));
    }
    let ready = node.ready.clone().unwrap_or_default();
    let since = ready.last_transition_time.map(|time| format!(" since {time}")).unwrap_or_default();
    let mut why = vec![ready.reason, text::clip(&ready.message, MESSAGE_LIMIT)];
    why.retain(|part| !part.is_empty());
    let why = if why.is_empty() { format!("Ready={}", ready.status) } else { why.join(": ") };
    format!("{}{since} ({why})", node.name)
}
