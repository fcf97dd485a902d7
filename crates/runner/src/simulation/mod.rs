//! A host in memory, on which the real transaction runs: its disk, systemd and an agent.
//!
//! An executable is a text: a version, and then words that say how it behaves.
//!
//! | Word | The agent |
//! |---|---|
//! | `foreign` | cannot run at all |
//! | `strict` | rejects the configuration |
//! | `exits` | exits as it starts |
//! | `crashes` | exits after 10 s |
//! | `deaf` | fails its HTTP probe |
//! | `rewrites` | writes a configuration that only it can read |
//! | `migrates` | writes data that only it can read |
//!
//! Any agent rejects a configuration that says `spoiled`, and exits later on one that says `subtle`.
//! It complains of the key `unknown`. Another unit does not start while a file says `breaks` and its name.

mod disk;
mod systemd;

use std::cell::{Cell, RefCell};
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;

pub use self::disk::Files;
pub use self::systemd::Systemd;
use crate::host::{Command, Entry, Exit, Host, Moment, Output, Payload, Process, Sandbox};
use crate::transaction::{Guard, Next};
use crate::{HttpGet, Profile, Resource};

/// What befalls a host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mishap {
    /// The process that is at work ends there, by a panic that prints nothing.
    Kill,
    /// This folder, and all in it, turns read-only. `/run` never does.
    ReadOnly(&'static str),
    /// The disk has no room left, even for what is freed.
    Full,
}

/// A simulated machine. Its time passes only when it is told to.
#[derive(Default)]
pub struct Machine {
    /// Its disk.
    pub files: RefCell<Files>,
    /// Its units.
    pub systemd: RefCell<Systemd>,
    /// A mishap, and how many commands and writes come before it.
    pub countdown: Cell<Option<(u32, Mishap)>>,
    guard: RefCell<Option<Guard>>,
    boots: Cell<u32>,
    booted_at: Cell<Duration>,
    /// Since the first boot.
    clock: Cell<Duration>,
}

/// A payload in which every path holds the same executable.
pub struct Executable(pub String);

impl Machine {
    /// Lays the host out as `profile` expects. If no agent runs, it starts this one.
    pub fn furnish(&self, profile: &Profile, executable: &str) {
        let name = Path::new(&profile.agent).file_name().unwrap_or_default();
        let program = Path::new("/usr/bin").join(name);
        let concrete = |path: &String| PathBuf::from(path.replace('*', "cpu"));
        let config: Vec<_> = profile.config.iter().map(|file| concrete(&file.path)).collect();
        let data = profile.backup.iter().map(|file| (concrete(&file.path), file.optional));
        let data: Vec<_> = data.collect();
        let required = data.iter().filter(|(_, optional)| !optional).map(|(path, _)| path);
        let executable = self.agent().unwrap_or_else(|| executable.to_owned());
        for path in config.iter().chain(required).chain([&program]) {
            if self.read(path).is_none() {
                // Older than any process.
                self.files.borrow_mut().write(path, &executable, Timestamp::MIN);
            }
        }
        for file in &profile.files {
            self.files.borrow_mut().add_folders_of(&Path::new("/usr/bin").join(&file.to));
        }
        let data = data.into_iter().map(|(path, _)| path).collect();
        self.systemd.borrow_mut().define(&profile.unit, program, config, data);
        if self.systemd.borrow().starts.is_empty() {
            self.start_agent();
        }
    }

    /// A file's content.
    pub fn read(&self, path: impl AsRef<Path>) -> Option<String> {
        self.files.borrow().content(path.as_ref()).ok().map(str::to_owned)
    }

    /// Writes a file as a person would.
    pub fn write(&self, path: impl AsRef<Path>, content: &str) {
        self.files.borrow_mut().write(path.as_ref(), content, self.wall_clock());
    }

    /// Deletes a file as a person would.
    pub fn delete(&self, path: impl AsRef<Path>) {
        self.files.borrow_mut().delete(path.as_ref());
    }

    /// Lets time pass, up to this long after the first boot.
    pub fn set_clock(&self, time: Duration) {
        self.clock.set(time.max(self.clock.get()));
    }

    /// The time since the first boot.
    pub fn clock(&self) -> Duration {
        self.clock.get()
    }

    /// Lets the guard work until it has to wait, and says for how long. `None` if it does not run.
    pub fn run_guard(&self) -> Option<Duration> {
        while self.systemd.borrow().is_guard_running {
            // Taken, so that a kill leaves a new process.
            let process = self.guard.take();
            // Without its program, systemd tries to start it for ever.
            let has_program =
                self.files.borrow().paths().any(|it| it.ends_with(".nodeward-runner"));
            let mut guard = process.or_else(|| has_program.then(Guard::default))?;
            match guard.advance(self) {
                Ok(Next::After(pause)) => {
                    self.guard.replace(Some(guard));
                    if !pause.is_zero() {
                        return Some(pause);
                    }
                }
                Ok(Next::Never) => self.systemd.borrow_mut().is_guard_running = false,
                // systemd starts it again.
                Err(_) => return Some(Duration::from_secs(2)),
            }
        }
        None
    }

