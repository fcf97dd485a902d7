//! The units of a simulated machine: the agent, the guard, any others, and one that requires them all.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{Machine, failure, has_word};
use crate::host::{Exit, Host, Output, Process};
use crate::transaction::{GUARD_UNIT, STATE_FOLDER};

const DEPENDENT: &str = "dependent.service";

/// What systemd has done, and what is wrong with it.
#[derive(Default)]
#[expect(clippy::struct_excessive_bools, reason = "the faults are independent of each other")]
pub struct Systemd {
    unit: String,
    program: PathBuf,
    config: Vec<PathBuf>,
    data: Vec<PathBuf>,
    agent: Option<Agent>,
    /// Also while systemd tries to start it again.
    pub is_guard_running: bool,
    pub(super) is_stopping: bool,
    /// The other units, each with how often it was started and whether it is active.
    pub others: BTreeMap<String, (u32, bool)>,
    /// Those of them that it was told to start.
    pub awaited: Vec<String>,
    /// The agent's arguments.
    pub args: Vec<String>,
    /// Each executable that was started as the agent.
    pub starts: Vec<String>,
    /// Whether the agent's unit was last told to run, rather than to stop.
    pub is_agent_started: bool,
    /// Whether the unit that requires the agent is stopped.
    pub is_dependent_stopped: bool,
    /// How often it was told to read its units again.
    pub reloads: u32,
    /// How often it was told to reboot. The machine's owner does that.
    pub reboots: u32,
    /// So many of the next starts of the agent fail.
    pub failing_starts: u32,
    /// The guard's unit never starts.
    pub is_guard_broken: bool,
    /// The agent answers no probe, until it is started again.
    pub does_agent_hang: bool,
    /// No unit can be stopped.
    pub does_stop_fail: bool,
    /// It refuses to reboot.
    pub does_reboot_fail: bool,
    /// Stopping a unit ends all its processes, and not only the main one.
    pub kills_all: bool,
    /// No rehearsal can be had.
    pub lacks_sandbox: bool,
}

struct Agent {
    executable: String,
    started: Duration,
}

impl Systemd {
    pub(super) fn define(
        &mut self,
        unit: &str,
        program: PathBuf,
        config: Vec<PathBuf>,
        data: Vec<PathBuf>,
    ) {
        (self.unit, self.program, self.config, self.data) = (unit.into(), program, config, data);
    }

    pub(super) fn process(&self) -> Option<Process> {
        Some(Process {
            executable: self.program.clone(),
            args: self.args.clone(),
            working_folder: "/".into(),
            started: self.agent.as_ref()?.started,
        })
    }
}

impl Machine {
    /// The executable of the agent, unless that has exited.
    pub fn agent(&self) -> Option<String> {
        let systemd = self.systemd.borrow();
        let Agent { executable, started } = systemd.agent.as_ref()?;
        let age = self.now().uptime.saturating_sub(*started);
        (!has_word(executable, "crashes") || age.as_secs() <= 10).then(|| executable.clone())
    }

    /// Whether the agent's configuration keeps it from the control plane.
    pub fn is_cut_off(&self) -> bool {
        self.any_has(&self.systemd.borrow().config, |text| text.contains("unreachable"))
    }

    pub(super) fn any_has(&self, paths: &[PathBuf], is_bad: impl Fn(&str) -> bool) -> bool {
        paths.iter().filter_map(|path| self.read(path)).any(|content| is_bad(&content))
    }

    pub(super) fn rejects(&self, executable: &str, config: &[PathBuf]) -> bool {
        let is_foreign = |text: &str| has_word(text, "rewrites") && text != executable;
        let is_bad = |text: &str| text.contains("spoiled") || text == "emptied" || is_foreign(text);
        has_word(executable, "strict") || self.any_has(config, is_bad)
    }

    /// Starts the agent's unit, unless it runs.
    pub fn start_agent(&self) {
        self.systemd.borrow_mut().is_agent_started = true;
        if self.agent().is_some() {
            return;
        }
        let executable = self.read(&self.systemd.borrow().program).unwrap_or_default();
        let (config, data) = {
            let systemd = self.systemd.borrow();
            (systemd.config.clone(), systemd.data.clone())
        };
        let is_unreadable =
            |text: &str| text == "emptied" || has_word(text, "migrates") && text != executable;
        let can_start = !self.rejects(&executable, &config)
            && !self.any_has(&config, |text| text.contains("subtle"))
            && !self.any_has(&data, is_unreadable)
            && self.files.borrow().admit(Path::new(STATE_FOLDER), false).is_ok();
        let mut systemd = self.systemd.borrow_mut();
        let is_first_version = systemd.starts.first().is_none_or(|first| *first == executable);
        if can_start && !is_first_version {
            let rewritten = config.iter().filter(|_| has_word(&executable, "rewrites"));
            for path in rewritten.chain(&data) {
                self.files.borrow_mut().write_unsynced(path, &executable, self.wall_clock());
            }
        }
        let stays = can_start && !has_word(&executable, "exits") && systemd.failing_starts == 0;
        systemd.failing_starts = systemd.failing_starts.saturating_sub(1);
        systemd.starts.push(executable.clone());
        systemd.agent = stays.then(|| Agent { executable, started: self.now().uptime });
        systemd.does_agent_hang = false;
    }

