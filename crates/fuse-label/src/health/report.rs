//! One runtime's Events and metrics.

use std::collections::{BTreeMap, HashSet};

use nodeward_core::{Context, Gauges, Subject, text};

use super::{FuseHealth, Mount, Verdict};
use crate::NAME;
use crate::objects::{Runtime, RuntimeId};

const MOUNTS: [(Mount, &str); 6] = [
    (Mount::Working, "working"),
    (Mount::Waiting, "waiting"),
    (Mount::Blocked, "blocked"),
    (Mount::MaybeDead, "maybe_dead"),
    (Mount::Dead, "dead"),
    (Mount::Unknown, "unknown"),
];

/// What has been said about a runtime. Its series go when this is dropped.
pub(super) struct Report {
    context: Context,
    id: RuntimeId,
    subject: Subject,
    /// The warnings that stand beside its health, by reason.
    warned: BTreeMap<&'static str, String>,
    told: Told,
    series: Option<Series>,
}

/// The last word on its health.
#[derive(PartialEq)]
enum Told {
    Nothing,
    Well,
    /// An earlier process has stored this message of a failure.
    Stored(String),
    Failure(FuseHealth, Vec<String>),
    /// The mounts of the Pods with these UIDs may be dead.
    Doubt(HashSet<String>),
}

struct Series {
    healthy: Gauges,
    pods: Gauges,
    consumers: Gauges,
}

impl Report {
    pub(super) fn new(context: &Context, id: RuntimeId, runtime: &Runtime) -> Self {
        let told = match runtime.health_condition() {
            Some(condition) if condition.status == "True" => Told::Well,
            Some(condition) => Told::Stored(condition.message.unwrap_or_default()),
            None => Told::Nothing,
        };
        Self {
            context: context.clone(),
            subject: Subject::new(&context.endpoint(id.kind.api), id.key.clone(), &runtime.uid),
            id,
            warned: BTreeMap::new(),
            told,
            series: None,
        }
    }

    /// Publishes a warning when it arises or changes, and forgets it when `note` is `None`.
    pub(super) fn warn(&mut self, reason: &'static str, note: Option<String>) {
        let Some(note) = note else {
            self.warned.remove(reason);
            return;
        };
        if self.warned.get(reason) != Some(&note) {
            self.warning(&self.subject, reason, &note);
            self.warned.insert(reason, note);
        }
    }

    /// Says what the condition says.
    pub(super) fn health(&mut self, verdict: &Verdict) {
        match verdict.health {
            FuseHealth::Starting => self.count(verdict),
            FuseHealth::Terminating | FuseHealth::Disabled => self.forget(),
            _ => {
                self.tell(verdict);
                self.count(verdict);
            }
        }
    }

    /// For a runtime that has no fuses to speak of.
    pub(super) fn forget(&mut self) {
        (self.told, self.series) = (Told::Nothing, None);
    }

    fn tell(&mut self, verdict: &Verdict) {
        let (subject, message) = (self.subject.topic("health"), verdict.message());
        let doubted: HashSet<_> =
            verdict.with_mount(Mount::MaybeDead).map(|it| it.uid.clone()).collect();
        self.told = if verdict.health.is_failing() {
            let failure = Told::Failure(verdict.health, verdict.faults(usize::MAX));
            if self.told != failure && self.told != Told::Stored(message.clone()) {
                let is_new = verdict.health == FuseHealth::NotInstalled;
                self.warning(
                    &subject,
                    if is_new { "FuseNotInstalled" } else { "FuseUnhealthy" },
                    &message,
                );
            }
            failure
        } else if doubted.is_empty() {
            if !matches!(self.told, Told::Nothing | Told::Well) {
                tracing::info!(controller = NAME, runtime = %self.id, "{message}");
                self.context.events().normal(&subject, "FuseRecovered", &message);
            }
            Told::Well
        } else {
            if !matches!(&self.told, Told::Doubt(known) if doubted.is_subset(known)) {
                self.warning(&subject, "MountsMayBeDead", &message);
            }
            Told::Doubt(doubted)
        };
    }

    fn warning(&self, subject: &Subject, reason: &'static str, note: &str) {
        tracing::warn!(controller = NAME, runtime = %self.id, reason, "{note}");
        self.context.events().warning(subject, reason, note);
    }

    fn count(&mut self, verdict: &Verdict) {
        let gauges = |name, help| self.context.metrics().gauges(name, help);
        let Series { healthy, pods, consumers } = self.series.get_or_insert_with(|| Series {
            healthy: gauges(
                "nodeward_fuse_healthy",
                "1 while a Fluid runtime's FusesHealthy is True",
            ),
            pods: gauges("nodeward_fuse_pods", "Desired and ready fuse pods of a Fluid runtime"),
            consumers: gauges(
                "nodeward_fuse_consumers",
                "Pods that mount a Fluid runtime, by the mount's state",
            ),
        });
        // Prometheus gives the label `namespace` to the scraped Pod's own.
        let kind = ("kind", self.id.kind.api.name);
        let namespace = ("runtime_namespace", self.id.key.namespace.as_str());
        let name = ("runtime", self.id.key.name.as_str());
        if self.told != Told::Nothing {
            healthy.set(&[kind, namespace, name], matches!(self.told, Told::Well | Told::Doubt(_)));
        }
        pods.set(&[kind, namespace, name, ("state", "desired")], verdict.desired);
        pods.set(&[kind, namespace, name, ("state", "ready")], verdict.ready);
        for (mount, label) in MOUNTS {
            consumers
                .set(&[kind, namespace, name, ("mount", label)], verdict.with_mount(mount).count());
        }
    }

    /// The warnings that follow from the nodes, and are no part of the condition.
    pub(super) fn remarks(&mut self, verdict: &Verdict, is_on_demand: bool) {
        let unused =
            verdict.nodes.iter().filter(|node| is_on_demand && node.idle && node.fault.is_some());
        let unused = text::some_of(unused.map(|node| &node.name), 5);
        let note = format!(
            "the clean policy is OnDemand, but no Pod mounts the failing fuse on {unused}; \
             the node label stays, because the API cannot prove a mount idle"
        );
        self.warn("FuseUnused", (!unused.is_empty()).then_some(note));
        let blockers = text::some_of(&verdict.blockers, 5);
        let note = format!("Fluid cannot delete the runtime while these Pods use it: {blockers}");
        self.warn("DeletionBlocked", verdict.is_deletion_stuck.then_some(note));
    }
}
