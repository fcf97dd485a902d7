//! The sentences that people read, made from a record's enums. Nothing reads them back.

use bytesize::ByteSize;
use jiff::{SignedDuration, Timestamp};
use nodeward_api::desired::Coverage;
use nodeward_api::{
    ActionEntry, Cause, Counts, Findings, Halt, NodeNote, NodeRolloutSpec, NodeRolloutStatus,
    Reason, Verb, Wait,
};
use nodeward_core::{Excluded, text};

use crate::annotations::{
    ACCEPTED_ANNOTATION, ALLOW_LOW_DISK_ANNOTATION, ALLOW_OLD_ANNOTATION, IMAGES_SIZE_ANNOTATION,
    PAUSED_ANNOTATION, VETO_ANNOTATION,
};

pub(crate) const SEPARATOR: &str = "; ";

/// One thing that a rollout has to say beside its counts.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Remark {
    /// The sentence.
    pub text: String,
    /// When it ends, if it is a wait with a known end.
    pub until: Option<Timestamp>,
}

/// Why a rollout has halted, what it waits for, and what else its reader should know.
pub fn remarks(spec: &NodeRolloutSpec, status: &NodeRolloutStatus) -> Vec<Remark> {
    let plain = |text| Remark { text, until: None };
    let waits = status.waits.iter().map(|it| Remark { text: wait(it, spec), until: it.until() });
    let notes = notes(spec, &status.findings).chain(edits(&status.ignored_edits));
    halt_of(status).into_iter().map(plain).chain(waits).chain(notes.map(plain)).collect()
}

/// A record's `message`, and its job's `reason`. `more` goes before the ignored edits.
pub(crate) fn message(
    spec: &NodeRolloutSpec,
    status: &NodeRolloutStatus,
    more: &[String],
) -> String {
    let parts = (halt_of(status).into_iter())
        .chain(counts(status.counts))
        .chain(status.wave.map(|wave| format!("wave {} of {}", wave.number, wave.of)))
        .chain(status.waits.iter().map(|it| wait(it, spec)))
        .chain(notes(spec, &status.findings))
        .chain(more.iter().cloned())
        .chain(edits(&status.ignored_edits));
    parts.collect::<Vec<_>>().join(SEPARATOR)
}

/// Why a node waits, or has ended as it did.
pub fn reason(Reason { cause, message }: &Reason) -> String {
    let separator = match cause {
        Some(Cause::NothingChanged | Cause::RolledBack { .. }) => SEPARATOR,
        _ => ": ",
    };
    let parts = cause.iter().map(self::cause).chain([message.clone()]);
    parts.filter(|part| !part.is_empty()).collect::<Vec<_>>().join(separator)
}

