//! `kubectl nodeward ui` as a child process.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use nodeward_testkit::Process;
use url::Url;

use crate::binary;
use crate::launcher::exchange;

/// A running page. It stops when dropped.
pub struct Ui {
    /// The plugin.
    pub process: Process,
    /// As the terminal shows it, with the secret.
    pub link: Url,
}

impl Ui {
    /// On a free port, unless `args` name one.
    pub async fn start(kubeconfig: &Path, args: &[&str]) -> Result<Self> {
        Self::start_program(&binary("kubectl-nodeward")?, kubeconfig, args).await
    }

    /// As [`start`](Self::start), for the plugin of another build.
    pub async fn start_program(plugin: &Path, kubeconfig: &Path, args: &[&str]) -> Result<Self> {
        let mut command = Command::new(plugin);
        command.env_clear().env("KUBECONFIG", kubeconfig).arg("ui").args(args);
        command.args((!args.contains(&"--port")).then_some("--port=0"));
        let process = Process::spawn(&mut command)?;
        process.wait_for_log("  http://127.0.0.1:").await?;
        let log = process.log();
        let link = log.lines().find_map(|line| line.strip_prefix("  ")?.parse().ok());
        Ok(Self { link: link.context(log)?, process })
    }

    /// Such as `127.0.0.1:8470`.
    pub fn host(&self) -> &str {
        self.link.authority()
    }

    /// The address of a path, without the secret.
    pub fn at(&self, path: &str) -> String {
        format!("http://{}{path}", self.host())
    }

    /// Sends a request such as `GET /` with exactly these headers, and returns the status code and the body.
    pub async fn send(&self, request: &str, headers: &[&str], form: &str) -> Result<(u16, String)> {
        let own = format!(
            "Content-Type: application/x-www-form-urlencoded\r\nContent-Length: {}",
            form.len()
        );
        let headers = headers.join("\r\n");
        exchange(self.host(), &format!("{request} HTTP/1.0\r\n{headers}\r\n{own}\r\n\r\n{form}"))
            .await
    }
}
