//! Copies of the agent's files, made while it is stopped.
//!
//! A backup is a folder of numbered copies and a manifest that says where each came from.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::plan::Plan;
use super::{STATE_FOLDER, files};
use crate::Version;
use crate::host::{Attributes, Entry, Host, Payload};

/// Format 1 is read as well. It has no version and no hashes.
const FORMAT: u32 = 2;
const MANIFEST: &str = "manifest.json";

#[derive(Serialize, Deserialize)]
pub(super) struct Manifest {
    format: u32,
    pub transaction: String,
    /// Of the agent that it holds.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub version: String,
    files: Vec<Saved>,
}

#[derive(Serialize, Deserialize)]
struct Saved {
    path: PathBuf,
    copy: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    sha256: Option<String>,
}

/// A finished backup.
pub(super) struct Backup {
    folder: PathBuf,
    pub manifest: Manifest,
}

/// A backup's copies, under the paths that they have in a payload image.
pub(super) struct Copies<'a> {
    host: &'a dyn Host,
    paths: BTreeMap<String, PathBuf>,
}

impl Payload for Copies<'_> {
    fn entry(&self, path: &str) -> Option<Entry> {
        self.host.entry(self.paths.get(path)?).ok()
    }

    fn open(&self, path: &str) -> io::Result<Box<dyn Read + '_>> {
        self.host.open(self.paths.get(path).ok_or(io::ErrorKind::NotFound)?)
    }
}

fn root() -> PathBuf {
    Path::new(STATE_FOLDER).join("backups")
}

fn folder(number: u64) -> PathBuf {
    root().join(number.to_string())
}

pub(super) fn take(host: &dyn Host, number: u64, plan: &Plan) -> Result<()> {
    let folder = folder(number);
    files::create_folder(host, &folder, 0o700)?;
    let mut paths = files::all_matching(host, plan.profile.saved())?;
    paths.extend(plan.files().filter(|file| file.existed).map(|file| file.target.clone()));
    let mut saved = Vec::new();
    for (index, path) in paths.into_iter().enumerate() {
        host.log(&format!("backing up {}", path.display()));
        let copy = format!("{index}-{}", path.file_name().unwrap_or_default().display());
        files::create(host, &folder.join(&copy), files::open(host, &path)?, Attributes::Of(&path))?;
        let sha256 = Some(files::sha256(host, &folder.join(&copy))?);
        saved.push(Saved { path, copy, sha256 });
    }
    let (transaction, version) = (plan.id.clone(), plan.from.clone());
    let manifest = Manifest { format: FORMAT, transaction, version, files: saved };
    let manifest = serde_json::to_vec_pretty(&manifest)?;
    files::replace(host, &folder.join(MANIFEST), &manifest[..], Attributes::Mode(0o600))
}

pub(super) fn taken_at(host: &dyn Host, number: u64) -> Option<Timestamp> {
    host.entry(&folder(number).join(MANIFEST)).ok().map(|entry| entry.changed)
}

impl Backup {
    pub(super) fn numbered(host: &dyn Host, number: u64) -> Result<Self> {
        Self::open(host, folder(number))
    }

    pub(super) fn of_transaction(host: &dyn Host, id: &str) -> Option<Self> {
        Self::all(host).find(|backup| backup.manifest.transaction == id)
    }

    /// One with a whole copy of `agent` at this version.
    pub(super) fn of_version(host: &dyn Host, version: &Version, agent: &Path) -> Option<Self> {
        Self::all(host).find(|backup| {
            version.is_met_by(&backup.manifest.version)
                && matches!(backup.copy_of(host, agent), Ok(Some(_)))
        })
    }

    fn all(host: &dyn Host) -> impl Iterator<Item = Self> {
        let folders = host.list(&root()).unwrap_or_default().into_iter();
        folders.filter_map(|folder| Self::open(host, folder).ok())
    }

    /// `files` has each file's path in a payload, and on the host.
    pub(super) fn as_payload<'a>(
        &self,
        host: &'a dyn Host,
        files: impl IntoIterator<Item = (String, PathBuf)>,
    ) -> Result<Copies<'a>> {
        let mut paths = BTreeMap::new();
        for (source, target) in files {
            paths.extend(self.copy_of(host, &target)?.map(|copy| (source, copy)));
        }
        Ok(Copies { host, paths })
    }

    fn open(host: &dyn Host, folder: PathBuf) -> Result<Self> {
        let path = folder.join(MANIFEST);
        let text =
            files::read(host, &path)?.with_context(|| format!("{} is gone", path.display()))?;
        let manifest: Manifest = serde_json::from_str(&text)?;
        let format = manifest.format;
        ensure!((1..=FORMAT).contains(&format), "the backup has the unknown format {format}");
        Ok(Self { folder, manifest })
    }

    /// Where its files came from.
    pub(super) fn paths(&self) -> impl Iterator<Item = &Path> {
        self.manifest.files.iter().map(|saved| saved.path.as_path())
    }

    /// The copy of `path`, if it has one. The error is for a copy that is damaged.
    pub(super) fn copy_of(&self, host: &dyn Host, path: &Path) -> Result<Option<PathBuf>> {
        let Some(saved) = self.manifest.files.iter().find(|saved| saved.path == path) else {
            return Ok(None);
        };
        let copy = self.folder.join(&saved.copy);
        let found = files::sha256(host, &copy)?;
        let is_whole = saved.sha256.as_ref().is_none_or(|sha256| *sha256 == found);
        ensure!(is_whole, "{} has changed since the backup", copy.display());
        Ok(Some(copy))
    }
}

/// Keeps the latest finished backup, and those of these transactions.
pub(super) fn prune(host: &dyn Host, last_changes: &[&String]) -> Result<()> {
    let number = |folder: &Path| folder.file_name()?.to_str()?.parse::<u64>().ok();
    let mut folders = host.list(&root()).unwrap_or_default();
    folders.retain(|folder| number(folder).is_some());
    let is_finished = |folder: &&PathBuf| files::exists(host, &folder.join(MANIFEST));
    let latest = folders.iter().filter(is_finished).max_by_key(|folder| number(folder));
    for folder in &folders {
        // One that cannot be read now may be the one to keep.
        let may_be_last_change = is_finished(&folder)
            && Backup::open(host, folder.clone())
                .map_or(true, |backup| last_changes.contains(&&backup.manifest.transaction));
        if Some(folder) != latest && !may_be_last_change {
            files::remove(host, folder)?;
        }
    }
    Ok(())
}
