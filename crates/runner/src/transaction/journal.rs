//! The host's record of its upgrades.
//!
//! A phase is recorded before its work begins, and all work can be repeated. So whoever holds the
//! lock carries on from the journal, whatever became of the last holder.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::ledger::Ledger;
use super::links::Links;
use super::plan::Plan;
use crate::host::Moment;
use crate::{Failure, Profile, Report, Step, VersionFrom};

/// Format 1 is read as well. It has no phase `needsAttention`, and lacks the fields that have a default.
pub(super) const FORMAT: u32 = 2;
/// Neither cause can be written down.
pub(super) const WHY_A_RESTART: &str = "as after a power cut or a disk error";
/// A forgotten transaction cannot run again either, since its check is forgotten with it.
const ENDINGS_KEPT: usize = 64;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Journal {
    pub format: u32,
    /// How many transactions have begun.
    pub begun: u64,
    pub checked: Vec<Plan>,
    pub open: Option<Transaction>,
    ended: Vec<Ending>,
    /// The host's copy of the runner, from before it is made until after it is removed.
    pub guard: Option<PathBuf>,
    /// The last transaction that gave the node's agent another version. Its backup is never pruned.
    #[serde(default)]
    last_change: Option<String>,
    /// Likewise for other daemons, by unit.
    #[serde(default)]
    last_changes: BTreeMap<String, String>,
    #[serde(default)]
    pub ledger: Ledger,
    /// Folders that were made for a file, and are yet to be removed if they are empty.
    #[serde(default)]
    pub folders: BTreeSet<PathBuf>,
    /// Files of ours that are yet to be removed.
    #[serde(default)]
    pub litter: BTreeSet<PathBuf>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Transaction {
    pub plan: Plan,
    /// Names its backup.
    pub number: u64,
    /// After a planned boot, when that had ended.
    pub began: Moment,
    pub phase: Phase,
    /// The units that stop with those that it restarts, and ran before.
    #[serde(default)]
    pub dependents: Vec<String>,
    #[serde(default)]
    pub rollback: Rollback,
    /// The profile's, as they were.
    #[serde(default)]
    pub links: Links,
    /// What the commit makes of the journal's.
    #[serde(default)]
    pub ledger: Option<Ledger>,
    /// Whether its planned boot has come.
    #[serde(default)]
    pub has_booted: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "name", rename_all = "camelCase")]
pub(super) enum Phase {
    /// Apply holds the lock and copies the payload.
    Staging,
    /// The guard has yet to take over.
    Staged,
    BackingUp,
    Installing,
    /// The next boot is the planned one.
    Rebooting,
    Probing,
    Healthy {
        pid: u32,
    },
    /// Decided for the new agent.
    Committed,
    /// Decided for the old agent. The files of a fallback are being put in place.
    Restoring {
        failure: Failure,
    },
    /// Decided for the old agent, which is started and watched.
    Reviving {
        /// How the transaction ends if the agent is well.
        report: Report,
    },
    /// Nothing is left to try. The agent's unit is started, and the guard stays for the next boot.
    NeedsAttention {
        /// How the transaction ends if the cause is mended.
        report: Report,
        attention: Failure,
    },
}

/// How far the way back has come.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Rollback {
    pub fallback: Fallback,
    /// Whether the fallback's files have been put in place, as far as that could be done.
    pub is_restored: bool,
    /// The files that could not be, each with what belongs there. That is mounted over it.
    pub pending: BTreeMap<PathBuf, PathBuf>,
    /// Why they could not.
    pub obstacle: String,
    /// Why the old agent was not well at the first try.
    pub illness: String,
    /// What became of the agent's data, for the report.
    pub data_note: String,
    /// Whether it has needed attention before.
    pub is_resumed: bool,
    /// When the boot was asked for that undoes a planned one.
    pub reboot: Option<Moment>,
}

/// What the old agent is tried on, in this order. Each adds to those before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Fallback {
    /// Its executables, its configuration, and the data that is always restored.
    #[default]
    Backup,
    /// The data that is restored only if needed.
    Data,
    /// The configuration from before the last successful change.
    EarlierConfig,
    /// The executables from then.
    EarlierAgent,
    /// Those two did not help, so the node is left as the upgrade found it.
    AsFound,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Ending {
    id: String,
    report: Report,
}

impl Transaction {
    pub(super) fn is_decided(&self) -> bool {
        self.step().is_none()
    }

    /// The step of an undecided transaction.
    pub(super) fn step(&self) -> Option<Step> {
        match self.phase {
            Phase::Staging | Phase::Staged => Some(Step::Stage),
            Phase::BackingUp => Some(Step::Backup),
            Phase::Installing => Some(Step::Install),
            Phase::Rebooting => Some(Step::Reboot),
            Phase::Probing => Some(Step::Health),
            Phase::Healthy { .. } => Some(Step::Confirm),
            Phase::Committed
            | Phase::Restoring { .. }
            | Phase::Reviving { .. }
            | Phase::NeedsAttention { .. } => None,
        }
    }

