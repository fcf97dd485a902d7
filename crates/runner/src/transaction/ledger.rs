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
#[serde(default, rename_all = "camelCase")]
pub(super) struct Ledger {
    /// In the order in which they were set.
    pub keys: Vec<HeldKey>,
    /// By their path with no link in it.
    pub files: BTreeMap<PathBuf, HeldFile>,
    /// The digests of the values of `reboot` that are served, the latest last.
    pub reboots: Vec<String>,
    /// By release: the value whose boot made its last change take effect.
    pub booted_for: BTreeMap<String, String>,
    /// What each release has had, the latest last.
    releases: BTreeMap<String, Vec<Settings>>,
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

impl Ledger {
    /// The settings themselves, for an owner that goes back.
    pub(super) fn look_up(&self, wanted: &Settings) -> Result<Settings> {
        let earlier = match wanted {
            Settings { goes_back: false, .. } => return Ok(wanted.clone()),
            Settings { is_job: true, .. } => {
                self.undo.as_ref().filter(|it| it.owner == wanted.owner)
            }
            Settings { digest, .. } if digest.is_empty() => Some(wanted),
            Settings { digest, owner, .. } => {
                self.releases.get(owner).and_then(|it| it.iter().find(|it| it.digest == *digest))
            }
        };
        let earlier = earlier.context("the node no longer has the settings to go back to")?;
        Ok(Settings { goes_back: true, reboot: None, ..earlier.clone() })
    }

    /// The digest of what a release has applied last.
    pub(super) fn applied(&self, release: &str) -> Option<&String> {
        self.releases.get(release)?.last().map(|settings| &settings.digest)
    }

    pub(super) fn note(&mut self, release: &Settings) {
        let settings = self.releases.entry(release.owner.clone()).or_default();
        settings.retain(|it| it.digest != release.digest);
        settings.push(release.clone());
        settings.drain(..settings.len().saturating_sub(SETTINGS_KEPT));
    }

    /// Removes the copies of the files that it does not hold, which are in their place.
    pub(super) fn drop_spent_originals(&self, host: &dyn Host) -> Result<()> {
        let mut copies = host.list(&originals()).unwrap_or_default();
        copies.retain(|copy| self.files.keys().all(|path| original_of(path) != *copy));
        copies.iter().try_for_each(|copy| files::remove(host, copy))
    }
}

/// Copies the file, with `text` in the place of its content if that is given.
pub(super) fn keep_original(host: &dyn Host, path: &Path, text: Option<&String>) -> Result<()> {
    let content = match text {
        Some(text) => Box::new(text.as_bytes()),
        None => files::open(host, path)?,
    };
    files::create_folder(host, &originals(), 0o700)?;
    files::create(host, &original_of(path), content, Attributes::Of(path))
}

fn originals() -> PathBuf {
    Path::new(STATE_FOLDER).join("originals")
}

pub(super) fn original_of(path: &Path) -> PathBuf {
    originals().join(hex::encode(Sha256::digest(path.as_os_str().as_encoded_bytes())))
}
