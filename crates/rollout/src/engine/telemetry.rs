//! What the operator is told about a job outside its record: a few log lines, Events and metrics.

use jiff::Timestamp;
use nodeward_api::desired::{Revision, Status};
use nodeward_api::{Cause, Counts, Wait, Wave};
use nodeward_core::task::{JobState, JobStatus, Tally};
use nodeward_core::{Gauges, Metrics, text};

use super::shared::Shared;
use crate::plan::Plan;
use crate::{Desired, Job, JobKind, render};

/// Further failures are logged at debug level.
const FAILURES_LOGGED: usize = 10;

pub(super) struct Telemetry {
    state: JobState,
    tally: Tally,
    wave: Option<Wave>,
    failures: usize,
    /// Present while the job is expected to move.
    progress: Option<Gauges>,
    /// Present while any node downloads.
    downloads: Option<Gauges>,
}

impl Telemetry {
    pub(super) fn resuming(job: &Job, status: &JobStatus) -> Self {
        let state = job.summary.as_ref().map_or(status.state(), |summary| summary.state);
        Self {
            state,
            tally: status.tally(),
            wave: None,
            failures: 0,
            progress: None,
            downloads: None,
        }
    }

    pub(super) fn report_pass<K: JobKind>(
        &mut self,
        shared: &Shared<K>,
        job: &Job,
        status: &JobStatus,
        plan: &Plan,
        now: Timestamp,
    ) {
        let is_idle = job.revision.is_some() && plan.waits.is_empty();
        let (controller, job) = (K::SHAPE.name, job.meta.name.as_str());
        for fault in &plan.faults {
            tracing::error!(controller, job, "{fault}");
        }
        for node in plan.failed.iter().filter_map(|name| status.node(name)) {
            self.failures += 1;
            let reason = match render::reason(&node.reason) {
                // It was sent back in the same pass.
                reason if reason.is_empty() => node.findings().failure.clone(),
                reason => reason,
            };
            let node = &node.name;
            // Quoted, since the text comes from the node.
            if self.failures <= FAILURES_LOGGED {
                tracing::warn!(controller, job, node, "a node failed: {reason:?}");
            } else {
                tracing::debug!(controller, job, node, "a node failed: {reason:?}");
            }
        }
        if let Some(wave) = plan.wave.filter(|_| plan.demand.took_a_turn && plan.wave != self.wave)
        {
            self.wave = plan.wave;
            tracing::info!(controller, job, "wave {} started", wave.number);
        }
        if shared.options.runtime_socket.is_some() {
            self.count_downloads(shared.context.metrics(), (controller, job), status, plan);
        }
        let has_moved = std::mem::replace(&mut self.tally, status.tally()) != status.tally()
            || plan.downloaded > 0;
        if plan.demand.held == 0 && (is_idle || plan.waits.iter().any(Wait::is_intended)) {
            self.progress = None;
        } else if has_moved || self.progress.is_none() {
            let gauges = || progress_gauge(shared.context.metrics());
            let labels = [("controller", controller), ("name", job)];
            self.progress.get_or_insert_with(gauges).set(&labels, now.as_second());
        }
    }

    fn count_downloads(
        &mut self,
        metrics: &Metrics,
        (controller, job): (&str, &str),
        status: &JobStatus,
        plan: &Plan,
    ) {
        let bytes = metrics.counters("nodeward_downloaded_bytes", "Layers that nodes have fetched");
        bytes.add(&[("controller", controller)], plan.downloaded);
        let (mut moving, mut stalled) = (0, 0);
        for position in status.running() {
            match status.nodes()[position].reason.cause {
                Some(Cause::Downloading { .. }) => moving += 1,
                Some(Cause::Stalled { .. }) => stalled += 1,
                _ => {}
            }
        }
        if moving + stalled == 0 {
            self.downloads = None;
            return;
        }
        let gauges =
            || metrics.gauges("nodeward_job_downloads", "A job's nodes that download, by state");
        let gauges = self.downloads.get_or_insert_with(gauges);
        for (state, nodes) in [("moving", moving), ("stalled", stalled)] {
            gauges.set(&[("controller", controller), ("name", job), ("state", state)], nodes);
        }
    }

