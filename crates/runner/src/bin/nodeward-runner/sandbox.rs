//! Where an agent is rehearsed: a copy of the host from which nothing leads back.
//!
//! systemd gives it a control group, and `unshare` its namespaces. Their first process is this
//! program again, which builds the file system, gives up its capabilities and starts the agent.
//! When it exits, the kernel ends all that the agent has started.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use nodeward_runner::host::{Exit, Output, Sandbox};
use procfs::process::Process;
use rustix::fs::{CWD, FileType, Mode, makedev, mknodat};
use rustix::mount::{MountFlags, UnmountFlags, mount, unmount};
use rustix::process::{DumpableBehavior, pivot_root, set_dumpable_behavior};
use rustix::thread::{self, CapabilitiesSecureBits, CapabilitySet, CapabilitySets};

use crate::child;
use crate::linux::command;

const LIMITS: [&str; 2] = ["--property=MemoryMax=512M", "--property=TasksMax=512"];
const NAMESPACES: [&str; 5] = ["--mount", "--pid", "--net", "--ipc", "--uts"];
const TIME_TO_BUILD: Duration = Duration::from_secs(30);
/// A new file system there holds all that is written, and hides the host's sockets from us too.
const SCRATCH: &str = "/run";
const ROOT: &str = "/run/root";
const MADE_ANEW: [&str; 4] = ["/dev", "/proc", "/run", "/sys"];
/// A network file system can hang.
const LOCAL: [&str; 16] = [
    "btrfs", "erofs", "ext2", "ext3", "ext4", "f2fs", "jffs2", "overlay", "ramfs", "rootfs",
    "squashfs", "tmpfs", "ubifs", "vfat", "xfs", "zfs",
];
/// As in `/var/lib/kubelet/pki`. The hundreds of mounts of Pods lie deeper.
const DEEPEST_MOUNT: usize = 4;
const DEVICES: [(&str, u32); 4] = [("null", 3), ("zero", 5), ("random", 8), ("urandom", 9)];

/// `runner` is a path of this program.
pub(crate) fn start(runner: &Path, sandbox: &Sandbox) -> Result<Output> {
    let mut systemd_run = command("systemd-run".as_ref());
    systemd_run.args(["--quiet", "--scope", "--collect"]).args(LIMITS);
    systemd_run.arg("unshare").args(NAMESPACES).args(["--fork", "--kill-child"]);
    // systemd-run would expand `$NAME`.
    let order = serde_json::to_string(sandbox)?.replace('$', "\\u0024");
    systemd_run.arg(runner).args(["sandbox", &order]);
    let output =
        child::run(&mut systemd_run, sandbox.limit + TIME_TO_BUILD).context("systemd-run")?;
    match (output.exit, output.text.lines().last().unwrap_or_default()) {
        (Exit::Success, answer) => Ok(serde_json::from_str(answer)?),
        (Exit::Failure(_), error) => bail!("{error}"),
        (Exit::Timeout, _) => bail!("it could not be built in time"),
    }
}

/// The first process in the new namespaces.
pub(crate) fn serve(sandbox: &Sandbox) -> Result<Output> {
    // Anywhere else, the mounts that follow would be the host's.
    anyhow::ensure!(std::process::id() == 1, "this is not a new PID namespace");
    let running = Process::new(sandbox.pid.try_into()?)?;
    let (words, variables, folder) = (running.cmdline()?, running.environ()?, running.cwd()?);
    build_root()?;
    for (path, content) in &sandbox.changed {
        let changed = match content {
            Some(content) => fs::create_dir_all(path.parent().unwrap_or(path))
                .and_then(|()| fs::copy(content, path).map(drop)),
            None => fs::remove_file(path),
        };
        changed.with_context(|| format!("changing {} in it", path.display()))?;
    }
    drop_privileges().context("giving up capabilities")?;
    for path in &sandbox.config {
        File::open(path).with_context(|| format!("opening {} in it", path.display()))?;
    }
    let (name, args) = words.split_first().context("the running agent has no arguments")?;
    let mut agent = Command::new(&sandbox.program);
    agent.arg0(name).args(args).env_clear().envs(variables).current_dir(folder);
    let mut output = child::run(&mut agent, sandbox.limit).context("starting the agent in it")?;
    // Its start may matter as much as its end, and JSON can make a text six times as long.
    let (head, tail) = (64 << 10, output.text.len().saturating_sub(64 << 10));
    if head < tail {
        let cut = output.text.floor_char_boundary(head)..output.text.floor_char_boundary(tail);
        output.text.replace_range(cut, "\n");
    }
    Ok(output)
}

