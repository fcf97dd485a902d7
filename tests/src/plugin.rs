//! Runs the plugin, through pipes or on a terminal.

use std::{
    fs::File,
    io::{Read, Write},
    path::{Path, PathBuf},
    process::Stdio,
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use nodeward_testkit::eventually;
use rustix::{
    fs::{Mode, OFlags},
    pty, termios,
};
use serde_json::Value;
use tokio::{
    io::AsyncWriteExt,
    process::{Child, Command},
    time::timeout,
};

use crate::binary;

const PATIENCE: Duration = Duration::from_secs(120);

/// The plugin, with one kubeconfig.
pub struct Plugin {
    kubeconfig: PathBuf,
}

impl Plugin {
    /// On the cluster of this kubeconfig.
    pub fn on(kubeconfig: &Path) -> Self {
        Self { kubeconfig: kubeconfig.to_owned() }
    }

    /// With a kubeconfig that does not exist.
    pub fn without_cluster() -> Self {
        Self::on(Path::new("/nonexistent"))
    }

    /// A command for `program` that can find no other cluster. Spaces separate the arguments.
    pub fn command_for(&self, program: &Path, arguments: &str) -> Command {
        let mut command = Command::new(program);
        command.args(arguments.split(' ')).env_clear().kill_on_drop(true);
        command
            .env("HOME", "/nonexistent")
            .env("KUBECONFIG", &self.kubeconfig)
            .env("TERM", "xterm");
        command
    }

    /// A command for the plugin.
    pub fn command(&self, arguments: &str) -> Result<Command> {
        Ok(self.command_for(&binary("kubectl-nodeward")?, arguments))
    }

    /// Runs it to its end.
    pub async fn run(&self, arguments: &str) -> Result<Ended> {
        self.feed(arguments, b"").await
    }

    /// Runs it with this standard input.
    pub async fn feed(&self, arguments: &str, input: &[u8]) -> Result<Ended> {
        let mut command = self.command(arguments)?;
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        child.stdin.take().context("it has no input")?.write_all(input).await?;
        let output = timeout(PATIENCE, child.wait_with_output())
            .await
            .with_context(|| arguments.to_owned())??;
        Ok(Ended {
            code: output.status.code(),
            out: String::from_utf8(output.stdout)?,
            err: String::from_utf8(output.stderr)?,
        })
    }

    /// Runs it with `-o json`, which must succeed.
    pub async fn json(&self, arguments: &str) -> Result<Value> {
        Ok(serde_json::from_str(&self.run(&format!("{arguments} -o json")).await?.succeeded())?)
    }

    /// Repeats a command until it prints `text`.
    pub async fn wait_until_it_says(&self, arguments: &str, text: &str) -> Result<String> {
        eventually(&format!("`{arguments}` says {text:?}"), async || {
            let out = self.run(arguments).await?.succeeded();
            ensure!(out.contains(text), "{out}");
            Ok(out)
        })
        .await
    }
}

/// A run that has ended.
#[derive(Debug)]
#[must_use]
pub struct Ended {
    code: Option<i32>,
    out: String,
    /// Its standard error.
    pub err: String,
}

impl Ended {
    /// Its standard output.
    #[track_caller]
    pub fn succeeded(self) -> String {
        assert_eq!(self.code, Some(0), "{}{}", self.out, self.err);
        self.out
    }

    /// It gave the exit status of a job that completed without all its nodes, and its standard output.
    #[track_caller]
    pub fn left_behind(self, nodes: &str) -> String {
        assert!(self.code == Some(3) && self.err.contains(nodes), "{self:#?}");
        self.out
    }

    /// Its standard output. Its standard error has `cause`.
    #[track_caller]
    pub fn failed(self, cause: &str) -> String {
        assert!(matches!(self.code, Some(1 | 2)) && self.err.contains(cause), "{self:#?}");
        self.out
    }
}

/// Each of `starts` begins a line of `text`, in this order, however the columns are spaced.
#[track_caller]
pub fn assert_lines(text: &str, starts: &[&str]) {
    let mut lines = text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "));
    for start in starts {
        assert!(
            lines.any(|line| line.starts_with(start)),
            "no line starts with {start:?}:\n{text}"
        );
    }
}

/// The plugin, running on a terminal of 80 columns.
pub struct Terminal {
    child: Child,
    keyboard: File,
    screen: Arc<Mutex<Vec<u8>>>,
    reader: std::thread::JoinHandle<()>,
}

impl Terminal {
    /// Starts a command on a new terminal.
    pub fn start(mut command: Command) -> Result<Self> {
        let ours = pty::openpt(pty::OpenptFlags::RDWR | pty::OpenptFlags::NOCTTY)?;
        pty::grantpt(&ours)?;
        pty::unlockpt(&ours)?;
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let theirs = rustix::fs::open(pty::ptsname(&ours, Vec::new())?, flags, Mode::empty())?;
        termios::tcsetwinsize(
            &theirs,
            termios::Winsize { ws_row: 24, ws_col: 80, ws_xpixel: 0, ws_ypixel: 0 },
        )?;
        let child = command
            .stdin(theirs.try_clone()?)
            .stdout(theirs.try_clone()?)
            .stderr(theirs)
            .spawn()?;
        let (keyboard, screen) = (File::from(ours), Arc::new(Mutex::new(Vec::new())));
        let (mut display, shown) = (keyboard.try_clone()?, screen.clone());
        let reader = std::thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(count @ 1..) = display.read(&mut buffer) {
                shown.lock().expect("no holder panics").extend(&buffer[..count]);
            }
        });
        Ok(Self { child, keyboard, screen, reader })
    }

    fn shown(&self) -> String {
        String::from_utf8_lossy(&self.screen.lock().expect("no holder panics")).into_owned()
    }

    /// Waits until the terminal has shown this text.
    pub async fn wait_for(&self, text: &str) -> Result<()> {
        eventually(&format!("the terminal shows {text:?}"), async || {
            ensure!(self.shown().contains(text), "{}", self.shown());
            Ok(())
        })
        .await
    }

    /// Types on its keyboard.
    pub fn type_in(&mut self, text: &str) -> Result<()> {
        Ok(self.keyboard.write_all(text.as_bytes())?)
    }

    /// Sends SIGINT.
    pub fn interrupt(&self) -> Result<()> {
        let id = self.child.id().and_then(|id| rustix::process::Pid::from_raw(id.try_into().ok()?));
        Ok(rustix::process::kill_process(
            id.context("it has exited")?,
            rustix::process::Signal::INT,
        )?)
    }

    /// All that it showed is both its standard output and its standard error.
    pub async fn end(mut self) -> Result<Ended> {
        let status = timeout(PATIENCE, self.child.wait()).await.with_context(|| self.shown())??;
        eventually("all is read", async || {
            self.reader.is_finished().then_some(()).context("it is not")
        })
        .await?;
        Ok(Ended { code: status.code(), out: self.shown(), err: self.shown() })
    }
}
