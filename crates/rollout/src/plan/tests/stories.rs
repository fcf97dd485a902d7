use jiff::Timestamp;
use nodeward_core::task::{JobState, NodeState, Outcome};
use nodeward_core::{Fence, Fleet};
use serde_json::{Value, json};

use super::sim::{START, Sim};
use crate::plan::{Admission, Lists, StepError, preview};

fn plain(fields: Value, nodes: &[&str]) -> Sim {
    Sim::new(fields, &json!({}), nodes)
}

#[test]
fn an_offline_node_takes_no_slot_and_counts_for_nothing_if_it_stays_away() {
    let mut sim = plain(
        json!({"timeoutSeconds": 60, "failureTolerate": "0"}),
        &["a offline", "b", "c offline"],
    );
    assert_eq!(sim.settle(), "b");
    assert_eq!(sim.end("b"), "");
    sim.assert_says("waiting for 2 offline nodes until");
    sim.set("c");
    assert_eq!(sim.after(59), "c");
    sim.end("c");
    sim.after(59);
    assert_eq!(sim.outcome("a"), None);
    sim.after(1);
    assert_eq!(
        (sim.outcome("a"), sim.status.state()),
        (Some(Outcome::Absent), JobState::Completed)
    );
    sim.assert_says("2 of 3 nodes succeeded, 1 offline or gone");
}

#[test]
fn only_a_step_that_is_new_starts_a_limit_afresh() {
    let mut sim = plain(json!({}), &["a step=1"]);
    sim.settle();
    for (step, seconds) in [(2, 50), (1, 50), (2, 9)] {
        sim.set(&format!("a step={step}"));
        sim.after(seconds);
        assert_eq!(sim.outcome("a"), None);
    }
    sim.after(1);
    assert_eq!(sim.outcome("a"), Some(Outcome::TimedOut));
}

#[test]
fn a_job_in_which_no_node_could_run_fails() {
    let mut sim = plain(
        json!({"nodeNames": ["a", "typo", "b"], "failureTolerate": "1"}),
        &["a offline", "b cloud"],
    );
    sim.settle();
    sim.after(300);
    assert_eq!(sim.status.state(), JobState::Failed);
    sim.assert_says("no node could run");
    assert!(
        crate::render::reason(&sim.status.node("b").unwrap().reason).contains("--eligible-nodes")
    );
}

#[test]
fn a_timeout_runs_from_dispatch_and_frees_the_slot() {
    let mut sim = plain(json!({"timeoutSeconds": 5, "failureTolerate": "0.5"}), &["a", "b"]);
    assert_eq!(sim.settle(), "a");
    assert_eq!(sim.after(5), "b");
    sim.after(4);
    sim.end("b");
    assert_eq!(
        (sim.outcome("a"), sim.outcome("b")),
        (Some(Outcome::TimedOut), Some(Outcome::Succeeded))
    );
    assert_eq!(sim.status.state(), JobState::Completed);
}

#[test]
fn no_node_times_out_on_a_stale_view_or_while_we_cannot_see() {
    let mut sim = plain(json!({"timeoutSeconds": 5}), &["a"]);
    sim.settle();
    sim.freshness.since = None;
    sim.after(100);
    (sim.freshness.since, sim.freshness.pods_listed) = (Some(sim.now), sim.now);
    sim.after(4);
    assert_eq!(sim.last.relist, Lists::default());
    sim.after(1);
    assert_eq!((sim.outcome("a"), sim.last.relist.pods), (None, true));
    sim.freshness.pods_listed = sim.now;
    sim.settle();
    assert_eq!(sim.outcome("a"), Some(Outcome::TimedOut));
}

