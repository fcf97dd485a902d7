//! Decides where an unfinished job goes on from. A record leads to root on the nodes, so it counts
//! only if its job vouches for it.

use nodeward_api::{NodeRollout, Phase};

use crate::Job;
use crate::mark::Mark;
use crate::record::Stored;

#[derive(Debug, PartialEq)]
pub(super) enum Source<'a> {
    /// Nothing has started, so any record of that name is replaced.
    Afresh,
    /// From the job's status, since it began without a record.
    JobStatus,
    Record(&'a NodeRollout),
    /// Nowhere. The text completes a sentence about the record.
    Held(String),
}

/// `stored` is the record that has the job's record's name.
///
/// The writes of a start come in this order: the record, its slices, its status, the job's mark and
/// the job's status. No Pod is made before the last.
pub(super) fn source<'a>(job: &Job, stored: Option<&'a Stored>) -> Source<'a> {
    let link = Mark::of(job).and_then(|mark| mark.rollout);
    // A webhook may refuse the mark, and someone may remove it.
    let trusted = stored.filter(|stored| match &link {
        Some(uid) => *uid == stored.uid,
        None => stored.is_ours && job.has_begun(),
    });
    let is_whole = |rollout: &NodeRollout| {
        rollout.spec.id() == job.meta.uid
            && rollout.status.as_ref().is_some_and(|status| status.phase != Phase::Pending)
    };
    match (trusted.map(|stored| &stored.rollout), link) {
        // The job was a standing one for a while, and its status says more.
        (Some(Ok(NodeRollout { status: Some(status), .. })), _)
            if status.phase == Phase::Superseded =>
        {
            if job.has_begun() {
                Source::JobStatus
            } else {
                Source::Afresh
            }
        }
        (Some(Ok(rollout)), _) if is_whole(rollout) => Source::Record(rollout),
        (Some(Err(problem)), _) => Source::Held(problem.clone()),
        _ if !job.has_begun() => Source::Afresh,
        (_, None) => Source::JobStatus,
        (Some(Ok(_)), Some(_)) => Source::Held("has lost its status".to_owned()),
        (None, Some(_)) if stored.is_some() => {
            Source::Held("is not the one that the job began with".to_owned())
        }
        (None, Some(_)) => Source::Held("does not exist".to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// `record` is its UID, its field manager and its phase.
    fn check(link: Option<&str>, has_begun: bool, record: Option<[&str; 3]>, expected: &str) {
        let mark = json!({"version": 2, "uid": "job", "rollout": link, "digests": {}});
        let metadata =
            json!({"uid": "job", "annotations": {"nodeward.dev/accepted": mark.to_string()}});
        let status = json!({"phase": "InProgress", "nodeStatus": [{"nodeName": "a"}]});
        let job =
            json!({"metadata": metadata, "status": if has_begun { status } else { Value::Null }});
        let stored: Option<Stored> = record.map(|[uid, manager, phase]| {
            let fields = [json!({"manager": manager, "fieldsV1": {"f:spec": {}}})];
            let owner = json!({"apiVersion": "", "kind": "", "name": "", "uid": "job"});
            let record = json!({
                "metadata": {"uid": uid, "managedFields": fields},
                "spec": {"format": 1, "owner": owner}, "status": {"phase": phase},
            });
            serde_json::from_str(&record.to_string()).unwrap()
        });
        let found = source(&serde_json::from_str(&job.to_string()).unwrap(), stored.as_ref());
        assert!(format!("{found:?}").starts_with(expected), "{found:?}");
    }

    #[test]
    fn a_start_that_was_cut_short_is_made_again() {
        for record in [None, Some(["r", "nodeward", "Pending"]), Some(["r", "nodeward", "Running"])]
        {
            check(None, false, record, "Afresh");
        }
        check(Some("r"), false, Some(["r", "nodeward", "Running"]), "Record");
        check(None, true, Some(["r", "nodeward", "Pending"]), "JobStatus");
        check(None, true, Some(["r", "nodeward", "Running"]), "Record");
    }

    #[test]
    fn a_record_that_someone_else_wrote_is_never_run() {
        let forged = Some(["forged", "kubectl", "Running"]);
        check(None, false, forged, "Afresh");
        check(None, true, forged, "JobStatus");
        check(Some("r"), true, Some(["forged", "nodeward", "Running"]), "Held(\"is not the one");
    }

    #[test]
    fn a_job_whose_record_is_lost_holds() {
        check(Some("r"), true, None, "Held(\"does not exist");
        check(Some("r"), true, Some(["r", "nodeward", "Pending"]), "Held(\"has lost its status");
        check(Some("r"), true, Some(["r", "nodeward", "Dancing"]), "Held(\"cannot be read");
    }
}
