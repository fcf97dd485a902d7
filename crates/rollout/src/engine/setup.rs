//! What a job's Pods need around them: made before the first node, and removed before the last write.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use nodeward_api::{Halt, Wait};
use nodeward_core::Backoff;
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::shared::Shared;
use crate::plan::Admission;
use crate::{Job, JobKind, Problem};

const LONGEST_RETRY_DELAY: Duration = Duration::from_secs(8);
const REFRESH_EVERY: Duration = Duration::from_secs(30);
/// A Pod is made with nothing older than this, so that a login which was just renewed is in it.
const FRESH_FOR: Duration = Duration::from_secs(2);

/// When [`JobKind::refresh`] last ran. The lock keeps two from running at once.
pub(super) type Refreshed = Arc<Mutex<Instant>>;

/// A call of the [`JobKind`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Call {
    Prepare,
    Refresh,
    CleanUp,
}

#[derive(PartialEq)]
enum State {
    Absent,
    Calling(Call),
    /// With the time of the next refresh.
    Ready(Timestamp),
    Refused(String),
    Gone,
}

pub(super) struct Setup {
    state: State,
    /// Why the last try failed, and when to make the next.
    hold: Option<(String, Timestamp)>,
    backoff: Backoff,
    refreshed: Refreshed,
}

impl Setup {
    pub(super) fn new() -> Self {
        Self {
            state: State::Absent,
            hold: None,
            backoff: Backoff::up_to(LONGEST_RETRY_DELAY),
            refreshed: Arc::new(Mutex::new(Instant::now())),
        }
    }

    pub(super) fn refreshed(&self) -> Refreshed {
        self.refreshed.clone()
    }

    pub(super) fn admission(&self) -> Admission {
        match (&self.state, &self.hold) {
            (State::Ready(_) | State::Calling(Call::Refresh), _) => Admission::Open,
            (State::Refused(cause), _) => {
                Admission::Stopped(Halt::Invalid { message: cause.clone() })
            }
            (_, Some((cause, _))) => Admission::Held(Wait::Input { message: cause.clone() }),
            (_, None) => Admission::Preparing,
        }
    }

    /// The call that keeps it up, or when one will be due.
    pub(super) fn keep_up(&mut self, now: Timestamp) -> Result<Call, Option<Timestamp>> {
        let (call, due) = match self.state {
            State::Ready(due) => (Call::Refresh, due),
            State::Absent => (Call::Prepare, self.hold.as_ref().map_or(now, |(_, due)| *due)),
            State::Calling(_) | State::Refused(_) | State::Gone => return Err(None),
        };
        if now < due {
            return Err(Some(due));
        }
        self.state = State::Calling(call);
        Ok(call)
    }

    /// Also when this process prepared nothing: the one before it may have.
    pub(super) fn take_down(&mut self, has_task: bool) -> Option<Call> {
        if self.is_calling() || self.is_gone() {
            return None;
        }
        self.state = if has_task { State::Calling(Call::CleanUp) } else { State::Gone };
        has_task.then_some(Call::CleanUp)
    }

    pub(super) fn end(&mut self, result: Result<(), Problem>, now: Timestamp) {
        (self.state, self.hold) = match result {
            _ if self.state == State::Calling(Call::CleanUp) => (State::Gone, None),
            Ok(()) => (State::Ready(now + REFRESH_EVERY), None),
            Err(Problem::Invalid(cause)) => (State::Refused(cause), None),
            Err(Problem::Hold(cause)) => {
                (State::Absent, Some((cause, now + self.backoff.next_delay())))
            }
        };
    }

    pub(super) fn is_calling(&self) -> bool {
        matches!(self.state, State::Calling(_))
    }

    pub(super) fn is_gone(&self) -> bool {
        self.state == State::Gone
    }
}

impl<K: JobKind> Shared<K> {
    /// One that fails leaves the job with what it has.
    pub(super) async fn refresh(&self, job: &Job, task: &K::Task, refreshed: &Refreshed) {
        let mut last = refreshed.lock().await;
        if last.elapsed() >= FRESH_FOR {
            if let Err(problem) = self.kind.refresh(job, task).await {
                tracing::warn!(controller = K::SHAPE.name, job = job.meta.name, "{problem}");
            }
            *last = Instant::now();
        }
    }

    pub(super) async fn call(
        &self,
        call: Call,
        job: &Job,
        task: Arc<K::Task>,
        refreshed: Refreshed,
    ) -> Result<(), Problem> {
        match call {
            Call::Prepare => return self.kind.prepare(job, &task).await,
            Call::Refresh => self.refresh(job, &task, &refreshed).await,
            Call::CleanUp => {
                // A refresh that is under way would make it all again.
                let _held = refreshed.lock().await;
                let mut backoff = Backoff::up_to(LONGEST_RETRY_DELAY);
                while let Err(error) = self.kind.clean_up(job, &task).await {
                    self.note_failure(&job.meta.name, &error);
                    if !error.is_transient() && !error.is_conflict() {
                        break;
                    }
                    tokio::time::sleep(backoff.next_delay()).await;
                }
            }
        }
        Ok(())
    }
}
