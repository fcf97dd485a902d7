//! `UpgradeProfile`, and the profiles that need none.

use std::collections::BTreeMap;
use std::sync::Arc;

use nodeward_core::{ApiError, Key, Kind, Lenient, Meta, Objects, Query, text};
use nodeward_rollout::{Fields, Subjects};
use nodeward_runner::{Profile, VersionFrom};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::spec::Spec;
use crate::version::Agent;

/// The job annotation that names an `UpgradeProfile`, or a built-in one.
pub const PROFILE_ANNOTATION: &str = "nodeward.dev/profile";

/// What a kubelet, also the one inside edgecore, says once it has taken its configuration.
const NO_RUNTIME: &str = "validate service connection";

pub(crate) const KIND: Kind = Kind {
    group: "nodeward.dev",
    versions: &["v1alpha1"],
    name: "UpgradeProfile",
    plural: "upgradeprofiles",
};

/// An `UpgradeProfile` as the cache keeps it.
#[derive(Deserialize)]
pub(crate) struct Custom {
    metadata: Meta,
    spec: Lenient<Profile>,
}

/// A cluster's `UpgradeProfile`s.
#[derive(Clone, Default)]
pub struct CustomProfiles(pub(crate) Arc<Objects<Custom>>);

impl CustomProfiles {
    /// `UpgradeProfile`.
    pub const KIND: Kind = KIND;

    /// None if the cluster lacks the CRD.
    pub async fn list(client: &kube::Client) -> Result<Self, ApiError> {
        let Some(endpoint) = KIND.discover(client).await? else { return Ok(Self::default()) };
        Ok(Self::default().and(endpoint.list(&Query::default()).await?))
    }

    /// As they would be once these manifests are applied.
    pub fn with(self, manifests: &[Value]) -> serde_json::Result<Self> {
        let given = manifests.iter().map(|it| serde_json::from_str(&it.to_string()));
        Ok(self.and(given.collect::<Result<_, _>>()?))
    }

    fn and(mut self, more: Vec<Custom>) -> Self {
        let key = |it: &Custom| Key { name: it.metadata.name.clone(), ..Key::default() };
        Arc::make_mut(&mut self.0).extend(more.into_iter().map(|it| (key(&it), it)));
        self
    }

    /// Says why the controller would hold a job that names this profile, or none.
    pub fn check(&self, named: Option<&str>) -> Result<(), String> {
        Profiles::choose(named, &self.0).map(drop)
    }

    /// What an upgrade, a release or a `ConfigUpdateJob` with these fields and annotations sets on a node.
    pub fn subjects(&self, fields: &Fields, annotations: &BTreeMap<String, String>) -> Subjects {
        let name = annotations.get(PROFILE_ANNOTATION).map(|name| name.trim());
        let profile = name.and_then(|name| find(name, &self.0).ok());
        let daemon =
            profile.filter(|it| it.version_source() != VersionFrom::Agent).map(|it| it.unit);
        Spec::subjects(fields, daemon.as_deref().unwrap_or("agent"))
    }
}

/// The profiles of one job.
#[derive(Clone, Debug)]
pub(crate) struct Profiles {
    edgecore: Profile,
    kubelet: Profile,
    /// The specs of those that are not built in, by name.
    pub(crate) sources: Map<String, Value>,
}

impl Profiles {
    /// The profile `named` for every node, or else for each node the one named after its agent.
    pub(crate) fn choose(named: Option<&str>, custom: &Objects<Custom>) -> Result<Self, String> {
        let chosen = [Agent::EDGECORE, Agent::KUBELET].map(|agent| named.unwrap_or(agent));
        let source = |name: &str| {
            let Lenient(spec) = &custom.get(name)?.spec;
            Some((name.to_owned(), json!(spec.as_ref().ok()?)))
        };
        Ok(Self {
            edgecore: find(chosen[0], custom)?,
            kubelet: find(chosen[1], custom)?,
            sources: chosen.into_iter().filter_map(source).collect(),
        })
    }

    pub(crate) fn of(&self, agent: Agent) -> &Profile {
        if agent.name == Agent::EDGECORE { &self.edgecore } else { &self.kubelet }
    }
}

fn find(name: &str, custom: &Objects<Custom>) -> Result<Profile, String> {
    let Some(Custom { spec: Lenient(spec), .. }) = custom.get(name).map(AsRef::as_ref) else {
        return built_in(name).ok_or_else(|| {
            let name = text::clip(name, 253);
            format!("the UpgradeProfile {name:?} does not exist: create it, or change {PROFILE_ANNOTATION}")
        });
    };
    let valid = spec.clone().and_then(|profile| {
        profile.validate().map_err(|error| error.to_string())?;
        Ok(inherit(profile))
    });
    valid.map_err(|error| format!("the UpgradeProfile {name:?} is invalid: {error}"))
}

/// A profile for an agent that we know gets what it leaves out of the checks before a stop.
fn inherit(mut profile: Profile) -> Profile {
    if let Some(built_in) = built_in(profile.program()) {
        if profile.default_config_args.is_empty() {
            profile.default_config_args = built_in.default_config_args;
        }
        if profile.config.is_empty() {
            profile.config = built_in.config;
        }
        // The hook may be what makes the configuration valid.
        if profile.rehearsal.is_none() && profile.hooks.before_start.is_empty() {
            profile.rehearsal = built_in.rehearsal;
        }
    }
    // The copy that it unpacks has the same name, and would pass for the file to replace.
    profile.launcher |= profile.program() == "k3s";
    profile
}

