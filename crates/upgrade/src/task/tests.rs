use std::sync::Arc;

use jiff::Timestamp;
use nodeward_core::task::NodeStatus;
use nodeward_rollout::TaskPod;
use serde_json::{Value, json};

use super::*;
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
    let (status, now) = (NodeStatus::pending("a"), Timestamp::from_second(seconds).unwrap());
    let observation = upgrade.observe(&AtNode::new(node, pods, &status, now));
    match observation.steps.first() {
        Some(Step::CreatePod(pod)) => format!("create {}-{}", pod.stage, pod.attempt),
        Some(Step::PatchNodeStatus(patch)) => {
            format!("claim at {}", patch["metadata"]["resourceVersion"])
        }
        _ => format!("{:?}", observation.progress),
    }
}

#[test]
fn only_a_recent_check_from_this_boot_leads_to_a_claim() {
    let (upgrade, mut node) = (upgrade(&json!({}), &json!({})), node());
    let checked = [pod(FINAL_CHECK, 0, &checked())];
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
    assert!(
        next(&confirming("b"), &node(), &checked, 0)
            .starts_with("Parked(\"waiting for confirmation")
    );
    assert_eq!(next(&confirming("b, a"), &node(), &checked, 0), "create check-0");
}

#[test]
fn a_check_without_a_report_gets_three_attempts() {
    let upgrade = upgrade(&json!({}), &json!({}));
    let after = |attempt| next(&upgrade, &node(), &[pod(FINAL_CHECK, attempt, &killed())], 60);
    assert_eq!(after(1), "create check-2");
    assert!(
        after(2).starts_with("Ended(Failed, \"nothing was changed; step check"),
        "{}",
        after(2)
    );
}

#[test]
fn a_halted_job_claims_no_checked_node() {
    let (node, status) = (node(), NodeStatus::pending("a"));
    let checked = [pod(FINAL_CHECK, 0, &checked())];
    let mut at = AtNode::new(&node, &checked, &status, Timestamp::UNIX_EPOCH);
    at.is_halted = true;
    let observation = upgrade(&json!({}), &json!({})).observe(&at);
    assert_eq!((observation.progress, observation.steps), (Progress::Ready, Vec::new()));
}

#[test]
fn a_profile_that_goes_bad_holds_a_new_job_and_parks_the_nodes_of_a_running_one() {
    let parse = |status: Value| {
        let job = json!({"metadata": {}, "spec": {"version": "v1.34.3", "image": "a.io/p"}, "status": status});
        let job: Job = serde_json::from_str(&job.to_string()).unwrap();
        let surroundings = upgrade(&json!({}), &json!({})).surroundings;
        Upgrade::parse(&job, &job.fields(&SHAPE), Err("gone".into()), &surroundings)
    };
    assert_eq!(parse(Value::Null).unwrap_err(), Problem::Hold("gone".into()));
    let running = parse(json!({"phase": "InProgress", "nodeStatus": [{"nodeName": "a"}]})).unwrap();
    assert_eq!(next(&running, &node(), &[], 0), r#"Parked("gone")"#);
}
