//! One open rollout's state, and what the planner makes of it. Nothing here sends a request.

use std::sync::Arc;

use jiff::Timestamp;
use nodeward_api::desired::{RecordName, RevisionCause};
use nodeward_api::{Findings, LeftOut, NodeRolloutSpec, NodeRolloutStatus};
use nodeward_core::task::{JobState, JobStatus, NodeTask};
use nodeward_core::{Targets, text};

use super::reading::{Reading, policy_wait};
use crate::accepted::Accepted;
use crate::annotations::ACCEPTED_ANNOTATION;
use crate::capacity::Account;
use crate::desired::Report;
use crate::mark::Mark;
use crate::plan::{self, Admission, Inputs, Lists, Memory, Newer, Plan, PodsByNode, World};
use crate::record::{self, Record};
use crate::{Action, Job, JobKind, Policy, Task, Terms};

/// A longer annotation, such as a list of confirmed nodes, is cut in the record's copy.
const LONGEST_ANNOTATION: usize = 512;

pub(super) struct Rollout<K: JobKind> {
    pub(super) spec: NodeRolloutSpec,
    /// Without its text.
    pub(super) status: NodeRolloutStatus,
    pub(super) nodes: JobStatus,
    /// Grows with each change to any of those.
    pub(super) version: u64,
    pub(super) memory: Memory,
    pub(super) reading: Reading<K>,
    /// The newer jobs that have ended, until the planner has seen them.
    pub(super) newer: Vec<(String, JobStatus)>,
    /// For a revision that has yet to begin: what its nodes have already.
    previous: Option<Record>,
    first_seen: Timestamp,
    /// The nodes' revision at the last version.
    revision: u64,
}

/// What one rollout sees in a pass.
pub(super) struct View<'a> {
    pub(super) world: World<'a>,
    pub(super) pods: &'a PodsByNode,
    pub(super) is_taken: &'a dyn Fn(&str) -> bool,
    /// The newer jobs that are open, if the newest wins in this kind.
    pub(super) newer: &'a [Newer<'a>],
    /// Whether a new job's nodes are chosen only from a fresh list.
    pub(super) lists_before_choosing: bool,
    /// Whether another rollout has yet to say which slots it holds.
    pub(super) is_any_loading: bool,
}

/// What the engine's requests have shown.
pub(super) struct Facts<'a> {
    pub(super) admission: Admission,
    /// Whether what the job's Pods need is there.
    pub(super) is_prepared: bool,
    pub(super) stored_findings: &'a Findings,
    pub(super) account: &'a Account,
    pub(super) actions: &'a [Action],
    /// The name of the record.
    pub(super) name: &'a str,
}

impl<K: JobKind> Rollout<K> {
    pub(super) fn new(
        Record { spec, status, nodes }: Record,
        newer: Vec<(String, JobStatus)>,
        previous: Option<Record>,
        now: Timestamp,
    ) -> Self {
        let has_begun = nodes.state() != JobState::New;
        Self {
            reading: Reading::new(has_begun.then(|| Accepted::of_record(&spec, &status))),
            memory: Memory::resuming(&nodes, &status),
            newer,
            previous,
            first_seen: now,
            version: 0,
            revision: nodes.revision(),
            spec,
            status,
            nodes,
        }
    }

    /// Whether there is anything to store. A job that is about to begin gets its record then.
    pub(super) fn has_content(&self) -> bool {
        self.nodes.state() != JobState::New || !self.status.waits.is_empty()
    }

    pub(super) fn mark(&self, job: &Job, record_uid: &str) -> Option<Mark> {
        let mut mark = Mark::new(job, self.reading.accepted.as_ref()?.digests.clone());
        mark.rollout = Some(record_uid.to_owned());
        mark.nodes = self.spec.chosen.as_ref().map(|chosen| chosen.count);
        Some(mark)
    }

    /// For a revision. `record` is set once the API server has its nodes.
    pub(super) fn report(
        &self,
        job: &Job,
        world: &World,
        plan: &Plan,
        record: Option<RecordName>,
    ) -> Report {
        let (task, terms) = self.reading.work.clone().unzip();
        let terms = terms.or_else(|| Terms::of(job, &K::SHAPE).ok().map(Arc::new));
        let state = (&self.nodes, &self.memory);
        let census =
            terms.as_ref().map(|terms| plan::census((task.as_deref(), terms), world, state));
        let standing = self.reading.policy.as_ref().and_then(|policy| policy.standing());
        // A refresh that is held takes nothing from the nodes, but an edit may have.
        let is_known = self.nodes.state() != JobState::New
            || job.revision.as_ref().is_some_and(|it| it.revision.cause == RevisionCause::Edit);
        let is_labelled = is_known && standing.is_some_and(|it| it.warm_label.is_some());
        let warmth = terms.filter(|_| is_labelled).map(|it| plan::warmth(&it, world, &self.nodes));
        Report {
            record,
            warmth,
            ..Report::new(&self.spec, &self.status, plan, census.unwrap_or_default())
        }
    }