#[expect(clippy::too_many_lines, reason = "one sentence for each cause")]
fn cause(cause: &Cause) -> String {
    let away = |state: &str, waited: &Option<_>| match waited {
        Some(waited) => format!("the node is {state}, and was given {waited:#} to return"),
        None => format!("the node is {state}"),
    };
    match cause {
        Cause::NotFound => "the node was not found".into(),
        Cause::Ineligible { selector } => {
            format!("the node does not match --eligible-nodes ({selector})")
        }
        Cause::NoLongerEligible { selector } => {
            format!("the node no longer matches --eligible-nodes ({selector})")
        }
        Cause::Deselected => "the node no longer matches labelSelector".into(),
        Cause::Deleted => "the node was deleted".into(),
        Cause::DeletedAtWork => "the node was deleted during the work".into(),
        Cause::NotReady { waited } => away("not Ready", waited),
        Cause::Departing { waited } => away("being removed", waited),
        Cause::RunsController => "the node runs the controller, so it goes last".into(),
        Cause::AwaitsSize => {
            "the disk has little room, so the node waits for the images' size".into()
        }
        Cause::AwaitsRecovery => {
            "prepared; waiting for a node that was changed to be Ready again".into()
        }
        Cause::AwaitsBudget => "waiting for room in the topology budget".into(),
        Cause::AwaitsConfirmation { job } => format!(
            "waiting for confirmation: run `kubectl nodeward confirm {job} NODE`, or annotate the \
             job with nodeward.dev/confirmed set to node names or *"
        ),
        Cause::Claimed { job } => format!("waiting for the job {job} to release the node"),
        Cause::NotStarted => "not started: the job halted".into(),
        Cause::Interrupted => "the job failed before the node had a result".into(),
        Cause::TimedOut { limit, seconds, is_ready } => format!(
            "no result within {}{}",
            limit.clone().unwrap_or_else(|| format!("timeoutSeconds ({seconds})")),
            if *is_ready { "" } else { ": the node is not Ready" }
        ),
        // Their messages are whole sentences.
        Cause::RequestFailed | Cause::CheckFailed | Cause::PullFailed => String::new(),
        Cause::Downloading { received, total, .. } if received >= total => {
            format!("downloaded {} so far", ByteSize(*received))
        }
        Cause::Downloading { received, total, rate } => format!(
            "downloading: {} of {} at {}/s",
            ByteSize(*received),
            ByteSize(*total),
            ByteSize(*rate)
        ),
        Cause::Stalled { received, total, seconds } => format!(
            "stalled at {} of {}: nothing has arrived for {:#}",
            ByteSize(*received),
            ByteSize(*total),
            SignedDuration::from_secs(*seconds)
        ),
        Cause::AwaitsRegistry => "waiting for the registry, with part of the download kept".into(),
        Cause::PullStopped => "a pull was stopped".into(),
        Cause::LowDisk => "nothing was pulled".into(),
        Cause::DiskPressure => format!(
            "the node came under disk pressure with these images, so its kubelet removes them and \
             may evict Pods: free some of its disk, or annotate a new job with \
             {ALLOW_LOW_DISK_ANNOTATION}=true (in a set, allow: [LowDisk])"
        ),
        Cause::AlreadyAtVersion { version } => format!("already at {version}; nothing was done"),
        Cause::NothingChanged => "nothing was changed".into(),
        Cause::RolledBack { version } => format!("rolled back to {version}"),
        Cause::NeedsAttention => "NeedsAttention".into(),
        Cause::DeletedAfterChange => "the node was deleted soon after its upgrade".into(),
        Cause::DownAfterChange { grace } => {
            format!("the node went down after its upgrade, and was not Ready for over {grace:#}")
        }
        Cause::DownInSoak { grace } => {
            format!("the node was not Ready for over {grace:#} during the soak")
        }
        Cause::Reverted => "the node went back to its old version after its upgrade".into(),
        Cause::SiteDark => "upgraded but unproven, since its whole site has gone dark".into(),
        Cause::AwaitsWorkloads => "upgraded; waiting for its workloads to be Ready again".into(),
        Cause::WorkloadFailed => "upgraded, and a workload has not recovered".into(),
        Cause::Vetoed => format!("held by the Node's annotation {VETO_ANNOTATION}"),
        Cause::VetoedOnHost => "held by the file /etc/nodeward/not-now on the host".into(),
        Cause::AwaitsWindow => "prepared and waiting for the window".into(),
        Cause::NoTimeZone { label } => {
            format!("waiting for the label {label} to name a time zone, such as Europe.Berlin")
        }
        Cause::TooFewNodes { label } => format!(
            "left alone, since minAvailable asks for all the nodes with that {label}: to upgrade \
             such a group too, give a percentage"
        ),
        Cause::NoNetwork => "the node is not Ready for want of a network plugin, and only a \
                             pre-pull with the chart's taskPods.hostNetwork can do without"
            .into(),
        Cause::Unsupported => "left out".into(),
        Cause::AwaitsNewerJob { job } => {
            format!("left to the newer job {job} for as long as that runs")
        }
        Cause::Superseded { job } => {
            format!("left alone, since the newer job {job} has taken the node")
        }
        Cause::KeptByOlder { release } => {
            format!("left to the older HostRelease {release}, which selects the node too")
        }
        Cause::AwaitsBatch => "waiting for the policy's batchDelay".into(),
        Cause::GateFailed => "changed, and then a gate failed".into(),
        Cause::WentBack { version } => format!("taken back to {version}"),
        Cause::NoWayBack => "the change is withdrawn, and the node cannot go back".into(),
        Cause::KeepsReverting { times } => format!(
            "something else has changed the node back {times} times, so it is left alone: stop that, \
             and retry"
        ),
        Cause::Flapping => "the node has not stayed Ready for a minute since its upgrade".into(),
    }
}

