//! The kinds of change. Each says what the host lacks, and one transaction does the rest for all.

mod config;
mod files;
mod reboot;
mod version;

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use self::config::Config;
pub(super) use self::config::set_again;
use self::files::Files;
use self::reboot::Reboot;
pub(super) use self::version::Version;
use super::ledger::{self, Ledger};
use crate::host::{Attributes, Host, Payload, Process};
use crate::{Profile, Settings};

/// The profile's daemon, as it runs now.
pub(super) struct Daemon<'a> {
    pub host: &'a dyn Host,
    /// With its paths where this node has them.
    pub profile: &'a Profile,
    pub process: &'a Process,
    /// The file that an upgrade replaces.
    pub executable: &'a Path,
}

pub(super) trait Change {
    /// Adds what the host lacks. It changes nothing there.
    fn add_to(&self, daemon: &Daemon, draft: &mut Draft) -> Result<()>;

    /// Tries the executable that the daemon will have, before the rehearsal.
    fn try_program(&self, _daemon: &Daemon, _program: &Path, _draft: &mut Draft) -> Result<()> {
        Ok(())
    }

    /// Reads what the daemon has printed in the rehearsal.
    fn read_rehearsal(&self, _daemon: &Daemon, _output: &str) -> Result<()> {
        Ok(())
    }
}

/// All that is to be done on the host.
#[derive(Default)]
pub(super) struct Draft {
    pub writes: Vec<Write>,
    /// The profile's unit may be among them.
    pub restarts: BTreeSet<String>,
    pub reboots: bool,
    /// The folders to remove if they are empty at the end.
    pub folders: BTreeSet<PathBuf>,
    /// As it is after the commit.
    pub ledger: Ledger,
    /// For each file that goes from being held by its keys to being held whole, its text without those keys.
    pub originals: BTreeMap<PathBuf, String>,
    pub notes: Vec<String>,
}

pub(super) struct Write {
    /// With no symbolic link in it.
    pub target: PathBuf,
    pub content: Content,
}

pub(super) enum Content {
    /// This file of the payload.
    Payload(String),
    /// With a mode and an owner, unless it keeps those of the target.
    Text(String, Option<Access>),
    /// This file of the host, with its attributes.
    Copy(PathBuf),
    Absent,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Access {
    mode: u32,
    owner: (u32, u32),
}

impl Access {
    /// `None` if there is no such file.
    fn of(host: &dyn Host, path: &Path) -> Option<Self> {
        host.entry(path).ok().map(|entry| Self { mode: entry.mode & 0o7777, owner: entry.owner })
    }
}

impl Write {
    pub(super) fn size(&self, host: &dyn Host, payload: &dyn Payload) -> u64 {
        match &self.content {
            Content::Payload(source) => payload.entry(source).map_or(0, |entry| entry.size),
            Content::Text(text, _) => text.len() as u64,
            Content::Copy(source) => host.entry(source).map_or(0, |entry| entry.size),
            Content::Absent => 0,
        }
    }

    /// Writes an edit at `path`, and says whether it has any content.
    pub(super) fn stage(&self, host: &dyn Host, path: &Path) -> Result<bool> {
        use super::files::{create, create_folder, exists, folder_of, open};
        let (content, attributes): (Box<dyn Read>, _) = match &self.content {
            Content::Text(text, None) => (Box::new(text.as_bytes()), Attributes::Of(&self.target)),
            Content::Text(text, Some(Access { mode, owner })) => {
                let model = Some(self.target.as_path()).filter(|it| exists(host, it));
                (Box::new(text.as_bytes()), Attributes::Owned(*mode, *owner, model))
            }
            Content::Copy(source) => (open(host, source)?, Attributes::Of(source)),
            Content::Payload(_) | Content::Absent => return Ok(false),
        };
        create_folder(host, folder_of(path), 0o755)?;
        create(host, path, content, attributes).map(|()| true)
    }
}

impl Draft {
    pub(super) fn make(
        daemon: &Daemon,
        ledger: &Ledger,
        changes: &[Box<dyn Change + '_>],
        settings: Option<&Settings>,
    ) -> Result<Self> {
        let mut draft = Self { ledger: ledger.clone(), ..Self::default() };
        changes.iter().try_for_each(|change| change.add_to(daemon, &mut draft))?;
        if let Some(release) = settings.filter(|it| !it.is_job) {
            if ledger.applied(&release.owner) == Some(&release.digest) {
                let edited = draft.edits().map(|write| write.target.display());
                let notes: Vec<_> =
                    edited.map(|path| format!("{path} had been changed on the node")).collect();
                draft.notes.extend(notes);
            }
            draft.ledger.note(release);
        }
        Ok(draft)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.writes.is_empty() && !self.reboots
    }

    /// The writes that come from no payload.
    pub(super) fn edits(&self) -> impl Iterator<Item = &Write> {
        self.writes.iter().filter(|write| !matches!(write.content, Content::Payload(_)))
    }

    /// Saves what was there before each file that it comes to hold whole.
    pub(super) fn keep_originals(&self, host: &dyn Host, before: &Ledger) -> Result<()> {
        let is_new = |path: &&PathBuf| !before.files.contains_key(*path);
        let replaced =
            self.ledger.files.iter().filter(|(_, held)| held.existed).map(|(path, _)| path);
        replaced
            .filter(is_new)
            .try_for_each(|path| ledger::keep_original(host, path, self.originals.get(path)))
    }

    fn write(&mut self, target: PathBuf, content: Content) -> Result<()> {
        let is_repeated = self.writes.iter().any(|write| write.target == target);
        ensure!(!is_repeated, "the change would write {} twice", target.display());
        self.writes.push(Write { target, content });
        Ok(())
    }
}

/// The reboot is last, since it goes by what the others have added.
pub(super) fn of_settings(
    settings: Option<&Settings>,
    with_version: bool,
) -> Vec<Box<dyn Change + '_>> {
    let Some(settings) = settings else { return Vec::new() };
    vec![
        Box::new(Config(settings)),
        Box::new(Files(settings)),
        Box::new(Reboot { settings, with_version }),
    ]
}
