//! A job's `reason`: parts with `; ` between, in a fixed order.
//!
//! Upstream's CRDs keep no field of ours, so why a job halted, what the fence kept out and the
//! grouped causes are read back from here after a restart.

use std::collections::HashMap;
use std::fmt;

use jiff::Timestamp;
use nodeward_core::task::{JobState, JobStatus, Tally};
use nodeward_core::{Fence, text};

use super::{ALLOW_LOW_DISK_ANNOTATION, IMAGES_SIZE_ANNOTATION};
use crate::{Findings, Tolerance};

pub(super) const NOT_STARTED: &str = "not started: the job halted";
const SEPARATOR: &str = "; ";
const FENCED: &str = "left out by --eligible-nodes";
const EDITS: &str = "edits ignored: ";
const TOLERANCE: &str = "more than failureTolerate";
const OTHER_CAUSES: &str = "other causes";
const LONGEST_CAUSE: usize = 2048;
const MOST_CAUSES: usize = 10;

/// Why nodes that could start do not.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Wait {
    Held(String),
    Window(Timestamp),
    Soak(Timestamp),
    /// These nodes went down after their change.
    Recovery(String),
    /// This node is being changed or, with a time, has yet to stay Ready.
    Canary {
        node: String,
        until: Option<Timestamp>,
    },
    /// So many nodes have too little room to go before the size of the work is known.
    Size(usize),
    /// A tight node may yet come under disk pressure.
    Disks(Timestamp),
    /// Another job writes to the disks of these nodes.
    Taken(String),
    /// These groups are full.
    Budget(String),
    Capacity,
    Offline {
        nodes: usize,
        until: Timestamp,
    },
    Parked {
        nodes: usize,
        reason: String,
    },
}

impl Wait {
    pub(super) fn is_on_purpose(&self) -> bool {
        match self {
            Self::Held(cause) => cause.starts_with("paused"),
            Self::Window(_)
            | Self::Soak(_)
            | Self::Offline { .. }
            | Self::Parked { .. }
            | Self::Disks(_) => true,
            Self::Canary { until, .. } => until.is_some(),
            Self::Recovery(_)
            | Self::Size(_)
            | Self::Taken(_)
            | Self::Budget(_)
            | Self::Capacity => false,
        }
    }
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Held(cause) => write!(f, "{cause}"),
            Self::Window(opens) => write!(f, "waiting for the window that opens at {opens:.0}"),
            Self::Soak(until) => write!(f, "waiting for the soak to end at {until:.0}"),
            Self::Recovery(nodes) => write!(
                f,
                "waiting for {nodes} to be Ready again: no other node is changed while an upgraded \
                 one is down, and it fails after notReadyGrace"
            ),
            Self::Canary { node, until } => {
                write!(
                    f,
                    "one node at a time until one has stayed Ready for a minute, unless a policy \
                     has waves or a soak: waiting for the canary {node}"
                )?;
                until.map_or(Ok(()), |until| write!(f, " until {until:.0}"))
            }
            Self::Size(nodes) => write!(
                f,
                "holding back {} with little disk until one node has shown the images' size, unless \
                 {IMAGES_SIZE_ANNOTATION} gives it or {ALLOW_LOW_DISK_ANNOTATION} is set",
                text::count(*nodes, "node")
            ),
            Self::Disks(until) => {
                write!(f, "watching tight or unmeasured disks for pressure until {until:.0}")
            }
            Self::Taken(nodes) => write!(
                f,
                "waiting for another job's pull on {nodes}, unless {ALLOW_LOW_DISK_ANNOTATION} is set"
            ),
            Self::Budget(groups) => {
                write!(f, "waiting for room in the topology budget of {groups}")
            }
            Self::Capacity => {
                write!(f, "waiting for other jobs to free a Pod under --max-task-pods")
            }
            Self::Offline { nodes, until } => {
                write!(f, "waiting for {} until {until:.0}", text::count(*nodes, "offline node"))
            }
            Self::Parked { nodes, reason } => write!(f, "{} {reason}", text::count(*nodes, "node")),
        }
    }
}

/// The parts that cannot be worked out again.
#[derive(Debug, Default)]
pub(crate) struct Reason {
    cause: String,
    fenced_out: String,
    /// The grouped causes of nodes whose own reasons an earlier process had no room for.
    grouped: Vec<String>,
}

impl Reason {
    pub(super) fn recover(status: &JobStatus) -> Self {
        let mut parts = status.reason().split(SEPARATOR);
        let cause = match status.state() {
            JobState::Halted => {
                parts.next().filter(|cause| !cause.is_empty()).unwrap_or("the job was halted")
            }
            _ => "",
        };
        Self {
            cause: cause.to_owned(),
            grouped: parts
                .clone()
                .filter(|part| group(part).is_some())
                .map(str::to_owned)
                .collect(),
            fenced_out: parts.find(|part| part.contains(FENCED)).unwrap_or_default().to_owned(),
        }
    }

    pub(super) fn cause(&self) -> &str {
        &self.cause
    }

