//! A model of an upgrade: a check, a claim, and a swap that is undone unless it is confirmed in time.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use nodeward_api::{Cause, Workload};
use nodeward_core::Node;
use nodeward_core::task::{NodeStatus, NodeTask, Outcome, Stage};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::shops::{NODES, Shops};
use crate::gates::WorkloadState;
use crate::{AtNode, Impact, Interruption, Limit, NewPod, Observation, Progress, Step, Task};

pub(super) const CHECK: Stage = Stage { action: "Check", event: "Check", state: "Checking" };
const COMMIT_WITHIN: SignedDuration = SignedDuration::from_mins(15);
const CHECK_IS_FRESH: SignedDuration = SignedDuration::from_mins(30);
const CHECK_IS_VALID: SignedDuration = SignedDuration::from_hours(1);
const VETO_IS_CHECKED_EVERY: SignedDuration = SignedDuration::from_mins(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Release {
    Good,
    /// Within an hour of its commit.
    KillsAgent,
    /// At once, or within an hour.
    KillsWorkloads,
    DarkensSite,
}

/// What a host reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Report {
    Checked,
    Vetoed,
    Committed,
    Interrupted(Interruption),
}

/// A node's last check or claim. It is in the cluster, and so outlasts a controller.
#[derive(Clone, Copy, Debug)]
struct Work {
    revision: u32,
    attempt: u32,
    /// The version that the node had.
    from: u32,
    is_claim: bool,
    is_early: bool,
    began: Timestamp,
    /// With when it reaches the cluster.
    report: (Timestamp, Report),
}

#[derive(Clone, Copy, Default)]
struct Host {
    work: Option<Work>,
    has_payload: bool,
    /// Once its swap has ended.
    version: u32,
    workloads_fail_at: Option<Timestamp>,
}

pub(super) struct Hosts {
    release: Release,
    /// The version that is rolled out. All hosts begin with 0.
    pub(super) target: u32,
    /// `None` for a job.
    revision: Option<u32>,
    all: Vec<Host>,
    random: StdRng,
    /// When reports are due, and whose.
    pub(super) reports: BTreeSet<(Timestamp, usize)>,
    /// The true time, which the controller's clock may not show.
    pub(super) now: Timestamp,
}

pub(super) fn number(name: &str) -> usize {
    name.parse().unwrap()
}

impl Hosts {
    pub(super) fn new(seed: u64, release: Release, now: Timestamp) -> Self {
        let (all, random) = (vec![Host::default(); NODES], StdRng::seed_from_u64(seed + (1 << 32)));
        Self { release, target: 1, revision: None, all, random, reports: BTreeSet::new(), now }
    }

    pub(super) fn has_release(&self, node: usize) -> bool {
        self.all[node].version == self.target
    }

    /// As its Node shows it.
    fn version(&self, node: usize) -> u32 {
        let Host { work, version, .. } = self.all[node];
        work.filter(|_| self.is_claimed(node)).map_or(version, |work| work.from)
    }

    pub(super) fn begin_revision(&mut self, target: u32, release: Release) {
        let revision = self.revision.map_or(1, |last| last + 1);
        (self.revision, self.target, self.release) = (Some(revision), target, release);
        self.all.iter_mut().for_each(|host| host.has_payload = false);
    }

    /// A release's own, or the one that the node is sent back to.
    pub(super) fn target_of(&self, status: &NodeStatus) -> u32 {
        status.findings().returns_to.parse().unwrap_or(self.target)
    }

    pub(super) fn is_claimed(&self, node: usize) -> bool {
        self.all[node].work.is_some_and(|work| work.is_claim && self.now < work.report.0)
    }

    /// From half of `usual` to twice as long, in whole half minutes.
    fn duration(&mut self, usual_minutes: f64) -> SignedDuration {
        let noisy = usual_minutes * 2_f64.powf(self.random.random_range(-1.0..1.0));
        SignedDuration::from_secs_f64((noisy * 2.0).round().max(1.0) * 30.0)
    }

    pub(super) fn take_step(&mut self, status: &NodeStatus, step: &Step, shops: &mut Shops) {
        let (node, attempt) = (number(&status.name), status.attempt);
        let (revision, from) = (self.revision.unwrap_or(0), self.all[node].version);
        let start = shops.reachable_from(node, self.now);
        let (is_claim, is_early) = match step {
            Step::CreatePod(pod) => (false, pod.stage == "early"),
            _ => (true, false),
        };
        let report = match is_claim {
            _ if start == Timestamp::MAX => (start, Report::Checked),
            false => self.check(node, start, shops),
            true => self.swap((node, self.target_of(status)), start, shops),
        };
        self.all[node].work =
            Some(Work { revision, attempt, from, is_claim, is_early, began: self.now, report });
        self.reports.insert((report.0, node));
    }

    fn check(&mut self, node: usize, start: Timestamp, shops: &Shops) -> (Timestamp, Report) {
        let had_payload = std::mem::replace(&mut self.all[node].has_payload, true);
        let end = start + self.duration(if had_payload { 0.5 } else { 8.0 });
        let report =
            if shops.is_vetoed_on_host(node, end) { Report::Vetoed } else { Report::Checked };
        (shops.reachable_from(node, end), report)
    }

