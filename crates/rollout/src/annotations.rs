//! The annotations that any kind of job may have, the veto on a Node, and typos in either.

use nodeward_api::{Cause, Reason};
use nodeward_core::{Node, text};
use strsim::damerau_levenshtein as distance;

use crate::Job;

const PREFIX: &str = "nodeward.dev";
/// On a Node: while it is there and not `"false"`, no job starts on the node. Its value says why.
pub const VETO_ANNOTATION: &str = "nodeward.dev/not-now";
/// Names the job's `RolloutPolicy`.
pub const POLICY_ANNOTATION: &str = "nodeward.dev/policy";
/// While `"true"`, no further node starts.
pub const PAUSED_ANNOTATION: &str = "nodeward.dev/paused";
/// While `"true"`, a job runs although it was over a day old when nodeward first saw it.
pub const ALLOW_OLD_ANNOTATION: &str = "nodeward.dev/allow-old";
/// While `"true"`, a job pulls whatever that does to a node's disk.
pub const ALLOW_LOW_DISK_ANNOTATION: &str = "nodeward.dev/allow-low-disk";
/// What a job's images take on a node's disk, such as `1200Mi`, if that is known beforehand.
/// `1200Mi+` says that they take at least so much.
pub const IMAGES_SIZE_ANNOTATION: &str = "nodeward.dev/images-size";
/// Who made the job, for its record. Nobody checks it.
pub const REQUESTED_BY_ANNOTATION: &str = "nodeward.dev/requested-by";
/// The controller's mark on a job that it has accepted.
pub(crate) const ACCEPTED_ANNOTATION: &str = "nodeward.dev/accepted";
/// On a release, a set or a standing job: each new value begins a new revision.
pub const RETRY_ANNOTATION: &str = "nodeward.dev/retry";
/// Where a standing job keeps its revision, for which KubeEdge's status has no field.
pub(crate) const REVISION_ANNOTATION: &str = "nodeward.dev/revision";
/// Where release 0.1 kept what a standing job's follow-ups had done.
pub(crate) const LEDGER_ANNOTATION: &str = "nodeward.dev/standing";
const COMMON: [&str; 9] = [
    REVISION_ANNOTATION,
    LEDGER_ANNOTATION,
    POLICY_ANNOTATION,
    PAUSED_ANNOTATION,
    ALLOW_OLD_ANNOTATION,
    ALLOW_LOW_DISK_ANNOTATION,
    IMAGES_SIZE_ANNOTATION,
    REQUESTED_BY_ANNOTATION,
    ACCEPTED_ANNOTATION,
];

/// Whether the key's prefix is ours, or a slip away from it.
pub(crate) fn is_meant_for_us(key: &str) -> bool {
    key.split_once('/').is_some_and(|(prefix, _)| {
        distance(prefix, PREFIX) <= 2
            || matches!(prefix, "nodeward" | "nodeward.io" | "nodeward.com")
    })
}

/// Why the job is held, if it has an annotation that is meant for us and is neither common nor among
/// those of its `own` kind, or has one of those as a label.
pub fn misspelt_annotation(job: &Job, own: &[&str]) -> Option<String> {
    let known = || COMMON.iter().chain(own).copied();
    if let Some(key) = known()
        .find(|key| job.meta.labels.contains_key(*key) && !job.annotations.contains_key(*key))
    {
        return Some(format!("held, because {key} is a label here: make it an annotation"));
    }
    let key = job.annotations.keys().find(|key| !known().any(|known| known == *key))?;
    let has_name_of =
        |known: &&str| known.rsplit('/').next().is_some_and(|name| key.contains(name));
    let nearest = known().min_by_key(|known| distance(known, key));
    let meant =
        nearest.filter(|known| distance(known, key) <= 3).or_else(|| known().find(has_name_of));
    let remedy = meant.map(|known| format!(", or write {known}")).unwrap_or_default();
    Some(format!(
        "held, because the annotation {key} means nothing to this kind of job: remove it{remedy}"
    ))
}

/// The key and the value of the annotation, or else the label, that vetoes the node.
pub fn veto_entry(node: &Node) -> Option<(&str, &str)> {
    let is_veto = |(key, value): &(&str, &str)| {
        let is_misspelt = || {
            key.starts_with(PREFIX)
                && key.len().abs_diff(VETO_ANNOTATION.len()) <= 2
                && distance(&key.to_ascii_lowercase(), VETO_ANNOTATION) <= 2
        };
        (*key == VETO_ANNOTATION || is_misspelt()) && !value.trim().eq_ignore_ascii_case("false")
    };
    let annotations = node.annotations.iter().map(|(key, value)| (key.as_str(), value.as_str()));
    let label = node.labels.get(VETO_ANNOTATION).map(|value| (VETO_ANNOTATION, value));
    annotations.chain(label).find(is_veto)
}

/// A veto that is misspelt, or set as a label, counts too: whoever set it meant no.
pub fn veto(node: &Node) -> Option<Reason> {
    let (key, value) = veto_entry(node)?;
    let message = match value.trim() {
        _ if key != VETO_ANNOTATION => format!("it is spelt {key} there"),
        "" | "true" => String::new(),
        why => text::clip(why, 200),
    };
    Some(Reason { cause: Some(Cause::Vetoed), message })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_typo_is_named_with_what_was_probably_meant() {
        let held = |field: &str, key: &str| {
            let job = json!({"metadata": {field: {key: "x"}}}).to_string();
            misspelt_annotation(&serde_json::from_str(&job).unwrap(), &["nodeward.dev/own"])
        };
        for key in [
            "nodeward.dev/rollout-policy",
            "nodeward.dev/Policy",
            "nodward.dev/policy",
            "nodeward.io/policy",
        ] {
            assert!(
                held("annotations", key).unwrap().ends_with("write nodeward.dev/policy"),
                "{key}"
            );
        }
        assert!(held("labels", PAUSED_ANNOTATION).unwrap().contains("make it an annotation"));
        for key in [POLICY_ANNOTATION, "nodeward.dev/own", "example.org/policy"] {
            assert_eq!(held("annotations", key), None);
        }
    }

    #[test]
    fn only_false_is_no_veto() {
        let is_vetoed = |field: &str, key: &str, value: &str| {
            veto(&serde_json::from_value(json!({"metadata": {field: {key: value}}})).unwrap())
                .is_some()
        };
        assert!(
            is_vetoed("annotations", VETO_ANNOTATION, "")
                && is_vetoed("labels", VETO_ANNOTATION, "no")
        );
        assert!(is_vetoed("annotations", "nodeward.dev/notNow", "stocktaking"));
        assert!(!is_vetoed("annotations", VETO_ANNOTATION, " False"));
        assert!(!is_vetoed("annotations", "nodeward.dev/upgrade-claim", "x"));
    }
}
