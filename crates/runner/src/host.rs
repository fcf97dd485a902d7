//! All that an upgrade asks of the machine that it runs on.

use std::any::Any;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{HttpGet, Resource, Space};

/// A machine that runs systemd.
pub trait Host: Disk {
    /// The runner's own executable.
    fn runner(&self) -> io::Result<Box<dyn Read + '_>>;
    /// The time that deadlines go by.
    fn now(&self) -> Moment;
    /// The time that files and logs are stamped with.
    fn wall_clock(&self) -> Timestamp;
    /// Adds to the node's log of upgrades, if that can be written.
    fn log(&self, line: &str);
    /// Runs a program until it ends or `limit` is over. The error is for one that cannot be started.
    fn run(&self, command: &Command, limit: Duration) -> io::Result<Output>;
    /// As [`run`](Self::run), where nothing can reach the host. The error says why that cannot be had.
    fn rehearse(&self, sandbox: &Sandbox) -> Result<Output>;
    /// Fails unless the answer has a 2xx status.
    fn http_get(&self, probe: &HttpGet) -> Result<()>;
    /// Fails, naming each of these of which too much is in use.
    fn check_resources(&self, resources: &[Resource]) -> Result<()>;
    /// A running process.
    fn process(&self, pid: u32) -> Result<Process>;
    /// Lets the units that are ordered after the guard start.
    fn signal_ready(&self);
}

/// A machine's files. A change has reached the disk when its call returns.
pub trait Disk {
    /// What a path leads to, through any symbolic links.
    fn entry(&self, path: &Path) -> io::Result<Entry>;
    /// The path with no symbolic link in it.
    fn resolve(&self, path: &Path) -> io::Result<PathBuf>;
    /// What a symbolic link holds. The error is for anything else.
    fn read_link(&self, path: &Path) -> io::Result<PathBuf>;
    /// The paths in a folder.
    fn list(&self, folder: &Path) -> io::Result<Vec<PathBuf>>;
    /// A file's content.
    fn open(&self, path: &Path) -> io::Result<Box<dyn Read + '_>>;
    /// Writes a file that does not exist yet.
    fn create(&self, path: &Path, content: &mut dyn Read, like: Attributes) -> io::Result<()>;
    /// Makes a folder, and any that are missing above it.
    fn create_folder(&self, path: &Path, mode: u32) -> io::Result<()>;
    /// Gives the file `source` a second name.
    fn hard_link(&self, source: &Path, path: &Path) -> io::Result<()>;
    /// Makes a symbolic link to `source`.
    fn symlink(&self, source: &Path, path: &Path) -> io::Result<()>;
    /// Moves a file over `path`, in one step.
    fn rename(&self, source: &Path, path: &Path) -> io::Result<()>;
    /// Removes a file, or a folder with all in it. Removing nothing succeeds, even on a read-only disk.
    fn remove(&self, path: &Path) -> io::Result<()>;
    /// Shows the file `source` at `path` until the next boot. It writes nothing.
    fn mount(&self, source: &Path, path: &Path) -> io::Result<()>;
    /// Undoes [`mount`](Self::mount).
    fn unmount(&self, path: &Path) -> io::Result<()>;
    /// Flushes what anyone has written to the file system of this folder.
    fn sync(&self, folder: &Path) -> io::Result<()>;
    /// How full the file system of this folder is.
    fn space(&self, folder: &Path) -> io::Result<Space>;
    /// Whether what is written in this folder is gone after a boot.
    fn is_volatile(&self, folder: &Path) -> bool;
    /// Waits for the lock on a folder, which is held until the value is dropped.
    fn lock(&self, folder: &Path) -> io::Result<Box<dyn Any>>;
}

/// The files of a payload image.
pub trait Payload {
    /// `None` if the image lacks it.
    fn entry(&self, path: &str) -> Option<Entry>;
    /// A file's content.
    fn open(&self, path: &str) -> io::Result<Box<dyn Read + '_>>;
}

/// A file or a folder.
#[derive(Clone, Copy, Debug, Default)]
pub struct Entry {
    /// Whether it is a regular file.
    pub is_file: bool,
    /// In bytes.
    pub size: u64,
    /// Its permission bits.
    pub mode: u32,
    /// The numbers of its user and its group.
    pub owner: (u32, u32),
    /// Names its file system.
    pub device: u64,
    /// Names it within that.
    pub inode: u64,
    /// When it was last written, moved or given other attributes.
    pub changed: Timestamp,
}

/// The owner, mode and extended attributes of a new file.
#[derive(Clone, Copy, Debug)]
pub enum Attributes<'a> {
    /// Those of this file.
    Of(&'a Path),
    /// Root's, with this mode.
    Mode(u32),
    /// This mode, and this user and group. The extended attributes are those of the file, if one is named.
    Owned(u32, (u32, u32), Option<&'a Path>),
}

/// A program to run as root, with no shell and no environment of ours.
#[derive(Clone, Copy, Debug)]
pub struct Command<'a> {
    /// What is executed.
    pub program: &'a Path,
    /// What it is told that it is called.
    pub name: &'a Path,
    /// Its arguments.
    pub args: &'a [&'a str],
}

/// A start of an agent, with the arguments, environment and working folder of the running one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sandbox {
    /// What is executed.
    pub program: PathBuf,
    /// The running agent.
    pub pid: u32,
    /// The files that must be readable inside, or the agent would be blamed for their absence.
    pub config: Vec<PathBuf>,
    /// The files that are different inside, each with the file that has its content. Without one, it is absent.
    pub changed: Vec<(PathBuf, Option<PathBuf>)>,
    /// When it is ended.
    pub limit: Duration,
}

/// How a program ended.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Output {
    /// Its exit.
    pub exit: Exit,
    /// The end of its standard output and error.
    pub text: String,
}

/// A program's exit.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exit {
    /// Status 0.
    Success,
    /// Such as `exit status: 1`.
    Failure(String),
    /// It was killed at its limit.
    Timeout,
}

/// A running process.
#[derive(Clone, Debug)]
pub struct Process {
    /// The path of what it runs. That file may be gone.
    pub executable: PathBuf,
    /// Its arguments, without its name.
    pub args: Vec<String>,
    /// What its relative paths start from.
    pub working_folder: PathBuf,
    /// The uptime at which it started.
    pub started: Duration,
}

/// A time that setting the clock cannot move, and that ends with the boot.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Moment {
    /// The boot's id.
    pub boot: String,
    /// The time since.
    pub uptime: Duration,
}

impl Moment {
    /// `None` if the machine has booted in between.
    pub fn since(&self, earlier: &Self) -> Option<Duration> {
        (self.boot == earlier.boot).then(|| self.uptime.saturating_sub(earlier.uptime))
    }
}