/// What the rollout with this spec waits for.
pub fn wait(wait: &Wait, spec: &NodeRolloutSpec) -> String {
    let (kind, job) = (spec.owner.kind.to_lowercase(), &spec.owner.name);
    match wait {
        Wait::Paused
            if spec.revision.is_some() && spec.owner.api_version.starts_with("nodeward.dev/") =>
        {
            format!("paused by spec.paused, or by the annotation {PAUSED_ANNOTATION}")
        }
        Wait::Paused => format!("paused by the annotation {PAUSED_ANNOTATION}"),
        Wait::PausedBy { action } => {
            let (scope, which) =
                if action.all { ("all jobs are ", "--all") } else { ("", job.as_str()) };
            format!("{scope}paused by {}, until `kubectl nodeward resume {which}`", author(action))
        }
        Wait::Stopped { failure } => format!(
            "paused, because {}. It goes on if nodes that were only away are back and well, or after \
             `kubectl nodeward resume {job}`, and ends with `kubectl nodeward abort {job}`",
            halt(failure)
        ),
        Wait::Withdrawn { failure } if spec.revision.is_some() => format!(
            "withdrawn, because {}. The nodes that took it go back, and it is tried again only after an \
             edit or `kubectl nodeward retry {job}`",
            halt(failure)
        ),
        Wait::Withdrawn { failure } => {
            format!("withdrawn, because {}. The nodes that took it go back", halt(failure))
        }
        Wait::Approval { wave } => {
            format!("wave {wave} waits for approval: run `kubectl nodeward approve {job}`")
        }
        Wait::DarkSites { names, count } => format!(
            "paused, because the sites of {} went dark after their upgrade, which may be why. It goes \
             on when they are back, or after `kubectl nodeward resume {job}`",
            some(names, *count)
        ),
        Wait::Gate { message } => format!("waiting for {message}"),
        Wait::NoCanary => "waiting until one of the policy's canaries can start".into(),
        Wait::Policy { name, message } => {
            format!("waiting for the RolloutPolicy {name:?}, {message}")
        }
        Wait::Input { message } => message.clone(),
        Wait::Forgotten => format!(
            "held, because the job was over a day old when nodeward first saw it: if it should \
             still run, run `kubectl nodeward resume {job}` or annotate it with \
             {ALLOW_OLD_ANNOTATION}=true"
        ),
        Wait::Restored => format!(
            "held, because the job was restored or copied from one that nodeward has already run: \
             to run it again, run `kubectl annotate {kind} {job} {ACCEPTED_ANNOTATION}-`"
        ),
        Wait::Record { name, message } => {
            format!("held, because its record, the NodeRollout {name}, {message}")
        }
        Wait::Rival { manager, until } => format!(
            "another controller ({manager:?}) has written this job's status: switch off KubeEdge's \
             task manager and its node task controllers. If it writes no more, the job goes on at \
             {until:.0}"
        ),
        Wait::Window { until } => format!("waiting for the window that opens at {until:.0}"),
        Wait::Soak { until } => format!("waiting for the soak to end at {until:.0}"),
        Wait::Recovery { names, count } => format!(
            "waiting for {} to be Ready again: no other node is changed while an upgraded one is \
             down, and it fails after notReadyGrace",
            some(names, *count)
        ),
        Wait::Canary { name, until } => format!(
            "one node at a time until one has stayed Ready for a minute, unless a policy has waves \
             or a soak: waiting for the canary {name}{}",
            until.map(|until| format!(" until {until:.0}")).unwrap_or_default()
        ),
        Wait::Size { count } => format!(
            "holding back {} with little disk until one node has shown the images' size, unless \
             {IMAGES_SIZE_ANNOTATION} gives it or {ALLOW_LOW_DISK_ANNOTATION} is set",
            text::count(*count, "node")
        ),
        Wait::Disks { until } => {
            format!("watching tight or unmeasured disks for pressure until {until:.0}")
        }
        Wait::OtherJob { names, count } => format!(
            "waiting for another job's pull on {}, unless {ALLOW_LOW_DISK_ANNOTATION} is set",
            some(names, *count)
        ),
        Wait::Budget { names, count } => {
            let group = |name: &String| {
                if name.contains('=') { name.clone() } else { format!("nodes without {name}") }
            };
            let groups: Vec<_> = names.iter().map(group).collect();
            format!("waiting for room in the topology budget of {}", some(&groups, *count))
        }
        Wait::Seed { names, count } => {
            format!("waiting for one node to download first in {}", some(names, *count))
        }
        Wait::Capacity => "waiting for other jobs to free a Pod under --max-task-pods".into(),
        Wait::Offline { count, until } => {
            format!("waiting for {} until {until:.0}", text::count(*count, "offline node"))
        }
        Wait::Parked { count, reason: why } => {
            format!("{} {}", text::count(*count, "node"), reason(why))
        }
    }
}

