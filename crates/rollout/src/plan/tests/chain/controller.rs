//! What the engine does around the planner, and the checks on each swap that it begins.

use jiff::{SignedDuration, Timestamp};
use nodeward_api::policy::OnFailure;
use nodeward_api::{NodeRolloutSpec, NodeRolloutStatus};
use nodeward_core::task::{JobStatus, NodeTask};
use nodeward_core::{Fence, Fleet};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::json;

use super::START;
use super::hosts::{CHECK, Hosts, Release, number};
use super::shops::{NODES, Shops, WINDOW};
use crate::plan::{Freshness, Inputs, Memory, Plan, World, begin, begin_open, plan};
use crate::record::{self, Record, tests::Server};
use crate::{Forecast, Policy, Situation, Step, Terms, render};

pub(super) const FIRST_WAVE: usize = 12;
const CONCURRENCY: usize = 50;
/// Time moves in steps of this many seconds.
const TICK: i64 = 60;
/// The controller attends at once to the nodes that it works on or watches. To the rest it comes this
/// late, which keeps two weeks to a few thousand passes.
const LATE_TO_WAKE: SignedDuration = SignedDuration::from_mins(5);
const LATE_TO_NOTICE: SignedDuration = SignedDuration::from_mins(30);

pub(super) struct Rollout {
    pub(super) shops: Shops,
    pub(super) hosts: Hosts,
    pub(super) status: JobStatus,
    pub(super) memory: Memory,
    pub(super) now: Timestamp,
    pub(super) last_wave_began: Option<Timestamp>,
    spec: NodeRolloutSpec,
    terms: Terms,
    policy: Policy,
    fence: Fence,
    fleet: Fleet,
    last: Plan,
    /// How far the present leader's clock was off when it started.
    clock_error: SignedDuration,
    leading_since: Timestamp,
    random: StdRng,
}

impl Rollout {
    pub(super) fn new(seed: u64, shops: Shops, release: Release) -> Self {
        let (start, end) = (format!("{}:00", WINDOW.0), format!("{}:00", WINDOW.1));
        let policy = json!({
            "waves": [FIRST_WAVE, "5%", "25%"], "waveTolerance": "5%", "soak": "2h", "onFailure": "Pause",
            "topology": [{"label": "site", "maxUnavailable": 1, "minAvailable": "50%"}],
            "ignoreDownAfter": "2h", "waitForOffline": "30d",
            "windows": [{"start": start, "end": end, "timeZoneLabel": "zone"}],
            "prepare": if seed.is_multiple_of(2) { "Anytime" } else { "InWindow" },
        });
        let fields =
            json!({"labelSelector": {}, "concurrency": CONCURRENCY, "timeoutSeconds": 1800});
        let fields = fields.as_object().unwrap().clone();
        let mut random = StdRng::seed_from_u64(seed + (2 << 32));
        let now = START + SignedDuration::from_hours(random.random_range(0..24));
        let mut rollout = Self {
            hosts: Hosts::new(seed, release, now),
            status: JobStatus::default(),
            memory: Memory::default(),
            last_wave_began: None,
            terms: Terms::parse(&fields).unwrap(),
            spec: NodeRolloutSpec { fields, ..NodeRolloutSpec::default() },
            policy: Policy::parse(&policy).unwrap(),
            fence: "".parse().unwrap(),
            fleet: Fleet::default(),
            last: Plan::default(),
            clock_error: SignedDuration::ZERO,
            leading_since: now,
            shops,
            now,
            random,
        };
        rollout.see(0..NODES);
        let Self { hosts, terms, policy, fleet, fence, status, memory, .. } = &mut rollout;
        let (selection, world) = (
            hosts.validate_nodes(&terms.targets, fleet, fence),
            Situation::new(fleet, fence, now).world(now),
        );
        begin((&*hosts, policy), &selection, &world, (status, memory)).unwrap();
        rollout
    }