    pub(super) fn boot_units(&self) {
        let is_link = |path: &Path| path.ends_with(format!("multi-user.target.wants/{GUARD_UNIT}"));
        let is_enabled = self.files.borrow().paths().any(is_link);
        {
            let mut systemd = self.systemd.borrow_mut();
            (systemd.agent, systemd.is_guard_running) = (None, is_enabled);
            (systemd.is_dependent_stopped, systemd.is_stopping) = (false, false);
        }
        let others: Vec<_> = self.systemd.borrow().others.keys().cloned().collect();
        for unit in others {
            self.start_other(&unit);
        }
        self.run_guard();
        self.start_agent();
    }

    fn start_other(&self, unit: &str) -> bool {
        let files = self.files.borrow();
        let mut visible = files.paths().filter(|path| !path.to_string_lossy().contains("nodeward"));
        let is_active = !visible.any(|path| {
            self.read(path).is_some_and(|text| text.contains(&format!("breaks {unit}")))
        });
        self.systemd
            .borrow_mut()
            .others
            .entry(unit.into())
            .and_modify(|it| *it = (it.0 + 1, is_active));
        is_active
    }

    fn show(&self, property: &str, unit: &str) -> String {
        let systemd = self.systemd.borrow();
        let is_agent = unit == systemd.unit;
        match property {
            "ActiveState" if !is_agent && unit != DEPENDENT => {
                let is_active = systemd.others.get(unit).is_some_and(|(_, is_active)| *is_active);
                format!("ActiveState={}", if is_active { "active" } else { "inactive" })
            }
            "KillMode" if systemd.kills_all => "KillMode=control-group".into(),
            "KillMode" => "KillMode=process".into(),
            "MainPID" if is_agent && self.agent().is_some() => {
                format!("MainPID={}", systemd.starts.len())
            }
            "ExecStart" if unit == GUARD_UNIT => {
                "ExecStart={ path=/usr/bin/.nodeward-runner }".into()
            }
            "ActiveState" if !systemd.is_dependent_stopped => "ActiveState=active".into(),
            _ if unit != DEPENDENT && property.contains("RequiredBy") => {
                format!("RequiredBy={DEPENDENT}")
            }
            _ if property.contains("FragmentPath") => {
                format!(
                    "FragmentPath=/etc/systemd/system/{unit}\nEnvironmentFiles=/etc/default/agent (ignore_errors=yes)"
                )
            }
            _ => String::new(),
        }
    }

    pub(super) fn systemctl(&self, args: &[&str]) -> Output {
        if let ["show", _, property, .., unit] = args {
            return Output { exit: Exit::Success, text: self.show(property, unit) };
        }
        let mut systemd = self.systemd.borrow_mut();
        match *args {
            ["show", "--property", "SystemState"] => {
                let state = if systemd.is_stopping { "stopping" } else { "running" };
                return Output { exit: Exit::Success, text: format!("SystemState={state}") };
            }
            ["reset-failed", ..] => {}
            ["daemon-reload"] => systemd.reloads += 1,
            ["reboot"] if systemd.does_reboot_fail => return failure("blocked by an inhibitor"),
            ["reboot"] => {
                systemd.reboots += u32::from(!systemd.is_stopping);
                systemd.is_stopping = true;
            }
            [verb, .., unit] if systemd.others.contains_key(unit) => {
                systemd.awaited.push(unit.into());
                let is_left = verb == "start" && systemd.others[unit].1;
                drop(systemd);
                if !is_left && !self.start_other(unit) {
                    self.systemd.borrow_mut().is_dependent_stopped = true;
                    return failure("the unit failed");
                }
            }
            ["stop", ..] if systemd.does_stop_fail => return failure("timed out"),
            [verb, .., GUARD_UNIT] => {
                if verb != "start" {
                    self.guard.take();
                }
                systemd.is_guard_running = verb != "stop" && !systemd.is_guard_broken;
            }
            ["start", .., DEPENDENT] => systemd.is_dependent_stopped = false,
            ["stop", ..] => {
                (systemd.agent, systemd.is_agent_started) = (None, false);
                systemd.is_dependent_stopped = true;
            }
            [verb @ ("start" | "restart"), ..] => {
                systemd.agent.take_if(|_| verb == "restart");
                drop(systemd);
                self.start_agent();
            }
            _ => return failure("unknown command"),
        }
        Output { exit: Exit::Success, text: String::new() }
    }
}
