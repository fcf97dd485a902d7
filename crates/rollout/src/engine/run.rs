//! One unfinished job: feeds the planner, and starts what it decides.

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use nodeward_core::Targets;
use nodeward_core::task::{JobState, JobStatus, Tally};
use tokio::task::JoinSet;

use super::reading::Reading;
use super::setup::Setup;
use super::steps::Taken;
use super::story::Story;
use super::writer::{Writer, Written};
use super::{Done, Shared};
use crate::capacity::{Account, Demand};
use crate::plan::{self, Gate, Inputs, Lists, Memory, Plan, PodsByNode, World};
use crate::status::Room;
use crate::{Findings, Job, JobKind, Policies, Problem, Task};
use nodeward_core::task::NodeTask;

/// What a job sees and may start in one pass.
pub(super) struct Turn<'a, K> {
    pub(super) shared: &'a Arc<Shared<K>>,
    pub(super) policies: &'a Policies,
    pub(super) world: World<'a>,
    pub(super) pods: &'a PodsByNode,
    pub(super) is_taken: &'a dyn Fn(&str) -> bool,
    pub(super) work: &'a mut JoinSet<Done>,
    pub(super) relist: &'a mut Lists,
    /// Whether a new job's nodes are chosen only from a fresh list.
    pub(super) lists_before_choosing: bool,
}

pub(super) enum News {
    Written(Written),
    Prepared(Result<(), Problem>),
    CleanedUp,
    StepsTaken(Taken),
}

pub(super) struct Run<K: JobKind> {
    job: Arc<Job>,
    /// `None` once the job is deleted, or its stored status is final.
    owner: Option<Arc<OwnerReference>>,
    first_seen: Timestamp,
    reading: Reading<K>,
    status: JobStatus,
    memory: Memory,
    setup: Setup,
    writer: Writer,
    story: Story,
    account: Account,
    demand: Demand,
    /// The resourceVersion at which the stored status was last compared with ours.
    compared_at: String,
    has_warned_of_rival: bool,
    wake_at: Option<Timestamp>,
    in_sight_since: Option<Timestamp>,
}

impl<K: JobKind> Run<K> {
    pub(super) fn new(shared: &Shared<K>, job: Arc<Job>, status: JobStatus) -> Self {
        Self {
            owner: Some(Arc::new(job.as_owner(&K::SHAPE))),
            first_seen: Timestamp::now(),
            reading: Reading::of(&job, status.state()),
            memory: Memory::resuming(&status, Findings::of(&job, &status, Timestamp::now())),
            setup: Setup::new(),
            writer: Writer::new(&job, &status, Room::of(&job, K::SHAPE)),
            story: Story::resuming(&status),
            account: shared.options.capacity.account(&job.meta.uid),
            demand: Demand::default(),
            compared_at: job.meta.resource_version.clone(),
            has_warned_of_rival: false,
            wake_at: Some(Timestamp::MIN),
            in_sight_since: None,
            job,
            status,
        }
    }

    pub(super) fn wake(&mut self) {
        self.wake_at = Some(Timestamp::MIN);
    }

    /// Something that the spec refers to has changed.
    pub(super) fn reread(&mut self) {
        self.reading.expire();
        self.wake();
    }

    pub(super) fn see(&mut self, job: Arc<Job>) -> Tally {
        self.memory.findings.note_rival(&job);
        self.job = job;
        self.reread();
        self.status.tally()
    }

    pub(super) fn stop(&mut self) {
        self.owner = None;
        self.wake();
    }

    pub(super) fn take_in(&mut self, news: News) {
        match news {
            News::Written(written) => {
                if let Some(revision) = self.writer.take_in(written) {
                    self.memory.stored(revision);
                }
            }
            News::Prepared(result) => self.setup.prepared(result),
            News::CleanedUp => self.setup.cleaned_up(),
            News::StepsTaken(Taken { node, result, .. }) => {
                self.memory.steps_ended(&node, result, Timestamp::now());
            }
        }
        self.wake();
    }

    pub(super) fn wake_at(&self) -> Option<Timestamp> {
        self.wake_at
    }

    pub(super) fn is_due(&self, now: Timestamp, in_sight_since: Option<Timestamp>) -> bool {
        self.wake_at.is_some_and(|time| time <= now) || in_sight_since != self.in_sight_since
    }

