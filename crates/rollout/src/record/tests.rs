use std::collections::BTreeMap;

use jiff::Timestamp;
use nodeward_api::{Cause, Chosen, Item, NodeRollout, NodeRolloutSlice, Reason};
use nodeward_core::Kind;
use nodeward_core::task::{JobEvent, JobStatus, NodeEvent, NodeStatus, NodeTask, Outcome, Stage};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::slices::{Assembly, MOST_BYTES};
use super::*;
use crate::{Job, Layout, Shape};

const PULL: Stage = Stage { action: "Pull", event: "Pull", state: "Pulling" };
pub(crate) const SHAPE: Shape = Shape {
    name: "pull",
    kind: Kind::POD,
    template: None,
    layout: Layout::Images,
    stages: &[PULL],
};
const NOW: Timestamp = Timestamp::UNIX_EPOCH;

/// Slices as an API server would hold them.
#[derive(Default)]
pub(crate) struct Server {
    stored: BTreeMap<usize, String>,
    slices: Slices,
}

impl Server {
    /// Makes at most so many of the writes, in the engine's order. Returns whether those were all.
    pub(crate) fn write(&mut self, status: &JobStatus, most: usize) -> bool {
        let mut writes = self.slices.writes(status, "job");
        writes.sort_by_key(|write| write.resource_version.is_some());
        let is_whole = writes.len() <= most;
        for SliceWrite { number, spec, .. } in writes.into_iter().take(most) {
            assert!(spec.get().len() <= MOST_BYTES);
            self.stored.insert(number, spec.get().to_owned());
            self.slices.written(number, "1".to_owned(), status.revision());
        }
        is_whole
    }

    pub(crate) fn read(
        &mut self,
        began: &Chosen,
        stages: &[Stage],
    ) -> Result<Vec<NodeStatus>, &'static str> {
        let mut assembly = Assembly::default();
        for spec in self.stored.values().rev() {
            assembly.add(serde_json::from_str(spec).unwrap(), "1".to_owned(), stages);
        }
        let nodes;
        (nodes, self.slices) = assembly.finish(began)?;
        Ok(nodes)
    }
}

fn started(nodes: usize) -> (JobStatus, Chosen, Server) {
    let (mut status, mut server) = (JobStatus::default(), Server::default());
    let names = (0..nodes).map(|number| format!("n{number}")).collect();
    SHAPE.report_job(&mut status, JobEvent::Started(names), NOW).unwrap();
    server.write(&status, usize::MAX);
    let began = chosen(status.nodes(), false);
    (status, began, server)
}

