use nodeward_api::Cause;

use super::*;
use crate::Node;

const CHECK: Stage = Stage { action: "Check", event: "Check", state: "Checking" };
const WORK: Stage = Stage { action: "Work", event: "Work", state: "Working" };
const NOW: Timestamp = Timestamp::UNIX_EPOCH;

struct Work;

impl NodeTask for Work {
    fn stages(&self) -> &'static [Stage] {
        &[CHECK, WORK]
    }
}

fn started() -> JobStatus {
    let mut job = JobStatus::default();
    Work.report_job(&mut job, JobEvent::Started(vec!["a".into(), "b".into()]), NOW).unwrap();
    job
}

fn report(
    job: &mut JobStatus,
    node: &str,
    events: impl IntoIterator<Item = NodeEvent>,
) -> Result<NodeState, IllegalTransition> {
    events
        .into_iter()
        .try_fold(NodeState::Pending, |_, event| Work.report_node(job, node, event, NOW))
}

fn ended(outcome: Outcome) -> NodeEvent {
    NodeEvent::Ended(outcome, Reason::default())
}

#[test]
fn named_nodes_that_are_missing_or_fenced_out_are_refused_and_selected_ones_only_counted() {
    let node = |name: &str, labels: &[&str]| Node {
        name: name.to_owned(),
        labels: labels.iter().map(|key| ((*key).to_owned(), String::new())).collect(),
        ..Node::default()
    };
    let fleet: Fleet = [
        node("edge", &["node-role.kubernetes.io/edge", "x"]),
        node("cloud", &["x"]),
        node("other", &[]),
    ]
    .into_iter()
    .collect();

    let named = Targets::Named(["typo", "cloud", "edge"].map(String::from).into());
    let selection = Work.validate_nodes(&named, &fleet, &Fence::default());
    let reasons: Vec<_> = selection
        .refused
        .iter()
        .map(|refused| (refused.name.as_str(), refused.reason.cause.clone()))
        .collect();
    assert_eq!(
        reasons,
        [
            ("typo", Some(Cause::NotFound)),
            ("cloud", Some(Cause::Ineligible { selector: Fence::default().to_string() })),
        ]
    );
    assert_eq!(selection.nodes[0].name, "edge");

    let matching = Targets::Matching("x".parse().unwrap());
    let selection = Work.validate_nodes(&matching, &fleet, &Fence::default());
    assert_eq!((selection.nodes.len(), selection.refused.len()), (1, 0));
    assert_eq!(selection.fenced_out, ["cloud"]);
    assert_eq!(Work.validate_nodes(&matching, &fleet, &"".parse().unwrap()).nodes.len(), 2);
}

#[test]
fn a_node_records_each_stage_once_and_then_ends() {
    let mut job = started();
    let events = [
        NodeEvent::Started,
        NodeEvent::Passed(CHECK),
        NodeEvent::Passed(CHECK),
        NodeEvent::Failed(WORK, "no".into()),
    ];
    assert_eq!(report(&mut job, "a", events), Ok(NodeState::Running));
    assert_eq!(
        report(&mut job, "a", [ended(Outcome::Failed)]),
        Ok(NodeState::Ended(Outcome::Failed))
    );
    let actions = &Work.node_status(&job, "a").unwrap().actions;
    let flow: Vec<_> =
        actions.iter().map(|action| (action.stage, action.failure.as_deref())).collect();
    assert_eq!(flow, [(CHECK, None), (WORK, Some("no"))]);
    assert_eq!((job.tally().failures(), job.tally().pending), (1, 1));
}

#[test]
fn an_illegal_node_event_is_an_error_and_changes_nothing() {
    let mut job = started();
    report(&mut job, "b", [ended(Outcome::Refused)]).unwrap();
    let before = job.clone();
    let success = ended(Outcome::Succeeded);
    assert_eq!(
        report(&mut job, "a", [success.clone()]),
        Err(IllegalTransition::Node(NodeState::Pending, success.into()))
    );
    assert!(matches!(
        report(&mut job, "b", [NodeEvent::Started]),
        Err(IllegalTransition::Node(NodeState::Ended(_), _))
    ));
    assert_eq!(
        report(&mut job, "c", [NodeEvent::Started]),
        Err(IllegalTransition::UnknownNode("c".into()))
    );
    let foreign = Stage { action: "Dance", ..WORK };
    assert_eq!(
        report(&mut job, "a", [NodeEvent::Passed(foreign)]),
        Err(IllegalTransition::UnknownStage("Dance"))
    );
    assert_eq!(job, before);
}

