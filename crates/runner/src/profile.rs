//! What an upgrade replaces, and how the result is judged.

use std::iter;

use jiff::SignedDuration;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How to replace and configure one daemon, such as a node's agent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Profile {
    /// The systemd service that runs the agent, such as `kubelet.service`.
    pub unit: String,
    /// The agent's path in the payload image. It replaces the executable that the unit runs.
    pub agent: String,
    /// Where its version shows: `Agent` for the Node's kubeletVersion, `Runtime` for its containerRuntimeVersion, or `Trial` for the output of the trial run. Absent, it follows from the names of the unit and the agent, and from the health port.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", extend("enum" = ["Agent", "Runtime", "Trial"]))]
    pub version_from: Option<VersionFrom>,
    /// Whether the unit's program goes on to run a copy of itself, as k3s does. That program is then the file to replace.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub launcher: bool,
    /// Symbolic links that a new agent moves. A rollback points them back.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub links: Vec<String>,
    /// Other files to install from the payload.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<PayloadFile>,
    /// The files that the agent reads as it starts. Keys are set in the first. A rollback always puts them back. Absent for a kubelet or edgecore, those of the built-in profile.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub config: Vec<ConfigFile>,
    /// The arguments with which the agent prints its default configuration. A key that this lacks is reported.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub default_config_args: Vec<String>,
    /// Other files on the node that a rollback puts back as they were. They are copied while the agent is stopped.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub backup: Vec<Backup>,
    /// A harmless run of the new agent, which shows that it can run on the node.
    pub trial: Trial,
    /// How to read a start of the new agent in a sandbox. Absent for a kubelet or edgecore with no beforeStart hook, that of the built-in profile.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rehearsal: Option<Rehearsal>,
    /// Commands to run on the node, as root and without a shell.
    #[serde(default)]
    pub hooks: Hooks,
    /// How to tell that the agent works.
    #[serde(default)]
    pub health: Health,
    /// How long the node waits for the control plane's confirmation before it rolls back. Default `15m`.
    #[serde(default = "seconds::<900>")]
    #[schemars(with = "String")]
    pub commit_within: SignedDuration,
    /// Narrows what the controller's flags allow, for the changes that use this profile.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub allow: Option<Limits>,
}

/// Where a daemon's version shows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum VersionFrom {
    /// In the Node's `kubeletVersion`.
    #[default]
    Agent,
    /// In its `containerRuntimeVersion`.
    Runtime,
    /// Only on the host, in the output of the trial run.
    Trial,
}

/// A field that is absent narrows nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct Limits {
    /// The keys that may be set, each with all that lies under it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub config_keys: Option<Vec<String>>,
    /// The files and folders that may be written.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file_paths: Option<Vec<String>>,
    /// Whether a node may be rebooted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reboot: Option<bool>,
}

/// A file to install beside the agent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct PayloadFile {
    /// Its path in the payload image.
    pub from: String,
    /// Its path on the node. A bare name puts it in the agent's folder.
    pub to: String,
    /// Whether a payload may lack it.
    #[serde(default)]
    pub optional: bool,
}

/// Files that the agent reads as it starts. A node may lack them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ConfigFile {
    /// A regular file on the node. Its last component may hold one `*`.
    pub path: String,
    /// The agent's flag that puts it elsewhere.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub moved_by: Option<MovedBy>,
    /// Whether the agent itself writes it within 30 s of its start.
    #[serde(default)]
    pub rewritten_at_start: bool,
}

/// A setting of the running agent, whose value takes the place of the start of a path.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct MovedBy {
    /// A flag such as `--root-dir`, or a dotted key in the first config file, which must be YAML or JSON.
    pub setting: String,
    /// The start of the path that the value replaces.
    pub default: String,
}

/// When a rollback puts a file back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Restore {
    /// Before the old agent is started.
    #[default]
    Always,
    /// Only if the old agent is not healthy on the file as it is.
    IfNeeded,
}

/// What the agent prints when it is started with no container runtime and no network.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Rehearsal {
    /// Texts that show that it has got past its configuration.
    pub accepted: Vec<String>,
    /// Texts with which it rejects its configuration and exits. With none, there is no rehearsal.
    pub rejected: Vec<String>,
    /// Texts with which it complains of a key that it does not know. Such a line that names a new key fails the check.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unknown_key: Vec<String>,
    /// How long it may run. Default `20s`.
    #[schemars(with = "String")]
    pub within: SignedDuration,
}

impl Default for Rehearsal {
    fn default() -> Self {
        let (accepted, rejected, unknown_key) = Default::default();
        Self { accepted, rejected, unknown_key, within: seconds::<20>() }
    }
}

