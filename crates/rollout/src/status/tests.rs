use nodeward_api::Item;
use nodeward_core::Kind;
use nodeward_core::task::{Action, JobState, JobStatus, NodeState, NodeStatus, Outcome, Stage};
use serde_json::{Value, json};

use super::{Room, decode, encode, summarize};
use crate::{Layout, Shape};

const CHECK: Stage = Stage { action: "Check", event: "Check", state: "Checking" };
const PULL: Stage = Stage { action: "Pull", event: "Pull", state: "Pulling" };
const IMAGES: Shape = Shape {
    name: "prepull",
    kind: Kind::POD,
    template: None,
    layout: Layout::Images,
    stages: &[CHECK, PULL],
};
const VERSIONS: Shape = Shape { layout: Layout::Versions, ..IMAGES };
const STATES: [NodeState; 8] = [
    NodeState::Pending,
    NodeState::Running,
    NodeState::Ended(Outcome::Succeeded),
    NodeState::Ended(Outcome::Unchanged),
    NodeState::Ended(Outcome::Failed),
    NodeState::Ended(Outcome::Refused),
    NodeState::Ended(Outcome::TimedOut),
    NodeState::Ended(Outcome::Absent),
];

fn read(status: &Value, shape: &Shape) -> JobStatus {
    decode(&serde_json::value::to_raw_value(status).unwrap(), shape).unwrap()
}

fn written(status: &JobStatus, shape: Shape, version: &str) -> Value {
    let room = Room::new(shape, version != "v1alpha1", 0);
    json!(encode(status, "pull-1", &room, |more| [&["why".to_owned()], more].concat().join("; ")))
}

fn node(name: String, state: NodeState, images: usize, cause: &str) -> NodeStatus {
    let failure = (state == NodeState::Ended(Outcome::Failed)).then(|| cause.to_owned());
    let mut node = NodeStatus::pending(name);
    node.state = state;
    (node.reason, node.attempt) = (failure.clone().unwrap_or_default().into(), 0);
    if matches!(state, NodeState::Ended(outcome) if outcome.was_worked_on()) {
        node.items = (0..images)
            .map(|index| Item {
                name: format!("registry.example/app:{index}"),
                failure: failure.clone(),
            })
            .collect();
        node.actions = vec![
            Action { stage: CHECK, failure: None, time: None },
            Action { stage: PULL, failure, time: None },
        ];
    }
    node
}

fn status(state: JobState, nodes: impl Iterator<Item = NodeStatus>) -> JobStatus {
    JobStatus::restore(state, "2030-01-01T00:00:00Z".parse().ok(), nodes.collect())
}

fn states(status: &JobStatus) -> Vec<NodeState> {
    status.nodes().iter().map(|node| node.state).collect()
}

#[test]
fn every_state_comes_back_from_either_version_of_either_layout() {
    for state in [JobState::Running, JobState::Halted, JobState::Completed, JobState::Failed] {
        let ours = status(
            state,
            STATES
                .into_iter()
                .enumerate()
                .map(|(index, state)| node(format!("n{index}"), state, 2, "broken")),
        );
        assert_eq!(read(&written(&ours, IMAGES, "v1alpha2"), &IMAGES), ours);
        for (shape, version) in
            [(IMAGES, "v1alpha1"), (VERSIONS, "v1alpha1"), (VERSIONS, "v1alpha2")]
        {
            let read = read(&written(&ours, shape, version), &shape);
            assert_eq!(
                (read.state(), read.time(), states(&read)),
                (state, ours.time(), STATES.to_vec())
            );
        }
    }
}

#[test]
fn a_stored_status_of_the_first_release_opens() {
    let entry = |name, state, event| json!({"nodeStatus": {"nodeName": name, "state": state, "event": event}});
    let older = [
        entry("a", "", ""),
        entry("b", "Pulling", "Check"),
        entry("c", "Successful", "Pull"),
        entry("d", "Successful", "Init"),
        entry("e", "Failed", "Pull"),
        entry("f", "Failed", "Init"),
        entry("g", "Failed", "TimeOut"),
        entry("h", "Unknown", "Init"),
    ];
    let read = read(&json!({"state": "Pulling", "action": "Failure", "status": older}), &IMAGES);
    assert_eq!((read.state(), states(&read)), (JobState::Halted, STATES.to_vec()));
}

#[test]
fn a_job_that_upstream_finished_is_finished_in_either_shape() {
    for stored in [
        json!({"state": "Successful"}),
        json!({"state": "Failed", "phase": "Init"}),
        json!({"phase": "Completed"}),
        json!({"phase": "Failure"}),
    ] {
        assert!(read(&stored, &IMAGES).state().is_finished(), "{stored}");
    }
}

#[test]
fn successful_nodes_lose_their_detail_first() {
    let state =
        |index| NodeState::Ended(if index == 0 { Outcome::Failed } else { Outcome::Succeeded });
    let ours = status(
        JobState::Completed,
        (0..5000).map(|index| node(format!("n{index}"), state(index), 3, "broken")),
    );
    let stored = written(&ours, IMAGES, "v1alpha2");
    assert_eq!(stored["nodeStatus"][0]["imageStatus"][2]["reason"], "broken");
    assert_eq!(stored["nodeStatus"][1], json!({"nodeName": "n1", "phase": "Successful"}));
}

#[test]
fn at_worst_each_node_keeps_its_name_and_phase_and_the_job_groups_the_causes() {
    let names = |count| (0..count).map(|index: usize| format!("{index:063}"));
    let cause = "the registry said no. ".repeat(20);
    let ours = status(
        JobState::Failed,
        names(5000).map(|name| node(name, NodeState::Ended(Outcome::Failed), 20, &cause)),
    );
    let stored = written(&ours, IMAGES, "v1alpha2");
    assert!(stored.to_string().len() < 1536 * 1024);
    assert!(
        stored["reason"].as_str().unwrap().starts_with("why; 5000 nodes: the registry said no.")
    );
    assert_eq!(states(&read(&stored, &IMAGES)), states(&ours));
}

#[test]
fn a_job_too_large_to_list_shows_its_running_and_failed_nodes_and_says_where_the_rest_are() {
    let listed = |nodes: usize, width: usize, state: fn(usize) -> NodeState| {
        let nodes =
            (0..nodes).map(|index| node(format!("{index:0width$}"), state(index), 3, "broken"));
        let stored = written(&status(JobState::Running, nodes), IMAGES, "v1alpha2");
        assert!(stored.to_string().len() < 1536 * 1024);
        assert!(stored["reason"].as_str().unwrap().contains("NodeRollout pull-1"));
        let summary = summarize(Some(&serde_json::value::to_raw_value(&stored).unwrap()), true);
        assert_eq!(summary.unwrap().state, JobState::Running);
        states(&read(&stored, &IMAGES))
    };
    let some = |index| STATES.get(index).copied().unwrap_or_default();
    let expected = [1, 4, 5, 6].map(|index| STATES[index]);
    assert_eq!([listed(10_001, 5, some), listed(8000, 100, some)], [expected; 2]);
    assert_eq!(listed(10_001, 5, |_| NodeState::Pending), []);
    assert!((4000..20_000).contains(&listed(20_000, 5, |_| STATES[4]).len()));
}
