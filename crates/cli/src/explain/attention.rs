//! What needs a person, the most urgent first.

use jiff::{SignedDuration, Timestamp};
use nodeward_api::{Cause, Halt, Wait};
use nodeward_core::task::JobState;
use nodeward_core::text;
use nodeward_fuse_label::FuseSummary;
use nodeward_rollout::render;

use super::{Flag, Next, Standing};
use crate::commands::fuses::is_troubled;
use crate::job::{in_one_line, reason_of};
use crate::live::{Rollout, Snapshot};
use crate::show::{Tone, brief};

/// A job that failed longer ago has been seen by the day shift.
const RECENT: SignedDuration = SignedDuration::from_hours(24);

pub(crate) struct Concern<'a> {
    /// `Bad` for a failure, and `Doubtful` for a decision that waits.
    pub(crate) tone: Tone,
    pub(crate) subject: Subject<'a>,
    /// A few words.
    pub(crate) title: String,
    /// Each line is a paragraph.
    pub(crate) detail: String,
    pub(crate) nodes: Vec<&'a str>,
}

pub(crate) enum Subject<'a> {
    Controller(Next),
    AllRollouts,
    Rollout(&'a Rollout),
    Nodes(Flag),
    Runtime(&'a FuseSummary),
}

/// `flags` go at the end of each `kubectl` command.
pub(crate) fn concerns<'a>(
    snapshot: &'a Snapshot,
    runtimes: &'a [FuseSummary],
    flags: &str,
    now: Timestamp,
) -> Vec<Concern<'a>> {
    let leaderless = snapshot.lacks_a_leader().then(|| Concern {
        tone: Tone::Bad,
        subject: Subject::Controller(Next::find_controller().with_flags(flags)),
        title: "No controller is running".to_owned(),
        detail: "No rollout moves, and a node in mid-upgrade will roll back by itself.".to_owned(),
        nodes: Vec::new(),
    });
    let pause = snapshot.pause_of_all.as_ref().map(|pause| {
        let (spec, age) = (&pause.spec, brief(now.duration_since(pause.time())));
        let why =
            if spec.reason.is_empty() { ".".to_owned() } else { format!(": {}", spec.reason) };
        Concern {
            tone: Tone::Doubtful,
            subject: Subject::AllRollouts,
            title: "All rollouts are paused".to_owned(),
            detail: format!("{} paused them {age} ago{why}", spec.by),
            nodes: Vec::new(),
        }
    });
    let of_nodes = |tone, title: &str, detail: &str, flag: Flag| {
        let nodes = snapshot.fleet.values().filter(|node| flag.is_on(node, snapshot));
        let nodes: Vec<_> = nodes.map(|node| node.name.as_str()).collect();
        let (title, detail) =
            (format!("{title}: {}", text::count(nodes.len(), "node")), detail.to_owned());
        (!nodes.is_empty()).then_some(Concern {
            tone,
            subject: Subject::Nodes(flag),
            title,
            detail,
            nodes,
        })
    };
    let lost = of_nodes(
        Tone::Bad,
        "Could not roll back",
        "The rollback failed, or the node has been silent for longer than it takes. Someone has to look at the host.",
        Flag::NeedsAttention,
    );
    let skewed = of_nodes(
        Tone::Doubtful,
        "Past the limit of version skew",
        "Kubernetes does not support a kubelet so far behind the API server.",
        Flag::PastSkewLimit,
    );
    let vetoed = of_nodes(
        Tone::Doubtful,
        "Held by a veto",
        "No rollout changes a node until its veto is lifted.",
        Flag::Vetoed,
    );
    let rollouts = snapshot.rollouts.iter().rev().filter_map(|it| of_rollout(snapshot, it, now));
    let fuses = runtimes.iter().filter(|it| is_troubled(it)).map(|runtime| Concern {
        tone: if runtime.health.is_failing() { Tone::Bad } else { Tone::Doubtful },
        subject: Subject::Runtime(runtime),
        title: format!("Mounts of {}/{} are in trouble", runtime.namespace, runtime.name),
        detail: runtime.brief_message.clone(),
        nodes: Vec::new(),
    });
    let first = [leaderless, lost, pause].into_iter().flatten();
    let mut all: Vec<_> = first.chain(rollouts).chain(fuses).chain(skewed).chain(vetoed).collect();
    all.sort_by_key(|concern| concern.tone != Tone::Bad);
    all
}

