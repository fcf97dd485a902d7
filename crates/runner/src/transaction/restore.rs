//! Putting the files of a fallback in place, on a disk that may be full or read-only.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::backup::Backup;
use super::commands::log_failure;
use super::files;
use super::journal::{Fallback, Rollback, Transaction};
use super::plan::{Plan, Replacement};
use crate::Restore;
use crate::host::{Attributes, Host};

/// Each file, with the copy that belongs there.
type Copies = BTreeMap<PathBuf, PathBuf>;

/// Does what it can, and notes the rest in the transaction. `earlier` is the backup from before the
/// last successful change.
pub(super) fn run(host: &dyn Host, open: &mut Transaction, earlier: Option<&Backup>) {
    let Transaction { plan, rollback, number, .. } = open;
    for (path, copy) in &rollback.pending {
        unmount_ours(host, copy, path);
    }
    if !rollback.is_restored {
        let own = Backup::numbered(host, *number);
        if rollback.fallback == Fallback::Backup {
            rollback.pending.extend(retired(host, plan));
        }
        let listed = match (rollback.fallback, earlier) {
            (Fallback::EarlierConfig | Fallback::EarlierAgent, Some(earlier)) => {
                add_fallback(host, plan, rollback, earlier)
            }
            _ => own.and_then(|own| add_fallback(host, plan, rollback, &own)),
        };
        if let Err(error) = listed {
            rollback.data_note = format!("its data was not restored: {error:#}");
        }
        rollback.is_restored = true;
    }
    rollback.obstacle.clear();
    for (path, copy) in std::mem::take(&mut rollback.pending) {
        host.log(&format!("putting back {}", path.display()));
        if let Err(error) = put(host, &copy, &path) {
            host.log(&format!("{error:#}; mounting {} there", copy.display()));
            log_failure(host, host.mount(&copy, &path).context("mounting it"));
            rollback.obstacle = format!("{error:#}");
            rollback.pending.insert(path, copy);
        }
    }
}

/// The old executables. One that the node did not have is only in the way.
fn retired(host: &dyn Host, plan: &Plan) -> Copies {
    for added in plan.added() {
        log_failure(host, files::remove(host, added));
    }
    let swapped = plan.files().filter(|file| files::exists(host, &file.retired()));
    swapped.map(|file| (file.target.clone(), file.retired())).collect()
}

/// Lists the files that an agent cannot do without, and restores data at once. An agent that starts
/// on newer data may still be reached.
fn add_fallback(
    host: &dyn Host,
    plan: &Plan,
    rollback: &mut Rollback,
    backup: &Backup,
) -> Result<()> {
    let fallback = rollback.fallback;
    if matches!(fallback, Fallback::EarlierAgent | Fallback::AsFound) {
        rollback.pending.extend(executables(host, plan, backup)?);
    }
    if matches!(fallback, Fallback::Backup | Fallback::EarlierConfig | Fallback::AsFound) {
        rollback.pending.extend(config(host, plan, backup)?);
    }
    match fallback {
        Fallback::Backup => {
            for path in files::all_matching(host, plan.profile.config_paths())? {
                if backup.paths().all(|saved| saved != path) {
                    log_failure(host, files::remove(host, &path));
                }
            }
            data(host, plan, backup, Restore::Always)
        }
        Fallback::Data => {
            data(host, plan, backup, Restore::IfNeeded)?;
            "its data was restored, since the old agent did not start without that"
                .clone_into(&mut rollback.data_note);
            Ok(())
        }
        Fallback::EarlierConfig | Fallback::EarlierAgent | Fallback::AsFound => Ok(()),
    }
}

pub(super) fn executables(host: &dyn Host, plan: &Plan, backup: &Backup) -> Result<Copies> {
    copies(host, backup, plan.payload().map(|Replacement { target, .. }| target.clone()))
}

pub(super) fn config(host: &dyn Host, plan: &Plan, backup: &Backup) -> Result<Copies> {
    let saved = saved_under(host, backup, plan.profile.config_paths())?;
    copies(host, backup, saved)
}

