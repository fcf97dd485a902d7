//! Which changes beside a version the controller, and then a profile, allow.

use std::path::{Path, PathBuf};

use nodeward_runner::{Key, Limits, Settings, is_file_path};

/// What releases and `ConfigUpdateJob`s may change. Each is root on the node, and the default allows none.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ChangeRules {
    /// The keys that may be set, each with all that lies under it. `*` is every key.
    pub config_keys: Vec<String>,
    /// The files and folders that may be written.
    pub file_paths: Vec<String>,
    /// Whether a node may be rebooted.
    pub reboot: bool,
}

impl ChangeRules {
    /// Checks one entry of [`config_keys`](Self::config_keys).
    pub fn parse_key(text: &str) -> Result<String, String> {
        let text = text.trim();
        match text.parse::<Key>() {
            Err(fault) if !text.is_empty() => Err(format!("the key {fault}")),
            _ if text != "*" && text.contains('*') => {
                Err("a key covers all that lies under it, so leave out the *".into())
            }
            _ => Ok(text.to_owned()),
        }
    }

    /// Checks one entry of [`file_paths`](Self::file_paths).
    pub fn parse_path(text: &str) -> Result<String, String> {
        let text = text.trim();
        let is_valid = matches!(text, "" | "/")
            || is_file_path(text.trim_end_matches('/')) && !text.contains('*');
        is_valid
            .then(|| text.to_owned())
            .ok_or_else(|| "give the absolute path of a file or a folder, with no * in it".into())
    }

    pub(crate) fn everything() -> Self {
        Self { config_keys: vec!["*".into()], file_paths: vec!["/".into()], reboot: true }
    }

    /// Gives each file the allowed path that it lies under.
    pub(crate) fn admit(&self, settings: &mut Settings) -> Result<(), String> {
        let mut limits = Limits::default();
        limits.config_keys = Some(self.config_keys.clone());
        limits.file_paths = Some(self.file_paths.clone());
        limits.reboot = Some(self.reboot);
        admit(settings, &limits).map_err(|(what, grant)| {
            format!("{what} is not allowed by the controller's flag {}", grant.flag())
        })
    }
}

/// As [`ChangeRules::admit`], after it.
pub(crate) fn narrow(settings: &mut Settings, limits: &Limits) -> Result<(), String> {
    admit(settings, limits).map_err(|(what, grant)| {
        format!("{what} is not allowed by the profile's allow.{}", grant.field())
    })
}

/// The controller's flags that these settings need.
pub(crate) fn flags_for(Settings { config, files, reboot, .. }: &Settings) -> Vec<&'static str> {
    let needs = [
        (!config.is_empty()).then_some(Grant::ConfigKeys),
        (!files.is_empty()).then_some(Grant::FilePaths),
        reboot.is_some().then_some(Grant::Reboot),
    ];
    needs.into_iter().flatten().map(Grant::flag).collect()
}

#[derive(Clone, Copy)]
enum Grant {
    ConfigKeys,
    FilePaths,
    Reboot,
}

impl Grant {
    fn flag(self) -> &'static str {
        match self {
            Self::ConfigKeys => "--allow-config-keys",
            Self::FilePaths => "--allow-file-paths",
            Self::Reboot => "--allow-reboot",
        }
    }

    /// Under a profile's `allow`.
    fn field(self) -> &'static str {
        match self {
            Self::ConfigKeys => "configKeys",
            Self::FilePaths => "filePaths",
            Self::Reboot => "reboot",
        }
    }
}

/// The error says what is refused, and which grant it lacks.
fn admit(settings: &mut Settings, limits: &Limits) -> Result<(), (String, Grant)> {
    for key in settings.config.iter().map(|setting| &setting.key) {
        let covers = |entry: &String| {
            entry.trim() == "*" || entry.parse().is_ok_and(|it: Key| it.covers(key))
        };
        if limits.config_keys.as_ref().is_some_and(|keys| !keys.iter().any(covers)) {
            return Err((format!("the key {key}"), Grant::ConfigKeys));
        }
    }
    if let Some(paths) = &limits.file_paths {
        for file in &mut settings.files {
            let root = widest_root(paths, &file.path)
                .ok_or_else(|| (format!("the file {}", file.path), Grant::FilePaths))?;
            file.under.push(root.display().to_string());
        }
    }
    if settings.reboot.is_some() && limits.reboot == Some(false) {
        return Err(("a reboot".to_owned(), Grant::Reboot));
    }
    Ok(())
}

/// The widest of the allowed paths that `file` lies under, with no slash at its end.
fn widest_root(allowed: &[String], file: &str) -> Option<PathBuf> {
    let roots = allowed.iter().map(|root| Path::new(root.trim()));
    let covering = roots.filter(|root| root.is_absolute() && Path::new(file).starts_with(root));
    covering.map(Path::components).min_by_key(|parts| parts.clone().count()).map(Iterator::collect)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::settings;

    fn admitted(spec: &Value, limits: Value) -> Result<Settings, String> {
        let (config_keys, file_paths) = (vec!["modules.edged".into()], vec!["/etc/certs/".into()]);
        let mut settings = settings::of_release(spec.as_object().unwrap())?;
        ChangeRules { config_keys, file_paths, reboot: false }.admit(&mut settings)?;
        narrow(&mut settings, &serde_json::from_value(limits).unwrap()).map(|()| settings)
    }

    fn file(path: &str) -> Value {
        json!({"files": [{"path": path, "content": ""}]})
    }

    #[test]
    fn an_entry_covers_whole_parts_and_a_refusal_names_its_flag() {
        admitted(&json!({"config": {"modules.Edged.maxPods": 1}}), json!({})).unwrap();
        for (spec, flag) in [
            (json!({"config": {"modules.edgedX": 1}}), "--allow-config-keys"),
            (json!({"config": {"modules": {"edged": 1}}}), "--allow-config-keys"),
            (file("/etc/certs-x/a"), "--allow-file-paths"),
            (json!({"reboot": "1"}), "--allow-reboot"),
        ] {
            assert!(
                admitted(&spec, json!({"reboot": true})).unwrap_err().ends_with(flag),
                "{spec}"
            );
        }
    }

    #[test]
    fn a_profile_only_narrows() {
        let under = |paths| {
            admitted(&file("/etc/certs/a/b"), json!({"filePaths": paths}))
                .map(|it| it.files[0].under.join(" "))
        };
        assert_eq!(under(json!(["/"])).unwrap(), "/etc/certs /");
        assert_eq!(under(json!(["/etc/certs/a"])).unwrap(), "/etc/certs /etc/certs/a");
        assert!(under(json!([])).unwrap_err().ends_with("allow.filePaths"));
    }
}
