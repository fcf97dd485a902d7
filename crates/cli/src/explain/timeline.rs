//! A rollout's waves in time: what has happened, and what the forecast expects.

use std::collections::BTreeMap;
use std::ops::Range;

use jiff::{SignedDuration, Timestamp};
use nodeward_api::{Phase, Verb, Wait};
use nodeward_core::task::{NodeState, NodeStatus};
use nodeward_core::{Fleet, text};
use nodeward_rollout::{Policy, Record};

use crate::job::{Forecast, waiting_wave};
use crate::live::Rollout;
use crate::show::{Tone, brief};

const MOST_ZONES: usize = 6;
const MOST_WINDOWS: usize = 100;

pub(crate) struct Timeline {
    /// It covers all parts.
    pub(crate) span: Range<Timestamp>,
    pub(crate) waves: Vec<WaveLine>,
    /// For each time zone: its name if nodes have their own, and its windows up to the first after `span`.
    pub(crate) windows: Vec<(String, Vec<Range<Timestamp>>)>,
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
        let planned =
            record.status.wave.map_or_else(|| policy.wave_ends(nodes.len()).len(), |it| it.of);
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
            let (state, tone) = stage.label();
            waves.push(WaveLine {
                number,
                state,
                tone,
                facts: facts.into_iter().flatten().collect(),
                parts,
            });
        }

        let is_moving = rollout.found.is_open() && !rollout.found.has_ended();
        let parts =
            waves.iter().flat_map(|wave| &wave.parts).flat_map(|(_, it)| [it.start, it.end]);
        let times: Vec<_> =
            parts.chain(record.spec.began).chain(is_moving.then_some(now)).collect();
        let start = *times.iter().min().filter(|_| !nodes.is_empty())?;
        let span = start..(*times.iter().max()?).max(start + SignedDuration::from_secs(1));
        Some(Self { windows: windows(policy, nodes, fleet, &span), span, waves })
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
) -> Vec<(String, Vec<Range<Timestamp>>)> {
    let mut zones = BTreeMap::new();
    for node in nodes.iter().filter_map(|node| fleet.get(&node.name)) {
        let values: Vec<_> =
            policy.zone_labels().filter_map(|key| node.labels.get(key)).take(1).collect();
        zones.entry(values).or_insert(node);
    }
    let line = |(zone, node): (Vec<&str>, _)| {
        let mut spans: Vec<Range<_>> = Vec::new();
        for window in policy.windows_of(node, span.start).take(MOST_WINDOWS) {
            let is_last = window.end > span.end;
            spans.push(window);
            if is_last {
                break;
            }
        }
        (!spans.is_empty()).then(|| (zone.concat(), spans))
    };
    zones
        .into_iter()
        .map(|(zone, node)| (zone, &**node))
        .filter_map(line)
        .take(MOST_ZONES)
        .collect()
}
