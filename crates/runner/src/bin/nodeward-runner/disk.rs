//! The real host's files.

use std::any::Any;
use std::ffi::OsStr;
use std::fs::{self, DirBuilder, File, Metadata, Permissions};
use std::io::{self, ErrorKind, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{
    DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown, symlink,
};
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use nodeward_runner::Space;
use nodeward_runner::host::{Attributes, Disk, Entry};
use procfs::process::{MountInfo, Process};
use rustix::fs::{XattrFlags, fsetxattr, getxattr, listxattr};
use rustix::mount::{UnmountFlags, mount_bind, unmount};

use crate::linux::Linux;
use crate::resources;

impl Disk for Linux {
    fn entry(&self, path: &Path) -> io::Result<Entry> {
        Ok(entry(&path.metadata()?))
    }

    fn resolve(&self, path: &Path) -> io::Result<PathBuf> {
        path.canonicalize()
    }

    fn read_link(&self, path: &Path) -> io::Result<PathBuf> {
        path.read_link()
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<PathBuf>> {
        fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect()
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn Read + '_>> {
        Ok(Box::new(File::open(path)?))
    }

    fn create(&self, path: &Path, content: &mut dyn Read, like: Attributes) -> io::Result<()> {
        create(path, content, like)
    }

    fn create_folder(&self, path: &Path, mode: u32) -> io::Result<()> {
        let missing: Vec<_> = path.ancestors().take_while(|folder| !folder.is_dir()).collect();
        DirBuilder::new().recursive(true).mode(mode).create(path)?;
        missing.into_iter().try_for_each(sync_folder_of)
    }

    fn hard_link(&self, source: &Path, path: &Path) -> io::Result<()> {
        fs::hard_link(source, path)?;
        // On an overlay, the link has copied the file to the upper layer.
        File::open(path)?.sync_all()?;
        sync_folder_of(path)
    }

    fn symlink(&self, source: &Path, path: &Path) -> io::Result<()> {
        symlink(source, path)?;
        sync_folder_of(path)
    }

    fn rename(&self, source: &Path, path: &Path) -> io::Result<()> {
        fs::rename(source, path)?;
        sync_folder_of(path)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        match path.symlink_metadata() {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            Ok(metadata) if metadata.is_dir() => fs::remove_dir_all(path)?,
            _ => fs::remove_file(path)?,
        }
        sync_folder_of(path)
    }

    fn mount(&self, source: &Path, path: &Path) -> io::Result<()> {
        Ok(mount_bind(source, path)?)
    }

    fn unmount(&self, path: &Path) -> io::Result<()> {
        Ok(unmount(path, UnmountFlags::DETACH)?)
    }

    fn sync(&self, folder: &Path) -> io::Result<()> {
        Ok(rustix::fs::syncfs(File::open(folder)?)?)
    }

    fn space(&self, folder: &Path) -> io::Result<Space> {
        resources::space(folder)
    }

    fn is_volatile(&self, folder: &Path) -> bool {
        let mounts = Process::myself().and_then(|process| process.mountinfo());
        let folder = folder.canonicalize().unwrap_or_else(|_| folder.into());
        mounts.is_ok_and(|mounts| is_volatile(&mounts.0, &folder))
    }

    fn lock(&self, folder: &Path) -> io::Result<Box<dyn Any>> {
        let lock = File::open(folder)?;
        lock.lock()?;
        Ok(Box::new(lock))
    }
}

pub(crate) fn entry(metadata: &Metadata) -> Entry {
    let nanoseconds = metadata.ctime_nsec().try_into().unwrap_or_default();
    Entry {
        is_file: metadata.is_file(),
        size: metadata.len(),
        mode: metadata.mode(),
        owner: (metadata.uid(), metadata.gid()),
        device: metadata.dev(),
        inode: metadata.ino(),
        changed: Timestamp::new(metadata.ctime(), nanoseconds).unwrap_or_default(),
    }
}

/// In memory, or in an overlay whose writes go there.
fn is_volatile(mounts: &[MountInfo], path: &Path) -> bool {
    let mount_of = |path: &Path| {
        let above = mounts.iter().filter(|mount| path.starts_with(&mount.mount_point));
        above.max_by_key(|mount| mount.mount_point.components().count())
    };
    let mount = mount_of(path);
    let upper = mount.and_then(|mount| mount.super_options.get("upperdir")?.as_deref());
    let backing = upper.map_or(mount, |upper| mount_of(Path::new(upper)));
    backing.is_some_and(|mount| matches!(mount.fs_type.as_str(), "tmpfs" | "ramfs" | "rootfs"))
}

fn create(path: &Path, content: &mut dyn Read, like: Attributes) -> io::Result<()> {
    let mut file = File::options().write(true).create_new(true).mode(0o600).open(path)?;
    io::copy(&mut io::BufReader::with_capacity(1 << 20, content), &mut file)?;
    match like {
        Attributes::Of(model) => copy_attributes(model, &file)?,
        Attributes::Mode(mode) => file.set_permissions(Permissions::from_mode(mode))?,
        Attributes::Owned(mode, (user, group), model) => {
            model.map_or(Ok(()), |model| copy_attributes(model, &file))?;
            fchown(&file, Some(user), Some(group))?;
            file.set_permissions(Permissions::from_mode(mode))?;
        }
    }
    file.sync_all()?;
    sync_folder_of(path)
}

fn sync_folder_of(path: &Path) -> io::Result<()> {
    File::open(path.parent().unwrap_or(path))?.sync_all()
}

/// The extended attributes hold the SELinux label, capabilities and access lists.
fn copy_attributes(model: &Path, file: &File) -> io::Result<()> {
    let metadata = model.metadata()?;
    // The owner comes first: changing it clears the set-id bits and capabilities.
    fchown(file, Some(metadata.uid()), Some(metadata.gid()))?;
    file.set_permissions(metadata.permissions())?;
    let (mut names, mut value) = (vec![0; 1 << 16], vec![0; 1 << 16]);
    let listed = match listxattr(model, &mut names[..]) {
        Err(rustix::io::Errno::NOTSUP) => 0,
        listed => listed?,
    };
    for name in names[..listed].split(|byte| *byte == 0) {
        // The last two sign the old content.
        if !matches!(name, b"" | b"security.ima" | b"security.evm") {
            let name = OsStr::from_bytes(name);
            let length = getxattr(model, name, &mut value[..])?;
            fsetxattr(file, name, &value[..length], XattrFlags::empty())?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use rustix::fs::setxattr;

    use super::*;

    #[test]
    fn a_new_file_has_the_attributes_of_its_model() {
        let folder = tempfile::tempdir().unwrap();
        let [model, copy] = ["model", "copy"].map(|name| folder.path().join(name));
        fs::write(&model, "old").unwrap();
        fs::set_permissions(&model, Permissions::from_mode(0o2750)).unwrap();
        // A label is an extended attribute like this one, which a test can set without SELinux.
        let is_labelled = setxattr(&model, "user.label", b"bin_t", XattrFlags::empty()).is_ok();
        let owner = model.metadata().map(|it| (it.uid(), it.gid())).unwrap();
        let with_mode = Attributes::Owned(0o640, owner, Some(&model));
        for (attributes, mode) in [(Attributes::Of(&model), 0o2750), (with_mode, 0o640)] {
            create(&copy, &mut &b"new"[..], attributes).unwrap();
            assert_eq!(copy.metadata().unwrap().mode() & 0o7777, mode);
            assert_eq!(getxattr(&copy, "user.label", &mut [0; 8]).is_ok(), is_labelled);
            fs::remove_file(&copy).unwrap();
        }
    }

    #[test]
    fn an_overlay_is_as_volatile_as_its_upper_layer() {
        let mounts = [
            "1 0 8:1 / / rw - ext4 /dev/sda1 rw",
            "2 1 0:2 / /run rw - tmpfs tmpfs rw",
            "3 1 0:3 / /etc rw - overlay overlay rw,lowerdir=/etc,upperdir=/run/etc,workdir=/run/w",
            "4 1 0:4 / /opt rw - overlay overlay rw,lowerdir=/opt,upperdir=/var/opt,workdir=/var/w",
        ];
        let mounts = mounts.map(|line| MountInfo::from_line(line).unwrap());
        let found = ["/usr/lib", "/run/a", "/etc/systemd", "/opt/a"];
        assert_eq!(
            found.map(|path| is_volatile(&mounts, Path::new(path))),
            [false, true, true, false]
        );
    }
}