    pub(super) fn wants_a_turn(&self) -> bool {
        self.demand.wants_more
    }

    pub(super) fn has_slot(&self, node: &str) -> bool {
        self.memory.has_slot(node)
    }

    /// The slots that count against other jobs' topology budgets.
    pub(super) fn slots_that_disrupt(&self) -> usize {
        if self.reading.task().is_some_and(|task| task.disrupts()) { self.demand.held } else { 0 }
    }

    pub(super) fn has_stored_result(&self, node: &str) -> bool {
        self.status.node(node).is_some_and(|node| node.outcome().is_some())
            && self.memory.is_stored(node)
    }

    pub(super) fn is_over(&self) -> bool {
        self.owner.is_none() && self.setup.is_gone()
    }

    pub(super) fn name(&self) -> &str {
        &self.job.meta.name
    }

    pub(super) fn take_turn(&mut self, turn: &mut Turn<K>) {
        (self.wake_at, self.in_sight_since) = (None, turn.world.sight.since);
        if self.owner.is_some() {
            self.follow_stored_status(turn);
        }
        if self.owner.is_none() {
            self.demand = Demand::default();
            self.account.draw(|_| Demand::default());
            return self.setup.clean_up(&self.job, self.reading.task(), turn);
        }
        self.has_warned_of_rival = self.has_warned_of_rival || turn.shared.warn_of_rival(&self.job);
        self.reading.refresh(&self.job, &turn.shared.kind, turn.policies);
        let mut plan = self.decide(turn);
        self.story.tell_pass(turn.shared, &self.job, &self.status, &plan, turn.world.now);
        self.demand = plan.demand;
        turn.relist.pods |= plan.relist.pods;
        turn.relist.nodes |= plan.relist.nodes;
        for (node, steps) in std::mem::take(&mut plan.steps) {
            let (shared, uid) = (turn.shared.clone(), self.job.meta.uid.clone());
            let owner = self.owner.as_ref().map(Arc::downgrade).unwrap_or_default();
            turn.work.spawn(async move {
                Done::Run(uid, News::StepsTaken(shared.take_steps(owner, node, steps).await))
            });
        }

        let is_finished = self.status.state().is_finished();
        let mut prepare_at = None;
        if is_finished {
            self.setup.clean_up(&self.job, self.reading.task(), turn);
        } else if let (Some(task), Some(_)) = (self.reading.task(), self.reading.policy()) {
            prepare_at = self.setup.prepare(&self.job, task, turn);
        }
        // Whoever sees a final status may count on the clean-up.
        let may_write = !is_finished || self.setup.is_gone();
        // A job that has nothing to say yet stores its findings together with its spec.
        let findings = Some(&self.memory.findings).filter(|findings| {
            self.reading.stored_findings() != Some(findings) && self.status != JobStatus::default()
        });
        let unstored = (self.reading.unstored(), findings);
        let write_at =
            may_write.then(|| self.writer.write(&self.job, unstored, &mut self.status, turn));
        self.wake_at = [plan.wake_at, prepare_at, write_at.flatten()].into_iter().flatten().min();
    }

    /// Reckons with what the API server holds: our own last write, or that of a former leader or a user.
    fn follow_stored_status(&mut self, turn: &Turn<K>) {
        let mut stored_state = self.writer.stored_state();
        let is_news =
            !self.writer.is_writing() && self.compared_at != self.job.meta.resource_version;
        if is_news {
            self.compared_at.clone_from(&self.job.meta.resource_version);
        }
        if is_news
            && self.writer.finds_foreign_status(&self.job)
            && let Ok(stored) = self.job.status(&K::SHAPE)
        {
            if stored.state().is_finished() {
                stored_state = stored.state();
            } else if stored_state == JobState::New && stored.state() != JobState::New {
                // No Pod exists yet, so the order that was stored first can stand.
                self.reading = Reading::of(&self.job, stored.state());
                self.memory = Memory::resuming(&stored, std::mem::take(&mut self.memory.findings));
                self.writer = Writer::new(&self.job, &stored, Room::of(&self.job, K::SHAPE));
                self.status = stored;
            } else if let Err(fault) =
                plan::adopt(&K::SHAPE, &stored, &mut self.status, &mut self.memory, turn.world.now)
            {
                tracing::debug!(job = self.name(), "{fault}");
            }
        }
        self.story.tell_state(turn.shared, &self.job, stored_state, &self.status);
        if stored_state.is_finished() {
            self.owner = None;
        }
    }

