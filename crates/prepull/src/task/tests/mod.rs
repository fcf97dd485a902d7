mod thin_links;

use std::sync::Arc;

use nodeward_rollout::{NewPod, TaskPod, pull_error};
use serde_json::{Value, json};

use super::*;
use crate::spec::{CHECK, PULL};

fn task(more: &Value) -> Prepull {
    let mut fields = more.as_object().unwrap().clone();
    fields.insert("images".to_owned(), json!(["a", "b", "c"]));
    Prepull::for_preview(&fields).unwrap()
}

/// A Pod whose containers are in these states. `+` has arrived; any other is `reason: message`.
fn pod(attempt: u32, memo: &str, containers: &[(&str, &str)]) -> TaskPod {
    let status = |(name, state): &(&str, &str)| match state.split_once(": ").unwrap_or((state, ""))
    {
        ("+", _) => {
            json!({"name": name, "imageID": "sha", "state": {"terminated": {"exitCode": 128, "reason": "StartError"}}})
        }
        ("exit", rest) => {
            json!({"name": name, "imageID": "sha", "state": {"terminated": {"exitCode": i32::from(!rest.is_empty()), "message": rest}}})
        }
        (reason, message) => {
            json!({"name": name, "state": {"waiting": {"reason": reason, "message": message}}})
        }
    };
    let annotations = json!({
        "nodeward.dev/address": "node/n/prepull/j", "nodeward.dev/stage": "pull",
        "nodeward.dev/attempt": attempt.to_string(), "nodeward.dev/memo": memo,
    });
    let pod = json!({
        "metadata": {"labels": {"nodeward.dev/job-uid": "u"}, "annotations": annotations},
        "status": {"phase": "Pending", "containerStatuses": containers.iter().map(status).collect::<Value>()},
    });
    serde_json::from_str(&pod.to_string()).unwrap()
}

/// The observation, and each image's failure.
fn see(task: &Prepull, pod: TaskPod) -> (Observation, Vec<String>) {
    let (node, pods, status) = (Node::default(), [Arc::new(pod)], NodeStatus::pending("n"));
    let at = AtNode::new(&node, &pods, &status, Timestamp::from_second(60).unwrap());
    (
        task.observe(&at),
        task.items(&at).into_iter().map(|item| item.failure.unwrap_or_default()).collect(),
    )
}

fn successor(observation: &Observation) -> (&NewPod, Vec<&str>) {
    let [Step::CreatePod(pod)] = &observation.steps[..] else { panic!("{observation:?}") };
    (pod, pod.spec.containers.iter().map(|container| container.image.as_deref().unwrap()).collect())
}

#[test]
fn an_error_from_making_the_container_proves_no_image() {
    let states = [
        ("image-0", "+"),
        ("image-1", "CreateContainerError: input/output error"),
        ("image-2", "+"),
    ];
    assert_eq!(see(&task(&json!({})), pod(0, "", &states)).1, ["", "input/output error", ""]);
}

#[test]
fn a_passing_error_spends_no_retry_and_no_time_but_is_not_waited_out_for_ever() {
    let task = task(&json!({}));
    let states =
        [("image-0", "+"), ("image-1", "ErrImagePull: 429 Too Many Requests"), ("image-2", "+")];
    let after = |waits: u32| {
        let mut attempt = Attempt::first(&task.spec, None);
        attempt.waits = waits;
        see(&task, pod(waits, &attempt.memo(waits), &states)).0
    };
    assert!(matches!(after(0).progress, Progress::Untimed(_)) && successor(&after(0)).1 == ["b"]);
    assert_eq!(after(9).wake_at, Timestamp::from_second(300).ok());
    assert!(matches!(after(pull_error::MOST_WAITS).progress, Progress::Ended(Outcome::Failed, _)));
}

#[test]
fn an_image_has_arrived_if_only_our_command_is_missing() {
    let states = [
        ("image-0", "+"),
        ("image-1", "CreateContainerError: executable file `/nodeward-never-runs-u` not found"),
        ("image-2", "CreateContainerConfigError: y"),
    ];
    let (observation, failures) = see(&task(&json!({})), pod(0, "", &states));
    assert_eq!(observation.progress, Progress::Ended(Outcome::Succeeded, String::new()));
    assert_eq!(observation.stages, [(CHECK, None), (PULL, None)]);
    assert_eq!(failures, ["", "", ""]);
}

#[test]
fn a_failure_waits_for_the_other_images_and_has_the_runtimes_words() {
    let missing =
        ("image-1", "ImagePullBackOff: Back-off pulling image \"b\": ErrImagePull: not found");
    let (observation, failures) = see(
        &task(&json!({})),
        pod(0, "", &[("image-0", "+"), missing, ("image-2", "ContainerCreating")]),
    );
    assert!(matches!(observation.progress, Progress::Working(_)));
    assert!(failures[2].starts_with("no verdict"));
    let (observation, failures) =
        see(&task(&json!({})), pod(0, "", &[("image-0", "+"), missing, ("image-2", "+")]));
    assert_eq!(observation.progress, Progress::Ended(Outcome::Failed, "b: not found".into()));
    assert_eq!(failures, ["", "not found", ""]);
}

#[test]
fn a_retry_pulls_only_what_may_still_arrive_and_carries_the_rest() {
    let task = task(&json!({"retryTimes": 1}));
    let (observation, _) = see(
        &task,
        pod(
            0,
            "",
            &[
                ("image-0", "+"),
                ("image-1", "InvalidImageName: bad"),
                ("image-2", "ErrImagePull: reset"),
            ],
        ),
    );
    let (next, images) = successor(&observation);
    assert_eq!((next.attempt, images), (1, vec!["c"]));
    let (observation, failures) =
        see(&task, pod(1, &next.memo, &[("image-2", "ErrImagePull: reset again")]));
    assert_eq!(
        observation.progress,
        Progress::Ended(Outcome::Failed, "2 of 3 images failed, first b: bad".into())
    );
    assert_eq!(failures, ["", "bad", "reset again"]);
}

