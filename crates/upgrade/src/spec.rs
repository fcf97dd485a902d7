//! `NodeUpgradeJob`, `ConfigUpdateJob` and `HostRelease` as the API has them.

use std::collections::BTreeMap;

use jiff::SignedDuration;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use nodeward_core::task::Stage;
use nodeward_core::{Kind, text};
use nodeward_rollout::{
    ALLOW_LOW_DISK_ANNOTATION, CheckItem, DesiredShape, Fields, HOST_RELEASE_KIND, Layout, Shape,
    Subjects, crd, parse_fields, verify_interval,
};
use nodeward_runner::{Profile, Resource, Settings};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::payload::{Digests, Payload, PayloadRules};
use crate::version::Version;
use crate::{
    ALLOW_DOWNGRADE_ANNOTATION, ALLOW_UNDRAINED_ANNOTATION, ALLOW_UNPROVEN_CONFIG_ANNOTATION,
    PROFILE_ANNOTATION, profile, settings,
};

pub(crate) const CHECK: Stage = Stage { action: "Check", event: "Check", state: "Checking" };
/// v1alpha1 has no words for it, so it borrows those of its neighbours.
pub(crate) const WAITING: Stage =
    Stage { action: "WaitingConfirmation", event: "Check", state: "BackingUp" };
pub(crate) const BACKUP: Stage = Stage { action: "BackUp", event: "Backup", state: "BackingUp" };
pub(crate) const UPGRADE: Stage = Stage { action: "Upgrade", event: "Upgrade", state: "Upgrading" };
/// A `ConfigUpdateJob`'s name for [`UPGRADE`].
pub(crate) const UPDATE: Stage = Stage { action: "Update", ..UPGRADE };
pub(crate) const ROLLBACK: Stage =
    Stage { action: "RollBack", event: "Rollback", state: "RollingBack" };

/// `NodeUpgradeJob`, in KubeEdge's two versions.
pub const SHAPE: Shape = Shape {
    name: "upgrade",
    kind: Kind {
        group: "operations.kubeedge.io",
        versions: &["v1alpha2", "v1alpha1"],
        name: "NodeUpgradeJob",
        plural: "nodeupgradejobs",
    },
    template: None,
    layout: Layout::Versions,
    stages: &[CHECK, WAITING, BACKUP, UPGRADE, ROLLBACK],
};

/// `ConfigUpdateJob`.
pub const CONFIG_UPDATE: Shape = Shape {
    name: "config-update",
    kind: Kind {
        group: "operations.kubeedge.io",
        versions: &["v1alpha2"],
        name: "ConfigUpdateJob",
        plural: "configupdatejobs",
    },
    template: None,
    layout: Layout::Phases,
    stages: &[CHECK, BACKUP, UPDATE, ROLLBACK],
};

/// `HostRelease`.
pub const HOST_RELEASE: DesiredShape = DesiredShape {
    kind: HOST_RELEASE_KIND,
    fields: &["version", "image", "config", "files", "reboot"],
    tunable: &["verifyInterval"],
    switches: &[],
    annotations: &[("profile", PROFILE_ANNOTATION)],
    allow: &[
        ("Downgrade", ALLOW_DOWNGRADE_ANNOTATION),
        ("Undrained", ALLOW_UNDRAINED_ANNOTATION),
        ("UnprovenConfig", ALLOW_UNPROVEN_CONFIG_ANNOTATION),
        ("LowDisk", ALLOW_LOW_DISK_ANNOTATION),
    ],
    concurrency: 1,
    timeout_seconds: 1800,
    failure_tolerate: "10%",
    takes_standing: false,
};

