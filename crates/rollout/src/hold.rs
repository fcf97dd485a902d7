//! Why a change to hosts must not start now: the job was restored or forgotten, or another
//! controller runs it.

use jiff::{SignedDuration, Timestamp};
use nodeward_api::{Findings, Wait};
use nodeward_core::text;

use crate::annotations::ALLOW_OLD_ANNOTATION;
use crate::job::Job;
use crate::mark::Mark;

const FORGOTTEN_AFTER: SignedDuration = SignedDuration::from_hours(24);
/// KubeEdge's default time for one step on a node.
const RIVAL_IS_GONE_AFTER: SignedDuration = SignedDuration::from_mins(5);

/// What would hold a job that has no record yet, if its work changes hosts.
pub fn first_hold(job: &Job, now: Timestamp) -> Option<Wait> {
    let restored = Mark::is_foreign(job).then_some(Wait::Restored);
    restored.or_else(|| hold(&first_findings(job, now), job, now))
}

/// What a job shows when it gets its record.
pub(crate) fn first_findings(job: &Job, now: Timestamp) -> Findings {
    let mut findings = Findings { is_forgotten: is_forgotten(job, now), ..Findings::default() };
    note_rival(&mut findings, job);
    findings
}

/// Our own writes of the status erase the job's trace of the last rival.
pub(crate) fn note_rival(findings: &mut Findings, job: &Job) {
    let writes = job.other_writers.iter().chain(&findings.rival);
    findings.rival = writes.max_by_key(|write| write.time).cloned();
}

pub(crate) fn hold(findings: &Findings, job: &Job, now: Timestamp) -> Option<Wait> {
    if findings.is_forgotten && job.switch(ALLOW_OLD_ANNOTATION) != Ok(true) {
        return Some(Wait::Forgotten);
    }
    let rival = findings.rival.as_ref()?;
    let until = rival.time.checked_add(RIVAL_IS_GONE_AFTER).ok().filter(|end| *end > now)?;
    Some(Wait::Rival { manager: text::clip(&rival.manager, 80), until })
}

/// Also a job that another controller began and then left for as long.
fn is_forgotten(job: &Job, now: Timestamp) -> bool {
    let is_old = |time: Timestamp| now.duration_since(time) > FORGOTTEN_AFTER;
    let has_started = job.summary.as_ref().is_ok_and(|it| it.counts.pending < it.counts.total);
    let last_write = job.other_writers.iter().map(|write| write.time).max();
    Mark::of(job).is_none()
        && job.revision.is_none()
        && job.meta.creation_timestamp.is_some_and(is_old)
        && (!has_started || last_write.is_some_and(is_old))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);

    /// A job of this age, whose status another controller last wrote so many minutes ago.
    fn job(hours: i64, rival_minutes: Option<i64>, annotations: &Value, status: &Value) -> Job {
        let write = |minutes| {
            let time = NOW - SignedDuration::from_mins(minutes);
            json!({"manager": "cloudcore", "subresource": "status", "time": time})
        };
        let metadata = json!({
            "uid": "u", "creationTimestamp": NOW - SignedDuration::from_hours(hours),
            "annotations": annotations, "managedFields": Vec::from_iter(rival_minutes.map(write)),
        });
        serde_json::from_str(&json!({"metadata": metadata, "status": status}).to_string()).unwrap()
    }

    #[test]
    fn only_a_job_that_nobody_has_attended_for_a_day_is_forgotten() {
        let begun = json!({"phase": "InProgress", "nodeStatus": [{"phase": "InProgress"}]});
        let (new, bare) = (Value::Null, json!({}));
        let is_held = |job: Job| first_hold(&job, NOW).is_some();
        assert!(is_held(job(25, None, &bare, &new)) && !is_held(job(23, None, &bare, &new)));
        assert!(is_held(job(99, Some(3000), &bare, &begun)));
        assert!(!is_held(job(99, Some(60), &bare, &begun)));
        assert!(!is_held(job(25, None, &json!({ALLOW_OLD_ANNOTATION: "true"}), &new)));
    }

    #[test]
    fn a_rivals_write_holds_for_five_minutes_even_when_its_trace_is_gone() {
        let mut findings = first_findings(&job(1, Some(2), &json!({}), &Value::Null), NOW);
        let overwritten = job(1, None, &json!({}), &Value::Null);
        note_rival(&mut findings, &overwritten);
        let until = NOW + SignedDuration::from_mins(3);
        assert_eq!(hold(&findings, &overwritten, NOW).unwrap().until(), Some(until));
        assert_eq!(hold(&findings, &overwritten, until), None);
    }
}
