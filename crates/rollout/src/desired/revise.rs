//! When a revision begins, and what it takes over from the last.

use jiff::{SignedDuration, Timestamp};
use nodeward_api::desired::{NamedVersion, RebootValue, Revision, RevisionCause};
use serde_json::{Value, json};

use super::{Desired, Report, SETTINGS};
use crate::accepted::digest;

/// A return to a version older than so many is a downgrade again.
const MOST_EARLIER: usize = 50;
/// A record keeps at least so many nodes that have left before it gives way to a new one.
const FEWEST_TO_COMPACT: usize = 1000;

/// What is known beside the object itself.
#[derive(Clone, Copy, Default)]
pub(crate) struct Circumstances<'a> {
    /// The engine's, on the current revision.
    pub(crate) report: Option<&'a Report>,
    /// The highest number among the owner's records, which outlast a status that was lost.
    pub(crate) highest: u32,
    /// Whether the last revision's record was closed, and so takes no more nodes.
    pub(crate) is_closed: bool,
    pub(crate) is_withdrawn: bool,
    pub(crate) refresh_interval: Option<SignedDuration>,
    pub(crate) now: Timestamp,
}

impl Desired {
    /// The revision that the object should have.
    pub(crate) fn revise(&self, known: &Circumstances) -> Revision {
        let Some(current) = self.current().filter(|_| !known.is_closed) else {
            let is_same = self.revision.as_ref().is_some_and(|last| last.digest == self.digest);
            return self
                .next(if is_same { RevisionCause::Retry } else { RevisionCause::Edit }, known);
        };
        let Some(report) = known.report else { return current.clone() };
        let census = &report.census;
        if report.record.is_some() && report.record != current.record {
            Revision { record: report.record.clone(), previous: None, ..current.clone() }
        } else if self.refresh_at(known).is_some_and(|time| time <= known.now) {
            self.next(RevisionCause::Refresh, known)
        } else if report.is_at_rest && census.left > census.counts.total.max(FEWEST_TO_COMPACT) {
            self.next(RevisionCause::Compaction, known)
        } else {
            current.clone()
        }
    }

    pub(crate) fn refresh_at(&self, known: &Circumstances) -> Option<Timestamp> {
        known.report.filter(|it| it.takes_refresh)?;
        self.current()?.began.checked_add(known.refresh_interval?).ok()
    }

    /// The revision that the spec would have if it were applied now.
    pub fn next_revision(&self, now: Timestamp) -> Revision {
        self.revise(&Circumstances { now, ..Circumstances::default() })
    }

    fn next(&self, cause: RevisionCause, known: &Circumstances) -> Revision {
        let last = self.revision.clone().unwrap_or_default();
        let text = |name| self.fields.get(name).and_then(Value::as_str).map(str::to_owned);
        let named = text("version").map(|version| NamedVersion {
            version,
            image: text("image").unwrap_or_default(),
            withdrawn: false,
        });
        let mut earlier = last.earlier;
        let is_left =
            |old: &NamedVersion| named.as_ref().is_none_or(|it| it.version != old.version);
        if let Some(old) = last.named.filter(is_left) {
            earlier.retain(|it| it.version != old.version);
            earlier.push(NamedVersion { withdrawn: known.is_withdrawn, ..old });
            earlier.drain(..earlier.len().saturating_sub(MOST_EARLIER));
        }
        let mut reboots = last.reboots;
        if let Some(digest) = text("reboot").map(|it| digest(&json!(it.trim())))
            && reboots.iter().all(|it| it.digest != digest)
        {
            reboots.push(RebootValue { digest, since: known.now });
            reboots.drain(..reboots.len().saturating_sub(MOST_EARLIER));
        }
        Revision {
            had_settings: last.had_settings
                || SETTINGS.iter().any(|it| self.fields.contains_key(*it)),
            reboots,
            number: last.number.max(known.highest).saturating_add(1),
            digest: self.digest.clone(),
            cause,
            began: known.now,
            retry: self.retry.clone().unwrap_or(last.retry),
            record: None,
            previous: last.record.or(last.previous),
            named,
            earlier,
        }
    }
}
