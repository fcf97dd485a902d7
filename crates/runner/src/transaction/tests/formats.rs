//! What each release has stored on a node.

use serde_json::Value;

use super::super::backup::Manifest;
use super::super::journal::Journal;
use super::*;

const JOURNAL: &str = "/var/lib/nodeward/journal.json";

/// Whether `opened` has all that `stored` has.
fn holds(opened: &Value, stored: &Value) -> bool {
    match (opened, stored) {
        (_, Value::Object(fields)) => fields.iter().all(|(key, field)| holds(&opened[key], field)),
        (Value::Array(opened), Value::Array(stored)) => {
            opened.len() == stored.len() && opened.iter().zip(stored).all(|(a, b)| holds(a, b))
        }
        _ => opened == stored,
    }
}

#[track_caller]
fn assert_whole(journal: &str, manifest: &str) {
    assert!(holds(&json!(Journal::parse(journal).unwrap()), &journal.parse().unwrap()));
    let opened: Manifest = serde_json::from_str(manifest).unwrap();
    assert_eq!(json!(opened), manifest.parse::<Value>().unwrap());
}

/// These two files are from a real node, on which release 0.1 was waiting to commit a kubelet.
#[test]
fn what_release_0_1_wrote_in_mid_upgrade_opens_whole() {
    assert_whole(
        include_str!("release-0.1/journal.json"),
        include_str!("release-0.1/manifest.json"),
    );
}

#[test]
fn format_2_opens_whole() {
    assert_whole(include_str!("journal-v2.json"), include_str!("manifest-v2.json"));
}

#[test]
fn an_open_upgrade_of_format_1_gets_a_new_guard_and_is_rolled_back() {
    let node = Node::new(NEW);
    for (path, content) in [
        (JOURNAL, include_str!("journal-v1.json")),
        ("/var/lib/nodeward/backups/1/manifest.json", include_str!("manifest-v1.json")),
        ("/var/lib/nodeward/backups/1/0-agent.db", OLD),
        ("/var/lib/nodeward/backups/1/1-cpu_state", OLD),
        ("/opt/bin/.nodeward-runner", "the runner of release 0.1"),
        ("/opt/bin/.agent.nodeward-old", OLD),
    ] {
        node.write(path, &content.replace("ROOT", ""));
    }
    let changed = ["/opt/bin/agent", "/opt/bin/tool", "/data/agent.db", "/data/agent.db-wal"];
    for path in changed {
        node.write(path, NEW);
    }

    let mut settle = Stage::new(Request::new("job", Action::Settle(Verdict::Revert("no".into()))));
    settle.advance(&node.machine, &node.payload).unwrap();
    assert_eq!(node.read("/opt/bin/.nodeward-runner").unwrap(), "the runner");
    assert!(matches!(node.revert("job"), Report::RolledBack(_)));
    assert_eq!(
        changed.map(|path| node.read(path)),
        [Some(OLD.into()), None, Some(OLD.into()), None]
    );
    assert_eq!(node.apply("earlier"), Report::Committed);
    assert!(node.read(JOURNAL).unwrap().contains(r#""lastChange": "earlier""#));
    node.assert_tidy();
}

#[test]
fn a_journal_of_a_later_format_is_refused() {
    let node = Node::new(NEW);
    node.write(JOURNAL, r#"{"format": 3}"#);
    let error = node.try_pod("job", Action::Settle(Verdict::Commit)).unwrap_err();
    assert!(format!("{error:#}").contains("its format is 3"));
}

/// Of a change with keys, a file and a boot, beside a release that holds a key and a file.
#[test]
fn format_2_with_settings_opens_whole() {
    assert_whole(include_str!("journal-v2-settings.json"), include_str!("manifest-v2.json"));
}