    /// Whether nodes may start, and when a hold ends by itself.
    fn gate(&self, now: Timestamp) -> (Gate, Option<Timestamp>) {
        let changes_hosts = self.reading.task().is_some_and(|task| task.disrupts());
        let hold = self.memory.findings.hold(&self.job, now).filter(|_| changes_hosts);
        let until = hold.as_ref().and_then(|hold| hold.until);
        let gate = match (self.reading.gate(), hold) {
            (stopped @ Gate::Stopped(_), _) => stopped,
            _ if !matches!(self.setup.gate(), Gate::Open | Gate::Preparing) => self.setup.gate(),
            (Gate::Open, Some(hold)) => Gate::Held(hold.reason),
            // The stored order comes before the first Pod.
            (Gate::Open, None) if self.writer.stored_state() == JobState::New => Gate::Preparing,
            // More Pods would pile up, and starve the write on a server that is overloaded.
            (Gate::Open, None) if self.writer.is_failing() => Gate::Preparing,
            (Gate::Open, None) => self.setup.gate(),
            (closed, _) => closed,
        };
        (gate, until)
    }

    fn decide(&mut self, turn: &Turn<K>) -> Plan {
        let mut plan = Plan::default();
        if self.status.state().is_finished() {
            return plan;
        }
        let is_new = self.status.state() == JobState::New;
        let (gate, opens_at) = self.gate(turn.world.now);
        let (world, policy) = (turn.world, self.reading.policy().cloned());
        let may_begin = policy.is_some() && self.setup.gate() == Gate::Open;
        let work = self.reading.work().filter(|_| may_begin || !is_new);
        let Some((task, terms)) = work else {
            match gate {
                Gate::Stopped(cause) => {
                    plan.faults.extend(
                        plan::abandon(
                            &K::SHAPE,
                            &mut self.status,
                            &mut self.memory,
                            &cause,
                            world.now,
                        )
                        .err(),
                    );
                    self.reading.refuse(&self.job);
                }
                Gate::Held(cause) if self.status.state() != JobState::Halted => {
                    self.status.set_reason(cause);
                }
                Gate::Held(_) | Gate::Open | Gate::Preparing => {}
            }
            return plan;
        };
        if let (true, Some(policy)) = (is_new, &policy) {
            let selection = task.validate_nodes(&terms.targets, world.fleet, world.fence);
            // A node that joined or was labelled just before the job may not have reached the cache.
            let is_in_doubt = selection.nodes.is_empty()
                || !selection.refused.is_empty()
                || (turn.lists_before_choosing && matches!(terms.targets, Targets::Matching(_)));
            if is_in_doubt && world.sight.nodes_listed < self.first_seen {
                return Plan { relist: Lists::NODES, ..plan };
            }
            let fits = |names: &[String]| {
                Room::of(&self.job, K::SHAPE).fits(names.iter().map(String::as_str))
            };
            plan.faults.extend(
                plan::begin(
                    (&*task, policy),
                    &selection,
                    &world,
                    fits,
                    (&mut self.status, &mut self.memory),
                )
                .err(),
            );
            // A standing pre-pull goes on from an accepted job that found no node, but not from one with too many.
            if self.status.nodes().is_empty() && selection.nodes.len() + selection.refused.len() > 0
            {
                self.reading.refuse(&self.job);
            } else {
                self.reading.accept(&self.job);
            }
        }
        let faults = std::mem::take(&mut plan.faults);
        self.account.draw(|share| {
            let inputs = Inputs {
                world,
                task: &*task,
                terms: &terms,
                policy: policy.as_deref(),
                gate: &gate,
                pods: turn.pods,
                is_taken: turn.is_taken,
                share,
                ignored_edits: self.reading.ignored_edits(),
                stored_findings: self
                    .writer
                    .can_annotate()
                    .then(|| self.reading.stored_findings().unwrap_or(Findings::NONE)),
            };
            plan = plan::plan(&inputs, &mut self.status, &mut self.memory);
            plan.demand
        });
        plan.faults.extend(faults);
        plan.wake_at = plan.wake_at.into_iter().chain(opens_at).min();
        plan
    }
}
