//! An upgrade from its Apply to its end.

use super::super::guard_unit::mount_unit;
use super::*;

#[test]
fn a_good_agent_stays_and_systemd_is_not_reloaded() {
    let node = Node::new(NEW);
    assert_eq!(node.check("job"), Report::Checked(crate::Checked::default()));
    node.assert_tidy();
    assert_eq!(node.apply("job"), Report::Provisional { started: None });
    assert_eq!(node.commit("job"), Report::Committed);
    node.assert_wholly(NEW);
    node.assert_tidy();
    assert_eq!(node.systemd().reloads, 0);
}

#[test]
fn a_unit_file_among_the_payload_is_read_in_both_directions() {
    let mut node = Node::new("v2.0.0 exits");
    node.check.profile.files[0].to = "/etc/systemd/system/tool.service".into();
    node.upgrade("job");
    assert_eq!(node.systemd().reloads, 2);
}

#[test]
fn what_the_new_agent_wrote_outlasts_a_power_cut_after_the_commit() {
    let node = Node::new("v2.0.0 rewrites");
    assert_eq!(node.upgrade("job"), Report::Committed);
    node.reboot();
    node.assert_wholly("v2.0.0 rewrites");
}

#[test]
fn an_unhealthy_agent_is_rolled_back() {
    for (new, cause) in [
        ("v2.0.0 exits", "exited"),
        ("v2.0.0 crashes", "exited"),
        ("v2.0.0 deaf", "not healthy within 20s"),
    ] {
        let node = Node::new(new);
        node.assert_rolled_back(node.upgrade("job"), Step::Health, cause);
    }
}

#[test]
fn a_confirmation_after_the_deadline_is_too_late() {
    for guard_acts_first in [true, false] {
        let node = Node::provisional(NEW);
        node.pass(60);
        if guard_acts_first {
            node.idle();
        }
        node.assert_rolled_back(node.commit("job"), Step::Confirm, "within 1m (commitWithin)");
    }
}

#[test]
fn an_agent_that_has_just_hung_is_not_committed() {
    let node = Node::provisional(NEW);
    node.systemd().does_agent_hang = true;
    node.assert_rolled_back(node.commit("job"), Step::Confirm, "stopped passing");
}

#[test]
fn only_the_staged_executable_is_committed() {
    let node = Node::new(NEW);
    node.check("job");
    let mut apply = Stage::new(Request::new("job", Action::Apply { payload: Vec::new() }));
    apply.advance(&node.machine, &node.payload).unwrap();
    node.write("/usr/bin/.agent.nodeward-new", "something else");
    node.assert_rolled_back(node.commit("job"), Step::Confirm, "does not run the executable");
}

#[test]
fn late_and_repeated_pods_change_nothing() {
    let node = Node::new(NEW);
    node.upgrade("job");
    for late in [node.check("job"), node.apply("job"), node.revert("job")] {
        assert_eq!(late, Report::Committed);
    }
    assert_eq!(node.systemd().starts, [OLD, NEW]);

    let node = Node::new(NEW);
    node.check("job");
    node.revert("job");
    node.assert_unchanged(node.apply("job"), Step::Stage, "unwanted");
}

#[test]
fn apply_needs_a_live_check_of_the_same_files() {
    type Event = fn(&mut Node);
    let events: [(Event, &str); 4] = [
        (|node| node.pass(601), "expired"),
        (|node| node.payload.0 += " moved", "not the file"),
        (|node| node.write(CONFIG, "edited"), "has changed since"),
        (|node| node.systemd().is_guard_broken = true, "did not start the guard"),
    ];
    for (event, cause) in events {
        let mut node = Node::new(NEW);
        node.check("job");
        event(&mut node);
        node.assert_unchanged(node.apply("job"), Step::Stage, cause);
    }
    let node = Node::new(NEW);
    node.assert_unchanged(node.apply("unchecked"), Step::Stage, "no check");
    node.check("job");
    node.reboot();
    assert!(node.apply("job").encode().contains("restarted since the check"));
}

#[test]
fn the_host_admits_one_upgrade() {
    let node = Node::new(NEW);
    node.check("first");
    node.check("second");
    node.apply("first");
    assert!(node.apply("second").encode().contains("another upgrade, first"));
    assert_eq!(node.commit("first"), Report::Committed);
    assert_eq!(node.systemd().starts, [OLD, NEW]);

    let node = Node::provisional(NEW);
    assert!(matches!(node.check("next"), Report::Checked { .. }));
    node.assert_wholly(OLD);
}

#[test]
fn a_failing_hook_ends_the_upgrade() {
    let mut node = Node::new(NEW);
    node.check.profile.hooks.before_stop = vec![vec!["false".into()]];
    node.assert_unchanged(node.upgrade("one"), Step::Backup, "the beforeStop hook false");
    let hooks = &mut node.check.profile.hooks;
    hooks.before_start = std::mem::take(&mut hooks.before_stop);
    node.assert_rolled_back(node.upgrade("two"), Step::Install, "the beforeStart hook false");
}

#[test]
fn the_backup_from_before_the_last_success_outlasts_any_number_of_failures() {
    let mut node = Node::new(NEW);
    node.upgrade("good");
    node.payload.0 = "v2.0.0 exits".into();
    for attempt in 0..70 {
        assert!(matches!(node.upgrade(&attempt.to_string()), Report::RolledBack(_)));
    }
    let files = node.files.borrow();
    let kept = files.paths().filter(|path| path.ends_with("manifest.json"));
    let kept: Vec<_> = kept.map(|path| path.iter().nth(5).unwrap()).collect();
    assert_eq!(kept, ["1", "71"]);
    let manifest = node.read("/var/lib/nodeward/backups/1/manifest.json").unwrap();
    assert!(
        manifest.contains(r#""version": "v1.0.0""#) && manifest.contains("sha256"),
        "{manifest}"
    );
}

#[test]
fn the_guard_outlasts_a_volatile_etc_and_waits_for_the_mounts_of_the_data() {
    let node = Node::new(NEW);
    node.files.borrow_mut().volatile.push("/etc/systemd");
    node.check("job");
    node.apply("job");
    let unit = node.read("/usr/local/lib/systemd/system/nodeward-guard.service").unwrap();
    let after = unit.lines().find_map(|line| line.strip_prefix("After=")).unwrap();
    assert!(after.split(' ').any(|unit| unit == "var-lib-agent.mount"), "{after}");
    node.reboot();
    node.idle();
    assert_eq!(node.agent().unwrap(), OLD);

    assert_eq!(mount_unit("/".as_ref()), "-.mount");
    assert_eq!(mount_unit("/.a b/c-d.e%".as_ref()), r"\x2ea\x20b-c\x2dd.e\x25.mount");
}
