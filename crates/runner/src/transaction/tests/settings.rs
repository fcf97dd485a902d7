//! Keys, files and reboots.

use serde_json::Value;

use super::*;
use crate::host::{Attributes, Disk};
use crate::{HostFile, Reboot, Setting, Settings, Wanted};

pub(super) const YAML: &str = "# Ours.\nmaxPods: 110\nhub:\n  port: 1\n";
pub(super) const MIRROR: &str = "/etc/runtime/certs.d/a.io/hosts.toml";
pub(super) const RUNTIME_CONFIG: &str = "/etc/runtime/config.toml";
pub(super) const RUNTIME: &str = "runtime.service";

impl Node {
    /// With a configuration in YAML, a runtime, and a check that keeps the version.
    pub(super) fn configured() -> Self {
        let mut node = Self::new(NEW);
        node.write(CONFIG, YAML);
        node.write("/etc/passwd", "root:x:0:0\ntill:x:1000:1000\n");
        node.write("/etc/runtime/other", "");
        node.create(
            RUNTIME_CONFIG.as_ref(),
            &mut &b"theirs"[..],
            Attributes::Owned(0o640, (0, 7), None),
        )
        .unwrap();
        node.systemd().others.insert(RUNTIME.into(), (0, true));
        node.pass(1);
        node.reboot();
        node.pass(100);
        node.check.version.clear();
        node
    }

    /// `spec` has keys and paths with their values, and perhaps `reboot`.
    pub(super) fn want(&mut self, spec: &Value) -> &mut Settings {
        let mut settings = Settings { owner: "shops".into(), ..Settings::default() };
        for (name, value) in spec.as_object().unwrap() {
            let content = value.as_str().unwrap_or_default().to_owned();
            if name == "reboot" {
                settings.reboot = Some(Reboot { value: content, is_due: true });
                continue;
            }
            settings.digest.extend([name.clone(), value.to_string()]);
            if name.starts_with('/') {
                let (path, under, restart) =
                    (name.clone(), vec!["/etc".into()], vec![RUNTIME.into()]);
                settings.files.push(HostFile {
                    path,
                    under,
                    content,
                    restart,
                    ..HostFile::default()
                });
            } else {
                settings.config.push(Setting {
                    key: name.parse().unwrap(),
                    value: Wanted::Json(value.clone()),
                });
            }
        }
        self.check.settings.insert(settings)
    }

    fn change(&mut self, spec: &Value) -> Report {
        self.want(spec);
        self.again()
    }

    fn again(&self) -> Report {
        self.pass(1);
        let report = self.upgrade(&format!("at-{:?}", self.clock()));
        self.idle();
        report
    }

    /// The starts of the agent and of the runtime since it was configured, and the boots.
    pub(super) fn restarts(&self) -> [usize; 3] {
        let systemd = self.systemd();
        [systemd.starts.len() - 2, systemd.others[RUNTIME].0 as usize - 1, systemd.reboots as usize]
    }

    /// Each path under `/etc` and `/usr`, with its content, mode and owner.
    pub(super) fn snapshot(&self) -> Vec<String> {
        let (mut found, mut next) = (Vec::new(), vec!["/etc".into(), "/usr".into()]);
        while let Some::<std::path::PathBuf>(path) = next.pop() {
            let entry = self.entry(&path).unwrap();
            if !path.starts_with("/etc/systemd") {
                found.push(format!(
                    "{} {:?} {:o} {:?}",
                    path.display(),
                    self.read(&path),
                    entry.mode,
                    entry.owner
                ));
                next.extend(self.list(&path).unwrap());
            }
        }
        found
    }
}

#[track_caller]
fn assert_current(report: &Report) {
    assert!(matches!(report, Report::Checked(checked) if checked.is_current), "{report:?}");
}

#[track_caller]
fn assert_fails(report: &Report, step: Step, cause: &str) {
    let failure = report.failure().unwrap_or_else(|| panic!("{report:?}"));
    assert!(failure.step == step && failure.reason.contains(cause), "{report:?}");
    assert_eq!(matches!(report, Report::RolledBack(_)), step >= Step::Install, "{report:?}");
}

