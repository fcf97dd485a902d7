//! Verdicts and statuses, from objects as the API server gives them. Times are seconds since noon.

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use nodeward_core::{Fleet, Key, Node, Objects};
use serde_json::{Value, from_value, json};

use super::status::{beside_fluid, in_place_of_fluid};
use super::{History, Inputs, Surroundings, Verdict};
use crate::labels::Claims;
use crate::objects::{Counts, DaemonSet, Layout, Link, Pod, PodIndex, RUNTIME_KINDS};

const KEY: &str = "fluid.io/f-ml-data";
const ENOTCONN: &str = "Transport endpoint is not connected";

fn at(second: i64) -> Timestamp {
    Timestamp::constant(1_893_499_200, 0) + SignedDuration::from_secs(second)
}

fn with(mut object: Value, more: &Value) -> Value {
    json_patch::merge(&mut object, more);
    object
}

fn running(second: i64) -> Value {
    json!({"state": {"running": {"startedAt": at(second)}}, "ready": true})
}

fn waiting(reason: &str, message: &str) -> Value {
    json!({"state": {"waiting": {"reason": reason, "message": message}}})
}

/// A Pod of the node `n`, created at noon, whose one container has this status.
fn pod(name: &str, owner: [&str; 2], container: &Value) -> Value {
    let ready = json!({"type": "Ready", "status": if container["ready"] == true { "True" } else { "False" }});
    let owner = json!({"kind": owner[0], "name": owner[1], "controller": true});
    json!({
        "metadata": {"namespace": "ml", "name": name, "creationTimestamp": at(0), "ownerReferences": [owner]},
        "spec": {"nodeName": "n", "containers": [{"name": "main", "volumeMounts": [{"name": "v"}]}]},
        "status": {"conditions": [ready], "containerStatuses": [with(json!({"name": "main"}), container)]},
    })
}

fn fuse(container: &Value) -> Value {
    pod("fuse", ["DaemonSet", "data-fuse"], container)
}

fn consumer(container: &Value) -> Value {
    let volumes = json!([{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}]);
    with(pod("app", ["Job", "train"], container), &json!({"spec": {"volumes": volumes}}))
}

fn terminating(pod: Value, gone_by: i64) -> Value {
    with(pod, &json!({"metadata": {"deletionTimestamp": at(gone_by)}}))
}

/// The runtime `ml/data`, on nodes that are Ready and labelled.
struct Case {
    pods: Vec<Value>,
    /// The DaemonSet's ready and desired Pods.
    counts: [usize; 2],
    node: Value,
    history: History,
}

impl Case {
    fn new(pods: impl IntoIterator<Item = Value>, counts: [usize; 2]) -> Self {
        let history = History {
            was_failing: false,
            troubled_nodes: BTreeSet::new(),
            was_installed: true,
            short_since: None,
        };
        Self { pods: pods.into_iter().collect(), counts, node: json!({}), history }
    }

    fn verdict(&self, second: i64) -> Verdict {
        let runtime = json!({"metadata": {"namespace": "ml", "name": "data"}});
        let set: DaemonSet = from_value(json!({
            "spec": {"template": {"spec": {"nodeSelector": {KEY: "true"}}}},
            "status": {"numberReady": self.counts[0], "desiredNumberScheduled": self.counts[1]},
        }))
        .unwrap();
        let sets =
            Objects::from_iter([(Key { namespace: "ml".into(), name: "data-fuse".into() }, set)]);
        let runtime = Arc::new(from_value(runtime).unwrap());
        let surroundings = &Surroundings::find(
            &RUNTIME_KINDS[0],
            runtime,
            &sets,
            &Objects::default(),
            &Claims::default(),
        );
        let mut index = PodIndex::default();
        for pod in &self.pods {
            index.replace("ml", None, Some(&from_value::<Arc<Pod>>(pod.clone()).unwrap()));
        }
        let with_pods = |link: Link| (link.clone(), index.get(&link).cloned().collect());
        let pods: Vec<_> = surroundings.links().into_iter().map(with_pods).collect();
        let node = |pod: &Value| {
            let metadata = json!({"name": pod["spec"]["nodeName"], "labels": {KEY: "true"}});
            let status = json!({"conditions": [{"type": "Ready", "status": "True"}]});
            from_value::<Node>(with(json!({"metadata": metadata, "status": status}), &self.node))
                .unwrap()
        };
        let fleet: &Fleet = &self.pods.iter().map(node).collect();
        let inputs =
            Inputs { surroundings, pods: &pods, fleet, labelled: &[], history: &self.history };
        Verdict::reach(&inputs, at(second))
    }

