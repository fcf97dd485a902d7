//! One node's Pods, counted by workload.

use std::collections::BTreeMap;

use nodeward_api::{TASK_LABEL, Workload};
use nodeward_core::{Context, Kind, Meta, Query, text};
use serde::Deserialize;

use crate::plan::Listing;

/// More than a kubelet runs by default, and few enough for a slice.
const MOST_WORKLOADS: usize = 256;

/// A workload on one node, as it is now.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct WorkloadState {
    pub(crate) counts: Workload,
    /// One of its Pods that should be Ready and is not, with the cause.
    pub(crate) trouble: Option<String>,
    /// Likewise for one that has failed.
    pub(crate) failure: Option<String>,
}

#[derive(Deserialize)]
struct Pod {
    metadata: Meta,
    #[serde(default)]
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: String,
    reason: String,
    conditions: Vec<Condition>,
    container_statuses: Vec<Container>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: String,
    status: String,
    reason: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    restart_count: u32,
    /// Under `waiting`, `running` or `terminated`.
    state: BTreeMap<String, State>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct State {
    reason: String,
}

pub(crate) async fn list_workloads(context: &Context, node: &str) -> Listing {
    // The name is a Node's, and so cannot hold the selector's syntax.
    let query = Query::default().fields(format!("spec.nodeName={node}"));
    let query = query.labels(format!("!{TASK_LABEL}")).from_cache();
    let pods = context.endpoint(Kind::POD).list(&query).await;
    pods.map(by_workload).map_err(|error| format!("the workloads gate {error}"))
}

fn by_workload(pods: Vec<Pod>) -> Vec<WorkloadState> {
    let mut workloads = BTreeMap::<String, WorkloadState>::new();
    for Pod { metadata, status } in pods {
        let (kind, name) = match metadata.controller() {
            _ if metadata.deletion_timestamp.is_some() || status.phase == "Succeeded" => continue,
            // Its Pods end by themselves, well or badly.
            Some(owner) if owner.kind == "Job" => continue,
            Some(owner) if owner.kind != "Node" => (owner.kind.as_str(), &owner.name),
            _ => ("Pod", &metadata.name),
        };
        let name = text::clip(&format!("the {kind} {}/{name}", metadata.namespace), 200);
        let state = workloads.entry(name).or_default();
        let restarts = status.container_statuses.iter().map(|it| it.restart_count).max();
        state.counts.restarts = state.counts.restarts.max(restarts.unwrap_or(0));
        let ready = status.conditions.iter().find(|it| it.r#type == "Ready");
        let states = status.container_statuses.iter().flat_map(|it| it.state.values());
        let reasons = states.map(|it| &it.reason).chain(ready.map(|it| &it.reason));
        let mut reasons = [&status.reason].into_iter().chain(reasons);
        let cause = reasons.find(|it| !it.is_empty()).unwrap_or(&status.phase);
        let why = format!("{}: {}", metadata.name, text::clip(cause, 80));
        if status.phase == "Failed" {
            (state.counts.failed, state.failure) = (state.counts.failed + 1, Some(why));
        } else if ready.is_some_and(|it| it.status == "True") {
            state.counts.ready += 1;
        } else {
            state.trouble = Some(why);
        }
    }
    let named = workloads
        .into_iter()
        .map(|(name, state)| WorkloadState { counts: Workload { name, ..state.counts }, ..state });
    named.take(MOST_WORKLOADS).collect()
}
