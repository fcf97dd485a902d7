//! A job's spec and annotations, parsed once for each change.

use std::sync::Arc;

use nodeward_api::{Halt, Wait};

use crate::accepted::Accepted;
use crate::plan::Admission;
use crate::{Job, JobKind, PAUSED_ANNOTATION, Policies, Policy, Problem, Terms};

pub(super) struct Reading<K: JobKind> {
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
    pub(super) fn refresh(&mut self, job: &Job, kind: &K, policies: &Policies, is_finished: bool) {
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
                if !is_finished {
                    accepted.tune(&current);
                }
                self.ignored_edits = accepted.ignored_edits(&current);
                (Terms::parse_accepted(&accepted.fields), kind.parse(job, &accepted.fields))
            }
        };
        let policy = policies.of(job);
        let invalid = |message| Admission::Stopped(Halt::Invalid { message });
        let held = |message| Admission::Held(Wait::Input { message });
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
