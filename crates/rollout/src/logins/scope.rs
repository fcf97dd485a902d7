//! The kubelet's rules for which logins it tries for an image.

use std::collections::BTreeMap;
use std::fmt;

use oci_spec::distribution::Reference;
use wildmatch::WildMatch;

const DOCKER_HUB: &str = "docker.io";
/// As `docker login` files it. A kubelet falls back on it for an image of Docker Hub.
const DOCKER_HUB_KEY: &str = "index.docker.io";

/// An image's name in full, without tag or digest.
#[derive(PartialEq)]
pub(super) struct Repository {
    host: String,
    path: String,
}

impl Repository {
    pub(super) fn of(image: &str) -> Option<Self> {
        let image: Reference = image.parse().ok()?;
        Some(Self { host: image.registry().to_owned(), path: format!("/{}", image.repository()) })
    }

    pub(super) fn logins_among<'a, L>(
        &self,
        logins: &'a BTreeMap<String, L>,
    ) -> Vec<(&'a String, &'a L)> {
        let matching: Vec<_> = logins.iter().filter(|(key, _)| self.is_under(key)).collect();
        if matching.is_empty() && self.host == DOCKER_HUB {
            return logins
                .iter()
                .filter(|(key, _)| split_key(key) == (DOCKER_HUB_KEY, ""))
                .collect();
        }
        matching
    }

    /// The ports must be equal, each part of the host may be a pattern, and the path is a plain prefix.
    pub(super) fn is_under(&self, key: &str) -> bool {
        let (host, path) = split_key(key);
        let ((patterns, key_port), (parts, port)) = (split_host(host), split_host(&self.host));
        key_port == port
            && self.path.starts_with(path)
            && patterns.len() == parts.len()
            && patterns
                .iter()
                .zip(parts)
                .all(|(pattern, part)| WildMatch::new(pattern).matches(part))
    }
}

impl fmt::Display for Repository {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.host, self.path)
    }
}

/// The host and the path, without a scheme or the registry's API version.
fn split_key(key: &str) -> (&str, &str) {
    let key = key.strip_prefix("https://").or(key.strip_prefix("http://")).unwrap_or(key);
    let (host, mut path) = key.split_at(key.find('/').unwrap_or(key.len()));
    if path.starts_with("/v1/") || path.starts_with("/v2/") {
        path = &path["/v1".len()..];
    }
    (host, if path == "/" { "" } else { path })
}

fn split_host(host: &str) -> (Vec<&str>, &str) {
    let (name, port) = host.rsplit_once(':').unwrap_or((host, ""));
    (name.split('.').collect(), port)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_match_as_they_do_in_a_kubelet() {
        for (key, image, is_tried) in [
            ("a.example", "a.example/app:1", true),
            ("https://a.example/v2/", "a.example/app", true),
            ("a.example", "a.example:5000/app", false),
            ("a.example", "b.a.example/app", false),
            ("*.example", "a.example/app", true),
            ("*.example", "b.a.example/app", false),
            ("a.example/shop", "a.example/shop/till", true),
            ("a.example/shop", "a.example/shopping", true),
            ("a.example/shop", "a.example/bank/shop", false),
            ("https://index.docker.io/v1/", "busybox", true),
            ("https://index.docker.io/v1/", "a.example/busybox", false),
            ("docker.io/library", "busybox:1", true),
        ] {
            let logins = BTreeMap::from([(key.to_owned(), "login")]);
            let tried = Repository::of(image).unwrap().logins_among(&logins);
            assert_eq!(!tried.is_empty(), is_tried, "{key} for {image}");
        }
    }
}