#[test]
fn a_version_keys_and_files_take_one_restart_and_are_given_back() {
    let mut node = Node::configured();
    node.check.version = NEW.into();
    let spec = json!({"maxPods": 77, "a.b.c": true, MIRROR: "mirror", RUNTIME_CONFIG: "ours"});
    let file = &mut node.want(&spec).files[1];
    (file.mode, file.owner) = (Some(0o600), Some("till".into()));
    assert_eq!(node.again(), Report::Committed);
    assert_eq!(node.restarts(), [1, 1, 0]);
    assert_eq!(node.read(CONFIG).unwrap(), YAML.replace("110", "77") + "a: {\"b\":{\"c\":true}}\n");
    let entry = node.entry(RUNTIME_CONFIG.as_ref()).unwrap();
    assert_eq!((entry.mode, entry.owner), (0o600, (1000, 7)));

    node.check.version.clear();
    assert_current(&node.again());
    assert_eq!(node.change(&json!({"maxPods": 50, RUNTIME_CONFIG: "ours"})), Report::Committed);
    assert_eq!(node.change(&json!({})), Report::Committed);
    let under_etc = |node: &Node| {
        node.snapshot().into_iter().filter(|it| it.starts_with("/etc")).collect::<Vec<_>>()
    };
    assert_eq!(under_etc(&node), under_etc(&Node::configured()));
    node.assert_tidy();

    node.want(&json!({}));
    (node.check.version, node.check.from_backup) = (OLD.into(), true);
    assert_eq!(node.again(), Report::Committed, "the backup of the old agent is kept");
}

#[test]
fn what_matches_is_not_restarted_and_is_still_given_back() {
    let mut node = Node::configured();
    assert_current(&node.change(&json!({"maxPods": 110, RUNTIME_CONFIG: "theirs"})));
    assert_eq!(
        node.change(&json!({MIRROR: "mirror", RUNTIME_CONFIG: "theirs"})),
        Report::Committed
    );
    assert_eq!(node.restarts(), [0, 1, 0]);

    node.write(RUNTIME_CONFIG, "by hand");
    let Report::Checked(checked) = node.check("look") else { panic!() };
    assert_eq!(checked.note, format!("{RUNTIME_CONFIG} had been changed on the node"));
    assert_eq!(node.change(&json!({})), Report::Committed);
    assert_eq!(node.snapshot(), Node::configured().snapshot());
}

#[test]
fn what_can_be_known_before_changes_nothing() {
    for (spec, cause) in [
        (json!({"maxPods": "spoiled"}), "the agent rejects the new configuration"),
        (json!({"unknown": 1}), "agent does not know the key unknown"),
        (json!({"maxPods.a": 1}), "is not a map"),
        (json!({CONFIG: "spoiled"}), "the agent rejects the new configuration"),
        (json!({CONFIG: "a: 1", "b": 2}), "keeps keys in"),
        (json!({"/etc/runtime": "a"}), "not a regular file"),
        (json!({"/etc/passwd/a": "a"}), "not a folder"),
        (json!({"/etc/nodeward/not-now": ""}), "belongs to nodeward"),
        (json!({"/usr/bin/a": ""}), "outside /etc"),
    ] {
        let mut node = Node::configured();
        assert_fails(&node.change(&spec), Step::Check, cause);
        assert_eq!((node.restarts(), node.snapshot()), ([0; 3], Node::configured().snapshot()));
    }
    let mut node = Node::configured();
    node.want(&json!({MIRROR: ""})).files[0].restart = vec!["systemd-reboot.service".into()];
    assert_fails(&node.again(), Step::Check, "is not active");
}

#[test]
fn a_change_that_fails_is_undone_with_its_folders_and_modes() {
    let breaking = format!("breaks {RUNTIME}");
    for (spec, step, cause, boots) in [
        (json!({"maxPods": "subtle"}), Step::Health, "the agent exited", 0),
        (
            json!({MIRROR: breaking, RUNTIME_CONFIG: "theirs"}),
            Step::Install,
            "the log of runtime.service",
            0,
        ),
        (json!({"maxPods": "subtle", "reboot": "1"}), Step::Health, "the agent exited", 2),
        (json!({MIRROR: breaking, "reboot": "1"}), Step::Health, "starting runtime.service", 2),
    ] {
        let mut node = Node::configured();
        node.want(&spec).files.iter_mut().for_each(|file| file.mode = Some(0o777));
        assert_fails(&node.again(), step, cause);
        assert_eq!((node.restarts()[2], node.snapshot()), (boots, Node::configured().snapshot()));
        assert!(node.agent().is_some() && node.systemd().others[RUNTIME].1);
        assert!(!node.systemd().is_dependent_stopped);
    }
}

#[test]
fn each_value_boots_once_even_if_no_confirmation_comes() {
    let mut node = Node::configured();
    node.want(&json!({"reboot": "1"}));
    node.check("dark");
    assert_eq!(node.apply("dark"), Report::Provisional { started: None });
    node.idle();
    assert_eq!(node.commit("dark"), Report::Committed);
    assert_eq!(node.change(&json!({"reboot": "2"})), Report::Committed);
    assert_current(&node.change(&json!({"reboot": "1"})));
    node.want(&json!({"reboot": "3"})).reboot.as_mut().unwrap().is_due = false;
    assert_current(&node.again());
    assert_current(&node.change(&json!({"reboot": "3"})));
    assert_eq!(node.restarts()[2], 2);
}

