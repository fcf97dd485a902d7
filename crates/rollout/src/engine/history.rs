//! Closes the records that have lost their job or given way to a later revision, and deletes them
//! when their time is over.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use nodeward_api::{Halt, NodeRollout, Owner, Phase, RevisionId};
use nodeward_core::{ApiError, Backoff, Objects};
use serde_json::value::RawValue;

use super::options::History;
use super::owners::Sort;
use super::shared::{RecordSummary, Shared};
use crate::record::{self, record_name};
use crate::{Desired, Job, JobKind};

/// Each sweep looks at all records, so changes are gathered for this long.
const PAUSE: Duration = Duration::from_secs(1);
const LONGEST_SLEEP: Duration = Duration::from_secs(3600);
const LONGEST_RETRY_DELAY: Duration = Duration::from_secs(60);

#[derive(Debug, Default, PartialEq)]
struct Sweep<'a> {
    /// The names of the records that seem to have lost their job, or whose job has ended without them.
    close: Vec<&'a str>,
    /// Names and UIDs.
    delete: Vec<(&'a str, &'a str)>,
    next_expiry: Option<Timestamp>,
}

/// `job_of` gives whether the record's job has finished, or `None` if it has no job.
fn sweep<'a>(
    records: impl Iterator<Item = &'a RecordSummary>,
    job_of: impl Fn(&RecordSummary) -> Option<bool>,
    history: History,
    now: Timestamp,
) -> Sweep<'a> {
    let (mut sweep, mut closed) = (Sweep::default(), Vec::new());
    for record in records {
        match (job_of(record), record.owner_gone) {
            (None, Some(since)) => closed.push((since, record)),
            (None, None) => sweep.close.push(&record.name),
            (Some(true), _) if !record.phase.is_finished() => sweep.close.push(&record.name),
            (Some(_), _) => {}
        }
    }
    closed.sort_by_key(|(since, _)| std::cmp::Reverse(*since));
    for (place, (since, record)) in closed.into_iter().enumerate() {
        let expiry = since.checked_add(history.retention).unwrap_or(Timestamp::MAX);
        if place >= history.limit || expiry <= now {
            sweep.delete.push((&record.name, &record.uid));
        } else {
            sweep.next_expiry = Some(expiry);
        }
    }
    sweep
}

/// The names and UIDs of the owner's closed records beyond the latest `limit`.
fn surplus<'a>(
    records: impl Iterator<Item = &'a RecordSummary>,
    desired: &Desired,
    limit: usize,
) -> Vec<(&'a str, &'a str)> {
    let Some(last) = &desired.revision else { return Vec::new() };
    let earlier = records.filter_map(|record| {
        let number = record.revision.as_ref()?.number;
        let is_own = record.owner.as_ref()?.uid == desired.owner.uid;
        (is_own && number < last.number && record.phase.is_finished()).then_some((number, record))
    });
    let mut earlier: Vec<_> = earlier.collect();
    earlier.sort_by_key(|(number, _)| std::cmp::Reverse(*number));
    let is_needed =
        |it: &RecordSummary| last.previous.as_ref().is_some_and(|name| name.uid == it.uid);
    let old = earlier.into_iter().skip(limit).filter(|(_, record)| !is_needed(record));
    old.map(|(_, record)| (record.name.as_str(), record.uid.as_str())).collect()
}

impl<K: JobKind> Shared<K> {
    /// Never returns.
    pub(super) async fn keep_history(&self) {
        let (mut records, mut jobs) = (self.summaries.subscribe(), self.jobs.subscribe());
        let mut desired = self.owners.desired.subscribe();
        let mut ended = std::pin::pin!(self.backings.changes());
        let mut backoff = Backoff::up_to(LONGEST_RETRY_DELAY);
        loop {
            drop((records.take(), jobs.take(), desired.take()));
            let sleep = match self.sweep_records(&self.summaries.read()).await {
                Ok(next) => {
                    backoff.reset();
                    let left = next.map(|time| time.duration_since(Timestamp::now()));
                    left.map_or(LONGEST_SLEEP, |left| left.try_into().unwrap_or_default())
                }
                Err(error) => {
                    self.context.metrics().retrying(K::SHAPE.name, "history", &error);
                    tokio::time::sleep(backoff.next_delay()).await;
                    Duration::ZERO
                }
            };
            tokio::time::sleep(PAUSE).await;
            tokio::select! {
                _ = records.next() => {}
                _ = jobs.next() => {}
                _ = desired.next() => {}
                _ = futures::StreamExt::next(&mut ended) => {}
                () = tokio::time::sleep(sleep.min(LONGEST_SLEEP)) => {}
            }
        }
    }