fn copies(
    host: &dyn Host,
    backup: &Backup,
    paths: impl IntoIterator<Item = PathBuf>,
) -> Result<Copies> {
    let mut copies = Copies::new();
    for path in paths {
        copies.extend(backup.copy_of(host, &path)?.map(|copy| (path, copy)));
    }
    Ok(copies)
}

/// The files that these paths of a profile name now, or named at the backup.
fn saved_under<'a>(
    host: &dyn Host,
    backup: &Backup,
    patterns: impl Iterator<Item = &'a str>,
) -> Result<BTreeSet<PathBuf>> {
    let mut paths = BTreeSet::new();
    for pattern in patterns {
        paths.extend(files::matching(host, pattern)?);
        paths
            .extend(backup.paths().filter(|path| files::fits(host, pattern, path)).map(Into::into));
    }
    Ok(paths)
}

/// In content, mode and owner.
pub(super) fn is_same(host: &dyn Host, copy: &Path, path: &Path) -> bool {
    let outline = |path| host.entry(path).ok().map(|entry| (entry.size, entry.mode, entry.owner));
    outline(copy) == outline(path)
        && files::sha256(host, copy).is_ok_and(|sum| files::sha256(host, path).ok() == Some(sum))
}

/// A mount shows the very file. Someone else's mount at `path` stays.
fn unmount_ours(host: &dyn Host, copy: &Path, path: &Path) {
    let identity = |path| host.entry(path).ok().map(|entry| (entry.device, entry.inode));
    while identity(copy) == identity(path) && host.unmount(path).is_ok() {}
}

fn put(host: &dyn Host, copy: &Path, path: &Path) -> Result<()> {
    unmount_ours(host, copy, path);
    let is_retired = copy == files::beside(path, "old");
    if is_same(host, copy, path) || is_retired && !files::exists(host, copy) {
        Ok(())
    } else if is_retired {
        files::rename(host, copy, path)
    } else {
        files::rename(host, &draft(host, copy, path)?, path)
    }
}

fn draft(host: &dyn Host, copy: &Path, path: &Path) -> Result<PathBuf> {
    let draft = files::beside(path, "draft");
    if let Err(error) = files::create(host, &draft, files::open(host, copy)?, Attributes::Of(copy))
    {
        // On a full disk, a second name for the copy takes no space.
        host.hard_link(copy, &draft).map_err(|_| error)?;
    }
    Ok(draft)
}

fn data(host: &dyn Host, plan: &Plan, backup: &Backup, when: Restore) -> Result<()> {
    let mut paths = saved_under(host, backup, plan.profile.data_paths(when))?;
    let config = saved_under(host, backup, plan.profile.config_paths())?;
    paths.retain(|path| !config.contains(path) && plan.files().all(|file| file.target != *path));
    let mut folders = BTreeMap::<&Path, Vec<&Path>>::new();
    for path in &paths {
        folders.entry(files::folder_of(path)).or_default().push(path);
    }
    let results: Vec<_> = folders.values().map(|paths| folder(host, backup, paths)).collect();
    results.into_iter().collect()
}

/// The data of one folder goes back together or not at all: a database is corrupt beside another's
/// write-ahead log, and without its own.
fn folder(host: &dyn Host, backup: &Backup, paths: &[&Path]) -> Result<()> {
    let swap = || {
        let (mut drafts, mut extras) = (Vec::new(), Vec::new());
        for path in paths {
            match backup.copy_of(host, path)? {
                Some(copy) if is_same(host, &copy, path) => {}
                Some(copy) => drafts.push((draft(host, &copy, path)?, path)),
                None => extras.push(path),
            }
        }
        for path in extras {
            host.log(&format!("removing {}", path.display()));
            files::remove(host, path)?;
        }
        for (draft, path) in drafts {
            host.log(&format!("restoring {}", path.display()));
            files::rename(host, &draft, path)?;
        }
        Ok(())
    };
    let result = swap();
    for path in paths {
        log_failure(host, files::remove(host, &files::beside(path, "draft")));
    }
    result
}
