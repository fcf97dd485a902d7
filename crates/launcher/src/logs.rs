use std::io::{IsTerminal, stderr};

use tracing_subscriber::filter::{EnvFilter, LevelFilter, filter_fn};
use tracing_subscriber::prelude::*;

use crate::flags::LogFormat;

pub(crate) fn init(format: LogFormat) {
    let level =
        EnvFilter::builder().with_default_directive(LevelFilter::INFO.into()).from_env_lossy();
    // kube's own logs can quote whole responses, tokens included. Its errors reach us as values.
    let no_bodies = filter_fn(|event| !event.target().starts_with("kube_"));
    let output = tracing_subscriber::fmt::layer().with_writer(stderr).with_target(false);
    let output = match format {
        LogFormat::Text if stderr().is_terminal() => output.boxed(),
        LogFormat::Text => output.with_ansi(false).boxed(),
        LogFormat::Json => output.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry().with(level).with(no_bodies).with(output).init();
}
