//! What too many failures do to a rollout: halt it or, with `onFailure: Pause`, stop it until they
//! are mended or set aside.

use nodeward_api::policy::OnFailure;
use nodeward_api::{Cause, Halt, Wait};
use nodeward_core::task::{JobEvent, NodeEvent, NodeStatus, Outcome};

use super::Pass;
use crate::Task;

impl<T: Task> Pass<'_, T> {
    pub(super) fn judge(&mut self) {
        if let Some(message) = self.memory.findings.failed_gate.clone() {
            self.fail(Halt::Gate { message });
        }
        let (tally, tolerance) = (self.status.tally(), self.inputs.terms.tolerance);
        let (failed, total) = (tally.failures() - self.memory.set_aside.0, tally.total());
        if tolerance.is_exceeded(failed, total) {
            let cause = Halt::Tolerance { failed, total, allowed: tolerance.to_string() };
            // The figures stay current while the last nodes end.
            if let Some(known @ Halt::Tolerance { .. }) = &mut self.memory.halt {
                known.clone_from(&cause);
            }
            self.fail(cause);
        }
        self.judge_canaries();
    }

    /// A pause is not stored: it lasts for as long as each pass finds its cause again.
    pub(super) fn fail(&mut self, failure: Halt) {
        // While the policy cannot be read nothing starts, and it may turn out to say Pause.
        if self.inputs.policy.is_some_and(|policy| policy.on_failure == OnFailure::Halt) {
            self.halt(failure);
        } else if !matches!(self.stop, Some(Wait::Stopped { .. })) {
            self.stop = Some(Wait::Stopped { failure });
        }
    }

    pub(super) fn halt(&mut self, cause: Halt) {
        if self.is_running() {
            self.memory.halt = Some(cause);
            self.report_job(JobEvent::Halted);
            // Nodes between stages must hear of it.
            self.wake_at(self.now());
        }
    }

    /// A pause protects nothing once every node has ended, unless a node may yet come back.
    pub(super) fn halt_if_pause_is_pointless(&mut self) {
        if let Some(Wait::Stopped { failure }) = &self.stop
            && self.inputs.policy.is_some()
            && self.status.tally().pending == 0
            && self.memory.absent.is_empty()
        {
            self.halt(failure.clone());
        }
    }

    /// After a person's resume, the failures and dark sites so far no longer count.
    pub(super) fn set_failures_aside(&mut self) {
        if !std::mem::take(&mut self.memory.is_resumed) {
            return;
        }
        let has_failed = |node: &&NodeStatus| node.outcome().is_some_and(Outcome::is_failure);
        let failed = self.status.nodes().iter().filter(has_failed).map(|node| node.name.as_str());
        let names: Vec<_> = failed.chain(self.memory.watch.dark()).map(str::to_owned).collect();
        for name in names {
            self.memory.watch.forget(&name);
            self.amend_findings(&name, |findings| findings.is_set_aside = true);
        }
        self.memory.absent.clear();
        self.memory.count_set_aside(self.status);
        let findings = &mut self.memory.findings;
        findings.failed_gate = None;
        findings.failed_canaries.clear();
        // Later nodes still need more room than those had.
        findings.disk.size = findings.room_needed();
        findings.disk.pressed.clear();
    }

    /// With `onFailure: Pause`, a node that failed only by being away has succeeded once it is back and well.
    pub(super) fn recover_absent_nodes(&mut self) {
        if self.policy().on_failure != OnFailure::Pause || !self.is_running() {
            return;
        }
        let (fleet, now) = (self.inputs.world.fleet, self.now());
        let mut absent = std::mem::take(&mut self.memory.absent);
        absent.retain(|name, ready_since| {
            let Some(node) = fleet.get(name) else { return false };
            *ready_since = node.is_ready().then(|| ready_since.unwrap_or(now));
            let is_well = ready_since.is_some_and(|since| {
                !self.inputs.task.is_undone(node, self.node_status(name))
                    && self.is_well_again(node, since)
            });
            if is_well {
                self.report(name, NodeEvent::Recovered);
                self.amend_findings(name, |findings| findings.down_milliseconds = 0);
                self.memory.findings.failed_canaries.remove(name);
                self.memory.workloads.forget(name);
            }
            !is_well && self.node_status(name).reason.cause != Some(Cause::WorkloadFailed)
        });
        self.memory.absent = absent;
    }
}