#[test]
fn a_memo_of_version_1_opens() {
    let memo = r#"{"version":1,"isChecked":true,"wanted":{"2":1},"lost":{"1":"bad"}}"#;
    let (_, failures) =
        see(&task(&json!({"checkItems": ["cpu"]})), pod(1, memo, &[("image-2", "+")]));
    assert_eq!(failures, ["", "bad", ""]);
}

#[test]
fn neither_throttling_nor_a_deleted_pod_spends_a_retry() {
    let throttled = pod(
        0,
        "",
        &[("image-0", "+"), ("image-1", "ErrImagePull: pull QPS exceeded"), ("image-2", "+")],
    );
    assert_eq!(successor(&see(&task(&json!({})), throttled).0).1, ["b"]);
    let mut deleted =
        pod(0, "", &[("image-0", "+"), ("image-1", "ErrImagePull: context canceled")]);
    deleted.is_deleting = true;
    assert_eq!(successor(&see(&task(&json!({})), deleted).0).1, ["b", "c"]);
}

#[test]
fn a_denied_pull_spends_no_retry_in_the_first_pod_only() {
    let (task, denied) = (task(&json!({})), ("image-1", "ErrImagePull: 401 Unauthorized"));
    let (first, _) = see(&task, pod(0, "", &[("image-0", "+"), denied, ("image-2", "+")]));
    let (second, images) = successor(&first);
    assert_eq!(images, ["b"]);
    let (second, failures) = see(&task, pod(1, &second.memo, &[denied]));
    assert!(matches!(second.progress, Progress::Ended(Outcome::Failed, _)));
    assert_eq!(failures, ["", "401 Unauthorized", ""]);
}

#[test]
fn the_check_decides_before_any_image() {
    let task = task(&json!({"checkItems": ["disk"]}));
    let (observation, failures) = see(
        &task,
        pod(0, "", &[("check", "exit: disk is 91% full"), ("image-0", "PodInitializing")]),
    );
    assert_eq!(observation.stages, [(CHECK, Some("disk is 91% full".into()))]);
    assert_eq!(failures[0], "not tried: the check failed");
    let (observation, _) = see(&task, pod(0, "", &[("check", "ErrImagePull: gone")]));
    assert_eq!(
        observation.stages,
        [(CHECK, Some("checkItems needs the image of --runner-image: gone".into()))]
    );
    let (observation, _) =
        see(&task, pod(0, "", &[("check", "exit"), ("image-0", "PodInitializing")]));
    assert_eq!(observation.stages, [(CHECK, None)]);
}

#[test]
fn a_back_off_that_hides_its_cause_gets_two_more_pods() {
    let states = [
        ("image-0", "+"),
        ("image-1", "ImagePullBackOff: Back-off pulling image \"b\""),
        ("image-2", "+"),
    ];
    let progress = |attempt| see(&task(&json!({})), pod(attempt, "", &states)).0.progress;
    assert!(matches!(
        (progress(1), progress(2)),
        (Progress::Working(_), Progress::Ended(Outcome::Failed, _))
    ));
}

/// The memo of the job's first Pod.
fn first_memo(task: &Prepull) -> String {
    let (node, status) = (Node::default(), NodeStatus::pending("n"));
    let steps = task.start(&AtNode::new(&node, &[], &status, Timestamp::UNIX_EPOCH));
    let [Step::CreatePod(pod)] = &steps[..] else { panic!("{steps:?}") };
    pod.memo.clone()
}

#[test]
fn a_runner_that_cannot_run_costs_a_pod_and_no_retry_or_time() {
    let task = task(&json!({}));
    for state in
        ["ErrImagePull: gone", "exit: exec format error", "RunContainerError: no such file"]
    {
        let (first, _) = see(&task, pod(0, &first_memo(&task), &[("check", state)]));
        assert!(matches!(&first.progress, Progress::Untimed(why) if why.contains("unmeasured")));
        let (second, images) = successor(&first);
        assert_eq!((images, &second.spec.init_containers), (vec!["a", "b", "c"], &None));

        // It is the first Pod that pulls, so a denial is forgiven as in any first Pod.
        let states =
            [("image-0", "+"), ("image-1", "ErrImagePull: 401 Unauthorized"), ("image-2", "+")];
        let (second, _) = see(&task, pod(1, &second.memo, &states));
        assert_eq!((successor(&second).1, second.disk), (vec!["b"], Some(Disk::Unmeasured)));
    }
}

#[test]
fn a_memo_of_version_2_opens_whole() {
    let memo = r#"{"version":2,"isChecked":true,"wanted":{"2":1},"lost":{"1":"bad"},"room":5,
        "before":{"capacity":100,"available":50},"unmeasured":"why","digests":{"0":"0a1b"},
        "askedAgain":[2],"podsWithoutPulls":1,"waits":2,"received":7}"#;
    let attempt = Attempt::of(&pod(2, memo, &[]), &task(&json!({})).spec);
    assert_eq!(json!(attempt), memo.parse::<Value>().unwrap());
}

#[test]
fn an_image_that_could_not_be_unpacked_has_not_arrived() {
    let full = ("image-1", "CreateContainerError: error unpacking image: no space left on device");
    let (_, failures) =
        see(&task(&json!({})), pod(0, "", &[("image-0", "+"), full, ("image-2", "+")]));
    assert_eq!(failures, ["", "error unpacking image: no space left on device", ""]);
}
