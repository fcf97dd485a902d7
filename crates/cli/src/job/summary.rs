//! Where a job stands.

use jiff::{SignedDuration, Timestamp};
use nodeward_api::desired::Coverage;
use nodeward_api::{ActionEntry, Wait};
use nodeward_core::task::JobState;
use nodeward_core::text;
use nodeward_rollout::{Fields, PAUSED_ANNOTATION, POLICY_ANNOTATION, Record, render};
use serde::Serialize;

use super::downloads::Downloads;
use super::forecast::{Forecast, when};
use super::groups::{Group, group_statuses};
use super::{Found, WorkKind, waiting_wave};
use crate::row;
use crate::show::{Cell, Page, Tone, View, age, brief, with_time_left};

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
    pub(crate) paused: bool,
    pub(crate) policy: Option<String>,
    created: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) revision: Option<u32>,
    pub(super) counts: Counts,
    /// For a release or a set.
    #[serde(skip_serializing_if = "Option::is_none")]
    coverage: Option<Coverage>,
    /// Such as `2 of 4`.
    wave: Option<String>,
    seconds_left: Option<i64>,
    pub(crate) forecast: Option<Forecast>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    actions: Vec<ActionEntry>,
    /// Why it failed, and what it waits for.
    pub(crate) reasons: Vec<String>,
    /// For each reason, when it ends.
    #[serde(skip)]
    ends: Vec<Option<Timestamp>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) groups: Vec<Group>,
    #[serde(skip_serializing_if = "Downloads::is_empty")]
    pub(crate) downloads: Downloads,
    #[serde(skip)]
    pub(crate) awaits_approval: bool,
    #[serde(skip)]
    short: &'static str,
    #[serde(skip)]
    pub(crate) work: String,
    #[serde(skip)]
    state: JobState,
    #[serde(skip)]
    all_counts: nodeward_api::Counts,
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
    pub(crate) fn of(
        found: &Found,
        record: &Record,
        forecast: Option<Forecast>,
        now: Timestamp,
    ) -> Self {
        let nodes = record.nodes.nodes();
        Self {
            groups: group_statuses(nodes),
            downloads: Downloads::of(nodes),
            ..Self::without_nodes(found, record, forecast, now)
        }
    }

    /// Its cost does not grow with the fleet.
    pub(crate) fn without_nodes(
        found: &Found,
        record: &Record,
        forecast: Option<Forecast>,
        now: Timestamp,
    ) -> Self {
        let (job, shape) = (found.as_job(), found.kind.shape);
        let (counts, state, created) =
            (record.status.counts, record.state(), job.meta.creation_timestamp);
        let remarks = render::remarks(&record.spec, &record.status).into_iter();
        let (reasons, ends) = remarks.map(|remark| (remark.text, remark.until)).unzip();
        let is_paused = |wait: &Wait| {
            matches!(wait, Wait::PausedBy { .. } | Wait::Stopped { .. } | Wait::DarkSites { .. })
        };
        let paused = !state.is_finished()
            && (job.switch(PAUSED_ANNOTATION) == Ok(true)
                || record.status.waits.iter().any(is_paused));
        let forecast = forecast.filter(|_| !paused);
        let measured = forecast.as_ref().filter(|forecast| forecast.assumed_seconds.is_none());
        let left = measured.map(|forecast| forecast.ends.duration_since(now).as_secs());
        let fields = record.fields().unwrap_or_else(|| job.fields(&shape));
        let mut summary = Self {
            kind: found.kind.api().name,
            revision: found.desired.as_ref().and_then(|it| Some(it.last()?.number)),
            coverage: found.status.as_ref().map(|status| status.counts),
            name: job.meta.name.clone(),
            phase: state.phase(),
            paused,
            policy: job.annotation(POLICY_ANNOTATION).map(str::to_owned),
            created,
            counts: Counts {
                total: counts.total,
                successful: counts.succeeded,
                failure: counts.failed.saturating_sub(counts.timed_out),
                unknown: counts.timed_out + counts.offline,
                in_progress: counts.running,
                pending: counts.pending,
            },
            wave: record.status.wave.map(|wave| format!("{} of {}", wave.number, wave.of)),
            seconds_left: left.filter(|seconds| *seconds > 0),
            forecast,
            actions: record.status.actions.clone(),
            reasons,
            ends,
            groups: Vec::new(),
            downloads: Downloads::default(),
            work: describe_work(shape.kind.name, &fields),
            awaits_approval: waiting_wave(record).is_some(),
            short: found.kind.short,
            state,
            all_counts: counts,
        };
        let is_overdue = created.is_some_and(|time| now.duration_since(time) > FIRST_STATUS_DUE);
        let is_new =
            found.status.as_ref().map_or(state == JobState::New, |it| it.revision.is_none());
        if found.status.is_some() {
            summary.show_conditions(found);
        }
        if is_new && summary.reasons.is_empty() && is_overdue {
            summary.add_reason(format!(
                "no controller has taken it up: check that nodeward runs, with {} among its --controllers",
                shape.name
            ));
        }
        summary
    }

    /// A release or a set has no phase, and its status knows more than its record.
    fn show_conditions(&mut self, found: &Found) {
        let phases = [("Ready", JobState::Completed), ("Stalled", JobState::Failed)];
        let phase = phases.into_iter().find(|(name, _)| found.condition(name).is_some());
        (self.phase, self.state) = phase.unwrap_or(("Reconciling", JobState::Running));
        self.paused |= found.condition("Reconciling").is_some_and(|it| it.reason == "Paused");
        for condition in ["Stalled", "Overlapping"].into_iter().filter_map(|it| found.condition(it))
        {
            if !self.reasons.iter().any(|known| condition.message.starts_with(known)) {
                self.add_reason(&condition.message);
            }
        }
    }

    pub(crate) fn add_reason(&mut self, reason: impl Into<String>) {
        self.reasons.push(reason.into());
        self.ends.push(None);
    }

    pub(crate) fn phase(&self) -> Cell {
        match self.state {
            JobState::Completed => Tone::Good.on(self.phase),
            JobState::Failed => Tone::Bad.on(self.phase),
            JobState::Halted => Tone::Bad.on("Halting"),
            JobState::New | JobState::Running if self.paused => Tone::Doubtful.on("Paused"),
            JobState::New | JobState::Running => self.phase.into(),
        }
    }

    /// Such as `12 succeeded, 1 failed, 5 running`.
    pub(crate) fn tally(&self) -> String {
        if let Some(coverage) = self.coverage {
            return render::coverage(coverage);
        }
        let all = self.all_counts;
        let counts = [
            (all.succeeded.saturating_sub(all.unchanged), "succeeded"),
            (all.unchanged, "unchanged"),
            (all.failed.saturating_sub(all.refused + all.timed_out), "failed"),
            (all.refused, "refused"),
            (all.timed_out, "timed out"),
            (all.offline, "offline"),
            (all.running, "running"),
            (all.pending, "pending"),
        ];
        let parts: Vec<_> = counts
            .iter()
            .filter(|(count, _)| *count > 0)
            .map(|(count, state)| format!("{count} {state}"))
            .collect();
        if parts.is_empty() { "no nodes chosen".to_owned() } else { parts.join(", ") }
    }

    pub(crate) fn wave(&self) -> Option<String> {
        self.wave.as_ref().map(|wave| format!("wave {wave}"))
    }

    pub(super) fn time_left(&self) -> Option<String> {
        self.seconds_left
            .map(|seconds| format!("about {} left", brief(SignedDuration::from_secs(seconds))))
    }

    /// The reasons, each with how far off its end is.
    pub(crate) fn reasons_from_now(&self) -> impl Iterator<Item = String> {
        let reasons = self.reasons.iter().zip(&self.ends);
        reasons.map(|(reason, until)| with_time_left(reason, *until, Timestamp::now()))
    }

    pub(crate) const HEADINGS: [&str; 7] =
        ["NAME", "KIND", "PHASE", "NODES", "FAILED", "AGE", "REASON"];

    /// How many of its nodes have the change, have failed, and there are.
    pub(crate) fn done_failed_total(&self) -> (usize, usize, usize) {
        let of_job = (self.counts.successful, self.all_counts.failed, self.counts.total);
        self.coverage.map_or(of_job, |it| (it.current, it.failed, it.total))
    }

    /// Its row under the [`HEADINGS`](Self::HEADINGS).
    pub(crate) fn row(&self) -> Vec<Cell> {
        let (done, failed, total) = self.done_failed_total();
        let (succeeded, failed) = (format!("{done}/{total}"), Tone::Bad.on_any(failed));
        row![
            &self.name,
            self.short,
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
        let label = if self.coverage.is_some() { self.kind } else { "Job" };
        let revision = self.revision.map(|it| format!(", at revision {it}")).unwrap_or_default();
        let mut facts = vec![
            row![
                format!("{label}:"),
                format!("{}, {} old{revision}", self.name, age(self.created))
            ],
            row!["Work:", &self.work],
        ];
        facts.extend(self.policy.iter().map(|policy| row!["Policy:", policy]));
        facts.extend([row!["Phase:", self.phase()], row!["Nodes:", self.tally()]]);
        facts.extend((!progress.is_empty()).then(|| row!["Progress:", progress.join(", ")]));
        facts.extend(self.downloads.total().map(|total| row!["Downloads:", total]));
        let labels = std::iter::once("Reason:").chain(std::iter::repeat(""));
        facts
            .extend(labels.zip(self.reasons_from_now()).map(|(label, reason)| row![label, reason]));
        if let Some(forecast) = &self.forecast {
            facts.push(row!["Forecast:", forecast.sentence()]);
            let waves = forecast.waves.iter().filter(|_| self.wave.is_some());
            facts.extend(
                waves.map(|it| row!["", format!("wave {} ends at {}", it.wave, when(it.ends))]),
            );
        }
        let shown = self.actions.iter().skip(self.actions.len().saturating_sub(most));
        let labels = std::iter::once("Actions:").chain(std::iter::repeat(""));
        facts.extend(labels.zip(shown).map(|(label, entry)| row![label, render::action(entry)]));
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

/// `kind` is that of the job.
pub(crate) fn describe_work(kind: &str, fields: &Fields) -> String {
    let text = |field: &str| fields.get(field)?.as_str().filter(|text| !text.is_empty());
    let Some(known) = WorkKind::named(kind).filter(|_| !fields.is_empty()) else {
        return kind.to_owned();
    };
    if known.is_upgrade() {
        let from = text("image").map(|image| format!(" from {image}")).unwrap_or_default();
        let daemon = text("version").map(|version| format!("upgrade to {version}{from}"));
        let keys =
            ["config", "updateFields"].iter().filter_map(|field| fields.get(*field)?.as_object());
        let files = fields.get("files").and_then(|files| files.as_array()).into_iter().flatten();
        let lists = [
            ("set", text::some_of(keys.flat_map(Fields::keys), 3)),
            ("write", text::some_of(files.filter_map(|file| file["path"].as_str()), 3)),
        ];
        let lists = lists
            .into_iter()
            .filter(|(_, list)| !list.is_empty())
            .map(|(verb, list)| format!("{verb} {list}"));
        let reboot = text("reboot").map(|value| format!("reboot for {value}"));
        let parts: Vec<_> = daemon.into_iter().chain(lists).chain(reboot).collect();
        return if parts.is_empty() { "keep nothing".to_owned() } else { parts.join("; ") };
    }
    let images = fields.get("images").and_then(|images| images.as_array()).into_iter().flatten();
    format!("pull {}", text::some_of(images.filter_map(|image| image.as_str()), 3))
}
