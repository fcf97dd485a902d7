//! A node agent that behaves, or misbehaves, as a test tells it to.
//!
//! An upgrade swaps nothing but the executable, so the orders travel inside it: the test appends
//! a line of JSON to a copy of this program.

use std::io::{BufRead, BufReader, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, fs, thread};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct Orders {
    /// Printed by a trial run.
    version: String,
    /// Shell lines to try before all else. It then says which worked, and rejects its configuration.
    attempt: Vec<String>,
    /// Files with a content that it does not start on.
    reject: Vec<(String, String)>,
    /// Files to write at start, as a migration would.
    write: Vec<(String, String)>,
    /// A folder into which it unpacks itself, to run from there as k3s does.
    unpack_into: Option<PathBuf>,
    /// A real kubelet to run, and arguments to add to the agent's own.
    delegate: Vec<String>,
    /// A loopback port on which every request is answered with 200.
    health_port: Option<u16>,
    exit_after_seconds: Option<u64>,
}

fn main() -> Result<()> {
    let executable = fs::read("/proc/self/exe")?;
    let last_line = executable.rsplit(|byte| *byte == b'\n').next().unwrap_or_default();
    let orders: Orders = serde_json::from_slice(last_line).context("no orders are appended")?;
    let args: Vec<String> = env::args().skip(1).collect();
    if args == ["--version"] || args == ["--minconfig"] {
        println!("stand-in {}", orders.version);
        return Ok(());
    }

    if let Some(data) = &orders.unpack_into
        && !env::current_exe()?.starts_with(data)
    {
        return Err(Command::new(unpack(data, &orders.version)?).args(&args).exec().into());
    }
    if !orders.attempt.is_empty() {
        let works = |line: &&String| {
            Command::new("sh").args(["-c", line]).output().is_ok_and(|ended| ended.status.success())
        };
        let worked: Vec<_> = orders.attempt.iter().filter(works).collect();
        bail!(
            "invalid configuration, and of {} attempts these worked: {worked:?}",
            orders.attempt.len()
        );
    }
    for (path, content) in &orders.reject {
        ensure!(fs::read_to_string(path)? != *content, "invalid configuration in {path}");
    }
    // As a kubelet ends its rehearsal.
    ensure!(Path::new("/run/containerd").exists(), "validate service connection: no runtime");
    for (path, content) in &orders.write {
        fs::write(path, content).with_context(|| format!("writing {path}"))?;
    }
    if let Some(port) = orders.health_port {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))?;
        thread::spawn(move || answer_probes(&listener));
    }
    let delegate = orders.delegate.split_first();
    let kubelet = delegate.map(|(path, more)| Command::new(path).args(&args).args(more).spawn());
    match (kubelet.transpose()?, orders.exit_after_seconds) {
        (Some(mut kubelet), None) => bail!("the kubelet ended with {}", kubelet.wait()?),
        (kubelet, seconds) => {
            thread::sleep(seconds.map_or(Duration::MAX, Duration::from_secs));
            if let Some(mut kubelet) = kubelet {
                kubelet.kill()?;
                kubelet.wait()?;
            }
            bail!("the stand-in gives up")
        }
    }
}

/// Only a version that is not there yet moves the links.
fn unpack(data: &Path, version: &str) -> Result<PathBuf> {
    let (folder, program) = (data.join(version), data.join(version).join("bin/k3s"));
    if !program.exists() {
        fs::create_dir_all(folder.join("bin"))?;
        fs::copy("/proc/self/exe", &program)?;
        fs::rename(data.join("current"), data.join("previous")).ok();
        symlink(folder, data.join("current"))?;
    }
    Ok(program)
}

fn answer_probes(listener: &TcpListener) {
    for mut stream in listener.incoming().flatten() {
        let lines = BufReader::new(&stream).lines().map_while(Result::ok);
        lines.take_while(|line| !line.is_empty()).for_each(drop);
        stream.write_all(b"HTTP/1.0 200 OK\r\n\r\nok").ok();
    }
}
