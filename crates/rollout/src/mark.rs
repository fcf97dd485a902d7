//! The annotation `nodeward.dev/accepted`. It ties a job to its record, and shows that a job was
//! restored or copied, since it then holds the UID of another.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::accepted::without_credentials;
use crate::annotations::ACCEPTED_ANNOTATION;
use crate::job::Job;
use crate::spec::Fields;

const FORMAT_VERSION: u32 = 2;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Mark {
    version: u32,
    uid: String,
    /// The record's UID. Whoever may only write records cannot make a job name theirs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) rollout: Option<String>,
    /// How many nodes the record began with, which the job's status may not all list.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) nodes: Option<usize>,
    /// Of every field, to notice edits without reading the record.
    pub(crate) digests: BTreeMap<String, String>,
    /// Version 1 had no record, and kept the accepted fields here.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) fields: Option<Fields>,
}

impl Mark {
    pub(crate) fn new(job: &Job, digests: BTreeMap<String, String>) -> Self {
        let uid = job.meta.uid.clone();
        Self { version: FORMAT_VERSION, uid, rollout: None, nodes: None, digests, fields: None }
    }

    /// The job's own.
    pub(crate) fn of(job: &Job) -> Option<Self> {
        Self::on(job).filter(|mark| mark.uid == job.meta.uid)
    }

    /// Whether the job carries the mark of another.
    pub(crate) fn is_foreign(job: &Job) -> bool {
        Self::on(job).is_some_and(|mark| mark.uid != job.meta.uid)
    }

    /// The mark without its credential, if release 0.1 has copied one into it.
    pub(crate) fn scrubbed(job: &Job) -> Option<Self> {
        let mark = Self::on(job)?;
        let fields = mark.fields.clone().map(without_credentials);
        (fields != mark.fields).then_some(Self { fields, ..mark })
    }

    pub(crate) fn annotation(&self) -> (&'static str, String) {
        (ACCEPTED_ANNOTATION, serde_json::json!(self).to_string())
    }

    fn on(job: &Job) -> Option<Self> {
        serde_json::from_str(job.annotations.get(ACCEPTED_ANNOTATION)?).ok()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const VERSION_1: &str = r#"{"version":1,"uid":"u","digests":{"concurrency":"d4735e3a265e"},"fields":{"concurrency":2}}"#;
    const VERSION_2: &str = r#"{"version":2,"uid":"u","rollout":"r","nodes":3,"digests":{"concurrency":"d4735e3a265e"}}"#;

    fn job(uid: &str, mark: &str) -> Job {
        let job = json!({"metadata": {"uid": uid, "annotations": {ACCEPTED_ANNOTATION: mark}}});
        serde_json::from_str(&job.to_string()).unwrap()
    }

    #[test]
    fn each_version_opens_whole_for_its_own_job_only() {
        for mark in [VERSION_1, VERSION_2] {
            assert_eq!(json!(Mark::of(&job("u", mark))), mark.parse::<Value>().unwrap());
            assert!(Mark::of(&job("copy", mark)).is_none() && Mark::is_foreign(&job("copy", mark)));
            assert_eq!(Mark::scrubbed(&job("u", mark)), None);
        }
    }
}
