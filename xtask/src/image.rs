//! `cargo xtask image`.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Result, bail, ensure};
use nodeward_testkit::{Image, Tool};

use crate::{
    release::{self, LAUNCHER, RUNNER},
    workspace::{self, VERSION},
};

const MEGABYTE: usize = 1_000_000;
const IMAGE_LIMIT: usize = 25 * MEGABYTE;
const RUNNER_LIMIT: usize = 5 * MEGABYTE;

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    /// A Linux target to build for; several make one multi-platform image [default: this machine's]
    #[arg(long, value_name = "TRIPLE")]
    target: Vec<String>,

    /// Leave the launcher out, for --runner-image on thin links
    #[arg(long)]
    only_runner: bool,

    /// Push the image, with the credentials of `docker login` or `crane auth login`
    #[arg(long, value_name = "REF")]
    push: Option<String>,
}

pub(crate) async fn run(options: &Options) -> Result<()> {
    // Before the build, which takes minutes.
    let push = match &options.push {
        Some(reference) => Some((Tool::Crane.path().await?, reference)),
        None => None,
    };
    let targets = release::or_host(&options.target)?;
    let layout =
        if options.only_runner { build_runner(&targets).await? } else { build(&targets).await? };
    if let Some((crane, reference)) = push {
        workspace::run(Command::new(crane).arg("push").arg(layout).arg(reference))?;
    }
    Ok(())
}

/// Builds the image for `targets`, and returns its OCI layout.
pub(crate) async fn build(targets: &[String]) -> Result<PathBuf> {
    let mut images = Vec::new();
    for (target, architecture) in targets.iter().zip(architectures(targets)?) {
        let launcher = fs::read(LAUNCHER.compile(target).await?)?;
        let runner = fs::read(RUNNER.compile(target).await?)?;
        check_sizes(launcher.len(), runner.len())?;
        println!("{target}: {} bytes unpacked", launcher.len() + runner.len());
        images.push(image(launcher, runner).architecture(architecture).compressed());
    }
    write("image", &images)
}

/// Likewise for an image that holds only the runner.
async fn build_runner(targets: &[String]) -> Result<PathBuf> {
    let mut images = Vec::new();
    for (target, architecture) in targets.iter().zip(architectures(targets)?) {
        let runner = fs::read(RUNNER.compile(target).await?)?;
        check_sizes(0, runner.len())?;
        println!("{target}: {} bytes unpacked", runner.len());
        images.push(runner_image(runner).architecture(architecture).compressed());
    }
    write("runner-image", &images)
}

fn write(folder: &str, images: &[Image]) -> Result<PathBuf> {
    let layout = workspace::target(folder)?;
    fs::remove_dir_all(&layout).ok();
    let digest = Image::write_layout(images, &layout)?;
    println!("{digest} is in the OCI layout {}", layout.display());
    Ok(layout)
}

/// Writes an image that is quick to build into `layout`. Its runner is the one that ships. Its
/// launcher is that of the tests, with the shared libraries that it needs.
pub(crate) async fn build_for_tests(layout: &Path) -> Result<()> {
    let launcher = workspace::build(LAUNCHER.name)?;
    let runner = RUNNER.compile(&release::host()?).await?;
    write_with_libraries(&launcher, &runner, layout)
}

/// Writes the image of a launcher that is not static into `layout`.
pub(crate) fn write_with_libraries(launcher: &Path, runner: &Path, layout: &Path) -> Result<()> {
    let mut image = image(fs::read(launcher)?, fs::read(runner)?);
    let libraries = workspace::read(Command::new("ldd").arg(launcher))?;
    for path in libraries.split_whitespace().filter(|word| word.starts_with('/')) {
        image = image.file(path, fs::read(path)?, 0o755);
    }
    Image::write_layout(&[image], layout).map(drop)
}

fn image(launcher: Vec<u8>, runner: Vec<u8>) -> Image {
    runner_image(runner).file("/nodeward", launcher, 0o755).entrypoint(&["/nodeward"])
}

fn runner_image(runner: Vec<u8>) -> Image {
    Image::new()
        .file("/nodeward-runner", runner, 0o755)
        .user("65532:65532")
        .label("org.opencontainers.image.title", "nodeward")
        .label("org.opencontainers.image.version", VERSION)
        .label("org.opencontainers.image.licenses", env!("CARGO_PKG_LICENSE"))
}

/// The architecture of each target. An index has room for one image of each.
fn architectures(targets: &[String]) -> Result<Vec<&'static str>> {
    let mut architectures = Vec::new();
    for target in targets {
        let architecture = architecture(target)?;
        ensure!(!architectures.contains(&architecture), "two targets are for {architecture}");
        architectures.push(architecture);
    }
    Ok(architectures)
}

/// The OCI name of a Rust target's architecture.
fn architecture(target: &str) -> Result<&'static str> {
    ensure!(
        target.contains("-linux-"),
        "{target} is not a Linux target: pass one, such as --target x86_64-unknown-linux-musl"
    );
    Ok(match target.split('-').next() {
        Some("x86_64") => "amd64",
        Some("aarch64") => "arm64",
        Some("armv7") => "arm/v7",
        Some("riscv64gc") => "riscv64",
        _ => bail!("{target} is not for x86_64, aarch64, armv7 or riscv64gc"),
    })
}

fn check_sizes(launcher: usize, runner: usize) -> Result<()> {
    ensure!(runner <= RUNNER_LIMIT, "the runner has {runner} bytes, and may have {RUNNER_LIMIT}");
    let image = launcher + runner;
    ensure!(
        image <= IMAGE_LIMIT,
        "the image has {image} bytes unpacked, and may have {IMAGE_LIMIT}"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_image_or_a_runner_past_its_limit_is_refused() {
        assert!(check_sizes(20 * MEGABYTE, 5 * MEGABYTE).is_ok());
        assert!(check_sizes(20 * MEGABYTE + 1, 5 * MEGABYTE).is_err());
        assert!(check_sizes(MEGABYTE, 5 * MEGABYTE + 1).is_err());
    }

    #[test]
    fn targets_are_for_linux_and_of_different_architectures() {
        let of = |targets: [&str; 2]| architectures(&targets.map(Into::into));
        let x86 = "x86_64-unknown-linux-musl";
        assert_eq!(of([x86, "armv7-unknown-linux-musleabihf"]).unwrap(), ["amd64", "arm/v7"]);
        assert!(of([x86, "aarch64-apple-darwin"]).is_err());
        assert!(of([x86, "x86_64-unknown-linux-gnu"]).is_err());
    }
}
