//! Follows the tutorial as a reader who never pauses: saves each file, and types each command.

use std::{env, ffi::OsString, fs, path::PathBuf, process::Command};

use anyhow::{Context, Result, ensure};
use nodeward_testkit::{PracticeCluster, Process, Tool, eventually};
use nodeward_tests::{binary, repository};
use tempfile::TempDir;

use crate::{
    page::{Block, Page},
    transcript::{self, Step},
};

#[tokio::test]
async fn each_command_prints_what_the_page_shows() -> Result<()> {
    let cluster = PracticeCluster::start().await?;
    let mut reader = Reader::on(&cluster).await?;
    for block in Page::read(repository("docs/tutorial.md"))?.blocks {
        let followed = reader.follow(&block).await;
        followed.with_context(|| format!("{}; nodeward logged:\n{}", block.place, reader.log()))?;
    }
    ensure!(!reader.background.is_empty(), "the page never started nodeward");
    reader.background.iter_mut().try_for_each(Process::ensure_running)
}

fn compare(step: &Step, output: &str) -> Result<()> {
    ensure!(step.shows(output)?, "the page shows:\n{}\nbut it printed:\n{output}", step.shown);
    Ok(())
}

/// A terminal that is set up as `cargo xtask demo --empty` says.
struct Reader {
    folder: TempDir,
    kubeconfig: PathBuf,
    path: OsString,
    background: Vec<Process>,
}

impl Reader {
    async fn on(cluster: &PracticeCluster) -> Result<Self> {
        let programs =
            [binary("nodeward")?, binary("kubectl-nodeward")?, Tool::Kubectl.path().await?];
        let ours = programs.iter().filter_map(|program| program.parent().map(PathBuf::from));
        let inherited = env::var_os("PATH").unwrap_or_default();
        Ok(Self {
            folder: TempDir::new()?,
            kubeconfig: cluster.kubeconfig().into(),
            path: env::join_paths(ours.chain(env::split_paths(&inherited)))?,
            background: Vec::new(),
        })
    }

    async fn follow(&mut self, block: &Block) -> Result<()> {
        match block.language.as_str() {
            "yaml" => {
                let name = block.text.lines().next().and_then(|line| line.strip_prefix("# "));
                let name = name.context("the first line does not name the file")?;
                fs::write(self.folder.path().join(name), &block.text)?;
            }
            "console" => {
                for step in transcript::steps(&block.text)? {
                    self.run(&step).await.with_context(|| format!("$ {}", step.command))?;
                }
            }
            // These start the practice cluster and reach it, which the test has done.
            "sh" => {}
            other => anyhow::bail!("a block of {other:?} would go untested"),
        }
        Ok(())
    }

    async fn run(&mut self, step: &Step) -> Result<()> {
        if let Some(command) = step.command.strip_suffix('&') {
            self.background.push(self.spawn(&format!("exec {command}"))?);
            return Ok(());
        }
        let mut process = self.spawn(&step.command)?;
        if step.runs_until_stopped() {
            eventually("it has started", async || compare(step, &process.log())).await?;
            return process.terminate().await.map(drop);
        }
        let (status, output) = (process.wait().await?, process.log());
        compare(step, &output)?;
        ensure!(status.success() != step.shows_an_error(), "it ended with {status}:\n{output}");
        Ok(())
    }

    /// With no other environment, a command can find no other cluster.
    fn spawn(&self, line: &str) -> Result<Process> {
        let mut shell = Command::new("bash");
        shell.args(["-o", "pipefail", "-c", line]).current_dir(&self.folder).env_clear();
        shell.env("HOME", self.folder.path()).env("KUBECONFIG", &self.kubeconfig);
        Process::spawn(shell.env("PATH", &self.path))
    }

    fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("nodeward.log")).unwrap_or_default()
    }
}