/// Why a rollout starts no more nodes.
pub fn halt(halt: &Halt) -> String {
    match halt {
        Halt::Invalid { message } | Halt::PodsRefused { message } | Halt::Adopted { message } => {
            message.replace(SEPARATOR, ", ")
        }
        Halt::NoNodeMatches => "no node matches labelSelector".into(),
        Halt::TooManyNodes { total, limit } => {
            format!("the job has {total} nodes, and the limit is {limit}: split it")
        }
        Halt::NoNodeCouldRun => "no node could run".into(),
        Halt::Tolerance { failed, total, allowed } => {
            format!("{failed}/{total} nodes failed, more than failureTolerate ({allowed}) allows")
        }
        Halt::WaveTolerance { wave, failed, total, allowed } => format!(
            "{failed}/{total} nodes of wave {wave} failed, more than waveTolerance ({allowed}) allows"
        ),
        Halt::Canaries { names } => format!(
            "the release looks bad, since {} were rolled back or went down before any node had \
             stayed Ready: mend it, or give a new job a policy with waves, or failureTolerate \"1\"",
            names.join(", ")
        ),
        Halt::DiskPressure { names } => format!(
            "the images brought {} under disk pressure: free some disk on the nodes, or annotate a \
             new job with {ALLOW_LOW_DISK_ANNOTATION}=true (in a set, allow: [LowDisk])",
            names.join(", ")
        ),
        Halt::Gate { message } => message.replace(SEPARATOR, ", "),
        Halt::Aborted => "aborted".into(),
        Halt::OwnerGone => "the record has no job, so it starts nothing".into(),
        Halt::OwnerEnded => "someone else has marked the job as finished".into(),
    }
}

/// As [`halt`], with who has aborted the rollout.
pub fn halt_of(status: &NodeRolloutStatus) -> Option<String> {
    let abort = status.actions.iter().find(|entry| entry.action == Verb::Abort);
    Some(match (status.halt.as_ref()?, abort) {
        (Halt::Aborted, Some(abort)) => format!("aborted by {}", author(abort)),
        (other, _) if status.findings.withdrawn.is_some() => {
            format!("withdrawn, because {}", halt(other))
        }
        (other, _) => halt(other),
    })
}

/// An action in a record, such as `Approve wave 2 by ana at 2030-01-07T08:00:00Z`.
pub fn action(entry: &ActionEntry) -> String {
    let wave = entry.wave.map(|wave| format!(" wave {wave}")).unwrap_or_default();
    let (all, ignored) =
        (if entry.all { " all" } else { "" }, if entry.ignored { " (no effect)" } else { "" });
    format!("{:?}{all}{wave}{ignored} by {}", entry.action, author(entry))
}

/// Who made an action, when and why.
fn author(ActionEntry { by, verified, reason, time, .. }: &ActionEntry) -> String {
    let doubt = if *verified { "" } else { " (unverified)" };
    let why = if reason.is_empty() { String::new() } else { format!(": {reason:?}") };
    format!("{}{doubt} at {time:.0}{why}", by.escape_debug())
}

