//! Closes the records that have lost their job, and deletes them when their time is over.

use std::time::Duration;

use jiff::Timestamp;
use nodeward_api::{Halt, NodeRollout, Owner, Phase};
use nodeward_core::{ApiError, Backoff, Kind, Objects};
use serde_json::value::RawValue;

use super::options::History;
use super::shared::{RecordSummary, Shared};
use crate::record::{self, record_name};
use crate::{Job, JobKind};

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

impl<K: JobKind> Shared<K> {
    /// Never returns.
    pub(super) async fn keep_history(&self) {
        let (mut records, mut jobs) = (self.summaries.subscribe(), self.jobs.subscribe());
        let mut ended = std::pin::pin!(self.backings.changes());
        let mut backoff = Backoff::up_to(LONGEST_RETRY_DELAY);
        loop {
            drop((records.take(), jobs.take()));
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
            let job = self.jobs.read().get(&owner.name).cloned();
            let is_finished =
                job.filter(|job| Self::owns(job, &record.name)).map(|job| job.is_finished());
            // The engine has a last write to make.
            let is_running = record.name == record_name(K::SHAPE.name, &owner.name, &owner.uid)
                && self.backings.is_open(&owner.uid);
            if is_running { Some(false) } else { is_finished }
        };
        let Kind { group, name, .. } = K::SHAPE.kind;
        let is_ours = |owner: &Owner| {
            owner.kind == name && owner.api_version.split('/').next() == Some(group)
        };
        // One that cannot be read may be a later release's.
        let all =
            records.values().filter(|it| it.owner.as_ref().is_some_and(is_ours)).map(AsRef::as_ref);
        let sweep = sweep(all, job_of, self.options.history, Timestamp::now());
        let mut result = self.expire_actions().await.map(|()| sweep.next_expiry);
        for name in sweep.close {
            result = self.close_record(name).await.and(result);
        }
        for (name, uid) in sweep.delete {
            result = self.delete_record(name, uid).await.and(result);
        }
        result
    }

    fn owns(job: &Job, record: &str) -> bool {
        job.meta.deletion_timestamp.is_none()
            && record == record_name(K::SHAPE.name, &job.meta.name, &job.meta.uid)
    }

    /// Reads both afresh: after a restore of etcd, one cache can be ahead of the other.
    async fn close_record(&self, name: &str) -> Result<(), ApiError> {
        let Some(mut rollout) = self.records.rollouts.get::<NodeRollout>(name).await? else {
            return Ok(());
        };
        let (owner, now) = (&rollout.spec.owner.name, Timestamp::now());
        let job = if nodeward_core::text::is_object_name(owner) {
            self.jobs.endpoint().get::<Job>(owner).await?
        } else {
            None
        };
        let mut status = rollout.status.take().unwrap_or_default();
        let halt = match job.filter(|job| Self::owns(job, name)) {
            Some(job) if !job.is_finished() || status.phase.is_finished() => return Ok(()),
            Some(_) => Halt::OwnerEnded,
            None => {
                status.owner_gone.get_or_insert(now);
                Halt::OwnerGone
            }
        };
        if !status.phase.is_finished() {
            (status.phase, status.wave, status.waits) = (Phase::Abandoned, None, Vec::new());
            status.halt.get_or_insert(halt);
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
