//! Copies of the agent's files, made while it is stopped.
//!
//! A backup is a folder of numbered copies and a manifest that says where each came from.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use nodeward_runner::{Backup, Profile};
use serde::{Deserialize, Serialize};

use crate::files::{self, Attributes};
use crate::journal::Transaction;
use crate::machine::Machine;

const FORMAT: u32 = 1;
const KEPT: u64 = 2;

#[derive(Serialize, Deserialize)]
pub(crate) struct Manifest {
    format: u32,
    transaction: String,
    files: Vec<Saved>,
}

#[derive(Serialize, Deserialize)]
struct Saved {
    path: PathBuf,
    copy: String,
}

fn folder(host: &dyn Machine, number: u64) -> PathBuf {
    host.state_dir().join("backups").join(number.to_string())
}

/// The regular files that one entry of a profile names, with symbolic links resolved.
pub(crate) fn matches(backup: &Backup) -> Result<Vec<PathBuf>> {
    let path = Path::new(&backup.path);
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let mut found = Vec::new();
    match (name.split_once('*'), fs::read_dir(files::folder_of(path))) {
        (None, _) => found.push(path.to_owned()),
        (Some(_), Err(error)) if error.kind() == ErrorKind::NotFound => {}
        (Some((prefix, suffix)), entries) => {
            for entry in entries.with_context(|| format!("listing {}", backup.path))? {
                let entry = entry?;
                let name = entry.file_name().to_string_lossy().into_owned();
                // As in a shell, `*` skips hidden files, and so our own.
                let hidden = prefix.is_empty() && name.starts_with('.');
                if !hidden && name.strip_prefix(prefix).is_some_and(|rest| rest.ends_with(suffix)) {
                    found.push(entry.path());
                }
            }
        }
    }
    found.iter().filter(|path| path.is_file()).map(|path| Ok(path.canonicalize()?)).collect()
}

pub(crate) fn all_matches(profile: &Profile) -> Result<BTreeSet<PathBuf>> {
    let lists: Result<Vec<_>> = profile.backup.iter().map(matches).collect();
    Ok(lists?.into_iter().flatten().collect())
}

pub(crate) fn take(host: &dyn Machine, transaction: &Transaction) -> Result<()> {
    let plan = &transaction.plan;
    let folder = folder(host, transaction.number);
    files::create_private_folder(&folder)?;
    let mut paths = all_matches(&plan.profile)?;
    paths.extend(plan.files().filter(|file| file.existed).map(|file| file.target.clone()));
    let mut saved = Vec::new();
    for (index, path) in paths.into_iter().enumerate() {
        host.log(&format!("backing up {}", path.display()));
        let copy = format!("{index}-{}", path.file_name().unwrap_or_default().display());
        files::create(&folder.join(&copy), files::open(&path)?, Attributes::Like(&path))?;
        saved.push(Saved { path, copy });
    }
    let manifest = Manifest { format: FORMAT, transaction: plan.id.clone(), files: saved };
    let manifest = serde_json::to_vec_pretty(&manifest)?;
    files::replace(&folder.join("manifest.json"), &manifest[..], Attributes::Mode(0o600))
}

pub(crate) fn taken_at(host: &dyn Machine, transaction: &Transaction) -> Option<Timestamp> {
    let manifest = folder(host, transaction.number).join("manifest.json");
    manifest.metadata().ok()?.modified().ok()?.try_into().ok()
}

/// Puts the agent's data back as it was. The installed files have a way back of their own.
pub(crate) fn restore(host: &dyn Machine, transaction: &Transaction) -> Result<()> {
    let plan = &transaction.plan;
    let folder = folder(host, transaction.number);
    let manifest: Manifest = serde_json::from_reader(files::open(&folder.join("manifest.json"))?)?;
    ensure!(manifest.format == FORMAT, "the backup has the unknown format {}", manifest.format);
    let mut folders = BTreeMap::<PathBuf, Restoration>::new();
    for path in all_matches(&plan.profile)? {
        if manifest.files.iter().all(|saved| saved.path != path) {
            folders.entry(files::folder_of(&path).to_owned()).or_default().extras.push(path);
        }
    }
    for Saved { path, copy } in manifest.files {
        if plan.files().all(|file| file.target != path) {
            let restoration = folders.entry(files::folder_of(&path).to_owned()).or_default();
            restoration.copies.push((folder.join(copy), path));
        }
    }
    let results: Vec<_> = folders.values().map(|restoration| restoration.run(host)).collect();
    results.into_iter().collect()
}

/// The data of one folder, which goes back together or not at all: a database is corrupt beside
/// another's write-ahead log, and without its own.
#[derive(Default)]
struct Restoration {
    /// Each copy, and where it came from.
    copies: Vec<(PathBuf, PathBuf)>,
    /// The files that have appeared since.
    extras: Vec<PathBuf>,
}

impl Restoration {
    fn run(&self, host: &dyn Machine) -> Result<()> {
        let result = self.draft().and_then(|()| self.swap(host));
        for (_, path) in &self.copies {
            files::remove(&files::beside(path, "draft"))?;
        }
        result
    }

    fn draft(&self) -> Result<()> {
        for (copy, path) in &self.copies {
            let draft = files::beside(path, "draft");
            if let Err(error) = files::create(&draft, files::open(copy)?, Attributes::Like(copy)) {
                // On a full disk, a second name for the copy takes no space.
                files::remove(&draft)?;
                fs::hard_link(copy, &draft).map_err(|_| error)?;
            }
        }
        Ok(())
    }

    fn swap(&self, host: &dyn Machine) -> Result<()> {
        for path in &self.extras {
            host.log(&format!("removing {}", path.display()));
            files::remove(path)?;
        }
        for (_, path) in &self.copies {
            host.log(&format!("restoring {}", path.display()));
            files::rename(&files::beside(path, "draft"), path)?;
        }
        Ok(())
    }
}

/// Removes all but the latest backups, and any that was never finished.
pub(crate) fn prune(host: &dyn Machine, latest: u64) -> Result<()> {
    let mut kept = 0;
    for folder in (0..=latest).rev().map(|number| folder(host, number)) {
        if kept < KEPT && folder.join("manifest.json").exists() {
            kept += 1;
        } else if folder.exists() {
            fs::remove_dir_all(&folder)
                .with_context(|| format!("removing {}", folder.display()))?;
        }
    }
    Ok(())
}