    /// Why an undecided transaction may no longer be committed.
    pub(super) fn lapse(&self, now: &Moment) -> Option<String> {
        let limit = self.plan.profile.commit_within;
        match now.since(&self.began) {
            _ if self.is_decided() => None,
            None if self.phase == Phase::Rebooting => None,
            Some(age) if age > limit.unsigned_abs() && self.phase == Phase::Rebooting => {
                Some(format!("the node did not reboot within {limit:#} (commitWithin)"))
            }
            None => Some(format!(
                "the node restarted before the upgrade was confirmed, {WHY_A_RESTART}"
            )),
            Some(age) if age > limit.unsigned_abs() => Some(format!(
                "the control plane did not confirm {} within {limit:#} (commitWithin)",
                if self.plan.agent.is_some() { "the new agent" } else { "the change" }
            )),
            Some(_) => None,
        }
    }

    /// Whether the new agent is healthy, and the time for a verdict is over.
    pub(super) fn is_unconfirmed(&self, now: &Moment) -> bool {
        let limit = self.plan.profile.commit_within.unsigned_abs();
        matches!(self.phase, Phase::Healthy { .. })
            && now.since(&self.began).is_some_and(|age| age > limit)
    }

    /// Whether a boot was all that it had to do, and is done. Nothing can undo that.
    pub(super) fn has_only_booted(&self) -> bool {
        self.has_booted && self.plan.files().next().is_none()
    }

    /// The report of a transaction that waits for a person.
    pub(super) fn attention(&self) -> Option<Report> {
        match &self.phase {
            Phase::NeedsAttention { attention, .. } => {
                Some(Report::NeedsAttention(attention.clone()))
            }
            _ => None,
        }
    }
}

impl Journal {
    pub(super) fn parse(text: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Header {
            format: u32,
        }
        let Header { format } = serde_json::from_str(text)?;
        ensure!(
            (1..=FORMAT).contains(&format),
            "its format is {format}; this runner knows {FORMAT}"
        );
        let mut journal: Self = serde_json::from_str(text)?;
        if format == 1 {
            let last = journal.ended.iter().rfind(|ending| ending.report == Report::Committed);
            journal.last_change = last.map(|ending| ending.id.clone());
        }
        Ok(journal)
    }

    /// How `id` has ended, or that it waits for a person.
    pub(super) fn outcome_of(&self, id: &str) -> Option<Report> {
        let ending = self.ended.iter().find(|ending| ending.id == id);
        ending.map(|ending| ending.report.clone()).or_else(|| self.open_as(id)?.attention())
    }

    pub(super) fn open_as(&self, id: &str) -> Option<&Transaction> {
        self.open.as_ref().filter(|open| open.plan.id == id)
    }

    /// The open transaction, unless it waits for a person.
    pub(super) fn at_work(&self) -> Option<&Transaction> {
        self.open.as_ref().filter(|open| open.attention().is_none())
    }

    /// The last transaction that gave this daemon another version.
    pub(super) fn last_change_of(&self, profile: &Profile) -> Option<&String> {
        match profile.version_source() {
            VersionFrom::Agent => self.last_change.as_ref(),
            _ => self.last_changes.get(&profile.unit),
        }
    }

    /// Those of all daemons.
    pub(super) fn last_changes(&self) -> Vec<&String> {
        self.last_change.iter().chain(self.last_changes.values()).collect()
    }

    pub(super) fn note_ending(&mut self, id: &str, report: Report) {
        if let Some(open) = self.open.take_if(|open| open.plan.id == id) {
            self.litter.extend(open.plan.litter());
            if open.rollback.is_restored {
                // A read-only disk may have kept them.
                self.litter.extend(open.plan.added().map(Path::to_owned));
            }
            if report == Report::Committed {
                match (&open.plan.agent, open.plan.profile.version_source()) {
                    (None, _) => {}
                    (_, VersionFrom::Agent) => self.last_change = Some(id.to_owned()),
                    _ => drop(
                        self.last_changes.insert(open.plan.profile.unit.clone(), id.to_owned()),
                    ),
                }
            }
            if report == Report::Committed || open.has_only_booted() {
                self.ledger = open.ledger.unwrap_or_else(|| self.ledger.clone());
            }
        }
        self.checked.retain(|plan| plan.id != id);
        self.ended.push(Ending { id: id.to_owned(), report });
        let surplus = self.ended.len().saturating_sub(ENDINGS_KEPT);
        self.ended.drain(..surplus);
    }
}