#[test]
fn a_release_goes_back_to_what_it_had_with_a_boot_if_it_came_with_one() {
    let mut node = Node::configured();
    let digest = node.want(&json!({"maxPods": 77})).digest.clone();
    assert_eq!(node.again(), Report::Committed);
    let before = node.snapshot();
    assert_eq!(node.change(&json!({MIRROR: "mirror", "reboot": "1"})), Report::Committed);
    let settings = node.want(&json!({}));
    (settings.goes_back, settings.digest) = (true, digest);
    assert_eq!(node.again(), Report::Committed);
    assert_eq!((node.restarts()[2], node.snapshot()), (2, before));
    assert_eq!(node.change(&json!({MIRROR: "mirror", "reboot": "1"})), Report::Committed);
    assert_eq!(node.restarts()[2], 3, "a retry needs its boot again");
}

#[test]
fn a_version_that_came_with_no_boot_goes_with_none() {
    let mut node = Node::configured();
    assert_eq!(node.change(&json!({"reboot": "1"})), Report::Committed);
    node.check.version = NEW.into();
    assert_eq!(node.again(), Report::Committed);
    node.want(&json!({})).goes_back = true;
    (node.check.version, node.check.from_backup) = (OLD.into(), true);
    assert_eq!((node.again(), node.restarts()[2]), (Report::Committed, 1));
}

#[test]
fn a_map_that_releases_have_made_goes_with_its_last_key() {
    let mut node = Node::configured();
    for (owner, spec) in [
        ("a", json!({"eviction.a": 1})),
        ("b", json!({"eviction.b": 1})),
        ("a", json!({})),
        ("b", json!({})),
    ] {
        node.want(&spec).owner = owner.into();
        assert_eq!(node.again(), Report::Committed);
    }
    assert_eq!(node.read(CONFIG).unwrap(), YAML);
}

#[test]
fn a_file_is_kept_whole_or_by_its_keys_and_never_both() {
    let (keys, whole) = (json!({"maxPods": 77}), json!({CONFIG: "maxPods: 5\n"}));
    for (first, second) in [(&keys, &whole), (&whole, &keys)] {
        let mut node = Node::configured();
        assert_eq!(node.change(first), Report::Committed);
        node.want(second).owner = "other".into();
        assert_fails(&node.again(), Step::Check, "the release shops");
    }
}

#[test]
fn a_release_moves_between_a_whole_file_and_its_keys() {
    let same = json!({CONFIG: YAML.replace("110", "77")});
    let (keys, other) = (json!({"maxPods": 77}), json!({CONFIG: "maxPods: 5\n"}));
    for order in [[&same, &keys], [&keys, &same], [&other, &keys], [&keys, &other]] {
        let mut node = Node::configured();
        for spec in order {
            node.want(spec).files.iter_mut().for_each(|file| file.mode = Some(0o604));
            assert_eq!(node.again().failure(), None);
            let expected = spec.get(CONFIG).unwrap_or(&same[CONFIG]);
            assert_eq!(node.read(CONFIG).as_deref(), expected.as_str());
        }
        assert_eq!(node.change(&json!({})), Report::Committed);
        assert_eq!(node.snapshot(), Node::configured().snapshot());
    }
}

#[test]
fn a_new_file_that_the_agent_starts_from_restarts_it() {
    for (path, restarts) in [
        ("/etc/default/agent", 1),
        ("/etc/systemd/system/agent.service.d/a.conf", 1),
        ("/etc/systemd/system/service.d/a.conf", 1),
        ("/etc/systemd/system.control/agent.service", 1),
        ("/etc/default/other", 0),
    ] {
        let mut node = Node::configured();
        node.want(&json!({path: "a"})).files[0].restart.clear();
        assert_eq!(
            (node.again(), node.restarts()),
            (Report::Committed, [restarts, 0, 0]),
            "{path}"
        );
    }
}

/// As `kubeadm upgrade node` does.
#[test]
fn keys_outlast_a_hook_that_writes_the_file_anew() {
    let mut node = Node::configured();
    node.write("/etc/template", "maxPods: 100\nadded: 1\nhub:\n  port: 9\n");
    node.check.profile.hooks.before_start =
        vec![["cp", "/etc/template", CONFIG].map(Into::into).into()];
    node.check.version = NEW.into();
    assert_eq!(node.change(&json!({"maxPods": 77, "hub.port": 1})), Report::Committed);
    assert_eq!(node.read(CONFIG).unwrap(), "maxPods: 77\nadded: 1\nhub:\n  port: 1\n");
    assert_eq!(node.restarts(), [1, 0, 0]);
}

