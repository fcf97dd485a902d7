//! The spec fields that every kind of job has, read as people type them.

mod check_item;
mod tolerance;

use std::collections::HashSet;
use std::num::NonZeroUsize;

use jiff::SignedDuration;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use nodeward_core::{Node, Selector, Targets, text};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{Job, Shape, parse_duration};
pub use check_item::CheckItem;
pub use tolerance::Tolerance;

/// The fields of a job's spec, by name.
pub type Fields = serde_json::Map<String, Value>;

/// The most nodes that one job may have.
pub(crate) const MOST_NODES: usize = 50_000;
const DEFAULT_TIMEOUT_SECONDS: u32 = 300;
/// A shorter one would keep a node at work.
const SHORTEST_VERIFY_INTERVAL: SignedDuration = SignedDuration::from_secs(10);

/// Which nodes a job is for, and on what terms.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Terms {
    /// From `nodeNames` or `labelSelector`.
    pub targets: Targets,
    /// How many nodes may be worked on at once.
    pub concurrency: NonZeroUsize,
    /// How long one node may take.
    pub timeout: SignedDuration,
    /// The share of nodes that may fail.
    pub tolerance: Tolerance,
    /// Whether nodes enter and leave for as long as the rollout lasts, which then never ends by itself.
    pub(crate) is_open: bool,
    /// The older releases by name, the oldest first. Each keeps the nodes that it selects.
    pub(crate) older: Vec<(String, Selector)>,
}

impl Terms {
    /// The fields that may be edited while a job runs.
    pub(crate) const TUNABLE: [&str; 3] = ["concurrency", "timeoutSeconds", "failureTolerate"];

    /// Reads the common fields. The error names each one that is wrong.
    pub fn parse(fields: &Fields) -> Result<Self, String> {
        Self::with_targets(parse_targets(fields), fields)
    }

    /// As [`parse`](Self::parse), for a job that may stand for a revision.
    pub fn of(job: &Job, shape: &Shape) -> Result<Self, String> {
        let terms = Self::parse(&job.fields(shape))?;
        Ok(job.revision.iter().fold(terms, |terms, revision| revision.open(terms)))
    }

    /// The terms of a job whose nodes are already chosen, and whose `nodeNames` are not kept.
    pub fn parse_accepted(fields: &Fields) -> Result<Self, String> {
        Self::with_targets(Ok(parse_targets(fields).unwrap_or(Targets::Named(Vec::new()))), fields)
    }

    /// The older release that keeps this node, if any does.
    pub(crate) fn keeper_of(&self, node: &Node) -> Option<&str> {
        let keeper = self.older.iter().find(|(_, selector)| selector.selects(node));
        keeper.map(|(name, _)| name.as_str())
    }

    fn with_targets(targets: Result<Targets, String>, fields: &Fields) -> Result<Self, String> {
        let concurrency = count(fields, "concurrency");
        let timeout = count(fields, "timeoutSeconds");
        let tolerance = field::<String>(fields, "failureTolerate")
            .and_then(|text| text.unwrap_or_default().parse());
        match (targets, concurrency, timeout, tolerance) {
            (Ok(targets), Ok(concurrency), Ok(seconds), Ok(tolerance)) => Ok(Self {
                targets,
                concurrency: NonZeroUsize::new(concurrency as usize).unwrap_or(NonZeroUsize::MIN),
                timeout: SignedDuration::from_secs(
                    if seconds == 0 { DEFAULT_TIMEOUT_SECONDS } else { seconds }.into(),
                ),
                tolerance,
                is_open: false,
                older: Vec::new(),
            }),
            (targets, concurrency, timeout, tolerance) => {
                let errors = [targets.err(), concurrency.err(), timeout.err(), tolerance.err()];
                Err(errors.into_iter().flatten().collect::<Vec<_>>().join("; "))
            }
        }
    }
}

/// Decodes a kind's own fields. The error names the field, and never quotes a value, which may be a token.
pub fn parse_fields<T: DeserializeOwned>(fields: &Fields) -> Result<T, String> {
    serde_path_to_error::deserialize(fields)
        .map_err(|error| format!("{} does not have the expected form", error.path()))
}

