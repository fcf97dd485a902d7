//! Evicting a node's Pods. Nothing is ever forced.

use std::collections::{BTreeMap, HashSet};

use futures::{StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use nodeward_core::{ApiError, Context, Kind, Meta, Query, Selector, text};
use serde::Deserialize;

use crate::Workload;
use crate::workloads::DrainRules;

pub(crate) const BUDGET: Kind = Kind {
    group: "policy",
    versions: &["v1"],
    name: "PodDisruptionBudget",
    plural: "poddisruptionbudgets",
};
const PARALLEL_EVICTIONS: usize = 5;

#[derive(Deserialize)]
struct Budget {
    metadata: Meta,
    #[serde(default)]
    spec: BudgetSpec,
}

#[derive(Default, Deserialize)]
struct BudgetSpec {
    selector: Option<LabelSelector>,
}

/// The Pods that one drain has set out to evict.
#[derive(Default)]
pub(super) struct Evicted {
    uids: HashSet<String>,
    /// What a replacement has in common with its forerunner: its name, or its controller's UID.
    origins: HashSet<String>,
}

fn origins(pod: &Workload) -> impl Iterator<Item = String> {
    let controller = pod.metadata.controller().map(|owner| owner.uid.clone());
    controller.into_iter().chain([pod.metadata.key().to_string()])
}

impl Evicted {
    /// Keeps the Pods that are to be evicted, and says which of the others are worth a note.
    pub(super) fn choose(
        &mut self,
        pods: &mut Vec<Workload>,
        rules: &DrainRules,
        now: Timestamp,
    ) -> Vec<String> {
        pods.retain(|pod| !rules.spares(pod));
        let mut leave = |is_left: &dyn Fn(&Workload) -> bool, why: &str| {
            let left: Vec<_> = pods.extract_if(.., |pod| is_left(pod)).collect();
            let names = text::some_of(left.iter().map(|pod| pod.metadata.key()), 3);
            (!left.is_empty()).then(|| format!("the drain left {names}, {why}"))
        };
        let is_back = |pod: &Workload| {
            !self.uids.contains(&pod.metadata.uid)
                && origins(pod).any(|it| self.origins.contains(&it))
        };
        let notes = [
            leave(&|pod| rules.skips(pod, now), "stuck terminating"),
            leave(&is_back, "put back on the cordoned node after an eviction"),
        ];
        self.uids.extend(pods.iter().map(|pod| pod.metadata.uid.clone()));
        self.origins.extend(pods.iter().flat_map(origins));
        notes.into_iter().flatten().collect()
    }
}

/// The Pods that a drain of `node` would move.
pub(super) async fn leaving(context: &Context, node: &str) -> Result<Vec<Workload>, ApiError> {
    let mut pods: Vec<Workload> =
        context.endpoint(Kind::POD).list(&Workload::query(Some(node))).await?;
    pods.retain(|pod| pod.must_leave(Some(&context.settings().namespace)));
    Ok(pods)
}

/// Asks for the eviction of each Pod, and says what is still there.
pub(super) async fn evict(context: &Context, pods: &[Workload]) -> Option<String> {
    let requests: Vec<_> = pods.iter().map(|pod| request(context, &pod.metadata)).collect();
    let answers: Vec<_> = stream::iter(requests).buffered(PARALLEL_EVICTIONS).collect().await;
    let refused = pods.iter().zip(answers).find_map(|(pod, answer)| Some((pod, answer.err()?)));
    match refused {
        Some((pod, error)) => Some(explain(context, &pod.metadata, &error).await),
        None => {
            pods.first().map(|pod| format!("waiting for the Pod {} to end", pod.metadata.key()))
        }
    }
}

async fn request(context: &Context, pod: &Meta) -> Result<(), ApiError> {
    if pod.deletion_timestamp.is_some() {
        return Ok(());
    }
    context.endpoint(Kind::POD).within(&pod.namespace).evict(&pod.name, &pod.uid).await
}

async fn explain(context: &Context, pod: &Meta, error: &ApiError) -> String {
    let budgets = context.endpoint(BUDGET).within(&pod.namespace).list(&Query::default()).await;
    // Without their names, the server's message still says that a budget is the cause.
    let names = covering(budgets.unwrap_or_default(), &pod.labels);
    if error.code == Some(429) && !names.is_empty() {
        let names = text::some_of(names, 3);
        format!("the PodDisruptionBudget {names} does not let the Pod {} go", pod.key())
    } else {
        format!("the Pod {} cannot be evicted: {}", pod.key(), text::clip(&error.message, 300))
    }
}

fn covering(budgets: Vec<Budget>, labels: &BTreeMap<String, String>) -> Vec<String> {
    let name_if_covering = |Budget { metadata, spec }| {
        let selector = Selector::try_from(spec.selector?).ok()?;
        selector.matches(labels).then(|| metadata.key().to_string())
    };
    budgets.into_iter().filter_map(name_if_covering).collect()
}
