//! Runtimes and their fuses, read once.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use jiff::Timestamp;
use kube::Client;
use nodeward_core::{ApiError, Endpoint, Fleet, Key, Kind, Lenient, Node, Objects, Query, text};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::health::{Consumer, FuseHealth, FuseNode, History, Inputs, Surroundings, Verdict};
use crate::labels::{Claims, key};
use crate::objects::{
    DAEMON_SET, DaemonSet, Fuse, Link, Pod, PodIndex, Runtime, RuntimeKind, VOLUME, Volume,
};

/// One runtime's fuses.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct FuseSummary {
    /// Such as `ThinRuntime`.
    pub kind: &'static str,
    /// The runtime's namespace.
    pub namespace: String,
    /// The runtime's name.
    pub name: String,
    /// The key of the node label that its fuses follow.
    pub label: String,
    /// How they are.
    pub health: FuseHealth,
    /// The counts, and every fuse and consumer that is failing.
    pub message: String,
    /// How many should run.
    pub desired: usize,
    /// How many are ready.
    pub ready: usize,
    /// The nodes that carry the label, by name, whether they are ready or not.
    pub nodes: Vec<String>,
    /// Those nodes' internal addresses, each once, in numeric order with IPv4 mapped into IPv6.
    pub addresses: Vec<IpAddr>,
    /// Each node that has the label, a fuse or a consumer, by name.
    pub fuses: Vec<FuseNode>,
    /// Whether the runtime is being deleted.
    pub terminating: bool,
    /// If so, the Pods that Fluid waits for, scheduled or not.
    pub blockers: Vec<Consumer>,
    /// What could not be read, and may hide a consumer: a forbidden list outside the runtime's
    /// namespace, or an object that does not decode.
    pub omissions: Vec<String>,
    /// The message as the condition would have it, with only the first few names.
    #[serde(skip)]
    pub brief_message: String,
}

impl FuseSummary {
    /// The consumers on all its nodes.
    pub fn consumers(&self) -> impl Iterator<Item = &Consumer> {
        self.fuses.iter().flat_map(|node| &node.consumers)
    }
}

/// The fuses of every runtime, in one namespace or in all, by namespace and name. It judges them
/// itself, so it needs no running controller. A reference dataset's runtime has none and is left
/// out; without Fluid's CRDs, the list is empty.
pub async fn fuses(client: &Client, namespace: Option<&str>) -> Result<Vec<FuseSummary>, ApiError> {
    summarize(client, namespace, &Query::default()).await
}

/// The fuses of one runtime, of whichever kind. See [`fuses`].
pub async fn fuses_of(
    client: &Client,
    namespace: &str,
    name: &str,
) -> Result<Option<FuseSummary>, ApiError> {
    if !text::is_object_name(name) {
        return Ok(None);
    }
    let named = Query::default().fields(format!("metadata.name={name}"));
    Ok(summarize(client, Some(namespace), &named).await?.into_iter().next())
}

async fn summarize(
    client: &Client,
    namespace: Option<&str>,
    query: &Query,
) -> Result<Vec<FuseSummary>, ApiError> {
    if namespace.is_some_and(|name| !text::is_object_name(name)) {
        return Ok(Vec::new());
    }
    let scoped =
        |endpoint: Endpoint| namespace.map(|name| endpoint.within(name)).unwrap_or(endpoint);
    let mut runtimes = Vec::new();
    for (kind, endpoint) in RuntimeKind::installed(client).await? {
        let listed = scoped(endpoint).list::<Runtime>(query).await?;
        runtimes.extend(listed.into_iter().map(|runtime| (kind, runtime)));
    }
    if runtimes.is_empty() {
        return Ok(Vec::new());
    }
    runtimes.sort_by(|(_, one), (_, other)| one.key.cmp(&other.key));

    let all = Query::default();
    // Reference datasets may be in any namespace.
    let mut omissions = Vec::new();
    let (daemon_sets, volumes) = (Endpoint::new(client, DAEMON_SET), Endpoint::new(client, VOLUME));
    let daemon_sets = match unless_forbidden(daemon_sets.list(&all).await, &mut omissions)? {
        Some(listed) => listed,
        None => scoped(daemon_sets).list::<DaemonSet>(&all).await?,
    };
    let volumes: Vec<Volume> =
        unless_forbidden(volumes.list(&all).await, &mut omissions)?.unwrap_or_default();
    let claims = Claims::by(&daemon_sets, &volumes);
    let daemon_sets: Objects<_> =
        daemon_sets.into_iter().map(|set| (set.key.clone(), set)).collect();
    let volumes: Objects<_> = volumes
        .into_iter()
        .map(|it| (Key { name: it.name.clone(), ..Key::default() }, it))
        .collect();
    let find = |(kind, runtime)| {
        Surroundings::find(kind, Arc::new(runtime), &daemon_sets, &volumes, &claims)
    };
    let mut runtimes: Vec<_> = runtimes.into_iter().map(find).collect();
    runtimes.retain(|surroundings| !matches!(surroundings.fuse, Fuse::Borrowed));

    let pods = list_pods(client, &runtimes, &mut omissions).await?;
    let nodes =
        list_decodable::<Node>(&Endpoint::new(client, Kind::NODE), &all, &mut omissions).await?;
    let fleet: Fleet = nodes.into_iter().collect();
    let mut carriers = BTreeMap::<_, Vec<_>>::new();
    for node in fleet.values() {
        key::on(node).for_each(|key| carriers.entry(key).or_default().push(node.name.clone()));
    }
    let describe = |surroundings: &Surroundings| {
        let labelled = carriers.get(surroundings.label_key.as_str()).map_or(&[][..], Vec::as_slice);
        FuseSummary {
            omissions: omissions.clone(),
            ..describe(surroundings, &pods, &fleet, labelled)
        }
    };
    Ok(runtimes.iter().map(describe).collect())
}

