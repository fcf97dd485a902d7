//! Domains and their nodes, read once and without a token.

use std::collections::BTreeMap;

use jiff::Timestamp;
use kube::Client;
use kube::ResourceExt;
use kube::core::DeserializeGuard;
use nodeward_core::{ApiError, Endpoint, Kind, Lenient, Node, Query};

use crate::NodeState;
use crate::domain::{DOMAIN, Domain, MEMBER_LABEL, domain_of};
use crate::node_state::cause;

/// A Domain, and the Nodes that are labelled for it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DomainSummary {
    /// The Domain's name.
    pub name: String,
    /// Whether it stands for another party, whose nodes are in that party's cluster.
    pub partner: bool,
    /// Its nodes, by name.
    pub nodes: Vec<DomainNode>,
}

/// One node of a Domain.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DomainNode {
    /// The Node's name.
    pub name: String,
    /// Whether it takes work.
    pub state: NodeState,
    /// Why it takes none, or else its `Ready` condition's reason. It may be empty.
    pub reason: String,
    /// The version of its agent.
    pub version: String,
    /// When it last reported.
    pub last_heartbeat: Option<Timestamp>,
}

/// Every Domain, by name. It reads the Nodes themselves, so it needs no running controller.
/// Without the CRD, the error [is "not found"](ApiError::is_not_found).
pub async fn domains(client: &Client) -> Result<Vec<DomainSummary>, ApiError> {
    let domains: Vec<DeserializeGuard<Domain>> =
        Endpoint::new(client, DOMAIN).list(&Query::default()).await?;
    let labelled = Query::default().labels(MEMBER_LABEL);
    let mut members = BTreeMap::<_, Vec<_>>::new();
    let nodes = Endpoint::new(client, Kind::NODE).list::<Lenient<Node>>(&labelled).await?;
    for node in nodes.into_iter().filter_map(|node| node.0.ok()) {
        let (domain, state) = (domain_of(&node).map(str::to_owned), NodeState::of(&node));
        let reason = cause(&node);
        members.entry(domain.unwrap_or_default()).or_default().push(DomainNode {
            name: node.name,
            state,
            reason,
            version: node.kubelet_version,
            last_heartbeat: node.ready.and_then(|ready| ready.last_heartbeat_time),
        });
    }
    let summarize = |domain: DeserializeGuard<Domain>| DomainSummary {
        partner: domain.0.as_ref().is_ok_and(Domain::is_partner),
        nodes: members.remove(&domain.name_any()).unwrap_or_default(),
        name: domain.name_any(),
    };
    Ok(domains.into_iter().map(summarize).collect())
}
