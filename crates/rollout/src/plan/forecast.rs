//! When each wave should end: the planner itself, run in virtual time on nodes that all succeed.

use std::collections::{HashMap, HashSet};

use jiff::{SignedDuration, Timestamp};
use nodeward_api::policy::{Approval, OnFailure};
use nodeward_api::{Cause, NodeRolloutStatus, Pace, Wait};
use nodeward_core::task::{JobStatus, NodeEvent, NodeState, NodeStatus, NodeTask, Outcome, Stage};
use nodeward_core::{Fence, Fleet, Node};

use super::{Freshness, Inputs, Memory, Plan, World, plan};
use crate::{AtNode, Impact, Observation, Policy, Progress, Record, Step, Task, Terms};

/// After so many looks at a node, the rest is extrapolated. That keeps any job to a few seconds.
const MOST_LOOKS: usize = 4_000_000;
/// What a pass costs besides, in looks.
const LOOKS_PER_PASS: usize = 100;
/// Every window opens within this time.
const EIGHT_DAYS: SignedDuration = SignedDuration::from_hours(8 * 24);
const PREPARED: Stage = Stage { action: "Prepared", event: "", state: "" };

/// All that a plan or a forecast knows beside the job.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Situation<'a> {
    /// All Nodes.
    pub fleet: &'a Fleet,
    /// The controller's `--eligible-nodes`.
    pub fence: &'a Fence,
    /// The node that the controller runs on.
    pub own_node: Option<&'a str>,
    /// Whether the controller's task Pods use the node's network.
    pub has_host_network: bool,
    /// How long nodes have taken in an earlier job, for one that has not measured that itself.
    pub pace: Pace,
    /// For a revision: the record that says what its nodes have already.
    pub previous: Option<&'a Record>,
    /// The time.
    pub now: Timestamp,
}

/// What should happen if no node fails, no site goes dark, and each approval is given at once.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Forecast {
    /// The waves that have yet to end.
    pub waves: Vec<WaveForecast>,
    /// What takes the most time, and how much.
    pub bottleneck: Option<(Bottleneck, SignedDuration)>,
    /// How long a node is taken to need, if no duration has been measured.
    pub assumed: Option<SignedDuration>,
    /// The nodes that wait for something with no known end, and so are not in it.
    pub left_out: Vec<String>,
}

/// One wave of a [`Forecast`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct WaveForecast {
    /// Counted from 1.
    pub number: usize,
    /// Its nodes that have yet to start, in the order that they would.
    pub nodes: Vec<String>,
    /// When it ends, with its soak.
    pub ends: Timestamp,
}

/// What a rollout spends its time on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Bottleneck {
    /// Nodes are at work, and nothing else waits.
    Work,
    /// All slots are taken.
    Concurrency,
    /// A topology budget is full.
    Budgets,
    /// The default canary goes alone.
    Canary,
    /// A wave soaks.
    Soaks,
    /// No window is open.
    Windows,
}

impl Forecast {
    /// When the whole should end.
    pub fn ends(&self) -> Option<Timestamp> {
        self.waves.last().map(|wave| wave.ends)
    }
}

impl<'a> Situation<'a> {
    /// With a controller that runs outside the fleet, and no measured durations.
    pub fn new(fleet: &'a Fleet, fence: &'a Fence, now: Timestamp) -> Self {
        Self {
            fleet,
            fence,
            own_node: None,
            has_host_network: false,
            pace: Pace::default(),
            previous: None,
            now,
        }
    }

