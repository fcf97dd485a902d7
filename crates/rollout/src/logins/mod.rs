//! Registry logins, and which of them a node may have.

mod copies;
mod runner;
mod scope;

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::api::core::v1::Secret;
use serde::{Deserialize, Serialize};

pub use copies::Copies;
pub use runner::RunnerLogin;
use scope::Repository;

const CONFIG_KEY: &str = ".dockerconfigjson";
/// The key of the type `kubernetes.io/dockercfg`, which holds what is otherwise under `auths`.
const OLDER_CONFIG_KEY: &str = ".dockercfg";

/// A kubelet uses nothing else, so nothing else is copied.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
struct Login {
    #[serde(skip_serializing_if = "String::is_empty")]
    username: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    password: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    auth: String,
}

impl Login {
    fn is_usable(&self) -> bool {
        !self.auth.is_empty() || !self.password.is_empty()
    }
}

/// Docker's `auths`, or KubeEdge's single flat login.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Config {
    auths: BTreeMap<String, Login>,
    server_address: String,
    #[serde(flatten)]
    flat: Login,
}

/// Logins, each under the registry or repository that it is for.
#[derive(Default, Serialize)]
pub struct Logins {
    auths: BTreeMap<String, Login>,
}

/// Why a Secret gives no logins. The text completes "the Secret ...", and quotes nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum UnusableLogins {
    /// It is not a pull Secret.
    #[error("is no registry credential: it lacks the key .dockerconfigjson")]
    NoConfig,
    /// Its configuration cannot be read.
    #[error("does not hold a Docker configuration in JSON")]
    Malformed,
    /// It has nothing that a kubelet can use.
    #[error(
        "holds no user name and password, and a kubelet cannot use a token or a credential helper"
    )]
    NoPassword,
    /// Whoever writes a job could have such a login sent to a registry of their own.
    #[error("holds a login that names no registry")]
    NoRegistry,
}

impl Logins {
    /// On a Secret: the registry of a flat login that has no `server_address`.
    pub const REGISTRY_ANNOTATION: &str = "nodeward.dev/registry";

    /// Reads a pull Secret in Docker's form or in KubeEdge's flat one.
    pub fn of(secret: &Secret) -> Result<Self, UnusableLogins> {
        let text = |key| Some(encoding_rs::UTF_8.decode(&secret.data.as_ref()?.get(key)?.0).0);
        let config = match (text(CONFIG_KEY), text(OLDER_CONFIG_KEY)) {
            (Some(config), _) => serde_json::from_str(&config),
            (None, Some(auths)) => {
                serde_json::from_str(&auths).map(|auths| Config { auths, ..Config::default() })
            }
            (None, None) => return Err(UnusableLogins::NoConfig),
        };
        let Config { mut auths, server_address, flat } =
            config.map_err(|_| UnusableLogins::Malformed)?;
        if auths.is_empty() && flat.is_usable() {
            let annotations = secret.metadata.annotations.as_ref();
            let annotated = annotations.and_then(|all| all.get(Self::REGISTRY_ANNOTATION));
            let mut given = std::iter::once(&server_address).chain(annotated);
            let registry = given.find(|registry| !registry.trim().is_empty());
            auths.insert(registry.ok_or(UnusableLogins::NoRegistry)?.trim().to_owned(), flat);
        }
        auths.retain(|_, login| login.is_usable());
        if auths.is_empty() { Err(UnusableLogins::NoPassword) } else { Ok(Self { auths }) }
    }

    /// Only those that a kubelet would try for one of these images.
    #[must_use]
    pub fn for_images(&self, images: &[String]) -> Self {
        let repositories = images.iter().filter_map(|image| Repository::of(image));
        let used = repositories.flat_map(|repository| repository.logins_among(&self.auths));
        Self { auths: used.map(|(key, login)| (key.clone(), login.clone())).collect() }
    }

    /// Each form in which an error might quote a password, the longest first.
    pub fn secrets(&self) -> Vec<String> {
        let forms = |login: &Login| {
            let pair = BASE64_STANDARD.decode(&login.auth).unwrap_or_default();
            let pair = String::from_utf8_lossy(&pair);
            let encoded = BASE64_STANDARD.encode(format!("{}:{}", login.username, login.password));
            let in_pair = pair.split_once(':').map(|(_, password)| password.to_owned());
            [login.auth.clone(), encoded, login.password.clone(), in_pair.unwrap_or_default()]
        };
        let whole = BASE64_STANDARD.encode(self.docker_config());
        let mut secrets: Vec<_> = self.auths.values().flat_map(forms).chain([whole]).collect();
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        secrets
    }

    fn docker_config(&self) -> String {
        serde_json::json!(self).to_string()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    pub(super) fn secret(config: impl AsRef<[u8]>, registry: &str) -> Secret {
        serde_json::from_value(json!({
            "metadata": {"annotations": {Logins::REGISTRY_ANNOTATION: registry}},
            "data": {CONFIG_KEY: BASE64_STANDARD.encode(config)},
        }))
        .unwrap()
    }

    fn copy(config: impl AsRef<[u8]>, registry: &str) -> Result<Value, UnusableLogins> {
        let images = ["a.example:5000/app:1".to_owned(), "busybox".to_owned()];
        Ok(json!(Logins::of(&secret(config, registry))?.for_images(&images))["auths"].take())
    }

    #[test]
    fn only_the_logins_of_the_images_are_copied_however_the_file_was_saved() {
        let config = "\u{feff}{\"auths\": {\"a.example:5000\": {\"auth\": \"eDp5\", \"email\": \"e\"}, \"b.example\": {\"password\": \"p\"}}, \"other\": 1}\r\n";
        let utf16: Vec<u8> = config.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [config.as_bytes(), &utf16] {
            assert_eq!(copy(bytes, "").unwrap(), json!({"a.example:5000": {"auth": "eDp5"}}));
        }
    }

    #[test]
    fn a_flat_login_must_name_its_registry() {
        let login = json!({"username": "u", "password": "p"});
        let addressed = r#"{"username": "u", "password": "p", "server_address": "a.example:5000"}"#;
        assert_eq!(copy(addressed, "docker.io").unwrap(), json!({"a.example:5000": login}));
        assert_eq!(copy(login.to_string(), " docker.io\n").unwrap(), json!({"docker.io": login}));
        assert_eq!(copy(login.to_string(), " "), Err(UnusableLogins::NoRegistry));
    }

    #[test]
    fn what_a_kubelet_cannot_use_is_refused() {
        for config in [
            "hunter2",
            "{}",
            r#"{"auths": {"a": {}}, "credsStore": "x"}"#,
            r#"{"identity_token": "t"}"#,
        ] {
            assert!(copy(config, "a").is_err(), "{config}");
        }
    }

    #[test]
    fn a_password_is_known_in_plain_and_encoded() {
        let config = r#"{"auths": {"a": {"auth": "dTpodW50ZXIy"}, "b": {"username": "v", "password": "swordfish"}}}"#;
        let secrets = Logins::of(&secret(config, "")).unwrap().secrets();
        let error = "u hunter2 dTpodW50ZXIy v swordfish djpzd29yZGZpc2g=";
        assert_eq!(nodeward_core::redact_known(error, &secrets), "u *** *** v *** ***");
    }
}
