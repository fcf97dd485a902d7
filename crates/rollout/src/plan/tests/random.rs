//! Random fleets, policies, faults and restarts. The checks count from the Pods, not from the planner's memory.

use std::collections::BTreeSet;

use jiff::SignedDuration;
use nodeward_core::Node;
use nodeward_core::task::{JobState, NodeState, Outcome};
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use super::sim::{START, Sim};
use crate::plan::Admission;

const SOAK: i64 = 200;
const IGNORE_DOWN_AFTER: i64 = 900;

#[derive(Clone, Debug)]
struct Case {
    /// Site, and whether it is online at first.
    nodes: Vec<(u8, bool)>,
    concurrency: usize,
    capacity: usize,
    tolerated_percent: usize,
    first_wave: Option<usize>,
    budget: Option<usize>,
    /// The first twenty minutes of the day's first hour.
    has_window: bool,
    disrupts: bool,
}

#[derive(Clone, Debug)]
enum Happening {
    End(Index, bool),
    Wait(i64),
    Flip(Index),
    DeleteNode(Index),
    DeletePod(Index),
    Pause(bool),
    Store,
    Restart,
}

prop_compose! {
    fn cases()(
        nodes in prop::collection::vec((0..3_u8, prop::bool::weighted(0.85)), 1..16),
        (concurrency, capacity) in (1..6_usize, 1..8_usize),
        tolerated_percent in prop::sample::select(&[0, 25, 100][..]),
        (first_wave, budget) in (prop::option::of(1..4_usize), prop::option::of(1..3_usize)),
        (has_window, disrupts) in any::<(bool, bool)>(),
    ) -> Case {
        Case { nodes, concurrency, capacity, tolerated_percent, first_wave, budget, has_window, disrupts }
    }
}

fn happenings() -> impl Strategy<Value = Vec<Happening>> {
    let one = prop_oneof![
        12 => (any::<Index>(), prop::bool::weighted(0.9)).prop_map(|(node, succeeds)| Happening::End(node, succeeds)),
        5 => (1..400_i64).prop_map(Happening::Wait),
        3 => any::<Index>().prop_map(Happening::Flip),
        1 => any::<Index>().prop_map(Happening::DeleteNode),
        1 => any::<Index>().prop_map(Happening::DeletePod),
        1 => prop::bool::weighted(0.3).prop_map(Happening::Pause),
        3 => Just(Happening::Store),
        2 => Just(Happening::Restart),
    ];
    prop::collection::vec(one, 0..60)
}

struct Trial {
    case: Case,
    sim: Sim,
    /// The nodes whose result the API server has had.
    stored: BTreeSet<String>,
    is_halt_stored: bool,
}

impl Trial {
    fn new(case: Case) -> Self {
        let nodes: Vec<_> = case
            .nodes
            .iter()
            .enumerate()
            .map(|(number, (site, online))| {
                describe(&format!("n{number:02}"), &site.to_string(), *online)
            })
            .collect();
        let policy = json!({
            "waves": case.first_wave.as_slice(),
            "soak": format!("{SOAK}s"),
            "ignoreDownAfter": format!("{IGNORE_DOWN_AFTER}s"),
            "topology": case.budget.iter().map(|most| json!({"label": "site", "maxUnavailable": most})).collect::<Value>(),
            "windows": case.has_window.then(|| json!({"start": "00:00", "end": "00:20"})).as_slice(),
        });
        let fields = json!({"concurrency": case.concurrency, "failureTolerate": format!("{}%", case.tolerated_percent), "timeoutSeconds": 500});
        let mut sim =
            Sim::new(fields, &policy, &nodes.iter().map(String::as_str).collect::<Vec<_>>());
        (sim.task.disrupts, sim.capacity) = (case.disrupts, case.capacity);
        Self { case, sim, stored: BTreeSet::new(), is_halt_stored: false }
    }

    fn apply(&mut self, happening: &Happening) {
        let at_work = self.at_work();
        let sim = &mut self.sim;
        match happening {
            Happening::End(index, succeeds) if !at_work.is_empty() => {
                sim.end_pod(index.get::<String>(&at_work), *succeeds);
            }
            Happening::DeletePod(index) if !at_work.is_empty() => {
                drop(sim.pods.remove(index.get::<String>(&at_work)));
            }
            Happening::Flip(index) if !sim.nodes.is_empty() => {
                let node = index.get(&sim.nodes);
                sim.set(&describe(&node.name, node.labels.get("site").unwrap(), !node.is_ready()));
            }
            Happening::DeleteNode(index) if !sim.nodes.is_empty() => {
                drop(sim.nodes.remove(index.index(sim.nodes.len())));
            }
            Happening::Wait(seconds) => sim.now += SignedDuration::from_secs(*seconds),
            Happening::Pause(is_paused) => {
                sim.admission = if *is_paused {
                    Admission::Held(nodeward_api::Wait::Paused)
                } else {
                    Admission::Open
                }
            }
            Happening::Store => {
                sim.store();
                self.stored.extend(
                    sim.status
                        .nodes()
                        .iter()
                        .filter(|node| node.outcome().is_some())
                        .map(|node| node.name.clone()),
                );
                self.is_halt_stored = sim.status.state() != JobState::Running;
            }
            Happening::Restart => sim.restart(),
            _ => {}
        }
    }