    pub(super) fn world(&self, now: Timestamp) -> World<'a> {
        let Self { fleet, fence, own_node, has_host_network, .. } = *self;
        let freshness = Freshness::PERFECT;
        World { fleet, fence, own_node, has_host_network, freshness, now, wall_clock: now }
    }

    /// For a job that is running, as if it were not paused. `disrupts` is its task's.
    pub fn forecast(&self, record: &Record, policy: &Policy, disrupts: bool) -> Option<Forecast> {
        let terms = Terms::parse_accepted(&record.fields()?).ok()?;
        let task = Projected { disrupts, ..Projected::default() };
        Some(self.project(task, &terms, policy, (record.nodes.clone(), &record.status)))
    }

    pub(super) fn project(
        &self,
        mut task: Projected,
        terms: &Terms,
        policy: &Policy,
        (mut status, stored): (JobStatus, &NodeRolloutStatus),
    ) -> Forecast {
        let mut policy = policy.clone();
        (policy.approval, policy.on_failure) = (Approval::Automatic, Some(OnFailure::Pause));
        (policy.gates.workloads, policy.gates.remote) = (false, Vec::new());
        let pace = if stored.pace == Pace::default() { self.pace } else { stored.pace };
        let durations = Durations::of(pace, task.disrupts);
        let left_out = leave_out_waiting(&task, &mut status, self.now);
        let memory = Memory::resuming(&status, stored);
        for node in status.running().map(|position| &status.nodes()[position]) {
            // Nothing says how far it has come.
            let is_at_work = !node.reason.is_empty() && node.reason.cause.is_none();
            task.ends.extend(
                is_at_work.then(|| (node.name.clone(), (self.now + durations.rest / 2, false))),
            );
        }
        let mut run = Projection {
            forecast: Forecast { assumed: durations.assumed, left_out, ..Forecast::default() },
            spent: HashMap::new(),
            now: self.now,
            situation: self,
            policy: &policy,
            terms,
            durations,
            task,
            status,
            memory,
        };
        run.run();
        run.forecast
    }
}

/// Ends the nodes that wait for who knows how long, and gives their names.
fn leave_out_waiting(task: &Projected, status: &mut JobStatus, now: Timestamp) -> Vec<String> {
    let waits = |node: &&NodeStatus| match &node.reason.cause {
        _ if node.state != NodeState::Pending => false,
        Some(Cause::RunsController | Cause::AwaitsSize | Cause::AwaitsWindow) => false,
        _ => !node.reason.is_empty(),
    };
    let names: Vec<_> = status.nodes().iter().filter(waits).map(|node| node.name.clone()).collect();
    for name in &names {
        let event = NodeEvent::Ended(Outcome::Absent, "".into());
        // Only a job that has ended refuses this, and that has nothing to forecast.
        task.report_node(status, name, event, now).ok();
    }
    names
}

#[derive(Clone, Copy)]
struct Durations {
    whole: SignedDuration,
    preparation: SignedDuration,
    rest: SignedDuration,
    assumed: Option<SignedDuration>,
    /// What [`in_steps`](Self::in_steps) has left over so far.
    remainder: SignedDuration,
}

impl Durations {
    fn of(pace: Pace, disrupts: bool) -> Self {
        let guess = SignedDuration::from_mins(if disrupts { 3 } else { 1 });
        let (preparation, rest) = (pace.preparation.get(), pace.rest.get());
        let sum = preparation.into_iter().chain(rest).reduce(|a, b| a + b);
        let measured = pace.whole.get().or(sum);
        let whole = measured.unwrap_or(guess).max(SignedDuration::from_millis(1));
        Self {
            whole,
            preparation: preparation.unwrap_or(whole / 2),
            rest: rest.unwrap_or(whole),
            assumed: measured.is_none().then_some(guess),
            remainder: SignedDuration::ZERO,
        }
    }

    /// A multiple of the shortest duration, so that many nodes end in one pass. The mean stays right.
    fn in_steps(&mut self, duration: SignedDuration) -> SignedDuration {
        let step = self.preparation.min(self.rest).min(self.whole).as_millis().max(1);
        let owed = duration + self.remainder;
        let steps = SignedDuration::from_millis_i128(owed.as_millis() / step * step);
        self.remainder = owed - steps;
        steps
    }
}

/// A task whose every node succeeds on time.
#[derive(Default)]
pub(super) struct Projected {
    pub(super) disrupts: bool,
    /// By node, where it is not the architecture.
    pub(super) canary_groups: HashMap<String, String>,
    /// The nodes that other jobs hold.
    pub(super) held: HashSet<String>,
    /// For each node with a slot: when its work ends, and whether that only prepares it.
    ends: HashMap<String, (Timestamp, bool)>,
}

impl NodeTask for Projected {
    fn stages(&self) -> &'static [Stage] {
        &[PREPARED]
    }
}

