use nodeward_api::{NodeRolloutSpec, NodeRolloutStatus, Phase};
use nodeward_core::task::{NodeState, NodeStatus, Outcome};
use nodeward_core::{Fence, Fleet};
use nodeward_rollout::Policy;

use super::*;

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

fn node(name: &str, created: i64, more: &Value) -> Node {
    let ready = json!({"type": "Ready", "status": if more["offline"] == true { "Unknown" } else { "True" }});
    let labels =
        if more["warm"] == true { json!({"warm.nodeward.dev/x": "true"}) } else { json!({}) };
    let metadata = json!({"name": name, "uid": format!("{name}{created}"), "creationTimestamp": at(created), "labels": labels});
    serde_json::from_value(json!({"metadata": metadata, "status": {"conditions": [ready]}}))
        .unwrap()
}

/// A job that is in `state` since second 100, with nodes given as `name=state`.
fn member(number: u32, state: &str, nodes: &[&str], ledger: &str) -> Member {
    let entry = |node: &&str| {
        let (name, state) = node.split_once('=').unwrap();
        let mut node = NodeStatus::pending(name);
        node.state = match state {
            "Successful" => NodeState::Ended(Outcome::Succeeded),
            "Failed" => NodeState::Ended(Outcome::Failed),
            "Unknown" => NodeState::Ended(Outcome::Absent),
            "" => NodeState::Pending,
            _ => NodeState::Running,
        };
        node
    };
    let phase = match state {
        "Successful" => Phase::Completed,
        "Failed" => Phase::Failed,
        _ => Phase::Running,
    };
    let fields = serde_json::from_value(json!({"labelSelector": {}, "images": ["a"]})).unwrap();
    let record = Record::new(
        NodeRolloutSpec { fields, ..NodeRolloutSpec::default() },
        NodeRolloutStatus { phase, time: Some(at(100)), ..NodeRolloutStatus::default() },
        nodes.iter().map(entry).collect(),
    );
    let job = json!({"metadata": {"uid": "u", "annotations": {ledger::ANNOTATION: ledger}}});
    let job = serde_json::from_str(&job.to_string()).unwrap();
    Member { number, job: Arc::new(job), record: Arc::new(record) }
}

fn step(standing: &Value, members: &[Member], nodes: &[Node], now: i64) -> Step {
    let policy = Policy::parse(&json!({"standing": standing})).unwrap();
    let (fleet, fence): (Fleet, Fence) = (nodes.iter().cloned().collect(), "".parse().unwrap());
    Family {
        members,
        standing: policy.standing().unwrap(),
        is_paused: false,
        spoken_for: &HashSet::from(["taken".to_owned()]),
        fleet: &fleet,
        fence: &fence,
        now: at(now),
    }
    .next_step()
}

fn follow_up_for(number: u32, nodes: &[&str], is_refresh: bool) -> Step {
    Step::FollowUp {
        number,
        nodes: nodes.iter().map(|name| (*name).to_owned()).collect(),
        is_refresh,
    }
}

const PLAIN: &Value = &Value::Null;

#[test]
fn nodes_that_join_return_or_are_made_again_share_one_follow_up() {
    let members = [member(
        0,
        "Successful",
        &["old=Successful", "failed=Failed", "back=Unknown", "remade=Successful"],
        "",
    )];
    let nodes = [
        node("old", 0, PLAIN),
        node("failed", 0, PLAIN),
        node("remade", 200, PLAIN),
        node("new", 210, PLAIN),
        node("back", 0, &json!({"offline": true})),
    ];
    assert_eq!(step(&json!({}), &members, &nodes, 220), Step::Wait(Some(at(230))));
    assert_eq!(
        step(&json!({}), &members, &nodes, 230),
        follow_up_for(1, &["new", "remade"], false)
    );
    assert_eq!(
        step(&json!({}), &members, &[node("back", 0, PLAIN)], 230),
        follow_up_for(1, &["back"], false)
    );
}

#[test]
fn a_halted_job_has_no_follow_up_and_an_empty_one_has() {
    let nodes = [node("a", 0, PLAIN), node("b", 0, PLAIN)];
    assert_eq!(
        step(&json!({}), &[member(0, "Failed", &["a=Failed"], "")], &nodes, 500),
        Step::Wait(None)
    );
    assert_eq!(
        step(&json!({}), &[member(0, "Failed", &[], "")], &nodes, 500),
        follow_up_for(1, &["a", "b"], false)
    );
}

#[test]
fn only_a_follow_up_with_work_to_do_delays_the_next() {
    let members = [member(0, "Failed", &[], ""), member(1, "Pulling", &["a="], "")];
    assert_eq!(
        step(&json!({}), &members, &[node("a", 0, PLAIN), node("b", 0, PLAIN)], 500),
        Step::Wait(None)
    );
    let nodes = [node("a", 0, &json!({"offline": true})), node("b", 0, PLAIN)];
    assert_eq!(step(&json!({}), &members, &nodes, 500), follow_up_for(2, &["b"], false));
}

#[test]
fn a_deleted_follow_ups_nodes_wait_for_the_next_round() {
    let (standing, nodes) =
        (json!({"historyLimit": 0, "refreshInterval": "1000s"}), [node("a", 0, PLAIN)]);
    let members = [member(0, "Failed", &[], ""), member(1, "Successful", &["a=Successful"], "")];
    let Step::Record(ledger, surplus) = step(&standing, &members, &nodes, 500) else { panic!() };
    assert_eq!(surplus, [1]);
    let members = [member(0, "Failed", &[], &json!(ledger).to_string())];
    assert_eq!(step(&standing, &members, &nodes, 500), Step::Wait(Some(at(1100))));
    let Step::Record(ledger, _) = step(&standing, &members, &nodes, 1100) else { panic!() };
    let members = [member(0, "Failed", &[], &json!(ledger).to_string())];
    assert_eq!(step(&standing, &members, &nodes, 1100), follow_up_for(2, &["a"], true));
}

#[test]
fn a_ledger_of_version_1_opens() {
    let ledger = r#"{"version":1,"uid":"u","roundBegan":"1970-01-01T00:01:40Z","roundFrom":0,"next":7,"tried":"4e1195df02"}"#;
    let nodes = [node("a", 0, PLAIN), node("b", 0, PLAIN)];
    assert_eq!(
        step(&json!({}), &[member(0, "Failed", &[], ledger)], &nodes, 500),
        follow_up_for(7, &["b"], false)
    );
}

#[test]
fn the_warm_label_follows_a_nodes_latest_result() {
    let members = [
        member(
            0,
            "Successful",
            &["a=Successful", "b=Successful", "c=Successful", "taken=Successful"],
            "",
        ),
        member(1, "Failed", &["b=Failed"], ""),
    ];
    let nodes = [
        node("a", 0, PLAIN),
        node("b", 0, &json!({"warm": true})),
        node("c", 200, PLAIN),
        node("taken", 0, PLAIN),
    ];
    let labels = step(&json!({"warmLabel": "warm.nodeward.dev/x"}), &members, &nodes, 200);
    assert_eq!(labels, Step::Label(vec![("a".to_owned(), true), ("b".to_owned(), false)]));
}
