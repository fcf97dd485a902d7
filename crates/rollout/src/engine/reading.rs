//! A job's spec and annotations, parsed once for each change.

use std::sync::Arc;

use nodeward_core::task::JobState;

use crate::accepted::Accepted;
use crate::plan::Gate;
use crate::{Findings, Job, JobKind, PAUSED_ANNOTATION, Policies, Policy, Problem, Terms};

pub(super) struct Reading<K: JobKind> {
    is_current: bool,
    /// `None` until the job has begun: any edit takes effect before that.
    accepted: Option<Accepted>,
    is_accepted_stored: bool,
    stored_findings: Option<Findings>,
    ignored_edits: Vec<String>,
    /// The last that could be read. Nodes under way are followed by it while the job is held.
    work: Option<(Arc<K::Task>, Arc<Terms>)>,
    policy: Option<Arc<Policy>>,
    gate: Gate,
}

impl<K: JobKind> Reading<K> {
    pub(super) fn of(job: &Job, state: JobState) -> Self {
        let accepted = || {
            Accepted::stored_in(job)
                .unwrap_or_else(|| Accepted::of_valid_spec(job, &job.fields(&K::SHAPE)))
        };
        Self {
            is_current: false,
            accepted: (state != JobState::New).then(accepted),
            is_accepted_stored: false,
            stored_findings: None,
            ignored_edits: Vec::new(),
            work: None,
            policy: None,
            gate: Gate::Preparing,
        }
    }

    pub(super) fn expire(&mut self) {
        self.is_current = false;
    }

    pub(super) fn refresh(&mut self, job: &Job, kind: &K, policies: &Policies) {
        if std::mem::replace(&mut self.is_current, true) {
            return;
        }
        let current = job.fields(&K::SHAPE);
        let (terms, task) = match &mut self.accepted {
            None => {
                self.work = None;
                (Terms::parse(&current), kind.parse(job, &current))
            }
            Some(accepted) => {
                accepted.tune(&current);
                self.ignored_edits = accepted.ignored_edits(&current);
                (Terms::parse_tunables(&accepted.fields), kind.parse(job, &accepted.fields))
            }
        };
        self.is_accepted_stored = self.accepted == Accepted::stored_in(job);
        self.stored_findings = Findings::stored_in(job);
        let policy = policies.of(job);
        self.gate = match (terms, task) {
            (Err(common), Err(Problem::Invalid(own))) => Gate::Stopped(format!("{own}; {common}")),
            (Err(cause), _) | (_, Err(Problem::Invalid(cause))) => Gate::Stopped(cause),
            (_, Err(Problem::Hold(cause))) => Gate::Held(cause),
            (Ok(terms), Ok(task)) => {
                self.work = Some((Arc::new(task), Arc::new(terms)));
                match (&policy, job.switch(PAUSED_ANNOTATION)) {
                    (Err(cause), _) => Gate::Held(cause.clone()),
                    (_, Err(cause)) => Gate::Held(cause),
                    (_, Ok(true)) => {
                        Gate::Held(format!("paused by the annotation {PAUSED_ANNOTATION}"))
                    }
                    (_, Ok(false)) => Gate::Open,
                }
            }
        };
        self.policy = policy.ok();
    }

    /// The job begins, by its present spec.
    pub(super) fn accept(&mut self, job: &Job) {
        self.fix(job, Accepted::of_valid_spec(job, &job.fields(&K::SHAPE)));
    }

    pub(super) fn refuse(&mut self, job: &Job) {
        self.fix(job, Accepted::of_refused_spec(job, &job.fields(&K::SHAPE)));
    }

    fn fix(&mut self, job: &Job, accepted: Accepted) {
        self.is_accepted_stored = Accepted::stored_in(job).as_ref() == Some(&accepted);
        self.accepted = Some(accepted);
    }

    /// What the job's annotation should hold, if it does not.
    pub(super) fn unstored(&self) -> Option<&Accepted> {
        self.accepted.as_ref().filter(|_| !self.is_accepted_stored)
    }

    pub(super) fn stored_findings(&self) -> Option<&Findings> {
        self.stored_findings.as_ref()
    }

    pub(super) fn ignored_edits(&self) -> &[String] {
        &self.ignored_edits
    }

    pub(super) fn task(&self) -> Option<&Arc<K::Task>> {
        self.work.as_ref().map(|(task, _)| task)
    }

    pub(super) fn work(&self) -> Option<(Arc<K::Task>, Arc<Terms>)> {
        self.work.clone()
    }

    pub(super) fn policy(&self) -> Option<&Arc<Policy>> {
        self.policy.as_ref()
    }

    pub(super) fn gate(&self) -> Gate {
        self.gate.clone()
    }
}
