//! The status of a release or a set.

use jiff::Timestamp;
use nodeward_api::Condition;
use nodeward_api::desired::{Revision, RevisionCause, Status};
use nodeward_core::text;

use super::{Desired, Report};
use crate::render::{self, SEPARATOR};

/// Two releases that both select some nodes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Overlap {
    pub(crate) older: String,
    pub(crate) newer: String,
    /// Those of them that lack what the newer names.
    pub(crate) nodes: usize,
    /// Whether they want different things.
    pub(crate) is_conflict: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Ready,
    Reconciling,
    Stalled,
}

/// For a revision that has just begun. The rest waits for the engine's report, and
/// `observedGeneration` says so.
pub(crate) fn at_start(last: &Status, revision: Revision, now: Timestamp) -> Status {
    let mut status = last.clone();
    if matches!(revision.cause, RevisionCause::Edit | RevisionCause::Retry) {
        status.message = format!("revision {} has begun", revision.number);
        let verdict = (State::Reconciling, "Progressing", status.message.clone());
        status.conditions = conditions(verdict, &last.conditions, now);
    }
    Status { revision: Some(revision), ..status }
}

/// `overlaps` are those that the object has a part in.
pub(crate) fn of_report(
    desired: &Desired,
    (last, revision): (&Status, Revision),
    (report, overlaps): (&Report, &[Overlap]),
    now: Timestamp,
) -> Status {
    let (census, counts) = (&report.census, report.census.counts);
    let conflicts: Vec<_> = overlaps.iter().filter(|it| it.is_conflict).map(conflict).collect();
    let example = census.example.as_ref();
    let example = example.map(|(node, reason)| format!("{node}: {}", render::reason(reason)));
    let parts =
        [render::coverage(counts)].into_iter().chain(report.remarks.clone()).chain(example.clone());
    let parts = parts.chain(census.left_out.iter().map(render::left_out)).chain(conflicts.clone());
    let message = parts.collect::<Vec<_>>().join(SEPARATOR);

    // An older release that names the same version brings its nodes there for both.
    let shared = overlaps.iter().filter(|it| !it.is_conflict && it.newer == desired.owner.name);
    let stuck = census.stuck.saturating_sub(shared.map(|it| it.nodes).sum());
    let needed = desired.min_current.rounded_up(counts.total);
    let needed = needed.max(usize::from(!desired.min_current.is_zero()));
    let verdict = match &report.fault {
        Some((reason, cause)) => {
            let detail = example.map(|it| format!("{SEPARATOR}{it}")).unwrap_or_default();
            (State::Stalled, *reason, format!("{cause}{detail}"))
        }
        None if counts.current >= needed && !report.is_on_trial => {
            (State::Ready, "Current", render::coverage(counts))
        }
        None if stuck > 0 && counts.total - stuck < needed => {
            let (nodes, first) = (text::count(stuck, "node"), example.unwrap_or_default());
            let cause =
                format!("minCurrent is out of reach until a person sees to {nodes}, first {first}");
            (State::Stalled, "NodesStuck", cause)
        }
        None if counts.total == 0 => (State::Reconciling, "NoNodes", message.clone()),
        None => (State::Reconciling, report.pause.unwrap_or("Progressing"), message.clone()),
    };
    let mut conditions = conditions(verdict, &last.conditions, now);
    conditions.extend((!conflicts.is_empty()).then(|| Condition {
        message: conflicts.join(SEPARATOR),
        ..Condition::new("Overlapping", true, "OlderReleaseKeepsNodes", &last.conditions, now)
    }));
    Status {
        observed_generation: report.generation,
        revision: Some(revision),
        progress: format!("{}/{}", counts.current, counts.total),
        counts,
        message,
        conditions,
    }
}

/// kstatus takes the first of Reconciling and Stalled that is true, so exactly one of the three is.
fn conditions(
    (state, reason, message): (State, &str, String),
    earlier: &[Condition],
    now: Timestamp,
) -> Vec<Condition> {
    let all =
        [("Ready", State::Ready), ("Reconciling", State::Reconciling), ("Stalled", State::Stalled)];
    let condition = |(name, own)| Condition {
        message: if own == state || own == State::Ready { message.clone() } else { String::new() },
        ..Condition::new(name, own == state, reason, earlier, now)
    };
    all.map(condition).into()
}

fn conflict(Overlap { older, newer, nodes, .. }: &Overlap) -> String {
    format!(
        "{older} and {newer} want different things of {}, and {older} has its way as the older: \
         narrow a labelSelector",
        text::count(*nodes, "node")
    )
}
