//! Dark sites, canaries and pauses, case by case.

use nodeward_core::task::{JobState, Outcome};
use serde_json::{Value, json};

use super::sim::{START, Sim};
use crate::{Bottleneck, Situation};

/// Sites `a` to `e`, of two nodes each. The policy has one canary and an hour's soak.
fn shops(more: &Value) -> Sim {
    let nodes =
        ["a", "b", "c", "d", "e"].map(|site| [1, 2].map(|it| format!("{site}{it} site={site}")));
    let nodes: Vec<_> = nodes.iter().flatten().map(String::as_str).collect();
    let mut policy =
        json!({"waves": [1], "soak": "1h", "topology": [{"label": "site", "maxUnavailable": 1}]});
    policy.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    let mut sim = Sim::new(json!({"concurrency": 9}), &policy, &nodes).disruptive();
    assert_eq!(sim.settle(), "a1");
    sim.end("a1");
    sim
}

fn set_site(sim: &mut Sim, site: &str, state: &str) -> String {
    for number in [1, 2] {
        sim.set(&format!("{site}{number} site={site} {state}"));
    }
    sim.settle()
}

#[test]
fn two_dark_canaries_are_replaced_and_the_third_pauses_until_one_is_back() {
    let mut sim = shops(&json!({}));
    for (site, next) in [("a", "b1"), ("b", "c1"), ("c", "")] {
        set_site(&mut sim, site, "offline");
        assert_eq!((&*sim.after(119), &*sim.after(1)), ("", next));
        assert_eq!(sim.outcome(&format!("{site}1")), Some(Outcome::Succeeded));
        if !next.is_empty() {
            sim.end(next);
        }
    }
    sim.store();
    sim.restart();
    assert_eq!(sim.after(99_999), "");
    sim.assert_says("paused, because the sites of a1, b1, c1 went dark");
    set_site(&mut sim, "b", "");
    assert_eq!((sim.after(60), sim.after(3599)), (String::new(), String::new()));
    assert_eq!(sim.after(1), "d1 e1 b2");
}

#[test]
fn a_site_whose_nodes_drop_and_return_one_by_one_spends_no_grace() {
    let mut sim = shops(&json!({}));
    for _ in 0..10 {
        for words in ["a1 site=a offline", "a2 site=a offline", "a2 site=a", "a1 site=a"] {
            sim.set(words);
            sim.settle();
            sim.after(30);
        }
    }
    assert_eq!(sim.after(2400), "b1 c1 d1 e1 a2");
}

#[test]
fn a_canary_that_stays_down_when_its_site_returns_has_failed() {
    let mut sim = shops(&json!({}));
    set_site(&mut sim, "a", "offline");
    sim.after(120);
    sim.end("b1");
    sim.after(600);
    sim.set("a2 site=a");
    sim.settle();
    sim.after(119);
    assert_eq!(sim.outcome("a1"), Some(Outcome::Succeeded));
    sim.after(1);
    assert_eq!((sim.outcome("a1"), sim.status.state()), (Some(Outcome::Failed), JobState::Failed));
}

#[test]
fn spells_add_up_across_a_restart() {
    let mut sim = shops(&json!({}));
    for expected in [Outcome::Succeeded, Outcome::Succeeded, Outcome::Failed] {
        sim.store();
        sim.restart();
        for words in ["a1 site=a offline", "a1 site=a"] {
            sim.set(words);
            sim.settle();
            sim.after(50);
        }
        assert_eq!(sim.outcome("a1"), Some(expected));
    }
}

#[test]
fn a_pause_for_absence_ends_with_a_new_soak_once_the_node_is_back() {
    let mut sim = shops(&json!({"onFailure": "Pause"}));
    sim.after(3000);
    sim.set("a1 site=a offline");
    sim.settle();
    sim.after(120);
    sim.store();
    sim.restart();
    assert_eq!((&*sim.after(9999), sim.outcome("a1")), ("", Some(Outcome::Failed)));
    sim.assert_says("paused, because 1/1 nodes of wave 1 failed");
    sim.set("a1 site=a");
    sim.settle();
    assert_eq!((&*sim.after(60), sim.outcome("a1")), ("", Some(Outcome::Succeeded)));
    assert_eq!((&*sim.after(3599), &*sim.after(1)), ("", "b1 c1 d1 e1 a2"));
}

