//! Keepers, and lists of several batches.

use nodeward_rollout::{ContainerState, Options, Refusal, Socket};

use super::*;

fn with_socket() -> (Prepull, Node) {
    let (mut task, mut options, mut node) = (task(&json!({})), Options::default(), Node::default());
    options.runtime_socket = Some(Socket::Auto);
    task.socket_pods = SocketPods::new(&options, "runner");
    node.runtime_version = "containerd://2.0.0".to_owned();
    (task, node)
}

/// With `--runtime-socket`: what follows from a pull that has broken off after so many others in a
/// row, when `kept` of 100 bytes have arrived and 10 had before.
fn after_a_drop(waits: u32, kept: u64, change: impl FnOnce(&mut AtNode)) -> Observation {
    let (task, node) = with_socket();
    let memo = json!({"version": 2, "isChecked": true, "wanted": {"0": 0}, "lost": {}, "waits": waits, "received": 10.min(kept)});
    let pull = pod(waits, &memo.to_string(), &[("image-0", "ErrImagePull: connection reset")]);
    let helper = |stage: &str, memo: &str, state| {
        let mut pod = pod(0, memo, &[("runner", "exit")]);
        (pod.stage, pod.containers[0].state) = (stage.to_owned(), state);
        pod
    };
    let message = json!({"received": kept, "total": 100, "rate": 0}).to_string();
    let reading = ContainerState::Terminated {
        exit_code: 0,
        reason: String::new(),
        message,
        finished_at: None,
    };
    let pods = [
        pull,
        helper("keep", "", ContainerState::Running {}),
        helper("sample", &format!("{waits}-1"), reading),
    ];
    let (pods, status) = (pods.map(Arc::new), NodeStatus::pending("n"));
    let mut at = AtNode::new(&node, &pods, &status, Timestamp::from_second(60).unwrap());
    change(&mut at);
    task.observe(&at)
}

#[test]
fn part_of_a_download_is_waited_for_a_day_and_with_no_slot() {
    let progress = |waits, kept| after_a_drop(waits, kept, |_| {}).progress;
    assert!(matches!(progress(30, 0), Progress::Ended(Outcome::Failed, _)));
    assert!(matches!(progress(30, 10), Progress::Parked(_)));
    assert!(matches!(progress(300, 10), Progress::Ended(Outcome::Failed, _)));

    let due = |has_slot| {
        after_a_drop(30, 10, |at| {
            (at.now, at.has_slot) = (Timestamp::from_second(300).unwrap(), has_slot);
        })
    };
    assert_eq!((due(false).progress, successor(&due(true)).1), (Progress::Ready, vec!["a"]));
    // One more byte, and the count begins anew.
    let memo: Value = successor(&after_a_drop(300, 11, |_| {})).0.memo.parse().unwrap();
    assert_eq!(memo["waits"], 1);
}

#[test]
fn the_keeper_gives_way_to_a_pull_that_the_quota_has_no_room_for() {
    static FULL: Refusal = Refusal::QuotaOfWork(String::new());
    let steps = after_a_drop(0, 10, |at| at.refusal = Some(&FULL)).steps;
    assert!(
        matches!(&steps[..], [Step::DeletePod(keeper), Step::CreatePod(_)] if keeper.stage == "keep")
    );
}

#[test]
fn a_keeper_that_a_shutdown_has_ended_is_replaced() {
    let (task, node) = with_socket();
    let mut keeper = pod(0, "", &[]);
    (keeper.stage, keeper.phase, keeper.reason) =
        ("keep".into(), "Failed".into(), "Terminated".into());
    let (pods, status) = ([Arc::new(keeper)], NodeStatus::pending("n"));
    let first_stage = |second| {
        let steps = task.start(&AtNode::new(
            &node,
            &pods,
            &status,
            Timestamp::from_second(second).unwrap(),
        ));
        let [Step::CreatePod(pod)] = &steps[..] else { panic!("{steps:?}") };
        pod.stage
    };
    assert_eq!([1, 300].map(first_stage), ["pull", "keep"]);
}

#[test]
fn a_registry_that_is_away_is_waited_for_once_and_not_in_each_batch() {
    let images =
        (0..50).map(|number| format!("away.example/{number}")).chain(["other.example/a".into()]);
    let task =
        Prepull::for_preview(json!({"images": images.collect::<Value>()}).as_object().unwrap())
            .unwrap();
    let names: Vec<_> = (0..20).map(containers::container_name).collect();
    let after = |waits, failing: usize| {
        let state = |index| if index < failing { "ErrImagePull: connection refused" } else { "+" };
        let states: Vec<_> =
            names.iter().enumerate().map(|(index, name)| (name.as_str(), state(index))).collect();
        let mut attempt = Attempt::first(&task.spec, None);
        attempt.waits = waits;
        see(&task, pod(waits, &attempt.memo(waits), &states)).0
    };
    assert_eq!(successor(&after(pull_error::MOST_WAITS, 20)).1, ["other.example/a"]);
    // One image that keeps failing does not slow the others down.
    assert_eq!(successor(&after(9, 1)).1.len(), 20);
}

#[test]
fn each_batch_has_the_whole_timeout_although_the_kubelet_throttles_some_pulls() {
    let images: Value = (0..50).map(|number| format!("app:{number}")).collect();
    let task = Prepull::for_preview(json!({"images": images}).as_object().unwrap()).unwrap();
    let names: Vec<_> = (0..20).map(containers::container_name).collect();
    let progress = |arrived: usize| {
        let state = |index| if index < arrived { "+" } else { "ErrImagePull: pull QPS exceeded" };
        let states: Vec<_> =
            names.iter().enumerate().map(|(index, name)| (name.as_str(), state(index))).collect();
        see(&task, pod(0, "", &states)).0.progress
    };
    assert!(matches!([10, 0].map(progress), [Progress::Untimed(_), Progress::Working(_)]));
}