    /// One record that cannot be written stops no other.
    async fn sweep_records(
        &self,
        records: &Objects<RecordSummary>,
    ) -> Result<Option<Timestamp>, ApiError> {
        let job_of = |record: &RecordSummary| {
            let owner = record.owner.as_ref()?;
            let id = record.revision.as_ref().map_or(&owner.uid, |revision| &revision.id);
            // The engine has a last write to make.
            if record.name == record_name(K::SHAPE.name, &owner.name, id)
                && self.backings.is_open(id)
            {
                return Some(false);
            }
            let sort = self.owners.sort_of(owner)?;
            let object = self.owners.object(sort, &owner.name);
            let object = object.filter(|it| Self::owns(it, (&record.name, owner, id)))?;
            Some(self.has_moved_on(sort, &object, record.revision.as_ref()))
        };
        // One that cannot be read may be a later release's.
        let is_ours = |it: &&Arc<RecordSummary>| {
            it.owner.as_ref().is_some_and(|it| self.owners.sort_of(it).is_some())
        };
        let all = || records.values().filter(is_ours).map(AsRef::as_ref);
        let mut sweep = sweep(all(), job_of, self.options.history, Timestamp::now());
        for desired in Sort::BOTH.into_iter().flat_map(|sort| self.owners.all(sort)) {
            let standing = self.owners.standing(&desired.job).filter(|_| desired.is_standing);
            let limit = standing.map_or(desired.history_limit, |it| it.history_limit);
            sweep.delete.extend(surplus(all(), &desired, limit));
        }
        let mut result = self.expire_actions().await.map(|()| sweep.next_expiry);
        for name in sweep.close {
            result = self.close_record(name).await.and(result);
        }
        for (name, uid) in sweep.delete {
            result = self.delete_record(name, uid).await.and(result);
        }
        result
    }

    fn owns(object: &Job, (record, owner, id): (&str, &Owner, &str)) -> bool {
        object.meta.deletion_timestamp.is_none()
            && object.meta.uid == owner.uid
            && record == record_name(K::SHAPE.name, &object.meta.name, id)
    }

    /// Whether the owner has no more use for its record of this revision.
    fn has_moved_on(&self, sort: Sort, object: &Job, revision: Option<&RevisionId>) -> bool {
        let last = self.owners.get(sort, &object.meta.name).map(|it| it.revision);
        match (last, revision) {
            (None, None) => object.is_finished(),
            (None, Some(_)) => true,
            (Some(last), None) => last.is_some_and(|it| it.record.is_some()),
            (Some(last), Some(own)) => last.is_some_and(|it| it.number > own.number),
        }
    }

    /// Reads both afresh: after a restore of etcd, one cache can be ahead of the other.
    async fn close_record(&self, name: &str) -> Result<(), ApiError> {
        let Some(mut rollout) = self.records.rollouts.get::<NodeRollout>(name).await? else {
            return Ok(());
        };
        let (spec, now) = (&rollout.spec, Timestamp::now());
        let Some(sort) = self.owners.sort_of(&spec.owner) else { return Ok(()) };
        let object = if nodeward_core::text::is_object_name(&spec.owner.name) {
            self.owners.endpoint(sort).get::<Job>(&spec.owner.name).await?
        } else {
            None
        };
        let mut status = rollout.status.take().unwrap_or_default();
        let halt = match object.filter(|it| Self::owns(it, (name, &spec.owner, spec.id()))) {
            Some(_) if status.phase.is_finished() => return Ok(()),
            Some(object) if !self.has_moved_on(sort, &object, spec.revision.as_ref()) => {
                return Ok(());
            }
            Some(job) if spec.revision.is_some() || self.owners.is_standing(&job) => None,
            Some(_) => Some(Halt::OwnerEnded),
            None => {
                status.owner_gone.get_or_insert(now);
                Some(Halt::OwnerGone)
            }
        };
        if !status.phase.is_finished() {
            let phase = if halt.is_some() { Phase::Abandoned } else { Phase::Superseded };
            (status.phase, status.wave, status.waits) = (phase, None, Vec::new());
            status.halt = status.halt.or(halt).or(status.findings.withdrawn.clone());
        }
        let earlier = std::mem::take(&mut status.conditions);
        rollout.status = Some(record::with_text(&rollout.spec, status, &earlier, now));
        let written: Box<RawValue> = self.records.rollouts.replace_status(name, &rollout).await?;
        self.summaries.record(&written);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use jiff::SignedDuration;

    use super::*;

    #[test]
    fn a_record_goes_only_after_its_job_by_age_or_by_number() {
        let day = |days: i64| Timestamp::UNIX_EPOCH + SignedDuration::from_hours(24 * days);
        let record = |name: &str, phase, gone: Option<i64>| RecordSummary {
            name: name.to_owned(),
            phase,
            owner_gone: gone.map(day),
            ..RecordSummary::default()
        };
        let records = [
            record("running", Phase::Running, None),
            record("finished", Phase::Completed, None),
            record("overtaken", Phase::Running, None),
            record("orphan", Phase::Running, None),
            record("expired", Phase::Failed, Some(10)),
            record("older", Phase::Completed, Some(11)),
            record("newer", Phase::Completed, Some(50)),
        ];
        let job_of = |record: &RecordSummary| match record.name.as_str() {
            "running" => Some(false),
            "finished" | "overtaken" => Some(true),
            _ => None,
        };
        let with = |history| sweep(records.iter(), job_of, history, day(100));
        let (close, delete) = (vec!["overtaken", "orphan"], vec![("expired", "")]);
        assert_eq!(with(History::default()), Sweep { close, delete, next_expiry: Some(day(101)) });
        let only_one = with(History { limit: 1, ..History::default() });
        assert_eq!(only_one.delete, [("older", ""), ("expired", "")]);
    }
}