/// Files to back up.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Backup {
    /// A regular file on the node. Its last component may hold one `*`.
    pub path: String,
    /// Whether a node may lack it. A rollback removes it if it has appeared since the backup.
    #[serde(default)]
    pub optional: bool,
    /// The agent's setting that puts it elsewhere.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub moved_by: Option<MovedBy>,
    /// `IfNeeded` tries the old agent on the file as it is first. Default `Always`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", extend("enum" = ["Always", "IfNeeded"]))]
    pub restore: Option<Restore>,
}

/// A run of the new agent that must exit with status 0 and change nothing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Trial {
    /// The arguments, such as `--version`.
    #[schemars(length(min = 1))]
    pub args: Vec<String>,
    /// Whether the output must name the job's version.
    #[serde(default)]
    pub prints_version: bool,
}

/// Lists of commands for a change of version, each a program and its arguments. One may run again after a crash.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct Hooks {
    /// Run while the old agent still runs. A failure ends the upgrade with nothing replaced.
    pub before_stop: Vec<Vec<String>>,
    /// Run after the backup and the swap. A failure rolls back.
    pub before_start: Vec<Vec<String>>,
    /// Run when an upgrade is given up, once the old files are back.
    pub after_rollback: Vec<Vec<String>>,
}

/// The agent is healthy while its process lives and the probes given here pass.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct Health {
    /// A request to the node's loopback address that must be answered with a 2xx status.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub http_get: Option<HttpGet>,
    /// A program and its arguments that must exit with status 0.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub command: Vec<String>,
    /// How long the agent may take to become healthy. Default `2m`.
    #[schemars(with = "String")]
    pub start_within: SignedDuration,
    /// How long it must then stay healthy. Default `30s`.
    #[schemars(with = "String")]
    pub hold: SignedDuration,
}

impl Default for Health {
    fn default() -> Self {
        Self {
            http_get: None,
            command: Vec::new(),
            start_within: seconds::<120>(),
            hold: seconds::<30>(),
        }
    }
}

/// A plain HTTP probe of `127.0.0.1`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct HttpGet {
    /// The port.
    #[schemars(with = "i32", range(min = 1, max = 65535))]
    pub port: u16,
    /// The path, such as `/healthz`.
    pub path: String,
}

fn seconds<const N: i64>() -> SignedDuration {
    SignedDuration::from_secs(N)
}

/// What is wrong with a profile.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct InvalidProfile(String);

/// A unit or an executable with one of these in its name runs a node's Pods.
const AGENTS: [&str; 6] = ["kubelet", "edgecore", "hyperkube", "k0s", "k3s", "rke2"];
/// So does a daemon that is probed on the health port of a kubelet or of edgecore.
const AGENT_PORTS: [u16; 2] = [10248, 10350];

impl Profile {
    /// The file name of the agent.
    pub fn program(&self) -> &str {
        self.agent.rsplit('/').next().unwrap_or_default()
    }

    /// Where its version shows.
    pub fn version_source(&self) -> VersionFrom {
        let is_named = |name: &&str| self.program().contains(name) || self.unit.contains(name);
        let port = self.health.http_get.as_ref().map(|probe| probe.port);
        self.version_from.unwrap_or_else(|| match self.program() {
            "containerd" | "crio" => VersionFrom::Runtime,
            _ if AGENTS.iter().any(is_named)
                || port.is_some_and(|it| AGENT_PORTS.contains(&it)) =>
            {
                VersionFrom::Agent
            }
            _ => VersionFrom::Trial,
        })
    }

    /// The paths to read from the payload image, the agent's first.
    pub fn payload_paths(&self) -> Vec<String> {
        iter::once(&self.agent).chain(self.files.iter().map(|file| &file.from)).cloned().collect()
    }

    /// Refuses a profile that is malformed, or under which no upgrade could succeed.
    pub fn validate(&self) -> Result<(), InvalidProfile> {
        self.fault().map_or(Ok(()), |fault| Err(InvalidProfile(fault)))
    }

