//! Holding the runner between two lines of its log, with no change to it or to its profile.
//!
//! The log leads to a pipe that is full, so the runner waits as it writes a line. To let one line
//! pass, another full pipe takes its place, and it is emptied.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail};
use nodeward_testkit::eventually_within;
use nodeward_testkit::real::RealNode;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{CWD, FileType, Mode, OFlags, fcntl_setfl, mknodat, open};

const LOG: &str = "/var/lib/nodeward/upgrade.log";
/// In memory, where it also takes the lines that a bad disk would not.
const PIPE: &str = "/run/upgrade.log";

pub(crate) struct Steps {
    path: PathBuf,
    pipe: File,
    passed: String,
}

impl Steps {
    /// Holds the runner at its next line.
    pub(crate) async fn hold(node: &RealNode) -> Result<Self> {
        node.run(&["mkdir", "-p", "/var/lib/nodeward"]).await?;
        let (log, path) = (node.path(LOG)?, node.path(PIPE)?);
        fs::remove_file(&log).ok();
        symlink(format!("../../..{PIPE}"), log)?;
        Ok(Self { pipe: full_pipe(&path)?, path, passed: String::new() })
    }

    /// Lets it go on until it has written a line with `text`. It then works up to its next line.
    pub(crate) async fn pass(&mut self, text: &str) -> Result<()> {
        loop {
            self.reached().await?;
            let line = drain(std::mem::replace(&mut self.pipe, full_pipe(&self.path)?))?;
            self.passed += &line;
            if line.contains(text) {
                return Ok(());
            }
        }
    }

    /// Waits until it is held.
    pub(crate) async fn reached(&self) -> Result<()> {
        eventually_within(Duration::from_secs(240), "the runner has a line to write", async || {
            let mut pipes = [PollFd::new(&self.pipe, PollFlags::IN)];
            poll(&mut pipes, Some(&Timespec::default()))?;
            // A pipe that nobody has open for writing has hung up.
            if pipes[0].revents().contains(PollFlags::HUP) {
                bail!("its lines so far:\n{}", self.passed);
            }
            Ok(())
        })
        .await
    }

    /// Lets it run on, with a plain file as its log.
    pub(crate) fn release(self) -> Result<()> {
        fs::remove_file(&self.path)?;
        let lines = self.passed + &drain(self.pipe)?;
        Ok(File::options()
            .create(true)
            .append(true)
            .open(self.path)?
            .write_all(lines.as_bytes())?)
    }
}

fn full_pipe(path: &Path) -> Result<File> {
    let draft = path.with_extension("next");
    mknodat(CWD, &draft, FileType::Fifo, Mode::RUSR | Mode::WUSR, 0)?;
    let end = |access| {
        open(&draft, access | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty()).map(File::from)
    };
    let (reader, mut writer) = (end(OFlags::RDONLY)?, end(OFlags::WRONLY)?);
    while writer.write(&[0; 4096]).is_ok() {}
    fs::rename(draft, path)?;
    Ok(reader)
}

fn drain(mut pipe: File) -> Result<String> {
    fcntl_setfl(&pipe, OFlags::empty())?;
    let mut text = String::new();
    pipe.read_to_string(&mut text)?;
    Ok(text.replace('\0', ""))
}
