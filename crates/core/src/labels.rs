//! A Node's labels, packed into one string. As a map they would be half of what a Node costs.

use std::collections::BTreeMap;

use serde::Deserialize;

/// The labels of a [`Node`](crate::Node), ordered by key. It decodes from a map.
///
/// The API server allows no `=` in a key and no line break in a value, and neither may be put in.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(from = "BTreeMap<String, String>")]
pub struct Labels(Box<str>);

impl Labels {
    /// Each key with its value.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.lines().filter_map(|line| line.split_once('='))
    }

    /// The value of a key.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.split('\n').find_map(|line| line.strip_prefix(key)?.strip_prefix('='))
    }

    /// Whether it has this key, with any value.
    pub fn contains_key(&self, key: &str) -> bool {
        self.get(key).is_some()
    }
}

impl From<BTreeMap<String, String>> for Labels {
    fn from(labels: BTreeMap<String, String>) -> Self {
        let parts: Vec<_> =
            labels.iter().flat_map(|(key, value)| [key, "=", value, "\n"]).collect();
        Self(parts.concat().into())
    }
}

impl FromIterator<(String, String)> for Labels {
    fn from_iter<I: IntoIterator<Item = (String, String)>>(labels: I) -> Self {
        BTreeMap::from_iter(labels).into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_found_whole_and_with_an_empty_value() {
        let json = r#"{"site.example.com/a": "site", "site": "", "zone": "b"}"#;
        let labels: Labels = serde_json::from_str(json).unwrap();
        let found = ["site", "site.example.com/a", "zon", "b", ""].map(|key| labels.get(key));
        assert_eq!(found, [Some(""), Some("site"), None, None, None]);
        assert_eq!(labels.iter().last(), Some(("zone", "b")));
    }
}
