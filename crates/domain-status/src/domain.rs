//! Kuscia's `Domain`, as far as its status goes.

use jiff::Timestamp;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{CustomResource, CustomResourceExt};
use nodeward_core::{Kind, Node};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de};

use crate::token::Token;

pub(crate) const DOMAIN: Kind =
    Kind { group: "kuscia.secretflow", versions: &["v1alpha1"], name: "Domain", plural: "domains" };
pub(crate) const NAMESPACE: Kind = Kind::core("Namespace", "namespaces");
pub(crate) const MEMBER_LABEL: &str = "kuscia.secretflow/namespace";

/// A party of Kuscia's network.
#[derive(Clone, CustomResource, Debug, Deserialize, JsonSchema, Serialize)]
#[kube(group = "kuscia.secretflow", version = "v1alpha1", kind = "Domain", status = "Status")]
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
pub(crate) struct Spec {
    /// Empty for a local Domain, or `partner` for another party's.
    role: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Status {
    /// The Nodes that are labelled for this Domain.
    pub(crate) node_statuses: Option<Vec<NodeStatus>>,
    /// The tokens with which a node joins.
    #[serde(deserialize_with = "tokens_without_quoting")]
    pub(crate) deploy_token_statuses: Option<Vec<Token>>,
}

/// serde's own error would quote what it cannot read, and ours ends up in an Event.
fn tokens_without_quoting<'de, D: Deserializer<'de>>(
    list: D,
) -> Result<Option<Vec<Token>>, D::Error> {
    serde_path_to_error::deserialize(list).map_err(|error| {
        let field = format!("status.deployTokenStatuses{}", error.path());
        de::Error::custom(format!("`{field}` does not have the expected form"))
    })
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct NodeStatus {
    pub(crate) name: String,
    pub(crate) status: String,
    pub(crate) version: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub(crate) last_heartbeat_time: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub(crate) last_transition_time: Option<Timestamp>,
}

impl Domain {
    pub(crate) fn is_partner(&self) -> bool {
        self.spec.role.as_deref() == Some("partner")
    }
}

impl From<&Node> for NodeStatus {
    fn from(node: &Node) -> Self {
        let ready = node.ready.as_ref();
        let status = match ready {
            None => "",
            Some(_) if node.is_ready() => "Ready",
            Some(_) => "NotReady",
        };
        Self {
            name: node.name.clone(),
            status: status.to_owned(),
            version: node.kubelet_version.clone(),
            last_heartbeat_time: ready.and_then(|ready| ready.last_heartbeat_time),
            last_transition_time: ready.and_then(|ready| ready.last_transition_time),
        }
    }
}

/// The name of the Domain that a Node says it belongs to.
pub(crate) fn domain_of(node: &Node) -> Option<&str> {
    node.labels.get(MEMBER_LABEL)
}

/// A minimal `Domain` CRD, for demonstrations and tests. A cluster with Kuscia has Kuscia's.
pub fn crds() -> Vec<CustomResourceDefinition> {
    vec![Domain::crd()]
}
