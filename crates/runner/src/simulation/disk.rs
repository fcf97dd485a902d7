//! A disk in memory that can fill, turn read-only and lose what was not synced.

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Cursor, ErrorKind, Read};
use std::path::{Path, PathBuf};

use jiff::Timestamp;

use super::Machine;
use crate::Space;
use crate::host::{Attributes, Disk, Entry, Host};

/// Only the ballast is longer, and nobody reads that.
const LONGEST_CONTENT: u64 = 256 << 10;
/// What the content of a symbolic link starts with.
const LINK: &str = "-> ";

/// A machine's files. A symbolic link is a file here, which nothing follows.
pub struct Files {
    names: BTreeMap<PathBuf, u64>,
    inodes: BTreeMap<u64, Inode>,
    folders: BTreeSet<PathBuf>,
    mounts: BTreeMap<PathBuf, u64>,
    /// How full it says that it is.
    pub space: Space,
    /// Whether new content is refused.
    pub is_full: bool,
    /// The folder in which all changes are refused.
    pub read_only: Option<&'static str>,
    /// The folders that a boot empties.
    pub volatile: Vec<&'static str>,
}

struct Inode {
    content: String,
    changed: Timestamp,
    is_synced: bool,
    mode: u32,
    owner: (u32, u32),
}

impl Default for Files {
    fn default() -> Self {
        let mut files = Self {
            names: BTreeMap::new(),
            inodes: BTreeMap::new(),
            folders: BTreeSet::new(),
            mounts: BTreeMap::new(),
            space: Space { capacity: 100 << 30, available: 50 << 30 },
            is_full: false,
            read_only: None,
            volatile: vec!["/run"],
        };
        files.add_folders_of(Path::new("/etc/systemd/system/unit"));
        files
    }
}

impl Files {
    /// The path of every file.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.names.keys().map(PathBuf::as_path)
    }

    fn inode(&self, path: &Path) -> io::Result<u64> {
        Ok(*self.mounts.get(path).or_else(|| self.names.get(path)).ok_or(ErrorKind::NotFound)?)
    }

    pub(super) fn content(&self, path: &Path) -> io::Result<&str> {
        Ok(&self.inodes[&self.inode(path)?].content)
    }

    pub(super) fn add_folders_of(&mut self, path: &Path) {
        self.folders.extend(path.ancestors().skip(1).map(Path::to_owned));
    }

    pub(super) fn write(&mut self, path: &Path, content: &str, changed: Timestamp) {
        self.add_folders_of(path);
        let number = self.inodes.last_key_value().map_or(1, |(last, _)| last + 1);
        self.inodes.insert(
            number,
            Inode { content: content.into(), changed, is_synced: true, mode: 0o644, owner: (0, 0) },
        );
        self.names.insert(path.into(), number);
        self.forget_unnamed();
    }

    /// As an agent does it: with no sync, and only where it can.
    pub(super) fn write_unsynced(&mut self, path: &Path, content: &str, changed: Timestamp) {
        if self.admit(path, true).is_ok() && self.content(path).ok() != Some(content) {
            self.write(path, content, changed);
            self.inodes.entry(self.names[path]).and_modify(|inode| inode.is_synced = false);
        }
    }

    pub(super) fn delete(&mut self, path: &Path) {
        self.names.retain(|name, _| !name.starts_with(path));
        self.folders.retain(|name| !name.starts_with(path));
        self.forget_unnamed();
    }

    fn forget_unnamed(&mut self) {
        let named: BTreeSet<_> = self.names.values().chain(self.mounts.values()).collect();
        self.inodes.retain(|number, _| named.contains(number));
    }

    pub(super) fn admit(&self, path: &Path, needs_room: bool) -> io::Result<()> {
        Err(match self.read_only {
            _ if self.mounts.contains_key(path) => ErrorKind::ResourceBusy.into(),
            _ if path.starts_with("/run") => return Ok(()),
            Some(folder) if path.starts_with(folder) => ErrorKind::ReadOnlyFilesystem.into(),
            _ if needs_room && self.is_full => ErrorKind::StorageFull.into(),
            _ => return Ok(()),
        })
    }

    pub(super) fn lose_power(&mut self) {
        self.names.retain(|path, _| !self.volatile.iter().any(|folder| path.starts_with(folder)));
        self.mounts.clear();
        for inode in self.inodes.values_mut().filter(|inode| !inode.is_synced) {
            (inode.content, inode.is_synced) = ("emptied".into(), true);
        }
    }
}

