//! Reads a release's `config`, `files` and `reboot`, and a `ConfigUpdateJob`'s `updateFields`.

use std::collections::BTreeMap;

use nodeward_api::desired::HostFile as FileSpec;
use nodeward_core::text;
use nodeward_rollout::{Fields, digest, parse_fields};
use nodeward_runner::{
    HostFile, Key, Reboot, Segment, Setting, Settings, Wanted, is_file_path, is_service_name,
};
use serde::Deserialize;
use serde_json::{Value, json};

/// They travel in one argument of a Pod, which Linux limits to 128 KiB.
const MOST_BYTES: usize = 96 << 10;
/// Go's names for the structs that edgecore's file has inline.
const EMBEDDED: [&str; 2] = ["TailoredKubeletFlag", "ContainerRuntimeOptions"];
/// The fields whose name in edgecore's file is another word than in Go, each after its parent.
const RENAMED: [[&str; 3]; 3] = [
    ["edgeStream", "TunnelServer", "server"],
    ["eventBus", "TLS", "eventBusTLS"],
    ["tailoredKubeletConfig", "ResolverConfig", "resolvConf"],
];
/// edgecore's maps whose keys may begin with a capital.
const MAPS: [&str; 2] = ["featureGates", "nodeLabels"];

#[derive(Deserialize)]
struct Release {
    #[serde(default)]
    config: BTreeMap<String, Value>,
    #[serde(default)]
    files: Vec<FileSpec>,
    reboot: Option<String>,
}

pub(crate) fn of_release(fields: &Fields) -> Result<Settings, String> {
    let Release { config, files, reboot } = parse_fields(fields)?;
    let setting = |(name, value): (String, Value)| match key("config", &name)? {
        key if key.0.iter().any(|it| matches!(it, Segment::Index(_))) => {
            Err(format!("config: the key {key} names one element; give the whole list"))
        }
        key => Ok(Setting { key, value: Wanted::Json(value) }),
    };
    let mut files: Vec<_> = files.into_iter().map(file).collect::<Result<_, _>>()?;
    files.sort_by(|one, other| one.path.cmp(&other.path));
    let reboot = reboot.map(|value| Reboot { value: digest(&json!(value.trim())), is_due: false });
    let config = config.into_iter().map(setting).collect::<Result<_, _>>()?;
    finish(Settings { config, files, reboot, ..Settings::default() })
}

pub(crate) fn of_job(update_fields: BTreeMap<String, String>) -> Result<Settings, String> {
    let setting = |(name, text): (String, String)| {
        key("updateFields", &name)
            .map(|key| Setting { key: with_yaml_names(key), value: Wanted::Text(text) })
    };
    let config = update_fields.into_iter().map(setting).collect::<Result<_, _>>()?;
    finish(Settings { is_job: true, config, ..Settings::default() })
}

fn key(field: &str, name: &str) -> Result<Key, String> {
    name.parse().map_err(|fault| format!("{field}: the key {:?} {fault}", text::clip(name, 100)))
}

/// KubeEdge's releases also take Go's names.
fn with_yaml_names(Key(segments): Key) -> Key {
    let mut names: Vec<Segment> = Vec::new();
    for segment in segments {
        let parent = if let Some(Segment::Name(name)) = names.last() { name.as_str() } else { "" };
        let is_entry = MAPS.iter().any(|map| map.eq_ignore_ascii_case(parent));
        match segment {
            Segment::Name(name)
                if !is_entry && !names.is_empty() && EMBEDDED.contains(&name.as_str()) => {}
            Segment::Name(name) if !is_entry => names.push(Segment::Name(yaml_name(parent, name))),
            other => names.push(other),
        }
    }
    Key(names)
}

/// It may still differ from the file's in case, which the node overlooks.
fn yaml_name(parent: &str, mut name: String) -> String {
    let is_renamed = |[under, go, _]: &[&str; 3]| under.eq_ignore_ascii_case(parent) && *go == name;
    if let Some([.., yaml]) = RENAMED.into_iter().find(is_renamed) {
        return yaml.to_owned();
    }
    let capitals = name.bytes().take_while(u8::is_ascii_uppercase).count();
    // In `HTTPServer`, the last capital begins the next word.
    let length = if capitals > 1 && capitals < name.len() { capitals - 1 } else { capitals };
    name[..length].make_ascii_lowercase();
    name
}