    #[track_caller]
    fn check(&self, second: i64, expected: &str) {
        let verdict = self.verdict(second);
        assert_eq!(format!("{}: {}", verdict.health, verdict.message()), expected);
    }
}

const READY: &str = "Ready: 1 of 1 fuse pods are ready";
const DEAD: &str = "DeadMounts: 1 of 1 fuse pods are ready; dead mounts: ml/app of Job/train on n";

#[test]
fn none_of_none_is_ready() {
    Case::new([], [0, 0]).check(0, "Ready: 0 of 0 fuse pods are ready");
}

#[test]
fn a_new_fuse_is_starting_until_its_grace_ends_or_it_shows_a_fault() {
    let case = Case::new([fuse(&waiting("ContainerCreating", ""))], [0, 1]);
    case.check(89, "Starting: 0 of 1 fuse pods are ready; 1 starting");
    assert_eq!(case.verdict(89).wake_at, Some(at(90)));
    let unready = Case::new([fuse(&with(running(1), &json!({"ready": false})))], [0, 1]);
    assert_eq!([29, 30].map(|second| unready.verdict(second).health.is_failing()), [false, true]);
    case.check(90, "Down: 0 of 1 fuse pods are ready; failing: fuse on n (ContainerCreating)");
    Case::new([fuse(&waiting("ErrImagePull", ""))], [0, 1])
        .check(1, "Down: 0 of 1 fuse pods are ready; failing: fuse on n (ErrImagePull)");
}

#[test]
fn a_crash_is_a_fault_until_the_container_is_ready_again() {
    let crashed = with(
        running(5),
        &json!({"lastState": {"terminated": {"reason": "OOMKilled", "exitCode": 137}}}),
    );
    Case::new([fuse(&crashed)], [1, 1]).check(6, READY);
    // The DaemonSet's counts have not caught up.
    Case::new([fuse(&with(crashed, &json!({"ready": false})))], [1, 1]).check(
        6,
        "Down: 0 of 1 fuse pods are ready; failing: fuse on n (OOMKilled, exit code 137)",
    );
}

#[test]
fn a_fuse_that_is_replaced_fails_only_once_it_is_overdue() {
    let case = Case::new([terminating(fuse(&json!({})), 100)], [0, 1]);
    assert!(!case.verdict(129).health.is_failing());
    case.check(130, "Down: 0 of 1 fuse pods are ready; failing: fuse on n (stuck terminating)");
}

#[test]
fn fuses_that_never_appear_are_counted() {
    let mut case = Case::new([fuse(&running(0))], [1, 3]);
    case.check(0, "Starting: 1 of 3 fuse pods are ready");
    case.history.short_since = case.verdict(0).short_since;
    case.check(
        10,
        "Degraded: 1 of 3 fuse pods are ready; 2 pods not created: see the DaemonSet's Events",
    );
}

#[test]
fn a_message_fits_an_event_and_counts_what_it_leaves_out() {
    for (length, ending) in [(1, "and 4995 more"), (250, "and 4999 more")] {
        let failing = (0..5000).map(|number| {
            let name = format!("{}{number}", "x".repeat(length));
            with(
                fuse(&waiting("ErrImagePull", "")),
                &json!({"metadata": {"name": name}, "spec": {"nodeName": name}}),
            )
        });
        let message = Case::new(failing, [0, 5000]).verdict(0).message();
        assert!(message.ends_with(ending) && message.len() < 1000, "{message}");
    }
}

#[test]
fn a_mount_is_dead_if_it_is_older_than_its_fuses_process() {
    Case::new([fuse(&running(10)), consumer(&running(10))], [1, 1]).check(60, READY);
    Case::new([fuse(&running(11)), consumer(&running(10))], [1, 1]).check(60, DEAD);
}

