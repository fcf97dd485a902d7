//! The real host.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixDatagram;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, process};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use nodeward_runner::host::{Command, Host, Moment, Output, Process, Sandbox};
use nodeward_runner::transaction::STATE_FOLDER;
use nodeward_runner::{HttpGet, Resource};
use rustix::thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space};
use rustix::time::{ClockId, clock_gettime};

use crate::{child, payload, resources, sandbox};

const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const LARGEST_LOG: u64 = 1 << 20;
const HTTP_LIMIT: Duration = Duration::from_secs(5);

pub(crate) struct Linux {
    runner: File,
    boot: String,
}

/// With none of the Pod's environment.
pub(crate) fn command(program: &Path) -> process::Command {
    let mut command = process::Command::new(program);
    command.env_clear().env("PATH", PATH).env("HOME", "/root");
    command
}

fn log_file() -> PathBuf {
    Path::new(STATE_FOLDER).join("upgrade.log")
}

impl Linux {
    /// Leaves the container's file system for the host's.
    pub(crate) fn enter_host(runner: File) -> Result<Self> {
        // An emulator has threads of its own, and a thread that shares its root cannot move.
        #[expect(deprecated, reason = "only the flag FILES makes it unsound")]
        rustix::thread::unshare(UnshareFlags::FS)?;
        File::open("/proc/1/ns/mnt")
            .and_then(|host| {
                Ok(move_into_link_name_space(host.as_fd(), Some(LinkNameSpaceType::Mount))?)
            })
            .context("entering the host's mount namespace, which takes a privileged Pod")?;
        Self::on_host(runner)
    }

    pub(crate) fn on_host(runner: File) -> Result<Self> {
        ensure!(Path::new("/run/systemd/system").is_dir(), "the node does not run systemd");
        if log_file().metadata().is_ok_and(|log| log.len() > LARGEST_LOG) {
            // A log that cannot be rotated must not stop a rollback.
            let _ = fs::rename(log_file(), log_file().with_added_extension("1"));
        }
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id")
            .context("reading the boot's id")?;
        Ok(Self { runner, boot: boot.trim().to_owned() })
    }
}

impl Host for Linux {
    fn runner(&self) -> io::Result<Box<dyn Read + '_>> {
        payload::from_start(&self.runner)
    }

    fn now(&self) -> Moment {
        let uptime = clock_gettime(ClockId::Boottime).try_into().unwrap_or_default();
        Moment { boot: self.boot.clone(), uptime }
    }

    fn wall_clock(&self) -> Timestamp {
        Timestamp::now()
    }

    fn log(&self, line: &str) {
        if line.trim().is_empty() {
            return;
        }
        let line = format!("{:.0} {}\n", Timestamp::now(), line.trim_end());
        // Neither a full disk nor a closed pipe may stop a rollback.
        let _ = io::stderr().write_all(line.as_bytes());
        let log = File::options().create(true).append(true).open(log_file());
        let _ = log.and_then(|mut log| log.write_all(line.as_bytes()));
    }

    fn run(
        &self,
        Command { program, name, args }: &Command,
        limit: Duration,
    ) -> io::Result<Output> {
        child::run(command(program).arg0(name).args(*args), limit)
    }

    fn rehearse(&self, order: &Sandbox) -> Result<Output> {
        let runner = format!("/proc/{}/fd/{}", process::id(), self.runner.as_raw_fd());
        sandbox::start(Path::new(&runner), order)
    }

    fn check_resources(&self, wanted: &[Resource]) -> Result<()> {
        resources::check(wanted, Path::new("/"))
    }

    fn process(&self, pid: u32) -> Result<Process> {
        let process = procfs::process::Process::new(pid.try_into()?)?;
        let ticks = process.stat()?.starttime;
        Ok(Process {
            executable: process.exe()?,
            args: process.cmdline()?.into_iter().skip(1).collect(),
            working_folder: process.cwd()?,
            started: Duration::from_millis(ticks * 1000 / procfs::ticks_per_second()),
        })
    }

    fn http_get(&self, HttpGet { port, path, .. }: &HttpGet) -> Result<()> {
        let stream = TcpStream::connect_timeout(&(Ipv4Addr::LOCALHOST, *port).into(), HTTP_LIMIT)?;
        stream.set_read_timeout(Some(HTTP_LIMIT))?;
        let request = format!("GET {path} HTTP/1.0\r\nHost: 127.0.0.1:{port}\r\n\r\n");
        (&stream).write_all(request.as_bytes())?;
        let mut status = String::new();
        BufReader::new(stream.take(200)).read_line(&mut status)?;
        let passed = status.split(' ').nth(1).is_some_and(|code| code.starts_with('2'));
        ensure!(passed, "answered {:?}", status.trim());
        Ok(())
    }

    fn signal_ready(&self) {
        if let Some(systemd) = env::var_os("NOTIFY_SOCKET")
            && let Err(error) =
                UnixDatagram::unbound().and_then(|socket| socket.send_to(b"READY=1", systemd))
        {
            self.log(&format!("cannot notify systemd: {error}"));
        }
    }
}
