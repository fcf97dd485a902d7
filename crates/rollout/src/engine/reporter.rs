//! Hands what the engine knows of each revision to the reconciler and to the warm labels.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::channel::mpsc;
use jiff::Timestamp;
use nodeward_core::lock;
use tokio::sync::watch;

use super::owners::Sort;
use crate::desired::Report;
use crate::{Desired, Job};

/// Each report counts all nodes, and may cost a write of the owner's status.
const PAUSE_WHILE_BUSY: Duration = Duration::from_secs(1);
const PAUSE: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Reports {
    /// By revision id.
    latest: watch::Sender<HashMap<String, Arc<Report>>>,
    /// The names of the owners to reconcile.
    queues: Mutex<HashMap<Sort, mpsc::UnboundedSender<String>>>,
}

impl Reports {
    /// The requests from now on.
    pub(super) fn queue(&self, sort: Sort) -> mpsc::UnboundedReceiver<String> {
        let (sender, receiver) = mpsc::unbounded();
        lock(&self.queues).insert(sort, sender);
        receiver
    }

    pub(super) fn request(&self, sort: Sort, name: &str) {
        if let Some(queue) = lock(&self.queues).get(&sort) {
            queue.unbounded_send(name.to_owned()).ok();
        }
    }

    pub(super) fn subscribe(&self) -> watch::Receiver<HashMap<String, Arc<Report>>> {
        self.latest.subscribe()
    }

    /// The report on the current revision.
    pub(super) fn of(&self, desired: &Desired) -> Option<Arc<Report>> {
        self.latest.borrow().get(&desired.id_of(desired.current()?)).cloned()
    }

    /// Does nothing for a job that stands for no revision.
    pub(super) fn publish(&self, job: &Job, report: Report) {
        let Some(revision) = &job.revision else { return };
        let report = Arc::new(Report { generation: job.meta.generation, ..report });
        let is_new = self.latest.send_if_modified(|all| {
            all.insert(job.meta.uid.clone(), report.clone()).is_none_or(|old| old != report)
        });
        if is_new {
            self.request(Sort::of(revision.is_standing), &job.meta.name);
        }
    }

    pub(super) fn withdraw(&self, id: &str) {
        self.latest.send_if_modified(|all| all.remove(id).is_some());
    }
}

/// Spaces one revision's reports.
#[derive(Default)]
pub(super) struct Reporter {
    last: Option<Timestamp>,
}

impl Reporter {
    /// Whether to report now. The error is when to ask again.
    pub(super) fn take_turn(&mut self, is_busy: bool, now: Timestamp) -> Result<(), Timestamp> {
        let due = self.last.map(|last| last + if is_busy { PAUSE_WHILE_BUSY } else { PAUSE });
        due.filter(|due| now < *due).map_or(Ok(()), Err)?;
        self.last = Some(now);
        Ok(())
    }
}