    pub(super) fn set_cause(&mut self, cause: &str) {
        self.cause = text::clip(&cause.replace(SEPARATOR, ", "), LONGEST_CAUSE);
    }

    pub(super) fn beyond_tolerance(tally: Tally, tolerance: Tolerance) -> String {
        format!(
            "{}/{} nodes failed, {TOLERANCE} ({tolerance}) allows",
            tally.failures(),
            tally.total()
        )
    }

    /// Keeps the figures of [`beyond_tolerance`](Self::beyond_tolerance) current while the last nodes end.
    pub(super) fn recount(&mut self, cause: String) {
        if self.cause.contains(TOLERANCE) {
            self.cause = cause;
        }
    }

    pub(super) fn set_fenced_out(&mut self, nodes: usize, fence: &Fence) {
        if nodes > 0 {
            self.fenced_out = format!("{} {FENCED} ({fence})", text::count(nodes, "matching node"));
        }
    }

    pub(super) fn compose(
        &self,
        tally: Tally,
        wave: Option<(usize, usize)>,
        waits: &[Wait],
        findings: &Findings,
        edits: &[String],
    ) -> String {
        let wave = wave.map(|(number, waves)| format!("wave {number} of {waves}"));
        let parts = [self.cause.clone(), counts(tally)]
            .into_iter()
            .chain(wave)
            .chain(waits.iter().map(Wait::to_string))
            .chain(findings.notes());
        Self::with_edits(
            &join(parts.chain([self.fenced_out.clone()]).chain(self.grouped.iter().cloned())),
            edits,
        )
    }

    /// The same reason, with these edits in place of any that it names.
    pub(crate) fn with_edits(reason: &str, edits: &[String]) -> String {
        let note = (!edits.is_empty())
            .then(|| format!("{EDITS}{} (make a new job to apply them)", text::some_of(edits, 12)));
        join([without_edits(reason).0.to_owned()].into_iter().chain(note))
    }

    /// The same reason, with the causes that the nodes have no room for added to those that it has.
    pub(crate) fn with_causes(reason: &str, causes: impl Iterator<Item = String>) -> String {
        let (body, edits) = without_edits(reason);
        let (earlier, others): (Vec<_>, Vec<_>) =
            body.split(SEPARATOR).partition(|part| group(part).is_some());
        let earlier =
            earlier.into_iter().filter_map(group).map(|(nodes, cause)| (nodes, cause.to_owned()));
        let mut counts = HashMap::<String, usize>::new();
        for (nodes, cause) in earlier.chain(causes.map(|cause| (1, cause.replace(SEPARATOR, ", "))))
        {
            *counts.entry(cause).or_default() += nodes;
        }
        let mut rest = counts.remove(OTHER_CAUSES).unwrap_or(0);
        let mut counts: Vec<_> = counts.into_iter().collect();
        counts.sort_by(|a, b| b.1.cmp(&a.1).then_with(|| a.0.cmp(&b.0)));
        rest +=
            counts.drain(MOST_CAUSES.min(counts.len())..).map(|(_, nodes)| nodes).sum::<usize>();
        counts.extend((rest > 0).then(|| (OTHER_CAUSES.to_owned(), rest)));
        let groups = counts
            .into_iter()
            .map(|(cause, nodes)| format!("{}: {cause}", text::count(nodes, "node")));
        join(others.into_iter().map(str::to_owned).chain(groups).chain([edits.to_owned()]))
    }
}

/// Reads a part such as `3 nodes: no route to host`.
fn group(part: &str) -> Option<(usize, &str)> {
    let (count, cause) = part.split_once(": ")?;
    Some((count.strip_suffix(" nodes").or(count.strip_suffix(" node"))?.parse().ok()?, cause))
}

fn without_edits(reason: &str) -> (&str, &str) {
    let (body, edits) = reason.split_at(reason.find(EDITS).unwrap_or(reason.len()));
    (body.trim_end_matches(SEPARATOR), edits)
}

fn join(parts: impl Iterator<Item = String>) -> String {
    parts.filter(|part| !part.is_empty()).collect::<Vec<_>>().join(SEPARATOR)
}

fn counts(tally: Tally) -> String {
    let all = tally.total() + tally.absent;
    if all == 0 {
        return String::new();
    }
    let unchanged = if tally.unchanged > 0 {
        format!(" ({} with nothing to do)", tally.unchanged)
    } else {
        String::new()
    };
    let succeeded = format!(
        "{} of {} succeeded{unchanged}",
        tally.succeeded + tally.unchanged,
        text::count(all, "node")
    );
    let others = [
        (tally.failed + tally.refused, "failed"),
        (tally.timed_out, "timed out"),
        (tally.absent, "offline or gone"),
        (tally.running, "running"),
        (tally.pending, "not started"),
    ];
    let others = others
        .into_iter()
        .filter(|(nodes, _)| *nodes > 0)
        .map(|(nodes, state)| format!("{nodes} {state}"));
    std::iter::once(succeeded).chain(others).collect::<Vec<_>>().join(", ")
}