#[test]
fn another_unit_that_stays_down_costs_a_healthy_agent_no_data() {
    let mut node = Node::configured();
    node.want(&json!({"maxPods": 77, MIRROR: "mirror"}));
    node.check("job");
    node.apply("job");
    node.write(DATABASE, "newer");
    node.write("/etc/runtime/other", &format!("breaks {RUNTIME}"));
    let Report::NeedsAttention(failure) = node.revert("job") else { panic!() };
    assert_eq!([CONFIG, DATABASE].map(|it| node.read(it).unwrap()), [YAML, "newer"]);
    for text in ["the old agent runs, but runtime.service does not", "given up at step confirm"] {
        assert!(failure.reason.contains(text), "{failure}");
    }
}

#[test]
fn a_refused_reboot_undoes_the_change_and_is_still_owed() {
    let mut node = Node::configured();
    node.systemd().does_reboot_fail = true;
    let report = node.change(&json!({"maxPods": 77, "reboot": "1"}));
    assert_fails(&report, Step::Reboot, "inhibitor");
    assert_eq!(node.snapshot(), Node::configured().snapshot());
    node.systemd().does_reboot_fail = false;
    assert_eq!((node.again(), node.restarts()[2]), (Report::Committed, 1));
}

#[test]
fn a_flag_or_a_drop_in_that_beats_a_key_is_named() {
    let mut node = Node::configured();
    node.write("/etc/agent/conf.d/a.conf", "hub: {port: 3}");
    node.check
        .profile
        .config
        .push(serde_json::from_value(json!({"path": "/etc/agent/conf.d/*.conf"})).unwrap());
    node.check.allow_unproven_config = true;
    node.systemd().args = vec!["--max-pods=5".into()];
    node.want(&json!({"maxPods": 77, "hub.port": 2}));
    let Report::Checked(checked) = node.check("job") else { panic!() };
    assert_eq!(
        checked.note,
        "hub.port may have no effect, since /etc/agent/conf.d/a.conf sets it too; \
         maxPods may have no effect, since --max-pods sets it too"
    );
}

#[test]
fn a_runtime_whose_stop_would_end_its_containers_is_not_replaced() {
    let mut node = Node::new(NEW);
    node.check.profile.version_from = Some(crate::VersionFrom::Runtime);
    node.systemd().kills_all = true;
    node.assert_unchanged(node.upgrade("job"), Step::Check, "KillMode=control-group");
}

#[test]
fn a_set_id_file_gets_no_new_content() {
    let mut node = Node::configured();
    node.create(RUNTIME_CONFIG.as_ref(), &mut &b"theirs"[..], Attributes::Mode(0o4755)).unwrap();
    assert_fails(&node.change(&json!({RUNTIME_CONFIG: "ours"})), Step::Check, "set-id");
}

#[test]
fn a_key_that_another_release_takes_over_keeps_its_original() {
    let mut node = Node::configured();
    assert_eq!(node.change(&json!({"maxPods": 77, "hub.port": 2})), Report::Committed);
    for spec in [json!({"maxPods": 50}), json!({})] {
        node.want(&spec).owner = "other".into();
        assert_eq!(node.again(), Report::Committed);
    }
    assert_eq!(node.read(CONFIG).unwrap(), YAML.replace("port: 1", "port: 2"));
}

#[test]
fn a_job_edits_one_element_in_any_case_and_can_be_undone() {
    let mut node = Node::configured();
    let settings = node.want(&json!({"HUB.Port": "9", "dns[0]": "a", "dns[1]": "b"}));
    settings.is_job = true;
    for Setting { value, .. } in &mut settings.config {
        let Wanted::Json(text) = value else { panic!() };
        *value = Wanted::Text(text.as_str().unwrap().into());
    }
    assert_eq!(node.again(), Report::Committed);
    assert_eq!(
        node.read(CONFIG).unwrap(),
        YAML.replace("port: 1", "port: 9") + "dns: [\"a\",\"b\"]\n"
    );
    node.check.settings.as_mut().unwrap().goes_back = true;
    assert_eq!(node.again(), Report::Committed);
    assert_eq!(node.read(CONFIG).unwrap(), YAML);

    node.want(&json!({"dns[1]": "b"})).is_job = true;
    assert_fails(&node.again(), Step::Check, "would leave a gap");
}
