//! The files that the user names. `-` is standard input.

mod objects;
mod schema;
mod work;

use std::io::Read;
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result};
use walkdir::WalkDir;

use crate::show::Stream;
pub(crate) use objects::{Object, field_path};
pub(crate) use work::WorkFiles;

/// A file's text, and what to call it in a message.
pub(crate) struct Text {
    pub(crate) origin: String,
    /// Each line ends in `\n`.
    pub(crate) text: String,
}

impl Text {
    pub(crate) fn read(path: &Path) -> Result<Self> {
        let mut bytes = Vec::new();
        let (origin, read) = if path == "-" {
            ("standard input".to_owned(), io::stdin().read_to_end(&mut bytes))
        } else {
            (
                path.display().to_string(),
                fs::File::open(path).and_then(|mut file| file.read_to_end(&mut bytes)),
            )
        };
        read.with_context(|| format!("cannot read {origin}"))?;
        Ok(Self::decode(origin, &bytes))
    }

    pub(crate) fn decode(origin: String, bytes: &[u8]) -> Self {
        // Heeds a byte-order mark, also that of the UTF-16 which PowerShell writes.
        let text = encoding_rs::UTF_8.decode(bytes).0;
        // Files that were joined keep a mark each.
        let text = text.replace("\r\n", "\n").replace('\r', "\n").replace("\n\u{feff}", "\n");
        Self { origin, text }
    }
}

/// The objects in a file, or as kubectl has it, in the YAML and JSON files of a folder.
pub(crate) fn objects_at(path: &Path, recursive: bool) -> Result<Vec<Object>> {
    let files = if path.is_dir() { manifests_in(path, recursive)? } else { vec![path.to_owned()] };
    let mut objects = Vec::new();
    for file in files {
        objects.extend(Text::read(&file)?.objects()?);
    }
    Ok(objects)
}

/// Tells the user of each folder inside whose manifests it leaves out.
fn manifests_in(folder: &Path, recursive: bool) -> Result<Vec<PathBuf>> {
    let is_manifest = |path: &Path| has_extension(path, &["yaml", "yml", "json"]) && !path.is_dir();
    let depth = if recursive { usize::MAX } else { 1 };
    let mut files = Vec::new();
    for entry in WalkDir::new(folder).min_depth(1).max_depth(depth).sort_by_file_name() {
        let entry = entry.with_context(|| format!("cannot read {}", folder.display()))?;
        let path = entry.path();
        if is_manifest(path) {
            files.push(path.to_owned());
        } else if path.is_dir()
            && (!recursive || entry.path_is_symlink())
            && WalkDir::new(path)
                .into_iter()
                .any(|it| it.ok().is_none_or(|it| is_manifest(it.path())))
        {
            let way = if entry.path_is_symlink() { "give it with -f" } else { "add -R" };
            Stream::Err
                .say(format!("The folder {} is not read. To read it, {way}.", path.display()))?;
        }
    }
    Ok(files)
}

pub(crate) fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension()
        .is_some_and(|given| extensions.iter().any(|known| given.eq_ignore_ascii_case(known)))
}
