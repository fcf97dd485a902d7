//! `nodeward-runner`: the one program that nodeward runs on a node.
//!
//! The upgrade itself is in the library. This program gives it a real host.

mod child;
mod disk;
mod images;
mod linux;
mod payload;
mod resources;
mod sandbox;

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Parser;
use nodeward_runner::transaction::{Guard, Next, Stage};
use nodeward_runner::{Report, Request, Resource};

use crate::linux::Linux;
use crate::payload::Image;

const LOOK_EVERY: Duration = Duration::from_millis(500);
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
    /// Work on containerd's images, from a privileged Pod that shares the host's processes.
    Images(images::Arguments),
    /// Carry out one stage of an upgrade, from a privileged Pod that shares the host's processes.
    Upgrade {
        /// The controller's request.
        #[arg(value_parser = Request::decode)]
        request: Request,
    },
    /// See the open upgrade through, or roll it back. systemd runs this on the host.
    Guard,
    /// Rehearse an agent. A check runs this in new namespaces.
    #[command(hide = true)]
    Sandbox { order: String },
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
        Command::Images(arguments) => {
            return Ok(images::run(arguments)?.map(|message| (message, true)));
        }
        Command::Upgrade { request } => {
            let report = upgrade(request)?;
            return Ok(Some((report.encode(), report.failure().is_none())));
        }
        Command::Guard => guard()?,
        Command::Sandbox { order } => {
            println!("{}", serde_json::json!(sandbox::serve(&serde_json::from_str(&order)?)?));
        }
    }
    Ok(None)
}

fn upgrade(request: Request) -> Result<Report> {
    let payload = Image::open(request.payload_paths())?;
    // containerd does not sync what it unpacks, so a power cut could empty the image that has to
    // report the outcome. A disk that fails here fails the upgrade later, with more to say.
    let _ = File::open("/").map(rustix::fs::syncfs);
    let host = Linux::enter_host(File::open(OWN_EXECUTABLE)?)?;
    let mut stage = Stage::new(request);
    loop {
        match stage.advance(&host, &payload)? {
            Some(report) => return Ok(report),
            None => thread::sleep(LOOK_EVERY),
        }
    }
}

fn guard() -> Result<()> {
    let (host, mut guard) = (Linux::on_host(File::open(OWN_EXECUTABLE)?)?, Guard::default());
    while let Next::After(pause) = guard.advance(&host)? {
        thread::sleep(pause);
    }
    Ok(())
}
