//! Runs one open rollout: gives the planner its pass, and starts the requests that follow.

mod write;

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use nodeward_api::{Findings, Phase, Wait};
use nodeward_core::{ApiError, clock};

use super::backing::{self, Permitted};
use super::batch::Progress;
use super::job_writer::{JobWriter, JobWritten};
use super::load::Loaded;
use super::record_writer::RecordWriter;
use super::repairs;
use super::reporter::Reporter;
use super::rollout::{Facts, Rollout, View};
use super::setup::{Call, Setup};
use super::shared::{Shared, seniority};
use super::steps::{Taken, Target};
use super::telemetry::Telemetry;
use super::wait_metrics::WaitMetrics;
use crate::capacity::{Account, Demand};
use crate::gates::{self, Answer};
use crate::mark::Mark;
use crate::plan::{Admission, Listing, Lists, Newer, Plan};
use crate::{Job, JobKind, Policies, Problem, Task, hold, render};

/// The end of a request that a run has started.
pub(super) enum Completion {
    Record(Box<Progress>),
    Job(JobWritten),
    Setup(Result<(), Problem>),
    Steps(Taken),
    /// With the node, and when the planner asked.
    Workloads(String, Timestamp, Listing),
    Gates(Timestamp, Answer),
}

pub(super) type Request = futures::future::BoxFuture<'static, Completion>;

/// What a pass wants done.
#[derive(Default)]
pub(super) struct Output {
    pub(super) requests: Vec<Request>,
    pub(super) relist: Lists,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Course {
    Running,
    /// Someone else has written the record. It is read again once our own requests have ended.
    Reloading,
    /// The job is deleted, or shows that it has finished.
    Stopping {
        has_flushed: bool,
    },
}

pub(super) struct Run<K: JobKind> {
    shared: Arc<Shared<K>>,
    name: String,
    job: Arc<Job>,
    course: Course,
    /// Dropping it cancels the steps that still wait for their turn.
    owner: Option<Arc<OwnerReference>>,
    rollout: Rollout<K>,
    setup: Setup,
    record_writer: RecordWriter,
    job_writer: JobWriter,
    reporter: Reporter,
    telemetry: Telemetry,
    wait_metrics: WaitMetrics,
    account: Arc<Account>,
    wants_capacity: bool,
    awaits_permits: bool,
    /// Why it stands still, while it has no record that could say so.
    hold: Option<Wait>,
    has_warned_of_rival: bool,
    wake_at: Option<Timestamp>,
    watching_since: Option<Timestamp>,
}

impl<K: JobKind> Run<K> {
    pub(super) fn new(
        shared: Arc<Shared<K>>,
        name: String,
        job: Arc<Job>,
        account: Arc<Account>,
        Loaded { record, held, slices, newer, previous }: Loaded,
    ) -> Self {
        // An adopted job's claims go on as they were, until its record is stored.
        shared.backings.publish(&job.meta.uid, backing::permitted(&record.nodes, &record.status));
        let mut rollout = Rollout::new(record, newer, previous, clock::now());
        hold::note_rival(&mut rollout.memory.findings, &job);
        Self {
            course: Course::Running,
            owner: Some(Arc::new(job.as_owner(&K::SHAPE))),
            setup: Setup::new(),
            record_writer: RecordWriter::new(held, slices),
            job_writer: JobWriter::new(),
            reporter: Reporter::default(),
            telemetry: Telemetry::resuming(&job, &rollout.nodes),
            wait_metrics: WaitMetrics::new(shared.context.metrics()),
            wants_capacity: false,
            awaits_permits: false,
            hold: None,
            has_warned_of_rival: false,
            wake_at: Some(Timestamp::MIN),
            watching_since: None,
            shared,
            name,
            job,
            rollout,
            account,
        }
    }

    pub(super) fn wake(&mut self) {
        self.wake_at = Some(Timestamp::MIN);
    }

    /// Something that the spec refers to has changed.
    pub(super) fn reread(&mut self) {
        self.rollout.reading.expire();
        self.wake();
    }

    pub(super) fn see(&mut self, job: Arc<Job>) {
        hold::note_rival(&mut self.rollout.memory.findings, &job);
        self.rollout.memory.members.forget();
        self.job = job;
        self.reread();
    }

    pub(super) fn note_nodes(&mut self, names: &[&str]) {
        for name in names {
            self.rollout.memory.members.note_change(name);
        }
        self.wake();
    }

