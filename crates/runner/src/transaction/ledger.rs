//! What releases hold on this host, and what was there before them. It is part of the journal, and
//! changes in the same write as the commit.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{STATE_FOLDER, files};
use crate::host::{Attributes, Host};
use crate::{Key, Settings, Wanted};

/// An owner goes back by one change, which a retry may have repeated.
const SETTINGS_KEPT: usize = 2;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Ledger {
    /// In the order in which they were set.
    pub keys: Vec<HeldKey>,
    /// By their path with no link in it.
    pub files: BTreeMap<PathBuf, HeldFile>,
    /// The digests of the values of `reboot` that are served, the latest last.
    pub reboots: Vec<String>,
    releases: BTreeMap<String, History>,
    /// What undoes the last job.
    pub undo: Option<Settings>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct HeldKey {
    pub owner: String,
    pub file: PathBuf,
    /// The unit that reads the file.
    pub unit: String,
    pub key: Key,
    pub original: Wanted,
    /// How many of the key's parts the file had.
    pub depth: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct HeldFile {
    pub owner: String,
    /// If so, its copy is at [`original_of`].
    pub existed: bool,
    pub restart: Vec<String>,
    /// The folders that were made for it.
    pub folders: Vec<PathBuf>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct History {
    /// The latest last.
    settings: Vec<Settings>,
    /// Whether a boot made its last change take effect.
    was_booted: bool,
}

impl Ledger {
    /// The settings themselves, for an owner that goes back.
    pub(super) fn look_up(&self, wanted: &Settings) -> Result<Settings> {
        let earlier = match wanted {
            Settings { goes_back: false, .. } => return Ok(wanted.clone()),
            Settings { is_job: true, .. } => {
                self.undo.as_ref().filter(|it| it.owner == wanted.owner)
            }
            Settings { digest, .. } if digest.is_empty() => Some(wanted),
            Settings { digest, owner, .. } => self
                .releases
                .get(owner)
                .and_then(|it| it.settings.iter().find(|it| it.digest == *digest)),
        };
        let earlier = earlier.context("the node no longer has the settings to go back to")?;
        Ok(Settings { goes_back: true, reboot: None, ..earlier.clone() })
    }

    /// Whether these are the last that their release has applied.
    pub(super) fn has_applied(&self, settings: &Settings) -> bool {
        let last = self.releases.get(&settings.owner).and_then(|it| it.settings.last());
        !settings.is_job && last.is_some_and(|last| last.digest == settings.digest)
    }

    pub(super) fn was_booted_for(&self, release: &str) -> bool {
        self.releases.get(release).is_some_and(|it| it.was_booted)
    }

    /// `is_booted` is `None` if nothing changes.
    pub(super) fn note(&mut self, release: &Settings, is_booted: Option<bool>) {
        let History { settings, was_booted } =
            self.releases.entry(release.owner.clone()).or_default();
        settings.retain(|it| it.digest != release.digest);
        settings.push(release.clone());
        settings.drain(..settings.len().saturating_sub(SETTINGS_KEPT));
        *was_booted = is_booted.unwrap_or(*was_booted);
    }

    /// Copies the files that it holds, and `before` does not.
    pub(super) fn keep_originals(&self, host: &dyn Host, before: &Self) -> Result<()> {
        for (path, _) in
            self.files.iter().filter(|(path, it)| it.existed && !before.files.contains_key(*path))
        {
            files::create_folder(host, &originals(), 0o700)?;
            files::create(
                host,
                &original_of(path),
                files::open(host, path)?,
                Attributes::Of(path),
            )?;
        }
        Ok(())
    }

    /// Removes the copies of the files that it does not hold, which are in their place.
    pub(super) fn drop_spent_originals(&self, host: &dyn Host) -> Result<()> {
        let mut copies = host.list(&originals()).unwrap_or_default();
        copies.retain(|copy| self.files.keys().all(|path| original_of(path) != *copy));
        copies.iter().try_for_each(|copy| files::remove(host, copy))
    }
}

fn originals() -> PathBuf {
    Path::new(STATE_FOLDER).join("originals")
}

pub(super) fn original_of(path: &Path) -> PathBuf {
    originals().join(hex::encode(Sha256::digest(path.as_os_str().as_encoded_bytes())))
}
