//! File operations that a power cut leaves either done or not done.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};

use crate::host::{Attributes, Host};

/// A hidden name in the folder of `path`, so that a rename to `path` is atomic.
pub(super) fn beside(path: &Path, role: &str) -> PathBuf {
    let mut name = OsString::from(".");
    name.push(path.file_name().unwrap_or_default());
    name.push(format!(".nodeward-{role}"));
    path.with_file_name(name)
}

pub(super) fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

pub(super) fn exists(host: &dyn Host, path: &Path) -> bool {
    host.entry(path).is_ok()
}

pub(super) fn open<'a>(host: &'a dyn Host, path: &Path) -> Result<Box<dyn Read + 'a>> {
    host.open(path).with_context(|| format!("opening {}", path.display()))
}

/// `None` if there is no such file.
pub(super) fn read(host: &dyn Host, path: &Path) -> Result<Option<String>> {
    match host.open(path).and_then(io::read_to_string) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        text => text.map(Some).with_context(|| format!("reading {}", path.display())),
    }
}

pub(super) fn has_content(host: &dyn Host, path: &Path, content: &str) -> bool {
    host.entry(path).is_ok_and(|entry| entry.size == content.len() as u64)
        && read(host, path).is_ok_and(|text| text.as_deref() == Some(content))
}

/// The path itself, or the nearest folder above it that exists.
pub(super) fn nearest<'a>(host: &dyn Host, path: &'a Path) -> &'a Path {
    path.ancestors().find(|path| exists(host, path)).unwrap_or(path)
}

pub(super) fn missing_folders(host: &dyn Host, file: &Path) -> Vec<PathBuf> {
    file.ancestors().skip(1).take_while(|folder| !exists(host, folder)).map(Into::into).collect()
}

/// Where a file is or would be, through any symbolic links. Writing there leaves the links as they are.
pub(super) fn resolve(host: &dyn Host, file: &Path) -> Result<PathBuf> {
    ensure!(
        host.entry(file).map_or(true, |it| it.is_file),
        "{} is not a regular file",
        file.display()
    );
    resolve_folder(host, file)
}

/// Likewise for a path that need not be a file's.
pub(super) fn resolve_folder(host: &dyn Host, path: &Path) -> Result<PathBuf> {
    let existing = nearest(host, path);
    for missing in path.ancestors().take_while(|it| *it != existing) {
        ensure!(
            host.read_link(missing).is_err(),
            "{} is a link that leads nowhere",
            missing.display()
        );
    }
    let is_in_file = existing != path && host.entry(existing)?.is_file;
    ensure!(!is_in_file, "{} is not a folder", existing.display());
    let mut resolved =
        host.resolve(existing).with_context(|| format!("finding {}", path.display()))?;
    resolved.extend(path.strip_prefix(existing)?);
    Ok(resolved)
}

/// Writes a new file at `path`. A failure leaves none.
pub(super) fn create(
    host: &dyn Host,
    path: &Path,
    mut content: impl Read,
    attributes: Attributes,
) -> Result<()> {
    remove(host, path)?;
    host.create(path, &mut content, attributes)
        .inspect_err(|_| drop(host.remove(path)))
        .with_context(|| format!("writing {}", path.display()))
}

/// Gives `path` new content in one step.
pub(super) fn replace(
    host: &dyn Host,
    path: &Path,
    content: impl Read,
    attributes: Attributes,
) -> Result<()> {
    let draft = beside(path, "draft");
    create(host, &draft, content, attributes)?;
    rename(host, &draft, path)
}

pub(super) fn rename(host: &dyn Host, source: &Path, path: &Path) -> Result<()> {
    host.rename(source, path).with_context(|| format!("replacing {}", path.display()))
}

pub(super) fn remove(host: &dyn Host, path: &Path) -> Result<()> {
    host.remove(path).with_context(|| format!("removing {}", path.display()))
}

pub(super) fn create_folder(host: &dyn Host, path: &Path, mode: u32) -> Result<()> {
    host.create_folder(path, mode).with_context(|| format!("creating {}", path.display()))
}

/// What a [`try_writing`] that was killed leaves behind.
pub(super) fn probe_in(folder: &Path) -> PathBuf {
    folder.join(".nodeward-probe")
}

/// By writing, since ext4 does not show as read-only when an error has made it so.
pub(super) fn try_writing(host: &dyn Host, folder: &Path) -> Result<()> {
    let probe = probe_in(folder);
    host.remove(&probe)
        .and_then(|()| host.create(&probe, &mut &b"1"[..], Attributes::Mode(0o600)))
        .and(host.remove(&probe))
        .with_context(|| format!("writing in {}", folder.display()))
}

/// Flushes each file system that holds one of these folders, once.
pub(super) fn sync(host: &dyn Host, folders: &BTreeSet<PathBuf>) -> Result<()> {
    let mut devices = BTreeSet::new();
    for folder in folders {
        if host.entry(folder).is_ok_and(|entry| devices.insert(entry.device)) {
            host.sync(folder).with_context(|| format!("syncing {}", folder.display()))?;
        }
    }
    Ok(())
}

pub(super) fn sha256(host: &dyn Host, path: &Path) -> Result<String> {
    let (mut file, mut hash, mut buffer) = (open(host, path)?, Sha256::new(), vec![0; 1 << 16]);
    loop {
        match file.read(&mut buffer).with_context(|| format!("reading {}", path.display()))? {
            0 => return Ok(hex::encode(hash.finalize())),
            length => hash.update(&buffer[..length]),
        }
    }
}

/// The regular files that a path of a profile names, with symbolic links resolved.
pub(super) fn matching(host: &dyn Host, pattern: &str) -> Result<Vec<PathBuf>> {
    let mut found = vec![PathBuf::from(pattern)];
    if pattern.contains('*') {
        found = match host.list(folder_of(Path::new(pattern))) {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            listed => listed.with_context(|| format!("listing {pattern}"))?,
        };
        found.retain(|path| has_name_of(pattern, path));
    }
    found.retain(|path| host.entry(path).is_ok_and(|entry| entry.is_file));
    found.iter().map(|path| Ok(host.resolve(path)?)).collect()
}

/// Whether [`matching`] would give `path`, if that existed.
pub(super) fn fits(host: &dyn Host, pattern: &str, path: &Path) -> bool {
    let folder = resolve_folder(host, folder_of(Path::new(pattern)));
    has_name_of(pattern, path) && folder.is_ok_and(|folder| folder == folder_of(path))
}

fn has_name_of(pattern: &str, path: &Path) -> bool {
    let wanted = pattern.rsplit('/').next().unwrap_or_default();
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    match wanted.split_once('*') {
        None => name == wanted,
        // As in a shell, `*` skips hidden files, and so our own.
        Some(("", _)) if name.starts_with('.') => false,
        Some((prefix, suffix)) => {
            name.strip_prefix(prefix).is_some_and(|rest| rest.ends_with(suffix))
        }
    }
}

pub(super) fn all_matching<'a>(
    host: &dyn Host,
    patterns: impl IntoIterator<Item = &'a str>,
) -> Result<BTreeSet<PathBuf>> {
    let lists: Result<Vec<_>> = patterns.into_iter().map(|path| matching(host, path)).collect();
    Ok(lists?.into_iter().flatten().collect())
}