#[test]
fn a_halt_lets_running_nodes_finish_and_outlives_a_restart_and_a_looser_tolerance() {
    let mut sim =
        plain(json!({"concurrency": 2, "failureTolerate": "0"}), &["a", "b", "c", "d cloud"]);
    assert_eq!(sim.settle(), "a b");
    assert_eq!(sim.end("!a"), "");
    sim.store();
    sim.restart();
    sim.terms.tolerance = "1".parse().unwrap();
    assert_eq!(sim.end("b"), "");
    assert_eq!(sim.status.state(), JobState::Failed);
    assert_eq!(
        sim.reason(),
        "1/3 nodes failed, more than failureTolerate (0) allows; 1 of 3 nodes succeeded, 1 failed, 1 not started; \
         1 matching node left out by --eligible-nodes (!cloud)"
    );
    assert_eq!(
        sim.status.node("c").map(|node| (node.state, node.reason.cause.clone())),
        Some((NodeState::Pending, Some(nodeward_api::Cause::NotStarted)))
    );
}

#[test]
fn a_new_leader_finds_the_work_that_the_stored_status_lacks() {
    let mut sim = plain(json!({"concurrency": 2}), &["a", "b", "c", "d"]);
    sim.settle();
    assert_eq!(sim.end("a"), "c");
    sim.restart();
    assert_eq!(sim.settle(), "");
    assert_eq!((sim.outcome("a"), sim.status.tally().running), (Some(Outcome::Succeeded), 2));
}

#[test]
fn a_parked_node_has_no_slot_and_no_timeout() {
    let mut sim = plain(json!({"timeoutSeconds": 5}), &["a parked", "b"]);
    sim.settle();
    assert_eq!(sim.end("a"), "b");
    sim.end("b");
    sim.after(1000);
    sim.assert_says("1 node waiting for a word");
    sim.set("a");
    sim.settle();
    assert_eq!(sim.status.state(), JobState::Completed);
}

#[test]
fn a_passing_setback_costs_the_node_no_time_until_it_has_lasted() {
    let (passing, lasting) =
        (StepError::Passing("busy".into()), StepError::Lasting("quota".into()));
    for (error, seconds, outcome) in [
        (&passing, 70, None),
        (&passing, 100, Some(Outcome::Failed)),
        (&lasting, 30, Some(Outcome::Failed)),
    ] {
        let mut sim = plain(json!({"timeoutSeconds": 20}), &["a"]);
        for _ in 0..seconds {
            for node in sim.plan() {
                sim.memory.steps_ended(&node, Err(error.clone()), sim.now);
            }
            sim.now += jiff::SignedDuration::from_secs(1);
        }
        assert_eq!(sim.outcome("a"), outcome);
    }
}

#[test]
fn waves_lead_with_each_architecture_and_spread_over_sites() {
    let nodes = [
        "a1 site=a done",
        "a2 site=a",
        "a3 site=a",
        "a4 site=a arm64",
        "b1 site=b",
        "b2 site=b",
        "c1 site=c offline",
    ];
    let policy = json!({"waves": [1, 3], "soak": "10m", "topology": [{"label": "site", "maxUnavailable": 9}]});
    let mut sim = Sim::new(json!({"concurrency": 9}), &policy, &nodes);
    let (fleet, fence): (Fleet, Fence) = (sim.nodes.iter().cloned().collect(), "".parse().unwrap());
    let preview = preview(&sim.task, &sim.terms, &sim.policy, &fleet, &fence, START);
    assert_eq!(preview.waves, [vec!["a2"], vec!["a4", "b1"], vec!["a3", "b2"]]);
    assert_eq!((&*preview.unchanged[0].name, &*preview.waiting[0].name), ("a1", "c1"));

    assert_eq!(sim.settle(), "a2");
    assert_eq!(sim.end("a2"), "");
    sim.assert_says("wave 1 of 3; waiting for the soak to end at 2030-01-07T00:10:00Z");
    sim.after(310);
    sim.store();
    sim.restart();
    assert_eq!(sim.after(9999), "", "time that nobody watched is no soak");
    assert_eq!(sim.after(299), "");
    assert_eq!(sim.after(1), "a4 b1");
    sim.end("a4 b1");
    assert_eq!(sim.after(600), "a3 b2");
}

