//! A mishap at every command and every write of an upgrade, in turn.

use std::panic::{AssertUnwindSafe, catch_unwind};

use super::*;
use crate::host::Disk;
use crate::simulation::Mishap;

const BAD: &str = "v2.0.0 rewrites migrates exits";
const GOOD_PHASES: &[&str] =
    &["staging", "staged", "backingUp", "installing", "probing", "healthy", "committed"];
const BAD_PHASES: &[&str] = &["installing", "probing", "restoring", "reviving"];

fn journal(node: &Node) -> String {
    node.read("/var/lib/nodeward/journal.json").unwrap_or_default()
}

/// Gives `judge` each node on which the mishap has struck, and the journals that they had.
fn at_every_point(new: &str, mishap: Mishap, judge: impl Fn(&Node)) -> String {
    let mut journals = String::new();
    for point in 0.. {
        let node = Node::new(new);
        node.create_folder("/var/lib/nodeward".as_ref(), 0o700).unwrap();
        node.countdown.set(Some((point, mishap)));
        if let Err(panic) = catch_unwind(AssertUnwindSafe(|| node.upgrade("job"))) {
            assert!(panic.is::<Mishap>());
        }
        if node.countdown.get().is_some() {
            break;
        }
        println!("{mishap:?} at point {point} of {new}");
        journals += &journal(&node);
        judge(&node);
    }
    journals
}

/// Lets `recover` act, and then lets the controller repeat its Pods.
fn kill_everywhere(new: &str, phases: &[&str], recover: fn(&Node)) {
    let journals = at_every_point(new, Mishap::Kill, |node| {
        recover(node);
        let report = node.upgrade("job");
        node.idle();
        node.assert_wholly(if report == Report::Committed { new } else { OLD });
        node.assert_tidy();
        assert!(!node.systemd().is_guard_running, "systemd goes on restarting the guard");
    });
    for phase in phases {
        assert!(journals.contains(&format!(r#""name": "{phase}""#)), "no kill fell in {phase}");
    }
}

/// With no word from the control plane, only a commit that was on the disk keeps the new agent.
fn left_alone(node: &Node, event: fn(&Machine)) {
    let is_committed = journal(node).contains("committed");
    event(node);
    node.idle();
    node.assert_wholly(if is_committed { NEW } else { OLD });
}

#[test]
fn a_good_upgrade_still_commits() {
    kill_everywhere(NEW, GOOD_PHASES, |node| assert_eq!(node.upgrade("job"), Report::Committed));
}

#[test]
fn a_node_that_is_cut_off_recovers_alone() {
    kill_everywhere(NEW, GOOD_PHASES, |node| left_alone(node, |_| ()));
    kill_everywhere(BAD, BAD_PHASES, |node| left_alone(node, |_| ()));
}

#[test]
fn a_power_cut_boots_a_whole_agent() {
    kill_everywhere(NEW, GOOD_PHASES, |node| left_alone(node, Machine::reboot));
    kill_everywhere(BAD, BAD_PHASES, |node| left_alone(node, Machine::reboot));
}

/// An agent runs while the disk is bad, and the node is whole once the disk is mended.
fn spoil_disk_everywhere(new: &str, mishap: Mishap) {
    at_every_point(new, mishap, |node| {
        node.idle();
        if node.systemd().reboots > 0 {
            node.files.borrow_mut().read_only = None;
            node.reboot();
            node.idle();
        }
        let agent = node.agent().expect("an agent runs");
        assert!(!node.systemd().is_dependent_stopped);
        assert!(node.systemd().starts.len() < 16);

        let mut files = node.files.borrow_mut();
        (files.read_only, files.is_full) = (None, false);
        drop(files);
        let report = node.revert("job");
        node.idle();
        node.reboot();
        node.idle();
        assert_eq!(agent == OLD, report != Report::Committed, "{report:?}");
        assert_eq!([node.agent().unwrap(), node.read(AGENT).unwrap()], [agent.as_str(); 2]);
    });
}

#[test]
fn a_full_disk_leaves_an_agent() {
    spoil_disk_everywhere(NEW, Mishap::Full);
    spoil_disk_everywhere(BAD, Mishap::Full);
}

#[test]
fn a_read_only_disk_leaves_an_agent() {
    spoil_disk_everywhere(NEW, Mishap::ReadOnly("/"));
    spoil_disk_everywhere(BAD, Mishap::ReadOnly("/"));
}

#[test]
fn a_read_only_folder_leaves_an_agent() {
    spoil_disk_everywhere(NEW, Mishap::ReadOnly("/usr"));
    spoil_disk_everywhere(BAD, Mishap::ReadOnly("/usr"));
    spoil_disk_everywhere(BAD, Mishap::ReadOnly("/etc"));
}
