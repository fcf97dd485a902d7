//! The journal on its disk, under the lock that admits one writer.
//!
//! A step forward counts only once the disk has it. A step back goes ahead whatever the disk says,
//! since an undecided upgrade is rolled back after a boot in any case.

use std::any::Any;
use std::io::{self, Read};
use std::ops::{Deref, DerefMut};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::commands::log_failure;
use super::journal::{FORMAT, Journal, Phase};
use super::{STATE_FOLDER, files};
use crate::Report;
use crate::host::{Attributes, Host};

/// In memory, for when the disk takes no write.
const VOLATILE_FOLDER: &str = "/run/nodeward";
const BALLAST_BYTES: u64 = 1 << 20;

/// Where the latest journal is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Place {
    Disk,
    Volatile,
    /// Only this process has it.
    Nowhere,
}

pub(super) struct Locked<'a> {
    host: &'a dyn Host,
    journal: Journal,
    pub place: Place,
    _lock: Box<dyn Any>,
}

fn file_in(folder: &str) -> PathBuf {
    Path::new(folder).join("journal.json")
}

fn read(host: &dyn Host, folder: &str) -> Result<Option<Journal>> {
    let path = file_in(folder);
    let journal = files::read(host, &path)?.map(|text| Journal::parse(&text));
    journal.transpose().with_context(|| format!("reading {}", path.display()))
}

/// Space set aside, so that a rollback has room on a full disk.
fn ballast() -> PathBuf {
    Path::new(STATE_FOLDER).join("ballast")
}

impl<'a> Locked<'a> {
    pub(super) fn acquire(host: &'a dyn Host) -> Result<Self> {
        let folder = Path::new(STATE_FOLDER);
        files::create_folder(host, folder, 0o700)?;
        // Locking the folder itself takes no space on a full disk.
        let lock = host.lock(folder).with_context(|| format!("locking {STATE_FOLDER}"))?;
        let (mut journal, place) = match read(host, VOLATILE_FOLDER)? {
            Some(journal) => (journal, Place::Volatile),
            None => (read(host, STATE_FOLDER)?.unwrap_or_default(), Place::Disk),
        };
        // Apply holds the lock for all of its staging, so it has died. It may begin again.
        if let Some(open) = journal.open.take_if(|open| open.phase == Phase::Staging) {
            journal.litter.extend(open.plan.litter());
        }
        Ok(Self { host, journal, place, _lock: lock })
    }

    fn write(&mut self, folder: &str) -> Result<()> {
        self.format = FORMAT;
        let text = serde_json::to_vec_pretty(&self.journal)?;
        files::replace(self.host, &file_in(folder), &text[..], Attributes::Mode(0o600))
    }

    /// Writes the journal to the disk.
    pub(super) fn save(&mut self) -> Result<()> {
        self.write(STATE_FOLDER)?;
        if self.place != Place::Disk {
            files::remove(self.host, Path::new(VOLATILE_FOLDER))?;
        }
        self.place = Place::Disk;
        Ok(())
    }

    /// Writes the journal wherever it can.
    pub(super) fn record(&mut self) {
        let Err(error) = self.save() else {
            return;
        };
        if self.place == Place::Disk {
            self.host.log(&format!("{error:#}"));
        }
        let written = files::create_folder(self.host, Path::new(VOLATILE_FOLDER), 0o700)
            .and_then(|()| self.write(VOLATILE_FOLDER));
        self.place = if written.is_ok() { Place::Volatile } else { Place::Nowhere };
    }

    /// A Pod must not report what no later Pod, and no guard, would know.
    pub(super) fn ensure_recorded(&self) -> Result<()> {
        ensure!(self.place != Place::Nowhere, "neither {STATE_FOLDER} nor /run takes a write");
        Ok(())
    }

    /// A step forward. After an error the phase is as it was.
    pub(super) fn enter(&mut self, phase: Phase) -> Result<()> {
        let before = self.journal.clone();
        let line = self.set_phase(phase);
        self.save().inspect_err(|_| self.journal = before)?;
        self.host.log(&line);
        Ok(())
    }

    /// A step back.
    pub(super) fn retreat(&mut self, phase: Phase) {
        let line = self.set_phase(phase);
        self.free_ballast();
        self.record();
        self.host.log(&line);
    }

    fn set_phase(&mut self, phase: Phase) -> String {
        let open = self.open.as_mut().expect("only an open transaction has a next phase");
        open.phase = phase;
        format!("{}: {}", open.plan.id, serde_json::json!(open.phase))
    }

    /// Records how `id` ended, for good.
    pub(super) fn end(&mut self, id: &str, report: Report) {
        let line = format!("{id}: ended, {}", report.encode());
        self.note_ending(id, report);
        if self.open.is_none() {
            self.free_ballast();
        }
        self.record();
        self.host.log(&line);
    }

    pub(super) fn set_ballast_aside(&self) -> Result<()> {
        let content = io::repeat(1).take(BALLAST_BYTES);
        files::create(self.host, &ballast(), content, Attributes::Mode(0o600))
    }

    pub(super) fn free_ballast(&self) {
        log_failure(self.host, files::remove(self.host, &ballast()));
    }
}

impl Deref for Locked<'_> {
    type Target = Journal;

    fn deref(&self) -> &Journal {
        &self.journal
    }
}

impl DerefMut for Locked<'_> {
    fn deref_mut(&mut self) -> &mut Journal {
        &mut self.journal
    }
}