    /// Tells of a state once the job shows it.
    pub(super) fn report_state<K: JobKind>(
        &mut self,
        shared: &Shared<K>,
        job: &Job,
        status: &JobStatus,
    ) {
        let (Ok(shown), None) = (&job.summary, &job.revision) else { return };
        if std::mem::replace(&mut self.state, shown.state) == shown.state {
            return;
        }
        let (events, subject) = (shared.context.events(), shared.subject(job));
        let (controller, job, reason) = (K::SHAPE.name, job.meta.name.as_str(), &shown.reason);
        match shown.state {
            JobState::New => {}
            JobState::Running => {
                let note = format!("started on {}", text::count(status.nodes().len(), "node"));
                tracing::info!(controller, job, "{note}");
                events.normal(&subject, "Started", &note);
            }
            JobState::Completed => {
                tracing::info!(controller, job, "completed: {reason}");
                events.normal(&subject, "Completed", reason);
            }
            JobState::Halted | JobState::Failed => {
                let event = if shown.state == JobState::Halted { "Halted" } else { "Failed" };
                tracing::warn!(controller, job, "{}: {reason}", event.to_lowercase());
                events.warning(&subject, event, reason);
            }
        }
    }
}

pub(super) fn progress_gauge(metrics: &Metrics) -> Gauges {
    let help = "When a job that is expected to move last did";
    metrics.gauges("nodeward_job_progress_timestamp_seconds", help)
}

pub(super) fn node_gauges(metrics: &Metrics) -> Gauges {
    metrics.gauges("nodeward_job_nodes", "A job's nodes by phase")
}

pub(super) fn count_nodes(gauges: &mut Gauges, controller: &str, job: &str, counts: Counts) {
    let phases = [
        ("Pending", counts.pending),
        ("InProgress", counts.running),
        ("Successful", counts.succeeded),
        ("Failure", counts.failed.saturating_sub(counts.timed_out)),
        ("Unknown", counts.timed_out + counts.offline),
    ];
    for (phase, nodes) in phases {
        gauges.set(&[("controller", controller), ("name", job), ("phase", phase)], nodes);
    }
}

pub(super) fn report_start<K: JobKind>(shared: &Shared<K>, desired: &Desired, revision: &Revision) {
    let note = format!("revision {} has begun ({:?})", revision.number, revision.cause);
    tracing::info!(controller = K::SHAPE.name, job = desired.owner.name, "{note}");
    shared.context.events().normal(&shared.subject_of(&desired.owner), "Started", &note);
}

/// Tells of a release's or a set's new state, once it shows it.
pub(super) fn report_status<K: JobKind>(
    shared: &Shared<K>,
    desired: &Desired,
    old: &Status,
    new: &Status,
) {
    let number = |status: &Status| status.revision.as_ref().map(|revision| revision.number);
    if let Some(revision) = new.revision.as_ref().filter(|_| number(old) != number(new)) {
        report_start(shared, desired, revision);
    }
    let (controller, job) = (K::SHAPE.name, &desired.owner.name);
    for reason in ["Stalled", "Overlapping"] {
        if let (None, Some(condition)) = (old.condition(reason), new.condition(reason)) {
            tracing::warn!(controller, job, "{}: {:?}", reason.to_lowercase(), condition.message);
            shared.context.events().warning(
                &shared.subject_of(&desired.owner),
                reason,
                &condition.message,
            );
        }
    }
}

/// The series of one release or set.
pub(super) struct DesiredGauges {
    nodes: Gauges,
    stalled: Gauges,
}

impl DesiredGauges {
    pub(super) fn new(metrics: &Metrics) -> Self {
        Self {
            nodes: metrics
                .gauges("nodeward_desired_nodes", "The nodes of a release or a set by state"),
            stalled: metrics
                .gauges("nodeward_desired_stalled", "1 while a release or a set is Stalled"),
        }
    }

    pub(super) fn update(&mut self, Desired { owner, .. }: &Desired, status: &Status) {
        let (kind, name) = (("kind", owner.kind.as_str()), ("name", owner.name.as_str()));
        let by_state = [
            ("current", status.counts.current),
            ("updating", status.counts.updating),
            ("pending", status.counts.pending),
            ("offline", status.counts.offline),
            ("failed", status.counts.failed),
        ];
        for (state, nodes) in by_state {
            self.nodes.set(&[kind, name, ("state", state)], nodes);
        }
        let stalled = status.condition("Stalled");
        self.stalled.mark_only(stalled.map(|it| [kind, name, ("reason", it.reason.as_str())]));
    }
}
