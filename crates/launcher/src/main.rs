//! `nodeward`: parses flags, registers the controllers, and runs them.

mod admin;
mod cluster;
mod controllers;
mod flags;
mod lead;
mod logs;
mod uninstall;

use std::process::ExitCode;

use clap::Parser;
use nodeward_core::{Context, Metrics};
use tokio::signal::unix::{SignalKind, signal};

use flags::Flags;

// The work is waiting for the API server; more threads would only cost memory on a large host.
#[tokio::main(worker_threads = 2)]
async fn main() -> ExitCode {
    let flags = Flags::parse();
    logs::init(flags.log_format);
    match run(flags).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{error}");
            ExitCode::FAILURE
        }
    }
}

async fn run(flags: Flags) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut stop = std::pin::pin!(async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    });

    let metrics = Metrics::default();
    let registry = controllers::registry(&flags, &metrics).await?.select(&flags.controllers)?;
    let (client, settings) = tokio::select! {
        connected = cluster::connect(&flags, &metrics) => connected?,
        () = &mut stop => return Ok(()),
    };
    if flags.uninstall {
        let context = Context::new(client, settings, metrics);
        return tokio::select! {
            ended = uninstall::run(&registry, &context) => ended,
            () = stop => Err(anyhow::anyhow!("the uninstall was interrupted: run it again")),
        };
    }
    let mut leader = lead::Leader::new(client, settings, metrics.clone(), &registry, &flags);
    admin::serve(flags.admin_addr, registry.health(), leader.leadership(), metrics).await?;

    tokio::select! {
        () = leader.run(&registry) => {}
        () = stop => tracing::info!("stopping"),
    }
    leader.resign().await;
    Ok(())
}