fn file(FileSpec { path, content, mode, owner, restart }: FileSpec) -> Result<HostFile, String> {
    let fault = |what: String| format!("files: {:?} {what}", text::clip(&path, 200));
    if !is_file_path(&path) || path.trim() != path {
        return Err(fault("is not the absolute path of a file".into()));
    }
    let bits = |mode: String| u32::from_str_radix(&mode, 8).ok().filter(|bits| *bits <= 0o777);
    let mode = mode.map(|mode| {
        bits(mode).ok_or_else(|| fault("has a mode that is not as in \"0644\"".into()))
    });
    let unit = |name: String| {
        let name = name.trim();
        let unit = if name.contains('.') { name.to_owned() } else { format!("{name}.service") };
        let is_valid = is_service_name(&unit) && !unit.starts_with("nodeward-guard");
        is_valid.then_some(unit).ok_or_else(|| {
            fault(format!(
                "restarts {:?}, which is not a service such as containerd",
                text::clip(name, 100)
            ))
        })
    };
    let restart = restart.into_iter().flatten().map(unit).collect::<Result<_, _>>()?;
    Ok(HostFile { mode: mode.transpose()?, under: Vec::new(), path, content, owner, restart })
}

fn finish(mut settings: Settings) -> Result<Settings, String> {
    settings.config.sort_by(|one, other| one.key.cmp(&other.key));
    let size = json!(settings).to_string().replace('$', "\\u0024").len();
    if size > MOST_BYTES {
        return Err(format!(
            "the keys and files take {} KiB as JSON, and the limit is {} KiB",
            size.div_ceil(1024),
            MOST_BYTES >> 10
        ));
    }
    for (place, Setting { key, .. }) in settings.config.iter().enumerate() {
        if let Some(other) = settings.config[..place].iter().find(|other| other.key.overlaps(key)) {
            return Err(format!("the keys {} and {key} overlap; keep one", other.key));
        }
    }
    if !settings.config.is_empty() || !settings.files.is_empty() {
        settings.digest = digest(&json!([settings.config, settings.files]));
    }
    Ok(settings)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn go_names_become_those_of_the_file() {
        for (written, meant) in [
            ("modules.edgeStream.enable", "modules.edgeStream.enable"),
            ("Modules.EdgeHub.HTTPServer", "modules.edgeHub.httpServer"),
            ("modules.edged.HostnameOverride", "modules.edged.hostnameOverride"),
            ("Modules.Edged.TailoredKubeletFlag.NodeLabels.Zone", "modules.edged.nodeLabels.Zone"),
            (
                "Modules.Edged.TailoredKubeletConfig.ClusterDNS[1]",
                "modules.edged.tailoredKubeletConfig.clusterDNS[1]",
            ),
            ("Modules.EdgeStream.TunnelServer", "modules.edgeStream.server"),
            ("modules.eventBus.TLS.Enable", "modules.eventBus.eventBusTLS.enable"),
            (
                "Modules.Edged.TailoredKubeletConfig.ResolverConfig",
                "modules.edged.tailoredKubeletConfig.resolvConf",
            ),
            ("modules.other.TLS", "modules.other.tls"),
            ("featureGates.RequireAuthorization", "featureGates.RequireAuthorization"),
        ] {
            assert_eq!(with_yaml_names(written.parse().unwrap()).to_string(), meant);
        }
    }

    #[test]
    fn elements_are_set_in_the_order_of_their_numbers() {
        let fields = ["a[10]", "a[2]"].map(|key| (key.to_owned(), String::new()));
        let keys = of_job(fields.into()).unwrap().config.into_iter().map(|it| it.key.to_string());
        assert_eq!(keys.collect::<Vec<_>>(), ["a[2]", "a[10]"]);
    }

    /// If it changed, every node of every release would be taken for out of date.
    #[test]
    fn the_digest_stays_as_nodes_have_stored_it() {
        let spec = json!({"config": {"maxPods": 77}, "files": [{"path": "/a", "content": "b"}], "reboot": "1"});
        let Settings { digest, reboot, .. } = of_release(spec.as_object().unwrap()).unwrap();
        assert_eq!(
            (digest.as_str(), reboot.unwrap().value.as_str()),
            ("f1e32c85129c", "391552c099c1")
        );
    }

    #[test]
    fn a_fault_is_named() {
        let file = |field: &str, value: Value| {
            let mut file = json!({"path": "/a", "content": ""});
            file[field] = value;
            json!({"files": [file]})
        };
        for (spec, named) in [
            (json!({"config": {"a..b": 1}}), "a part that is empty"),
            (json!({"config": {"a[0]": 1}}), "give the whole list"),
            (json!({"config": {"a": {}, "a.b": 1}}), "a and a.b overlap"),
            (file("path", json!("/etc/certs/../shadow")), "absolute path"),
            (file("mode", json!("4755")), "mode"),
            (file("restart", json!(["a; reboot"])), "not a service"),
            (file("restart", json!(["reboot.target"])), "not a service"),
            (file("content", json!("$".repeat(20_000))), "the limit is 96 KiB"),
        ] {
            let fault = of_release(spec.as_object().unwrap()).unwrap_err();
            assert!(fault.contains(named), "{fault}");
        }
    }
}
