//! The way back, when the old agent does not simply start again.

use super::*;
use crate::RECOVERY_COMMAND;
use crate::host::Disk;

#[track_caller]
fn assert_needs_attention(report: Report, texts: &[&str]) {
    let Report::NeedsAttention(failure) = report else { panic!("{report:?}") };
    assert!(texts.iter().all(|text| failure.reason.contains(text)), "{failure}");
}

/// A node whose configuration passes the rehearsal and starts no agent.
fn spoil(node: &mut Node) {
    node.write(CONFIG, "subtle");
    node.check.allow_unproven_config = true;
}

#[test]
fn data_stays_as_it_is_if_the_old_agent_can_read_it() {
    let node = Node::provisional("v2.0.0 rewrites");
    node.write(DATABASE, "a Pod was deleted");
    node.assert_rolled_back(node.revert("job"), Step::Confirm, "unwanted");
    assert_eq!(node.read(DATABASE).unwrap(), "a Pod was deleted");
    assert_eq!(node.read(CONFIG).unwrap(), OLD);
}

#[test]
fn data_is_restored_with_its_log_if_the_old_agent_needs_that() {
    let node = Node::provisional("v2.0.0 migrates");
    node.assert_rolled_back(node.revert("job"), Step::Confirm, "its data was restored, since");
    assert_eq!((node.read(DATABASE).unwrap().as_str(), node.read(DATABASE_LOG)), (OLD, None));
}

#[test]
fn a_passing_failure_of_the_old_agent_is_waited_out_and_costs_no_data() {
    let node = Node::provisional(NEW);
    node.systemd().failing_starts = 2;
    node.assert_rolled_back(node.revert("job"), Step::Confirm, "unwanted");
    assert_eq!(node.read(DATABASE).unwrap(), NEW);
}

#[test]
fn a_damaged_copy_is_not_restored() {
    let node = Node::provisional(NEW);
    node.write("/var/lib/nodeward/backups/1/3-cpu_state", "damaged");
    assert!(node.revert("job").encode().contains("its data was not restored"));
    assert_eq!((node.agent().unwrap(), node.read(CHECKPOINT).unwrap()), (OLD.into(), NEW.into()));
}

#[test]
fn an_agent_that_was_not_stopped_does_not_outlive_the_rollback() {
    let node = Node::provisional(NEW);
    node.systemd().does_stop_fail = true;
    node.assert_rolled_back(node.revert("job"), Step::Confirm, "unwanted");
}

#[test]
fn the_old_agent_runs_from_a_mount_until_its_folder_is_writable_again() {
    let node = Node::provisional(NEW);
    node.files.borrow_mut().read_only = Some("/usr/bin");
    assert_needs_attention(node.revert("job"), &["read-only", RECOVERY_COMMAND, "unwanted"]);
    node.idle();
    assert_eq!(node.systemd().starts, [OLD, NEW, OLD]);
    assert!(node.check("next").encode().contains("has yet to put its files back"));

    node.reboot();
    node.idle();
    assert_eq!(node.agent().unwrap(), OLD);

    node.files.borrow_mut().read_only = None;
    node.write(CONFIG, "edited since");
    assert!(matches!(node.revert("job"), Report::RolledBack(_)));
    node.reboot();
    assert_eq!(
        (node.agent().unwrap(), node.read(CONFIG).unwrap()),
        (OLD.into(), "edited since".into())
    );
    node.assert_wholly(OLD);
    node.assert_tidy();
}

#[test]
fn with_nothing_left_to_try_the_unit_stays_started_and_the_guard_ends() {
    let mut node = Node::new(NEW);
    spoil(&mut node);
    let texts = ["no agent stays healthy", RECOVERY_COMMAND, "exited 3 times", "simulated crash"];
    assert_needs_attention(node.upgrade("job"), &texts);
    assert_eq!(node.run_guard(), None);
    assert!(node.systemd().is_agent_started);
    assert_eq!(node.systemd().reboots, 0);
    assert!(node.systemd().starts.len() < 12);

    node.write(CONFIG, "mended");
    node.start_agent();
    assert_eq!(node.upgrade("next"), Report::Committed);
    assert!(matches!(node.revert("job"), Report::RolledBack(_)));
    node.assert_tidy();
}

#[test]
fn the_files_from_before_the_last_success_are_the_last_resort() {
    for (state, agent) in [
        ("runs on the configuration that v1.0.0 had", NEW),
        ("executable and configuration that v1.0.0 had", OLD),
    ] {
        let mut node = Node::new(NEW);
        node.upgrade("good");
        node.pass(100);
        if agent == OLD {
            node.write(AGENT, "v2.0.0 exits");
        }
        spoil(&mut node);
        assert_needs_attention(node.upgrade("job"), &[state, "upgrade.log"]);
        assert_eq!((node.agent().unwrap(), node.read(CONFIG).unwrap()), (agent.into(), OLD.into()));
        assert_eq!(node.read("/var/lib/nodeward/backups/2/0-config.yaml").unwrap(), "subtle");
        node.assert_tidy();
    }
}

#[test]
fn a_last_resort_that_does_not_help_is_undone() {
    let mut node = Node::new(NEW);
    node.upgrade("good");
    node.pass(100);
    spoil(&mut node);
    node.systemd().failing_starts = 100;
    assert_needs_attention(node.upgrade("job"), &["no agent stays healthy"]);
    assert_eq!([node.read(AGENT).unwrap(), node.read(CONFIG).unwrap()], [NEW, "subtle"]);
}

#[test]
fn a_disk_that_stays_read_only_gets_one_reboot() {
    let node = Node::provisional(NEW);
    node.files.borrow_mut().read_only = Some("/");
    for _ in 0..3 {
        node.pass(60);
        node.idle();
        assert!(node.systemd().is_agent_started);
        node.reboot();
    }
    assert_eq!(node.systemd().reboots, 1);
}

#[test]
fn a_disk_with_room_for_the_journal_but_not_for_a_pod_is_named() {
    let node = Node::provisional(NEW);
    node.files.borrow_mut().space.available = 2 << 20;
    node.pass(60);
    node.idle();
    let cause = "(commitWithin) (the disk of /var/lib/nodeward has only 2 MiB free)";
    node.assert_rolled_back(node.commit("job"), Step::Confirm, cause);
}

#[test]
fn the_old_agent_comes_back_once_although_no_journal_can_be_written() {
    let node = Node::provisional(NEW);
    for folder in ["/var/lib/nodeward", "/run/nodeward"] {
        // The drafts cannot be removed while something is mounted on them.
        let draft = format!("{folder}/.journal.json.nodeward-draft");
        node.write(&draft, "");
        node.mount(CONFIG.as_ref(), draft.as_ref()).unwrap();
    }
    node.pass(60);
    node.idle();
    node.assert_wholly(OLD);
    assert_eq!(node.systemd().starts, [OLD, NEW, OLD]);

    node.unmount("/var/lib/nodeward/.journal.json.nodeward-draft".as_ref()).unwrap();
    node.idle();
    node.assert_rolled_back(node.commit("job"), Step::Confirm, "commitWithin");
}
