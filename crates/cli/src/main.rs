//! `kubectl nodeward`: makes, plans, follows and steers nodeward's jobs.

mod cluster;
mod commands;
mod explain;
mod files;
mod images;
mod job;
mod live;
mod show;
mod ui;

use std::io::{self, ErrorKind};
use std::process::ExitCode;

use clap::Parser;

use cluster::Connection;
use commands::Command;
use show::{Page, Stream, Tone};

/// Pre-pull images and upgrade agents on a fleet of nodes, with nodeward's controllers.
#[derive(Debug, Parser)]
#[command(name = "kubectl-nodeward", bin_name = "kubectl nodeward", version)]
struct Cli {
    #[command(flatten)]
    connection: Connection,

    #[command(subcommand)]
    command: Command,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let outcome = if commands::completion::is_asked_by_kubectl() {
        commands::completion::answer_kubectl().await
    } else {
        let Cli { connection, command } = Cli::parse();
        Box::pin(command.run(&connection)).await
    };
    let Err(error) = outcome else {
        return ExitCode::SUCCESS;
    };
    // A reader that has seen enough, as `head` has, wants no complaint.
    if error.downcast_ref::<io::Error>().is_none_or(|error| error.kind() != ErrorKind::BrokenPipe) {
        let mut page = Page::on(Stream::Err);
        page.table([row![Tone::Bad.on("error:"), format!("{error:#}")]]);
        page.print().ok();
    }
    if error.is::<job::LeftBehind>() {
        job::LeftBehind::EXIT_STATUS.into()
    } else {
        ExitCode::FAILURE
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_arguments_are_consistent() {
        <super::Cli as clap::CommandFactory>::command().debug_assert();
    }
}