#[test]
fn a_resume_sets_a_failed_canary_aside_and_takes_another() {
    let policy = json!({"waves": [1], "onFailure": "Pause"});
    let mut sim = Sim::new(json!({"concurrency": 9}), &policy, &["a", "b", "c", "d"]);
    sim.settle();
    assert_eq!((&*sim.end("!a"), sim.status.state()), ("", JobState::Running));
    sim.memory.is_resumed = true;
    assert_eq!(sim.settle(), "b");
    sim.store();
    sim.restart();
    assert_eq!(sim.end("b"), "c d");
    sim.end("c !d");
    assert_eq!(sim.status.state(), JobState::Failed, "nothing is left that a pause would protect");
}

#[test]
fn a_node_of_an_earlier_wave_that_drops_later_stops_nothing() {
    let mut sim = shops(&json!({"waves": [1, 2]}));
    assert_eq!(sim.after(3600), "b1");
    sim.end("b1");
    sim.set("a1 site=a offline");
    sim.settle();
    assert_eq!(
        (&*sim.after(3600), sim.outcome("a1")),
        ("c1 d1 e1 a2 b2", Some(Outcome::Succeeded))
    );
}

#[test]
fn chosen_canaries_go_alone_and_an_offline_one_holds_nothing_back() {
    let nodes = ["a", "b canary offline", "c canary offline", "d"];
    let policy = json!({"canaries": {"matchLabels": {"canary": ""}}});
    let mut sim = Sim::new(json!({"concurrency": 9}), &policy, &nodes);
    assert_eq!((sim.settle(), sim.after(9999)), (String::new(), String::new()));
    sim.assert_says("until one of the policy's canaries can start");
    sim.set("c canary");
    assert_eq!((&*sim.settle(), &*sim.end("c")), ("c", "a d"));
}

#[test]
fn min_available_leaves_a_last_live_node_and_a_share_lets_a_site_of_one_go() {
    let nodes = ["a1 site=a", "a2 site=a offline", "b1 site=b", "c1 site=c", "c2 site=c"];
    for (least, started) in [(json!(1), "c1"), (json!("50%"), "b1 c1")] {
        let policy = json!({"soak": "0s", "topology": [{"label": "site", "minAvailable": least}]});
        let mut sim = Sim::new(json!({"concurrency": 9}), &policy, &nodes).disruptive();
        sim.now += jiff::SignedDuration::from_hours(9);
        assert_eq!(sim.settle(), started);
        assert_eq!(sim.reason().contains("give a percentage"), least == 1);
    }
}

#[test]
fn each_node_has_the_window_of_its_own_zone_and_none_by_a_guess() {
    let nodes = ["a zone=Europe.Berlin", "b zone=Asia.Tokyo", "c zone=Mars", "d"];
    let policy = json!({"windows": [{"start": "09:00", "end": "10:00", "timeZoneLabel": "zone"}]});
    let mut sim = Sim::new(json!({"concurrency": 9}), &policy, &nodes);
    assert_eq!((&*sim.settle(), &*sim.end("b")), ("b", ""));
    sim.assert_says("2 nodes waiting for the label zone to name a time zone");
    assert_eq!((&*sim.after(8 * 3600 - 1), &*sim.after(1)), ("", "a"));
}

#[test]
fn a_forecast_adds_rounds_soaks_and_closed_windows() {
    let names: Vec<_> = (0..201).map(|number| format!("n{number:03}")).collect();
    let names: Vec<_> = names.iter().map(String::as_str).collect();
    let policy =
        json!({"waves": [1], "soak": "10m", "windows": [{"start": "2:00", "end": "3:00"}]});
    let sim = Sim::new(json!({"concurrency": 100}), &policy, &names);
    let (fleet, fence) = (sim.nodes.iter().cloned().collect(), "".parse().unwrap());
    let forecast =
        Situation::new(&fleet, &fence, START).preview(&sim.task, &sim.terms, &sim.policy).forecast;
    let ends = forecast
        .waves
        .iter()
        .map(|wave| (wave.nodes.len(), wave.ends.duration_since(START).as_mins()));
    assert_eq!(ends.collect::<Vec<_>>(), [(1, 120 + 1 + 10), (200, 131 + 2)]);
    assert_eq!(
        forecast.bottleneck.map(|(cause, time)| (cause, time.as_mins())),
        Some((Bottleneck::Windows, 120))
    );
}