    /// Cuts the power, and boots as systemd would: the guard if it is enabled, and then the agent.
    pub fn reboot(&self) {
        self.boots.set(self.boots.get() + 1);
        self.booted_at.set(self.clock.get());
        self.files.borrow_mut().lose_power();
        self.guard.take();
        self.boot_units();
    }

    /// Boots, if systemd has been told to since the last time. Says whether it has.
    pub fn reboot_if_asked(&self) -> bool {
        let is_asked = self.systemd.borrow().is_stopping;
        if is_asked {
            self.reboot();
        }
        is_asked
    }

    fn tick(&self) {
        match self.countdown.take() {
            Some((0, Mishap::Kill)) => std::panic::resume_unwind(Box::new(Mishap::Kill)),
            Some((0, Mishap::ReadOnly(folder))) => self.files.borrow_mut().read_only = Some(folder),
            Some((0, Mishap::Full)) => self.files.borrow_mut().is_full = true,
            countdown => self.countdown.set(countdown.map(|(left, mishap)| (left - 1, mishap))),
        }
    }
}

fn has_word(executable: &str, word: &str) -> bool {
    executable.split(' ').any(|each| each == word)
}

fn failure(text: &str) -> Output {
    Output { exit: Exit::Failure("exit status: 1".into()), text: text.into() }
}

impl Host for Machine {
    fn runner(&self) -> io::Result<Box<dyn Read + '_>> {
        Ok(Box::new(&b"the runner"[..]))
    }

    fn now(&self) -> Moment {
        let uptime = self.clock.get().saturating_sub(self.booted_at.get());
        Moment { boot: self.boots.get().to_string(), uptime }
    }

    fn wall_clock(&self) -> Timestamp {
        Timestamp::UNIX_EPOCH + self.clock.get()
    }

    fn log(&self, _: &str) {}

    fn run(&self, Command { program, args, .. }: &Command, _: Duration) -> io::Result<Output> {
        self.tick();
        let text = match (program.to_str(), self.read(program)) {
            (Some("systemctl"), _) => return Ok(self.systemctl(args)),
            (Some("journalctl"), _) => "panic: a simulated crash\nstarting\n".into(),
            (Some("false"), _) => return Ok(failure("")),
            (Some("cp"), _) => {
                self.write(args[1], &self.read(args[0]).unwrap_or_default());
                String::new()
            }
            (_, Some(executable)) if has_word(&executable, "foreign") => {
                return Err(io::Error::other("Exec format error"));
            }
            _ if *args == ["--defaultconfig"] => "modules: {edgeStream: {enable: false}}".into(),
            (_, executable) => executable.unwrap_or_default(),
        };
        Ok(Output { exit: Exit::Success, text })
    }

    fn rehearse(&self, sandbox: &Sandbox) -> Result<Output> {
        ensure!(!self.systemd.borrow().lacks_sandbox, "Operation not permitted");
        let executable = self.read(&sandbox.program).context("there is no such program")?;
        let changed = sandbox.changed.iter().filter_map(|(_, content)| content.as_ref());
        let kept =
            sandbox.config.iter().filter(|path| sandbox.changed.iter().all(|(it, _)| it != *path));
        let config: Vec<_> = changed.chain(kept).cloned().collect();
        Ok(failure(if self.rejects(&executable, &config) {
            "invalid configuration: a simulated key"
        } else if self.any_has(&config, |text| text.contains("unknown:")) {
            "strict decoding error: unknown field \"unknown\"\nvalidate service connection: there is no runtime"
        } else {
            "validate service connection: there is no runtime"
        }))
    }

    fn http_get(&self, _: &HttpGet) -> Result<()> {
        ensure!(!self.systemd.borrow().does_agent_hang, "timed out");
        ensure!(self.agent().is_some_and(|agent| !has_word(&agent, "deaf")), "refused");
        Ok(())
    }

    fn check_resources(&self, _: &[Resource]) -> Result<()> {
        Ok(())
    }

    fn process(&self, _: u32) -> Result<Process> {
        self.systemd.borrow().process().context("there is no such process")
    }

    fn signal_ready(&self) {}
}

impl Payload for Executable {
    fn entry(&self, path: &str) -> Option<Entry> {
        let entry =
            Entry { is_file: true, size: self.0.len() as u64, mode: 0o755, ..Entry::default() };
        (!path.ends_with("absent")).then_some(entry)
    }

    fn open(&self, path: &str) -> io::Result<Box<dyn Read + '_>> {
        self.entry(path).ok_or(ErrorKind::NotFound)?;
        Ok(Box::new(self.0.as_bytes()))
    }
}
