//! Running programs that must succeed.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};

use super::output::last_lines;
use crate::host::{Command, Exit, Host, Output};

const HOOK_LIMIT: Duration = Duration::from_secs(300);

/// Gives the output of a command that succeeds within `limit`.
pub(super) fn succeed(host: &dyn Host, command: &Command, limit: Duration) -> Result<String> {
    let Output { exit, text } = host.run(command, limit).context("cannot be started")?;
    let fault = match exit {
        Exit::Success => return Ok(text),
        Exit::Failure(status) => format!("ended with {status}"),
        Exit::Timeout => format!("did not end within {limit:?}"),
    };
    if text.trim().is_empty() {
        bail!(fault);
    }
    host.log(&text);
    bail!("{fault}; its output ends:\n{}", last_lines(&text))
}

pub(super) fn run(
    host: &dyn Host,
    program: &str,
    args: &[impl AsRef<str>],
    limit: Duration,
) -> Result<String> {
    let program = Path::new(program);
    let args: Vec<_> = args.iter().map(AsRef::as_ref).collect();
    succeed(host, &Command { program, name: program, args: &args }, limit)
}

pub(super) fn run_hooks(host: &dyn Host, name: &str, hooks: &[Vec<String>]) -> Result<()> {
    for (program, args) in hooks.iter().filter_map(|hook| hook.split_first()) {
        host.log(&format!("running the {name} hook {program}"));
        let output = run(host, program, args, HOOK_LIMIT);
        host.log(&output.with_context(|| format!("the {name} hook {program}"))?);
    }
    Ok(())
}

/// For work whose failure must not stop what follows.
pub(super) fn log_failure(host: &dyn Host, result: Result<()>) {
    if let Err(error) = result {
        host.log(&format!("{error:#}"));
    }
}