#[test]
fn a_consumer_that_has_crashed_on_its_dead_mount_still_has_it() {
    let ended = json!({"lastState": {"terminated": {"exitCode": 1, "startedAt": at(10)}}});
    let crashed = consumer(&with(waiting("CrashLoopBackOff", ""), &ended));
    Case::new([fuse(&running(20)), crashed.clone()], [1, 1]).check(60, DEAD);

    // After a reboot it has a new sandbox, and new mounts.
    for (status, second) in [("False", 15), ("True", 25)] {
        let sandbox = json!({"type": "PodReadyToStartContainers", "status": status, "lastTransitionTime": at(second)});
        let rebooted = with(crashed.clone(), &json!({"status": {"conditions": [sandbox]}}));
        Case::new([fuse(&running(20)), rebooted], [1, 1]).check(60, READY);
    }
}

/// With cached attributes, a container does start on a dead mount.
#[test]
fn a_container_that_restarts_gets_no_new_mount() {
    let sandbox = json!({"type": "PodReadyToStartContainers", "status": "True", "lastTransitionTime": at(10)});
    let restarted = with(consumer(&running(30)), &json!({"status": {"conditions": [sandbox]}}));
    Case::new([fuse(&running(20)), restarted], [1, 1]).check(60, DEAD);
}

#[test]
fn a_volume_that_no_container_mounts_needs_no_fuse() {
    let unused = with(consumer(&running(10)), &json!({"spec": {"containers": [{"name": "main"}]}}));
    Case::new([unused], [0, 0]).check(60, "Ready: 0 of 0 fuse pods are ready");
}

#[test]
fn a_fuse_has_half_a_minute_after_its_node_is_back() {
    let ended = json!({"state": {"terminated": {"reason": "Unknown", "exitCode": 255}}});
    let ready = json!({"type": "Ready", "status": "True", "lastTransitionTime": at(1000)});
    let case = Case {
        node: json!({"status": {"conditions": [ready]}}),
        ..Case::new([fuse(&ended)], [0, 1])
    };
    assert_eq!([1029, 1030].map(|second| case.verdict(second).health.is_failing()), [false, true]);
}

#[test]
fn an_idle_fuse_need_not_start_on_a_node_that_is_being_removed() {
    let node = json!({"spec": {"taints": [{"key": "ToBeDeletedByClusterAutoscaler"}]}});
    let case = Case { node, ..Case::new([fuse(&json!({}))], [0, 1]) };
    case.check(600, "Ready: 0 of 1 fuse pods are ready");
}

#[test]
fn a_first_mount_holds_back_only_the_recovery_of_its_own_node() {
    let mut case = Case::new([fuse(&waiting("ContainerCreating", ""))], [0, 1]);
    case.history.was_failing = true;
    for (node, expected) in [("n", "Starting"), ("another", "Ready")] {
        case.history.troubled_nodes = [node.to_owned()].into();
        assert_eq!(case.verdict(1).health.to_string(), expected);
    }
}

#[test]
fn only_the_containers_that_are_at_work_on_the_volume_count() {
    let done =
        json!({"name": "main", "state": {"terminated": {"exitCode": 0, "startedAt": at(10)}}});
    let sidecar = with(json!({"name": "proxy"}), &running(10));
    for main in [done, with(json!({"name": "main"}), &running(30))] {
        let pod =
            with(consumer(&json!({})), &json!({"status": {"containerStatuses": [main, sidecar]}}));
        Case::new([fuse(&running(20)), pod], [1, 1]).check(60, READY);
    }
}

#[test]
fn an_injected_container_of_the_fuse_may_restart() {
    let mount = json!({"name": "v", "mountPropagation": "Bidirectional"});
    let spec =
        json!({"containers": [{"name": "proxy"}, {"name": "main", "volumeMounts": [mount]}]});
    let statuses = [("proxy", 20), ("main", 0)]
        .map(|(name, since)| with(json!({"name": name}), &running(since)));
    let injected =
        with(fuse(&running(0)), &json!({"spec": spec, "status": {"containerStatuses": statuses}}));
    Case::new([injected, consumer(&running(10))], [1, 1]).check(60, READY);
}

