//! The symbolic links that a new agent moves, and an old one does not move back.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result};

use super::files;
use crate::Profile;
use crate::host::Host;

/// Each link, with what it holds if it exists.
pub(super) type Links = BTreeMap<PathBuf, Option<PathBuf>>;

pub(super) fn read(host: &dyn Host, profile: &Profile) -> Links {
    profile.links.iter().map(|path| (path.into(), host.read_link(path.as_ref()).ok())).collect()
}

pub(super) fn put_back(host: &dyn Host, links: &Links) -> Result<()> {
    for (path, before) in
        links.iter().filter(|(path, before)| host.read_link(path).ok() != **before)
    {
        host.log(&format!("putting back the link {}", path.display()));
        let Some(before) = before else {
            files::remove(host, path)?;
            continue;
        };
        let draft = files::beside(path, "draft");
        files::remove(host, &draft)?;
        host.symlink(before, &draft).with_context(|| format!("linking {}", path.display()))?;
        files::rename(host, &draft, path)?;
    }
    Ok(())
}
