//! The spec that a job runs by. Upstream's CRDs let anyone edit a job, so its own spec may differ.

use std::collections::{BTreeMap, BTreeSet};

use nodeward_api::{NodeRolloutSpec, NodeRolloutStatus};
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::spec::{Fields, Terms};

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Accepted {
    /// Of every field, to notice edits.
    pub(crate) digests: BTreeMap<String, String>,
    /// The fields that are read again after a restart.
    pub(crate) fields: Fields,
}

impl Accepted {
    pub(crate) fn of_valid_spec(current: &Fields) -> Self {
        let mut fields = without_credentials(current.clone());
        // The slices list the names, and there may be thousands.
        fields.remove("nodeNames");
        Self { fields, ..Self::of_refused_spec(current) }
    }

    /// Keeps no value: a refused spec may be huge, or hold a token.
    pub(crate) fn of_refused_spec(current: &Fields) -> Self {
        let digests = current.iter().map(|(name, value)| (name.clone(), digest(value))).collect();
        Self { digests, fields: Fields::new() }
    }

    /// Those of the `current` fields that still have these digests.
    pub(crate) fn of_unedited(current: &Fields, digests: BTreeMap<String, String>) -> Self {
        let mut unedited = current.clone();
        unedited.retain(|name, value| digests.get(name) == Some(&digest(value)));
        Self { digests, ..Self::of_valid_spec(&unedited) }
    }

    pub(crate) fn of_record(spec: &NodeRolloutSpec, status: &NodeRolloutStatus) -> Self {
        let mut accepted = Self { digests: spec.digests.clone(), fields: spec.fields.clone() };
        status.tuned.iter().for_each(|tuned| accepted.tune(tuned));
        accepted
    }

    /// The tunable fields, if they are no longer those of `spec`.
    pub(crate) fn tuned_since(&self, spec: &NodeRolloutSpec) -> Option<Fields> {
        let tunable = |name: &&str| Some(((*name).to_owned(), self.fields.get(*name)?.clone()));
        (self.fields != spec.fields).then(|| Terms::TUNABLE.iter().filter_map(tunable).collect())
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

/// Drops KubeEdge's one field for a credential. We never use it, and a copy would outlive its removal.
pub(crate) fn without_credentials(mut fields: Fields) -> Fields {
    if let Some(Value::Object(api)) =
        fields.get_mut("imageDigestGatter").and_then(|digests| digests.get_mut("registryAPI"))
    {
        api.remove("token");
    }
    fields
}

fn problem_with(name: &str, current: &Fields) -> Option<String> {
    Terms::parse_accepted(&Fields::from_iter([(name.to_owned(), current.get(name)?.clone())])).err()
}

/// Twelve hex digits that name a value. Jobs and nodes store them, so they stay the same from release to release.
pub fn digest(value: &Value) -> String {
    // Sorted, because a feature of serde_json that any crate may enable keeps the order of keys.
    let mut value = value.clone();
    value.sort_all_objects();
    hex::encode(&Sha256::digest(value.to_string())[..6])
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn fields(value: &Value) -> Fields {
        value.as_object().unwrap().clone()
    }

    #[test]
    fn digests_are_those_that_release_0_1_stored() {
        let accepted =
            Accepted::of_valid_spec(&fields(&json!({"concurrency": 2, "images": ["a"]})));
        assert_eq!(accepted.digests.values().collect::<Vec<_>>(), ["d4735e3a265e", "0eb5b8d6f81b"]);
    }

    #[test]
    fn valid_tunables_take_effect_and_other_edits_are_named() {
        let spec = fields(&json!({"concurrency": 2, "images": ["a"], "nodeNames": ["a"]}));
        let mut accepted = Accepted::of_valid_spec(&spec);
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