#[test]
fn a_job_ends_only_after_its_nodes_and_never_runs_again() {
    let mut job = started();
    report(&mut job, "a", [NodeEvent::Started]).unwrap();
    assert!(Work.report_job(&mut job, JobEvent::Completed, NOW).is_err());
    assert_eq!(Work.report_job(&mut job, JobEvent::Halted, NOW), Ok(JobState::Halted));
    assert!(Work.report_job(&mut job, JobEvent::Failed, NOW).is_err());
    report(&mut job, "a", [ended(Outcome::Succeeded)]).unwrap();
    assert_eq!(Work.report_job(&mut job, JobEvent::Failed, NOW), Ok(JobState::Failed));
    assert!(Work.report_job(&mut job, JobEvent::Started(Vec::new()), NOW).is_err());
    assert_eq!(
        report(&mut job, "b", [NodeEvent::Started]),
        Err(IllegalTransition::NotRunning(JobState::Failed))
    );
}

#[test]
fn an_update_is_read_back_and_only_a_real_one_is_a_revision() {
    let mut job = started();
    let node = NodeStatus { current_version: "v2".into(), ..NodeStatus::pending("b") };
    let before = job.revision();
    for _ in 0..2 {
        Work.update_node_status(&mut job, node.clone(), NOW).unwrap();
    }
    assert_eq!(Work.node_status(&job, "b"), Some(&node));
    assert_eq!(job.revision(), before + 1);
    assert_eq!(Work.node_status(&job, "c"), None);
    assert!(Work.update_node_status(&mut job, NodeStatus::pending("c"), NOW).is_err());
}

#[test]
fn a_node_joins_last_and_one_that_has_left_comes_back_with_a_new_attempt() {
    let mut job = started();
    let later = NOW + jiff::SignedDuration::from_mins(1);
    Work.report_job(&mut job, JobEvent::Joined(vec!["c".into(), "a".into()]), later).unwrap();
    assert_eq!((job.position("c"), job.tally().pending, job.time()), (Some(2), 3, Some(NOW)));
    report(&mut job, "a", [ended(Outcome::Absent)]).unwrap();
    assert_eq!(job.pending_from(0).collect::<Vec<_>>(), [1, 2]);
    report(&mut job, "a", [NodeEvent::Reopened, NodeEvent::Started]).unwrap();
    assert_eq!((job.nodes()[0].attempt, job.running().collect::<Vec<_>>()), (2, vec![0]));
    assert_eq!(job.changed_at(0), job.revision());
}

#[test]
fn a_stage_is_complete_when_every_node_is_past_it_or_has_ended() {
    assert!(!Work.is_stage_complete(&JobStatus::default(), CHECK));
    let mut job = started();
    report(&mut job, "a", [NodeEvent::Started, NodeEvent::Passed(CHECK)]).unwrap();
    assert!(!Work.is_stage_complete(&job, CHECK));
    report(&mut job, "b", [ended(Outcome::Absent)]).unwrap();
    assert!(Work.is_stage_complete(&job, CHECK));
    assert!(!Work.is_stage_complete(&job, WORK));
}

#[test]
fn an_address_survives_its_text() {
    let address = Address::new("edge-1.site", "upgrade", "to-v1.2").unwrap();
    assert_eq!(address.to_string(), "node/edge-1.site/upgrade/to-v1.2");
    assert_eq!(address.to_string().parse(), Ok(address));
}

#[test]
fn malformed_addresses_are_refused() {
    for text in [
        "",
        "node/a/prepull",
        "node/a/prepull/j/x",
        "pod/a/prepull/j",
        "node//prepull/j",
        "node/a/prepull/",
        "node/A b/prepull/j",
    ] {
        assert!(text.parse::<Address>().is_err(), "{text}");
    }
    assert!(Address::new("a/b", "prepull", "j").is_err());
}