    fn swap(
        &mut self,
        (node, version): (usize, u32),
        start: Timestamp,
        shops: &mut Shops,
    ) -> (Timestamp, Report) {
        let checked = self.all[node].work.unwrap().began;
        if start > checked + CHECK_IS_VALID || shops.is_vetoed_on_host(node, start) {
            return (start, Report::Interrupted(Interruption::Untouched));
        }
        let confirmed = shops.reachable_from(node, start + self.duration(3.0));
        if confirmed > start + COMMIT_WITHIN {
            return (confirmed, Report::Interrupted(Interruption::Unconfirmed));
        }
        (self.all[node].version, self.all[node].workloads_fail_at) = (version, None);
        let soon = confirmed + SignedDuration::from_mins(self.random.random_range(-30..60).max(0));
        match self.release {
            _ if version != self.target => {}
            Release::Good => {}
            Release::KillsAgent => shops.kill(node, false, soon),
            Release::KillsWorkloads => self.all[node].workloads_fail_at = Some(soon),
            Release::DarkensSite => {
                shops.kill(node, true, confirmed + SignedDuration::from_hours(1));
            }
        }
        (confirmed, Report::Committed)
    }

    /// The control plane marks the Pods of a node that `is_down` as not Ready.
    pub(super) fn workloads(&self, node: usize, is_down: bool) -> Vec<WorkloadState> {
        let fails =
            is_down || self.all[node].workloads_fail_at.is_some_and(|time| time <= self.now);
        let counts =
            Workload { name: "the till".into(), ready: (!fails).into(), ..Workload::default() };
        vec![WorkloadState { counts, trouble: fails.then(|| "it hangs".into()), failure: None }]
    }

    fn observe_claim(&self, work: Work) -> Observation {
        let ended = |outcome| Observation::from(Progress::Ended(outcome, String::new()));
        match work.report {
            (time, _) if self.now < time => {
                let mut working = Observation::from(Progress::Working("installing".into()));
                working.limit =
                    Some(Limit { name: "commitWithin", duration: COMMIT_WITHIN, step: 0 });
                working
            }
            (_, Report::Interrupted(interruption)) => {
                Observation { interruption: Some(interruption), ..ended(Outcome::Failed) }
            }
            _ => ended(Outcome::Succeeded),
        }
    }
}

impl NodeTask for Hosts {
    fn stages(&self) -> &'static [Stage] {
        &[CHECK]
    }
}

impl Task for Hosts {
    fn observe(&self, at: &AtNode) -> Observation {
        let node = number(&at.node.name);
        let ours = (self.revision.unwrap_or(0), at.status.attempt);
        let work = self.all[node].work.filter(|it| (it.revision, it.attempt) == ours);
        let impact = if at.is_early { Impact::Harmless } else { Impact::Preparing };
        let idle = |progress| Observation::from(progress).impact(impact);
        let in_a_slot = |step: Step| {
            if at.has_slot {
                idle(Progress::Working(String::new())).then(step)
            } else {
                idle(Progress::Ready)
            }
        };
        let check = || {
            let stage = if at.is_early { "early" } else { "check" };
            in_a_slot(NewPod::new(stage, 0, k8s_openapi::api::core::v1::PodSpec::default()).into())
        };
        let is_there = self.version(node) == self.target_of(at.status);
        let work = match work {
            Some(work) => work,
            None if self.revision.is_none() => return check(),
            None if !at.node.is_ready() && !at.has_slot => return idle(Progress::Ready),
            None if self.is_claimed(node) => return idle(Progress::Parked("claimed".into())),
            None if is_there => return Progress::Ended(Outcome::Unchanged, String::new()).into(),
            None => return check(),
        };
        let age = self.now.duration_since(work.began);
        match work.report {
            _ if work.is_claim => self
                .observe_claim(work)
                .versions(work.from.to_string(), self.version(node).to_string()),
            (time, _) if self.now < time => idle(Progress::Working("checking".into())),
            (_, Report::Vetoed) if age < VETO_IS_CHECKED_EVERY => {
                idle(Progress::Parked(String::new()))
                    .because(Cause::VetoedOnHost)
                    .wake_at(at.now + VETO_IS_CHECKED_EVERY - age)
            }
            (_, Report::Checked) if at.is_early => {
                idle(Progress::Parked(String::new())).because(Cause::AwaitsWindow).passed(CHECK)
            }
            (_, Report::Checked) if !work.is_early && age < CHECK_IS_FRESH => {
                let mut claiming =
                    in_a_slot(Step::PatchNodeStatus(serde_json::Value::Null)).passed(CHECK);
                if at.has_slot {
                    (claiming.impact, claiming.permits) =
                        (Impact::Beginning, vec![work.attempt.to_string()]);
                    claiming.steps.retain(|_| at.has_permits(&claiming.permits));
                }
                claiming
            }
            _ => check(),
        }
    }

    fn start(&self, at: &AtNode) -> Vec<Step> {
        self.observe(&AtNode { has_slot: true, ..*at }).steps
    }

    fn disrupts(&self) -> bool {
        true
    }

    fn is_current(&self, node: &Node) -> Option<bool> {
        Some(self.version(number(&node.name)) == self.target)
    }

    fn way_back(&self, node: &Node, status: &NodeStatus) -> Option<Result<String, String>> {
        self.is_current(node)?.then(|| Ok(status.historic_version.clone()))
    }

    fn is_held(&self, node: &Node) -> bool {
        self.is_claimed(number(&node.name))
    }
}
