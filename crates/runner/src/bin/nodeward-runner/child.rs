//! A child process with a time limit.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use nodeward_runner::host::{Exit, Output};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Pid, Signal, kill_process_group};

/// Enough to reach back past the stacks of a Go program.
const LONGEST_OUTPUT: u64 = 1 << 20;

pub(crate) fn run(command: &mut Command, limit: Duration) -> io::Result<Output> {
    // Unlike a pipe, a file never blocks the command, nor us on a child that it leaves behind.
    let mut sink = File::from(memfd_create("output", MemfdFlags::CLOEXEC)?);
    command.stdin(Stdio::null()).stdout(sink.try_clone()?).stderr(sink.try_clone()?);
    let mut child = command.process_group(0).spawn()?;
    let started = Instant::now();
    let exit = loop {
        match child.try_wait()? {
            Some(status) if status.success() => break Exit::Success,
            Some(status) => break Exit::Failure(status.to_string()),
            None if started.elapsed() < limit => thread::sleep(Duration::from_millis(10)),
            None => {
                // It may have left its group.
                let _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
                child.kill()?;
                child.wait()?;
                break Exit::Timeout;
            }
        }
    };
    sink.seek(SeekFrom::Start(sink.metadata()?.len().saturating_sub(LONGEST_OUTPUT)))?;
    let mut output = Vec::new();
    sink.take(LONGEST_OUTPUT).read_to_end(&mut output)?;
    Ok(Output { exit, text: String::from_utf8_lossy(&output).into_owned() })
}