impl Task for Projected {
    fn observe(&self, at: &AtNode) -> Observation {
        let idle = |is_prepared| match (at.is_early, is_prepared) {
            (true, true) => {
                Observation::from(Progress::Parked(String::new())).because(Cause::AwaitsWindow)
            }
            (true, false) => Observation::from(Progress::Ready).impact(Impact::Harmless),
            (false, _) => Observation::from(Progress::Ready).impact(Impact::Preparing),
        };
        match self.ends.get(&at.node.name) {
            None => idle(!at.status.actions.is_empty()),
            Some(&(end, prepares)) if at.now < end => {
                let impact = if prepares { Impact::Harmless } else { Impact::Changing };
                Observation::from(Progress::Untimed(String::new())).impact(impact).wake_at(end)
            }
            Some((_, true)) => {
                Observation::from(Progress::Parked(String::new())).passed(PREPARED).wake_at(at.now)
            }
            Some((_, false)) => Progress::Ended(Outcome::Succeeded, String::new()).into(),
        }
    }

    fn start(&self, _: &AtNode) -> Vec<Step> {
        Vec::new()
    }

    fn disrupts(&self) -> bool {
        self.disrupts
    }

    fn canary_group(&self, node: &Node) -> String {
        self.canary_groups.get(&node.name).unwrap_or(&node.architecture).clone()
    }

    fn is_held(&self, node: &Node) -> bool {
        self.held.contains(&node.name)
    }
}

struct Projection<'a> {
    situation: &'a Situation<'a>,
    terms: &'a Terms,
    policy: &'a Policy,
    durations: Durations,
    task: Projected,
    status: JobStatus,
    memory: Memory,
    now: Timestamp,
    spent: HashMap<Bottleneck, SignedDuration>,
    forecast: Forecast,
}

