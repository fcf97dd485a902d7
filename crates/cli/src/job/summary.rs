//! Where a job stands.

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use nodeward_core::task::{JobState, JobStatus, NodeState, NodeStatus, Outcome};
use nodeward_core::text;
use nodeward_rollout::{Job, PAUSED_ANNOTATION, POLICY_ANNOTATION, Policy, Shape, Terms};
use serde::Serialize;

use super::estimate::Course;
use super::groups::{Group, group_statuses};
use super::{UPGRADE, hold_of, read_status};
use crate::row;
use crate::show::{Cell, Page, Tone, View, age, brief};

/// A controller answers a new job well within this time.
const FIRST_STATUS_DUE: SignedDuration = SignedDuration::from_secs(10);
/// Groups shown for each name that a list may have.
const GROUPS_PER_NAME: usize = 4;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Summary {
    kind: &'static str,
    name: String,
    phase: &'static str,
    paused: bool,
    policy: Option<String>,
    created: Option<Timestamp>,
    pub(super) counts: Counts,
    /// Such as `2 of 4`.
    wave: Option<String>,
    seconds_left: Option<i64>,
    /// Why it failed, and what it waits for.
    pub(crate) reasons: Vec<String>,
    groups: Vec<Group>,
    #[serde(skip)]
    shape: Shape,
    #[serde(skip)]
    work: String,
    #[serde(skip)]
    pub(crate) status: JobStatus,
}

/// By KubeEdge's phases of a node.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Counts {
    pub(super) total: usize,
    successful: usize,
    failure: usize,
    unknown: usize,
    in_progress: usize,
    pending: usize,
}

impl Counts {
    pub(super) fn ended(self) -> usize {
        self.successful + self.failure + self.unknown
    }
}

impl Summary {
    /// `policy` is the job's, if it could be read.
    pub(crate) fn of(
        shape: Shape,
        job: &Job,
        policy: Option<&Policy>,
        now: Timestamp,
    ) -> Result<Self> {
        let status = read_status(&shape, job)?;
        let (tally, state) = (status.tally(), status.state());
        let (wave, mut reasons) = take_apart(status.reason());
        let created = job.meta.creation_timestamp;
        if state == JobState::New
            && reasons.is_empty()
            && created.is_some_and(|time| now.duration_since(time) > FIRST_STATUS_DUE)
        {
            reasons.push(format!("no controller has taken it up: check that nodeward runs, with {} among its --controllers", shape.name));
        }
        let paused = !state.is_finished() && job.switch(PAUSED_ANNOTATION).unwrap_or(false);
        let is_open_ended = |reason: &String| {
            reason.contains("waiting") && !reason.contains("soak") && !reason.contains("topology")
        };
        let is_moving = state == JobState::Running
            && !paused
            && hold_of(&shape, job).is_none()
            && !reasons.iter().any(is_open_ended);
        let course =
            policy.filter(|_| is_moving).and_then(|policy| course(shape, job, &status, policy));
        Ok(Self {
            kind: shape.kind.name,
            name: job.meta.name.clone(),
            phase: state.phase(),
            paused,
            policy: job.annotation(POLICY_ANNOTATION).map(str::to_owned),
            created,
            counts: Counts {
                total: status.nodes().len(),
                successful: tally.succeeded + tally.unchanged,
                failure: tally.failed + tally.refused,
                unknown: tally.timed_out + tally.absent,
                in_progress: tally.running,
                pending: tally.pending,
            },
            wave,
            seconds_left: course
                .and_then(|course| course.time_left(now))
                .map(|left| left.as_secs()),
            reasons,
            groups: group_statuses(status.nodes()),
            work: describe_work(&shape, job),
            shape,
            status,
        })
    }

    pub(crate) fn phase(&self) -> Cell {
        match self.status.state() {
            JobState::Completed => Tone::Good.on(self.phase),
            JobState::Failed => Tone::Bad.on(self.phase),
            JobState::Halted => Tone::Bad.on("Halting"),
            JobState::New | JobState::Running if self.paused => Tone::Doubtful.on("Paused"),
            JobState::New | JobState::Running => self.phase.into(),
        }
    }

    /// Such as `12 succeeded, 1 failed, 5 running`.
    pub(super) fn tally(&self) -> String {
        let tally = self.status.tally();
        let counts = [
            (tally.succeeded, "succeeded"),
            (tally.unchanged, "unchanged"),
            (tally.failed, "failed"),
            (tally.refused, "refused"),
            (tally.timed_out, "timed out"),
            (tally.absent, "offline"),
            (tally.running, "running"),
            (tally.pending, "pending"),
        ];
        let parts: Vec<_> = counts
            .iter()
            .filter(|(count, _)| *count > 0)
            .map(|(count, state)| format!("{count} {state}"))
            .collect();
        if parts.is_empty() { "no nodes chosen".to_owned() } else { parts.join(", ") }
    }

    pub(super) fn wave(&self) -> Option<String> {
        self.wave.as_ref().map(|wave| format!("wave {wave}"))
    }

