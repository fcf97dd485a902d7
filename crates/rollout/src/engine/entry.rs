//! The life of one unfinished job in the engine: its record is read, run, and read again if it
//! changes under us.

use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use jiff::Timestamp;
use nodeward_api::Wait;
use nodeward_core::{Backoff, Gauges};

use super::backing::Permitted;
use super::load::Loaded;
use super::owners::Sort;
use super::run::Run;
use super::shared::Shared;
use super::telemetry;
use crate::capacity::{Account, Demand};
use crate::desired::Report;
use crate::record::{self, ReadError};
use crate::{Job, JobKind, render};

/// Slices are not watched, so a held job looks again after at most this long.
const LONGEST_LOAD_DELAY: Duration = Duration::from_secs(30);

pub(super) type LoadResult = Result<Option<Loaded>, ReadError>;

enum State<K: JobKind> {
    /// Until this time, or until the job changes.
    Waiting(Timestamp),
    Loading,
    Running(Box<Run<K>>),
}

pub(super) struct Entry<K: JobKind> {
    shared: Arc<Shared<K>>,
    name: String,
    pub(super) job: Arc<Job>,
    /// Whether the job is deleted, or has finished.
    is_stopped: bool,
    state: State<K>,
    /// It outlasts a run, whose nodes are still at work while the record is read again.
    account: Arc<Account>,
    /// Why the record could not be used, with the gauge that lets an alert see the job stand still.
    hold: Option<(String, Gauges)>,
    has_failed_to_load: bool,
    loaded_at: Timestamp,
    backoff: Backoff,
}

impl<K: JobKind> Entry<K> {
    pub(super) fn new(shared: Arc<Shared<K>>, name: String, job: Arc<Job>) -> Self {
        Self {
            account: Arc::new(shared.options.capacity.account(&job.meta.uid)),
            is_stopped: false,
            state: State::Waiting(Timestamp::MIN),
            hold: None,
            has_failed_to_load: false,
            loaded_at: Timestamp::MIN,
            backoff: Backoff::up_to(LONGEST_LOAD_DELAY),
            shared,
            name,
            job,
        }
    }

    pub(super) fn run(&self) -> Option<&Run<K>> {
        if let State::Running(run) = &self.state { Some(run) } else { None }
    }

    pub(super) fn run_mut(&mut self) -> Option<&mut Run<K>> {
        if let State::Running(run) = &mut self.state { Some(run) } else { None }
    }

    pub(super) fn see(&mut self, job: Arc<Job>) {
        let has_changed = job.meta.resource_version != self.job.meta.resource_version;
        self.job = job.clone();
        match &mut self.state {
            State::Running(run) if has_changed => run.see(job),
            State::Waiting(until) if has_changed && *until == Timestamp::MAX => {
                *until = Timestamp::MIN;
            }
            _ => {}
        }
    }

    pub(super) fn is_revision_of(&self, sort: Sort, name: &str) -> bool {
        let revision = self.job.revision.as_ref();
        self.job.meta.name == name && revision.is_some_and(|it| Sort::of(it.is_standing) == sort)
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.is_stopped
    }

    pub(super) fn stop(&mut self) {
        self.is_stopped = true;
        self.run_mut().into_iter().for_each(Run::stop);
    }

    pub(super) fn wake_at(&self) -> Option<Timestamp> {
        match &self.state {
            State::Waiting(until) => Some(*until),
            State::Loading => None,
            State::Running(run) => run.wake_at(),
        }
    }

    /// Whether it may hold slots that nobody knows of yet. One that fails to load stops no other.
    pub(super) fn is_loading(&self) -> bool {
        self.run().is_none() && self.job.has_begun() && !self.has_failed_to_load
    }

    /// The job's reason, if it stands still for a cause that its record cannot show.
    pub(super) fn hold(&self) -> Option<String> {
        self.run().map_or_else(|| Some(self.hold.as_ref()?.0.clone()), Run::hold)
    }

    pub(super) fn is_over(&self) -> bool {
        self.is_stopped
            && match &self.state {
                State::Waiting(_) => true,
                State::Loading => false,
                State::Running(run) => run.is_over(),
            }
    }

    /// The read of its record, if that is due.
    pub(super) fn load(&mut self, now: Timestamp) -> Option<BoxFuture<'static, LoadResult>> {
        if self.run().is_some_and(Run::is_over) && !self.is_stopped {
            if now > self.loaded_at + LONGEST_LOAD_DELAY {
                self.backoff.reset();
            }
            self.state = State::Waiting(now + self.backoff.next_delay());
        }
        if self.is_stopped || !matches!(self.state, State::Waiting(until) if until <= now) {
            return None;
        }
        self.state = State::Loading;
        let (shared, job, name) = (self.shared.clone(), self.job.clone(), self.name.clone());
        Some(Box::pin(async move { shared.load(&job, &name).await }))
    }

    pub(super) fn loaded(&mut self, result: LoadResult, now: Timestamp) {
        self.has_failed_to_load = !matches!(result, Ok(Some(_)));
        let (shared, job) = (self.shared.clone(), self.job.clone());
        let mut until = None;
        match result {
            Ok(Some(loaded)) => {
                let mut run =
                    Run::new(shared, self.name.clone(), job, self.account.clone(), loaded);
                if self.is_stopped {
                    run.stop();
                }
                (self.state, self.hold, self.loaded_at) =
                    (State::Running(Box::new(run)), None, now);
                return;
            }
            Ok(None) => {}
            Err(ReadError::Api(error)) => shared.note_failure(&job.meta.name, &error),
            // It may have finished, and a finished job must never run again.
            Err(ReadError::Status(cause)) => {
                let note = format!("the job is left alone, because in its status {cause}");
                shared.warn(&job, "StatusUnreadable", &note);
                self.let_go();
                until = Some(Timestamp::MAX);
            }
            Err(ReadError::Record { name, problem }) => {
                let remedy = match job.revision {
                    Some(_) => format!("run `kubectl nodeward retry {}`", job.meta.name),
                    None => "delete the job and make a new one".to_owned(),
                };
                let message = format!("{problem}: put it back as it was, or {remedy}");
                let wait = Wait::Record { name, message };
                let reason = render::wait(&wait, &record::first_spec(&job, &K::SHAPE));
                shared.reports.publish(&job, Report::default().held(reason.clone()));
                if self.hold().as_ref() != Some(&reason) {
                    shared.warn(&job, "RecordUnreadable", &reason);
                    self.hold = None;
                    let mut since = telemetry::progress_gauge(shared.context.metrics());
                    since.set(
                        &[("controller", K::SHAPE.name), ("name", &job.meta.name)],
                        now.as_second(),
                    );
                    self.hold = Some((reason, since));
                }
                self.let_go();
            }
        }
        self.state = State::Waiting(until.unwrap_or_else(|| now + self.backoff.next_delay()));
    }

    /// With no record, it backs no change to a host and holds no slot.
    fn let_go(&self) {
        self.shared.backings.publish(&self.job.meta.uid, Permitted::new());
        self.account.draw(|_, _| Demand::default());
    }
}

impl<K: JobKind> Drop for Entry<K> {
    fn drop(&mut self) {
        self.shared.backings.withdraw(&self.job.meta.uid);
        self.shared.reports.withdraw(&self.job.meta.uid);
    }
}