fn build_root() -> Result<()> {
    let mounts = Process::myself()?.mountinfo()?.into_iter();
    let local = mounts.filter(|mount| LOCAL.contains(&mount.fs_type.as_str()));
    let mut places: Vec<PathBuf> = local.map(|mount| mount.mount_point).collect();
    places.retain(|place| {
        (2..=DEEPEST_MOUNT + 1).contains(&place.components().count())
            && !MADE_ANEW.iter().any(|folder| place.starts_with(folder))
    });
    places.sort();
    places.dedup();

    let closed = MountFlags::NOSUID | MountFlags::NODEV;
    mount("tmpfs", SCRATCH, "tmpfs", closed, c"size=256m").context("mounting a tmpfs")?;
    fs::create_dir(ROOT)?;
    overlay(Path::new("/"), 0).context("mounting an overlay on /")?;
    for (place, number) in places.iter().zip(1..) {
        // One that is left out matters only if it holds the configuration, which is tested.
        let _ = if place.is_dir() {
            overlay(place, number)
        } else {
            fs::copy(place, inside(place)).map(drop).map_err(Into::into)
        };
    }
    let read_only = closed | MountFlags::RDONLY | MountFlags::NOEXEC;
    for (place, kind, flags, options) in [
        ("/dev", "tmpfs", MountFlags::NOSUID, Some(c"size=1m")),
        ("/run", "tmpfs", closed, Some(c"size=16m")),
        ("/proc", "proc", read_only, None),
        ("/sys", "sysfs", read_only, None),
    ] {
        mount(kind, inside(Path::new(place)), kind, flags, options)
            .with_context(|| format!("mounting {place}"))?;
    }
    // New nodes, since root could change the mode of the host's own.
    for (name, minor) in DEVICES {
        let (path, mode) = (inside(Path::new("/dev")).join(name), Mode::from_raw_mode(0o666));
        mknodat(CWD, path, FileType::CharacterDevice, mode, makedev(1, minor))
            .context("making /dev")?;
    }
    std::env::set_current_dir(ROOT)?;
    pivot_root(".", ".").context("changing the root")?;
    Ok(unmount(".", UnmountFlags::DETACH)?)
}

fn inside(place: &Path) -> PathBuf {
    Path::new(ROOT).join(place.strip_prefix("/").unwrap_or(place))
}

/// Unlike a read-only mount, an overlay also keeps the sockets and pipes under it out of reach.
fn overlay(place: &Path, number: usize) -> Result<()> {
    let [upper, work] = ["upper", "work"].map(|role| format!("{SCRATCH}/{role}-{number}"));
    fs::create_dir(&upper)?;
    fs::create_dir(&work)?;
    // As `.`, so that no character of the path is read as part of the options.
    std::env::set_current_dir(place)?;
    let options = std::ffi::CString::new(format!("lowerdir=.,upperdir={upper},workdir={work}"))?;
    let flags = MountFlags::NOSUID | MountFlags::NODEV;
    Ok(mount("overlay", inside(place), "overlay", flags, options.as_c_str())?)
}

/// The agent stays root, to read its files, and can gain no capability.
fn drop_privileges() -> Result<()> {
    use CapabilitiesSecureBits as Bits;
    thread::set_capabilities_secure_bits(Bits::NO_ROOT | Bits::NO_ROOT_LOCKED)?;
    thread::set_no_new_privs(true)?;
    for capability in CapabilitySet::all().iter_names().map(|(_, capability)| capability) {
        match thread::remove_capability_from_bounding_set(capability) {
            // An older kernel does not know it.
            Err(rustix::io::Errno::INVAL) => {}
            removed => removed?,
        }
    }
    let none = CapabilitySet::empty();
    thread::set_capabilities(
        None,
        CapabilitySets { effective: none, permitted: none, inheritable: none },
    )?;
    // Keeps the agent from tracing this process, which ends it in time.
    Ok(set_dumpable_behavior(DumpableBehavior::NotDumpable)?)
}
