//! What a check found and Apply may install, and the way of each file into place.

use std::collections::BTreeSet;
use std::iter;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::files;
use crate::host::{Attributes, Host, Moment, Payload};
use crate::{Profile, Restore};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Plan {
    pub id: String,
    /// With its paths where this node has them.
    pub profile: Profile,
    pub agent: Replacement,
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
}

impl Plan {
    pub(super) fn files(&self) -> impl Iterator<Item = &Replacement> {
        iter::once(&self.agent).chain(&self.others)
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
    /// Its path in the payload.
    pub source: String,
    /// Its path on the host, with no symbolic link in it.
    pub target: PathBuf,
    pub sha256: String,
    /// Whether the host had such a file.
    pub existed: bool,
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
        if !files::exists(host, &self.staged()) {
            return Ok(());
        }
        if self.existed && !files::exists(host, &self.retired()) {
            host.hard_link(&self.target, &self.retired())
                .with_context(|| format!("keeping the old {}", self.target.display()))?;
        }
        files::rename(host, &self.staged(), &self.target)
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
