//! `cargo xtask e2e`.

use std::{
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
    process::{self, Command},
    slice, thread,
};

use anyhow::{Context, Result, ensure};

use crate::{
    image,
    release::{self, ARM64, LAUNCHER, RUNNER, STATIC},
    workspace::{self, Tier, cargo, root},
};

const RELEASE_0_1: &str = "eb3a8f8";
const ALL: &str = "e2e_*";
/// It takes longer than all other suites together and mostly waits, so they run beside it.
const UPGRADE: &str = "e2e_upgrade";

/// Environment variables for the tests.
type Env = Vec<(&'static str, OsString)>;

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    /// The test targets to run, such as `e2e_prepull`
    #[arg(long, default_value = ALL, value_name = "GLOB")]
    test: String,

    /// Test the very image that ships, which takes minutes to build
    #[arg(long)]
    release: bool,

    /// Run every case instead of one of each kind, with those for arm64 and release 0.1
    #[arg(long)]
    full: bool,

    /// Also test a real KubeEdge: a folder with `cloudcore`, two files named as in
    /// `edgecore-v1.23.1`, and `crds`
    #[arg(long, value_name = "DIR")]
    kubeedge: Option<PathBuf>,

    /// Chooses the faults and the moments of the power cuts
    #[arg(long, default_value_t = 1)]
    seed: u64,

    /// Run only the tests whose names contain this
    filter: Option<String>,
}

pub(crate) async fn run(options: &Options) -> Result<()> {
    ensure!(
        cfg!(target_os = "linux") && rustix::process::geteuid().is_root(),
        "real nodes need Linux and root"
    );
    let mut flags = vec!["--", "--nocapture"];
    let mut env = Env::from([("NODEWARD_E2E_SEED", options.seed.to_string().into())]);
    match &options.kubeedge {
        Some(dir) => {
            let found = dir.canonicalize().with_context(|| format!("opening {}", dir.display()))?;
            env.push(("NODEWARD_E2E_KUBEEDGE", found.into()));
        }
        None => flags.push("--skip=kubeedge::"),
    }
    if options.full {
        flags.push("--include-ignored");
        env.push(("NODEWARD_E2E_FULL", "1".into()));
        // Each of these builds takes minutes, and serves one module.
        let chosen = list_tests(options)?;
        let has_module = |prefix| chosen.lines().any(|test| test.starts_with(prefix));
        if has_module("arm64::") {
            env.push(("NODEWARD_E2E_ARM64", build_for_arm64().await?.into()));
        }
        if has_module("release_0_1::") {
            env.extend(build_release_0_1()?);
        }
    }

    let scratch = tempfile::tempdir()?;
    let layout = if options.release {
        image::build(&[release::host()?]).await?
    } else {
        image::build_for_tests(scratch.path()).await?;
        scratch.path().to_owned()
    };
    workspace::run(&mut cargo("build --workspace --locked"))?;
    let logs = workspace::target(&format!("e2e-logs/{}", process::id()))?;
    env.extend([("NODEWARD_E2E_IMAGE", layout.into()), ("NODEWARD_E2E_LOGS", logs.clone().into())]);
    let test = |suites: &[String], at_once| {
        let mut command = workspace::cargo_test(at_once);
        command.args(suites.iter().map(|name| format!("--test={name}")));
        command.args(&options.filter).args(&flags).envs(env.clone());
        workspace::run(&mut command)
    };
    let result = if options.test == ALL {
        let mut others = workspace::suites(Tier::EndToEnd)?;
        others.retain(|suite| suite != UPGRADE);
        thread::scope(|scope| {
            let others = scope.spawn(|| test(&others, 2));
            test(&[UPGRADE.to_owned()], 3).and(others.join().expect("it does not panic"))
        })
    } else {
        test(slice::from_ref(&options.test), 3)
    };
    result.with_context(|| format!("the logs are in {}", logs.display()))?;
    fs::remove_dir_all(logs).ok();
    Ok(())
}

/// The tests that the options choose, one on each line.
fn list_tests(options: &Options) -> Result<String> {
    let mut command = cargo("test --workspace --locked --test");
    workspace::read(command.arg(&options.test).args(&options.filter).args(["--", "--list"]))
}

/// Gives the folder of the launcher and the runner.
async fn build_for_arm64() -> Result<PathBuf> {
    LAUNCHER.compile(ARM64).await?;
    folder_of(&RUNNER.compile(ARM64).await?)
}

/// Builds its launcher and its runner from git's history, and says where they, their image and its
/// chart are.
fn build_release_0_1() -> Result<Env> {
    let dir = workspace::target("release-0.1")?;
    fs::create_dir_all(&dir)?;
    let archive = dir.join("source.tar");
    let mut git = Command::new("git");
    workspace::run(
        git.args(["archive", RELEASE_0_1, "--output"]).arg(&archive).current_dir(root()),
    )?;
    tar::Archive::new(fs::File::open(archive)?).unpack(&dir)?;
    let build = |words: &str, flags: &[&str]| {
        let mut command = cargo(&format!("rustc --locked --target-dir=target {words}"));
        workspace::executable(command.current_dir(&dir), flags)
    };
    let launcher = build("--package=nodeward --bin=nodeward", &[])?;
    let runner = build("--package=nodeward-runner --bin=nodeward-runner", &[STATIC])?;
    let layout = dir.join("image");
    fs::remove_dir_all(&layout).ok();
    image::write_with_libraries(&launcher, &runner, &layout)?;
    Ok(vec![
        ("NODEWARD_E2E_RELEASE_0_1", folder_of(&runner)?.into()),
        ("NODEWARD_E2E_IMAGE_0_1", layout.into()),
        ("NODEWARD_E2E_CHART_0_1", dir.join("charts/nodeward").into()),
    ])
}

fn folder_of(binary: &Path) -> Result<PathBuf> {
    binary.parent().map(Into::into).context("the binary is in no folder")
}
