//! Development commands: `cargo xtask --help`.

mod bench;
mod demo;
mod dist;
mod e2e;
mod generate;
mod image;
mod release;
mod test;
mod workspace;

use std::process::ExitCode;

use clap::Parser;

/// Development commands of nodeward.
#[derive(Debug, Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Show all four controllers at work on simulated nodes
    Demo(demo::Options),
    /// Run rustfmt, clippy, rustdoc and all tests that need no root
    Test,
    /// Run only the simulation, at the lowest priority
    Simulate,
    /// Rewrite the generated parts of the chart and the manual
    Generate,
    /// Build the OCI image
    Image(image::Options),
    /// Install the chart on real nodes and test it there (Linux, root)
    E2e(e2e::Options),
    /// Measure the controllers against the API server's own limit (Linux)
    Bench(bench::Options),
    /// Pack the binaries, the image and the chart into target/dist
    Dist(dist::Options),
}

#[tokio::main]
async fn main() -> ExitCode {
    let result = match Task::parse() {
        Task::Demo(options) => demo::run(&options).await,
        Task::Test => test::run(),
        Task::Simulate => test::simulate(),
        Task::Generate => generate::run(),
        Task::Image(options) => image::run(&options).await,
        Task::E2e(options) => e2e::run(&options).await,
        Task::Bench(options) => bench::run(&options).await,
        Task::Dist(options) => dist::run(&options).await,
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
