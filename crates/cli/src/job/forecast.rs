//! When a job's waves should end, and what holds it back most.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use nodeward_api::Wait;
use nodeward_core::task::JobState;
use nodeward_core::{Fence, Fleet, Node, ReadyCondition, text};
use nodeward_rollout::{Bottleneck, Policy, Record};
use serde::Serialize;

use super::{Found, policy_of};
use crate::cluster::{Announced, Cluster};
use crate::show::brief;

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Forecast {
    pub(crate) ends: Timestamp,
    pub(crate) waves: Vec<WaveEnd>,
    /// What takes the most time.
    held_back_by: Option<&'static str>,
    #[serde(skip)]
    held_back_for: SignedDuration,
    /// How long a node is taken to need, if that has not been measured.
    pub(crate) assumed_seconds: Option<i64>,
    /// How many nodes wait for something with no known end.
    pub(crate) nodes_left_out: usize,
}

#[derive(Clone, Copy, Serialize)]
pub(crate) struct WaveEnd {
    pub(crate) wave: usize,
    pub(crate) ends: Timestamp,
}

impl Forecast {
    pub(crate) fn of(forecast: &nodeward_rollout::Forecast) -> Option<Self> {
        let whole_second = |time: Timestamp| time.round(jiff::Unit::Second).unwrap_or(time);
        let end = |wave: &nodeward_rollout::WaveForecast| WaveEnd {
            wave: wave.number,
            ends: whole_second(wave.ends),
        };
        let (cause, held_back_for) = forecast.bottleneck?;
        Some(Self {
            ends: whole_second(forecast.ends()?),
            waves: forecast.waves.iter().map(end).collect(),
            held_back_by: match cause {
                Bottleneck::Concurrency => Some("concurrency"),
                Bottleneck::Budgets => Some("topology budgets"),
                Bottleneck::Canary => Some("the canary"),
                Bottleneck::Soaks => Some("soaks"),
                Bottleneck::Windows => Some("closed windows"),
                _ => None,
            },
            held_back_for,
            assumed_seconds: forecast.assumed.map(|duration| duration.as_secs()),
            nodes_left_out: forecast.left_out.len(),
        })
    }

    /// The whole in one sentence.
    pub(crate) fn sentence(&self) -> String {
        let parts = [
            Some(format!("ends at {}", when(self.ends))),
            self.held_back_by
                .map(|cause| format!("held back most by {cause} ({})", brief(self.held_back_for))),
            self.assumed_seconds.map(|seconds| {
                format!("assuming {} for each node", brief(SignedDuration::from_secs(seconds)))
            }),
            (self.nodes_left_out > 0).then(|| {
                format!("without {} still waiting", text::count(self.nodes_left_out, "node"))
            }),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
    }
}

/// Such as `2030-01-07T22:15Z (in 2h5m)`.
pub(crate) fn when(time: Timestamp) -> String {
    let wait = time.duration_since(Timestamp::now()).max(SignedDuration::ZERO);
    format!("{} (in {})", time.strftime("%Y-%m-%dT%H:%MZ"), brief(wait))
}

/// What the forecast of one job needs beside its record.
pub(crate) struct Forecaster {
    policy: Policy,
    disrupts: bool,
    /// `None` if the policy reads no label, so that the record knows enough of the nodes.
    fleet: Option<Arc<Fleet>>,
    controller: Announced,
}

impl Forecaster {
    /// `None` if the policy or the Nodes cannot be read. The job's reason tells of a missing policy.
    pub(crate) async fn of(cluster: &Cluster, found: &Found) -> Option<Self> {
        let policy =
            policy_of(cluster, found.as_job()).await.ok().filter(|_| !found.has_ended())?;
        let fleet = if policy.reads_labels() { Some(cluster.fleet().await.ok()?) } else { None };
        let controller = cluster.announced(found.kind.controller(), None).await.ok()?;
        Some(Self::new(found, policy, fleet.map(Arc::new), controller))
    }

    pub(crate) fn new(
        found: &Found,
        policy: Policy,
        fleet: Option<Arc<Fleet>>,
        controller: Announced,
    ) -> Self {
        Self { policy, disrupts: found.kind.is_upgrade(), fleet, controller }
    }

    /// `None` for a job that stands still until someone acts.
    pub(crate) fn forecast(&self, record: &Record) -> Option<Forecast> {
        let stands_still = |wait: &Wait| {
            wait.is_fault()
                || matches!(wait, Wait::Paused | Wait::PausedBy { .. } | Wait::DarkSites { .. })
        };
        if record.state() != JobState::Running || record.status.waits.iter().any(stands_still) {
            return None;
        }
        let named = self.fleet.is_none().then(|| nodes_of(record));
        let fence = self.controller.fence.clone().filter(|_| named.is_none());
        let fence = fence.or_else(|| "".parse::<Fence>().ok())?;
        let situation =
            self.controller.situation(self.fleet.as_deref().or(named.as_ref())?, &fence);
        Forecast::of(&situation.forecast(record, &self.policy, self.disrupts)?)
    }
}

/// Ready nodes with the record's names. Their reasons there say which are offline.
fn nodes_of(record: &Record) -> Fleet {
    let mut ready = ReadyCondition::default();
    "True".clone_into(&mut ready.status);
    let nodes = record.nodes.nodes().iter().map(|status| {
        let mut node = Node::default();
        (node.name, node.ready) = (status.name.clone(), Some(ready.clone()));
        node
    });
    nodes.collect()
}