    fn fault(&self) -> Option<String> {
        let Self { unit, hooks, health, .. } = self;
        if !is_service_name(unit) {
            return Some(format!("unit {unit:?} is not a service name such as kubelet.service"));
        }
        let is_bare = |name: &&String| !name.contains('/') && is_file_path(&format!("/{name}"));
        let placed = self.files.iter().map(|file| &file.to).filter(|to| !is_bare(to));
        let installed = self.files.iter().map(|file| &file.from).chain(placed).chain(&self.links);
        let config = self.config.iter().map(|file| (&file.path, &file.moved_by));
        let backup = self.backup.iter().map(|file| (&file.path, &file.moved_by));
        let entries: Vec<_> = config.chain(backup).collect();
        let saved = || entries.iter().map(|(path, _)| *path);
        let mut paths = iter::once(&self.agent).chain(installed).chain(saved());
        if let Some(path) = paths.find(|path| !is_file_path(path)) {
            return Some(format!("{path:?} is not the absolute path of a file"));
        }
        if let Some(path) = saved().find(|path| !has_simple_wildcard(path)) {
            return Some(format!("{path:?} may hold one *, in its last component only"));
        }
        for (path, moved_by) in &entries {
            if let Some(MovedBy { default, .. }) = moved_by
                && !(is_file_path(default) && path.starts_with(default))
            {
                return Some(format!("movedBy.default {default:?} is not the start of {path:?}"));
            }
        }
        if let Some(Rehearsal { accepted, rejected, unknown_key, within }) = &self.rehearsal {
            if accepted.iter().chain(rejected).chain(unknown_key).any(|text| text.trim().is_empty())
            {
                return Some("a text of the rehearsal is empty, so any output would match".into());
            }
            if !within.is_positive() || *within > seconds::<300>() {
                return Some("rehearsal.within must be longer than zero, and at most 5m".into());
            }
        }
        if self.trial.args.is_empty() {
            return Some("trial.args is empty, so the trial would start a second agent".into());
        }
        let mut commands =
            hooks.before_stop.iter().chain(&hooks.before_start).chain(&hooks.after_rollback);
        if commands.any(Vec::is_empty) {
            return Some("a hook names no program".into());
        }
        if let Some(HttpGet { path, .. }) = &health.http_get
            && !(path.starts_with('/') && path.bytes().all(|byte| byte.is_ascii_graphic()))
        {
            return Some(format!("health.httpGet.path {path:?} is not a path such as /healthz"));
        }
        if !health.start_within.is_positive() || !health.hold.is_positive() {
            return Some("health.startWithin and health.hold must be longer than zero".into());
        }
        if self.commit_within <= health.hold || self.commit_within.as_hours() > 24 * 7 {
            return Some("commitWithin must be longer than health.hold, and at most a week".into());
        }
        None
    }
}

/// Whether this is a name such as `kubelet.service`, which is safe as an argument and in a unit file.
pub fn is_service_name(unit: &str) -> bool {
    unit.strip_suffix(".service").is_some_and(|name| {
        name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.@:".contains(c))
    })
}

/// Whether this is an absolute path with no `.`, `..` or control character in it.
pub fn is_file_path(path: &str) -> bool {
    path.strip_prefix('/').is_some_and(|rest| {
        rest.split('/').all(|part| !matches!(part, "" | "." | ".."))
            && !rest.contains(char::is_control)
    })
}

fn has_simple_wildcard(path: &str) -> bool {
    path.split_once('*').is_none_or(|(_, after)| !after.contains(['*', '/']))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn fault_with(field: &str, value: Value) -> Option<String> {
        let mut profile = json!({"unit": "a.service", "agent": "/a", "trial": {"args": ["-v"]}});
        profile[field] = value;
        serde_json::from_value::<Profile>(profile).unwrap().fault()
    }

    #[test]
    fn only_a_nodes_agent_is_judged_by_the_nodes_version() {
        for (unit, agent, port, source) in [
            ("edge.service", "/usr/bin/edgecore", 1, VersionFrom::Agent),
            ("snap.kubelet.daemon.service", "/k", 1, VersionFrom::Agent),
            ("k.service", "/k", 10248, VersionFrom::Agent),
            ("k3s-runtime.service", "/bin/containerd", 10248, VersionFrom::Runtime),
            ("till.service", "/till", 8080, VersionFrom::Trial),
        ] {
            let health = json!({"httpGet": {"port": port, "path": "/"}});
            let profile =
                json!({"unit": unit, "agent": agent, "trial": {"args": ["-v"]}, "health": health});
            assert_eq!(
                serde_json::from_value::<Profile>(profile).unwrap().version_source(),
                source,
                "{unit}"
            );
        }
    }

    #[test]
    fn a_fault_is_named() {
        assert_eq!(fault_with("commitWithin", json!("1h30m")), None);
        for (field, value, named) in [
            ("unit", json!("a.service\nExecStart=/b.service"), "not a service name"),
            ("unit", json!("--all.service"), "not a service name"),
            ("agent", json!("bin/a"), "absolute path"),
            ("files", json!([{"from": "/a", "to": "/etc/../b"}]), "absolute path"),
            ("backup", json!([{"path": "/var/*/state"}]), "last component"),
            ("config", json!([{"path": "a.yaml"}]), "absolute path"),
            (
                "backup",
                json!([{"path": "/a/b", "movedBy": {"setting": "--dir", "default": "/c"}}]),
                "not the start of",
            ),
            ("rehearsal", json!({"rejected": [" "]}), "any output would match"),
            ("rehearsal", json!({"within": "1h"}), "at most 5m"),
            ("trial", json!({"args": []}), "second agent"),
            ("hooks", json!({"beforeStart": [[]]}), "no program"),
            ("health", json!({"httpGet": {"port": 1, "path": "/a b"}}), "httpGet.path"),
            ("health", json!({"hold": "0s"}), "longer than zero"),
            ("commitWithin", json!("30s"), "longer than health.hold"),
        ] {
            let fault = fault_with(field, value).unwrap();
            assert!(fault.contains(named), "{field}: {fault}");
        }
    }
}
