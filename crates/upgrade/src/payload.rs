//! Which image holds the new agent. A digest that cannot be enforced is an error, never ignored.

use std::collections::BTreeMap;

use oci_spec::distribution::Reference;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::version::Version;

const DEFAULT_REPOSITORY: &str = "kubeedge/installation-package";
const HOW_TO_PIN: &str =
    "give imageDigestGatter.amd64 and .arm64 through v1alpha2, or end image with @sha256:<digest>";

/// The payloads that jobs may install. The default admits any.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct PayloadRules {
    /// Unless empty, a payload must be in or under one of these, such as `example.com/agents`.
    pub repositories: Vec<String>,
    /// Whether a job must give a digest.
    pub require_digest: bool,
}

impl PayloadRules {
    /// Whether a node may pull this, with its tag or digest.
    pub(crate) fn allow(&self, image: &str) -> bool {
        let is_open = self.repositories.is_empty() && !self.require_digest;
        is_open || Payload::parse(image, None, self).is_ok()
    }

    fn admits(&self, image: &Reference) -> bool {
        let full = format!("{}/{}/", image.registry(), image.repository());
        let covers = |entry: &String| {
            let entry = entry.trim().trim_end_matches('/');
            let first = entry.split('/').next().unwrap_or_default();
            let names_host = first.contains(['.', ':']) || first == "localhost";
            let host = if names_host { "" } else { "docker.io/" };
            full.starts_with(&format!("{host}{entry}/"))
        };
        self.repositories.is_empty() || self.repositories.iter().any(covers)
    }
}

/// The digest that the payload must have. It is pulled by this digest, whatever its tag names.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Digests {
    /// For nodes of any architecture, as `sha256:` and 64 hexadecimal digits.
    value: Option<String>,
    /// For amd64 nodes.
    amd64: Option<String>,
    /// For arm64 nodes.
    arm64: Option<String>,
    /// Not supported: a job that relies on it fails.
    #[serde(rename = "registryAPI")]
    registry_api: Option<RegistryApi>,
}

/// The token is never read into memory.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("properties" = {"host": {"type": "string"}, "token": {"type": "string"}}))]
#[schemars(description = "")]
struct RegistryApi {}

#[derive(Clone, Debug)]
pub(crate) struct Payload {
    /// As the job spells it, without tag or digest.
    pub repository: String,
    pub is_default: bool,
    digest: Option<String>,
    digest_by_architecture: BTreeMap<&'static str, String>,
}

impl Payload {
    pub(crate) fn parse(
        image: &str,
        digests: Option<&Digests>,
        rules: &PayloadRules,
    ) -> Result<Self, String> {
        let is_default = image.trim().is_empty();
        let image = if is_default { DEFAULT_REPOSITORY } else { image.trim() };
        let reference: Reference = image.parse().map_err(|_| {
            format!("image {image:?} is not a repository such as {DEFAULT_REPOSITORY}")
        })?;
        if !rules.admits(&reference) {
            return Err(format!(
                "image {image} is outside the repositories that --payload-repositories allows: {}",
                rules.repositories.join(", ")
            ));
        }
        let named = image.split_once('@').map_or(image, |(named, _)| named);
        let tagged = named.rsplit_once(':').filter(|(_, tag)| !tag.contains('/'));
        let mut payload = Self {
            repository: tagged.map_or(named, |(repository, _)| repository).to_owned(),
            is_default,
            digest: digest("the digest in image", reference.digest())?,
            digest_by_architecture: BTreeMap::new(),
        };
        if let Some(digests) = digests {
            payload.pin(digests)?;
        }
        if rules.require_digest && !payload.is_pinned() {
            return Err(format!(
                "--require-digest is set, and the job has no digest: {HOW_TO_PIN}"
            ));
        }
        Ok(payload)
    }

    fn pin(&mut self, digests: &Digests) -> Result<(), String> {
        let in_image = self.digest.take();
        self.digest = digest("imageDigestGatter.value", digests.value.as_deref())?;
        for (architecture, given) in [("amd64", &digests.amd64), ("arm64", &digests.arm64)] {
            let given = digest(&format!("imageDigestGatter.{architecture}"), given.as_deref())?;
            self.digest_by_architecture.extend(given.map(|given| (architecture, given)));
        }
        if !self.is_pinned() {
            return Err(if digests.registry_api.is_some() {
                format!(
                    "imageDigestGatter.registryAPI is not supported; remove it, and {HOW_TO_PIN}"
                )
            } else {
                format!(
                    "imageDigestGatter is empty, as KubeEdge's CRD leaves it when it drops `value` \
                     or is written through v1alpha1; remove it, and {HOW_TO_PIN}"
                )
            });
        }
        let mut given = self.digest.iter().chain(self.digest_by_architecture.values());
        if in_image.is_some_and(|in_image| given.any(|given| *given != in_image)) {
            return Err("image and imageDigestGatter give different digests; keep one".into());
        }
        Ok(())
    }