#[test]
fn a_failure_beyond_the_waves_tolerance_halts_before_the_next() {
    let nodes = ["a", "b", "c", "d", "e", "f"];
    let mut sim = Sim::new(
        json!({"concurrency": 9, "failureTolerate": "1"}),
        &json!({"waves": [2, 4], "waveTolerance": 1}),
        &nodes,
    );
    sim.settle();
    assert_eq!(sim.end("!a b"), "c d");
    assert_eq!(sim.end("!c !d"), "");
    sim.assert_says("2/2 nodes of wave 2 failed, more than waveTolerance (1) allows");
    assert_eq!(sim.status.state(), JobState::Failed);
}

#[test]
fn a_node_that_stays_down_in_the_soak_has_failed_and_one_that_returns_has_not() {
    for returns in [true, false] {
        let policy = json!({"waves": [1], "soak": "60s", "notReadyGrace": "30s"});
        let mut sim = Sim::new(json!({"failureTolerate": "1"}), &policy, &["a", "b"]).disruptive();
        sim.settle();
        sim.end("a");
        sim.after(50);
        sim.set("a offline");
        assert_eq!(sim.after(20), "");
        sim.assert_says("waiting for a to be Ready again");
        if returns {
            sim.set("a");
        }
        let expected = if returns { ("b", Outcome::Succeeded) } else { ("", Outcome::Failed) };
        assert_eq!((&*sim.after(10), sim.outcome("a").unwrap()), expected);
    }
}

#[test]
fn a_sites_budget_counts_held_and_fallen_nodes_but_not_one_long_dead() {
    let policy = json!({"topology": [{"label": "site", "maxUnavailable": 1}], "ignoreDownAfter": "1h", "soak": "0s"});
    let nodes =
        ["a1 site=a", "a2 site=a offline", "b1 site=b", "b2 site=b held", "c1 site=c", "c2 site=c"];
    let fields =
        json!({"concurrency": 9, "nodeNames": ["a1", "b1", "c1", "c2"], "timeoutSeconds": 9999});
    assert_eq!(Sim::new(fields.clone(), &policy, &nodes).settle(), "a1 b1 c1");
    let mut sim = Sim::new(fields, &policy, &nodes).disruptive();
    assert_eq!(sim.settle(), "c1");
    sim.assert_says("topology budget of site=a, site=b, site=c");
    assert_eq!(sim.last.wake_at, Some(START + jiff::SignedDuration::from_hours(1)));
    assert_eq!(sim.after(3600), "a1");
    sim.set("b2 site=b");
    assert_eq!(sim.end("c1"), "b1 c2");
}

#[test]
fn what_started_in_a_window_finishes_after_it() {
    let policy = json!({"windows": [{"start": "01:00", "end": "02:00"}]});
    let mut sim = Sim::new(json!({"timeoutSeconds": 9999}), &policy, &["a", "b"]);
    assert_eq!(sim.settle(), "");
    assert_eq!(sim.last.wake_at, "2030-01-07T01:00:00Z".parse::<Timestamp>().ok());
    assert_eq!(sim.after(3600), "a");
    sim.after(3600);
    assert_eq!((&*sim.end("a"), sim.outcome("a")), ("", Some(Outcome::Succeeded)));
    sim.assert_says("waiting for the window that opens at 2030-01-08T01:00:00Z");
}

#[test]
fn a_pause_starts_nothing_and_gives_up_on_nobody() {
    let mut sim = plain(json!({}), &["a", "b offline"]);
    sim.settle();
    sim.admission = Admission::Held(nodeward_api::Wait::Paused);
    sim.end("a");
    sim.after(9999);
    assert_eq!((sim.outcome("a"), sim.outcome("b")), (Some(Outcome::Succeeded), None));
    sim.assert_says("paused");
}

