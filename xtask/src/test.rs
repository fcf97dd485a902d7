//! `cargo xtask test` and `cargo xtask simulate`.
//!
//! Every step names the whole workspace, so dependencies always have the same features: they are
//! checked once, for clippy and rustdoc, and compiled once, for xtask and the tests.

use std::thread;

use anyhow::Result;

use crate::workspace::{self, Tier, cargo, cargo_test, run as step};

/// The launcher's Cargo features.
const CONTROLLERS: [&str; 4] = ["prepull", "upgrade", "fuse-label", "domain-status"];
const SIMULATION: &str = "plan::tests::chain::";
/// These suites mostly wait for soaks, canaries and leases, so they run beside the others.
const WAITING: [&str; 6] = ["changes", "desired", "fuse_label", "launcher", "offline", "upgrade"];
/// A single test that takes minutes. In a row with others it would leave a core idle.
const LONGEST: &str = "bench";

pub(crate) fn run() -> Result<()> {
    step(&mut cargo("fmt --all --check"))?;
    clippy("--all-targets")?;
    // `--all-targets` leaves these out, and overrides a `--test` beside it.
    clippy("--test=e2e_*")?;
    for controller in CONTROLLERS {
        let features = format!("nodeward/{controller},nodeward-runner/program");
        clippy(&format!("--bin=nodeward --no-default-features --features={features}"))?;
    }
    step(cargo("doc --workspace --locked --no-deps --lib").env("RUSTDOCFLAGS", "--deny=warnings"))?;
    // `cargo test` builds only the binaries of packages that have integration tests.
    step(&mut cargo("build --workspace --locked"))?;
    step(cargo_test(4).arg("--no-run"))?;
    let mut others = workspace::suites(Tier::Plain)?;
    others.retain(|suite| !WAITING.contains(&suite.as_str()) && suite != LONGEST);
    thread::scope(|scope| {
        let beside = [
            scope.spawn(simulate),
            scope.spawn(|| run_suites(&WAITING)),
            scope.spawn(|| run_suites(&[LONGEST])),
        ];
        let results = [
            step(cargo_test(4).args(["--lib", "--bins", "--", "--skip", SIMULATION])),
            run_suites(&others),
            step(cargo_test(4).arg("--doc")),
        ];
        let beside = beside.map(|thread| thread.join().expect("it does not panic"));
        results.into_iter().chain(beside).collect()
    })
}

fn run_suites(names: &[impl AsRef<str>]) -> Result<()> {
    step(cargo_test(4).args(names.iter().map(|name| format!("--test={}", name.as_ref()))))
}

/// It is all CPU, and takes what the other tests leave.
pub(crate) fn simulate() -> Result<()> {
    // On Linux this lowers only our thread, and what that starts.
    #[cfg(target_os = "linux")]
    rustix::process::nice(19)?;
    step(&mut cargo(&format!("test --workspace --locked --quiet --lib {SIMULATION}")))
}

fn clippy(targets: &str) -> Result<()> {
    step(&mut cargo(&format!("clippy --workspace --locked {targets} -- --deny=warnings")))
}
