use nodeward_core::task::{JobState, Outcome};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::json;

use super::sim::Sim;

fn upgrade(nodes: &[&str]) -> Sim {
    Sim::new(json!({"concurrency": 5, "failureTolerate": "0.9"}), &json!({}), nodes).disruptive()
}

#[test]
fn a_group_goes_at_full_pace_a_minute_after_its_canary_and_stays_proven() {
    let mut sim = upgrade(&["a", "b", "c", "d arm64", "e arm64"]);
    assert_eq!(sim.settle(), "a");
    assert_eq!((sim.end("a"), sim.after(59)), (String::new(), String::new()));
    assert_eq!(sim.after(1), "b c d");
    sim.end("b c d");
    sim.store();
    sim.restart();
    assert_eq!((sim.after(59), sim.after(1)), (String::new(), "e".to_owned()));
    sim.end("e");
    assert_eq!(sim.status.state(), JobState::Completed);
}

#[test]
fn a_job_of_one_node_does_not_report_success_for_a_node_that_dies() {
    let mut sim = upgrade(&["a"]);
    sim.settle();
    sim.end("a");
    sim.after(50);
    sim.set("a offline");
    sim.settle();
    sim.after(119);
    assert_eq!(sim.status.state(), JobState::Running);
    sim.after(1);
    assert_eq!((sim.outcome("a"), sim.status.state()), (Some(Outcome::Failed), JobState::Failed));
}

#[test]
fn a_canary_that_drops_out_begins_its_minute_again_but_not_for_ever() {
    let mut sim = upgrade(&["a", "b"]);
    sim.settle();
    sim.end("a");
    let mut started = String::new();
    for _ in 0..11 {
        started += &sim.after(50);
        sim.set("a offline");
        started += &sim.after(10);
        assert_eq!(started, "");
        sim.set("a");
        started += &sim.settle();
    }
    assert_eq!((sim.outcome("a"), started.as_str()), (Some(Outcome::Failed), "b"));
}

#[test]
fn time_that_we_could_not_see_proves_nothing() {
    let mut sim = upgrade(&["a", "b"]);
    sim.settle();
    sim.end("a");
    sim.freshness.since = None;
    sim.after(100);
    sim.freshness.since = Some(sim.now);
    assert_eq!((sim.after(59), sim.after(1)), (String::new(), "b".to_owned()));
}

#[test]
fn only_a_node_that_goes_down_within_ten_minutes_holds_the_others() {
    for (seconds, is_held) in [(599, true), (601, false)] {
        let fields = json!({"timeoutSeconds": 9000, "failureTolerate": "1"});
        let mut sim = Sim::new(fields, &json!({}), &["a", "b", "c"]).disruptive();
        sim.settle();
        assert_eq!(sim.end("a"), "b");
        sim.after(seconds);
        sim.set("a offline");
        assert_eq!(sim.end("b").is_empty(), is_held);
        assert_eq!(sim.after(120) == "c", is_held);
        assert_eq!(sim.outcome("a") == Some(Outcome::Failed), is_held);
    }
}

proptest! {
    #![proptest_config(Config { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    /// Each node fails its work, or looks Ready for so many seconds after it and then dies.
    #[test]
    fn a_bad_release_reaches_three_nodes_whenever_we_store_or_restart(
        fates in prop::collection::vec(prop::option::of(0..55_i64), 3),
        mishaps in prop::collection::vec(0..4_u8, 12),
    ) {
        let mut sim = upgrade(&["a", "b arm64", "c", "d", "e arm64", "f"]);
        let mut mishaps = mishaps.into_iter();
        let mut touched = Vec::new();
        let mut go_on = |sim: &mut Sim, seconds, touched: &mut Vec<String>| {
            touched.extend(sim.after(seconds).split_whitespace().map(str::to_owned));
            match mishaps.next() {
                Some(0) => sim.store(),
                Some(1) => sim.restart(),
                _ => {}
            }
            touched.extend(sim.settle().split_whitespace().map(str::to_owned));
        };
        go_on(&mut sim, 0, &mut touched);
        for (number, fate) in fates.into_iter().enumerate() {
            prop_assert_eq!(touched.len(), number + 1);
            let name = touched[number].clone();
            sim.end_pod(&name, fate.is_some());
            go_on(&mut sim, 0, &mut touched);
            if let Some(seconds) = fate {
                go_on(&mut sim, seconds, &mut touched);
                sim.set(&format!("{name} offline {}", if name == "b" { "arm64" } else { "" }));
                go_on(&mut sim, 0, &mut touched);
                touched.extend(sim.after(120).split_whitespace().map(str::to_owned));
            }
        }
        sim.after(600);
        prop_assert_eq!((touched.len(), sim.status.state()), (3, JobState::Failed));
    }
}
