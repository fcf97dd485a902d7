//! What a host should have beside a version: keys in the agent's file, whole files, and a boot.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Key;

/// All that one owner wants. What it wanted before, and does not now, is given back.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Settings {
    /// The name of the release or job. Unlike a UID, it outlasts a restore.
    pub owner: String,
    /// A job holds nothing afterwards, and its keys match in any case.
    pub is_job: bool,
    /// Names `config` and `files`. Empty if both are.
    pub digest: String,
    /// Whether the host is to look up what the owner had under that digest, and go back to it.
    pub goes_back: bool,
    /// In order.
    pub config: Vec<Setting>,
    /// Each path once.
    pub files: Vec<HostFile>,
    /// A boot.
    pub reboot: Option<Reboot>,
}

/// One key in the agent's file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Setting {
    /// Its place.
    pub key: Key,
    /// Its value.
    pub value: Wanted,
}

/// The value of a key.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Wanted {
    /// This one.
    Json(Value),
    /// As a `ConfigUpdateJob` writes it. The value that it replaces helps to tell its type.
    Text(String),
    /// None at all.
    Absent,
}

/// One whole file.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct HostFile {
    /// An absolute path.
    pub path: String,
    /// The allowed paths that it lies under. No link may lead out of any.
    pub under: Vec<String>,
    /// Its text.
    pub content: String,
    /// Its permission bits.
    pub mode: Option<u32>,
    /// A user, and perhaps a group after a colon, by name or number.
    pub owner: Option<String>,
    /// The services to restart when it changes.
    pub restart: Vec<String>,
}

/// One value of a release's `reboot`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Reboot {
    /// A digest of the value.
    pub value: String,
    /// If not, the host only notes the value as served.
    pub is_due: bool,
}