    /// Ends the present revision, or the job that stands in for none, and begins the next.
    pub(super) fn edit(&mut self, version: u32, release: Release) {
        self.hosts.begin_revision(version, release);
        (self.terms.is_open, self.policy.on_failure) = (true, Some(OnFailure::Rollback));
        (self.status, self.memory, self.last, self.last_wave_began) = Default::default();
        let now = self.our_clock();
        let Self { hosts, terms, policy, fleet, fence, status, memory, .. } = self;
        let selection = hosts.validate_nodes(&terms.targets, fleet, fence);
        let world = Situation::new(fleet, fence, now).world(now);
        begin_open((&*hosts, policy), (&selection, None), &world, (status, memory)).unwrap();
    }

    /// Nothing fails in a run that only takes the time, so its workloads need no watching.
    pub(super) fn timed(seed: u64, soak: SignedDuration) -> Self {
        let mut rollout = Self::new(seed, Shops::untroubled(seed), Release::Good);
        (rollout.policy.soak, rollout.policy.gates.workloads) = (soak, false);
        rollout
    }

    fn our_clock(&self) -> Timestamp {
        self.now + self.clock_error
    }

    fn see(&mut self, nodes: impl IntoIterator<Item = usize>) {
        for node in nodes {
            let mut node = self.shops.node(node, self.now);
            node.follow(self.fleet.get(&node.name).map(AsRef::as_ref), self.our_clock());
            self.memory.members.note_change(&node.name);
            self.fleet.extend([(node.key(), node)]);
        }
    }

    pub(super) fn run_until(&mut self, end: Timestamp, is_done: impl Fn(&Self) -> bool) {
        let mut due = self.now;
        while self.now < end {
            self.hosts.now = self.now;
            let mut has_report = false;
            for (_, node) in self.hosts.reports.extract_if(..=(self.now, NODES), |_| true) {
                self.memory.members.note_change(&format!("{node:04}"));
                has_report = true;
            }
            let changed = self.shops.take_changes(self.now);
            let is_urgent = has_report || changed.iter().any(|node| self.attends_to(*node));
            if is_urgent || !changed.is_empty() {
                due = due
                    .min(self.now + if is_urgent { SignedDuration::ZERO } else { LATE_TO_NOTICE });
            }
            self.see(changed);
            if self.shops.kills.extract_if(.., |time| *time <= self.now).count() > 0 {
                self.replace_leader();
                due = self.now;
                continue;
            }
            if self.now >= due {
                self.settle();
                if self.status.state().is_finished() || is_done(self) {
                    return;
                }
                let wake_at = self.last.wake_at.map_or(end, |time| time - self.clock_error);
                due = wake_at.max(self.now + LATE_TO_WAKE);
            }
            self.now += SignedDuration::from_secs(TICK);
        }
    }

    /// Whether the node has a slot, or was changed within the last two soaks.
    fn attends_to(&self, node: usize) -> bool {
        let status = self.status.node(&format!("{node:04}")).unwrap();
        let is_recent = |time| self.our_clock().duration_since(time).as_hours() < 4;
        self.memory.has_slot(&status.name)
            || self.hosts.has_release(node) && status.time.is_some_and(is_recent)
    }

    fn settle(&mut self) {
        for _ in 0..100 {
            self.pass();
            self.memory.stored(self.status.revision());
            let Plan { steps, list_workloads, awaits_permits, wake_at, .. } = &self.last;
            let is_due = wake_at.is_some_and(|time| time <= self.our_clock());
            if steps.is_empty() && list_workloads.is_empty() && !awaits_permits && !is_due {
                return;
            }
        }
        panic!("the planner never rests: {}", self.reason());
    }

