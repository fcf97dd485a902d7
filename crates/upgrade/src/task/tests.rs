use std::sync::Arc;

use jiff::Timestamp;
use nodeward_core::task::NodeStatus;
use nodeward_rollout::{Job, Problem, TaskPod};
use serde_json::{Value, json};

use super::*;
use crate::SHAPE;
use crate::pods::samples::{checked, killed, pod};

fn upgrade(spec: &Value, annotations: &Value) -> Upgrade {
    let mut job = json!({"metadata": {"name": "job", "uid": "uid", "annotations": annotations}, "spec": spec});
    (job["spec"]["version"], job["spec"]["image"]) = (json!("v1.34.3"), json!("a.io/p"));
    job["spec"]["imageDigestGatter"] = json!({"amd64": format!("sha256:{}", "0".repeat(64))});
    Upgrade::for_preview(&serde_json::from_str(&job.to_string()).unwrap(), "v1.34.0").unwrap()
}

fn node() -> Node {
    serde_json::from_value(json!({
        "metadata": {"name": "a", "resourceVersion": "7"},
        "status": {
            "conditions": [{"type": "Ready", "status": "True"}],
            "nodeInfo": {"kubeletVersion": "v1.33.4", "operatingSystem": "linux", "architecture": "amd64"},
        },
    }))
    .unwrap()
}

/// What the task does on a node that has a slot, `seconds` after its Pods were made.
fn next(upgrade: &Upgrade, node: &Node, pods: &[Arc<TaskPod>], seconds: i64) -> String {
    let (mut status, now) = (NodeStatus::pending("a"), Timestamp::from_second(seconds).unwrap());
    let mut observation = upgrade.observe(&AtNode::new(node, pods, &status, now));
    if !observation.permits.is_empty() {
        assert_eq!(observation.steps, [], "no claim comes before its permits are stored");
        status.permits = observation.permits;
        let mut at = AtNode::new(node, pods, &status, now);
        at.are_permits_stored = true;
        observation = upgrade.observe(&at);
    }
    match observation.steps.first() {
        Some(Step::CreatePod(pod)) => format!("create {}-{}", pod.stage, pod.attempt),
        Some(Step::PatchNodeStatus(patch)) => {
            format!("claim at {}", patch["metadata"]["resourceVersion"])
        }
        _ => format!("{:?} {:?}", observation.progress, observation.cause),
    }
}

/// The check that the task makes on `node`, once it has passed.
fn passed_check(upgrade: &Upgrade, node: &Node) -> TaskPod {
    let status = NodeStatus::pending("a");
    let steps = upgrade.start(&AtNode::new(node, &[], &status, Timestamp::UNIX_EPOCH));
    let [Step::CreatePod(created)] = &steps[..] else { panic!("{steps:?}") };
    let mut passed = Arc::unwrap_or_clone(pod(FINAL_CHECK, 0, &checked()));
    passed.memo.clone_from(&created.memo);
    passed
}

#[test]
fn a_check_of_release_0_1_is_repeated() {
    let (upgrade, node) = (upgrade(&json!({}), &json!({})), node());
    let mut checked = passed_check(&upgrade, &node);
    checked.memo.clone_from(&node.boot_id);
    assert_eq!(next(&upgrade, &node, &[checked.into()], 60), "create check-1");
}

