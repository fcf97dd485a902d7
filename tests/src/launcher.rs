//! The `nodeward` binary as a child process.

use std::{
    ops::{Deref, DerefMut},
    path::Path,
    process::Command,
};

use anyhow::{Context, Result, ensure};
use nodeward_testkit::{ControlPlane, Process, free_port};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::binary;

/// A running launcher. Dereferences to its [`Process`], for its log and for signals.
///
/// When dropped it prints the end of its log, which the test harness shows if the test fails.
#[derive(Debug)]
pub struct Launcher {
    process: Process,
    admin_address: String,
}

impl Launcher {
    /// The launcher's namespace, unless `--namespace` is among the arguments.
    pub const NAMESPACE: &str = "nodeward";

    /// Creates [`Self::NAMESPACE`], starts a launcher as the administrator, and waits until it is ready.
    pub async fn start(cluster: &ControlPlane, args: &[&str]) -> Result<Self> {
        cluster.create_namespace(Self::NAMESPACE).await?;
        let mut launcher = Self::spawn(cluster.kubeconfig(), args)?;
        launcher.ready().await?;
        Ok(launcher)
    }

    /// Starts a launcher and does not wait.
    pub fn spawn(kubeconfig: &Path, args: &[&str]) -> Result<Self> {
        Self::spawn_command(Self::command()?.arg("--kubeconfig").arg(kubeconfig).args(args))
    }

    /// A command for the launcher, which inherits no environment and so finds no other cluster.
    pub fn command() -> Result<Command> {
        Ok(Self::command_for(&binary("nodeward")?))
    }

    /// As [`command`](Self::command), for the launcher of another build.
    pub fn command_for(program: &Path) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("HOME", "/nonexistent").env("NODEWARD_NAMESPACE", Self::NAMESPACE);
        command
    }

    /// Starts a [`command`](Self::command) with a free admin port, and does not wait.
    pub fn spawn_command(command: &mut Command) -> Result<Self> {
        let admin_address = format!("127.0.0.1:{}", free_port()?);
        let process = Process::spawn(command.env("NODEWARD_ADMIN_ADDR", &admin_address))?;
        Ok(Self { process, admin_address })
    }

    /// Waits until `/readyz` answers 200.
    pub async fn ready(&mut self) -> Result<()> {
        let probe = async || {
            let (code, body) = get(&self.admin_address, "/readyz").await?;
            ensure!(code == 200, "/readyz answers {code}: {body}");
            Ok(())
        };
        self.process.wait_until_ready(probe).await
    }

    /// The status code and body of a path on the admin port.
    pub async fn get(&self, path: &str) -> Result<(u16, String)> {
        get(&self.admin_address, path).await
    }

    /// The value of `series`, with its labels as `/metrics` prints them.
    pub async fn metric(&self, series: &str) -> Result<Option<u64>> {
        let (_, text) = self.get("/metrics").await?;
        let found = text.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
        Ok(found.map(str::parse).transpose()?)
    }

    /// Waits until a [`metric`](Self::metric) has this value, or is absent.
    pub async fn wait_for_metric(&self, series: &str, value: Option<u64>) -> Result<()> {
        nodeward_testkit::eventually(&format!("{series} is {value:?}"), async || {
            let found = self.metric(series).await?;
            ensure!(found == value, "it is {found:?}");
            Ok(())
        })
        .await
    }
}

async fn get(address: &str, path: &str) -> Result<(u16, String)> {
    exchange(address, &format!("GET {path} HTTP/1.0\r\n\r\n")).await
}

/// Sends a request as it is written, and returns the answer's status code and body.
pub(crate) async fn exchange(address: &str, request: &str) -> Result<(u16, String)> {
    let mut stream = TcpStream::connect(address).await?;
    stream.write_all(request.as_bytes()).await?;
    let mut response = String::new();
    stream.read_to_string(&mut response).await?;
    let (head, body) = response.split_once("\r\n\r\n").context("the answer is not HTTP")?;
    let code = head.split(' ').nth(1).context("the answer has no status code")?;
    Ok((code.parse()?, body.into()))
}

impl Deref for Launcher {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl DerefMut for Launcher {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.process
    }
}

impl Drop for Launcher {
    fn drop(&mut self) {
        eprintln!("--- the log of nodeward ({}) ends:\n{}", self.id(), self.log_tail());
    }
}
