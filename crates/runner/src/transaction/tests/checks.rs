//! What a check finds, with the agent left alone.

use super::*;
use crate::{Interruption, MovedBy, VETO_FILE};

type Event = fn(&mut Node);

fn refuses(event: Event, cause: &str) -> Node {
    let mut node = Node::new(NEW);
    event(&mut node);
    node.assert_unchanged(node.check("job"), Step::Check, cause);
    node
}

#[track_caller]
fn note_of(node: &Node) -> String {
    match node.check("job") {
        Report::Checked(checked) => checked.note,
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_check_names_what_stands_in_the_way() {
    refuses(|node| node.payload.0 += " foreign", "cannot run");
    refuses(|node| node.payload.0 += "1", "does not hold v2.0.0");
    refuses(|node| node.check.profile.unit = "other.service".into(), "is not running");
    refuses(|node| node.check.profile.agent += "-two", "which is not agent-two");
    refuses(|node| node.check.profile.files[0].from = "/absent".into(), "image has no /absent");
    refuses(|node| node.check.profile.backup[1].optional = false, "agent.db-wal to back up");
    refuses(
        |node| node.check.profile.health.command = vec!["false".into()],
        "the present agent fails",
    );
    refuses(|node| node.files.borrow_mut().volatile.push("/var"), "does not outlast a boot");
    refuses(|node| node.files.borrow_mut().read_only = Some("/usr"), "read-only");
}

#[test]
fn a_rejected_configuration_fails_with_the_agents_own_message() {
    refuses(
        |node| node.payload.0 += " strict",
        "configuration:\ninvalid configuration: a simulated",
    );
    let mut node = refuses(|node| node.write(CONFIG, "spoiled"), "could not start again either");
    node.check.allow_unproven_config = true;
    node.assert_unchanged(node.check("job"), Step::Check, "invalid configuration");
}

#[test]
fn an_agent_that_could_not_start_again_is_stopped_only_when_that_is_allowed() {
    let event: Event = |node| {
        node.payload.0 += " rewrites";
        node.write(CONFIG, &node.payload.0);
    };
    let mut node = refuses(event, "there would be no way back");
    node.check.allow_unproven_config = true;
    assert_eq!(node.upgrade("job"), Report::Committed);
}

#[test]
fn a_rehearsal_that_shows_nothing_fails_nothing_and_says_so() {
    let node = Node::new(NEW);
    node.systemd().lacks_sandbox = true;
    assert!(note_of(&node).contains("the node has no sandbox: Operation not permitted"));

    let mut node = Node::new(NEW);
    node.check.profile.rehearsal.as_mut().unwrap().accepted.clear();
    assert!(note_of(&node).contains("the agent ended with: validate service connection"));
}

#[test]
fn a_file_that_has_changed_since_the_start_is_unproven() {
    refuses(
        |node| node.write("/etc/systemd/system/agent.service", ""),
        "agent.service has changed",
    );
    let mut node = refuses(|node| node.write(CONFIG, "subtle"), "config.yaml has changed since");
    node.check.allow_unproven_config = true;
    assert_eq!(note_of(&node), "");
}

#[test]
fn an_agents_own_rewrite_counts_only_at_its_start() {
    let mut node = Node::new(NEW);
    node.check.profile.config[0].rewritten_at_start = true;
    node.reboot();
    node.pass(20);
    node.write(CONFIG, "its own");
    assert_eq!(note_of(&node), "");
    node.pass(20);
    node.write(CONFIG, "edited");
    assert!(node.check("job").encode().contains("has changed since"));
}

#[test]
fn an_upgrade_fills_no_disk_to_the_point_of_evictions() {
    refuses(|node| node.files.borrow_mut().space.available = 1 << 20, "has 1 MiB free");
    let mut node =
        refuses(|node| node.files.borrow_mut().space.available = 15 << 30, "evicts Pods");
    node.check.allow_low_disk = true;
    assert_eq!(note_of(&node), "");
}

#[test]
fn files_are_found_where_the_agents_flags_and_keys_put_them() {
    let mut node = Node::new(NEW);
    let moved = |setting: &str, default: &str| {
        Some(MovedBy { setting: setting.into(), default: default.into() })
    };
    let profile = &mut node.check.profile;
    profile.config[0].moved_by = moved("--config", CONFIG);
    profile.backup[0].moved_by = moved("database.path", DATABASE);
    profile.backup[2].moved_by = moved("--root-dir", "/var/lib/agent");
    node.write("/data/agent.yaml", "database:\n  path: /data/edge.db\n");
    node.write("/data/edge.db", OLD);
    node.write("/data/root/memory_state", OLD);
    node.systemd().args =
        ["--config=data/agent.yaml", "--root-dir", "/data/root/"].map(Into::into).into();
    node.reboot();
    assert_eq!(node.upgrade("job"), Report::Committed);
    let manifest = node.read("/var/lib/nodeward/backups/1/manifest.json").unwrap();
    for path in ["/data/agent.yaml", "/data/edge.db", "/data/root/memory_state"] {
        assert!(manifest.contains(path), "{manifest}");
    }
}

#[test]
fn a_veto_stops_the_check_or_the_apply_and_a_later_attempt_goes_through() {
    refuses(|node| node.write(VETO_FILE, ""), VETO_FILE);
    let node = Node::new(NEW);
    node.check("job");
    node.write(VETO_FILE, "");
    let report = node.apply("job");
    assert_eq!(report.failure().and_then(|it| it.interruption), Some(Interruption::Veto));
    node.assert_unchanged(report, Step::Stage, VETO_FILE);
    node.delete(VETO_FILE);
    assert_eq!(node.upgrade("job-2"), Report::Committed);
}
