use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use nodeward_core::Node;
use nodeward_rollout::TaskPod;
use nodeward_runner::{Failure, Report, Step, Verdict};
use serde_json::json;

use super::decide::{
    APPLY, Act, SETTLE, Save, View, after_evictions, after_listing, decide, is_spent,
};
use super::support::Support;
use super::{ANNOTATION, Claim, Stage};
use crate::PayloadRules;
use crate::pods::samples::{killed, pod, reported};

const FORMAT_1: &str = r#"{"format":1,"job":"job","jobUid":"uid","from":"v1.33.4","to":"v1.34.3",
    "image":"a.io/p:v1.34.3","payload":["/usr/local/bin/kubelet"],"started":"1970-01-01T00:00:00Z",
    "stage":STAGE,"lacksDrain":false,"ownsCordon":false,"ownsShield":true}"#;
const INSPECT: &str = r#"{"name":"inspect","drain":{"timeout":"PT10M","force":true,"deleteEmptyDirData":false,
    "spare":{"matchLabels":{"a":"b"}},"skipTerminatingAfter":"PT1M"}}"#;
const DRAIN: &str = r#"{"name":"drain","timeout":"PT10M","blockedBy":""}"#;
const APPLYING: &str = r#"{"name":"apply"}"#;
const VERIFY: &str = r#"{"name":"verify","since":"1970-01-01T00:00:00Z"}"#;
const COMMIT: &str = r#"{"name":"settle","verdict":"commit"}"#;
const REVERT: &str = r#"{"name":"settle","verdict":{"revert":"why"}}"#;
const ROLLED_BACK: &str = r#"{"name":"ended","at":"1970-01-01T00:00:00Z",
    "report":{"result":"rolledBack","step":"health","reason":"why"}}"#;

struct Case {
    node: Node,
    claim: Claim,
    pods: Vec<Arc<TaskPod>>,
    support: Support,
    rules: PayloadRules,
    watching_since: Timestamp,
    now: Timestamp,
}

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

fn rolled_back() -> Report {
    Report::RolledBack(Failure::new(Step::Health, "why"))
}

fn claimed(text: String) -> Node {
    let ready = json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}});
    let mut node: Node = serde_json::from_value(ready).unwrap();
    node.kubelet_version = "v1.33.4".into();
    node.annotations.insert(ANNOTATION.into(), text);
    node
}

impl Case {
    fn at(stage: &str) -> Self {
        let node = claimed(FORMAT_1.replace("STAGE", stage));
        let claim = Claim::on(&node).unwrap().unwrap();
        Self {
            node,
            claim,
            pods: Vec::new(),
            support: Support::Backed,
            rules: PayloadRules::default(),
            watching_since: at(0),
            now: at(10),
        }
    }

    fn view(&self) -> View<'_> {
        let Self { node, claim, pods, support, rules, watching_since, now } = self;
        View {
            node,
            claim,
            pods,
            support: *support,
            rules,
            watching_since: *watching_since,
            now: *now,
        }
    }

    fn act(&self) -> Act {
        decide(&self.view())
    }

    #[track_caller]
    fn saved(&self) -> Save {
        match self.act() {
            Act::Save(save) => save,
            other => panic!("{other:?}"),
        }
    }

    #[track_caller]
    fn reverts_for(&self) -> String {
        match self.saved().claim.stage {
            Stage::Settle { verdict: Verdict::Revert(reason), .. } => reason,
            other => panic!("{other:?}"),
        }
    }
}

#[test]
fn format_1_opens_whole_at_every_stage() {
    for stage in [DRAIN, APPLYING, VERIFY, COMMIT, REVERT, ROLLED_BACK] {
        let mut expected: serde_json::Value = FORMAT_1.replace("STAGE", stage).parse().unwrap();
        // `lacksDrain` only asked for a warning, in place of which there is now a refusal.
        expected.as_object_mut().unwrap().remove("lacksDrain");
        expected["format"] = json!(2);
        (expected["jobKind"], expected["transaction"]) = (json!("NodeUpgradeJob"), json!("uid"));
        if stage == DRAIN {
            for field in ["force", "deleteEmptyDirData", "isDone"] {
                expected["stage"][field] = json!(false);
            }
        }
        assert_eq!(json!(Case::at(stage).claim), expected);
    }
}

