//! What can happen to an upgrade, short of a kill.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use nodeward_runner::{Report, Step, Verdict};
use rustix::fs::{XattrFlags, getxattr, setxattr};
use tempfile::TempDir;

use super::fake::{AGENT, Fake, NEW, OLD};
use super::{assert_tidy, assert_wholly, names_in};
use crate::machine::Machine;

type Edit = fn(&mut nodeward_runner::Profile);

fn host_with(new: &str) -> (Fake, TempDir) {
    let root = tempfile::tempdir().unwrap();
    (Fake::create(root.path(), new), root)
}

#[track_caller]
fn assert_unchanged(host: &Fake, report: Report, step: Step, cause: &str) {
    let Report::Unchanged(failure) = report else { panic!("{report:?}") };
    assert!(failure.step == step && failure.reason.contains(cause), "{failure}");
    assert_eq!(host.state().starts, [OLD]);
    assert_wholly(host, OLD);
    assert_tidy(host);
}

#[track_caller]
fn assert_rolled_back(host: &Fake, report: Report, step: Step, cause: &str) {
    let Report::RolledBack(failure) = report else { panic!("{report:?}") };
    assert!(failure.step == step && failure.reason.contains(cause), "{failure}");
    assert!(failure.reason.ends_with("the agent's last words"), "{failure}");
    assert_wholly(host, OLD);
    assert_tidy(host);
}

#[test]
fn a_good_agent_stays_with_the_attributes_of_the_old() {
    let (host, _root) = host_with(NEW);
    let agent = host.root().join(AGENT);
    fs::set_permissions(&agent, Permissions::from_mode(0o2750)).unwrap();
    // A label is an extended attribute like this one, which a test can set without SELinux.
    let labelled = setxattr(&agent, "user.label", b"bin_t", XattrFlags::empty()).is_ok();
    assert_eq!(host.check("job"), Report::Checked);
    assert_tidy(&host);
    assert_eq!(host.apply("job"), Report::Provisional);
    assert_eq!(host.settle("job", &Verdict::Commit), Report::Committed);
    assert_wholly(&host, NEW);
    assert_tidy(&host);
    assert_eq!(agent.metadata().unwrap().permissions().mode() & 0o7777, 0o2750);
    assert_eq!(getxattr(&agent, "user.label", &mut [0; 8]).is_ok(), labelled);
}

#[test]
fn an_unhealthy_agent_is_rolled_back() {
    for (new, cause) in [
        ("v2.0.0 exits", "exited"),
        ("v2.0.0 crashes", "exited"),
        ("v2.0.0 deaf", "not healthy within 20s"),
    ] {
        let (host, _root) = host_with(new);
        assert_rolled_back(&host, host.upgrade("job"), Step::Health, cause);
    }
}

#[test]
fn a_confirmation_after_the_deadline_is_too_late() {
    for guard_acts_first in [true, false] {
        let (host, _root) = host_with(NEW);
        host.check("job");
        host.apply("job");
        host.update(|state| state.uptime += 60);
        if guard_acts_first {
            host.idle();
        }
        let report = host.settle("job", &Verdict::Commit);
        assert_rolled_back(&host, report, Step::Confirm, "within 1m (commitWithin)");
    }
}

#[test]
fn the_control_plane_can_revert_a_healthy_agent() {
    let (host, _root) = host_with(NEW);
    host.check("job");
    host.apply("job");
    let report = host.settle("job", &Verdict::Revert("wrong version".into()));
    assert_rolled_back(&host, report, Step::Confirm, "wrong version");
}

#[test]
fn only_the_staged_executable_is_committed() {
    let (host, _root) = host_with(NEW);
    host.check("job");
    host.apply("job");
    fs::write(host.root().join(AGENT), "something else").unwrap();
    let report = host.settle("job", &Verdict::Commit);
    assert_rolled_back(&host, report, Step::Confirm, "does not run the executable");
}

#[test]
fn late_and_repeated_pods_change_nothing() {
    let (host, _root) = host_with(NEW);
    assert_eq!(host.upgrade("job"), Report::Committed);
    assert_eq!(host.upgrade("job"), Report::Committed);
    assert_eq!(host.settle("job", &Verdict::Revert("late".into())), Report::Committed);
    assert_eq!(host.state().starts, [OLD, NEW]);

    let (host, _root) = host_with(NEW);
    host.check("job");
    host.settle("job", &Verdict::Revert("the job was deleted".into()));
    assert_unchanged(&host, host.upgrade("job"), Step::Stage, "the job was deleted");
}