#[test]
fn a_forecast_of_many_rounds_is_extrapolated() {
    let names: Vec<_> = (0..3000).map(|number| format!("n{number:04} site={number}")).collect();
    let names: Vec<_> = names.iter().map(String::as_str).collect();
    let policy = json!({"waves": [1, 2000], "soak": "1h", "topology": [{"label": "site", "maxUnavailable": 1}]});
    let sim = Sim::new(json!({}), &policy, &names);
    let (fleet, fence) = (sim.nodes.iter().cloned().collect(), "".parse().unwrap());
    let preview = Situation::new(&fleet, &fence, START).preview(&sim.task, &sim.terms, &sim.policy);
    assert_eq!(preview.waves.iter().map(Vec::len).collect::<Vec<_>>(), [1, 1999, 1000]);
    let minutes = preview.forecast.ends().unwrap().duration_since(START).as_mins();
    assert!(minutes.abs_diff(3000 + 120) < 10, "{minutes}");
}

#[test]
fn another_node_goes_first_if_no_canary_is_left() {
    let policy =
        json!({"canaries": {"matchLabels": {"canary": ""}}, "soak": "1h", "onFailure": "Pause"});
    let start = |canary| Sim::new(json!({"concurrency": 9}), &policy, &[canary, "b", "c", "d"]);
    assert_eq!(start("a canary done").settle(), "b");

    let mut sim = start("a canary");
    assert_eq!((&*sim.settle(), &*sim.end("!a")), ("a", ""));
    sim.memory.is_resumed = true;
    assert_eq!((&*sim.settle(), &*sim.end("b"), &*sim.after(3600)), ("b", "", "c d"));
}

#[test]
fn a_canary_that_is_its_sites_last_live_node_holds_nothing_back() {
    let policy = json!({
        "canaries": {"matchLabels": {"canary": ""}}, "ignoreDownAfter": "1h",
        "topology": [{"label": "site", "minAvailable": "50%"}],
    });
    let nodes = ["a1 site=a canary", "a2 site=a", "b1 site=b canary", "c1 site=c"];
    let mut sim = Sim::new(json!({"concurrency": 9}), &policy, &nodes).disruptive();
    sim.set("a2 site=a offline");
    assert_eq!((&*sim.settle(), &*sim.end("b1")), ("b1", ""));
    assert_eq!((&*sim.after(60), &*sim.after(3540)), ("", "c1"));
}

#[test]
fn a_soak_stands_still_and_keeps_its_workloads_while_the_policy_is_missing() {
    let mut sim =
        Sim::new(json!({"concurrency": 9}), &json!({"waves": [2], "soak": "1h"}), &["a", "b", "c"])
            .disruptive();
    sim.settle();
    sim.give_workload("a");
    sim.end("a");
    sim.has_policy = false;
    sim.after(1);
    assert_eq!(sim.status.node("a").unwrap().findings().workloads.len(), 1);
    sim.has_policy = true;
    sim.end("b");
    sim.has_policy = false;
    sim.settle();
    sim.after(3000);
    sim.has_policy = true;
    assert_eq!((&*sim.settle(), &*sim.after(3599), &*sim.after(1)), ("", "", "c"));
}

#[test]
fn a_node_that_was_down_as_it_ended_still_meets_the_workloads_gate() {
    let mut sim = Sim::new(json!({}), &json!({"waves": [1]}), &["a", "b"]).disruptive();
    sim.settle();
    sim.give_workload("a");
    sim.restarts = 9;
    sim.set("a offline");
    sim.end("a");
    sim.set("a");
    assert_eq!((&*sim.after(5), sim.outcome("a")), ("", Some(Outcome::Failed)));
}

#[test]
fn a_node_that_returns_with_a_failing_workload_has_not_recovered() {
    let policy = json!({"waves": [3], "soak": "1h", "onFailure": "Pause"});
    let terms = json!({"concurrency": 9, "timeoutSeconds": 9999});
    let mut sim = Sim::new(terms, &policy, &["a", "b", "c", "d"]).disruptive();
    sim.settle();
    sim.give_workload("a");
    sim.end("a b");
    sim.set("a offline");
    sim.settle();
    sim.after(120);
    sim.restarts = 9;
    sim.set("a");
    for _ in 0..3 {
        assert_eq!((&*sim.after(60), sim.outcome("a")), ("", Some(Outcome::Failed)));
    }
    assert!(sim.status.node("a").unwrap().reason.message.contains("has restarted 9 times"));
}
