//! A fleet in virtual time, and a task whose work is one Pod.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use nodeward_api::{NodeRolloutSpec, NodeRolloutStatus, Workload};
use nodeward_core::task::{JobStatus, NodeStatus, NodeTask, Outcome, Stage};
use nodeward_core::{Fence, Fleet, Kind, Node};
use serde_json::{Value, json};

use crate::capacity::Share;
use crate::gates::WorkloadState;
use crate::plan::{
    Admission, Freshness, Inputs, Memory, Plan, PodsByNode, World, begin, begin_open, plan,
};
use crate::record::{self, Record, tests::Server};
use crate::{
    AtNode, Layout, Limit, NewPod, Observation, Policy, Progress, Shape, Step, Task, TaskPod,
    Terms, render,
};

const WORK: Stage = Stage { action: "Work", event: "Work", state: "Working" };
const SHAPE: Shape = Shape {
    name: "work",
    kind: Kind::POD,
    template: None,
    layout: Layout::Versions,
    stages: &[WORK],
};
/// A Monday, at midnight.
pub(super) const START: Timestamp = Timestamp::constant(1_894_060_800 - 86_400, 0);

/// Reads the node's labels `done`, `undone`, `unfit`, `parked`, `held` and `step`.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Work {
    pub(super) disrupts: bool,
}

impl NodeTask for Work {
    fn stages(&self) -> &'static [Stage] {
        SHAPE.stages
    }
}

impl Task for Work {
    fn observe(&self, at: &AtNode) -> Observation {
        match at.pods.first().map(|pod| pod.phase.as_str()) {
            None if at.node.labels.contains_key("done") => {
                Observation::from(Progress::Ended(Outcome::Unchanged, String::new()))
                    .versions("new", "new")
            }
            None if at.node.labels.contains_key("unfit") => {
                Progress::Ended(Outcome::Refused, "unfit".into()).into()
            }
            None => Progress::Ready.into(),
            Some("Succeeded") if at.node.labels.contains_key("parked") => {
                Progress::Parked("waiting for a word".into()).into()
            }
            Some("Succeeded") => {
                Observation::from(Progress::Ended(Outcome::Succeeded, String::new())).passed(WORK)
            }
            Some("Failed") => Observation::from(Progress::Ended(Outcome::Failed, "broken".into()))
                .failed(WORK, "broken"),
            Some(_) => {
                let mut working = Observation::from(Progress::Working(String::new()));
                working.limit = at.node.labels.get("step").map(|step| Limit {
                    name: "a minute",
                    duration: SignedDuration::from_mins(1),
                    step: step.parse().unwrap(),
                });
                working
            }
        }
    }

    fn start(&self, _: &AtNode) -> Vec<Step> {
        vec![NewPod::new("work", 0, k8s_openapi::api::core::v1::PodSpec::default()).into()]
    }

    fn disrupts(&self) -> bool {
        self.disrupts
    }

    fn is_held(&self, node: &Node) -> bool {
        node.labels.contains_key("held")
    }

    fn is_current(&self, node: &Node) -> Option<bool> {
        let has = |label| node.labels.contains_key(label);
        (has("done") || has("undone")).then(|| has("done"))
    }

    fn is_undone(&self, node: &Node, _: &NodeStatus) -> bool {
        self.is_current(node) == Some(false)
    }
}

fn till(restarts: u32) -> Workload {
    Workload { name: "the till".into(), ready: 1, restarts, ..Workload::default() }
}

pub(super) struct Sim {
    pub(super) task: Work,
    pub(super) terms: Terms,
    pub(super) policy: Policy,
    pub(super) has_policy: bool,
    /// How often the workload of [`give_workload`](Self::give_workload) has restarted.
    pub(super) restarts: u32,
    pub(super) admission: Admission,
    pub(super) nodes: Vec<Node>,
    pub(super) own_node: Option<&'static str>,
    pub(super) capacity: usize,
    pub(super) freshness: Freshness,
    pub(super) now: Timestamp,
    pub(super) pods: PodsByNode,
    pub(super) status: JobStatus,
    pub(super) memory: Memory,
    pub(super) last: Plan,
    spec: NodeRolloutSpec,
    stored: NodeRolloutStatus,
    server: Server,
}