impl Projection<'_> {
    fn run(&mut self) {
        // The record names the groups as the real task does.
        if !self.memory.findings.proven.is_empty() && self.task.canary_groups.is_empty() {
            let groups = self.situation.fleet.values().map(|node| node.architecture.clone());
            self.memory.findings.proven.extend(groups);
        }
        let mut looks = 0;
        while !self.status.state().is_finished() {
            let number = self.memory.findings.wave.passed + 1;
            let plan = self.pass();
            let started = self.time_new_slots();
            self.wave(number).nodes.extend(started);
            looks += LOOKS_PER_PASS + plan.looks + self.situation.fleet.len() / 50;
            let Some(next) = plan.wake_at.map(|time| time.max(self.now)) else { break };
            if looks > MOST_LOOKS {
                self.extrapolate();
                break;
            }
            if self.is_stuck(&plan) {
                break;
            }
            *self.spent.entry(self.bottleneck(&plan)).or_default() += next.duration_since(self.now);
            self.now = next;
            if self.now >= self.situation.now + self.durations.whole {
                self.task.held.clear();
            }
        }
        self.conclude();
    }

    fn pass(&mut self) -> Plan {
        let findings = self.memory.findings.clone();
        let world = self.situation.world(self.now);
        let inputs = Inputs::alone(world, &self.task, self.terms, self.policy, &findings);
        let mut plan = plan(&inputs, &mut self.status, &mut self.memory);
        // Changed nodes that are down now stay so here, which must not end the forecast.
        if plan.waits.iter().any(|it| matches!(it, Wait::Stopped { .. } | Wait::DarkSites { .. })) {
            (self.memory.is_resumed, plan.wake_at) = (true, Some(self.now));
        }
        if !self.task.held.is_empty() {
            let released = self.situation.now + self.durations.whole;
            plan.wake_at = plan.wake_at.into_iter().chain([released]).min();
        }
        plan
    }

    /// Gives an end to the work of each node that has just got a slot. Returns those that are new to their wave.
    fn time_new_slots(&mut self) -> Vec<String> {
        self.task.ends.retain(|name, _| self.memory.has_slot(name));
        let mut openings = crate::policy::Openings::new(&self.policy.windows, self.now);
        let mut started = Vec::new();
        for node in self.status.running().map(|position| &self.status.nodes()[position]) {
            if !self.memory.has_slot(&node.name) || self.task.ends.contains_key(&node.name) {
                continue;
            }
            let window = self.situation.fleet.get(&node.name).map(|node| openings.next(node));
            let prepares = matches!(window, Some(Ok(window)) if window.start > self.now);
            let duration = match (prepares, node.actions.is_empty()) {
                (true, _) => self.durations.preparation,
                (false, true) => self.durations.whole,
                (false, false) => self.durations.rest,
            };
            let end = self.now + self.durations.in_steps(duration);
            self.task.ends.insert(node.name.clone(), (end, prepares));
            started.extend((node.started == Some(self.now)).then(|| node.name.clone()));
        }
        started
    }

    /// The wave of this number, which lasts at least until now.
    fn wave(&mut self, number: usize) -> &mut WaveForecast {
        let waves = &mut self.forecast.waves;
        if waves.last().is_none_or(|wave| wave.number != number) {
            waves.push(WaveForecast { number, nodes: Vec::new(), ends: self.now });
        }
        let last = waves.len() - 1;
        waves[last].ends = self.now;
        &mut waves[last]
    }

    /// Windows open again and again, also for nodes that a budget holds back for good.
    fn is_stuck(&self, plan: &Plan) -> bool {
        let idle_since = self.status.time().unwrap_or(self.now).max(self.situation.now);
        let longest_wait = self.policy.soak + self.policy.ignore_down_after + EIGHT_DAYS;
        plan.demand.held == 0 && self.now > idle_since + longest_wait
    }

    fn bottleneck(&self, plan: &Plan) -> Bottleneck {
        let of_wait = |wait: &Wait| match wait {
            Wait::Budget { .. } | Wait::Seed { .. } => Some(Bottleneck::Budgets),
            Wait::Canary { .. } => Some(Bottleneck::Canary),
            Wait::Soak { .. } => Some(Bottleneck::Soaks),
            Wait::Window { .. } if plan.demand.held == 0 => Some(Bottleneck::Windows),
            _ => None,
        };
        let is_full = plan.demand.held >= self.terms.concurrency.get();
        match plan.waits.iter().filter_map(of_wait).max() {
            _ if is_full && self.status.tally().pending > 0 => Bottleneck::Concurrency,
            waited => waited.unwrap_or(Bottleneck::Work),
        }
    }

    /// Ends the nodes that are left at the rate so far.
    fn extrapolate(&mut self) {
        let soaks = self.spent.get(&Bottleneck::Soaks).copied().unwrap_or_default();
        let done = self.forecast.waves.iter().map(|wave| wave.nodes.len()).sum::<usize>();
        let count = |nodes: usize| u32::try_from(nodes).unwrap_or(u32::MAX);
        let busy = (self.now.duration_since(self.situation.now) - soaks).unsigned_abs();
        let per_node = (busy / count(done).max(1))
            .max(self.durations.whole.unsigned_abs() / count(self.terms.concurrency.get()));
        let total = self.status.nodes().len();
        let mut started =
            self.status.nodes().iter().filter(|it| super::memory::has_started(it)).count();
        let mut left: Vec<_> =
            self.status.pending_from(0).map(|at| self.status.nodes()[at].name.clone()).collect();
        let ends = self.policy.wave_ends(total).into_iter().filter(|end| *end >= started);
        for (number, end) in (self.memory.findings.wave.passed + 1..).zip(ends.collect::<Vec<_>>())
        {
            let nodes: Vec<_> = left.drain(..(end - started).min(left.len())).collect();
            started = end;
            self.now += per_node * count(nodes.len());
            if !left.is_empty() || self.task.disrupts {
                self.now += self.policy.soak;
            }
            self.wave(number).nodes.extend(nodes);
            if left.is_empty() {
                break;
            }
        }
        self.status = JobStatus::default();
    }

    fn conclude(&mut self) {
        let stuck = self.status.nodes().iter().filter(|node| node.outcome().is_none());
        let stuck: Vec<_> = stuck.map(|node| node.name.clone()).collect();
        if !stuck.is_empty() {
            // The wave ends with its last node, and not after the wait for those.
            let last = self.status.time().unwrap_or(self.now).max(self.situation.now);
            let waited = self.now.duration_since(last);
            self.spent.entry(Bottleneck::Windows).and_modify(|spent| *spent -= waited);
            self.forecast
                .waves
                .last_mut()
                .into_iter()
                .for_each(|wave| wave.ends = last + self.policy.soak);
        }
        self.forecast.left_out.extend(stuck);
        let spent = self.spent.iter().map(|(cause, time)| (*time, *cause));
        let most = spent.filter(|(time, _)| time.is_positive()).max();
        self.forecast.bottleneck = most.map(|(time, cause)| (cause, time));
    }
}
