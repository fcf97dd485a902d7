//! The names and labels of a record's objects.

use std::collections::BTreeMap;

use nodeward_api::{JOB_UID_LABEL, TASK_LABEL};

/// With the UID's start, a record's name still fits in a label.
const LONGEST_STEM: usize = 54;

/// The name of a job's record. It follows from the job, so a repeated create is harmless, and a
/// record of any other name belongs to no job.
pub fn record_name(controller: &str, job: &str, job_uid: &str) -> String {
    let stem = format!("{controller}-{job}");
    let stem = stem[..stem.floor_char_boundary(LONGEST_STEM)].trim_end_matches(['.', '-']);
    format!("{stem}-{}", start(job_uid, 8))
}

/// With the record's UID, so that a late write for a record that was replaced hits nothing.
pub(crate) fn slice_name(record: &str, record_uid: &str, number: usize) -> String {
    format!("{record}-{}-{number}", start(record_uid, 4))
}

pub(crate) fn labels(controller: &str, job_uid: &str) -> BTreeMap<String, String> {
    let labels = [(TASK_LABEL, controller), (JOB_UID_LABEL, job_uid)];
    labels.map(|(key, value)| (key.to_owned(), value.to_owned())).into()
}

fn start(uid: &str, length: usize) -> &str {
    &uid[..uid.floor_char_boundary(length)]
}