    /// The job is deleted, or has finished.
    pub(super) fn stop(&mut self) {
        if !matches!(self.course, Course::Stopping { .. }) {
            self.turn_to(Course::Stopping { has_flushed: self.course == Course::Reloading });
        }
    }

    fn turn_to(&mut self, course: Course) {
        (self.course, self.owner) = (course, None);
        self.wake();
    }

    /// The writers pause for a multiple of a write's duration, so they go by when it really `ended`.
    pub(super) fn complete(&mut self, completion: Completion, ended: Timestamp) {
        let now = clock::now();
        match completion {
            Completion::Record(progress) => {
                if let Some(stored) = self.record_writer.end(*progress, ended) {
                    self.shared.backings.publish(&self.job.meta.uid, stored.permitted);
                    self.rollout.memory.stored(stored.revision);
                }
                match self.record_writer.error() {
                    Some(error) if is_overtaken(error) && self.course == Course::Running => {
                        self.turn_to(Course::Reloading);
                    }
                    Some(error) if is_refused(error) => {
                        let subject = self.shared.subject(&self.job);
                        self.shared.context.events().warning(
                            &subject,
                            "RecordRefused",
                            &error.to_string(),
                        );
                    }
                    _ => {}
                }
            }
            Completion::Job(written) => self.job_writer.end(written, ended),
            // A revision can be mended from outside, and nobody would make it anew.
            Completion::Setup(Err(Problem::Invalid(cause))) if self.job.revision.is_some() => {
                self.setup.end(Err(Problem::Hold(cause)), now);
            }
            Completion::Setup(result) => self.setup.end(result, now),
            Completion::Steps(Taken { node, refusal, result, .. }) => {
                if let Some(refusal) = refusal {
                    self.rollout.memory.refused(&node, refusal, now);
                }
                self.rollout.memory.steps_ended(&node, result, now);
            }
            Completion::Workloads(node, asked, listing) => {
                self.rollout.memory.workloads.listed(&node, asked, listing);
            }
            Completion::Gates(asked, answer) => self.rollout.memory.gates.answered(asked, answer),
        }
        self.wake();
    }

    pub(super) fn wake_at(&self) -> Option<Timestamp> {
        self.wake_at
    }

    pub(super) fn is_due(&self, now: Timestamp, watching_since: Option<Timestamp>) -> bool {
        self.wake_at.is_some_and(|time| time <= now) || watching_since != self.watching_since
    }

    /// Whether room in the capacity or in a budget would let it go on.
    pub(super) fn waits_for_others(&self) -> bool {
        self.wants_capacity
            || self.rollout.reading.policy.as_ref().is_some_and(|it| !it.budgets.is_empty())
    }

    pub(super) fn has_slot(&self, node: &str) -> bool {
        self.rollout.memory.has_slot(node)
    }

    /// For a kind in which the newest wins. Of two releases, neither gives way for being older.
    pub(super) fn gives_way_to(&self, other: &Self) -> bool {
        (self.job.revision.is_none() || other.job.revision.is_none())
            && seniority(&other.rollout.spec) > seniority(&self.rollout.spec)
            && self.rollout.reading.subjects.overlaps(&other.rollout.reading.subjects)
    }

    /// Grows with each change to its record.
    pub(super) fn version(&self) -> u64 {
        self.rollout.version
    }

    pub(super) fn as_newer(&self) -> Newer<'_> {
        Newer { name: &self.job.meta.name, nodes: &self.rollout.nodes }
    }

    /// Keeps the nodes of a newer job for the planner, which may not run until that job is gone.
    pub(super) fn outlive(&mut self, other: &Self) {
        if self.gives_way_to(other) {
            self.rollout.newer.push((other.job.meta.name.clone(), other.rollout.nodes.clone()));
            self.wake();
        }
    }

    pub(super) fn has_stored_result(&self, node: &str) -> bool {
        let Rollout { nodes, memory, .. } = &self.rollout;
        self.is_stopping()
            || self.record_writer.committed().is_some()
                && nodes.node(node).is_some_and(|node| node.outcome().is_some())
                && memory.is_stored(nodes, node)
    }

    pub(super) fn is_stopping(&self) -> bool {
        matches!(self.course, Course::Stopping { .. })
    }

    /// Whether it has ended all its requests, and will start no more.
    pub(super) fn is_over(&self) -> bool {
        let is_idle = !self.rollout.memory.is_busy()
            && !self.setup.is_calling()
            && !self.record_writer.is_writing()
            && !self.job_writer.is_writing();
        is_idle
            && match self.course {
                Course::Running => false,
                Course::Reloading => true,
                Course::Stopping { has_flushed } => has_flushed && self.setup.is_gone(),
            }
    }

