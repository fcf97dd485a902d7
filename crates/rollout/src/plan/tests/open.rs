//! A rollout whose nodes come and go.

use nodeward_api::Cause;
use nodeward_core::task::{JobState, Outcome};
use serde_json::json;

use super::sim::Sim;

/// After so many seconds. A new attempt starts only once it is stored.
fn starts(sim: &mut Sim, seconds: i64) -> String {
    let early = sim.after(seconds);
    sim.store();
    early + &sim.settle()
}

fn fail(sim: &mut Sim, name: &str) {
    sim.end(&format!("!{name}"));
    sim.store();
}

#[test]
fn nodes_enter_and_leave_also_across_a_restart() {
    let fields = json!({"labelSelector": {"matchLabels": {"shop": ""}}});
    let mut sim = Sim::new(fields, &json!({}), &["a shop", "b", "c shop offline"]).open();
    assert_eq!(sim.settle(), "a");
    sim.set("b shop");
    sim.set("c offline");
    sim.end_pod("a", true);
    assert_eq!((starts(&mut sim, 0), sim.outcome("c")), ("b".to_owned(), Some(Outcome::Absent)));
    sim.end("b");
    sim.store();
    sim.restart();
    sim.set("c shop");
    assert_eq!((starts(&mut sim, 0), sim.status.state()), ("c".to_owned(), JobState::Running));
}

#[test]
fn a_failed_node_is_tried_five_more_times_ever_later_whoever_leads() {
    let mut sim = Sim::new(json!({}), &json!({}), &["a"]).open();
    sim.settle();
    for delay in [10, 60, 600, 3600, 6 * 3600] {
        fail(&mut sim, "a");
        sim.restart();
        assert_eq!(
            [starts(&mut sim, delay - 1), starts(&mut sim, 1)],
            ["", "a"],
            "after {delay} s"
        );
    }
    fail(&mut sim, "a");
    assert_eq!((starts(&mut sim, 365 * 86_400), sim.last.wake_at), (String::new(), None));
}

#[test]
fn after_the_last_soak_a_failure_concerns_only_its_own_node() {
    let policy = json!({"soak": "1m", "onFailure": "Rollback"});
    let mut sim = Sim::new(json!({"failureTolerate": "0"}), &policy, &["a"]).disruptive().open();
    sim.settle();
    sim.end("a");
    sim.after(61);
    assert!(sim.memory.findings.established.is_some());
    sim.set("b");
    assert_eq!(starts(&mut sim, 0), "b");
    fail(&mut sim, "b");
    sim.set("c");
    assert_eq!((starts(&mut sim, 0), sim.outcome("a")), ("c".to_owned(), Some(Outcome::Succeeded)));
    assert_eq!(sim.memory.findings.withdrawn, None);
}

#[test]
fn refused_latecomers_hold_back_no_other() {
    let mut sim = Sim::new(json!({"failureTolerate": "0"}), &json!({"soak": "0s"}), &["a"]);
    sim = sim.disruptive().open();
    sim.settle();
    sim.end("a");
    for words in ["b unfit", "c unfit", "d unfit"] {
        sim.set(words);
    }
    starts(&mut sim, 0);
    sim.set("e");
    assert_eq!((starts(&mut sim, 0), sim.outcome("d")), ("e".to_owned(), Some(Outcome::Refused)));
}

#[test]
fn a_node_that_is_changed_back_in_every_soak_is_given_up() {
    let mut sim = Sim::new(json!({}), &json!({"soak": "1h"}), &["a"]).disruptive().open();
    assert_eq!(sim.settle(), "a");
    for expected in ["a", "a", "a", ""] {
        sim.set("a");
        sim.end("a");
        sim.store();
        sim.set("a undone");
        sim.settle();
        assert_eq!(starts(&mut sim, 86_400), expected);
    }
    let cause = &sim.status.node("a").unwrap().reason.cause;
    assert_eq!(*cause, Some(Cause::KeepsReverting { times: 4 }));
}

#[test]
fn a_failed_node_that_has_the_change_after_all_must_pass_the_gates() {
    let mut sim = Sim::new(json!({}), &json!({"soak": "1h"}), &["a"]).disruptive().open();
    sim.settle();
    sim.give_workload("a");
    fail(&mut sim, "a");
    sim.set("a done");
    starts(&mut sim, 60);
    let node = sim.status.node("a").unwrap();
    assert_eq!((node.outcome(), &*node.historic_version), (Some(Outcome::Succeeded), "old"));
    sim.restarts = 2;
    sim.after(60);
    assert_eq!(sim.status.node("a").unwrap().reason.cause, Some(Cause::WorkloadFailed));
}

#[test]
fn the_controllers_own_node_does_not_wait_for_a_veto_to_end() {
    let mut sim = Sim::new(json!({}), &json!({"soak": "0s"}), &["a", "b vetoed", "own"]);
    sim = sim.disruptive().open();
    sim.own_node = Some("own");
    assert_eq!([sim.settle(), sim.end("a")], ["a", "own"]);
}

#[test]
fn only_a_node_that_will_get_a_turn_counts_as_queued() {
    let has_queue = |policy, nodes: &[&str], ends| {
        let mut sim = Sim::new(json!({}), &policy, nodes).open();
        assert_eq!(sim.settle(), "a");
        assert_eq!(sim.end(ends), "");
        sim.last.has_queue
    };
    let waves = || json!({"waves": [1], "soak": "1h"});
    assert!(has_queue(waves(), &["a", "b"], "a"));
    assert!(has_queue(json!({"waves": [1], "approval": "Manual"}), &["a", "b"], "a"));
    assert!(!has_queue(waves(), &["a", "b"], "!a"));
    assert!(!has_queue(waves(), &["a", "b offline", "c vetoed"], "a"));
    assert!(!has_queue(json!({}), &["a"], "!a"));
}
