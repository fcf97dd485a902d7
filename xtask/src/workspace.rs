//! The repository's folders, and running cargo in it.

use std::{
    env,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    thread,
    time::Instant,
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

/// The version of every crate, the image and the chart.
pub(crate) const VERSION: &str = env!("CARGO_PKG_VERSION");

pub(crate) fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is a folder of the workspace")
}

fn metadata() -> Result<Value> {
    Ok(serde_json::from_str(&read(&mut cargo("metadata --no-deps --format-version=1"))?)?)
}

/// A path in cargo's target folder.
pub(crate) fn target(path: &str) -> Result<PathBuf> {
    let metadata = metadata()?;
    let target = metadata["target_directory"].as_str().context("cargo names no target folder")?;
    Ok(Path::new(target).join(path))
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Tier {
    /// What a plain `cargo test` runs.
    Plain,
    /// What it leaves out, since that needs root.
    EndToEnd,
}

/// The names of the integration tests.
pub(crate) fn suites(tier: Tier) -> Result<Vec<String>> {
    let metadata = metadata()?;
    let packages = metadata["packages"].as_array().context("cargo names no packages")?;
    let targets = packages.iter().filter_map(|package| package["targets"].as_array()).flatten();
    let is_plain = tier == Tier::Plain;
    let suites = targets.filter(|target| target["kind"][0] == "test" && target["test"] == is_plain);
    Ok(suites.filter_map(|target| target["name"].as_str().map(str::to_owned)).collect())
}

/// Builds a binary as the tests do, so that no dependency is compiled again, and returns its path.
pub(crate) fn build(binary: &str) -> Result<PathBuf> {
    executable(cargo("build --workspace --locked --bin").arg(binary), &[])
}

/// Runs a cargo command that builds one binary, and returns the binary's path.
pub(crate) fn executable(command: &mut Command, rustc_flags: &[&str]) -> Result<PathBuf> {
    command.arg("--message-format=json-render-diagnostics");
    let messages = read(command.arg("--").args(rustc_flags))?;
    let path = |line| {
        let message: Value = serde_json::from_str(line).ok()?;
        message["executable"].as_str().map(PathBuf::from)
    };
    let last = messages.lines().rev().find_map(path);
    last.with_context(|| format!("`{}` built no binary", describe(command)))
}

/// A cargo command with these space-separated arguments.
pub(crate) fn cargo(words: &str) -> Command {
    let mut command = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    command.args(words.split(' ')).current_dir(root());
    // `cargo run` describes xtask in these. Build scripts that watch them would run again.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            command.env_remove(name);
        }
    }
    command
}

/// `cargo test`, with at least so many tests at once. Most of their time goes on waiting for a cluster.
pub(crate) fn cargo_test(at_once: usize) -> Command {
    const THREADS: &str = "RUST_TEST_THREADS";
    let threads = thread::available_parallelism().map_or(1, usize::from).max(at_once);
    let mut command = cargo("test --workspace --locked --no-fail-fast");
    command.env(THREADS, env::var(THREADS).unwrap_or_else(|_| threads.to_string()));
    command
}

/// Runs a command on our terminal, and says how long it took.
pub(crate) fn run(command: &mut Command) -> Result<()> {
    let (line, start) = (describe(command), Instant::now());
    eprintln!("==> {line}");
    let status = command.status().with_context(|| format!("starting `{line}`"))?;
    ensure!(status.success(), "`{line}` failed ({status})");
    eprintln!("==> done in {} s", start.elapsed().as_secs());
    Ok(())
}

/// Runs a command and returns its standard output.
pub(crate) fn read(command: &mut Command) -> Result<String> {
    let line = describe(command);
    let output =
        command.stderr(Stdio::inherit()).output().with_context(|| format!("starting `{line}`"))?;
    ensure!(output.status.success(), "`{line}` failed ({})", output.status);
    Ok(String::from_utf8(output.stdout)?)
}

fn describe(command: &Command) -> String {
    let program = Path::new(command.get_program()).file_name();
    let words: Vec<_> =
        program.into_iter().chain(command.get_args()).map(|word| word.to_string_lossy()).collect();
    words.join(" ")
}
