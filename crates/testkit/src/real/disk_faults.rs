//! What can befall a node's disk.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use nodeward_runner::Space;
use rustix::{
    fs::{FallocateFlags, fallocate, major, minor},
    io::Errno,
};
use tokio::process::Command;

use super::RealNode;
use crate::{eventually, output};

/// A folder that is on the disk itself, and not on the overlay above it.
const ON_DISK: &str = "/var/lib/containerd";
const FILLER: &str = "/var/lib/filler";

impl RealNode {
    /// Its disk, as the kubelet counts it.
    pub fn disk(&self) -> Result<Space> {
        let stat = rustix::fs::statvfs(self.path(ON_DISK)?)?;
        Ok(Space {
            capacity: stat.f_blocks * stat.f_frsize,
            available: stat.f_bavail * stat.f_frsize,
        })
    }

    /// Adds a file that makes the disk this full.
    pub async fn fill_disk(&self, used_percent: u64) -> Result<()> {
        let Space { capacity, available } = self.disk()?;
        let length = available.checked_sub(capacity / 100 * (100 - used_percent));
        let length = format!("--length={}", length.context("the disk is fuller already")?);
        self.run(&["fallocate", &length, FILLER]).await.map(drop)
    }

    /// Takes every block that is left, also those that are reserved for root.
    pub fn exhaust_disk(&self) -> Result<()> {
        let filler = File::options().create(true).append(true).open(self.path(FILLER)?)?;
        for length in (12..=30).rev().map(|power| 1 << power) {
            loop {
                match fallocate(&filler, FallocateFlags::empty(), filler.metadata()?.len(), length)
                {
                    Err(Errno::NOSPC) => break,
                    done => done?,
                }
            }
        }
        Ok(())
    }

    /// Gives back what [`fill_disk`](Self::fill_disk) and [`exhaust_disk`](Self::exhaust_disk) took.
    pub fn free_disk(&self) -> Result<()> {
        Ok(fs::remove_file(self.path(FILLER)?)?)
    }

    /// Remounts `/`. The folders of containerd and the kubelet are mounts of their own, and stay writable.
    pub async fn set_root_writable(&self, is_writable: bool) -> Result<()> {
        let options = if is_writable { "remount,bind,rw" } else { "remount,bind,ro" };
        // It is refused while a file is open for writing.
        let remount = async || self.run(&["mount", "-o", options, "/"]).await.map(drop);
        eventually(&format!("/ of {} is remounted", self.name()), remount).await
    }

    /// Has ext4 find an error, on which all of the disk is read-only until the next boot.
    pub fn fail_disk(&self) -> Result<()> {
        let device = self.loop_device()?;
        let folder = Path::new("/sys/fs/ext4").join(device.file_name().unwrap_or_default());
        Ok(fs::write(folder.join("trigger_fs_error"), "a test's error")?)
    }

    /// Ends the node at once, and loses every write that has not reached its disk.
    pub async fn cut_power(&self) -> Result<()> {
        self.loop_device()?;
        let mut command = Command::new("xfs_io");
        output(command.args(["-x", "-c", "shutdown"]).arg(self.path(ON_DISK)?)).await?;
        self.kill();
        Ok(())
    }

    /// Its folder in `/sys`. An error unless the device under [`ON_DISK`] is this node's own.
    fn loop_device(&self) -> Result<PathBuf> {
        let id = rustix::fs::stat(self.path(ON_DISK)?)?.st_dev;
        let device = fs::canonicalize(format!("/sys/dev/block/{}:{}", major(id), minor(id)))?;
        let file = fs::read_to_string(device.join("loop/backing_file"))?;
        ensure!(Path::new(file.trim()) == self.disk_image().canonicalize()?, "it is on {file}");
        Ok(device)
    }

    /// The kernel unmounts in its own time. Until then, a mount would get the old file system back.
    pub(super) async fn wait_until_disk_is_free(&self) -> Result<()> {
        eventually(&format!("the disk of {} is unmounted", self.name()), async || {
            let users = output(Command::new("losetup").arg("-j").arg(self.disk_image())).await?;
            ensure!(users.is_empty(), "{users}");
            Ok(())
        })
        .await
    }
}
