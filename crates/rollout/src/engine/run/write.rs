//! Passes a run's state on: to its record, to its job's status, and to the reconciler.

use jiff::Timestamp;
use nodeward_api::desired::RecordName;
use nodeward_core::task::JobState;

use super::{Completion, Output, Run};
use crate::desired::Report;
use crate::engine::record_writer::Wanted;
use crate::engine::rollout::{Rollout, View};
use crate::plan::Plan;
use crate::{JobKind, OfRevision};

impl<K: JobKind> Run<K> {
    /// Starts the batch that is due, if any. Gives the time when one will be.
    pub(super) fn write_record(
        &mut self,
        now: Timestamp,
        is_last: bool,
        output: &mut Output,
    ) -> Option<Timestamp> {
        let Rollout { spec, status, nodes, version, .. } = &self.rollout;
        let (name, awaits_permits) = (&self.name, self.awaits_permits);
        let wanted = Wanted { name, spec, status, nodes, version: *version, awaits_permits };
        let due = self.record_writer.due(wanted)?;
        if now < due && !is_last {
            return Some(due);
        }
        let (shared, batch) = (self.shared.clone(), self.record_writer.begin(wanted, now));
        output.requests.push(Box::pin(async move {
            Completion::Record(Box::new(shared.write_batch(batch).await))
        }));
        None
    }

    /// Likewise for the job.
    pub(super) fn write_job(&mut self, now: Timestamp, output: &mut Output) -> Option<Timestamp> {
        let job = match self.job.revision.as_deref() {
            None => self.job.clone(),
            Some(OfRevision { is_standing: false, .. }) => return None,
            Some(OfRevision { owner, .. }) => {
                let jobs = self.shared.jobs.read();
                jobs.get(&owner.name).filter(|job| job.meta.uid == owner.uid)?.clone()
            }
        };
        let due = self.job_writer.prepare::<K>(&job, (&self.name, &self.rollout), now);
        let has_begun = self.rollout.nodes.state() != JobState::New && self.job.revision.is_none();
        let record = self.record_writer.committed().filter(|_| has_begun);
        let mark = record.and_then(|record| self.rollout.mark(&job, &record.uid));
        let is_stored = |version| self.record_writer.has_stored(version);
        match self.job_writer.next(&job, mark, is_stored, now) {
            Ok(write) => {
                let shared = self.shared.clone();
                output.requests.push(Box::pin(async move {
                    Completion::Job(shared.write_job(&job, write).await)
                }));
                None
            }
            Err(mark_at) => due.into_iter().chain(mark_at).min(),
        }
    }

    /// For a revision: tells the reconciler what the record has. Gives the time when that is due, if not now.
    pub(super) fn report(&mut self, plan: &Plan, view: &View) -> Option<Timestamp> {
        self.job.revision.as_ref()?;
        let (hold, committed) = (self.hold(), self.record_writer.committed());
        // While nodes are at work, the record may never quite catch up.
        let is_busy = plan.demand.held > 0 && committed.is_some();
        if !self.record_writer.has_stored(self.rollout.version) && !is_busy && hold.is_none() {
            return None;
        }
        if let Err(due) = self.reporter.take_turn(is_busy, view.world.now) {
            return Some(due);
        }
        let record =
            committed.map(|it| RecordName { name: self.name.clone(), uid: it.uid.clone() });
        let report = self.rollout.report(&self.job, &view.world, plan, record);
        self.shared.reports.publish(&self.job, hold.into_iter().fold(report, Report::held));
        None
    }
}
