//! What a job's Pods need around them: made before the first node, and removed before the last write.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use nodeward_core::Backoff;

use super::Done;
use super::run::{News, Turn};
use crate::plan::Gate;
use crate::{Job, JobKind, Problem};

const LONGEST_RETRY_DELAY: Duration = Duration::from_secs(8);
const REFRESH_EVERY: Duration = Duration::from_secs(30);

#[derive(PartialEq)]
enum State {
    Absent,
    Preparing,
    /// With the time of the next refresh.
    Ready(Timestamp),
    Refreshing,
    Refused(String),
    CleaningUp,
    Gone,
}

pub(super) struct Setup {
    state: State,
    /// Why the last try failed, and when to make the next.
    hold: Option<(String, Timestamp)>,
    backoff: Backoff,
}

impl Setup {
    pub(super) fn new() -> Self {
        Self { state: State::Absent, hold: None, backoff: Backoff::up_to(LONGEST_RETRY_DELAY) }
    }

    pub(super) fn gate(&self) -> Gate {
        match (&self.state, &self.hold) {
            (State::Ready(_) | State::Refreshing, _) => Gate::Open,
            (State::Refused(cause), _) => Gate::Stopped(cause.clone()),
            (_, Some((cause, _))) => Gate::Held(cause.clone()),
            (_, None) => Gate::Preparing,
        }
    }

    /// Starts preparing if that is due. Gives the time when it will be.
    pub(super) fn prepare<K: JobKind>(
        &mut self,
        job: &Arc<Job>,
        task: &Arc<K::Task>,
        turn: &mut Turn<K>,
    ) -> Option<Timestamp> {
        if let State::Ready(due) = self.state {
            return self.refresh(due, job, task, turn);
        }
        if self.state != State::Absent {
            return None;
        }
        if let Some((_, retry_at)) =
            self.hold.as_ref().filter(|(_, retry_at)| turn.world.now < *retry_at)
        {
            return Some(*retry_at);
        }
        self.state = State::Preparing;
        let (shared, job, task) = (turn.shared.clone(), job.clone(), task.clone());
        turn.work.spawn(async move {
            Done::Run(job.meta.uid.clone(), News::Prepared(shared.kind.prepare(&job, &task).await))
        });
        None
    }

    /// One that fails leaves the job with what it has.
    fn refresh<K: JobKind>(
        &mut self,
        due: Timestamp,
        job: &Arc<Job>,
        task: &Arc<K::Task>,
        turn: &mut Turn<K>,
    ) -> Option<Timestamp> {
        if turn.world.now < due {
            return Some(due);
        }
        self.state = State::Refreshing;
        let (shared, job, task) = (turn.shared.clone(), job.clone(), task.clone());
        turn.work.spawn(async move {
            if let Err(problem) = shared.kind.refresh(&job, &task).await {
                tracing::warn!(controller = K::SHAPE.name, job = job.meta.name, "{problem}");
            }
            Done::Run(job.meta.uid.clone(), News::Prepared(Ok(())))
        });
        None
    }

    pub(super) fn prepared(&mut self, result: Result<(), Problem>) {
        (self.state, self.hold) = match result {
            Ok(()) => (State::Ready(Timestamp::now() + REFRESH_EVERY), None),
            Err(Problem::Invalid(cause)) => (State::Refused(cause), None),
            Err(Problem::Hold(cause)) => {
                (State::Absent, Some((cause, Timestamp::now() + self.backoff.next_delay())))
            }
        };
    }

    /// Also when this process prepared nothing: the one before it may have.
    pub(super) fn clean_up<K: JobKind>(
        &mut self,
        job: &Arc<Job>,
        task: Option<&Arc<K::Task>>,
        turn: &mut Turn<K>,
    ) {
        if matches!(
            self.state,
            State::Preparing | State::Refreshing | State::CleaningUp | State::Gone
        ) {
            return;
        }
        let Some(task) = task.cloned() else {
            return self.cleaned_up();
        };
        self.state = State::CleaningUp;
        let (shared, job) = (turn.shared.clone(), job.clone());
        turn.work.spawn(async move {
            let mut backoff = Backoff::up_to(LONGEST_RETRY_DELAY);
            while let Err(error) = shared.kind.clean_up(&job, &task).await {
                shared.note_failure(&job.meta.name, &error);
                if !error.is_transient() && !error.is_conflict() {
                    break;
                }
                tokio::time::sleep(backoff.next_delay()).await;
            }
            Done::Run(job.meta.uid.clone(), News::CleanedUp)
        });
    }

    pub(super) fn cleaned_up(&mut self) {
        self.state = State::Gone;
    }

    pub(super) fn is_gone(&self) -> bool {
        self.state == State::Gone
    }
}
