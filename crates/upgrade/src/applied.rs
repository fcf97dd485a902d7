//! What a Node remembers of the changes that it cannot show by itself. It is only a cache: if it is
//! lost, each host is asked again.

use std::collections::BTreeMap;

use jiff::Timestamp;
use nodeward_core::Node;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

const ANNOTATION: &str = "nodeward.dev/applied";
const FORMAT: u32 = 1;

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Applied {
    format: u32,
    /// The Node's, when this was written.
    installation: u32,
    /// By unit, for the daemons whose version only the host can tell.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub versions: BTreeMap<String, String>,
    /// By name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub releases: BTreeMap<String, Entry>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Entry {
    /// The digest of its `config` and `files`.
    pub settings: String,
    /// The digest of the last value of `reboot` that is served.
    pub reboot: String,
    /// When the host was last looked at: its boot, the version of the release's daemon, and the time.
    pub boot: String,
    pub version: String,
    pub verified: Timestamp,
}

/// What a host has been found with, or has committed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Update {
    /// A unit and its version.
    pub version: Option<(String, String)>,
    pub release: Option<String>,
    /// As in its [`Entry`].
    pub settings: String,
    pub reboot: Option<String>,
    /// The daemon's version under which the host is known to have the settings.
    #[serde(rename = "verifiedAtVersion")]
    pub verified_at_version: String,
}

impl Applied {
    pub(crate) fn on(node: &Node) -> Self {
        let stored = node.annotations.get(ANNOTATION).and_then(|it| serde_json::from_str(it).ok());
        let mut applied = stored.filter(|it: &Self| it.format == FORMAT).unwrap_or_default();
        // A new installation has none of it, and needs no boot for an earlier value either.
        if applied.installation != node.installation {
            applied.versions.clear();
            applied.releases.values_mut().for_each(|entry| entry.settings.clear());
        }
        applied
    }
}

impl Update {
    /// Adds the annotation to a patch of `node`.
    pub(crate) fn write(&self, node: &Node, now: Timestamp, patch: &mut Value) {
        let mut applied =
            Applied { format: FORMAT, installation: node.installation, ..Applied::on(node) };
        applied.versions.extend(self.version.clone());
        if let Some(release) = &self.release {
            let entry = applied.releases.entry(release.clone()).or_default();
            let reboot = self.reboot.clone().unwrap_or_else(|| entry.reboot.clone());
            *entry = Entry {
                settings: self.settings.clone(),
                reboot,
                boot: node.boot_id.clone(),
                version: self.verified_at_version.clone(),
                verified: now,
            };
        }
        patch["metadata"]["resourceVersion"] = json!(node.resource_version);
        patch["metadata"]["annotations"][ANNOTATION] = json!(json!(applied).to_string());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORMAT_1: &str = r#"{"format":1,"installation":7,"versions":{"till.service":"v2.0.0"},
        "releases":{"shops":{"settings":"ab","reboot":"cd","boot":"b","version":"v1.34.3","verified":"1970-01-01T00:00:00Z"}}}"#;

    #[test]
    fn format_1_opens_whole_and_a_new_installation_keeps_only_its_boots() {
        let mut node = Node::default();
        node.annotations.insert(ANNOTATION.into(), FORMAT_1.into());
        node.installation = 7;
        assert_eq!(json!(Applied::on(&node)), FORMAT_1.parse::<Value>().unwrap());
        node.installation = 8;
        let Applied { versions, releases, .. } = Applied::on(&node);
        assert_eq!(
            (versions.len(), &*releases["shops"].settings, &*releases["shops"].reboot),
            (0, "", "cd")
        );
    }
}