    pub(super) fn time_left(&self) -> Option<String> {
        self.seconds_left
            .map(|seconds| format!("about {} left", brief(SignedDuration::from_secs(seconds))))
    }

    /// The reasons, each with how far off the time at its end is.
    pub(super) fn reasons_from_now(&self) -> impl Iterator<Item = String> {
        self.reasons.iter().map(|reason| {
            let time = reason.rsplit(' ').next().and_then(|word| word.parse::<Timestamp>().ok());
            match time
                .map(|time| time.duration_since(Timestamp::now()))
                .filter(SignedDuration::is_positive)
            {
                Some(wait) => format!("{reason} (in {})", brief(wait)),
                None => reason.clone(),
            }
        })
    }

    pub(crate) const HEADINGS: [&str; 7] =
        ["NAME", "KIND", "PHASE", "NODES", "FAILED", "AGE", "REASON"];

    /// Its row under the [`HEADINGS`](Self::HEADINGS).
    pub(crate) fn row(&self) -> Vec<Cell> {
        let succeeded = format!("{}/{}", self.counts.successful, self.counts.total);
        let failed = Tone::Bad.on_any(self.status.tally().failures());
        row![
            &self.name,
            self.shape.name,
            self.phase(),
            succeeded,
            failed,
            age(self.created),
            self.reasons.join("; ")
        ]
    }
}

impl View for Summary {
    fn draw(&self, page: &mut Page, most: usize) {
        let progress: Vec<_> = self.wave().into_iter().chain(self.time_left()).collect();
        let mut facts = vec![
            row!["Job:", format!("{}, {} old", self.name, age(self.created))],
            row!["Work:", &self.work],
        ];
        facts.extend(self.policy.iter().map(|policy| row!["Policy:", policy]));
        facts.extend([row!["Phase:", self.phase()], row!["Nodes:", self.tally()]]);
        facts.extend((!progress.is_empty()).then(|| row!["Progress:", progress.join(", ")]));
        let labels = std::iter::once("Reason:").chain(std::iter::repeat(""));
        facts
            .extend(labels.zip(self.reasons_from_now()).map(|(label, reason)| row![label, reason]));
        page.table(facts);

        let is_routine = |group: &&Group| {
            group.reason.is_empty() && matches!(group.state, "succeeded" | "pending")
        };
        let mut groups =
            self.groups.iter().filter(|group| most == usize::MAX || !is_routine(group));
        let shown = groups.by_ref().take(most.saturating_mul(GROUPS_PER_NAME));
        page.section(
            &["STATE", "NODES", "REASON"],
            shown.flat_map(|group| group.rows(most)).collect::<Vec<_>>(),
        );
        if let hidden @ 1.. = groups.count() {
            page.line(format!("{}; -o wide shows all.", text::count(hidden, "more reason")));
        }
    }
}

/// A job's reason is parts with `; ` between: its counts, its wave, and the rest.
fn take_apart(reason: &str) -> (Option<String>, Vec<String>) {
    let (mut wave, mut rest) = (None, Vec::new());
    for part in reason.split("; ").filter(|part| !part.is_empty()) {
        match part.split(' ').collect::<Vec<_>>()[..] {
            ["wave", number, "of", waves] => wave = Some(format!("{number} of {waves}")),
            [_, "of", _, "node" | "nodes", "succeeded" | "succeeded,", ..] => {}
            _ => rest.push(part.to_owned()),
        }
    }
    (wave, rest)
}

pub(super) fn describe_work(shape: &Shape, job: &Job) -> String {
    let fields = job.fields(shape);
    let text = |field: &str| fields.get(field)?.as_str().filter(|text| !text.is_empty());
    if shape.name == UPGRADE.name {
        let from = text("image").map(|image| format!(" from {image}")).unwrap_or_default();
        return format!("upgrade to {}{from}", text("version").unwrap_or("<none>"));
    }
    let images = fields.get("images").and_then(|images| images.as_array()).into_iter().flatten();
    format!("pull {}", text::some_of(images.filter_map(|image| image.as_str()), 3))
}

fn course(shape: Shape, job: &Job, status: &JobStatus, policy: &Policy) -> Option<Course> {
    let worked_on =
        status.nodes().iter().filter(|node| node.outcome().is_some_and(Outcome::was_worked_on));
    // An upgrade's status has no field for a node's own time.
    let ended =
        |node: &NodeStatus| node.time.or_else(|| node.actions.last()?.time).or(status.time());
    let mut ends: Vec<_> = worked_on.map(ended).collect::<Option<_>>()?;
    ends.sort();
    // A pending node with a reason is offline or held, for who knows how long.
    let will_end = |node: &&NodeStatus| {
        node.state == NodeState::Running
            || (node.state == NodeState::Pending && node.reason.is_empty())
    };
    Some(Course {
        began: job.meta.creation_timestamp?,
        ends,
        remaining: status.nodes().iter().filter(will_end).count(),
        wave_ends: policy.wave_ends(status.nodes().len()),
        concurrency: Terms::parse(&job.fields(&shape)).ok()?.concurrency.get(),
        soak: policy.soak(),
        soaks_at_end: shape.name == UPGRADE.name,
    })
}
