//! Whole upgrades, on a simulated machine.

mod checks;
mod every_point;
mod formats;
mod going_back;
mod kinds;
mod rollbacks;
mod settings;
mod stories;

use std::cell::RefMut;
use std::ops::Deref;
use std::time::Duration;

use serde_json::json;

use super::Stage;
use crate::simulation::{Executable, Machine, Systemd};
use crate::{Action, Check, Report, Request, Step, Verdict};

const OLD: &str = "v1.0.0";
const NEW: &str = "v2.0.0";
const AGENT: &str = "/usr/bin/agent";
const TOOL: &str = "/usr/bin/tool";
const CONFIG: &str = "/etc/agent/config.yaml";
const DATABASE: &str = "/var/lib/agent/agent.db";
const DATABASE_LOG: &str = "/var/lib/agent/agent.db-wal";
const CHECKPOINT: &str = "/var/lib/agent/cpu_state";

/// A machine that runs the old agent, and the job's side of its upgrade.
struct Node {
    machine: Machine,
    check: Check,
    payload: Executable,
}

impl Node {
    fn new(payload: &str) -> Self {
        let profile = json!({
            "unit": "agent.service",
            "agent": "/agent",
            "versionFrom": "Agent",
            "files": [{"from": "/tool", "to": TOOL}],
            "config": [{"path": CONFIG}],
            "backup": [
                {"path": DATABASE, "restore": "IfNeeded"},
                {"path": DATABASE_LOG, "restore": "IfNeeded", "optional": true},
                {"path": "/var/lib/agent/*_state"},
            ],
            "trial": {"args": ["--version"], "printsVersion": true},
            "rehearsal": {"accepted": ["no runtime"], "rejected": ["invalid configuration"], "unknownKey": ["unknown field"]},
            "health": {"httpGet": {"port": 1, "path": "/"}, "hold": "15s", "startWithin": "20s"},
            "commitWithin": "60s",
        });
        let mut check = Check::new(NEW, serde_json::from_value(profile).unwrap(), Vec::new(), 600);
        check.from = OLD.into();
        let machine = Machine::default();
        machine.furnish(&check.profile, OLD);
        let node = Self { machine, check, payload: Executable(payload.into()) };
        node.pass(100);
        node
    }

    /// With the new agent installed and healthy.
    fn provisional(payload: &str) -> Self {
        let node = Self::new(payload);
        node.check("job");
        assert_eq!(node.apply("job"), Report::Provisional { started: None });
        node
    }

    fn systemd(&self) -> RefMut<'_, Systemd> {
        self.systemd.borrow_mut()
    }

    fn pass(&self, seconds: u64) {
        self.set_clock(self.clock() + Duration::from_secs(seconds));
        assert!(self.clock().as_secs() < 50_000, "the wait does not end");
    }

    /// Lets time pass, with no Pod on the host, until the guard is gone or only waits for its disk.
    fn idle(&self) {
        while self.run_guard().is_some_and(|pause| pause.as_secs() < 60) {
            self.boot_as_planned();
            self.pass(4);
        }
    }

    /// The boot of a read-only disk is left to the test.
    fn boot_as_planned(&self) -> bool {
        self.check.settings.is_some() && self.reboot_if_asked()
    }

    fn try_pod(&self, id: &str, action: Action) -> anyhow::Result<Report> {
        let request = Request::new(id, action);
        let mut stage = Stage::new(request.clone());
        loop {
            if let Some(report) = stage.advance(&self.machine, &self.payload)? {
                return Ok(report);
            }
            self.run_guard();
            if self.boot_as_planned() {
                stage = Stage::new(request.clone());
            }
            self.pass(4);
        }
    }

    fn check(&self, id: &str) -> Report {
        self.try_pod(id, Action::Check(Box::new(self.check.clone()))).unwrap()
    }

    fn apply(&self, id: &str) -> Report {
        self.try_pod(id, Action::Apply { payload: Vec::new() }).unwrap()
    }

    fn commit(&self, id: &str) -> Report {
        self.try_pod(id, Action::Settle(Verdict::Commit)).unwrap()
    }

    fn revert(&self, id: &str) -> Report {
        self.try_pod(id, Action::Settle(Verdict::Revert("unwanted".into()))).unwrap()
    }

    fn upgrade(&self, id: &str) -> Report {
        match self.check(id) {
            Report::Checked(checked) if !checked.is_current => drop(self.apply(id)),
            refusal => return refusal,
        }
        self.commit(id)
    }

    /// The agent on the disk, the one that runs, its tool and its checkpoint are all of `version`.
    #[track_caller]
    fn assert_wholly(&self, version: &str) {
        assert_eq!(self.agent().as_deref(), Some(version));
        assert_eq!([self.read(AGENT).unwrap(), self.read(CHECKPOINT).unwrap()], [version; 2]);
        assert_eq!(self.read(TOOL).as_deref(), (version != OLD).then_some(version));
        assert!(!self.systemd().is_dependent_stopped);
    }

    #[track_caller]
    fn assert_tidy(&self) {
        let files = self.files.borrow();
        let mut names = files.paths().filter_map(|path| path.file_name()?.to_str());
        assert_eq!(names.find(|name| name.contains("nodeward") || *name == "ballast"), None);
    }

    #[track_caller]
    fn assert_unchanged(&self, report: Report, step: Step, cause: &str) {
        let Report::Unchanged(failure) = report else { panic!("{report:?}") };
        assert!(failure.step == step && failure.reason.contains(cause), "{failure}");
        assert_eq!(self.systemd().starts, [OLD]);
        self.assert_wholly(OLD);
        self.assert_tidy();
    }

    #[track_caller]
    fn assert_rolled_back(&self, report: Report, step: Step, cause: &str) {
        let Report::RolledBack(failure) = report else { panic!("{report:?}") };
        assert!(failure.step == step && failure.reason.contains(cause), "{failure}");
        assert!(failure.reason.ends_with("panic: a simulated crash"), "{failure}");
        self.assert_wholly(OLD);
        self.assert_tidy();
    }
}

impl Deref for Node {
    type Target = Machine;

    fn deref(&self) -> &Machine {
        &self.machine
    }
}
