//! Checks an object against the schema that the API server publishes for its kind.
//!
//! A dry run would leave this to the server, but needs the right to write.

use std::collections::BTreeMap;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    JSONSchemaProps as Schema, JSONSchemaPropsOrArray, JSONSchemaPropsOrBool,
};
use nodeward_core::text;
use regex::Regex;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::field_path;

/// The schemas of one version of an API group.
#[derive(Default, Deserialize)]
pub(super) struct OpenApi {
    components: Components,
}

#[derive(Default, Deserialize)]
struct Components {
    schemas: BTreeMap<String, Schema>,
}

impl OpenApi {
    /// The server names a custom kind after its group, written backwards.
    fn schema_of(&self, api_version: &str, kind: &str) -> Option<&Schema> {
        let (group, version) = api_version.split_once('/')?;
        let name: Vec<_> = group.rsplit('.').chain([version, kind]).collect();
        self.components.schemas.get(&name.join("."))
    }

    /// What is wrong with `object`, or `None` if its kind is not served. Like the server, it
    /// removes the fields that have no value. It quotes no value, since one may be a token.
    pub(super) fn check(&self, object: &mut Value) -> Option<Vec<String>> {
        let root = self.schema_of(object["apiVersion"].as_str()?, object["kind"].as_str()?)?;
        let mut check = Check { api: self, root, faults: Vec::new() };
        check.value("", object, root);
        Some(check.faults)
    }

    /// Follows the reference by which a kind includes `metadata`.
    fn resolve<'a>(&'a self, schema: &'a Schema) -> &'a Schema {
        let mut parts = [schema].into_iter().chain(schema.all_of.iter().flatten());
        let name = parts.find_map(|it| it.ref_path.as_ref()?.rsplit('/').next());
        name.and_then(|name| self.components.schemas.get(name)).unwrap_or(schema)
    }

    /// The paths below `path` at which a field may have this name.
    fn places_of(&self, name: &str, path: &str, schema: &Schema) -> Vec<String> {
        let schema = self.resolve(schema);
        if let Some(items) = items_of(schema) {
            return self.places_of(name, &format!("{path}[]"), items);
        }
        let fields = schema.properties.iter().flatten();
        let by_users =
            fields.filter(|(field, _)| !["status", "managedFields"].contains(&field.as_str()));
        by_users
            .flat_map(|(field, schema)| match field_path(path, field) {
                path if field == name => vec![path],
                path => self.places_of(name, &path, schema),
            })
            .collect()
    }
}

struct Check<'a> {
    api: &'a OpenApi,
    root: &'a Schema,
    faults: Vec<String>,
}

impl Check<'_> {
    fn value(&mut self, path: &str, value: &mut Value, schema: &Schema) {
        let schema = self.api.resolve(schema);
        if let Some(fault) = wrong_type(value, schema) {
            return self.refuse(path, &fault);
        }
        match value {
            Value::Object(fields) => self.fields(path, fields, schema),
            Value::Array(items) => {
                for (index, item) in items.iter_mut().enumerate() {
                    if let Some(schema) = items_of(schema) {
                        self.value(&format!("{path}[{index}]"), item, schema);
                    }
                }
            }
            _ => {}
        }
        if let Some(fault) = out_of_bounds(value, schema).or_else(|| broken_rule(value, schema)) {
            self.refuse(path, &fault);
        }
    }

    fn fields(&mut self, path: &str, fields: &mut Map<String, Value>, schema: &Schema) {
        let known = |name: &str| schema.properties.as_ref()?.get(name);
        fields.retain(|name, value| !value.is_null() || known(name).is_none());
        let of_others = match &schema.additional_properties {
            Some(JSONSchemaPropsOrBool::Schema(schema)) => Some(&**schema),
            _ => None,
        };
        let is_closed = schema.properties.is_some()
            && schema.x_kubernetes_preserve_unknown_fields != Some(true);
        for (name, value) in &mut *fields {
            let path = field_path(path, name);
            match known(name).or(of_others) {
                Some(schema) => self.value(&path, value, schema),
                None if is_closed => {
                    self.faults.push(format!("unknown field {path}: {}", self.hint(name, schema)));
                }
                None => {}
            }
        }
        for name in schema.required.iter().flatten() {
            if !fields.contains_key(name) && known(name).is_none_or(|it| it.default.is_none()) {
                self.refuse(&field_path(path, name), "is missing");
            }
        }
    }

    /// What the author of an unknown field may have meant.
    fn hint(&self, name: &str, parent: &Schema) -> String {
        let known = || parent.properties.iter().flat_map(BTreeMap::keys);
        let distance =
            |it: &&String| strsim::damerau_levenshtein(&it.to_lowercase(), &name.to_lowercase());
        let nearest = known().min_by_key(distance).filter(|it| distance(it) <= name.len() / 4);
        match (nearest, &self.api.places_of(name, "", self.root)[..]) {
            (Some(nearest), _) => format!("write {nearest}"),
            (None, []) => format!("the fields there are {}", text::some_of(known(), 20)),
            (None, places) => format!("it belongs at {}", places.join(" or ")),
        }
    }

    fn refuse(&mut self, path: &str, fault: &str) {
        // The server drops the status of a manifest before it looks at the values.
        if path.split('.').next() != Some("status") {
            self.faults.push(format!("{path} {fault}"));
        }
    }
}