impl Sim {
    /// Each node is its name and then words: `offline`, `vetoed`, `arm64`, `label` or `label=value`.
    pub(super) fn new(mut fields: Value, policy: &Value, nodes: &[&str]) -> Self {
        let nodes: Vec<_> = nodes.iter().map(|words| node(words)).collect();
        if fields.get("nodeNames").or(fields.get("labelSelector")).is_none() {
            fields["labelSelector"] = json!({});
        }
        Self {
            task: Work::default(),
            terms: Terms::parse(fields.as_object().unwrap()).unwrap(),
            policy: Policy::parse(policy).unwrap(),
            has_policy: true,
            restarts: 0,
            admission: Admission::Open,
            nodes,
            own_node: None,
            capacity: usize::MAX,
            freshness: Freshness::PERFECT,
            now: START,
            pods: PodsByNode::new(),
            status: JobStatus::default(),
            memory: Memory::default(),
            last: Plan::default(),
            spec: NodeRolloutSpec::default(),
            stored: NodeRolloutStatus::default(),
            server: Server::default(),
        }
    }

    pub(super) fn disruptive(self) -> Self {
        Self { task: Work { disrupts: true }, ..self }
    }

    /// As a revision.
    pub(super) fn open(mut self) -> Self {
        self.terms.is_open = true;
        self
    }

    /// One pass, whose steps are left undone.
    pub(super) fn plan(&mut self) -> Vec<String> {
        let (fleet, fence): (Fleet, Fence) =
            (self.nodes.iter().cloned().collect(), "!cloud".parse().unwrap());
        let world = World {
            fleet: &fleet,
            fence: &fence,
            own_node: self.own_node,
            has_host_network: false,
            freshness: self.freshness,
            now: self.now,
            wall_clock: self.now,
        };
        let is_new = self.status.revision() == 0 && self.status.time().is_none();
        if is_new {
            let selection = self.task.validate_nodes(&self.terms.targets, &fleet, &fence);
            let (work, state) = ((&self.task, &self.policy), (&mut self.status, &mut self.memory));
            if self.terms.is_open {
                begin_open(work, (&selection, None), &world, state).unwrap();
            } else {
                begin(work, &selection, &world, state).unwrap();
            }
            let (count, selector) = (selection.fenced_out.len(), fence.to_string());
            self.spec.left_out = (count > 0).then_some(nodeward_api::LeftOut { count, selector });
            self.spec.chosen = Some(record::chosen(self.status.nodes(), self.terms.is_open));
        }
        let inputs = Inputs {
            policy: self.has_policy.then_some(&self.policy),
            admission: &self.admission,
            pods: &self.pods,
            share: Share::alone(self.capacity),
            ..Inputs::alone(world, &self.task, &self.terms, &self.policy, &self.stored.findings)
        };
        self.last = plan(&inputs, &mut self.status, &mut self.memory);
        assert_eq!(self.last.faults, []);
        for node in &self.last.list_workloads {
            let state = WorkloadState { counts: till(self.restarts), ..WorkloadState::default() };
            self.memory.workloads.listed(node, self.now, Ok(vec![state]));
            self.last.wake_at = Some(self.now);
        }
        if is_new {
            self.store();
        }
        self.last.steps.iter().map(|(node, _)| node.clone()).collect()
    }

    /// One pass and its steps. Gives the nodes that got a Pod.
    pub(super) fn pass(&mut self) -> Vec<String> {
        let started = self.plan();
        for name in &started {
            assert_eq!(self.pods.insert(name.clone(), vec![pod(name, "Running")]), None);
            self.memory.steps_ended(name, Ok(()), self.now);
        }
        started
    }

    /// Passes until the planner rests. Gives the nodes that got a Pod, with spaces between.
    pub(super) fn settle(&mut self) -> String {
        let mut started = Vec::new();
        for _ in 0..100 {
            let more = self.pass();
            if more.is_empty() && self.last.wake_at.is_none_or(|time| time > self.now) {
                return started.join(" ");
            }
            started.extend(more);
        }
        panic!("the planner never rests: {:?}", self.status);
    }