async fn list_pods(
    client: &Client,
    runtimes: &[Surroundings],
    omissions: &mut Vec<String>,
) -> Result<PodIndex, ApiError> {
    let links = runtimes.iter().flat_map(Surroundings::links);
    let mut index = PodIndex::default();
    for namespace in links.map(|link| link.namespace).collect::<BTreeSet<_>>() {
        let pods = Endpoint::new(client, Kind::POD).within(&namespace);
        let pods = list_decodable::<Arc<Pod>>(&pods, &Pod::query(), omissions).await;
        // Without the fuses themselves there is nothing to judge.
        let pods = if runtimes.iter().any(|it| it.runtime.key.namespace == namespace) {
            pods?
        } else {
            unless_forbidden(pods, omissions)?.unwrap_or_default()
        };
        for pod in &pods {
            index.replace(&namespace, None, Some(pod));
        }
    }
    Ok(index)
}

async fn list_decodable<T: DeserializeOwned>(
    endpoint: &Endpoint,
    query: &Query,
    omissions: &mut Vec<String>,
) -> Result<Vec<T>, ApiError> {
    let items = endpoint.list::<Lenient<T>>(query).await?.into_iter();
    let mut omit = |cause| omissions.push(format!("in a {}, {cause}", endpoint.kind().name));
    Ok(items.filter_map(|item| item.0.map_err(&mut omit).ok()).collect())
}

fn unless_forbidden<T>(
    answer: Result<T, ApiError>,
    omissions: &mut Vec<String>,
) -> Result<Option<T>, ApiError> {
    match answer {
        Err(error) if error.is_forbidden() => {
            omissions.push(error.message);
            Ok(None)
        }
        other => other.map(Some),
    }
}

fn describe(
    surroundings: &Surroundings,
    index: &PodIndex,
    fleet: &Fleet,
    labelled: &[String],
) -> FuseSummary {
    let Surroundings { runtime, kind, label_key, .. } = surroundings;
    let with_pods = |link: Link| (link.clone(), index.get(&link).cloned().collect());
    let pods: Vec<_> = surroundings.links().into_iter().map(with_pods).collect();
    // One look cannot wait for a Pod to be created.
    let history = &History { short_since: Some(Timestamp::UNIX_EPOCH), ..History::of(runtime) };
    let inputs = Inputs { surroundings, pods: &pods, fleet, labelled, history };
    let verdict = Verdict::reach(&inputs, Timestamp::now());
    let nodes = labelled.iter().filter_map(|name| fleet.get(name));
    FuseSummary {
        kind: kind.api.name,
        namespace: runtime.key.namespace.clone(),
        name: runtime.key.name.clone(),
        label: label_key.clone(),
        health: verdict.health,
        message: verdict.describe(usize::MAX),
        brief_message: verdict.message(),
        desired: verdict.desired,
        ready: verdict.ready,
        nodes: labelled.to_vec(),
        addresses: sorted_addresses(nodes.flat_map(|node| &node.internal_ips)),
        fuses: verdict.nodes,
        terminating: runtime.deleted.is_some(),
        blockers: verdict.blockers,
        omissions: Vec::new(),
    }
}

/// Text that is no address is left out.
fn sorted_addresses(texts: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<IpAddr> {
    let parsed = texts.into_iter().filter_map(|text| text.as_ref().parse::<IpAddr>().ok());
    let mut addresses: Vec<_> = parsed.map(|address| address.to_canonical()).collect();
    addresses.sort_by_key(|address| match *address {
        IpAddr::V4(v4) => v4.to_ipv6_mapped(),
        IpAddr::V6(v6) => v6,
    });
    addresses.dedup();
    addresses
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_sort_by_number_and_appear_once() {
        let sorted = sorted_addresses([
            "FD00:0::1",
            "10.0.0.10",
            "",
            "junk",
            "::ffff:10.0.0.2",
            "10.0.0.2",
            "::1",
        ]);
        assert_eq!(text::some_of(sorted, 9), "::1, 10.0.0.2, 10.0.0.10, fd00::1");
    }
}
