use jiff::Timestamp;
use nodeward_api::desired::{RecordName, RevisionCause, Status};
use nodeward_core::Kind;
use serde_json::{Value, json};

use super::*;
use crate::{HOST_RELEASE_KIND, Layout};

const JOBS: Shape =
    Shape { name: "work", kind: Kind::POD, template: None, layout: Layout::Versions, stages: &[] };
const RELEASES: DesiredShape = DesiredShape {
    kind: HOST_RELEASE_KIND,
    fields: &["version"],
    annotations: &[],
    switches: &[],
    allow: &[],
    concurrency: 1,
    timeout_seconds: 1,
    failure_tolerate: "0",
    tunable: &[],
    takes_standing: false,
};
const REVISION: &str = r#"{"number":2,"digest":"277cc3bd1c3d","cause":"Retry","began":"2030-01-07T08:00:00Z","retry":"r",
    "record":{"name":"a","uid":"1"},"named":{"version":"v2"},"earlier":[{"version":"v1","image":"i","withdrawn":true}]}"#;

fn release(uid: &str, spec: &Value, revision: Option<&Revision>) -> Desired {
    let object = json!({"metadata": {"name": "shops", "uid": uid}, "spec": spec, "status": {"revision": revision}});
    Desired::new(&serde_json::from_str(&object.to_string()).unwrap(), &RELEASES, &JOBS)
}

/// A digest that changed would begin a revision, and an id that changed would lose its claims.
#[test]
fn what_is_stored_of_a_revision_opens_whole() {
    let revision: Value = REVISION.parse().unwrap();
    let counts =
        json!({"total": 1, "current": 1, "updating": 0, "pending": 0, "offline": 0, "failed": 0});
    let status =
        json!({"observedGeneration": 3, "revision": revision, "counts": counts, "progress": "1/1"});
    let opened: Status = serde_json::from_value(status.clone()).unwrap();
    assert_eq!(json!(opened), status);
    let desired =
        release("u", &json!({"version": "v2", "labelSelector": {}}), opened.revision.as_ref());
    assert_eq!(desired.current().map(|it| desired.id_of(it)).as_deref(), Some("c8030b35-u"));

    let annotation = REVISION.replacen('{', r#"{"format":1,"#, 1);
    let job = json!({"metadata": {"annotations": {REVISION_ANNOTATION: annotation}}});
    let of_job = standing::revision_of(&serde_json::from_str(&job.to_string()).unwrap()).unwrap();
    assert_eq!(
        standing::encode(of_job).parse::<Value>().unwrap(),
        annotation.parse::<Value>().unwrap()
    );
}

#[test]
fn only_an_edit_of_the_content_or_a_copy_begins_a_revision() {
    let first = release("u", &json!({"version": "v1"}), None).next_revision(Timestamp::UNIX_EPOCH);
    let number = |uid, spec: Value| {
        release(uid, &spec, Some(&first)).next_revision(Timestamp::UNIX_EPOCH).number
    };
    assert_eq!(
        number(
            "u",
            json!({"version": "v1", "concurrency": 9, "paused": true, "policy": "p", "minCurrent": 1})
        ),
        1
    );
    assert_eq!(number("u", json!({"version": "v2"})), 2);
    assert_eq!(number("u", json!({"version": "v1", "allow": ["LowDisk"]})), 2);
    assert_eq!(number("copy", json!({"version": "v1"})), 2);
}

#[test]
fn a_release_remembers_each_earlier_version_once_and_whether_it_was_withdrawn() {
    let mut revision = None;
    for (version, was_withdrawn) in [("v1", false), ("v2", false), ("v1", true), ("v3", false)] {
        let known = Circumstances { is_withdrawn: was_withdrawn, ..Circumstances::default() };
        revision =
            Some(release("u", &json!({"version": version}), revision.as_ref()).revise(&known));
    }
    let earlier = json!(revision.unwrap().earlier);
    assert_eq!(earlier, json!([{"version": "v2", "withdrawn": true}, {"version": "v1"}]));
}

#[test]
fn a_record_gives_way_once_most_of_its_nodes_have_left() {
    let record = Some(RecordName { name: "a".into(), uid: "1".into() });
    let first = release("u", &json!({}), None).next_revision(Timestamp::UNIX_EPOCH);
    let desired = release("u", &json!({}), Some(&Revision { record: record.clone(), ..first }));
    let revise = |left, is_at_rest| {
        let mut report = Report { record: record.clone(), is_at_rest, ..Report::default() };
        report.census.left = left;
        desired.revise(&Circumstances { report: Some(&report), ..Circumstances::default() })
    };
    assert_eq!([revise(1000, true).number, revise(1001, false).number], [1, 1]);
    let next = revise(1001, true);
    assert_eq!(
        (next.cause, next.record, next.previous),
        (RevisionCause::Compaction, None, record.clone())
    );
}