impl Machine {
    fn change(
        &self,
        path: &Path,
        needs_room: bool,
        change: impl FnOnce(&mut Files) -> io::Result<()>,
    ) -> io::Result<()> {
        self.tick();
        let mut files = self.files.borrow_mut();
        files.admit(path, needs_room)?;
        change(&mut files)
    }
}

impl Disk for Machine {
    fn entry(&self, path: &Path) -> io::Result<Entry> {
        let files = self.files.borrow();
        if files.folders.contains(path) {
            return Ok(Entry::default());
        }
        let inode = files.inode(path)?;
        let Inode { content, changed, mode, owner, .. } = &files.inodes[&inode];
        Ok(Entry {
            is_file: true,
            size: content.len() as u64,
            inode,
            changed: *changed,
            mode: *mode,
            owner: *owner,
            ..Entry::default()
        })
    }

    fn resolve(&self, path: &Path) -> io::Result<PathBuf> {
        self.entry(path).map(|_| path.to_owned())
    }

    fn read_link(&self, path: &Path) -> io::Result<PathBuf> {
        let link = self.read(path).and_then(|text| Some(text.strip_prefix(LINK)?.into()));
        link.ok_or(ErrorKind::InvalidInput.into())
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<PathBuf>> {
        self.entry(folder)?;
        let files = self.files.borrow();
        let all = files.names.keys().chain(&files.folders);
        Ok(all.filter(|path| path.parent() == Some(folder)).cloned().collect())
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn Read + '_>> {
        let content = if path.starts_with("/proc") { self.agent() } else { self.read(path) };
        Ok(Box::new(Cursor::new(content.ok_or(ErrorKind::NotFound)?)))
    }

    fn create(&self, path: &Path, content: &mut dyn Read, like: Attributes) -> io::Result<()> {
        self.entry(path.parent().unwrap_or(path))?;
        let content = io::read_to_string(content.take(LONGEST_CONTENT))?;
        let (mode, owner) = match like {
            Attributes::Of(model) => self.entry(model).map(|it| (it.mode, it.owner))?,
            Attributes::Mode(mode) => (mode, (0, 0)),
            Attributes::Owned(mode, owner, _) => (mode, owner),
        };
        self.change(path, true, |files| {
            files.write(path, &content, self.wall_clock());
            files
                .inodes
                .entry(files.names[path])
                .and_modify(|it| (it.mode, it.owner) = (mode, owner));
            Ok(())
        })
    }

    fn create_folder(&self, path: &Path, _: u32) -> io::Result<()> {
        if self.entry(path).is_ok() {
            return Ok(());
        }
        self.change(path, true, |files| {
            files.add_folders_of(&path.join("file"));
            Ok(())
        })
    }

    fn hard_link(&self, source: &Path, path: &Path) -> io::Result<()> {
        self.change(path, false, |files| {
            files.names.insert(path.into(), files.inode(source)?);
            Ok(())
        })
    }

    fn symlink(&self, source: &Path, path: &Path) -> io::Result<()> {
        self.create(
            path,
            &mut format!("{LINK}{}", source.display()).as_bytes(),
            Attributes::Mode(0),
        )
    }

    fn rename(&self, source: &Path, path: &Path) -> io::Result<()> {
        self.change(path, false, |files| {
            let inode = files.names.remove(source).ok_or(ErrorKind::NotFound)?;
            files.names.insert(path.into(), inode);
            files.forget_unnamed();
            Ok(())
        })
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        if self.entry(path).is_err() {
            return Ok(());
        }
        self.change(path, false, |files| {
            files.delete(path);
            Ok(())
        })
    }

    fn mount(&self, source: &Path, path: &Path) -> io::Result<()> {
        self.tick();
        let mut files = self.files.borrow_mut();
        let inode = files.inode(path).and(files.inode(source))?;
        files.mounts.insert(path.into(), inode);
        Ok(())
    }

    fn unmount(&self, path: &Path) -> io::Result<()> {
        self.files.borrow_mut().mounts.remove(path).map(drop).ok_or(ErrorKind::InvalidInput.into())
    }

    fn sync(&self, _: &Path) -> io::Result<()> {
        self.tick();
        self.files.borrow_mut().inodes.values_mut().for_each(|inode| inode.is_synced = true);
        Ok(())
    }

    fn space(&self, folder: &Path) -> io::Result<Space> {
        self.entry(folder).map(|_| self.files.borrow().space)
    }

    fn is_volatile(&self, folder: &Path) -> bool {
        self.files.borrow().volatile.iter().any(|volatile| folder.starts_with(volatile))
    }

    /// One thread does all the work of a machine, a step at a time.
    fn lock(&self, _: &Path) -> io::Result<Box<dyn Any>> {
        Ok(Box::new(()))
    }
}