fn of_rollout<'a>(
    snapshot: &Snapshot,
    rollout: &'a Rollout,
    now: Timestamp,
) -> Option<Concern<'a>> {
    let Rollout { found, record, .. } = rollout;
    let (status, name) = (&record.status, &found.job.meta.name);
    let is_recent = status.time.is_some_and(|time| now.duration_since(time) < RECENT);
    let is_settled =
        !is_recent || status.halt == Some(Halt::Aborted) || is_retried(snapshot, rollout);
    if !found.is_open() && is_settled {
        return None;
    }
    let failed =
        record.nodes.nodes().iter().filter(|it| Standing::of(it, None) == Standing::Failed);
    let failed: Vec<_> = failed.map(|node| node.name.as_str()).collect();
    let wait = |is_meant: fn(&Wait) -> bool| {
        status.waits.iter().find(|it| is_meant(it)).map(|it| render::wait(it, &record.spec))
    };
    let summary = rollout.summary(None, now);
    let reasons = || summary.reasons.join("; ");
    let has_halted = matches!(record.state(), JobState::Halted | JobState::Failed);
    let has_no_controller = record.state() == JobState::New && status.waits.is_empty();
    // The first that applies is told.
    let cases = [
        (Tone::Bad, "is stopped", wait(|it| it.is_fault() || matches!(it, Wait::DarkSites { .. }))),
        (Tone::Bad, "is stalled", found.condition("Stalled").map(|_| reasons())),
        (Tone::Bad, "has failed", has_halted.then(reasons)),
        (Tone::Bad, "cannot be read", snapshot.problem_of(rollout)),
        (Tone::Bad, "has not started", has_no_controller.then(reasons).filter(|it| !it.is_empty())),
        (Tone::Doubtful, "has a rival controller", wait(|it| matches!(it, Wait::Rival { .. }))),
        (Tone::Doubtful, "is paused", wait(is_own_pause)),
        (Tone::Doubtful, "waits for approval", wait(|it| matches!(it, Wait::Approval { .. }))),
        (Tone::Doubtful, "waits for confirmation", wait(is_confirmation)),
        (Tone::Doubtful, "has failed nodes", (!failed.is_empty()).then(|| summary.tally())),
    ];
    let (tone, what, detail) =
        cases.into_iter().find_map(|(tone, what, it)| Some((tone, what, it?)))?;
    let first = failed.first().and_then(|name| record.nodes.node(name));
    let example = first.map(|node| format!("{}: {}", node.name, reason_of(node)));
    let paragraphs = [Some(&detail), example.as_ref().filter(|it| !detail.contains(*it))];
    let lines: Vec<_> = paragraphs.into_iter().flatten().map(|it| in_one_line(it)).collect();
    let (title, detail) = (format!("{name} {what}"), lines.join("\n"));
    Some(Concern { tone, subject: Subject::Rollout(rollout), title, detail, nodes: failed })
}

/// A pause of all rollouts is not its own.
pub(crate) fn is_own_pause(wait: &Wait) -> bool {
    match wait {
        Wait::PausedBy { action } => !action.all,
        other => *other == Wait::Paused,
    }
}

fn is_confirmation(wait: &Wait) -> bool {
    matches!(wait, Wait::Parked { reason, .. } if matches!(reason.cause, Some(Cause::AwaitsConfirmation { .. })))
}

/// Whether `retry` has made a later job from this one.
fn is_retried(snapshot: &Snapshot, Rollout { found, .. }: &Rollout) -> bool {
    let stem = format!("{}-", found.retry_stem());
    snapshot.rollouts.iter().map(|it| &it.found).any(|later| {
        let (ours, theirs) = (&found.job.meta, &later.job.meta);
        later.kind.short == found.kind.short
            && theirs.name.starts_with(&stem)
            && theirs.uid != ours.uid
            && theirs.creation_timestamp >= ours.creation_timestamp
    })
}
