//! Why a change to hosts must not start now: the job was forgotten, or another controller runs it.

use jiff::{SignedDuration, Timestamp};
use nodeward_core::task::{JobStatus, NodeState};
use nodeward_core::text;

use crate::accepted::Accepted;
use crate::{Findings, Job};

/// While `"true"`, a job runs although it was over a day old when nodeward first saw it.
pub const ALLOW_OLD_ANNOTATION: &str = "nodeward.dev/allow-old";
const FORGOTTEN_AFTER: SignedDuration = SignedDuration::from_hours(24);
/// KubeEdge's default time for one step on a node.
const RIVAL_IS_GONE_AFTER: SignedDuration = SignedDuration::from_mins(5);

/// Why no further host is changed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Hold {
    /// The cause, and the way out.
    pub reason: String,
    /// When it ends by itself. `None` if it waits for [`ALLOW_OLD_ANNOTATION`].
    pub until: Option<Timestamp>,
}

impl Hold {
    /// What would hold this job now, if its work changes hosts.
    pub fn of(job: &Job, status: &JobStatus, now: Timestamp) -> Option<Self> {
        Findings::of(job, status, now).hold(job, now)
    }
}

impl Findings {
    /// What the job has stored, or else what its first sight shows.
    pub(crate) fn of(job: &Job, status: &JobStatus, now: Timestamp) -> Self {
        let mut findings = Self::stored_in(job).unwrap_or_else(|| {
            let mut first = Self::new(job);
            first.is_forgotten = is_forgotten(job, status, now);
            first
        });
        findings.note_rival(job);
        findings
    }

    pub(crate) fn note_rival(&mut self, job: &Job) {
        let writes = job.other_writers.iter().chain(&self.rival);
        self.rival = writes.max_by_key(|write| write.time).cloned();
    }

    pub(crate) fn hold(&self, job: &Job, now: Timestamp) -> Option<Hold> {
        if self.is_forgotten && job.switch(ALLOW_OLD_ANNOTATION) != Ok(true) {
            let reason = format!(
                "held, because the job was over a day old when nodeward first saw it: if it should \
                 still run, run `kubectl nodeward resume {}` or annotate it with \
                 {ALLOW_OLD_ANNOTATION}=true",
                job.meta.name
            );
            return Some(Hold { reason, until: None });
        }
        let rival = self.rival.as_ref()?;
        let until = rival.time.checked_add(RIVAL_IS_GONE_AFTER).ok().filter(|end| *end > now)?;
        let reason = format!(
            "another controller ({:?}) has written this job's status: switch off KubeEdge's task \
             manager and its node task controllers. If it writes no more, the job goes on at \
             {until:.0}",
            text::clip(&rival.manager, 80)
        );
        Some(Hold { reason, until: Some(until) })
    }
}

/// Also a job that another controller began and then left for as long.
fn is_forgotten(job: &Job, status: &JobStatus, now: Timestamp) -> bool {
    let is_old = |time: Timestamp| now.duration_since(time) > FORGOTTEN_AFTER;
    let has_started = status.nodes().iter().any(|node| node.state != NodeState::Pending);
    let last_write = job.other_writers.iter().map(|write| write.time).max();
    Accepted::stored_in(job).is_none()
        && job.meta.creation_timestamp.is_some_and(is_old)
        && (!has_started || last_write.is_some_and(is_old))
}

#[cfg(test)]
mod tests {
    use nodeward_core::task::{JobState, NodeStatus};
    use serde_json::{Value, json};

    use super::*;

    const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);

    /// A job of this age, whose status another controller last wrote so many minutes ago.
    fn job(hours: i64, rival_minutes: Option<i64>, annotations: &Value) -> Job {
        let write = |minutes| {
            let time = NOW - SignedDuration::from_mins(minutes);
            json!({"manager": "cloudcore", "subresource": "status", "time": time})
        };
        let metadata = json!({
            "uid": "u", "creationTimestamp": NOW - SignedDuration::from_hours(hours),
            "annotations": annotations, "managedFields": Vec::from_iter(rival_minutes.map(write)),
        });
        serde_json::from_str(&json!({"metadata": metadata}).to_string()).unwrap()
    }

    #[test]
    fn only_a_job_that_nobody_has_attended_for_a_day_is_forgotten() {
        let mut node = NodeStatus::pending("a");
        node.state = NodeState::Running;
        let begun = JobStatus::restore(JobState::Running, String::new(), None, vec![node]);
        let (new, bare) = (JobStatus::default(), json!({}));
        let is_held = |job: Job, status| Hold::of(&job, status, NOW).is_some();
        assert!(is_held(job(25, None, &bare), &new) && !is_held(job(23, None, &bare), &new));
        assert!(is_held(job(99, Some(3000), &bare), &begun));
        assert!(!is_held(job(99, Some(60), &bare), &begun));
        assert!(!is_held(job(25, None, &json!({ALLOW_OLD_ANNOTATION: "true"})), &new));

        let seen_in_time = json!(Findings::of(&job(1, None, &bare), &new, NOW)).to_string();
        assert!(!is_held(job(99, None, &json!({crate::findings::ANNOTATION: seen_in_time})), &new));
    }

    #[test]
    fn a_rivals_write_holds_for_five_minutes_even_when_its_record_is_gone() {
        let mut findings = Findings::of(&job(1, Some(2), &json!({})), &JobStatus::default(), NOW);
        let overwritten = job(1, None, &json!({}));
        findings.note_rival(&overwritten);
        let until = NOW + SignedDuration::from_mins(3);
        assert_eq!(findings.hold(&overwritten, NOW).unwrap().until, Some(until));
        assert_eq!(findings.hold(&overwritten, until), None);
    }
}
