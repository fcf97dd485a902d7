//! Completion. A shell's script serves `kubectl-nodeward`; for `kubectl nodeward`, kubectl's own
//! completion runs the program `kubectl_complete-nodeward`, which is a link to this one.

use std::env;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use clap::{Arg, CommandFactory, FromArgMatches};

use crate::Cli;
use crate::cluster::Connection;
use crate::job::Found;
use crate::show::{Page, Stream};

pub(super) const THROUGH_KUBECTL: &str = "\
The script completes `kubectl-nodeward`. To have kubectl's own completion
serve `kubectl nodeward`, job names included, add a link on the PATH:
  ln -s kubectl-nodeward kubectl_complete-nodeward";

/// The last line of an answer to kubectl: whether the shell should offer file names.
const FILES: &str = ":0";
const NO_FILES: &str = ":4";
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Debug, clap::Args)]
pub(crate) struct Completion {
    shell: clap_complete::Shell,
}

impl Completion {
    pub(super) fn run(self) -> Result<()> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "kubectl-nodeward", &mut script);
        Ok(Stream::Out.write(&String::from_utf8(script)?)?)
    }
}

pub(crate) fn is_asked_by_kubectl() -> bool {
    env::args_os().next().is_some_and(|program| {
        Path::new(&program).file_stem().is_some_and(|name| name == "kubectl_complete-nodeward")
    })
}

/// The arguments are the words so far, the last of them unfinished.
pub(crate) async fn answer_kubectl() -> Result<()> {
    let mut words: Vec<_> =
        env::args_os().map(|word| word.to_string_lossy().into_owned()).collect();
    let unfinished = words.split_off((words.len() - 1).max(1)).concat();
    let mut root = Cli::command();
    root.build();
    let command =
        words.iter().fold(&root, |command, word| command.find_subcommand(word).unwrap_or(command));
    let previous = words.last().map_or("", String::as_str);
    let flag = command.get_arguments().find(|flag| {
        flag.get_action().takes_values()
            && !flag.is_require_equals_set()
            && spellings(flag).any(|name| name == previous)
    });

    let values = |argument: &Arg| {
        argument.get_possible_values().iter().map(|value| value.get_name().to_owned()).collect()
    };
    let candidates: Vec<String> = match (flag, command.get_positionals().next()) {
        (Some(flag), _) => values(flag),
        _ if unfinished.starts_with('-') => {
            command.get_arguments().filter_map(|flag| spellings(flag).next()).collect()
        }
        (_, Some(first)) if first.get_id() == "job" => {
            tokio::time::timeout(PATIENCE, job_names(&words)).await??
        }
        (_, Some(first)) => values(first),
        (_, None) => {
            command.get_subcommands().map(|command| command.get_name().to_owned()).collect()
        }
    };
    let mut page = Page::on(Stream::Out);
    for candidate in candidates.iter().filter(|candidate| candidate.starts_with(&unfinished)) {
        page.line(candidate);
    }
    let wants_file = flag
        .and_then(Arg::get_value_names)
        .is_some_and(|names| names.iter().any(|name| name == "FILE"));
    page.line(if wants_file { FILES } else { NO_FILES });
    Ok(page.print()?)
}

fn spellings(flag: &Arg) -> impl Iterator<Item = String> {
    let long = flag.get_long().map(|name| format!("--{name}"));
    long.into_iter().chain(flag.get_short().map(|letter| format!("-{letter}")))
}

async fn job_names(words: &[String]) -> Result<Vec<String>> {
    let matches = Cli::command().ignore_errors(true).try_get_matches_from(words)?;
    let cluster = Connection::from_arg_matches(&matches)?.open().await?;
    Ok(Found::all(&cluster).await?.into_iter().map(|found| found.job.meta.name.clone()).collect())
}