fn items_of(schema: &Schema) -> Option<&Schema> {
    match schema.items.as_ref()? {
        JSONSchemaPropsOrArray::Schema(items) => Some(items),
        JSONSchemaPropsOrArray::Schemas(_) => None,
    }
}

fn wrong_type(value: &Value, schema: &Schema) -> Option<String> {
    let is_whole = value.is_i64() || value.is_u64();
    let (fits, wanted) = match schema.type_.as_deref() {
        _ if schema.x_kubernetes_int_or_string == Some(true) => {
            (is_whole || value.is_string(), "a whole number or text")
        }
        Some("string") => (value.is_string(), "text"),
        Some("integer") => (is_whole, "a whole number"),
        Some("number") => (value.is_number(), "a number"),
        Some("boolean") => (value.is_boolean(), "true or false"),
        Some("array") => (value.is_array(), "a list"),
        Some("object") => (value.is_object(), "a map of fields"),
        _ => return None,
    };
    (!fits).then(|| match (value, wanted) {
        // kubectl would drop a label with no value, and the selector would match more nodes.
        (Value::Null, _) => "has no value".to_owned(),
        (Value::Bool(_) | Value::Number(_), "text") => "must be text: put it in quotes".to_owned(),
        (Value::String(text), "a whole number" | "a number" | "true or false")
            if text.parse::<Value>().is_ok() =>
        {
            format!("must be {wanted}, without quotes")
        }
        _ => format!("must be {wanted}"),
    })
}

fn out_of_bounds(value: &Value, schema: &Schema) -> Option<String> {
    if let Some(choices) = &schema.enum_
        && !choices.iter().any(|it| it.0 == *value)
    {
        let choices = choices.iter().map(|it| &it.0).filter(|it| !it.is_null());
        return Some(format!("must be one of {}", text::some_of(choices, 20)));
    }
    let count = |count: usize, least, most, unit: &str| {
        let bound = broken_bound(i64::try_from(count).ok()?, least, most)?;
        Some(format!("has {}, and must have {bound}", text::count(count, unit)))
    };
    match value {
        Value::Number(number) => broken_bound(number.as_f64()?, schema.minimum, schema.maximum)
            .map(|bound| format!("must be {bound}")),
        Value::String(text) => {
            let broken = schema.pattern.as_ref().filter(|it| matches(text, it) == Some(false));
            count(text.chars().count(), schema.min_length, schema.max_length, "character")
                .or_else(|| broken.map(|pattern| format!("must match {pattern}")))
        }
        Value::Array(items) => count(items.len(), schema.min_items, schema.max_items, "item"),
        Value::Object(fields) => {
            count(fields.len(), schema.min_properties, schema.max_properties, "field")
        }
        Value::Null | Value::Bool(_) => None,
    }
}

fn broken_bound<T>(value: T, least: Option<T>, most: Option<T>) -> Option<String>
where
    T: Copy + PartialOrd + std::fmt::Display,
{
    let low = least.filter(|least| value < *least).map(|least| format!("at least {least}"));
    low.or_else(|| most.filter(|most| value > *most).map(|most| format!("at most {most}")))
}

fn broken_rule(value: &Value, schema: &Schema) -> Option<String> {
    let mut rules = schema.x_kubernetes_validations.iter().flatten();
    let broken = rules.find(|it| holds(&it.rule, value) == Some(false))?;
    Some(format!("is invalid: {}", broken.message.as_ref().unwrap_or(&broken.rule)))
}

/// Knows two forms of CEL: one `matches`, and `has` joined by `||`. The planner's own parsers refuse
/// what breaks the other rules of our CRDs, which spares the plugin an interpreter.
fn holds(rule: &str, value: &Value) -> Option<bool> {
    if let Some(pattern) = rule.strip_prefix("self.matches('").and_then(|it| it.strip_suffix("')"))
    {
        return matches(value.as_str()?, Some(pattern).filter(|it| !it.contains(['\'', '\\']))?);
    }
    rule.split("||").map(str::trim).try_fold(false, |any, term| {
        let (is_negated, term) = term.strip_prefix('!').map_or((false, term), |term| (true, term));
        let field = term.strip_prefix("has(self.")?.strip_suffix(')')?;
        let is_plain = field.chars().all(char::is_alphanumeric);
        is_plain.then(|| any || value.get(field).is_some() != is_negated)
    })
}

fn matches(text: &str, pattern: &str) -> Option<bool> {
    Some(Regex::new(pattern).ok()?.is_match(text))
}
