//! An agent's version, as vendors write it.

use std::cmp::Ordering;
use std::fmt;

use semver::Prerelease;

/// The longest tag that an image can have.
const LONGEST_VERSION: usize = 128;
/// Any other suffix is a vendor's, and names a build of the finished release.
const PRERELEASES: [&str; 7] = ["alpha", "beta", "rc", "pre", "dev", "snapshot", "nightly"];

/// Such as `v1.34.3`, `1.21.0-beta.1`, `v1.33.4+k3s2` or `v1.33.5-eks-abc123`.
///
/// ```
/// # use nodeward_runner::Version;
/// let wanted = Version::parse("1.33.5").unwrap();
/// assert!(wanted.is_met_by("v1.33.5-eks-abc123") && !wanted.is_met_by("v1.33.5-rc.1"));
/// assert_eq!(Version::parse("v1.33.4+k3s2").unwrap().tag(), "v1.33.4-k3s2");
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Version {
    /// As it was written, with a `v` before it.
    text: String,
    /// Without the vendor's suffix.
    release: semver::Version,
    /// Without the `-` or `+` before it.
    vendor: String,
}

impl Version {
    /// `None` for anything but a version, so that one is always safe in an image's tag.
    pub fn parse(text: &str) -> Option<Self> {
        let bare = text.strip_prefix('v').unwrap_or(text);
        let written = semver::Version::parse(bare).ok().filter(|_| bare.len() < LONGEST_VERSION)?;
        let suffix = written.pre.as_str();
        let (pre, vendor) = if PRERELEASES.iter().any(|word| suffix.starts_with(word)) {
            suffix.split_once('-').unwrap_or((suffix, ""))
        } else {
            ("", suffix)
        };
        let vendor = [vendor, written.build.as_str()].join("-").trim_matches('-').to_owned();
        let mut release = semver::Version::new(written.major, written.minor, written.patch);
        release.pre = Prerelease::new(pre).ok()?;
        Some(Self { text: format!("v{bare}"), release, vendor })
    }

    /// Whether an agent that reports this text has it. A version with no vendor's suffix is met by any build.
    pub fn is_met_by(&self, reported: &str) -> bool {
        reported == self.text
            || Self::parse(reported).is_some_and(|other| {
                other.release == self.release
                    && (self.vendor.is_empty() || other.vendor == self.vendor)
            })
    }

    /// Builds of one release have an order only if they differ in nothing but their numbers.
    pub fn is_older_than(&self, other: &Self) -> bool {
        let [(words, numbers), (other_words, other_numbers)] = [self, other].map(Self::build);
        match self.release.cmp(&other.release) {
            Ordering::Equal => words == other_words && numbers < other_numbers,
            order => order.is_lt(),
        }
    }

    /// Its major, minor and patch number.
    pub fn numbers(&self) -> [u64; 3] {
        [self.release.major, self.release.minor, self.release.patch]
    }

    /// The tag of its image, which cannot hold a `+`.
    pub fn tag(&self) -> String {
        self.text.replace('+', "-")
    }

    /// With a `v` before it.
    pub fn as_str(&self) -> &str {
        &self.text
    }

    fn build(&self) -> (Vec<&str>, Vec<u64>) {
        let words = self.vendor.split(|c: char| c.is_ascii_digit()).filter(|word| !word.is_empty());
        let numbers = self.vendor.split(|c: char| !c.is_ascii_digit());
        (words.collect(), numbers.filter_map(|digits| digits.parse().ok()).collect())
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn version(text: &str) -> Version {
        Version::parse(text).unwrap()
    }

    #[test]
    fn a_suffix_counts_only_if_it_was_asked_for_or_is_a_prerelease() {
        for (wanted, reported, is_met) in [
            ("1.22.0", "v1.22.0", true),
            ("v1.33.5", "v1.33.5-eks-abc123", true),
            ("v1.33.5", "v1.33.5-gke.1162000", true),
            ("v1.33.4-k3s2", "v1.33.4+k3s2", true),
            ("v1.33.4-rc1-k3s1", "v1.33.4-rc1+k3s1", true),
            ("v1.33.4+k3s2", "v1.33.4+k3s1", false),
            ("v1.33.4+k3s2", "v1.33.4", false),
            ("v1.33.4", "v1.33.4-rc1+k3s1", false),
            ("v1.33.4", "v1.33.40", false),
            ("v1.33.4", "", false),
        ] {
            assert_eq!(version(wanted).is_met_by(reported), is_met, "{wanted} by {reported}");
        }
    }

    #[test]
    fn builds_are_ordered_by_their_numbers_and_hashes_not_at_all() {
        let rising =
            ["v1.33.4-rc1+k3s1", "v1.33.4+k3s1", "v1.33.4-k3s2", "v1.33.4+k3s10", "v1.33.5"];
        for [older, newer] in rising.map(version).array_windows() {
            assert!(older.is_older_than(newer) && !newer.is_older_than(older), "{older} {newer}");
        }
        for [one, other] in [["v1.3.5-eks-fed321", "v1.3.5-eks-abc123"], ["v1.3.5", "v1.3.5-eks-a"]]
        {
            let [one, other] = [one, other].map(version);
            assert!(!one.is_older_than(&other) && !other.is_older_than(&one), "{one} {other}");
        }
    }
}
