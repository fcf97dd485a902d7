//! What a check found and Apply may install, and the way of each file into place.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::change::{Content, Draft};
use super::files;
use crate::host::{Attributes, Host, Moment, Payload};
use crate::{Hooks, Profile, Restore, Settings, VersionFrom};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Plan {
    pub id: String,
    /// With its paths where this node has them.
    pub profile: Profile,
    /// Of the profile's daemon. Empty in format 1, which always has `agent`.
    #[serde(default)]
    pub executable: PathBuf,
    /// `None` if the version stays.
    pub agent: Option<Replacement>,
    /// The payload's other files.
    pub others: Vec<Replacement>,
    pub checked_at: Moment,
    pub valid_for: Duration,
    /// The version that is replaced.
    #[serde(default)]
    pub from: String,
    #[serde(default)]
    pub allow_unproven_config: bool,
    /// The transaction whose backup has the new files, if no payload does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub backup: Option<String>,
    #[serde(default)]
    pub settings: Option<Settings>,
    /// Whether a boot takes the place of all restarts.
    #[serde(default)]
    pub reboots: bool,
    // Apply works out the rest, since the host may have changed since the check.
    /// Whether the profile's daemon is left running.
    #[serde(default)]
    pub keeps_agent: bool,
    /// The files of the settings.
    #[serde(default)]
    pub edits: Vec<Replacement>,
    /// The other units to restart.
    #[serde(default)]
    pub units: Vec<String>,
}

impl Plan {
    pub(super) fn files(&self) -> impl Iterator<Item = &Replacement> {
        self.payload().chain(&self.edits)
    }

    pub(super) fn payload(&self) -> impl Iterator<Item = &Replacement> {
        self.agent.iter().chain(&self.others)
    }

    /// The guard lies beside it.
    pub(super) fn executable(&self) -> &Path {
        self.agent.as_ref().map_or(&self.executable, |agent| &agent.target)
    }

    /// Then neither a version nor a boot id shows that the Node's status is from the new process.
    pub(super) fn restarts_same_agent(&self) -> bool {
        self.agent.is_none()
            && !self.keeps_agent
            && !self.reboots
            && self.profile.version_source() == VersionFrom::Agent
    }

    /// What reasons call the daemon once it has the change.
    pub(super) fn subject(&self) -> &'static str {
        if self.agent.is_some() { "the new agent" } else { "the agent" }
    }

    /// Takes the edits and restarts of the settings.
    pub(super) fn adopt(&mut self, host: &dyn Host, draft: &Draft) {
        let edits = draft.writes.iter().map(|write| Replacement {
            source: String::new(),
            target: write.target.clone(),
            sha256: String::new(),
            existed: files::exists(host, &write.target),
            is_removal: matches!(write.content, Content::Absent),
        });
        self.edits = edits.collect();
        self.units =
            draft.restarts.iter().filter(|unit| **unit != self.profile.unit).cloned().collect();
        if self.agent.is_none() {
            self.profile.hooks = Hooks::default();
            self.keeps_agent = !draft.restarts.contains(&self.profile.unit);
        }
        // The files of a running daemon can be neither copied nor put back.
        if self.keeps_agent {
            (self.profile.config, self.profile.backup, self.profile.links) = Default::default();
        }
    }

    pub(super) fn is_live(&self, now: &Moment) -> bool {
        now.since(&self.checked_at).is_some_and(|age| age <= self.valid_for)
    }

    /// The files that it installs, and that the host did not have.
    pub(super) fn added(&self) -> impl Iterator<Item = &Path> {
        self.files().filter(|file| !file.existed).map(|file| file.target.as_path())
    }

    /// The names that it gives to files for a while.
    pub(super) fn litter(&self) -> impl Iterator<Item = PathBuf> {
        self.files().flat_map(|file| [file.staged(), file.retired()])
    }

    /// Every folder with a file that it installs or backs up.
    pub(super) fn folders(&self, host: &dyn Host) -> BTreeSet<PathBuf> {
        let saved = files::all_matching(host, self.profile.saved()).unwrap_or_default();
        let paths = self.files().map(|file| &file.target).chain(&saved);
        paths.map(|path| files::folder_of(path).to_owned()).collect()
    }
}

impl Profile {
    pub(super) fn config_paths(&self) -> impl Iterator<Item = &str> {
        self.config.iter().map(|file| file.path.as_str())
    }

    pub(super) fn data_paths(&self, when: Restore) -> impl Iterator<Item = &str> {
        let entries =
            self.backup.iter().filter(move |entry| entry.restore.unwrap_or_default() == when);
        entries.map(|entry| entry.path.as_str())
    }

    /// All that a backup holds beside the installed files.
    pub(super) fn saved(&self) -> impl Iterator<Item = &str> {
        self.config_paths().chain(self.backup.iter().map(|entry| entry.path.as_str()))
    }
}

/// One file that an upgrade installs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Replacement {
    /// Its path in the payload, if it comes from there.
    pub source: String,
    /// Its path on the host, with no symbolic link in it.
    pub target: PathBuf,
    pub sha256: String,
    /// Whether the host had such a file.
    pub existed: bool,
    /// Whether nothing takes its place.
    #[serde(default, rename = "isRemoval")]
    pub is_removal: bool,
}

impl Replacement {
    pub(super) fn staged(&self) -> PathBuf {
        files::beside(&self.target, "new")
    }

    /// A second name for the old file, so that going back needs no free space.
    pub(super) fn retired(&self) -> PathBuf {
        files::beside(&self.target, "old")
    }

    pub(super) fn swap(&self, host: &dyn Host) -> Result<()> {
        let awaited = if self.is_removal { self.target.clone() } else { self.staged() };
        if !files::exists(host, &awaited) {
            return Ok(());
        }
        if self.existed && !files::exists(host, &self.retired()) {
            host.hard_link(&self.target, &self.retired())
                .with_context(|| format!("keeping the old {}", self.target.display()))?;
        }
        if self.is_removal {
            files::remove(host, &self.target)
        } else {
            files::rename(host, &self.staged(), &self.target)
        }
    }
}

/// Copies the payload's `source` to `copy` with the attributes of `target`, and gives the copy's hash.
pub(super) fn extract(
    host: &dyn Host,
    payload: &dyn Payload,
    source: &str,
    copy: &Path,
    target: &Path,
) -> Result<String> {
    let entry =
        payload.entry(source).with_context(|| format!("the payload image has no {source}"))?;
    let attributes = if files::exists(host, target) {
        Attributes::Of(target)
    } else {
        Attributes::Mode(entry.mode & 0o755)
    };
    files::create(host, copy, payload.open(source)?, attributes)?;
    files::sha256(host, copy)
}
