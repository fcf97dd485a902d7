//! A job's spec and annotations, parsed once for each change.

use std::sync::Arc;

use nodeward_api::{Halt, Wait};

use super::shared::Shared;
use crate::accepted::Accepted;
use crate::plan::Admission;
use crate::{
    Job, JobKind, PAUSED_ANNOTATION, POLICY_ANNOTATION, Policies, Policy, Problem, Subjects, Terms,
    misspelt_annotation,
};

pub(super) struct Reading<K: JobKind> {
    pub(super) subjects: Subjects,
    is_current: bool,
    /// `None` until the job has begun: any edit takes effect before that.
    pub(super) accepted: Option<Accepted>,
    pub(super) ignored_edits: Vec<String>,
    /// The last that could be read. Nodes under way are followed by it while the job is held.
    pub(super) work: Option<(Arc<K::Task>, Arc<Terms>)>,
    pub(super) policy: Option<Arc<Policy>>,
    pub(super) admission: Admission,
}

impl<K: JobKind> Reading<K> {
    pub(super) fn new(accepted: Option<Accepted>) -> Self {
        Self {
            subjects: Subjects::everything(),
            is_current: false,
            accepted,
            ignored_edits: Vec::new(),
            work: None,
            policy: None,
            admission: Admission::Preparing,
        }
    }

    pub(super) fn expire(&mut self) {
        self.is_current = false;
    }

    /// A job that has finished takes no edit.
    pub(super) fn refresh(
        &mut self,
        job: &Job,
        shared: &Shared<K>,
        policies: &Policies,
        is_finished: bool,
    ) {
        if std::mem::replace(&mut self.is_current, true) {
            return;
        }
        let kind = &shared.kind;
        self.subjects = shared.subjects_of(job);
        let current = job.fields(&K::SHAPE);
        let (terms, task) = match &mut self.accepted {
            None => {
                self.work = None;
                (Terms::of(job, &K::SHAPE), kind.parse(job, &current))
            }
            // An edit of any other field would have begun another revision.
            Some(accepted) if job.revision.is_some() => {
                accepted.tune(&current);
                (Terms::of(job, &K::SHAPE), kind.parse(job, &current))
            }
            Some(accepted) => {
                if !is_finished {
                    accepted.tune(&current);
                }
                self.ignored_edits = accepted.ignored_edits(&current);
                (Terms::parse_accepted(&accepted.fields), kind.parse(job, &accepted.fields))
            }
        };
        // Either leaves the job with no policy, so that it does not choose its nodes without the right one.
        let typo = K::ANNOTATIONS.and_then(|own| misspelt_annotation(job, own));
        let policy = match (typo, policies.of(job)) {
            (Some(message), _) => Err(Wait::Input { message }),
            (None, Ok(policy)) => match shared.options.gate_endpoints.objection_to(&policy) {
                Some(message) => Err(policy_wait(job, message)),
                None => Ok(policy),
            },
            (None, missing) => missing,
        };
        let held = |message| Admission::Held(Wait::Input { message });
        // A release or a set goes on once its spec, or the controller's flags, are mended.
        let invalid = |message| match &job.revision {
            Some(revision) if !revision.is_standing => held(message),
            _ => Admission::Stopped(Halt::Invalid { message }),
        };
        self.admission = match (terms, task) {
            (Err(common), Err(Problem::Invalid(own))) => invalid(format!("{own}; {common}")),
            (Err(message), _) | (_, Err(Problem::Invalid(message))) => invalid(message),
            (_, Err(Problem::Hold(message))) => held(message),
            (Ok(terms), Ok(task)) => {
                self.work = Some((Arc::new(task), Arc::new(terms)));
                match (&policy, job.switch(PAUSED_ANNOTATION)) {
                    (Err(wait), _) => Admission::Held(wait.clone()),
                    (_, Err(message)) => held(message),
                    (_, Ok(true)) => Admission::Held(Wait::Paused),
                    (_, Ok(false)) => Admission::Open,
                }
            }
        };
        self.policy = policy.ok();
    }

    pub(super) fn task(&self) -> Option<&Arc<K::Task>> {
        self.work.as_ref().map(|(task, _)| task)
    }
}

/// `message` completes a sentence about the job's policy.
pub(super) fn policy_wait(job: &Job, message: String) -> Wait {
    Wait::Policy { name: job.annotation(POLICY_ANNOTATION).unwrap_or_default().to_owned(), message }
}
