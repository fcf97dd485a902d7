//! An earlier version, from the host's own backup.

use super::*;
use crate::Interruption;

/// At the new version, with a payload that is of no use.
fn upgraded() -> Node {
    let mut node = Node::new(NEW);
    assert_eq!(node.upgrade("first"), Report::Committed);
    node.payload = Executable("v3.0.0 exits".into());
    (node.check.from, node.check.version) = (NEW.into(), "v3.0.0".into());
    node
}

fn go_back(node: &mut Node, version: &str) -> Report {
    (node.check.version, node.check.from_backup) = (version.into(), true);
    node.upgrade("back")
}

#[test]
fn the_backup_serves_however_many_attempts_have_failed_since() {
    let mut node = upgraded();
    for id in ["second", "third", "fourth"] {
        assert!(matches!(node.upgrade(id), Report::RolledBack(_)));
    }
    assert_eq!(go_back(&mut node, OLD), Report::Committed);
    assert_eq!([node.agent(), node.read(AGENT)].map(Option::unwrap), [OLD; 2]);
    node.assert_tidy();
}

#[test]
fn a_backup_that_is_absent_or_damaged_asks_for_a_payload() {
    for (version, is_damaged) in [("v0.9.0", false), (OLD, true)] {
        let mut node = upgraded();
        let files = node.files.borrow();
        let copy = files.paths().find(|path| path.to_string_lossy().ends_with("-agent"));
        let copy = copy.unwrap().to_owned();
        drop(files);
        if is_damaged {
            node.write(copy, "v1.0.0 rotten");
        }
        let Report::Unchanged(failure) = go_back(&mut node, version) else { panic!() };
        assert_eq!(failure.interruption, Some(Interruption::NoBackup));
        node.assert_wholly(NEW);
    }
}

#[test]
fn a_trial_run_may_print_a_vendors_suffix() {
    for (wanted, printed) in [("v2.0.0", "v2.0.0-eks-abc123"), ("v2.0.0-k3s2", "v2.0.0+k3s2")] {
        let mut node = Node::new(printed);
        node.check.version = wanted.into();
        assert_eq!(node.upgrade("job"), Report::Committed);
    }
}