    /// The job's reason, if it stands still for a cause that its record cannot show.
    pub(super) fn hold(&self) -> Option<String> {
        let refusal = self.record_writer.error().filter(|error| is_refused(error));
        let refusal = refusal.map(|error| Wait::Record {
            name: self.name.clone(),
            message: format!("cannot be written: {error}"),
        });
        Some(render::wait(&refusal.or(self.hold.clone())?, &self.rollout.spec))
    }

    pub(super) fn pass(&mut self, view: &View, policies: &Policies) -> Output {
        let (mut output, now) = (Output::default(), view.world.now);
        (self.wake_at, self.watching_since) = (None, view.world.freshness.since);
        self.telemetry.report_state(&self.shared, &self.job, &self.rollout.nodes);
        if self.course == Course::Running && self.is_overtaken() {
            self.turn_to(Course::Reloading);
        }
        match self.course {
            Course::Running => self.advance(view, policies, &mut output),
            Course::Reloading => {}
            Course::Stopping { has_flushed } => {
                self.account.draw(|_, _| Demand::default());
                self.take_down(&mut output);
                // One try, so that the record of a deleted job has all the results that we have.
                if !has_flushed && !self.record_writer.is_writing() {
                    (self.course, self.awaits_permits) =
                        (Course::Stopping { has_flushed: true }, false);
                    if self.record_writer.committed().is_some() {
                        self.write_record(now, true, &mut output);
                    }
                }
            }
        }
        output
    }

    /// Whether the record has changed under us, as it does when etcd is restored.
    fn is_overtaken(&self) -> bool {
        let cached = self.shared.summaries.read().get(&self.name).cloned();
        let ours = self.record_writer.committed().filter(|_| !self.record_writer.is_writing());
        ours.is_some_and(|ours| {
            cached.is_none_or(|it| it.resource_version != ours.resource_version)
        })
    }

    fn advance(&mut self, view: &View, policies: &Policies, output: &mut Output) {
        let now = view.world.now;
        if !self.has_warned_of_rival
            && let Some(note) = repairs::rival_warning(&self.job, &K::SHAPE)
        {
            self.has_warned_of_rival = true;
            self.shared.warn(&self.job, "SecondController", &note);
        }
        let is_finished = self.rollout.nodes.state().is_finished();
        self.rollout.reading.refresh(&self.job, &self.shared, policies, is_finished);
        self.hold = self.hold_of_copy();
        if self.hold.is_some() {
            return self.shared.backings.publish(&self.job.meta.uid, Permitted::new());
        }
        let (admission, opens_at) = self.admission(view);
        let (none, actions) = (Findings::default(), self.shared.actions.read());
        let facts = Facts {
            admission,
            is_prepared: self.setup.admission() == Admission::Open,
            stored_findings: self.record_writer.findings().unwrap_or(&none),
            account: &self.account,
            actions: &actions,
            name: &self.name,
        };
        let mut plan = self.rollout.plan(&self.job, view, facts);
        self.telemetry.report_pass(&self.shared, &self.job, &self.rollout.nodes, &plan, now);
        let Rollout { spec, status, nodes, .. } = &self.rollout;
        self.wait_metrics.update(&spec.owner, &status.waits, nodes);
        (self.wants_capacity, self.awaits_permits) = (plan.demand.wants_more, plan.awaits_permits);
        output.relist = plan.relist;
        self.start_steps(&mut plan, output);
        self.start_gates(&mut plan, now, output);
        let is_finished = self.rollout.nodes.state().is_finished();
        let prepare_at = if is_finished {
            self.take_down(output);
            None
        } else {
            self.keep_up(now, output)
        };
        // Whoever sees a final phase may count on the clean-up.
        let may_write =
            self.rollout.has_content() && !plan.is_survey && (!is_finished || self.setup.is_gone());
        let write_at = if may_write {
            [self.write_job(now, output), self.write_record(now, false, output)]
        } else {
            [None; 2]
        };
        let report_at = if may_write { self.report(&plan, view) } else { None };
        let times = [plan.wake_at, opens_at, prepare_at, report_at];
        self.wake_at = times.into_iter().chain(write_at).flatten().min();
    }