    fn pass(&mut self) {
        let (now, findings) = (self.our_clock(), self.memory.findings.clone());
        let freshness = Freshness { since: Some(self.leading_since), ..Freshness::PERFECT };
        let exact = Situation::new(&self.fleet, &self.fence, now).world(self.now);
        let world = World { freshness, now, ..exact };
        let inputs = Inputs::alone(world, &self.hosts, &self.terms, &self.policy, &findings);
        let plan = plan(&inputs, &mut self.status, &mut self.memory);
        assert_eq!(plan.faults, []);
        for name in &plan.list_workloads {
            let is_down = self.shops.down_since(number(name), self.now).is_some();
            self.memory.workloads.listed(
                name,
                now,
                Ok(self.hosts.workloads(number(name), is_down)),
            );
        }
        for (name, steps) in &plan.steps {
            let status = self.status.node(name).unwrap();
            if matches!(steps[0], Step::PatchNodeStatus(_)) {
                self.check_swap(number(name));
                let is_forward = self.hosts.target_of(status) == self.hosts.target;
                let is_withdrawn = self.memory.findings.withdrawn.is_some();
                assert!(!is_forward || !is_withdrawn, "{name} is given a withdrawn revision");
            }
            self.hosts.take_step(status, &steps[0], &mut self.shops);
            self.memory.steps_ended(name, Ok(()), now);
        }
        if plan.wave.is_some_and(|wave| wave.number == wave.of) {
            self.last_wave_began.get_or_insert(self.now);
        }
        self.last = plan;
    }

    /// Goes by the true state of the shops, and by nothing that the planner keeps.
    fn check_swap(&self, node: usize) {
        let Self { shops, hosts, now, .. } = self;
        assert!(shops.is_in_window(node, *now), "{node} is swapped outside its window, at {now}");
        assert!(!shops.is_vetoed(node, *now), "{node} is swapped against a veto, at {now}");
        assert!((0..NODES).filter(|other| hosts.is_claimed(*other)).count() < CONCURRENCY);
        let (site, is_cordoned) = (shops.site_of(node), shops.is_cordoned(node, *now));
        let mut serving = 0;
        for other in site.clone().filter(|other| *other != node) {
            // A leader's clock may be off by less than the other hour of ignoreDownAfter.
            let down_for = shops.down_since(other, *now).map(|since| now.duration_since(since));
            let is_out = hosts.is_claimed(other)
                || down_for.is_some_and(|time| time.as_hours() < 1)
                || down_for.is_none() && shops.is_cordoned(other, *now) && !is_cordoned;
            assert!(!is_out, "{node} is swapped while {other} is out, at {now}");
            serving += usize::from(down_for.is_none());
        }
        assert!(
            serving >= site.len() / 2 || is_cordoned,
            "{node} leaves {serving} in service, at {now}"
        );
    }

    /// The old leader dies after a pass that it never stored. The new one comes a little later, with
    /// another error in its clock, and reads the record.
    fn replace_leader(&mut self) {
        let (mut server, stored) = (Server::default(), self.stored());
        let chosen = record::chosen(self.status.nodes(), self.terms.is_open);
        server.write(&self.status, usize::MAX);
        self.pass();
        let nodes = server.read(&chosen, &[CHECK]).unwrap();
        let Record { status, nodes, .. } = Record::new(self.spec.clone(), stored, nodes);
        (self.memory, self.status) = (Memory::resuming(&nodes, &status), nodes);
        self.now += SignedDuration::from_secs(TICK * self.random.random_range(0..20));
        self.clock_error = SignedDuration::from_mins(self.random.random_range(-45..=45));
        (self.leading_since, self.fleet) = (self.our_clock(), Fleet::default());
        self.see(0..NODES);
    }

    fn stored(&self) -> NodeRolloutStatus {
        self.memory.to_store(&self.status, self.last.wave, &self.last.waits)
    }

    pub(super) fn reason(&self) -> String {
        render::message(&self.spec, &self.stored(), &[])
    }

    /// From the record and the Nodes alone, as the plugin makes it.
    pub(super) fn forecast(&self) -> Forecast {
        let record = Record::new(self.spec.clone(), self.stored(), self.status.nodes().to_vec());
        let situation = Situation::new(&self.fleet, &self.fence, self.now);
        situation.forecast(&record, &self.policy, true).unwrap()
    }
}