/// A list without stray spaces, empty entries and repeats, in the order given.
pub fn tidy_list<S: AsRef<str>>(entries: &[S]) -> Vec<String> {
    let mut seen = HashSet::new();
    let trimmed = entries.iter().map(|entry| entry.as_ref().trim());
    trimmed.filter(|entry| !entry.is_empty() && seen.insert(*entry)).map(str::to_owned).collect()
}

fn field<T: DeserializeOwned>(fields: &Fields, name: &str) -> Result<Option<T>, String> {
    let decoded = fields.get(name).map(T::deserialize).transpose();
    decoded.map_err(|_| format!("{name} does not have the expected form"))
}

/// Absent counts as 0, which stands for the default.
fn count(fields: &Fields, name: &str) -> Result<u32, String> {
    let number = field::<i64>(fields, name)?.unwrap_or(0);
    number
        .try_into()
        .map_err(|_| format!("{name} is {number}, and must be between 0 and {}", u32::MAX))
}

fn parse_targets(fields: &Fields) -> Result<Targets, String> {
    let names = tidy_list(&field::<Vec<String>>(fields, "nodeNames")?.unwrap_or_default());
    match (names.len(), field::<LabelSelector>(fields, "labelSelector")?) {
        (0, None) => Err("no nodes are selected: set nodeNames or labelSelector".to_owned()),
        (0, Some(selector)) => selector
            .try_into()
            .map(Targets::Matching)
            .map_err(|error| format!("labelSelector: {error}")),
        (_, Some(_)) => Err("nodeNames and labelSelector are both set: keep one".to_owned()),
        (_, None) => match names.iter().find(|name| name.len() > 253) {
            Some(name) => {
                Err(format!("nodeNames: {:?} is too long for a node's name", text::clip(name, 40)))
            }
            None => Ok(Targets::Named(names)),
        },
    }
}

/// The `verifyInterval` of a release or a set.
pub fn verify_interval(fields: &Fields) -> Result<Option<SignedDuration>, String> {
    let Some(text) = fields.get("verifyInterval").and_then(|it| it.as_str()) else {
        return Ok(None);
    };
    match parse_duration(text).map_err(|error| format!("verifyInterval: {error}"))? {
        interval if interval < SHORTEST_VERIFY_INTERVAL => {
            Err(format!("verifyInterval must be at least {SHORTEST_VERIFY_INTERVAL:#}"))
        }
        interval => Ok(Some(interval)),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn parse(fields: &Value) -> Result<Terms, String> {
        Terms::parse(fields.as_object().unwrap())
    }

    #[test]
    fn absent_and_zero_fields_take_the_documented_defaults() {
        for fields in [
            json!({"nodeNames": ["a"]}),
            json!({"nodeNames": ["a"], "concurrency": 0, "timeoutSeconds": 0, "failureTolerate": ""}),
        ] {
            let terms = parse(&fields).unwrap();
            assert_eq!((terms.concurrency.get(), terms.timeout.as_secs()), (1, 300));
            assert_eq!(terms.tolerance.to_string(), "0.1");
        }
    }

    #[test]
    fn names_lose_spaces_blanks_and_repeats_and_keep_their_order() {
        let terms = parse(&json!({"nodeNames": [" b", "", "a\n", "b"]})).unwrap();
        assert!(matches!(terms.targets, Targets::Named(names) if names == ["b", "a"]));
    }

    #[test]
    fn every_wrong_field_is_named() {
        let error = parse(&json!({"nodeNames": [" "], "concurrency": -1, "timeoutSeconds": "5", "failureTolerate": "x"})).unwrap_err();
        for part in [
            "no nodes are selected",
            "concurrency is -1",
            "timeoutSeconds does not",
            "failureTolerate is \"x\"",
        ] {
            assert!(error.contains(part), "{error}");
        }
        assert!(
            parse(&json!({"nodeNames": ["a"], "labelSelector": {}}))
                .unwrap_err()
                .contains("both set")
        );
    }
}