#[test]
fn an_error_counts_for_the_volume_that_it_names_and_until_the_container_runs() {
    for (volume, expected) in [("ml-data", DEAD), ("ml-other", READY)] {
        let error = waiting(
            "CreateContainerError",
            &format!("kubernetes.io~csi/{volume}/mount: {ENOTCONN}"),
        );
        Case::new([fuse(&running(0)), consumer(&error)], [1, 1]).check(60, expected);
    }
    let last = json!({"lastState": {"terminated": {"exitCode": 1, "message": ENOTCONN}}});
    for (state, expected) in [(waiting("CrashLoopBackOff", ""), DEAD), (running(10), READY)] {
        Case::new([fuse(&running(0)), consumer(&with(state, &last))], [1, 1]).check(60, expected);
    }
}

#[test]
fn a_terminating_consumer_raises_no_alarm_and_holds_a_recovery_back() {
    let mut case = Case::new([fuse(&running(20)), terminating(consumer(&running(10)), 90)], [1, 1]);
    case.check(60, READY);
    case.history.was_failing = true;
    case.check(60, DEAD);
}

#[test]
fn a_consumer_waits_half_a_minute_for_its_label() {
    let mut case = Case::new([consumer(&waiting("ContainerCreating", ""))], [0, 0]);
    case.node = json!({"metadata": {"labels": null}});
    case.check(29, "Starting: 0 of 0 fuse pods are ready");
    assert_eq!(case.verdict(30).health.to_string(), "LabelMissing");
}

#[test]
fn a_node_that_is_down_matters_only_if_it_has_consumers_and_is_meant_to_stay() {
    let down = json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}});
    let mut case = Case { node: down.clone(), ..Case::new([fuse(&json!({}))], [0, 1]) };
    case.check(
        60,
        "Ready: 0 of 1 fuse pods are ready; 1 unknown because of a node that is not ready",
    );
    case.pods.push(consumer(&running(10)));
    assert_eq!(case.verdict(60).health.to_string(), "NodeNotReady");
    case.node = with(down, &json!({"spec": {"taints": [{"key": "karpenter.sh/disrupted"}]}}));
    assert_eq!(case.verdict(60).health.to_string(), "Ready");
}

#[test]
fn a_fuse_that_has_outlived_its_owner_still_serves() {
    let orphan =
        json!({"metadata": {"ownerReferences": null}, "spec": {"nodeSelector": {KEY: "true"}}});
    Case::new([with(fuse(&running(0)), &orphan), consumer(&running(10))], [0, 0]).check(60, READY);
}

/// The status after `plan`, which must have no more to do a minute later.
fn settle(stored: &Value, plan: impl Fn(&Value, &Verdict, Timestamp) -> Value) -> Value {
    let verdict = Case::new([], [2, 2]).verdict(0);
    let status = plan(stored, &verdict, at(0));
    assert_eq!(plan(&status, &verdict, at(60)), status);
    status
}

#[test]
fn beside_fluid_an_empty_status_stays_empty() {
    for empty in [Value::Null, json!({})] {
        assert_eq!(settle(&empty, beside_fluid), empty);
    }
}

#[test]
fn a_new_message_keeps_the_time_of_transition_and_other_conditions() {
    let fluids = json!({"type": "FusesReady", "status": "False"});
    let ours = json!({"type": "FusesHealthy", "status": "True", "lastTransitionTime": "then"});
    let after = settle(&json!({"conditions": [fluids, ours]}), beside_fluid);
    assert_eq!(after["conditions"][0], fluids);
    assert_eq!(after["conditions"][1]["lastTransitionTime"], "then");
    assert_eq!(after["conditions"][1]["message"], "2 of 2 fuse pods are ready");
}

#[test]
fn in_place_of_fluid_any_status_gains_a_phase_and_counters() {
    let counts = Counts { desired: 2, current: 2, ready: 2, available: 2, ..Counts::default() };
    for layout in [Layout::Classic, Layout::Cache] {
        for before in [
            Value::Null,
            json!({"other": 1}),
            json!("nonsense"),
            json!({"client": 7, "conditions": 7}),
        ] {
            let mut after = settle(&before, |stored, verdict, now| {
                in_place_of_fluid(stored, layout, counts, verdict, now)
            });
            assert_eq!(after["conditions"][1]["type"], "FusesReady");
            let holder = layout.holder(&mut after);
            assert_eq!(
                json!(layout.fields().map(|field| &holder[field])),
                json!(["Ready", 2, 2, 2, 2, null])
            );
        }
    }
}