/// So many nodes that a revision selects can have no part in it.
pub(crate) fn left_out((count, Excluded { name, reason: why }): &(usize, Excluded)) -> String {
    format!("{} not counted, first {name}: {}", text::count(*count, "node"), reason(why))
}

/// The end of a reason, for a job that has such edits.
pub(crate) fn edits(fields: &[String]) -> Option<String> {
    let list = text::some_of(fields, 12);
    (!fields.is_empty()).then(|| format!("edits ignored: {list} (make a new job to apply them)"))
}

fn notes<'a>(spec: &'a NodeRolloutSpec, findings: &Findings) -> impl Iterator<Item = String> + 'a {
    let moved = (!findings.moved.is_empty()).then(|| {
        let images = text::some_of(&findings.moved, 3);
        format!(
            "earlier nodes held a different image under {images}, and were sent to pull it again"
        )
    });
    let mixed = (!findings.mixed.is_empty()).then(|| {
        format!(
            "the nodes hold different images under {}: make a new job that names it by digest, or \
             has the pull policy Always",
            text::some_of(&findings.mixed, 3)
        )
    });
    let unmeasured = findings.disk.has_unmeasured_nodes.then(|| {
        "some disks were unmeasured: put the image of --runner-image where every node can pull and \
         run it"
            .to_owned()
    });
    let unresumed = findings.unresumed.as_deref().map(|NodeNote { node, reason }| {
        format!("downloads cannot resume, first on {node}: {reason}")
    });
    let unheld = findings
        .unheld
        .as_deref()
        .map(|NodeNote { node, reason }| format!("images are not held, first on {node}: {reason}"));
    let left_out = spec.left_out.as_ref().map(|left| {
        let nodes = text::count(left.count, "matching node");
        format!("{nodes} left out by --eligible-nodes ({})", left.selector)
    });
    let canaries = findings.lacks_canaries.then(|| {
        "none of the job's nodes is among the policy's canaries, so others go first".to_owned()
    });
    [moved, mixed, unmeasured, unresumed, unheld, canaries, left_out]
        .into_iter()
        .flatten()
        .chain(spec.adopted_notes.clone())
}

/// Such as `22 of 24 nodes current, 2 offline`.
pub fn coverage(
    Coverage { total, current, updating, pending, offline, failed }: Coverage,
) -> String {
    if total == 0 {
        return "no eligible node matches labelSelector".to_owned();
    }
    let others =
        [(updating, "updating"), (pending, "pending"), (offline, "offline"), (failed, "failed")];
    let others = others.into_iter().filter(|(nodes, _)| *nodes > 0);
    let first = format!("{current} of {} current", text::count(total, "node"));
    let parts = [first].into_iter().chain(others.map(|(nodes, how)| format!("{nodes} {how}")));
    parts.collect::<Vec<_>>().join(", ")
}

fn counts(counts: Counts) -> Option<String> {
    let Counts { total, succeeded, unchanged, timed_out, .. } = counts;
    let idle = (unchanged > 0).then(|| format!(" ({unchanged} with nothing to do)"));
    let done = format!(
        "{succeeded} of {} succeeded{}",
        text::count(total, "node"),
        idle.unwrap_or_default()
    );
    let others = [
        (counts.failed.saturating_sub(timed_out), "failed"),
        (timed_out, "timed out"),
        (counts.offline, "offline or gone"),
        (counts.running, "running"),
        (counts.pending, "not started"),
    ];
    let others = others.into_iter().filter(|(nodes, _)| *nodes > 0);
    let parts = std::iter::once(done).chain(others.map(|(nodes, how)| format!("{nodes} {how}")));
    (total > 0).then(|| parts.collect::<Vec<_>>().join(", "))
}

fn some(names: &[String], count: usize) -> String {
    match count.saturating_sub(names.len()) {
        0 => names.join(", "),
        more => format!("{} and {more} more", names.join(", ")),
    }
}