    fn start_steps(&self, plan: &mut Plan, output: &mut Output) {
        let Some(task) = self.rollout.reading.task() else { return };
        for (node, steps) in plan.steps.drain(..) {
            let shared = self.shared.clone();
            let target = Target {
                owner: self.owner.as_ref().map(Arc::downgrade).unwrap_or_default(),
                job: self.job.clone(),
                task: task.clone(),
                refreshed: self.setup.refreshed(),
            };
            output.requests.push(Box::pin(async move {
                Completion::Steps(shared.take_steps(target, node, steps).await)
            }));
        }
    }

    fn start_gates(&self, plan: &mut Plan, now: Timestamp, output: &mut Output) {
        for node in plan.list_workloads.drain(..) {
            let shared = self.shared.clone();
            output.requests.push(Box::pin(async move {
                let _held = shared.list_limit.acquire().await;
                let listing = gates::list_workloads(&shared.context, &node).await;
                Completion::Workloads(node, now, listing)
            }));
        }
        let Some(policy) = self.rollout.reading.policy.clone().filter(|_| plan.asks_gates) else {
            return;
        };
        let Rollout { spec, nodes, memory, .. } = &self.rollout;
        let about = gates::about(&spec.owner, &self.name, memory.findings.wave.passed + 1, nodes);
        let endpoints = self.shared.options.gate_endpoints.clone();
        output.requests.push(Box::pin(async move {
            Completion::Gates(now, gates::ask(&endpoints, &policy.gates.remote, &about).await)
        }));
    }

    /// A job that carries another's mark gets no record, and so keeps that mark, unless it changes no host.
    fn hold_of_copy(&self) -> Option<Wait> {
        let reading = &self.rollout.reading;
        if self.record_writer.committed().is_some() || !Mark::is_foreign(&self.job) {
            return None;
        }
        match (reading.task(), &reading.admission) {
            (Some(task), _) => task.disrupts().then_some(Wait::Restored),
            (None, Admission::Held(wait)) => Some(wait.clone()),
            (None, _) => None,
        }
    }

    /// Whether nodes may start, and when a hold ends by itself.
    fn admission(&self, view: &View) -> (Admission, Option<Timestamp>) {
        let Rollout { reading, memory, .. } = &self.rollout;
        let changes_hosts = reading.task().is_some_and(|task| task.disrupts());
        let hold = hold::hold(&memory.findings, &self.job, view.world.wall_clock)
            .filter(|_| changes_hosts);
        let until = hold.as_ref().and_then(Wait::until).map(|time| view.world.by_our_clock(time));
        // The record and the job's word for it come before the first Pod. And while results cannot
        // be stored, more Pods would only pile up on a server that may be overloaded.
        let is_ready = self.record_writer.phase() != Phase::Pending
            && self.job.has_begun()
            && self.record_writer.error().is_none()
            && !view.is_any_loading;
        let admission = match (reading.admission.clone(), self.setup.admission(), hold) {
            (stopped @ Admission::Stopped(_), ..)
            | (_, stopped @ (Admission::Stopped(_) | Admission::Held(_)), _) => stopped,
            (Admission::Open, _, Some(wait)) => Admission::Held(wait),
            (Admission::Open, setup, None) if is_ready => setup,
            (Admission::Open, ..) => Admission::Preparing,
            (closed, ..) => closed,
        };
        (admission, until)
    }

    fn keep_up(&mut self, now: Timestamp, output: &mut Output) -> Option<Timestamp> {
        let reading = &self.rollout.reading;
        reading.policy.as_ref().and(reading.task())?;
        // A refresh may cost a write, and one precedes each Pod in any case.
        let is_idle = self.job.revision.is_some() && self.rollout.nodes.tally().running == 0;
        if is_idle && self.setup.admission() == Admission::Open {
            return None;
        }
        self.setup.keep_up(now).map(|call| self.call(call, output)).err().flatten()
    }

    fn take_down(&mut self, output: &mut Output) {
        if let Some(call) = self.setup.take_down(self.rollout.reading.task().is_some()) {
            self.call(call, output);
        }
    }

    fn call(&self, call: Call, output: &mut Output) {
        let Some(task) = self.rollout.reading.task().cloned() else { return };
        let (shared, job, refreshed) =
            (self.shared.clone(), self.job.clone(), self.setup.refreshed());
        output.requests.push(Box::pin(async move {
            Completion::Setup(shared.call(call, &job, task, refreshed).await)
        }));
    }
}

fn is_overtaken(error: &ApiError) -> bool {
    error.is_conflict() || error.is_not_found()
}

fn is_refused(error: &ApiError) -> bool {
    error.is_refusal() || error.is_webhook_failure()
}
