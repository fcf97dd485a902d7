//! Label selectors, from an object's `labelSelector` or from text as `kubectl -l` takes it.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement};
use kube::core::SelectorExt;
use serde::{Deserialize, Serialize};

use crate::Node;
use crate::text::{is_label_key, is_label_value};

/// A checked label selector. The default matches everything.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "LabelSelector", into = "LabelSelector")]
pub struct Selector {
    source: LabelSelector,
    compiled: kube::core::Selector,
}

/// What is wrong with a selector.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct InvalidSelector(String);

impl Selector {
    /// Whether an object with these labels is selected.
    pub fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        self.compiled.matches(labels)
    }

    /// Whether a Node is selected.
    pub fn selects(&self, node: &Node) -> bool {
        let LabelSelector { match_labels, match_expressions } = &self.source;
        let exact = match_labels.iter().flat_map(BTreeMap::keys);
        let keys = exact.chain(match_expressions.iter().flatten().map(|term| &term.key));
        let label = |key: &String| Some((key.clone(), node.labels.get(key)?.to_owned()));
        self.matches(&keys.filter_map(label).collect())
    }

    /// The form that objects hold.
    pub fn as_label_selector(&self) -> &LabelSelector {
        &self.source
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.compiled.fmt(f)
    }
}

impl From<Selector> for LabelSelector {
    fn from(selector: Selector) -> Self {
        selector.source
    }
}

impl TryFrom<LabelSelector> for Selector {
    type Error = InvalidSelector;

    fn try_from(source: LabelSelector) -> Result<Self, InvalidSelector> {
        for (key, value) in source.match_labels.iter().flatten() {
            check_label(key, std::slice::from_ref(value))?;
        }
        let mut tidy = source;
        for LabelSelectorRequirement { key, operator, values } in
            tidy.match_expressions.iter_mut().flatten()
        {
            *values = values.take().filter(|values| !values.is_empty());
            check_label(key, values.as_deref().unwrap_or_default())?;
            let problem = match (operator.as_str(), values.is_some()) {
                ("In" | "NotIn", true) | ("Exists" | "DoesNotExist", false) => continue,
                ("In" | "NotIn", false) => "needs values",
                ("Exists" | "DoesNotExist", true) => "takes no values",
                _ => "is not one of In, NotIn, Exists and DoesNotExist",
            };
            return Err(InvalidSelector(format!("the operator {operator:?} on {key:?} {problem}")));
        }
        let compiled =
            tidy.clone().try_into().map_err(|error| InvalidSelector(format!("{error}")))?;
        Ok(Self { source: tidy, compiled })
    }
}

fn check_label(key: &str, values: &[String]) -> Result<(), InvalidSelector> {
    if !is_label_key(key) {
        return Err(InvalidSelector(format!("{key:?} is not a label key")));
    }
    match values.iter().find(|value| !is_label_value(value)) {
        Some(value) => Err(InvalidSelector(format!("{value:?} is not a label value"))),
        None => Ok(()),
    }
}

impl FromStr for Selector {
    type Err = InvalidSelector;

    fn from_str(text: &str) -> Result<Self, InvalidSelector> {
        if text.trim().is_empty() {
            return Ok(Self::default());
        }
        let mut in_set = false;
        let ends_term = |character| {
            in_set = (in_set || character == '(') && character != ')';
            character == ',' && !in_set
        };
        let terms =
            text.split(ends_term).map(|term| parse_term(term.trim())).collect::<Result<_, _>>()?;
        LabelSelector { match_expressions: Some(terms), match_labels: None }.try_into()
    }
}

fn parse_term(term: &str) -> Result<LabelSelectorRequirement, InvalidSelector> {
    let requirement = |key: &str, operator: &str, values: Option<&str>| LabelSelectorRequirement {
        key: key.trim().to_owned(),
        operator: operator.to_owned(),
        values: values
            .map(|values| values.split(',').map(|value| value.trim().to_owned()).collect()),
    };
    if let Some((head, values)) = term.strip_suffix(')').and_then(|rest| rest.split_once('(')) {
        return match head.trim().rsplit_once(' ') {
            Some((key, "in")) => Ok(requirement(key, "In", Some(values))),
            Some((key, "notin")) => Ok(requirement(key, "NotIn", Some(values))),
            _ => Err(InvalidSelector(format!("{term:?} needs `in` or `notin` before its values"))),
        };
    }
    let compared =
        [("!=", "NotIn"), ("==", "In"), ("=", "In")].into_iter().find_map(|(sign, operator)| {
            term.split_once(sign).map(|(key, value)| requirement(key, operator, Some(value)))
        });
    Ok(compared.unwrap_or_else(|| match term.strip_prefix('!') {
        Some(key) => requirement(key, "DoesNotExist", None),
        None => requirement(term, "Exists", None),
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn matches(selector: &str) -> bool {
        let labels = [("site", "a"), ("example.org/edge", "")]
            .map(|(key, value)| (key.to_owned(), value.to_owned()));
        selector.parse::<Selector>().unwrap().matches(&labels.into())
    }

    #[test]
    fn every_operator_of_kubectl_is_understood() {
        for selector in [
            "",
            "site",
            "!gpu",
            "site=a",
            " site == a ",
            "site!=b",
            "example.org/edge=",
            "site in (b, a),gpu notin (x)",
        ] {
            assert!(matches(selector), "{selector}");
        }
        for selector in
            ["gpu", "!site", "site=b", "site!=a", "site in (b,c)", "site notin (a)", "site=a,gpu"]
        {
            assert!(!matches(selector), "{selector}");
        }
    }

    #[test]
    fn malformed_text_is_refused() {
        for selector in ["a b", "a,", "=x", "a=b=c", "a (x)", "a in (x", "a=b c", "a>1", "A/b"] {
            assert!(selector.parse::<Selector>().is_err(), "{selector}");
        }
    }

    #[test]
    fn an_expression_must_fit_its_operator() {
        let refusal = |expression: serde_json::Value| {
            let source: LabelSelector =
                serde_json::from_value(serde_json::json!({ "matchExpressions": [expression] }))
                    .unwrap();
            Selector::try_from(source).unwrap_err().to_string()
        };
        assert!(
            refusal(serde_json::json!({"key": "a", "operator": "In", "values": []}))
                .contains("needs values")
        );
        assert!(
            refusal(serde_json::json!({"key": "a", "operator": "in", "values": ["x"]}))
                .contains("not one of")
        );
    }
}