#[test]
fn only_a_recent_check_from_this_boot_leads_to_a_claim() {
    let (upgrade, mut node) = (upgrade(&json!({}), &json!({})), node());
    let checked = [passed_check(&upgrade, &node).into()];
    assert_eq!(next(&upgrade, &node, &[], 0), "create check-0");
    assert_eq!(next(&upgrade, &node, &checked, 60), r#"claim at "7""#);
    assert_eq!(next(&upgrade, &node, &checked, 3600), "create check-1");
    node.boot_id = "another".into();
    assert_eq!(next(&upgrade, &node, &checked, 60), "create check-1");
}

#[test]
fn a_payload_whose_digest_nobody_knows_is_not_installed() {
    let job = json!({"metadata": {}, "spec": {"version": "v1.34.3", "image": "a.io/p"}});
    let job = serde_json::from_str(&job.to_string()).unwrap();
    let upgrade = Upgrade::for_preview(&job, "v1.34.0").unwrap();
    let next = next(&upgrade, &node(), &[pod(FINAL_CHECK, 0, &checked())], 60);
    assert!(next.starts_with("Ended(Failed") && next.contains("reports no digest"), "{next}");
}

#[test]
fn a_confirmation_is_followed_by_a_new_check() {
    let spec = json!({"requireConfirmation": true});
    let confirming = |names: &str| upgrade(&spec, &json!({Confirmed::ANNOTATION: names}));
    let checked = [pod(EARLY_CHECK, 0, &checked())];
    assert_eq!(next(&confirming("b"), &node(), &[], 0), "create precheck-0");
    assert!(next(&confirming("b"), &node(), &checked, 0).contains("AwaitsConfirmation"));
    assert_eq!(next(&confirming("b, a"), &node(), &checked, 0), "create check-0");
}

#[test]
fn a_check_without_a_report_gets_three_attempts() {
    let upgrade = upgrade(&json!({}), &json!({}));
    let after = |losses| {
        let mut lost = pod(FINAL_CHECK, losses, &killed());
        let memo = memo::Memo { losses, ..memo::Memo::default() };
        Arc::get_mut(&mut lost).unwrap().memo = memo.to_string();
        next(&upgrade, &node(), &[lost], 60)
    };
    assert_eq!(after(1), "create check-2");
    assert!(
        after(2).starts_with("Ended(Failed, \"step check") && after(2).ends_with("NothingChanged)"),
        "{}",
        after(2)
    );
}

#[test]
fn a_halted_job_claims_no_checked_node() {
    let (node, status) = (node(), NodeStatus::pending("a"));
    let upgrade = upgrade(&json!({}), &json!({}));
    let checked = [passed_check(&upgrade, &node).into()];
    let mut at = AtNode::new(&node, &checked, &status, Timestamp::UNIX_EPOCH);
    at.is_halted = true;
    let observation = upgrade.observe(&at);
    assert_eq!((observation.progress, observation.steps), (Progress::Ready, Vec::new()));
}

#[test]
fn a_profile_that_goes_bad_holds_a_new_job_and_parks_the_nodes_of_a_running_one() {
    let parse = |status: Value| {
        let job = json!({"metadata": {}, "spec": {"version": "v1.34.3", "image": "a.io/p"}, "status": status});
        let job: Job = serde_json::from_str(&job.to_string()).unwrap();
        let environment = upgrade(&json!({}), &json!({})).environment;
        Upgrade::parse(&job, SHAPE, &job.fields(&SHAPE), Err("gone".into()), &environment)
    };
    assert_eq!(parse(Value::Null).unwrap_err(), Problem::Hold("gone".into()));
    let running = parse(json!({"phase": "InProgress", "nodeStatus": [{"nodeName": "a"}]})).unwrap();
    assert_eq!(next(&running, &node(), &[], 0), r#"Parked("gone") None"#);
}

#[test]
fn a_node_that_needs_attention_shows_the_agent_that_it_fell_back_to() {
    let report = json!({"result": "needsAttention", "step": "health", "reason": "why"});
    let claim = json!({
        "format": 2, "job": "job", "jobUid": "uid", "from": "v1.33.4", "to": "v1.34.3",
        "image": "a.io/p", "payload": ["/kubelet"], "ownsCordon": false, "ownsShield": false,
        "started": Timestamp::UNIX_EPOCH,
        "stage": {"name": "ended", "at": Timestamp::UNIX_EPOCH, "report": report},
    });
    let (mut node, mut status) = (node(), NodeStatus::pending("a"));
    node.annotations.insert("nodeward.dev/upgrade-claim".into(), claim.to_string());
    status.permits = Claim::on(&node).unwrap().unwrap().permits();
    // The Node may still show the version that was given up.
    for (reported, current) in [("v1.33.1", "v1.33.1"), ("v1.34.3", "v1.33.4")] {
        node.kubelet_version = reported.into();
        let at = AtNode::new(&node, &[], &status, Timestamp::UNIX_EPOCH);
        let versions = upgrade(&json!({}), &json!({})).observe(&at).versions;
        assert_eq!(versions, Some(("v1.33.4".into(), current.into())));
    }
}
