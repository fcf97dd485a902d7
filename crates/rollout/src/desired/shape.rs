//! A kind of desired state as the API has it.

use std::collections::BTreeMap;

use nodeward_core::{Apis, Kind, Rule};
use serde_json::{Value, json};

use crate::shape::with_engine_kinds;
use crate::{Fields, PAUSED_ANNOTATION, POLICY_ANNOTATION, Shape, Terms};

/// A kind of desired state, and how its spec reads as a job. Objects are cluster-scoped.
#[derive(Clone, Copy, Debug)]
pub struct DesiredShape {
    /// The kind.
    pub kind: Kind,
    /// Its own fields that a job has under the same name.
    pub fields: &'static [&'static str],
    /// Likewise, those whose edit begins no revision.
    pub tunable: &'static [&'static str],
    /// Its own fields that a job has as annotations, each with the annotation.
    pub annotations: &'static [(&'static str, &'static str)],
    /// Likewise, those that are true or false.
    pub switches: &'static [(&'static str, &'static str)],
    /// The values of `allow`, each with the job's annotation.
    pub allow: &'static [(&'static str, &'static str)],
    /// The default of `concurrency`.
    pub concurrency: u32,
    /// The default of `timeoutSeconds`.
    pub timeout_seconds: u32,
    /// The default of `failureTolerate`.
    pub failure_tolerate: &'static str,
    /// Whether a policy's `standing` applies to it, and keeps a job open in the same way.
    pub takes_standing: bool,
}

impl DesiredShape {
    /// Takes the place of [`Shape::apis`]: either kind is enough.
    pub fn apis(&self, jobs: &Shape) -> Apis {
        with_engine_kinds(Apis::any_of([jobs.kind, self.kind]))
    }

    /// The permissions beside [`Shape::rules`]. A cluster without the CRD needs none of them.
    pub fn rules(&self) -> Vec<Rule> {
        let mut rules = vec![
            Rule::new(self.kind, &["get", "list", "watch", "patch"]),
            Rule::new(self.kind, &["update"]).subresource("status"),
        ];
        rules.extend(self.takes_standing.then(|| Rule::new(Kind::NODE, &["patch"])));
        rules.into_iter().map(Rule::optional).collect()
    }

    /// The fields that say which nodes should have what. An edit of one begins a revision.
    pub(super) fn content(&self, spec: &Fields) -> Fields {
        let annotated = self.annotations.iter().chain(self.switches).map(|(field, _)| field);
        let own = self.fields.iter().chain(annotated);
        pick(spec, own.chain(&["labelSelector", "allow"]))
    }

    pub(super) fn job_fields(&self, spec: &Fields) -> Fields {
        let defaults = [
            ("concurrency", json!(self.concurrency)),
            ("timeoutSeconds", json!(self.timeout_seconds)),
            ("failureTolerate", json!(self.failure_tolerate)),
        ];
        let mut fields =
            pick(spec, self.fields.iter().chain(self.tunable).chain(&["labelSelector"]));
        for (name, default) in defaults {
            fields.insert(name.to_owned(), spec.get(name).cloned().unwrap_or(default));
        }
        fields
    }

    pub(super) fn job_annotations(&self, spec: &Fields) -> BTreeMap<String, String> {
        let texts = self.annotations.iter().chain(&[("policy", POLICY_ANNOTATION)]);
        let texts = texts.filter_map(|(field, key)| Some((*key, spec.get(*field)?.as_str()?)));
        let allow = spec.get("allow").and_then(Value::as_array);
        let is_allowed = |name: &str| allow.is_some_and(|all| all.iter().any(|it| it == name));
        let allowed = self.allow.iter().filter(|(name, _)| is_allowed(name)).map(|(_, key)| *key);
        let switches = self.switches.iter().chain(&[("paused", PAUSED_ANNOTATION)]);
        let on = switches.filter(|(field, _)| spec.get(*field) == Some(&Value::Bool(true)));
        let switches = allowed.chain(on.map(|(_, key)| *key)).map(|key| (key, "true"));
        texts.chain(switches).map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
    }

    /// The spec that says what a job's fields and annotations do. Takes the annotations that become
    /// fields. The error is a field that only a job can have.
    pub fn spec_of(
        &self,
        fields: &Fields,
        annotations: &mut BTreeMap<String, String>,
    ) -> Result<Fields, String> {
        let common = Terms::TUNABLE.iter().chain(&["labelSelector"]);
        let mut spec = pick(fields, self.fields.iter().chain(common));
        if let Some(name) = fields.keys().find(|name| !spec.contains_key(*name)) {
            return Err(name.clone());
        }
        for (field, key) in self.annotations.iter().chain(&[("policy", POLICY_ANNOTATION)]) {
            spec.extend(annotations.remove(*key).map(|value| ((*field).to_owned(), json!(value))));
        }
        for (field, key) in self.switches {
            spec.extend(annotations.remove(*key).map(|_| ((*field).to_owned(), json!(true))));
        }
        let allowed = self.allow.iter().filter(|(_, key)| annotations.remove(*key).is_some());
        let allowed: Vec<_> = allowed.map(|(name, _)| name).collect();
        spec.extend((!allowed.is_empty()).then(|| ("allow".to_owned(), json!(allowed))));
        Ok(spec)
    }
}

fn pick<'a>(spec: &Fields, names: impl Iterator<Item = &'a &'a str>) -> Fields {
    names.filter_map(|name| Some(((*name).to_owned(), spec.get(*name)?.clone()))).collect()
}
