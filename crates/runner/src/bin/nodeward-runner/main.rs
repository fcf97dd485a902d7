//! `nodeward-runner`: the one program that nodeward runs on a node.
//!
//! A task Pod runs [`check`], [`apply`] or [`settle`] in the host's mount namespace. None of them
//! touches the agent: that is the work of the [`guard`], a systemd service that outlives the Pod,
//! the agent and a reboot. They talk through the [`journal`].

mod apply;
mod backup;
mod check;
mod files;
mod guard;
mod guard_unit;
mod health;
mod journal;
mod linux;
mod machine;
mod payload;
mod resources;
mod settle;
#[cfg(test)]
mod tests;

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;
use nodeward_runner::{Action, Report, Request, Resource};

use crate::linux::Linux;
use crate::payload::Payload;

const OWN_EXECUTABLE: &str = "/proc/self/exe";

/// The program that nodeward's task Pods run on a node.
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Fail if more than 80% of a resource is in use.
    Check {
        /// A path on the file system to measure.
        #[arg(long, default_value = "/")]
        disk_path: PathBuf,
        /// Report how full the disk of the images is, and fail unless more than this may be written
        /// before the kubelet evicts Pods.
        #[arg(long, value_name = "BYTES")]
        room: Option<u64>,
        /// The resources to measure.
        resources: Vec<Resource>,
    },
    /// Copy this program, for a container whose image lacks it.
    Copy {
        /// The path of the copy.
        to: PathBuf,
    },
    /// Carry out one stage of an upgrade, from a privileged Pod that shares the host's processes.
    Upgrade {
        /// The controller's request.
        #[arg(value_parser = Request::decode)]
        request: Request,
    },
    /// See the open upgrade through, or roll it back. systemd runs this on the host.
    Guard,
}

fn main() -> ExitCode {
    let command = Command::parse();
    // Opened first, since the host's mount namespace lacks it. Outside a Pod there is none.
    let termination_log = File::options().write(true).open("/dev/termination-log");
    let (message, code) = match run(command) {
        Ok(None) => return ExitCode::SUCCESS,
        Ok(Some((message, true))) => (message, ExitCode::SUCCESS),
        Ok(Some((message, false))) => (message, ExitCode::FAILURE),
        Err(error) => (format!("{error:#}"), ExitCode::FAILURE),
    };
    eprintln!("{message}");
    if let Ok(mut log) = termination_log
        && log.write_all(message.as_bytes()).is_err()
    {
        return ExitCode::FAILURE;
    }
    code
}

/// Gives the termination message, if there is one, and whether it tells of success.
fn run(command: Command) -> Result<Option<(String, bool)>> {
    match command {
        Command::Check { disk_path, room, resources } => {
            resources::check(&resources, &disk_path)?;
            if let Some(needed) = room {
                let space = resources::space_for_images()?;
                return Ok(Some((space.encode(), space.room() > needed)));
            }
        }
        Command::Copy { to } => {
            fs::copy(OWN_EXECUTABLE, &to)
                .with_context(|| format!("copying the runner to {}", to.display()))?;
        }
        Command::Upgrade { request } => {
            let report = upgrade(request)?;
            let has_failed = matches!(report, Report::Unchanged(_) | Report::RolledBack(_));
            return Ok(Some((report.encode(), !has_failed)));
        }
        Command::Guard => guard::run(&Linux::on_host(File::open(OWN_EXECUTABLE)?)?)?,
    }
    Ok(None)
}

fn upgrade(Request { transaction, action, .. }: Request) -> Result<Report> {
    let payload = Payload::open(match &action {
        Action::Check(check) => check.profile.payload_paths(),
        Action::Apply { payload } => payload.clone(),
        Action::Settle(_) => Vec::new(),
    })?;
    let host = Linux::enter_host(File::open(OWN_EXECUTABLE)?)?;
    match action {
        Action::Check(check) => check::run(&host, &transaction, &check, &payload),
        Action::Apply { .. } => apply::run(&host, &transaction, &payload),
        Action::Settle(verdict) => settle::run(&host, &transaction, &verdict),
    }
}
