//! A rollout's waves in time: what has happened, and what the forecast expects.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use nodeward_api::{Phase, Verb, Wait};
use nodeward_core::task::{NodeState, NodeStatus};
use nodeward_core::{Fleet, Node, text};
use nodeward_rollout::{Policy, Record};

use crate::job::{Forecast, waiting_wave};
use crate::live::Rollout;
use crate::show::{Tone, brief};

/// Every window opens within this time.
const OVER_A_WEEK: SignedDuration = SignedDuration::from_hours(8 * 24);
const MOST_WAVES: usize = 100;
const MOST_WINDOWS: usize = 400;

pub(crate) struct Timeline {
    /// It covers all parts.
    pub(crate) span: Range<Timestamp>,
    pub(crate) waves: Vec<WaveLine>,
    /// One for each time zone that its nodes have.
    pub(crate) windows: Vec<WindowLine>,
}

pub(crate) struct WindowLine {
    /// `None` for the policy's own.
    pub(crate) zone: Option<String>,
    /// Such as `opens in 2h`.
    pub(crate) state: String,
    pub(crate) spans: Vec<Range<Timestamp>>,
}

pub(crate) struct WaveLine {
    pub(crate) number: usize,
    /// Such as `soaking`.
    pub(crate) state: &'static str,
    pub(crate) tone: Tone,
    /// Its nodes, approval, soak and gates, in words.
    pub(crate) facts: Vec<String>,
    pub(crate) parts: Vec<(Part, Range<Timestamp>)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Part {
    Work,
    Soak,
    Forecast,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    Passed,
    Stopped,
    Soaking { until: Timestamp },
    AwaitsGate,
    AwaitsApproval,
    UnderWay,
    Ahead,
}

impl Timeline {
    /// `None` for a rollout that has no nodes.
    pub(crate) fn of(
        rollout: &Rollout,
        forecast: Option<&Forecast>,
        fleet: &Fleet,
        now: Timestamp,
    ) -> Option<Self> {
        let (record, policy) =
            (&*rollout.record, rollout.policy.as_ref().unwrap_or(Policy::none()));
        let nodes = record.nodes.nodes();
        // A rollout that has stopped no longer says how many waves it has, and its policy may be gone.
        let reached = nodes.iter().filter_map(|node| node.wave).max().unwrap_or(1) as usize;
        let at_least = policy.wave_ends(nodes.len()).len().max(reached.min(MOST_WAVES));
        let planned = record.status.wave.map_or(at_least, |it| it.of.clamp(1, MOST_WAVES));
        let mut members = vec![Vec::new(); planned];
        for node in
            nodes.iter().filter(|node| node.started.is_some() && node.state != NodeState::Pending)
        {
            // An edit of the policy may have left fewer waves.
            members[(node.wave.unwrap_or(1) as usize).clamp(1, planned) - 1].push(node);
        }
        let gates = policy.gate_names(rollout.found.kind.is_upgrade()).join(", ");
        let (mut waves, mut expected_from) = (Vec::new(), now);
        for (number, members) in (1..).zip(&members) {
            let stage = stage(record, number, !members.is_empty());
            let mut parts = past_parts(members, stage, policy.soak(), now);
            let ends = forecast.and_then(|it| it.waves.iter().find(|wave| wave.wave == number));
            if let Some(ends) = ends.filter(|_| stage != Stage::Passed).map(|it| it.ends) {
                let from =
                    parts.last().map_or(expected_from, |(_, last)| last.end.max(expected_from));
                parts.extend((from < ends).then_some((Part::Forecast, from..ends)));
                expected_from = expected_from.max(ends);
            }
            let facts = [
                (!members.is_empty()).then(|| text::count(members.len(), "node")),
                approval(record, policy, number, stage),
                soak(stage, policy.soak(), now),
                gate(record, &gates, stage),
            ];
            let (label, tone) = stage.label();
            waves.push(WaveLine {
                number,
                state: label,
                tone,
                facts: facts.into_iter().flatten().collect(),
                parts,
            });
        }

        let is_moving = rollout.found.is_open() && rollout.found.condition("Ready").is_none();
        let parts =
            waves.iter().flat_map(|wave| &wave.parts).flat_map(|(_, it)| [it.start, it.end]);
        let times: Vec<_> =
            parts.chain(record.spec.began).chain(is_moving.then_some(now)).collect();
        let start = *times.iter().min().filter(|_| !nodes.is_empty())?;
        let span = start..(*times.iter().max()?).max(start + SignedDuration::from_secs(1));
        Some(Self { windows: windows(policy, nodes, fleet, &span, now), span, waves })
    }
}

fn stage(record: &Record, number: usize, has_begun: bool) -> Stage {
    let (status, found) = (&record.status, &record.status.findings);
    let current = found.wave.passed + 1;
    let is_over = status.phase == Phase::Completed || found.established.is_some();
    if is_over || number < current || number == current && found.wave.is_proven {
        return Stage::Passed;
    }
    if waiting_wave(record) == Some(number) {
        return Stage::AwaitsApproval;
    }
    if number > current {
        return Stage::Ahead;
    }
    let of_wait = |wait: &Wait| match wait {
        Wait::Stopped { .. } | Wait::Withdrawn { .. } | Wait::DarkSites { .. } => {
            Some(Stage::Stopped)
        }
        Wait::Soak { until } => Some(Stage::Soaking { until: *until }),
        Wait::Gate { .. } => Some(Stage::AwaitsGate),
        _ => None,
    };
    let halted = status.halt.as_ref().map(|_| Stage::Stopped);
    let plain = if has_begun { Stage::UnderWay } else { Stage::Ahead };
    halted.or_else(|| status.waits.iter().find_map(of_wait)).unwrap_or(plain)
}

impl Stage {
    fn label(self) -> (&'static str, Tone) {
        match self {
            Self::Passed => ("passed", Tone::Good),
            Self::Stopped => ("stopped", Tone::Bad),
            Self::Soaking { .. } => ("soaking", Tone::Plain),
            Self::AwaitsGate => ("waits for a gate", Tone::Doubtful),
            Self::AwaitsApproval => ("waits for approval", Tone::Doubtful),
            Self::UnderWay => ("under way", Tone::Plain),
            Self::Ahead => ("not started", Tone::Faint),
        }
    }
}

/// The record keeps no times of past soaks, so one is drawn at the policy's length.
fn past_parts(
    members: &[&NodeStatus],
    stage: Stage,
    soak: SignedDuration,
    now: Timestamp,
) -> Vec<(Part, Range<Timestamp>)> {
    let end_of =
        |node: &&NodeStatus| if node.state == NodeState::Running { Some(now) } else { node.time };
    let start = members.iter().filter_map(|node| node.started).min();
    let Some((start, end)) = start.zip(members.iter().filter_map(end_of).max()) else {
        return Vec::new();
    };
    let soaks_until = match stage {
        Stage::Passed | Stage::AwaitsGate => (end + soak).min(now),
        Stage::Soaking { until } => until,
        _ => end,
    };
    let soaking = (soaks_until > end).then_some((Part::Soak, end..soaks_until));
    [(Part::Work, start..end.max(start))].into_iter().chain(soaking).collect()
}

fn approval(record: &Record, policy: &Policy, number: usize, stage: Stage) -> Option<String> {
    let mut given =
        record.status.actions.iter().filter(|it| it.action == Verb::Approve && !it.ignored);
    let given = given.find(|it| it.wave == Some(number)).map(|it| format!("approved by {}", it.by));
    let is_needed = policy.needs_approval() && number > 1 && stage == Stage::Ahead;
    given.or_else(|| is_needed.then(|| "will need approval".to_owned()))
}

fn soak(stage: Stage, soak: SignedDuration, now: Timestamp) -> Option<String> {
    match stage {
        Stage::Soaking { until } => {
            Some(format!("soak ends in {}", brief(until.duration_since(now))))
        }
        _ => soak.is_positive().then(|| format!("soak of {}", brief(soak))),
    }
}

fn gate(record: &Record, gates: &str, stage: Stage) -> Option<String> {
    let failure = record.status.findings.failed_gate.as_ref();
    match (stage, failure) {
        (Stage::Stopped, Some(failure)) => Some(failure.clone()),
        _ if gates.is_empty() => None,
        (Stage::Passed, _) => Some(format!("gates passed: {gates}")),
        _ => Some(format!("gates: {gates}")),
    }
}

fn windows(
    policy: &Policy,
    nodes: &[NodeStatus],
    fleet: &Fleet,
    span: &Range<Timestamp>,
    now: Timestamp,
) -> Vec<WindowLine> {
    let mut zones = BTreeMap::new();
    for node in nodes.iter().filter_map(|node| fleet.get(&node.name)) {
        zones.entry(policy.zone_labels().find_map(|key| node.labels.get(key))).or_insert(node);
    }
    let line = |(zone, node): (Option<&str>, &Arc<Node>)| {
        let until = |end| move |window: &Range<Timestamp>| window.start <= end;
        let spans = joined(policy.windows_of(node, span.start).take_while(until(span.end)));
        let coming = joined(policy.windows_of(node, now).take_while(until(now + OVER_A_WEEK)));
        let state = match coming.first()? {
            next if next.start > now => {
                format!("opens in {}", brief(next.start.duration_since(now)))
            }
            next if next.end > now + OVER_A_WEEK => "always open".to_owned(),
            next => format!("closes in {}", brief(next.end.duration_since(now))),
        };
        Some(WindowLine { zone: zone.map(str::to_owned), state, spans })
    };
    zones.into_iter().filter_map(line).collect()
}

/// A window that opens as another closes is part of it.
fn joined(windows: impl Iterator<Item = Range<Timestamp>>) -> Vec<Range<Timestamp>> {
    let mut all: Vec<Range<_>> = Vec::new();
    for window in windows.take(MOST_WINDOWS) {
        match all.last_mut() {
            Some(last) if last.end >= window.start => last.end = window.end,
            _ => all.push(window),
        }
    }
    all
}
