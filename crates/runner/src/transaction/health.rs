//! Judging the agent. All times are uptimes.

use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::plan::Plan;
use super::{commands, systemd};
use crate::host::Host;
use crate::{Health, Profile};

const COMMAND_LIMIT: Duration = Duration::from_secs(10);
/// How long a probe that has passed may fail, on a busy node, before the agent counts as ill.
const LONGEST_LAPSE: Duration = Duration::from_secs(5);
/// The old agent may exit for a passing cause, such as a port that is still taken.
const STARTS: u32 = 3;

pub(super) fn probe(host: &dyn Host, health: &Health) -> Result<()> {
    if let Some(get) = &health.http_get {
        host.http_get(get).with_context(|| format!("GET 127.0.0.1:{}{}", get.port, get.path))?;
    }
    if let Some((program, args)) = health.command.split_first() {
        commands::run(host, program, args, COMMAND_LIMIT).context(program.clone())?;
    }
    Ok(())
}

/// A restart by systemd counts as an exit: an agent that crashes now and then is not healthy.
pub(super) fn ensure_alive(host: &dyn Host, plan: &Plan, pid: u32) -> Result<()> {
    ensure!(systemd::main_pid(host, &plan.profile.unit)? == Some(pid), "{} exited", plan.subject());
    Ok(())
}

/// One process of an agent, watched over time.
pub(super) struct Watch {
    pub pid: u32,
    /// What reasons call it.
    name: &'static str,
    started: Duration,
    state: State,
}

#[derive(Clone, Copy)]
enum State {
    Starting,
    Passing { since: Duration },
    Failing { since: Duration },
}

impl Watch {
    pub(super) fn new(host: &dyn Host, name: &'static str, pid: u32) -> Self {
        Self { pid, name, started: host.now().uptime, state: State::Starting }
    }

    /// Probes once, and says whether health has held for long enough. An error is final.
    pub(super) fn has_held(&mut self, host: &dyn Host, health: &Health) -> Result<bool> {
        let (result, now, name) = (probe(host, health), host.now().uptime, self.name);
        let age = |since| now.saturating_sub(since);
        match (result, self.state) {
            (Ok(()), State::Passing { since }) => {
                return Ok(age(since) >= health.hold.unsigned_abs());
            }
            (Ok(()), _) => self.state = State::Passing { since: now },
            (Err(_), State::Passing { .. }) => self.state = State::Failing { since: now },
            (Err(error), State::Failing { since }) if age(since) > LONGEST_LAPSE => {
                return Err(error.context(format!("{name} stopped passing its health probe")));
            }
            (Err(error), State::Starting)
                if age(self.started) > health.start_within.unsigned_abs() =>
            {
                let limit = health.start_within;
                return Err(error.context(format!("{name} was not healthy within {limit:#}")));
            }
            (Err(_), State::Starting | State::Failing { .. }) => {}
        }
        Ok(false)
    }
}

/// One try at getting an agent well: a few starts, further and further apart.
#[derive(Default)]
pub(super) struct Revival {
    watch: Option<Watch>,
    exits: u32,
    next_start: Duration,
}

impl Revival {
    /// The process that it has seen stay healthy, or is watching.
    pub(super) fn into_watch(self) -> Option<Watch> {
        self.watch
    }

    /// As [`Watch::has_held`].
    pub(super) fn has_held(
        &mut self,
        host: &dyn Host,
        name: &'static str,
        profile: &Profile,
    ) -> Result<bool> {
        let running = || systemd::main_pid(host, &profile.unit).unwrap_or_default();
        let now = host.now().uptime;
        let pid = match (&mut self.watch, running()) {
            (Some(watch), Some(pid)) if watch.pid == pid => {
                return watch.has_held(host, &profile.health);
            }
            (Some(_), _) => None,
            (None, _) if now < self.next_start => return Ok(false),
            (None, Some(pid)) => Some(pid),
            (None, None) => {
                host.log(&format!("starting {}", profile.unit));
                commands::log_failure(host, systemd::restart_agent(host, profile));
                running()
            }
        };
        self.watch = pid.map(|pid| Watch::new(host, name, pid));
        if pid.is_none() {
            self.exits += 1;
            ensure!(self.exits < STARTS, "{name} exited {STARTS} times");
            self.next_start = now + Duration::from_secs(1 << self.exits);
        }
        Ok(false)
    }
}