    pub(super) fn plan(&mut self, job: &Job, view: &View, mut facts: Facts) -> Plan {
        if !self.nodes.state().is_finished() {
            let actions = plan::actions_for(job, facts.name, facts.actions);
            self.memory.take_in(&actions, (facts.name, &self.spec.owner.uid), &self.status.waits);
        }
        let policy = self.reading.policy.as_ref();
        if let Some(message) = policy.and_then(|policy| policy.mismatch(view.world.fleet)) {
            facts.is_prepared = false;
            if !matches!(facts.admission, Admission::Stopped(_)) {
                facts.admission = Admission::Held(policy_wait(job, message));
            }
        }
        facts.admission = self.memory.steer(facts.actions, facts.admission);
        let plan = self.decide(job, view, &facts);
        let accepted = self.reading.accepted.as_ref();
        let waits = if plan.is_survey { &self.status.waits } else { &plan.waits };
        let status = NodeRolloutStatus {
            tuned: accepted.and_then(|accepted| accepted.tuned_since(&self.spec)),
            ignored_edits: self.reading.ignored_edits.clone(),
            ..self.memory.to_store(&self.nodes, plan.wave, waits)
        };
        self.version += u64::from(status != self.status || self.revision != self.nodes.revision());
        (self.status, self.revision) = (status, self.nodes.revision());
        plan
    }

    fn decide(&mut self, job: &Job, view: &View, facts: &Facts) -> Plan {
        let mut plan = Plan::default();
        if self.nodes.state().is_finished() {
            return plan;
        }
        let (is_new, policy) = (self.nodes.state() == JobState::New, self.reading.policy.clone());
        let may_begin = policy.is_some() && facts.is_prepared;
        let Some((task, terms)) = self.reading.work.clone().filter(|_| may_begin || !is_new) else {
            match facts.admission.clone() {
                Admission::Stopped(cause) => {
                    let (status, memory) = (&mut self.nodes, &mut self.memory);
                    plan.faults.extend(
                        plan::abandon(&K::SHAPE, status, memory, cause, view.world.now).err(),
                    );
                    if is_new {
                        self.accept(
                            job,
                            Accepted::of_refused_spec(&job.fields(&K::SHAPE)),
                            None,
                            false,
                        );
                    }
                }
                Admission::Held(wait) if self.nodes.state() != JobState::Halted => {
                    plan.waits.push(wait);
                }
                Admission::Held(_) | Admission::Open | Admission::Preparing => {}
            }
            return plan;
        };
        if let (true, Some(policy)) = (is_new, &policy) {
            plan = self.begin(job, (&task, &terms.targets, policy), view);
            if self.nodes.state() == JobState::New {
                return plan;
            }
        }
        let faults = std::mem::take(&mut plan.faults);
        let ended = std::mem::take(&mut self.newer);
        let newer = ended.iter().map(|(name, nodes)| Newer { name, nodes });
        let newer: Vec<_> = newer.chain(view.newer.iter().copied()).collect();
        facts.account.draw(|share, ledger| {
            let inputs = Inputs {
                world: view.world,
                task: &*task,
                terms: &terms,
                policy: policy.as_deref(),
                admission: &facts.admission,
                pods: view.pods,
                is_taken: view.is_taken,
                is_disrupted: &|node| ledger.is_disrupted(node),
                newer: &newer,
                share,
                stored_findings: facts.stored_findings,
            };
            plan = plan::plan(&inputs, &mut self.nodes, &mut self.memory);
            plan.demand.clone()
        });
        plan.faults.extend(faults);
        plan
    }

    fn begin(
        &mut self,
        job: &Job,
        (task, targets, policy): (&K::Task, &Targets, &Policy),
        view: &View,
    ) -> Plan {
        let (world, has_selector) = (view.world, matches!(targets, Targets::Matching(_)));
        let selection = task.validate_nodes(targets, world.fleet, world.fence);
        // A node that joined or was labelled just before the job may not have reached the cache.
        let is_in_doubt = selection.nodes.is_empty()
            || !selection.refused.is_empty()
            || view.lists_before_choosing && has_selector;
        let is_open = job.revision.is_some();
        if is_in_doubt && !is_open && world.freshness.nodes_listed < self.first_seen {
            return Plan { relist: Lists::NODES, ..Plan::default() };
        }
        let (state, previous) = ((&mut self.nodes, &mut self.memory), self.previous.take());
        let begun = if is_open {
            plan::begin_open((task, policy), (&selection, previous.as_ref()), &world, state)
        } else {
            plan::begin((task, policy), &selection, &world, state)
        };
        let (count, selector) = (selection.fenced_out.len(), world.fence.to_string());
        self.spec.left_out = (count > 0).then_some(LeftOut { count, selector });
        let is_refused = self.nodes.nodes().len() < selection.nodes.len();
        let accept = if is_refused { Accepted::of_refused_spec } else { Accepted::of_valid_spec };
        (self.spec.profiles, self.spec.began) = (task.profiles(), Some(world.now));
        self.accept(job, accept(&job.fields(&K::SHAPE)), Some(policy), is_open);
        Plan { faults: Vec::from_iter(begun.err()), ..Plan::default() }
    }

    /// Fixes the record's spec.
    fn accept(&mut self, job: &Job, accepted: Accepted, policy: Option<&Policy>, is_open: bool) {
        let annotations = job.annotations.iter().filter(|(key, _)| *key != ACCEPTED_ANNOTATION);
        let annotations =
            annotations.map(|(key, value)| (key.clone(), text::clip(value, LONGEST_ANNOTATION)));
        self.spec.annotations = annotations.collect();
        self.spec.policy = policy.map(|policy| policy.source.clone()).unwrap_or_default();
        self.spec.chosen = Some(record::chosen(self.nodes.nodes(), is_open));
        (self.spec.fields, self.spec.digests) = (accepted.fields.clone(), accepted.digests.clone());
        self.reading.accepted = Some(accepted);
    }
}
