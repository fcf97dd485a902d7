//! `nodeward-runner images`: the work that needs containerd's socket. The kubelet does all pulling.

mod containerd;
mod downloads;
mod hold;
mod keeper;
mod lease;
mod manifest;
mod meter;
mod pins;
mod pulls;
mod wire;

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use nodeward_runner::{Holding, Socket, Space};

use self::containerd::Containerd;
use self::keeper::Keeper;
use crate::resources;

/// On the host, and in memory.
const FOLDER: &str = "/run/nodeward-images";

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// `auto`, or the path of containerd's socket on the host.
    #[arg(long)]
    socket: Socket,
    /// The UID of the job, or of the owner of the holds.
    #[arg(long, value_parser = uid)]
    id: String,
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Keep what the pulls of these repositories have fetched, until SIGTERM.
    Keep {
        /// Stop a pull that would have the kubelet evict Pods.
        #[arg(long)]
        guard_disk: bool,
        /// Each as host/path, with no port.
        repositories: Vec<String>,
    },
    /// Report what the job's keeper has counted.
    Sample,
    /// Hold these images, and release all others of this owner.
    Hold {
        /// How much of the disk all held images may take.
        #[arg(long, default_value_t = 0)]
        percent: u8,
        /// Our own image, which is held beside any other, since the release needs it.
        #[arg(long, default_value = "")]
        runner: String,
        /// As containerd names them.
        images: Vec<String>,
    },
}

/// The file system that holds the images, by a container's root.
struct Disk(File);

impl Disk {
    fn space(&self) -> Result<Space> {
        Ok(resources::space_of(&rustix::fs::fstatvfs(&self.0)?))
    }
}

/// Gives the termination message, if there is one.
pub(crate) fn run(Arguments { socket, id, action }: Arguments) -> Result<Option<String>> {
    let disk = Disk(File::open("/")?);
    std::os::unix::fs::chroot("/proc/1/root").context("entering the host's file system")?;
    fs::create_dir_all(FOLDER).with_context(|| format!("making {FOLDER}"))?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let done = runtime.block_on(async {
        match action {
            Action::Keep { guard_disk, repositories } => {
                let containerd = Containerd::find(&socket).await?;
                Keeper::run(&containerd, id, repositories, guard_disk.then_some(disk)).await?;
                Ok(None)
            }
            Action::Sample => {
                // So that the figures are from after this Pod was made.
                tokio::time::sleep(keeper::COUNT_EVERY * 2).await;
                fs::read_to_string(transfer_file(&id))
                    .map(Some)
                    .context("the keeper has no figures")
            }
            Action::Hold { percent, runner, images } => {
                // Two owners must not both take the last room, or each leave the pin to the other.
                let lock = File::create(Path::new(FOLDER).join("lock"))?;
                lock.lock()?;
                let holding = match Containerd::find(&socket).await {
                    Ok(it) => {
                        hold::hold(&it, (&id, &images, &runner), (disk.space()?, percent)).await?
                    }
                    Err(error) => {
                        Holding { no_socket: Some(error.to_string()), ..Holding::default() }
                    }
                };
                Ok(Some(serde_json::to_string(&holding)?))
            }
        }
    });
    done.map_err(|error| match error.downcast_ref::<tonic::Status>() {
        Some(status) => anyhow!("a request to containerd failed: {}", status.message()),
        None => error,
    })
}

fn transfer_file(job: &str) -> PathBuf {
    Path::new(FOLDER).join(format!("{job}.json"))
}

/// It goes into a path, a label and a lease's name.
fn uid(text: &str) -> Result<String, &'static str> {
    let is_valid =
        !text.is_empty() && text.chars().all(|it| it.is_ascii_alphanumeric() || it == '-');
    is_valid.then(|| text.to_owned()).ok_or("a UID has letters, digits and dashes")
}