    pub(crate) fn is_pinned(&self) -> bool {
        self.digest.is_some() || !self.digest_by_architecture.is_empty()
    }

    /// What a node of this architecture pulls. `checked` is the digest that the first check there found.
    pub(crate) fn image(
        &self,
        version: &Version,
        architecture: &str,
        checked: Option<&str>,
    ) -> Result<String, String> {
        let checked =
            digest("the digest in the job's record", checked.filter(|_| !self.is_pinned()))?;
        match self
            .digest_by_architecture
            .get(architecture)
            .or(self.digest.as_ref())
            .or(checked.as_ref())
        {
            Some(digest) => Ok(format!("{}@{digest}", self.repository)),
            None if self.is_pinned() => Err(format!(
                "imageDigestGatter has no digest for the node's architecture {architecture:?}; \
                 end image with @sha256:<digest> instead"
            )),
            None => Ok(format!("{}:{}", self.repository, version.tag())),
        }
    }
}

pub(crate) fn digest(field: &str, text: Option<&str>) -> Result<Option<String>, String> {
    let text = text.unwrap_or_default().trim().to_ascii_lowercase();
    let digits = text.strip_prefix("sha256:").unwrap_or(&text);
    if text.is_empty() {
        Ok(None)
    } else if digits.len() == 64 && digits.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        Ok(Some(format!("sha256:{digits}")))
    } else {
        Err(format!("{field} is not sha256: followed by 64 hexadecimal digits"))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// `#a` stands for a digest of 64 such digits.
    fn resolve(image: &str, digests: &Value, rules: &PayloadRules) -> Result<String, String> {
        let long = |digit: &str| format!("sha256:{}", digit.repeat(64));
        let expand = |text: &str| text.replace("#a", &long("a")).replace("#b", &long("b"));
        let digests: Option<Digests> = serde_json::from_str(&expand(&digests.to_string())).unwrap();
        let image = Payload::parse(&expand(image), digests.as_ref(), rules)?.image(
            &Version::parse("v1.2.3").unwrap(),
            "arm64",
            None,
        )?;
        Ok(image.replace(&long("a"), "#a").replace(&long("b"), "#b"))
    }

    #[test]
    fn the_version_or_a_digest_replaces_the_tag() {
        for (image, digests, pulled) in [
            ("", json!(null), "kubeedge/installation-package:v1.2.3"),
            (" a.io:5000/p:latest ", json!(null), "a.io:5000/p:v1.2.3"),
            ("a.io:5000/p", json!({"value": "#a", "registryAPI": {}}), "a.io:5000/p@#a"),
            ("a.io/p:v1", json!({"amd64": "#a", "arm64": "#b"}), "a.io/p@#b"),
            ("a.io/p:v1@#a", json!(null), "a.io/p@#a"),
        ] {
            assert_eq!(resolve(image, &digests, &PayloadRules::default()).unwrap(), pulled);
        }
    }

    #[test]
    fn a_doubtful_payload_is_refused() {
        for (image, digests, cause) in [
            ("a.io/p; reboot", json!(null), "not a repository"),
            ("a.io/$(id)", json!(null), "not a repository"),
            ("a.io/p\n`id`", json!(null), "not a repository"),
            ("a.io/p", json!({}), "is empty"),
            ("a.io/p", json!({"value": " "}), "is empty"),
            ("a.io/p", json!({"registryAPI": {"token": "t"}}), "not supported"),
            ("a.io/p", json!({"arm64": "sha256:12"}), "64 hexadecimal digits"),
            ("a.io/p", json!({"amd64": "#a"}), "no digest for the node's architecture"),
            ("a.io/p@#a", json!({"value": "#b"}), "different digests"),
        ] {
            let error = resolve(image, &digests, &PayloadRules::default()).unwrap_err();
            assert!(error.contains(cause), "{image}: {error}");
        }
    }

    #[test]
    fn rules_match_whole_path_components() {
        let repositories = vec!["a.io/agents/".into(), "b.io".into(), "kubeedge".into()];
        let rules = PayloadRules { repositories, require_digest: true };
        let admits = |image: &str| resolve(&format!("{image}@#a"), &json!(null), &rules).is_ok();
        assert!(["a.io/agents", "a.io/agents/x", "b.io/x", "kubeedge/x"].map(admits) == [true; 4]);
        assert!(["a.io/agents-x", "b.io.c.io/x", "c.io/kubeedge"].map(admits) == [false; 3]);
        assert!(resolve("b.io/x", &json!(null), &rules).unwrap_err().contains("--require-digest"));
    }
}