/// The CRDs of the two jobs, for clusters without KubeEdge's, of `UpgradeProfile` and of `HostRelease`.
pub fn crds() -> Vec<CustomResourceDefinition> {
    vec![
        crd::job::<Wire>(
            &SHAPE,
            "Upgrades the agent of a set of nodes. Whoever may create one is root on them.",
        ),
        crd::job::<UpdateWire>(
            &CONFIG_UPDATE,
            "Sets keys in the configuration of the agent of a set of nodes. Whoever may create one is root on them, within --allow-config-keys.",
        ),
        crd::settings::<Profile>(
            profile::KIND,
            "How one daemon, such as a node's agent, is replaced and configured.",
        ),
        nodeward_api::crd::host_release(),
    ]
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Wire {
    /// The version to install, such as v1.34.3. It is also the payload's tag.
    #[serde(default)]
    version: String,
    /// The payload's repository; kubeedge/installation-package if absent. A tag is replaced by the version, and a digest is enforced.
    #[serde(default)]
    image: String,
    image_digest_gatter: Option<Digests>,
    /// Any of cpu, mem and disk. A node fails its check if more than 80% of one is in use.
    #[serde(default)]
    check_items: Vec<String>,
    /// Whether each checked node waits until the annotation nodeward.dev/confirmed names it.
    #[serde(default)]
    require_confirmation: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct UpdateWire {
    /// Dotted keys, such as modules.edgeStream.enable, and their values as text. The controller's --allow-config-keys must cover each.
    #[serde(default)]
    update_fields: BTreeMap<String, String>,
}

/// Which kind of object some fields are from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Origin {
    UpgradeJob,
    ConfigUpdateJob,
    Release,
}

/// The fields that only a change to hosts has, checked.
#[derive(Clone, Debug)]
pub(crate) struct Spec {
    /// `None` if the version stays.
    pub version: Option<Version>,
    pub payload: Payload,
    pub settings: Settings,
    pub verify_interval: Option<SignedDuration>,
    pub resources: Vec<Resource>,
    pub require_confirmation: bool,
}

impl Spec {
    /// The error names each field that is wrong.
    pub(crate) fn parse(
        origin: Origin,
        fields: &Fields,
        rules: &PayloadRules,
    ) -> Result<Self, String> {
        let wire: Wire = parse_fields(fields)?;
        let has_version = origin == Origin::UpgradeJob || !wire.version.is_empty();
        let version = has_version.then(|| version(wire.version.trim())).transpose();
        let no_rules = PayloadRules::default();
        let rules = if has_version { rules } else { &no_rules };
        let payload = Payload::parse(&wire.image, wire.image_digest_gatter.as_ref(), rules);
        match (version, payload, resources(&wire.check_items), settings(origin, fields)) {
            (Ok(version), Ok(payload), Ok(resources), Ok(settings)) => Ok(Self {
                version,
                payload,
                settings,
                verify_interval: verify_interval(fields)?,
                resources,
                require_confirmation: wire.require_confirmation,
            }),
            (version, payload, resources, settings) => {
                let errors = [version.err(), payload.err(), resources.err(), settings.err()];
                Err(errors.into_iter().flatten().collect::<Vec<_>>().join("; "))
            }
        }
    }

    /// For the fields of any of the three kinds. A reboot has no rival.
    pub(crate) fn subjects(fields: &Fields, daemon: &str) -> Subjects {
        let is_update = fields.contains_key("updateFields");
        let origin = if is_update { Origin::ConfigUpdateJob } else { Origin::Release };
        let Settings { config, files, .. } = settings(origin, fields).unwrap_or_default();
        let version = fields.contains_key("version").then(|| format!("version/{daemon}/"));
        let keys = config
            .iter()
            .map(|it| format!("config/{daemon}/{}.", it.key).to_lowercase().replace('[', ".["));
        let files = files.iter().map(|file| format!("file{}/", file.path));
        Subjects(version.into_iter().chain(keys).chain(files).collect())
    }
}

fn settings(origin: Origin, fields: &Fields) -> Result<Settings, String> {
    match origin {
        Origin::UpgradeJob => Ok(Settings::default()),
        Origin::ConfigUpdateJob => {
            settings::of_job(parse_fields::<UpdateWire>(fields)?.update_fields)
        }
        Origin::Release => settings::of_release(fields),
    }
}

fn version(given: &str) -> Result<Version, String> {
    Version::parse(given).ok_or_else(|| match given {
        "" => "version is missing: set it to one such as v1.21.0".to_owned(),
        _ => format!("version {:?} is not of the form v1.21.0", text::clip(given, 40)),
    })
}

fn resources(entries: &[String]) -> Result<Vec<Resource>, String> {
    let resource = |item: CheckItem| {
        Resource::deserialize(serde_json::Value::from(item.name()))
            .map_err(|_| format!("an upgrade cannot check {}", item.name()))
    };
    CheckItem::parse_all(entries)?.into_iter().map(resource).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn parse(fields: &Value) -> Result<Spec, String> {
        Spec::parse(Origin::UpgradeJob, fields.as_object().unwrap(), &PayloadRules::default())
    }

    #[test]
    fn fields_are_read_as_people_type_them() {
        let spec =
            parse(&json!({"version": " v1.21.0-rc.1\n", "checkItems": ["Memory", "CPU", "disk"]}));
        let spec = spec.unwrap();
        assert_eq!(spec.version.unwrap().to_string(), "v1.21.0-rc.1");
        assert_eq!(
            parse(&json!({"version": "1.22.0"})).unwrap().version.unwrap().as_str(),
            "v1.22.0"
        );
        assert_eq!(spec.resources, [Resource::Cpu, Resource::Mem, Resource::Disk]);
    }

    #[test]
    fn a_version_is_nothing_but_a_version() {
        for version in ["v1.21", "latest", "v1.21.0+", "v1.21.0;id", "v1.21.0-$(id)"] {
            let error = parse(&json!({"version": version})).unwrap_err();
            assert!(error.contains("is not of the form"), "{version}: {error}");
        }
    }
}
