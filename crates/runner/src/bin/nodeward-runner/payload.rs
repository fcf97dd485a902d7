//! The payload's files, held open because the host's mount namespace lacks them.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek};

use anyhow::{Context, Result};
use nodeward_runner::host::{Entry, Payload};

use crate::disk;

pub(crate) struct Image(BTreeMap<String, File>);

impl Image {
    /// Opens those of `paths` that exist.
    pub(crate) fn open(paths: Vec<String>) -> Result<Self> {
        let mut opened = BTreeMap::new();
        for path in paths {
            match File::open(&path) {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                file => {
                    let file = file.with_context(|| format!("opening {path} in the payload"))?;
                    opened.insert(path, file);
                }
            }
        }
        Ok(Self(opened))
    }
}

impl Payload for Image {
    fn entry(&self, path: &str) -> Option<Entry> {
        Some(disk::entry(&self.0.get(path)?.metadata().ok()?))
    }

    fn open(&self, path: &str) -> io::Result<Box<dyn Read + '_>> {
        from_start(self.0.get(path).ok_or(ErrorKind::NotFound)?)
    }
}

pub(crate) fn from_start(mut file: &File) -> io::Result<Box<dyn Read + '_>> {
    file.rewind()?;
    Ok(Box::new(file))
}