#[test]
fn format_2_opens_whole() {
    let text = FORMAT_1
        .replace(r#""format":1"#, r#""format":2"#)
        .replace(
            r#""lacksDrain":false"#,
            r#""jobKind":"NodeUpgradeJob","transaction":"uid-1","commitWithin":"PT15M","hold":"PT30S","notes":["a note"]"#,
        )
        .replace("STAGE", INSPECT);
    let claim = Claim::on(&claimed(text.clone())).unwrap();
    assert_eq!(json!(claim), text.parse::<serde_json::Value>().unwrap());
    // Records hold these.
    assert_eq!(
        claim.unwrap().permits(),
        ["swap:30938842b89abf04bb7f87d7ac1b0528", "drain:cadd1eb124668fb3110ee9a6e774b9fd"]
    );
}

#[test]
fn a_permit_covers_no_other_payload_transaction_or_drain() {
    let permits = Case::at(APPLYING).claim.permits();
    assert!(Case::at(COMMIT).claim.is_permitted_by(&permits));
    assert!(!Case::at(DRAIN).claim.is_permitted_by(&permits));
    let claim = || Case::at(APPLYING).claim;
    assert!(!Claim { image: "b.io/p".into(), ..claim() }.is_permitted_by(&permits));
    assert!(!Claim { transaction: "other".into(), ..claim() }.is_permitted_by(&permits));
}

#[test]
fn a_node_is_cordoned_only_once_its_pods_allow_the_drain_and_a_late_one_stops_it() {
    let with_data = json!({"metadata": {"name": "p"}, "spec": {"volumes": [{"emptyDir": {}}]}});
    let pods = [serde_json::from_value(with_data).unwrap()];
    let mut case = Case::at(INSPECT);
    assert_eq!(case.act(), Act::ListPods);
    let Save { claim, cordon } = after_listing(&case.view(), Ok(&pods)).unwrap();
    assert!(claim.has_ended() && cordon.is_none());

    let Save { claim, cordon } = after_listing(&case.view(), Ok(&[])).unwrap();
    assert_eq!((claim.owns_cordon, cordon), (true, Some(true)));
    (case.claim, case.node.unschedulable) = (*claim, true);
    assert_eq!(after_listing(&case.view(), Ok(&[])), None);
    let Save { claim, cordon } = after_listing(&case.view(), Ok(&pods)).unwrap();
    assert!(claim.has_ended() && cordon == Some(false));
}

#[test]
fn a_claim_of_another_format_is_not_taken_for_none() {
    let later = FORMAT_1.replace("STAGE", APPLYING).replace(r#""format":1"#, r#""format":3"#);
    for text in [later, "true".into()] {
        assert!(Claim::on(&claimed(text)).unwrap_err().contains("format 1"));
    }
}

#[test]
fn a_commit_waits_for_the_host_and_is_withdrawn_from_a_node_that_is_not_ready() {
    let mut case = Case::at(APPLYING);
    case.node.kubelet_version = "v1.34.3+vendor1".into();
    case.pods = vec![pod(APPLY, 0, &json!({"running": {}}))];
    assert_eq!(case.act(), Act::Wait(Some(at(120))));
    case.pods = vec![pod(APPLY, 0, &reported(&Report::Provisional { started: None }))];
    case.claim = *case.saved().claim;
    assert_eq!(case.claim.stage, Stage::Settle { verdict: Verdict::Commit, trouble: None });

    (case.pods, case.node.ready) = (vec![pod(SETTLE, 0, &json!({}))], None);
    assert_eq!(case.saved().claim.stage, Stage::Verify { since: case.now });
    case.pods = vec![pod(SETTLE, 0, &reported(&Report::Committed))];
    assert!(case.saved().claim.has_ended());
}

#[test]
fn an_apply_is_not_taken_for_forgotten_while_health_must_hold() {
    let mut case = Case::at(&format!(r#"{APPLYING},"hold":"PT5M""#));
    case.node.kubelet_version = "v1.34.3".into();
    case.pods = vec![pod(APPLY, 0, &json!({"running": {}}))];
    assert_eq!(case.act(), Act::Wait(Some(at(420))));
    case.now = at(420);
    assert!(matches!(case.act(), Act::Create { stage: APPLY, attempt: 1, .. }));
}

#[test]
fn a_node_that_stays_down_is_reported_once() {
    let mut case = Case::at(VERIFY);
    case.node.ready.as_mut().unwrap().status = "Unknown".into();
    assert_eq!(case.act(), Act::Wait(Some(at(900))));
    case.now = at(900);
    assert_eq!(case.act(), Act::ReportSilence);
    case.node.own_conditions.push("NodewardNeedsAttention".into());
    assert_eq!(case.act(), Act::Wait(None));
}

#[test]
fn only_settle_decides() {
    let mut case = Case::at(APPLYING);
    case.pods = vec![pod(APPLY, 0, &reported(&rolled_back()))];
    assert_eq!(case.reverts_for(), "why");

    let mut case = Case::at(COMMIT);
    case.pods = vec![pod(SETTLE, 0, &reported(&rolled_back()))];
    assert_eq!(case.saved().claim.stage, Stage::Ended { report: rolled_back(), at: case.now });
}

#[test]
fn a_lost_apply_is_repeated_a_few_times_and_a_lost_settle_for_ever() {
    let mut case = Case::at(APPLYING);
    case.pods = vec![pod(APPLY, 2, &killed())];
    assert_eq!(case.act(), Act::Wait(Some(at(16))));
    case.now = at(100);
    assert!(matches!(case.act(), Act::Create { stage: APPLY, attempt: 3, .. }));
    case.pods.push(pod(APPLY, 4, &killed()));
    assert!(case.reverts_for().contains("status 137"));

    case.claim = Case::at(REVERT).claim;
    case.pods = vec![pod(SETTLE, 900, &killed())];
    case.claim = *case.saved().claim;
    assert!(json!(case.claim.stage)["trouble"].to_string().contains("status 137"));
    assert!(matches!(case.act(), Act::Create { stage: SETTLE, attempt: 901, .. }));
}

#[test]
fn without_its_job_an_apply_is_finished_but_not_begun() {
    let mut case = Case::at(APPLYING);
    case.support = Support::Gone;
    assert_eq!(case.reverts_for(), "the job was deleted");
    case.pods = vec![pod(APPLY, 0, &json!({"running": {}}))];
    assert_eq!(case.act(), Act::Wait(None));
}

#[test]
fn a_wrong_version_is_reverted_but_not_for_time_that_we_could_not_see() {
    let mut case = Case::at(VERIFY);
    (case.now, case.watching_since) = (at(600), at(590));
    assert_eq!(case.act(), Act::Wait(Some(at(635))));
    case.watching_since = at(0);
    assert_eq!(case.reverts_for(), "the Node reports v1.33.4, not v1.34.3");
}

#[test]
fn a_claim_outlasts_the_write_of_its_result_and_the_version_given_up() {
    let mut case = Case::at(ROLLED_BACK);
    assert_eq!(case.act(), Act::Wait(None));
    case.support = Support::Over;
    assert_eq!(case.act(), Act::Release);
    case.node.kubelet_version = "v1.34.3".into();
    assert_eq!(case.act(), Act::Wait(Some(at(45))));
    case.now = at(45);
    assert_eq!(case.act(), Act::Release);
}

#[test]
fn a_cordon_is_ours_only_from_our_patch_until_someone_lifts_it() {
    let mut case = Case::at(DRAIN);
    let Save { claim, cordon } = case.saved();
    assert_eq!((claim.owns_cordon, cordon), (true, Some(true)));

    case.node.unschedulable = true;
    assert_eq!(case.act(), Act::ListPods);
    case.support = Support::Gone;
    assert_eq!(case.saved().cordon, None);
    case.claim.owns_cordon = true;
    assert_eq!(case.saved().cordon, Some(false));

    let mut case = Case::at(COMMIT);
    case.claim.owns_cordon = true;
    let Save { claim, cordon } = case.saved();
    assert_eq!((claim.owns_cordon, cordon), (false, None));
}

#[test]
fn a_drain_writes_only_news_and_ends_in_time() {
    let mut case = Case::at(DRAIN);
    let stage = |case: &Case, blocker: Option<&str>| {
        after_evictions(&case.view(), blocker.map(Into::into), Vec::new())
            .map(|save| save.claim.stage)
    };
    assert!(matches!(stage(&case, None), Some(Stage::Drain { is_done: true, .. })));
    case.claim.stage = stage(&case, Some("a Pod")).unwrap();
    assert_eq!(stage(&case, Some("a Pod")), None);
    case.now = at(0) + SignedDuration::from_mins(10);
    let report = Report::Unchanged(Failure::new(Step::Drain, "not done within 10m: a Pod"));
    assert_eq!(stage(&case, Some("a Pod")), Some(Stage::Ended { report, at: case.now }));
}

#[test]
fn a_pod_is_spent_once_the_claim_has_its_result_or_it_has_a_successor() {
    let pods = [pod(APPLY, 0, &killed()), pod(APPLY, 1, &killed()), pod(SETTLE, 0, &killed())];
    let spent = |claim: Option<&Claim>| pods.each_ref().map(|pod| is_spent(pod, claim, &pods));
    assert_eq!(spent(Some(&Case::at(COMMIT).claim)), [true, true, false]);
    assert_eq!(spent(Some(&Case::at(APPLYING).claim)), [true, false, false]);
    assert_eq!(spent(Some(&Case::at(VERIFY).claim)), [true; 3]);
    assert_eq!(spent(Some(&Case::at(ROLLED_BACK).claim)), [true; 3]);
    assert_eq!(spent(None), [true; 3]);
}

#[test]
fn an_agent_that_leaves_the_node_not_ready_is_reverted() {
    let mut case = Case::at(VERIFY);
    (case.node.kubelet_version, case.node.ready) = ("v1.34.3".into(), None);
    assert_eq!(case.act(), Act::Wait(Some(at(45))));
    case.now = at(45);
    assert_eq!(case.reverts_for(), "the Node is not Ready");
}

#[test]
fn a_settle_that_a_ready_node_has_forgotten_gets_a_successor() {
    let mut case = Case::at(REVERT);
    case.pods = vec![pod(SETTLE, 0, &json!({"running": {}}))];
    assert_eq!(case.act(), Act::Wait(Some(at(120))));
    case.now = at(120);
    assert!(matches!(case.act(), Act::Create { attempt: 1, .. }));
    case.node.ready = None;
    assert_eq!(case.act(), Act::Wait(Some(at(900))));
}

#[test]
fn a_claim_is_held_to_the_payload_rules() {
    let mut case = Case::at(APPLYING);
    case.rules.repositories = vec!["a.io".into()];
    assert!(matches!(case.act(), Act::Create { stage: APPLY, .. }));
    case.claim.image = "b.io/p:v1.34.3".into();
    assert_eq!(case.reverts_for(), "the payload is not allowed");
}

#[test]
fn only_what_a_pod_reports_goes_unwritten_and_a_new_leader_reads_it_there() {
    let defers = |case: &Case| super::decide::can_defer(&case.view(), &case.saved());
    let mut case = Case::at(APPLYING);
    case.pods = vec![pod(APPLY, 0, &reported(&Report::Provisional { started: None }))];
    assert!(matches!(case.saved().claim.stage, Stage::Verify { .. }) && defers(&case));
    // The earlier leader's commit has yet to run, and must be withdrawn.
    case.pods.push(pod(SETTLE, 0, &json!({"waiting": {}})));
    assert!(matches!(case.saved().claim.stage, Stage::Verify { .. }) && !defers(&case));
    case.pods[1] = pod(SETTLE, 0, &reported(&Report::Committed));
    assert!(defers(&case));
    case.claim = *case.saved().claim;
    assert!(case.saved().claim.has_ended() && defers(&case));
    case.pods[1] = pod(SETTLE, 0, &reported(&rolled_back()));
    assert!(case.saved().claim.has_ended() && !defers(&case));
}

#[test]
fn a_late_result_shows_the_agent_that_the_node_fell_back_to() {
    let mut case = Case::at(&ROLLED_BACK.replace("rolledBack", "needsAttention"));
    // The Node may still show the version that was given up.
    for (reported, current) in [("v1.33.1", "v1.33.1"), ("v1.34.3", "v1.33.4")] {
        case.node.kubelet_version = reported.into();
        let versions = case.claim.late_result(&case.node).unwrap().observation.versions;
        assert_eq!(versions, Some(("v1.33.4".into(), current.into())));
    }
}

#[test]
fn a_ready_from_before_the_restart_proves_nothing_until_it_would_have_lapsed() {
    let mut case = Case::at(APPLYING);
    case.claim.payload.clear();
    case.node.ready.as_mut().unwrap().last_heartbeat_time = Some(at(4));
    case.pods = vec![pod(APPLY, 0, &reported(&Report::Provisional { started: Some(at(5)) }))];
    case.claim = *case.saved().claim;
    assert_eq!(case.act(), Act::Wait(Some(at(70))));

    let commit = Stage::Settle { verdict: Verdict::Commit, trouble: None };
    case.now = at(70);
    assert_eq!(case.saved().claim.stage, commit);
    case.node.ready.as_mut().unwrap().status = "False".into();
    assert_eq!(case.reverts_for(), "the Node is not Ready");

    let ready = case.node.ready.as_mut().unwrap();
    (ready.status, ready.last_heartbeat_time, case.now) = ("True".into(), Some(at(5)), at(11));
    assert_eq!(case.saved().claim.stage, commit);
}

#[test]
fn a_reboot_awaits_a_new_boot_id_and_its_permit_covers_no_other_change() {
    let mut case = Case::at(VERIFY);
    let permits = case.claim.permits();
    (case.claim.boot, case.node.boot_id) = (Some("old".into()), "old".into());
    assert!(!case.claim.is_permitted_by(&permits));
    case.claim.payload.clear();
    assert_eq!(case.act(), Act::Wait(Some(at(600))));
    case.node.boot_id = "new".into();
    assert_eq!(case.saved().claim.stage, Stage::Settle { verdict: Verdict::Commit, trouble: None });
}