#[test]
fn apply_needs_a_live_check_of_the_same_files() {
    type Event = fn(&Fake);
    let events: [(Event, &str); 3] = [
        (|host| host.update(|state| state.uptime += 601), "expired"),
        (|host| fs::write(host.root().join("payload/tool"), "moved").unwrap(), "not the file"),
        (|host| host.update(|state| state.guard_is_broken = true), "did not start the guard"),
    ];
    for (event, cause) in events {
        let (host, _root) = host_with(NEW);
        host.check("job");
        event(&host);
        assert_unchanged(&host, host.apply("job"), Step::Stage, cause);
    }
    let (host, _root) = host_with(NEW);
    assert_unchanged(&host, host.apply("unchecked"), Step::Stage, "no check");
    host.check("job");
    host.reboot();
    assert!(host.apply("job").encode().contains("restarted since the check"));
}

#[test]
fn the_host_admits_one_upgrade() {
    let (host, _root) = host_with(NEW);
    host.check("first");
    host.check("second");
    host.apply("first");
    assert!(host.apply("second").encode().contains("another upgrade, first"));
    assert_eq!(host.settle("first", &Verdict::Commit), Report::Committed);
    assert_eq!(host.state().starts, [OLD, NEW]);
}

#[test]
fn a_check_names_what_stands_in_the_way() {
    for (new, cause) in [("v2.0.0 foreign", "cannot run"), ("v2.0.01", "does not hold v2.0.0")] {
        let (host, _root) = host_with(new);
        assert_unchanged(&host, host.check("job"), Step::Check, cause);
    }
    let edits: [(Edit, &str); 5] = [
        (|profile| profile.unit = "other.service".into(), "other.service is not running"),
        (|profile| profile.agent += "-two", "which is not agent-two"),
        (|profile| profile.files[0].from += "s", "the payload image has no"),
        (|profile| profile.backup[1].optional = false, "agent.db-wal to back up"),
        (|profile| profile.health.command = vec!["false".into()], "the present agent fails"),
    ];
    for (edit, cause) in edits {
        let (mut host, _root) = host_with(NEW);
        edit(&mut host.check.profile);
        assert_unchanged(&host, host.check("job"), Step::Check, cause);
    }
}

#[test]
fn a_payload_too_large_for_the_disk_is_not_copied() {
    let (host, _root) = host_with(NEW);
    let stat = rustix::fs::statvfs(host.root()).unwrap();
    let sparse = fs::File::create(host.root().join("payload/tool")).unwrap();
    sparse.set_len(stat.f_blocks * stat.f_frsize).unwrap();
    assert_unchanged(&host, host.check("job"), Step::Check, "MiB free, and the upgrade needs");
}

#[test]
fn a_failing_hook_ends_the_upgrade() {
    let (mut host, _root) = host_with(NEW);
    host.check.profile.hooks.before_stop = vec![vec!["false".into()]];
    assert_unchanged(&host, host.upgrade("one"), Step::Backup, "the beforeStop hook false");
    let hooks = &mut host.check.profile.hooks;
    hooks.before_start = std::mem::take(&mut hooks.before_stop);
    assert_rolled_back(&host, host.upgrade("two"), Step::Install, "the beforeStart hook false");
}

#[test]
fn two_backups_are_kept() {
    let (host, _root) = host_with("v2.0.0 exits");
    for id in ["a", "b", "c", "d"] {
        host.upgrade(id);
    }
    assert_eq!(names_in(&host, "var/lib/nodeward/backups"), ["3", "4"]);
}

#[test]
fn format_1_of_the_journal_and_of_a_backup_still_rolls_back() {
    let (host, _root) = host_with(NEW);
    host.check("job");
    host.apply("job");
    for (path, sample) in [
        ("journal.json", include_str!("journal-v1.json")),
        ("backups/1/manifest.json", include_str!("manifest-v1.json")),
    ] {
        let sample = sample.replace("ROOT", host.root().to_str().unwrap());
        fs::write(host.root().join("var/lib/nodeward").join(path), sample).unwrap();
    }
    host.reboot();
    assert_rolled_back(&host, host.settle("job", &Verdict::Commit), Step::Confirm, "restarted");
    assert_eq!(host.apply("earlier"), Report::Committed);
}

#[test]
fn a_journal_of_a_later_format_is_refused() {
    let (host, _root) = host_with(NEW);
    host.check("job");
    fs::write(host.root().join("var/lib/nodeward/journal.json"), r#"{"format": 2}"#).unwrap();
    let error = crate::settle::run(&host, "job", &Verdict::Commit).unwrap_err();
    assert!(format!("{error:#}").contains("its format is 2"));
}

/// These two files are from a real node, on which release 0.1 was waiting to commit a kubelet.
#[test]
fn what_release_0_1_wrote_in_mid_upgrade_opens_whole() {
    fn assert_whole<T: serde::Serialize + serde::de::DeserializeOwned>(text: &str) {
        let opened: T = serde_json::from_str(text).unwrap();
        assert_eq!(serde_json::json!(opened), text.parse::<serde_json::Value>().unwrap());
    }
    assert_whole::<crate::journal::Journal>(include_str!("release-0.1/journal.json"));
    assert_whole::<crate::backup::Manifest>(include_str!("release-0.1/manifest.json"));
}