#[test]
fn the_controllers_own_node_goes_last_and_alone() {
    let mut sim =
        plain(json!({"concurrency": 9, "failureTolerate": "1"}), &["a", "b", "c"]).disruptive();
    sim.own_node = Some("a");
    assert_eq!(sim.settle(), "b c");
    assert_eq!(sim.end("b"), "");
    assert_eq!(sim.end("c"), "a");
}

#[test]
fn a_deleted_node_fails_only_work_that_may_have_caused_it() {
    for (mut sim, outcome) in [
        (plain(json!({}), &["a", "b"]), Outcome::Absent),
        (plain(json!({"failureTolerate": "1"}), &["a", "b"]).disruptive(), Outcome::TimedOut),
    ] {
        sim.settle();
        sim.nodes.clear();
        sim.settle();
        assert_eq!((sim.outcome("a"), sim.outcome("b")), (Some(outcome), Some(Outcome::Absent)));
    }
}

#[test]
fn a_bad_version_on_a_thousand_nodes_touches_its_first_wave_only() {
    let names: Vec<_> = (0..1000).map(|number| format!("n{number:04}")).collect();
    let names: Vec<_> = names.iter().map(String::as_str).collect();
    let mut sim =
        Sim::new(json!({"concurrency": 100}), &json!({"waves": [1, "5%"]}), &names).disruptive();
    assert_eq!(sim.settle(), "n0000");
    assert_eq!((&*sim.end("!n0000"), sim.status.state()), ("", JobState::Failed));
}

#[test]
fn a_short_outage_adds_only_its_length_to_a_timeout() {
    let mut sim = plain(json!({"timeoutSeconds": 3600}), &["a"]);
    sim.settle();
    sim.after(3000);
    (sim.freshness.since, sim.freshness.lost_for) =
        (Some(sim.now), jiff::SignedDuration::from_secs(10));
    sim.after(609);
    assert_eq!(sim.outcome("a"), None);
    sim.after(1);
    assert_eq!(sim.outcome("a"), Some(Outcome::TimedOut));
}

#[test]
fn a_node_that_drops_out_late_is_given_its_own_time_to_return() {
    let mut sim = Sim::new(
        json!({}),
        &json!({"windows": [{"days": ["Sat"], "start": "1:00", "end": "2:00"}]}),
        &["a"],
    );
    sim.settle();
    sim.after(2 * 86_400);
    sim.set("a offline");
    sim.after(3 * 86_400 + 3500);
    sim.set("a offline");
    sim.after(299);
    assert_eq!(sim.outcome("a"), None);
    sim.after(1);
    assert_eq!(sim.outcome("a"), Some(Outcome::Absent));
}

#[test]
fn a_canary_that_goes_away_between_stages_gives_up_its_place() {
    let mut sim = Sim::new(json!({}), &json!({"waves": [1]}), &["a", "b"]);
    sim.settle();
    sim.store();
    sim.pods.clear();
    sim.set("a offline");
    sim.restart();
    assert_eq!((&*sim.settle(), sim.outcome("a")), ("b", None));
}

#[test]
fn a_node_that_was_passed_over_fails_in_the_wave_that_it_ran_in() {
    let mut sim =
        Sim::new(json!({"failureTolerate": "1"}), &json!({"waves": [1]}), &["a", "b", "c"]);
    sim.plan();
    sim.set("a offline");
    assert_eq!(sim.settle(), "b");
    sim.set("a");
    assert_eq!((&*sim.end("b"), &*sim.end("!a")), ("a", "c"));
}

#[test]
fn a_first_pod_that_was_refused_is_not_tried_again_in_a_pause() {
    let mut sim = plain(json!({}), &["a"]);
    sim.plan();
    assert_eq!(sim.plan(), ["a"]);
    sim.memory.steps_ended("a", Err(StepError::Lasting("quota".into())), sim.now);
    sim.admission = Admission::Held(nodeward_api::Wait::Paused);
    assert_eq!(sim.after(999), "");
    sim.admission = Admission::Open;
    assert_eq!(sim.settle(), "a");
}
