//! The etcd of a control plane, and backups of it. Not every source of tools has etcdutl.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tokio::process::Command;

use super::{etcd_flags, spawn};
use crate::{Process, Tool, eventually, output, scratch::Scratch};

/// The folder that [`etcd_flags`] names.
const DATA: &str = "etcd";
/// Outside `/registry`, so that the API server never sees it.
const SPARE_KEY: &str = "/testkit/bump";
/// How far a bump goes past the highest revision so far.
const BUMP_MARGIN: u64 = 100;

/// A backup of a [`ControlPlane`](super::ControlPlane)'s etcd. It can be restored many times.
#[derive(Debug)]
pub struct Snapshot(Scratch);

#[derive(Debug)]
pub(super) struct Etcd {
    process: Process,
    dir: PathBuf,
    port: u16,
    peer_port: u16,
}

impl Etcd {
    /// Does not wait until it is ready.
    pub(super) async fn start(dir: &Path, port: u16, peer_port: u16) -> Result<Self> {
        let mut command = std::process::Command::new(Tool::Etcd.path().await?);
        command.args(etcd_flags(port, peer_port));
        Ok(Self { process: spawn(command, dir, "etcd")?, dir: dir.to_owned(), port, peer_port })
    }

    /// Calls etcd's JSON gateway.
    pub(super) async fn post(&self, path: &str, body: &Value) -> Result<String> {
        // An object can be longer than an argument may be.
        let file = tempfile::NamedTempFile::new_in(&self.dir)?;
        std::fs::write(&file, body.to_string())?;
        let mut curl = Command::new("curl");
        curl.args(["--fail", "--silent", "--show-error", "--noproxy", "*", "--data"]);
        curl.arg(format!("@{}", file.path().display()))
            .arg(format!("http://127.0.0.1:{}/v3/{path}", self.port));
        output(&mut curl).await
    }

    /// The files of a frozen etcd are those that a crash would leave, and it recovers from that.
    pub(super) async fn snapshot(&self) -> Result<Snapshot> {
        let scratch = Scratch::new()?;
        let id = Pid::from_raw(self.process.id().try_into()?).context("etcd has no process id")?;
        kill_process(id, Signal::STOP)?;
        let copied = copy_data(&self.dir, scratch.path()).await;
        kill_process(id, Signal::CONT)?;
        copied.map(|()| Snapshot(scratch))
    }

    pub(super) async fn restore(&mut self, snapshot: &Snapshot, bump: bool) -> Result<()> {
        let highest = self.revision().await?;
        self.process.kill();
        fs::remove_dir_all(self.dir.join(DATA))?;
        copy_data(snapshot.0.path(), &self.dir).await?;
        *self = Self::start(&self.dir, self.port, self.peer_port).await?;
        let restored = eventually("etcd is back", async || self.revision().await).await?;
        if bump {
            // Each write is one revision, and curl sends one for each number of the range.
            let writes = highest.saturating_sub(restored) + BUMP_MARGIN;
            self.post(&format!("kv/put?n=[1-{writes}]"), &spare_key()).await?;
            self.post("kv/compaction", &json!({"revision": self.revision().await?})).await?;
        }
        Ok(())
    }

    async fn revision(&self) -> Result<u64> {
        let answer: Value = serde_json::from_str(&self.post("kv/range", &spare_key()).await?)?;
        Ok(answer["header"]["revision"].as_str().context("etcd names no revision")?.parse()?)
    }
}

fn spare_key() -> Value {
    json!({"key": BASE64_STANDARD.encode(SPARE_KEY)})
}

async fn copy_data(from: &Path, to: &Path) -> Result<()> {
    output(Command::new("cp").arg("-Rp").arg(from.join(DATA)).arg(to)).await.map(drop)
}
