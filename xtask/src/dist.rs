//! `cargo xtask dist`.

use std::{
    fmt::Write,
    fs::{self, File},
    path::Path,
    process::Command,
};

use anyhow::Result;
use flate2::{Compression, write::GzEncoder};
use nodeward_testkit::Tool;
use sha2::{Digest, Sha256};
use tar::{Builder, HeaderMode};

use crate::{
    image,
    release::{self, LAUNCHER, PLUGIN, RUNNER},
    workspace::{self, VERSION, root},
};

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    /// A Linux target to build for; may be repeated [default: this machine's]
    #[arg(long, value_name = "TRIPLE")]
    target: Vec<String>,
}

pub(crate) async fn run(options: &Options) -> Result<()> {
    let dist = workspace::target("dist")?;
    fs::remove_dir_all(&dist).ok();
    fs::create_dir_all(&dist)?;

    let mut helm = Command::new(Tool::Helm.path().await?);
    helm.arg("package").arg(root().join("charts/nodeward"));
    workspace::run(helm.arg("--destination").arg(&dist))?;

    let targets = release::or_host(&options.target)?;
    let layout = image::build(&targets).await?;
    let mut tar = archive(File::create(dist.join(format!("nodeward-{VERSION}-image.tar")))?);
    tar.append_dir_all("", layout)?;
    tar.finish()?;

    for target in &targets {
        pack_binaries(target, &dist).await?;
    }
    let sums = checksums(&dist)?;
    fs::write(dist.join("SHA256SUMS"), &sums)?;
    print!("In {}:\n{sums}", dist.display());
    Ok(())
}

async fn pack_binaries(target: &str, dist: &Path) -> Result<()> {
    let folder = format!("nodeward-{VERSION}-{target}");
    let file = File::create(dist.join(format!("{folder}.tar.gz")))?;
    let mut tar = archive(GzEncoder::new(file, Compression::default()));
    for binary in [LAUNCHER, RUNNER, PLUGIN] {
        tar.append_path_with_name(
            binary.compile(target).await?,
            format!("{folder}/{}", binary.name),
        )?;
    }
    tar.append_path_with_name(root().join("LICENSE"), format!("{folder}/LICENSE"))?;
    tar.into_inner()?.finish()?;
    Ok(())
}

/// An archive that records neither our user nor the time.
fn archive<W: std::io::Write>(out: W) -> Builder<W> {
    let mut tar = Builder::new(out);
    tar.mode(HeaderMode::Deterministic);
    tar
}

/// A line for each file of `dir`, as `sha256sum --check` reads them.
fn checksums(dir: &Path) -> Result<String> {
    let mut files: Vec<_> = fs::read_dir(dir)?.collect::<Result<_, _>>()?;
    files.sort_by_key(fs::DirEntry::file_name);
    let mut sums = String::new();
    for file in files {
        let sum = hex::encode(Sha256::digest(fs::read(file.path())?));
        writeln!(sums, "{sum}  {}", file.file_name().display())?;
    }
    Ok(sums)
}
