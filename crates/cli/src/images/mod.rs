//! The images of a pre-pull, from wherever the user has them.

mod list;
mod manifest;
mod workload;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use nodeward_rollout::tidy_list;

use crate::cluster::Connection;
use crate::files::{Text, has_extension, objects_at};
use crate::show::Stream;
use manifest::{Doubt, Found};
use workload::Workload;

#[derive(Debug, clap::Args)]
#[group(required = true, multiple = true)]
pub(crate) struct Sources {
    /// Images to pull
    #[arg(value_name = "IMAGE")]
    images: Vec<String>,

    /// File with one image a line; `#` starts a comment, and `-` is standard input
    #[arg(long, value_name = "FILE")]
    list: Vec<PathBuf>,

    /// File or folder of manifests whose images to pull; `-` is standard input
    #[arg(short, long, value_name = "FILE")]
    filename: Vec<PathBuf>,

    /// Also read the folders inside a folder that -f names
    #[arg(short = 'R', long, requires = "filename")]
    recursive: bool,

    /// Workload in the cluster whose images to pull, such as deploy/web
    #[arg(long, value_name = "KIND/NAME", value_delimiter = ',')]
    from: Vec<Workload>,
}

impl Sources {
    /// In `--dry-run server`, the second word is an argument, and would pass for an image.
    pub(crate) fn refuse_stray_dry_run_mode(&self) -> Result<()> {
        let is_mode = |word: &&String| ["client", "server", "none"].contains(&word.as_str());
        match self.images.iter().find(is_mode) {
            Some(word) => bail!("write --dry-run={word}, or if you mean an image, {word}:latest"),
            None => Ok(()),
        }
    }

    /// Each image once, in the order given. A source with none is an error: it may be the output
    /// of a command that failed.
    pub(crate) async fn collect(&self, connection: &Connection) -> Result<Vec<String>> {
        let mut images = Vec::new();
        for image in &self.images {
            // It would pass for an image on Docker Hub.
            if has_extension(Path::new(image), &["txt", "list", "yaml", "yml", "json"])
                && Path::new(image).is_file()
            {
                bail!("{image} is a file: give it with --list, or if it holds manifests, with -f");
            }
            images.push(checked(image)?);
        }
        for path in &self.list {
            let file = Text::read(path)?;
            let listed = list::images(&file.text).with_context(|| file.origin.clone())?;
            ensure!(!listed.is_empty(), "{} lists no image", file.origin);
            images.extend(listed);
        }
        let (mut doubts, mut empty) = (Vec::new(), None);
        let mut add = |found: Found| {
            doubts.extend(found.doubts);
            images.extend_from_slice(&found.images);
            found.images.len()
        };
        for path in &self.filename {
            let mut count = 0;
            for object in objects_at(path, self.recursive)? {
                count += add(manifest::search(&object)?);
            }
            empty = empty.or((count == 0).then_some(path));
        }
        if !self.from.is_empty() {
            let cluster = connection.open().await?;
            for workload in &self.from {
                add(workload.images(&cluster).await?);
            }
        }
        tell(&doubts, &images)?;
        if let Some(path) = empty {
            bail!("-f {} has no container with an image", path.display());
        }
        Ok(tidy_list(&images))
    }
}

/// Passes over the doubts about images that are pulled anyway.
fn tell(doubts: &[Doubt], images: &[String]) -> Result<()> {
    let open = doubts.iter().filter(|it| it.image.as_ref().is_none_or(|it| !images.contains(it)));
    let messages = tidy_list(&open.map(|it| &it.message).collect::<Vec<_>>());
    for message in &messages {
        Stream::Err.say(message)?;
    }
    if messages.iter().any(|it| it.starts_with(manifest::LEFT_OUT)) {
        Stream::Err.say("To pull an image that is left out, add it as an argument.")?;
    }
    Ok(())
}

fn checked(image: &str) -> Result<String> {
    let image = image.trim();
    nodeward_prepull::check_image(image).map_err(anyhow::Error::msg)?;
    Ok(image.to_owned())
}