/// With 20 kB of errors that no other node has.
fn fail(status: &mut JobStatus, position: usize) {
    let name = status.nodes()[position].name.clone();
    if SHAPE.report_node(status, &name, NodeEvent::Started, NOW).is_ok() {
        let mut node = status.nodes()[position].clone();
        node.items = [Item { name: "app".into(), failure: Some(format!("{name:x<20000}")) }].into();
        SHAPE.update_node_status(status, node, NOW).unwrap();
        let ended = NodeEvent::Ended(Outcome::Failed, Cause::PullFailed.into());
        SHAPE.report_node(status, &name, ended, NOW).unwrap();
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 16, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_kill_between_any_two_slices_loses_no_node_and_no_acknowledged_result(
        rounds in prop::collection::vec((0..120_usize, 1..30_usize, 0..5_usize), 1..6),
    ) {
        let (mut status, began, mut server) = started(150);
        let mut acknowledged = status.nodes().to_vec();
        for (first, count, writes) in rounds {
            (first..first + count).for_each(|position| fail(&mut status, position));
            if server.write(&status, writes) {
                acknowledged = status.nodes().to_vec();
            }
            let read = server.read(&began, SHAPE.stages).unwrap();
            for ((read, old), new) in read.iter().zip(&acknowledged).zip(status.nodes()) {
                prop_assert!(read == old || read == new, "{}", read.name);
            }
            acknowledged.clone_from(&read);
            status = JobStatus::restore(status.state(), None, read);
        }
        prop_assert!(server.write(&status, usize::MAX));
        prop_assert!(server.read(&began, SHAPE.stages).unwrap() == status.nodes());
    }
}

#[test]
fn a_change_to_one_node_costs_one_slice() {
    let (mut status, _, mut server) = started(1000);
    assert!(server.slices.writes(&status, "job").is_empty());
    fail(&mut status, 777);
    let numbers: Vec<_> = server.slices.writes(&status, "job").iter().map(|it| it.number).collect();
    assert_eq!(numbers, [7]);
}

#[test]
fn slices_that_are_missing_or_name_other_nodes_are_refused() {
    let read = |change: fn(&mut JobStatus, &mut Server), open| {
        let (mut status, began, mut server) = started(150);
        change(&mut status, &mut server);
        server.read(&Chosen { open, ..began }, SHAPE.stages).map(|nodes| nodes.len())
    };
    let lose = |_: &mut JobStatus, server: &mut Server| drop(server.stored.remove(&0));
    assert!(read(lose, false).unwrap_err().contains("lacks"));
    let rename = |_: &mut JobStatus, server: &mut Server| {
        server.stored.values_mut().for_each(|spec| *spec = spec.replace("\"n7\"", "\"other\""));
    };
    assert!(read(rename, false).unwrap_err().contains("other nodes"));
    let join = |status: &mut JobStatus, server: &mut Server| {
        SHAPE.report_job(status, JobEvent::Joined(vec!["late".into()]), NOW).unwrap();
        server.write(status, usize::MAX);
    };
    assert!(read(join, false).unwrap_err().contains("other nodes"));
    assert_eq!(read(join, true), Ok(151));
}

#[test]
fn format_1_opens_whole() {
    let [rollout, slice]: [Value; 2] = serde_json::from_str(include_str!("format-1.json")).unwrap();
    let parsed: NodeRollout = serde_json::from_value(rollout.clone()).unwrap();
    assert_eq!(json!(parsed), rollout);
    let NodeRolloutSlice { spec, .. } = serde_json::from_value(slice.clone()).unwrap();
    let mut server = Server { stored: [(0, json!(spec).to_string())].into(), ..Server::default() };
    let nodes = server.read(parsed.spec.chosen.as_ref().unwrap(), SHAPE.stages).unwrap();
    let record = Record::new(parsed.spec, parsed.status.unwrap(), nodes);
    assert_eq!(record.fields().unwrap()["concurrency"], 5);
    let message = "no such host".to_owned();
    assert_eq!(record.nodes.nodes()[0].reason, Reason { cause: Some(Cause::PullFailed), message });
    // The slice is ahead of the status, and a soak counts from its last result.
    assert_eq!(record.nodes.time(), record.nodes.nodes()[0].time);
    let written = Slices::default().writes(&record.nodes, "job");
    assert_eq!(written[0].spec.get().parse::<Value>().unwrap(), slice["spec"]);
}

#[test]
fn a_halted_job_of_release_0_1_keeps_its_cause_and_what_cannot_be_worked_out_again() {
    let reason = "2/9 nodes failed, more than failureTolerate (0.1) allows; 1 of 9 nodes succeeded, 2 failed; \
                  1 matching node left out by --eligible-nodes (edge); 2 nodes: no route; edits ignored: images";
    let status = json!({"state": "Pulling", "action": "Failure", "reason": reason, "nodeStatus": [{"nodeName": "a"}]});
    let json = json!({"metadata": {}, "status": status}).to_string();
    let JobWithStatus { job, status, .. } = serde_json::from_str(&json).unwrap();
    let Record { spec, status, nodes } =
        adopt::adopt(adopt::view(&job, status.as_deref(), &SHAPE).unwrap());
    assert!(crate::render::halt(&status.halt.unwrap()).starts_with("2/9 nodes failed"));
    assert_eq!(
        spec.adopted_notes,
        ["1 matching node left out by --eligible-nodes (edge)", "2 nodes: no route"]
    );
    assert_eq!(transaction_id("job", &nodes.nodes()[0]), "job");
}

#[test]
fn a_status_that_lists_only_some_nodes_is_no_record() {
    let mark = json!({"version": 2, "uid": "job", "nodes": 20_000, "digests": {}}).to_string();
    let metadata = json!({"uid": "job", "annotations": {"nodeward.dev/accepted": mark}});
    let job = json!({"metadata": metadata, "status": {"state": "Successful"}}).to_string();
    let job: Job = serde_json::from_str(&job).unwrap();
    assert!(adopt::overview(&job, &SHAPE).unwrap_err().contains("only some nodes"));
}

#[test]
fn any_jobs_record_has_a_name_that_fits_in_a_label() {
    for job in ["a".to_owned(), "a".repeat(253), format!("{}.-b", "a".repeat(44))] {
        let name = record_name("upgrade", &job, "0a1b2c3d-0000");
        assert!(
            nodeward_core::text::is_label_value(&name)
                && nodeward_core::text::is_object_name(&name),
            "{name}"
        );
    }
}
