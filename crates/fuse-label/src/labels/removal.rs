//! Takes labels off nodes.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::{StreamExt, stream};
use kube::Client;
use nodeward_core::{ApiError, Endpoint, Key, Kind, Node, Query, patch, text};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::claims::Claims;
use super::key;
use crate::NAME;

const NODES_AT_ONCE: usize = 32;
/// Any write to a Node, such as its heartbeat, can fail one attempt.
const ATTEMPTS: usize = 5;

/// Why [`clean_up_labels`] left a label on some node.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CleanupError {
    /// Something still needs the label. No node was changed.
    #[error("the label {key} is still claimed by {claimant}")]
    #[non_exhaustive]
    Claimed {
        /// The label's key.
        key: String,
        /// Such as `DaemonSet default/data-fuse`.
        claimant: String,
    },
    /// A list failed, and no node was changed; or a patch failed, and the other nodes were.
    #[error(transparent)]
    Api(#[from] ApiError),
}

/// Removes a deleted runtime's label from every node, unless a runtime, a DaemonSet or a volume
/// still claims it. Returns how many labels it removed.
///
/// Where namespace and name have more than 50 characters together, Fluid makes the key from the
/// UID of the runtime's Dataset, so pass that if you know it.
pub async fn clean_up_labels(
    client: &Client,
    namespace: &str,
    name: &str,
    dataset_uid: Option<&str>,
) -> Result<usize, CleanupError> {
    let runtime = Key { namespace: namespace.to_owned(), name: name.to_owned() };
    let mut keys = key::both_forms(&runtime, dataset_uid);
    // No node can carry an invalid key, and it must not reach a selector.
    keys.retain(|key| text::is_label_key(key));
    let (mut removed, mut attempts_left) = (0, ATTEMPTS);
    loop {
        attempts_left -= 1;
        match remove_unclaimed(client, &keys, |count| removed += count).await {
            Err(CleanupError::Api(error)) if error.is_conflict() && attempts_left > 0 => {}
            outcome => return outcome.map(|()| removed),
        }
    }
}

async fn remove_unclaimed(
    client: &Client,
    keys: &[String],
    on_removed: impl FnMut(usize),
) -> Result<(), CleanupError> {
    let endpoint = Endpoint::new(client, Kind::NODE);
    let mut nodes = BTreeMap::new();
    for key in keys {
        let query = Query::default().labels(format!("{key}=true")).metadata_only();
        let carriers = endpoint.list::<Node>(&query).await?;
        nodes.extend(carriers.into_iter().map(|node| (node.name.clone(), Arc::new(node))));
    }
    let claims = Claims::read(client).await?;
    for key in keys {
        if let Some(claimant) = claims.of(key).first() {
            return Err(CleanupError::Claimed { key: key.clone(), claimant: claimant.to_string() });
        }
    }
    let nodes = nodes.into_values().collect();
    Ok(remove(&endpoint, nodes, |key| keys.iter().any(|own| own == key), on_removed).await?)
}

/// Removes the keys that `is_doomed` names when a node's turn comes. The nodes must have been read
/// before the claims: one that has changed since then may have a new mount, and is left as it is.
/// A failure stops no other node; the first is returned at the end.
pub(super) async fn remove(
    endpoint: &Endpoint,
    nodes: Vec<Arc<Node>>,
    is_doomed: impl Fn(&str) -> bool,
    mut on_removed: impl FnMut(usize),
) -> Result<(), ApiError> {
    let patches = stream::iter(0..nodes.len()).map(|index| {
        let keys = key::on(&nodes[index]).filter(|key| is_doomed(key)).map(str::to_owned).collect();
        unlabel(endpoint, &nodes[index], keys)
    });
    let mut answers = patches.buffer_unordered(NODES_AT_ONCE);
    let mut outcome = Ok(());
    while let Some(answer) = answers.next().await {
        match answer {
            Ok(count) => on_removed(count),
            Err(error) => outcome = outcome.and(Err(error)),
        }
    }
    outcome
}

async fn unlabel(endpoint: &Endpoint, node: &Node, keys: Vec<String>) -> Result<usize, ApiError> {
    if keys.is_empty() {
        return Ok(0);
    }
    let labels: Value = keys.iter().map(|key| (key, "true")).collect();
    let [old, new] = [labels, json!({})].map(|labels| json!({"metadata": {"labels": labels}}));
    let patch = patch::conditional(&node.resource_version, &old, &new);
    match endpoint.patch::<IgnoredAny>(&node.name, &patch).await {
        Ok(_) => {
            for label in &keys {
                tracing::info!(
                    controller = NAME,
                    node = node.name,
                    label,
                    "removed a fuse label that nothing claims"
                );
            }
            Ok(keys.len())
        }
        Err(error) if error.is_not_found() => Ok(0),
        Err(error) => Err(error),
    }
}