fn built_in(name: &str) -> Option<Profile> {
    let profile = match name {
        Agent::KUBELET => kubelet(),
        Agent::EDGECORE => edgecore(),
        "containerd" => containerd(),
        _ => return None,
    };
    Some(serde_json::from_value(profile).expect("a built-in profile has the form of a profile"))
}

fn moved_by(setting: &str, default: &str) -> Value {
    json!({"setting": setting, "default": default})
}

/// An old agent does not start on a checkpoint that a newer one has rewritten.
fn checkpoints(folder: &str, setting: &str) -> Value {
    json!({"path": format!("{folder}/*_state"), "optional": true, "movedBy": moved_by(setting, folder)})
}

fn kubelet() -> Value {
    let (config, drop_ins) = ("/var/lib/kubelet/config.yaml", "/etc/kubernetes/kubelet.conf.d");
    json!({
        "unit": "kubelet.service",
        "agent": "/usr/local/bin/kubelet",
        "config": [
            {"path": config, "movedBy": moved_by("--config", config)},
            {"path": format!("{drop_ins}/*.conf"), "movedBy": moved_by("--config-dir", drop_ins)},
            {"path": "/var/lib/kubelet/kubeadm-flags.env"},
        ],
        "backup": [checkpoints("/var/lib/kubelet", "--root-dir")],
        "trial": {"args": ["--version"], "printsVersion": true},
        "rehearsal": {
            "accepted": [NO_RUNTIME],
            "rejected": [
                "invalid configuration",
                "failed to load kubelet config file",
                "failed to merge kubelet configs",
                "failed to parse kubelet flag",
                "failed to set feature gates",
                "failed to validate kubelet",
                "unknown flag",
            ],
            "unknownKey": ["unknown field"],
        },
        "health": {"httpGet": {"port": 10248, "path": "/healthz"}},
    })
}

fn edgecore() -> Value {
    let (config, database) =
        ("/etc/kubeedge/config/edgecore.yaml", "/var/lib/kubeedge/edgecore.db");
    // It holds the node's Pods, so an earlier copy undoes what the cluster has done since. SQLite is
    // consistent only together with its logs.
    let database = |suffix: &str| {
        json!({
            "path": format!("{database}{suffix}"),
            "optional": !suffix.is_empty(),
            "restore": "IfNeeded",
            "movedBy": moved_by("database.dataSource", database),
        })
    };
    json!({
        "unit": "edgecore.service",
        "agent": "/usr/local/bin/edgecore",
        "files": [{"from": "/usr/local/bin/keadm", "to": "/usr/local/bin/keadm", "optional": true}],
        "config": [{"path": config, "movedBy": moved_by("--config", config), "rewrittenAtStart": true}],
        "backup": [
            database(""),
            database("-journal"),
            database("-shm"),
            database("-wal"),
            checkpoints("/var/lib/kubelet", "modules.edged.rootDirectory"),
            checkpoints("/var/lib/edged", "modules.edged.rootDirectory"),
        ],
        "defaultConfigArgs": ["--defaultconfig"],
        // `edgecore --version` goes on to start the agent.
        "trial": {"args": ["--minconfig"]},
        "rehearsal": {
            "accepted": [NO_RUNTIME],
            "rejected": [
                "Invalid value",
                "failed to unmarshal configfile",
                "invalid configuration",
                "unknown flag",
                "unrecognized feature gate",
            ],
        },
        "health": {"httpGet": {"port": 10350, "path": "/healthz/syncloop"}},
    })
}

/// Its unit counts as started only once it serves. That it can run a container is shown by the Pod
/// that brings the commit.
fn containerd() -> Value {
    let config = "/etc/containerd/config.toml";
    let beside = |name: &str, optional: bool| json!({"from": format!("/usr/local/bin/{name}"), "to": name, "optional": optional});
    json!({
        "unit": "containerd.service",
        "agent": "/usr/local/bin/containerd",
        "files": [beside("containerd-shim-runc-v2", false), beside("ctr", true)],
        "config": [{"path": config, "movedBy": moved_by("--config", config)}],
        "trial": {"args": ["--version"], "printsVersion": true},
        "rehearsal": {
            "accepted": ["starting containerd"],
            "rejected": ["failed to load TOML", "invalid disabled plugin", "invalid plugin key", "config version"],
            "within": "3s",
        },
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn built_in_profiles_are_valid() {
        for name in [Agent::KUBELET, Agent::EDGECORE, "containerd"] {
            built_in(name).unwrap().validate().unwrap();
        }
    }

    #[test]
    fn a_custom_profile_is_rehearsed_unless_a_hook_may_mend_the_configuration() {
        let custom = |agent: &str, hooks: Value| {
            let profile = json!({"unit": "k.service", "agent": agent, "trial": {"args": ["-v"]}, "hooks": hooks});
            let profile = inherit(serde_json::from_value(profile).unwrap());
            (!profile.config.is_empty(), profile.rehearsal.is_some())
        };
        assert_eq!(custom("/bin/kubelet", json!({})), (true, true));
        assert_eq!(custom("/bin/kubelet", json!({"beforeStart": [["migrate"]]})), (true, false));
        assert_eq!(custom("/bin/other", json!({})), (false, false));
    }
}