    pub(super) fn after(&mut self, seconds: i64) -> String {
        self.now += SignedDuration::from_secs(seconds);
        self.settle()
    }

    /// Ends these nodes' Pods. A name with `!` before it fails.
    pub(super) fn end(&mut self, names: &str) -> String {
        for name in names.split(' ') {
            self.end_pod(name.trim_start_matches('!'), !name.starts_with('!'));
        }
        self.settle()
    }

    pub(super) fn end_pod(&mut self, name: &str, succeeds: bool) {
        *self.pods.get_mut(name).unwrap() =
            vec![pod(name, if succeeds { "Succeeded" } else { "Failed" })];
    }

    /// As if the node had had one before its change.
    pub(super) fn give_workload(&mut self, name: &str) {
        let mut node = self.status.node(name).unwrap().clone();
        node.update_findings(|findings| findings.workloads = vec![till(0)]);
        node.historic_version = "old".into();
        self.task.update_node_status(&mut self.status, node, self.now).unwrap();
    }

    /// Replaces a node.
    pub(super) fn set(&mut self, words: &str) {
        let mut new = node(words);
        new.ready.as_mut().unwrap().last_transition_time = Some(self.now);
        self.memory.members.note_change(&new.name);
        self.nodes.retain(|node| node.name != new.name);
        self.nodes.push(new);
    }

    /// Writes the status, and deletes the Pods whose result it holds.
    pub(super) fn store(&mut self) {
        self.server.write(&self.status, usize::MAX);
        self.stored = self.record_status();
        self.memory.stored(self.status.revision());
        self.pods
            .retain(|name, _| self.status.node(name).is_some_and(|node| node.outcome().is_none()));
    }

    pub(super) fn restart(&mut self) {
        let nodes = self.server.read(self.spec.chosen.as_ref().unwrap(), SHAPE.stages).unwrap();
        let Record { status, nodes, .. } =
            Record::new(self.spec.clone(), self.stored.clone(), nodes);
        self.memory = Memory::resuming(&nodes, &status);
        self.status = nodes;
    }

    pub(super) fn outcome(&self, name: &str) -> Option<Outcome> {
        self.status.node(name).unwrap().outcome()
    }

    #[track_caller]
    pub(super) fn assert_says(&self, text: &str) {
        assert!(self.reason().contains(text), "{}", self.reason());
    }

    pub(super) fn reason(&self) -> String {
        render::message(&self.spec, &self.record_status(), &[])
    }

    fn record_status(&self) -> NodeRolloutStatus {
        self.memory.to_store(&self.status, self.last.wave, &self.last.waits)
    }
}

fn node(words: &str) -> Node {
    let (name, rest) = words.split_once(' ').unwrap_or((words, ""));
    let labels: Value =
        rest.split_whitespace().map(|word| word.split_once('=').unwrap_or((word, ""))).collect();
    let ready = json!({"type": "Ready", "status": if rest.contains("offline") { "Unknown" } else { "True" }, "lastTransitionTime": START});
    let info = json!({"architecture": if rest.contains("arm64") { "arm64" } else { "amd64" }});
    let annotations = if rest.contains("vetoed") {
        json!({"nodeward.dev/not-now": "stocktaking"})
    } else {
        json!({})
    };
    serde_json::from_value(json!({"metadata": {"name": name, "labels": labels, "annotations": annotations}, "status": {"conditions": [ready], "nodeInfo": info}})).unwrap()
}

fn pod(node: &str, phase: &str) -> Arc<TaskPod> {
    let annotations = json!({"nodeward.dev/address": format!("node/{node}/work/job"), "nodeward.dev/attempt": "0"});
    let pod = json!({"metadata": {"labels": {nodeward_api::JOB_UID_LABEL: "u"}, "annotations": annotations}, "status": {"phase": phase}});
    serde_json::from_str(&pod.to_string()).unwrap()
}