    /// The nodes with a live Pod that the job has not given up on, nor suspended while they were away.
    fn at_work(&self) -> Vec<String> {
        let is_at_work = |name: &&String| {
            let is_suspended = self.sim.status.node(name).unwrap().findings().is_requeued;
            self.sim.pods[*name][0].phase == "Running"
                && self.sim.outcome(name).is_none()
                && !is_suspended
        };
        self.sim
            .pods
            .keys()
            .filter(is_at_work)
            .cloned()
            .collect::<BTreeSet<_>>()
            .into_iter()
            .collect()
    }

    fn settle(&mut self) {
        for _ in 0..100 {
            let running = |sim: &Sim| {
                sim.status
                    .nodes()
                    .iter()
                    .filter(|node| node.state == NodeState::Running)
                    .map(|node| node.name.clone())
                    .collect::<Vec<_>>()
            };
            let (had_slot, before) = (
                running(&self.sim)
                    .into_iter()
                    .filter(|name| self.sim.memory.has_slot(name))
                    .collect::<Vec<_>>(),
                self.sim.status.time(),
            );
            let got_a_pod = self.sim.pass();
            // A node whose Pod was deleted under it only carries on.
            for name in got_a_pod.iter().filter(|name| !had_slot.contains(name)) {
                self.check_start(name, before);
            }
            if got_a_pod.is_empty() && self.sim.last.wake_at.is_none_or(|time| time > self.sim.now)
            {
                let status = self.sim.status.clone();
                assert_eq!(
                    (self.sim.pass(), &self.sim.status),
                    (Vec::new(), &status),
                    "a second pass changed something"
                );
                return;
            }
        }
        panic!("the planner never rests");
    }

    fn check_start(&self, name: &str, last_ending: Option<jiff::Timestamp>) {
        let (Self { case, sim, .. }, at_work) = (self, self.at_work());
        let (tally, node) =
            (sim.status.tally(), sim.nodes.iter().find(|node| node.name == name).unwrap());
        assert!(!self.stored.contains(name), "{name} ran again");
        assert!(!self.is_halt_stored && sim.admission == Admission::Open && node.is_ready());
        assert!(at_work.len() <= case.concurrency.min(case.capacity), "{at_work:?}");
        assert!(
            !case.has_window || sim.now.duration_since(START).as_secs() % 86_400 < 1200,
            "started at {}",
            sim.now
        );
        // A node found deleted later in the same pass can tip the share, and then the job has halted.
        assert!(
            tally.failures() * 100 <= case.tolerated_percent * tally.total()
                || sim.status.state() == JobState::Halted
        );

        let is_fallen = |other: &Node| {
            case.disrupts
                && other.down_since().is_some_and(|since| {
                    sim.now.duration_since(since).as_secs() < IGNORE_DOWN_AFTER
                })
        };
        let out = sim.nodes.iter().filter(|other| {
            other.labels.get("site") == node.labels.get("site")
                && (at_work.contains(&other.name) || is_fallen(other))
        });
        assert!(out.count() <= case.budget.unwrap_or(usize::MAX), "over the budget with {name}");

        let ended = tally.succeeded + tally.failed + tally.timed_out;
        if let Some(wave) = case.first_wave.filter(|wave| ended + tally.running > *wave) {
            assert!(ended >= wave, "the first wave has not ended");
            assert!(
                ended > wave || sim.now.duration_since(last_ending.unwrap()).as_secs() >= SOAK,
                "no soak"
            );
            assert!(ended > wave || tally.succeeded == wave, "the first wave has failed");
        }
    }

    fn run(mut self, happenings: &[Happening]) {
        self.settle();
        for happening in happenings {
            self.apply(happening);
            self.settle();
        }
        self.apply(&Happening::Pause(false));
        self.settle();
        // Time moves only as far as the planner asks, so a missing wake-up fails here.
        for _ in 0..500 {
            if self.sim.status.state().is_finished() {
                let tally = self.sim.status.tally();
                let is_within = tally.total() > 0
                    && tally.failures() * 100 <= self.case.tolerated_percent * tally.total();
                assert!(
                    self.sim.status.state() == JobState::Failed
                        || (is_within && tally.pending == 0)
                );
                assert!(
                    self.sim
                        .status
                        .nodes()
                        .iter()
                        .all(|node| node.outcome() == Some(Outcome::Succeeded)
                            || !node.reason.is_empty())
                );
                return;
            }
            match self.at_work().first() {
                Some(name) => self.sim.end_pod(name, true),
                None => self.sim.now = self.sim.last.wake_at.expect("the job waits for nothing"),
            }
            self.settle();
        }
        panic!("the job never ends: {}", self.sim.reason());
    }
}

fn describe(name: &str, site: &str, is_online: bool) -> String {
    format!("{name} site={site} {}", if is_online { "" } else { "offline" })
}

proptest! {
    #![proptest_config(Config { cases: 400, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn no_limit_is_broken_and_every_job_ends(case in cases(), happenings in happenings()) {
        Trial::new(case).run(&happenings);
    }
}
