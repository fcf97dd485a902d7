//! The spec that a job runs by, kept in an annotation, since upstream's CRDs let anyone edit a
//! spec and prune any status field of ours.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::{Fields, Job, Terms};

pub(crate) const ANNOTATION: &str = "nodeward.dev/accepted";
const FORMAT_VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Accepted {
    version: u32,
    /// A copy of the job's YAML carries the annotation along, and is a new job.
    uid: String,
    /// Of every field, to notice edits.
    digests: BTreeMap<String, String>,
    /// The fields that are read again after a restart.
    pub(crate) fields: Fields,
}

impl Accepted {
    pub(crate) fn of_valid_spec(job: &Job, current: &Fields) -> Self {
        let mut fields = current.clone();
        // The status lists the names, and there may be thousands.
        fields.remove("nodeNames");
        // KubeEdge's one field for a credential. We never use it, and a copy would outlive its removal.
        if let Some(Value::Object(api)) =
            fields.get_mut("imageDigestGatter").and_then(|digests| digests.get_mut("registryAPI"))
        {
            api.remove("token");
        }
        Self { fields, ..Self::of_refused_spec(job, current) }
    }

    /// Keeps no value: a refused spec may be huge, or hold a token.
    pub(crate) fn of_refused_spec(job: &Job, current: &Fields) -> Self {
        let digests = current.iter().map(|(name, value)| (name.clone(), digest(value))).collect();
        Self { version: FORMAT_VERSION, uid: job.meta.uid.clone(), digests, fields: Fields::new() }
    }

    pub(crate) fn stored_in(job: &Job) -> Option<Self> {
        let accepted: Self = serde_json::from_str(job.annotations.get(ANNOTATION)?).ok()?;
        (accepted.version == FORMAT_VERSION && accepted.uid == job.meta.uid).then_some(accepted)
    }

    /// Takes over each tunable field that has a valid new value.
    pub(crate) fn tune(&mut self, current: &Fields) {
        for name in Terms::TUNABLE {
            match current.get(name) {
                Some(value) if problem_with(name, current).is_none() => {
                    self.digests.insert(name.to_owned(), digest(value));
                    self.fields.insert(name.to_owned(), value.clone());
                }
                Some(_) => {}
                None => {
                    self.digests.remove(name);
                    self.fields.remove(name);
                }
            }
        }
    }

    /// The fields whose present value is not the one that the job runs by, each with what is wrong
    /// with it, if anything.
    pub(crate) fn ignored_edits(&self, current: &Fields) -> Vec<String> {
        let names: BTreeSet<&String> = self.digests.keys().chain(current.keys()).collect();
        let edited = names
            .into_iter()
            .filter(|name| self.digests.get(*name) != current.get(*name).map(digest).as_ref());
        edited
            .map(|name| {
                problem_with(name, current)
                    .map_or_else(|| name.clone(), |problem| format!("{name} ({problem})"))
            })
            .collect()
    }
}

fn problem_with(name: &str, current: &Fields) -> Option<String> {
    Terms::parse_tunables(&Fields::from_iter([(name.to_owned(), current.get(name)?.clone())])).err()
}

fn digest(value: &Value) -> String {
    // Sorted, because a feature of serde_json that any crate may enable keeps the order of keys.
    let mut value = value.clone();
    value.sort_all_objects();
    hex::encode(&Sha256::digest(value.to_string())[..6])
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const VERSION_1: &str = r#"{"version":1,"uid":"u","digests":{"concurrency":"d4735e3a265e","images":"0eb5b8d6f81b","nodeNames":"0eb5b8d6f81b"},"fields":{"concurrency":2,"images":["a"]}}"#;

    fn job(uid: &str) -> Job {
        serde_json::from_str(
            &json!({"metadata": {"uid": uid, "annotations": {ANNOTATION: VERSION_1}}}).to_string(),
        )
        .unwrap()
    }

    fn fields(value: &Value) -> Fields {
        value.as_object().unwrap().clone()
    }

    #[test]
    fn version_1_opens_for_its_own_job_only() {
        let spec = fields(&json!({"concurrency": 2, "images": ["a"], "nodeNames": ["a"]}));
        assert_eq!(Accepted::stored_in(&job("u")), Some(Accepted::of_valid_spec(&job("u"), &spec)));
        assert_eq!(Accepted::stored_in(&job("copy")), None);
    }

    #[test]
    fn valid_tunables_take_effect_and_other_edits_are_named() {
        let mut accepted = Accepted::stored_in(&job("u")).unwrap();
        let edited = fields(
            &json!({"timeoutSeconds": 9, "failureTolerate": "lots", "images": ["b"], "nodeNames": ["a"]}),
        );
        accepted.tune(&edited);
        assert_eq!(accepted.fields, fields(&json!({"timeoutSeconds": 9, "images": ["a"]})));
        let ignored = accepted.ignored_edits(&edited);
        assert!(
            matches!(&ignored[..], [first, second] if first.starts_with("failureTolerate (") && second == "images"),
            "{ignored:?}"
        );
    }
}
